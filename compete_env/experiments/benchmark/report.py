"""The benchmark's table and figure, which are computed from the records."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from compete_env._core.plotting import PALETTE, create_figure
from compete_env.experiments.benchmark.aggregation import aggregate_scaled_scores
from compete_env.experiments.benchmark.estimates import SIGNIFICANT_Z_SCORE, get_verdict
from compete_env.experiments.benchmark.records import (
    BLIND,
    DIAGNOSTIC,
    MEMORYLESS,
    PRIVILEGED,
    PROVEN,
    RULE_KINDS,
    STATEFUL,
    TRAINED,
    Record,
    TaskRecords,
    load_records,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MISSING = "-"
_TRAINED_COLOR, _RULE_COLOR, _PRIVILEGED_COLOR = PALETTE[:3]


def table(records: list[dict[str, Any]] | None = None) -> pd.DataFrame:
    """Summarize the baselines' held-out returns and standard errors as text.

    Args:
        records: The contents of a `baselines.json` that `regenerate` wrote. By default the package's.

    Returns:
        A frame by `task`. The columns `blind`, `no memory`, `memory` and `trained` have the best baseline of
        each kind. `trained v. no memory` and `trained v. any rule` have the paired verdicts against the best
        such rule. `upper bound` says whether the bound is proven, and whether the task is a sanity check.
        A task's own measures follow in further columns.
    """
    import pandas as pd

    rows = {}
    for task in _split_by_task(records):
        rows[task.name] = {
            **{kind: _format_best(task, kind) for kind in (*RULE_KINDS, TRAINED)},
            "trained v. no memory": _format_comparison(task, BLIND, MEMORYLESS),
            "trained v. any rule": _format_comparison(task, *RULE_KINDS),
            "upper bound": _format_bound(task) + (", sanity check" if task.is_sanity_check else ""),
            **_format_diagnostics(task),
        }
    return pd.DataFrame.from_dict(rows, orient="index").fillna(_MISSING).rename_axis("task")


def write_report(directory: str | PathLike[str], records: list[dict[str, Any]] | None = None) -> None:
    """Write the benchmark's table to `benchmark-table.md` and its figure to `benchmark.png`.

    The table ends with the interquartile means across its tasks. No episode is played.

    Args:
        directory: The output directory, which is created if it is missing.
        records: The contents of a `baselines.json` that `regenerate` wrote. By default the package's.
    """
    output_directory = Path(directory).expanduser()
    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / "benchmark-table.md").write_text(format_markdown_table(records), encoding="utf-8")
    _draw_figure(_split_by_task(records)).savefig(output_directory / "benchmark.png", dpi=150)


def format_markdown_table(records: list[Record] | None = None) -> str:
    """Return the table of the docs, with a row for each task and a last row of interquartile means."""
    tasks = _split_by_task(records)
    rows = [
        {
            "Task": f"`{task.name}`" + (" (sanity check)" if task.is_sanity_check else ""),
            "Blind": _format_mean(task.get_best(BLIND)),
            "Best rule": _format_best(task, *RULE_KINDS),
            "Trained": _format_best(task, TRAINED),
            "Trained minus best rule": _format_comparison(task, *RULE_KINDS),
            "Privileged": _format_mean(task.get_best(PRIVILEGED)) if task.select(PRIVILEGED) else _MISSING,
            "Proven bound": _format_mean(task.upper_bound) if task.select(PROVEN) else _MISSING,
            **{name.capitalize(): text for name, text in _format_diagnostics(task).items()},
        }
        for task in tasks
    ]
    trained_scores = np.array(
        [task.scale_return(np.array(task.get_best(TRAINED)["seeds"])) for task in tasks]
    )
    # A rule has no training seeds. Repeating its score trims the same fractions as for the trained baseline.
    rule_scores = np.array([[task.scale_return(task.get_best(*RULE_KINDS)["mean"])] for task in tasks])
    rule = aggregate_scaled_scores(np.broadcast_to(rule_scores, trained_scores.shape))
    trained = aggregate_scaled_scores(trained_scores)
    rows.append(
        {
            "Task": "Interquartile mean, scaled",
            "Blind": "0",
            "Best rule": f"{rule.interquartile_mean:z.3f}",
            "Trained": f"{trained.interquartile_mean:z.3f} ({trained.low:z.3f} to {trained.high:z.3f})",
        }
    )
    columns = list(dict.fromkeys(column for row in rows for column in row))
    header, *lines = [columns, *([row.get(column, _MISSING) for column in columns] for row in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(columns), *lines))


def _split_by_task(records: list[Record] | None) -> list[TaskRecords]:
    """Return the `TaskRecords` of each task in `records`, or in the package's records for None."""
    if records is None:
        records = load_records()
    elif not isinstance(records, list):
        raise TypeError(f"records must be the list that json.load reads from baselines.json, got {records!r}")
    return [TaskRecords(name, records) for name in dict.fromkeys(record["task"] for record in records)]


