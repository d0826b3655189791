"""Samples grouped by row, so that the time of a search and a vote does not grow as rows repeat.

A group is the samples that one searcher has of one row. They are equidistant from any query, so a search
sees the group as one sample. The `n_neighbors` nearest groups contain all the neighbors, and their vote is
that of `compute_vote`, to the last bit.
"""

from typing import Any, NamedTuple

import numpy as np

from compete_env._core.checks import check_memory
from compete_env._core.jit import cache_dispatch, kernel
from compete_env._core.random import draw_bits
from compete_env.agents.batch import NO_INDEX
from compete_env.agents.knn.voting import (
    VoteBuffers,
    find_radius,
    select_neighbors,
    write_unanimous_vote,
    write_vote,
)

_GROUP = np.dtype(
    [
        ("searcher", np.int32),
        ("row", np.int32),
        ("sample_count", np.int32),
        ("voter_count", np.int32),
        ("newest_voter", np.int32),
        ("first_target", np.float64),
        ("total", np.float64),  # of the targets, added in order
        ("total_magnitude", np.float64),
        ("min_magnitude", np.float64),  # of the nonzero targets, or 0 if one is not a float32 value
    ],
    align=True,
)
_SIZES = np.dtype([("samples", np.int64), ("groups", np.int64)])
# A float64 has 29 more bits than a float32. Within this ratio of magnitudes, no sum of targets is rounded.
_EXACT_SUM_RATIO = 2.0**28


class SampleLog(NamedTuple):
    """The samples of any number of searchers, oldest first, and their groups.

    A group's voters are the samples that a vote visits: the first with each label, or in regression all.

    Attributes:
        targets, group_indices: By sample.
        weights: By sample that is a voter, the number of its group's samples that it represents.
        previous_voters: By sample that is a voter, the previous one of its group, or NO_INDEX.
        voters: Scratch space for one vote.
        groups: The records of the groups, in the order of their creation.
        slots: A hash table with linear probing, from searcher and row to group index or NO_INDEX.
        sizes: One record with the numbers of samples and of groups.
        n_classes: The number of classes, or 0 for regression.
    """

    targets: np.ndarray
    group_indices: np.ndarray
    weights: np.ndarray
    previous_voters: np.ndarray
    voters: np.ndarray
    groups: np.ndarray
    slots: np.ndarray
    sizes: np.ndarray
    n_classes: int


