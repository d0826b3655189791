"""The search of one agent's samples: a scan for a few queries, and blocks for many."""

import threading
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from compete_env._core.jit import cache_dispatch, copy_into, kernel
from compete_env.agents.knn.groups import DistinctRows, SampleGroups, SampleLog, compute_group_vote
from compete_env.agents.knn.projections import Projector, Workload
from compete_env.agents.knn.refinement import refine_block
from compete_env.agents.knn.search import (
    BLOCK_WIDTH,
    Block,
    Pool,
    Samples,
    Search,
    compute_candidate_distances,
    fill_block,
    search_query,
)
from compete_env.agents.knn.voting import (
    VoteBuffers,
    add_rounding_margin,
    compute_float32_distance,
    compute_squared_distance,
    compute_vote,
    create_vote_buffers,
    insert_distance,
)
from compete_env.agents.samples import SampleBuffer

_MAX_SCAN_QUERIES = 8  # up to here, centering the rows for a block search costs more than it saves
_MIN_GROUPED_SAMPLES = 2048
_MAX_DISTINCT_SHARE = 3 / 4  # with more distinct rows, groups are not worth their memory


class Candidates(NamedTuple):
    """For some queries, rows that include the nearest. Query i has the entries from `offsets[i]` on.

    Attributes:
        offsets: By query, followed by the number of entries.
        indices, distances: By entry, the row's index and its squared distance.
    """

    offsets: np.ndarray
    indices: np.ndarray
    distances: np.ndarray


class _RepeatIndex:
    """The groups of a `SampleBuffer`, which are created once enough of its rows are repeats."""

    def __init__(self) -> None:
        self.groups: SampleGroups | None = None
        self.features = np.empty((0, 0), np.float32)  # by group
        self._distinct_rows = DistinctRows()
        self._checked_count = 0

    def update_groups(self, samples: SampleBuffer) -> None:
        """Add the new samples. Without groups, check for repeats whenever the samples have grown by half."""
        X, y = samples.get_arrays()
        if self.groups is None and len(X) > 1.5 * self._checked_count:
            self._checked_count = len(X)
            with np.errstate(all="ignore"):
                checksums = np.einsum("ij,j", X, np.sin(np.arange(1, X.shape[1] + 1, dtype=np.float32)))
            if len(np.unique(checksums)) <= _MAX_DISTINCT_SHARE * len(X):
                self.groups, self.features = SampleGroups(samples.n_classes), X[:0]
        if self.groups and (start := self.groups.sample_count) < len(X):
            rows, new_features = self._distinct_rows.add_rows(X[start:])
            self.groups.add_samples(0, rows, y[start:])
            if len(new_features):
                self.features = np.concatenate([self.features, new_features])


# An index is not a part of its agent, so that copies and pickles do not include it.
_REPEAT_INDICES: WeakKeyDictionary[SampleBuffer, _RepeatIndex] = WeakKeyDictionary()
_INDEX_LOCK = threading.Lock()  # threads may share a trained agent


def compute_outputs(samples: SampleBuffer, n_neighbors: int, queries: np.ndarray, width: int) -> np.ndarray:
    """Return a prediction (`width` 1) or the vote shares of `samples` for each of `queries`."""
    X, y = samples.get_arrays()
    out = np.empty((len(queries), width))
    if len(y) >= _MIN_GROUPED_SAMPLES:
        with _INDEX_LOCK:
            index = _REPEAT_INDICES.get(samples) or _REPEAT_INDICES.setdefault(samples, _RepeatIndex())
            index.update_groups(samples)
        if index.groups:
            log = index.groups.log._replace(n_classes=samples.n_classes)  # new labels may have raised it
            for start, candidates in find_candidates(index.features, n_neighbors, queries):
                _vote_by_groups(log, candidates, n_neighbors, out[start:])
            return out
    if len(queries) <= _MAX_SCAN_QUERIES or not len(y):
        _predict_by_scan(X, y, samples.n_classes, n_neighbors, queries, out)
        return out
    buffers = create_vote_buffers(len(y), n_neighbors, samples.n_classes)
    for start, *arguments in _iterate_blocks(X, n_neighbors, queries):
        _predict_block(*arguments, buffers, y, n_neighbors, out[start:])
    return out


def find_candidates(X: np.ndarray, n_neighbors: int, queries: np.ndarray) -> Iterator[tuple[int, Candidates]]:
    """Yield, for consecutive parts of `queries`, the first query's index and the candidates among `X`.

    The next result overwrites the previous one. `X` must not be empty.
    """
    buffers = create_vote_buffers(len(X), n_neighbors, 0)
    capacity = min(len(queries), 2 * BLOCK_WIDTH) * len(X)
    indices, distances = np.empty(capacity, np.int64), np.empty(capacity)
    if len(queries) <= _MAX_SCAN_QUERIES:
        candidates = Candidates(np.zeros(len(queries) + 1, np.int64), indices, distances)
        _list_by_scan(X, buffers, n_neighbors, queries, candidates)
        yield 0, candidates
        return
    for start, pool, samples, block in _iterate_blocks(X, n_neighbors, queries):
        candidates = Candidates(np.zeros(len(block.queries) + 1, np.int64), indices, distances)
        _list_block(pool, samples, block, buffers, n_neighbors, candidates)
        yield start, candidates


