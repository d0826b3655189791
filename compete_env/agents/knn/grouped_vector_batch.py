"""The `KNN` seats of many markets, if they are `Trained` or if rows repeat."""

import copy
from typing import Any

import numpy as np

from compete_env._core.jit import cache_dispatch, kernel
from compete_env.agents.batch import NO_INDEX, FeedbackBatch, Query
from compete_env.agents.knn.agent_search import Candidates, load_candidates
from compete_env.agents.knn.groups import SampleGroups, SampleLog, add_sample, compute_group_vote, find_group
from compete_env.agents.knn.trained_search import TrainedSearch
from compete_env.agents.knn.vector_batch import KNNVectorBatch
from compete_env.agents.knn.vector_search import (
    MarketSearch,
    SampleStore,
    append_sample,
    can_use_table,
    compute_candidate_distances,
    compute_nearest_distances,
    create_keys,
    find_owners,
    measure_seat,
    search_seat,
    start_market_search,
)
from compete_env.agents.knn.voting import VoteBuffers, create_vote_buffers, find_radius


class GroupedKNNVectorBatch(KNNVectorBatch):
    """Searches only a group's first sample of each label, and votes by groups.

    In the log, the searcher of a seat is `market_index * seat_count + seat`. A `Trained` agent's initial
    samples vote, but do not count for the nearest distances, as with any other learner.
    """

    def reset(self) -> None:
        super().reset()
        self._groups = SampleGroups(self.context.data.n_classes)
        self._trained = TrainedSearch(self.context, self.seats if self._predicts else [], self._groups)
        self._groups.reserve_samples(self.context.market_count * (self._max_size + len(self.seats)))
        _group_seed_sets(self._store, self._groups.log)
        self._max_size = int(self._store.sizes.max())

    def predict(self, query: Query, out: np.ndarray) -> None:
        trained = self._trained
        trained_queries = trained.get_queries()
        _search_markets(
            self._store,
            self._groups.log,
            self._max_size,
            query.row_indices,
            trained.candidates,
            trained_queries,
            trained.max_candidate_count,
            out,
            self._distances,
        )

    def update(self, feedback: FeedbackBatch) -> None:
        self._reserve_sample()
        self._groups.reserve_samples(self.context.market_count * len(self.seats))
        _add_feedback(self._store, self._groups.log, feedback)
        self._max_size = int(self._store.sizes.max())

    def _create_trained_agent(self, seat: int, market_index: int) -> Any:
        context, trained = self.context, self._trained
        agent = context.create_agent(seat, market_index)
        if (index := trained.agent_indices[market_index, seat]) != NO_INDEX:
            agent._samples = copy.deepcopy(trained.agents[index]._samples)  # The template may have changed.
        samples = self._groups.get_samples(market_index * context.seat_count + seat, 0)
        agent.learn(*context.data.get_samples(*samples))
        return agent


@kernel()
def _add_to_groups(
    store: SampleStore, log: SampleLog, market: int, row: int, target: float, owners: int
) -> None:
    """Log a sample for the seats in `owners`, and store it for those to which its row and label are new."""
    new_owners = 0
    for searcher in store.searchers[0]:
        if owners & searcher.bit:
            _, is_new = add_sample(
                log, market * len(store.seat_bits) + searcher.seat, row, np.float64(target)
            )
            new_owners |= searcher.bit * is_new
    for i in range(store.sizes[market] if new_owners else 0):  # Seats share an entry, in any order.
        if store.rows[market, i] == row and store.targets[market, i] == target:
            store.owners[market, i] |= new_owners
            return
    append_sample(store, market, row, target, new_owners)


@cache_dispatch
@kernel(nogil=True)
def _group_seed_sets(store: SampleStore, log: SampleLog) -> None:
    """Log the samples of `store`, and drop the repeats from it."""
    for market in range(len(store.sizes)):
        size, store.sizes[market] = store.sizes[market], 0
        for i in range(size):
            owners, store.owners[market, i] = store.owners[market, i], 0
            _add_to_groups(
                store, log, market, np.int64(store.rows[market, i]), store.targets[market, i], owners
            )


@cache_dispatch
@kernel(nogil=True)
def _add_feedback(store: SampleStore, log: SampleLog, feedback: FeedbackBatch) -> None:
    """Add each market's sample to its recipients' groups."""
    for market in range(len(store.sizes)):
        owners = find_owners(store, feedback, market)
        _add_to_groups(store, log, market, feedback.row_indices[market], feedback.targets[market], owners)


@kernel(inline=True)
def _append_groups(
    log: SampleLog,
    searcher: int,
    search: MarketSearch,
    count: int,
    n_neighbors: int,
    groups: VoteBuffers,
    group_count: int,
) -> int:
    """Append the groups of the nearest of `count` candidates to `groups`, and return the new total."""
    buffers = search.buffers
    radius = find_radius(buffers, count, n_neighbors) if count > n_neighbors else np.inf
    for i in range(count):
        if count <= n_neighbors or buffers.distances[i] <= radius:
            sample = buffers.candidates[i]
            index = find_group(log, searcher, search.rows[sample])
            if search.targets[sample] == log.groups[index].first_target:  # each of its labels is a candidate
                groups.candidates[group_count] = index
                groups.distances[group_count] = buffers.distances[i]
                group_count += 1
    return group_count


@kernel()
def _predict_markets(
    store: SampleStore,
    log: SampleLog,
    users: np.ndarray,
    trained_candidates: Candidates,
    trained_queries: np.ndarray,
    keys: np.ndarray,
    seat_keys: np.ndarray,
    buffers: VoteBuffers,
    groups: VoteBuffers,
    out: np.ndarray,
) -> None:
    for market in range(len(users)):
        search = start_market_search(store, users, market, keys, seat_keys, buffers)
        for searcher in store.searchers[min(market, len(store.searchers) - 1)]:
            seat, n_neighbors = searcher.seat, searcher.n_neighbors
            group_count = load_candidates(trained_candidates, trained_queries[market, seat], groups)
            # If initial samples decide the vote, the table's candidates may all have another label.
            uses_table = can_use_table(store, searcher) and not (group_count > 0 and searcher.is_measured > 0)
            count = search_seat(store, search, searcher, uses_table)
            if n_neighbors:
                if uses_table and count <= n_neighbors and count + group_count > 1:
                    compute_candidate_distances(store, search, count)
                log_searcher = market * len(store.seat_bits) + seat
                group_count = _append_groups(
                    log, log_searcher, search, count, n_neighbors, groups, group_count
                )
                compute_group_vote(log, groups, group_count, n_neighbors, out[market, seat])
            if searcher.is_measured:
                nearest_rows = store.nearest_rows[market, seat]
                measure_seat(store, search, searcher, uses_table, count, out[market, seat], nearest_rows)


@cache_dispatch
@kernel(allocates=True, nogil=True)
def _search_markets(
    store: SampleStore,
    log: SampleLog,
    max_size: int,
    users: np.ndarray,
    trained_candidates: Candidates,
    trained_queries: np.ndarray,
    max_trained_count: int,
    out: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Do what `search_markets` does, with the candidates of a `TrainedSearch` and a vote by groups."""
    keys, max_groups = create_keys(max_size), max_size + max_trained_count
    buffers = create_vote_buffers(max_size, max_size, 0)
    groups = create_vote_buffers(max_groups, max_groups, store.n_classes)
    seat_keys = np.empty_like(keys)
    _predict_markets(
        store, log, users, trained_candidates, trained_queries, keys, seat_keys, buffers, groups, out
    )
    compute_nearest_distances(store, users, distances)
