"""The rule-based baselines of the multi-agent tasks, whose users select by reputation.

The rules imitate what PPO learns there. It sets a low price to repair its reputation, a middle price to serve
a user, and a high price either to profit from a lead or to pass a difficult user to a rival. A parameter is a
number, or an array by market.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from compete_env.envs.baselines import NoveltyBuyer
from compete_env.envs.baselines.pricing import get_lowest_rival_price
from compete_env.envs.games.data_purchase import PRICE_STEPS
from compete_env.envs.games.layout import Layout
from compete_env.envs.runner import GameRunner
from compete_env.experiments.benchmark.families import (
    Family,
    compute_linear_score,
    get_weight_ranges,
    list_pricing_families,
)
from compete_env.experiments.benchmark.records import BLIND, MEMORYLESS, STATEFUL

type Fields = dict[str, np.ndarray]
type Ranges = dict[str, tuple[float, float]]

_PRICE_RANGES = {"low": (0.0, 0.3), "middle": (0.2, 0.7), "high": (0.6, 1.0)}
_WEIGHT_RANGE = (-1.0, 1.0)
_PRICE_SCALE = 5  # The reciprocal of a price's approximate standard deviation.
_LOW, _MIDDLE, _HIGH = range(3)
_OUTCOMES = [f"{result}_at_{price}" for price in _PRICE_RANGES for result in ("loss", "win")]


def list_reputation_pricing_families(game: GameRunner) -> list[Family]:
    """Return the policy families for `game`, a pricing game with reputations."""
    names = ("ConstantPrice", "RandomPrice", "TwoPrices", "LinearSwitch")
    families = [family for family in list_pricing_families(game) if family.name in names]
    return families + _list_score_families(game.layout, {"rival": _WEIGHT_RANGE})


def list_purchase_families(game: GameRunner) -> list[Family]:
    """Return the policy families for `game`, a data-purchase game with reputations."""
    layout = game.layout
    random_ranges = dict.fromkeys(("low", "high", "rate", "purchase_rate"), (0.0, 1.0))
    purchase_ranges = get_weight_ranges(layout, "purchase_", include_budget=False)
    switch_ranges = {"low": (0.0, 0.7), "high": (0.3, 1.0)} | purchase_ranges
    switch_ranges |= get_weight_ranges(layout, "", include_budget=False)
    return [
        Family("RandomBuyer", BLIND, RandomBuyer, random_ranges, is_vectorized=True),
        Family(
            "NoveltyBuyer",
            MEMORYLESS,
            lambda price, novelty: NoveltyBuyer(round(price, 1), novelty),
            dict.fromkeys(("price", "novelty"), (0.0, 1.0)),
        ),
        _create_family("LinearSwitch", MEMORYLESS, PurchaseSwitch, layout, switch_ranges),
        *_list_score_families(layout, purchase_ranges),
    ]


def _list_score_families(layout: Layout, game_ranges: Ranges) -> list[Family]:
    """Return the families with three prices. `game_ranges` has the parameters that depend on the game."""
    ranges = _PRICE_RANGES | get_weight_ranges(layout, "", include_budget=False) | game_ranges
    ramp_ranges = ranges | {"width": (0.0, 4.0), "slope": (-0.2, 0.2)}
    own_price_ranges = {"own": _WEIGHT_RANGE} if "last_prices" in layout.slices else {}
    trace_ranges = {
        "decay": (0.0, 1.0),
        "outcome": (-2.0, 2.0),
        "outcome_confidence": (-1.5, 1.5),
        "last_price": _WEIGHT_RANGE,
    }
    table_ranges = {
        f"{bound}_{outcome}": (-4.0, 4.0) for bound in ("lower", "upper") for outcome in _OUTCOMES
    }
    table_ranges["outcome_confidence"] = trace_ranges["outcome_confidence"]
    return [
        _create_family("ThreePrices", MEMORYLESS, ThreePrices, layout, ramp_ranges | own_price_ranges),
        _create_family("OutcomeTrace", STATEFUL, OutcomeTrace, layout, ramp_ranges | trace_ranges),
        _create_family("OutcomeTable", STATEFUL, OutcomeTable, layout, ranges | table_ranges),
    ]


def _create_family(name: str, kind: str, rule_class: Any, layout: Layout, ranges: Ranges) -> Family:
    return Family(name, kind, lambda **weights: rule_class(layout, weights), ranges, is_vectorized=True)


@dataclass(frozen=True)
class RandomBuyer:
    """Sets the price `high` with probability `rate` and otherwise `low`, and buys with `purchase_rate`."""

    low: Any
    high: Any
    rate: Any
    purchase_rate: Any

    uses_observations = False

    def act(self, observations: np.ndarray, uniform_samples: np.ndarray) -> np.ndarray:
        prices = np.where(uniform_samples < self.rate, self.high, self.low)
        purchase_samples = uniform_samples * 2**12 % 1  # The low bits are a nearly independent sample.
        return np.stack([np.rint(PRICE_STEPS * prices), purchase_samples < self.purchase_rate], axis=-1)


@dataclass(frozen=True, eq=False)
class ScoreRule:
    """The base of rules whose price depends on a linear score. A second score decides on a purchase."""

    layout: Layout
    weights: dict[str, Any]

    def compute_score(self, observations: np.ndarray, fields: Fields) -> np.ndarray:
        """Return the linear score of `fields`, and of the last prices if the rule has weights for them."""
        weights = self.weights
        score = compute_linear_score(fields, weights, "")
        if "rival" in weights:
            score += _PRICE_SCALE * weights["rival"] * (get_lowest_rival_price(observations) - 0.5)
        if "own" in weights:
            score += _PRICE_SCALE * weights["own"] * (fields["last_prices"][..., 0] - 0.5)
        return score

    def compute_ramp_prices(self, score: np.ndarray) -> np.ndarray:
        """Return `low` for a negative `score`, `high` above `width`, and otherwise a price affine in it."""
        weights = self.weights
        prices = np.where(score < 0, weights["low"], weights["middle"] + weights["slope"] * score)
        return np.where(score > weights["width"], weights["high"], prices)

    def encode_actions(self, prices: np.ndarray, fields: Fields) -> np.ndarray:
        """Return the actions for the levels nearest to `prices`, with a purchase if the game has one."""
        levels = np.rint(PRICE_STEPS * np.clip(prices, 0, 1))
        if "purchase_bias" not in self.weights:
            return levels
        return np.stack([levels, compute_linear_score(fields, self.weights, "purchase_") > 0], axis=-1)


class PurchaseSwitch(ScoreRule):
    """Sets the price `high` if the score is positive, and otherwise `low`."""

    def act(self, observations: np.ndarray) -> np.ndarray:
        fields = self.layout.split(observations)
        is_high = self.compute_score(observations, fields) > 0
        return self.encode_actions(np.where(is_high, self.weights["high"], self.weights["low"]), fields)


class ThreePrices(ScoreRule):
    """Sets a low, a middle or a high price by two thresholds on the score."""

    def act(self, observations: np.ndarray) -> np.ndarray:
        fields = self.layout.split(observations)
        return self.encode_actions(self.compute_ramp_prices(self.compute_score(observations, fields)), fields)


class OutcomeRule(ScoreRule):
    """The base of rules that remember whether they won the last user, which a rise of `share` reveals."""

    def new_memory(self, n_markets: int) -> Fields:
        memory = {name: np.zeros(n_markets) for name in ("share", "confidence", "trace", "price")}
        return memory | {"regime": np.full(n_markets, _MIDDLE)}

    def record_outcome(self, fields: Fields, memory: Fields) -> tuple[np.ndarray, np.ndarray]:
        """Return whether the seat won the last round, and that round's evidence of a lead in reputation.

        Serving an easy user probably raises the seat's reputation, and losing a difficult one probably lowers
        a rival's. So the evidence is the standardized confidence about that user, negated after a loss.
        """
        has_won = fields["share"][:, 0] > memory["share"]
        evidence = np.where(has_won, 1, -1) * memory["confidence"]
        memory["share"] = fields["share"][:, 0].copy()
        memory["confidence"] = compute_linear_score(fields, {"bias": 0, "confidence": 1}, "")
        return has_won, self.weights["outcome_confidence"] * evidence


class OutcomeTrace(OutcomeRule):
    """`ThreePrices` whose score also has an exponentially decaying sum of past outcomes and prices."""

    def act(self, observations: np.ndarray, memory: Fields) -> np.ndarray:
        fields, weights = self.layout.split(observations), self.weights
        has_won, evidence = self.record_outcome(fields, memory)
        memory["trace"] = (
            weights["decay"] * memory["trace"]
            + np.where(has_won, 1, -1) * weights["outcome"]
            + _PRICE_SCALE * weights["last_price"] * (memory["price"] - 0.5)
            + evidence
        )
        memory["price"] = self.compute_ramp_prices(self.compute_score(observations, fields) + memory["trace"])
        return self.encode_actions(memory["price"], fields)


class OutcomeTable(OutcomeRule):
    """Has three prices, and two thresholds for each combination of its last price and its last outcome."""

    def act(self, observations: np.ndarray, memory: Fields) -> np.ndarray:
        fields, weights = self.layout.split(observations), self.weights
        has_won, evidence = self.record_outcome(fields, memory)
        score = self.compute_score(observations, fields) + evidence
        select_threshold = partial(np.choose, 2 * memory["regime"] + has_won)
        is_low = score < select_threshold([weights[f"lower_{outcome}"] for outcome in _OUTCOMES]) - 1
        is_high = score > select_threshold([weights[f"upper_{outcome}"] for outcome in _OUTCOMES]) + 1
        memory["regime"] = np.where(is_low, _LOW, np.where(is_high, _HIGH, _MIDDLE))
        prices = np.choose(memory["regime"], [weights[name] for name in _PRICE_RANGES])
        return self.encode_actions(prices, fields)
