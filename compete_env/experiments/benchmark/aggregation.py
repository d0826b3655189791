"""The interquartile mean of normalized scores across tasks, with a stratified bootstrap interval."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from compete_env._core.checks import check_int
from compete_env.experiments.benchmark.scoring import Score
from compete_env.experiments.benchmark.suite import get_task

_BOOTSTRAP_RESAMPLES = 10_000


@dataclass(frozen=True)
class AggregateScore:
    """The interquartile mean of the normalized scores of all runs on several tasks.

    Attributes:
        task_count: The number of tasks.
        seed_count: The number of runs on each task.
        interquartile_mean: The mean of the middle half of the runs' scores, on the scale of `Score.scaled`.
        low: The lower end of its 95% confidence interval.
        high: The upper end of that interval.
    """

    task_count: int
    seed_count: int
    interquartile_mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return (
            f"interquartile mean {self.interquartile_mean:z.3f} ({self.low:z.3f} to {self.high:z.3f}) "
            f"over {self.task_count} tasks and {self.seed_count} seeds"
        )


def aggregate_scores(returns: Mapping[str, Any], *, seed: int = 0) -> AggregateScore:
    """Summarize runs on several tasks by the interquartile mean of their normalized scores.

    The interval is a percentile bootstrap that resamples the runs within each task. It covers the randomness
    of training, and treats the tasks and the held-out episodes as fixed.

    Args:
        returns: The runs by task name, as a dict or as a frame with a column for each task. A task's
            runs are a list, or a dict by seed, of a `Score` or its `mean`. Every task needs the same number
            of runs, one for each training seed, and at least two.
        seed: The seed of the bootstrap.

    Returns:
        The interquartile mean and its interval.

    Raises:
        TypeError: If `returns` is not a dict or a frame.
        ValueError: If a task is unknown, a run is not a finite number or a `Score` of its task, or the
            numbers of runs differ or are below two.

    Example:
        >>> import compete_env as ce
        >>> runs = {"entry": [11.9, 12.4, 12.6], "pricing": [60.5, 62.0, 63.1]}
        >>> result = ce.benchmark.aggregate_scores(runs)
        >>> result.low < result.interquartile_mean < result.high
        True
    """
    if not hasattr(returns, "items"):
        raise TypeError(f"returns must be a dict or a frame with the runs of each task, got {returns!r}")
    scaled_scores = {name: _scale_runs(name, runs) for name, runs in returns.items()}
    run_counts = {name: len(scores) for name, scores in scaled_scores.items()}
    if len(set(run_counts.values())) != 1 or min(run_counts.values()) < 2:
        raise ValueError(
            f"returns must have the same number of runs for every task, and at least 2, got {run_counts}"
        )
    return aggregate_scaled_scores(np.array(list(scaled_scores.values())), check_int("seed", seed))


def aggregate_scaled_scores(scaled_scores: np.ndarray, seed: int = 0) -> AggregateScore:
    """Return the `AggregateScore` of `scaled_scores`, which is by task and training seed."""
    from scipy import stats

    def compute_interquartile_mean(*task_scores: np.ndarray, axis: int = -1) -> np.ndarray:
        return stats.trim_mean(np.concatenate(task_scores, axis), 0.25, axis)

    # SciPy resamples each task's array separately, which stratifies the bootstrap.
    low, high = stats.bootstrap(
        tuple(scaled_scores),
        compute_interquartile_mean,
        n_resamples=_BOOTSTRAP_RESAMPLES,
        method="percentile",
        rng=seed,
    ).confidence_interval
    interquartile_mean = float(compute_interquartile_mean(*scaled_scores))
    task_count, seed_count = scaled_scores.shape
    return AggregateScore(task_count, seed_count, interquartile_mean, float(low), float(high))


def _scale_runs(name: str, runs: Any) -> np.ndarray:
    """Return the normalized score of each of `runs` on the task `name`."""
    task = get_task(name)
    runs = list(runs.values()) if isinstance(runs, Mapping) else runs
    message = f"returns[{task.name!r}] must list finite mean returns, or scores of that task, got {runs!r}"
    try:
        means = [run.mean if isinstance(run, Score) and run.task == task.name else run for run in runs]
        mean_returns = np.array(means, np.float64)
    except (TypeError, ValueError):
        raise ValueError(message) from None
    if mean_returns.ndim != 1 or not np.isfinite(mean_returns).all():
        raise ValueError(message)
    return task.load_records().scale_return(mean_returns)
