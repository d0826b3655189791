"""The strategy game: each seat owns a learner, and abstains, enters or bids for the next user."""

from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Discrete, Space

from compete_env._core.jit import cache_dispatch, kernel
from compete_env.envs.games.core.compiled import CompiledGame
from compete_env.envs.games.core.learner_markets import LearnerMarkets
from compete_env.envs.games.core.market_batch import MarketBatch
from compete_env.envs.games.layout import Field, Layout, concatenate_fields
from compete_env.envs.games.learners import (
    LEARNER_FIELDS,
    ObservationState,
    write_learner_fields,
)
from compete_env.envs.games.prediction import create_user_fields, encode_next_users
from compete_env.market.prediction.market import PredictionMarket
from compete_env.market.prediction.selection import ABSTAIN, BID
from compete_env.market.rules import StrategyRules
from compete_env.market.values import get_seat_values

STRATEGY_LAYOUT = Layout(**LEARNER_FIELDS, budget=Field(), share=Field(), time_left=Field())
BUDGET, SHARE, TIME_LEFT = (STRATEGY_LAYOUT.slices[name].start for name in ("budget", "share", "time_left"))


class StrategyGame(CompiledGame):
    """The game of `strategy_env`, which documents its arguments, observations, actions and rewards."""

    id = "compete_env/Strategy-v0"
    offer_title = "Recent entry rate"
    default_settings: ClassVar = {"n_agents": 4}
    is_symmetric = True
    _rules_class = StrategyRules

    def write_observations(self, core: LearnerMarkets, seat_indices: np.ndarray, out: np.ndarray) -> None:
        market = core.market
        _write_observations(
            core.state, market.state.seats, self._initial_budgets, market.t, seat_indices, out
        )

    def set_offers(self, seats: np.ndarray, actions: np.ndarray) -> None:
        _set_moves(seats, actions)

    def get_offers(self, seats: np.ndarray) -> np.ndarray:
        return seats["move"] != ABSTAIN

    def get_state(self, markets: MarketBatch) -> np.ndarray:
        """Return the next user's features and target, each seat's share, data and budget, and time left."""
        core = markets._core
        budget_fractions = core.market.state.seats["budget"] / np.maximum(self._initial_budgets, 1)
        return concatenate_fields(
            *encode_next_users(core.market),
            core.market.compute_shares(),
            core.compute_data_fractions(),
            budget_fractions,
            core.compute_time_left(),
        )

    def get_action_masks(self, markets: MarketBatch) -> np.ndarray:
        masks = np.ones((*markets.shape, self._action_count), bool)
        masks[..., BID:] = markets._core.market.state.seats["budget"][..., None] > 0
        return masks

    def create_default_rival(self) -> Any:
        # The baselines import this module's field indices, so a top-level import would be circular.
        from compete_env.envs.baselines import Always

        return Always()

    def accepts_action_space(self, space: Space) -> bool:
        """Accept a `space` without the bid action, since a policy need not bid."""
        return space == Discrete(2)

    def _configure(self, market: PredictionMarket) -> None:
        n_agents = market.n_agents
        rules: Any = market.rules
        self._initial_budgets = np.array(get_seat_values("budget", rules.budget, n_agents), np.float64)
        self._action_count = 3 if self._initial_budgets.any() else 2
        self.action_space = Discrete(self._action_count)
        input_field, target_field = create_user_fields(market.data)
        state_layout = Layout(
            x=input_field,
            y=target_field,
            market_share=Field(n_agents),
            data=Field(n_agents),
            budget=Field(n_agents),
            time_left=Field(),
        )
        self._set_layouts(STRATEGY_LAYOUT, state_layout)


@cache_dispatch
@kernel()
def _set_moves(seats: np.ndarray, actions: np.ndarray) -> None:
    """Copy `actions` (ABSTAIN, ENTER or BID) to the `move` field of `seats`."""
    for market in range(len(seats)):
        for seat in range(seats.shape[1]):
            seats[market, seat].move = int(actions[market, seat, 0])


@cache_dispatch
@kernel(nogil=True)
def _write_observations(
    state: ObservationState,
    seats: np.ndarray,
    initial_budgets: np.ndarray,
    t: int,
    observed_seats: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the observations of `observed_seats` at round `t` to `out`."""
    for market in range(len(seats)):
        for out_index, seat_index in enumerate(observed_seats):
            observation = out[market, out_index]
            seat = seats[market, seat_index]
            write_learner_fields(state, market, seat_index, seat, observation)
            observation[BUDGET] = seat.budget / max(initial_budgets[seat_index], 1.0)
            observation[SHARE] = state.recent_shares[market, seat_index]
            observation[TIME_LEFT] = 1 - t / state.rounds
