"""Paired comparison of two policies on a benchmark task."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from compete_env._core.checks import check_int
from compete_env.experiments.benchmark.estimates import estimate_difference, get_verdict
from compete_env.experiments.benchmark.records import BASELINE_KINDS, TRAINED
from compete_env.experiments.benchmark.scoring import load_trained_baseline
from compete_env.experiments.benchmark.suite import get_task
from compete_env.experiments.benchmark.task import EVALUATION_EPISODES, TRAINING_SEEDS, BenchmarkTask


@dataclass(frozen=True)
class Comparison:
    """The difference between two policies' mean returns on the same held-out episodes.

    Attributes:
        task: The task's name.
        episodes: The number of episodes.
        difference: The first policy's mean return minus the second's.
        standard_error: The standard error of the differences by episode. For a trained baseline it also
            includes the spread of the training seeds.
        low: The lower end of the 95% confidence interval of `difference`.
        high: The upper end of that interval.
        verdict: "wins" or "loses" if `difference` exceeds three standard errors in that direction, and
            otherwise "ties".
    """

    task: str
    episodes: int
    difference: float
    standard_error: float
    low: float
    high: float
    verdict: str

    def __str__(self) -> str:
        return (
            f"{self.task}: paired difference {self.difference:+z.2f} "
            f"({self.low:z.2f} to {self.high:z.2f}), {self.verdict}"
        )


def compare_policies(
    first: Any, second: Any, task: str | BenchmarkTask, *, episodes: int = EVALUATION_EPISODES
) -> Comparison:
    """Compare two policies by their differences on the same held-out episodes of a task.

    Args:
        first: A policy as for `score`, or the name of one of the task's `baselines`. The name of a trained
            baseline, such as "PPO", stands for the mean of its five training seeds.
        second: The policy or the baseline whose return is subtracted, in the same form.
        task: An element of `tasks()`, or its name.
        episodes: The number of episodes, from 2 to 4,096.

    Returns:
        The difference between the mean returns, with its paired standard error and a verdict.

    Raises:
        TypeError: If a policy was made for another game.
        ValueError: If `task` or a baseline's name is unknown, `episodes` is out of range, or a policy has
            other spaces than the task.

    Example:
        >>> import compete_env as ce
        >>> ce.benchmark.compare_policies(ce.baselines.Matcher(), "PPO", "pricing", episodes=20).verdict
        'loses'
    """
    task = get_task(task)
    episodes = check_int("episodes", episodes, 2, EVALUATION_EPISODES)
    first_returns, second_returns = (
        np.array([task.play_held_out_episodes(policy, episodes)["returns"] for policy in policies])
        for policies in (_list_policies(first, task), _list_policies(second, task))
    )
    estimate = estimate_difference(first_returns, second_returns)
    return Comparison(task.name, episodes, *estimate, get_verdict(estimate.mean, estimate.standard_error))


def _list_policies(policy: Any, task: BenchmarkTask) -> list[Any]:
    """Return `policy` in a list or, for a baseline's name, that baseline's policy for each training seed."""
    if not isinstance(policy, str):
        return [policy]
    records = task.load_records().select(*BASELINE_KINDS)
    if policy not in records:
        raise ValueError(f"unknown baseline {policy!r} of {task.name}: expected one of {', '.join(records)}")
    if records[policy]["kind"] == TRAINED:
        self_play = records[policy]["settings"].get("self_play", False)
        return [load_trained_baseline(task, seed, self_play=self_play) for seed in TRAINING_SEEDS]
    return [task.load_rules()[policy]]
