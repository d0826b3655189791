"""The TorchRL adapter. Importing this module requires the `torchrl` extra."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Bounded, Categorical, Composite, MultiCategorical, TensorSpec, Unbounded
from torchrl.envs import EnvBase

from compete_env.agents.protocols import format_seat_name
from compete_env.envs.players.policy_runner import count_mask_entries
from compete_env.envs.settings import GameSettingsGuard, protect_environment_settings
from compete_env.envs.vector import MarketVector

GROUP = "agents"
OBSERVATION_KEY = (GROUP, "observation")
ACTION_MASK_KEY = (GROUP, "action_mask")
ACTION_KEY = (GROUP, "action")


@protect_environment_settings()
class TorchRLEnv(GameSettingsGuard, EnvBase):
    """Many markets as one batched TorchRL environment. `make_torchrl_env` returns it, and lists its keys.

    The markets do not reset themselves. An episode's last step has the final observation, and TorchRL's own
    `reset` starts the episode with which `MarketVector.step` would have continued.

    Args:
        vector: The markets to adapt, which `make_torchrl_env` creates.
        device: The device of the tensors. The markets always step on the CPU.

    Attributes:
        vector: The `MarketVector`. `vector.layout` names the fields of an observation.
        group_map: The names of the controlled seats, under the key "agents".
        final_statistics: The vector's `statistics()` of the last complete episode, or None before that.
    """

    def __init__(self, vector: MarketVector, device: torch.device | str | int) -> None:
        super().__init__(device=device, batch_size=(vector.num_envs,))
        self.vector = vector
        self.group_map = {GROUP: [format_seat_name(seat) for seat in vector.player_seats]}
        self.final_statistics: dict[str, np.ndarray] | None = None
        self._next_seed: Any = None
        self._group_shape = torch.Size((vector.num_envs, vector.n_players))
        self._has_discrete_actions = not isinstance(vector.single_action_space, Box)
        self._create_specs()
        self._action_shape = self.full_action_spec[ACTION_KEY].shape
        self._protect_game_settings(vector.game)

    def close(self, *, raise_if_closed: bool = True) -> None:
        """Stop the worker threads, and close the environment.

        Args:
            raise_if_closed: Passed to TorchRL's `EnvBase.close`.
        """
        self.vector.close()
        super().close(raise_if_closed=raise_if_closed)

    def _create_specs(self) -> None:
        """Set the specs of the observations, actions, rewards and end flags."""
        vector = self.vector
        action_space = vector.single_action_space
        observation_specs = {
            "observation": _convert_space(vector.single_observation_space, self._group_shape)
        }
        if self._has_discrete_actions:
            mask_shape = (*self._group_shape, count_mask_entries(action_space))
            observation_specs["action_mask"] = Categorical(2, mask_shape, dtype=torch.bool)
        state_spec = _convert_space(vector.state_space, self.batch_size)
        self.observation_spec = self._create_composite(observation_specs, state=state_spec)
        action_spec = _convert_space(action_space, self._group_shape)
        self.action_spec = self._create_composite({"action": action_spec})
        self.reward_spec = self._create_composite({"reward": Unbounded((*self._group_shape, 1))})
        flag_spec = Categorical(2, (*self.batch_size, 1), dtype=torch.bool)
        flag_specs = {key: flag_spec.clone() for key in ("done", "terminated", "truncated")}
        self.done_spec = Composite(flag_specs, shape=self.batch_size)

    def _create_composite(self, group_specs: dict[str, TensorSpec], **root_specs: TensorSpec) -> Composite:
        """Create a spec with `group_specs` in the group, and `root_specs` beside it."""
        group_spec = Composite(group_specs, shape=self._group_shape)
        return Composite({GROUP: group_spec, **root_specs}, shape=self.batch_size)

    def _set_seed(self, seed: int | None) -> None:
        self._next_seed = seed

    def _reset(
        self, tensordict: TensorDictBase | None = None, *, seed: int | Sequence[int | None] | None = None
    ) -> TensorDictBase:
        """Start an episode in every market, from `seed`, from a pending `set_seed`, or from the last one."""
        if tensordict is not None:
            _check_all_markets_selected(tensordict, "_reset")
        seed = self._next_seed if seed is None else seed
        self._next_seed = None
        return self._create_tensordict({"observation": self.vector.reset_from_seed(seed)})

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Advance every market by one step with the actions in `tensordict`."""
        _check_all_markets_selected(tensordict, "_step")
        observations, rewards = self.vector.step_markets(self._get_actions(tensordict))
        if not self.vector.game.is_running:
            self.final_statistics = self.vector.statistics()
        rewards = rewards.astype(np.float32)[..., None]
        return self._create_tensordict({"observation": observations, "reward": rewards})

    def _step_proc_data(self, next_tensordict_out: TensorDictBase) -> TensorDictBase:
        """Skip TorchRL's slow reshaping of rewards and completion of flags, since `_step` does both."""
        return next_tensordict_out

    def _get_actions(self, tensordict: TensorDictBase) -> np.ndarray:
        """Return the actions in `tensordict`, or raise a ValueError unless they have the spec's shape."""
        actions = tensordict.get(ACTION_KEY)
        if actions is None or actions.shape != self._action_shape:
            actual = "no such entry" if actions is None else f"shape {tuple(actions.shape)}"
            raise ValueError(
                f"step expects {ACTION_KEY} with shape {tuple(self._action_shape)} and values in "
                f"{self.vector.single_action_space}, got {actual}"
            )
        return actions.numpy(force=True)

    def _create_tensordict(self, group_arrays: dict[str, np.ndarray]) -> TensorDict:
        """Create a tensordict with `group_arrays`, and the markets' current masks, state and end flags."""
        if self._has_discrete_actions:
            group_arrays["action_mask"] = self.vector.action_masks()
        terminated, truncated = self.vector.game.get_end_flags()
        flags = {"done": terminated or truncated, "terminated": terminated, "truncated": truncated}
        root_arrays = {key: np.full((*self.batch_size, 1), flag) for key, flag in flags.items()}
        root_arrays["state"] = self.vector.state()
        group = TensorDict(_convert_arrays(group_arrays), self._group_shape, device=self.device)
        return TensorDict({GROUP: group, **_convert_arrays(root_arrays)}, self.batch_size, device=self.device)


