"""The "heat-maps" study: each agent's specialization by user group, at each alpha."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from compete_env._core.plotting import draw_heat_map, escape_label
from compete_env.experiments.reproduce.panels import PanelData, build_summary_table, prepend_columns
from compete_env.experiments.reproduce.preset import Panel, Preset
from compete_env.experiments.reproduce.report import Report
from compete_env.experiments.reproduce.workspace import Workspace
from compete_env.market.competition import compete

if TYPE_CHECKING:
    import pandas as pd

_INDEX_PANEL = Panel("specialization_index", x="alpha")


def run_heat_maps(preset: Preset, workspace: Workspace) -> Report:
    """Run the markets of `preset` in `workspace`, and return their specialization report.

    The figure shows each market's first replicate. The specialization index covers all replicates.
    """
    import pandas as pd

    from compete_env._core.figure import NotebookFigure

    setups = workspace.create_setups(preset)
    n_rows = len({setup.data.name for setup in setups})
    n_columns = math.ceil(len(setups) / n_rows)
    figure = NotebookFigure(layout="constrained")
    subfigures = figure.subfigures(n_rows, n_columns, squeeze=False)
    panels = []
    summaries = []
    subfigure_size = np.zeros(2)
    for setup, subfigure in zip(setups, subfigures.flat):
        function = partial(_measure_specialization, setup.data, setup.agent)
        results = workspace.run_study(f"{preset.name}-{setup.name}", function, setup.settings)
        leads_by_run = results.groupby(["alpha", "replicate", "seed"], sort=False)["lead"]
        runs = leads_by_run.agg(lambda leads: np.sqrt(np.mean(leads**2))).rename(_INDEX_PANEL.y).reset_index()
        panel_data = PanelData(_INDEX_PANEL, prepend_columns(runs, setup.labels), setup.title)
        panels.append(panel_data)
        summaries.append(prepend_columns(panel_data.summary, setup.labels | {"measure": _INDEX_PANEL.y}))

        grouping = setup.settings["by"]
        first_replicate = results[results["replicate"] == 0].rename(columns={"group": grouping})
        tables_by_alpha = {
            alpha: rows.pivot_table("lead", grouping, "seat", sort=False)
            for alpha, rows in first_replicate.groupby("alpha")
        }
        required_size = _draw_heat_maps(subfigure, setup.title, tables_by_alpha)
        subfigure_size = np.maximum(subfigure_size, required_size)
    figure.set_size_inches(*(subfigure_size * (n_columns, n_rows) + (0, 0.4)))
    return Report(
        preset=preset,
        figure=figure,
        runs=pd.concat([panel_data.runs for panel_data in panels], ignore_index=True),
        summary=pd.concat(summaries, ignore_index=True),
        tables=dict(map(build_summary_table, panels)),
    )


def _measure_specialization(data: Any, agent: Any, by: str, n_agents: int, **settings: Any) -> pd.DataFrame:
    """Run one competition, and return each seat's accuracy minus the agents' mean for each group of `by`."""
    table = compete(data, [agent] * n_agents, **settings).specialization(by)
    return table.rename_axis("group").reset_index().melt("group", var_name="seat", value_name="lead")


def _draw_heat_maps(
    subfigure: Any, title: str, tables_by_alpha: dict[float, pd.DataFrame]
) -> tuple[float, float]:
    """Draw `tables_by_alpha` in `subfigure` on one color scale, and return the required size in inches."""
    axes = subfigure.subplots(1, len(tables_by_alpha), sharey=True, squeeze=False)[0]
    limit = max(table.abs().max(axis=None) for table in tables_by_alpha.values())
    for ax, (alpha, table) in zip(axes, tables_by_alpha.items()):
        n_groups, n_seats = table.shape
        label = "accuracy less\nthe agents' mean" if ax is axes[-1] else None
        draw_heat_map(ax, table.to_numpy(), table.index, range(n_seats), label=label, limit=limit)
        ax.set_title(f"alpha = {alpha:g}", fontsize="medium")
        ax.set(xlabel="agent", ylabel=escape_label(table.index.name) if ax is axes[0] else "")
    subfigure.suptitle(escape_label(title.replace("\n", ", ")), fontsize="medium")
    return 2 + len(tables_by_alpha) * (0.5 + 0.2 * n_seats), 1.7 + 0.17 * n_groups
