"""Excel and OpenDocument workbooks."""

import io
from dataclasses import replace

import pandas as pd
import python_calamine as calamine

from compete_env.data.arrays import format_values
from compete_env.data.tables.formats.rows import (
    Row,
    build_table,
    collect_columns,
    find_header,
    find_header_index,
    has_number,
    skip_blank_rows,
    take_leading_rows,
)
from compete_env.data.tables.table import ReadOptions, Table, fold_name, format_cell, is_index


def read_workbook(content: bytes, options: ReadOptions) -> Table:
    """Read the sheet that `options` names, or else the one that holds the data."""
    sheets = {}
    try:
        with calamine.CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
            for name in _list_sheets(workbook, options):
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                values = sheet.to_python(skip_empty_area=False)
                rows = ([format_cell(value, options.decimal) for value in row] for row in values)
                sheets[name] = list(skip_blank_rows(enumerate(rows, 1)))
    except calamine.CalamineError as error:
        raise ValueError(f"{options.name} cannot be read as a workbook: {error}") from error
    sheets = {name: rows for name, rows in sheets.items() if rows}
    if not sheets:
        raise ValueError(
            f"{options.name} is empty" + ("" if options.sheet is None else f" in sheet={options.sheet!r}")
        )
    sheet_name = _select_sheet(sheets, options)
    header = find_header(take_leading_rows(sheets[sheet_name]), options)
    data_rows = (row for row in sheets[sheet_name] if row[0] > header.row_number)
    table = build_table(header, *collect_columns(data_rows, len(header.names), options.name), options)
    # As in pandas.read_excel, an empty row has a position.
    table = replace(table, index_labels=pd.Index(table.row_numbers - header.row_number - 1))
    return (
        table.add_note(f"Read the sheet {sheet_name!r}")
        if len(sheets) > 1 or options.sheet is not None
        else table
    )


def _list_sheets(workbook: calamine.CalamineWorkbook, options: ReadOptions) -> list[str]:
    """Return the name that `options.sheet` selects, or the names of all visible worksheets."""
    worksheets = [
        sheet for sheet in workbook.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet
    ]
    if options.sheet is None:
        return [sheet.name for sheet in worksheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
    names = [sheet.name for sheet in worksheets]
    matches = [name for name in names if name.casefold() == str(options.sheet).casefold()]
    if not matches and is_index(options.sheet):
        matches = [name for index, name in enumerate(names) if index == options.sheet]
    if not matches:
        raise ValueError(
            f"{options.name} has no sheet={options.sheet!r}; its sheets are {format_values(names)}"
        )
    return matches


def _select_sheet(sheets: dict[str, list[Row]], options: ReadOptions) -> str:
    """Return the first of `sheets` with data in the key column, unless a later one has more rows."""
    candidates = [name for name, rows in sheets.items() if _has_data(rows, options.key_column)]
    longest = max(candidates or sheets, key=lambda name: len(sheets[name]))
    if candidates and candidates[0] != longest:
        sizes = ", ".join(f"{name!r} ({len(sheets[name]):,} rows)" for name in candidates)
        raise ValueError(f"{options.name} has several sheets that could hold the data, {sizes}: pass sheet=")
    return longest


def _has_data(rows: list[Row], key_column: object) -> bool:
    """Return whether `key_column` has a number or a repeated label in `rows`, unlike a data dictionary."""
    if not isinstance(key_column, str):
        return True
    header_index = find_header_index(rows, key_column)
    if header_index is None:
        return False
    column_index = [fold_name(cell) for cell in rows[header_index][1]].index(fold_name(key_column))
    values = [cells[column_index] for _, cells in rows[header_index + 1 :] if cells[column_index].strip()]
    return has_number(values) or len(set(values)) < len(values)
