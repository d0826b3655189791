"""The samples that a seat of a single market has learned, with the targets that it was given.

The built-in routing keeps no list of deliveries, so that a run without levers pays nothing. They follow from
the round log and from the `Routing` of each period between two changes.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from compete_env.agents.batch import NO_INDEX

if TYPE_CHECKING:
    from compete_env.market.prediction.market import PredictionMarket

NO_BATCH = -1


class SeatSamples(NamedTuple):
    """A seat's samples in the order of learning.

    Attributes:
        row_indices: By sample, its row.
        targets: By sample, the target as the agent received it.
        batch_ids: Equal for the samples of one call of `learn`, or NO_BATCH for a sample from a round.
        stop_round: The first round whose deliveries are not included.
    """

    row_indices: np.ndarray
    targets: np.ndarray
    batch_ids: np.ndarray
    stop_round: int

    @classmethod
    def from_batch(cls, row_indices: np.ndarray, targets: np.ndarray, stop_round: int) -> SeatSamples:
        """Return samples that were learned in one call."""
        return cls(row_indices, targets, np.zeros(len(row_indices), np.int64), stop_round)

    def append(self, row_indices: np.ndarray, targets: np.ndarray, batch_id: int) -> SeatSamples:
        """Return these samples followed by further ones, which all have `batch_id`."""
        return SeatSamples(
            np.concatenate([self.row_indices, row_indices]),
            np.concatenate([self.targets, targets]),
            np.concatenate([self.batch_ids, np.full(len(row_indices), batch_id)]),
            self.stop_round,
        )

    def append_batch(self, row_indices: np.ndarray, targets: np.ndarray) -> SeatSamples:
        """Return these samples followed by further ones, which were learned in one call."""
        return self.append(row_indices, targets, self.batch_ids.max(initial=0) + 1)

    def select(self, indices: np.ndarray | slice) -> SeatSamples:
        """Return the samples at `indices`, which may be a mask."""
        return SeatSamples(
            self.row_indices[indices], self.targets[indices], self.batch_ids[indices], self.stop_round
        )


def append_deliveries(market: PredictionMarket, seat: int, samples: SeatSamples) -> SeatSamples:
    """Return `samples` followed by those that `market` has delivered to `seat` since their `stop_round`."""
    start, stop = samples.stop_round, min(market.t, int(market.membership.exit_rounds[seat]))
    if start >= stop:
        return samples
    log = market.state.log[0]
    parts = []  # Each has the rounds of delivery, the rounds of the users, the rows and the targets.
    for routing in market.list_routings():
        first_round = max(routing.start_round, start - routing.delay)
        entries = log[first_round : max(min(routing.stop_round, stop - routing.delay), 0)]
        is_delivered = routing.is_recipient(seat, entries["winner"]) & (entries["sample_row"] != NO_INDEX)
        rounds = first_round + np.flatnonzero(is_delivered)
        targets = market.decode_targets(log["sample_target"][rounds])
        parts.append((rounds + routing.delay, rounds, log["sample_row"][rounds], targets))
    assert market.custom_deliveries is not None
    if deliveries := [entry for entry in market.custom_deliveries[seat] if start <= entry[0] < stop]:
        table = np.fromiter(deliveries, [("due", int), ("round", int), ("target", samples.targets.dtype)])
        due_rounds, rounds, targets = table["due"], table["round"], table["target"]
        parts.append((due_rounds, rounds, log["user"][rounds], targets))
    due_rounds, rounds, row_indices, targets = map(np.concatenate, zip(*parts))
    order = np.lexsort((rounds, due_rounds))
    return samples.append(row_indices[order], targets[order], NO_BATCH)._replace(stop_round=stop)
