"""Delimited text: RFC 4180 with any separator, and TSV without quoting."""

import csv
import itertools
import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from compete_env.data.arrays import format_values
from compete_env.data.tables.formats.rows import (
    MAX_HEADER_ROW,
    Header,
    Row,
    build_table,
    collect_columns,
    find_header,
    find_header_index,
    is_single_column_header,
    iterate_lines,
    skip_blank_rows,
    take_leading_rows,
)
from compete_env.data.tables.table import ReadOptions, Table

_COMMON_SEPARATORS = (",", ";", "\t", "|")
_RARE_SEPARATORS = ("::", " ")  # These often occur inside the cells of other tables.
_SAMPLE_CHARACTERS = 50_000
_SINGLE_QUOTED_CELL = re.compile(r"(?:^|[,;\t|])'[^'\n]*'(?:[,;\t|\r]|$)", re.MULTILINE)
_FORMAT_SEPARATORS: dict[str | None, str] = {"csv": ",", "tsv": "\t"}
_UNIT_SEPARATOR = "\x1f"
_DECIMAL_COMMA_NUMBER = re.compile(r"\s*[-+]?[\d.]*,\d+(?:[eE][-+]?\d+)?\s*")
_TSV_CELL = r' *+(?:"(?:[^"]|"")*+"|[^"\t]*+)'
_WELL_QUOTED_TSV_LINE = re.compile(rf"{_TSV_CELL}(?:\t{_TSV_CELL})*\s*")
_FIELD_LIMIT_LOCK = threading.Lock()


class _Dialect(NamedTuple):
    """The separator, and the quote and escape characters, which are None if the text has none."""

    separator: str
    quote: str | None = '"'
    escape: str | None = None
    skips_initial_space: bool = True


class _Score(NamedTuple):
    """How well a dialect fits a sample, in order of priority."""

    is_declared: bool  # The format is TSV, and tabs split the rows evenly.
    is_common: bool  # A common separator splits the rows evenly.
    has_header: bool
    is_even: bool  # Most rows have the same number of cells, and more than one.
    modal_fraction: float  # The fraction of the rows that have that number.


def read_delimited(text: str, options: ReadOptions) -> Table:
    """Read the delimited `text`."""
    separator = options.separator
    if separator is not None and not (isinstance(separator, str) and re.fullmatch(r"[^'\"\r\n]+", separator)):
        raise ValueError(f"separator must be a string without quotes or line breaks, got {separator!r}")
    with _lift_field_size_limit():
        dialect = _detect_dialect(text, options)
        is_standard = dialect.separator in _COMMON_SEPARATORS and _has_standard_quoting(text, dialect)
        if not is_standard and dialect.quote == '"' and '\\"' in text:
            dialect = dialect._replace(escape="\\")
        if is_standard and options.verbatim_columns:
            # A space after every separator of the first row belongs to the separator, not to the text.
            exact_dialect = dialect._replace(skips_initial_space=False)
            first_cells = next(
                (cells for _, cells in _sample_rows(text, exact_dialect) if len(cells) > 1), []
            )
            is_standard = not (first_cells and all(cell.startswith(" ") for cell in first_cells[1:]))
            dialect = exact_dialect if is_standard else dialect
        header = find_header(take_leading_rows(_parse_rows(text, dialect, options.name)), options)
        if is_standard and (columns := _read_with_arrow(text, dialect, header)):
            row_numbers = header.row_number + 1 + np.arange(len(columns[0]))
        else:
            rows = itertools.islice(_parse_rows(text, dialect, options.name), header.row_number, None)
            columns, row_numbers = collect_columns(skip_blank_rows(rows), len(header.names), options.name)
        table = replace(build_table(header, columns, row_numbers, options), is_typed=False)
        if not len(table) or table.row_numbers[-1] == header.row_number + len(table):
            return table
        # As in pandas.read_csv, a row of empty cells has a position, and a blank line has none.
        rows = itertools.islice(_parse_rows(text, dialect, options.name), header.row_number, None)
        counted_rows = [number for number, cells in rows if len(cells) > 1 or any(map(str.strip, cells))]
    return replace(table, index_labels=pd.Index(np.searchsorted(counted_rows, table.row_numbers)))


@contextmanager
def _lift_field_size_limit() -> Iterator[None]:
    """Allow cells of any length. The csv module has one limit for the whole process."""
    with _FIELD_LIMIT_LOCK:
        previous_limit = csv.field_size_limit(2**31 - 1)
        try:
            yield
        finally:
            csv.field_size_limit(previous_limit)


def _parse_rows(text: str, dialect: _Dialect, source_name: str) -> Iterator[Row]:
    """Yield the numbered rows of `text`, parsed by the csv module."""
    lines, separator = iterate_lines(text), dialect.separator
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    elif len(separator) > 1:
        lines = (line.replace(dialect.separator, _UNIT_SEPARATOR) for line in lines)
        separator = _UNIT_SEPARATOR
    reader = csv.reader(
        lines,
        delimiter=separator,
        quotechar=dialect.quote,
        escapechar=dialect.escape,
        skipinitialspace=dialect.skips_initial_space,
        strict=True,
    )
    row_number = 0
    try:
        for row_number, cells in enumerate(reader, 1):
            yield row_number, cells
    except csv.Error as error:
        problem = f"a quote is unclosed or misplaced ({error})"
        raise ValueError(f"{source_name}, row {row_number + 1}: {problem}") from error


