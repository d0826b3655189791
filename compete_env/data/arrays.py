"""Validation and conversion of user-supplied arrays and frames."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

MAX_CELLS = 200_000_000
FLOAT32_MAX = float(np.finfo(np.float32).max)


def make_read_only(array: np.ndarray) -> np.ndarray:
    """Clear the writeable flag of `array` in place and return it. The caller must own `array`.

    Numba compiles separately for writable and read-only arrays, so stored arrays are always read-only.
    """
    array = np.asarray(array)
    array.flags.writeable = False
    return array


def is_frame(value: Any) -> bool:
    """Return whether `value` is a pandas DataFrame, without importing pandas."""
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def is_sparse(value: Any) -> bool:
    """Return whether `value` is a SciPy sparse matrix or array, without importing SciPy."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def count_rows(inputs: Any) -> int:
    """Return the number of rows of a list, an array, a frame or a sparse matrix, which has no `len`."""
    try:
        return len(inputs)
    except TypeError:
        return inputs.shape[0]


def list_rows(batch: Any) -> list[Any]:
    """Split a batch of inputs or targets into rows: objects, numbers, arrays, Series or sparse matrices."""
    if is_frame(batch):
        return [row for _, row in batch.iterrows()]
    return batch.tolist() if getattr(batch, "ndim", None) == 1 else list(batch)


def convert_to_pandas(value: Any) -> Any:
    """Convert `value` to pandas if it is a Polars or Arrow frame, and return any other value unchanged.

    Raises:
        ValueError: If `value` is a lazy frame.
    """
    if type(value).__module__.partition(".")[0] not in ("polars", "pyarrow"):
        return value
    import narwhals.stable.v1 as nw
    import pandas as pd

    if hasattr(value, "collect"):
        raise ValueError(f"expected an eager frame, got {type(value).__name__}: pass frame.collect()")
    if type(value).__name__ == "RecordBatch":
        value = sys.modules["pyarrow"].table(value)
    frame = nw.from_native(value, eager_only=True, pass_through=True)
    if frame is value:
        return value
    # Convert column by column, because Polars' `to_pandas` requires pyarrow.
    columns = {}
    for name, dtype in frame.schema.items():
        if name.startswith("__index_level_"):  # a serialized pandas index, not a data column
            continue
        series = frame[name].cast(nw.Float64) if dtype == nw.Decimal else frame[name]
        if dtype in (nw.Categorical, nw.Enum):
            columns[name] = pd.Categorical(series.to_list())
        else:
            columns[name] = series.to_numpy() if dtype.is_numeric() else series.to_list()
    return pd.DataFrame(columns, copy=False)


def check_cell_count(name: str, n_rows: int, n_columns: int) -> None:
    """Raise ValueError if the dense `n_rows` by `n_columns` matrix `name` would exceed `MAX_CELLS`."""
    if n_rows * n_columns > MAX_CELLS:
        raise ValueError(
            f"{name} is too large: {n_rows:,} rows times {n_columns:,} or more features is over the limit "
            f"of {MAX_CELLS:,} cells; use fewer columns or rows"
        )


