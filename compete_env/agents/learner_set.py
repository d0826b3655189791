"""All the agents of a market, sorted into batches."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from compete_env.agents.base import is_unmodified_instance
from compete_env.agents.batch import BatchContext, FeedbackBatch, LearnerBatch, Query
from compete_env.agents.factory import is_built_in
from compete_env.agents.knn.batch_selection import create_distance_batches
from compete_env.agents.python_batch import GeneratorBatch, PredictorBatch, RecommenderBatch
from compete_env.agents.transformed.batch import TransformedContext, group_transformed_seats, wrap_batch
from compete_env.agents.uncertainty import UncertaintyBatch

type BatchFactory = Callable[[BatchContext, list[int]], list[LearnerBatch]]


class LearnerSet:
    """The batches that together hold `seats`. Results do not depend on which batch holds a seat.

    Args:
        context: The markets, with a template for each of `seats`.
        seats: Seat indices.
    """

    def __init__(self, context: BatchContext, seats: list[int]) -> None:
        self.context = context
        self.seats = seats
        self.batches: list[LearnerBatch] = []

    def reset(self) -> None:
        """Create the agents for the markets' current episode."""
        if not self.batches:
            self.batches = create_batches(self.context, self.seats)
        for batch in self.batches:
            batch.reset()

    def predict(self, query: Query, out: np.ndarray) -> None:
        """Write the outputs of `self.seats` for `query` to `out`, which has shape (markets, seats, width)."""
        for batch in self.batches:
            batch.predict(query, out)

    def update(self, round_feedback: list[FeedbackBatch]) -> None:
        """Train the recipients of each element of `round_feedback`, in order."""
        for feedback in round_feedback:
            for batch in self.batches:
                batch.update(feedback)

    def export_agents(self, market_index: int = 0) -> dict[int, Any]:
        """Return one market's agents by seat, in the order of `self.seats`."""
        agents: dict[int, Any] = {}
        for batch in self.batches:
            agents |= batch.export_agents(market_index)
        return {seat: agents[seat] for seat in self.seats}


def create_batches(context: BatchContext, seats: list[int]) -> list[LearnerBatch]:
    """Offer each seat to its agent class's `create_batches`, and put the other seats in Python batches."""
    seats_by_factory = defaultdict(list)
    for seat in seats:
        factories = {_get_batch_factory(template) for template in context.get_templates(seat)}
        if len(factories) == 1 and (factory := factories.pop()):
            seats_by_factory[factory].append(seat)
    batches = [batch for factory, group in seats_by_factory.items() for batch in factory(context, group)]
    for group in group_transformed_seats(context, seats):
        inner_context: Any = TransformedContext(context, group)
        batches += [wrap_batch(inner_context, batch) for batch in create_batches(inner_context, group)]

    compiled_seats = {seat for batch in batches for seat in batch.seats}
    seats_by_class = defaultdict(list)
    for seat in seats:
        if seat not in compiled_seats:
            seats_by_class[_select_python_batch(context, seat)].append(seat)
    batches += [batch_class(context, group) for batch_class, group in seats_by_class.items()]

    if context.uncertainty:  # last, because distances are measured against the other batches' outputs
        batches += create_distance_batches(context, batches)
    return batches


def _get_batch_factory(template: Any) -> BatchFactory | None:
    """Return `template.create_batches`, unless a subclass or a replaced method may behave differently."""
    if is_built_in(template) and is_unmodified_instance(template, type(template)):
        return getattr(template, "create_batches", None)
    return None


def _select_python_batch(context: BatchContext, seat: int) -> type[LearnerBatch]:
    if context.data.task == "recommendation":
        return RecommenderBatch
    if context.data.task == "generation":
        return GeneratorBatch
    if context.uncertainty and context.uncertainty.is_measured[seat] and context.data.n_classes:
        return UncertaintyBatch
    return PredictorBatch
