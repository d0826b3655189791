"""The paper's retraining schedule (Section B.1.1), for any learner that is trained on minibatches."""

import math
from typing import Any, ClassVar

import numpy as np

from compete_env._core.checks import check_count
from compete_env._core.random import draw_key
from compete_env.agents.base import BuiltInAgent
from compete_env.agents.networks.kernels import apply_softmax
from compete_env.agents.protocols import check_task_kind
from compete_env.agents.samples import SampleBuffer
from compete_env.data import Task


class Retraining(BuiltInAgent):
    """A predictor that stores all samples, fits on the seed set, and retrains periodically with warm starts.

    A subclass is a dataclass with the four fields below, and implements `_build_model`, `_train_model` and
    `_compute_outputs`. If `reset` is not called, the agent infers its sizes from the data, and reinitializes
    its weights whenever a larger label appears.

    Attributes:
        batch_size: The number of rows per gradient step.
        epochs: The maximum number of shuffled passes over the samples in one retraining.
        max_samples: A retraining also stops after the batch that brings its row count to this number.
            The first fit has no such limit, so that a large seed set is used in full.
        retrain_every: The number of new rows between retrainings.
    """

    batch_size: int
    epochs: int
    max_samples: int
    retrain_every: int
    _next_training_count: int  # The sample count at which the next training starts.
    _is_fitted: bool
    _buffer_class: ClassVar[type[SampleBuffer]] = SampleBuffer
    _checks: ClassVar = dict.fromkeys(("batch_size", "epochs", "max_samples", "retrain_every"), check_count)

    def __post_init__(self) -> None:
        self._reset_state(self._buffer_class(), np.random.default_rng(0))

    @property
    def rows_until_retraining(self) -> int:
        """The number of additional training rows before the next retraining."""
        return self._next_training_count - self._samples.count

    def reset(self, task: Task, rng: np.random.Generator) -> None:
        """Discard all training samples and reinitialize the weights.

        Args:
            task: The task, which sets the numbers of features and classes.
            rng: The generator for the initial weights and the shuffling.

        Raises:
            ValueError: If the agent does not support `task.kind`.
        """
        check_task_kind(self, task, *self._task_kinds)
        self._reset_state(self._buffer_class.from_task(task), rng)
        self._rebuild_model(task.n_features, task.n_classes)

    def learn(self, X: Any, y: Any) -> None:
        """Store training samples, and retrain if the schedule requires it.

        Args:
            X: The inputs of the new samples. A numeric table has shape `(n_rows, n_features)`.
            y: Their targets, of shape `(n_rows,)`. Without `reset`, integer targets mean classification.

        Raises:
            ValueError: If a shape, a value or a label is invalid.
            FloatingPointError: If training diverges. Scale the data, or lower `lr`.
        """
        samples = self._samples
        first_new_row = samples.count
        samples.add(X, y)
        if self._model_sizes != (samples.n_features, samples.n_classes):
            self._rebuild_model(samples.n_features or 0, samples.n_classes)
        if self._is_fitted:
            self._handle_new_rows(first_new_row)
        if samples.count >= self._next_training_count:
            self._train_model(self._count_training_steps(samples.count))
            self._schedule_retraining(samples.count)

    def predict(self, X: Any) -> np.ndarray:
        """Predict a label or a number for each row.

        Args:
            X: The inputs. A numeric table has shape `(n_rows, n_features)`.

        Returns:
            An array of shape `(n_rows,)`, with the regression value or the most probable label. A tie goes
            to the lowest label.
        """
        outputs = self._compute_outputs(X)
        return outputs.argmax(axis=1) if self._samples.n_classes else outputs[:, 0]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict class probabilities.

        Args:
            X: Features, of shape `(n_rows, n_features)`.

        Returns:
            The probabilities, of shape `(n_rows, n_classes)`.

        Raises:
            ValueError: If the task is regression, or the classes are not yet known.
        """
        if not self._samples.n_classes:
            raise ValueError("predict_proba requires a classification task, but the agent has n_classes=0")
        probabilities = np.ascontiguousarray(self._compute_outputs(X))
        apply_softmax(probabilities)
        return probabilities

    def _schedule_retraining(self, row_count: int) -> None:
        """Record a training on `row_count` samples, and start the interval until the next one."""
        self._next_training_count = row_count + self.retrain_every
        self._is_fitted = True

    def _count_training_steps(self, row_count: int) -> int:
        """Return how many gradient steps `epochs` and `max_samples` allow on `row_count` samples."""
        steps_per_epoch = math.ceil(row_count / self.batch_size)
        epoch_limit = self.epochs * steps_per_epoch
        if not self._is_fitted:
            return epoch_limit
        full_epochs, remaining_rows = divmod(self.max_samples, row_count)
        sample_limit = full_epochs * steps_per_epoch + math.ceil(remaining_rows / self.batch_size)
        return min(epoch_limit, sample_limit)

    def _resume(self, task: Task, rng: np.random.Generator) -> None:
        super()._resume(task, rng)
        if self._model_sizes != (task.n_features, task.n_classes):
            if self._samples.count:
                raise ValueError(
                    f"the task has {task.n_classes} classes, but the agent's training samples have no label "
                    f"{task.n_classes - 1}: call reset(task, rng) before training it"
                )
            self._rebuild_model(task.n_features, task.n_classes)

    def _reseed(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._key = draw_key(rng)

    def _reset_state(self, samples: SampleBuffer, rng: np.random.Generator) -> None:
        """Use the empty buffer `samples` and the generator `rng`, and mark the model as not built."""
        self._samples = samples
        self._reseed(rng)
        self._model_sizes: tuple[int, int] | None = None  # The model's `n_features` and `n_classes`.
        self._next_training_count = 1

    def _rebuild_model(self, n_features: int, n_classes: int) -> None:
        """Build an unfitted model for `n_features` and `n_classes`, and restart the schedule."""
        self._build_model(n_features, n_classes)
        self._model_sizes = (n_features, n_classes)
        self._next_training_count = 1
        self._is_fitted = False

    def _build_model(self, n_features: int, n_classes: int) -> None:
        """Initialize the weights for `n_features` from `self._rng`. `n_classes` is 0 for regression."""
        raise NotImplementedError

    def _handle_new_rows(self, first_new_row: int) -> None:
        """Process the samples from `first_new_row` on. It is called on a fitted model, before retraining."""

    def _compute_outputs(self, X: Any) -> np.ndarray:
        """Return a new 2-D float64 array with the logits, or the regression value, of each row of `X`."""
        raise NotImplementedError

    def _train_model(self, steps: int) -> None:
        """Take `steps` gradient steps on `self._samples`.

        The samples are shuffled in each epoch, whose last batch may be smaller than `batch_size`.
        """
        raise NotImplementedError
