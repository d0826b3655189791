"""The members that the single-market PettingZoo and Gymnasium environments add to their standard APIs."""

from typing import Any

import numpy as np

from compete_env.data import Task
from compete_env.envs.rendering.renderer import RENDER_MODES, Renderer
from compete_env.envs.runner import GameRunner, select_market


class SingleMarketMixin:
    """Exposes the dimensions, statistics, state and rendering of a game with one market.

    Attributes:
        layout: The fields of an observation. `layout.split(observation)` returns them by name.
    """

    render_mode: str | None

    def _attach_game(self, game: GameRunner, render_mode: str | None) -> None:
        """Initialize the mixin for `game`, with a renderer unless `render_mode` is None."""
        self.game = game
        self.layout = game.layout
        self.render_mode = render_mode
        self.state_space = game.state_layout.create_space()
        self._renderer = None if render_mode is None else Renderer(game, render_mode)

    @staticmethod
    def _create_metadata() -> dict[str, Any]:
        return {"render_modes": list(RENDER_MODES), "render_fps": 20}

    @property
    def max_cycles(self) -> int:
        """The maximum number of rounds in an episode. A new value takes effect at the next `reset`."""
        return self.game.max_cycles

    @max_cycles.setter
    def max_cycles(self, rounds: int) -> None:
        self.game.max_cycles = rounds

    @property
    def task(self) -> Task:
        """The market's dimensions, with seat 0's `seed_size`, to pass to an agent's `reset`."""
        return self.game.market.create_task(0, self.game.rounds)

    @property
    def label_names(self) -> np.ndarray | None:
        """This episode's permutation of the labels if `permute_labels=True`, to pass to `evaluate`."""
        self.game.require_reset("label_names")
        return self.game.market.get_label_names(0)

    def statistics(self) -> dict[str, Any]:
        """Return the statistics of the current episode so far, or of the episode that has just ended.

        Returns:
            A dict with these keys. The means are NaN before the first round.

            - `rounds`: The number of completed rounds.
            - `user_quality`: The mean quality that users received. An unserved user counts at
              `outside_option`, or else at the lowest quality.
            - `served_user_quality`: The mean quality among the users that a seat served.
            - `served`: The fraction of users that a seat served.
            - `user_surplus`: The mean over all users of quality minus the price paid.
            - `market_share`: An array with the fraction of all users that each seat won.
            - `rewards`: An array with each seat's total reward.

        Raises:
            RuntimeError: If the environment has not been reset.
        """
        self.game.require_reset("statistics")
        return select_market(self.game.get_statistics(), 0)

    def state(self) -> np.ndarray:
        """Return the global state for a central critic. It includes the next user's target or preferences.

        Returns:
            A float32 vector in `state_space`. `env.game.state_layout.split(state)` returns its fields by
            name.

        Raises:
            RuntimeError: If the environment has not been reset.
        """
        self.game.require_reset("state")
        return self.game.get_state()[0]

    def render(self, mode: str | None = None) -> Any:
        """Render the current episode so far.

        The text has each seat's total reward, its market share, and the class on which it most exceeds the
        mean of all seats. The image plots the recent share, the cumulative reward, and the price, entry rate,
        quality or clicks of the first eight seats. Its heat map shows which seat served each class of users.
        With `render_mode="human"`, each step prints the text.

        Args:
            mode: "human", "ansi" or "rgb_array". The default is the environment's `render_mode`.

        Returns:
            The text for "ansi", an RGB array of shape (height, width, 3) for "rgb_array", or None for
            "human", which prints the text.

        Raises:
            RuntimeError: If the environment was created without a `render_mode`, or has not been reset.
        """
        if self._renderer is None:
            raise RuntimeError(
                f"render() requires a render_mode, got None: pass one of {RENDER_MODES} at creation"
            )
        return self._renderer.render(mode or self._renderer.mode)
