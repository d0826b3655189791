"""ARFF, the format of Weka and OpenML. SciPy's reader takes no strings, non-ASCII text or sparse rows."""

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from compete_env.data.arrays import check_cell_count, format_values
from compete_env.data.tables.formats.rows import Row, collect_columns, iterate_lines
from compete_env.data.tables.table import ReadOptions, Table, format_cell, normalize_text

# As in Weka, commas and whitespace both separate tokens, and an unquoted % starts a comment.
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|%.*|[{}]|[^\s,{}%]+""", re.ASCII)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_NUMERIC_TYPES = ("numeric", "real", "integer")
_DATE_DIRECTIVES = {  # From Java's SimpleDateFormat to strptime.
    **{"yy": "%y", "y+": "%Y", "MM?": "%m", "MMM": "%b", "M+": "%B", "d+": "%d", "D+": "%j"},
    **{"E{1,3}": "%a", "E+": "%A", "H+": "%H", "h+": "%I", "a+": "%p", "m+": "%M", "s+": "%S", "S+": "%f"},
    **{"z+": "%Z", "Z+|X+": "%z"},
}


class _Attribute(NamedTuple):
    """A column's declaration. `arguments` are the tokens of a nominal's labels, or of a date's pattern."""

    name: str
    type: str
    arguments: list[str]


def is_arff(text: str) -> bool:
    """Return whether the first line of `text` that is not a comment declares a relation."""
    return re.match(r"(?:\s|%[^\r\n]*+)*+@relation\b", text, re.IGNORECASE) is not None


def read_arff(text: str, options: ReadOptions) -> Table:
    """Read the dense or sparse ARFF `text`. Nominal attributes are categorical, even if they are digits."""
    lines = _tokenize_lines(text)
    attributes = _parse_header(lines, options.name)
    weighted_lines: list[int] = []
    rows = _parse_instances(lines, attributes, options.name, weighted_lines)
    columns, row_numbers = collect_columns(rows, len(attributes), options.name)
    return Table(
        options,
        column_names=[normalize_text(attribute.name) for attribute in attributes],
        cells=[_convert_tokens(*pair, row_numbers, options.name) for pair in zip(columns, attributes)],
        row_numbers=row_numbers,
        notes=[f"Ignored the instance weights of {len(weighted_lines):,} rows"] if weighted_lines else [],
        categorical_columns={
            index for index, attribute in enumerate(attributes) if attribute.type == "nominal"
        },
        is_case_sensitive=True,
    ).add_verbatim_cells(
        lambda index: [
            None if token == "?" else _unquote_token(token) for token in columns[index].to_pylist()
        ]
    )


def _tokenize_lines(text: str) -> Iterator[Row]:
    """Yield the number and the tokens of each line of `text` that has any. Quotes stay on the tokens."""
    for line_number, line in enumerate(iterate_lines(text), 1):
        is_plain = line.isascii() and not any(character in line for character in "'\"%{}")
        tokens = line.replace(",", " ").split() if is_plain else _TOKEN.findall(line)
        if tokens and tokens[-1].startswith("%"):
            tokens.pop()
        if tokens:
            yield line_number, tokens


def _unquote_token(token: str) -> str:
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


def _parse_header(lines: Iterator[Row], source_name: str) -> list[_Attribute]:
    """Consume `lines` up to `@data`, and return the attributes."""
    attributes: list[_Attribute] = []
    for line_number, (keyword, *tokens) in lines:
        match keyword.lower(), tokens:
            case "@data", [] if attributes:
                return attributes
            case "@relation", _:
                pass
            case "@attribute", [name, "{", *labels, "}"]:
                attributes.append(_Attribute(_unquote_token(name), "nominal", labels))
            case "@attribute", [name, kind, *arguments] if kind.lower() in (
                *_NUMERIC_TYPES,
                "string",
                "date",
            ):
                attributes.append(_Attribute(_unquote_token(name), kind.lower(), arguments))
            case _:
                raise ValueError(
                    f"{source_name}, row {line_number}: expected a numeric, nominal, string or date "
                    f"@attribute, got {' '.join([keyword, *tokens])[:80]!r}"
                )
    raise ValueError(f"{source_name} is not valid ARFF: it has no @data line")


