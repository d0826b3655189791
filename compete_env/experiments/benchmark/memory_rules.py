"""Rules that keep a few statistics of the episode. A parameter is a number, or an array by market."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from compete_env.envs.baselines.pricing import get_lowest_rival_price
from compete_env.envs.games import PricingGame, RecommendationGame
from compete_env.envs.games.layout import Layout

# The boundaries between a rival's low, medium and high opening prices.
OPENING_PRICE_BOUNDARIES = (0.55, 0.85)
_OPENING_ACTION = 7


@dataclass(frozen=True, eq=False)
class IndexRule:
    """Recommends the item with the highest index, which a subclass computes from the items' clicks."""

    layout: Layout

    supported_env_id = RecommendationGame.id

    def new_memory(self, n_markets: int) -> np.ndarray:
        return np.zeros((2, n_markets, self.layout.field_sizes["data_item"]))

    def act(self, observations: np.ndarray, memory: np.ndarray) -> np.ndarray:
        fields = self.layout.split(observations)
        clicks, impressions = memory
        clicks += fields["data_item"] * fields["click"]
        impressions += fields["data_item"]
        return self.compute_indices(clicks.T, impressions.T).argmax(0)

    def compute_indices(self, clicks: np.ndarray, impressions: np.ndarray) -> np.ndarray:
        """Return the indices. All arrays are by item and market."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class UpperConfidenceBound(IndexRule):
    """The index is the posterior mean under a uniform prior, plus `bonus / sqrt(impressions + 1)`."""

    bonus: Any

    def compute_indices(self, clicks: np.ndarray, impressions: np.ndarray) -> np.ndarray:
        return (clicks + 1) / (impressions + 2) + self.bonus / np.sqrt(impressions + 1)


@dataclass(frozen=True, eq=False)
class PosteriorBound(IndexRule):
    """The index is the mean of a Beta posterior plus a multiple of its standard deviation.

    The multiple is `free_bonus` for the first `free_user_count` users, whose clicks pay nothing, and `bonus`
    afterwards.
    """

    free_user_count: int
    successes: Any
    failures: Any
    free_bonus: Any
    bonus: Any

    def compute_indices(self, clicks: np.ndarray, impressions: np.ndarray) -> np.ndarray:
        counts = impressions + self.successes + self.failures
        means = (clicks + self.successes) / counts
        bonuses = np.where(impressions.sum(0) < self.free_user_count, self.free_bonus, self.bonus)
        return means + bonuses * np.sqrt(means * (1 - means) / (counts + 1))


@dataclass(frozen=True, eq=False)
class SwitchByRival:
    """Posts a high price in the first round, and then plays the rule for the rival's opening price.

    Attributes:
        create_rule: Returns a pricing rule, given its parameters by name.
        weights: The parameters. One whose name ends in "_0", "_1" or "_2" applies after an opening price in
            that interval of `OPENING_PRICE_BOUNDARIES`.
    """

    create_rule: Callable[[dict[str, Any]], Any]
    weights: dict[str, Any]

    supported_env_id = PricingGame.id

    def new_memory(self, n_markets: int) -> dict[str, Any]:
        return {}

    def act(self, observations: np.ndarray, memory: dict[str, Any]) -> np.ndarray:
        if not memory:
            memory["rule"] = None
            return np.full(len(observations), _OPENING_ACTION)
        if memory["rule"] is None:
            intervals = np.searchsorted(OPENING_PRICE_BOUNDARIES, get_lowest_rival_price(observations))
            names = [name.removesuffix("_0") for name in self.weights if name.endswith("_0")]
            selected_weights = {
                name: np.choose(intervals, [self.weights[f"{name}_{index}"] for index in range(3)])
                for name in names
            }
            memory["rule"] = self.create_rule(self.weights | selected_weights)
        return memory["rule"].act(observations)
