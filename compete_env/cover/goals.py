"""Goals: functions that specify the allowed mistake rate on each label sequence."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from compete_env.cover.sequences import count_sequences, decode_sequences, iterate_chunks, validate_labels

type Goal = Callable[[np.ndarray], Any]
"""A function that maps one complete sequence, a read-only int64 array, to a finite number."""


@dataclass(frozen=True)
class BatchedGoal:
    """A goal that evaluates many sequences in one call. Created by `batched`."""

    function: Callable[[np.ndarray], ArrayLike]

    def __call__(self, labels: ArrayLike) -> Any:
        """Return the goal's value for the sequence `labels`, or for each row if `labels` is 2-D."""
        if np.ndim(labels) == 2:
            return evaluate_goal(self, validate_labels("labels", labels, ndim=2))
        return float(evaluate_goal(self, validate_labels("labels", labels)[None])[0])


def batched(function: Callable[[np.ndarray], ArrayLike]) -> BatchedGoal:
    """Create a goal from a vectorized function, which is much faster than a call for each sequence.

    It can be used as a decorator.

    Args:
        function: A function that takes a read-only int64 array with one sequence in each row, and returns
            one finite number for each row.

    Returns:
        A goal, which can be called with one sequence or with an array of sequences.

    Example:
        >>> import compete_env as ce
        >>> @ce.cover.batched
        ... def fraction_of_ones(sequences):
        ...     return sequences.mean(axis=1)
        >>> fraction_of_ones([1, 0, 0, 0])
        0.25
    """
    return BatchedGoal(function)


def nearest(sequences: ArrayLike) -> BatchedGoal:
    """Create the goal of making no more mistakes than the best of some reference sequences.

    The goal is stable for two labels, and in general not for more. A forecaster achieves it up to its
    `slack`.

    Args:
        sequences: The reference sequences, one in each row. Their length is the horizon.

    Returns:
        The goal. Its value is the Hamming distance to the nearest reference, divided by the horizon.

    Raises:
        ValueError: If `sequences` is empty or ragged, or has an invalid label.

    Example:
        >>> import compete_env as ce
        >>> ce.cover.nearest([[0, 1, 0, 1], [1, 1, 1, 1]])([0, 1, 0, 0])
        0.25
    """
    references = validate_labels("sequences", sequences, ndim=2).copy()
    if references.size == 0:
        raise ValueError(f"sequences must contain at least one label, got shape {references.shape}")
    return batched(partial(_compute_nearest_distance, references))


def _compute_nearest_distance(references: np.ndarray, sequences: np.ndarray) -> np.ndarray:
    """Return the normalized Hamming distance from each of `sequences` to the nearest of `references`."""
    horizon = references.shape[1]
    if sequences.shape[1] != horizon:
        raise ValueError(f"this goal requires sequences of length {horizon}, got {sequences.shape[1]}")
    max_matches = np.zeros(len(sequences))
    for rows in iterate_chunks(len(references), max(len(sequences), horizon)):
        chunk = references[rows]
        matches = np.zeros((len(chunk), len(sequences)))
        for label in np.unique(chunk):
            matches += (chunk == label).astype(np.float64) @ (sequences == label).astype(np.float64).T
        np.maximum(max_matches, matches.max(axis=0), out=max_matches)
    return 1 - max_matches / horizon


def count_labels(sequences: np.ndarray, n_labels: int) -> np.ndarray:
    """Return the count of each of the `n_labels` labels in each row of `sequences`."""
    validate_labels("labels", sequences, n_labels, ndim=2)
    bins = sequences + n_labels * np.arange(len(sequences))[:, None]
    return np.bincount(bins.ravel(), minlength=len(sequences) * n_labels).reshape(-1, n_labels)


def evaluate_goal(phi: Goal, sequences: np.ndarray) -> np.ndarray:
    """Return `phi` of each row of `sequences`, or raise ValueError unless each is one finite number."""
    sequences = sequences.view()
    sequences.flags.writeable = False
    outputs = phi.function(sequences) if isinstance(phi, BatchedGoal) else [phi(row) for row in sequences]
    try:
        values = np.asarray(outputs, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"phi must return one number for each sequence: {error}") from None
    if values.shape != (len(sequences),):
        raise ValueError(
            f"phi must return one number for each sequence, got shape {values.shape} "
            f"for {len(sequences)} sequences"
        )
    is_finite = np.isfinite(values)
    if not is_finite.all():
        row = is_finite.argmin()
        raise ValueError(
            f"phi must return a finite number, got {values[row]} at {format_sequence(sequences[row])}"
        )
    return values


def tabulate_goal(phi: Goal, horizon: int, n_labels: int) -> np.ndarray:
    """Return `phi` of every sequence of `horizon` labels below `n_labels`, in lexicographic order."""
    chunks = iterate_chunks(count_sequences(horizon, n_labels), horizon)
    return np.concatenate(
        [evaluate_goal(phi, decode_sequences(indices, horizon, n_labels)) for indices in chunks]
    )


def validate_goal(phi: Goal) -> Goal:
    """Return `phi`, or raise ValueError if it is not callable."""
    if not callable(phi):
        raise ValueError(f"phi must be a function of a label sequence, got {type(phi).__name__}")
    return phi


def format_sequence(sequence: ArrayLike) -> str:
    """Format `sequence` on one line, eliding the middle if it is long."""
    return np.array2string(np.asarray(sequence), max_line_width=200, threshold=24, edgeitems=6)
