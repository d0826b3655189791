"""Nearest neighbors for a block of queries at once, shared by several searchers.

One float32 matrix product estimates the distance from every row of a pool to every query. Estimates only
rule samples out: where their rounding could change the neighbors, the exact distance decides. So a
prediction is the same in any block.
"""

from typing import NamedTuple

import numpy as np

from compete_env._core.arrays import allocate_aligned
from compete_env._core.jit import cache_dispatch, kernel
from compete_env._core.matmul import multiply_matrices, pad_width
from compete_env.agents.knn.projections import Projector, Workload
from compete_env.agents.knn.voting import (
    FLOAT32_ERROR,
    MAX_SAFE_NORM,
    MIN_SAFE_DISTANCE,
    VoteBuffers,
    compute_squared_distance,
    insert_candidate,
)

BLOCK_WIDTH = 96  # queries
SAMPLE_MASK = 2**32 - 1  # the bits of a key that hold the sample index
NO_KEY = np.iinfo(np.int64).max
_CHUNK_ROWS = 192  # the products of so many rows are still in cache when they are merged


class Pool(NamedTuple):
    """Feature rows, with their projections and the squared norms of the centered rows."""

    features: np.ndarray
    projections: np.ndarray
    norms: np.ndarray


class Samples(NamedTuple):
    """The searchers' training samples, oldest first. Several samples may refer to one pool row.

    Attributes:
        pool_rows, targets, searchers: By sample.
        previous: By sample, the same searcher's previous sample, or -1.
        newest: By searcher, its last sample, or -1.
    """

    pool_rows: np.ndarray
    targets: np.ndarray
    searchers: np.ndarray
    previous: np.ndarray
    newest: np.ndarray


class Block(NamedTuple):
    """Queries, their products with the pool, and each searcher's nearest samples so far.

    Attributes:
        queries: The queries' features.
        columns: The queries' projections, transposed.
        norms: The squared norms of the centered queries.
        products: By pool row and query.
        best: By searcher, rank and query, a key with the bits of an estimated distance above a sample
            index, so that one integer minimum orders both.
    """

    queries: np.ndarray
    columns: np.ndarray
    norms: np.ndarray
    products: np.ndarray
    best: np.ndarray


class Search:
    """A pool, and the blocks of queries to it.

    Args:
        features: The pool's buffer. `set_row_count` declares how much of it is filled.
        projector: Projects rows and queries.
        workload: The expected use.

    Attributes:
        row_count: The number of pool rows in use.
    """

    def __init__(self, features: np.ndarray, projector: Projector, workload: Workload) -> None:
        self._projector = projector
        self._workload = workload
        self.row_count: int
        self._allocate_pool(features)

    @property
    def is_sketched(self) -> bool:
        """Whether estimates are only lower bounds, so that each block needs `refine_block`."""
        return self._projector.basis is not None

    @property
    def block_width(self) -> int:
        """The maximum number of queries in a block. With sketches, more queries share each exact distance."""
        return 2 * BLOCK_WIDTH if self.is_sketched else BLOCK_WIDTH

    def set_row_count(self, row_count: int) -> None:
        """Project the rows of `pool.features` that are new, up to `row_count`."""
        pool, new_rows = self.pool, slice(self.row_count, row_count)
        self._projector.project_into(
            pool.features[new_rows], pool.projections[new_rows], pool.norms[new_rows]
        )
        self.row_count = row_count
        if self.is_sketched and not pool.norms[new_rows].max(initial=0) < MAX_SAFE_NORM:
            self._projector.basis = None  # sketches give no bounds for such rows
            self._allocate_pool(pool.features)
            self.set_row_count(row_count)

    def create_block(self, queries: np.ndarray, max_samples: int) -> Block:
        """Return an empty block for `queries`, in which no searcher will have more than `max_samples`."""
        projections, norms = self._projector.project(queries)
        return self._create_block(queries, projections, norms, max_samples)

    def create_block_from_pool(self, pool_rows: np.ndarray, max_samples: int) -> Block:
        """Return the same for queries that are rows of the pool, and so are projected already."""
        features, projections, norms = (array.take(pool_rows, 0) for array in self.pool)
        return self._create_block(features, projections, norms, max_samples)

    def extend_block(self, block: Block) -> Block:
        """Return `block`, which must be the latest one, with the products of the rows added since."""
        start, width = block.products.shape
        products = self._products[: self.row_count * width].reshape(self.row_count, width)
        multiply_matrices(self.pool.projections[start : self.row_count], block.columns, products[start:])
        return block._replace(products=products)

    def _allocate_pool(self, features: np.ndarray) -> None:
        projections = np.empty((len(features), self._projector.width), np.float32)
        self.pool = Pool(features, projections, np.empty(len(features), np.float32))
        self.row_count = 0
        self._products = allocate_aligned((len(features) * 2 * BLOCK_WIDTH,), np.float32)

    def _create_block(
        self, queries: np.ndarray, projections: np.ndarray, norms: np.ndarray, max_samples: int
    ) -> Block:
        width = pad_width(len(queries))
        columns = np.zeros((projections.shape[1], width), np.float32)
        columns[:, : len(queries)] = projections.T
        products = self._products[: self.row_count * width].reshape(self.row_count, width)
        # One more rank shows whether the last neighbor is ambiguous, and another is scratch space.
        rank_count = min(self._workload.n_neighbors, max_samples) + 2
        best = np.full((self._workload.searcher_count, rank_count, len(queries)), NO_KEY)
        return Block(queries, columns, norms, products, best)


