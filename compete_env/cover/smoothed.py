"""A stable approximation of the best-constant-label goal, for any number of labels and rounds."""

import numpy as np

from compete_env.cover.goals import BatchedGoal, batched, count_labels
from compete_env.cover.sequences import iterate_chunks, validate_sizes
from compete_env.cover.water_filling import water_fill

_RATES = np.geomspace(1e-7, 1e2, 1000)


class LogSumExp:
    """A smooth approximation of the maximum count: `log(sum(exp(rate * counts))) / scale`.

    Incrementing the count of label j adds `log(1 + p[j] * (exp(rate) - 1)) / scale`, where p is the softmax
    of `rate * counts`. Stability requires that these increments, each minus the smallest, sum to at most 1.
    The worst-case p is uniform over all labels but one, and `scale` is the minimum that allows for it.

    Attributes:
        offset: The constant that raises the goal's mean to at least 1 - 1/K, by Jensen's inequality.
        slack: An upper bound on the goal minus the best constant label's mistake rate. `rate` is chosen
            to minimize it.
    """

    def __init__(self, horizon: int, n_labels: int) -> None:
        self.horizon = horizon
        self.n_labels = n_labels
        growths = np.expm1(_RATES)
        scales = (n_labels - 1) * np.log1p(growths / (n_labels - 1))
        offsets = (np.log(n_labels) / horizon + np.log1p(growths / n_labels)) / scales - 1 / n_labels
        slacks = offsets + 1 - _RATES / scales
        best_index = slacks.argmin()
        self.rate = float(_RATES[best_index])
        self.scale = float(scales[best_index])
        self.offset = float(offsets[best_index])
        self.slack = float(slacks[best_index])

    def compute_goal(self, sequences: np.ndarray) -> np.ndarray:
        """Return the allowed mistake rate for each row of `sequences`."""
        if sequences.shape[1] != self.horizon:
            raise ValueError(
                f"this goal requires sequences of length {self.horizon}, got {sequences.shape[1]}"
            )
        exponents = self.rate * count_labels(sequences, self.n_labels)
        return 1 - np.logaddexp.reduce(exponents, axis=1) / (self.scale * self.horizon) + self.offset

    def compute_increments(self, counts: np.ndarray) -> np.ndarray:
        """Return, for each row of `counts` and each label, the increase from one more of that label."""
        weights = np.exp(self.rate * (counts - counts.max(axis=1, keepdims=True)))
        return np.log1p(weights / weights.sum(axis=1, keepdims=True) * np.expm1(self.rate)) / self.scale


def smoothed_best_constant(horizon: int, n_labels: int) -> BatchedGoal:
    """Create a stable, achievable goal that approximates the mistake rate of the best constant label.

    Args:
        horizon: The length of a sequence.
        n_labels: The number of labels, at least 2.

    Returns:
        A goal that exceeds the best constant label's mistake rate by at most
        `sqrt(2 * log(n_labels) / horizon)`.

    Raises:
        ValueError: If `horizon` or `n_labels` is out of range.
    """
    return batched(LogSumExp(*validate_sizes(horizon, n_labels)).compute_goal)


class CountPlayoutSolver:
    """Playout for the smoothed goal. It samples only label counts, so its cost is independent of horizon."""

    def __init__(self, horizon: int, n_labels: int, playouts: int, rng: np.random.Generator) -> None:
        self._log_sum_exp = LogSumExp(horizon, n_labels)
        self._playouts = playouts
        self._rng = rng
        self.slack = self._log_sum_exp.slack

    def compute_probabilities(self, past: np.ndarray) -> np.ndarray:
        """Return the forecast distribution after the labels `past`."""
        n_labels = self._log_sum_exp.n_labels
        n_remaining = self._log_sum_exp.horizon - len(past) - 1
        counts = np.bincount(past, minlength=n_labels)
        total = np.zeros(n_labels)
        for rows in iterate_chunks(self._playouts, n_labels):
            future_counts = self._rng.multinomial(
                n_remaining, np.full(n_labels, 1 / n_labels), size=len(rows)
            )
            forecasts, _ = water_fill(self._log_sum_exp.compute_increments(counts + future_counts))
            total += forecasts.sum(axis=0)
        return total / self._playouts
