"""The adapters through which `play` connects a seat's observations to its agent or policy."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from compete_env.envs.players.policy_runner import (
    PolicyRunner,
    call_act,
    takes_action_masks,
    takes_uniform_samples,
)
from compete_env.envs.runner import GameRunner
from compete_env.market.context import create_learners


class BuiltInPlayers:
    """Steps built-in agents in the batches that `compete` uses, on the data that their observations contain.

    Args:
        game: A game with one market, just after `reset`.
        agents: The agents, by seat index.
        seat_names: The name of every seat of the game.
    """

    def __init__(self, game: GameRunner, agents: dict[int, Any], seat_names: list[str]) -> None:
        self._market = game.market
        self._round_index = game.market.t
        self._actions = game.market.create_actions()
        self._seat_names = {seat: seat_names[seat] for seat in agents}
        self.learners = create_learners(game.market, templates=agents, agents=agents)
        self.learners.reset()

    def act(self) -> dict[str, Any]:
        """Return the agents' actions, by seat name."""
        self.learners.predict(self._market.state.query, self._actions)
        actions = (
            self._actions.ravel().tolist() if self._market.action_width == 1 else self._actions[0].copy()
        )
        return {name: actions[seat] for seat, name in self._seat_names.items()}

    def learn(self) -> None:
        """Train the agents on the last round's feedback, unless the last step was a seed step."""
        if self._market.t != self._round_index:
            self._round_index = self._market.t
            self.learners.update(self._market.round_feedback)


class PolicyPlayer:
    """Runs a policy, with its memory, on its seat's observations.

    Args:
        game: A game with one market, just after `reset`.
        seat: The seat index.
        policy: A policy, or a `OneOf` of policies.
    """

    def __init__(self, game: GameRunner, seat: int, policy: Any) -> None:
        self._game = game
        self._action_space: Any = game.create_action_space()
        self._runner = PolicyRunner(game, seat, policy, game.market.keys)
        ((member, _, memory_args),) = self._runner.members
        key = game.market.keys.item(0) if takes_uniform_samples(member) else None
        self.agent = _PolicyAgent(
            game.layout.size, game.action_width, self._runner.mask_size, seat, member, memory_args, key
        )

    def act(self, observation: np.ndarray) -> Any:
        """Return the policy's action for `observation`."""
        runner = self._runner
        action_masks = self._game.get_action_masks()[:, runner.seat] if runner.mask_size else None
        action = runner.act(observation[None], action_masks).reshape(self._action_space.shape)
        # A wrapper may require integers. An invalid value is kept, so that the environment rejects it.
        if self._action_space.dtype.kind != "f" and all(map(float.is_integer, action.flat)):
            action = action.astype(np.int64)
        return action if action.ndim else action.item()

    def learn(self, observation: np.ndarray) -> None:
        """Do nothing, since `act` receives the same `observation`, which includes the feedback."""


class _PolicyAgent:
    """Adapts a policy to the agent protocols, for population quality. Its observations have no feedback.

    `key` is the episode's random key, or None if the policy takes no uniform samples. Its action masks,
    of `mask_size` values, allow every action.
    """

    is_adapter = True

    def __init__(
        self,
        observation_size: int,
        action_width: int,
        mask_size: int,
        seat: int,
        policy: Any,
        memory_args: tuple[Any, ...],
        key: int | None,
    ) -> None:
        self._observation_size = observation_size
        self._action_width = action_width
        self._mask_size = mask_size
        self._seat = seat
        self._policy = policy
        self._memory_args = memory_args
        self._key = key
        self.model = getattr(policy, "model", policy)

    def __deepcopy__(self, memo: dict[int, Any]) -> _PolicyAgent:
        policy = copy.deepcopy(self._policy, memo)
        return _PolicyAgent(
            self._observation_size,
            self._action_width,
            self._mask_size,
            self._seat,
            policy,
            self._memory_args,
            self._key,
        )

    def predict(self, X: np.ndarray) -> np.ndarray:
        actions = self._compute_actions(self._encode_inputs(X))
        return actions.argmax(axis=1) if self._action_width > 1 else actions[:, 0]

    @property
    def predict_proba(self) -> Any:
        if self._action_width == 1:
            raise AttributeError("a policy whose action is a label has no predict_proba")
        return self._compute_probabilities

    def recommend(self, user: int) -> int:
        observation = np.zeros((1, self._observation_size), np.float32)
        observation[0, [0, 1 + user]] = 1  # The `chosen` flag and the one-hot `user`.
        return self._compute_actions(observation, stream_index=user).item()

    def _compute_probabilities(self, X: np.ndarray) -> np.ndarray:
        """Return the policy's normalized class weights for `X`. All-zero weights count as uniform."""
        weights = self._compute_actions(self._encode_inputs(X)).astype(np.float64)
        weights[~weights.any(axis=1)] = 1
        return weights / np.abs(weights).sum(axis=1, keepdims=True)

    def _encode_inputs(self, X: np.ndarray) -> np.ndarray:
        """Return observations that have the rows of `X` in their `x` field, and zeros elsewhere."""
        padding = self._observation_size - X.shape[1]
        return np.pad(np.asarray(X, np.float32), ((0, 0), (0, padding)))

    def _compute_actions(self, observations: np.ndarray, stream_index: int = 0) -> np.ndarray:
        """Return the action for each of `observations`, each with a copy of the episode's final memory.

        A stochastic policy's samples depend on `stream_index`, and not on earlier calls.
        """
        is_stateful = any(not isinstance(memory, dict) or memory for memory in self._memory_args)
        batches = observations[:, None] if is_stateful else [observations]
        rng = None if self._key is None else np.random.default_rng([self._key, self._seat, stream_index])
        actions = []
        for batch in batches:
            memory_args = copy.deepcopy(self._memory_args)
            options: dict[str, Any] = {} if rng is None else {"uniform_samples": rng.random(len(batch))}
            if takes_action_masks(self._policy):
                mask_shape = (len(batch), self._mask_size)
                options["action_masks"] = np.ones(mask_shape, bool) if self._mask_size else None
            actions.append(
                call_act(self._seat, self._policy, batch, None, self._action_width, memory_args, options)
            )
        return np.concatenate(actions)
