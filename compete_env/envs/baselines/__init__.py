"""Fixed policies for use as rivals and as reference scores.

`RandomActions` plays any environment. Each of the others is for the strategy, the pricing or the data
purchase environment. All are immutable, and keep no state, so several seats can share one instance.
"""

from compete_env.envs.baselines.data_purchase import ConfidencePricer, NoveltyBuyer
from compete_env.envs.baselines.pricing import (
    ConstantPrice,
    GrimTrigger,
    Matcher,
    TwoPrices,
    Undercutter,
    mixed_pricers,
)
from compete_env.envs.baselines.strategy import (
    Always,
    EntropyBidding,
    ExploreThenSelect,
    Never,
    PacedBidding,
    Random,
)
from compete_env.envs.random_actions import RandomActions

__all__ = [
    "Always",
    "ConfidencePricer",
    "ConstantPrice",
    "EntropyBidding",
    "ExploreThenSelect",
    "GrimTrigger",
    "Matcher",
    "Never",
    "NoveltyBuyer",
    "PacedBidding",
    "Random",
    "RandomActions",
    "TwoPrices",
    "Undercutter",
    "mixed_pricers",
]
