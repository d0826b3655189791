"""Calls of a custom `choice`, before and after the compiled round."""

from dataclasses import replace
from typing import Any

import numpy as np

from compete_env._core.jit import cache_dispatch, kernel
from compete_env.agents.calls import find_invalid_action
from compete_env.market.base import InvalidChoiceError
from compete_env.market.prediction.sampling import ROUND
from compete_env.market.prediction.scoring import score_seats
from compete_env.market.prediction.selection import ABSTAIN, SUM_TOLERANCE
from compete_env.market.rules import clone_rule
from compete_env.market.streams import USER_RULE, create_generator

_USER, _WINNER, _QUALITY = (list(ROUND.fields or ()).index(name) for name in ("user", "winner", "quality"))
_VALID, _NOT_FINITE, _NEGATIVE, _FOR_ABSENT_SEAT, _SUM_TOO_LARGE, _SUM_TOO_SMALL = range(6)
_ERROR_MESSAGES = {
    _NOT_FINITE: "one is not finite",
    _NEGATIVE: "one is negative",
    _FOR_ABSENT_SEAT: "a seat that is absent, whose quality is minus infinity, must have 0",
    _SUM_TOO_LARGE: "they sum to more than 1",
    _SUM_TOO_SMALL: "they sum to less than 1, which only an object with probabilities() may do",
}


class CustomChoice:
    """Each market's own copy of a `choice` that is Python code."""

    def __init__(self, market: Any) -> None:
        choice = market.rules.choice
        self._choices = [clone_rule(choice) for _ in market.keys]
        self._is_choice_object = hasattr(choice, "probabilities")
        self._learning_choices = self._choices if self._is_choice_object and hasattr(choice, "learn") else []
        if self._is_choice_object and hasattr(choice, "reset"):
            task = replace(market.create_task(0, market.rounds), n_users=len(market.data.targets))
            for market_choice, key in zip(self._choices, market.keys):
                market_choice.reset(task, create_generator(key, USER_RULE))

    def report_outcome(self, log: np.ndarray, t: int) -> None:
        """Pass the outcome of round `t` to each `choice` object that has a `learn` method."""
        for market_index, choice in enumerate(self._learning_choices):
            entry = log.item(market_index, t)
            choice.learn(entry[_USER], entry[_WINNER], entry[_QUALITY])

    def set_probabilities(self, market: Any, actions: np.ndarray) -> None:
        """Set the seats' probabilities of winning the next round, in which they play `actions`."""
        state, t = market.state, market.t
        qualities = np.empty(state.seats.shape)
        probabilities = np.zeros(state.seats.shape)
        inactive_count = _score_markets(
            state.rules, state.n_classes, state.n_actions, state.log, t, state.seats, actions, qualities
        )
        if inactive_count < 0:
            market.check_actions(actions, market.n_actions)
        if market.rules.price is not None:
            qualities -= state.seats["price"]
        for market_index, choice in enumerate(self._choices):
            seat_qualities, seats = qualities[market_index], slice(None)
            if inactive_count and not np.isfinite(seat_qualities).any():
                continue
            if self._is_choice_object:
                result = choice.probabilities(seat_qualities, state.query.row_indices.item(market_index), t)
            else:
                if inactive_count:
                    seats = np.isfinite(seat_qualities)
                    seat_qualities = seat_qualities[seats]
                result = choice(seat_qualities)
            try:
                if len(result) != len(seat_qualities):
                    raise ValueError
                probabilities[market_index, seats] = result
            except (TypeError, ValueError):
                raise _make_choice_error(result, t, f"it must give {len(seat_qualities)} numbers") from None
        market_index, error = _store_probabilities(probabilities, state.seats, self._is_choice_object)
        if error:
            raise _make_choice_error(probabilities[market_index], t, _ERROR_MESSAGES[error])


def _make_choice_error(result: Any, t: int, cause: str) -> InvalidChoiceError:
    return InvalidChoiceError(f"choice gave the probabilities {result!r} at round {t}, but {cause}")


@cache_dispatch
@kernel()
def _score_markets(
    rules: np.ndarray,
    n_classes: int,
    n_actions: int,
    log: np.ndarray,
    t: int,
    seats: np.ndarray,
    actions: np.ndarray,
    qualities: np.ndarray,
) -> int:
    """Fill `qualities`. Return the number of absent or abstaining seats, or -1 if an action is invalid."""
    if find_invalid_action(actions, n_actions) >= 0:
        return -1
    inactive_count = 0
    for market in range(len(seats)):
        score_seats(rules[0], n_classes, log[market, t].target, seats[market], actions[market])
        for i, seat in enumerate(seats[market]):
            qualities[market, i] = seat.quality if seat.move != ABSTAIN else -np.inf
            inactive_count += seat.move == ABSTAIN
    return inactive_count


@kernel(inline=True)
def _find_error(probabilities: np.ndarray, seats: np.ndarray, allows_no_winner: bool) -> int:
    """Return the code of the first error in one market's `probabilities`, or _VALID."""
    total, active_count = 0.0, 0
    for i, probability in enumerate(probabilities):
        if not np.isfinite(probability):
            return _NOT_FINITE
        if probability < 0:
            return _NEGATIVE
        if probability > 0 and seats[i].move == ABSTAIN:
            return _FOR_ABSENT_SEAT
        total += probability
        active_count += seats[i].move != ABSTAIN
    if total > 1 + SUM_TOLERANCE:
        return _SUM_TOO_LARGE
    return _SUM_TOO_SMALL if total < 1 - SUM_TOLERANCE and active_count and not allows_no_winner else _VALID


@cache_dispatch
@kernel()
def _store_probabilities(
    probabilities: np.ndarray, seats: np.ndarray, allows_no_winner: bool
) -> tuple[int, int]:
    """Copy `probabilities` to `seats`. Return the first market with an error and its code, or (0, _VALID)."""
    for market in range(len(seats)):
        error = _find_error(probabilities[market], seats[market], allows_no_winner)
        if error:
            return market, error
        for i, seat in enumerate(seats[market]):
            seat.probability = probabilities[market, i]
    return 0, _VALID
