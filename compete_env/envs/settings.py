"""Rejects attempts to change the settings that an environment reads only when it is created."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from typing import Any

from compete_env._core.attributes import Setting, protect_settings
from compete_env.envs.games import GAMES
from compete_env.envs.games.core.factory import ADAPTER_SETTINGS, MARKET_DEFAULTS
from compete_env.envs.runner import GameRunner
from compete_env.market.rules import PredictionRules, PricingRules, RecommendationRules, StrategyRules

_RULE_TYPES = (PredictionRules, RecommendationRules, StrategyRules, PricingRules)
_SETTING_NAMES = {
    *(rule.name for rule_type in _RULE_TYPES for rule in fields(rule_type)),
    *(
        name
        for game in GAMES.values()
        for name in inspect.signature(getattr(game, "game_class", game)).parameters
    ),
    *MARKET_DEFAULTS,
    *ADAPTER_SETTINGS,
}
_REMEDY = "create a new environment with {name}=..."


def protect_environment_settings[T: type](*stored: str) -> Callable[[T], T]:
    """Return `protect_settings` for an environment class whose constructor assigns the settings `stored`."""
    return protect_settings(_SETTING_NAMES, _REMEDY, stored)


class GameSettingsGuard:
    """A mixin that makes an assignment to a setting of a `Game`'s constructor raise AttributeError.

    These names differ between the instances of an environment class, so descriptors cannot protect them.
    """

    _protected_names: Collection[str] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._protected_names:
            Setting(name, _REMEDY).reject_assignment(self, value)
        super().__setattr__(name, value)

    def _protect_game_settings(self, game: GameRunner, reset_attributes: Collection[str] = ()) -> None:
        """Protect the settings of `game`, except for this object's attributes and `reset_attributes`."""
        self._protected_names = get_custom_setting_names(game).difference(dir(self), reset_attributes)


def get_custom_setting_names(game: GameRunner) -> set[str]:
    """Return the names of the settings of `game` that `protect_environment_settings` does not protect."""
    return set(game.game_setting_names) - _SETTING_NAMES


def check_reset_options(options: Mapping[str, Any] | None, game: GameRunner) -> None:
    """Raise a ValueError if the `options` of `reset` name a setting of any built-in game or of `game`.

    Other keys are accepted, since wrappers read them and PettingZoo's API test passes one.
    """
    for name in options or ():
        if name in _SETTING_NAMES or name in game.game_setting_names:
            raise ValueError(
                f"reset cannot change {name}, got options={options!r}: {_REMEDY.format(name=name)}"
            )
