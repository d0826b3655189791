"""Tests that a game meets the contract which the environments rely on."""

import copy
import pickle
import random
import re
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

import numpy as np

from compete_env._core.statistics import differ_significantly
from compete_env.agents.protocols import format_seat_name
from compete_env.envs.episodes import play_episodes
from compete_env.envs.game import Game, GameError
from compete_env.envs.games import create_game
from compete_env.envs.games.core.contract import check_bounds, check_finite
from compete_env.envs.games.core.learner_runner import LearnerGameRunner
from compete_env.envs.random_actions import RandomActions
from compete_env.envs.runner import GameRunner
from compete_env.envs.vector import MarketVector
from compete_env.market.streams import POLICIES, derive_episode_keys, draw_seat_uniforms

type StepRecord = dict[str, np.ndarray]  # The results of one step, by the name of the game's method.
_MARKET_COUNTS = (5, 7, 11, 13)
_SYMMETRY_EPISODES = 256


def check_game(id: str, **settings: Any) -> None:
    """Play episodes with random actions, and raise an error for the first fault that they reveal in a game.

    Random actions do not reach every situation, so a running environment also checks for the first three of
    these faults in every step.

    - A result has the wrong shape or dtype.
    - An observation or a state is outside its space, or a reward or a price is not finite.
    - An action mask leaves no action.
    - Randomness comes from `np.random`, `random`, an unseeded generator or the time.
    - State survives `reset`, or instances share state through their class or module.
    - A market plays differently alone than in a batch.
    - `get_state` changes the game.
    - The class has a variant of an optional member's name, such as `action_masks` for `get_action_masks`.
    - The default rival cannot play the game.
    - `is_symmetric` is True, but the seats' returns differ significantly over 256 episodes of random actions.

    Args:
        id: An environment ID, such as the result of `register_game`.
        **settings: The settings of the environment to test.

    Raises:
        GameError: If the game has one of these faults. The message names the method and the value.
    """
    game = create_game(id, settings)
    if isinstance(game, LearnerGameRunner):
        _check_member_names(type(game.definition))
    # An array with transposed axes must not have the expected shape by coincidence.
    sizes = game.market.n_agents, game.layout.size, game.action_width
    keys = derive_episode_keys(0, next(count for count in _MARKET_COUNTS if count not in sizes))
    vector = MarketVector(game, len(keys), [])
    expected = list(_play_episode(vector, keys))
    # The first episode imports modules and compiles kernels, which may use the global generators.
    global_states = _get_global_generator_states()
    replay = list(_play_episode(MarketVector(create_game(id, settings), len(keys), []), keys))
    for module, state in _get_global_generator_states().items():
        if state != global_states[module]:
            raise GameError(
                f"{id} or its learner uses the global generator of {module}, which the episode's seed does "
                "not control: draw from markets.draw_uniform()"
            )

    def check_replay(records: Iterable[StepRecord], markets: slice, situation: str, cause: str) -> None:
        if difference := _find_difference(records, expected, markets):
            raise GameError(f"in {id}, {difference} when the episode was repeated {situation}. {cause}")

    check_replay(
        replay,
        slice(None),
        "with the same seed in a new environment",
        "The game uses unseeded randomness, the time, or a variable of its class or module: draw from "
        "markets.draw_uniform(), and create all state in reset",
    )
    check_replay(
        _play_episode(vector, keys),
        slice(None),
        "with the same seed in the same environment",
        "The game keeps state or a generator between episodes: create all state in reset, and draw from "
        "markets.draw_uniform()",
    )
    check_replay(
        _play_beside_copy(MarketVector(game, len(keys), []), keys),
        slice(None),
        "while a copy of the environment was stepped",
        "The game's instances share state through its class or its module: assign all state to attributes "
        "of self in reset",
    )
    check_replay(
        _play_episode(MarketVector(game, len(keys), []), keys, reads_state=False),
        slice(None),
        "without reading the state",
        "get_state changes the game, but the forms of environment call it at different times: change the "
        "game only in reset and step",
    )
    for index in range(len(keys)):
        market = slice(index, index + 1)
        check_replay(
            _play_episode(MarketVector(game, 1, []), keys[market].copy()),
            market,
            f"with market {index} alone instead of in a batch",
            "The markets share state or a generator: never reduce or branch over the axis of markets, and "
            "draw from markets.draw_uniform()",
        )
    _check_default_rival(game, keys)
    if game.is_symmetric:
        _check_symmetry(game)


def _check_member_names(game_class: type[Game]) -> None:
    """Raise a GameError if `game_class` has a variant of the name of a member that it does not override."""
    members = {_normalize_name(name): name for name in vars(Game) if not name.startswith("_")}
    subclasses = [cls for cls in game_class.__mro__ if cls not in Game.__mro__]
    defined_names = [name for cls in subclasses for name in vars(cls)]
    for name in defined_names:
        expected = members.get(_normalize_name(name))
        if expected is None or expected in defined_names:
            continue
        if callable(getattr(game_class, name)) == callable(getattr(Game, expected)):
            raise GameError(
                f"{game_class.__name__} defines {name}, which no environment reads: rename it to {expected}, "
                "or to an unrelated name if it has another purpose"
            )


