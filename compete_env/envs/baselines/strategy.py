"""Baseline policies for the strategy environment."""

from dataclasses import dataclass

import numpy as np

from compete_env._core.checks import check_float
from compete_env.envs.baselines.base import Baseline
from compete_env.envs.games.learners import ENTROPY, NOVELTY
from compete_env.envs.games.strategy import BUDGET, TIME_LEFT, StrategyGame
from compete_env.market.prediction.selection import ABSTAIN, BID, ENTER


class EntryRule(Baseline):
    """A policy for the strategy environment whose parameters all lie in [0, 1]."""

    supported_env_id = StrategyGame.id

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_float(name, value, 0, 1)


@dataclass(frozen=True)
class Never(EntryRule):
    """A policy for `strategy_env` that always abstains, so its reward is 0."""

    uses_observations = False

    def act(self, observations: np.ndarray) -> np.ndarray:
        return np.full(observations.shape[:-1], ABSTAIN)


@dataclass(frozen=True)
class Always(EntryRule):
    """A policy for `strategy_env` that always enters. It is that environment's default rival."""

    uses_observations = False

    def act(self, observations: np.ndarray) -> np.ndarray:
        return np.full(observations.shape[:-1], ENTER)


@dataclass(frozen=True)
class Random(EntryRule):
    """A policy for `strategy_env` that enters at random.

    Args:
        rate: The probability of entering or bidding, from 0 to 1.
        bids: The fraction of its entries that are bids, from 0 to 1. A positive value requires a `budget`.
    """

    rate: float = 0.5
    bids: float = 0.0

    uses_observations = False
    uses_uniform_samples = True

    def act(self, observations: np.ndarray, uniform_samples: np.ndarray | None = None) -> np.ndarray:
        """Draw the policy's actions.

        Args:
            observations: One observation or a batch, of which only the shape is used.
            uniform_samples: A sample in [0, 1) for each observation, which determines its action. An
                environment supplies them from the episode's seed. If None, they are unseeded.

        Returns:
            The action for each observation.
        """
        if uniform_samples is None:
            uniform_samples = np.random.default_rng().random(observations.shape[:-1])
        actions = np.where(uniform_samples < self.rate, ENTER, ABSTAIN)
        return np.where(uniform_samples < self.rate * self.bids, BID, actions)


@dataclass(frozen=True)
class ExploreThenSelect(EntryRule):
    """A policy for `strategy_env` that first enters to collect samples, and then only for familiar users.

    The defaults are tuned on the training users of digits at `alpha=4`. Tune them again for other data.

    Args:
        explore: The initial fraction of the episode in which it always enters, from 0 to 1.
        novelty: The highest `novelty` of a user for which it enters afterwards, from 0 to 1.
    """

    explore: float = 0.2
    novelty: float = 0.31

    def act(self, observations: np.ndarray) -> np.ndarray:
        is_exploring = observations[..., TIME_LEFT] > 1 - self.explore
        return np.where(is_exploring | (observations[..., NOVELTY] <= self.novelty), ENTER, ABSTAIN)


@dataclass(frozen=True)
class EntropyBidding(EntryRule):
    """A policy for `strategy_env` that always enters, and bids for the users about whom it is uncertain.

    It is the rule of Kwon, Ginart and Zou (2022). It bids until its budget is spent.

    Args:
        threshold: The normalized `entropy` above which it bids, from 0 to 1.
    """

    threshold: float = 0.3

    def act(self, observations: np.ndarray) -> np.ndarray:
        is_uncertain = observations[..., ENTROPY] > self.threshold
        has_budget = observations[..., BUDGET] > 0
        return np.where(is_uncertain & has_budget, BID, ENTER)


@dataclass(frozen=True)
class PacedBidding(EntropyBidding):
    """A policy for `strategy_env` that bids like `EntropyBidding`, but spreads its budget over the episode.

    It bids only while its `budget` field is at least its `time_left` field, and otherwise enters. A rival
    therefore cannot wait for its budget to run out.

    Args:
        threshold: The normalized `entropy` above which it bids, from 0 to 1.
    """

    def act(self, observations: np.ndarray) -> np.ndarray:
        is_on_schedule = observations[..., BUDGET] >= observations[..., TIME_LEFT]
        return np.where(is_on_schedule, super().act(observations), ENTER)
