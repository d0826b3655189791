"""The untyped table that every reader returns, and its columns."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from compete_env.data.arrays import format_values
from compete_env.data.dataset import Grouping
from compete_env.data.encoding import fold_category

MISSING_LEVEL = "(missing)"
MISSING_MARKERS = frozenset(
    spelling
    for marker in (
        *("", "?", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}"),
        *("NA", "N/A", "N.A.", "<NA>", "NaN", "-NaN", "NaT", "null", "none", "missing", "\\N"),
        *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
    )
    for spelling in (marker, marker.lower(), marker.upper(), marker.title())
)
AMBIGUOUS_MARKERS = frozenset({"none", "None", "NONE", "-"})  # These are also common category names.
_INVISIBLE_CHARACTERS = str.maketrans("\xa0\u202f\u2009", "   ", "\0\u200b\ufeff")
_INTEGER_WITH_ZERO_FRACTION = re.compile(r"(-?\d+)[.,]00?")


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read_table`, which documents them, with the source's name for messages."""

    name: str
    key_column: Any
    key_parameter: str
    format: str | None = None
    separator: str | None = None
    sheet: str | int | None = None
    decimal: str | None = None
    day_first: bool | None = None
    verbatim_columns: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of equal length.

    Attributes:
        options: The options with which the source was read.
        column_names: The header's cells, or the column indices as text if there is no header.
        cells: For each column, an Arrow array of stripped strings, or a NumPy array of stored numbers.
        row_numbers: Each row's number as an editor or a spreadsheet shows it, for messages.
        has_header: Whether `column_names` come from the source.
        notes: What the reader skipped or chose, for the summary.
        categorical_columns: The indices of the columns that the source declares to be categorical.
        is_case_sensitive: Whether the source declares that labels such as `Ab` and `AB` differ.
        is_typed: Whether the source distinguishes strings from numbers, as delimited text does not.
        missing_codes: The caller's codes for missing values, by column index.
        index_labels: The ID of every row, such as a frame's index, or None if the IDs are 0, 1, ...
        selected_rows: The indices into `cells` of this table's rows, or None for all rows.
        verbatim_cells: For the index of each of `options.verbatim_columns`, all its cells as the source has
            them, with None for a null.
    """

    options: ReadOptions
    column_names: Sequence[str]
    cells: Sequence[Any]
    row_numbers: np.ndarray
    has_header: bool = True
    notes: Sequence[str] = ()
    categorical_columns: Collection[int] = ()
    is_case_sensitive: bool = False
    is_typed: bool = True
    missing_codes: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    index_labels: pd.Index | None = None
    selected_rows: np.ndarray | None = None
    verbatim_cells: Mapping[int, list[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __getitem__(self, column_index: int) -> Column:
        return Column(self, column_index)

    @property
    def name(self) -> str:
        """The source's name."""
        return self.options.name

    @property
    def row_ids(self) -> np.ndarray:
        """Each row's label in the frame's index, or its position among the file's data rows."""
        positions = np.arange(len(self)) if self.selected_rows is None else self.selected_rows
        return positions if self.index_labels is None else self.index_labels.to_numpy()[positions]

    def select_rows(self, mask: np.ndarray) -> Table:
        """Return the table with only the rows for which `mask` is true."""
        selected_rows = np.flatnonzero(mask) if self.selected_rows is None else self.selected_rows[mask]
        return replace(self, row_numbers=self.row_numbers[mask], selected_rows=selected_rows)

    def add_verbatim_cells(self, read_cells: Callable[[int], list[Any]]) -> Table:
        """Return the table with `verbatim_cells`, which `read_cells` returns for a column's index."""
        indices = [self.find_column(column, name) for name, column in self.options.verbatim_columns.items()]
        return replace(self, verbatim_cells={index: read_cells(index) for index in indices})

    def add_note(self, note: str) -> Table:
        """Return the table with `note` before its other notes."""
        return replace(self, notes=[note, *self.notes])

    def find_column(self, column: Any, parameter: str) -> int:
        """Return the first index of `column`, the value of `parameter`. All its matches must be equal."""
        first_index, *other_indices = self.find_columns([column], parameter)
        if not all(self[first_index].has_same_cells(self[index]) for index in other_indices):
            raise ValueError(
                f"{self.name} has {len(other_indices) + 1} columns named {column!r} that differ: "
                "rename all but one"
            )
        return first_index

    def find_columns(self, columns: Iterable[Any], parameter: str) -> list[int]:
        """Return the sorted indices of `columns`: names in any letter case or spacing, or indices."""
        return sorted({index for column in columns for index in self._match_column(column, parameter)})

    def _match_column(self, column: Any, parameter: str) -> list[int]:
        names = self.column_names
        if is_index(column) and self.has_header and str(column) in names:
            column = str(column)
        if is_index(column):
            if not -len(names) <= column < len(names):
                raise ValueError(f"{self.name} has columns 0 to {len(names) - 1}, got {parameter}={column}")
            return [int(column) % len(names)]
        if not isinstance(column, str | None):
            raise ValueError(f"{parameter} must be a column's name or position, got {column!r}")
        matches = [index for index, name in enumerate(names) if name == column]
        if not matches and column is not None:
            matches = [index for index, name in enumerate(names) if fold_name(name) == fold_name(column)]
        if not matches:
            raise make_unknown_column_error(self.name, column, parameter, names)
        return matches


