"""The Stable-Baselines3 `VecEnv` adapter. Importing this module requires the `rl` extra."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv

from compete_env.envs.runner import select_market
from compete_env.envs.settings import GameSettingsGuard, check_reset_options, protect_environment_settings
from compete_env.envs.vector import MarketVector
from compete_env.market.streams import derive_market_seeds


@protect_environment_settings("num_envs", "render_mode")
class SB3VecEnv(GameSettingsGuard, VecEnv):
    """Many markets as a Stable-Baselines3 `VecEnv`. `sb3_env` returns it.

    Each seat that the model controls is one environment. With n such seats in each market, the one at index p
    of market m is environment `m * n + p`. All episodes end in the same step, which also resets them.

    Args:
        vector: The markets to adapt, which `sb3_env` creates.

    Attributes:
        layout: The `Layout` of an observation. `layout.split(observations)` returns the fields by name.
    """

    def __init__(self, vector: MarketVector) -> None:
        self._vector = vector
        self.render_mode = None
        self.game = vector.game
        self.layout = vector.game.layout
        super().__init__(
            num_envs=vector.num_envs * vector.n_players,
            observation_space=vector.single_observation_space,
            action_space=vector.single_action_space,
        )
        self._protect_game_settings(self.game)

    def seed(self, seed: int | None = None) -> list[int | None]:
        """Set the seed of the next `reset`.

        Args:
            seed: An integer, as for `MarketVector.reset`, or None to draw one.

        Returns:
            The seed of each environment's market.
        """
        first_seed: Any = super().seed(seed)[0]
        market_seeds = derive_market_seeds(first_seed, self._vector.num_envs)
        self._seeds = [market_seed for market_seed in market_seeds for _ in range(self._vector.n_players)]
        return self._seeds

    def set_options(self, options: list[dict[str, Any]] | dict[str, Any] | None = None) -> None:
        """Raise a ValueError if `options`, for all environments or for each, names a setting.

        :meta private:
        """
        for env_options in options if isinstance(options, list) else [options]:
            check_reset_options(env_options, self.game)

    def reset(self) -> np.ndarray:
        """Start an episode in every market.

        Returns:
            The observations, with a row for each environment. The infos are in `reset_infos`.
        """
        observations = self._vector.reset_from_seed(self._seeds[0])
        self._reset_seeds()
        seat_infos = [self._vector.get_reset_infos(seat) for seat in range(self._vector.n_players)]
        self.reset_infos = [
            select_market(infos, market_index)
            for market_index in range(self._vector.num_envs)
            for infos in seat_infos
        ]
        self._episode_returns = np.zeros(self.num_envs)
        self._episode_length = 0
        return observations.reshape(self.num_envs, -1)

    def step_async(self, actions: np.ndarray) -> None:
        """Store `actions` for `step_wait`.

        :meta private:
        """
        self._actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        """Advance every market by one step, and reset the markets if their episodes end. `step` calls it.

        Returns:
            The observations, rewards, dones and infos. In an episode's last step, each info has
            `terminal_observation`, `TimeLimit.truncated`, `episode` with the return and the length, its
            market's `statistics`, and any `learner_member` or `rival_member`.
        """
        observations, rewards = self._vector.step_markets(self._vector.validate_flat_actions(self._actions))
        observations = observations.reshape(self.num_envs, -1)
        rewards = rewards.ravel()
        self._episode_returns += rewards
        self._episode_length += 1
        is_done = not self.game.is_running
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        if is_done:
            statistics = self._vector.statistics()
            member_infos = self._vector.get_member_infos()
            for i, (info, episode_return) in enumerate(zip(infos, self._episode_returns.tolist())):
                market_index = i // self._vector.n_players
                info |= select_market(member_infos, market_index)
                info["statistics"] = select_market(statistics, market_index)
                info["terminal_observation"] = observations[i].copy()
                info["TimeLimit.truncated"] = not self.game.terminates
                info["episode"] = {"r": episode_return, "l": self._episode_length}
            observations = self.reset()
        return observations, rewards.astype(np.float32), np.full(self.num_envs, is_done), infos

    def close(self) -> None:
        """Stop the worker threads."""
        self._vector.close()

    def action_masks(self) -> np.ndarray:
        """Return which actions are available. sb3-contrib's `MaskablePPO` reads them without a wrapper.

        Returns:
            A boolean array with a row for each environment.
        """
        return self._vector.action_masks().reshape(self.num_envs, -1)

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        """Return the attribute `attr_name`, which all environments share, once for each of `indices`.

        :meta private:
        """
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        """Raise a NotImplementedError, since the markets' settings are immutable.

        :meta private:
        """
        raise NotImplementedError(
            f"cannot set {attr_name!r}: create a new sb3_env with the required settings"
        )

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        """Return the `action_masks` of each of `indices`, which is how `MaskablePPO` reads them.

        Raises:
            NotImplementedError: For any other method, since there are no separate environment objects.

        :meta private:
        """
        if method_name != "action_masks":
            raise NotImplementedError(
                f"cannot call {method_name!r}: the markets are arrays, not separate environments"
            )
        return list(self.action_masks()[list(self._get_indices(indices))])

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> Sequence[bool]:  # type: ignore[override]
        """Return True only for `Monitor`, since the infos already have each episode's return and length.

        :meta private:
        """
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]
