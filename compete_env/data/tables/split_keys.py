"""The `split_by` column, whose repeated values identify the rows of one person."""

from collections.abc import Collection
from typing import Any

import numpy as np

from compete_env.data.dataset import MAX_INFERRED_CLASSES
from compete_env.data.hashing import hash_labels
from compete_env.data.tables.leaks import LeakDetector, has_id_name
from compete_env.data.tables.table import Column, Table

_MIN_REPEATED_FRACTION = 0.1  # Below this, an ID column may be a row's own ID with accidental duplicates.


def find_split_column(
    table: Table, split_by: Any, excluded_columns: Collection[int], leak_detector: LeakDetector
) -> Column | None:
    """Return the column that `split_by` names, or for "auto" the finest ID column whose values repeat.

    Args:
        table: The table.
        split_by: The argument of `load`.
        excluded_columns: The indices of the columns that "auto" does not select.
        leak_detector: Recognizes an ID that only encodes the target.
    """
    if split_by is None:
        return None
    if not (isinstance(split_by, str) and split_by == "auto"):
        return table[table.find_column(split_by, "split_by")]
    ranks = {}
    for index, name in enumerate(table.column_names):
        if index in excluded_columns or not has_id_name(name):
            continue
        column = table[index]
        counts = column.counts[~column.is_missing]
        # A few values are categories, such as `region_id`, and fractions are measurements.
        if not MAX_INFERRED_CLASSES < len(counts) < counts.sum() or _has_fractions(column):
            continue
        if not leak_detector.is_target_copy(column.expand_levels(np.arange(len(counts)))):
            repeated_fraction = 1 - len(counts) / counts.sum()
            ranks[index] = (repeated_fraction >= _MIN_REPEATED_FRACTION, len(counts))
    return table[max(ranks, key=ranks.__getitem__)] if ranks else None


def compute_split_keys(column: Column) -> np.ndarray:
    """Return a hash of each row's value in `column`. A row with a missing value gets a key of its own.

    Raises:
        ValueError: If all rows have the same value.
    """
    keys = hash_labels(np.array(column.labels, object))[column.codes]
    missing_rows = np.flatnonzero(column.is_missing[column.codes])
    keys[missing_rows] = hash_labels(column.table.row_ids[missing_rows])
    if (keys == keys[0]).all():
        raise ValueError(
            f"split_by needs at least two values, so that one can be held out, but column {column.title} "
            f"holds only {column.levels[0]!r}"
        )
    return keys


def _has_fractions(column: Column) -> bool:
    """Return whether any label in `column` is a number with a decimal point."""
    return any("." in label and label.replace(".", "", 1).lstrip("-").isdecimal() for label in column.labels)
