"""Runs the policy of one seat for one episode, in one market or in many."""

import inspect
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space

from compete_env.agents.calls import format_context
from compete_env.agents.protocols import describe_seat, is_policy, make_agent_error
from compete_env.envs.baselines import Always, ConstantPrice, Never
from compete_env.envs.players.policy import Policy
from compete_env.envs.random_actions import get_component_sizes
from compete_env.envs.runner import GameRunner
from compete_env.market.streams import POLICIES, POLICY_MEMBERS, draw_seat_uniforms
from compete_env.market.values import OneOf, get_members

_CONSTANT_POLICY_TYPES = (Always, Never, ConstantPrice)


class PolicyRunner:
    """Calls a seat's policy and holds its memory. Each member of a `OneOf` acts in the markets that drew it.

    Args:
        game: The game in which the policy acts.
        seat: The seat index.
        policy: A policy, or a `OneOf` of policies.
        keys: The random key of each market's episode.

    Attributes:
        members: Each policy, the indices of its markets, and the extra arguments of its `act`.
        is_constant: Whether the first actions are valid for the whole episode.
        mask_size: The number of values in an action mask, or 0 if no member takes masks.
    """

    def __init__(self, game: GameRunner, seat: int, policy: Any, keys: np.ndarray) -> None:
        self._game = game
        self.seat = seat
        self._keys = keys
        uses_masks = any(map(takes_action_masks, get_members(policy)))
        self.mask_size = count_mask_entries(game.create_action_space()) if uses_masks else 0
        self.members: list[tuple[Any, Any, tuple[Any, ...]]] = []
        if isinstance(policy, OneOf):
            member_indices = policy.select_indices(draw_seat_uniforms(keys, POLICY_MEMBERS, seat))
            for member_index in np.unique(member_indices).tolist():
                market_indices = np.flatnonzero(member_indices == member_index)
                self._add_member(policy.members[member_index], market_indices)
        else:
            self._add_member(policy, slice(None))
        self._takes_samples = [takes_uniform_samples(member) for member, _, _ in self.members]
        self._takes_masks = [takes_action_masks(member) for member, _, _ in self.members]
        self.is_constant = all(type(member) in _CONSTANT_POLICY_TYPES for member in get_members(policy))
        self._zero_observations = np.broadcast_to(np.float32(0), (len(keys), game.layout.size))

    def act(self, observations: np.ndarray | None, action_masks: np.ndarray | None) -> np.ndarray:
        """Compute the seat's action in every market.

        Args:
            observations: The seat's observation in each market, or None if the policy does not read them.
            action_masks: The seat's masks in each market, or None if `mask_size` is 0.

        Returns:
            The actions, of shape (markets, action_width).
        """
        seat = self.seat
        t = self._game.market.t
        width = self._game.action_width
        if observations is None:
            observations = self._zero_observations
        actions = np.empty((len(observations), width))
        for (policy, market_indices, args), takes_samples, takes_masks in zip(
            self.members, self._takes_samples, self._takes_masks
        ):
            options: dict[str, Any] = {}
            if takes_samples:
                keys = self._keys[market_indices]
                options["uniform_samples"] = draw_seat_uniforms(keys, POLICIES, seat, self._game.step_index)
            if takes_masks:
                options["action_masks"] = None if action_masks is None else action_masks[market_indices]
            actions[market_indices] = call_act(
                seat, policy, observations[market_indices], t, width, args, options
            )
        return actions

    def _add_member(self, policy: Any, market_indices: np.ndarray | slice) -> None:
        """Add `policy`, with a new memory, as the member that acts in the markets at `market_indices`."""
        game = self._game
        if isinstance(policy, Policy):
            policy = policy.bind_seat(self.seat, game.market.n_agents, game.layout.size, self.mask_size)
        memory_args = _create_memory_args(self.seat, policy, len(self._keys[market_indices]))
        self.members.append((policy, market_indices, memory_args))


