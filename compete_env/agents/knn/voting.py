"""The definition of k nearest neighbors: the one exact distance, and the vote of the nearest samples."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from compete_env._core.jit import kernel

MAX_SAFE_NORM = 1e30  # larger squared norms could overflow in float32
MIN_SAFE_DISTANCE = 1e-30  # smaller squared distances could underflow in float32
FLOAT32_ERROR = 1.3e-7  # a bound on the relative rounding error that each feature adds to a float32 sum


class VoteBuffers(NamedTuple):
    """Scratch space for one vote.

    Attributes:
        candidates: Indices of the samples that may be among the nearest, oldest first.
        neighbors: The candidates that vote.
        distances: Each candidate's squared distance.
        smallest_distances: The smallest of `distances`, in increasing order.
        vote_counts: By class; empty in regression. All are 0 between two votes.
    """

    candidates: np.ndarray
    neighbors: np.ndarray
    distances: np.ndarray
    smallest_distances: np.ndarray
    vote_counts: np.ndarray


@register_jitable
def create_vote_buffers(sample_count: int, n_neighbors: int, n_classes: int) -> VoteBuffers:
    """Return scratch space for votes among up to `sample_count` samples."""
    return VoteBuffers(
        np.empty(sample_count + 1, np.int64),
        np.empty(sample_count, np.int64),
        np.empty(sample_count),
        np.empty(min(n_neighbors, sample_count) + 1),
        np.zeros(n_classes, np.int64),
    )


@kernel(fastmath={"reassoc", "contract"})
def compute_squared_distance(a: np.ndarray, b: np.ndarray) -> float:
    """Return the squared distance in float64, which decides every near-tie."""
    total = 0.0
    for j in range(len(a)):
        difference = np.float64(a[j]) - np.float64(b[j])
        total += difference * difference
    return total


@kernel(fastmath={"reassoc", "contract"})
def compute_float32_distance(a: np.ndarray, b: np.ndarray) -> np.float32:
    """Return the squared distance in float32, at twice the speed. See `add_rounding_margin`."""
    total = np.float32(0)
    for j in range(len(a)):
        difference = a[j] - b[j]
        total += difference * difference
    return total


@kernel(inline=True)
def add_rounding_margin(distance: float, n_features: int) -> float:
    """Return a threshold such that a sample with a larger float32 distance is farther than `distance`."""
    if distance < MAX_SAFE_NORM:
        return distance * (1 + (n_features + 10) * FLOAT32_ERROR) + MIN_SAFE_DISTANCE
    return np.inf


@kernel(inline=True)
def insert_distance(smallest: np.ndarray, n_neighbors: int, distance: float) -> float:
    """Insert `distance` into the sorted `smallest[:n_neighbors]`, and return the new last element.

    `distance` must be less than the old last element, which is dropped.
    """
    index = n_neighbors - 1
    while index and smallest[index - 1] > distance:
        smallest[index] = smallest[index - 1]
        index -= 1
    smallest[index] = distance
    return smallest[n_neighbors - 1]


@kernel(inline=True)
def insert_candidate(buffers: VoteBuffers, count: int, candidate: int) -> None:
    """Insert `candidate` into the first `count` candidates, which are sorted."""
    index = count
    while index and buffers.candidates[index - 1] > candidate:
        buffers.candidates[index] = buffers.candidates[index - 1]
        index -= 1
    buffers.candidates[index] = candidate


@kernel(inline=True)
def find_radius(buffers: VoteBuffers, count: int, n_neighbors: int) -> float:
    """Return the `n_neighbors`-th smallest of the first `count` distances, which must be at least as many."""
    distances, smallest = buffers.distances, buffers.smallest_distances
    radius = np.inf
    if n_neighbors == 1:
        for i in range(count):
            radius = min(radius, distances[i])
    else:
        for i in range(n_neighbors):
            smallest[i] = np.inf
        for i in range(count):
            if distances[i] < radius:
                radius = insert_distance(smallest, n_neighbors, distances[i])
    return radius


@kernel()
def select_neighbors(buffers: VoteBuffers, count: int, radius: float) -> int:
    """List the candidates within `radius` as the neighbors, and return their number."""
    neighbor_count = 0
    for i in range(count):
        buffers.neighbors[neighbor_count] = buffers.candidates[i]
        neighbor_count += buffers.distances[i] <= radius
    return neighbor_count


@kernel(inline=True)
def compute_vote(
    buffers: VoteBuffers, count: int, n_neighbors: int, targets: np.ndarray, out: np.ndarray
) -> None:
    """Write the prediction from `count` candidates to `out`, or the vote shares if it has several elements.

    `buffers.distances` is read only if `count` exceeds `n_neighbors`.
    """
    if count == 1:
        write_unanimous_vote(np.float64(targets[buffers.candidates[0]]), out)
        return
    neighbors = buffers.candidates[:count]
    if count > n_neighbors:
        radius = find_radius(buffers, count, n_neighbors)
        neighbors = buffers.neighbors[: select_neighbors(buffers, count, radius)]
    write_vote(neighbors, targets, None, buffers.vote_counts, out)


@kernel(inline=True)
def write_unanimous_vote(prediction: float, out: np.ndarray) -> None:
    """Write `prediction` to `out`, as one-hot vote shares if `out` has several elements."""
    if len(out) == 1:
        out[0] = prediction
    else:
        for label in range(len(out)):
            out[label] = label == prediction


@kernel()
def write_vote(
    neighbors: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    vote_counts: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the neighbors' mean target, most frequent label or vote shares to `out`.

    Args:
        neighbors: Sample indices, oldest first. A tied vote goes to the oldest. Without any, the prediction
            is 0 and the shares are equal.
        targets: By sample.
        weights: By sample, the number of votes for its label, or None for one vote each.
        vote_counts: As in `VoteBuffers`.
        out: One element for a prediction, or one for each class.
    """
    if len(vote_counts) == 0:
        total = 0.0
        for neighbor in neighbors:
            total += targets[neighbor]
        out[0] = total / max(len(neighbors), 1)
        return
    total_votes = 0
    for neighbor in neighbors:
        weight = 1 if weights is None else weights[neighbor]
        vote_counts[int(targets[neighbor])] += weight
        total_votes += weight
    if len(out) > 1:
        for label in range(len(out)):
            votes = vote_counts[label] if label < len(vote_counts) else 0
            out[label] = votes / total_votes if total_votes else 1 / len(out)
    best_label = max_votes = 0
    for neighbor in neighbors:
        label = int(targets[neighbor])
        if vote_counts[label] > max_votes:
            best_label, max_votes = label, vote_counts[label]
        vote_counts[label] = 0
    if len(out) == 1:
        out[0] = best_label