class SampleGroups:
    """The owner of a `SampleLog`, which it replaces when it grows.

    Args:
        n_classes: The number of classes, or 0 for regression.
    """

    def __init__(self, n_classes: int) -> None:
        indices = np.empty(0, np.int32)
        self.log = SampleLog(
            targets=np.empty(0),
            group_indices=indices,
            weights=indices,
            previous_voters=indices,
            voters=indices,
            groups=np.empty(0, _GROUP),
            slots=indices,
            sizes=np.zeros(1, _SIZES),
            n_classes=n_classes,
        )

    @property
    def sample_count(self) -> int:
        """The number of samples in the log, including removed ones."""
        return self.log.sizes.item()[0]

    def reserve_samples(self, count: int) -> None:
        """Grow the log so that `count` more samples fit, even if each starts a group."""
        sample_count, group_count = self.log.sizes.item()
        if (required := sample_count + count) > len(self.log.targets):
            check_memory(f"{required:,} samples of KNN", 48 * required)
            names = "targets", "group_indices", "weights", "previous_voters", "voters"
            arrays: Any = {name: _grow_array(getattr(self.log, name), 2 * required) for name in names}
            self.log = self.log._replace(**arrays)
        if (required := group_count + count) > len(self.log.groups):
            capacity = 1 << required.bit_length()
            check_memory(f"{required:,} samples of KNN", (_GROUP.itemsize + 8) * capacity)
            groups = _grow_array(self.log.groups, capacity)
            self.log = self.log._replace(groups=groups, slots=np.full(2 * capacity, NO_INDEX, np.int32))
            _fill_slots(self.log)

    def add_samples(self, searchers: np.ndarray | int, rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Append samples, and return the index of each one's group, or NO_INDEX if it was not empty."""
        self.reserve_samples(len(rows))
        new_groups = np.empty(len(rows), np.int64)
        searchers = np.full(len(rows), searchers, np.int64)
        _add_samples(self.log, searchers, rows.astype(np.int64), targets.astype(np.float64), new_groups)
        return new_groups

    def get_samples(self, searcher: int, start: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and the targets of the samples of `searcher`, from index `start` of the log on."""
        log, samples = self.log, slice(start, self.sample_count)
        is_owned = log.groups["searcher"][log.group_indices[samples]] == searcher
        return log.groups["row"][log.group_indices[samples][is_owned]], log.targets[samples][is_owned]

    def clear_groups(self, searcher: int) -> int:
        """Empty the groups of `searcher`, and return the number of samples that they had."""
        groups = self.log.groups[: self.log.sizes.item()[1]]
        indices = np.flatnonzero(groups["searcher"] == searcher)
        sample_count = int(groups["sample_count"][indices].sum())
        groups["sample_count"][indices] = 0
        return sample_count


class DistinctRows:
    """Numbers feature rows in the order of their first occurrence."""

    def __init__(self) -> None:
        self._indices: dict[bytes, int] = {}

    def add_rows(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the index of each row of the C-contiguous `X`, and the rows that are new, in order."""
        known, known_count = self._indices, len(self._indices)
        keys: list[Any] = X.view(np.dtype((np.void, X.shape[1] * X.itemsize))).ravel().tolist()
        indices = np.array([known.setdefault(key, len(known)) for key in keys], np.int64)
        if len(known) == known_count:
            return indices, X[:0]
        distinct_indices, positions = np.unique(indices, return_index=True)
        return indices, X[positions[distinct_indices >= known_count]]


def _grow_array(array: np.ndarray, length: int) -> np.ndarray:
    """Return an array of `length` entries that starts with those of `array`. The rest is uninitialized."""
    grown = np.empty(length, array.dtype)
    grown[: len(array)] = array
    return grown


@kernel(inline=True)
def _find_slot(log: SampleLog, searcher: int, row: int) -> int:
    """Return the slot that has the group of `searcher` and `row`, or the empty slot that would have it."""
    mask = len(log.slots) - 1
    slot = draw_bits(searcher, row) & mask
    while log.slots[slot] != NO_INDEX:
        group = log.groups[log.slots[slot]]
        if group.searcher == searcher and group.row == row:
            break
        slot = (slot + 1) & mask
    return slot


@kernel(inline=True)
def find_group(log: SampleLog, searcher: int, row: int) -> int:
    """Return the index of the group of `searcher` and `row`, or NO_INDEX."""
    return int(log.slots[_find_slot(log, searcher, row)])


@cache_dispatch
@kernel()
def _fill_slots(log: SampleLog) -> None:
    for index in range(log.sizes[0].groups):
        log.slots[_find_slot(log, log.groups[index].searcher, log.groups[index].row)] = index


@kernel(inline=True)
def has_capacity(log: SampleLog, count: int) -> bool:
    """Return whether `count` more samples fit in `log`."""
    return log.sizes[0].samples + count <= len(log.targets) and log.sizes[0].groups + count <= len(log.groups)


@kernel()
def add_sample(log: SampleLog, searcher: int, row: int, target: float) -> tuple[int, bool]:
    """Append a sample. Return its group's index, and whether it is the group's first, or first of a label."""
    sizes, slot = log.sizes[0], _find_slot(log, searcher, row)
    if log.slots[slot] == NO_INDEX:
        log.slots[slot] = sizes.groups
        log.groups[sizes.groups].sample_count = 0
        sizes.groups += 1
    index, sample = log.slots[slot], sizes.samples
    group = log.groups[index]
    if not group.sample_count:
        group.searcher, group.row, group.first_target = searcher, row, target
        group.voter_count, group.newest_voter = 0, NO_INDEX
        group.total, group.total_magnitude, group.min_magnitude = 0.0, 0.0, np.inf
    log.targets[sample], log.group_indices[sample] = target, index
    sizes.samples += 1
    group.sample_count += 1
    if log.n_classes:
        voter = group.newest_voter
        while voter != NO_INDEX:
            if log.targets[voter] == target:
                log.weights[voter] += 1
                return index, False
            voter = log.previous_voters[voter]
    elif target:
        group.total += target
        group.total_magnitude += abs(target)
        group.min_magnitude = min(group.min_magnitude, abs(target)) if np.float32(target) == target else 0.0
    log.weights[sample], log.previous_voters[sample] = 1, group.newest_voter
    group.newest_voter = sample
    group.voter_count += 1
    return index, log.n_classes > 0 or group.sample_count == 1


@cache_dispatch
@kernel()
def _add_samples(
    log: SampleLog, searchers: np.ndarray, rows: np.ndarray, targets: np.ndarray, new_groups: np.ndarray
) -> None:
    for i in range(len(rows)):
        index, _ = add_sample(log, searchers[i], rows[i], targets[i])
        new_groups[i] = index if log.groups[index].sample_count == 1 else NO_INDEX


@kernel(inline=True)
def _find_group_radius(log: SampleLog, buffers: VoteBuffers, count: int, n_neighbors: int) -> float:
    """Return the smallest distance within which `count` candidates have `n_neighbors` samples, or inf."""
    lower_bound, radius = -1.0, find_radius(buffers, count, n_neighbors) if count > n_neighbors else np.inf
    for pivot in buffers.distances[:count]:
        if lower_bound < pivot < radius:
            sample_count = 0
            for i in range(count):
                if buffers.distances[i] <= pivot:
                    sample_count += log.groups[buffers.candidates[i]].sample_count
            if sample_count < n_neighbors:
                lower_bound = pivot
            else:
                radius = pivot
    return radius


@kernel(inline=True)
def _combine_totals(log: SampleLog, group_indices: np.ndarray) -> float:
    """Return the groups' mean target, or NaN if it may depend on the order in which they are added."""
    total, total_magnitude, min_magnitude, sample_count = 0.0, 0.0, np.inf, 0
    for index in group_indices:
        group = log.groups[index]
        total += group.total
        total_magnitude += group.total_magnitude
        min_magnitude = min(min_magnitude, group.min_magnitude)
        sample_count += group.sample_count
    is_exact = len(group_indices) == 1 or total_magnitude < _EXACT_SUM_RATIO * min_magnitude
    return total / sample_count if is_exact else np.nan


@kernel(inline=True)
def _list_voters(log: SampleLog, group_indices: np.ndarray) -> int:
    """List and count the groups' voters, oldest first. Each group's voters are merged in from the back."""
    voters, count = log.voters, 0
    for index in group_indices:
        source, voter = count - 1, log.groups[index].newest_voter
        count += log.groups[index].voter_count
        destination = count - 1
        while voter != NO_INDEX:
            if source >= 0 and voters[source] > voter:
                voters[destination] = voters[source]
                source -= 1
            else:
                voters[destination] = voter
                voter = log.previous_voters[voter]
            destination -= 1
    return count


@kernel(inline=True)
def needs_distances(log: SampleLog, buffers: VoteBuffers, count: int, n_neighbors: int) -> bool:
    """Return whether some of the `count` groups in `buffers.candidates` may be too far away to vote."""
    sample_count = 0
    for index in buffers.candidates[:count]:
        sample_count += log.groups[index].sample_count
    return count > 1 and sample_count > n_neighbors


@kernel()
def _vote_among_groups(
    log: SampleLog, buffers: VoteBuffers, count: int, n_neighbors: int, out: np.ndarray
) -> None:
    neighbors = buffers.candidates[:count]
    if needs_distances(log, buffers, count, n_neighbors):
        radius = _find_group_radius(log, buffers, count, n_neighbors)
        neighbors = buffers.neighbors[: select_neighbors(buffers, count, radius)]
    if not log.n_classes:
        out[0] = _combine_totals(log, neighbors)
    if log.n_classes or np.isnan(out[0]):
        voters = log.voters[: _list_voters(log, neighbors)]
        write_vote(voters, log.targets, log.weights, buffers.vote_counts, out)


@kernel(inline=True)
def compute_group_vote(
    log: SampleLog, buffers: VoteBuffers, count: int, n_neighbors: int, out: np.ndarray
) -> None:
    """Do what `compute_vote` does, for `count` candidates that are group indices, in any order.

    `buffers.distances` is read only if `needs_distances` is true.
    """
    if count == 1 and log.groups[buffers.candidates[0]].voter_count == 1:
        write_unanimous_vote(log.groups[buffers.candidates[0]].first_target, out)
    else:
        _vote_among_groups(log, buffers, count, n_neighbors, out)
