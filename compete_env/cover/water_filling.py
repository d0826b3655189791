"""The water-filling solution to one round of the forecasting game."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def water_fill(r: ArrayLike) -> tuple[np.ndarray, Any]:
    """Solve one round of the forecasting game: find the distribution q that minimizes `max(1 - q + r)`.

    A guess drawn from q misses label k with probability `1 - q[k]`, and that label has the future cost
    `r[k]`. The solution is `q = max(0, r - c)`, with the level c at which q sums to 1.

    Args:
        r: A finite cost for each label. If it has several axes, the last indexes the labels, and
            each row is solved independently.

    Returns:
        The distribution q, with the shape of `r`, and the minimum `1 + c`. The minimum is a float, or an
        array with one value for each row.

    Raises:
        ValueError: If `r` is a scalar, has no labels, or is not finite.

    Example:
        >>> import compete_env as ce
        >>> q, minimum = ce.cover.water_fill([1.0, 0.5, 0.0])
        >>> q.tolist(), minimum
        ([0.75, 0.25, 0.0], 1.25)
    """
    costs = np.asarray(r, dtype=np.float64)
    if costs.ndim == 0 or costs.shape[-1] == 0 or not np.isfinite(costs).all():
        raise ValueError(
            f"r must contain one finite number for each label, got {np.array2string(costs, threshold=24)}"
        )
    max_cost = costs.max(axis=-1, keepdims=True)
    # Subtract the maximum, so that a large common offset does not reduce the precision of q.
    with np.errstate(over="ignore"):
        relative_costs = costs - max_cost
        cumulative_costs = np.sort(relative_costs, axis=-1)[..., ::-1].cumsum(axis=-1)
    level = ((cumulative_costs - 1) / np.arange(1, costs.shape[-1] + 1)).max(axis=-1, keepdims=True)
    value = (max_cost + (1 + level))[..., 0]
    return np.maximum(relative_costs - level, 0), float(value) if costs.ndim == 1 else value
