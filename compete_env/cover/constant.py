"""The forecaster with minimal regret against the best constant label."""

from functools import lru_cache, partial

import numpy as np

from compete_env.cover.counts import BinarySolver, CountTable
from compete_env.cover.forecaster import Forecaster, Seed, Solver
from compete_env.cover.goals import batched, count_labels
from compete_env.cover.smoothed import CountPlayoutSolver

# Every seat and replicate of a market uses the same table.
_get_count_table = lru_cache(maxsize=1)(CountTable)


def best_constant(
    horizon: int, n_labels: int, *, playouts: int | None = None, seed: Seed = None
) -> Forecaster:
    """Create a forecaster that competes with the best constant label in hindsight.

    Its goal is `1 - largest_label_count / horizon`, which is stable for two labels and in general not for
    more. The forecaster is computed over label counts instead of sequences, so it reaches much longer
    horizons than `cover.Forecaster` does with the same goal.

    Args:
        horizon: The length of a sequence.
        n_labels: The number of labels, at least 2. The labels are 0 to `n_labels - 1`.
        playouts: None selects the exact minimax forecaster. With 2 labels it has a closed form, for any
            horizon. The maximum horizon is 733 with 3 labels, 239 with 4, 133 with 5, 55 with 10, and 25
            with 100. An integer selects the goal `cover.smoothed_best_constant`, averaged over that many
            random continuations, which works at any size but has a larger slack.
        seed: The seed or the NumPy generator for the random continuations.

    Returns:
        A forecaster whose `slack` is its worst-case regret per round, or with playouts an upper bound on it.

    Raises:
        TooLargeError: If `playouts` is None and `horizon` exceeds the maximum.
        ValueError: If an argument is out of range.

    Example:
        >>> import compete_env as ce
        >>> round(ce.cover.best_constant(horizon=10, n_labels=2).slack, 3)
        0.123
    """
    phi = batched(partial(_compute_best_constant_mistake_rate, n_labels))
    return _BestConstantForecaster(phi, horizon, n_labels, playouts=playouts, seed=seed)


def _compute_best_constant_mistake_rate(n_labels: int, sequences: np.ndarray) -> np.ndarray:
    """Return the mistake rate of the most frequent label in each row of `sequences`."""
    return 1 - count_labels(sequences, n_labels).max(axis=1) / sequences.shape[1]


class _BestConstantForecaster(Forecaster):
    """A forecaster whose solvers use label counts instead of complete sequences."""

    def _create_exact_solver(self) -> Solver:
        if self.n_labels == 2:
            return BinarySolver(self.horizon)
        return _get_count_table(self.horizon, self.n_labels)

    def _create_playout_solver(self, playouts: int, rng: np.random.Generator) -> Solver:
        return CountPlayoutSolver(self.horizon, self.n_labels, playouts, rng)
