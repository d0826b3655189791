"""The public base class of games in which each seat owns a learner."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Space

from compete_env._core.pickling import ClassReference, create_instance
from compete_env.envs.random_actions import RandomActions
from compete_env.market.rules import GameRules, PredictionRules

if TYPE_CHECKING:
    from compete_env.envs.games.core.market_batch import MarketBatch
    from compete_env.market.prediction.market import PredictionMarket


class GameError(ValueError):
    """A `Game` violates its contract. The message names the method and the value.

    `register_game`, `check_game` and a running environment raise it. After an error in a game's method, the
    environment requires a `reset`.
    """


class Game(ABC):
    """The base class of a custom game, which defines what firms observe, decide and earn.

    Each seat owns a learner, which predicts and trains by itself in a prediction market. A subclass sets
    `action_space` and `observation_space`, and defines `observe` and `step`. Its other members are optional.
    `register_game` makes it available in every form of environment, and `check_game` tests it.

    One instance plays a batch of independent markets, so every array has shape (markets, seats, ...). A game
    must never reduce or branch over the axis of markets, and must take all randomness from
    `MarketBatch.draw_uniform`.

    The constructor receives the environment's settings that it names, as deep copies. It also receives
    `n_agents` if it has that parameter. With `**kwargs`, it receives every setting that the markets do not
    know, including a misspelled one. It is called again for each thread. The markets take these settings.

    - `data`: A `Dataset` or its name. The default is "digits".
    - `split`: "train", which is the default, or "test" for held-out users.
    - `learner`: A predictor, or a `PerAgent` or `OneOf` of predictors. The default is `KNN()`.
    - `n_agents`: The number of seats. The default is 2.
    - `max_cycles`: The maximum number of rounds in an episode. The default is 200, or all the rounds of
      `Phases`. A value in `default_settings` replaces both.
    - The rules in `PredictionRules`, with their usual defaults, except for a function as `feedback` and
      `evaluate_losers=False`. `price` applies to a game that passes no prices to `run_round`, and `cost`
      requires prices from one of these two sources.

    Attributes:
        action_space: One seat's `Discrete`, `MultiDiscrete`, or one-dimensional `Box` with finite bounds.
        observation_space: One seat's one-dimensional `Box`. The environments convert it to float32, and
            replace an infinite bound with ±1e30.
        observation_fields: A dict with the size of each field of an observation, by name and in order, for
            `env.layout.split`. By default there is one field.
        state_space: The `Box` of one market's `get_state`. By default its size is inferred, and its bounds
            are ±1e30.
        state_fields: A dict with the size of each field of that state, for `env.game.state_layout.split`.
        default_settings: A dict with the game's defaults for any settings except `split`.
        terminates: Whether the end of an episode is a termination rather than a truncation. The default is
            False. Set it to True if the observations show the remaining time.
        is_symmetric: Whether the game treats all seats alike. The default is False, with which `payoffs`
            plays every ordering of a lineup. A `PerAgent` setting overrides True.

    Example:
        >>> import compete_env as ce
        >>> from gymnasium import spaces
        >>> class Entry(ce.Game):
        ...     action_space = spaces.Discrete(2)
        ...     observation_space = spaces.Box(0, 1, (1,))
        ...
        ...     def observe(self, markets):
        ...         return markets.confidence[..., None]
        ...
        ...     def step(self, markets, actions):
        ...         return markets.run_round(active=actions == 1).profit - 0.25 * actions
        >>> envs = ce.vector_env(ce.register_game("example/Entry-v0", Entry), 2)
        >>> observations, infos = envs.reset(seed=0)
        >>> observations, rewards, *_ = envs.step([[1, 0], [0, 0]])
        >>> rewards.tolist()
        [[0.75, 0.0], [0.0, 0.0]]
    """

    action_space: Space
    observation_space: Box
    observation_fields: Mapping[str, int] | None = None
    state_space: Box | None = None
    state_fields: Mapping[str, int] | None = None
    default_settings: ClassVar[Mapping[str, Any]] = {}
    terminates = False
    is_symmetric = False
    _rules_class: ClassVar[type[PredictionRules]] = GameRules

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # Another process cannot import a class from a notebook or a script.
        return create_instance, (ClassReference(type(self)),), self.__getstate__()

    @abstractmethod
    def observe(self, markets: MarketBatch) -> np.ndarray:
        """Compute every seat's observation. It is called once after each `reset` and `step`.

        Args:
            markets: The markets, which this method must not advance.

        Returns:
            An array of shape (markets, seats, size), within the bounds of `observation_space`.
        """

    @abstractmethod
    def step(self, markets: MarketBatch, actions: np.ndarray) -> np.ndarray:
        """Play one step, which may run several rounds or none, but the same number in every market.

        The episode ends with the step that completes its last round. A thousand consecutive steps without a
        round raise a `GameError`, since the episode would never end.

        Args:
            markets: The markets, which `run_round` advances.
            actions: An array of shape (markets, seats) for a `Discrete` space, and otherwise (markets, seats,
                size). Discrete actions are int64 and never masked. The actions of a `Box` are float64, and
                have been clipped to its bounds.

        Returns:
            Finite rewards, of shape (markets, seats). The environment's `statistics()["rewards"]` is their
            sum.
        """

    def reset(self, markets: MarketBatch) -> None:  # noqa: B027
        """Create the game's own state for a new episode. By default there is none.

        The instance is reused across episodes, so assign here every attribute that `step` changes.

        Args:
            markets: The markets before their first round. `markets.shape` is (markets, seats).
        """

    def get_action_masks(self, markets: MarketBatch) -> np.ndarray:
        """Compute which actions are available. Without an override, all actions are available.

        In every form of environment, `step` receives the nearest available action in place of a masked one,
        or the lower of two that are equally near. Masks require a `Discrete` or `MultiDiscrete` space.

        Args:
            markets: The markets, which this method must not advance.

        Returns:
            A boolean array of shape (markets, seats, actions). For a `MultiDiscrete` space, the last axis
            concatenates the masks of the components. Each mask must have at least one True.
        """
        raise NotImplementedError

    def get_state(self, markets: MarketBatch) -> np.ndarray:
        """Compute the global state for a central critic. This method must not change the game.

        Without an override, the state has the next user's `x` and `y`, each seat's `market_share`, `data` and
        `observations`, and `time_left`.

        Args:
            markets: The markets, which this method must not advance.

        Returns:
            An array with a row for each market, within the bounds of `state_space`.
        """
        raise NotImplementedError

    def create_default_rival(self) -> Any:
        """Create the policy for the seats that the caller does not control, if no `rivals` are passed.

        Returns:
            A policy, or a `OneOf` of policies. By default it is `baselines.RandomActions`.
        """
        return RandomActions(self.action_space)

    def _configure(self, market: PredictionMarket) -> None:  # noqa: B027
        """Set the attributes that depend on the data or the rules of `market`."""
