"""The seats behind one transform, whose inner agents are sorted into batches like any others."""

from collections import defaultdict
from typing import Any

import numpy as np

from compete_env.agents.batch import NO_INDEX, BatchContext, CompiledBatch, FeedbackBatch, LearnerBatch, Query
from compete_env.agents.transformed.view import (
    LOOKAHEAD_ROUNDS,
    RowLoader,
    TransformedView,
    find_transformed_agent,
    start_inner_agent,
)


def group_transformed_seats(context: BatchContext, seats: list[int]) -> list[list[int]]:
    """Return those of `seats` that hold a `TransformedAgent`, in one list for each transform."""
    seats_by_key = defaultdict(list)
    for seat in seats:
        template, *alternatives = context.get_templates(seat)
        # Uncertainty is measured on the data set's own features, through the agent's methods.
        is_measured = context.uncertainty and context.uncertainty.is_measured[seat]
        if not (alternatives or is_measured) and (transformed := find_transformed_agent(template)):
            seats_by_key[transformed._transform.key].append(seat)
    return list(seats_by_key.values())


class TransformedContext:
    """The `BatchContext` of the inner agents of `seats`. Every row that it returns has been loaded."""

    uncertainty = None

    def __init__(self, context: BatchContext, seats: list[int]) -> None:
        self._context = context
        self._outer_agents: dict[tuple[int, int], Any] = {}
        transformed = find_transformed_agent(context.get_templates(seats[0])[0])
        assert transformed
        self.loader = RowLoader(context.data, transformed._transform, seats[0], context)
        seed_rows = [context.get_seed_set(seat, 0)[0] for seat in seats if not context.is_trained(seat, 0)]
        next_user = context.get_upcoming_users(0, 1)
        self.loader.load_rows(np.concatenate([*seed_rows, next_user, self.loader.list_upcoming_rows()]))
        self.data = TransformedView(self.loader)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Unpickling looks up special methods before `_context` exists.
            raise AttributeError(name)
        return getattr(self._context, name)

    @property
    def t(self) -> int:
        return self._context.t

    def get_templates(self, seat: int) -> tuple[Any, ...]:
        (template,) = self._context.get_templates(seat)
        transformed = find_transformed_agent(template)
        assert transformed
        if template is not transformed:  # A conversion needs a Python batch.
            return (None,)
        if transformed._pending_start:  # The seat's own agent, whose factory may return a built-in learner.
            start_inner_agent(seat, transformed, self.data)
        return (transformed.agent,)

    def create_agent(self, seat: int, market_index: int) -> Any:
        outer_agent = self._outer_agents[market_index, seat] = self._context.create_agent(seat, market_index)
        return start_inner_agent(seat, outer_agent, self.data)

    def export_agent(self, seat: int, market_index: int) -> Any:
        """Return the outer agent of `seat`, whose inner agent a batch has trained in place."""
        outer_agent = self._outer_agents[market_index, seat]
        transformed = find_transformed_agent(outer_agent)
        assert transformed
        transformed._is_trained = True
        return outer_agent

    def get_seed_set(self, seat: int, market_index: int | slice) -> tuple[np.ndarray, np.ndarray]:
        rows, targets = self._context.get_seed_set(seat, market_index)
        self.loader.load_rows(rows)
        return rows, targets

    def get_upcoming_users(self, market_index: int, count: int) -> np.ndarray:
        rows = self._context.get_upcoming_users(market_index, count)
        self.loader.load_rows(rows)
        return rows

    def get_upcoming_samples(self, count: int) -> np.ndarray:
        rows = self._context.get_upcoming_samples(count)
        self.loader.load_rows(rows[rows != NO_INDEX])
        return rows


class TransformedBatch(LearnerBatch):
    """A batch of inner agents that reads its rows through `get_inputs`, which loads them.

    Args:
        context: The context of `batch`.
        batch: The batch of the inner agents.
    """

    context: Any

    def __init__(self, context: TransformedContext, batch: LearnerBatch) -> None:
        self.context = context
        self.seats = batch.seats
        self._batch: Any = batch

    def reset(self) -> None:
        self._batch.reset()

    def predict(self, query: Query, out: np.ndarray) -> None:
        self._batch.predict(query, out)

    def update(self, feedback: FeedbackBatch) -> None:
        self._batch.update(feedback)

    def export_agents(self, market_index: int) -> dict[int, Any]:
        agents = self._batch.export_agents(market_index)
        return {seat: self.context.export_agent(seat, market_index) for seat in agents}


class CompiledTransformedBatch(TransformedBatch, CompiledBatch):
    """A compiled batch of inner agents. Its kernels read `features` directly, so rows are loaded ahead."""

    @property
    def predict_kernel(self) -> Any:  # type: ignore[override]
        return self._batch.predict_kernel

    @property
    def update_kernel(self) -> Any:  # type: ignore[override]
        return self._batch.update_kernel

    @property
    def state(self) -> Any:
        return self._batch.state

    def prepare_rounds(self, start: int, stop: int) -> int:
        if not self._batch.requests_rows:
            stop = min(stop, start + LOOKAHEAD_ROUNDS)
            loader = self.context.loader
            loader.load_rows(loader.list_upcoming_rows(stop - start))
        return self._batch.prepare_rounds(start, stop)

    def predict(self, query: Query, out: np.ndarray) -> None:
        self._load_row(query.row_indices)
        self._batch.predict(query, out)

    def update(self, feedback: FeedbackBatch) -> None:
        if feedback.recipient_counts.item(0):
            self._load_row(feedback.row_indices)
        self._batch.update(feedback)

    def finish_update(self, feedback: FeedbackBatch) -> None:
        self._load_row(feedback.row_indices)
        self._batch.finish_update(feedback)

    def _load_row(self, rows: np.ndarray) -> None:
        """Load the first market's row. With several markets, all rows are loaded from the start."""
        loader = self.context.loader
        if not loader.cache.is_loaded.item(rows.item(0)):
            loader.load_rows(rows[:1])


def wrap_batch(context: TransformedContext, batch: LearnerBatch) -> TransformedBatch:
    """Return the batch that holds the outer agents of the inner agents in `batch`."""
    return (CompiledTransformedBatch if isinstance(batch, CompiledBatch) else TransformedBatch)(
        context, batch
    )
