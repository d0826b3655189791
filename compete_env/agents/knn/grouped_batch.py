"""The `KNN` seats of a single market in which rows repeat."""

from typing import Any, NamedTuple

import numpy as np

from compete_env._core.jit import kernel
from compete_env.agents.batch import NO_INDEX, FeedbackBatch, Query
from compete_env.agents.knn.batch import BlockState, KNNBatch, append_sample, start_update
from compete_env.agents.knn.groups import (
    DistinctRows,
    SampleGroups,
    SampleLog,
    add_sample,
    compute_group_vote,
    has_capacity,
    needs_distances,
)
from compete_env.agents.knn.search import search_query
from compete_env.agents.knn.voting import compute_squared_distance

_MIN_CLEARED_SAMPLES = 2**16  # below this, the memory of cleared samples is not worth a new batch


class _GroupedState(NamedTuple):
    block_state: BlockState
    log: SampleLog


@kernel()
def _predict_seats(grouped_state: _GroupedState, t: int, query: Query, out: np.ndarray) -> bool:
    """Write each seat's output for round `t`."""
    state, log = grouped_state
    pool, samples, block, buffers = state.pool, state.samples, state.block, state.buffers
    for searcher, seat in enumerate(state.seats):
        n_neighbors = state.n_neighbors[searcher]
        count = search_query(pool, samples, block, buffers, searcher, t - state.start, n_neighbors)
        for i in range(count):
            buffers.candidates[i] = samples.targets[buffers.candidates[i]]
        if 1 < count <= n_neighbors and needs_distances(log, buffers, count, n_neighbors):
            for i in range(count):
                features = pool.features[log.groups[buffers.candidates[i]].row]
                buffers.distances[i] = compute_squared_distance(features, block.queries[t - state.start])
        compute_group_vote(log, buffers, count, n_neighbors, out[0, seat])
    return True


@kernel()
def _merge_feedback(grouped_state: _GroupedState, feedback: FeedbackBatch) -> bool:
    """Add the sample to each recipient's group, or return False if the block or the log is not prepared."""
    state, log = grouped_state
    recipient_count = feedback.recipient_counts[0]
    if not recipient_count:
        return True
    pool_row = start_update(state, feedback)
    if pool_row == NO_INDEX or not has_capacity(log, recipient_count):
        return False
    for position in range(recipient_count):
        searcher = state.searchers[feedback.recipients[0, position]]
        if searcher != NO_INDEX:
            index, _ = add_sample(log, searcher, pool_row, np.float64(feedback.targets[0]))
            if log.groups[index].sample_count == 1:
                append_sample(state, searcher, pool_row, index)
    return True


class GroupedKNNBatch(KNNBatch, predict_kernel=_predict_seats, update_kernel=_merge_feedback):
    """Searches one sample for each group, whose target is the group's index. The pool's rows are distinct."""

    def reset(self) -> None:
        self._groups = SampleGroups(self.context.data.n_classes)
        self._distinct_rows = DistinctRows()
        self._exported_log_counts = np.zeros(len(self.seats), np.int64)  # by searcher
        self._cleared_count = 0
        super().reset()

    def replace_agent(self, seat: int, agent: Any, row_indices: np.ndarray) -> bool:
        # Only a new batch frees the cleared samples of the log.
        is_mostly_cleared = self._cleared_count > max(self._groups.sample_count // 2, _MIN_CLEARED_SAMPLES)
        return not is_mostly_cleared and super().replace_agent(seat, agent, row_indices)

    def _get_unexported_samples(self, searcher: int) -> tuple[np.ndarray, np.ndarray]:
        return self._groups.get_samples(searcher, self._exported_log_counts.item(searcher))

    def _mark_exported(self, searcher: int) -> None:
        self._exported_log_counts[searcher] = self._groups.sample_count

    def _append_rows(self, features: np.ndarray) -> np.ndarray:
        pool_rows, new_features = self._distinct_rows.add_rows(features)
        super()._append_rows(new_features)
        return pool_rows

    def _add_rows(self, row_indices: np.ndarray, block_start: int) -> None:
        new_rows = row_indices[(row_indices != NO_INDEX) & (self._pool_rows[row_indices] == NO_INDEX)]
        if len(new_rows):
            self._reserve_rows(len(new_rows))
            self._pool_rows[new_rows] = self._append_rows(self.context.data.features[new_rows])
        super()._add_rows(row_indices, block_start)

    def _reserve_samples(self, count: int) -> None:
        self._groups.reserve_samples(count)
        super()._reserve_samples(count)

    def _append_samples(self, searcher: int, pool_rows: np.ndarray, targets: np.ndarray) -> None:
        new_groups = self._groups.add_samples(searcher, pool_rows, targets)
        is_new = new_groups != NO_INDEX
        super()._append_samples(searcher, pool_rows[is_new], new_groups[is_new])

    def _remove_samples(self, searcher: int) -> None:
        self._cleared_count += self._groups.clear_groups(searcher)
        super()._remove_samples(searcher)

    def _set_state(self, block_state: BlockState) -> None:
        self._block_state = block_state
        self.state = _GroupedState(block_state, self._groups.log)