class Column:
    """One column of a table. `levels` are its distinct cells, and `codes` each row's index into them."""

    def __init__(self, table: Table, index: int) -> None:
        self.table = table
        self.index = index
        header_name = table.column_names[index]
        self.name = header_name or f"column {index}"
        self.title = str(index)
        if table.has_header:
            self.title = repr(header_name) if header_name else f"{index} (no name)"
        self.is_categorical = index in table.categorical_columns
        self.missing_codes = table.missing_codes.get(index)
        self.missing_markers = MISSING_MARKERS.union(self.missing_codes or ())
        self.cells = table.cells[index]
        if table.selected_rows is not None:
            self.cells = self.cells.take(table.selected_rows)
        self.is_numeric = isinstance(self.cells, np.ndarray)

    @cached_property
    def _codes_and_levels(self) -> tuple[np.ndarray, list[str]]:
        if self.is_numeric:
            codes, numbers = pd.factorize(self.cells, use_na_sentinel=False)
            return codes, [format_number(number) for number in numbers.tolist()]
        encoded = self.cells.dictionary_encode()
        texts = np.array([normalize_text(text) for text in encoded.dictionary.to_pylist()], dtype=object)
        merged_codes, levels = pd.factorize(texts)
        return merged_codes[encoded.indices.to_numpy()], levels.tolist()

    @property
    def codes(self) -> np.ndarray:
        return self._codes_and_levels[0]

    @property
    def levels(self) -> list[str]:
        return self._codes_and_levels[1]

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of rows that hold each level."""
        return np.bincount(self.codes, minlength=len(self.levels))

    @cached_property
    def is_missing(self) -> np.ndarray:
        """For each level, whether it marks a missing number or date."""
        return np.array([level in self.missing_markers for level in self.levels], dtype=bool)

    @cached_property
    def present_levels(self) -> list[str]:
        """The levels that do not mark a missing value."""
        return list(itertools.compress(self.levels, (~self.is_missing).tolist()))

    @cached_property
    def labels(self) -> list[str]:
        """The levels as labels: `1.0` becomes `1`, and one of the caller's missing codes becomes empty."""
        missing_labels = set(map(_strip_zero_fraction, self.missing_codes or ()))
        return ["" if label in missing_labels else label for label in map(_strip_zero_fraction, self.levels)]

    def expand_levels(self, values: np.ndarray) -> np.ndarray:
        """Return each row's value, given the `values` of `present_levels`. Missing cells are NaN."""
        level_values = np.full(len(self.levels), np.nan)
        level_values[~self.is_missing] = values
        return level_values[self.codes]

    def count_cells(self, text: str) -> int:
        """Return the number of cells that equal `text`, without computing the levels."""
        return 0 if self.is_numeric else pc.equal(self.cells, text).true_count

    def has_same_cells(self, other: Column) -> bool:
        """Return whether `other` has the same cell in every row."""
        return self.levels == other.levels and np.array_equal(self.codes, other.codes)

    def fold_label(self, label: str) -> str:
        """Return the key under which `label` is merged with its other spellings."""
        return label if self.table.is_case_sensitive else fold_category(label)

    def to_grouping(self, merge_case: bool = False) -> Grouping:
        """Group the rows by label, integers in numeric order. `merge_case` uses the commonest spelling."""
        labels = [label or MISSING_LEVEL for label in self.labels]
        if merge_case:
            by_frequency = [labels[level] for level in np.argsort(self.counts, kind="stable")]
            spellings = {self.fold_label(label): label for label in by_frequency}
            labels = [spellings[self.fold_label(label)] for label in labels]
        names = sorted(set(labels), key=lambda name: (len(name) if name.isdecimal() else np.inf, name))
        return Grouping(tuple(names), pd.Index(names, dtype=object).get_indexer(labels)[self.codes])

    def get_row_number(self, level: int) -> int:
        """Return the number of the first row that holds `level`."""
        return int(self.table.row_numbers[(self.codes == level).argmax()])

    def make_cell_error(self, level: int, problem: str) -> ValueError:
        """Return an error that names the first row with `level`, the column, the value and `problem`."""
        text = self.levels[level]
        value = text if len(text) <= 60 else f"{text[:60]}..."
        location = f"{self.table.name}, row {self.get_row_number(level)}, column {self.title}"
        return ValueError(f"{location}: {value!r} {problem}")


def make_unknown_column_error(
    source_name: str, column: Any, parameter: str, names: Sequence[str]
) -> ValueError:
    """Return the error for a `column` that is not among `names`."""
    problem = (
        f"needs a column for {parameter}" if column is None else f"has no column {column!r} for {parameter}"
    )
    known_names = format_values([name for name in names if name], maximum=60)
    return ValueError(f"{source_name} {problem}; its columns are {known_names}")


def is_index(column: Any) -> bool:
    """Return whether `column` is an integer index."""
    return isinstance(column, Integral) and not isinstance(column, bool)


def normalize_text(text: str) -> str:
    """Return `text` stripped, in Unicode NFC, and without invisible characters."""
    if not text.isascii() or "\0" in text:
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE_CHARACTERS))
    return text.strip()


def fold_name(name: str) -> str:
    """Return the column name `name` without letter case, whitespace and underscores."""
    return "".join(normalize_text(name).casefold().replace("_", " ").split())


def format_cell(value: Any, decimal: str | None = None) -> str:
    """Return a typed `value` as text with the decimal mark `decimal`. A duration becomes seconds."""
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        return format_number(float(value)).replace(".", decimal or ".")
    return str(value)


def format_number(number: float) -> str:
    """Return `number` as text without a trailing `.0`, or an empty string for NaN."""
    return "" if number != number else repr(number).removesuffix(".0")


def _strip_zero_fraction(text: str) -> str:
    match = _INTEGER_WITH_ZERO_FRACTION.fullmatch(text)
    return match[1] if match else text
