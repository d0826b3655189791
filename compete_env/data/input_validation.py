"""Selection of the storage for the `X` that a user passes to `Dataset`, and its validation."""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np

from compete_env.data import arrays
from compete_env.data.arrays import (
    check_float32,
    create_default_names,
    format_values,
    is_frame,
    is_sparse,
    to_list,
    validate_matrix,
)
from compete_env.data.inputs import (
    ArrayInputs,
    FrameInputs,
    Inputs,
    NumericInputs,
    ObjectInputs,
    SparseInputs,
    copy_inputs,
)
from compete_env.data.objects import copy_objects, create_object_array, list_objects

_SPLIT_NAMES = "X", "X_test"
_SCALAR_TYPES = Number, np.bool_, type(None)
# A column with this fraction of numbers, and this few different other strings, is damaged rather than text.
_MIN_NUMBER_FRACTION = 0.8
_MAX_STRAY_STRINGS = 3


def validate_inputs(splits: list[Any], feature_names: Any) -> tuple[list[Inputs], list[str]]:
    """Validate the training inputs and the optional held-out inputs.

    Args:
        splits: `X`, and `X_test` if there is one. Polars and Arrow frames have been converted to pandas.
        feature_names: The argument of `Dataset`.

    Returns:
        The inputs of each split, which may share memory with `splits`, and the names of their columns.

    Raises:
        ValueError: If a split is empty or malformed, or the splits differ in form.
    """
    splits = _align_columns(splits)
    columns = list(splits[0].columns) if is_frame(splits[0]) else None
    if _must_stay_sparse(splits):
        parts: list[Inputs] = [convert_sparse(name, split) for name, split in zip(_SPLIT_NAMES, splits)]
    else:
        parts = [_convert_split(name, split) for name, split in zip(_SPLIT_NAMES, splits)]
    first, last = parts[0], parts[-1]
    for name, part in zip(_SPLIT_NAMES, parts):
        if 0 in part.values.shape:
            raise ValueError(f"{name} must not be empty, got shape {part.values.shape}")
    if first.form != last.form:
        raise ValueError(f"X and X_test must have the same form, got {first.form} and {last.form}")
    if first.feature_count != last.feature_count:
        raise ValueError(f"X has {first.feature_count} features but X_test has {last.feature_count}")
    names = _create_feature_names(first, columns, feature_names)
    for name, part in zip(_SPLIT_NAMES, parts):
        if isinstance(part, NumericInputs):
            check_float32(name, part.values, names)
    return parts, names


def merge_splits(parts: list[Inputs], row_order: np.ndarray) -> Inputs:
    """Return a copy of one split's rows in `row_order`, or of two splits' rows in their own order."""
    if not isinstance(parts[0], NumericInputs):
        return parts[0].select(row_order) if len(parts) == 1 else parts[0].concatenate(parts)
    if len(parts) == 1:
        return NumericInputs(np.ascontiguousarray(parts[0].values[row_order], np.float32))
    features = np.empty((len(row_order), parts[0].feature_count), np.float32)
    return NumericInputs(np.concatenate([part.values for part in parts], out=features))


def _align_columns(splits: list[Any]) -> list[Any]:
    """Return `splits` with the columns of a held-out frame in the order of the training frame."""
    if not all(map(is_frame, splits)) or (columns := list(splits[0].columns)) == list(splits[-1].columns):
        return splits
    if unmatched := sorted(set(columns) ^ set(splits[1].columns), key=str):
        raise ValueError(
            f"X and X_test must have the same columns, but only one has {format_values(unmatched)}"
        )
    return [splits[0], splits[1][columns]]


def _create_feature_names(inputs: Inputs, columns: list[Any] | None, feature_names: Any) -> list[str]:
    """Return `feature_names`, or else a frame's `columns`, or x0, x1, ... for a dense matrix."""
    if feature_names is None:
        if columns is None and isinstance(inputs, NumericInputs):
            return create_default_names(inputs.feature_count)
        return [str(name) for name in columns or ()]
    if not isinstance(inputs, NumericInputs | SparseInputs):
        raise ValueError(f"feature_names applies only to a numeric table, but X is {inputs.describe()}")
    names = [str(name) for name in to_list(feature_names)]
    if len(names) != inputs.feature_count:
        raise ValueError(f"feature_names has {len(names)} names for {inputs.feature_count} features")
    return names


def _must_stay_sparse(splits: list[Any]) -> bool:
    """Return whether the sparse matrices in `splits` exceed the cell limit of a dense matrix."""
    shapes = [split.shape for split in splits if is_sparse(split)]
    return sum(shape[0] * shape[-1] for shape in shapes) > arrays.MAX_CELLS


def convert_sparse(name: str, values: Any) -> SparseInputs:
    """Return a float32 CSR copy of the matrix `values`, which must be finite."""
    from scipy import sparse

    if not is_sparse(values):
        values = sparse.csr_array(validate_matrix(name, values))
    if values.ndim != 2 or values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must have two dimensions and real numbers, got {values!r}")
    with np.errstate(over="ignore"):
        matrix = values.tocsr().astype(np.float32)
    matrix.sum_duplicates()
    if max(matrix.nnz, *matrix.shape) < 2**31:  # Many of scikit-learn's solvers refuse wider indices.
        matrix.indices, matrix.indptr = sparse.safely_cast_index_arrays(matrix)
    if not (is_finite := np.isfinite(matrix.data)).all():
        index = is_finite.argmin()
        raise ValueError(
            f"{name} must be finite as float32, but has {matrix.data[index]} at row "
            f"{matrix.indptr.searchsorted(index, 'right') - 1}, column {matrix.indices[index]}"
        )
    return SparseInputs(matrix)


