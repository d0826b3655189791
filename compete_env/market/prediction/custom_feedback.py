"""Calls of a function that is passed as `feedback=`, and the delivery of the samples that it returns."""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from collections.abc import Iterator
from types import GeneratorType
from typing import TYPE_CHECKING, Any

import numpy as np

from compete_env.agents.batch import NO_INDEX, FeedbackBatch, allocate_feedback
from compete_env.agents.calls import RowContext, format_context
from compete_env.agents.labels import format_label
from compete_env.data.objects import copy_object
from compete_env.market.prediction.feedback_event import TRUE_TARGET, EventContext, Feedback, FeedbackEvent
from compete_env.market.prediction.sampling import ROUND
from compete_env.market.rules import clone_rule
from compete_env.market.streams import FEEDBACK_RULE, create_role_generators

if TYPE_CHECKING:
    from compete_env.market.prediction.market import PredictionMarket

_USER, _WINNER, _SAMPLE_ROW, _SAMPLE_TARGET = (
    list(ROUND.fields or ()).index(name) for name in ("user", "winner", "sample_row", "sample_target")
)
_NUMBER_TYPES = int, float, np.integer, np.floating, np.bool
MAX_TARGET = float(np.finfo(np.float32).max)

# The index of a market, a row index, a target, and the recipients in ascending order.
type _Sample = tuple[int, int, Any, list[int]]


class _InvalidFeedbackError(ValueError):
    """The function's result is invalid. The arguments are the invalid value and the requirement."""


