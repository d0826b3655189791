"""The recommendation game: the chosen seat observes its user, and its action is an item."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compete_env._core.checks import check_bool, check_memory
from compete_env._core.jit import cache_dispatch, fill_zeros, kernel
from compete_env.agents import MatrixFactorization
from compete_env.agents.batch import is_recipient
from compete_env.agents.calls import call_learn_click, call_recommend
from compete_env.agents.factory import Trained
from compete_env.data import Preferences, resolve_data
from compete_env.envs.games.layout import Field, Layout, concatenate_fields
from compete_env.envs.runner import GameRunner
from compete_env.market.prediction.sampling import draw_permutations
from compete_env.market.recommendation.market import RecommenderMarket
from compete_env.market.recommendation.state import State
from compete_env.market.rules import RecommendationRules
from compete_env.market.streams import PREFERENCES, derive_role_keys


class RecommendationGame(GameRunner):
    """The game of `recommendation_env`, which documents its arguments, observations, actions and rewards."""

    id = "compete_env/Recommendation-v0"
    data_type = Preferences
    has_test_split = False
    has_action_masks = True
    offer_title = "Recent clicks per round"
    market: RecommenderMarket

    def __init__(
        self,
        preferences: Preferences | str | Callable[..., Any] | None = None,
        *,
        n_agents: int = 4,
        max_cycles: int | None = None,
        permute_items: bool = False,
        **rules: Any,
    ) -> None:
        self._preferences_factory = preferences if callable(preferences) else None
        self._permute_items = check_bool("permute_items", permute_items)
        if self._preferences_factory:
            preferences = _generate_preferences(self._preferences_factory, seed=0)
        data = Preferences.low_rank() if preferences is None else resolve_data(preferences)
        if not isinstance(data, Preferences):
            raise TypeError(
                f"preferences must be Preferences, got {type(data).__name__}: parallel_env takes a Dataset"
            )
        super().__init__(RecommenderMarket(data, RecommendationRules.from_dict(rules), n_agents), max_cycles)
        self._initial_preferences = data
        user_field = Field(data.n_users)
        item_field = Field(data.n_items)
        self.layout = Layout(
            chosen=Field(),
            user=user_field,
            has_data=Field(),
            data_user=user_field,
            data_item=item_field,
            click=Field(),
        )
        self.state_layout = Layout(
            user=user_field, preferences=item_field, chosen=Field(n_agents), market_share=Field(n_agents)
        )

    def observe(self, out: np.ndarray) -> None:
        _write_observations(self.market.state, self.observed_seats, out)

    def get_acting_seats(self) -> Sequence[int]:
        """Return only the index of the seat that the next user chose."""
        return (self.market.state.query.seat_indices.item(0),)

    def get_state(self) -> np.ndarray:
        """Return the next user, their click probabilities, their chosen seat, and the market shares."""
        market = self.market
        state = market.state
        users = state.query.row_indices
        # `state.matrix` holds either one shared matrix or one for each market, stacked by rows.
        rows = (np.arange(len(users)) * state.n_users + users) % len(state.matrix)
        one_hot_users = users[:, None] == np.arange(market.data.n_users)
        return concatenate_fields(
            one_hot_users, state.matrix[rows], self._get_chosen_mask(), market.compute_shares()
        )

    def get_last_offers(self) -> np.ndarray:
        _, click = self.market.state.feedback.targets[0]
        return self.market.get_last_round()[2] * click

    def get_action_masks(self) -> np.ndarray:
        masks = super().get_action_masks()
        masks[..., 1:] = self._get_chosen_mask()[..., None]
        return masks

    def get_group_axis_label(self) -> str:
        return "user"

    def create_default_rival(self) -> MatrixFactorization:
        return MatrixFactorization()

    def create_agent_player(self, seat: int, template: Any, reset_info: dict[str, np.ndarray]) -> Any:
        return RecommenderPlayer(self, seat, template)

    def _get_chosen_mask(self) -> np.ndarray:
        """Return a boolean array of shape (markets, seats) that marks the seat that each user chose."""
        return self.market.state.query.seat_indices[:, None] == np.arange(self.market.n_agents)

    def _start_episode(self, keys: np.ndarray) -> None:
        if self._preferences_factory or self._permute_items:
            self.market.data, matrices = self._draw_preferences(keys)
            self.market.reset(keys, self.rounds, matrices)
        else:
            super()._start_episode(keys)

    def _draw_preferences(self, keys: np.ndarray) -> tuple[Preferences, np.ndarray]:
        """Return the first market's new `Preferences`, and a new preference matrix for each of `keys`."""
        data = self._initial_preferences
        shape = data.matrix.shape
        check_memory(f"the preferences of {len(keys):,} markets", len(keys) * data.matrix.nbytes)
        matrices = np.empty((len(keys), *shape))
        item_orders = np.tile(np.arange(data.n_items), (len(keys), 1))
        if self._permute_items:
            draw_permutations(keys, item_orders)
        for market_index, key in enumerate(derive_role_keys(keys, PREFERENCES).tolist()):
            if self._preferences_factory:
                # Every library accepts a 32-bit seed.
                data = _generate_preferences(self._preferences_factory, seed=key >> 31)
            if data.matrix.shape != shape:
                raise ValueError(f"preferences must always return shape {shape}, got {data.matrix.shape}")
            data.matrix.take(item_orders[market_index], axis=1, out=matrices[market_index])
            if market_index == 0:
                item_names = [data.item_names[item] for item in item_orders[0]]
                first_preferences = Preferences(
                    matrices[0], name=data.name, user_names=data.user_names, item_names=item_names
                )
        return first_preferences, matrices


