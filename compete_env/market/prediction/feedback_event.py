"""What a function that is passed as `feedback=` receives and returns."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from compete_env.data import Dataset
from compete_env.data.arrays import list_rows
from compete_env.data.objects import copy_object, copy_objects
from compete_env.market.prediction.outputs import decode_outputs
from compete_env.market.prediction.state import SEAT


class _Default(Enum):
    """The default of `Feedback.target`. It cannot be None, which is a valid target for generation."""

    TRUE_TARGET = "the user's target"

    def __repr__(self) -> str:
        return f"<{self.value}>"


TRUE_TARGET = _Default.TRUE_TARGET


@dataclass(slots=True)
class Feedback:
    """An instruction from a `feedback` function to give one seat a sample about the current user.

    A function that is passed as the rule `feedback` returns a list of these after each round. The sample's
    input is always that round's user. A seat may receive several samples in a round, which it learns in
    order. An environment's observation holds only one sample, so there a step that would deliver two samples
    to one seat raises an error.

    Under the rule `alliances`, the seat's allies also receive the sample, unless they already have an equal
    one from that round.

    Args:
        seat: The index of the seat that learns the sample. Nothing is learned if the seat has left, or if
            this is the `FeedbackEvent.winner` of an unserved user, which is -1.
        target: The target that the seat learns: a class index, a finite number, or for generation any object,
            including None. The default is the user's true target. The rules `feedback_rate` and `label_noise`
            withhold or corrupt the default, but never a target that is passed explicitly.
        delay: The nonnegative number of rounds before the sample arrives. The rule `delay` is added to it.

    Example:
        >>> import compete_env as ce
        >>> def teach_first_seat(event, rng):
        ...     return [ce.Feedback(0)]
        >>> market = ce.Competition("digits", [ce.KNN()] * 2, rounds=50, feedback=teach_first_seat, seed=0)
        >>> [len(market.run().get_training_rows(seat)) for seat in range(2)]
        [53, 3]
    """

    seat: int
    target: Any = TRUE_TARGET
    delay: int = 0


@dataclass(frozen=True, slots=True)
class EventContext:
    """What the events of one market share until its rules or seats change.

    Attributes:
        label_names: The market's label permutation, or None.
        is_present: By seat.
        evaluates_losers: The rule `evaluate_losers`.
        action_width: The number of values in one output.
    """

    data: Dataset
    market_index: int
    label_names: np.ndarray | None
    is_present: np.ndarray
    evaluates_losers: bool
    action_width: int


class FeedbackEvent:
    """A description of one completed round, which the market passes to a `feedback` function.

    The market creates the events. An event remains valid after later rounds, so a function may store it.
    Labels are indices into `data.classes`, even under `permute_labels=True`.

    Attributes:
        round: The index of the round, counted from 0.
        row_index: The user's row index in the data set.
        winner: The index of the seat that the user selected, or -1 if the user was unserved. Check for -1
            before indexing an array with it.
    """

    __slots__ = "_actions", "_context", "_predictions", "_seat_bytes", "round", "row_index", "winner"

    def __init__(
        self, context: EventContext, t: int, row_index: int, winner: int, actions: Any, seat_bytes: bytes
    ) -> None:
        self.round = t
        self.row_index = row_index
        self.winner = winner
        self._context = context
        self._actions = actions
        self._seat_bytes = seat_bytes
        self._predictions: np.ndarray | None = None

    @property
    def input(self) -> Any:
        """The user's input, as one element of the batch that `predict` takes."""
        return list_rows(self._context.data.get_inputs([self.row_index]))[0]

    @property
    def target(self) -> Any:
        """The user's true target."""
        return copy_object(self._context.data.targets.item(self.row_index))

    @property
    def predictions(self) -> np.ndarray:
        """An array with each seat's output.

        The entry is None for a seat that has left, or that was not called under `evaluate_losers=False`.
        Under the Brier and log scores, an output is a vector of class probabilities.
        """
        if self._predictions is None:
            context, actions = self._context, self._actions
            if isinstance(actions, bytes):
                actions = np.frombuffer(actions).reshape(-1, len(context.is_present), context.action_width)
            outputs = decode_outputs(context.data, context.label_names, actions[context.market_index])
            has_output = self._find_asked_seats()
            if outputs.dtype == object or not has_output.all():
                objects = copy_objects(outputs) if outputs.ndim > 1 else copy_objects(outputs.tolist())
                outputs = np.fromiter(objects, object, len(objects))
                outputs[~has_output] = None
            self._predictions = outputs
        return self._predictions

    @property
    def qualities(self) -> np.ndarray:
        """An array with the quality of each seat's output, or NaN for a seat that gave no output."""
        seat_count = len(self._context.is_present)
        offset = self._context.market_index * seat_count * SEAT.itemsize
        seats = np.frombuffer(self._seat_bytes, SEAT, seat_count, offset)
        return np.where(self._find_asked_seats(), seats["quality"], np.nan)

    def __repr__(self) -> str:
        return f"<FeedbackEvent: round {self.round:,}, row index {self.row_index:,}, winner {self.winner}>"

    def _find_asked_seats(self) -> np.ndarray:
        """Return, by seat, whether it gave an output."""
        is_present = self._context.is_present
        return is_present if self._context.evaluates_losers else np.arange(len(is_present)) == self.winner
