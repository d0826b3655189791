"""The lemma's two conditions on a goal: stability and its mean."""

from dataclasses import dataclass

import numpy as np

from compete_env.cover.exact import SequenceTable
from compete_env.cover.goals import Goal, format_sequence, tabulate_goal, validate_goal
from compete_env.cover.sequences import decode_sequences, validate_sizes

# Typical goals meet the conditions with equality, so the comparisons must tolerate rounding errors.
_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Violation:
    """A sequence and a position at which a goal is not stable, as `cover.find_violation` returns it.

    Each argument is a read-only attribute.

    Args:
        sequence: A complete sequence at which the goal violates the stability condition.
        position: The index, from 0, of the label that causes the violation.
        excess: The goal's value for `sequence`, minus its mean over all labels at `position`.
        limit: The maximum excess of a stable goal, which is `1 / (horizon * n_labels)`.
    """

    sequence: tuple[int, ...]
    position: int
    excess: float
    limit: float

    def __str__(self) -> str:
        return (
            f"phi of {format_sequence(self.sequence)} is {self.excess:.6g} above its mean over the labels at "
            f"position {self.position}, and the limit is {self.limit:.6g}"
        )


def find_max_violation(values: np.ndarray, horizon: int) -> tuple[int, float, float] | None:
    """Find the largest stability violation in `values`.

    Args:
        values: Goal values of sequences that differ, along axis 1, only in the label at one position.
        horizon: The sequence length.

    Returns:
        The flat index, the excess and the limit, or None if there is no violation.
    """
    excess = values - values.mean(axis=1, keepdims=True)
    max_index = int(excess.argmax())
    limit = 1 / (horizon * values.shape[1])
    if excess.flat[max_index] <= limit + _TOLERANCE * max(1, abs(values.flat[max_index])):
        return None
    return max_index, float(excess.flat[max_index]), limit


def find_violation(phi: Goal, horizon: int, n_labels: int) -> Violation | None:
    """Find a sequence and a position at which a goal fails the condition of `cover.is_stable`.

    Args:
        phi: The goal, as for `cover.Forecaster`.
        horizon: The length of a sequence.
        n_labels: The number of labels, at least 2.

    Returns:
        The largest violation at the first position that has one, or None if `phi` is stable.

    Raises:
        TooLargeError: If there are more than `2**22` sequences.
        ValueError: If an argument is out of range, or `phi` does not return a finite number.
    """
    horizon, n_labels = validate_sizes(horizon, n_labels)
    values = tabulate_goal(validate_goal(phi), horizon, n_labels)
    for position in range(horizon):
        if violation := find_max_violation(values.reshape(n_labels**position, n_labels, -1), horizon):
            index, excess, limit = violation
            sequence = decode_sequences(np.array(index), horizon, n_labels)
            return Violation(tuple(sequence.tolist()), position, excess, limit)
    return None


def is_stable(phi: Goal, horizon: int, n_labels: int) -> bool:
    """Return whether a goal is stable, by checking every sequence.

    A goal is stable if, at each position of each sequence, its maximum over the labels at that position is
    at most `1 / (horizon * n_labels)` above its mean over those labels. For two labels, this means that
    changing one label changes the goal by at most `1 / horizon`.

    Args:
        phi: The goal, as for `cover.Forecaster`.
        horizon: The length of a sequence.
        n_labels: The number of labels, at least 2.

    Returns:
        True if `phi` is stable. Otherwise, `cover.find_violation` reports where the condition fails.

    Raises:
        TooLargeError: If there are more than `2**22` sequences.
        ValueError: If an argument is out of range, or `phi` does not return a finite number.
    """
    return find_violation(phi, horizon, n_labels) is None


def goal_mean(phi: Goal, horizon: int, n_labels: int) -> float:
    """Compute the mean of a goal over all sequences.

    Args:
        phi: The goal, as for `cover.Forecaster`.
        horizon: The length of a sequence.
        n_labels: The number of labels, at least 2.

    Returns:
        The mean. No goal with a mean below `1 - 1 / n_labels` is achievable.

    Raises:
        TooLargeError: If there are more than `2**22` sequences.
        ValueError: If an argument is out of range, or `phi` does not return a finite number.
    """
    return float(tabulate_goal(validate_goal(phi), *validate_sizes(horizon, n_labels)).mean())


def is_achievable(phi: Goal, horizon: int, n_labels: int) -> bool:
    """Return whether some forecaster's expected mistake rate is at most `phi` on every sequence.

    By Cover's lemma, a stable goal is achievable if and only if its mean is at least `1 - 1 / n_labels`.
    For other goals that condition is necessary but not sufficient, so the game is solved exactly.

    Args:
        phi: The goal, as for `cover.Forecaster`.
        horizon: The length of a sequence.
        n_labels: The number of labels, at least 2.

    Returns:
        True if the `slack` of the exact forecaster for `phi` is at most 0, up to rounding.

    Raises:
        TooLargeError: If there are more than `2**22` sequences.
        ValueError: If an argument is out of range, or `phi` does not return a finite number.
    """
    return SequenceTable(validate_goal(phi), *validate_sizes(horizon, n_labels)).slack <= _TOLERANCE
