"""The parametric rule-based baselines for each game, with the search ranges of their parameters."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from compete_env.agents import KNN, Greedy, Thompson
from compete_env.envs import baselines
from compete_env.envs.baselines.base import Baseline
from compete_env.envs.baselines.pricing import PricingRule, get_lowest_rival_price
from compete_env.envs.games import PricingGame, RecommendationGame
from compete_env.envs.games.layout import Layout
from compete_env.envs.runner import GameRunner
from compete_env.experiments.benchmark.memory_rules import PosteriorBound, SwitchByRival, UpperConfidenceBound
from compete_env.experiments.benchmark.records import BLIND, MEMORYLESS, STATEFUL
from compete_env.market.prediction.selection import ABSTAIN, BID, ENTER

# The approximate mean and standard deviation of each observation field, so that all weights share a range.
_FIELD_SCALES = {
    "confidence": (0.62, 0.08),
    "novelty": (0.32, 0.1),
    "data": (0.2, 0.15),
    "share": (0.35, 0.2),
    "time_left": (0.5, 0.3),
    "budget": (0.5, 0.3),
}
_WEIGHT_RANGE = (-1.0, 1.0)
_UNIT_RANGE = (0.0, 1.0)


@dataclass(frozen=True)
class Family:
    """A parametric family of policies.

    Attributes:
        name: The baseline's name in `baselines.json`.
        kind: `BLIND`, `MEMORYLESS` or `STATEFUL`.
        create_policy: Returns a policy, given one keyword argument for each key of `ranges`.
        ranges: The lower and upper search bounds of each parameter.
        is_vectorized: Whether `create_policy` also takes arrays with a value for each of up to 1,024 markets.
            The tuner then evaluates a whole population in one vector, which is several times faster.
        effort: A multiplier for the tuner's number of generations, for an objective that is hard to search.
    """

    name: str
    kind: str
    create_policy: Callable[..., Any]
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    is_vectorized: bool = False
    effort: float = 1


def list_strategy_families(game: GameRunner) -> list[Family]:
    """Return the policy families for `game`, a strategy game."""
    layout = game.layout
    can_bid = game.n_actions > BID
    random_ranges = {"rate": _UNIT_RANGE}
    linear_ranges = {"explore": (0.0, 0.25)} | get_weight_ranges(layout, "enter_", include_budget=can_bid)
    if can_bid:
        random_ranges["bids"] = _UNIT_RANGE
        linear_ranges |= get_weight_ranges(layout, "bid_", include_budget=True)
    families = [
        Family("Never", BLIND, baselines.Never),
        Family("Always", BLIND, baselines.Always),
        Family("Random", BLIND, baselines.Random, random_ranges),
        Family(
            "ExploreThenSelect",
            MEMORYLESS,
            baselines.ExploreThenSelect,
            {"explore": _UNIT_RANGE, "novelty": _UNIT_RANGE},
        ),
        Family(
            "LinearEntry",
            MEMORYLESS,
            lambda **weights: LinearEntry(layout, weights),
            linear_ranges,
            is_vectorized=True,
            effort=2,
        ),
    ]
    if can_bid:
        for policy_class in (baselines.EntropyBidding, baselines.PacedBidding):
            families.append(
                Family(policy_class.__name__, MEMORYLESS, policy_class, {"threshold": _UNIT_RANGE})
            )
    return families


def list_pricing_families(game: GameRunner) -> list[Family]:
    """Return the policy families for `game`, a pricing game."""
    layout = game.layout
    price_ranges = {"low": (0.0, 0.7), "high": (0.3, 1.0)}
    # Equal prices are a local optimum of `RandomPrice`, which `ConstantPrice` covers.
    random_ranges = {"low": (0.0, 0.2), "high": (0.4, 1.0), "rate": (0.0, 0.9)}
    response_ranges = price_ranges | {"low_follows": _WEIGHT_RANGE, "high_follows": _WEIGHT_RANGE}
    score_ranges = get_weight_ranges(layout, "", include_budget=False)
    rival_ranges = {
        f"{name}_{index}": bounds
        for name, bounds in (price_ranges | {"bias": score_ranges["bias"]}).items()
        for index in range(3)
    } | dict.fromkeys(("high_follows", "confidence", "novelty", "data", "time_left"), _WEIGHT_RANGE)
    unused_weights = dict.fromkeys(("low_follows", "rival", "own"), 0.0)
    return [
        Family(
            "ConstantPrice",
            BLIND,
            lambda price: baselines.ConstantPrice(round(price, 1)),
            {"price": _UNIT_RANGE},
        ),
        Family("RandomPrice", BLIND, RandomPrice, random_ranges, is_vectorized=True),
        Family("Matcher", MEMORYLESS, baselines.Matcher),
        Family("Undercutter", MEMORYLESS, _create_undercutter, {"by": (0.0, 0.5), "floor": _UNIT_RANGE}),
        Family("GrimTrigger", MEMORYLESS, _create_grim_trigger, {"price": (0.1, 1.0), "share": (0.0, 0.999)}),
        Family("TwoPrices", MEMORYLESS, _create_two_prices, price_ranges | {"novelty": (0.1, 0.6)}),
        Family(
            "LinearSwitch",
            MEMORYLESS,
            lambda **weights: LinearSwitch(layout, weights),
            response_ranges | score_ranges | {"rival": _WEIGHT_RANGE, "own": _WEIGHT_RANGE},
            is_vectorized=True,
        ),
        Family(
            "SwitchByRival",
            STATEFUL,
            lambda **weights: SwitchByRival(partial(LinearSwitch, layout), weights | unused_weights),
            rival_ranges,
            is_vectorized=True,
        ),
    ]


def list_prediction_families(game: GameRunner) -> list[Family]:
    """Return the policy families for `game`, a prediction game."""
    layout = game.layout
    radius_ranges = {"radius": (0.0, 3.0)}
    return [
        Family("FirstChoice", BLIND, FirstChoice),
        Family("LastDatum", MEMORYLESS, lambda radius: LastDatum(layout, radius), radius_ranges),
        Family("KNN", STATEFUL, lambda neighbors: KNN(round(neighbors)), {"neighbors": (0.6, 5.4)}),
        Family("NearestMean", STATEFUL, lambda radius: NearestMean(layout, radius), radius_ranges),
    ]


def list_recommendation_families(game: GameRunner) -> list[Family]:
    """Return the policy families for `game`, a recommendation game."""
    prior_ranges = {"successes": (0.01, 15.0), "failures": (0.01, 15.0)}
    return [
        Family("FirstChoice", BLIND, FirstChoice),
        Family("StayOrShift", MEMORYLESS, lambda stay: StayOrShift(game.layout, stay), {"stay": _UNIT_RANGE}),
        Family("Greedy", STATEFUL, lambda successes, failures: Greedy((successes, failures)), prior_ranges),
        Family(
            "Thompson", STATEFUL, lambda successes, failures: Thompson((successes, failures)), prior_ranges
        ),
        Family(
            "UCB",
            STATEFUL,
            partial(UpperConfidenceBound, game.layout),
            {"bonus": _UNIT_RANGE},
            is_vectorized=True,
        ),
        Family(
            "PosteriorBound",
            STATEFUL,
            partial(PosteriorBound, game.layout, game.market.seed_sizes[0]),
            dict.fromkeys(prior_ranges, (0.05, 4.0)) | dict.fromkeys(("free_bonus", "bonus"), (-1.0, 4.0)),
            is_vectorized=True,
        ),
    ]


def _create_grim_trigger(price: float, share: float) -> baselines.GrimTrigger:
    """Return a `GrimTrigger` whose punishment price is the fraction `share` of `price`, on the 0.1 grid."""
    price_level = round(10 * price)
    return baselines.GrimTrigger(price_level / 10, int(share * price_level) / 10)


def _create_undercutter(by: float, floor: float) -> baselines.Undercutter:
    return baselines.Undercutter(by, int(10 * floor + 1e-5) / 10)


def _create_two_prices(low: float, high: float, novelty: float) -> baselines.TwoPrices:
    return baselines.TwoPrices(round(low, 1), round(high, 1), novelty)


def get_weight_ranges(layout: Layout, prefix: str, include_budget: bool) -> dict[str, tuple[float, float]]:
    """Return search ranges for a bias and for each field's weight in `layout`, keyed with `prefix`."""
    names = [name for name in _FIELD_SCALES if name in layout.slices and (include_budget or name != "budget")]
    return {prefix + name: _WEIGHT_RANGE for name in names} | {f"{prefix}bias": (-3.0, 3.0)}


