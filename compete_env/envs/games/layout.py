"""Flat float32 vectors with named fields, which observations and states use."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from compete_env._core.attributes import ReadOnlyAttributes

_MAX_BOUND = 1e30  # It replaces an infinite bound, which RL libraries reject.


class Field(NamedTuple):
    """The number of values in a field, and their bounds."""

    size: int = 1
    low: float = 0.0
    high: float = 1.0

    @classmethod
    def from_values(cls, size: int, values: np.ndarray) -> "Field":
        """Create a field of length `size` whose bounds include 0, 1 and all of `values`."""
        # All columns share the bounds, since those of a constant column would be an empty interval.
        return cls(size, low=min(float(values.min()), 0.0), high=max(float(values.max()), 1.0))


class Layout(ReadOnlyAttributes):
    """The names, positions and bounds of the fields in a flat observation or state vector.

    Every environment has one as its `layout` attribute. Printing it shows the indices of each field.

    Args:
        **fields: The size and the bounds of each field, by name and in order.

    Attributes:
        size: The length of the vector.
        slices: The slice of each field, by name.
        field_sizes: The size of each field, by name.
        bounds: A float32 array whose two rows have the lower and the upper bound of each value.
    """

    _read_only_attributes = ("size",)
    size: int

    def __init__(self, /, **fields: Field) -> None:
        sizes, lows, highs = zip(*fields.values())
        stops = np.cumsum(sizes).tolist()
        self.slices = {name: slice(stop - size, stop) for name, size, stop in zip(fields, sizes, stops)}
        vars(self)["size"] = stops[-1]
        self.field_sizes = dict(zip(fields, sizes))
        self.bounds = np.repeat(np.array([lows, highs], np.float32), sizes, axis=1)

    @classmethod
    def from_space(cls, space: Box, field_sizes: Mapping[str, int]) -> "Layout":
        """Create a layout with the bounds of the one-dimensional `space`, and fields of `field_sizes`.

        :meta private:
        """
        layout = cls(**{name: Field(size) for name, size in field_sizes.items()})
        layout.bounds[:] = np.array([space.low, space.high], np.float64).clip(-_MAX_BOUND, _MAX_BOUND)
        return layout

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={span.start}:{span.stop}" for name, span in self.slices.items())
        return f"Layout({fields})"

    def create_space(self) -> Box:
        """Create the `Box` space of vectors with this layout.

        :meta private:
        """
        return Box(*self.bounds, dtype=np.float32)

    def split(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        """Split a vector, or a batch of vectors, into its fields.

        Args:
            observation: An array whose last axis has length `size`.

        Returns:
            A view of each field, by name.

        Raises:
            ValueError: If the last axis has a different length.
        """
        shape = np.shape(observation)
        if shape[-1:] != (self.size,):
            raise ValueError(f"observation must have {self.size} values on its last axis, got shape {shape}")
        return {name: observation[..., span] for name, span in self.slices.items()}


def concatenate_fields(*fields: np.ndarray) -> np.ndarray:
    """Concatenate `fields`, each of shape (markets, field size), into one float32 row for each market."""
    return np.concatenate(fields, axis=1, dtype=np.float32)
