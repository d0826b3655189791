"""Data sets that consist only of an ordered sequence of labels."""

import numpy as np
from numpy.typing import ArrayLike

from compete_env._core.checks import check_int, check_memory
from compete_env.data.dataset import Dataset

_BYTES_PER_CLASS = 200


def label_sequence(labels: ArrayLike, n_labels: int | None = None) -> Dataset:
    """Create a data set whose users have identical features and arrive in the order of `labels`.

    It is meant for agents that forecast a sequence, such as `CoverAgent`. No rows are held out, so
    population quality is measured on the sequence itself.

    Seed sets are taken from the start of the sequence. To play the whole sequence, pass `seed_size=0` to the
    market, and also `rounds=len(labels)` if there are more than 2,000 labels.

    Args:
        labels: The sequence, as integers from 0 to `n_labels - 1`.
        n_labels: The number of classes, at least 2. The default is the largest label plus one, or 2 if that
            is more.

    Returns:
        An ordered classification data set with one constant feature.

    Raises:
        ValueError: If `labels` is empty, is not one-dimensional, or has a value out of range.

    Example:
        >>> import compete_env as ce
        >>> data = ce.label_sequence([0, 1, 1, 2])
        >>> data.y.tolist(), data.n_classes
        ([0, 1, 1, 2], 3)
    """
    array = np.asarray(labels)
    if array.ndim != 1 or array.size == 0:
        raise ValueError(f"labels must be one sequence of at least one label, got shape {array.shape}")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"labels must be integers >= 0, got {array.tolist()[0]!r}")
    upper_bound = np.inf if n_labels is None else check_int("n_labels", n_labels, minimum=2)
    is_valid = (array >= 0) & (array < upper_bound) & (array == np.floor(array))
    if not is_valid.all():
        bounds = ">= 0" if n_labels is None else f"from 0 to {n_labels - 1}"
        raise ValueError(f"labels must be integers {bounds}, got {array[~is_valid][0]}")
    X = np.ones((len(array), 1), np.float32)
    y = array.astype(np.int64)
    if n_labels is None:
        n_labels = max(2, int(array.max()) + 1)
    check_memory(f"{n_labels:,} labels", _BYTES_PER_CLASS * n_labels)
    return Dataset(X, y, test=(X, y), ordered=True, classes=np.arange(n_labels), name="label sequence")
