"""Rows of text cells: finding the header, collecting the columns, and rejecting rows that are not data."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from compete_env.data.tables.table import (
    ReadOptions,
    Table,
    fold_name,
    is_index,
    make_unknown_column_error,
    normalize_text,
)

MAX_HEADER_ROW = 100
_BATCH_ROWS = 256  # Larger batches trigger the garbage collector, which doubles the time.
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+")
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)

type Row = tuple[int, list[str]]  # A row's number, from 1, and its cells.


class Header(NamedTuple):
    """The column names, the number of the header's row (0 if there is none), and notes for the summary."""

    names: list[str]
    row_number: int
    notes: list[str]


def iterate_lines(text: str) -> Iterator[str]:
    """Yield the lines of `text` with their terminators, without copying the whole text."""
    return (match[0] for match in _LINE.finditer(text))


def skip_blank_rows(rows: Iterable[Row]) -> Iterator[Row]:
    """Yield those of `rows` that have a non-blank cell."""
    return (row for row in rows if any(map(str.strip, row[1])))


def take_leading_rows(rows: Iterable[Row]) -> list[Row]:
    """Return the non-blank `rows` that can be the header, and one more."""
    return list(itertools.islice(skip_blank_rows(rows), MAX_HEADER_ROW + 1))


def has_number(cells: Iterable[str]) -> bool:
    """Return whether any of `cells` is a number."""
    return any(_NUMBER.fullmatch(cell.strip()) for cell in cells)


