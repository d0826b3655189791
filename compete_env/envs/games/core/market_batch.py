"""The view of its markets that a `Game` gets."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from compete_env._core.jit import cache_dispatch, kernel
from compete_env.envs.game import GameError
from compete_env.envs.games.core.contract import check_finite, convert_array
from compete_env.envs.games.core.learner_markets import LearnerMarkets
from compete_env.envs.games.learners import (
    CONFIDENCE,
    ENTROPY,
    NOVELTY,
    ObservationState,
    compute_confidence,
    compute_entropy,
    compute_novelty,
)
from compete_env.market.prediction.selection import ABSTAIN, ENTER
from compete_env.market.streams import GAME_DRAWS, draw_seat_uniforms

_METHOD_NAMES = ("reset", "step", "observe", "get_action_masks", "get_state")
_DRAW_INDEX_BITS = 28


class RoundOutcome(NamedTuple):
    """The result of `MarketBatch.run_round`. Each array is new, and has shape (markets, seats).

    Attributes:
        won: Whether the user selected the seat.
        quality: The quality of the seat's prediction, whether it won or not.
        profit: For the winner, its price minus `cost`, or 1 in a round without prices. For other seats, 0.
            Under `reward="probability"` it is the expected value of that.
    """

    won: np.ndarray
    quality: np.ndarray
    profit: np.ndarray


class MarketBatch:
    """The independent markets that a `Game` plays, with their users and each seat's learner.

    The environment creates it, and passes it to the game's methods as `markets`. Each array that it returns
    is new and has shape (markets, seats), so the game may keep or modify it. Only `Game.step` may call
    `run_round` and `deliver_sample`. The learners measure their uncertainty only if the game reads
    `confidence`, `entropy` or `novelty`.

    Args:
        core: The markets and their learners.
        game_name: The name of the game's class, for error messages.
        has_price_rule: Whether the environment's settings include `price`.
        round_callback: A function to call after each round, for rendering.
    """

    def __init__(
        self,
        core: LearnerMarkets,
        game_name: str,
        has_price_rule: bool,
        round_callback: Callable[[], None] | None = None,
    ) -> None:
        self._core = core
        self._market = core.market
        self._game_name = game_name
        self._has_price_rule = has_price_rule
        self._round_callback = round_callback
        self._has_prices = has_price_rule
        self._has_user = False  # Whether the last `run_round` had a user.
        self._default_offers = core.market.state.seats["price"].copy(), np.ones(self.shape, bool)
        self._start_call("reset", 0)
        # `run_round` writes to the rules' record, which the markets of other threads share.
        self._market.state = self._market.state._replace(rules=self._market.state.rules.copy())

    @property
    def shape(self) -> tuple[int, int]:
        """The number of markets and the number of seats."""
        return self._core.state.sample_counts.shape

    @property
    def round(self) -> int:
        """The number of completed rounds."""
        return self._market.t

    @property
    def rounds(self) -> int:
        """The number of rounds in the episode."""
        return self._market.rounds

    @property
    def confidence(self) -> np.ndarray:
        """Each learner's confidence in its prediction for the next user, from 0 to 1.

        For a classifier it is the highest probability of `predict_proba`. For a `KNN`, or a classifier
        without that method, it is `b / (a + b)`, where a and b are the squared distances to the seat's
        nearest samples with and without the predicted label. Under a Brier or log score, that label is the
        first of the most probable ones. A subclass of `KNN` that defines `predict_proba` uses that method.
        For regression, the confidence is `1 - novelty`.
        """
        return self._compute_learner_field(CONFIDENCE)

    @property
    def entropy(self) -> np.ndarray:
        """The normalized entropy of each learner's prediction for the next user, from 0 to 1.

        It is the entropy of `predict_proba`, divided by `ln(n_classes)`. Where `confidence` comes from
        distances instead, it is the binary entropy of `confidence` in bits, or 1 if `confidence` is at most
        0.5. For regression, it equals `novelty`.
        """
        return self._compute_learner_field(ENTROPY)

    @property
    def novelty(self) -> np.ndarray:
        """How far the next user is from each learner's nearest sample, from 0 to 1.

        It is `d / (d + m)`, where d is the squared distance to that sample, and m is the mean squared
        distance between two users.
        """
        return self._compute_learner_field(NOVELTY)

    @property
    def sample_count(self) -> np.ndarray:
        """The number of samples that each learner has received, including its seed set."""
        return self._core.state.sample_counts.astype(np.int64)

    @property
    def recent_share(self) -> np.ndarray:
        """Each seat's share of about the last 20 users, from 0 to 1.

        It is an exponential moving average of the seat's wins, which starts at `1 / n_agents` and gives the
        last round a weight of 0.05.
        """
        return self._core.state.recent_shares.copy()

    def draw_uniform(self) -> np.ndarray:
        """Draw random numbers from each market's own stream, which the episode's seed determines.

        It is the only source of randomness that a game may use.

        Returns:
            New independent samples in [0, 1), of shape (markets, seats). For one sample in each market, take
            `[:, :1]`.
        """
        # The index does not depend on other calls of the game's methods, which differ between the forms.
        index = self._call_index << _DRAW_INDEX_BITS | self._draw_count
        self._draw_count += 1
        keys = self._market.keys
        return np.column_stack(
            [draw_seat_uniforms(keys, GAME_DRAWS, seat, index) for seat in range(self.shape[1])]
        )

    def run_round(self, prices: Any = None, active: Any = None) -> RoundOutcome:
        """Serve one user in each market.

        The user selects among the active seats by quality minus price, or takes the `outside_option`. The
        winner's learner receives the user's sample, as the feedback rules specify. Both arguments are
        broadcast to `shape`, and apply to this round only. After the episode's last round there is no user,
        so nothing changes and the outcome is all zeros.

        Args:
            prices: Each seat's price for this user. By default the `price` setting applies, if there is one.
            active: Booleans for whether each seat makes an offer. By default all do. If none does, the user
                is unserved.

        Returns:
            A `RoundOutcome`, with the arrays `won`, `quality` and `profit`.

        Raises:
            GameError: If an argument cannot be broadcast to `shape` or has an invalid dtype or value, if the
                prices conflict with the settings, or if the caller is not the game's `step`.
        """
        self._require_step("run_round")
        prices = self._validate_prices(prices)
        active = None if active is None else self._convert_argument("active", active, bool)
        outcome = RoundOutcome(np.zeros(self.shape, bool), np.zeros(self.shape), np.zeros(self.shape))
        self._has_user = self.round < self.rounds
        if self._has_user:
            self._set_offers(prices, active)
            self._core.run_round()
            _write_outcome(self._market.state.seats, *outcome)
            if self._round_callback:
                self._round_callback()
        return outcome

    def deliver_sample(self, mask: Any) -> np.ndarray:
        """Give the last user's sample to more seats, even if that user was unserved.

        The sample is the one that the feedback rules give to a winner. It has the same `label_noise`, arrives
        after the same `delay`, and does not exist if `feedback_rate` withheld it. A seat receives each sample
        at most once, so this method skips the winner, the winner's allies, every seat under `feedback="all"`,
        and the recipients of an earlier call.

        Args:
            mask: Booleans for whether each seat is to receive the sample. It is broadcast to `shape`.

        Returns:
            Booleans for the seats to which this call sends the sample, including a sample whose `delay`
            outlasts the episode. Charge for these, and not for `mask`. They are all False if the last
            `run_round` had no user.

        Raises:
            GameError: If `mask` is not boolean or cannot be broadcast to `shape`, or if the caller is not the
                game's `step`.
        """
        self._require_step("deliver_sample")
        mask = self._convert_argument("mask", mask, bool)
        if not self._has_user:
            return np.zeros(self.shape, bool)
        return self._core.deliver_sample(mask)

    def _start_call(self, method_name: str, step_index: int) -> None:
        """Record that the game's method `method_name` is about to be called, after `step_index` steps."""
        self._method_name = method_name
        self._call_index = step_index * len(_METHOD_NAMES) + _METHOD_NAMES.index(method_name)
        self._draw_count = 0

    @property
    def _caller(self) -> str:
        """The qualified name of the game's current method, for error messages."""
        return f"{self._game_name}.{self._method_name}"

    def _require_step(self, name: str) -> None:
        """Raise a GameError that names the method `name` unless the game's current method is `step`."""
        if self._method_name != "step":
            raise GameError(f"{self._caller} called {name}, which changes the markets: call it only in step")

    def _convert_argument(self, name: str, value: Any, dtype: type) -> np.ndarray:
        """Return the argument `name` as a new C-contiguous array of `dtype`, broadcast to `shape`."""
        array = convert_array(f"{self._caller} passed {name}", value, dtype)
        if array.shape == self.shape:
            return array
        try:
            return np.broadcast_to(array, self.shape).copy()
        except ValueError:
            raise GameError(
                f"{self._caller} passed {name} of shape {array.shape}, expected a shape that broadcasts to "
                f"{self.shape}: (markets, seats)"
            ) from None

    def _validate_prices(self, prices: Any) -> np.ndarray | None:
        """Return `prices` as an array, or None if there are none. Raise a GameError if they are invalid."""
        rules = self._market.rules
        if prices is None:
            if rules.cost != 0 and not self._has_price_rule:
                raise GameError(
                    f"{self._caller} passed no prices to run_round, but the setting cost={rules.cost!r} is "
                    "deducted from a price: set price=, or remove cost"
                )
            return None
        if self._has_price_rule:
            raise GameError(
                f"{self._caller} passed prices to run_round, which would override the setting "
                f"price={rules.price!r}: remove that setting"
            )
        prices = self._convert_argument("prices", prices, np.float64)
        check_finite(f"{self._caller} passed the price", self._market, prices)
        return prices

    def _set_offers(self, prices: np.ndarray | None, active: np.ndarray | None) -> None:
        """Write the validated arguments of `run_round` to the seats' records."""
        state = self._market.state
        if not self._has_price_rule:
            state.rules["price_is_set"] = prices is not None
            self._has_prices |= prices is not None
        default_prices, default_active = self._default_offers
        _write_offers(
            state.seats,
            default_prices if prices is None else prices,
            default_active if active is None else active,
        )

    def _compute_learner_field(self, field_index: int) -> np.ndarray:
        """Return the field at `field_index` of LEARNER_FIELDS, after the learners have caught up."""
        self._core.measure_all_seats()
        self._core.refresh()
        values = np.empty(self.shape)
        _write_field(self._core.state, field_index, values)
        return values


