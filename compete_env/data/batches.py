"""Operations on a batch of inputs as agents receive it: a list, an array, a frame or a sparse matrix."""

from numbers import Number
from typing import Any, cast

import numpy as np

from compete_env.data.arrays import count_rows, is_frame, is_sparse
from compete_env.data.inputs import FrameInputs, Inputs, SparseInputs, copy_inputs
from compete_env.data.objects import copy_objects, create_object_array


def is_raw_batch(X: Any) -> bool:
    """Return whether `X` is anything other than a dense numeric table, judging a list by its first row."""
    if is_frame(X):
        return any(dtype.kind not in "biuf" for dtype in X.dtypes)
    if is_sparse(X):
        return True
    if not np.iterable(X):
        return False
    depth = 0
    element: Any = X
    while np.iterable(element) and not isinstance(element, str | bytes | dict):
        depth, element = depth + 1, next(iter(cast(Any, element)), 0)
    return depth > 2 or not (isinstance(element, Number) or hasattr(element, "__float__"))


def slice_rows(batch: Any, start: int, stop: int | None = None) -> Any:
    """Return the rows of `batch` from `start` to `stop`."""
    return batch.iloc[start:stop].reset_index(drop=True) if is_frame(batch) else batch[start:stop]


class InputStore:
    """A growable sequence of rows of one form. It holds copies of them, and references to strings."""

    def __init__(self) -> None:
        self.count = 0
        self._array = np.empty(0, object)  # for lists and arrays, with spare capacity
        self._parts: list[Inputs] = []  # for frames and sparse matrices, merged when they are read

    def append(self, batch: Any) -> None:
        """Append the rows of `batch`."""
        new_count = self.count + count_rows(batch)
        if is_frame(batch):
            self._parts.append(FrameInputs(copy_inputs(batch)))
        elif is_sparse(batch):
            self._parts.append(SparseInputs(batch.tocsr(copy=True)))
        else:
            rows = create_object_array(copy_objects(batch)) if isinstance(batch, list) else batch
            if new_count > len(self._array):
                self._grow_array(new_count + self.count // 2, rows)
            self._array[self.count : new_count] = rows
        self.count = new_count

    def take(self, indices: np.ndarray) -> Any:
        """Return a copy of the rows `indices` as one batch."""
        if len(self._parts) > 1:
            self._parts = [self._parts[0].concatenate(self._parts)]
        if self._parts:
            return self._parts[0].take(indices)
        rows = self._array.take(indices, 0)
        return copy_objects(rows) if rows.dtype == object else rows

    def _grow_array(self, capacity: int, rows: np.ndarray) -> None:
        """Reallocate the array for `capacity` rows with the shape and dtype of `rows`."""
        array = np.zeros((capacity, *rows.shape[1:]), rows.dtype)
        if self.count:
            array[: self.count] = self._array[: self.count]
        self._array = array
