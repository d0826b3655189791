"""Validation and storage of a predictor's training samples."""

import math
from typing import Any, Self

import numpy as np

from compete_env._core.checks import check_memory
from compete_env._core.jit import cache_dispatch, kernel
from compete_env.data import Task

_FLOAT32 = np.dtype(np.float32)
RAW_INPUTS_REMEDY = (
    "wrap the agent as TransformedAgent(agent, transform), where transform maps a batch of inputs to a "
    "feature matrix"
)


def validate_features(X: Any, n_features: int | None) -> np.ndarray:
    """Convert features to the array type that the kernels require.

    Args:
        X: An array-like with one row per sample.
        n_features: The expected number of columns, or None to accept any.

    Returns:
        A 2-D, float32, C-contiguous, aligned and writable array, which may be `X` itself.

    Raises:
        ValueError: If `X` has another shape, or a value that is not finite.
    """
    try:
        X = np.ascontiguousarray(X, _FLOAT32)
    except (TypeError, ValueError) as error:
        raise ValueError(f"X must be a numeric matrix ({error}): {RAW_INPUTS_REMEDY}") from error
    if X.ndim != 2 or (n_features is not None and X.shape[1] != n_features):
        remedy = f": {RAW_INPUTS_REMEDY}" if X.ndim > 2 else ""
        raise ValueError(f"X must have shape (n_rows, {n_features or 'n_features'}), got {X.shape}{remedy}")
    if not X.flags.behaved:  # A read-only or unaligned array has a different Numba type.
        X = X.copy()
    if not _is_finite(X):
        raise ValueError("X must be finite, but contains NaN or infinity")
    return X


@cache_dispatch
@kernel()
def _is_finite(X: np.ndarray) -> bool:
    """Return whether every value of `X` is finite."""
    values = X.reshape(X.size)
    nonfinite_count = 0
    for i in range(len(values)):
        nonfinite_count += not abs(values[i]) < np.inf
    return nonfinite_count == 0


def _describe_targets(n_classes: int) -> str:
    """Return the target type for an error message. `n_classes` is 0 for regression."""
    return f"{n_classes} classes" if n_classes else "numbers"


class SampleBuffer:
    """A growable array of training samples, in insertion order.

    Args:
        n_features: The number of features, or None to infer it from the first samples.
        n_classes: The number of classes, or 0 for regression. If it is None, the task is classification
            when the first `y` has an integer or boolean dtype, and the number grows with the largest label.

    Attributes:
        count: The number of samples. Only the first `count` rows of `X` and `y` are valid.
        X: The float32 features.
        y: The targets, as float64 even for classification.
    """

    def __init__(self, n_features: int | None = None, n_classes: int | None = None) -> None:
        self.n_features = n_features
        self.n_classes = n_classes or 0
        self._has_fixed_classes = n_classes is not None
        self.count = 0
        self.X = np.empty((0, n_features or 0), np.float32)
        self.y = np.empty(0, np.float64)

    @classmethod
    def from_task(cls, task: Task) -> Self:
        """Return an empty buffer for the samples of `task`.

        Raises:
            ValueError: If the buffer cannot store the inputs of `task`.
        """
        cls._check_input_form(task)
        return cls(task.n_features, task.n_classes)

    def add(self, X: Any, y: Any) -> None:
        """Append the samples with features `X` and targets `y`.

        Raises:
            ValueError: If a shape, value or label is invalid. The buffer is then unchanged.
        """
        X = validate_features(X, self.n_features)
        y, n_classes = self._validate_targets(y, len(X))
        new_count = self.count + len(X)
        if new_count > len(self.y) or self.n_features is None:
            self._grow_arrays(new_count, X.shape[1])
        self.X[self.count : new_count] = X
        self.y[self.count : new_count] = y
        self.count = new_count
        self.n_features = X.shape[1]
        self.n_classes = n_classes

    def get_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Return views of the valid rows of `X` and `y`."""
        return self.X[: self.count], self.y[: self.count]

    def bind_task(self, task: Task) -> None:
        """Fix the number of classes at `task.n_classes`.

        Raises:
            ValueError: If the stored samples are incompatible with the features or classes of `task`.
        """
        self._check_input_form(task)
        if self.n_features not in (None, task.n_features):
            raise ValueError(
                f"the agent was trained on {self.n_features} features, but there are {task.n_features}"
            )
        # An inferred number of classes is only a lower bound.
        has_unseen_classes = 0 < self.n_classes < task.n_classes and not self._has_fixed_classes
        if self.count and self.n_classes != task.n_classes and not has_unseen_classes:
            raise ValueError(
                f"the agent has learned {_describe_targets(self.n_classes)}, "
                f"but the task has {_describe_targets(task.n_classes)}"
            )
        self.n_classes = task.n_classes
        self._has_fixed_classes = True

    @staticmethod
    def _check_input_form(task: Task) -> None:
        """Raise ValueError if `task` has raw inputs."""
        if task.input_shape is not None:
            raise ValueError(
                "a built-in learner takes only a dense numeric table, but the data set has raw inputs (text, "
                "images, a frame with a non-numeric column or a large sparse matrix): "
                f"{RAW_INPUTS_REMEDY}, or encode a table with load()"
            )

    def _validate_targets(self, y: Any, row_count: int) -> tuple[np.ndarray, int]:
        """Return `y` as `row_count` finite numbers, and the number of classes after they are added."""
        y = np.asarray(y)
        if y.shape != (row_count,):
            raise ValueError(f"y must have shape {(row_count,)}, one value for each row of X, got {y.shape}")
        has_integer_dtype = y.dtype.kind in "iub"
        if not has_integer_dtype:
            y = y.astype(np.float64)
            if not all(map(math.isfinite, y.tolist())):
                raise ValueError("y must be finite, but contains NaN or infinity")
        is_task_known = self._has_fixed_classes or self.count
        is_classification = self.n_classes > 0 if is_task_known else has_integer_dtype
        return y, self._count_classes(y) if is_classification else 0

    def _count_classes(self, y: np.ndarray) -> int:
        """Validate the labels `y`, and return the number of classes after they are added."""
        labels = y.tolist() or [0]
        max_label = max(labels)
        if y.dtype.kind == "f" and np.any(is_fractional := y != np.round(y)):
            raise ValueError(f"labels in y must be integers, got {y[is_fractional][0]}")
        if min(labels) < 0 or (self._has_fixed_classes and max_label >= self.n_classes):
            expected = f"from 0 to {self.n_classes - 1}" if self._has_fixed_classes else "non-negative"
            raise ValueError(f"labels in y must be {expected}, got {sorted(set(labels))}")
        if max_label >= self.n_classes:
            check_memory(f"labels up to {max_label:,}", 8 * max_label)
        return max(self.n_classes, int(max_label) + 1)

    def _grow_arrays(self, new_count: int, n_features: int) -> None:
        """Reallocate `X` and `y` for at least `new_count` rows of `n_features`. The caller fills new rows."""
        capacity = max(2 * self.count, new_count, 16)
        check_memory(f"{capacity // 2:,} rows of {n_features:,} features", capacity * (2 * n_features + 4))
        X = np.empty((capacity, n_features), np.float32)
        X[new_count:] = 0
        y = np.zeros(capacity)
        if self.count:
            X[: self.count] = self.X[: self.count]
            y[: self.count] = self.y[: self.count]
        self.X = X
        self.y = y

    def cast_targets(self, predictions: np.ndarray) -> np.ndarray:
        """Return `predictions` as int64 for classification, and unchanged for regression."""
        return predictions.astype(np.int64) if self.n_classes else predictions
