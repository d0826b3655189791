"""Means over a study's replicates with standard errors and confidence intervals, and paired differences."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compete_env.agents.labels import format_label
from compete_env.data.arrays import is_frame
from compete_env.experiments.analysis.cells import find_cell_columns
from compete_env.experiments.storage.store import read_sweep
from compete_env.experiments.storage.table_files import read_results

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_CONFIDENCE_LEVEL = 0.95
_AGGREGATIONS = {"mean": "mean", "standard_error": "sem", "runs": "count"}
_FAILED_COLUMN = "failed"


def summarize_sweep(
    results: pd.DataFrame | str | PathLike[str],
    y: str = "user_quality",
    *,
    where: Mapping[str, Any] | None = None,
    baseline: Mapping[str, Any] | None = None,
    confidence_level: float = DEFAULT_CONFIDENCE_LEVEL,
) -> pd.DataFrame:
    """Compute the mean of a measure in each cell of a study, with its standard error and confidence interval.

    Means are taken over replicates, and never over cells. A cell is identified by the settings, which are the
    columns before `replicate`. If a replicate has several rows for those settings, as a returned DataFrame or
    concatenated tables have, the columns that distinguish those rows identify the cell too. These are
    `round`, `seat`, string columns, and numbers that recur in every replicate, such as an epoch. A column of
    outcomes or notes never splits a cell.

    Args:
        results: The table that `study` or `sweep` returned, a results directory, or the path of a table file
            such as `results.csv`.
        y: The name of the numeric column to summarize.
        where: The values to keep, by column, as in `{"feedback": "winner", "alpha": [0, 2]}`. By default all
            rows are used.
        baseline: One value for each of some settings, as in `{"feedback": "iid"}`. From each run's `y`, that
            of the run with these values, the same other settings and the same seed is subtracted. The result
            then describes paired differences, and omits the baseline's own cells.
        confidence_level: The coverage probability of the interval, strictly between 0 and 1. The default is
            0.95.

    Returns:
        A table with one row for each cell. Its columns are the settings, `mean`, `standard_error`, the bounds
        `low` and `high` of Student's t interval for the mean, and the number of `runs`. The interval is NaN
        for a single run, and is not corrected for multiple comparisons.

        A run whose `y` is NaN is omitted, and so is a run without a partner under `baseline`. `runs` counts
        only the values or pairs that remain.

        If any run failed, the column `failed` counts the runs, or the pairs under `baseline`, that each mean
        omits. A cell whose runs all failed has a row with a NaN mean. A setting that has the name of one of
        these columns gets the suffix `_setting`. An infinite measure gives an infinite mean, and the paired
        difference between two equal infinities is 0.

    Raises:
        TypeError: If `results` is neither a DataFrame nor a path.
        ValueError: If `y` is not a numeric column, `where` or `baseline` matches no run, `confidence_level`
            is out of range, or every run failed. Also if the table has no `replicate` column, or has rows
            that no column distinguishes.

    Example:
        >>> import compete_env as ce
        >>> table = ce.sweep("digits", ce.KNN(), n_agents=4, alpha=[0, 8], rounds=100, n_jobs=1)
        >>> summary = ce.summarize_sweep(table, "user_quality", baseline={"alpha": 0})
        >>> summary[["alpha", "mean", "low", "high", "runs"]].round(2)
           alpha  mean   low  high  runs
        0    8.0  0.36  0.29  0.43     5
    """
    return summarize_cells(results, y, where, baseline, confidence_level, includes_baseline=False)


def summarize_cells(
    results: pd.DataFrame | str | PathLike[str],
    y: str,
    where: Mapping[str, Any] | None,
    baseline: Mapping[str, Any] | None,
    confidence_level: float,
    *,
    includes_baseline: bool,
) -> pd.DataFrame:
    """Return `summarize_sweep(...)`, with the baseline's own cells at 0 if `includes_baseline` is set."""
    from scipy.special import stdtrit

    if not (isinstance(confidence_level, Real) and 0 < float(confidence_level) < 1):
        raise ValueError(
            f"confidence_level must be strictly between 0 and 1, such as 0.95, got {confidence_level!r}"
        )
    table = load_results_table(results, y)
    failures = table.iloc[:0]
    if "error" in table:
        failures = table[table["error"].notna()]
        if len(failures) == len(table) > 0:
            raise ValueError(f"every run failed, the first with {failures['error'].iloc[0]}")
        table = table[table["error"].isna()].infer_objects()
    if y not in table or table[y].dtype.kind not in "iufb":
        settings = find_cell_columns(table)
        measures = [str(name) for name in table.select_dtypes("float") if name not in settings]
        raise ValueError(f"y must be one of the measures ({', '.join(measures)}), got {y!r}")
    settings = find_cell_columns(table, y)
    row_keys = [name for name in (*settings, "replicate", "seed") if name in table]
    table = table.assign(_failed=False)
    if len(failures):
        table = _add_failed_rows(table, failures, settings, y)
    if baseline:
        table = _subtract_baseline(table, y, row_keys, baseline, includes_baseline)
    if where:
        table = table[_match_rows(table, where)]
    if table[y].isna().all():
        cause = f": runs failed with {failures['error'].iloc[0]}" if table["_failed"].any() else ""
        raise ValueError(f"no selected run has a value for y={y!r}{cause}")
    cells = table.groupby(settings or (lambda _: 0), sort=False, dropna=False, observed=True)
    summary = cells[y].agg(**_AGGREGATIONS)
    t_quantiles = stdtrit(summary["runs"].to_numpy(float) - 1, (1 + float(confidence_level)) / 2)
    half_widths = summary["standard_error"] * t_quantiles
    summary.insert(2, "low", summary["mean"] - half_widths)
    summary.insert(3, "high", summary["mean"] + half_widths)
    failed_counts = cells["_failed"].sum()
    if len(failures):
        summary[_FAILED_COLUMN] = failed_counts
    summary = summary[summary["runs"] + failed_counts > 0]
    summary.index.names = [f"{name}_setting" if name in summary else name for name in summary.index.names]
    return summary.reset_index(drop=not settings)