class _FeedbackWriter:
    """Packs samples into batches, which it reuses. It sets items through memoryviews, which is quicker."""

    def __init__(self, market_count: int, seat_count: int, has_object_targets: bool) -> None:
        self._arguments = market_count, seat_count, has_object_targets
        self._batches: list[FeedbackBatch] = []
        self._views: list[tuple[Any, ...]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def write_samples(self, samples: list[_Sample]) -> list[FeedbackBatch]:
        """Return batches of which the n-th has each market's n-th sample, valid until the next call."""
        market_count, seat_count, _ = self._arguments
        sample_counts = [0] * market_count
        used_count = 0
        for market_index, row_index, target, seats in samples:
            batch_index = sample_counts[market_index]
            sample_counts[market_index] = batch_index + 1
            if batch_index == used_count:
                used_count += 1
                if batch_index == len(self._batches):
                    self._append_batch()
                elif market_count > 1:
                    self._batches[batch_index].recipient_counts.fill(0)
            row_indices, targets, recipient_counts, recipients = self._views[batch_index]
            row_indices[market_index] = row_index
            targets[market_index] = target
            recipient_counts[market_index] = len(seats)
            position = market_index * seat_count
            for seat in seats:
                recipients[position] = seat
                position += 1
        return self._batches[:used_count]

    def _append_batch(self) -> None:
        market_count, seat_count, has_object_targets = self._arguments
        batch = allocate_feedback(
            np.zeros(market_count, object if has_object_targets else np.float32), seat_count
        )
        self._batches.append(batch)
        self._views.append(tuple(array if array.dtype == object else array.ravel().data for array in batch))


class CustomFeedback:
    """Each market's own copy of the function and its own generator, and the samples that are not yet due.

    Args:
        market: The markets, with their current rules and seats.
        previous: The object from before a change that kept the function. Its copies and generators carry
            over, but its delayed samples do not.
    """

    def __init__(self, market: PredictionMarket, previous: CustomFeedback | None = None) -> None:
        data, rules, is_present = market.data, market.rules, market.membership.is_present
        self._functions: list[Any] = (
            previous._functions if previous else [clone_rule(rules.feedback) for _ in market.keys]
        )
        self._generators: list[np.random.Generator] = (
            previous._generators if previous else create_role_generators(market.keys, FEEDBACK_RULE, market.t)
        )
        self._contexts = [
            EventContext(
                data,
                index,
                market.get_label_names(index),
                is_present,
                rules.evaluate_losers,
                market.action_width,
            )
            for index in range(len(market.keys))
        ]
        self._is_present = is_present.tolist()
        self._allies = {seat: sorted(alliance) for alliance in rules.alliances for seat in alliance}
        self._delay = rules.delay
        self._n_classes = data.n_classes
        self._object_targets = data.targets if data.task == "generation" else None
        self._delayed_samples: defaultdict[int, list[_Sample]] = defaultdict(list)  # by round of delivery
        self._writer = _FeedbackWriter(len(market.keys), market.n_agents, data.task == "generation")

    def route_round(self, market: PredictionMarket, t: int, actions: np.ndarray) -> list[FeedbackBatch]:
        """Call the function on round `t`, which has just been played, and return the samples that are due.

        Raises:
            RuntimeError: If the function raises an exception.
            ValueError: If its result is invalid.
        """
        state = market.state
        # An event decodes these snapshots only if it is read. Bytes are the quickest copy.
        outputs = actions.tobytes() if self._object_targets is None else actions.copy()
        seat_bytes = state.seats.tobytes()
        due_samples = self._delayed_samples.pop(t, None) or []
        for context in self._contexts:
            index = context.market_index
            entry = state.log.item(index, t)
            event = FeedbackEvent(context, t, entry[_USER], entry[_WINNER], outputs, seat_bytes)
            try:
                result = self._functions[index](event, self._generators[index])
                if type(result) is GeneratorType:
                    result = list(result)
            except Exception as error:
                problem = f"raised {type(error).__name__}"
                raise RuntimeError(f"{_describe_call(market, problem, t, entry[_USER])}: {error}") from error
            try:
                self._schedule_samples(market, t, context, entry, result, due_samples)
            except _InvalidFeedbackError as error:
                value, requirement = error.args
                call = _describe_call(market, f"returned {value!r:.120}", t, entry[_USER])
                raise ValueError(f"{call}, but {requirement}") from None
        return self._writer.write_samples(due_samples)

    def list_delayed_rows(self, start: int, stop: int) -> list[int]:
        """Return the rows of the delayed samples that are due in the rounds `range(start, stop)`."""
        rounds = range(start, stop) if self._delayed_samples else ()
        return [row for t in rounds for _, row, _, _ in self._delayed_samples.get(t, ())]

    def iterate_delayed_feedback(self) -> Iterator[tuple[int, list[FeedbackBatch]]]:
        """Yield each round at whose end delayed samples are due, with these samples in new batches."""
        for due_round, samples in self._delayed_samples.items():
            yield due_round, copy.copy(self._writer).write_samples(samples)

    def _schedule_samples(
        self,
        market: PredictionMarket,
        t: int,
        context: EventContext,
        entry: tuple[Any, ...],
        result: Any,
        due_samples: list[_Sample],
    ) -> None:
        """Validate the function's `result`, and add each sample to `due_samples` or to the delayed ones."""
        if not isinstance(result, (list, tuple)):
            raise _InvalidFeedbackError(result, "it must return a list of Feedback, which may be empty")
        is_present, deliveries = self._is_present, market.custom_deliveries
        if self._allies:
            result = self._add_allies(
                [self._validate_feedback(feedback, entry[_WINNER]) for feedback in result]
            )
        seats: list[int] = []
        last_target_key, last_round = None, NO_INDEX
        for feedback in result:
            if not (
                type(feedback) is Feedback
                and type(feedback.seat) is int is type(feedback.delay)
                and 0 <= feedback.seat < len(is_present)
                and feedback.delay >= 0
            ):
                feedback = self._validate_feedback(feedback, entry[_WINNER])
            seat = feedback.seat
            if seat == NO_INDEX or not is_present[seat]:
                continue
            if feedback.target is not TRUE_TARGET:
                target = self._encode_target(feedback, context.label_names)
            elif entry[_SAMPLE_ROW] == NO_INDEX:  # Under `feedback_rate`, this user gives no target.
                continue
            elif self._object_targets is None:
                target = entry[_SAMPLE_TARGET]
            else:
                target = self._object_targets[int(entry[_SAMPLE_TARGET])]
            due_round = t + self._delay + feedback.delay
            if deliveries is not None:
                deliveries[seat].append((due_round, t, target))
            # Consecutive recipients of one target share a sample, so that the batches take fewer calls.
            target_key = target if self._object_targets is None else id(feedback.target)
            if due_round != last_round or target_key != last_target_key or seat <= seats[-1]:
                seats, last_target_key, last_round = [], target_key, due_round
                samples = due_samples if due_round == t else self._delayed_samples[due_round]
                samples.append((context.market_index, entry[_USER], target, seats))
            seats.append(seat)

    def _validate_feedback(self, feedback: Any, winner: int) -> Feedback:
        """Return `feedback` with a valid `seat` and `delay` as Python integers. `seat` may equal `winner`."""
        if not isinstance(feedback, Feedback):
            raise _InvalidFeedbackError(feedback, "each element must be a Feedback(seat)")
        seat, delay, seat_count = feedback.seat, feedback.delay, len(self._is_present)
        if not (_is_integer(seat) and (0 <= seat < seat_count or seat == winner)):
            raise _InvalidFeedbackError(feedback, f"seat must be an index from 0 to {seat_count - 1}")
        if not (_is_integer(delay) and delay >= 0):
            raise _InvalidFeedbackError(feedback, "delay must be an integer of at least 0")
        return Feedback(int(seat), feedback.target, int(delay))

    def _add_allies(self, result: list[Feedback]) -> list[Feedback]:
        """Return `result` with a copy of each element for the allies of its seat that get no equal one."""

        def create_key(seat: int, feedback: Feedback) -> tuple[Any, ...]:
            target = feedback.target
            return (
                seat,
                feedback.delay,
                (target,) if isinstance(target, (*_NUMBER_TYPES, str)) else id(target),
            )

        keys = {create_key(feedback.seat, feedback) for feedback in result}
        extended = []
        for feedback in result:
            for ally in self._allies.get(feedback.seat, (feedback.seat,)):
                key = create_key(ally, feedback)
                if ally == feedback.seat or (self._is_present[feedback.seat] and key not in keys):
                    keys.add(key)
                    extended.append(Feedback(ally, feedback.target, feedback.delay))
        return extended

    def _encode_target(self, feedback: Feedback, label_names: np.ndarray | None) -> Any:
        """Validate `feedback.target`, and return it as the agents receive it."""
        target = feedback.target
        if self._object_targets is not None:
            return copy_object(target)
        value = float(target) if isinstance(target, _NUMBER_TYPES) else math.nan
        if not self._n_classes:
            if not abs(value) <= MAX_TARGET:
                raise _InvalidFeedbackError(feedback, "target must be a finite number")
            return value
        if not (0 <= value < self._n_classes and value.is_integer()):
            raise _InvalidFeedbackError(
                feedback, f"target must be a class index from 0 to {self._n_classes - 1}"
            )
        return value if label_names is None else label_names.item(int(value))


def _is_integer(value: Any) -> bool:
    return type(value) is int or isinstance(value, np.integer)


def _describe_call(market: PredictionMarket, problem: str, t: int, row_index: int) -> str:
    """Return the start of an error message about the call for the user `row_index` in round `t`."""
    context = format_context(RowContext(t, market.data, [row_index]))
    return f"feedback={format_label(market.rules.feedback)} {problem} {context}"
