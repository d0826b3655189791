"""Registers the environment ids with PettingZoo and Gymnasium, and creates the RL libraries' vectors."""

import inspect
import re
from functools import partial
from typing import Any, Self

import gymnasium
import pettingzoo

from compete_env._core.checks import import_optional
from compete_env._core.pickling import ClassReference
from compete_env.envs.game import Game
from compete_env.envs.games import GAMES, create_game
from compete_env.envs.games.core.factory import GameFactory
from compete_env.envs.pettingzoo import GuardedAECEnv, MarketAECEnv, MarketEnv
from compete_env.envs.settings import get_custom_setting_names
from compete_env.envs.vector import MarketVector, vector_env

_GAME_NAME_PATTERN = re.compile(r"([\w-]+/)?[\w-]+")
_unpickled_ids: set[str] = set()  # Those whose current registration comes from a pickle.


class GameId(str):
    """The id of a registered game. Unpickling it registers the game, so that a worker process can use it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_game_id, (str(self), ClassReference(GAMES[self].game_class))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def register_game(name: str, game_class: type[Game]) -> str:
    """Register a game, so that every function that takes an environment ID accepts it.

    That includes `pettingzoo.make`, `gymnasium.make` and `gymnasium.make_vec`. Registering a name again
    replaces its game for the environments that are created afterwards, so a notebook cell can be rerun.
    `Game` has an example.

    Args:
        name: The ID, in Gymnasium's format, such as "Auction-v0" or "lab/Auction-v0".
        game_class: A subclass of `Game`.

    Returns:
        The ID, which is a string that equals `name`. Unpickling it registers the game, so a worker process
        can use it. A plain string with the same text does not have that effect.

    Raises:
        TypeError: If `game_class` is not a subclass of `Game` that defines `observe` and `step`.
        ValueError: If `name` is malformed, belongs to another environment or starts with "compete_env/".
        GameError: If a parameter of the constructor, other than `n_agents`, has the name of a setting of the
            markets, such as `cost`, or of a parameter of `payoffs` or `train_policy`, such as `steps`. Also
            if `default_settings` has `split`.
    """
    if not (isinstance(game_class, type) and issubclass(game_class, Game)):
        raise TypeError(f"game_class must be a subclass of Game, not an instance, got {game_class!r}")
    if inspect.isabstract(game_class):
        raise TypeError(
            f"{game_class.__name__} must define {' and '.join(sorted(game_class.__abstractmethods__))}"
        )
    # PettingZoo would register a name that ends in "_v0" under another id.
    if not (isinstance(name, str) and _GAME_NAME_PATTERN.fullmatch(name)) or re.search(r"_v\d+$", name):
        raise ValueError(f"name must have the form 'Name-v0' or 'namespace/Name-v0', got {name!r}")
    name = str(name)
    registries: list[dict[str, Any]] = [
        gymnasium.registry,
        pettingzoo.parallel_registry,
        pettingzoo.aec_registry,
    ]
    is_foreign = name not in GAMES and any(name in registry for registry in registries)
    if is_foreign or name.startswith("compete_env/"):
        raise ValueError(
            f"name={name!r} belongs to another environment or to the namespace of the built-in ones: "
            "choose another name"
        )
    factory = GameFactory(name, game_class)
    for registry in registries:
        registry.pop(name, None)
    _register_with_libraries(GameId(name))
    GAMES[name] = factory
    _unpickled_ids.discard(name)
    return GameId(name)


def _restore_game_id(name: str, reference: ClassReference) -> GameId:
    """Register the class in `reference` as `name`, unless this process has itself registered that name."""
    if name not in GAMES or name in _unpickled_ids:
        register_game(name, reference.cls)
        _unpickled_ids.add(name)
    return GameId(name)


def sb3_env(
    id: str,
    num_envs: int = 64,
    *,
    rivals: Any = None,
    self_play: bool = False,
    n_threads: int = 1,
    **settings: Any,
) -> Any:
    """Create many markets as a Stable-Baselines3 `VecEnv`. This requires the `rl` extra.

    The model controls seat 0 of each market, or with `self_play` every seat. A model's `seed` argument also
    seeds the markets, so training is reproducible.

    Args:
        id: An environment ID, such as "compete_env/Strategy-v0", or the result of `register_game`.
        num_envs: The number of markets.
        rivals: The players of the other seats, as for `vector_env`, except that None selects the
            environment's default rival.
        self_play: Whether the model controls every seat, each as a separate environment.
        n_threads: The maximum number of threads that step the markets, as for `vector_env`.
        **settings: The arguments of the environment, such as those of `strategy_env`.

    Returns:
        An `SB3VecEnv` with an environment for each seat that the model controls.

    Raises:
        ModuleNotFoundError: If Stable-Baselines3 is not installed.
        ValueError: If both `rivals` and `self_play` are set, or `vector_env` would reject an argument.
    """
    import_optional("stable_baselines3", "rl")
    from compete_env.envs.sb3 import SB3VecEnv

    if not self_play:
        return SB3VecEnv(MarketVector.from_rivals(id, num_envs, rivals, n_threads, settings))
    if rivals is not None:
        raise ValueError(f"rivals must be None when self_play=True, got rivals={rivals!r}")
    return SB3VecEnv(MarketVector(create_game(id, settings), num_envs, [], n_threads))


def make_torchrl_env(id: str, num_envs: int, *, device: Any = "cpu", **settings: Any) -> Any:
    """Create many markets as one batched TorchRL environment. This requires the `torchrl` extra.

    The seats that the caller controls form the group "agents". A tensordict has these entries.

    - `("agents", "observation")`, of shape (markets, seats, size). After an episode's last step, "next" has
      the final observation.
    - `("agents", "action")`, of shape (markets, seats, ...). It has the values of a `Box`, or the indices of
      a `Discrete` or `MultiDiscrete` space, which are never one-hot.
    - `("agents", "action_mask")`, of shape (markets, seats, actions), with the components of a
      `MultiDiscrete` space concatenated. It is absent for a `Box`.
    - `("agents", "reward")`, of shape (markets, seats, 1) and dtype float32.
    - `"state"`, of shape (markets, size), which is the global state for a central critic.
    - `"done"`, `"terminated"` and `"truncated"`, of shape (markets, 1). All seats share them, and TorchRL's
      `MultiAgentGAE` broadcasts them to the seats.

    `set_seed(s)` applies to the next `reset`, and gives the episodes of `vector_env` after `reset(seed=s)`.
    All markets step and reset together, so a "_reset" or "_step" mask that selects only some of them raises a
    `ValueError`.

    Args:
        id: An environment ID, such as "compete_env/Pricing-v0", or the result of `register_game`.
        num_envs: The number of markets, which is the batch size.
        device: The device of the tensors. The markets always step on the CPU.
        **settings: The arguments of `vector_env`, including `rivals` and `n_threads`.

    Returns:
        A `TorchRLEnv`, which is a TorchRL `EnvBase`.

    Raises:
        ModuleNotFoundError: If TorchRL is not installed.
        ValueError: If `vector_env` rejects an argument.
    """
    import_optional("torchrl", "torchrl")
    from compete_env.envs.torchrl import TorchRLEnv

    return TorchRLEnv(vector_env(id, num_envs, **settings), device)


def _create_parallel_env(id: str, /, render_mode: str | None = None, **settings: Any) -> MarketEnv:
    """Create the game `id` from `settings`, with PettingZoo's parallel API."""
    return MarketEnv(GAMES[id](**settings), render_mode)


