"""The runner that calls the public methods of any `Game`, and checks what they return."""

from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box

from compete_env.agents.protocols import format_seat_name
from compete_env.envs.game import Game, GameError
from compete_env.envs.games.core.actions import ActionConverter
from compete_env.envs.games.core.contract import (
    check_bounds,
    check_finite,
    convert_array,
    create_layout,
    validate_array,
)
from compete_env.envs.games.core.learner_runner import LearnerGameRunner
from compete_env.envs.games.core.market_batch import RoundOutcome
from compete_env.envs.games.layout import Field, Layout, concatenate_fields
from compete_env.envs.games.prediction import create_user_fields, encode_next_users
from compete_env.market.streams import derive_episode_keys

_MAX_STEPS_WITHOUT_ROUND = 1000


class CheckedGameRunner(LearnerGameRunner):
    """Calls `observe` and `get_action_masks` once after each `reset` and `step`, and copies every result."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        game = self.definition
        self._game_name = type(game).__name__
        self._converter = ActionConverter(self._action_space)
        self._mask_size = int(self._converter.component_sizes.sum())
        if self.has_action_masks and not self._mask_size:
            raise GameError(
                f"{self._game_name}.get_action_masks requires a Discrete or MultiDiscrete action_space, "
                f"got {self._action_space}"
            )
        self._has_custom_state = type(game).get_state is not Game.get_state
        self.state_layout = self._create_state_layout()

    @property
    def step_index(self) -> int:
        return self._step_count

    @property
    def offer_title(self) -> str:  # type: ignore[override]
        return "Price" if self._markets._has_prices else "Recent quality"

    def clone(self, observed_seats: np.ndarray) -> Self:
        runner = super().clone(observed_seats)
        runner.definition = self._create_definition(type(self.definition))
        return runner

    def check_actions(self, actions: np.ndarray) -> None:
        if (index := self._converter.find_invalid_index(actions)) >= 0:
            market_index, seat, _ = map(int, np.unravel_index(index, actions.shape))
            action = actions[market_index, seat].reshape(self._action_space.shape).tolist()
            raise self.make_action_error(seat, action, self.market.format_round(market_index))

    def is_valid_action(self, action: np.ndarray) -> bool:
        return self._converter.find_invalid_index(action) < 0

    def make_action_error(self, seat: int, action: Any, context: str) -> ValueError:
        if self.n_actions:
            return super().make_action_error(seat, action, context)
        return ValueError(
            f"{format_seat_name(seat)} gave {'nothing' if action is None else repr(action)} {context}, "
            f"but it must be an element of {self._action_space}"
        )

    def observe(self, out: np.ndarray) -> None:
        self._observations.take(self.observed_seats, axis=1, out=out, mode="clip")  # "raise" would buffer.

    def get_action_masks(self) -> np.ndarray:
        if self._masks is not None:
            return self._masks.copy()
        if self._mask_size:
            return np.ones((*self._markets.shape, self._mask_size), bool)
        return super().get_action_masks()

    def get_state(self) -> np.ndarray:
        market, core = self.market, self._core
        if not self._has_custom_state:
            return concatenate_fields(
                *encode_next_users(market),
                market.compute_shares(),
                core.compute_data_fractions(),
                self._observations.reshape(len(market.keys), -1),
                core.compute_time_left(),
            )
        axes = {"markets": len(market.keys), "state_space size": self.state_layout.size}
        source = f"{self._game_name}.get_state returned a state"
        state = validate_array(source, self._compute_custom_state(), np.float32, axes)
        check_bounds(f"{self._game_name}.get_state", market, state, self.state_layout)
        return state

    def get_last_rewards(self) -> np.ndarray:
        return self._rewards

    def get_statistics(self) -> dict[str, np.ndarray]:
        return super().get_statistics() | {"rewards": self._returns.copy()}

    def get_last_offers(self) -> np.ndarray:
        return self.market.state.seats["price" if self._markets._has_prices else "quality"][0]

    def _start_episode(self, keys: np.ndarray) -> None:
        self._start_game(keys)
        if self._has_custom_state:  # Whether the caller reads the state must not affect the learners.
            self.get_state()
        self._core.refresh()

    def _start_game(self, keys: np.ndarray) -> None:
        """Reset the markets from `keys`, then the game, and compute the first observations."""
        self._reset_markets(keys, measured_seats=None)
        market_count, seat_count = self._markets.shape
        self._seat_axes = {"markets": market_count, "seats": seat_count}
        self._step_count = self._steps_without_round = 0
        self._rewards = np.zeros(self._markets.shape)
        self._returns = np.zeros(self._markets.shape)
        self._call_game("reset")
        self._update_observations()

    def _apply_actions(self, actions: np.ndarray) -> None:
        self.check_actions(actions)
        round_index = self.market.t
        self._step_count += 1  # From here on, an error aborts the episode.
        result = self._call_game("step", self._converter.convert_actions(actions, self._masks))
        name = f"{self._game_name}.step"
        if isinstance(result, RoundOutcome):
            raise GameError(f"{name} returned the outcome of run_round, expected rewards, such as its profit")
        self._rewards = validate_array(f"{name} returned rewards", result, np.float64, self._seat_axes)
        check_finite(f"{name} returned the reward", self.market, self._rewards)
        self._returns += self._rewards
        self._steps_without_round = self._steps_without_round + 1 if self.market.t == round_index else 0
        if self._steps_without_round == _MAX_STEPS_WITHOUT_ROUND:
            raise GameError(
                f"{name} ran no round in {_MAX_STEPS_WITHOUT_ROUND:,} consecutive steps, but an episode ends "
                f"only after {self.market.rounds:,} rounds: call markets.run_round()"
            )
        self._update_observations()
        self._core.refresh()

    def _call_game(self, method_name: str, *args: Any) -> Any:
        """Return the result of the game's method `method_name` for the markets and `args`."""
        self._markets._start_call(method_name, self._step_count)
        return getattr(self.definition, method_name)(self._markets, *args)

    def _update_observations(self) -> None:
        """Store the game's observations and action masks, after validating them."""
        name = f"{self._game_name}.observe"
        axes = self._seat_axes | {"observation_space size": self.layout.size}
        result = self._call_game("observe")
        self._observations = validate_array(f"{name} returned observations", result, np.float32, axes)
        check_bounds(name, self.market, self._observations, self.layout)
        self._masks = self._compute_action_masks() if self.has_action_masks else None

    def _compute_action_masks(self) -> np.ndarray:
        """Return the game's action masks, after validating them."""
        source = f"{self._game_name}.get_action_masks returned masks"
        axes = self._seat_axes | {"actions": self._mask_size}
        masks = validate_array(source, self._call_game("get_action_masks"), bool, axes)
        if (is_empty := self._converter.find_empty_masks(masks)).any():
            market_index, seat, _ = np.argwhere(is_empty)[0].tolist()
            raise GameError(
                f"{source} that leave {format_seat_name(seat)} no action "
                f"{self.market.format_round(market_index)}, got {masks[market_index, seat].tolist()}: "
                "keep one value available in each component, such as 0 for a seat whose action is ignored"
            )
        return masks

    def _compute_custom_state(self) -> np.ndarray:
        """Return the result of the game's `get_state`, with any axes after the second flattened into it."""
        source = f"{self._game_name}.get_state returned a state"
        state = convert_array(source, self._call_game("get_state"), np.float32)
        return state.reshape(len(state), -1) if state.ndim > 2 else state

    def _create_state_layout(self) -> Layout:
        """Create the layout of `get_state`. An undeclared size is that of the first state of an episode."""
        game, n_agents = self.definition, self.market.n_agents
        if self._has_custom_state:
            space = game.state_space
            if space is None:
                probe = self.clone(self.observed_seats)
                probe._start_game(derive_episode_keys(0))
                space = Box(-np.inf, np.inf, (probe._compute_custom_state().size,))
            return create_layout(game, "state", space, game.state_fields)
        input_field, target_field = create_user_fields(self.market.data)
        return Layout(
            x=input_field,
            y=target_field,
            market_share=Field(n_agents),
            data=Field(n_agents),
            observations=Field.from_values(n_agents * self.layout.size, self.layout.bounds),
            time_left=Field(),
        )
