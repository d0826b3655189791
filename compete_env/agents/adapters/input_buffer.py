"""The training samples of an adapter, whose model may take raw inputs."""

import math
from typing import Any, Self

import numpy as np

from compete_env.agents.samples import SampleBuffer, validate_features
from compete_env.data import Task
from compete_env.data.arrays import count_rows, is_frame, is_sparse
from compete_env.data.batches import InputStore, is_raw_batch
from compete_env.data.objects import list_objects


class InputBuffer(SampleBuffer):
    """A `SampleBuffer` that keeps raw inputs in their own form. By default the first batch sets it.

    Attributes:
        input_shape, input_dtype: As in `Task`. `X` holds the inputs only if `input_shape` is None.
    """

    input_shape: tuple[int, ...] | None = None
    input_dtype: np.dtype | None = None

    def __init__(self, n_features: int | None = None, n_classes: int | None = None) -> None:
        super().__init__(n_features, n_classes)
        self._raw_inputs = InputStore()

    @classmethod
    def from_task(cls, task: Task) -> Self:
        samples = cls(task.n_features, task.n_classes)
        samples.input_shape, samples.input_dtype = task.input_shape, task.input_dtype
        return samples

    def validate_inputs(self, X: Any) -> Any:
        """Return the batch `X` in the form of the stored samples. The result may be `X` itself.

        Raises:
            ValueError: If `X` cannot have that form.
        """
        if self.input_shape is None and not (self.n_features is None and is_raw_batch(X)):
            return validate_features(X.toarray() if is_sparse(X) else X, self.n_features)
        if is_sparse(X) or (self.input_dtype is not None and len(self.input_shape or ()) == 1):
            from scipy import sparse

            X = X.tocsr() if is_sparse(X) else sparse.csr_array(np.asarray(X, self.input_dtype))
        elif self.input_dtype is not None or (self.input_shape is None and getattr(X, "ndim", 0) > 2):
            X = np.asarray(X)
            if self.input_dtype is not None and not np.can_cast(X.dtype, self.input_dtype, "same_kind"):
                raise ValueError(f"X must have dtype {self.input_dtype}, got {X.dtype}")
        elif not is_frame(X):
            X = list_objects("X", X)
        if self.input_shape not in (None, shape := _get_row_shape(X)):
            raise ValueError(f"each row of X must have shape {self.input_shape}, got {shape}")
        return X

    def add(self, X: Any, y: Any) -> None:
        X = self.validate_inputs(X)
        if isinstance(X, np.ndarray) and X.ndim == 2:
            super().add(X, y)
            return
        y, self.n_classes = self._validate_targets(y, count_rows(X))
        self.input_shape = _get_row_shape(X)
        if self.n_features is None:
            self.input_dtype = None if is_frame(X) or isinstance(X, list) else X.dtype
            self.n_features = math.prod(self.input_shape) if self.input_shape else 0
        self._raw_inputs.append(X)
        new_count = self.count + len(y)
        if new_count > len(self.y):
            self.y = np.pad(self.y, (0, new_count))
        self.y[self.count : new_count] = y
        self.count = new_count

    def take_inputs(self, indices: np.ndarray) -> Any:
        """Return a copy of the inputs of the samples `indices`."""
        return self.X.take(indices, 0) if self.input_shape is None else self._raw_inputs.take(indices)

    @staticmethod
    def _check_input_form(task: Task) -> None:
        """Accept every form."""


def _get_row_shape(X: Any) -> tuple[int, ...]:
    """Return the shape of one row of the batch `X`, which is empty for a list."""
    return () if isinstance(X, list) else tuple(X.shape[1:])
