"""Built-in values of the `choice` rule: selection policies that depend on past rounds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from compete_env._core.checks import check_float, check_int
from compete_env._core.jit import kernel


@dataclass(frozen=True)
class Reputation:
    """A `choice` rule under which users select by each seat's past quality instead of its current output.

    A seat's reputation is its mean quality over the last `window` users that it served, and all users see the
    same value. In a prediction market, the reputation is the seat's score in the softmax, so `alpha`, `bias`
    and prices still apply. In a recommender market, it is a click rate, and users select the seat with the
    highest one, breaking ties at random.

    Args:
        window: The number of most recently served users in a seat's mean, from 1 to 100,000.
        epsilon: The probability that a user selects a seat uniformly at random instead. It is independent of
            the prediction market's rule `epsilon`, so the two combine to
            `1 - (1 - epsilon) * (1 - rules.epsilon)`.
        initial_score: A seat's reputation until it has served a user. The default is the highest possible
            quality: 1 for accuracy and click rates, and 0 for regression errors and the Brier and log scores.
            A custom `quality` has no known maximum, so it requires this argument. In a recommender market it
            must be from 0 to 1.

    Raises:
        ValueError: If an argument is outside its range.

    Example:
        >>> import compete_env as ce
        >>> choice = ce.Reputation(window=20, epsilon=0.1)
        >>> ce.compete("digits", [ce.KNN()] * 3, rounds=200, choice=choice, alpha=8, seed=0).rules.choice
        Reputation(window=20, epsilon=0.1)
    """

    window: int = 100
    epsilon: float = 0.0
    initial_score: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "window", check_int("window", self.window, 1, 100_000))
        object.__setattr__(self, "epsilon", check_float("epsilon", self.epsilon, 0, 1))
        if self.initial_score is not None:
            object.__setattr__(self, "initial_score", check_float("initial_score", self.initial_score))

    def __repr__(self) -> str:
        # Results directories identify a rule by this text, and those of release 0.2 have no initial_score.
        initial_score = "" if self.initial_score is None else f", initial_score={self.initial_score!r}"
        return f"Reputation(window={self.window!r}, epsilon={self.epsilon!r}{initial_score})"


@dataclass(frozen=True)
class EpsilonGreedy:
    """The recommender market's default `choice` rule, under which each user is an epsilon-greedy bandit.

    A user selects the seat at which their own click rate has been highest. A seat that they have not tried
    has the rate 0, and ties are broken at random. These are the users of Ginart et al. (2021).

    Args:
        decay: The nonnegative exponent of the exploration rate. After n visits, a user selects a seat
            uniformly at random with probability `max(n, 1) ** -decay`. With 0, every selection is random.

    Raises:
        ValueError: If `decay` is negative or not finite.
    """

    decay: float = 0.3

    def __post_init__(self) -> None:
        object.__setattr__(self, "decay", check_float("decay", self.decay, 0))


@dataclass(frozen=True)
class UCB:
    """A `choice` rule of the recommender market, under which each user runs the UCB1 bandit algorithm.

    A user first tries every seat once. After that they select the seat with the highest upper confidence
    bound, `click_rate + sqrt(exploration * ln(n) / visits)`. Here `n` is the user's total number of visits,
    and `click_rate` and `visits` are the user's own statistics at that seat. Ties are broken at random.

    Args:
        exploration: The nonnegative coefficient of the confidence term. Larger values cause more exploration.

    Raises:
        ValueError: If `exploration` is negative or not finite.
    """

    exploration: float = 2.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "exploration", check_float("exploration", self.exploration, 0))


def has_same_statistics(choice: Any, other: Any) -> bool:
    """Return whether a market derives the same statistics from its past rounds under both `choice` rules."""
    if isinstance(choice, Reputation) and isinstance(other, Reputation):
        return (choice.window, choice.initial_score) == (other.window, other.initial_score)
    return all(
        isinstance(choice, rule) == isinstance(other, rule) for rule in (Reputation, EpsilonGreedy, UCB)
    )


@kernel(fastmath={"reassoc"})
def update_reputation(quality_window: np.ndarray, served_count: int, quality: float) -> float:
    """Add `quality` to a seat's ring buffer and return the buffer's mean.

    Args:
        quality_window: The ring buffer, modified in place.
        served_count: The number of users that the seat served before this one.
        quality: The quality that this user received.
    """
    quality_window[served_count % len(quality_window)] = quality
    count = min(served_count + 1, len(quality_window))
    total = 0.0
    for i in range(count):  # A running sum would permanently keep the rounding error of one huge loss.
        total += quality_window[i]
    return total / count