def _parse_instances(
    lines: Iterator[Row], attributes: list[_Attribute], source_name: str, weighted_lines: list[int]
) -> Iterator[Row]:
    """Yield `lines` as dense rows, and append the numbers of those with a weight to `weighted_lines`."""
    # A sparse row omits zeros, and a nominal attribute's zero is its first label.
    defaults = ["0" if attribute.type in _NUMERIC_TYPES else "?" for attribute in attributes]
    for index, attribute in enumerate(attributes):
        if attribute.type == "nominal" and attribute.arguments:
            defaults[index] = attribute.arguments[0]
    for row_count, (line_number, tokens) in enumerate(lines, 1):
        check_cell_count(source_name, row_count, len(attributes))
        if len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}":
            weighted_lines.append(line_number)
            tokens = tokens[:-3]
        if tokens[0] == "{":
            indices, values = tokens[1:-1:2], tokens[2:-1:2]
            is_valid = all(index.isdecimal() and int(index) < len(attributes) for index in indices)
            if not is_valid or len(indices) != len(values) or tokens[-1] != "}":
                raise ValueError(
                    f"{source_name}, row {line_number}: expected pairs of an index below {len(attributes)} "
                    f"and a value, got {' '.join(tokens)[:80]!r}"
                )
            tokens = defaults.copy()
            for index_text, value in zip(indices, values):
                tokens[int(index_text)] = value
        yield line_number, tokens


def _convert_tokens(
    tokens: pa.ChunkedArray, attribute: _Attribute, row_numbers: np.ndarray, source_name: str
) -> pa.Array | np.ndarray:
    """Return the `tokens` of `attribute` as numbers or strings, checked against its declaration."""
    if attribute.type in _NUMERIC_TYPES:
        with contextlib.suppress(pa.ArrowInvalid):  # A quoted or invalid number is handled below.
            return pc.if_else(pc.equal(tokens, "?"), None, tokens).cast(pa.float64()).to_numpy()
    encoded = tokens.combine_chunks().dictionary_encode()
    codes, levels = encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
    texts = pd.Series(
        [None if token == "?" else _unquote_token(token).strip() for token in levels], dtype=object
    )
    arguments = [_unquote_token(token).strip() for token in attribute.arguments]
    if attribute.type in _NUMERIC_TYPES:
        values, expected = pd.to_numeric(texts, errors="coerce"), "a number"
    elif attribute.type == "date":
        date_format = _translate_date_pattern(" ".join(arguments), source_name) if arguments else "ISO8601"
        dates = pd.to_datetime(texts, format=date_format, utc=True, errors="coerce").dt.tz_localize(None)
        values, expected = dates.map(format_cell, na_action="ignore"), f"a date in the format {date_format!r}"
    elif attribute.type == "nominal":
        values, expected = (
            texts.where(texts.isin(arguments)),
            f"a declared label ({format_values(arguments)})",
        )
    else:
        values, expected = texts, "a string"
    is_invalid = (values.isna() & texts.notna() & (texts != "NaN")).to_numpy()[codes]
    if is_invalid.any():
        row = is_invalid.argmax()
        location = f"{source_name}, row {row_numbers[row]}, column {attribute.name!r}"
        raise ValueError(f"{location}: {texts[codes[row]][:60]!r} is not {expected}")
    if attribute.type in _NUMERIC_TYPES:
        return values.to_numpy(np.float64)[codes]
    return pa.array(values.astype(object).where(values.notna(), ""), pa.string()).take(codes)


def _translate_date_pattern(pattern: str, source_name: str) -> str:
    """Return the strptime format for the SimpleDateFormat `pattern`."""

    def translate_field(match: re.Match[str]) -> str:
        if match[0].startswith("'"):
            return match[0][1:-1] or "'"
        for letters, directive in _DATE_DIRECTIVES.items():
            if re.fullmatch(letters, match[0]):
                return directive
        raise ValueError(
            f"{source_name}: the field {match[0]!r} of the date pattern {pattern!r} is not supported"
        )

    return re.sub(r"'[^']*'|([A-Za-z])\1*", translate_field, pattern.replace("%", "%%"))
