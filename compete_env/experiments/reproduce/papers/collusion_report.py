"""The "collusion" study: Calvano et al.'s result, and its extension to learned prediction quality."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from compete_env._core.plotting import PALETTE, create_figure
from compete_env.experiments.reproduce.papers import collusion
from compete_env.experiments.reproduce.papers.collusion import IID_USERS, OUTCOMES, PERFECT, WON_USERS
from compete_env.experiments.reproduce.preset import Preset
from compete_env.experiments.reproduce.report import Report
from compete_env.experiments.reproduce.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd

_PUBLISHED_GAIN = 0.849
_PUBLISHED_DISCOUNT = 0.95
_QUALITIES = [PERFECT, IID_USERS, WON_USERS]
# Myopic firms cannot punish a deviation, so discount 0 is the control: Q-learning without collusion.
_DISCOUNTS = [_PUBLISHED_DISCOUNT, 0.0]
_REPLICATION_LABEL = "the paper's"


def run_collusion(preset: Preset, workspace: Workspace) -> Report:
    """Run the replication and the learned-quality grid of `preset` in `workspace`, and return the report."""
    import pandas as pd

    settings = preset.settings
    data = workspace.data[preset.data]
    function = partial(collusion.calvano, collusion.compute_profit_table())
    paper_runs = workspace.run_study(preset.name, function, {"replicates": settings["replicates"]})
    grid = {"quality": _QUALITIES, "discount": _DISCOUNTS, "stages": settings["stages"]}
    function = partial(collusion.learning_firms, data)
    learning_runs = workspace.run_study(
        f"{preset.name}-learning", function, grid | {"replicates": settings["learning_replicates"]}
    )
    runs = pd.concat(
        [
            learning_runs.iloc[:0],
            paper_runs.assign(quality=_REPLICATION_LABEL, discount=_PUBLISHED_DISCOUNT),
            learning_runs,
        ],
        ignore_index=True,
    )
    measurements = (
        runs.drop(columns=["replicate", "seed"]).melt(["quality", "discount"], var_name="measure").dropna()
    )
    grouped = measurements.groupby(["quality", "discount", "measure"], sort=False)["value"]
    summary = grouped.agg(mean="mean", standard_error="sem", runs="count")
    means = summary["mean"].unstack(sort=False)
    errors = summary["standard_error"].unstack(sort=False)

    figure, ((gain_ax, price_ax, unserved_ax),) = create_figure(1, 3, (4.2, 3.6))
    gain_ax.hist(paper_runs["gain"], np.linspace(0, 1, 26), color=PALETTE[0])
    gain_ax.axvline(paper_runs["gain"].mean(), color="black", label=f"mean, {paper_runs['gain'].mean():.3f}")
    gain_ax.axvline(_PUBLISHED_GAIN, color=PALETTE[1], linestyle="--", label=f"paper, {_PUBLISHED_GAIN}")
    gain_ax.set(xlabel="profit gain", ylabel="runs", title="The paper's market")
    _draw_prices(price_ax, means, errors)
    unserved = _build_unserved_table(means.loc[WON_USERS, _PUBLISHED_DISCOUNT])
    _draw_unserved(unserved_ax, unserved)
    for ax, location in ((gain_ax, "upper left"), (price_ax, "lower right"), (unserved_ax, "upper right")):
        ax.legend(frameon=False, fontsize="small", loc=location)

    means["gain_error"] = errors["gain"]
    means.index = [f"{quality}, discount {discount:g}" for quality, discount in means.index]
    price_columns = "price", "nash_price", "cartel_price", "unserved", "nash_unserved"
    profit_columns = "gain", "gain_error", "profit", "nash_profit", "cartel_profit"
    profit_title = (
        f"Profits, and their gain from Nash (0) to a cartel (1); {len(paper_runs):,} runs of the paper's"
    )
    tables = {
        profit_title: means[[*profit_columns]],
        "Prices, and the share of users who go unserved": means[[*price_columns]],
        "Who goes unserved where quality is learned from won users": unserved,
    }
    return Report(preset, figure, runs, summary.reset_index(), tables)


def _build_unserved_table(means: pd.Series) -> pd.DataFrame:
    """Tabulate the unserved fractions in `means` by outcome, and for the two most extreme classes."""
    import pandas as pd

    columns = "users", "unserved", "nash_unserved"
    rows = {name: [means[f"{column}: {name}"] for column in columns] for name in OUTCOMES}
    by_class = means.filter(like="unserved: class").sort_values()
    for name in by_class.index[[0, -1]]:
        rows[name.removeprefix("unserved: ")] = [np.nan, by_class[name], np.nan]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns)


def _draw_prices(ax: Any, means: pd.DataFrame, errors: pd.DataFrame) -> None:
    """Plot the mean prices on `ax` with two standard errors, beside the Nash and cartel prices."""
    x_positions = np.arange(len(_QUALITIES))
    reference_means = means.xs(_PUBLISHED_DISCOUNT, level=1).loc[_QUALITIES]
    ax.hlines(
        reference_means["cartel_price"], x_positions - 0.4, x_positions + 0.4, "black", "--", label="cartel"
    )
    ax.hlines(
        reference_means["nash_price"],
        x_positions - 0.4,
        x_positions + 0.4,
        "black",
        label="one-shot equilibrium",
    )
    for offset, discount, color in zip((-0.15, 0.15), _DISCOUNTS, PALETTE):
        prices = means["price"].xs(discount, level=1)[_QUALITIES]
        price_errors = errors["price"].xs(discount, level=1)[_QUALITIES]
        ax.errorbar(
            x_positions + offset,
            prices,
            2 * price_errors,
            fmt="o",
            color=color,
            label=f"discount {discount:g}",
        )
    ax.set_xticks(x_positions, [name.replace(" ", "\n", 1) for name in _QUALITIES])
    ax.set(ylabel="price (mean ± 2 standard errors)", title="Where quality comes from")
    ax.set_ylim(bottom=reference_means["nash_price"].min() - 0.08)  # margin for the legend


def _draw_unserved(ax: Any, unserved: pd.DataFrame) -> None:
    """Plot the fractions in `unserved` on `ax`, at the learned and the Nash prices for each outcome."""
    x_positions = np.arange(len(OUTCOMES))
    rows = unserved.loc[list(OUTCOMES)]
    ax.bar(x_positions - 0.2, rows["unserved"], 0.4, color=PALETTE[0], label="at the Q-learners' prices")
    ax.bar(
        x_positions + 0.2, rows["nash_unserved"], 0.4, color=PALETTE[7], label="at the one-shot equilibrium"
    )
    ax.set_xticks(x_positions, [f"{name}\n({share:.0%} of users)" for name, share in rows["users"].items()])
    ax.set(ylabel="share unserved", ylim=(0, 1.15), title="Learning from won users")