def compute_linear_score(fields: dict[str, np.ndarray], weights: dict[str, float], prefix: str) -> np.ndarray:
    """Return the bias plus the weighted sum of standardized `fields`, using the `weights` with `prefix`."""
    terms = (
        weights[prefix + name] * (fields[name][..., 0] - mean) / std
        for name, (mean, std) in _FIELD_SCALES.items()
        if prefix + name in weights
    )
    return sum(terms, np.array(weights[f"{prefix}bias"]))


@dataclass(frozen=True, eq=False)
class LinearEntry:
    """Enters during an initial exploration phase, and afterwards when a linear score is positive.

    A second linear score decides whether to bid.
    """

    layout: Layout
    weights: dict[str, float]

    def act(self, observations: np.ndarray) -> np.ndarray:
        fields = self.layout.split(observations)
        is_exploring = fields["time_left"][..., 0] > 1 - self.weights["explore"]
        actions = np.where(
            is_exploring | (compute_linear_score(fields, self.weights, "enter_") > 0), ENTER, ABSTAIN
        )
        if "bid_bias" in self.weights:
            actions[
                (compute_linear_score(fields, self.weights, "bid_") > 0) & (fields["budget"][..., 0] > 0)
            ] = BID
        return actions


@dataclass(frozen=True, eq=False)
class LinearSwitch(PricingRule):
    """Selects the low or high price by a linear score. Each is affine in the lowest rival's last price."""

    layout: Layout
    weights: dict[str, float]

    def __post_init__(self) -> None:
        """Skip the base class's validation, because the tuner keeps `weights` within their ranges."""

    def compute_price(self, observations: np.ndarray) -> np.ndarray:
        fields = self.layout.split(observations)
        weights = self.weights
        last_price = fields["last_prices"][..., 0] - 0.5
        rival_price = get_lowest_rival_price(observations) - 0.5
        price_score = weights["rival"] * rival_price + weights["own"] * last_price
        is_high = compute_linear_score(fields, weights, "") + 5 * price_score > 0
        low = weights["low"] + weights["low_follows"] * rival_price
        high = weights["high"] + weights["high_follows"] * rival_price
        return np.where(is_high, high, low)