def is_policy_player(player: Any) -> bool:
    """Return whether `player` is a policy or a `OneOf` of policies."""
    return is_policy(get_members(player)[0])


def is_observing_policy(policy: Any) -> bool:
    """Return whether `policy`, or any member of it, may read its observations."""
    # An inherited declaration is ignored, since the subclass may override `act`.
    return any(vars(type(member)).get("uses_observations") is not False for member in get_members(policy))


def has_memory(policy: Any) -> bool:
    """Return whether `policy` has `new_memory` and its `act`, which may be overridden, takes a memory."""
    if not hasattr(policy, "new_memory"):
        return False
    return len(inspect.signature(policy.act).parameters.keys() - {"uniform_samples", "action_masks"}) > 1


def takes_uniform_samples(policy: Any) -> bool:
    """Return whether `policy` takes `uniform_samples` in `act`, unless `uses_uniform_samples` is False."""
    is_declared = getattr(policy, "uses_uniform_samples", True)
    return is_declared and "uniform_samples" in inspect.signature(policy.act).parameters


def takes_action_masks(policy: Any) -> bool:
    """Return whether `policy` takes `action_masks` in `act`, unless `uses_action_masks` is False."""
    is_declared = getattr(policy, "uses_action_masks", True)
    return is_declared and "action_masks" in inspect.signature(policy.act).parameters


def count_mask_entries(action_space: Space) -> int:
    """Return the number of values in a mask for `action_space`, which is 0 unless the space is discrete."""
    return 0 if isinstance(action_space, Box) else int(get_component_sizes(action_space).sum())


def call_act(
    seat: int,
    policy: Any,
    observations: np.ndarray,
    t: int | None,
    width: int,
    memory_args: tuple[Any, ...],
    options: dict[str, Any],
) -> np.ndarray:
    """Call `policy.act` and validate its result.

    Args:
        seat: The policy's seat index, for error messages.
        policy: The policy to call.
        observations: A batch of observations.
        t: The round index for error messages, or None outside an episode.
        width: The number of values in one action.
        memory_args: A tuple with the policy's memory, or an empty one.
        options: The keyword arguments that the policy takes, among `uniform_samples` and `action_masks`.

    Returns:
        The actions, of shape (len(observations), width).

    Raises:
        AgentError: If `act` raises an exception.
        ValueError: If `act` does not return one numeric action for each observation.
    """
    try:
        actions = np.asarray(policy.act(observations, *memory_args, **options))
    except Exception as error:
        raise make_agent_error(seat, policy, f"in act {format_context(t)}", error) from error
    if not is_action_array(actions, len(observations), width):
        raise ValueError(
            f"{describe_seat(seat, policy)} must return {format_expected_actions(len(observations), width)}, "
            f"got {actions.dtype} of shape {actions.shape} {format_context(t)}"
        )
    return actions.reshape(-1, width)


def is_action_array(array: np.ndarray, count: int, width: int) -> bool:
    """Return whether `array` holds `count` numeric actions of `width` values each."""
    return (
        array.size == count * width
        and array.dtype.kind in "iufb"
        and (width == 1 or array.shape[-1] == width)
    )


def format_expected_actions(count: int, width: int) -> str:
    """Describe `count` actions of `width` values each, for an error message."""
    return f"{count} numeric action(s)" + (f", each of {width} values" if width > 1 else "")


def _create_memory_args(seat: int, policy: Any, n_markets: int) -> tuple[Any, ...]:
    """Return a tuple with a new memory of `policy` for `n_markets`, or an empty tuple if it uses none."""
    if isinstance(policy, type):
        raise TypeError(f"a policy must be an object, not a class: write {policy.__name__}()")
    try:
        return (policy.new_memory(n_markets),) if has_memory(policy) else ()
    except Exception as error:
        raise make_agent_error(seat, policy, "in new_memory", error) from error
