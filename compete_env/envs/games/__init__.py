"""The built-in games, and the look-up of any game by its environment id."""

from typing import Any

from compete_env.envs.games.core.compiled import CompiledGameRunner
from compete_env.envs.games.core.factory import GameFactory
from compete_env.envs.games.data_purchase import DataPurchaseGame
from compete_env.envs.games.prediction import PredictionGame
from compete_env.envs.games.pricing import PricingGame
from compete_env.envs.games.recommendation import RecommendationGame
from compete_env.envs.games.strategy import StrategyGame
from compete_env.envs.runner import GameRunner

_BUILT_IN_GAMES: tuple[Any, ...] = (
    PredictionGame,
    RecommendationGame,
    GameFactory(StrategyGame.id, StrategyGame, CompiledGameRunner),
    GameFactory(PricingGame.id, PricingGame, CompiledGameRunner),
    GameFactory("compete_env/DataPurchase-v0", DataPurchaseGame),
)
# Each value creates a `GameRunner` from the settings. `register_game` adds entries.
GAMES: dict[str, Any] = {game.id: game for game in _BUILT_IN_GAMES}


def create_game(id: str, settings: dict[str, Any]) -> GameRunner:
    """Create the game that is registered under `id`.

    Args:
        id: An environment id.
        settings: The arguments of its PettingZoo environment. `data` is accepted for `preferences`.

    Returns:
        The game, before its first episode.

    Raises:
        ValueError: If `id` is unknown, or `settings` sets `render_mode` or `max_episode_steps`.
    """
    if not isinstance(id, str) or id not in GAMES:
        raise ValueError(
            f"unknown environment {id!r}: expected one of {', '.join(GAMES)}, "
            "or the id that register_game returns"
        )
    settings = dict(settings)
    if (render_mode := settings.pop("render_mode", None)) is not None:
        raise ValueError(
            f"a vector environment does not render, got render_mode={render_mode!r}: "
            "use a single environment with the same seed"
        )
    if (max_episode_steps := settings.pop("max_episode_steps", None)) is not None:
        raise ValueError(
            f"the markets of a vector end together, got max_episode_steps={max_episode_steps!r}: "
            "pass max_cycles instead"
        )
    args = [settings.pop("data")] if "data" in settings else []
    return GAMES[id](*args, **settings)


def create_evaluation_game(id: str, settings: dict[str, Any], length_parameter: str) -> GameRunner:
    """Create a game for comparing policies, with held-out users unless `settings` has `split="train"`.

    A policy may have memorized the training users. A game without a test split is created as it is.

    Args:
        id: An environment id.
        settings: As for `create_game`.
        length_parameter: The caller's name for `max_cycles`, for error messages.

    Raises:
        ValueError: If there are too few held-out users for the episode. Shortening it would change the
            returns, and repeating users would score learners on rows that they hold.
    """
    game = create_game(id, settings)
    if not game.has_test_split or settings.get("split") == "train":
        return game
    rounds = settings.get("max_cycles") or game.rounds
    remedy = "hold out more rows, or pass split='train' if no policy was trained on these users"
    if "split" not in settings:
        try:
            game = create_game(id, settings | {"split": "test"})
        except ValueError as error:
            raise ValueError(
                f"{error}. Policies are compared on held-out users by default: {remedy}"
            ) from None
    if game.rounds < rounds:
        raise ValueError(
            f"an episode has {rounds:,} rounds, but the held-out users of {game.market.data.name} last for "
            f"{game.rounds:,}: pass {length_parameter}={game.rounds} or less, {remedy}"
        )
    return game


def get_default_game_id(data: Any) -> str:
    """Return the id of the first game that takes `data` and accepts learning agents in its seats."""
    return next(
        id for id, game in GAMES.items() if game.accepts_learners and isinstance(data, game.data_type)
    )
