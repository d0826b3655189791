"""The theorems of Ginart et al. (2021): each published bound, and the exact value on its proof's data.

Theorems 4.1 to 4.3 give lower bounds on the risk, or expected loss, of k competing predictors that start
with s seed samples each. The name of each of their functions starts with that of the proof's distribution
in `compete_env.data.synthetic`. A risk is the mean over the predictors, in the limit of infinitely many
rounds. A risk ratio divides it by the risk of a predictor without competitors.

Theorem 4.4 states when users are served best by a finite number of predictors that is greater than 1. Its
functions are `sweet_spot`, `covariance_limit`, `duopoly_quality` and `crowd_quality`.
"""

import math

import numpy as np

from compete_env._core.checks import check_float, check_int

__all__ = [
    "covariance_limit",
    "crowd_quality",
    "duopoly_quality",
    "noisy_label_bound",
    "noisy_label_ratio",
    "rare_label_bound",
    "rare_label_risk",
    "sweet_spot",
    "two_points_bound",
    "two_points_ratio",
    "uniform_noise_bound",
    "uniform_noise_ratio",
]

_NOISE_RATE = 1 / 3
_ABSORBING_MARGIN = 30  # the correct label loses a vote margin of this size with probability 2 ** -30


def rare_label_bound(n_agents: int, seed_size: int) -> float:
    """Return the lower bound of Theorem 4.1 (equation 4) on the risk at infinite alpha.

    Args:
        n_agents: The number of predictors, k, which is at least 1.
        seed_size: The number of seed samples of each predictor, s, which is at least 2.

    Returns:
        The bound (1 - exp(1 - k)) / (4ks) on the error rate. It is 0 for a single predictor.

    Raises:
        ValueError: If an argument is out of range.
    """
    k = check_int("n_agents", n_agents, 1)
    s = check_int("seed_size", seed_size, 2)
    return (1 - math.exp(1 - k)) / (4 * k * s)


def rare_label_risk(n_agents: int, seed_size: int) -> float:
    """Return the exact risk in Theorem 4.1, for 1-NN predictors at infinite alpha.

    The distribution is `synthetic.rare_label(seed_size)`, in which Y = X and P(X = 1) = 1/s.

    Args:
        n_agents: The number of predictors, k, which is at least 1.
        seed_size: The number of seed samples of each predictor, s, which is at least 2.

    Returns:
        The predictors' mean error rate, which is 0 for a single predictor.

    Raises:
        ValueError: If an argument is out of range.

    Example:
        >>> import compete_env as ce
        >>> round(ce.theorems.rare_label_risk(2, 5), 4), round(ce.theorems.rare_label_bound(2, 5), 4)
        (0.0551, 0.0158)
    """
    k = check_int("n_agents", n_agents, 1)
    s = check_int("seed_size", seed_size, 2)

    def compute_unlearned_probability(frequency: float) -> float:
        # A predictor never learns a label that its seed set lacks, unless all seed sets lack the label and
        # this predictor wins its first sample.
        missing_probability = (1 - frequency) ** s
        return missing_probability - missing_probability**k / k

    return sum(frequency * compute_unlearned_probability(frequency) for frequency in (1 / s, 1 - 1 / s))


def noisy_label_bound(alpha: float, seed_size: int) -> float:
    """Return the lower bound of Theorem 4.2 on the risk ratio of two 1-NN predictors.

    This is the formula as printed, which exceeds the exact ratio for alpha just above log(2). The paper's
    equation 55 gives a smaller last factor, with 4 / (2 + exp(alpha)) in place of 2 / (2 + exp(alpha)).

    Args:
        alpha: The inverse temperature of the users' choice, which may be infinite.
        seed_size: The number of seed samples of each predictor, s, which is at least 2.

    Returns:
        The bound, or NaN for `alpha <= log(2)`, which the theorem does not cover.

    Raises:
        ValueError: If an argument is out of range.
    """
    p_correct = _compute_choice_probability(alpha)
    s = check_int("seed_size", seed_size, 2)
    if alpha <= math.log(2):
        return math.nan
    choice_factor = p_correct / (2 - p_correct)  # 1 - 2 / (2 + e^alpha)
    return 1 + (8 / (9 * math.sqrt(s))) ** (s / 2) * choice_factor**2 / (54 * math.sqrt(2 * s))


