"""The `KNN` seats of a single market, which share one search for each block of upcoming users."""

from typing import Any, NamedTuple

import numpy as np

from compete_env._core.arrays import allocate_aligned
from compete_env._core.checks import check_memory
from compete_env._core.jit import cache_dispatch, copy_into, kernel
from compete_env.agents.base import is_unmodified_instance
from compete_env.agents.batch import NO_INDEX, CompiledBatch, FeedbackBatch, Query
from compete_env.agents.knn.projections import Projector, Workload
from compete_env.agents.knn.refinement import refine_block
from compete_env.agents.knn.search import (
    BLOCK_WIDTH,
    NO_KEY,
    Block,
    Pool,
    Samples,
    Search,
    fill_block,
    merge_sample,
    search_query,
)
from compete_env.agents.knn.voting import VoteBuffers, compute_vote, create_vote_buffers

_COUNTERS = np.dtype([("samples", np.int64), ("updates", np.int64)])


class BlockState(NamedTuple):
    """One block of the search. A searcher is a seat's index in the batch.

    Attributes:
        seats, n_neighbors: By searcher.
        searchers: By seat, or NO_INDEX for the seats of other batches.
        pool_rows: By row of the data set, its row in the pool or NO_INDEX.
        expected_at: By pool row, the start of the last block that expected it as a sample.
        counters: One record with the numbers of samples and of updates so far.
        max_updates: The number of updates for which `block` and `buffers` are sized.
        start: The round of the block's first query.
    """

    pool: Pool
    samples: Samples
    block: Block
    buffers: VoteBuffers
    seats: np.ndarray
    n_neighbors: np.ndarray
    searchers: np.ndarray
    pool_rows: np.ndarray
    expected_at: np.ndarray
    counters: np.ndarray
    max_updates: int
    start: int


@kernel()
def _predict_seats(state: BlockState, t: int, query: Query, out: np.ndarray) -> bool:
    """Write each seat's output for round `t`. The block has the user's features already."""
    pool, samples, block, buffers = state.pool, state.samples, state.block, state.buffers
    for searcher, seat in enumerate(state.seats):
        n_neighbors = state.n_neighbors[searcher]
        count = search_query(pool, samples, block, buffers, searcher, t - state.start, n_neighbors)
        compute_vote(buffers, count, n_neighbors, samples.targets, out[0, seat])
    return True


@kernel(inline=True)
def start_update(state: BlockState, feedback: FeedbackBatch) -> int:
    """Count an update and return its sample's pool row, or NO_INDEX if the block is not prepared for it."""
    counters, pool_row = state.counters[0], state.pool_rows[feedback.row_indices[0]]
    if pool_row == NO_INDEX or state.expected_at[pool_row] != state.start:
        return NO_INDEX
    is_full = counters.samples + feedback.recipient_counts[0] > len(state.samples.targets)
    if is_full or counters.updates >= state.max_updates:
        return NO_INDEX
    counters.updates += 1
    return pool_row


@kernel(inline=True)
def append_sample(state: BlockState, searcher: int, pool_row: int, target: float) -> None:
    """Give a sample to `searcher`, and merge it into the block."""
    samples, counters = state.samples, state.counters[0]
    sample = counters.samples
    samples.pool_rows[sample] = pool_row
    samples.targets[sample] = target
    samples.searchers[sample] = searcher
    samples.previous[sample] = samples.newest[searcher]
    samples.newest[searcher] = sample
    merge_sample(state.pool, samples, state.block, sample)
    counters.samples += 1


@kernel()
def _merge_feedback(state: BlockState, feedback: FeedbackBatch) -> bool:
    """Add the sample to each recipient, or return False if the block is not prepared for it."""
    if not feedback.recipient_counts[0]:
        return True
    pool_row = start_update(state, feedback)
    if pool_row == NO_INDEX:
        return False
    for position in range(feedback.recipient_counts[0]):
        searcher = state.searchers[feedback.recipients[0, position]]
        if searcher != NO_INDEX:
            append_sample(state, searcher, pool_row, feedback.targets[0])
    return True


@kernel()
def _merge_samples(pool: Pool, samples: Samples, block: Block, start: int, stop: int) -> None:
    for sample in range(start, stop):
        merge_sample(pool, samples, block, sample)