@kernel(inline=True)
def estimate_distance(row_norm: np.float32, query_norm: np.float32, product: np.float32) -> np.float32:
    """Return the squared distance between a row and a query, from their squared norms and their product."""
    return row_norm + query_norm - (product + product)


@kernel(inline=True)
def _pack_key(estimate: np.float32, sample: int) -> int:
    return max(np.int64(np.float32(estimate).view(np.int32)), 0) << 32 | sample  # type: ignore[operator]


@kernel(inline=True)
def _unpack_estimate(key: int) -> float:
    return np.int32(key >> 32).view(np.float32)  # type: ignore[return-value]


@kernel(inline=True)
def merge_sample(pool: Pool, samples: Samples, block: Block, sample: int) -> None:
    """Merge one sample into its searcher's best keys, for all queries at once."""
    row = samples.pool_rows[sample]
    best = block.best[samples.searchers[sample]]
    products, norms, row_norm = block.products[row], block.norms, pool.norms[row]
    depth = len(best) - 1
    if depth == 2:
        first, second = best[0], best[1]
        for query in range(len(norms)):
            key = _pack_key(estimate_distance(row_norm, norms[query], products[query]), sample)
            second[query] = min(second[query], max(first[query], key))
            first[query] = min(first[query], key)
        return
    carry, last = best[depth], best[depth - 1]
    nearer_count = 0
    for query in range(len(norms)):
        carry[query] = _pack_key(estimate_distance(row_norm, norms[query], products[query]), sample)
        nearer_count += carry[query] < last[query]
    for rank in range(depth if nearer_count else 0):
        keys = best[rank]
        for query in range(len(norms)):
            keys[query], carry[query] = min(keys[query], carry[query]), max(keys[query], carry[query])


@cache_dispatch
@kernel()
def fill_block(pool: Pool, samples: Samples, block: Block, sample_count: int) -> None:
    """Compute the products of a new block, and merge the first `sample_count` samples."""
    sample = 0
    for start in range(0, len(block.products), _CHUNK_ROWS):
        stop = start + _CHUNK_ROWS
        multiply_matrices(pool.projections[start:stop], block.columns, block.products[start:stop])
        while sample < sample_count and samples.pool_rows[sample] < stop:
            merge_sample(pool, samples, block, sample)
            sample += 1


@kernel(inline=True)
def widen_radius(pool: Pool, radius: float, query_norm: float) -> float:
    """Return `radius` plus the rounding error of two estimates: the last neighbor's and a rival's."""
    error = (pool.features.shape[1] + 10) * FLOAT32_ERROR * (3.0 * query_norm + 2.0 * radius)
    return radius + error + MIN_SAFE_DISTANCE if max(radius, query_norm) < MAX_SAFE_NORM else np.inf


@kernel()
def _list_candidates(
    pool: Pool, samples: Samples, block: Block, buffers: VoteBuffers, searcher: int, query: int, radius: float
) -> int:
    """List and count the samples of `searcher` that may lie within `radius`, with exact distances."""
    candidates = buffers.candidates
    count = 0
    sample = samples.newest[searcher]
    while sample >= 0:
        row = samples.pool_rows[sample]
        if not estimate_distance(pool.norms[row], block.norms[query], block.products[row, query]) > radius:
            candidates[count] = sample
            count += 1
        sample = samples.previous[sample]
    for i in range(count // 2):  # oldest first
        candidates[i], candidates[count - 1 - i] = candidates[count - 1 - i], candidates[i]
    compute_candidate_distances(pool, samples, block.queries[query], buffers, count)
    return count


@kernel(inline=True)
def compute_candidate_distances(
    pool: Pool, samples: Samples, query_features: np.ndarray, buffers: VoteBuffers, count: int
) -> None:
    """Write the exact distances of the first `count` candidates to `buffers.distances`."""
    for i in range(count):
        features = pool.features[samples.pool_rows[buffers.candidates[i]]]
        buffers.distances[i] = compute_squared_distance(features, query_features)


@kernel(inline=True)
def search_query(
    pool: Pool,
    samples: Samples,
    block: Block,
    buffers: VoteBuffers,
    searcher: int,
    query: int,
    n_neighbors: int,
) -> int:
    """List and count the candidates of `searcher` for one query of `block`, as `compute_vote` takes them."""
    best = block.best[searcher]
    count = min(n_neighbors, len(best) - 2)
    while count and best[count - 1, query] == NO_KEY:
        count -= 1
    is_ambiguous, radius = False, 0.0
    if count and best[count, query] != NO_KEY:
        radius = widen_radius(pool, _unpack_estimate(best[count - 1, query]), block.norms[query])
        is_ambiguous = not _unpack_estimate(best[count, query]) > radius
    if is_ambiguous:
        count = _list_candidates(pool, samples, block, buffers, searcher, query, radius)
    else:
        for i in range(count):
            insert_candidate(buffers, i, best[i, query] & SAMPLE_MASK)
    return count
