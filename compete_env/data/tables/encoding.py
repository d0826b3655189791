"""Conversion of a table into a data set."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from compete_env.data.dataset import Dataset, PredictionTask
from compete_env.data.identity import PersonIds, RowOrigin
from compete_env.data.inputs import Inputs, NumericInputs
from compete_env.data.reporting import Report
from compete_env.data.splitting import split_train_test
from compete_env.data.tables.features import FeatureEncoder
from compete_env.data.tables.leaks import LeakDetector
from compete_env.data.tables.missing import report_unused_codes
from compete_env.data.tables.split_keys import compute_split_keys, find_split_column
from compete_env.data.tables.table import Column, Table
from compete_env.data.tables.target import parse_target, standardize_target
from compete_env.data.tables.texts import read_references, read_texts


def encode_table(
    table: Table,
    target: Any,
    *,
    text: Any,
    drop: Sequence[Any],
    keep: Sequence[Any],
    categorical: Sequence[Any],
    groups: Sequence[Any],
    split_by: Any,
    task: PredictionTask | None,
    ordered: bool,
) -> Dataset:
    """Hold out a quarter of the rows of `table`, and encode all rows. `load` documents the parameters."""
    has_target_column = target is not None or task != "generation" or text is None
    target_column = table[table.find_column(target, "target")] if has_target_column else None
    text_index = None if text is None else table.find_column(text, "text")
    dropped_columns = set(table.find_columns(drop, "drop"))
    kept_columns = set(table.find_columns(keep, "keep"))
    categorical_columns = set(table.find_columns(categorical, "categorical"))
    group_columns = [table.find_column(group, "groups") for group in groups]
    if target_column:
        _check_target_column(target_column, dropped_columns | kept_columns, categorical_columns)
    if text_index is not None:
        _check_text_column(
            table[text_index], target_column, dropped_columns, kept_columns | categorical_columns
        )
    if conflicts := dropped_columns & kept_columns:
        raise ValueError(f"the column {table[min(conflicts)].title} is in both drop and keep")

    report = Report()
    report_unused_codes(table, report)
    if target_column and task != "generation":
        targets, has_target, task = parse_target(target_column, task, report)
    else:
        targets = read_references(target_column) if target_column else np.full(len(table), None, object)
        has_target, task = np.ones(len(table), bool), "generation"
    if not has_target.all():
        detail = f"the first is row {table.row_numbers[has_target.argmin()]}"
        report.add_warning("Rows dropped for having no target", f"{np.sum(~has_target):,}", detail)
        table = table.select_rows(has_target)
    for index in sorted(dropped_columns):
        report.add_note("Dropped as asked", table[index].title)

    # No column can copy the targets of a generation task, so each row counts as having its own.
    leak_detector = LeakDetector(np.arange(len(table)) if task == "generation" else targets, task)
    target_indices = {target_column.index} if target_column else set()
    used_columns = kept_columns | categorical_columns | target_indices
    if text_index is not None and isinstance(split_by, str) and split_by == "auto":
        used_columns.add(text_index)
    split_keys = None
    if split_column := find_split_column(table, split_by, used_columns, leak_detector):
        if split_column.index in used_columns:
            raise ValueError(
                "split_by must not name the target or a column in keep or categorical, "
                f"got {split_column.title}"
            )
        split_keys = compute_split_keys(split_column)
        is_expected = split_by != "auto" or split_column.index in dropped_columns
        add_line = report.add_note if is_expected else report.add_warning
        add_line("Dropped as IDs whose rows are held out together (split_by)", split_column.title)
        dropped_columns.add(split_column.index)

    row_order, n_train = split_train_test(len(table), ordered, split_keys)
    targets, target_units = targets[row_order], (0.0, 1.0)
    notes = [f"Target: column {target_column.title}"] if target_column else []
    if target_column and task == "regression":
        targets, target_units = standardize_target(targets, n_train, target_column)
        notes[0] += f", standardised (mean {target_units[0]:.6g}, standard deviation {target_units[1]:.6g})"
    inputs: Inputs
    if text_index is None:
        encoder = FeatureEncoder(
            row_order=row_order,
            n_train=n_train,
            leak_detector=leak_detector,
            kept_columns=kept_columns | categorical_columns,
            categorical_columns=categorical_columns,
            report=report,
        )
        feature_columns = sorted(set(range(len(table.cells))) - dropped_columns - target_indices)
        features, feature_names, feature_units = encoder.encode_columns(table, feature_columns)
        inputs = NumericInputs(features)
        original_inputs: Inputs = NumericInputs(encoder.raw_inputs)
        column_names = encoder.column_names
    else:
        inputs = original_inputs = read_texts(table[text_index]).select(row_order)
        feature_names, feature_units, column_names = [], [], []
        notes.append(f"Inputs: the text of column {table[text_index].title}")
    report.emit_warning(table.name, remedy="keep=, drop= and missing= overrule this")
    groupings = {table[index].name: table[index].to_grouping(merge_case=True) for index in group_columns}
    row_ids = table.row_ids[row_order]
    person_ids = None
    if split_column and split_keys is not None:
        has_id = ~split_column.is_missing[split_column.codes]
        person_ids = PersonIds(split_column.name, (split_keys * has_id)[row_order])
    dataset = Dataset._from_arrays(
        inputs,
        targets,
        n_train,
        task,
        feature_names,
        table.name,
        groups={name: grouping.take(row_order) for name, grouping in groupings.items()},
        ordered=ordered,
        notes=[*notes, *table.notes, *report.format_lines()],
        row_ids=row_ids,
        origin=RowOrigin(row_ids, original_inputs, column_names, person_ids),
    )
    dataset._split_keys = None if split_keys is None else split_keys[row_order]
    if text_index is None or task == "regression":
        dataset.units = np.array([*feature_units, target_units], np.float64).T
    return dataset


def _check_target_column(column: Column, dropped_or_kept: set[int], categorical_columns: set[int]) -> None:
    """Raise ValueError if `drop`, `keep` or `categorical` names the target `column`."""
    if column.index in dropped_or_kept:
        raise ValueError(f"the target {column.title} cannot be dropped, or kept as a feature")
    if column.index in categorical_columns:
        raise ValueError(f'categorical must not name the target {column.title}: pass task="classification"')


def _check_text_column(
    column: Column, target_column: Column | None, dropped_columns: set[int], feature_columns: set[int]
) -> None:
    """Raise ValueError if the `text` column is also the target or dropped, or there are `feature_columns`."""
    if column.index in dropped_columns or (target_column and target_column.index == column.index):
        raise ValueError(f"text must not name the target or a column in drop, got {column.title}")
    if feature_columns:
        raise ValueError(
            f"keep and categorical select features, but the only input is text={column.title}: to use "
            "several columns, pass a frame to Dataset"
        )
