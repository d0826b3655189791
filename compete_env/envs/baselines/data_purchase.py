"""Baseline policies for the data-purchase environment, and for any game with the same spaces.

The defaults come from the grid search in `tests/benchmarks/tune_data_purchase.py`.
"""

from dataclasses import dataclass

import numpy as np

from compete_env._core.checks import check_float
from compete_env.envs.baselines.base import Baseline
from compete_env.envs.games.data_purchase import PRICE_STEPS, DataPurchaseGame

_CONFIDENCE, _NOVELTY = range(2)


class PurchaseRule(Baseline):
    """A policy that posts the price from `compute_price`, and buys if the novelty exceeds `novelty`."""

    observation_space = DataPurchaseGame.observation_space
    action_space = DataPurchaseGame.action_space
    novelty: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            steps = check_float(name, value, 0, 1) * PRICE_STEPS
            if name.endswith("price") and not np.isclose(steps, round(steps)):
                raise ValueError(f"{name} must be a multiple of {1 / PRICE_STEPS}, got {value}")

    def act(self, observations: np.ndarray) -> np.ndarray:
        price_indices = np.rint(self.compute_price(observations) * PRICE_STEPS).astype(np.int64)
        return np.stack([price_indices, observations[..., _NOVELTY] > self.novelty], axis=-1)

    def compute_price(self, observations: np.ndarray) -> np.ndarray:
        """Return the price for each of `observations`.

        :meta private:
        """
        raise NotImplementedError


@dataclass(frozen=True)
class NoveltyBuyer(PurchaseRule):
    """A policy for `DataPurchaseGame` that posts a constant price, and buys samples unlike its data.

    The defaults are tuned on the training users of digits against `RandomActions`.

    Args:
        price: The price, which is a multiple of 0.1 from 0 to 1.
        novelty: The `novelty` above which it buys the sample of a lost user, from 0 to 1. At 1 it never buys.
    """

    price: float = 0.6
    novelty: float = 0.3

    def compute_price(self, observations: np.ndarray) -> np.ndarray:
        return np.full(observations.shape[:-1], self.price)


@dataclass(frozen=True)
class ConfidencePricer(PurchaseRule):
    """A policy for `DataPurchaseGame` that buys like `NoveltyBuyer`, and prices by its confidence.

    The defaults are tuned on the training users of digits against `RandomActions`.

    Args:
        price: The price if its confidence is at most `confidence`. It is a multiple of 0.1 from 0 to 1.
        confident_price: The price otherwise. It is a multiple of 0.1 from 0 to 1.
        confidence: The threshold on the observation's `confidence` field, from 0 to 1.
        novelty: The `novelty` above which it buys the sample of a lost user, from 0 to 1.
    """

    price: float = 0.6
    confident_price: float = 0.5
    confidence: float = 0.6
    novelty: float = 0.3

    def compute_price(self, observations: np.ndarray) -> np.ndarray:
        return np.where(observations[..., _CONFIDENCE] > self.confidence, self.confident_price, self.price)
