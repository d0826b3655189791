"""The search of the samples that `Trained` agents bring to a vector.

These samples are the same in every market and round. So they are searched ahead, once for each distinct
upcoming user, for all the seats and markets that have the same template.
"""

from typing import Any

import numpy as np

from compete_env._core.checks import check_memory
from compete_env.agents.batch import NO_INDEX, BatchContext
from compete_env.agents.knn.agent_search import Candidates, find_candidates
from compete_env.agents.knn.groups import DistinctRows, SampleGroups

_WINDOW_USERS = 2**15  # of all markets together
_WINDOW_ROUND_LIMITS = 16, 256


class TrainedSearch:
    """The candidates among the initial samples of `seats`, for the users of a window of rounds.

    Args:
        context: The markets, at the start of an episode.
        seats: Seats whose templates are `KNN` agents, `Trained` or not.
        groups: An empty log. It receives the initial samples, with the searchers -1, -2 and so on.

    Attributes:
        agents: The initial state of each distinct `Trained` template.
        agent_indices: By market and seat of the market, the index in `agents`, or NO_INDEX.
        candidates: The window's candidates, which are group indices. Query 0 has none.
        max_candidate_count: The largest number of candidates of one query.
    """

    def __init__(self, context: BatchContext, seats: list[int], groups: SampleGroups) -> None:
        self._context = context
        self.agents: list[Any] = []
        self.agent_indices = np.full((context.market_count, context.seat_count), NO_INDEX)
        indices_by_id: dict[int, int] = {}
        for seat in seats:
            template_indices = np.where(
                context.get_trained_markets(seat), context.get_template_indices(seat), NO_INDEX
            )
            for template_index, template in enumerate(context.get_templates(seat)):
                if len(markets := np.flatnonzero(template_indices == template_index)):
                    if id(template) not in indices_by_id:
                        indices_by_id[id(template)] = len(self.agents)
                        self.agents.append(context.create_agent(seat, markets.item(0)))
                    self.agent_indices[markets, seat] = indices_by_id[id(template)]

        self._rows = {}  # by agent with samples, its distinct rows and their group indices
        for index, agent in enumerate(self.agents):
            X, y = agent._samples.get_arrays()
            if len(y):
                rows, features = DistinctRows().add_rows(X)
                new_groups = groups.add_samples(-1 - index, rows, y)
                self._rows[index] = features, new_groups[new_groups != NO_INDEX]
        self.candidates = Candidates(np.zeros(2, np.int64), np.empty(0, np.int64), np.empty(0))
        self.max_candidate_count = 0
        self._start = context.t
        self._queries = np.zeros((0 if self._rows else 1, *self.agent_indices.shape), np.int64)

    def get_queries(self) -> np.ndarray:
        """Return, by market and seat, the query of `candidates` that belongs to the next user."""
        if not self._rows:
            return self._queries[0]
        if self._context.t >= self._start + len(self._queries):
            self._search_window()
        return self._queries[self._context.t - self._start]

    def _search_window(self) -> None:
        """Replace the window with one that starts at the current round."""
        context = self._context
        round_count = int(np.clip(_WINDOW_USERS // context.market_count, *_WINDOW_ROUND_LIMITS))
        users = np.array([context.get_upcoming_users(i, round_count) for i in range(context.market_count)]).T
        queries = np.zeros((len(users), *self.agent_indices.shape), np.int64)
        counts, indices, distances = [np.zeros(1, np.int64)], [], []
        entry_count = 0
        for index, (features, group_indices) in self._rows.items():
            markets, seats = np.nonzero(self.agent_indices == index)
            rows, positions = np.unique(users[:, markets], return_inverse=True)
            queries[:, markets, seats] = sum(map(len, counts)) + positions
            n_neighbors = self.agents[index].n_neighbors
            for _, part in find_candidates(features, n_neighbors, context.data.features[rows]):
                entries = slice(part.offsets[-1])
                entry_count += entries.stop
                check_memory(f"{entry_count:,} neighbors of trained KNN agents", 32 * entry_count)
                counts.append(np.diff(part.offsets))
                indices.append(group_indices[part.indices[entries]])
                distances.append(part.distances[entries].copy())
        offsets = np.concatenate([[0], *counts]).cumsum()
        self.candidates = Candidates(offsets, np.concatenate(indices), np.concatenate(distances))
        self.max_candidate_count = int(np.diff(offsets).max())
        self._start, self._queries = context.t, queries
