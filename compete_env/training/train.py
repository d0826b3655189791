"""The training loop."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from compete_env._core.checks import check_bool, check_count, check_memory
from compete_env._core.progress import show_progress
from compete_env.agents.adapters.torch_modules import import_torch, resolve_device
from compete_env.envs.games import GAMES
from compete_env.envs.vector import MarketVector, vector_env
from compete_env.market.streams import resolve_seed
from compete_env.training.config import (
    MAX_ROLLOUT_LENGTH,
    GameProfile,
    PPOConfig,
    create_schedule,
    validate_config,
)
from compete_env.training.distributions import create_distribution
from compete_env.training.network import Network, Parameters, initialize_parameters
from compete_env.training.policy import TrainedPolicy
from compete_env.training.rollouts import RolloutCollector, combine_networks

_PROFILE_MARKETS = 8
_MIN_OBSERVATION_STD = 0.1
_MIN_MARKETS_PER_THREAD = 512


def train_policy(
    id: str,
    *,
    steps: int,
    seed: int | None,
    rivals: Any = None,
    recurrent: bool = False,
    device: Any = "cpu",
    config: PPOConfig | None = None,
    progress: bool = True,
    **settings: Any,
) -> TrainedPolicy:
    """Train a policy by PPO on the training users of an environment. This requires torch.

    The action space may be `Discrete`, `MultiDiscrete` or `Box`, and action masks apply in training and in
    play. All trained seats share one network, which does not receive a seat's index.

    A run repeats exactly for a seed on the same machine and device with the same number of torch threads.
    It does not use the global generators of torch and NumPy. It uses up to `torch.get_num_threads()` threads,
    and steps the markets on one thread for each 512 of them.

    Args:
        id: The ID of a built-in or registered environment.
        steps: The budget, in actions of the trained seats. It is rounded down to whole episodes.
        seed: The seed of the initial weights, the episodes and the actions, or None for a new one.
        rivals: The players of the other seats, as for `vector_env`. With None, one network plays every seat.
            A list of the other seats' players, or one player for all of them, trains seat 0. A list for all
            seats trains those with None.
        recurrent: Whether the network has a GRU, whose state is reset in each episode.
        device: The torch device of the gradient steps. The markets and the acting network run on the CPU.
        config: The hyperparameters. By default `PPOConfig()`.
        progress: Whether to show a progress bar on a terminal or in a notebook.
        **settings: The arguments of the PettingZoo environment with this ID.

    Returns:
        The policy, with the learning curve in `history`. It takes its most probable action if it was trained
        in one seat. After self-play it samples, because an equilibrium may be mixed.

    Raises:
        TypeError: If `config` is not a `PPOConfig`, or `settings` has a hyperparameter or `n_threads`.
        ValueError: If `steps` is too small for one update, `settings` selects the held-out users, torch
            cannot use `device`, or training diverges.

    Example:
        >>> import compete_env as ce
        >>> rival = ce.baselines.Matcher()
        >>> policy = ce.train_policy("compete_env/Pricing-v0", steps=1200, seed=0, rivals=rival)
        >>> policy.history.steps.tolist()
        [1200]
    """
    _check_settings(id, settings)
    create_vector = partial(vector_env, id, rivals=rivals, **settings)
    (policy,) = train_in_vectors(create_vector, steps, seed, recurrent, device, config, progress)
    return policy


def train_seat_policies(
    id: str,
    *,
    steps: int,
    seed: int | None,
    rivals: Any = None,
    recurrent: bool = False,
    device: Any = "cpu",
    config: PPOConfig | None = None,
    progress: bool = True,
    **settings: Any,
) -> list[TrainedPolicy]:
    """Train a separate network for each seat, simultaneously, by independent PPO. This requires torch.

    Each network maximizes its own seat's return, so seats with different costs or data learn different
    policies. `train_policy` instead trains one network for all seats, which cannot tell them apart.

    Args:
        id: The environment ID.
        steps: The budget, in actions of all trained seats together. It is rounded down to whole episodes.
        seed: The seed of the initial weights, the episodes and the actions, or None for a new one.
        rivals: With None, every seat learns. A list for all seats trains those with None.
        recurrent: Whether each network has a GRU, which is reset in each episode.
        device: The torch device of the gradient steps. The markets run on the CPU.
        config: The hyperparameters of every seat. By default `PPOConfig()`.
        progress: Whether to show a progress bar on a terminal or in a notebook.
        **settings: Arguments of the PettingZoo environment.

    Returns:
        A policy for each trained seat, in seat order, with that seat's learning curve in `history`. If there
        are several, they sample their actions, because an equilibrium may be mixed.

    Raises:
        TypeError: If `config` is not a `PPOConfig`, or `settings` has a hyperparameter or `n_threads`.
        ValueError: If `steps` is too small for one update, `settings` selects the held-out users, torch
            cannot use `device`, or training diverges.

    Example:
        >>> import compete_env as ce
        >>> env_id, costs = "compete_env/Pricing-v0", ce.PerAgent([0, 0.3])
        >>> len(ce.train_seat_policies(env_id, steps=2_000, seed=0, cost=costs, max_cycles=20))
        2
    """
    _check_settings(id, settings)
    create_vector = partial(vector_env, id, rivals=rivals, **settings)
    return train_in_vectors(create_vector, steps, seed, recurrent, device, config, progress, is_shared=False)


def train_in_vectors(
    create_vector: Callable[..., MarketVector],
    steps: int,
    seed: int | None,
    recurrent: bool,
    device: Any,
    config: PPOConfig | None,
    progress: bool,
    is_shared: bool = True,
) -> list[TrainedPolicy]:
    """Train one network if `is_shared`, and otherwise one for each player, and return their policies.

    `create_vector` takes `num_envs` and `n_threads`. The other arguments are those of `train_policy`.
    """
    import pandas as pd

    torch = import_torch()
    from compete_env.training.ppo import PPOLearner

    steps = check_count("steps", steps)
    recurrent = check_bool("recurrent", recurrent)
    device = resolve_device(device)
    config = validate_config(config)
    rng = np.random.default_rng(resolve_seed(seed))
    profile_envs = create_vector(num_envs=_PROFILE_MARKETS)
    network_count = 1 if is_shared else profile_envs.n_players
    # Each network gets the statistics of all seats, since its own seat's change as the others learn.
    profiles = [_profile_game(profile_envs, config.hidden_size, recurrent, rng) for _ in range(network_count)]
    network_parameters = [parameters for parameters, _ in profiles]
    profile = profiles[0][1]
    schedule = create_schedule(config, profile, steps, network_count)
    num_envs = schedule.config.num_envs
    rollout_size = num_envs * profile.n_players * schedule.rollout_length
    check_memory(f"a rollout with num_envs={num_envs:,}", rollout_size * profile.bytes_per_step)

    n_threads = max(min(torch.get_num_threads(), num_envs // _MIN_MARKETS_PER_THREAD), 1)
    envs = create_vector(num_envs=num_envs, n_threads=n_threads)
    distribution = create_distribution(envs.single_action_space)
    total_steps = schedule.n_episodes * num_envs * profile.n_players * profile.episode_length
    completed_steps = 0
    episode_returns = np.zeros((num_envs, profile.n_players))
    histories: list[list[dict[str, Any]]] = [[] for _ in range(network_count)]
    with (
        closing(RolloutCollector(envs, schedule.rollout_length, rng, n_threads)) as collector,
        show_progress("Training", progress) as report_progress,
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        learners = [
            PPOLearner(parameters, distribution, profile, schedule, device)
            for parameters in network_parameters
        ]
        while completed_steps < total_steps or not histories[0]:  # A game may vary its episode length.
            rollout = collector.collect_rollout(combine_networks(network_parameters))
            decay = max(1 - completed_steps / total_steps, 0)
            completed_steps += rollout.rewards.size
            episode_returns += rollout.rewards.sum(0).reshape(episode_returns.shape)
            for index, learner in enumerate(learners):
                rows = slice(index, None, network_count)
                learner.update_network(rollout.select_rows(rows), decay, rng)
                network_parameters[index] = learner.network.export_parameters()
                _check_finite_weights(network_parameters[index], completed_steps, config)
                if rollout.statistics is not None:
                    summary = _summarize_episodes(
                        completed_steps, episode_returns[:, rows], rollout.statistics
                    )
                    histories[index].append(summary)
            if rollout.statistics is not None:
                episode_returns[:] = 0
            report_progress(completed_steps, total_steps)
    return [
        TrainedPolicy(
            supported_env_id=str(envs.game.id),
            observation_space=envs.single_observation_space,
            action_space=envs.single_action_space,
            parameters=parameters,
            deterministic=profile.n_players == 1,
            history=pd.DataFrame(history),
        )
        for parameters, history in zip(network_parameters, histories)
    ]


def _check_finite_weights(parameters: Parameters, completed_steps: int, config: PPOConfig) -> None:
    """Raise a ValueError if any of `parameters` is not finite."""
    if not all(np.isfinite(values).all() for values in parameters.values()):
        raise ValueError(
            f"training diverged to non-finite weights after {completed_steps:,} steps: check that "
            f"the observations and rewards are finite, or lower learning_rate={config.learning_rate}"
        )


def _check_settings(id: str, settings: dict[str, Any]) -> None:
    """Raise if `settings` selects the held-out users, or has an argument that training sets itself."""
    if settings.get("split") == "test":
        raise ValueError(
            "split must be 'train', got split='test': a policy that is trained on the held-out users "
            "cannot be evaluated on them"
        )
    remedies = {field.name: f"pass config=PPOConfig({field.name}=...)" for field in fields(PPOConfig)}
    remedies["n_threads"] = "call torch.set_num_threads"
    game_setting_names = getattr(GAMES.get(id), "game_setting_names", ())
    for name in settings.keys() & remedies.keys() - set(game_setting_names):
        raise TypeError(f"train_policy does not accept {name}={settings[name]!r}: {remedies[name]}")


def _profile_game(
    envs: MarketVector, hidden_size: int | None, recurrent: bool, rng: np.random.Generator
) -> tuple[Parameters, GameProfile]:
    """Play one episode at random, and return initial parameters that standardize its observations."""
    distribution = create_distribution(envs.single_action_space)
    hidden_size = hidden_size or (32 if envs.layout.size <= 32 else 64)
    parameters = initialize_parameters(envs.layout.size, distribution.n_outputs, hidden_size, recurrent, rng)
    network = Network.from_parameters(parameters)
    collector = RolloutCollector(envs, MAX_ROLLOUT_LENGTH, rng, n_threads=1)
    lengths, observation_moments, reward_moments = [], [], []
    while True:
        rollout = collector.collect_rollout(network)
        lengths.append(len(rollout.rewards))
        observation_moments.append(_compute_moments(rollout.observations))
        reward_moments.append(_compute_moments(rollout.rewards))
        if rollout.statistics is not None:
            break
    observation_mean, observation_std = _pool_moments(observation_moments, lengths)
    parameters["observation_mean"][:] = observation_mean
    # A value that random play hardly changes may vary much more under a trained policy.
    space = envs.single_observation_space
    scales = np.where(space.high > space.low, np.minimum(space.high.astype(float) - space.low, 1), 1)
    parameters["observation_std"][:] = np.maximum(observation_std, _MIN_OBSERVATION_STD * scales)
    profile = GameProfile(
        episode_length=sum(lengths),
        terminates=rollout.is_terminal,
        n_players=envs.n_players,
        bytes_per_step=4 * (envs.layout.size + distribution.width + 4) + distribution.n_outputs,
        reward_std=float(_pool_moments(reward_moments, lengths)[1]) or 1.0,
    )
    return parameters, profile


def _compute_moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance of `values` over its steps and rows."""
    return values.mean((0, 1), np.float64), values.var((0, 1), np.float64)


def _pool_moments(moments: list[Any], lengths: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the overall mean and standard deviation of rollouts with these `moments` and `lengths`."""
    means, variances = map(np.array, zip(*moments))
    mean = np.average(means, 0, lengths)
    return mean, np.sqrt(np.average(variances + (means - mean) ** 2, 0, lengths))


def _summarize_episodes(steps: int, returns: np.ndarray, statistics: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return a row of `history` for a batch of episodes, with `returns` by market and player."""
    market_returns = returns.mean(1)
    n_markets = len(market_returns)
    return {
        "steps": steps,
        "mean_return": market_returns.mean(),
        "return_std": market_returns.std(),
        "episodes": n_markets,
        "user_surplus": statistics["user_surplus"].mean(),
        "served": statistics["served"].mean(),
    }
