"""Cross-play and exploitability on the tasks in which every seat learns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from compete_env._core.checks import check_int
from compete_env.experiments.benchmark.estimates import estimate_difference
from compete_env.experiments.benchmark.multi_agent_parts import (
    CROSS_PLAY_EPISODES,
    RESPONSE_STEPS,
    play_cross_play_episodes,
    split_cross_play_returns,
)
from compete_env.experiments.benchmark.multi_agent_task import MultiAgentTask
from compete_env.experiments.benchmark.suite import get_task, tasks
from compete_env.experiments.benchmark.task import EVALUATION_EPISODES, BenchmarkTask
from compete_env.training import exploitability

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class CrossPlay:
    """The mean returns of training runs whose seats play with each other, on held-out users.

    Attributes:
        task: The task's name.
        episodes: The number of episodes of each combination of runs.
        self_play: A seat's mean return if the other seats are from the same run.
        cross_play: A seat's mean return if the other seats are from one other run.
        difference: `cross_play` minus `self_play`. It is negative if the runs rely on their own conventions.
        standard_error: The standard error of `difference`, over the paired episodes and the runs.
        matrix: A frame by `run` and `rival_run`. A cell is the return of the run's policy, averaged over the
            seats, if all other seats are from the rival run.
    """

    task: str
    episodes: int
    self_play: float
    cross_play: float
    difference: float
    standard_error: float
    matrix: pd.DataFrame = field(repr=False, compare=False)

    def __str__(self) -> str:
        return (
            f"{self.task}: self-play {self.self_play:z.2f}, cross-play {self.cross_play:z.2f}, "
            f"difference {self.difference:+z.2f} ±{self.standard_error:.2f}"
        )


def evaluate_cross_play(
    runs: Iterable[Any], task: str | BenchmarkTask, *, episodes: int = CROSS_PLAY_EPISODES
) -> CrossPlay:
    """Play the policies of independent training runs against each other, on a task's held-out episodes.

    Args:
        runs: The results of at least two training seeds. Each is a list with a policy for each seat or, if
            the task's seats are alike, one policy for all seats.
        task: A `MultiAgentTask` from `tasks()`, or its name.
        episodes: The number of episodes of each combination of runs, from 2 to 4,096.

    Returns:
        The mean returns in self-play and in cross-play, and for each pair of runs.

    Raises:
        TypeError: If `runs` or a run is not a list, or a policy was made for another game.
        ValueError: If `task` is unknown, modified or has one learning seat, there are fewer than two runs, a
            run does not fill the seats, or `episodes` is out of range.

    Example:
        >>> import compete_env as ce
        >>> runs = [ce.benchmark.load_trained_baseline("entrant", seed) for seed in range(2)]
        >>> ce.benchmark.evaluate_cross_play(runs, "entrant", episodes=20).matrix.shape
        (2, 2)
    """
    import pandas as pd

    task = _get_multi_agent_task(task)
    episodes = check_int("episodes", episodes, 2, EVALUATION_EPISODES)
    if isinstance(runs, str | Mapping) or not isinstance(runs, Iterable):
        raise TypeError(f"runs must be a list with the policies of each training run, got {runs!r}")
    runs = list(runs)
    if len(runs) < 2:
        raise ValueError(f"runs must have the policies of at least 2 training runs, got {len(runs)}")
    # Otherwise the seats of one run would pass for several runs.
    if len(task.list_distinct_seats()) > 1 and not all(isinstance(run, Iterable) for run in runs):
        raise TypeError(
            f"the seats of {task.name} differ, so each element of runs must be a list with a policy for each "
            f"seat, got {runs!r}"
        )
    returns = play_cross_play_episodes(task, runs, episodes)
    self_play_returns, cross_play_returns = split_cross_play_returns(returns)
    estimate = estimate_difference(cross_play_returns - self_play_returns)
    return CrossPlay(
        task=task.name,
        episodes=episodes,
        self_play=float(self_play_returns.mean()),
        cross_play=float(cross_play_returns.mean()),
        difference=estimate.mean,
        standard_error=estimate.standard_error,
        matrix=pd.DataFrame(returns.mean(-1)).rename_axis(index="run", columns="rival_run"),
    )


def estimate_exploitability(
    policies: Any,
    task: str | BenchmarkTask,
    *,
    steps: int = RESPONSE_STEPS,
    seed: int | None = 0,
    episodes: int = EVALUATION_EPISODES,
    progress: bool = True,
) -> pd.DataFrame:
    """Estimate a lower bound on each seat's gain from deviating from `policies`. This requires torch.

    This is `compete_env.estimate_exploitability` with the task's settings and its baseline's hyperparameters.
    The defaults are those of the recorded results. A larger budget may find a larger gain, so compare only
    estimates with the same `steps`.

    Args:
        policies: A list with a policy for each seat, or one policy for all seats.
        task: A `MultiAgentTask` from `tasks()`, or its name.
        steps: The training budget of each seat's response.
        seed: The seed of the responses' training, or None for a new one.
        episodes: The number of held-out episodes, from 2 to 4,096.
        progress: Whether to show a progress bar on a terminal or in a notebook.

    Returns:
        A frame by `seat`, with the columns `value`, `best_response_value`, `gain` and `standard_error`. The
        sum of the gains is a lower bound on NashConv.

    Raises:
        TypeError: If a policy was made for another game.
        ValueError: If `task` is unknown, modified or has one learning seat, `policies` does not fill the
            seats, `steps` is too small for one update, or `episodes` is out of range.
    """
    task = _get_multi_agent_task(task)
    return exploitability.estimate_exploitability(
        task.id,
        policies,
        steps=steps,
        seed=seed,
        episodes=check_int("episodes", episodes, 2, EVALUATION_EPISODES),
        recurrent=task.training.recurrent,
        config=task.training.config,
        progress=progress,
        **task.settings,
    )


def _get_multi_agent_task(task: str | BenchmarkTask) -> MultiAgentTask:
    """Return the frozen definition of `task`, or raise a ValueError if only one of its seats learns."""
    task = get_task(task)
    if not isinstance(task, MultiAgentTask):
        names = [name for name, candidate in tasks().items() if isinstance(candidate, MultiAgentTask)]
        raise ValueError(
            f"task must be one in which every seat learns, got {task.name!r}: expected one of "
            f"{', '.join(names)}"
        )
    return task
