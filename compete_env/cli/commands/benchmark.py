"""`compete-env benchmark`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro

from compete_env.agents.protocols import is_policy
from compete_env.cli.options import NO_DEFAULT_HINT
from compete_env.cli.output import print_json, print_table, print_text
from compete_env.experiments import benchmark
from compete_env.experiments.benchmark.records import load_records
from compete_env.experiments.benchmark.suite import get_task
from compete_env.experiments.benchmark.task import EVALUATION_EPISODES
from compete_env.experiments.specs import parse_agent


@dataclass
class Command:
    """Score a policy on the benchmark's tasks. Without a policy, print the baselines' table."""

    policy: Annotated[tyro.conf.Positional[str | None], NO_DEFAULT_HINT] = None
    """A baseline such as 'TwoPrices(0, 0.7)', an agent such as knn, or module:name for a custom policy."""
    tasks: tuple[str, ...] = ()
    """Task names. Default: all compatible tasks for a baseline or a model, or all tasks without a policy."""
    episodes: int = EVALUATION_EPISODES
    """The number of evaluation episodes. Fewer episodes widen the confidence interval."""
    regenerate: Annotated[Path | None, tyro.conf.arg(metavar="DIRECTORY"), NO_DEFAULT_HINT] = None
    """Tune and train the baselines again in this output directory. Resumable, and requires torch."""
    report: Annotated[Path | None, tyro.conf.arg(metavar="DIRECTORY"), NO_DEFAULT_HINT] = None
    """Write the table and the figure of the shipped baselines to this output directory."""
    effort: float = 1.0
    """A multiplier for the budgets of tuning, training and evaluation in --regenerate."""
    n_jobs: int = -1
    """The number of worker processes for --regenerate, or -1 for one for each core."""
    json: bool = False
    """Print the results as JSON."""

    def run(self) -> None:
        """Print the policy's scores, or the baselines' table."""
        task_names = [get_task(name).name for name in self.tasks]
        modes = {"a policy": self.policy, "--regenerate": self.regenerate, "--report": self.report}
        if len(selected_modes := [name for name, value in modes.items() if value]) > 1:
            raise ValueError(f"{' and '.join(selected_modes)} are mutually exclusive: pass only one of them")
        if self.episodes != EVALUATION_EPISODES and not self.policy:
            raise ValueError(f"--episodes {self.episodes} applies only to the score of a policy")
        if self.effort != 1 and not self.regenerate:
            raise ValueError(f"--effort {self.effort:g} applies only to --regenerate")
        if self.policy:
            self._print_scores(parse_agent(self.policy), task_names)
            return
        if self.regenerate:
            table = benchmark.regenerate(self.regenerate, task_names, effort=self.effort, n_jobs=self.n_jobs)
        else:
            records = [record for record in load_records() if not task_names or record["task"] in task_names]
            table = benchmark.table(records)
            if self.report:
                benchmark.write_report(self.report, records)
        if self.json:
            print_json(table.to_dict("index"))
        else:
            print_table("Held-out returns, with standard errors", ["task", *table], table.itertuples())

    def _print_scores(self, policy: Any, task_names: list[str]) -> None:
        task_names = task_names or _find_compatible_tasks(policy)
        scores = [benchmark.score(policy, name, episodes=self.episodes) for name in task_names]
        if self.json:
            print_json(
                [
                    {name: value for name, value in vars(score).items() if name != "episode_returns"}
                    for score in scores
                ]
            )
        else:
            print_text("\n".join(map(str, scores)))


def _find_compatible_tasks(policy: Any) -> list[str]:
    """Return the names of the tasks matching the environment or observation space that `policy` declares."""
    is_declared = (
        hasattr(policy, "supported_env_id") or getattr(policy, "observation_space", None) is not None
    )
    task_names = []
    if is_policy(policy) and is_declared:
        for name, task in benchmark.tasks().items():
            try:
                task.create_game(held_out=True).check_player(0, policy)
            except (TypeError, ValueError):
                continue
            task_names.append(name)
    if not task_names:
        raise ValueError(
            "--tasks is required, because the policy declares no compatible task: "
            f"pass any of {', '.join(benchmark.tasks())}"
        )
    return task_names
