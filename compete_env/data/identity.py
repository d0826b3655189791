"""Recognition of the same row in different data sets.

Subsets of one data set share its `RowOrigin`, so their rows are compared exactly, by index. Rows of data
sets that were built separately are compared by their unscaled inputs in the columns that both have.
Different people can have equal inputs, so equal rows count only if they are clearly more than the duplicates
within each data set predict.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from compete_env.data.arrays import are_default_names
from compete_env.data.hashing import hash_labels
from compete_env.data.inputs import Inputs

_KEY_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class PersonIds(NamedTuple):
    """The name of a table's `split_by` column, and a hash of each row's value in it (0 if missing)."""

    column_name: str
    hashes: np.ndarray


class RowOrigin:
    """The rows of a data set as it was first built. They are hashed only when two origins are compared.

    Args:
        row_ids: The label of each row. A pickle holds only their hashes.
        inputs: The rows' inputs before scaling. A pickle holds None, and a `Dataset` restores them.
        column_names: The name of each column of `inputs`, if it has columns.
        person_ids: The person of each row, if the table has a `split_by` column.
        input_hashes: The hash of each row of `inputs`, which is required if `inputs` is None.
    """

    __slots__ = "_input_hashes", "column_names", "inputs", "person_ids", "row_ids"

    def __init__(
        self,
        row_ids: np.ndarray,
        inputs: Inputs | None,
        column_names: Sequence[str],
        person_ids: PersonIds | None = None,
        input_hashes: np.ndarray | None = None,
    ) -> None:
        self.row_ids = row_ids
        self.inputs: Any = copy.copy(inputs)  # The same values, without the feature caches.
        self.column_names = list(column_names)
        self.person_ids = person_ids
        self._input_hashes = input_hashes

    @property
    def input_hashes(self) -> np.ndarray:
        """A uint64 hash of each row's inputs."""
        if self._input_hashes is None:
            self._input_hashes = self.inputs.hash_rows()
        return self._input_hashes

    def hash_columns(self, names: list[str]) -> np.ndarray | None:
        """Return a hash of each row's inputs in the columns `names`, or None if that needs absent inputs."""
        if names == self.column_names:
            return self.input_hashes
        if self.inputs is None:
            return None
        indices = {name: index for index, name in enumerate(self.column_names)}
        return self.inputs.hash_rows([indices[name] for name in names])

    def __reduce__(self) -> tuple[Any, ...]:
        row_ids = hash_labels(self.row_ids)
        return RowOrigin, (row_ids, None, self.column_names, self.person_ids, self.input_hashes)

    def __deepcopy__(self, memo: dict[int, Any]) -> RowOrigin:
        return self


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class RowIdentity:
    """The origins of a sequence of rows.

    Attributes:
        origins: One origin, or for `Phases` possibly several.
        indices: For each row, its index among the concatenated rows of `origins`.
    """

    origins: tuple[RowOrigin, ...]
    indices: np.ndarray

    @classmethod
    def concatenate(cls, identities: Sequence[RowIdentity]) -> RowIdentity:
        """Return the identity of the rows of all `identities`, in order."""
        origins = tuple(dict.fromkeys(origin for identity in identities for origin in identity.origins))
        bounds = pairwise(_compute_starts(origins))
        new_indices = {origin: np.arange(start, stop) for origin, (start, stop) in zip(origins, bounds)}
        indices = [
            np.concatenate([new_indices[origin] for origin in identity.origins])[identity.indices]
            for identity in identities
        ]
        return cls(origins, np.concatenate(indices))

    def take(self, rows: np.ndarray) -> RowIdentity:
        """Return the identity of the rows at the indices `rows`."""
        return RowIdentity(self.origins, self.indices[rows])

    def find_shared_rows(self, other: RowIdentity) -> np.ndarray:
        """Return a mask of the rows that are also in `other`, or whose person is in another table there."""
        masks = [np.zeros(len(origin.row_ids), bool) for origin in self.origins]
        for other_origin, other_mask in zip(other.origins, other._compute_origin_masks()):
            for origin, mask in zip(self.origins, masks):
                if origin is other_origin:
                    mask |= other_mask
                    continue
                if keys := _find_matching_keys(origin, other_origin):
                    mask |= np.isin(keys[0], keys[1][other_mask])
                ids, other_ids = origin.person_ids, other_origin.person_ids
                if ids and other_ids and ids.column_name == other_ids.column_name:
                    mask |= np.isin(ids.hashes, other_ids.hashes[other_mask]) & (ids.hashes != 0)
        return np.concatenate(masks)[self.indices]

    def compute_person_keys(self) -> np.ndarray:
        """Return an integer for each row, which is equal for the copies of one row and only for those."""
        person_keys: list[np.ndarray] = []
        for origin, start in zip(self.origins, _compute_starts(self.origins)):
            origin_keys = start + np.arange(len(origin.row_ids))
            for earlier_origin, earlier_keys in zip(self.origins, person_keys):
                if keys := _find_matching_keys(origin, earlier_origin):
                    # Duplicates within an origin are different people, so they are paired in order.
                    _, rows, earlier_rows = np.intersect1d(
                        _make_unique(keys[0]), _make_unique(keys[1]), return_indices=True
                    )
                    origin_keys[rows] = earlier_keys[earlier_rows]
            person_keys.append(origin_keys)
        return np.concatenate(person_keys)[self.indices]

    def _compute_origin_masks(self) -> list[np.ndarray]:
        """Return, for each origin, a mask of its rows that are in `indices`."""
        starts = _compute_starts(self.origins)
        mask = np.zeros(starts[-1], bool)
        mask[self.indices] = True
        return [mask[start:stop] for start, stop in pairwise(starts)]


