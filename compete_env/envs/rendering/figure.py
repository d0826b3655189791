"""The Matplotlib figure that the "rgb_array" render mode draws."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from compete_env._core.plotting import PALETTE, create_figure, draw_heat_map
from compete_env.agents.protocols import format_seat_name
from compete_env.envs.runner import GameRunner

MAX_PLOTTED_SEATS = len(PALETTE)
_SCATTER_STYLE: dict[str, Any] = {"linestyle": "", "marker": ".", "alpha": 0.3, "markeredgewidth": 0}


class Curves(NamedTuple):
    """The time series of an episode. All but `rounds` have shape (points, seats).

    Attributes:
        rounds: The number of completed rounds at each point.
        shares: The moving average of wins.
        rewards: The cumulative reward.
        offers: The moving average of offers.
        raw_offers: The mean offer within each point.
    """

    rounds: np.ndarray
    shares: np.ndarray
    rewards: np.ndarray
    offers: np.ndarray
    raw_offers: np.ndarray


class EpisodeFigure:
    """Draws frames by blitting onto a cached background, which is redrawn when the axis limits change.

    Args:
        game: The game to draw.
        group_names: The labels of the heat map's columns.
    """

    def __init__(self, game: GameRunner, group_names: Sequence[Any]) -> None:
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        figure, ((share_axes, reward_axes), (offer_axes, heat_map_axes)) = create_figure(2, 2, size=(4, 2.6))
        figure.set_dpi(100)
        self._game = game
        self._canvas = FigureCanvasAgg(figure)
        self._curve_axes = (share_axes, reward_axes, offer_axes)
        colors = PALETTE[: game.market.n_agents]
        self._lines = [
            [axes.plot([], color=color, animated=True)[0] for color in colors] for axes in self._curve_axes
        ]
        self._scatter_lines = []
        if game.has_offer_scatter:
            self._scatter_lines = [
                offer_axes.plot([], color=color, animated=True, **_SCATTER_STYLE)[0] for color in colors
            ]
        titles = "Share of recent users", "Cumulative reward", game.offer_title
        for axes, title in zip(self._curve_axes, titles):
            axes.set_title(title, size=11)
            axes.set_xlabel("round")
            axes.spines[["top", "right"]].set_visible(False)
        names = [format_seat_name(seat) for seat in range(len(colors))]
        figure.legend(
            self._lines[0], names, loc="outside lower center", ncols=len(names), frameon=False, fontsize=8
        )
        self._heat_map = self._create_heat_map(heat_map_axes, group_names)
        self._title = figure.suptitle("round", animated=True)
        self._limits: Any = None
        self._canvas.draw()
        figure.set_layout_engine("none")  # The axes must not move between frames.

    def draw_frame(self, title: str, curves: Curves, group_shares: np.ndarray) -> np.ndarray:
        """Draw one frame.

        Args:
            title: The figure's title.
            curves: The time series to plot.
            group_shares: The fraction of each group that each seat served, with a last column for no seat.

        Returns:
            An RGB image of shape (height, width, 3).
        """
        offers = curves.raw_offers if self._scatter_lines else curves.offers
        y_limits = [(0, 1), _compute_axis_limits(curves.rewards, 8), _compute_axis_limits(offers, 1)]
        self._restore_background(self._game.market.rounds, y_limits)
        series = (curves.shares, curves.rewards, curves.offers, curves.raw_offers)
        for lines, values in zip([*self._lines, self._scatter_lines], series):
            for line, seat_values in zip(lines, values.T):
                line.set_data(curves.rounds, seat_values)
                self._canvas.figure.draw_artist(line)
        self._heat_map.set_data(group_shares.T)
        self._title.set_text(title)
        for artist in (self._heat_map, self._title):
            self._canvas.figure.draw_artist(artist)
        return np.asarray(self._canvas.buffer_rgba())[..., :3].copy()

    def _create_heat_map(self, axes: Any, group_names: Sequence[Any]) -> Any:
        """Draw an empty heat map of seats by `group_names` on `axes`, and return its image."""
        market = self._game.market
        row_names = [*map(format_seat_name, range(market.n_agents)), "nobody"]
        draw_heat_map(axes, np.zeros((len(row_names), len(group_names))), row_names, group_names, label=None)
        image = axes.images[0]
        image.set(cmap="Greens", clim=(0, 1), animated=True)
        self._canvas.figure.colorbar(image, ax=axes, label="share")
        axes.set_title("Who serves whom", size=11)
        axes.set(xlabel=self._game.get_group_axis_label())
        has_long_names = any(len(str(name)) > 1 for name in group_names)
        axes.tick_params("x", labelsize=8, labelrotation=90 if has_long_names else 0)
        return image

    def _restore_background(self, rounds: int, y_limits: Sequence[tuple[float, float]]) -> None:
        """Restore the cached background, after redrawing it if `rounds` or `y_limits` changed."""
        if (rounds, y_limits) != self._limits:
            self._limits = (rounds, y_limits)
            for axes, (low, high) in zip(self._curve_axes, y_limits):
                margin = 0.04 * (high - low)
                axes.set(xlim=(0, rounds), ylim=(low - margin, high + margin))
            self._title.set_text("")
            self._canvas.draw()
            self._background = self._canvas.copy_from_bbox(self._canvas.figure.bbox)
        self._canvas.restore_region(self._background)


def _compute_axis_limits(values: np.ndarray, min_extent: float) -> tuple[float, float]:
    """Return limits that include 0 and `values`. A nonzero limit is at least `min_extent` from 0."""
    # Rounding up to a power of two makes the limits, and so the background, change rarely.
    negative_extent, positive_extent = (
        max(2 ** np.ceil(np.log2(extent)), min_extent) if extent > 0 else 0
        for extent in (-values.min(initial=0), values.max(initial=0))
    )
    if not (negative_extent or positive_extent):
        return 0, min_extent
    return -negative_extent, positive_extent
