"""The paper's parametric predictors: a network with one hidden layer, and logistic regression."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from compete_env._core.arrays import allocate_zeros
from compete_env._core.checks import check_bool, check_count, check_memory, check_nonnegative
from compete_env._core.matmul import pad_width
from compete_env.agents.networks.kernels import TrainingJob, compute_outputs, run_training_steps, split_layers
from compete_env.agents.networks.retraining import Retraining
from compete_env.agents.samples import validate_features
from compete_env.data import Task

_WORK_PER_CALL = 4e9  # Bounds the multiplications in one kernel call, because a kernel ignores Ctrl-C.
_BYTES_PER_WEIGHT = 12  # The weight and Adam's two moments, as float32.


class _Network(Retraining):
    """A network that is trained as in torch: default initialization, Adam, and cross-entropy or MSE loss.

    Attributes:
        _state: Three rows: the flat weights, and Adam's first and second moments.
        _shape: The number of features, and the padded numbers of hidden units and outputs.
        _layer_sizes: The unpadded sizes of the input, of any hidden layer, and of the output.
        _row_order: The buffer in which row indices are shuffled. Between trainings it is the identity.
        _step_count: The number of Adam steps since initialization.
    """

    lr: float

    pure_predict = True
    patience = Retraining.rows_until_retraining
    _checks: ClassVar = Retraining._checks | {"lr": check_nonnegative}

    def reset(self, task: Task, rng: np.random.Generator) -> None:
        """Discard all training samples, and draw new initial weights.

        Args:
            task: The task, which sets the numbers of features and classes.
            rng: The generator for the initial weights and the shuffling.

        Raises:
            ValueError: If the agent does not support `task`, or `task.n_agents` such networks would exceed
                the memory limit.
        """
        weight_count = self._count_weights(task.n_features, task.n_classes)
        byte_count = _BYTES_PER_WEIGHT * weight_count * task.n_agents
        check_memory(f"{task.n_agents:,} networks of {weight_count:,} weights", byte_count)
        super().reset(task, rng)

    @property
    def layers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """A copy of each layer's `(weights, biases)`, where `weights` has shape `(n_outputs, n_inputs)`."""
        return [
            (layer[:n_inputs, :n_outputs].T.copy(), layer[-1, :n_outputs].copy())
            for layer, n_inputs, n_outputs in self._get_padded_layers()
        ]

    @property
    def _n_hidden(self) -> int:
        """The number of hidden units, or 0 if there is no hidden layer."""
        return 0

    def _get_padded_layers(self) -> list[tuple[np.ndarray, int, int]]:
        """Return a view of each padded layer, with its unpadded numbers of inputs and outputs."""
        sizes = self._layer_sizes
        layer_count = len(sizes) - 1
        padded_layers = split_layers(self._state[0], self._shape)[-layer_count:]
        return list(zip(padded_layers, sizes, sizes[1:]))

    def _compute_outputs(self, X: Any) -> np.ndarray:
        X = validate_features(X, self._samples.n_features)
        if not self._model_sizes:
            return np.zeros((len(X), 1))
        outputs = np.empty((len(X), self._n_outputs))
        compute_outputs(self._state[0], self._shape, X, outputs)
        return outputs

    def _count_weights(self, n_features: int, n_classes: int) -> int:
        """Return the number of weights for `n_features` and `n_classes`, including biases and padding."""
        padded_hidden = pad_width(self._n_hidden)
        hidden_weight_count = (n_features + 1) * padded_hidden
        output_weight_count = ((padded_hidden or n_features) + 1) * pad_width(n_classes or 1)
        return hidden_weight_count + output_weight_count

    def _build_model(self, n_features: int, n_classes: int) -> None:
        self._n_outputs = n_classes or 1
        self._step_count = 0
        weight_count = self._count_weights(n_features, n_classes)
        check_memory(f"a network of {self._n_outputs:,} outputs", _BYTES_PER_WEIGHT * weight_count)
        self._layer_sizes = [size for size in (n_features, self._n_hidden, self._n_outputs) if size]
        self._row_order = np.arange(0)
        self._shape = (n_features, pad_width(self._n_hidden), pad_width(self._n_outputs))
        self._state = allocate_zeros((3, weight_count), np.float32)
        for layer, n_inputs, n_outputs in self._get_padded_layers():
            uniform_samples = self._rng.random((n_inputs + 1, n_outputs), np.float32)
            initial_weights = (2 * uniform_samples - 1) / np.float32(np.sqrt(n_inputs))
            layer[:n_inputs, :n_outputs] = initial_weights[:-1]
            layer[-1, :n_outputs] = initial_weights[-1]

    def _train_model(self, steps: int) -> None:
        samples = self._samples
        if len(self._row_order) < samples.count:
            self._row_order = np.arange(len(samples.y))
        row_order = self._row_order[: samples.count]
        self._run_steps(row_order, steps)
        # Restore the identity in time proportional to the rows that were visited, not to all stored rows.
        visited_rows = row_order[: steps * self.batch_size].copy()
        row_order[visited_rows] = visited_rows
        row_order[: len(visited_rows)] = np.arange(len(visited_rows))

    def _run_steps(self, row_order: np.ndarray, steps: int) -> None:
        """Take `steps` Adam steps on batches of the row indices `row_order`, which is shuffled in place."""
        job = TrainingJob(
            X=self._samples.X,
            y=self._samples.y,
            n_classes=self._samples.n_classes,
            row_order=row_order,
            batch_size=min(self.batch_size, len(row_order)),
            lr=self.lr,
            key=self._key,
            previous_steps=self._step_count,
        )
        weight_count = self._state.shape[1]
        steps_per_call = int(_WORK_PER_CALL / (weight_count * job.batch_size + 1e4)) + 1
        for start in range(0, steps, steps_per_call):
            run_training_steps(self._state, self._shape, job, start, min(start + steps_per_call, steps))
        self._step_count += steps
        first_output_bias = self._state[0, -self._shape[2]]
        if not math.isfinite(first_output_bias):
            raise FloatingPointError(f"training diverged with lr={self.lr}: scale the data, or lower lr")


