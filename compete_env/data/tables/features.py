"""Encoding of columns as features, with every statistic fitted on the training rows."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from compete_env.data.arrays import FLOAT32_MAX, check_cell_count
from compete_env.data.encoding import OTHER_LEVEL
from compete_env.data.hashing import hash_labels
from compete_env.data.reporting import Report
from compete_env.data.tables.dates import parse_dates
from compete_env.data.tables.leaks import LeakDetector
from compete_env.data.tables.missing import mask_sentinels
from compete_env.data.tables.numbers import parse_numbers
from compete_env.data.tables.table import AMBIGUOUS_MARKERS, MISSING_LEVEL, MISSING_MARKERS, Column, Table

MAX_CATEGORIES = 50
_MIN_SENTENCE_WORDS = 5
_MIN_SENTENCE_CHARACTERS = 40  # For scripts that have no spaces.


class _EncodedColumn(NamedTuple):
    """A column's features: for each row a scaled number, or the index of its category (-1 for none)."""

    suffixes: list[str]
    values: np.ndarray
    raw_values: (
        np.ndarray
    )  # By row of the table: the parsed number, or a number that stands for the category.
    units: tuple[float, float] = 0, 1  # The offset and the factor that invert the scaling.


@dataclass
class FeatureEncoder:
    """Encodes columns as features.

    Attributes:
        row_order: The indices of the table's rows, in the data set's order.
        n_train: The number of leading rows in `row_order` that are for training.
        leak_detector: Finds the columns that leak the target.
        kept_columns: The indices of the columns that are never dropped.
        categorical_columns: The indices of the columns that the caller declares to be categorical.
        report: Receives what was done to each column.
        raw_inputs: After `encode_columns`, each encoded column's values before imputation and scaling.
        column_names: After `encode_columns`, the name of each column of `raw_inputs`.
    """

    row_order: np.ndarray
    n_train: int
    leak_detector: LeakDetector
    kept_columns: Collection[int]
    categorical_columns: Collection[int]
    report: Report
    raw_inputs: np.ndarray = field(init=False)
    column_names: list[str] = field(default_factory=list, init=False)
    _unencodable_columns: list[Column] = field(default_factory=list, init=False)

    def encode_columns(
        self, table: Table, column_indices: Iterable[int]
    ) -> tuple[np.ndarray, list[str], list[tuple[float, float]]]:
        """Return the float32 features of the columns at `column_indices`, their names and their units."""
        encoded_columns, feature_names = [], []
        indices_by_name: dict[str, list[int]] = defaultdict(list)
        for index in column_indices:
            column = table[index]
            same_name_indices = indices_by_name[column.name]
            is_duplicate = any(column.has_same_cells(table[other]) for other in same_name_indices)
            if is_duplicate and self._try_drop(column, "repeats"):
                continue
            same_name_indices.append(index)
            if encoded := self._encode_column(column):
                encoded_columns.append(encoded)
                name = column.name + (f" ({len(same_name_indices)})" if len(same_name_indices) > 1 else "")
                self.column_names.append(name)
                feature_names += [name + suffix for suffix in encoded.suffixes]
            check_cell_count(table.name, len(table), len(feature_names))
        if not encoded_columns and self._unencodable_columns:
            raise _make_unencodable_error(
                max(self._unencodable_columns, key=lambda column: sum(map(len, column.levels)))
            )
        if not encoded_columns:
            problem = f"{table.name} has no column left to use as a feature (keep= keeps one)"
            raise ValueError("; ".join([problem, *self.report.format_lines()]))
        features = np.zeros((len(table), len(feature_names)), np.float32)
        self.raw_inputs = np.empty((len(table), len(encoded_columns)), np.float32, order="F")
        start = 0
        for position, encoded in enumerate(encoded_columns):
            with np.errstate(over="ignore"):
                self.raw_inputs[:, position] = encoded.raw_values[self.row_order]
            if encoded.values.dtype.kind == "f":
                features[:, start] = encoded.values
            else:
                rows = np.flatnonzero(encoded.values >= 0)
                features[rows, encoded.values[rows].astype(np.intp) + start] = 1
            start += len(encoded.suffixes)
        return (
            features,
            feature_names,
            [encoded.units for encoded in encoded_columns for _ in encoded.suffixes],
        )

    def _try_drop(self, column: Column, reason: str) -> bool:
        """Report `column` as dropped for `reason` and return True, unless the caller keeps it."""
        if column.index in self.kept_columns:
            return False
        self.report.add_warning(f"Dropped as {reason}", column.title)
        return True

    def _encode_column(self, column: Column) -> _EncodedColumn | None:
        if column.is_categorical or column.index in self.categorical_columns:
            return self._encode_categories(column)
        if (numbers := parse_numbers(column)) is not None:
            if not column.table.column_names[column.index] and np.isnan(numbers).all():
                return None  # Trailing separators produce columns without a name or a value.
            numbers = mask_sentinels(column, numbers, self.report)
            if self.leak_detector.is_row_identifier(column, numbers) and self._try_drop(
                column, "row counters or IDs"
            ):
                return None
            return self._encode_numbers(column, numbers, "Numbers, scaled")
        if (seconds := parse_dates(column)) is not None:
            return self._encode_numbers(column, seconds, "Read as dates or times")
        return self._encode_categories(column)

    def _encode_numbers(self, column: Column, numbers: np.ndarray, heading: str) -> _EncodedColumn | None:
        """Impute and min-max scale the `numbers` of `column`, and report it under `heading`."""
        if self.leak_detector.is_target_copy(numbers) and self._try_drop(column, "copies of the target"):
            return None
        values = numbers[self.row_order]
        is_missing = np.isnan(values)
        train_values = values[: self.n_train][~is_missing[: self.n_train]]
        minimum, maximum = (train_values.min(), train_values.max()) if len(train_values) else (0, 0)
        if minimum == maximum and 0 < len(train_values) < self.n_train:
            return self._encode_categories(column)  # One value among missing cells is a checkbox.
        if minimum == maximum and self._try_drop(column, "constant" if len(train_values) else "empty"):
            return None
        self.report.add_note(heading, column.title)
        if minimum == maximum:
            return _EncodedColumn([""], np.zeros(len(values), np.float32), numbers, (minimum, 1))
        if is_missing.any():
            values[is_missing] = np.median(train_values)
            self.report.add_note(
                "Missing cells imputed with the median", column.title, f"{is_missing.sum():,}"
            )
        with np.errstate(over="ignore", invalid="ignore"):
            value_range = maximum - minimum
            values = (values - minimum) / value_range
        if not (is_in_range := np.abs(values) <= FLOAT32_MAX).all():
            raise column.make_cell_error(
                column.codes[self.row_order[is_in_range.argmin()]], "is too large to scale"
            )
        return _EncodedColumn([""], values.astype(np.float32), numbers, (minimum, value_range))

    def _encode_categories(self, column: Column) -> _EncodedColumn | None:
        """One-hot encode the most frequent labels of `column`."""
        is_missing = _find_missing_categories(column)
        codes = column.codes[self.row_order]
        train_counts = np.bincount(codes[: self.n_train], minlength=len(column.levels))
        if self._is_identifier_or_text(column, train_counts[~is_missing]):
            if not self._try_drop(column, "lists" if _has_lists(column) else "IDs or free text"):
                raise _make_unencodable_error(column)
            self._unencodable_columns.append(column)
            return None

        labels = [MISSING_LEVEL if missing else label for label, missing in zip(column.labels, is_missing)]
        keys = [column.fold_label(label) for label in labels]
        key_codes = np.where(is_missing, np.nan, pd.factorize(np.array(keys, object))[0])
        if self.leak_detector.is_target_copy(key_codes[column.codes]) and self._try_drop(
            column, "copies of the target"
        ):
            return None
        spellings, key_counts = defaultdict(list), Counter[str]()
        for level in np.argsort(-train_counts, kind="stable")[: np.count_nonzero(train_counts)]:
            spellings[keys[level]].append(labels[level])
            key_counts[keys[level]] += train_counts[level]
        if len(key_counts) < 2 and self._try_drop(column, "constant"):
            return None

        is_capped = len(key_counts) > MAX_CATEGORIES
        keys_by_frequency = sorted(key_counts, key=lambda key: (-key_counts[key], key))
        kept_keys = sorted(keys_by_frequency[: MAX_CATEGORIES - 1] if is_capped else keys_by_frequency)
        index_by_key = {key: index for index, key in enumerate(kept_keys)}
        default_index = len(kept_keys) if is_capped else -1
        values = np.array([index_by_key.get(key, default_index) for key in keys], np.int8)[codes]
        names = [spellings[key][0] for key in kept_keys] + ([OTHER_LEVEL] if is_capped else [])

        size = f"{len(names)} of {len(key_counts):,}" if is_capped else str(len(names))
        self.report.add_note("Categories, one-hot", column.title, size)
        if missing_count := column.counts[is_missing].sum():
            heading = f"Missing cells imputed with the category {MISSING_LEVEL}"
            self.report.add_note(heading, column.title, f"{missing_count:,}")
        if merged := next((group for group in spellings.values() if len(set(group)) > 1), None):
            self.report.add_note(
                "Merged across letter case", column.title, f"{merged[0]!r} and {merged[1]!r}"
            )
        key_hashes = hash_labels(np.array(keys, object)).astype(np.float32)
        return _EncodedColumn([f"={name}" for name in names], values, key_hashes[column.codes])

    def _is_identifier_or_text(self, column: Column, counts: np.ndarray) -> bool:
        """Return whether `column`, whose labels have these training `counts`, is too varied to encode."""
        distinct_count, row_count = np.count_nonzero(counts), counts.sum()
        is_unique = distinct_count == row_count > 3 or distinct_count > max(MAX_CATEGORIES, row_count / 2)
        is_mostly_other = 2 * np.sort(counts)[-MAX_CATEGORIES:].sum() < row_count
        if is_unique and column.index not in self.categorical_columns:
            return True
        return bool(is_unique or is_mostly_other) and _has_sentences(column)


