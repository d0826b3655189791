"""The Gymnasium adapters, in which the caller controls one seat of one market or of many."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from compete_env.envs.runner import select_market
from compete_env.envs.settings import GameSettingsGuard, check_reset_options, protect_environment_settings
from compete_env.envs.single_market import SingleMarketMixin
from compete_env.envs.vector import MarketVector
from compete_env.market.streams import derive_market_seeds


class _SeedingMixin:
    """Derives the episodes of an unseeded `reset` from Gymnasium's `np_random` and `np_random_seed`."""

    _episode_generator: np.random.Generator | None = None  # The `np_random` at the last `reset`.

    def _resolve_seed(self: Any, seed: int | None) -> int | None:
        """Return the markets' seed after Gymnasium has processed `seed`, or None to continue the stream."""
        is_new_generator = self.np_random is not self._episode_generator
        self._episode_generator = self.np_random
        if seed is not None or not is_new_generator:
            return seed
        # Gymnasium reports -1 for a generator that the caller assigned.
        return int(self.np_random.integers(2**63)) if self.np_random_seed == -1 else self.np_random_seed


@protect_environment_settings("render_mode")
class GymnasiumEnv(GameSettingsGuard, SingleMarketMixin, _SeedingMixin, gymnasium.Env):
    """One seat of one market as a Gymnasium environment. `gymnasium.make(id, ...)` returns it.

    The caller controls seat 0, and `rivals` play the other seats. `reset(seed=env.np_random_seed)` replays
    the first episode since the last seeding, even if no seed was given. A generator that you assign to
    `np_random` seeds the next episode.

    Args:
        game: An environment ID, which `gymnasium.make` supplies.
        rivals: A list with a player for each seat but seat 0, or one player for all of them. A player is a
            policy, an agent if the environment accepts agents, or a `OneOf` of either. None selects the
            environment's default rival. To control another seat, list every seat, with None for exactly that
            one.
        render_mode: "human", "ansi", "rgb_array" or None.
        **settings: The arguments of the environment, such as those of `pricing_env`.

    Attributes:
        layout: The `Layout` of an observation. `layout.split(observation)` returns its fields by name.
        state_space: The `Box` of `state()`.
    """

    metadata = SingleMarketMixin._create_metadata()

    def __init__(
        self, game: str, rivals: Any = None, render_mode: str | None = None, **settings: Any
    ) -> None:
        self._vector = _create_single_seat_vector(game, 1, rivals, 1, settings)
        self._vector.game.market.first_market_index = None  # Error messages then omit the market index.
        self._attach_game(self._vector.game, render_mode)
        self.observation_space = self._vector.single_observation_space
        self.action_space = self._vector.single_action_space
        self._protect_game_settings(self.game)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode.

        Args:
            seed: The episode's seed. If None, the episode follows from the last seed.
            options: Accepted for Gymnasium's API and for wrappers. It must not name a setting.

        Returns:
            The observation and the info. The info has the keys of `MarketVector.reset`, for this market.

        Raises:
            ValueError: If `options` names a setting.
        """
        check_reset_options(options, self.game)
        super().reset(seed=seed)
        observations = self._vector.reset_from_seed(self._resolve_seed(seed))
        if self._renderer:
            self._renderer.reset()
        return observations[0, 0], select_market(self._vector.get_reset_infos(0), 0)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Advance the market by one step, in which the rivals also act.

        Args:
            action: The seat's action. A masked action is replaced with the nearest available one.

        Returns:
            The observation, the reward, the flags `terminated` and `truncated`, and the info. The info is
            empty except in the last step, where it has the `statistics`, and any `learner_member` or
            `rival_member`.

        Raises:
            ValueError: If `action` is invalid. The environment is then unchanged.
            RuntimeError: If no episode is running.
        """
        observations, rewards = self._vector.step_markets(self._vector.validate_flat_actions(action))
        if self._renderer:
            self._renderer.record_step()
        info: dict[str, Any] = {}
        if not self.game.is_running:
            info = {"statistics": self.statistics(), **select_market(self._vector.get_member_infos(), 0)}
        terminated, truncated = self.game.get_end_flags()
        return observations[0, 0], rewards.item(), terminated, truncated, info

    def action_masks(self) -> np.ndarray:
        """Return which actions are available, in the layout of sb3-contrib's `MaskablePPO`.

        Returns:
            A boolean vector. For a `MultiDiscrete` space, it concatenates the masks of the components.

        Raises:
            TypeError: If the action space is a `Box`.
        """
        return self._vector.action_masks()[0, 0]

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """Set the attribute `name`. A setting raises AttributeError, and is not left to a wrapper.

        :meta private:
        """
        is_handled_here = hasattr(type(self), name) or name in self._protected_names
        return super().set_wrapper_attr(name, value, force=force or is_handled_here)