def _read_with_arrow(text: str, dialect: _Dialect, header: Header) -> list[pa.ChunkedArray] | None:
    """Return the columns below `header`, or None if a row has another width, as a row of spaces does."""
    names = [str(index) for index in range(len(header.names))]
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(text.encode()),
            arrow_csv.ReadOptions(
                column_names=names, skip_rows_after_names=header.row_number, use_threads=False
            ),
            arrow_csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char=dialect.quote or False,
                newlines_in_values='"' in text,
                ignore_empty_lines=False,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    return table.columns


def _has_standard_quoting(text: str, dialect: _Dialect) -> bool:
    """Return whether each quoted cell of `text` follows RFC 4180. Arrow's reader does not check this."""
    if dialect.quote is None or dialect.quote not in text:
        return True
    boundary = rf"{dialect.separator}\r\n"
    cell = rf'(?:"(?:[^"]|"")*"| *(?:[^" {boundary}][^{boundary}]*)?)'
    return dialect.quote == '"' and pc.match_substring_regex(text, f"^{cell}(?:[{boundary}]{cell})*$").as_py()


def _has_literal_quotes(text: str) -> bool:
    """Return whether `text` is TSV in which a complete row has a quote that does not enclose a cell."""
    if '"' not in text or "\t" not in text:
        return False
    lines = [line for line in iterate_lines(text) if line.strip()]
    tab_counts = [line.count("\t") for line in lines]
    frequencies = Counter(filter(None, tab_counts))
    first_count = next(iter(frequencies), 0)
    modal_count = max(frequencies, key=frequencies.__getitem__, default=0)
    row_tab_count = max(first_count, modal_count)  # Titles and the parts of a broken row have fewer tabs.
    # A quoted line break would leave too few tabs on the quote's line or on an adjacent one.
    return any(
        '"' in line
        and not _WELL_QUOTED_TSV_LINE.fullmatch(line)
        and set(tab_counts[max(index - 1, 0) : index + 2]) == {row_tab_count}
        for index, line in enumerate(lines)
    )


def _detect_dialect(text: str, options: ReadOptions) -> _Dialect:
    """Return the dialect that splits the leading rows of `text` most evenly. RFC 4180 wins a tie."""
    if is_single_column_header([next(iterate_lines(text)).strip().strip('"')], options):
        return _Dialect(options.separator or _FORMAT_SEPARATORS.get(options.format, "\t"))
    other_quotes = ["'"] if _SINGLE_QUOTED_CELL.search(text[:_SAMPLE_CHARACTERS]) else []
    samples = {}
    for separator in [options.separator] if options.separator else _COMMON_SEPARATORS + _RARE_SEPARATORS:
        default_quote = None if separator == "\t" and _has_literal_quotes(text) else '"'
        for quote in [None] if len(separator) > 1 else [default_quote, *other_quotes]:
            samples[_Dialect(separator, quote)] = _sample_rows(text, _Dialect(separator, quote))
    scores = {dialect: _score_sample(sample, dialect, options) for dialect, sample in samples.items()}
    non_comma_scores = {dialect: score for dialect, score in scores.items() if dialect.separator != ","}
    if any(scores[dialect].is_even and _has_decimal_commas(samples[dialect]) for dialect in non_comma_scores):
        scores = non_comma_scores
    best_score = max(scores.values())
    best_dialects = [dialect for dialect in scores if scores[dialect] == best_score]
    separators = list(dict.fromkeys(dialect.separator for dialect in best_dialects))
    # A file that is blank, or has a misplaced quote in its first rows, gets the error for that.
    if len(separators) == 1 or not take_leading_rows(_parse_rows(text, best_dialects[0], options.name)):
        return best_dialects[0]
    if not best_score.modal_fraction:
        raise ValueError(f"{options.name} has no clear separator between columns: pass separator= or format=")
    for dialect in best_dialects:
        if dialect.separator == _FORMAT_SEPARATORS.get(options.format):
            return dialect
    raise ValueError(f"{options.name} splits evenly at each of {format_values(separators)}: pass separator=")


def _sample_rows(text: str, dialect: _Dialect) -> list[Row]:
    """Return the leading rows of `text`. A misplaced quote ends them with a row that has no cells."""
    sample: list[Row] = []
    try:
        sample.extend(itertools.islice(skip_blank_rows(_parse_rows(text, dialect, "")), MAX_HEADER_ROW))
    except ValueError:
        sample.append((0, []))
    return sample


def _score_sample(sample: list[Row], dialect: _Dialect, options: ReadOptions) -> _Score:
    """Return the score of `dialect`, which produced `sample`."""
    header_index = find_header_index(sample, options.key_column)
    widths = [len(cells) for _, cells in sample[header_index:]]
    modal_count = max(Counter(width for width in widths if width > 1).values(), default=0)
    is_even = 2 * modal_count > len(widths)
    return _Score(
        is_declared=is_even and options.format == "tsv" and dialect.separator == "\t",
        is_common=is_even and dialect.separator in _COMMON_SEPARATORS,
        has_header=header_index is not None,
        is_even=is_even,
        modal_fraction=modal_count / max(len(widths), 1),
    )


def _has_decimal_commas(sample: list[Row]) -> bool:
    """Return whether `sample` has cells with commas, and all of them are numbers such as `1,5`."""
    cells_with_commas = [cell for _, cells in sample for cell in cells if "," in cell]
    return bool(cells_with_commas) and all(map(_DECIMAL_COMMA_NUMBER.fullmatch, cells_with_commas))
