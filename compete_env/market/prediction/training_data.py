"""The training data of a competition's seats: which rows may be added or deleted, and how to retrain."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from compete_env.agents.base import is_unmodified_instance
from compete_env.agents.batch import NO_INDEX
from compete_env.agents.calls import RowContext, call_learn, format_context
from compete_env.agents.knn.agent import KNN
from compete_env.agents.protocols import (
    can_unlearn,
    declares_patience,
    describe_seat,
    format_seat_name,
    has_pure_predict,
    make_agent_error,
)
from compete_env.agents.transformed.view import bypass_for_training, bypass_transforms
from compete_env.data.arrays import format_values
from compete_env.market.prediction.agent_source import AgentSource
from compete_env.market.prediction.market import PredictionMarket
from compete_env.market.prediction.sample_history import NO_BATCH, SeatSamples, append_deliveries


class TrainingData:
    """The samples of each seat of a single market, and the source from which its agent can be rebuilt.

    Args:
        market: The market before its first round. Every method takes the market as it is then.
        sources: By seat.
    """

    def __init__(self, market: PredictionMarket, sources: dict[int, AgentSource]) -> None:
        market.custom_deliveries = defaultdict(list)
        self.sources = sources
        self._samples: dict[int, SeatSamples] = {}  # A seat has no entry until its samples are first read.
        self._last_rounds: tuple[int, np.ndarray] | None = None
        self._deleted_external_rows: dict[int, np.ndarray] = {}  # by seat

    def get_samples(self, market: PredictionMarket, seat: int) -> SeatSamples:
        """Return the samples that the agent in `seat` has learned in this competition."""
        samples = self._samples.get(seat)
        if samples is None:
            samples = SeatSamples.from_batch(*market.get_seed_samples(seat, 0), stop_round=0)
            if self.sources[seat].is_trained:
                samples = samples.select(slice(0))
        self._samples[seat] = append_deliveries(market, seat, samples)
        return self._samples[seat]

    def set_samples(self, seat: int, samples: SeatSamples) -> None:
        """Record that the agent in `seat` now has `samples`."""
        self._samples[seat] = samples

    def set_source(self, seat: int, source: AgentSource) -> None:
        """Record that `seat` has a new agent, which `source` rebuilds."""
        self.sources[seat] = source
        self._deleted_external_rows.pop(seat, None)

    def remove_external_rows(self, seat: int, rows: np.ndarray) -> None:
        """Record that the agent in `seat` has unlearned `rows`, a result of `find_external_rows`."""
        self._deleted_external_rows[seat] = np.union1d(self._deleted_external_rows.get(seat, rows), rows)

    def check_addable(self, market: PredictionMarket, rows: np.ndarray) -> None:
        """Raise ValueError if one of `rows` is held out, lies in the future, or is reserved for later."""
        data = market.data
        if (is_held_out := rows >= data.n_train).any():
            raise ValueError(
                f"rows has the held-out rows {_format_rows(rows[is_held_out])}, on which population quality "
                f"is measured: the training rows of {data.name} are 0 to {data.n_train - 1:,}"
            )
        if data.ordered and (is_future := ~_find_past_rows(market, rows)).any():
            raise ValueError(
                f"rows has rows that are still to come, {_format_rows(rows[is_future])}, because {data.name} "
                "is ordered: take rows from get_training_rows(seat) or result().users"
            )
        if market.rules.replace:
            return
        # No row is drawn twice, so only a row that has not been drawn needs a look at the later rounds.
        drawn_rows = np.concatenate([market.seed_rows[0], market.state.log["user"][0, : market.t]])
        rows = rows[~np.isin(rows, drawn_rows)]
        if len(rows) and (is_reserved := self._get_last_rounds(market)[rows] >= market.t).any():
            controls = " or the control's samples" if market.rules.feedback == "iid" else ""
            raise ValueError(
                f"rows has users{controls} still to come, {_format_rows(rows[is_reserved])}, so the seat "
                "would know them in advance: take rows from get_training_rows(seat) or result().users"
            )

    def find_external_rows(
        self, market: PredictionMarket, seat: int, agent: Any, rows: np.ndarray
    ) -> np.ndarray:
        """Return those of `rows` that `agent` did not learn in `seat`, but may have learned before.

        Raises:
            ValueError: If `agent` cannot have learned one of `rows`, or cannot unlearn it.
        """
        source = self.sources[seat]
        is_held = np.isin(rows, self.get_samples(market, seat).row_indices)
        is_external = source.find_earlier_rows(market.data, rows, default=~is_held)
        is_external &= ~np.isin(rows, self._deleted_external_rows.get(seat, ()))
        if (is_unknown := ~is_held & ~is_external).any():
            raise ValueError(
                f"{format_seat_name(seat)} has not learned the rows {_format_rows(rows[is_unknown])}: to "
                f"delete those that it has, pass np.intersect1d(rows, get_training_rows({seat}))"
            )
        if is_external.any() and not can_unlearn(agent):
            raise ValueError(
                f"{describe_seat(seat, agent)} was Trained before it took its seat, possibly on the rows "
                f"{_format_rows(rows[is_external])}, and that training cannot be repeated without them: "
                "give the agent a method unlearn(X, y), or call replace_agent"
            )
        return rows[~is_held]

    def _get_last_rounds(self, market: PredictionMarket) -> np.ndarray:
        """Return, by row, the round in which its person is a user or a sample, if that is still to come."""
        routing_count = len(market.list_routings())  # Each new routing draws the samples again.
        if self._last_rounds is None or self._last_rounds[0] != routing_count:
            market.prepare_rounds(market.rounds)
            people, entries = market.data.people, market.state.log[0, market.t : market.rounds]
            last_rounds = np.full(len(people), NO_INDEX, np.int32)
            for rows in (entries["sample_row"], entries["user"]):
                offsets = np.flatnonzero(rows != NO_INDEX)
                last_rounds[people[rows[offsets]]] = market.t + offsets
            self._last_rounds = routing_count, last_rounds[people]
        return self._last_rounds[1]


def validate_rows(market: PredictionMarket, rows: Any) -> np.ndarray:
    """Return `rows`, one row index or an iterable of them, as a new array of valid indices."""
    is_lazy = isinstance(rows, Iterable) and not hasattr(rows, "__array__")  # such as a set or a generator
    indices = np.array(list(rows) if is_lazy else rows, ndmin=1)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise ValueError(
            "rows must be a sequence of integer row indices, as get_training_rows returns them, "
            f"got {indices.dtype} values of shape {indices.shape}"
        )
    indices, row_count = indices.astype(np.int64), len(market.data.targets)
    if (is_invalid := (indices < 0) | (indices >= row_count)).any():
        raise ValueError(
            f"rows must be indices from 0 to {row_count - 1:,}, not row IDs, "
            f"got {_format_rows(indices[is_invalid])}"
        )
    return indices


def learn_rows(market: PredictionMarket, seat: int, agent: Any, rows: Any, targets: np.ndarray) -> None:
    """Pass `rows` with `targets` to `agent.learn` in one call."""
    agent, data = bypass_for_training(seat, agent, market.data, rows)
    call_learn(seat, agent, *data.get_samples(rows, targets), RowContext(market.t, data, rows))


def unlearn_rows(market: PredictionMarket, seat: int, agent: Any, rows: Any, targets: np.ndarray) -> None:
    """Pass `rows` with `targets` to `agent.unlearn` in one call."""
    agent, data = bypass_transforms(seat, agent, market.data, rows)
    X, y = data.get_samples(rows, targets)
    try:
        agent.unlearn(X, y)
    except Exception as error:
        context = format_context(RowContext(market.t, market.data, rows))
        raise make_agent_error(seat, agent, f"in unlearn {context}", error) from error


def replay_samples(market: PredictionMarket, seat: int, agent: Any, samples: SeatSamples) -> None:
    """Train the new `agent` on `samples`, in the calls of `learn` that the market would have made."""
    rows, targets, batch_ids, _ = samples
    agent, data = bypass_for_training(seat, agent, market.data, rows)  # A transform gets all rows at once.
    if is_unmodified_instance(agent, KNN):  # It only stores its samples.
        batch_ids = np.zeros_like(batch_ids)
    uses_probabilities = market.action_width > 1
    has_patience = has_pure_predict(agent, uses_probabilities) and declares_patience(
        agent, uses_probabilities
    )
    starts = np.flatnonzero(np.diff(batch_ids, prepend=NO_BATCH - 1)).tolist()
    for start, group_stop in pairwise([*starts, len(rows)]):
        while start < group_stop:
            stop = group_stop
            if batch_ids[start] == NO_BATCH:
                stop = min(start + (max(agent.patience, 1) if has_patience else 1), group_stop)
            context = RowContext(market.t, data, rows[start:stop])
            call_learn(seat, agent, *data.get_samples(context.rows, targets[start:stop]), context)
            start = stop


def _find_past_rows(market: PredictionMarket, rows: np.ndarray) -> np.ndarray:
    """Return a mask of the `rows` of ordered data that the market has reached, in any phase."""
    data, log = market.data, market.state.log[0, : market.t]
    last_seed_row = (market.rules.first_user or 0) - 1
    drawn_rows = np.concatenate([[last_seed_row], market.seed_rows[0], log["user"], log["sample_row"]])
    is_past = np.zeros(len(data.people), bool)  # by person
    for phase in data.phases:
        last_row = drawn_rows[drawn_rows < phase.train.stop].max()
        is_past[data.people[phase.train.start : last_row + 1]] = True
    return is_past[data.people[rows]]


def _format_rows(rows: np.ndarray) -> str:
    return format_values(rows.tolist())