def _convert_split(name: str, values: Any) -> Inputs:
    """Return the storage for the split `values`, if it is not a large sparse matrix."""
    if is_frame(values):
        return _convert_frame(name, values)
    if is_sparse(values):
        with np.errstate(over="ignore"):  # Casting first halves the memory. An overflow is rejected later.
            values = values if values.dtype.kind == "c" else values.astype(np.float32)
        return NumericInputs(validate_matrix(name, values))
    if not isinstance(values, np.ndarray) and getattr(values, "ndim", 1) > 1:
        values = np.asarray(values)
    if isinstance(values, np.ndarray) and values.dtype.kind not in "OSTU":
        return _convert_array(name, values)
    is_matrix = isinstance(values, np.ndarray) and values.ndim > 1
    rows = values.tolist() if is_matrix else list_objects(name, values)
    if not all(map(_is_numeric, rows)):
        return _convert_objects(name, rows)
    # A one-dimensional container of objects, such as a Series, declares that each element is one input.
    if not is_matrix and hasattr(values, "dtype") and rows and not isinstance(rows[0], _SCALAR_TYPES):
        return _convert_objects(name, rows)
    try:
        array = np.asarray(rows)
    except ValueError as error:
        if all(hasattr(row, "dtype") for row in rows):
            return _convert_objects(name, rows)
        raise ValueError(
            f"{name} must have rows of equal length ({error}): if each row is one input, such as a list of "
            f"token IDs, pass pandas.Series({name})"
        ) from error
    return _convert_array(name, array)


def _is_numeric(value: Any) -> bool:
    """Return whether `value` is a number, None, or an array or nested sequence of only those."""
    if isinstance(value, list | tuple | range):
        has_only_scalars = all(issubclass(cls, _SCALAR_TYPES) for cls in set(map(type, value)))
        return has_only_scalars or all(map(_is_numeric, value))
    if hasattr(value, "dtype"):
        return np.asarray(value).dtype.kind in "biufc"
    return isinstance(value, _SCALAR_TYPES)


def _convert_array(name: str, array: np.ndarray) -> Inputs:
    """Return the storage for a view of the numeric `array`."""
    if array.ndim < 3:
        return NumericInputs(validate_matrix(name, array).view())
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must contain real numbers, got dtype {array.dtype}")
    if np.ma.is_masked(array):
        raise ValueError(f"{name} has masked values: drop those rows or impute the values")
    if array.dtype.kind == "f" and array.size and not np.isfinite([array.min(), array.max()]).all():
        index = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise ValueError(
            f"{name} must be finite, but has {array[index]} at row {index[0]}, index {index[1:]}"
        )
    return ArrayInputs(np.asarray(array).view())


def _convert_objects(name: str, rows: list[Any]) -> ObjectInputs:
    """Return the storage for copies of `rows`, none of which may be a number or missing."""
    import pandas as pd

    row_types = set(map(type, rows))
    invalid_types = *_SCALAR_TYPES, type(pd.NA), type(pd.NaT)
    if any(issubclass(cls, invalid_types) for cls in row_types):
        index = next(index for index, row in enumerate(rows) if isinstance(row, invalid_types))
        raise ValueError(
            f"{name} holds objects, so no row may be a number or missing, but row {index} is "
            f"{rows[index]!r}: drop the row, or replace the value with a string"
        )
    if row_types <= {list, tuple} and len(set(map(len, rows))) == 1:
        _check_no_stray_text(name, pd.DataFrame(rows, dtype=object))
    return ObjectInputs(create_object_array(copy_objects(rows)))


def _convert_frame(name: str, frame: Any) -> Inputs:
    """Return the storage for the pandas `frame`: a matrix if all its columns are numeric."""
    inferred = frame.infer_objects()
    if all(dtype.kind in "biuf" for dtype in inferred.dtypes):
        return NumericInputs(validate_matrix(name, inferred).view())
    if not frame.columns.is_unique:
        raise ValueError(f"{name} repeats the column {frame.columns[frame.columns.duplicated()][0]!r}")
    for column, dtype in frame.dtypes.items():
        if dtype.kind == "c":
            raise ValueError(f"{name} must contain real numbers, but column {column!r} has dtype {dtype}")
    _check_no_stray_text(name, inferred)
    return FrameInputs(copy_inputs(inferred))


def _check_no_stray_text(name: str, frame: Any) -> None:
    """Raise ValueError if a column of `frame` holds numbers except for a few strings, such as "n/a"."""
    for column_name, column in frame.items():
        if column.dtype.kind != "O" or column.dtype == "category":
            continue
        if (row := _find_stray_string(column.dropna().tolist())) is not None:
            raise ValueError(
                f"column {column_name!r} of {name} is numeric except for text such as {row!r}: correct those "
                "cells, or use load(frame, target=..., missing=...), which imputes them. If the column holds "
                'categories, convert it with astype("category")'
            )


def _find_stray_string(cells: Sequence[Any]) -> str | None:
    """Return the first of `cells` that is not a number if they are meant as numbers, and otherwise None."""
    strings: list[str] = []
    max_string_count = round((1 - _MIN_NUMBER_FRACTION) * len(cells))
    for cell in cells:
        try:
            float(cell)
        except (TypeError, ValueError):
            if not isinstance(cell, str):
                return None
            strings.append(cell)
            if len(strings) > max_string_count:
                return None
    return strings[0] if 0 < len(set(strings)) <= _MAX_STRAY_STRINGS else None
