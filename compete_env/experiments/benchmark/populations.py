"""The scripted rivals of the multi-agent tasks: a grid of rules, split into two disjoint populations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from compete_env.envs.baselines.pricing import get_lowest_rival_price
from compete_env.envs.games.data_purchase import PRICE_STEPS
from compete_env.envs.games.learners import NOVELTY
from compete_env.envs.games.pricing import SHARE

type Member = dict[str, np.ndarray]  # Each parameter's value in each market.


@dataclass(frozen=True)
class Population:
    """A policy that draws one member of a grid of rules for each episode. A subclass defines the rule.

    The grid is split like a checkerboard: a member is held out if the sum of its parameters' indices is odd.
    So both populations have every value of every parameter, and they have no member in common.

    Attributes:
        grid: The values of each parameter of the rule.
        is_held_out: Whether this is the held-out population rather than the training population.
    """

    grid: Mapping[str, Sequence[float]]
    is_held_out: bool = False

    def list_members(self) -> list[dict[str, float]]:
        """Return the parameters of each member."""
        return [
            {name: values[index] for (name, values), index in zip(self.grid.items(), indices)}
            for indices in product(*(range(len(values)) for values in self.grid.values()))
            if sum(indices) % 2 == self.is_held_out
        ]

    def new_memory(self, n_markets: int) -> Member:
        """Return the container for the parameters that the episode's first step draws."""
        return {}

    def act(self, observations: np.ndarray, memory: Member, uniform_samples: np.ndarray) -> np.ndarray:
        """Return the action of each market's member."""
        if not memory:
            members = self.list_members()
            indices = (uniform_samples * len(members)).astype(np.int64)
            memory |= {name: np.array([member[name] for member in members])[indices] for name in self.grid}
        return self._compute_actions(observations, memory)

    def _compute_actions(self, observations: np.ndarray, member: Member) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True)
class PricingPopulation(Population):
    """Rivals in the pricing game, which do not price below `cost` except to win a novel user's sample.

    A member with `follows` = 1 undercuts the lowest rival by one level, and returns to its own price once
    that is no longer profitable. The other parameters are those of `compute_scripted_price`.
    """

    cost: float = 0.0

    def _compute_actions(self, observations: np.ndarray, member: Member) -> np.ndarray:
        floor = round(self.cost * PRICE_STEPS) + 1
        levels = np.maximum(compute_scripted_price(member, observations[:, SHARE]), floor)
        undercut_levels = np.rint(get_lowest_rival_price(observations) * PRICE_STEPS) - 1
        is_undercutting = (member["follows"] == 1) & (undercut_levels > floor)
        levels = np.where(is_undercutting, np.minimum(levels, undercut_levels), levels)
        return np.where(observations[:, NOVELTY] > member["free_novelty"], 0, levels)


@dataclass(frozen=True)
class PurchasePopulation(Population):
    """Rivals in the data-purchase game, which buy a sample whose novelty exceeds `purchase_novelty`."""

    def _compute_actions(self, observations: np.ndarray, member: Member) -> np.ndarray:
        _, novelty, share = observations.T
        levels = np.where(novelty > member["free_novelty"], 0, compute_scripted_price(member, share))
        return np.stack([levels, novelty > member["purchase_novelty"]], axis=-1)


def compute_scripted_price(member: Member, share: np.ndarray) -> Any:
    """Return the price level nearest to `price`, plus `share_gain` times the recent share above a half."""
    prices = member["price"] + member["share_gain"] * (share - 0.5)
    return np.rint(np.clip(prices, 0, 1) * PRICE_STEPS)