def noisy_label_ratio(alpha: float, seed_size: int) -> float:
    """Return the exact risk ratio in Theorem 4.2, for two `KNN()` predictors.

    The distribution is `synthetic.noisy_label()`, in which X is constant and P(Y = 0) = 1/3. A predictor's
    state is its vote margin: the count of ones minus the count of zeros in its data. This function solves the
    pair's Markov chain for the probability that one of them predicts the wrong label permanently.

    Args:
        alpha: The inverse temperature of the users' choice, which may be infinite.
        seed_size: The number of seed samples of each predictor, s, from 1 to 100.

    Returns:
        The ratio of error rates, which is 1 for `alpha <= log(2)`.

    Raises:
        ValueError: If an argument is out of range.

    Example:
        >>> import compete_env as ce
        >>> round(ce.theorems.noisy_label_ratio(2, 3), 3), round(ce.theorems.noisy_label_bound(2, 3), 3)
        (1.305, 1.002)
    """
    from scipy.stats import binom

    p_correct = _compute_choice_probability(alpha)
    s = check_int("seed_size", seed_size, 1, 100)
    if alpha <= math.log(2):
        return 1.0
    max_margin = _ABSORBING_MARGIN + s
    initial_distribution = np.zeros(2 * max_margin + 1)
    n_ones = np.arange(s)
    # The oldest sample breaks a tied vote. An oldest 0 therefore counts twice, and a margin of 0 predicts 1.
    for oldest_vote, probability in ((1, 1 - _NOISE_RATE), (-2, _NOISE_RATE)):
        margins = oldest_vote + 2 * n_ones - (s - 1)
        initial_distribution[max_margin + margins] += probability * binom.pmf(n_ones, s - 1, 1 - _NOISE_RATE)
    absorption = _solve_absorption_probabilities(p_correct, max_margin)
    failure_probability = initial_distribution @ absorption @ initial_distribution
    return float(1 + failure_probability * (1 / 2 - _NOISE_RATE) / _NOISE_RATE)


def two_points_bound(n_agents: int, seed_size: int) -> float:
    """Return the lower bound of Theorem 4.3 (i) on the risk ratio of least squares, for any positive alpha.

    Args:
        n_agents: The number of predictors, k, which is at least 1.
        seed_size: The number of seed samples of each predictor, s, which is at least 1.

    Returns:
        The bound `1 + 1 / (7056 * s**1.5)`, or NaN for a single predictor, which the theorem does not cover.

    Raises:
        ValueError: If an argument is out of range.
    """
    k = check_int("n_agents", n_agents, 1)
    s = check_int("seed_size", seed_size, 1)
    return 1 + 1 / (7056 * s**1.5) if k > 1 else math.nan


def two_points_ratio(n_agents: int, seed_size: int) -> float:
    """Return the exact risk ratio in Theorem 4.3 (i), for least-squares predictors.

    The distribution is `synthetic.two_points(gap)`, in which Y is 0 or `gap`, in the limit of a large gap.
    The predictors with the highest and the lowest seed mean win every user and converge to the two points.
    The others receive no further samples.

    Args:
        n_agents: The number of predictors, k, which is at least 1.
        seed_size: The number of seed samples of each predictor, s, which is at least 1.

    Returns:
        The ratio of mean squared errors, which is 1 for a single predictor.

    Raises:
        ValueError: If an argument is out of range.

    Example:
        >>> import compete_env as ce
        >>> round(ce.theorems.two_points_ratio(4, 3), 3), round(ce.theorems.two_points_bound(4, 3), 5)
        (1.594, 1.00003)
    """
    from scipy.stats import binom

    k = check_int("n_agents", n_agents, 1)
    s = check_int("seed_size", seed_size, 1)
    if k == 1:
        return 1.0
    n_ones = np.arange(s + 1)
    maximum_pmf = np.diff(binom.cdf(n_ones, s, 1 / 2) ** k, prepend=0)
    return float(1 + 1 / s + 2 * (1 - maximum_pmf @ (2 * n_ones / s - 1) ** 2) / k)


