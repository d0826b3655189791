"""Renders the current episode as text or as an RGB image."""

import math
from typing import Any

import numpy as np

from compete_env._core.checks import check_option
from compete_env.agents.protocols import format_seat_name
from compete_env.envs.rendering.figure import MAX_PLOTTED_SEATS, Curves, EpisodeFigure
from compete_env.envs.runner import GameRunner

RENDER_MODES = ["human", "ansi", "rgb_array"]
_BAR_WIDTH = 30
_MAX_POINTS = 200  # For each curve. In a longer episode, a point aggregates several rounds.
_SMOOTHING_POINTS = 20
_WINS, _REWARDS, _OFFERS = range(3)


class Renderer:
    """Records the rounds of a game's first market, and renders them.

    A seat's specialization is its mean quality on each group of users, won or lost, minus the mean over
    seats. For a recommender it is its share of each user's visits, minus the mean over seats.

    Args:
        game: The game to record.
        mode: The default render mode, one of RENDER_MODES.
    """

    def __init__(self, game: GameRunner, mode: str) -> None:
        check_option("render_mode", mode, RENDER_MODES)
        self._game = game
        self.mode = mode
        self._groups = game.market.data.grouping()
        self._figure: EpisodeFigure | None = None
        self._offer_title: str | None = None
        game.round_callback = self._record_round

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_figure": None}

    def reset(self) -> None:
        """Clear the records for a new episode."""
        market = self._game.market
        n_groups = len(self._groups.names)
        self._outcome_sums = np.zeros((n_groups, market.n_agents))
        self._user_counts = np.zeros(n_groups)
        self._win_counts = np.zeros((n_groups, market.n_agents + 1))  # The last column counts unserved users.
        self._rounds_per_point = math.ceil(market.rounds / _MAX_POINTS)
        self._recorded_rounds = 0
        self._point_sums = np.zeros((3, _MAX_POINTS, min(market.n_agents, MAX_PLOTTED_SEATS)))

    def record_step(self) -> None:
        """Record the last step, whose rewards count towards its last round. In "human" mode, also render."""
        self._record_round()
        point_index = max(self._recorded_rounds - 1, 0) // self._rounds_per_point
        seat_count = self._point_sums.shape[2]
        self._point_sums[_REWARDS, point_index] += self._game.get_last_rewards()[0, :seat_count]
        if self.mode == "human":
            self.render(self.mode)

    def render(self, mode: str) -> Any:
        """Return text if `mode` is "ansi", or an RGB array if it is "rgb_array". "human" prints the text."""
        check_option("mode", mode, RENDER_MODES)
        self._game.require_reset("render")
        if mode == "human":
            print(self._format_text(), end="\n\n")
            return None
        if mode == "ansi":
            return self._format_text()
        self._figure = self._figure or EpisodeFigure(self._game, self._groups.names)
        group_shares = self._win_counts / np.maximum(self._user_counts, 1)[:, None]
        return self._figure.draw_frame(self._format_title(), self._compute_curves(), group_shares)

    def _record_round(self) -> None:
        """Record the last round, unless it has been recorded or was a free user's."""
        game, market = self._game, self._game.market
        if market.t <= self._recorded_rounds:
            return
        self._recorded_rounds = market.t
        user, winner, outcomes = market.get_last_round()
        group = self._groups.codes[user]
        self._outcome_sums[group] += outcomes
        self._user_counts[group] += 1
        self._win_counts[group, winner] += 1
        if game.offer_title != self._offer_title:  # A `Game` has posted its first prices.
            self._offer_title, self._figure = game.offer_title, None
            self._point_sums[_OFFERS] = 0
        point_sums = self._point_sums[:, (market.t - 1) // self._rounds_per_point]
        seat_count = point_sums.shape[1]
        point_sums[_WINS] += np.arange(seat_count) == winner
        point_sums[_OFFERS] += game.get_last_offers()[:seat_count]

    def _format_title(self) -> str:
        """Return the round number, and the fraction of users that were served if it is less than 1."""
        market = self._game.market
        served_count = market.state.seats["wins"][0].sum()
        suffix = f", served {served_count / market.t:.0%}" if served_count < market.t else ""
        return f"round {max(market.t, 0):,} of {market.rounds:,}{suffix}"

    def _format_text(self) -> str:
        """Return the title, and a line with each seat's reward, market share and best group."""
        mean_outcomes = self._outcome_sums / np.maximum(self._user_counts, 1)[:, None]
        specialization = mean_outcomes - mean_outcomes.mean(axis=1, keepdims=True)
        statistics = self._game.get_statistics()
        shares = statistics["market_share"][0]
        name_width = len(format_seat_name(len(shares) - 1))
        lines = [self._format_title()]
        for seat, (share, reward) in enumerate(zip(shares, statistics["rewards"][0])):
            best_group = self._groups.names[specialization[:, seat].argmax()]
            advantage = specialization[:, seat].max()
            suffix = f"  best on {best_group!r} ({advantage:+.2f})" if advantage > 0 else ""
            name = format_seat_name(seat)
            bar = "#" * round(_BAR_WIDTH * share)
            lines.append(
                f"{name:{name_width}} reward {reward:z7.1f} {bar:.<{_BAR_WIDTH}} {share:6.1%}{suffix}"
            )
        return "\n".join(lines)

    def _compute_curves(self) -> Curves:
        """Return the time series of the recorded rounds."""
        step = self._rounds_per_point
        boundaries = np.minimum(np.arange(0, self._recorded_rounds + step, step), self._recorded_rounds)
        point_count = len(boundaries) - 1
        sums = self._point_sums[:, :point_count]
        cumulative_sums = np.pad(sums.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
        window_starts = np.maximum(np.arange(1, point_count + 1) - _SMOOTHING_POINTS, 0)
        window_lengths = boundaries[1:] - boundaries[window_starts]
        moving_means = (cumulative_sums[:, 1:] - cumulative_sums[:, window_starts]) / window_lengths[:, None]
        return Curves(
            rounds=boundaries[1:],
            shares=moving_means[_WINS],
            rewards=cumulative_sums[_REWARDS, 1:],
            offers=moving_means[_OFFERS],
            raw_offers=sums[_OFFERS] / np.diff(boundaries)[:, None],
        )