def _check_all_markets_selected(tensordict: TensorDictBase, key: str) -> None:
    """Raise a ValueError if the mask at `key` in `tensordict`, "_reset" or "_step", excludes a market."""
    mask = tensordict.get(key)
    if mask is not None and not mask.all():
        raise ValueError(
            f"{key!r} must be True for all {len(mask)} markets, since they step and reset together, got "
            f"{int(mask.sum())} True: end episodes with max_cycles=, and not for a subset of the markets"
        )


def _convert_arrays(arrays: dict[str, np.ndarray]) -> dict[str, torch.Tensor]:
    """Return contiguous tensors, which share the memory of `arrays` where possible."""
    return {key: torch.from_numpy(np.ascontiguousarray(array)) for key, array in arrays.items()}


class _VectorizedMultiCategorical(MultiCategorical):
    """Samples in one call. TorchRL loops over the elements, which takes 20 times as long as a step."""

    def rand(self, shape: Sequence[int] | None = None) -> torch.Tensor:
        if self.mask is not None:
            return super().rand(shape)
        uniform_samples = torch.rand(*(shape or ()), *self.shape, device=self.device)
        return (uniform_samples * self.nvec).to(self.dtype)


def _convert_space(space: Any, batch_shape: torch.Size) -> TensorSpec:
    """Return the spec of a batch of `batch_shape` values from `space`. Discrete values are indices."""
    shape = batch_shape + space.shape
    if isinstance(space, Discrete):
        return Categorical(int(space.n), shape)
    if isinstance(space, MultiDiscrete):
        return _VectorizedMultiCategorical(space.nvec.tolist(), shape, remove_singleton=False)
    low, high = (torch.tensor(bound).expand(shape) for bound in (space.low, space.high))
    return Bounded(low, high, shape, dtype=low.dtype)