@protect_environment_settings("num_envs", "render_mode")
class GymnasiumVectorEnv(GameSettingsGuard, _SeedingMixin, VectorEnv):
    """One seat of many markets as a Gymnasium vector. `gymnasium.make_vec(id, num_envs, ...)` returns it.

    All episodes end together. The following step ignores its actions and resets the markets, which is
    Gymnasium's next-step autoreset. `np_random` and `np_random_seed` behave as in `GymnasiumEnv`.

    Args:
        game: An environment ID, which `gymnasium.make_vec` supplies.
        num_envs: The number of markets.
        rivals: The players of the other seats, as for `GymnasiumEnv`.
        n_threads: The maximum number of threads that step the markets, as for `vector_env`.
        **settings: The arguments of the environment, such as those of `pricing_env`.

    Attributes:
        layout: The `Layout` of an observation. `layout.split(observations)` returns the fields by name.
    """

    def __init__(
        self, game: str, num_envs: int = 1, rivals: Any = None, n_threads: int = 1, **settings: Any
    ) -> None:
        self._vector = _create_single_seat_vector(game, num_envs, rivals, n_threads, settings)
        self.game = self._vector.game
        self.num_envs = num_envs
        self.render_mode = None
        self.layout = self.game.layout
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space = self._vector.single_observation_space
        self.single_action_space = self._vector.single_action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._protect_game_settings(self.game)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode in every market.

        Args:
            seed: An integer, a list or None, as for `MarketVector.reset`. After a list, `np_random_seed` is a
                tuple with each market's seed.
            options: Gymnasium's options, of which only `reset_mask` is read.

        Returns:
            The observations, with a row for each market, and the infos of `MarketVector.reset` for this seat.

        Raises:
            ValueError: If `options["reset_mask"]` excludes a market, or `options` names a setting.
        """
        check_reset_options(options, self.game)
        reset_mask = (options or {}).get("reset_mask", True)
        if not np.all(reset_mask):
            raise ValueError(
                f"reset_mask must be all True, since the markets reset together, got {reset_mask}"
            )
        if isinstance(seed, Sequence | np.ndarray):
            observations = self._reset_from_seed_list(seed)
        else:
            super().reset(seed=seed)
            observations = self._vector.reset_from_seed(self._resolve_seed(seed))
        return observations[:, 0], self._add_info_masks(self._vector.get_reset_infos(0))

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Advance every market by one step, or reset the markets if their episodes have ended.

        Args:
            actions: An action for each market.

        Returns:
            The observations, rewards, terminations and truncations, each with a leading axis of markets, and
            the infos. The infos of an episode's last step have the `statistics`, and any `learner_member` or
            `rival_member`.

        Raises:
            ValueError: If an action is invalid. The markets are then unchanged.
        """
        infos: dict[str, Any] = {}
        if self.game.is_running:
            observations, rewards = self._vector.step_markets(self._vector.validate_flat_actions(actions))
            observations = observations[:, 0]
            rewards = rewards[:, 0]
            if not self.game.is_running:
                statistics = self._add_info_masks(self._vector.statistics())
                infos = self._add_info_masks({"statistics": statistics, **self._vector.get_member_infos()})
        else:
            self.game.require_reset("step")
            observations, infos = self.reset()
            rewards = np.zeros(self.num_envs)
        end_flags = np.array(self.game.get_end_flags()).repeat(self.num_envs).reshape(2, -1)
        return observations, rewards, end_flags[0], end_flags[1], infos

    def state(self) -> np.ndarray:
        """Return the global state for a central critic.

        Returns:
            A float32 array with a row for each market.
        """
        return self._vector.state()

    def action_masks(self) -> np.ndarray:
        """Return which actions are available.

        Returns:
            A boolean array of shape (markets, actions).

        Raises:
            TypeError: If the action space is a `Box`.
        """
        return self._vector.action_masks()[:, 0]

    def close_extras(self, **options: Any) -> None:
        """Stop the worker threads.

        :meta private:
        """
        self._vector.close()

    def _reset_from_seed_list(self, seeds: Any) -> np.ndarray:
        """Start episodes from `seeds`, update `np_random_seed`, and return the observations."""
        if len(seeds) != self.num_envs:
            raise ValueError(f"seed has {len(seeds)} values for {self.num_envs} markets")
        initial_seed = self._resolve_seed(None)
        old_seeds: Any = self.np_random_seed if initial_seed is None else initial_seed
        if not isinstance(old_seeds, tuple):
            old_seeds = derive_market_seeds(old_seeds, self.num_envs)
        new_seeds = tuple(old if new is None else new for old, new in zip(old_seeds, seeds))
        observations = self._vector.reset_from_seed(seeds if initial_seed is None else new_seeds)
        self._np_random_seed = new_seeds  # type: ignore[assignment]
        return observations

    def _add_info_masks(self, infos: dict[str, Any]) -> dict[str, Any]:
        """Return `infos` with Gymnasium's `_key` masks, which mark each key as present in every market."""
        return infos | {f"_{key}": np.ones(self.num_envs, bool) for key in infos}


def _create_single_seat_vector(
    id: str, num_envs: int, rivals: Any, n_threads: int, settings: dict[str, Any]
) -> MarketVector:
    """Create the vector in which `rivals` control all seats but one. `settings` must not set self-play."""
    if isinstance(rivals, list | tuple) and sum(rival is None for rival in rivals) > 1:
        raise ValueError(
            f"a Gymnasium environment controls one seat, but rivals={rivals!r} marks several with None: "
            "use ce.vector_env or ce.sb3_env"
        )
    if settings.pop("self_play", False):
        raise ValueError(
            "a Gymnasium environment controls one seat, got self_play=True: use ce.vector_env, "
            "ce.sb3_env(id, self_play=True) or the PettingZoo environment, or pass your policy as rivals="
        )
    return MarketVector.from_rivals(id, num_envs, rivals, n_threads, settings)