class RecommenderPlayer:
    """Runs a recommender on only its seat's observations.

    Args:
        game: A recommendation game with one market, just after `reset`.
        seat: The seat index.
        template: The recommender's template.
    """

    def __init__(self, game: GameRunner, seat: int, template: Any) -> None:
        self._market = game.market
        self._seat = seat
        self._n_items = game.n_actions
        self._is_pretrained = isinstance(template, Trained)
        self._slices = game.layout.slices
        self._chosen_index = self._slices["chosen"].start
        self._has_data_index = self._slices["has_data"].start
        self.agent = game.market.create_agent(template, seat)

    def act(self, observation: np.ndarray) -> int | None:
        """Return the item for the user in `observation`, or None if the user chose another seat."""
        if not observation.item(self._chosen_index):
            return None
        user = int(observation[self._slices["user"]].argmax())
        return call_recommend(self._seat, self.agent, user, self._n_items, self._market.t)

    def learn(self, observation: np.ndarray) -> None:
        """Train the recommender on the feedback in `observation`. A `Trained` one skips its free users."""
        if observation.item(self._has_data_index) and not (self._is_pretrained and self._market.t <= 0):
            user = int(observation[self._slices["data_user"]].argmax())
            item = int(observation[self._slices["data_item"]].argmax())
            click = int(observation.item(self._slices["click"].start))
            call_learn_click(self._seat, self.agent, (user, item, click), self._market.t - 1)


def _generate_preferences(factory: Callable[..., Any], seed: int) -> Preferences:
    """Call `factory` with `seed`, and convert its result to `Preferences` if it is a matrix."""
    preferences = factory(seed=seed)
    return preferences if isinstance(preferences, Preferences) else Preferences(preferences)


@cache_dispatch
@kernel(nogil=True)
def _write_observations(state: State, observed_seats: np.ndarray, out: np.ndarray) -> None:
    """Write the observations of `observed_seats` to `out`."""
    chosen_index = 0
    user_start = 1
    has_data_index = state.n_users + 1
    data_user_start = state.n_users + 2
    data_item_start = 2 * state.n_users + 2
    click_index = -1
    feedback = state.feedback
    for market, user in enumerate(state.query.row_indices):
        for out_index, seat in enumerate(observed_seats):
            observation = out[market, out_index]
            fill_zeros(observation)
            if state.query.seat_indices[market] == seat:
                observation[chosen_index] = 1
                observation[user_start + user] = 1
            if is_recipient(feedback, market, seat):
                observation[has_data_index] = 1
                observation[data_user_start + feedback.row_indices[market]] = 1
                observation[data_item_start + feedback.targets[market, 0]] = 1
                observation[click_index] = feedback.targets[market, 1]
