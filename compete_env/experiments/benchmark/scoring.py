"""Scoring of a policy on a benchmark task, and access to the baselines."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from compete_env._core.checks import check_bool, check_int
from compete_env.experiments.benchmark.estimates import estimate_difference
from compete_env.experiments.benchmark.multi_agent_task import MultiAgentTask
from compete_env.experiments.benchmark.records import BASELINE_KINDS, load_records
from compete_env.experiments.benchmark.suite import get_task
from compete_env.experiments.benchmark.task import (
    EVALUATION_EPISODES,
    TRAINING_SEEDS,
    BenchmarkTask,
    format_run_name,
)

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Score:
    """A policy's mean return on held-out episodes.

    The interval covers the sampling of episodes from the held-out rows. It does not cover the randomness of
    the policy's training.

    Attributes:
        task: The task's name.
        episodes: The number of episodes.
        mean: The mean return.
        error: The standard error of `mean`.
        low: The lower end of the 95% confidence interval of `mean`.
        high: The upper end of that interval.
        scaled: `mean`, normalized so that the best blind baseline scores 0 and the best baseline scores 1.
        scaled_low: `low`, normalized in the same way.
        scaled_high: `high`, normalized in the same way.
        user_surplus: The users' mean surplus.
        served: The fraction of users who were served.
        episode_returns: The return of each episode. All policies have the same episodes, in the same order.
    """

    task: str
    episodes: int
    mean: float
    error: float
    low: float
    high: float
    scaled: float
    scaled_low: float
    scaled_high: float
    user_surplus: float
    served: float
    episode_returns: np.ndarray = field(repr=False, compare=False)

    def __str__(self) -> str:
        return (
            f"{self.task}: return {self.mean:.2f} ({self.low:.2f} to {self.high:.2f}), "
            f"scaled {self.scaled:z.2f} ({self.scaled_low:z.2f} to {self.scaled_high:z.2f})"
        )


def score(policy: Any, task: str | BenchmarkTask, *, episodes: int = EVALUATION_EPISODES) -> Score:
    """Evaluate a policy on the held-out episodes of a task.

    Every policy plays the same episodes. No seed generates them, and no training market contains their users.

    Args:
        policy: A policy as for `play`. A prediction or recommendation task also takes an agent. A
            `MultiAgentTask` also takes a policy for each seat, in a list or a dict by "agent_0", "agent_1"
            and so on, and averages the seats' returns.
        task: An element of `tasks()`, or its name.
        episodes: The number of episodes, from 2 to 4,096. Fewer episodes widen the confidence interval.

    Returns:
        The raw and normalized scores.

    Raises:
        TypeError: If `policy` was made for another game.
        ValueError: If `task` is unknown or modified, `episodes` is out of range, or `policy` has other spaces
            than the task.

    Example:
        >>> import compete_env as ce
        >>> result = ce.benchmark.score(ce.baselines.TwoPrices(), "pricing", episodes=100)
        >>> result.episode_returns.shape
        (100,)
    """
    task = get_task(task)
    episodes = check_int("episodes", episodes, 2, EVALUATION_EPISODES)
    if isinstance(policy, str):
        raise TypeError(
            f"policy must not be a name, got {policy!r}: rules and load_trained_baseline return the baselines"
        )
    statistics = task.play_held_out_episodes(policy, episodes)
    estimate = estimate_difference(statistics["returns"][None])
    records = task.load_records()
    return Score(
        task=task.name,
        episodes=episodes,
        mean=estimate.mean,
        error=estimate.standard_error,
        low=estimate.low,
        high=estimate.high,
        scaled=records.scale_return(estimate.mean),
        scaled_low=records.scale_return(estimate.low),
        scaled_high=records.scale_return(estimate.high),
        user_surplus=float(statistics["user_surplus"].mean()),
        served=float(statistics["served"].mean()),
        episode_returns=statistics["returns"],
    )


def rules(task: str | BenchmarkTask) -> dict[str, Any]:
    """Return a task's rule-based baselines, with their tuned parameters.

    Args:
        task: An element of `tasks()`, or its name.

    Returns:
        The policies or agents by name. If the task's seats differ, each is a list with one for each seat.

    Raises:
        ValueError: If `task` is unknown or modified.
    """
    return get_task(task).load_rules()


def load_trained_baseline(task: str | BenchmarkTask, seed: int = 0, *, self_play: bool = False) -> Any:
    """Load the shipped weights of a task's trained baseline. This does not need torch.

    Args:
        task: An element of `tasks()`, or its name.
        seed: The training seed, from 0 to 4.
        self_play: Whether to load the baseline "IPPO" of a `MultiAgentTask`, whose seats were trained against
            each other. The default baseline was trained against scripted rivals.

    Returns:
        A `TrainedPolicy`, with its learning curve in `history`. If the task trains its seats separately, it
        is a list with one for each seat.

    Raises:
        ValueError: If `task` is unknown or modified, `seed` is out of range, or `self_play` is True for a
            task with one learning seat.

    Example:
        >>> import compete_env as ce
        >>> ce.benchmark.load_trained_baseline("pricing", seed=3)
        TrainedPolicy('compete_env/Pricing-v0', recurrent=False, deterministic=True)
    """
    task = get_task(task)
    if check_bool("self_play", self_play) and not isinstance(task, MultiAgentTask):
        raise ValueError(f"self_play must be False for {task.name!r}, in which only seat 0 learns, got True")
    return task.load_policy(format_run_name(check_int("seed", seed, 0, TRAINING_SEEDS[-1]), self_play))


def baselines() -> pd.DataFrame:
    """Return the recorded held-out scores of all baselines.

    Returns:
        A frame with a row for each `task` and `baseline`. It has the baseline's `kind` ("blind", "no memory",
        "memory" or "trained"), its tuned parameters or hyperparameters in `settings`, its `mean` return and
        the standard `error` of that mean. A trained baseline also has the mean return of each training seed
        in `seeds`, and in `paired_errors` the standard error of its difference from each rule.
    """
    import pandas as pd

    return pd.DataFrame([record for record in load_records() if record["kind"] in BASELINE_KINDS])
