"""Divides an environment's settings between a `Game`'s constructor and its markets."""

import difflib
import inspect
from dataclasses import fields
from typing import Any

from compete_env.data import Dataset
from compete_env.envs.game import Game, GameError
from compete_env.envs.games.core.checked_runner import CheckedGameRunner
from compete_env.envs.games.core.learner_runner import LearnerGameRunner
from compete_env.envs.games.prediction import resolve_dataset
from compete_env.market.prediction.market import PredictionMarket
from compete_env.market.prediction.scoring import get_quality_range
from compete_env.market.rules import StrategyRules, UnknownRuleError, get_replaced_rules

MARKET_DEFAULTS: dict[str, Any] = {
    "data": "digits",
    "learner": None,
    "n_agents": 2,
    "max_cycles": None,
    "split": "train",
}
ADAPTER_SETTINGS = ("num_envs", "n_threads", "render_mode", "rivals", "self_play")
# The functions that take a game's settings have these parameters, so they would not pass them on.
_CALLER_PARAMETERS = ("policies", "episodes", "steps", "seed", "recurrent", "device", "config", "progress")
_RESERVED_NAMES = ("id", "game", "max_episode_steps", *ADAPTER_SETTINGS, *_CALLER_PARAMETERS)


class GameFactory:
    """Creates the runners of `game_class`. It is called like the class of any other `GameRunner`.

    Args:
        id: The environment id.
        game_class: A subclass of `Game`.
        runner_class: The class that runs it.

    Attributes:
        game_setting_names: The names of the constructor's parameters.

    Raises:
        GameError: If such a name is also that of a setting of the markets or of the environments, or if
            `default_settings` has `split`.
    """

    data_type = Dataset
    has_test_split = True
    accepts_learners = False

    def __init__(
        self, id: str, game_class: type[Game], runner_class: type[LearnerGameRunner] = CheckedGameRunner
    ) -> None:
        self.id = id
        self.game_class = game_class
        self._runner_class = runner_class
        self._rule_names = [rule.name for rule in fields(game_class._rules_class)]
        self._market_setting_names = [*MARKET_DEFAULTS, *self._rule_names]
        parameters = inspect.signature(game_class).parameters.values()
        self._takes_any_setting = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        self.game_setting_names = [parameter.name for parameter in named]
        self._defaults = dict(MARKET_DEFAULTS)
        for parameter in named:
            if parameter.name == "n_agents":
                if parameter.default is not parameter.empty:
                    self._defaults["n_agents"] = parameter.default
            elif parameter.name in (*self._market_setting_names, *_RESERVED_NAMES):
                raise GameError(
                    f"the parameter {parameter.name!r} of {game_class.__name__} has the name of one of the "
                    "environment's own settings: rename it, or set that default in default_settings"
                )
        self._check_setting_names(game_class.default_settings)
        if "split" in game_class.default_settings:
            raise GameError(
                f"{game_class.__name__}.default_settings must not have 'split', since training and "
                "evaluation each select their own users: remove it"
            )

    def __call__(self, data: Any = None, **settings: Any) -> LearnerGameRunner:
        """Create a runner from `data` and the other `settings` of the game and of its markets."""
        self._check_setting_names(settings)
        for name in ("learner", "max_cycles"):
            if name in settings and settings[name] is None:  # None selects the game's default.
                del settings[name]
        game_defaults = dict(self.game_class.default_settings)
        for name in get_replaced_rules(settings.get("choice")):
            game_defaults.pop(name, None)
        values = self._defaults | game_defaults | settings | ({} if data is None else {"data": data})
        game_settings = {name: value for name, value in values.items() if self._is_game_setting(name)}
        rules = {name: value for name, value in values.items() if name not in game_settings | MARKET_DEFAULTS}
        if "price" in rules and rules["price"] is None:
            del rules["price"]
        market = PredictionMarket(
            resolve_dataset(values["data"]),
            self.game_class._rules_class.from_dict(rules),
            values["n_agents"],
            values["split"],
        )
        if "outside_option" not in settings and game_defaults.keys().isdisjoint({"data", "quality"}):
            _check_default_outside_option(market)
        return self._runner_class(
            self.id,
            self.game_class,
            game_settings,
            market,
            values["learner"],
            values["max_cycles"],
            has_price_rule="price" in rules,
        )

    def _is_game_setting(self, name: str) -> bool:
        """Return whether the setting `name` is an argument of the game's constructor."""
        if name in self.game_setting_names:
            return True
        return self._takes_any_setting and name not in self._market_setting_names

    def _check_setting_names(self, settings: Any) -> None:
        """Raise an UnknownRuleError if a name in `settings` belongs to neither the game nor any market."""
        known_names = [*self.game_setting_names, *self._market_setting_names]
        for name in settings:
            # The rules' own error explains that a rule of the strategy market does not apply.
            if self._takes_any_setting or name in known_names or name in StrategyRules.__dataclass_fields__:
                continue
            if matches := difflib.get_close_matches(name, known_names, n=1):
                remedy = f"did you mean {matches[0]!r}?"
            else:
                remedy = f"its settings are {', '.join(dict.fromkeys(known_names))}"
            raise UnknownRuleError(
                f"{self.id} has no setting {name!r}: {remedy} (unexpected keyword argument {name!r})"
            )


def _check_default_outside_option(market: PredictionMarket) -> None:
    """Raise a ValueError if a default `outside_option` applies to `market`, but quality is not accuracy."""
    rules = market.rules
    lowest_quality, highest_quality = get_quality_range(market.data, rules)
    applies = rules.outside_option is not None and "outside_option" not in get_replaced_rules(rules.choice)
    if applies and lowest_quality != 0:
        raise ValueError(
            f"the default outside_option={rules.outside_option:g} is for accuracy, but quality on "
            f"{market.data.name} ranges from {lowest_quality:.3g} to {highest_quality:.3g}: pass "
            "outside_option=, the quality of not buying on that scale, or None if every user must buy"
        )
