"""The result of a tournament, as tables, text and a heat map."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from compete_env._core.plotting import draw_heat_map, format_table, get_or_create_axes, rotate_x_labels

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CONFIDENCE_LEVEL = 0.95
_MAX_ANNOTATED_AGENTS = 12


@dataclass(frozen=True, eq=False, repr=False)
class Standings:
    """The result of `tournament`: a ranking, the results of each pair, and the games.

    `print(standings)` shows the ranking and the matrix of pairwise results. The tables other than `games` are
    sorted by rank.

    The games of one replicate are averaged into one observation, and intervals are 95% Student's t intervals
    over those observations. They are NaN for a single replicate, and are not corrected for multiple
    comparisons.

    Attributes:
        title: A one-line description of the data and the settings.
        games: A table with one row for each agent of each game. Its columns are `agent`, `rival`,
            `replicate`, `seed`, `seat`, the agent's `share`, the game's `user_quality`, the agent's
            `population_quality`, and the fraction of users `served`. An environment that ranks by reward
            adds the agent's `reward`. Under `task="generation"` there is no `population_quality`.
    """

    title: str
    games: pd.DataFrame

    @property
    def measure(self) -> str:
        """The measure that ranks the agents. It is "reward" if `games` has one, and otherwise "share"."""
        return "reward" if "reward" in self.games else "share"

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """A table with one row for each agent, indexed by name.

        Its columns are `rank`, the mean of `measure`, the bounds `low` and `high` of that mean's interval,
        and the means of the other measures in `games`. It has `served` only if some user was unserved. Tied
        agents have the same rank.
        """
        table = self._summarize_games(["agent"]).sort_values(self.measure, ascending=False, kind="stable")
        ranks = table[self.measure].round(12).rank(ascending=False, method="min")
        table.insert(0, "rank", ranks.astype(int))
        return table

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """A table with the columns of `ranking` except `rank`, indexed by `agent` and `rival`."""
        ordered_pairs = list(itertools.permutations(self.ranking.index, 2))
        return self._summarize_games(["agent", "rival"]).loc[ordered_pairs]

    @property
    def shares(self) -> pd.DataFrame:
        """The mean market share of each agent (row) against each rival (column). The diagonal is NaN."""
        return self._build_matrix("share")

    @property
    def user_quality(self) -> pd.DataFrame:
        """The users' mean quality in the games of each agent (row) against each rival (column)."""
        return self._build_matrix("user_quality")

    def plot(self, ax: Axes | None = None) -> Figure:
        """Draw a heat map of `measure` for each agent against each rival.

        With up to 12 agents, each cell shows its mean and the half-width of its interval.

        Args:
            ax: The axes to draw on. By default a new figure is created.

        Returns:
            The Matplotlib figure that contains the heat map.
        """
        means = self._build_matrix(self.measure).to_numpy()
        half_widths = self._compute_half_widths()
        center, label = (0.5, "share of users") if self.measure == "share" else (0.0, "reward")
        names = self.ranking.index
        is_new_figure = ax is None
        figure, ax = get_or_create_axes(ax)
        if is_new_figure:
            side_inches = 0.7 * min(len(names), _MAX_ANNOTATED_AGENTS) + 0.06 * max(map(len, names))
            figure.set_size_inches(side_inches + 3, side_inches + 1.3)
        max_deviation = np.nanmax(np.abs(means - center))
        draw_heat_map(ax, means, names, names, label=f"the agent's {label}", centre=center)
        if len(names) <= _MAX_ANNOTATED_AGENTS:
            for row, column in itertools.permutations(range(len(names)), 2):
                mean = means[row, column]
                half_width = half_widths[row, column]
                text = f"{mean:.3f}" if np.isnan(half_width) else f"{mean:.3f}\n±{half_width:.3f}"
                color = "white" if abs(mean - center) > 0.6 * max_deviation else "black"
                ax.text(column, row, text, ha="center", va="center", color=color, size=9)
        title = "Head-to-head market share" if self.measure == "share" else "Head-to-head reward"
        ax.set(xlabel="rival", ylabel="agent", title=title, facecolor="0.85")
        rotate_x_labels(ax)
        return figure

    def __repr__(self) -> str:
        return f"<Standings: {', '.join(self.ranking.index)}; {self.title}>"

    def __str__(self) -> str:
        return f"Tournament on {self.title}\n\n{self._format_ranking()}\n\n{self._format_matrix()}"

    def _format_ranking(self) -> str:
        """Return `ranking` as a text table."""
        quality_headers = [name.replace("_", " ") for name in self.ranking.columns[4:]]
        rows = [["", "rank", self.measure, "95% interval", *quality_headers]]
        for name, rank, mean, low, high, *qualities in self.ranking.itertuples():
            interval = "-" if np.isnan(low) else f"{low:.3f} to {high:.3f}"
            rows.append([name, str(rank), f"{mean:.3f}", interval, *(f"{value:.3f}" for value in qualities)])
        return format_table(rows)

    def _format_matrix(self) -> str:
        """Return the agent-by-rival matrix of `measure`, with half-widths, as a text table."""
        names = self.ranking.index
        matrix = self._build_matrix(self.measure).to_numpy()
        rows = [[f"{self.measure} against", *names]]
        for name, means, half_widths in zip(names, matrix, self._compute_half_widths()):
            cells = [f"{mean:.3f} ±{half_width:.3f}" for mean, half_width in zip(means, half_widths)]
            rows.append([name, *(cell.removesuffix(" ±nan").replace("nan", "-") for cell in cells)])
        return format_table(rows)

    def _summarize_games(self, keys: list[str]) -> pd.DataFrame:
        """Return the mean measures of `games` grouped by `keys`, with the interval of `measure`."""
        from scipy import stats

        names = dict.fromkeys([self.measure, "share", "user_quality", "population_quality"])
        measures = [name for name in names if name in self.games]
        if self.games["served"].min() < 1:
            measures.append("served")
        replicate_means = self.games.groupby([*keys, "replicate"], sort=False)[measures].mean()
        groups = replicate_means.groupby(level=keys, sort=False)
        table = groups.mean()
        samples = groups[self.measure]
        half_width = samples.sem() * stats.t.ppf((1 + _CONFIDENCE_LEVEL) / 2, samples.count() - 1)
        table.insert(1, "low", table[self.measure] - half_width)
        table.insert(2, "high", table[self.measure] + half_width)
        return table

    def _build_matrix(self, column: str) -> pd.DataFrame:
        """Return `column` of `pairs` as an agent-by-rival matrix."""
        names = self.ranking.index
        return self.pairs[column].unstack().reindex(index=names, columns=names.rename("rival"))

    def _compute_half_widths(self) -> np.ndarray:
        """Return the agent-by-rival matrix of confidence interval half-widths."""
        return (self._build_matrix("high") - self._build_matrix(self.measure)).to_numpy()
