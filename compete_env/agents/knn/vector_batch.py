"""The `KNN` seats of many markets, which store only the row indices of their samples."""

from typing import Any

import numpy as np

from compete_env._core.checks import check_memory
from compete_env.agents.batch import BatchContext, FeedbackBatch, LearnerBatch, Query
from compete_env.agents.knn.distance_table import MAX_TABLE_ROWS, NO_TABLE, get_distance_table
from compete_env.agents.knn.vector_search import (
    MAX_INDEXED_SAMPLES,
    MAX_TABLE_NEIGHBORS,
    SEARCHER,
    STRIDE,
    SampleStore,
    append_feedback,
    search_markets,
)

_INITIAL_ROUNDS = 1024


class KNNVectorBatch(LearnerBatch):
    """Predicts as an untrained `KNN` in each seat would, and fills `uncertainty.nearest_squared_distances`.

    Args:
        context: The markets.
        seats: At most `MAX_SEATS` seat indices.
        predicts: If False, the seats belong to other batches, and are only measured against their outputs.
    """

    def __init__(self, context: BatchContext, seats: list[int], predicts: bool) -> None:
        super().__init__(context, seats)
        self._predicts = predicts

    def reset(self) -> None:
        context = self.context
        market_count = context.market_count
        searchers = self._create_searchers()
        seed_rows, seed_targets, owners = [], [], []
        for seat, bit in zip(self.seats, searchers["bit"][0].tolist()):
            row_indices, targets = context.get_seed_set(seat, slice(None))
            seed_rows.append(row_indices)
            seed_targets.append(targets)
            owners.append(np.full(row_indices.shape, bit, np.uint32))
            owners[-1][context.get_trained_markets(seat)] = 0
        self._max_size = sum(rows.shape[1] for rows in seed_rows)
        seat_bits = np.zeros(context.seat_count, np.uint32)
        seat_bits[self.seats] = searchers["bit"][0]
        self._store = SampleStore(
            features=context.data.features,
            table=self._get_table(searchers["n_neighbors"]),
            n_classes=context.data.n_classes,
            seat_bits=seat_bits,
            searchers=searchers,
            sizes=np.full(market_count, self._max_size),
            rows=np.concatenate(seed_rows, axis=1, dtype=np.int32),
            targets=np.concatenate(seed_targets, axis=1),
            owners=np.concatenate(owners, axis=1),
            nearest_rows=np.zeros((market_count, context.seat_count, 2), np.int32),
        )
        uncertainty = context.uncertainty
        self._distances = uncertainty.nearest_squared_distances if uncertainty else np.empty((0, 0, 2))
        self._grow_store(self._max_size + min(context.rounds, _INITIAL_ROUNDS))

    def predict(self, query: Query, out: np.ndarray) -> None:
        search_markets(self._store, self._max_size, query.row_indices, out, self._distances)

    def update(self, feedback: FeedbackBatch) -> None:
        self._reserve_sample()
        self._max_size = append_feedback(self._store, feedback)

    def export_agents(self, market_index: int) -> dict[int, Any]:
        return {seat: self._create_trained_agent(seat, market_index) for seat in self.seats if self._predicts}

    def _create_trained_agent(self, seat: int, market_index: int) -> Any:
        """Return a new agent that has the samples of `seat` in one market."""
        store, agent = self._store, self.context.create_agent(seat, market_index)
        indices = np.flatnonzero(store.owners[market_index] & store.seat_bits[seat])
        row_indices, targets = store.rows[market_index, indices], store.targets[market_index, indices]
        agent.learn(*self.context.data.get_samples(row_indices, targets))
        return agent

    def _get_neighbor_counts(self, seat: int) -> Any:
        """Return `n_neighbors` of `seat` by market."""
        counts = np.array([template.n_neighbors for template in self.context.get_templates(seat)])
        return counts[self.context.get_template_indices(seat)]

    def _create_searchers(self) -> np.ndarray:
        """Return a record by market and seat of this batch. One row stands for all markets if they agree."""
        context = self.context
        searchers = np.zeros((context.market_count, len(self.seats)), SEARCHER)
        searchers["seat"] = self.seats
        searchers["bit"] = 1 << np.arange(len(self.seats))
        if context.uncertainty:
            searchers["is_measured"] = context.uncertainty.is_measured[self.seats]
        for index, seat in enumerate(self.seats if self._predicts else ()):
            searchers["n_neighbors"][:, index] = self._get_neighbor_counts(seat)
        are_equal = (searchers["n_neighbors"] == searchers["n_neighbors"][0]).all()
        return searchers[:1].copy() if are_equal else searchers

    def _get_table(self, n_neighbors: np.ndarray) -> np.ndarray:
        """Return the distance table, or NO_TABLE if this episode would not repay its computation."""
        context = self.context
        row_count, column_count = len(context.data.features), context.holdable_row_count
        is_cheaper = context.market_count * context.rounds**2 > row_count * column_count
        is_usable = np.any((n_neighbors > 0) & (n_neighbors <= MAX_TABLE_NEIGHBORS))
        if row_count <= MAX_TABLE_ROWS and is_cheaper and is_usable:
            return get_distance_table(context.data, column_count)
        return NO_TABLE

    def _reserve_sample(self) -> None:
        """Grow the store so that one more sample fits in every market."""
        if self._max_size == self._store.rows.shape[1]:
            self._grow_store(2 * self._max_size)

    def _grow_store(self, capacity: int) -> None:
        store = self._store
        capacity += -capacity % STRIDE
        check_memory(f"the rows of {len(store.rows):,} markets", 12 * len(store.rows) * capacity)
        padding = (0, 0), (0, capacity - store.rows.shape[1])
        self._store = store._replace(
            table=store.table if capacity < MAX_INDEXED_SAMPLES else NO_TABLE,
            rows=np.pad(store.rows, padding),
            targets=np.pad(store.targets, padding),
            owners=np.pad(store.owners, padding),
        )
