"""The pricing game: each seat owns a learner, and its action is the price for the next user."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from compete_env._core.checks import check_float
from compete_env._core.jit import cache_dispatch, kernel
from compete_env.envs.games.core.compiled import CompiledGame
from compete_env.envs.games.core.learner_markets import LearnerMarkets
from compete_env.envs.games.core.market_batch import MarketBatch
from compete_env.envs.games.layout import Field, Layout, concatenate_fields
from compete_env.envs.games.learners import (
    CONFIDENCE,
    LEARNER_FIELDS,
    ObservationState,
    write_learner_fields,
)
from compete_env.envs.games.prediction import create_user_fields, encode_next_users
from compete_env.market.prediction.market import PredictionMarket
from compete_env.market.prediction.scoring import get_quality_range
from compete_env.market.rules import PricingRules
from compete_env.market.values import PerOutput, get_seat_values

DEFAULT_PRICES = tuple(step / 10 for step in range(11))
SHARE, TIME_LEFT, OWN_PRICE, RIVAL_PRICES = range(len(LEARNER_FIELDS), len(LEARNER_FIELDS) + 4)
_MAX_OBSERVED_PRICE = 1e6  # Prices are unbounded, but the observation space requires finite bounds.


def validate_prices(prices: Any) -> tuple[float, ...] | None:
    """Validate the discrete price levels.

    Args:
        prices: Numbers in increasing order, or None for continuous prices.

    Returns:
        The price levels as floats, or None.

    Raises:
        TypeError: If `prices` is neither None nor an iterable of numbers.
        ValueError: If `prices` is empty, out of range or not strictly increasing.
    """
    if prices is None:
        return None
    if isinstance(prices, str) or not isinstance(prices, Iterable):
        raise TypeError(f"prices must be a list of numbers, or None for continuous prices, got {prices!r}")
    levels = tuple(
        check_float("each of prices", price, -_MAX_OBSERVED_PRICE, _MAX_OBSERVED_PRICE) for price in prices
    )
    if not levels or (np.diff(levels) <= 0).any():
        raise ValueError(f"prices must be one or more numbers in increasing order, got {list(levels)}")
    return levels


class PricingGame(CompiledGame):
    """The game of `pricing_env`, which documents its arguments, observations, actions and rewards."""

    id = "compete_env/Pricing-v0"
    offer_title = "Price"
    has_offer_scatter = True
    has_uncertainty_in_state = True
    _rules_class = PricingRules

    def __init__(self, prices: Iterable[float] | None = DEFAULT_PRICES) -> None:
        self.prices = validate_prices(prices)
        self._price_levels = np.array(self.prices or (), np.float64)

    def reset(self, markets: MarketBatch) -> None:
        markets._core.state.last_prices[:] = self.price_range[1]

    def write_observations(self, core: LearnerMarkets, seat_indices: np.ndarray, out: np.ndarray) -> None:
        market = core.market
        _write_observations(core.state, market.state.seats, market.t, seat_indices, out)

    def set_offers(self, seats: np.ndarray, actions: np.ndarray) -> None:
        _set_prices(seats, self._price_levels, actions)

    def get_offers(self, seats: np.ndarray) -> np.ndarray:
        return seats["price"]

    def get_state(self, markets: MarketBatch) -> np.ndarray:
        """Return the next user, each seat's share, confidence, data and last price, and the time left."""
        core = markets._core
        observations = self.observe(markets)
        return concatenate_fields(
            *encode_next_users(core.market),
            core.market.compute_shares(),
            observations[..., CONFIDENCE],
            core.compute_data_fractions(),
            observations[..., OWN_PRICE],
            core.compute_time_left(),
        )

    def create_default_rival(self) -> Any:
        # The baselines import this module's field indices, so a top-level import would be circular.
        from compete_env.envs.baselines import mixed_pricers

        return mixed_pricers(self.prices, self.price_range)

    def find_policy_mismatch(self, policy: Any) -> str | None:
        source = policy if hasattr(policy, "prices") else getattr(policy, "action_space", None)
        policy_prices = validate_prices(getattr(source, "prices", self.prices))
        levels = policy_prices or ()
        if len(levels) == len(self._price_levels) and np.allclose(levels, self._price_levels):
            return None
        return (
            f"it has prices={policy_prices}, but the environment has prices={self.prices}: "
            "pass the same prices to both"
        )

    def _configure(self, market: PredictionMarket) -> None:
        n_agents = market.n_agents
        self.is_symmetric = n_agents <= 2  # `last_prices` reveals the order of several rivals.
        action_space: Any
        if self.prices:
            self.price_range = (self.prices[0], self.prices[-1])
            low = min(self.prices[0], 0.0)
            price_field = Field(n_agents, low, high=self.prices[-1] if self.prices[-1] > low else 1.0)
            action_space = Discrete(len(self.prices))
        else:
            self.price_range = _compute_price_range(market)
            price_field = Field(n_agents, low=-_MAX_OBSERVED_PRICE, high=_MAX_OBSERVED_PRICE)
            action_space = Box(*self.price_range, (1,), np.float32)
        # A saved model includes its action space, and therefore the prices that it was trained with.
        action_space.prices = self.prices
        self.action_space = action_space
        input_field, target_field = create_user_fields(market.data)
        self._set_layouts(
            Layout(**LEARNER_FIELDS, share=Field(), time_left=Field(), last_prices=price_field),
            Layout(
                x=input_field,
                y=target_field,
                market_share=Field(n_agents),
                confidence=Field(n_agents),
                data=Field(n_agents),
                last_prices=price_field,
                time_left=Field(),
            ),
        )


def _compute_price_range(market: PredictionMarket) -> tuple[float, float]:
    """Return the lowest cost, and a perfect prediction's surplus if known and higher, or cost + 1."""
    outside_option = market.rules.outside_option
    costs = get_seat_values("cost", market.rules.cost, market.n_agents)
    min_cost = min(0.0 if isinstance(cost, PerOutput) else cost for cost in costs)
    if outside_option is None:
        return min_cost, min_cost + 1
    max_surplus = get_quality_range(market.data, market.rules)[1] - outside_option
    return min_cost, max_surplus if min_cost < max_surplus < np.inf else min_cost + 1


@cache_dispatch
@kernel()
def _set_prices(seats: np.ndarray, price_levels: np.ndarray, actions: np.ndarray) -> None:
    """Set the prices in `seats` from `actions`, which index `price_levels` unless that is empty."""
    for market in range(len(seats)):
        for i, seat in enumerate(seats[market]):
            action = actions[market, i, 0]
            seat.price = price_levels[int(action)] if len(price_levels) else action


@cache_dispatch
@kernel(nogil=True)
def _write_observations(
    state: ObservationState, seats: np.ndarray, t: int, observed_seats: np.ndarray, out: np.ndarray
) -> None:
    """Write the observations of `observed_seats` at round `t` to `out`."""
    n_agents = seats.shape[1]
    for market in range(len(seats)):
        for out_index, seat_index in enumerate(observed_seats):
            observation = out[market, out_index]
            write_learner_fields(state, market, seat_index, seats[market, seat_index], observation)
            observation[SHARE] = state.recent_shares[market, seat_index]
            observation[TIME_LEFT] = 1 - t / state.rounds
            for i, price in enumerate(state.last_prices[market]):
                offset = i - seat_index if i >= seat_index else i - seat_index + n_agents
                observation[OWN_PRICE + offset] = min(max(price, -_MAX_OBSERVED_PRICE), _MAX_OBSERVED_PRICE)
