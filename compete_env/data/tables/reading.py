"""Selection of the reader for a file or a frame."""

import bz2
import gzip
import lzma
import zlib
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import chardet

from compete_env._core.checks import check_option
from compete_env.data.arrays import convert_to_pandas, is_frame, is_sparse
from compete_env.data.tables.formats.arff import is_arff, read_arff
from compete_env.data.tables.formats.delimited import read_delimited
from compete_env.data.tables.formats.frames import is_json, read_frame, read_json_lines, read_parquet
from compete_env.data.tables.formats.sparse import is_libsvm, read_libsvm, read_sparse
from compete_env.data.tables.formats.workbooks import read_workbook
from compete_env.data.tables.table import ReadOptions, Table

MAX_BYTES = 500_000_000
_SUFFIXES = {
    "csv": (".csv",),
    "tsv": (".tsv", ".tab"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "arff": (".arff",),
    "libsvm": (".libsvm", ".svm", ".svmlight"),
    "parquet": (".parquet", ".pq"),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
}
_BINARY_READERS = {"parquet": read_parquet, "excel": read_workbook}
_TEXT_READERS = {"jsonl": read_json_lines, "arff": read_arff, "libsvm": read_libsvm}
_FORMAT_DETECTORS = {"jsonl": is_json, "arff": is_arff, "libsvm": is_libsvm}
_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def read_table(source: Any, key_column: Any, key_parameter: str, **settings: Any) -> Table:
    """Read a file, a frame or a sparse matrix.

    Args:
        source: The table, or its path.
        key_column: A column that the caller needs. The header is the first row that holds this name, and an
            index means that there is no header.
        key_parameter: The name of the caller's parameter that gave `key_column`, for messages.
        **settings: `format`, `separator`, `sheet`, `decimal` and `day_first`, as `load` documents them.
            Also `verbatim_columns`: by parameter name, the columns whose cells are needed unchanged.

    Returns:
        The table, with its text cells not yet parsed.

    Raises:
        ValueError: The source is malformed or ambiguous, or a setting does not apply to it.
    """
    options = ReadOptions("table", key_column, key_parameter, **settings)
    check_option("format", options.format, (None, *_SUFFIXES))
    check_option("decimal", options.decimal, (None, ".", ","))
    check_option("day_first", options.day_first, (None, True, False))
    if isinstance(source, str | PathLike):
        return _read_file(Path(source).expanduser(), options)
    for parameter in ("format", "separator", "sheet"):
        if (value := settings.get(parameter)) is not None:
            raise ValueError(f"{parameter} applies only to a file, got {parameter}={value!r}")
    source = convert_to_pandas(source)
    if is_frame(source):
        return read_frame(source, options)
    if is_sparse(source):
        return read_sparse(source, replace(options, name="matrix"))
    raise ValueError(f"a table must be a path, a frame or a sparse matrix, got {type(source).__name__}")


def _read_file(path: Path, options: ReadOptions) -> Table:
    """Decompress the file at `path`, and read it in the format that `options` or its suffix names."""
    if not path.exists():
        raise FileNotFoundError(f"there is no file {str(path)!r}")
    if path.is_dir():
        raise IsADirectoryError(
            f"{str(path)!r} is a directory: pass a table file or, for partitioned Parquet, "
            "the frame that pandas.read_parquet returns for the directory"
        )
    suffix = path.suffix.lower()
    if suffix == ".zip" and options.format != "excel":
        raise ValueError(f"{path.name} is a ZIP archive: extract it and pass the table file")
    with _DECOMPRESSORS.get(suffix, open)(path, "rb") as file:
        try:
            content = file.read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise ValueError(f"{path.name} is not a valid {suffix} file: {error}") from error
    if len(content) > MAX_BYTES:
        raise ValueError(
            f"{path.name} is over the limit of {MAX_BYTES // 10**6} MB: load a sample of its rows"
        )
    if suffix in _DECOMPRESSORS:
        suffix = Path(path.stem).suffix.lower()
    file_format = options.format or next((name for name in _SUFFIXES if suffix in _SUFFIXES[name]), None)
    if options.sheet is not None and file_format != "excel":
        raise ValueError(f"sheet applies only to a workbook, got sheet={options.sheet!r} for {path.name}")
    if options.separator is not None and file_format not in (None, "csv", "tsv"):
        raise ValueError(
            f"separator applies only to delimited text, but {path.name} has format={file_format!r}"
        )
    options = replace(options, name=path.name, format=file_format)
    if file_format in _BINARY_READERS:
        return _BINARY_READERS[file_format](content, options)
    return read_text(content, options)


def read_text(content: bytes, options: ReadOptions) -> Table:
    """Decode `content` and read it. Files from OpenML and LIBSVM often have no suffix to name the format."""
    encoding_era = chardet.EncodingEra.MODERN_WEB
    encoding = chardet.detect(content, max_bytes=len(content) + 1, encoding_era=encoding_era)["encoding"]
    if encoding is None:
        raise ValueError(
            f'{options.name} is not text: pass format="excel" or format="parquet" if it is either'
        )
    try:
        text = content.decode(encoding)
    except UnicodeError as error:
        raise ValueError(f"{options.name} is not valid {encoding} text: save it as UTF-8") from error
    if not text or text.isspace():
        raise ValueError(f"{options.name} is empty")
    text_format = options.format
    if text_format is None and options.separator is None:
        text_format = next((name for name, is_format in _FORMAT_DETECTORS.items() if is_format(text)), None)
    table = _TEXT_READERS.get(text_format or "csv", read_delimited)(text, options)
    if text.isascii() or encoding.lower().startswith("utf"):
        return table
    return table.add_note(f"Read as {encoding}: if letters look wrong, save as UTF-8")
