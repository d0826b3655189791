"""The nearest-neighbor predictor."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from compete_env._core.checks import check_int
from compete_env.agents.base import BuiltInAgent
from compete_env.agents.batch import BatchContext, LearnerBatch
from compete_env.agents.knn.agent_search import compute_outputs
from compete_env.agents.knn.batch_selection import create_knn_batches
from compete_env.agents.protocols import check_task_kind
from compete_env.agents.samples import SampleBuffer, validate_features
from compete_env.data import Task


@dataclass(eq=False)
class KNN(BuiltInAgent):
    """A k-nearest-neighbors predictor with Euclidean distance, for classification and regression.

    The neighbors of a row are the `n_neighbors` nearest training samples, and every other sample that is as
    near as the last of them. A row that was learned several times counts once for each time. The prediction
    is the neighbors' most frequent label, or the mean of their targets. If labels are tied, the label of the
    oldest neighbor among them wins. Without samples, the prediction is 0.

    The search is exact for the features as float32 values, and its time is proportional to the number of
    samples. If most of many samples are repeats, it is proportional to the number of distinct rows instead.
    The agent stores every sample, and raises `ValueError` if that would take more than 4 GB.

    It takes only numeric tables, declares `pure_predict`, and works without `reset`. In that case, the task
    is classification if the first `y` has an integer or boolean dtype, and regression otherwise.

    Args:
        n_neighbors: The number of nearest samples that vote, from 1 to 1,000,000,000. If there are fewer
            samples, all of them vote. It can be changed after the agent has learned.

    Raises:
        ValueError: If `n_neighbors` is out of range.

    Example:
        >>> import compete_env as ce
        >>> agent = ce.KNN(n_neighbors=2)
        >>> agent.learn([[0], [1], [5]], [1, 0, 0])
        >>> agent.predict([[0.9], [4]]).tolist()
        [1, 0]
        >>> agent.predict_proba([[0.9]]).tolist()
        [[0.5, 0.5]]
    """

    n_neighbors: int = 1

    pure_predict = True
    _checks: ClassVar = {"n_neighbors": partial(check_int, minimum=1, maximum=10**9)}

    def __post_init__(self) -> None:
        self._samples = SampleBuffer()

    def reset(self, task: Task, rng: np.random.Generator) -> None:
        """Discard all training samples.

        Args:
            task: The task, which sets the numbers of features and of classes.
            rng: Unused, because the agent is deterministic.

        Raises:
            ValueError: If `task` is neither classification nor regression, or has raw inputs.
        """
        check_task_kind(self, task, *self._task_kinds)
        self._samples = SampleBuffer.from_task(task)

    def learn(self, X: Any, y: Any) -> None:
        """Store a copy of new training samples.

        Args:
            X: Finite features, of shape `(n_rows, n_features)`.
            y: Their targets, of shape `(n_rows,)`. Labels are non-negative integers.

        Raises:
            ValueError: If a shape, a value or a label is invalid, or the samples exceed the memory limit.
                No sample is stored then.
        """
        self._samples.add(X, y)

    def predict(self, X: Any) -> np.ndarray:
        """Predict a target for each row.

        Args:
            X: Finite features, of shape `(n_rows, n_features)`.

        Returns:
            The neighbors' most frequent label or mean target, in an array of shape `(n_rows,)`.

        Raises:
            ValueError: If `X` has another shape, or a value that is not finite.
        """
        return self._samples.cast_targets(self._compute_outputs(X, width=1).ravel())

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict class probabilities for each row.

        Args:
            X: Finite features, of shape `(n_rows, n_features)`.

        Returns:
            Each label's share of the neighbors, in an array of shape `(n_rows, n_classes)`. Without samples,
            the shares are equal.

        Raises:
            ValueError: If `X` is invalid, the task is regression, or the agent has neither been reset nor
                learned a label.
        """
        n_classes = self._samples.n_classes
        if not n_classes:
            raise ValueError("predict_proba needs an agent that has learned labels")
        return self._compute_outputs(X, width=max(n_classes, 2))[:, :n_classes]

    @staticmethod
    def create_batches(context: BatchContext, seats: list[int]) -> list[LearnerBatch]:
        """Return compiled batches for those of `seats` that gain from one.

        :meta private:
        """
        return create_knn_batches(context, seats)

    def _compute_outputs(self, X: Any, width: int) -> np.ndarray:
        """Return a prediction (`width` 1) or the vote shares for each row of `X`."""
        X = validate_features(X, self._samples.n_features)
        return compute_outputs(self._samples, self.n_neighbors, X, width)