def uniform_noise_bound(n_agents: int) -> float:
    """Return the lower bound of Theorem 4.3 (ii) on the risk ratio of least squares, at infinite alpha.

    Args:
        n_agents: The number of predictors, k, which is at least 1.

    Returns:
        The bound 2k / (k + 1).

    Raises:
        ValueError: If an argument is out of range.
    """
    k = check_int("n_agents", n_agents, 1)
    return 2 * k / (k + 1)


def uniform_noise_ratio(n_agents: int) -> float:
    """Return the exact risk ratio in Theorem 4.3 (ii), for least-squares predictors at infinite alpha.

    The distribution is `synthetic.uniform_noise()`, in which X = 1 and Y is uniform. The predictors converge
    to the centers of k equal intervals.

    Args:
        n_agents: The number of predictors, k, which is at least 1.

    Returns:
        The ratio of mean squared errors, `2 - 1 / k**2`.

    Raises:
        ValueError: If an argument is out of range.

    Example:
        >>> import compete_env as ce
        >>> ce.theorems.uniform_noise_ratio(4), ce.theorems.uniform_noise_bound(4)
        (1.9375, 1.6)
    """
    return 2 - 1 / check_int("n_agents", n_agents, 1) ** 2


def sweet_spot(accuracy: float, delta: float, epsilon: float, rho: float) -> tuple[float, float]:
    """Return Theorem 4.4's interval of alpha in which user quality peaks at a finite agent count above 1.

    The theorem assumes that `rho` is below `covariance_limit(accuracy, delta)`, which is not checked here.

    Args:
        accuracy: The accuracy of a predictor without competitors, from 0.5 to 1.
        delta: The accuracy that each predictor loses in a duopoly, from 0 to 0.5.
        epsilon: The accuracy of a predictor that has only its seed set, minus 1/2, from 0 to 0.2.
        rho: The covariance of the two duopolists' correctness indicators, from -0.25 to 0.25.

    Returns:
        The lower and the upper limit of alpha. The lower limit is infinite if the formula gives no alpha at
        which two predictors outperform one. The upper limit is infinite if `accuracy` is 1.

    Raises:
        ValueError: If an argument is out of range.

    Example:
        >>> import compete_env as ce
        >>> [round(alpha, 3) for alpha in ce.theorems.sweet_spot(0.9, delta=0.05, epsilon=0.05, rho=0)]
        [0.829, 1.974]
    """
    epsilon = check_float("epsilon", epsilon, 0, 0.2)
    rho = check_float("rho", rho, -0.25, 0.25)
    gain = accuracy - _compute_duopoly_accuracy(accuracy, delta) ** 2 - rho
    low = math.log(gain / (gain - 2 * delta)) if gain > 2 * delta else math.inf
    high = math.log((1 - 4 * epsilon) * accuracy / (1 - accuracy)) if accuracy < 1 else math.inf
    return low, high


def covariance_limit(accuracy: float, delta: float) -> float:
    """Return the upper limit on `rho` that Theorem 4.4 assumes (equation 142).

    Args:
        accuracy: The accuracy of a predictor without competitors, from 0.5 to 1.
        delta: The accuracy that each predictor loses in a duopoly, from 0 to 0.5.

    Returns:
        The value below which the covariance of the two duopolists' correctness indicators must lie.

    Raises:
        ValueError: If an argument is out of range.
    """
    duopoly_accuracy = _compute_duopoly_accuracy(accuracy, delta)
    return duopoly_accuracy - duopoly_accuracy**2 - 6 * delta


