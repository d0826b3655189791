"""The choice of a batch class for `KNN` seats. It affects only speed.

There can be more rounds than rows only under `replace=True`.
"""

import itertools

from compete_env.agents.batch import BatchContext, LearnerBatch
from compete_env.agents.knn.batch import KNNBatch
from compete_env.agents.knn.grouped_batch import GroupedKNNBatch
from compete_env.agents.knn.grouped_vector_batch import GroupedKNNVectorBatch
from compete_env.agents.knn.vector_batch import KNNVectorBatch
from compete_env.agents.knn.vector_search import MAX_SEATS

_MIN_ROW_SHARE = 1 / 8  # if the seats receive a smaller share of the rows, most of a shared search is wasted
# Above these limits, groups save more time than they cost.
_MIN_SAMPLES_PER_ROW = 1 / 2  # of a typical seat in a single market
_MIN_REPEATED_ROUNDS = 3000  # in a vector


def create_knn_batches(context: BatchContext, seats: list[int]) -> list[LearnerBatch]:
    """Return batches for those of `seats` that gain from one. Their templates must be `KNN` agents."""
    if context.market_count > 1 or context.uncertainty:
        return _create_vector_batches(context, seats, predicts=True)
    rounds_per_row = max(context.rounds / context.holdable_row_count, 1)
    if rounds_per_row * len(seats) / context.seat_count < _MIN_ROW_SHARE:
        return []
    has_groups = (
        rounds_per_row > 1 and rounds_per_row * _compute_recipient_share(context) > _MIN_SAMPLES_PER_ROW
    )
    return [(GroupedKNNBatch if has_groups else KNNBatch)(context, seats)]


def create_distance_batches(context: BatchContext, batches: list[LearnerBatch]) -> list[LearnerBatch]:
    """Return batches that report nearest distances for the measured seats for which `batches` do not."""
    assert context.uncertainty
    other_seats = (seat for batch in batches if not isinstance(batch, KNNVectorBatch) for seat in batch.seats)
    seats = [seat for seat in other_seats if context.uncertainty.is_measured[seat]]
    return _create_vector_batches(context, seats, predicts=False)


def _create_vector_batches(context: BatchContext, seats: list[int], predicts: bool) -> list[LearnerBatch]:
    """Return vector batches for `seats`. Only the grouped class searches a `Trained` agent's samples."""
    has_groups = context.rounds - context.holdable_row_count > _MIN_REPEATED_ROUNDS
    grouped_seats = [seat for seat in seats if has_groups or (predicts and context.is_trained(seat))]
    seats_by_class = {
        KNNVectorBatch: sorted(set(seats).difference(grouped_seats)),
        GroupedKNNVectorBatch: grouped_seats,
    }
    return [
        batch_class(context, list(batch_seats), predicts)
        for batch_class, class_seats in seats_by_class.items()
        for batch_seats in itertools.batched(class_seats, MAX_SEATS)
    ]


def _compute_recipient_share(context: BatchContext) -> float:
    """Return the largest share of all seats that the rules send one sample to."""
    return context.count_max_recipients(list(range(context.seat_count))) / context.seat_count