def _count_nonblank(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def find_header_index(rows: list[Row], key_column: Any) -> int | None:
    """Return the index of the first of `rows` that holds `key_column` and is neither a title nor data."""
    if not isinstance(key_column, str):
        return None
    max_width = 0
    for index, (_, cells) in enumerate(rows[:MAX_HEADER_ROW]):
        width = _count_nonblank(cells)
        has_key = width > 1 and fold_name(key_column) in map(fold_name, cells)
        if has_key and (width > max_width or not has_number(cells)):
            return index
        max_width = max(max_width, width)
    return None


def is_single_column_header(cells: list[str], options: ReadOptions) -> bool:
    """Return whether `cells` are only the name of the text column, which is all that generation needs."""
    is_text_name = options.key_parameter == "text" and isinstance(options.key_column, str)
    return is_text_name and list(map(fold_name, cells)) == [fold_name(options.key_column)]


def find_header(leading_rows: list[Row], options: ReadOptions) -> Header:
    """Return the header among `leading_rows`, with as many names as the data rows have cells."""
    if not leading_rows:
        raise ValueError(f"{options.name} is empty")
    if is_index(options.key_column):
        return Header([str(index) for index in range(len(leading_rows[0][1]))], 0, [])
    is_single_column = is_single_column_header(leading_rows[0][1], options)
    header_index = 0 if is_single_column else find_header_index(leading_rows, options.key_column)
    if header_index is None:
        raise _make_missing_header_error([cells for _, cells in leading_rows], options)
    row_number, header_cells = leading_rows[header_index]
    names = [normalize_text(cell) for cell in header_cells]
    notes = [f"Skipped what is above the header in row {row_number}"] if header_index else []
    data_rows = [cells for _, cells in leading_rows[header_index + 1 :]]
    if not data_rows:
        raise ValueError(f"{options.name} has a header but no rows")
    width = len(data_rows[0])
    has_extra_cell = not is_single_column and all(len(cells) == len(names) + 1 for cells in data_rows)
    has_unique_first_cells = len({cells[0] for cells in data_rows}) == len(data_rows)
    if has_extra_cell and has_unique_first_cells and any(cells[-1].strip() for cells in data_rows):
        names = ["", *names]  # R's write.table gives the row names no header cell.
        notes.append("The header is one cell short, so each row's first cell is taken as its name")
    elif not any(names[width:]) and not _count_nonblank(data_rows[0][len(names) :]):
        names = (names + [""] * width)[:width]  # Only the header, or only the data, has trailing separators.
    return Header(names, row_number, notes)


def _make_missing_header_error(rows: list[list[str]], options: ReadOptions) -> ValueError:
    """Return the error that lists the first of `rows` that is too wide to be a title."""
    max_width = max(map(_count_nonblank, rows))
    cells = next((cells for cells in rows if 2 * _count_nonblank(cells) > max_width + 1), rows[0])
    names = [normalize_text(cell) for cell in cells]
    error = make_unknown_column_error(options.name, options.key_column, options.key_parameter, names)
    if has_number(cells):
        return ValueError(f"{error} (if the file has no header, give the column's position, from 0)")
    return error


def collect_columns(
    rows: Iterable[Row], width: int, source_name: str
) -> tuple[list[pa.ChunkedArray], np.ndarray]:
    """Return the columns and the row numbers of `rows`, each of which must have `width` cells."""
    batches, row_numbers = [], []
    for batch in itertools.batched(rows, _BATCH_ROWS):
        for row_number, cells in batch:
            if len(cells) != width:
                raise ValueError(
                    f"{source_name}, row {row_number} has {len(cells)} cell{'s' * (len(cells) != 1)}, "
                    f"expected {width}: {', '.join(cells)[:80]!r}"
                )
            row_numbers.append(row_number)
        batches.append(pa.array([cell for _, cells in batch for cell in cells], pa.string()))
    if not batches:
        raise ValueError(f"{source_name} has a header but no rows")
    all_cells = pa.chunked_array([pa.concat_arrays(batches)])
    return [all_cells[index::width] for index in range(width)], np.array(row_numbers)


def build_table(
    header: Header, columns: list[pa.ChunkedArray], row_numbers: np.ndarray, options: ReadOptions
) -> Table:
    """Return the table of `columns` without blank rows. `columns` is stripped in place, to save memory."""
    is_nonblank = np.zeros(len(row_numbers), dtype=bool)
    original_columns = list(columns) if options.verbatim_columns else []
    for index, column in enumerate(columns):
        columns[index] = pc.utf8_trim_whitespace(column).combine_chunks()
        is_nonblank |= pc.binary_length(columns[index]).to_numpy() > 0
    if not is_nonblank.all():
        columns = [column.filter(is_nonblank) for column in columns]
    has_header = header.row_number > 0
    table = Table(options, header.names, columns, row_numbers[is_nonblank], has_header, header.notes)
    table = table.add_verbatim_cells(lambda index: original_columns[index].filter(is_nonblank).to_pylist())
    if has_header:
        _check_repeated_header(table)
    else:
        _check_first_row_is_data(table)
    for index, cells in enumerate(columns):
        if index in table.verbatim_cells:
            continue
        last_cell = cells[-1].as_py()
        if _TOTAL.fullmatch(last_cell) and (column := table[index]).count_cells(last_cell) == 1:
            raise column.make_cell_error(column.codes[-1], "marks a row of totals: remove the row")
    return table


def _check_repeated_header(table: Table) -> None:
    """Raise if the header of `table` occurs again among its rows."""
    column = table[table.find_column(table.options.key_column, table.options.key_parameter)]
    if not column.count_cells(column.name):
        return
    # A class may share its column's name, but then no other name recurs or is a number.
    recurring_names = [
        name for index, name in enumerate(table.column_names) if name and table[index].count_cells(name)
    ]
    if len(recurring_names) > 1 or has_number(table.column_names):
        level = column.levels.index(column.name)
        raise column.make_cell_error(
            level, "repeats the header: remove the row, or name a column, not a value"
        )


def _check_first_row_is_data(table: Table) -> None:
    """Raise if the first row of `table`, which was read without a header, is a header."""
    first_cells = [cells[0].as_py() for cells in table.cells]
    location = f"{table.name}, row {table.row_numbers[0]}"
    key_column, key_parameter = table.options.key_column, table.options.key_parameter
    if len(first_cells) > 3 and first_cells == table.column_names:
        key_name = str(table.find_column(key_column, key_parameter))
        raise ValueError(
            f"{location} numbers the columns, as pandas's header does: "
            f"give {key_parameter} as the name {key_name!r}, in quotes"
        )
    is_unique = (table[index].count_cells(cell) == 1 for index, cell in enumerate(first_cells) if cell)
    if len(table) > 2 and not has_number(first_cells) and all(is_unique):
        raise ValueError(
            f"{location} looks like a header ({', '.join(first_cells)[:80]!r}), "
            "but a column given by position means that there is none"
        )