@cache_dispatch
@kernel(nogil=True)
def _write_offers(seats: np.ndarray, prices: np.ndarray, active: np.ndarray) -> None:
    """Set the price and the move of each of `seats`."""
    for market in range(len(seats)):
        for i, seat in enumerate(seats[market]):
            seat.price = prices[market, i]
            seat.move = ENTER if active[market, i] else ABSTAIN


@cache_dispatch
@kernel(nogil=True)
def _write_outcome(seats: np.ndarray, won: np.ndarray, quality: np.ndarray, profit: np.ndarray) -> None:
    """Copy the last round's outcome from `seats` to the fields of a `RoundOutcome`."""
    for market in range(len(seats)):
        for i, seat in enumerate(seats[market]):
            won[market, i] = seat.won != 0
            quality[market, i] = seat.quality
            profit[market, i] = seat.reward


@cache_dispatch
@kernel(nogil=True)
def _write_field(state: ObservationState, field_index: int, out: np.ndarray) -> None:
    """Write every seat's CONFIDENCE, ENTROPY or NOVELTY to `out`."""
    for market in range(len(out)):
        for seat in range(out.shape[1]):
            if field_index == NOVELTY:
                value = compute_novelty(state, market, seat)
            else:
                value = compute_confidence(state, market, seat)
            out[market, seat] = (
                compute_entropy(state, market, seat, value) if field_index == ENTROPY else value
            )
