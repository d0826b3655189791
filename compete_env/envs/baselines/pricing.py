"""Baseline policies for the pricing environment."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from compete_env._core.checks import check_float
from compete_env.envs.baselines.base import Baseline
from compete_env.envs.games.learners import NOVELTY
from compete_env.envs.games.pricing import (
    DEFAULT_PRICES,
    OWN_PRICE,
    RIVAL_PRICES,
    TIME_LEFT,
    PricingGame,
    validate_prices,
)
from compete_env.market.values import OneOf

_RELATIVE_TOLERANCE = 1e-6  # Observed prices are rounded to float32.


@dataclass(frozen=True)
class PricingRule(Baseline):
    """A policy that posts the price from `compute_price`, which a subclass implements.

    With discrete prices it posts the highest level that does not exceed that price, or else the lowest level.

    Args:
        prices: The environment's `prices`.
    """

    prices: Iterable[float] | None = field(default=DEFAULT_PRICES, kw_only=True, repr=False)

    supported_env_id = PricingGame.id

    def __post_init__(self) -> None:
        levels = validate_prices(self.prices)
        object.__setattr__(self, "prices", levels)
        for name, value in vars(self).items():
            if name == "prices":
                continue
            check_float(name, value)
            if levels is None:
                continue
            is_binding_floor = name == "floor" and value > levels[0]
            is_posted = is_binding_floor or name in ("price", "punishment", "low", "high")
            if is_posted and not np.isclose(levels, value, rtol=_RELATIVE_TOLERANCE, atol=0).any():
                raise ValueError(
                    f"{name}={value} is not among prices={levels}, which must equal the environment's prices"
                )

    def act(self, observations: np.ndarray) -> np.ndarray:
        target_price = self.compute_price(observations)
        if self.prices is None:
            return target_price
        levels = np.array(self.prices)
        tolerance = _RELATIVE_TOLERANCE * np.abs(levels).max()
        return levels[1:].searchsorted(target_price + tolerance, side="right")

    def compute_price(self, observations: np.ndarray) -> np.ndarray:
        """Return the target price for each of `observations`, before it is rounded to a price level.

        :meta private:
        """
        raise NotImplementedError


def get_lowest_rival_price(observations: np.ndarray) -> np.ndarray:
    """Return the lowest last price of any rival in `observations`, or the seat's price if it has no rival."""
    start = min(RIVAL_PRICES, observations.shape[-1] - 1)
    return observations[..., start:].min(axis=-1).astype(np.float64)


@dataclass(frozen=True)
class ConstantPrice(PricingRule):
    """A policy for `pricing_env` that always posts the same price.

    Args:
        price: The price, which must be among `prices`.
        prices: The environment's `prices`, or None for continuous prices.
    """

    price: float = 0.5

    uses_observations = False

    def compute_price(self, observations: np.ndarray) -> np.ndarray:
        return np.full(observations.shape[:-1], self.price)


@dataclass(frozen=True)
class Matcher(PricingRule):
    """A policy for `pricing_env` that posts the lowest of its rivals' last prices.

    In the first round it posts the highest price.

    Args:
        prices: The environment's `prices`, or None for continuous prices.
    """

    def compute_price(self, observations: np.ndarray) -> np.ndarray:
        return get_lowest_rival_price(observations)


@dataclass(frozen=True)
class Undercutter(PricingRule):
    """A policy for `pricing_env` that posts less than the lowest of its rivals' last prices.

    It rounds the result down to a price level, or up to the lowest level if it is below all of them.

    Args:
        by: The amount to subtract from the rivals' lowest price.
        floor: The lowest price that it posts. If it is above the lowest level, it must be among `prices`.
        prices: The environment's `prices`, or None for continuous prices.
    """

    by: float = 0.1
    floor: float = 0.0

    def compute_price(self, observations: np.ndarray) -> np.ndarray:
        return np.maximum(get_lowest_rival_price(observations) - self.by, self.floor)


@dataclass(frozen=True)
class GrimTrigger(PricingRule):
    """A policy for `pricing_env` that posts a high price, and punishes any undercutting permanently.

    Args:
        price: The price that it posts until a rival posts less. It must be among `prices`.
        punishment: The price that it posts for the rest of the episode. It must be among `prices`, and less
            than `price`.
        prices: The environment's `prices`, or None for continuous prices.
    """

    price: float = 0.7
    punishment: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.punishment >= self.price:
            raise ValueError(f"punishment must be less than price={self.price}, got {self.punishment}")

    def compute_price(self, observations: np.ndarray) -> np.ndarray:
        # The minimum includes the seat's last price, which keeps the trigger set without any state.
        lowest_price = observations[..., OWN_PRICE:].min(axis=-1)
        is_triggered = lowest_price < self.price - _RELATIVE_TOLERANCE * abs(self.price)
        has_started = observations[..., TIME_LEFT] < 1
        return np.where(is_triggered & has_started, self.punishment, self.price)


@dataclass(frozen=True)
class TwoPrices(PricingRule):
    """A policy for `pricing_env` that discounts users who are unlike its data, to win their samples.

    The defaults are tuned on the training users of digits against `mixed_pricers()`.

    Args:
        low: The price for a user whose novelty exceeds `novelty`. It must be among `prices`.
        high: The price for the other users. It must be among `prices`.
        novelty: The threshold on the observation's `novelty` field.
        prices: The environment's `prices`, or None for continuous prices.
    """

    low: float = 0.0
    high: float = 0.7
    novelty: float = 0.35

    def compute_price(self, observations: np.ndarray) -> np.ndarray:
        return np.where(observations[..., NOVELTY] > self.novelty, self.low, self.high)


def mixed_pricers(
    prices: Iterable[float] | None = DEFAULT_PRICES, price_range: tuple[float, float] | None = None
) -> OneOf:
    """Return the default rival of the pricing environment, which is one of five rules in each episode.

    Args:
        prices: The environment's `prices`, or None for continuous prices.
        price_range: The lowest and highest price. By default those of `prices`, or (0, 1) if that is None.

    Returns:
        A `OneOf` of three `ConstantPrice` policies at the levels nearest to 30%, 50% and 70% of the range, a
        `Matcher`, and an `Undercutter` by 10% of the range.
    """
    levels = validate_prices(prices)
    low, high = price_range or ((levels[0], levels[-1]) if levels else (0.0, 1.0))
    constant_prices = [low + fraction * (high - low) for fraction in (0.3, 0.5, 0.7)]
    if levels:
        constant_prices = [min(levels, key=lambda level: abs(level - price)) for price in constant_prices]
    constant_policies = [ConstantPrice(price, prices=levels) for price in constant_prices]
    undercutter = Undercutter(by=(high - low) / 10, floor=low, prices=levels)
    return OneOf([*constant_policies, Matcher(prices=levels), undercutter])