def _iterate_blocks(
    X: np.ndarray, n_neighbors: int, queries: np.ndarray
) -> Iterator[tuple[int, Pool, Samples, Block]]:
    """Yield each block's first query index and its finished search, in which one searcher has all of `X`."""
    count = len(X)
    workload = Workload(
        queries,
        query_count=len(queries),
        row_count=count,
        rows_per_searcher=count,
        searcher_count=1,
        n_neighbors=n_neighbors,
    )
    search = Search(X, Projector(X, workload), workload)
    search.set_row_count(count)
    samples = Samples(
        pool_rows=np.arange(count),
        targets=np.empty(0),
        searchers=np.zeros(count, np.int64),
        previous=np.arange(-1, count - 1),
        newest=np.array([count - 1]),
    )
    for start in range(0, len(queries), search.block_width):
        block = search.create_block(queries[start : start + search.block_width], count)
        fill_block(search.pool, samples, block, count)
        if search.is_sketched:
            refine_block(search.pool, samples, block, count, np.array([n_neighbors]), future_rows=[])
        yield start, search.pool, samples, block


@kernel()
def _scan_rows(X: np.ndarray, buffers: VoteBuffers, n_neighbors: int, query: np.ndarray) -> int:
    """List and count the rows that float32 distances do not rule out, with their exact distances."""
    depth = min(n_neighbors, len(X))
    for rank in range(depth):
        buffers.smallest_distances[rank] = np.inf
    count = 0
    radius = threshold = np.inf
    for row in range(len(X)):
        if compute_float32_distance(X[row], query) <= threshold:
            distance = compute_squared_distance(X[row], query)
            buffers.candidates[count] = row
            buffers.distances[count] = distance
            count += 1
            if distance < radius:
                radius = insert_distance(buffers.smallest_distances, depth, distance)
                threshold = add_rounding_margin(radius, len(query))
    return count


@cache_dispatch
@kernel(allocates=True)
def _predict_by_scan(
    X: np.ndarray, y: np.ndarray, n_classes: int, n_neighbors: int, queries: np.ndarray, out: np.ndarray
) -> None:
    buffers = create_vote_buffers(len(y), n_neighbors, n_classes)
    for query in range(len(queries)):
        compute_vote(buffers, _scan_rows(X, buffers, n_neighbors, queries[query]), n_neighbors, y, out[query])


@cache_dispatch
@kernel()
def _predict_block(
    pool: Pool,
    samples: Samples,
    block: Block,
    buffers: VoteBuffers,
    y: np.ndarray,
    n_neighbors: int,
    out: np.ndarray,
) -> None:
    for query in range(len(block.queries)):
        count = search_query(pool, samples, block, buffers, 0, query, n_neighbors)
        compute_vote(buffers, count, n_neighbors, y, out[query])


@kernel(inline=True)
def _store_candidates(buffers: VoteBuffers, count: int, candidates: Candidates, query: int) -> None:
    start = candidates.offsets[query]
    copy_into(buffers.candidates[:count], candidates.indices[start:])
    copy_into(buffers.distances[:count], candidates.distances[start:])
    candidates.offsets[query + 1] = start + count


@kernel(inline=True)
def load_candidates(candidates: Candidates, query: int, buffers: VoteBuffers) -> int:
    """Copy the candidates of `query` to the start of `buffers`, and return their number."""
    start, stop = candidates.offsets[query], candidates.offsets[query + 1]
    copy_into(candidates.indices[start:stop], buffers.candidates)
    copy_into(candidates.distances[start:stop], buffers.distances)
    return stop - start


@cache_dispatch
@kernel()
def _list_by_scan(
    X: np.ndarray, buffers: VoteBuffers, n_neighbors: int, queries: np.ndarray, candidates: Candidates
) -> None:
    for query in range(len(queries)):
        _store_candidates(buffers, _scan_rows(X, buffers, n_neighbors, queries[query]), candidates, query)


@cache_dispatch
@kernel()
def _list_block(
    pool: Pool, samples: Samples, block: Block, buffers: VoteBuffers, n_neighbors: int, candidates: Candidates
) -> None:
    for query in range(len(block.queries)):
        count = search_query(pool, samples, block, buffers, 0, query, n_neighbors)
        if count <= n_neighbors:
            compute_candidate_distances(pool, samples, block.queries[query], buffers, count)
        _store_candidates(buffers, count, candidates, query)


@cache_dispatch
@kernel(allocates=True)
def _vote_by_groups(log: SampleLog, candidates: Candidates, n_neighbors: int, out: np.ndarray) -> None:
    buffers = create_vote_buffers(log.sizes[0].groups, n_neighbors, log.n_classes)
    for query in range(len(candidates.offsets) - 1):
        compute_group_vote(log, buffers, load_candidates(candidates, query, buffers), n_neighbors, out[query])