def _compute_starts(origins: Sequence[RowOrigin]) -> list[int]:
    """Return the index of each origin's first row in their concatenation, and then the total row count."""
    return np.cumsum([0, *(len(origin.row_ids) for origin in origins)]).tolist()


def _hash_common_columns(first: RowOrigin, second: RowOrigin) -> tuple[np.ndarray, np.ndarray]:
    """Return the row hashes of `first` and `second` on their columns of equal name, or else on all."""
    if not (are_default_names(first.column_names) or are_default_names(second.column_names)):
        common_names = set(first.column_names) & set(second.column_names)
        # An origin without inputs has hashes only for its own column order.
        reference = first if first.inputs is None else second
        if names := [name for name in reference.column_names if name in common_names]:
            first_hashes, second_hashes = first.hash_columns(names), second.hash_columns(names)
            if first_hashes is not None and second_hashes is not None:
                return first_hashes, second_hashes
    return first.input_hashes, second.input_hashes


def _find_matching_keys(first: RowOrigin, second: RowOrigin) -> tuple[np.ndarray, np.ndarray] | None:
    """Return keys for the rows of `first` and `second` that are equal for shared rows, or None if none is."""
    hashes = _hash_common_columns(first, second)
    if np.array_equal(*hashes):
        return np.arange(len(hashes[0])), np.arange(len(hashes[0]))
    # The probability that two different people have equal inputs. One extra pair keeps it above 0.
    duplicate_count = sum(_count_equal_pairs(values, values) - len(values) for values in hashes) // 2
    collision_probability = (duplicate_count + 1) / sum(math.comb(len(values), 2) for values in hashes)
    pair_count = len(hashes[0]) * len(hashes[1])
    if _exceeds_chance(_count_equal_pairs(*hashes), collision_probability * pair_count):
        return hashes
    # Inputs with many duplicates identify a row only together with its ID.
    ids = hash_labels(first.row_ids), hash_labels(second.row_ids)
    keys = hashes[0] + ids[0] * _KEY_MULTIPLIER, hashes[1] + ids[1] * _KEY_MULTIPLIER
    expected_count = collision_probability * _count_equal_pairs(*ids)
    return keys if _exceeds_chance(_count_equal_pairs(*keys), expected_count) else None


def _exceeds_chance(count: int, expected_count: float) -> bool:
    """Return whether `count` is far above a Poisson variable whose estimated mean is `expected_count`."""
    return count > 1.5 * expected_count + 5 * math.sqrt(expected_count)


def _count_equal_pairs(first: np.ndarray, second: np.ndarray) -> int:
    """Return the number of pairs of an element of `first` and an equal element of `second`."""
    second = np.sort(second)
    return int(np.sum(second.searchsorted(first, "right") - second.searchsorted(first, "left")))


def _make_unique(keys: np.ndarray) -> np.ndarray:
    """Return `keys`, each combined with the number of its earlier occurrences."""
    order = np.argsort(keys, kind="stable")
    occurrences = np.empty(len(keys), np.uint64)
    occurrences[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return keys.astype(np.uint64) + occurrences * _KEY_MULTIPLIER
