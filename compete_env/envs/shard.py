"""The contiguous range of a vector's markets that one thread steps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from compete_env.envs.runner import GameRunner
from compete_env.market.context import create_learners


class Shard:
    """A range of markets with their learning rivals. Its methods write to the arrays that they receive.

    Args:
        game: A game that no other shard uses.
        learners: The templates of the learning rivals, by seat index.
        player_index: The index on the axis of seats that selects those which the caller controls.
        market_slice: The indices of these markets in the vector.
    """

    def __init__(
        self, game: GameRunner, learners: dict[int, Any], player_index: Any, market_slice: slice
    ) -> None:
        self.game = game
        self._player_index = player_index
        self._market_slice = market_slice
        templates = {seat: game.market.prepare_template(template) for seat, template in learners.items()}
        self._learners = create_learners(game.market, templates)
        game.market.first_market_index = market_slice.start

    def call_on_slices(self, method: Callable[..., None], arrays: tuple[np.ndarray, ...]) -> None:
        """Call `method`, which is `reset` or `step`, on this shard's rows of the vector's `arrays`."""
        method(self, *[array[self._market_slice] for array in arrays])

    def reset(self, keys: np.ndarray, actions: np.ndarray, observations: np.ndarray) -> None:
        """Start an episode for each of `keys`, and write `observations` and the learners' first `actions`."""
        self.game.reset(keys)
        self._learners.reset()
        self.game.observe(observations)
        self._learners.predict(self.game.market.state.query, actions)

    def step(self, actions: np.ndarray, observations: np.ndarray, rewards: np.ndarray) -> None:
        """Step with `actions`, and write `observations`, `rewards` and the learners' next `actions`."""
        game = self.game
        round_index = game.market.t
        rewards[:] = game.step(actions)[:, self._player_index]
        game.observe(observations)
        if game.market.t != round_index:  # A seed step runs no round, so it has no feedback.
            self._learners.update(game.market.round_feedback)
            if game.is_running:
                self._learners.predict(game.market.state.query, actions)
