"""The action distributions that the network's outputs parameterize, for each kind of action space.

A distribution draws samples, of shape (rows, width), which `decode_samples` converts to actions. Each row's
sample depends only on that row's uniform sample. `ppo.py` has the differentiable log probabilities.
"""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space

from compete_env._core.jit import kernel
from compete_env._core.random import draw_uniform

LOG_STD_RANGE = (-4.0, 1.0)
_NO_UNIFORM_SAMPLES = np.empty(0)
_NO_MASKS = np.empty((0, 0), bool)


class Categorical:
    """Independent categorical distributions for the components of a `Discrete` or `MultiDiscrete` space.

    Attributes:
        sizes: The number of choices in each component. The outputs are their concatenated logits.
        width, n_outputs: The number of values in a sample, and the number of network outputs.
    """

    def __init__(self, space: Discrete | MultiDiscrete) -> None:
        self._space = space
        self.sizes = np.array(space.n if isinstance(space, Discrete) else space.nvec, np.int64).ravel()
        self.width = len(self.sizes)
        self.n_outputs = int(self.sizes.sum())

    def draw_samples(
        self, outputs: np.ndarray, uniform_samples: np.ndarray | None, masks: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return samples among the choices that `masks` allows, and their log probabilities.

        If `uniform_samples` is None, each sample is the mode.
        """
        samples = np.empty((len(outputs), self.width), np.float32)
        log_probabilities = np.zeros(len(outputs), np.float32)
        _draw_categorical(
            outputs,
            self.sizes,
            _NO_UNIFORM_SAMPLES if uniform_samples is None else uniform_samples,
            _NO_MASKS if masks is None else masks,
            samples,
            log_probabilities,
        )
        return samples, log_probabilities

    def decode_samples(self, samples: np.ndarray) -> np.ndarray:
        """Return the action for each row of `samples`."""
        return samples.astype(np.int64).reshape(len(samples), *self._space.shape or ())


class Normal:
    """Independent normal distributions for a `Box`, in units in which each component spans [-1, 1].

    Attributes:
        width: The number of values in a sample.
        n_outputs: The number of network outputs: the means, and then the log standard deviations.
    """

    def __init__(self, space: Box) -> None:
        self._space = space
        self.width = space.low.size
        self.n_outputs = 2 * self.width
        low, high = space.low.astype(float), space.high.astype(float)
        self._center = (low + high) / 2
        self._radius = (high - low) / 2

    def draw_samples(
        self, outputs: np.ndarray, uniform_samples: np.ndarray | None, masks: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return samples and their log densities, up to a constant. `masks` is ignored.

        If `uniform_samples` is None, each sample is the mean.
        """
        noise = np.zeros((len(outputs), self.width), np.float32)
        if uniform_samples is not None:
            _draw_standard_normal(uniform_samples, noise)
        log_stds = outputs[:, self.width : self.n_outputs].clip(*LOG_STD_RANGE)
        samples = outputs[:, : self.width] + np.exp(log_stds) * noise
        return samples, -(noise**2 / 2 + log_stds).sum(1)

    def decode_samples(self, samples: np.ndarray) -> np.ndarray:
        """Return the action for each row of `samples`, clipped to the space."""
        space = self._space
        actions = self._center + self._radius * samples
        return actions.clip(space.low, space.high).astype(space.dtype)


def create_distribution(space: Space[Any]) -> Categorical | Normal:
    """Return the distribution for the action space `space`, or raise a TypeError if there is none."""
    if isinstance(space, Discrete | MultiDiscrete):
        return Categorical(space)
    if isinstance(space, Box):
        return Normal(space)
    raise TypeError(f"action_space must be Discrete, MultiDiscrete or Box, got {space}")


@kernel(inline=True)
def _derive_uniform(uniform_sample: float, index: int) -> float:
    """Return the uniform sample at `index` in the stream whose key is the mantissa of `uniform_sample`."""
    return draw_uniform(np.int64(uniform_sample * 2**53), index)


@kernel(allocates=True, nogil=True)
def _draw_categorical(
    logits: np.ndarray,
    sizes: np.ndarray,
    uniform_samples: np.ndarray,
    masks: np.ndarray,
    samples: np.ndarray,
    log_probabilities: np.ndarray,
) -> None:
    """Write `samples`, and add to `log_probabilities`. `uniform_samples` and `masks` may be empty."""
    weights = np.empty(logits.shape[1], np.float32)
    for row in range(len(logits)):
        start = 0
        for component, size in enumerate(sizes):
            choice = start
            max_logit = np.float32(-np.inf)
            for j in range(start, start + size):
                if (not len(masks) or masks[row, j]) and logits[row, j] > max_logit:
                    choice, max_logit = j, logits[row, j]
            if len(uniform_samples) and max_logit > -np.inf:
                total = np.float32(0)
                for j in range(start, start + size):
                    if not len(masks) or masks[row, j]:
                        total += np.exp(logits[row, j] - max_logit)
                    weights[j] = total
                threshold = total * _derive_uniform(uniform_samples[row], component)
                choice = start
                for j in range(start, start + size - 1):
                    choice += weights[j] <= threshold
                log_probabilities[row] += logits[row, choice] - max_logit - np.log(total)
            samples[row, component] = choice - start
            start += size


@kernel(nogil=True)
def _draw_standard_normal(uniform_samples: np.ndarray, noise: np.ndarray) -> None:
    """Fill each row of `noise` from its element of `uniform_samples`, by the Box-Muller transform."""
    for row, uniform_sample in enumerate(uniform_samples):
        for j in range(noise.shape[1]):
            radius = np.sqrt(-2 * np.log1p(-_derive_uniform(uniform_sample, 2 * j)))
            noise[row, j] = radius * np.cos(2 * np.pi * _derive_uniform(uniform_sample, 2 * j + 1))
