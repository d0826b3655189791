"""Evaluation of every lineup of a set of policies on the same episodes."""

import itertools
import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from compete_env._core.checks import check_memory
from compete_env._core.progress import show_progress
from compete_env._core.statistics import differ_significantly
from compete_env.envs.episodes import play_episodes
from compete_env.envs.game import GameError
from compete_env.envs.games.core.checked_runner import CheckedGameRunner
from compete_env.envs.runner import GameRunner
from compete_env.experiments.tournament import check_entrants

MAX_LINEUPS = 5000
USER_METRICS = "user_quality", "served", "user_surplus"
_MAX_ROTATED_SEATS = 8


class LineupResults(NamedTuple):
    """By lineup: the policy index by seat, the returns by seat and episode, and the `USER_METRICS`."""

    lineups: np.ndarray
    returns: np.ndarray
    user_metrics: np.ndarray


@dataclass(frozen=True, eq=False)
class LineupEvaluator:
    """Plays lineups in `game` on the episodes of `episode_keys`, with a progress bar if `progress`."""

    game: GameRunner
    episode_keys: np.ndarray
    progress: bool

    def evaluate_lineups(self, policies: dict[str, Any], known: LineupResults | None = None) -> LineupResults:
        """Return the results of all lineups of `policies`, playing only those that are not in `known`.

        Raises:
            TypeError: If a policy cannot play the game.
            ValueError: If there are more than `MAX_LINEUPS` lineups, or a policy of `known` has changed.
            GameError: If the returns contradict the game's `is_symmetric`.
        """
        lineups = self._list_lineups(len(policies))
        check_entrants(policies, partial(self.game.check_player, 0))
        results = {tuple(lineup): result for lineup, *result in zip(*known or ())}
        new_lineups = [lineup for lineup in lineups if lineup not in results]
        names = list(policies)
        for lineup, (returns, _) in results.items():
            if len(set(lineup)) == 1:
                self._check_replay([names[index] for index in lineup], policies, returns)
        with show_progress("Payoffs", self.progress) as report_progress:
            for count, lineup in enumerate(new_lineups, 1):
                results[lineup] = self._play_lineup([names[index] for index in lineup], policies)
                report_progress(count, len(new_lineups))
        returns, user_metrics = zip(*(results[lineup] for lineup in lineups))
        return LineupResults(np.array(lineups), np.array(returns), np.array(user_metrics))

    def _list_lineups(self, n_policies: int) -> list[tuple[int, ...]]:
        """Return the multisets of policy indices in a symmetric game, and otherwise all orderings."""
        is_symmetric = self.game.is_symmetric
        n_seats = self.game.market.n_agents
        n_lineups = math.comb(n_policies + n_seats - 1, n_seats) if is_symmetric else n_policies**n_seats
        if n_lineups > MAX_LINEUPS:
            count_text = f"{n_lineups:,}" if n_lineups < 1e15 else "over 1e15"
            raise ValueError(
                f"{n_policies} policies with n_agents={n_seats} give {count_text} lineups, "
                f"expected at most {MAX_LINEUPS:,}"
            )
        check_memory("the returns", 8 * n_lineups * n_seats * len(self.episode_keys))
        if is_symmetric:
            return list(itertools.combinations_with_replacement(range(n_policies), n_seats))
        return list(itertools.product(range(n_policies), repeat=n_seats))

    def _play_lineup(self, names: list[str], policies: dict[str, Any]) -> list[np.ndarray]:
        """Return the returns by seat and episode, and the user metrics, of the lineup `names`."""
        orders = _list_seat_rotations(names) if self.game.is_symmetric else [np.arange(len(names))]
        returns = np.zeros((len(orders), len(names), len(self.episode_keys)))
        user_metrics = np.zeros(len(USER_METRICS))
        for order, order_returns in zip(orders, returns):
            statistics = play_episodes(
                self.game, [policies[names[seat]] for seat in order], self.episode_keys
            )
            order_returns[order] = statistics["rewards"].T
            user_metrics += [statistics[name].mean() / len(orders) for name in USER_METRICS]
        if self.game.is_symmetric and isinstance(self.game, CheckedGameRunner):
            self._check_symmetry(names, returns)
        return [returns.mean(0), user_metrics]

    def _check_replay(self, names: list[str], policies: dict[str, Any], known_returns: np.ndarray) -> None:
        """Raise a ValueError unless the lineup `names`, of one policy, still has `known_returns`."""
        returns, _ = self._play_lineup(names, policies)
        if not np.allclose(returns, known_returns):
            raise ValueError(
                f"the policy {names[0]!r} no longer has the returns in the table, so it has changed or draws "
                "unseeded random numbers: give the table a copy of a policy that you go on training"
            )

    def _check_symmetry(self, names: list[str], returns: np.ndarray) -> None:
        """Raise a GameError if a policy's `returns`, by rotation, index and episode, depend on its seat."""
        reference_returns = returns[0, [names.index(name) for name in names]]
        for rotation, index in np.argwhere(differ_significantly(returns, reference_returns)):
            raise GameError(
                f"{self.game.id} has is_symmetric=True, but in the lineup {names} the mean return of "
                f"{names[index]} is {reference_returns[index].mean():.4g} in one seat and "
                f"{returns[rotation, index].mean():.4g} in another: set is_symmetric=False"
            )


def _list_seat_rotations(names: list[str]) -> list[np.ndarray]:
    """Return the cyclic seat orders for a lineup with these policy `names`.

    Averaging over them cancels the noise of each seat's random stream, so equivalent policies tie exactly.
    """
    order = np.argsort(names, kind="stable")
    should_rotate = len(set(names)) > 1 and len(names) <= _MAX_ROTATED_SEATS
    n_rotations = len(names) if should_rotate else 1
    return [np.roll(order, shift) for shift in range(n_rotations)]
