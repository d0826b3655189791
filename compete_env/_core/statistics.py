"""Statistics of samples."""

from typing import Any

import numpy as np

# By Hoeffding's inequality, exchangeable samples exceed this with a probability below 1e-7.
_SIGN_TEST_THRESHOLD = 6


def compute_standard_error(samples: np.ndarray) -> Any:
    """Return the standard error of the mean of `samples` over its last axis."""
    return samples.std(-1, ddof=1) / samples.shape[-1] ** 0.5


def differ_significantly(first: np.ndarray, second: np.ndarray) -> Any:
    """Return whether the means of paired samples over the last axis differ. It needs at least 37 pairs."""
    differences = np.where(np.isclose(first, second), 0, first - second)
    return np.abs(differences.sum(-1)) > _SIGN_TEST_THRESHOLD * np.linalg.norm(differences, axis=-1)
