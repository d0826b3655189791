"""Runs a TorchRL actor in one seat. Importing this module requires the `torchrl` extra.

An actor takes the observations of its whole group, but a seat has only its own. That observation therefore
fills every index of the group, and the action is read at the seat's index. This is exact if the actor is
decentralized, which `SeatActor` tests on random observations.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.utils import NestedKey, unravel_key
from torchrl.envs import ExplorationType, set_exploration_type
from torchrl.modules import MultiAgentNetBase

from compete_env.envs.players.sampling import InverseTransformSampling
from compete_env.envs.players.torchrl_transforms import (
    flatten_transforms,
    freeze_normalizers,
    get_initial_values,
    select_normalizers,
)
from compete_env.envs.torchrl import ACTION_KEY, ACTION_MASK_KEY, GROUP, OBSERVATION_KEY, TorchRLEnv

_INIT_KEYS: tuple[NestedKey, ...] = ("is_init", (GROUP, "is_init"))
_PROBE_ROW_COUNT = 128


class TorchRLActor:
    """A TorchRL actor, with what is known about the environment that it was trained in.

    Args:
        module: A `TensorDictModule` that maps the entries of the group to its actions.
        env: The environment from `make_torchrl_env` that it was trained in, with its transforms, or None.

    Attributes:
        module: The actor.
        normalizers: The transforms of `env` that run before the actor.
        state_keys: For each recurrent input, the output key that has its next value.
        initial_state: One market's value of each recurrent input that `env` initializes.
        input_keys: The other keys that the actor requires.
        group_size: The number of seats that it was trained for, or None if unknown.
        seats: The indices of those seats, or None if unknown.
        observation_space, action_space: The spaces of `env`, or None.

    Raises:
        TypeError: If `env` is not from `make_torchrl_env`.
        ValueError: If the actor reads or writes other keys than a seat has, or `env` has a transform that
            cannot be reproduced.
    """

    def __init__(self, module: Any, env: Any) -> None:
        self.module = module
        base_env = getattr(env, "base_env", env)
        if env is not None and not isinstance(base_env, TorchRLEnv):
            raise TypeError(f"env must be from make_torchrl_env, with or without transforms, got {env!r}")
        transforms = flatten_transforms(getattr(env, "transform", None))
        self.normalizers, in_keys = select_normalizers(transforms, set(map(unravel_key, module.in_keys)))
        out_keys = set(map(unravel_key, module.out_keys))
        self.state_keys = {
            key: out_key
            for key in in_keys - {OBSERVATION_KEY, ACTION_MASK_KEY, ACTION_KEY, "state"}
            for out_key in (key, unravel_key(("next", key)))
            if out_key in out_keys
        }
        initial_values = get_initial_values(transforms)
        self.initial_state = {key: initial_values[key] for key in initial_values.keys() & self.state_keys}
        self.input_keys = in_keys - self.state_keys.keys()
        _check_keys(self.input_keys, out_keys)

        networks = [network for network in module.modules() if isinstance(network, MultiAgentNetBase)]
        self.group_size = networks[0].n_agents if networks else None
        self.seats = self.observation_space = self.action_space = None
        if env is not None:
            self.seats = list(base_env.vector.player_seats)
            self.group_size = len(self.seats)
            self.observation_space = base_env.vector.single_observation_space
            self.action_space = base_env.vector.single_action_space

    @property
    def uses_action_masks(self) -> bool:
        """Whether the actor reads the action masks."""
        return ACTION_MASK_KEY in self.input_keys


class SeatActor:
    """Computes the actions of `actor` in one seat, for one episode.

    Args:
        actor: The actor.
        deterministic: Whether it takes its most probable action instead of sampling one.
        seat: The seat index, or None if unknown.
        seat_count: The number of seats in the market.
        observation_size: The number of values in an observation.
        mask_size: The number of values in an action mask.

    Raises:
        ValueError: If the actor fails on such observations, reads those of other seats, draws random
            numbers that cannot be seeded, or has parameters by seat and none for `seat`.
    """

    def __init__(
        self,
        actor: TorchRLActor,
        deterministic: bool,
        seat: int | None,
        seat_count: int,
        observation_size: int,
        mask_size: int,
    ) -> None:
        self._actor = actor
        self._deterministic = deterministic
        self._mask_size = mask_size
        self._normalizers = freeze_normalizers(actor.normalizers)
        self._group_size = actor.group_size or seat_count
        self._device = next((p.device for p in actor.module.parameters() if not p.is_meta), "cpu")
        seats = actor.seats or (range(seat_count) if self._group_size == seat_count else ())
        has_group_index = seat in seats
        self._group_index = seats.index(seat) if seat is not None and has_group_index else 0

        rng = np.random.default_rng(0)
        observations = rng.random((_PROBE_ROW_COUNT, self._group_size, observation_size), np.float32)
        self._check_independence(observations, rng.random(_PROBE_ROW_COUNT))
        if not has_group_index:
            self._check_shared_parameters(observations[:, 0], seat, seat_count)

    def compute_actions(
        self,
        observations: np.ndarray,
        memory: dict[Any, Any],
        uniform_samples: np.ndarray | None,
        action_masks: np.ndarray | None,
    ) -> np.ndarray:
        """Return an action for each of `observations`, and store any recurrent state in `memory`."""
        observations = self._expand_to_group(observations)
        outputs = self._call_actor(observations, self._deterministic, uniform_samples, action_masks, memory)
        for key, out_key in self._actor.state_keys.items():
            memory[key] = outputs[out_key]
        return outputs[ACTION_KEY][:, self._group_index].numpy(force=True)

    def _expand_to_group(self, rows: np.ndarray) -> np.ndarray:
        """Return a copy of `rows` for each index of the group, along a new second axis."""
        return np.repeat(rows[:, None], self._group_size, axis=1)

    def _call_actor(
        self,
        observations: np.ndarray,
        deterministic: bool,
        uniform_samples: np.ndarray | None = None,
        action_masks: np.ndarray | None = None,
        state: dict[NestedKey, torch.Tensor] | None = None,
    ) -> TensorDictBase:
        """Return the actor's outputs for the group's `observations`. An empty `state` starts an episode."""
        actor = self._actor
        group_shape = observations.shape[:2]
        inputs = TensorDict({GROUP: TensorDict(batch_size=group_shape)}, group_shape[:1], device=self._device)
        inputs[OBSERVATION_KEY] = torch.as_tensor(observations, dtype=torch.float32)
        if actor.uses_action_masks:
            if action_masks is None:
                action_masks = np.ones((len(observations), self._mask_size), bool)
            inputs[ACTION_MASK_KEY] = torch.as_tensor(self._expand_to_group(action_masks), dtype=torch.bool)
        for key, shape in zip(_INIT_KEYS, (group_shape[:1], group_shape)):
            if key in actor.input_keys:
                inputs[key] = torch.full((*shape, 1), not state)
        for key, value in actor.initial_state.items():
            inputs[key] = value.expand(len(observations), *value.shape).clone()
        inputs.update(state or {})
        with (
            torch.no_grad(),
            _set_evaluation_mode(actor.module),
            set_exploration_type(ExplorationType.DETERMINISTIC if deterministic else ExplorationType.RANDOM),
            nullcontext() if uniform_samples is None else InverseTransformSampling(uniform_samples),
        ):
            for normalizer in self._normalizers:
                inputs = normalizer(inputs)
            return actor.module(inputs)

    def _probe_actor(
        self, observations: np.ndarray, deterministic: bool, uniform_samples: np.ndarray | None
    ) -> torch.Tensor:
        """Return all of the actor's outputs for the group's `observations`, as (rows, group, values)."""
        try:
            outputs = self._call_actor(observations.copy(), deterministic, uniform_samples)
        except Exception as error:
            raise ValueError(
                f"the actor failed on observations of shape {observations.shape}, markets by seats by values "
                f"({type(error).__name__}: {error}): if it was trained on this task, pass its environment "
                "as Policy(actor, env=...)"
            ) from error
        group_shape = observations.shape[:2]
        tensors = [outputs.get(key) for key in self._actor.module.out_keys]
        group_tensors = [tensor for tensor in tensors if getattr(tensor, "shape", ())[:2] == group_shape]
        return torch.cat([tensor.reshape(*group_shape, -1).float() for tensor in group_tensors], -1)

    def _check_independence(self, observations: np.ndarray, uniform_samples: np.ndarray) -> None:
        """Raise a ValueError unless the seat's outputs depend only on its observation and uniform sample."""
        index = self._group_index
        seat_observations = self._expand_to_group(observations[:, index])
        expected, repeated, with_other_observations = (
            self._probe_actor(batch, self._deterministic, uniform_samples)[:, index]
            for batch in (seat_observations, seat_observations, observations)
        )
        if not _is_close(repeated, expected):
            raise ValueError(
                "the actor draws random numbers that the episode's seed does not determine: use a "
                "categorical, normal or uniform distribution, no exploration module, or deterministic=True"
            )
        if not _is_close(with_other_observations, expected):
            raise ValueError(
                "the actor reads the observations of other seats, which a policy does not receive: train it "
                "with centralized=False, and keep the critic in a separate module"
            )

    def _check_shared_parameters(self, observations: np.ndarray, seat: int | None, seat_count: int) -> None:
        """Raise a ValueError unless every index of the group has the same outputs for `observations`."""
        outputs = self._probe_actor(self._expand_to_group(observations), True, None)
        if not _is_close(outputs, outputs[:, :1]):
            raise ValueError(
                f"the actor has separate parameters for {self._group_size} seats, and none are known to be "
                f"those of seat {seat} of {seat_count}: play it in the seats that it was trained in, and "
                "pass its environment as Policy(actor, env=...)"
            )