def _has_sentences(column: Column) -> bool:
    """Return whether the median level of `column` is as long as a sentence."""
    word_count = np.median([len(level.split()) for level in column.levels])
    character_count = np.median([len(level) for level in column.levels])
    return bool(word_count >= _MIN_SENTENCE_WORDS or character_count >= _MIN_SENTENCE_CHARACTERS)


def _has_lists(column: Column) -> bool:
    """Return whether every value of `column` is a list or an array, which readers format in brackets."""
    return all(level.startswith("[") and level.endswith("]") for level in column.present_levels)


def _find_missing_categories(column: Column) -> np.ndarray:
    """Return a mask of the missing levels of `column`. Beside other markers, None and - are labels."""
    markers = MISSING_MARKERS.intersection(column.labels)
    if column.missing_codes == () or column.is_categorical:
        markers &= {""}
    markers = markers - AMBIGUOUS_MARKERS or markers
    return np.array([label in markers for label in column.labels], dtype=bool)


def _make_unencodable_error(column: Column) -> ValueError:
    if _has_lists(column):
        return ValueError(
            f"{column.table.name}: column {column.title} holds lists: expand it into one column per element"
        )
    key = column.name if column.table.has_header else column.index
    return ValueError(
        f"{column.table.name}: column {column.title} holds free text or IDs ({len(column.levels):,} "
        f"distinct values in {len(column.codes):,} rows), which cannot be one-hot encoded: pass text={key!r} "
        "to use its strings as the inputs, or vectorize it first"
    )
