"""The policy that acts uniformly at random in any game."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space

from compete_env.market.streams import POLICIES, draw_seat_uniforms


@dataclass(frozen=True, eq=False)
class RandomActions:
    """A policy for any environment that takes each available action with equal probability.

    It is the default rival of a `Game`. The episode's seed determines its actions.

    Args:
        action_space: One seat's `Discrete`, `MultiDiscrete` or bounded one-dimensional `Box`.

    Raises:
        TypeError: If `action_space` is another kind of space.
    """

    action_space: Space

    uses_observations = False

    def __post_init__(self) -> None:
        if not isinstance(self.action_space, Discrete | MultiDiscrete | Box):
            raise TypeError(
                f"action_space must be one seat's Discrete, MultiDiscrete or Box, got {self.action_space!r}"
            )

    def act(
        self,
        observations: np.ndarray,
        *,
        uniform_samples: np.ndarray | None = None,
        action_masks: np.ndarray | None = None,
    ) -> np.ndarray:
        """Draw the policy's actions.

        Args:
            observations: A batch of observations, of which only the length is used.
            uniform_samples: A sample in [0, 1) for each observation, which determines its action. An
                environment supplies them from the episode's seed. If None, they are unseeded.
            action_masks: The available actions for each observation. By default all are available.

        Returns:
            The action for each observation.
        """
        space: Any = self.action_space
        if uniform_samples is None:
            uniform_samples = np.random.default_rng().random(len(observations))
        keys = (uniform_samples * 2**53).astype(np.int64)
        width = space.shape[0] if space.shape else 1
        samples = np.column_stack([draw_seat_uniforms(keys, POLICIES, 0, index) for index in range(width)])
        if isinstance(space, Box):
            return space.low + samples * (space.high - space.low)
        if action_masks is None or action_masks.all():
            actions = (samples * get_component_sizes(space)).astype(np.int64)
        else:
            masks = np.split(action_masks, get_component_sizes(space).cumsum()[:-1], axis=1)
            actions = np.column_stack(list(map(_select_available, masks, samples.T)))
        return actions.reshape(-1, *space.shape)


def get_component_sizes(space: Any) -> np.ndarray:
    """Return the number of values of each component of a `MultiDiscrete`, or of the one of a `Discrete`."""
    return np.array(space.nvec if isinstance(space, MultiDiscrete) else [space.n], np.int64)


def _select_available(masks: np.ndarray, uniform_samples: np.ndarray) -> np.ndarray:
    """Return the index of one True in each row of `masks`, by inverse transform sampling."""
    counts = masks.cumsum(axis=1)
    return (counts <= uniform_samples[:, None] * counts[:, -1:]).sum(axis=1)