def _check_keys(input_keys: set[NestedKey], out_keys: set[NestedKey]) -> None:
    """Raise a ValueError unless a seat has all of `input_keys`, and `out_keys` has the action."""
    if unknown_keys := input_keys - {OBSERVATION_KEY, ACTION_MASK_KEY, *_INIT_KEYS}:
        raise ValueError(
            f"the actor reads {sorted(unknown_keys, key=str)}, but a seat has only {OBSERVATION_KEY}, "
            f"{ACTION_MASK_KEY}, 'is_init' and recurrent state: if a normalizing transform writes these "
            "keys, pass its environment as Policy(actor, env=...)"
        )
    if ACTION_KEY not in out_keys:
        raise ValueError(f"the actor must write {ACTION_KEY}, got out_keys={sorted(out_keys, key=str)}")


def _is_close(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    """Return whether `actual` equals `expected` up to float32 rounding."""
    return torch.allclose(actual, expected, rtol=1e-4, atol=1e-6, equal_nan=True)


@contextmanager
def _set_evaluation_mode(module: torch.nn.Module) -> Iterator[None]:
    """Disable dropout and the updates of batch statistics in `module`, which may still be in training."""
    training_modules = [submodule for submodule in module.modules() if submodule.training]
    for submodule in training_modules:
        submodule.training = False
    try:
        yield
    finally:
        for submodule in training_modules:
            submodule.training = True
