"""Outputs of pure predictors, computed ahead for upcoming users.

The users do not depend on play, and a model changes only when it learns. So an agent with `pure_predict`
is called on many upcoming users at once, and called again only after it has learned. If it also declares
`patience`, its samples are buffered until there are enough to change its outputs.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from compete_env._core.checks import check_memory
from compete_env.agents.batch import NO_INDEX, FeedbackBatch
from compete_env.agents.calls import GENERATION_BATCH_SIZE, RowContext, call_learn
from compete_env.agents.protocols import declares_patience

if TYPE_CHECKING:
    from compete_env.agents.python_batch import PredictorBatch

_MAX_CACHED_VALUES = 512  # for each agent: rounds times output width
_MIN_CACHED_ROUNDS = 32
_MAX_SPECULATIVE_BYTES = 200_000  # of inputs to predict ahead, for each sample until the next update
_LIFETIME_SMOOTHING = 0.3


@dataclass(slots=True)
class _CachedAgent:
    """The agent of one seat in one market.

    Attributes:
        mean_lifetime: A moving average of the rounds between two updates of its model.
        valid_until: The first round for which no output is cached.
        rows_until_update: The number of further samples at which the buffered ones must be learned.
    """

    market_index: int
    seat: int
    agent: Any
    declares_patience: bool
    mean_lifetime: float
    last_update: int = 0
    valid_until: int = 0
    rows_until_update: int = 1
    buffered_rows: list[int] = field(default_factory=list)
    buffered_targets: list[Any] = field(default_factory=list)


class PredictionCache:
    """A ring buffer of outputs by round, market and seat.

    Args:
        batch: The batch that holds the agents.
        agents: The agents with `pure_predict`, by (market index, seat).
    """

    def __init__(self, batch: PredictorBatch, agents: dict[tuple[int, int], Any]) -> None:
        self._batch = batch
        self._context = context = batch.context
        width = batch.get_output_width()
        self._capacity = min(max(_MAX_CACHED_VALUES // width, _MIN_CACHED_ROUNDS), context.rounds + 1)
        shape = self._capacity, context.market_count, context.seat_count, width
        check_memory(f"the cached predictions of {context.market_count:,} markets", 8 * math.prod(shape))
        self._outputs: np.ndarray = np.zeros(shape, batch.output_dtype)
        self._rows_per_sample = max(_MAX_SPECULATIVE_BYTES // context.data.row_nbytes, 16)
        is_cached = np.zeros((context.market_count, context.seat_count, 1), bool)
        self._entries: list[dict[int, _CachedAgent]] = [{} for _ in range(context.market_count)]
        self._expirations: defaultdict[int, list[_CachedAgent]] = defaultdict(list)  # by round
        for (market_index, seat), agent in agents.items():
            self.set_agent(market_index, seat, agent)
            is_cached[market_index, seat] = True
        self._is_cached = None if is_cached.all() else is_cached  # a masked copy is slower

    def set_agent(self, market_index: int, seat: int, agent: Any) -> None:
        """Put `agent` in `seat`, and discard the outputs and the buffered samples of any previous agent."""
        if previous_entry := self._entries[market_index].get(seat):
            previous_entry.valid_until = NO_INDEX
            previous_entry.agent = None  # `_expirations` may hold the entry for long.
        has_patience = declares_patience(agent, self._batch.uses_probabilities)
        entry = _CachedAgent(market_index, seat, agent, has_patience, self._context.seat_count)
        self._entries[market_index][seat] = entry
        self._invalidate(entry, self._context.t)

    def predict(self, out: np.ndarray) -> None:
        """Write the cached agents' outputs for the next round to `out`."""
        t = self._context.t
        for entry in self._expirations.pop(t, ()):
            if entry.valid_until == t:
                self._refill(entry, t)
        if self._is_cached is None:
            out[...] = self._outputs[t % self._capacity]
        else:
            np.copyto(out, self._outputs[t % self._capacity], where=self._is_cached)

    def update(self, feedback: FeedbackBatch) -> None:
        """Buffer each recipient's sample, and train the recipients whose outputs it can change."""
        for market_index, recipient_count in enumerate(feedback.recipient_counts.tolist()):
            for position in range(recipient_count):
                entry = self._entries[market_index].get(feedback.recipients.item(market_index, position))
                if entry is None:
                    continue
                entry.buffered_rows.append(feedback.row_indices.item(market_index))
                entry.buffered_targets.append(feedback.targets.item(market_index))
                entry.rows_until_update -= 1
                if entry.rows_until_update <= 0:
                    t = self._context.t
                    self._learn_buffered(entry, t)
                    entry.mean_lifetime += _LIFETIME_SMOOTHING * (t - entry.last_update - entry.mean_lifetime)
                    self._invalidate(entry, t)

    def flush(self, market_index: int) -> None:
        """Train the agents of one market on their buffered samples."""
        for entry in self._entries[market_index].values():
            if entry.buffered_rows:
                self._learn_buffered(entry, self._context.t)

    def _refill(self, entry: _CachedAgent, t: int) -> None:
        """Cache the outputs of `entry` from round `t` on, for about as long as its model will last."""
        context = self._context
        expected_lifetime = max(entry.mean_lifetime, (t - entry.last_update) / 2)
        # An update discards the remaining outputs. For wide rows that costs more than another call.
        max_count = self._rows_per_sample * entry.rows_until_update
        count = max(min(int(1.5 * expected_lifetime) + 1, max_count), entry.rows_until_update)
        if context.data.task == "generation":  # Outputs are too expensive to risk discarding any.
            count = min(entry.rows_until_update, GENERATION_BATCH_SIZE)
        start = t % self._capacity
        row_indices = context.get_upcoming_users(entry.market_index, min(count, self._capacity - start))
        outputs = self._batch.call_agent(entry.seat, entry.agent, row_indices)
        self._outputs[start : start + len(row_indices), entry.market_index, entry.seat] = outputs
        entry.valid_until = t + len(row_indices)
        self._expirations[entry.valid_until].append(entry)

    def _learn_buffered(self, entry: _CachedAgent, t: int) -> None:
        data, rows = self._context.data, entry.buffered_rows
        X, y = data.get_samples(rows, np.fromiter(entry.buffered_targets, data.targets.dtype, len(rows)))
        call_learn(entry.seat, entry.agent, X, y, RowContext(t - 1, data, rows))
        entry.buffered_rows.clear()
        entry.buffered_targets.clear()

    def _invalidate(self, entry: _CachedAgent, t: int) -> None:
        """Discard the outputs of `entry` from round `t` on, because its model is new."""
        entry.rows_until_update = entry.agent.patience if entry.declares_patience else 1
        entry.last_update = entry.valid_until = t
        self._expirations[t].append(entry)
