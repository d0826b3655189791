"""Derives a torch model's random draws from given uniform samples. This module requires torch.

A seeded torch generator would make a market's action depend on the other markets in its batch. Here each
row's action depends only on its own sample, and no global generator is read or advanced.
"""

from typing import Any

import numpy as np
import torch
from scipy.special import ndtri
from torch.overrides import TorchFunctionMode

from compete_env.market.streams import POLICIES, draw_seat_uniforms


class InverseTransformSampling(TorchFunctionMode):
    """A context in which torch's categorical, normal and uniform distributions use `uniform_samples`.

    Args:
        uniform_samples: A sample in [0, 1) for each row of the batch, which is the outermost axis of every
            draw. A row's further samples, such as those of other action components, are hashes of it.
    """

    def __init__(self, uniform_samples: np.ndarray) -> None:
        super().__init__()
        self._uniform_samples = uniform_samples
        self._row_keys = (uniform_samples * 2**53).astype(np.int64)
        self._draw_count = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.multinomial:
            return self._sample_categorical(args[0])
        if func is torch.Tensor.normal_:
            return self._fill_normal(*args, **kwargs or {})
        if func is torch.Tensor.uniform_:
            return self._fill_uniform(*args)
        if func is torch.normal:
            mean, std = args
            return mean + std * self._fill_normal(torch.empty_like(mean))
        return func(*args, **kwargs or {})

    def _draw_uniforms(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return the rows' next uniform samples, as an array of `shape`."""
        start = self._draw_count
        self._draw_count += int(np.prod(shape)) // len(self._row_keys)
        columns = [
            draw_seat_uniforms(self._row_keys, POLICIES, 0, index) if index else self._uniform_samples
            for index in range(start, self._draw_count)
        ]
        return np.column_stack(columns).reshape(shape)

    def _sample_categorical(self, probabilities: torch.Tensor) -> torch.Tensor:
        """Return a column with an index for each row of `probabilities`."""
        cumulative = probabilities.numpy(force=True).cumsum(1, np.float64)
        thresholds = self._draw_uniforms((len(cumulative), 1)) * cumulative[:, -1:]
        indices = (cumulative[:, :-1] <= thresholds).sum(1, keepdims=True)
        return torch.as_tensor(indices, device=probabilities.device)

    def _fill_normal(self, out: torch.Tensor, mean: float = 0.0, std: float = 1.0) -> torch.Tensor:
        """Fill `out` with independent normal samples."""
        return out.copy_(torch.from_numpy(mean + std * ndtri(self._draw_uniforms(out.shape))))

    def _fill_uniform(self, out: torch.Tensor, low: float = 0.0, high: float = 1.0) -> torch.Tensor:
        """Fill `out` with independent samples in [low, high)."""
        return out.copy_(torch.from_numpy(low + (high - low) * self._draw_uniforms(out.shape)))
