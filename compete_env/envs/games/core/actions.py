"""Validation and conversion of the actions that a `Game` receives."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from compete_env._core.jit import cache_dispatch, kernel
from compete_env.agents.calls import find_invalid_action
from compete_env.envs.random_actions import get_component_sizes


class ActionConverter:
    """Converts a runner's actions, which are float64 with a last axis of components, to those of `space`.

    Attributes:
        component_sizes: The number of values of each component. It is empty for a `Box`.
    """

    def __init__(self, space: Any) -> None:
        self._space = space
        self._is_discrete = not isinstance(space, Box)
        self.component_sizes = get_component_sizes(space) if self._is_discrete else np.empty(0, np.int64)

    def find_invalid_index(self, actions: np.ndarray) -> int:
        """Return the flat index of an invalid value in `actions`, or -1. A `Box` is not enforced."""
        if len(self.component_sizes) <= 1:
            return find_invalid_action(actions, int(self.component_sizes.sum()))
        for component, size in enumerate(self.component_sizes.tolist()):
            if (index := find_invalid_action(actions[..., component, None].copy(), size)) >= 0:
                return index * len(self.component_sizes) + component
        return -1

    def find_empty_masks(self, masks: np.ndarray) -> np.ndarray:
        """Return, by market, seat and component, whether `masks` leave no value available."""
        starts = self.component_sizes.cumsum() - self.component_sizes
        return ~np.logical_or.reduceat(masks, starts, axis=-1)

    def convert_actions(self, actions: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """Return a copy of the valid `actions`, each moved to the nearest that space and `masks` allow."""
        if not self._is_discrete:
            return actions.clip(self._space.low, self._space.high)
        integer_actions = actions.astype(np.int64, order="C")
        if masks is not None:
            _replace_masked_actions(integer_actions, masks, self.component_sizes)
        return integer_actions if self._space.shape else integer_actions[..., 0]


@kernel(inline=True)
def _find_nearest_available(mask: np.ndarray, action: int) -> int:
    """Return the index of the True in `mask` that is nearest to `action`, or the lower of two."""
    for distance in range(len(mask)):
        if action >= distance and mask[action - distance]:
            return action - distance
        if action + distance < len(mask) and mask[action + distance]:
            return action + distance
    return action


@cache_dispatch
@kernel(nogil=True)
def _replace_masked_actions(actions: np.ndarray, masks: np.ndarray, component_sizes: np.ndarray) -> None:
    """Replace each component of `actions` with the nearest value that `masks` allow."""
    for market in range(len(actions)):
        for seat in range(actions.shape[1]):
            start = 0
            for component, size in enumerate(component_sizes):
                mask = masks[market, seat, start : start + size]
                actions[market, seat, component] = _find_nearest_available(
                    mask, actions[market, seat, component]
                )
                start += size
