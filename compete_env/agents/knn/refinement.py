"""Replaces a block's lower bounds with true estimates, for the few pairs that sketches do not rule out."""

import math
from typing import Any

import numpy as np
from numba.cpython.unsafe import numbers

from compete_env._core.jit import cache_dispatch, kernel, prefetch_array
from compete_env.agents.knn.search import (
    NO_KEY,
    SAMPLE_MASK,
    Block,
    Pool,
    Samples,
    estimate_distance,
    merge_sample,
    widen_radius,
)
from compete_env.agents.knn.voting import MAX_SAFE_NORM, compute_float32_distance

_BITS_PER_WORD = 32
_count_trailing_zeros: Any = numbers.trailing_zeros


def refine_block(
    pool: Pool, samples: Samples, block: Block, sample_count: int, n_neighbors: np.ndarray, future_rows: Any
) -> None:
    """Make the estimates true wherever they can matter, and recompute `block.best`.

    Args:
        pool: The rows.
        samples: The samples, of which the first `sample_count` have been merged into `block`.
        block: A block of sketched queries.
        sample_count: The number of samples in use.
        n_neighbors: By searcher.
        future_rows: The pool rows of samples that any searcher may still merge into `block`.
    """
    row_count, query_count = len(block.products), len(block.queries)
    any_searcher = len(n_neighbors)
    radii = np.empty((any_searcher + 1, query_count), np.float32)
    _compute_radii(pool, samples, block, n_neighbors, radii)
    radii[any_searcher] = radii[:any_searcher].max(0)
    block.best.fill(NO_KEY)

    owners = np.full(row_count, -1)
    _find_owners(samples, sample_count, any_searcher, owners)
    owners[future_rows] = any_searcher
    marks = np.zeros((row_count, math.ceil(query_count / _BITS_PER_WORD)), np.int64)  # a bit for each pair
    rows = np.empty(row_count, np.int64)
    marked_count = _mark_pairs(pool, block, radii, owners, marks, rows)
    is_near = np.zeros(row_count, bool)
    _compute_marked_distances(pool, block, radii, owners, marks, rows[:marked_count], is_near)
    _merge_near_samples(pool, samples, block, sample_count, is_near)


@cache_dispatch
@kernel()
def _compute_radii(
    pool: Pool, samples: Samples, block: Block, n_neighbors: np.ndarray, radii: np.ndarray
) -> None:
    """Write, by searcher and query, a squared distance within which all the neighbors must lie."""
    for searcher in range(len(n_neighbors)):
        best = block.best[searcher]
        for query, query_norm in enumerate(block.norms):
            next_key = best[0, min(query + 1, len(block.norms) - 1)]
            if next_key != NO_KEY:
                prefetch_array(pool.features[samples.pool_rows[next_key & SAMPLE_MASK]])
            radius = 0.0
            for rank in range(min(n_neighbors[searcher], len(best) - 1)):
                if best[rank, query] == NO_KEY:
                    radius = np.inf
                else:
                    features = pool.features[samples.pool_rows[best[rank, query] & SAMPLE_MASK]]
                    radius = max(radius, compute_float32_distance(features, block.queries[query]))
            # Once for the neighbors' new estimates, and once for the rivals that `search_query` must see.
            radii[searcher, query] = widen_radius(pool, widen_radius(pool, radius, query_norm), query_norm)


@cache_dispatch
@kernel()
def _find_owners(samples: Samples, sample_count: int, any_searcher: int, owners: np.ndarray) -> None:
    """Set each used pool row's owner to its only searcher, or to `any_searcher` if it has several."""
    for sample in range(sample_count):
        row, searcher = samples.pool_rows[sample], samples.searchers[sample]
        owners[row] = searcher if owners[row] < 0 or owners[row] == searcher else any_searcher


@cache_dispatch
@kernel()
def _mark_pairs(
    pool: Pool, block: Block, radii: np.ndarray, owners: np.ndarray, marks: np.ndarray, rows: np.ndarray
) -> int:
    """Mark the pairs whose lower bound is within the owner's radius, list their rows, and count these."""
    count, norms = 0, block.norms
    for row, owner in enumerate(owners):
        if owner < 0:
            continue
        products, owner_radii, row_norm = block.products[row], radii[owner], pool.norms[row]
        row_bits = 0
        for word in range(marks.shape[1]):
            bits: Any = 0
            for bit in range(min(_BITS_PER_WORD, len(norms) - word * _BITS_PER_WORD)):
                query = np.uint64(word * _BITS_PER_WORD + bit)
                lower_bound = estimate_distance(row_norm, norms[query], products[query])
                bits |= np.int64(lower_bound <= owner_radii[query]) << bit
            marks[row, word] = bits
            row_bits |= bits
        rows[count] = row
        count += row_bits != 0
    return count


@cache_dispatch
@kernel()
def _compute_marked_distances(
    pool: Pool,
    block: Block,
    radii: np.ndarray,
    owners: np.ndarray,
    marks: np.ndarray,
    rows: np.ndarray,
    is_near: np.ndarray,
) -> None:
    """Replace the marked pairs' products, and set `is_near` for the rows that are within a radius."""
    for i, row in enumerate(rows):
        prefetch_array(pool.features[rows[min(i + 1, len(rows) - 1)]])
        for word, bits in enumerate(marks[row]):
            while bits:
                query = word * _BITS_PER_WORD + _count_trailing_zeros(bits)
                distance = compute_float32_distance(pool.features[row], block.queries[query])
                if block.norms[query] < MAX_SAFE_NORM:  # otherwise `search_query` measures every sample
                    block.products[row, query] = (pool.norms[row] + block.norms[query] - distance) / 2
                is_near[row] |= distance <= radii[owners[row], query]
                bits &= bits - 1


@cache_dispatch
@kernel()
def _merge_near_samples(
    pool: Pool, samples: Samples, block: Block, sample_count: int, is_near: np.ndarray
) -> None:
    for sample in range(sample_count):
        if is_near[samples.pool_rows[sample]]:
            merge_sample(pool, samples, block, sample)
