"""PPO's hyperparameters, and the defaults that follow from the game and the budget."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from compete_env._core.checks import allow_none, check_count, check_float, check_nonnegative

MAX_ROLLOUT_LENGTH = 256
_MIN_ROLLOUT_SIZE = 1024
_MAX_ROLLOUT_BYTES = 1e9
_TARGET_UPDATES = 40
_MINIBATCH_SIZE = 4096
_MIN_MINIBATCHES, _MAX_MINIBATCHES = 4, 32
_TARGET_GRADIENT_STEPS = 450
_MAX_EPOCHS = 4
_TRUNCATION_DISCOUNT = 0.99


@dataclass(frozen=True, kw_only=True)
class PPOConfig:
    """The hyperparameters of `train_policy`. An argument that is None follows from the game and the budget.

    Args:
        num_envs: The number of parallel markets. The default allows at least 40 updates if the budget does.
            A larger value gives more steps a second, but fewer updates for the same budget.
        epochs: The number of passes over each rollout. By default 1, or up to 4 for a small budget.
        hidden_size: The width of the two hidden layers and of the GRU, which must be a multiple of 16. By
            default it is 32, or 64 if an observation has more than 32 values.
        learning_rate: Adam's initial learning rate, which decays linearly to 0.
        entropy_weight: The initial weight of the entropy bonus, which decays linearly to 0.
        discount: The discount factor, from 0 to 1. With 1 the objective is the episode's return. Below 1, a
            truncated episode is bootstrapped from its final observation. Use 0 if an action affects only its
            own reward. By default it is 1 if the episodes terminate, and otherwise 0.99.
        gae_lambda: The lambda of generalized advantage estimation, from 0 to 1.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If an argument is out of range.

    Example:
        >>> import compete_env as ce
        >>> ce.PPOConfig(hidden_size=64, discount=1).gae_lambda
        0.98
    """

    num_envs: int | None = None
    epochs: int | None = None
    hidden_size: int | None = None
    learning_rate: float = 8e-3
    entropy_weight: float = 0.04
    discount: float | None = None
    gae_lambda: float = 0.98

    def __post_init__(self) -> None:
        check_fraction = partial(check_float, minimum=0, maximum=1)
        allow_none(check_count)("num_envs", self.num_envs)
        allow_none(check_count)("epochs", self.epochs)
        allow_none(check_count)("hidden_size", self.hidden_size)
        check_nonnegative("learning_rate", self.learning_rate)
        check_nonnegative("entropy_weight", self.entropy_weight)
        allow_none(check_fraction)("discount", self.discount)
        check_fraction("gae_lambda", self.gae_lambda)


def validate_config(config: PPOConfig | None) -> PPOConfig:
    """Return `config`, or the default for None. Raise a TypeError for any other type."""
    if not isinstance(config, PPOConfig | None):
        raise TypeError(f"config must be a PPOConfig or None, got {config!r}")
    return config or PPOConfig()


class GameProfile(NamedTuple):
    """What one episode of random play shows of a game."""

    episode_length: int
    terminates: bool
    n_players: int
    bytes_per_step: int
    reward_std: float


class Schedule(NamedTuple):
    """The sizes of a training run, with a `config` whose defaults are filled in."""

    config: Any
    rollout_length: int
    n_minibatches: int
    n_episodes: int  # in each market


def create_schedule(config: PPOConfig, profile: GameProfile, steps: int, network_count: int = 1) -> Schedule:
    """Divide a budget of `steps` into rollouts, and into minibatches for each of `network_count` networks.

    Raises:
        ValueError: If `steps` does not cover one episode in every market.
    """
    rollouts_per_episode = math.ceil(profile.episode_length / MAX_ROLLOUT_LENGTH)
    rollout_length = math.ceil(profile.episode_length / rollouts_per_episode)
    episode_size = profile.episode_length * profile.n_players
    num_envs = config.num_envs
    if num_envs is None:
        max_rows = min(
            math.isqrt(steps) // 4,  # A large budget goes to more updates and to larger ones alike.
            steps // (_TARGET_UPDATES * rollout_length),
            steps // (4 * profile.episode_length),
            int(_MAX_ROLLOUT_BYTES / (rollout_length * profile.bytes_per_step)),
        )
        num_envs = max(max_rows // profile.n_players, math.ceil(_MIN_ROLLOUT_SIZE / episode_size))
    n_episodes = steps // (num_envs * episode_size)
    if n_episodes == 0:
        raise ValueError(
            f"steps={steps:,} is too small for one update: expected at least {num_envs * episode_size:,}, "
            f"which is an episode of {profile.episode_length:,} steps for {profile.n_players} trained "
            f"seat(s) in {num_envs:,} market(s)"
        )
    row_count = num_envs * profile.n_players // network_count
    n_minibatches = min(
        max(row_count * rollout_length // _MINIBATCH_SIZE, _MIN_MINIBATCHES), _MAX_MINIBATCHES
    )
    n_minibatches = min(n_minibatches, row_count)
    gradient_steps = n_episodes * rollouts_per_episode * n_minibatches
    default_discount = 1.0 if profile.terminates else _TRUNCATION_DISCOUNT
    config = replace(
        config,
        num_envs=num_envs,
        epochs=config.epochs or min(math.ceil(_TARGET_GRADIENT_STEPS / gradient_steps), _MAX_EPOCHS),
        discount=default_discount if config.discount is None else config.discount,
    )
    return Schedule(config, rollout_length, n_minibatches, n_episodes)
