"""The storage of a data set's inputs, with one class for each form in which agents receive them."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from compete_env.data.arrays import count_rows, is_frame, make_read_only
from compete_env.data.hashing import convert_to_bits, create_multipliers, hash_numbers, hash_objects
from compete_env.data.objects import copy_object, copy_objects, create_object_array

NUMERIC_FORM = "numeric features"
_SIZE_SAMPLE_ROWS = 256


class FeatureCaches(dict[Any, Any]):
    """The feature caches of `row_count` rows, by transform."""

    def __init__(self, row_count: int) -> None:
        self.row_count = row_count


class Superset(NamedTuple):
    """The caches of a whole data set, and for each row of a subset its index among their rows."""

    caches: FeatureCaches
    rows: np.ndarray


class Inputs:
    """The immutable inputs of a sequence of rows.

    Args:
        values: The storage, which this object owns from then on.

    Attributes:
        feature_caches: The caches of `get_feature_cache` for these rows. A pickle omits them.
        superset: For a subset of a data set's rows, the caches that all its subsets share; otherwise None.
    """

    def __init__(self, values: Any) -> None:
        self.values: Any = make_read_only(values) if isinstance(values, np.ndarray) else values
        self.feature_caches = FeatureCaches(len(self))
        self.superset: Superset | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.values,)

    def __len__(self) -> int:
        return count_rows(self.values)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of all `parts`, in order."""
        return cls(np.concatenate([part.values for part in parts]))

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one row's input, which is empty for an object."""
        return tuple(self.values.shape[1:])

    @property
    def feature_count(self) -> int:
        """The number of values in one row's input; 0 for an object."""
        return math.prod(self.row_shape) if self.row_shape else 0

    @property
    def dtype(self) -> np.dtype | None:
        """The dtype of the values, or None if they have no common numeric one."""
        dtype = None if is_frame(self.values) else self.values.dtype
        return None if dtype == np.dtype(object) else dtype

    @property
    def row_nbytes(self) -> int:
        """The approximate number of bytes of one row's input, at least 1."""
        return self.feature_count * self.values.itemsize

    @property
    def form(self) -> str:
        """A phrase for the type of the inputs. Agents can move only between inputs of one form."""
        return NUMERIC_FORM

    def describe(self) -> str:
        """Return a phrase for the inputs in summaries and error messages."""
        return self.form

    def get_view(self) -> Any:
        """Return the storage in a form through which a caller cannot replace its elements."""
        return self.values

    def select(self, rows: np.ndarray | slice) -> Self:
        """Return the inputs of `rows`."""
        return type(self)(self.values[rows])

    def create_subset(self, rows: np.ndarray) -> Self:
        """Return the inputs of the distinct `rows`, which share these inputs' cached features."""
        subset = self.select(rows)
        caches, indices = self.get_superset()
        subset.superset = Superset(caches, indices[rows])
        return subset

    def get_superset(self) -> Superset:
        """Return `superset`, or for a whole data set its own caches and rows."""
        return self.superset or Superset(self.feature_caches, np.arange(len(self)))

    def take(self, indices: Any) -> Any:
        """Return a copy of the rows `indices`, as agents receive them."""
        return self.values.take(indices, 0)

    def get_range(self, rows: slice) -> Any:
        """Return `rows` as agents receive them, as a read-only view if the storage has one."""
        return self.values[rows]

    def hash_rows(self, columns: list[int] | None = None) -> np.ndarray:
        """Return a uint64 hash of each row, or of its values at the indices `columns`."""
        matrix = self.values.reshape(len(self), -1)
        return hash_numbers(matrix if columns is None else matrix[:, columns])

    def list_digest_components(self) -> list[Any]:
        """Return arrays and strings that change whenever the inputs do."""
        return [self.values]


class NumericInputs(Inputs):
    """A dense matrix. In a data set it is float32, and the only form that kernels can read."""

    def describe(self) -> str:
        return "1 feature" if self.feature_count == 1 else f"{self.feature_count:,} features"


class ArrayInputs(Inputs):
    """An array of three or more dimensions, such as images, in the caller's dtype."""

    @property
    def form(self) -> str:
        return f"{self.values.dtype} arrays of shape {self.row_shape}"


class ObjectInputs(Inputs):
    """Strings or other objects in a one-dimensional array. Agents receive a list."""

    @cached_property
    def _is_text(self) -> bool:
        return all(issubclass(cls, str) for cls in set(map(type, self.values)))

    @cached_property
    def row_nbytes(self) -> int:
        sample = self.values[:: math.ceil(len(self) / _SIZE_SAMPLE_ROWS)]
        return sum(getattr(obj, "nbytes", 0) or sys.getsizeof(obj) for obj in sample) // len(sample)

    @property
    def form(self) -> str:
        return "texts" if self._is_text else "objects"

    def take(self, indices: Any) -> list[Any]:
        objects = self.values.take(indices).tolist()
        return objects if self._is_text else copy_objects(objects)

    def get_range(self, rows: slice) -> list[Any]:
        return copy_objects(self.values[rows])

    def hash_rows(self, columns: list[int] | None = None) -> np.ndarray:
        return hash_objects(self.values)

    def list_digest_components(self) -> list[Any]:
        return [self.hash_rows()]


