"""Built-in games whose kernels read and write the markets' arrays, and the runner that calls them."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Space

from compete_env.envs.game import Game
from compete_env.envs.games.core.contract import create_layout
from compete_env.envs.games.core.learner_markets import LearnerMarkets
from compete_env.envs.games.core.learner_runner import LearnerGameRunner
from compete_env.envs.games.core.market_batch import MarketBatch
from compete_env.envs.games.layout import Layout


class CompiledGame(Game):
    """A game whose step is one round with the market's own rewards. It has no state of its own.

    `observe` and `step` wrap the kernels `write_observations` and `set_offers`, which `CompiledGameRunner`
    calls without the copies and checks that other games require.

    Attributes:
        id: The environment id.
        offer_title, has_offer_scatter: As in `GameRunner`.
        has_uncertainty_in_state: Whether `get_state` reads the uncertainty of the unobserved seats too.
    """

    id: ClassVar[str]
    offer_title: ClassVar[str]
    has_offer_scatter: ClassVar[bool] = False
    has_uncertainty_in_state: ClassVar[bool] = False
    terminates = True

    def observe(self, markets: MarketBatch) -> np.ndarray:
        core = markets._core
        core.measure_all_seats()
        core.refresh()
        observations = np.empty((*markets.shape, *self.observation_space.shape), np.float32)
        self.write_observations(core, np.arange(markets.shape[1]), observations)
        return observations

    def step(self, markets: MarketBatch, actions: np.ndarray) -> np.ndarray:
        core = markets._core
        self.set_offers(
            core.market.state.seats, np.array(actions, np.float64, order="C").reshape(*markets.shape, 1)
        )
        core.run_round()
        return core.market.rewards.copy()

    @abstractmethod
    def write_observations(self, core: LearnerMarkets, seat_indices: np.ndarray, out: np.ndarray) -> None:
        """Write the observations of the seats at `seat_indices` to `out`."""

    @abstractmethod
    def set_offers(self, seats: np.ndarray, actions: np.ndarray) -> None:
        """Write the valid `actions`, float64 of shape (markets, seats, 1), to the records `seats`."""

    @abstractmethod
    def get_offers(self, seats: np.ndarray) -> np.ndarray:
        """Return the value to plot for each of the records `seats`."""

    def find_policy_mismatch(self, policy: Any) -> str | None:
        """Describe why `policy` is incompatible for a reason other than its spaces, or return None."""
        return None

    def accepts_action_space(self, space: Space) -> bool:
        """Return whether a policy with `space` can play, even if that differs from `action_space`."""
        return False

    def _set_layouts(self, layout: Layout, state_layout: Layout) -> None:
        """Declare the spaces and the fields of the observations and of the state."""
        self.observation_space, self.observation_fields = layout.create_space(), layout.field_sizes
        self.state_space, self.state_fields = state_layout.create_space(), state_layout.field_sizes


class CompiledGameRunner(LearnerGameRunner):
    """Runs a `CompiledGame`, and computes only the observed seats' observations."""

    definition: CompiledGame

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        game = self.definition
        self.state_layout = create_layout(game, "state", game.state_space, game.state_fields)
        self.offer_title = game.offer_title
        self.has_offer_scatter = game.has_offer_scatter

    def observe(self, out: np.ndarray) -> None:
        self.definition.write_observations(self._core, self.observed_seats, out)

    def get_state(self) -> np.ndarray:
        return self.definition.get_state(self._markets)

    def get_action_masks(self) -> np.ndarray:
        if self.has_action_masks:
            return self.definition.get_action_masks(self._markets)
        return super().get_action_masks()

    def get_last_offers(self) -> np.ndarray:
        return self.definition.get_offers(self.market.state.seats[0])

    def _start_episode(self, keys: np.ndarray) -> None:
        game = self.definition
        all_seats = np.arange(self.market.n_agents)
        self._reset_markets(keys, all_seats if game.has_uncertainty_in_state else self.observed_seats)
        game.reset(self._markets)
        self._core.refresh()

    def _apply_actions(self, actions: np.ndarray) -> None:
        market = self.market
        market.check_actions(actions, self.n_actions)
        self.definition.set_offers(market.state.seats, actions)
        self._core.run_round()
        self._core.refresh()

    def _find_space_mismatch(self, policy: Any) -> str | None:
        return self.definition.find_policy_mismatch(policy) or super()._find_space_mismatch(policy)

    def _is_compatible_action_space(self, space: Space) -> bool:
        return self.definition.accepts_action_space(space) or super()._is_compatible_action_space(space)
