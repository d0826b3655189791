"""Estimates of mean returns, and of their paired differences, over episodes and training seeds."""

from typing import NamedTuple

import numpy as np

from compete_env._core.statistics import compute_standard_error

SIGNIFICANT_Z_SCORE = 3


class Estimate(NamedTuple):
    """A mean with its standard error and its 95% confidence interval."""

    mean: float
    standard_error: float
    low: float
    high: float


def estimate_difference(first_returns: np.ndarray, second_returns: np.ndarray | None = None) -> Estimate:
    """Estimate the first mean return, minus the second if it is given.

    The arrays are by training seed and episode. All seeds share the episodes, so the variance has a term for
    the episodes, and one for the seeds of each array that has several. The interval is Student's, with the
    Welch-Satterthwaite degrees of freedom of these terms.
    """
    from scipy import stats

    if second_returns is None:
        second_returns = np.zeros_like(first_returns[:1])
    differences = first_returns.mean(0) - second_returns.mean(0)
    seed_means = [returns.mean(1) for returns in (first_returns, second_returns) if len(returns) > 1]
    samples = [differences, *seed_means]
    variances = np.array([compute_standard_error(sample) ** 2 for sample in samples])
    mean, error = float(differences.mean()), float(variances.sum() ** 0.5)
    if error == 0:
        return Estimate(mean, error, mean, mean)
    variance_shares = variances / variances.sum()
    degrees_of_freedom = 1 / (variance_shares**2 / [len(sample) - 1 for sample in samples]).sum()
    margin = error * float(stats.t.ppf(0.975, degrees_of_freedom))
    return Estimate(mean, error, mean - margin, mean + margin)


def get_verdict(difference: float, standard_error: float) -> str:
    """Return whether a policy that leads by `difference` wins, loses or ties."""
    if abs(difference) > SIGNIFICANT_Z_SCORE * standard_error:
        return "wins" if difference > 0 else "loses"
    return "ties"
