"""Checks of the spaces that a `Game` declares and of the arrays that it returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space

from compete_env._core.jit import cache_dispatch, kernel
from compete_env.agents.calls import find_invalid_action
from compete_env.agents.protocols import format_seat_name
from compete_env.envs.game import Game, GameError
from compete_env.envs.games.layout import Layout
from compete_env.market.base import Market


def validate_action_space(game: Game) -> Space:
    """Return the `action_space` of `game`, or raise a GameError unless every adapter supports it."""
    space: Any = getattr(game, "action_space", None)
    if isinstance(space, Discrete | MultiDiscrete):
        is_valid = np.ndim(space.start) <= 1 and not np.any(space.start)
    else:
        is_valid = _is_flat_box(space) and space.dtype.kind == "f" and space.is_bounded()
    if not is_valid:
        raise GameError(
            f"{type(game).__name__}.action_space must be a Discrete or a one-dimensional MultiDiscrete that "
            f"starts at 0, or a one-dimensional float Box with finite bounds, got {space!r}"
        )
    return space


def check_flags(game: Game) -> None:
    """Raise a GameError unless the flags of `game` are booleans. A method, for example, would be true."""
    for name in ("terminates", "is_symmetric"):
        if not isinstance(value := getattr(game, name), bool | np.bool_):
            raise GameError(f"{type(game).__name__}.{name} must be True or False, got {value!r}")


def create_layout(game: Game, kind: str, space: Any, field_sizes: Mapping[str, int] | None) -> Layout:
    """Create the layout of the `kind`, "observation" or "state", of `game` from its space and fields."""
    name = f"{type(game).__name__}.{kind}"
    if not _is_flat_box(space):
        raise GameError(f"{name}_space must be a one-dimensional Box, such as Box(0, 1, (3,)), got {space!r}")
    (size,) = space.shape
    field_sizes = {kind: size} if field_sizes is None else field_sizes
    if not isinstance(field_sizes, Mapping) or sum(field_sizes.values()) != size:
        raise GameError(f"{name}_fields must map names to sizes that sum to {size}, got {field_sizes!r}")
    return Layout.from_space(space, field_sizes)


def convert_array(source: str, value: Any, dtype: type) -> np.ndarray:
    """Return `value` as a new C-contiguous array of `dtype`.

    Args:
        source: The start of an error message, such as "Auction.step returned rewards".
        value: The array to convert.
        dtype: A float type, which accepts any real numbers, or `bool`, which accepts only booleans.

    Raises:
        GameError: If `value` is not an array of an accepted dtype.
    """
    try:
        array = np.asarray(value)
    except ValueError:
        raise GameError(
            f"{source} whose rows have different lengths, expected one array: {value!r}"
        ) from None
    if array.dtype.kind not in ("b" if dtype is bool else "iufb"):
        actual = f"of dtype {array.dtype}" if array.ndim else f"as {value!r}"
        expected = "dtype bool, such as the result of actions == 1" if dtype is bool else "real numbers"
        raise GameError(f"{source} {actual}, expected an array of {expected}")
    return array.astype(dtype, order="C")


def validate_array(source: str, value: Any, dtype: type, axes: Mapping[str, int]) -> np.ndarray:
    """Return the result of `convert_array`, or raise a GameError unless it has the sizes in `axes`."""
    array = convert_array(source, value, dtype)
    expected_shape = tuple(axes.values())
    if array.shape != expected_shape:
        raise GameError(f"{source} of shape {array.shape}, expected {expected_shape}: ({', '.join(axes)})")
    return array


def check_finite(source: str, market: Market, values: np.ndarray) -> None:
    """Raise a GameError that starts with `source` unless `values`, by market and seat, are finite."""
    if (index := find_invalid_action(values, 0)) >= 0:
        raise GameError(f"{source} {_format_element(market, values, index)}, expected a finite number")


def check_bounds(method_name: str, market: Market, vectors: np.ndarray, layout: Layout) -> None:
    """Raise a GameError that names `method_name` unless `vectors` lie within the bounds of `layout`.

    `vectors` is a C-contiguous float32 array of observations by market and seat, or of states by market.
    """
    flat_index = _find_out_of_bounds(vectors.reshape(-1, layout.size), layout.bounds)
    if flat_index >= 0:
        index = flat_index % layout.size
        low, high = layout.bounds[:, index]
        has_seats = vectors.ndim == 3
        element = _format_element(market, vectors, flat_index, has_seats)
        raise GameError(
            f"{method_name} returned {element}, but index {index} of "
            f"{'observation_space' if has_seats else 'state_space'} has the bounds [{low:g}, {high:g}]"
        )


def _format_element(market: Market, array: np.ndarray, flat_index: int, has_seats: bool = True) -> str:
    """Describe the value at `flat_index` of `array`, with its seat, round and market."""
    market_index, seat, *_ = map(int, np.unravel_index(flat_index, array.shape))
    owner = f" for {format_seat_name(seat)}" if has_seats else ""
    return f"{array.flat[flat_index]!s}{owner} {market.format_round(market_index)}"


def _is_flat_box(space: Any) -> bool:
    return isinstance(space, Box) and len(space.shape) == 1 and space.shape[0] > 0


@cache_dispatch
@kernel(nogil=True)
def _find_out_of_bounds(vectors: np.ndarray, bounds: np.ndarray) -> int:
    """Return the flat index of the first value of `vectors` that is NaN or out of `bounds`, or -1."""
    # A loop over all values vectorizes, and usually shows that they are within even the narrowest bounds.
    low, high = -np.inf, np.inf
    for index in range(bounds.shape[1]):
        low, high = max(low, bounds[0, index]), min(high, bounds[1, index])
    values = vectors.reshape(vectors.size)
    outside_count = 0
    for i in range(len(values)):
        outside_count += not ((np.float32(low) <= values[i]) & (values[i] <= np.float32(high)))
    if not outside_count:
        return -1
    for row, vector in enumerate(vectors):
        for index, value in enumerate(vector):
            if not bounds[0, index] <= value <= bounds[1, index]:
                return row * len(vector) + index
    return -1
