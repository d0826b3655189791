"""Validation and enumeration of label sequences."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from compete_env._core.checks import check_int

MAX_SEQUENCES = 2**22
_ELEMENTS_PER_CHUNK = 2**18


class TooLargeError(ValueError):
    """An exact computation would exceed its size limit. It is raised before the computation starts.

    A forecaster with `playouts=1` has no such limit.
    """


def validate_sizes(horizon: int, n_labels: int) -> tuple[int, int]:
    """Return `horizon` and `n_labels` as ints, or raise ValueError if either is out of range."""
    return check_int("horizon", horizon, 1), check_int("n_labels", n_labels, 2)


def validate_labels(name: str, values: ArrayLike, n_labels: float = math.inf, ndim: int = 1) -> np.ndarray:
    """Convert `values` to an int64 array of labels.

    Args:
        name: The parameter name for error messages.
        values: The labels.
        n_labels: The exclusive upper bound on a label.
        ndim: 1 for one sequence, or 2 for one sequence in each row.

    Raises:
        ValueError: If `values` has the wrong shape or type, or a label is out of range.
    """
    expected_form = "a sequence of labels" if ndim == 1 else "label sequences of equal length"
    try:
        labels = np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} must be {expected_form}, got a ragged sequence") from None
    if labels.ndim != ndim or labels.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be {expected_form}, got {labels.dtype} values of shape {labels.shape}")
    is_valid = (labels >= 0) & (labels < n_labels) if labels.dtype.kind != "b" else np.ones_like(labels)
    if labels.dtype.kind == "f":
        is_valid &= labels == np.floor(labels)
    if not is_valid.all():
        bounds = ">= 0" if n_labels == math.inf else f"from 0 to {n_labels - 1}"
        raise ValueError(f"{name} must contain integers {bounds}, got {labels[~is_valid][0]}")
    return labels.astype(np.int64, copy=False)


def count_sequences(horizon: int, n_labels: int) -> int:
    """Return `n_labels**horizon`, or raise TooLargeError if it exceeds `MAX_SEQUENCES`."""
    # The first condition avoids computing a power with millions of digits.
    if horizon >= MAX_SEQUENCES.bit_length() or n_labels**horizon > MAX_SEQUENCES:
        raise TooLargeError(
            f"{n_labels}**{horizon} sequences are too many to enumerate (the limit is {MAX_SEQUENCES:,}): "
            "pass playouts=1 and a stable phi to forecast by random playout"
        )
    return n_labels**horizon


def decode_sequences(indices: np.ndarray, horizon: int, n_labels: int) -> np.ndarray:
    """Return the sequences at the lexicographic `indices`, with the `horizon` labels on the last axis."""
    return np.stack(np.unravel_index(indices, (n_labels,) * horizon), axis=-1).astype(np.int64, copy=False)


def all_sequences(horizon: int, n_labels: int) -> np.ndarray:
    """Enumerate all label sequences of a given length.

    Args:
        horizon: The length of a sequence.
        n_labels: The number of labels, at least 2.

    Returns:
        An int64 array of shape `(n_labels**horizon, horizon)`, whose rows are in lexicographic order.

    Raises:
        TooLargeError: If there are more than `2**22` sequences.
        ValueError: If `horizon` or `n_labels` is out of range.
    """
    horizon, n_labels = validate_sizes(horizon, n_labels)
    return decode_sequences(np.arange(count_sequences(horizon, n_labels)), horizon, n_labels)


def iterate_chunks(n_rows: int, width: int) -> Iterator[np.ndarray]:
    """Yield the indices 0..n_rows-1 in chunks that bound memory use at `width` elements for each row."""
    chunk_size = max(1, _ELEMENTS_PER_CHUNK // width)
    return (np.arange(start, min(start + chunk_size, n_rows)) for start in range(0, n_rows, chunk_size))
