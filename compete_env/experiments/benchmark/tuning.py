"""Tuning of a policy family's parameters, by the cross-entropy method with an annealed step size."""

from collections.abc import Callable
from typing import Any

import numpy as np

from compete_env.experiments.benchmark.families import Family
from compete_env.market.streams import derive_episode_keys

_INITIAL_STD, _FINAL_STD = 0.25, 0.03  # In the unit hypercube of the parameters' ranges.
_SELECTION_EPISODES = 2048


def tune_policy(
    family: Family, compute_returns: Callable[[Any, np.ndarray], np.ndarray], effort: float = 1
) -> dict[str, float]:
    """Search for the parameters of `family` that maximize the mean return. The search is deterministic.

    Args:
        family: The policy family and its parameter ranges.
        compute_returns: Returns the return of a policy in the episode of each key, on training users.
        effort: A multiplier for the number of generations.

    Returns:
        Keyword arguments for `family.create_policy`.
    """
    if not family.ranges:
        return {}
    rng = np.random.default_rng(0)
    low, high = np.transpose(list(family.ranges.values()))
    n_parameters = len(family.ranges)
    if family.is_vectorized:  # A generation fills one batch of `play_episodes`.
        population_size, n_episodes, n_generations = 128, 8, 16 * n_parameters
    else:
        population_size, n_episodes, n_generations = 8 + 4 * n_parameters, 128, 2 + 2 * n_parameters
    n_generations = max(int(effort * family.effort * n_generations), 1)

    def decode_points(points: np.ndarray) -> dict[str, Any]:
        """Map one point, or an array of points, from the unit hypercube to parameter values."""
        values = (low + points * (high - low)).round(3).T
        return dict(zip(family.ranges, values if points.ndim > 1 else values.tolist()))

    def rank_points(points: np.ndarray, n_episodes: int, is_batched: bool) -> np.ndarray:
        """Sort `points` by descending mean return on common episodes, which each call samples again."""
        keys = derive_episode_keys(int(rng.integers(2**48)), n_episodes)
        if is_batched:
            policy = family.create_policy(**decode_points(points.repeat(n_episodes, 0)))
            returns = compute_returns(policy, np.tile(keys, len(points))).reshape(len(points), -1)
        else:
            policies = [family.create_policy(**decode_points(point)) for point in points]
            returns = np.array([compute_returns(policy, keys) for policy in policies])
        return points[np.argsort(-returns.mean(1), kind="stable")]

    points = rng.random((population_size, n_parameters))
    means = []
    for std in np.geomspace(_INITIAL_STD, _FINAL_STD, n_generations):
        elites = rank_points(points, n_episodes, family.is_vectorized)[: population_size // 4]
        means.append(elites.mean(0))
        noise = rng.normal(0, std, (population_size // 2, n_parameters))
        points = np.clip(means[-1] + np.concatenate([noise, -noise]), 0, 1)
    # Averaging removes noise from a smooth objective, and the best point is safer on a stepped one.
    candidates = np.array([np.mean(means[-n_generations // 5 :], 0), elites[0]])
    n_selection_episodes = max(int(min(effort, 1) * _SELECTION_EPISODES), 2)
    return decode_points(rank_points(candidates, n_selection_episodes, is_batched=False)[0])