def _create_aec_env(id: str, /, **settings: Any) -> MarketAECEnv:
    """Create the game `id` from `settings`, with PettingZoo's AEC API."""
    env = _create_parallel_env(id, **settings)
    return GuardedAECEnv(env) if get_custom_setting_names(env.game) else MarketAECEnv(env)


def register_environments() -> None:
    """Register every built-in game with PettingZoo and Gymnasium."""
    for id in GAMES:
        _register_with_libraries(id)


def _register_with_libraries(id: str) -> None:
    """Register the game `id` with Gymnasium, and with PettingZoo for the parallel and AEC APIs."""
    register_with_gymnasium(str(id), id)
    pettingzoo.register("parallel", str(id), partial(_create_parallel_env, id))
    pettingzoo.register("aec", str(id), partial(_create_aec_env, id))


def register_with_gymnasium(
    id: str, game: str, reward_threshold: float | None = None, **settings: Any
) -> None:
    """Register seat 0 of a game for `gymnasium.make` and `gymnasium.make_vec`.

    Args:
        id: The Gymnasium id to register.
        game: The game's environment id.
        reward_threshold: The episode return at which the task counts as solved.
        **settings: The default arguments of the environment.
    """
    gymnasium.register(
        id,
        entry_point="compete_env.envs.gymnasium:GymnasiumEnv",
        vector_entry_point="compete_env.envs.gymnasium:GymnasiumVectorEnv",
        reward_threshold=reward_threshold,
        kwargs={"game": game, **settings},
        # No default wrappers, since a wrapper would accept assignments to the settings.
        order_enforce=False,
        disable_env_checker=True,
    )