@dataclass(frozen=True)
class RandomPrice(Baseline):
    """Sets the price `high` with probability `rate` and `low` otherwise, rounded to the 0.1 grid."""

    low: float
    high: float
    rate: float

    supported_env_id = PricingGame.id
    uses_observations = False
    uses_uniform_samples = True

    def act(self, observations: np.ndarray, uniform_samples: Any = None) -> np.ndarray:
        return np.rint(10 * np.where(uniform_samples < self.rate, self.high, self.low))


@dataclass(frozen=True)
class FirstChoice:
    """Always returns label or item 0. This is the optimal blind policy if each episode resamples them."""

    uses_observations = False

    def act(self, observations: np.ndarray) -> np.ndarray:
        return np.zeros(observations.shape[:-1], int)


@dataclass(frozen=True, eq=False)
class LastDatum:
    """Predicts the last sample's label within `radius` of that sample, and the next label elsewhere."""

    layout: Layout
    radius: float

    def act(self, observations: np.ndarray) -> np.ndarray:
        fields = self.layout.split(observations)
        is_far = np.linalg.norm(fields["x"] - fields["data_x"], axis=-1) > self.radius
        return (fields["data_y"].argmax(-1) + is_far) % fields["data_y"].shape[-1]


@dataclass(frozen=True, eq=False)
class NearestMean:
    """A nearest-centroid classifier. A class without samples has the distance `radius`."""

    layout: Layout
    radius: float

    def new_memory(self, n_markets: int) -> tuple[np.ndarray, np.ndarray]:
        fields = self.layout.split(np.zeros((n_markets, self.layout.size)))
        return fields["data_y"][:, :, None] * fields["data_x"][:, None], fields["data_y"]

    def act(self, observations: np.ndarray, memory: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        fields = self.layout.split(observations)
        sums, counts = memory
        sums += fields["data_y"][:, :, None] * fields["data_x"][:, None]
        counts += fields["data_y"]
        centroids = sums / np.maximum(counts, 1)[..., None]
        distances = np.linalg.norm(centroids - fields["x"][:, None], axis=-1)
        return np.where(counts > 0, distances, self.radius).argmin(-1)


@dataclass(frozen=True, eq=False)
class StayOrShift(Baseline):
    """Repeats an item after a click. Otherwise repeats it with probability `stay`, or shifts to the next."""

    layout: Layout
    stay: float

    supported_env_id = RecommendationGame.id
    uses_uniform_samples = True

    def act(self, observations: np.ndarray, uniform_samples: Any = None) -> np.ndarray:
        fields = self.layout.split(observations)
        should_shift = (fields["has_data"] > fields["click"])[..., 0] & (uniform_samples >= self.stay)
        return (fields["data_item"].argmax(-1) + should_shift) % fields["data_item"].shape[-1]