def _normalize_name(name: str) -> str:
    """Return `name` without an accessor's prefix and a plural's suffix."""
    return re.sub(r"^(get|create|is)_|s$", "", name)


def _check_default_rival(game: GameRunner, keys: np.ndarray) -> None:
    """Raise a GameError unless the default rival of `game` can play the episodes of `keys` in every seat."""
    try:
        play_episodes(game, [game.create_default_rival()] * game.market.n_agents, keys)
    except GameError:
        raise
    except (TypeError, ValueError) as error:
        raise GameError(f"in {game.id}, the result of create_default_rival cannot play: {error}") from error


def _check_symmetry(game: GameRunner) -> None:
    """Raise a GameError if a seat's return under random actions differs significantly from seat 0's."""
    players = [RandomActions(game.create_action_space())] * game.market.n_agents
    returns = play_episodes(game, players, derive_episode_keys(0, _SYMMETRY_EPISODES))["rewards"]
    is_different = differ_significantly(returns.T, returns[:, 0])
    if is_different.any():
        seat = int(is_different.argmax())
        means = returns.mean(0)
        raise GameError(
            f"{game.id} has is_symmetric=True, but over {_SYMMETRY_EPISODES} episodes of random actions "
            f"the mean return is {means[0]:.4g} for {format_seat_name(0)} and {means[seat]:.4g} for "
            f"{format_seat_name(seat)}: set is_symmetric=False, or pass a setting that differs by seat as a "
            "PerAgent"
        )


def _get_global_generator_states() -> dict[str, bytes]:
    """Return the serialized state of each global generator, by the name of its module."""
    return {
        "np.random": pickle.dumps(np.random.get_bit_generator()),
        "random": pickle.dumps(random.getstate()),
    }


def _play_episode(vector: MarketVector, keys: np.ndarray, reads_state: bool = True) -> Iterator[StepRecord]:
    """Yield the record of the reset from `keys` and of each step, which has random actions."""
    yield _record_step(vector, vector.reset_from_keys(keys), reads_state)
    while vector.game.is_running:
        yield _step_randomly(vector, reads_state)


def _play_beside_copy(vector: MarketVector, keys: np.ndarray) -> Iterator[StepRecord]:
    """Yield the records of `_play_episode` from a copy of `vector`, which takes each step before the copy."""
    yield _record_step(vector, vector.reset_from_keys(keys))
    clone = copy.deepcopy(vector)
    while clone.game.is_running:
        if vector.game.is_running:
            _step_randomly(vector)
        yield _step_randomly(clone)


def _step_randomly(vector: MarketVector, reads_state: bool = True) -> StepRecord:
    """Step `vector` with actions that depend only on each market's key, the step index and the masks."""
    game = vector.game
    policy = RandomActions(vector.single_action_space)
    masks = vector.action_masks() if vector.has_action_masks else None
    actions = game.create_actions()
    for seat in range(vector.n_agents):
        samples = draw_seat_uniforms(game.market.keys, POLICIES, seat, abs(game.step_index))
        seat_masks = None if masks is None else masks[:, seat]
        seat_actions = policy.act(samples, uniform_samples=samples, action_masks=seat_masks)
        actions[:, seat] = seat_actions.reshape(len(samples), -1)
    observations, rewards = vector.step_markets(actions)
    check_finite(f"{game.id}: step returned the reward", game.market, rewards)
    return {"step": rewards} | _record_step(vector, observations, reads_state)


def _record_step(vector: MarketVector, observations: np.ndarray, reads_state: bool = True) -> StepRecord:
    """Return `observations`, the masks and if `reads_state` the state, after checking their bounds."""
    game = vector.game
    record = {"observe": observations}
    check_bounds(f"{game.id}: observe", game.market, observations, game.layout)
    if reads_state:
        record["get_state"] = state = np.ascontiguousarray(vector.state())
        check_bounds(f"{game.id}: get_state", game.market, state, game.state_layout)
    if vector.has_action_masks:
        record["get_action_masks"] = vector.action_masks()
    return record


def _find_difference(records: Iterable[StepRecord], expected: list[StepRecord], markets: slice) -> str | None:
    """Describe the first difference between `records` and the `markets` of `expected`, or return None."""
    tolerance = 0 if markets == slice(None) else 1e-6  # BLAS may round differently for fewer markets.
    for step_count, (record, expected_record) in enumerate(zip_longest(records, expected)):
        if record is None or expected_record is None:
            return f"step ended the episode at a step other than {len(expected) - 1}"
        for method_name, values in record.items():
            expected_values = expected_record[method_name][markets]
            is_different = ~np.isclose(values, expected_values, rtol=tolerance, atol=tolerance)
            if is_different.any():
                pair = f"{values[is_different][0]!s} instead of {expected_values[is_different][0]!s}"
                return f"{method_name} returned {pair} at step {step_count}"
    return None