class FrameInputs(Inputs):
    """A pandas frame with a non-numeric column. Every batch of it has the index 0, 1, ..."""

    def __init__(self, values: Any) -> None:
        import pandas as pd

        has_default_index = values.index.identical(pd.RangeIndex(len(values)))
        super().__init__(values if has_default_index else values.reset_index(drop=True))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        import pandas as pd

        frame = pd.concat([part.values for part in parts], ignore_index=True)
        # pandas drops the categorical dtype if the parts' categories differ.
        names = parts[0].values.select_dtypes("category").columns
        return cls(frame.astype(dict.fromkeys(names, "category")))

    @cached_property
    def row_nbytes(self) -> int:
        sample = self.values.iloc[:: math.ceil(len(self) / _SIZE_SAMPLE_ROWS)]
        return math.ceil(sample.memory_usage(index=False, deep=True).sum() / len(sample))

    @cached_property
    def _object_columns(self) -> list[int]:
        return _find_object_columns(self.values)

    @property
    def form(self) -> str:
        return "a frame"

    def describe(self) -> str:
        return f"a frame of {self.feature_count:,} column{'s' * (self.feature_count != 1)}"

    def get_view(self) -> Any:
        return self.values.copy(deep=False)  # pandas copies a column when it is first written.

    def select(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.values.iloc[rows])

    def take(self, indices: Any) -> Any:
        return _copy_cells(self.values.take(indices).reset_index(drop=True), self._object_columns)

    def get_range(self, rows: slice) -> Any:
        return _copy_cells(self.values.iloc[rows].reset_index(drop=True), self._object_columns)

    def hash_rows(self, columns: list[int] | None = None) -> np.ndarray:
        frame = self.values if columns is None else self.values.iloc[:, columns]
        hashes = np.column_stack([_hash_column(column) for _, column in frame.items()])
        return hashes @ create_multipliers(frame.shape[1])

    def list_digest_components(self) -> list[Any]:
        return [self.hash_rows(), *(f"{name}: {dtype}" for name, dtype in self.values.dtypes.items())]


class SparseInputs(Inputs):
    """A CSR matrix that is too large to be made dense."""

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        from scipy import sparse

        return cls(sparse.vstack([part.values for part in parts], format="csr"))

    @property
    def row_nbytes(self) -> int:
        return 8 * self.values.nnz // len(self) + 4

    def describe(self) -> str:
        return f"{self.feature_count:,} sparse features"

    def get_view(self) -> Any:
        arrays = self.values.data, self.values.indices, self.values.indptr
        return type(self.values)(tuple(make_read_only(array.view()) for array in arrays), self.values.shape)

    def take(self, indices: Any) -> Any:
        return self.values[np.asarray(indices, np.intp)]

    def hash_rows(self, columns: list[int] | None = None) -> np.ndarray:
        # A zero adds nothing to a hash, so the result equals that of the dense matrix.
        matrix = self.values if columns is None else self.values[:, columns]
        terms = convert_to_bits(matrix.data) * create_multipliers(matrix.shape[1])[matrix.indices]
        return np.diff(np.cumulative_sum(terms, include_initial=True)[matrix.indptr])

    def list_digest_components(self) -> list[Any]:
        return [self.values.shape, self.values.data, self.values.indices, self.values.indptr]


def copy_inputs(batch: Any) -> Any:
    """Return a copy of `batch`, a result of `Dataset.get_inputs`, and of its mutable elements."""
    if isinstance(batch, list):
        return copy_objects(batch)
    return _copy_cells(batch.copy(), _find_object_columns(batch)) if is_frame(batch) else batch.copy()


def _find_object_columns(frame: Any) -> list[int]:
    """Return the indices of the columns of `frame` whose cells can be mutable."""
    return [index for index, dtype in enumerate(frame.dtypes) if dtype == np.dtype(object)]


def _copy_cells(frame: Any, columns: list[int]) -> Any:
    """Replace the cells of `frame` at the indices `columns` with copies, and return `frame`."""
    import pandas as pd

    for index in columns:
        cells = create_object_array([copy_object(cell) for cell in frame.iloc[:, index]])
        frame.isetitem(index, pd.Series(cells, frame.index, object))
    return frame


def _hash_column(column: Any) -> np.ndarray:
    """Return a uint64 hash of each cell of the pandas Series `column`."""
    import pandas as pd

    if column.dtype.kind in "biuf":
        return pd.util.hash_array(column.to_numpy(np.float64, na_value=np.nan))
    return hash_objects(column)
