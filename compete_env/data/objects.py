"""Arbitrary Python objects as the inputs or the targets of a data set."""

import copy
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from compete_env.data.arrays import convert_to_pandas, is_frame


def copy_object(obj: Any) -> Any:
    """Return a deep copy of `obj` if it is unhashable or an array, and otherwise `obj` itself.

    A hashable object is either immutable or compared by identity, so that a copy would not equal it.
    """
    if type(obj) is str:
        return obj
    try:
        hash(obj)
    except TypeError:
        return copy.deepcopy(obj)
    return copy.deepcopy(obj) if hasattr(obj, "__array__") else obj


def copy_objects(objects: Iterable[Any]) -> list[Any]:
    """Return a list with `copy_object` of each of `objects`."""
    return list(map(copy_object, objects))


def create_object_array(objects: list[Any]) -> np.ndarray:
    """Return a one-dimensional array of `objects`, even if they are sequences of equal length."""
    return np.fromiter(objects, object, len(objects))


def list_objects(name: str, values: Any) -> list[Any]:
    """Return the elements of the sequence `values` as Python objects. An array's rows stay arrays.

    Raises:
        ValueError: If `values`, the parameter `name`, is not a sequence.
    """
    is_iterable = bool(np.iterable(values))
    if isinstance(values, str | bytes | Mapping | Set) or not is_iterable:
        raise ValueError(
            f"{name} must be a sequence with one element for each row, got {type(values).__name__}"
        )
    if hasattr(values, "to_pylist"):  # Iteration over an Arrow array yields Arrow scalars.
        return values.to_pylist()
    if hasattr(values, "to_list"):
        return values.to_list()
    return values.tolist() if getattr(values, "ndim", None) == 1 else list(values)


def validate_references(name: str, values: Any, row_count: int) -> np.ndarray:
    """Convert the targets of a generation task to a one-dimensional array of objects.

    Args:
        name: The parameter name for error messages.
        values: A sequence of any objects, a frame whose rows become dicts, or None for no targets.
        row_count: The required length.

    Raises:
        ValueError: If `values` is not a sequence of `row_count` elements.
    """
    if values is None:
        return np.full(row_count, None, object)
    values = convert_to_pandas(values)
    if is_frame(values) and not values.columns.is_unique:
        raise ValueError(f"{name} repeats the column {values.columns[values.columns.duplicated()][0]!r}")
    objects = values.to_dict("records") if is_frame(values) else list_objects(name, values)
    if len(objects) != row_count:
        raise ValueError(f"{name} has {len(objects):,} values for {row_count:,} rows: the lengths must match")
    return create_object_array(copy_objects(objects))
