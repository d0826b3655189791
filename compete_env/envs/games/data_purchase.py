"""The data-purchase game. It uses only the public interface, so it is the one to copy for a new game."""

from numbers import Real
from typing import ClassVar

import numpy as np
from gymnasium.spaces import Box, MultiDiscrete

from compete_env.envs.game import Game
from compete_env.envs.games.core.market_batch import MarketBatch
from compete_env.market.values import PerAgent

PRICE_STEPS = 10


class DataPurchaseGame(Game):
    """The game of `compete_env/DataPurchase-v0`, in which a seat can buy the sample of a user that it lost.

    Each seat owns a learner and posts a price, as in `pricing_env`. Create the environment from its ID, as in
    `pettingzoo.make("parallel", "compete_env/DataPurchase-v0", fee=0.2)`. It also takes the markets'
    settings, which `Game` lists. Their defaults are those of `pricing_env`, including `outside_option=0`.

    Actions:
        The space is `MultiDiscrete([11, 2])`. The first value is the price in tenths, from 0 to 10. The
        second is 1 to buy the user's sample if the seat does not win the user, and otherwise 0.

    Observations:
        A float32 `Box` with these fields, in this order, each from 0 to 1. `MarketBatch` defines them.

        - `confidence`: The learner's confidence in its prediction for the next user.
        - `novelty`: The distance from the next user to the learner's nearest sample.
        - `share`: The seat's share of about the last 20 users.

    Rewards:
        The winner receives its price minus `cost`. Each seat that receives a sample by buying it pays `fee`.

    End:
        The episode is truncated after `max_cycles` rounds, 200 by default, or earlier if no user is left.

    Args:
        fee: The price of a sample, which is at least 0, or a `PerAgent` of such prices.

    Versions:
        - v0: The initial version.
    """

    action_space = MultiDiscrete([PRICE_STEPS + 1, 2])
    observation_space = Box(0, 1, (3,))
    observation_fields = dict.fromkeys(("confidence", "novelty", "share"), 1)
    default_settings: ClassVar = {"alpha": 8, "outside_option": 0}
    is_symmetric = True

    def __init__(self, fee: float | PerAgent = 0.1) -> None:
        fees = fee.values if isinstance(fee, PerAgent) else [fee]
        if not all(isinstance(value, Real) and 0 <= float(value) < np.inf for value in fees):
            raise ValueError(f"fee must be a finite number of at least 0, or a PerAgent of them, got {fee!r}")
        self.fees = np.array(fees, float)

    def observe(self, markets: MarketBatch) -> np.ndarray:
        return np.stack([markets.confidence, markets.novelty, markets.recent_share], axis=-1)

    def step(self, markets: MarketBatch, actions: np.ndarray) -> np.ndarray:
        outcome = markets.run_round(prices=actions[..., 0] / PRICE_STEPS)
        bought = markets.deliver_sample((actions[..., 1] == 1) & ~outcome.won)
        return outcome.profit - self.fees * bought
