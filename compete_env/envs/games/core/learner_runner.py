"""The base class of the runners of a `Game`."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, Space

from compete_env.agents import KNN
from compete_env.data import Phases
from compete_env.envs.game import Game
from compete_env.envs.games.core.contract import check_flags, create_layout, validate_action_space
from compete_env.envs.games.core.learner_markets import LearnerMarkets
from compete_env.envs.games.core.market_batch import MarketBatch
from compete_env.envs.runner import GameRunner, draw_member_table
from compete_env.market.context import freeze_template
from compete_env.market.prediction.market import PredictionMarket
from compete_env.market.values import OneOf, PerAgent, get_seat_values

_DEFAULT_ROUNDS = 200
_VARIANCE_SAMPLE_SIZE = 2000


class LearnerGameRunner(GameRunner):
    """Runs a `Game` in prediction markets whose seats each own a learner.

    Args:
        id: The environment id.
        game_class: The game's class.
        game_settings: The arguments of its constructor.
        market: The batch of markets to step.
        learner: The template of each seat's predictor, a `PerAgent` of templates, or None for `KNN()`.
        max_cycles: The maximum number of rounds in an episode, or None for the default.
        has_price_rule: Whether the settings include `price`.

    Attributes:
        definition: The instance of `game_class`.
    """

    accepts_learners = False
    market: PredictionMarket

    def __init__(
        self,
        id: str,
        game_class: Callable[..., Game],
        game_settings: dict[str, Any],
        market: PredictionMarket,
        learner: Any,
        max_cycles: int | None,
        has_price_rule: bool,
    ) -> None:
        if not market.rules.evaluate_losers:
            raise ValueError(
                f"evaluate_losers=False requires offers that are known in advance, but the seats of {id} "
                "choose them in each step: remove evaluate_losers"
            )
        data = market.data
        default_rounds = market.max_rounds if isinstance(data, Phases) else _DEFAULT_ROUNDS
        super().__init__(market, default_rounds if max_cycles is None else max_cycles)
        self.id = id
        self._game_settings = copy.deepcopy(game_settings)
        parameters = inspect.signature(game_class).parameters
        values = {name: parameter.default for name, parameter in parameters.items()} | game_settings
        self.game_setting_names = set(values)
        self._has_price_rule = has_price_rule
        seat_settings = {"learner": learner} | values
        self._has_per_agent_setting = any(isinstance(value, PerAgent) for value in seat_settings.values())
        for name, value in values.items():
            get_seat_values(name, value, market.n_agents)  # It checks the length of a `PerAgent`.
        templates = get_seat_values("learner", KNN() if learner is None else learner, market.n_agents)
        self._learner_templates = dict(enumerate(map(freeze_template, templates)))
        stride = data.n_train // _VARIANCE_SAMPLE_SIZE + 1
        total_variance = data.X[::stride].var(axis=0, dtype=np.float64).sum()
        self._mean_squared_distance = float(2 * total_variance) or 1.0

        self.definition = game = self._create_definition(game_class)
        check_flags(game)
        self._action_space: Any = validate_action_space(game)
        self.n_actions = int(self._action_space.n) if isinstance(self._action_space, Discrete) else 0
        self.action_width = self._action_space.shape[0] if self._action_space.shape else 1
        observation_space = getattr(game, "observation_space", None)
        self.layout = create_layout(game, "observation", observation_space, game.observation_fields)
        self.terminates = bool(game.terminates)
        self.has_action_masks = type(game).get_action_masks is not Game.get_action_masks

    @property
    def is_symmetric(self) -> bool:
        return super().is_symmetric and self.definition.is_symmetric and not self._has_per_agent_setting

    def export_learners(self, market_index: int = 0) -> tuple[list[Any], list[Any]]:
        """Return one market's current learners and the templates that they drew, in seat order."""
        templates = [
            self.market.draw_template(template, seat, market_index)
            for seat, template in self._learner_templates.items()
        ]
        return list(self._core.learners.export_agents(market_index).values()), templates

    def get_member_infos(self) -> dict[str, np.ndarray]:
        templates = self._learner_templates
        if not any(isinstance(template, OneOf) for template in templates.values()):
            return {}
        return {"learner_member": draw_member_table(templates, self.market.keys, self.market.n_agents)}

    def create_action_space(self) -> Space:
        space = copy.deepcopy(self._action_space)
        space.seed()  # The copies of a space that has been sampled would repeat each other's samples.
        return space

    def create_default_rival(self) -> Any:
        return self.definition.create_default_rival()

    def _create_definition(self, game_class: Callable[..., Game]) -> Game:
        """Create an instance of `game_class` with its own copy of this runner's settings."""
        game = game_class(**copy.deepcopy(self._game_settings))
        game._configure(self.market)
        return game

    def _reset_markets(self, keys: np.ndarray, measured_seats: np.ndarray | None) -> None:
        """Start the markets' episodes from `keys`. `measured_seats` is as for `LearnerMarkets`."""
        self.market.reset(keys, self.rounds)
        self._core = LearnerMarkets(
            self.market, self._learner_templates, self._mean_squared_distance, measured_seats
        )
        game_name = type(self.definition).__name__
        self._markets = MarketBatch(self._core, game_name, self._has_price_rule, self.round_callback)