@cache_dispatch
@kernel()
def _copy_new_rows(
    features: np.ndarray,
    row_indices: np.ndarray,
    pool: Pool,
    row_count: int,
    pool_rows: np.ndarray,
    expected_at: np.ndarray,
    start: int,
) -> int:
    """Append the rows that the pool lacks, mark all as expected at `start`, and return the new row count."""
    for row in row_indices:
        if row != NO_INDEX:
            if pool_rows[row] == NO_INDEX:
                pool_rows[row] = row_count
                copy_into(features[row], pool.features[row_count])
                row_count += 1
            expected_at[pool_rows[row]] = start
    return row_count


class KNNBatch(CompiledBatch, predict_kernel=_predict_seats, update_kernel=_merge_feedback):
    """The users and samples of the next rounds are known ahead; only the recipients are not.

    So one matrix product gives the distances from a block of users to all past and expected samples. A sample
    that was not expected only ends the block early.
    """

    requests_rows = True

    def reset(self) -> None:
        context = self.context
        self._agents = {seat: context.create_agent(seat, 0) for seat in self.seats}
        self._seat_indices = np.array(self.seats)
        self._searchers = self._index_seats()
        self._n_neighbors = np.array([agent.n_neighbors for agent in self._agents.values()])
        self._max_neighbors = int(self._n_neighbors.max())
        self._buffers = create_vote_buffers(0, self._max_neighbors, context.data.n_classes)
        self._pool_rows = np.full(len(context.data.features), NO_INDEX, np.int32)
        self._counters = np.zeros(1, _COUNTERS)
        self._exported_counts = np.zeros(len(self.seats), np.int64)  # by searcher
        self._removed_count = 0  # of samples that `_compact_samples` has yet to drop
        empty = np.empty(0, np.int64)
        self._samples = Samples(empty, np.empty(0), empty, empty, newest=np.full(len(self.seats), NO_INDEX))

        trained, seed_sets = {}, {}
        for searcher, (seat, agent) in enumerate(self._agents.items()):
            if context.is_trained(seat, 0):
                trained[searcher] = agent._samples.get_arrays()
            else:
                seed_sets[searcher] = context.get_seed_set(seat, 0)
        sizes = [len(targets) for _, targets in (trained | seed_sets).values()]
        self._max_initial_samples = max(sizes)
        self._max_row_count = len(self._pool_rows) + sum(len(targets) for _, targets in trained.values())
        self._create_search(sum(sizes))
        for searcher, (features, targets) in trained.items():
            if len(targets):
                self._append_samples(searcher, self._append_rows(features), targets)
                self._mark_exported(searcher)
        if seed_sets:
            self._add_rows(np.concatenate([row_indices for row_indices, _ in seed_sets.values()]), context.t)
        for searcher, (row_indices, targets) in seed_sets.items():
            self._append_samples(searcher, self._pool_rows[row_indices], targets)
        self._create_block()

    def prepare_rounds(self, start: int, stop: int) -> int:
        if start >= self._block_stop:
            self._create_block()
        return min(stop, self._block_stop)

    def finish_update(self, feedback: FeedbackBatch) -> None:
        self._add_rows(feedback.row_indices, self.context.t)
        self._counters["updates"] += 1
        for searcher in self._searchers[feedback.recipients[0, : feedback.recipient_counts[0]]].tolist():
            if searcher != NO_INDEX:
                self._append_samples(searcher, self._pool_rows[feedback.row_indices], feedback.targets)
        self._create_block()

    def export_agents(self, market_index: int) -> dict[int, Any]:
        return {seat: self.export_agent(seat) for seat in self.seats}

    def export_agent(self, seat: int) -> Any:
        searcher = self._searchers.item(seat)
        pool_rows, targets = self._get_unexported_samples(searcher)
        features = self._search.pool.features.take(pool_rows, 0)
        self._agents[seat].learn(features, targets.astype(self.context.data.targets.dtype))
        self._mark_exported(searcher)
        return self._agents[seat]

    def replace_agent(self, seat: int, agent: Any, row_indices: np.ndarray) -> bool:
        if not is_unmodified_instance(agent, type(self._agents[seat])):
            return False
        if agent._samples.count != len(row_indices) or agent.n_neighbors > self._max_neighbors:
            return False
        searcher = self._searchers.item(seat)
        self._add_rows(row_indices, self._block_state.start)
        self._remove_samples(searcher)
        first_sample = self._sample_count
        self._append_samples(searcher, self._pool_rows[row_indices], agent._samples.get_arrays()[1])
        self._mark_exported(searcher)
        self._agents[seat] = agent
        self._n_neighbors[searcher] = agent.n_neighbors
        self._max_initial_samples = max(self._max_initial_samples, len(row_indices))
        if self._can_update_block():
            self._update_block(searcher, first_sample)
        else:
            self._compact_samples()
            self._block_stop = 0
        return True

    @property
    def _sample_count(self) -> int:
        return self._counters.item()[0]

    def _get_unexported_samples(self, searcher: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the pool rows and the targets that the agent of `searcher` has yet to learn."""
        samples, start = self._samples, self._exported_counts.item(searcher)
        indices = start + np.flatnonzero(samples.searchers[start : self._sample_count] == searcher)
        return samples.pool_rows[indices], samples.targets[indices]

    def _mark_exported(self, searcher: int) -> None:
        """Record that the agent of `searcher` has all of its samples so far."""
        self._exported_counts[searcher] = self._sample_count

    def _create_search(self, row_count: int) -> None:
        """Create an empty pool for `row_count` rows and the samples of the remaining reserved rounds."""
        context, data = self.context, self.context.data
        round_count = max(context.reserved_rounds - context.t, 0) + 1
        capacity = min(row_count + round_count, self._max_row_count)
        recipient_count = context.count_max_recipients(self.seats)
        # The pool, its projections and products, and the exported agents' copies.
        stored_rows = 3 * capacity + row_count + round_count * recipient_count
        key_count = len(self.seats) * min(self._max_neighbors, stored_rows) * 2 * BLOCK_WIDTH
        check_memory(
            f"{context.reserved_rounds:,} rounds of KNN",
            4 * stored_rows * (data.n_features + BLOCK_WIDTH // 2) + 8 * key_count,
        )
        typical_row_count = min(row_count + round_count // 2, capacity)
        typical_features = data.features[data._sample_rows]
        workload = Workload(
            queries=typical_features,
            query_count=round_count,
            row_count=typical_row_count,
            rows_per_searcher=typical_row_count * recipient_count // len(self.seats) + 1,
            searcher_count=len(self.seats),
            n_neighbors=self._max_neighbors,
        )
        features = allocate_aligned((capacity, data.n_features), np.float32)
        self._search = Search(features, Projector(typical_features, workload), workload)
        self._expected_at = np.full(capacity, NO_INDEX)

    def _append_rows(self, features: np.ndarray) -> np.ndarray:
        """Append `features` to the pool, which must have the capacity, and return their pool rows."""
        start, stop = self._search.row_count, self._search.row_count + len(features)
        self._search.pool.features[start:stop] = features
        self._search.set_row_count(stop)
        return np.arange(start, stop)

    def _reserve_rows(self, count: int) -> None:
        """Grow the pool so that `count` more rows of the data set fit."""
        row_count = self._search.row_count
        required = min(row_count + count, self._max_row_count)
        if required > len(self._expected_at):
            old_features = self._search.pool.features[:row_count]
            self._create_search(required + required // 4)
            self._search.pool.features[:row_count] = old_features
            self._search.set_row_count(row_count)

    def _add_rows(self, row_indices: np.ndarray, block_start: int) -> None:
        """Put these rows of the data set in the pool, as expected by the block of round `block_start`."""
        self._reserve_rows(len(row_indices))
        row_count = _copy_new_rows(
            self.context.data.features,
            row_indices,
            self._search.pool,
            self._search.row_count,
            self._pool_rows,
            self._expected_at,
            block_start,
        )
        self._search.set_row_count(row_count)

    def _reserve_samples(self, count: int) -> None:
        """Grow the sample arrays so that `count` more samples fit."""
        if (required := self._sample_count + count) > len(self._samples.targets):
            *arrays, newest = self._samples
            check_memory(f"{required:,} samples of KNN", 64 * required)
            grown = [np.empty(2 * required + 1024, array.dtype) for array in arrays]
            for old, new in zip(arrays, grown):
                new[: len(old)] = old
            self._samples = Samples._make([*grown, newest])

    def _append_samples(self, searcher: int, pool_rows: np.ndarray, targets: np.ndarray) -> None:
        """Give samples to `searcher`. They take effect in the next block."""
        if not len(targets):
            return
        self._reserve_samples(len(targets))
        samples, start = self._samples, self._sample_count
        stop = start + len(targets)
        samples.pool_rows[start:stop] = pool_rows
        samples.targets[start:stop] = targets
        samples.searchers[start:stop] = searcher
        samples.previous[start:stop] = np.arange(start - 1, stop - 1)
        samples.previous[start] = samples.newest[searcher]
        samples.newest[searcher] = stop - 1
        self._counters["samples"] = stop

    def _remove_samples(self, searcher: int) -> None:
        """Detach the samples of `searcher`. They keep their indices until `_compact_samples`."""
        searchers = self._samples.searchers[: self._sample_count]
        indices = np.flatnonzero(searchers == searcher)
        searchers[indices] = self._samples.newest[searcher] = NO_INDEX
        self._removed_count += len(indices)

    def _compact_samples(self) -> None:
        """Drop the removed samples and renumber the others, which invalidates the block."""
        samples, count = self._samples, self._sample_count
        kept = np.flatnonzero(samples.searchers[:count] != NO_INDEX)
        new_indices = np.full(count + 1, NO_INDEX)  # The last element maps NO_INDEX to itself.
        new_indices[kept] = np.arange(len(kept))
        for array in (samples.pool_rows, samples.targets, samples.searchers):
            array[: len(kept)] = array[kept]
        samples.previous[: len(kept)] = new_indices[samples.previous[kept]]
        samples.newest[:] = new_indices[samples.newest]
        self._exported_counts = kept.searchsorted(self._exported_counts)
        self._counters["samples"] = len(kept)
        self._removed_count = 0

    def _reserve_buffers(self, max_updates: int) -> int:
        """Size the vote buffers for `max_updates`, and return the most samples that a searcher can have."""
        max_samples = self._max_initial_samples + max_updates
        if max_samples > len(self._buffers.distances):
            self._buffers = create_vote_buffers(
                4 * max_samples, self._max_neighbors, self.context.data.n_classes
            )
        return max_samples

    def _can_update_block(self) -> bool:
        """Return whether `_update_block` is possible, and cheaper than a new block."""
        state, search = self._block_state, self._search
        is_current = self.context.t < self._block_stop and state.pool is search.pool
        has_all_ranks = state.block.best.shape[1] == self._max_neighbors + 2
        is_mostly_removed = 2 * self._removed_count > self._sample_count
        return is_current and has_all_ranks and not (search.is_sketched or is_mostly_removed)

    def _update_block(self, searcher: int, first_sample: int) -> None:
        """Repeat the block's search for `searcher` only, whose samples start at `first_sample`."""
        state = self._block_state
        block = self._search.extend_block(state.block)
        block.best[searcher] = NO_KEY
        _merge_samples(state.pool, self._samples, block, first_sample, self._sample_count)
        self._reserve_buffers(state.max_updates)
        self._set_state(state._replace(samples=self._samples, block=block, buffers=self._buffers))

    def _set_state(self, block_state: BlockState) -> None:
        """Make the kernels use `block_state`."""
        self.state = self._block_state = block_state

    def _create_block(self) -> None:
        """Search all samples so far for the users from the current round on."""
        context, start = self.context, self.context.t
        if self._removed_count:
            self._compact_samples()
        users = context.get_upcoming_users(0, self._search.block_width)
        expected_rows = context.get_upcoming_samples(len(users))
        self._add_rows(expected_rows, start)
        self._reserve_samples(len(expected_rows) + context.seat_count)

        search = self._search
        sample_count, update_count = self._counters.item()
        max_updates = update_count + 2 * len(expected_rows)
        max_samples = self._reserve_buffers(max_updates)
        if search.is_sketched and NO_INDEX not in self._pool_rows[users]:  # sketching is costly
            block = search.create_block_from_pool(self._pool_rows[users], max_samples)
        else:
            block = search.create_block(context.data.features.take(users, 0), max_samples)
        fill_block(search.pool, self._samples, block, sample_count)
        if search.is_sketched:
            future_rows = np.flatnonzero(self._expected_at == start)
            refine_block(search.pool, self._samples, block, sample_count, self._n_neighbors, future_rows)

        self._block_stop = start + len(users)
        block_state = BlockState(
            pool=search.pool,
            samples=self._samples,
            block=block,
            buffers=self._buffers,
            seats=self._seat_indices,
            n_neighbors=self._n_neighbors,
            searchers=self._searchers,
            pool_rows=self._pool_rows,
            expected_at=self._expected_at,
            counters=self._counters,
            max_updates=max_updates,
            start=start,
        )
        self._set_state(block_state)
