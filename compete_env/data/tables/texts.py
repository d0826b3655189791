"""Columns whose cells are used as they are written: text inputs, and the targets of a generation task."""

from typing import Any

import numpy as np

from compete_env.data.inputs import ObjectInputs
from compete_env.data.objects import copy_object, create_object_array
from compete_env.data.tables.table import Column, format_cell


def read_texts(column: Column) -> ObjectInputs:
    """Return the strings of the `text` column. A number among them is written out.

    Raises:
        ValueError: If the source stores the column as numbers, or a cell is null or a container.
    """
    table = column.table
    cells = _get_verbatim_cells(column)
    for index, cell in enumerate(cells):
        if cell is None or _is_container(cell):
            location = f"{table.name}, row {table.row_numbers[index]}, column {column.title}"
            actual = "a missing value" if cell is None else type(cell).__name__
            raise ValueError(
                f'{location}: expected text, got {actual}: drop the row, or store a string, which may be "". '
                'pandas.read_csv reads "NA" and empty cells as missing unless keep_default_na=False'
            )
    if column.is_numeric:
        raise ValueError(
            f"text must name a column of strings, but {table.name} stores column {column.title} as numbers, "
            "so their spelling is unknown: convert it to strings"
        )
    return ObjectInputs(create_object_array(list(map(format_cell, cells))))


def read_references(column: Column) -> np.ndarray:
    """Return the targets of a generation task: strings, and None or a container where the source has one."""
    return create_object_array(
        [
            _convert_arrays(copy_object(cell)) if cell is None or _is_container(cell) else format_cell(cell)
            for cell in _get_verbatim_cells(column)
        ]
    )


def _convert_arrays(cell: Any) -> Any:
    """Return `cell` with a list in place of each array, which is how pandas holds a list from Parquet."""
    if isinstance(cell, np.ndarray):
        return [_convert_arrays(element) for element in cell.tolist()]
    return {key: _convert_arrays(value) for key, value in cell.items()} if type(cell) is dict else cell


def _get_verbatim_cells(column: Column) -> list[Any]:
    """Return the unchanged cells of `column` in the selected rows of its table."""
    table = column.table
    if column.index not in table.verbatim_cells:
        raise ValueError(f"{table.name} holds only numbers, so column {column.title} has no text")
    cells = table.verbatim_cells[column.index]
    return cells if table.selected_rows is None else [cells[row] for row in table.selected_rows]


def _is_container(cell: Any) -> bool:
    return not isinstance(cell, str) and np.iterable(cell)