def _format_mean(record: Record) -> str:
    return f"{record['mean']:z.1f} ±{record['error']:.1f}"


def _format_best(task: TaskRecords, *kinds: str) -> str:
    """Return the name and the mean return of the best baseline of `kinds`, if `task` has one."""
    if not task.select(*kinds):
        return _MISSING
    record = task.get_best(*kinds)
    return f"{record['baseline']} {_format_mean(record)}"


def _format_bound(task: TaskRecords) -> str:
    return f"{_format_mean(task.upper_bound)} {task.upper_bound['kind']}"


def _format_diagnostics(task: TaskRecords) -> dict[str, str]:
    return {name: _format_mean(record) for name, record in task.select(DIAGNOSTIC).items()}


def _compare_with_rule(task: TaskRecords, *kinds: str) -> tuple[float, float]:
    """Return the trained baseline's lead over the best rule of `kinds`, and its paired standard error."""
    trained, rule = task.get_best(TRAINED), task.get_best(*kinds)
    return trained["mean"] - rule["mean"], trained["paired_errors"][rule["baseline"]]


def _format_comparison(task: TaskRecords, *kinds: str) -> str:
    difference, error = _compare_with_rule(task, *kinds)
    return f"{get_verdict(difference, error)} ({difference:+z.2f} ±{error:.2f})"


def _draw_figure(tasks: list[TaskRecords]) -> Figure:
    """Draw each task's headroom, and beside it the trained baseline's lead over the best rule."""
    figure, ((headroom_ax, lead_ax),) = create_figure(1, 2, size=(5, 1.5 + 0.34 * len(tasks)))
    _draw_headroom(headroom_ax, tasks)
    _draw_leads(lead_ax, tasks)
    labels = [task.name + ("\n(sanity check)" if task.is_sanity_check else "") for task in tasks]
    headroom_ax.set_yticks(range(len(tasks)), labels)
    lead_ax.set_yticks(range(len(tasks)), [])
    for ax in (headroom_ax, lead_ax):
        ax.set_ylim(len(tasks) - 0.5, -0.5)
        ax.grid(axis="y", color="0.9")
        ax.set_axisbelow(True)
        ax.spines[["top", "right"]].set_visible(False)
    handles, legend_labels = headroom_ax.get_legend_handles_labels()
    legend_entries = dict(zip(legend_labels, handles))
    figure.legend(legend_entries.values(), legend_entries, loc="outside lower center", ncols=5, frameon=False)
    return figure


def _draw_headroom(ax: Axes, tasks: list[TaskRecords]) -> None:
    """Plot the best record of each kind between the best blind rule, at 0, and the upper bound, at 1."""
    styles: dict[str, dict[str, Any]] = {
        MEMORYLESS: {"label": "Rule without memory", "marker": "s", "mfc": "none", "color": _RULE_COLOR},
        STATEFUL: {"label": "Rule with memory", "marker": "s", "color": _RULE_COLOR},
        TRAINED: {"label": "Trained, by seed", "marker": "|", "markersize": 15, "color": _TRAINED_COLOR},
        PRIVILEGED: {"label": "Privileged policy", "marker": "D", "color": _PRIVILEGED_COLOR},
        PROVEN: {"label": "Proven bound", "marker": "<", "color": "black"},
    }
    for kind, style in styles.items():
        for row, task in enumerate(tasks):
            if task.select(kind):
                record = task.get_best(kind)
                fractions = task.compute_bound_fraction(np.array(record.get("seeds", [record["mean"]])))
                ax.plot(fractions, [row] * len(fractions), linestyle="", **style)
    ax.axvline(0, color="0.6", linewidth=0.8)
    ax.set(title="Headroom", xlabel="Return, from the best blind rule (0) to the upper bound (1)")


def _draw_leads(ax: Axes, tasks: list[TaskRecords]) -> None:
    """Plot each trained baseline's paired lead as a percentage of the best rule's return."""
    rule_returns = np.abs([task.get_best(*RULE_KINDS)["mean"] for task in tasks])
    leads, errors = (
        100 * np.transpose([_compare_with_rule(task, *RULE_KINDS) for task in tasks]) / rule_returns
    )
    ax.errorbar(leads, range(len(tasks)), xerr=SIGNIFICANT_Z_SCORE * errors, fmt="o", color=_TRAINED_COLOR)
    ax.axvline(0, color=_RULE_COLOR, linewidth=0.8)
    ax.set(
        title="Trained minus best rule",
        xlabel=f"Percent of the rule's return, ± {SIGNIFICANT_Z_SCORE} paired standard errors",
    )