def duopoly_quality(alpha: float, accuracy: float, delta: float, rho: float) -> float:
    """Return the users' expected quality with two predictors, in the model of Theorem 4.4 (equation 125).

    Args:
        alpha: The inverse temperature of the users' choice, which may be infinite.
        accuracy: The accuracy of a predictor without competitors, from 0.5 to 1.
        delta: The accuracy that each predictor loses in a duopoly, from 0 to 0.5.
        rho: The covariance of the two duopolists' correctness indicators, from -0.25 to 0.25.

    Returns:
        The probability that a user selects a correct prediction.

    Raises:
        ValueError: If an argument is out of range.
    """
    duopoly_accuracy = _compute_duopoly_accuracy(accuracy, delta)
    p_both_correct = duopoly_accuracy**2 + check_float("rho", rho, -0.25, 0.25)
    return p_both_correct + 2 * _compute_choice_probability(alpha) * (duopoly_accuracy - p_both_correct)


def crowd_quality(alpha: float, epsilon: float) -> float:
    """Return the users' expected quality with infinitely many predictors, in Theorem 4.4 (equation 109).

    Args:
        alpha: The inverse temperature of the users' choice, which may be infinite.
        epsilon: The accuracy of a predictor that has only its seed set, minus 1/2, from -0.49 to 0.49.

    Returns:
        The probability that a user selects a correct prediction.

    Raises:
        ValueError: If an argument is out of range.
    """
    p_correct = _compute_choice_probability(alpha)
    accuracy = 1 / 2 + check_float("epsilon", epsilon, -0.49, 0.49)
    return accuracy * p_correct / (accuracy * p_correct + (1 - accuracy) * (1 - p_correct))


def _compute_duopoly_accuracy(accuracy: float, delta: float) -> float:
    """Validate `accuracy` and `delta`, and return each duopolist's accuracy."""
    return check_float("accuracy", accuracy, 0.5, 1) - check_float("delta", delta, 0, 0.5)


def _compute_choice_probability(alpha: float) -> float:
    """Return the probability that a user with this `alpha` selects a correct prediction over a wrong one."""
    if alpha not in (math.inf, -math.inf):
        alpha = check_float("alpha", alpha)
    return (1 + math.tanh(alpha / 2)) / 2


def _solve_absorption_probabilities(p_correct: float, max_margin: int) -> np.ndarray:
    """Return, for each pair of initial vote margins, the probability that one stays negative permanently.

    Args:
        p_correct: The probability that a user selects a correct prediction over a wrong one.
        max_margin: Margins range from `-max_margin` to `max_margin`.
    """
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    n_margins = 2 * max_margin + 1
    states = np.arange(n_margins**2)
    margin_indices = np.array(np.divmod(states, n_margins))
    predicts_one = margin_indices >= max_margin
    is_unanimous = predicts_one[0] == predicts_one[1]
    # Below -max_margin, against a correct rival, the margin is a gambler's ruin random walk.
    escape_probability = 1 - (1 - _NOISE_RATE) * (1 - p_correct) / (_NOISE_RATE * p_correct)
    coefficients = sparse.eye_array(n_margins**2, format="csr")
    absorbed_probability = np.zeros(n_margins**2)
    for seat, stride in enumerate((n_margins, 1)):
        for step, label_probability in ((1, 1 - _NOISE_RATE), (-1, _NOISE_RATE)):
            is_correct = predicts_one[seat] == (step > 0)
            win_probability = np.where(is_unanimous, 1 / 2, np.where(is_correct, p_correct, 1 - p_correct))
            step_probability = label_probability * win_probability
            next_indices = margin_indices[seat] + step
            exit_probability = step_probability * escape_probability * ((next_indices < 0) & ~is_unanimous)
            clipped_step = np.clip(next_indices, 0, n_margins - 1) - margin_indices[seat]
            next_states = states + stride * clipped_step
            coefficients -= sparse.csr_array(
                (step_probability - exit_probability, (states, next_states)), coefficients.shape
            )
            absorbed_probability += exit_probability
    # The last state, in which both margins are max_margin, is absorbing and has probability 0.
    solution = spsolve(coefficients[:-1, :-1], absorbed_probability[:-1])
    return np.append(solution, 0).reshape(n_margins, n_margins)
