"""The vector environment: many markets of one game, as NumPy arrays. The RL frameworks' vectors adapt it."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Space

from compete_env._core.checks import check_int, check_memory
from compete_env.agents.protocols import format_seat_name
from compete_env.envs.game import GameError
from compete_env.envs.games import create_game
from compete_env.envs.players.policy_runner import (
    PolicyRunner,
    format_expected_actions,
    is_action_array,
    is_observing_policy,
    is_policy_player,
)
from compete_env.envs.runner import GameRunner, draw_member_table
from compete_env.envs.settings import GameSettingsGuard, check_reset_options, protect_environment_settings
from compete_env.envs.shard import Shard
from compete_env.envs.thread_pool import ThreadPool
from compete_env.market.streams import get_reset_keys
from compete_env.market.values import OneOf

_OVERHEAD_BYTES_PER_MARKET = 1000


def vector_env(
    id: str, num_envs: int, *, n_threads: int = 1, rivals: Any = None, **settings: Any
) -> "MarketVector":
    """Create many independent markets that step together as NumPy arrays, without any RL framework.

    Args:
        id: An environment ID, such as "compete_env/Pricing-v0", or the result of `register_game`.
        num_envs: The number of markets.
        n_threads: The maximum number of threads that step the markets, which is limited to the number of
            cores. Results do not depend on it. Threads are faster from about 500 markets for each, if the
            learners and rules run in compiled code. They stay busy for a third of a millisecond after each
            step, and end with `close()` or with the vector.
        rivals: The players of the seats that the caller does not control. If None, the caller controls every
            seat. One player takes every seat but seat 0. A list has a player for each seat but seat 0, or
            else an entry for every seat, with None for those that the caller controls. A list also sets
            `n_agents`. A player is a policy, an agent if the environment accepts agents, or a `OneOf` of
            either.
        **settings: The arguments of the environment, such as those of `pricing_env`. A vector does not
            render, and takes `max_cycles` instead of Gymnasium's `max_episode_steps`.

    Returns:
        A `MarketVector`, whose arrays have shape (markets, controlled seats, ...).

    Raises:
        TypeError: If a setting is unknown, or a rival cannot play this environment.
        ValueError: If `id` is unknown, a value is invalid, or the length of `rivals` contradicts `n_agents`.

    Example:
        >>> import compete_env as ce
        >>> import numpy as np
        >>> envs = ce.vector_env("compete_env/Pricing-v0", 16)
        >>> observations, infos = envs.reset(seed=0)
        >>> observations, rewards, terminations, truncations, infos = envs.step(np.full((16, 2), 5))
        >>> observations.shape, rewards.shape
        ((16, 2, 8), (16, 2))
    """
    if rivals is None:
        return MarketVector(create_game(id, settings), num_envs, [], n_threads)
    return MarketVector.from_rivals(id, num_envs, rivals, n_threads, settings)


@protect_environment_settings("num_envs", "n_agents")
class MarketVector(GameSettingsGuard):
    """Many markets of one game that step together. `vector_env` returns it.

    The players are the seats that the caller controls. Observations, actions, rewards and end flags are
    arrays of shape (markets, players, ...). All markets end their episodes in the same step, which also
    resets them.

    Args:
        game: The game to step, which `vector_env` creates. It is cloned for each thread.
        num_envs: The number of markets.
        rivals: An agent, a policy or None for each of the last seats. The caller controls the other seats,
            and those with None.
        n_threads: The maximum number of threads, each of which steps a part of the markets.

    Attributes:
        num_envs: The number of markets.
        n_agents: The number of seats in each market.
        n_players: The number of seats that the caller controls in each market.
        player_seats: The indices of those seats, in the order of the arrays' axis of players.
        has_action_masks: Whether the game defines action masks. If not, `action_masks()` is all True.
        layout: The `Layout` of an observation. `layout.split(observations)` returns the fields by name.
        state_layout: The `Layout` of a row of `state()`.
    """

    def __init__(self, game: GameRunner, num_envs: int, rivals: list[Any], n_threads: int = 1) -> None:
        self.num_envs = check_int("num_envs", num_envs, 1)
        self.n_agents = game.market.n_agents
        first_rival = self.n_agents - len(rivals)
        self._rivals = {seat: rival for seat, rival in enumerate(rivals, first_rival) if rival is not None}
        self.player_seats = tuple(seat for seat in range(self.n_agents) if seat not in self._rivals)
        self.n_players = len(self.player_seats)
        is_prefix = self.player_seats == tuple(range(self.n_players))  # A slice is faster than an array.
        self._player_index = slice(self.n_players) if is_prefix else np.array(self.player_seats)
        self._policies = {}
        learners = {}
        for seat, rival in self._rivals.items():
            game.check_player(seat, rival)
            if is_policy_player(rival):
                self._policies[seat] = rival
            else:
                learners[seat] = rival

        observing_rivals = [seat for seat, policy in self._policies.items() if is_observing_policy(policy)]
        observed_seats = [*self.player_seats, *observing_rivals]
        self._rival_observation_indices = {
            seat: index for index, seat in enumerate(observing_rivals, self.n_players)
        }
        self._observation_shape = (num_envs, len(observed_seats), game.layout.size)
        bytes_per_market = 4 * len(observed_seats) * game.layout.size + _OVERHEAD_BYTES_PER_MARKET
        check_memory(f"{num_envs:,} markets", num_envs * bytes_per_market)
        game.market.check_size(num_envs, game.rounds)

        shard_count = min(check_int("n_threads", n_threads, 1), num_envs, os.cpu_count() or 1)
        boundaries = [num_envs * i // shard_count for i in range(shard_count + 1)]
        self._shards = [
            Shard(
                game.clone(np.array(observed_seats, np.int64)),
                learners,
                self._player_index,
                slice(start, stop),
            )
            for start, stop in pairwise(boundaries)
        ]
        self._thread_pool = ThreadPool()
        self._keys = np.empty(0, np.int64)
        self.game = self._shards[0].game
        self.has_action_masks = game.has_action_masks
        self.layout = game.layout
        self.state_layout = game.state_layout
        shape = (self.num_envs, self.n_players, game.action_width)
        self._action_shapes = [shape] if game.action_width > 1 else [shape[:2], shape]
        self._protect_game_settings(game)

    @classmethod
    def from_rivals(
        cls, id: str, num_envs: int, rivals: Any, n_threads: int, settings: dict[str, Any]
    ) -> Self:
        """Create a vector in which the caller controls seat 0, or the seats that `rivals` marks with None.

        Args:
            id: An environment id.
            num_envs: The number of markets.
            rivals: A list with a player for each seat but seat 0, one player for all of them, or None for
                the default; or a list with a player or None for every seat.
            n_threads: The maximum number of threads.
            settings: The arguments of the PettingZoo environment with the same id.

        Raises:
            ValueError: If `rivals` is a list whose length does not match `n_agents`.

        :meta private:
        """
        if not isinstance(rivals, list | tuple):
            game = create_game(id, settings)
            rival = game.create_default_rival() if rivals is None else rivals
            return cls(game, num_envs, [rival] * (game.market.n_agents - 1), n_threads)
        lists_all_seats = any(rival is None for rival in rivals)
        n_agents = len(rivals) if lists_all_seats else len(rivals) + 1
        settings = {"n_agents": n_agents} | settings
        if settings["n_agents"] != n_agents:
            raise ValueError(
                f"n_agents={settings['n_agents']} does not match len(rivals)={len(rivals)}: "
                f"expected n_agents={n_agents}, since rivals lists every seat if it contains None, and "
                "otherwise every seat but seat 0"
            )
        return cls(create_game(id, settings), num_envs, list(rivals), n_threads)

    @cached_property
    def single_observation_space(self) -> Box:
        """The observation space of one seat."""
        return self.layout.create_space()

    @cached_property
    def single_action_space(self) -> Space:
        """The action space of one seat."""
        return self.game.create_action_space()

    @cached_property
    def state_space(self) -> Box:
        """The state space of one market."""
        return self.state_layout.create_space()

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode in every market.

        Args:
            seed: An integer, or a list with a seed for each market. With a list, market i plays exactly as a
                single environment with `seed[i]`. An integer is the seed of market 0, and the seeds of the
                other markets are hashes of it, so the vectors of any two integers are independent. With None,
                alone or in a list, a market continues its own sequence of episodes.
            options: Accepted for Gymnasium's API. It must not name a setting.

        Returns:
            The observations, of shape (markets, players, size), and a dict of infos with those of these keys
            that apply.

            - `seed_X` and `seed_y`: In the prediction environment, the seed sets by market and player.
            - `learner_member` and `rival_member`: If a learner or a rival is a `OneOf`, the index of the
              member that was drawn, by market and seat. It is -1 for a seat without a `OneOf`.

        Raises:
            ValueError: If `options` names a setting, or `seed` is a list whose length is not `num_envs`.
        """
        check_reset_options(options, self.game)
        observations = self.reset_from_seed(seed)
        seat_infos = [self._get_seat_infos(seat) for seat in self.player_seats]
        infos = {key: _stack_seats([info[key] for info in seat_infos]) for key in seat_infos[0]}
        return observations, infos | self.get_member_infos()

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Advance every market by one step, and reset the markets if their episodes end.

        Args:
            actions: An array of shape (markets, players), with a last axis if an action has several values. A
                masked action is replaced with the nearest available one.

        Returns:
            The observations, rewards, terminations, truncations and infos. The infos are empty except in an
            episode's last step. That step returns the next episode's first observations, and its infos have
            those of `reset` and these keys of the finished episode.

            - `final_obs`: The final observations.
            - `final_state`: The final `state()`.
            - `statistics`: The final `statistics()`.
            - `final_info`: A dict with its `learner_member` and `rival_member`, if it has either.

        Raises:
            ValueError: If an action is invalid. The message names its market and seat, and the markets are
                unchanged.
            RuntimeError: If the vector has not been reset.
        """
        observations, rewards = self.step_markets(self._validate_actions(actions))
        terminations = np.zeros(rewards.shape, bool)
        truncations = np.zeros(rewards.shape, bool)
        if self.game.is_running:
            return observations, rewards, terminations, truncations, {}
        terminations[:], truncations[:] = self.game.get_end_flags()
        final_infos: dict[str, Any] = {
            "final_obs": observations,
            "final_state": self.state(),
            "statistics": self.statistics(),
        }
        if member_infos := self.get_member_infos():
            final_infos["final_info"] = member_infos
        observations, reset_infos = self.reset()
        return observations, rewards, terminations, truncations, final_infos | reset_infos

    def state(self) -> np.ndarray:
        """Return the global state for a central critic. It includes the next user's target or preferences.

        Returns:
            A float32 array with a row for each market. `state_layout.split` returns its fields by name.
        """
        self.game.require_reset("state")
        return _concatenate_arrays([shard.game.get_state() for shard in self._shards])

    def action_masks(self) -> np.ndarray:
        """Return which actions are available. A player whose action is ignored has only action 0.

        Returns:
            A new boolean array of shape (markets, players, actions). For a `MultiDiscrete` space, the last
            axis concatenates the masks of the components.

        Raises:
            TypeError: If the action space is a `Box`.
        """
        self.game.require_reset("action_masks")
        masks = [shard.game.get_action_masks()[:, self._player_index] for shard in self._shards]
        return _concatenate_arrays(masks)

    def statistics(self) -> dict[str, np.ndarray]:
        """Return the statistics of the current episodes so far.

        Returns:
            A dict with the keys of `MarketEnv.statistics`. Each value has a leading axis of markets, and
            `market_share` and `rewards` have a column for every seat, including the rivals.
        """
        self.game.require_reset("statistics")
        return concatenate_by_key([shard.game.get_statistics() for shard in self._shards])

    def close(self) -> None:
        """Stop the worker threads. A later step restarts them."""
        self._thread_pool.close()

    def reset_from_seed(self, seed: Any) -> np.ndarray:
        """Start new episodes from `seed`, as `reset` does, and return only the players' observations.

        :meta private:
        """
        return self.reset_from_keys(get_reset_keys(seed, self._keys, self.num_envs))

    def reset_from_keys(self, keys: np.ndarray) -> np.ndarray:
        """Start an episode for each random key in `keys`, and return the players' observations.

        :meta private:
        """
        self._keys = keys
        self._actions = np.zeros((self.num_envs, self.n_agents, self.game.action_width))
        observations = np.empty(self._observation_shape, np.float32)
        try:
            self._run_shards(Shard.reset, keys, self._actions, observations)
            self._policy_runners = [
                PolicyRunner(self.game, seat, policy, keys) for seat, policy in self._policies.items()
            ]
            self._compute_policy_actions(observations)
        except BaseException:
            self.game.abort_episode()
            raise
        self._policy_runners = [runner for runner in self._policy_runners if not runner.is_constant]
        return self._select_player_observations(observations)

    def step_markets(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Advance every market by one step, without resetting at the end of the episode.

        Args:
            actions: The players' actions, in any shape with the correct size.

        Returns:
            The players' observations and rewards.

        :meta private:
        """
        game = self.game
        if not game.is_running:
            game.require_running()
        self._actions[:, self._player_index] = actions.reshape(
            self.num_envs, self.n_players, game.action_width
        )
        observations = np.empty(self._observation_shape, np.float32)
        rewards = np.empty((self.num_envs, self.n_players))
        is_sharded = len(self._shards) > 1
        if is_sharded:  # An invalid action must be rejected before any shard steps.
            game.check_actions(self._actions)
        step_index = game.step_index
        try:
            self._run_shards(Shard.step, self._actions, observations, rewards)
            if is_sharded:
                self._check_shards_in_step()
            if game.is_running:
                self._compute_policy_actions(observations)
        except BaseException:
            if game.step_index != step_index or is_sharded:
                game.abort_episode()
            raise
        return self._select_player_observations(observations), rewards

    def validate_flat_actions(self, actions: Any) -> np.ndarray:
        """Return `actions` as an array, or raise a ValueError unless there is one per market and player.

        :meta private:
        """
        array = np.asarray(actions)
        count = self.num_envs * self.n_players
        width = self.game.action_width
        if not is_action_array(array, count, width):
            self.game.require_running()
            raise ValueError(f"step expects {format_expected_actions(count, width)}, got {actions!r}")
        return array

    def get_reset_infos(self, player_index: int) -> dict[str, np.ndarray]:
        """Return the reset info of the player at `player_index`, with a leading axis of markets.

        :meta private:
        """
        return self._get_seat_infos(self.player_seats[player_index]) | self.get_member_infos()

    def get_member_infos(self) -> dict[str, np.ndarray]:
        """Return which member each `OneOf` has drawn for the current episode.

        Returns:
            `rival_member` if a rival is a `OneOf`, and `learner_member` if a learner is. Each has, by
            market and seat, an index into the `OneOf`'s members, or -1 for a seat without one.

        :meta private:
        """
        infos = concatenate_by_key([shard.game.get_member_infos() for shard in self._shards])
        if any(isinstance(rival, OneOf) for rival in self._rivals.values()):
            infos["rival_member"] = draw_member_table(self._rivals, self._keys, self.n_agents)
        return infos

    def _get_seat_infos(self, seat: int) -> dict[str, np.ndarray]:
        """Return the game's reset info for `seat`, with a leading axis of markets."""
        return concatenate_by_key([shard.game.get_reset_info(seat, slice(None)) for shard in self._shards])

    def _run_shards(self, method: Callable[..., None], *arrays: np.ndarray) -> None:
        """Call `method` on every shard concurrently, with that shard's rows of `arrays`."""
        if len(self._shards) == 1:
            method(self._shards[0], *arrays)
        else:
            jobs: list[Callable[[], None]] = [
                partial(shard.call_on_slices, method, arrays) for shard in self._shards
            ]
            self._thread_pool.run_jobs(jobs)

    def _check_shards_in_step(self) -> None:
        """Raise a GameError unless all shards have completed the same number of rounds."""
        round_counts = [shard.game.market.t for shard in self._shards]
        if len(set(round_counts)) > 1:
            raise GameError(
                f"the step of {self.game.id} must run the same number of rounds in every market, but the "
                f"threads have completed {round_counts}: exclude seats with run_round(active=) instead"
            )

    def _select_player_observations(self, observations: np.ndarray) -> np.ndarray:
        """Return `observations` without those of the rivals, which a view would expose through its base."""
        return observations[:, : self.n_players].copy() if self._rival_observation_indices else observations

    def _compute_policy_actions(self, observations: np.ndarray) -> None:
        """Write the rival policies' actions for `observations` to `_actions`.

        They act ahead of the step, so that a retry after an invalid action does not call them twice, and
        in the calling thread, so that each is called once for all markets.
        """
        for runner in self._policy_runners:
            index = self._rival_observation_indices.get(runner.seat)
            seat_observations = None if index is None else observations[:, index].copy()
            action_masks = self._get_seat_action_masks(runner.seat) if runner.mask_size else None
            self._actions[:, runner.seat] = runner.act(seat_observations, action_masks)

    def _get_seat_action_masks(self, seat: int) -> np.ndarray:
        """Return the action masks of `seat`, with a row for each market."""
        return _concatenate_arrays([shard.game.get_action_masks()[:, seat] for shard in self._shards])

    def _validate_actions(self, actions: Any) -> np.ndarray:
        """Return `actions` as an array, or raise a ValueError unless it is numeric with a valid shape."""
        try:
            array = np.asarray(actions)
            if array.shape in self._action_shapes and array.dtype.kind in "iufb":
                return array
        except ValueError:
            pass  # The nested sequences are ragged.
        self.game.require_running()
        raise self._make_action_error(actions)

    def _make_action_error(self, actions: Any) -> ValueError:
        """Return an error that names the first market and seat at which `actions` is malformed."""
        expected = f"actions must have shape {self._action_shapes[0]}, markets by seats"
        market_count = _get_length(actions)
        if market_count < self.num_envs:
            return ValueError(f"{expected}, got {market_count} markets: market {market_count} has no actions")
        if market_count > self.num_envs:
            return ValueError(f"{expected}, got {market_count} markets: there is no market {self.num_envs}")
        seat_shapes = [shape[2:] for shape in self._action_shapes]
        for market_index, market_actions in enumerate(actions):
            seat_count = _get_length(market_actions)
            if seat_count != self.n_players:
                if seat_count < self.n_players:
                    cause = f"{format_seat_name(self.player_seats[seat_count])} has no action"
                else:
                    cause = f"{format_seat_name(self.player_seats[-1] + 1)} is not a controlled seat"
                return ValueError(f"{expected}, got {seat_count} seats in market {market_index}: {cause}")
            for seat, action in zip(self.player_seats, market_actions):
                values = np.asarray(action, object)
                if values.shape not in seat_shapes or not all(map(_is_number, values.flat)):
                    context = self.game.market.format_round(market_index)
                    return self.game.make_action_error(seat, values.tolist(), context)
        return ValueError(f"{expected}, got actions that do not form one numeric array")


def concatenate_by_key(dicts: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Concatenate the arrays that have the same key in `dicts` along their first axis."""
    if len(dicts) == 1:
        return dicts[0]
    return {key: np.concatenate([arrays[key] for arrays in dicts]) for key in dicts[0]}


def _concatenate_arrays(arrays: list[np.ndarray]) -> np.ndarray:
    """Concatenate `arrays` along their first axis, without a copy if there is only one."""
    return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]


def _get_length(items: Any) -> int:
    """Return the length of `items` if it is a list, a tuple or an array with an axis, and otherwise 0."""
    is_sequence = isinstance(items, list | tuple) or getattr(items, "ndim", 0) > 0
    return len(items) if is_sequence else 0


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_)


def _stack_seats(seat_arrays: list[np.ndarray]) -> np.ndarray:
    """Stack `seat_arrays` along axis 1, as a (markets, seats) object array if their shapes differ."""
    if len({array.shape for array in seat_arrays}) == 1:
        return np.stack(seat_arrays, axis=1)
    stacked = np.empty((len(seat_arrays[0]), len(seat_arrays)), object)
    for market_index, seat in np.ndindex(stacked.shape):
        stacked[market_index, seat] = seat_arrays[seat][market_index]
    return stacked