def to_list(value: Any) -> list[Any]:
    """Return `value` as a list: empty for None, and with one element for a string or a scalar."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def create_default_names(count: int) -> list[str]:
    """Return the column names x0, x1, ... for `count` columns."""
    return [f"x{index}" for index in range(count)]


def are_default_names(names: Sequence[str]) -> bool:
    """Return whether the column `names` are x0, x1, ..., so that the columns are matched by position."""
    return all(name == f"x{index}" for index, name in enumerate(names))


def format_values(values: Sequence[Any], maximum: int = 12) -> str:
    """Join the reprs of the first `maximum` of `values` with commas, and append the number omitted."""
    text = ", ".join(repr(value) for value in values[:maximum])
    return text if len(values) <= maximum else f"{text} and {len(values) - maximum:,} more"


def validate_matrix(name: str, values: Any, hint: str = "") -> np.ndarray:
    """Convert `values` to a two-dimensional array of real numbers, copying only if necessary.

    Args:
        name: The parameter name for error messages.
        values: An array-like, a sparse matrix or a pandas frame. Masked and missing entries become NaN.
        hint: Text appended to the error message for a non-numeric dtype.

    Returns:
        A dense array with a boolean, integer or floating-point dtype.

    Raises:
        ValueError: If `values` is non-numeric, ragged, not two-dimensional or too large to densify.
    """
    if is_frame(values):
        for column, dtype in values.dtypes.items():
            if dtype.kind not in "biuf":
                raise ValueError(f"{name} must be numeric, but column {column!r} has dtype {dtype}{hint}")
        return values.to_numpy(np.float64, na_value=np.nan)
    if is_sparse(values):
        check_cell_count(name, values.shape[0], values.shape[-1])
        values = values.toarray()
    try:
        array = np.ma.filled(values.astype(float), np.nan) if np.ma.is_masked(values) else np.asarray(values)
        if array.dtype == object:
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be numeric, with rows of equal length ({error})") from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must contain real numbers, got dtype {array.dtype}{hint}")
    if array.ndim != 2:
        raise ValueError(f"{name} must have two dimensions, got shape {array.shape}")
    return array


def check_float32(name: str, array: np.ndarray, column_names: Sequence[str] = ()) -> None:
    """Check that every element of `array` is finite as a float32.

    Args:
        name: The parameter name for error messages.
        array: A non-empty vector or matrix.
        column_names: The names of the columns, if `array` is a matrix.

    Raises:
        ValueError: For the first element that is NaN, infinite or outside the float32 range.
    """
    if float(array.min()) >= -FLOAT32_MAX and float(array.max()) <= FLOAT32_MAX:
        return
    is_in_range = np.abs(array) <= np.float64(FLOAT32_MAX)
    index = tuple(np.argwhere(~is_in_range)[0])
    value = float(array[index])
    location = f"row {index[0]}"
    if array.ndim == 2:
        location += f", column {column_names[index[1]]!r}"
    if np.isnan(value):
        raise ValueError(f"{name} has a missing value (NaN) at {location}: drop the row or impute the value")
    reason = "is infinite" if np.isinf(value) else "is too large for float32"
    raise ValueError(f"{name} must be finite, but {value:g} at {location} {reason}")


def validate_vector(name: str, values: Any, expected_length: int | None = None) -> np.ndarray:
    """Convert `values` to a one-dimensional array of numbers or of strings.

    Args:
        name: The parameter name for error messages.
        values: A sequence, or an array with one column.
        expected_length: The required length, or None to accept any.

    Returns:
        An array with a boolean, numeric or Unicode dtype.

    Raises:
        ValueError: If `values` has the wrong shape, mixed types, or a missing or infinite element.
    """
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values: drop those rows or impute the values")
    # Without dtype=object, NumPy would coerce ["a", nan] and ["a", 1] to strings.
    array = np.asarray(values) if hasattr(values, "dtype") else np.asarray(values, dtype=object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name} must have one value for each row, got shape {array.shape}")
    if expected_length is not None and len(array) != expected_length:
        raise ValueError(
            f"{name} has {len(array):,} values for {expected_length:,} rows: the lengths must match"
        )
    if array.dtype == object:
        is_text = len(array) > 0 and isinstance(array[0], str)
        expected_types = str if is_text else (int, float, np.integer, np.floating, np.bool_)
        for row, value in enumerate(array):
            if not isinstance(value, expected_types):
                raise ValueError(
                    f"{name} must be all strings or all numbers, with no missing values, "
                    f"but row {row} is {value!r}"
                )
        array = np.array(array.tolist())
    if array.dtype.kind not in "biufU":
        raise ValueError(f"{name} must contain numbers or strings, got dtype {array.dtype}")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        row = int(np.isfinite(array).argmin())
        raise ValueError(f"{name} has a missing or infinite value ({array[row]}) at row {row}")
    return array


def concatenate_splits(name: str, splits: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate `splits`, the training vector and optionally the test vector of the parameter `name`.

    Raises:
        ValueError: If one split contains strings and the other numbers.
    """
    if len({split.dtype.kind == "U" for split in splits}) > 1:
        dtypes = " and ".join(str(split.dtype) for split in splits)
        raise ValueError(
            f"{name} must contain strings in both the training and the test rows, or numbers in both, "
            f"got dtypes {dtypes}"
        )
    return np.concatenate(splits)