def load_results_table(results: pd.DataFrame | str | PathLike[str], y: str) -> pd.DataFrame:
    """Return `results` as a table, reading it if it is a path. A file must have the numeric column `y`."""
    if isinstance(results, str | PathLike):
        return read_sweep(results) if Path(results).expanduser().is_dir() else read_results(results, y)
    if not is_frame(results):
        raise TypeError(f"results must be a DataFrame, a directory or a file, got {type(results).__name__}")
    return results


def format_setting(value: Any) -> str:
    """Return the display text of the setting value `value`."""
    value = format_label(value)
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _add_failed_rows(
    table: pd.DataFrame, failures: pd.DataFrame, settings: list[Any], y: str
) -> pd.DataFrame:
    """Return `table` with a row for each cell of `settings` to which one of `failures` would have added.

    A failed run has no values for returned keys, such as `round`. It gets those of the finished runs with
    its settings or, if there are none, those of all finished runs.
    """
    import pandas as pd

    run_settings = [name for name in settings if failures[name].notna().all()]
    returned_keys = [name for name in settings if name not in run_settings]
    rows = failures[[name for name in (*run_settings, "replicate", "seed") if name in failures]]
    if returned_keys:
        cells = table[settings].drop_duplicates().assign(_failed=True)
        rows = rows.assign(_failed=True).merge(cells, how="left", indicator="_match")
        is_matched = rows.pop("_match") == "both"
        unmatched = rows[~is_matched].drop(columns=returned_keys)
        all_keys = cells[returned_keys].drop_duplicates()
        rows = pd.concat([rows[is_matched], unmatched.merge(all_keys, how="cross")])
    finished_rows = table.astype({y: float})
    return pd.concat([finished_rows, rows.assign(_failed=True)], ignore_index=True)


def _match_rows(table: pd.DataFrame, conditions: Mapping[str, Any]) -> Any:
    """Return the mask of the rows of `table` that have one of the values in each of `conditions`."""
    mask: Any = True
    for name, condition in conditions.items():
        if name not in table:
            raise ValueError(f"the table has no column {name!r}: it has {', '.join(map(str, table))}")
        column = table[name].map(format_setting)
        values = condition if isinstance(condition, list) else [condition]
        labels = [format_setting(value) for value in values]
        if missing := [label for label in labels if label not in set(column)]:
            raise ValueError(f"no run has {name}={missing[0]}: the values are {', '.join(column.unique())}")
        mask &= column.isin(labels)
    return mask


def _subtract_baseline(
    table: pd.DataFrame, y: str, row_keys: list[Any], baseline: Mapping[str, Any], includes_baseline: bool
) -> Any:
    """Return the rows of `table`, with `y` reduced by that of the baseline row with the same keys."""
    is_baseline = _match_rows(table, baseline)
    keys = [name for name in row_keys if name not in baseline]
    baseline_rows = table.loc[is_baseline, [*keys, y, "_failed"]]
    baseline_rows = baseline_rows.rename(columns={y: "_baseline", "_failed": "_baseline_failed"})
    if baseline_rows.duplicated(keys).any():
        raise ValueError(f"baseline={baseline!r} matches several rows per run: pass one value per setting")
    paired = table[~is_baseline | includes_baseline].merge(baseline_rows, on=keys)
    if paired.empty:
        raise ValueError(f"no run outside baseline={baseline!r} has the seed and settings of a run inside it")
    # Equal infinities, such as the quality of two markets with unserved users, must not drop out as NaN.
    differences = (paired[y] - paired["_baseline"]).mask(paired[y] == paired["_baseline"], 0)
    return paired.assign(**{y: differences}, _failed=paired["_failed"] | paired["_baseline_failed"])
