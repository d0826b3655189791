"""Frames, and the formats that are read through one: Parquet and JSON Lines."""

import base64
import json
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as parquet

from compete_env.data.tables.formats.rows import iterate_lines
from compete_env.data.tables.table import ReadOptions, Table, format_cell, normalize_text

_JSON_LINES_HINT = 'write a frame with to_json(orient="records", lines=True)'


def read_frame(frame: pd.DataFrame, options: ReadOptions) -> Table:
    """Read a pandas `frame`. A named index counts as a column."""
    if frame.empty:
        raise ValueError(f"{options.name} is empty")
    index_labels = frame.index
    if all(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    return Table(
        options,
        column_names=[normalize_text(str(name)) for name in frame.columns],
        cells=[_convert_series(series, options.decimal) for _, series in frame.items()],
        row_numbers=np.arange(len(frame)),
        categorical_columns={index for index, dtype in enumerate(frame.dtypes) if dtype.name == "category"},
        index_labels=index_labels,
    ).add_verbatim_cells(lambda index: _list_cells(frame.iloc[:, index]))


def _list_cells(series: pd.Series) -> list[Any]:
    """Return the values of `series`, with None for each missing one."""
    return series.astype(object).where(series.notna(), None).tolist()


def _convert_series(series: pd.Series, decimal: str | None) -> pa.Array | np.ndarray:
    """Return `series` as NumPy numbers or as Arrow strings."""
    if series.dtype.kind == "m":
        series = series.dt.total_seconds()
    if series.dtype.kind in "iuf":
        return series.to_numpy(np.float64, na_value=np.nan) if series.hasnans else series.to_numpy()
    values = series.astype(object).where(series.notna(), "")
    return pc.utf8_trim_whitespace(
        pa.array([format_cell(value, decimal) for value in values], pa.large_string())
    )


def read_parquet(content: bytes, options: ReadOptions) -> Table:
    """Read the Parquet file whose bytes are `content`."""
    try:
        file = parquet.ParquetFile(pa.BufferReader(content))
        arrow_table = file.read()
        while any(map(pa.types.is_struct, arrow_table.schema.types)):
            arrow_table = arrow_table.flatten()
        frame = arrow_table.to_pandas()
        # Arrow restores only dictionaries of strings. The writer's schema shows the other categoricals.
        if encoded_schema := (file.metadata.metadata or {}).get(b"ARROW:schema"):
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded_schema)))
            names = {field.name for field in schema if pa.types.is_dictionary(field.type)}
            frame = frame.astype({name: "category" for name in frame.columns if str(name) in names})
    except (pa.ArrowException, OSError) as error:
        raise ValueError(
            f"{options.name} cannot be read as Parquet: {' '.join(str(error).split())}"
        ) from error
    return replace(read_frame(frame, options), index_labels=None)


def is_json(text: str) -> bool:
    """Return whether `text` starts with a JSON object, or with an array of objects."""
    return re.match(r'\s*(\[\s*)?\{\s*"', text) is not None


def read_json_lines(text: str, options: ReadOptions) -> Table:
    """Read one JSON object from each line of `text`, or one array of objects."""
    records, line_number = {}, 1
    try:
        if re.match(r"\s*\[\s*\{", text):
            records = dict(enumerate(json.loads(text), 1))
        else:
            for line_number, line in enumerate(iterate_lines(text), 1):
                if line.strip():
                    records[line_number] = json.loads(line.rstrip())
    except json.JSONDecodeError as error:
        location = f"{options.name}, line {line_number + error.lineno - 1}, character {error.colno}"
        raise ValueError(
            f"{location}: expected one JSON object on each line ({error.msg}): {_JSON_LINES_HINT}"
        ) from error
    for row_number, record in records.items():
        if not isinstance(record, dict):
            raise ValueError(
                f"{options.name}, row {row_number}: expected a JSON object, got {str(record)[:60]}"
            )
        if len(records) == 1 and all(isinstance(value, dict | list) for value in record.values()):
            raise ValueError(f"{options.name} holds one JSON object, not one per row: {_JSON_LINES_HINT}")
    table = read_frame(pd.json_normalize(list(records.values())), options)
    return replace(table, row_numbers=np.array(list(records)), index_labels=None)