@dataclass(eq=False)
class MLP(_Network):
    """A neural network with one hidden ReLU layer, for classification and regression.

    It is initialized as torch's linear layers are, and trained by Adam on the cross-entropy or the squared
    error, but it does not require torch. It stores every sample. It is first fitted to the seed set, and is
    then retrained at intervals on all its samples, starting from the current weights.

    The defaults are those of Ginart et al. (2021) for the Adult data, and need thousands of samples. For
    hundreds, use `MLP(lr=0.01, retrain_every=8)`.

    The agent takes only numeric tables, declares `pure_predict` and `patience`, and works without `reset`.
    An argument is validated whenever it is assigned.

    Args:
        hidden: The number of units in the hidden layer. It cannot be changed once the agent has learned.
        lr: Adam's learning rate.
        batch_size: The number of samples in one gradient step.
        epochs: The maximum number of shuffled passes over the samples in one training.
        max_samples: A retraining also stops after the batch that brings the number of processed samples to
            this value. The first fit has no such limit, so that a large seed set is used in full.
        retrain_every: The number of new samples between retrainings.
        step_on_each_row: Whether to also take one Adam step on each new sample after the first fit, as the
            code of the paper's authors does. A seat that seldom wins then still changes.

    Raises:
        ValueError: If an argument is out of range.

    Example:
        >>> import compete_env as ce
        >>> result = ce.compete("digits", [ce.MLP(hidden=16)] * 2, rounds=50, seed=0)
        >>> [weights.shape for weights, biases in result.agents[0].layers]
        [(16, 64), (10, 16)]
    """

    hidden: int = 64
    lr: float = 1e-3
    batch_size: int = 32
    epochs: int = 32
    max_samples: int = 1000
    retrain_every: int = 32
    step_on_each_row: bool = False

    _checks: ClassVar = _Network._checks | {"hidden": check_count, "step_on_each_row": check_bool}
    _structural_parameters = ("hidden",)

    @property
    def patience(self) -> int:
        """The number of additional training rows before the predictions can change."""
        return 1 if self.step_on_each_row else self.rows_until_retraining

    @property
    def _n_hidden(self) -> int:
        return self.hidden

    def _handle_new_rows(self, first_new_row: int) -> None:
        if self.step_on_each_row:
            for row in range(first_new_row, self._samples.count):
                self._run_steps(np.array([row]), steps=1)


@dataclass(eq=False)
class Logistic(_Network):
    """Multinomial logistic regression, trained by Adam. It supports only classification.

    It stores every sample. It is first fitted to the seed set, and is then retrained at intervals on all its
    samples, starting from the current weights.

    The agent takes only numeric tables, declares `pure_predict` and `patience`, and works without `reset`.
    An argument is validated whenever it is assigned.

    Args:
        lr: Adam's learning rate.
        batch_size: The number of samples in one gradient step.
        epochs: The maximum number of shuffled passes over the samples in one training.
        max_samples: A retraining also stops after the batch that brings the number of processed samples to
            this value. The first fit has no such limit, so that a large seed set is used in full.
        retrain_every: The number of new samples between retrainings.

    Raises:
        ValueError: If an argument is out of range.

    Example:
        >>> import compete_env as ce
        >>> agent = ce.Logistic()
        >>> agent.learn([[-1.0], [1.0]] * 20, [0, 1] * 20)
        >>> agent.predict([[-3.0], [3.0]]).tolist()
        [0, 1]
    """

    lr: float = 0.03
    batch_size: int = 32
    epochs: int = 32
    max_samples: int = 1000
    retrain_every: int = 8

    _task_kinds = ("classification",)
