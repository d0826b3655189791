"""The entry point for loading named data sets and tables."""

import os
from pathlib import Path
from typing import Any

from compete_env._core.checks import check_option
from compete_env.data.arrays import format_values, to_list
from compete_env.data.dataset import TASKS, Dataset, PredictionTask
from compete_env.data.download import DataDir
from compete_env.data.named import NAMED_LOADERS
from compete_env.data.preferences import Preferences


def load(
    source: Any,
    *,
    target: str | int | None = None,
    text: str | int | None = None,
    drop: Any = (),
    keep: Any = (),
    categorical: Any = (),
    missing: Any = "auto",
    groups: Any = None,
    split_by: str | int | None = "auto",
    task: PredictionTask | None = None,
    data_dir: DataDir = None,
    ordered: bool = False,
    decimal: str | None = None,
    day_first: bool | None = None,
    format: str | None = None,
    separator: str | None = None,
    sheet: str | int | None = None,
) -> Any:
    """Load a named data set, or read a table and encode it as a data set.

    For a table, `load` holds out a quarter of the rows, one-hot encodes categories, imputes missing
    numbers with the median, and scales numbers to [0, 1]. It standardizes a regression target. All these
    statistics come from the training rows. Columns that would leak the target, such as IDs, row counters
    and copies of the target, are dropped. The page "File formats and encoding rules" has the exact rules.

    The result's `summary()` lists what was done. One `DataWarning` also names the rows and columns that
    were dropped, and the codes that were taken as missing values, without an argument that requested it.

    A column is identified by its name, in any letter case or spacing. In a file with no header and in a
    sparse matrix, it is identified by its index from 0. `drop`, `keep`, `categorical` and `groups` take
    one column or a list of columns.

    Args:
        source: The name of a data set, or a table. The names are "digits", "blobs", "adult",
            "fashion-mnist", "postures" and "movielens-100k". A table is a pandas, Polars or Arrow frame, a
            SciPy sparse matrix, or the path of a file in one of the formats listed under `format`. A file
            may be compressed with gzip, bzip2 or xz. A named data set accepts only `data_dir`, and the
            `groups` and `task` that it already has.
        target: The column to predict. A table requires it, except with both `task="generation"` and
            `text`, where every target is None if it is omitted.
        text: A column whose strings are the inputs, exactly as they are written. No features are then
            encoded, and the other columns serve only as `target`, `groups` and `split_by`.
        drop: The columns to exclude from the features.
        keep: The columns that remain features even if they look like IDs, row counters, constants or copies
            of the target. A column of unique strings cannot be kept, because it has no useful encoding.
        categorical: The columns to one-hot encode even if they hold numbers or dates. They are also kept,
            as with `keep`.
        missing: The codes that stand for missing values. Pass one code or a list for all columns, such as
            `[-999, "unknown"]`, or a mapping from columns to their codes, such as `{"glucose": 0}`. None or
            an empty list means that there are no codes. With "auto", and in the columns that a mapping
            omits, a typical negative code far below the rest of its column is taken as missing.
        groups: The columns by whose values results can be reported, as in `Result.specialization`. The
            group names are the table's own values, with letter case merged as for categories. These
            columns remain features unless they are also in `drop`.
        split_by: A column that identifies persons, such as a patient ID. All rows with the same value stay
            on one side of the held-out split, and the column is not a feature. "auto" selects a column that
            is named like an ID and has more than 20 values, some of them repeated. With None, each row is
            assigned independently.
        task: "classification", "regression" or "generation". By default, one of the first two is inferred
            from the target, and an ambiguous target raises an error. For generation, the targets are the
            column's strings as they are written.
        data_dir: The directory that holds a named data set's files, and into which missing files are
            downloaded. The default is the environment variable `COMPETE_ENV_DATA`, or else a directory in
            the user's cache.
        ordered: Whether users arrive in row order, with the last quarter of the rows held out. Otherwise
            the held-out rows are a random quarter, which is the same in every call.
        decimal: The decimal separator, "." or ",". It is required only if a number such as 1,234 is
            ambiguous.
        day_first: Whether the day precedes the month in dates such as 01/02/2024. It is required only if
            every date in a column is valid in both orders.
        format: "csv", "tsv", "jsonl", "arff", "libsvm", "parquet" or "excel". By default, it is inferred
            from the file's suffix, or else from its first lines.
        separator: The string between the cells of delimited text, where " " means any run of spaces and
            tabs. By default, it is detected.
        sheet: The sheet of a workbook, as a name or an index from 0. The default is the first visible sheet
            that holds data in the target column.

    Returns:
        A `Dataset`, or `Preferences` for "movielens-100k".

    Raises:
        ValueError: If an argument is invalid, or the table is malformed, ambiguous or too large. For an
            invalid cell, the message names the row, the column and the value.
        FileNotFoundError: If `source` is a string or a path that names neither a file nor a data set.
        OSError: If a named data set's file is absent and cannot be downloaded. The message says which file
            to put in which directory.

    Example:
        >>> import compete_env as ce
        >>> ce.load("digits")
        <Dataset 'digits': classification, n_train=1348, n_test=449, n_features=64, n_classes=10>
        >>> import pandas as pd
        >>> table = pd.DataFrame(
        ...     {"age": [23, 61, 35, 48] * 2, "plan": ["free", "paid"] * 4, "left": ["no", "yes"] * 4}
        ... )
        >>> ce.load(table, target="left").feature_names
        ['age', 'plan=free', 'plan=paid']
    """
    check_option("task", task, (None, *TASKS))
    check_option("ordered", ordered, (False, True))
    drop, keep, categorical, groups = map(to_list, (drop, keep, categorical, groups))
    read_settings = {
        "decimal": decimal,
        "day_first": day_first,
        "format": format,
        "separator": separator,
        "sheet": sheet,
    }
    if isinstance(source, str) and source in NAMED_LOADERS:
        table_options = {
            "target": target,
            "text": text,
            "drop": drop or None,
            "keep": keep or None,
            "categorical": categorical or None,
            "missing": None if to_list(missing) == ["auto"] else to_list(missing),
            "split_by": None if split_by == "auto" else split_by,
            "ordered": ordered or None,
            **read_settings,
        }
        for parameter, value in table_options.items():
            if value is not None:
                raise ValueError(f"{parameter} applies to a table, not to the named set {source!r}")
        return _load_named(source, groups, task, data_dir)

    if isinstance(source, str | os.PathLike) and not Path(source).expanduser().exists():
        names = format_values(list(NAMED_LOADERS))
        raise FileNotFoundError(f"{os.fspath(source)!r} is neither a file nor a named data set ({names})")

    from compete_env.data.tables.encoding import encode_table
    from compete_env.data.tables.missing import set_missing_codes
    from compete_env.data.tables.reading import read_table

    verbatim_columns = {} if text is None else {"text": text}
    if task == "generation" and target is not None:
        verbatim_columns["target"] = target
    has_only_text = task == "generation" and target is None and text is not None
    key_column, key_parameter = (text, "text") if has_only_text else (target, "target")
    table = read_table(source, key_column, key_parameter, verbatim_columns=verbatim_columns, **read_settings)
    table = set_missing_codes(table, missing, range(len(table.column_names)))
    return encode_table(
        table,
        target,
        text=text,
        drop=drop,
        keep=keep,
        categorical=categorical,
        groups=groups,
        split_by=split_by,
        task=task,
        ordered=ordered,
    )


def resolve_data(data: Any) -> Dataset | Preferences:
    """Return `data`, or load it if it is the name of a data set."""
    if isinstance(data, str):
        return load(data)
    if not isinstance(data, Dataset | Preferences):
        raise TypeError(
            f"data must be a Dataset, Preferences or a data set's name, got {type(data).__name__}"
        )
    return data


def _load_named(name: str, groups: list[Any], task: PredictionTask | None, data_dir: DataDir) -> Any:
    """Load the data set `name`, and check that it has `task` and all of `groups`."""
    data = NAMED_LOADERS[name](data_dir)
    group_names = list(getattr(data, "groups", ()))
    if task not in (None, data.task):
        raise ValueError(f"the task of {name!r} is {data.task}, got task={task!r}")
    for group in groups:
        if group not in group_names:
            raise ValueError(
                f"{name!r} has no group {group!r}; it has {format_values(group_names) or 'none'}"
            )
    return data
