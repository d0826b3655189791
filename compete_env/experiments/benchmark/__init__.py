"""Named, frozen tasks for reinforcement learning, with tuned baselines and held-out scores."""

import gymnasium

from compete_env.envs.games import PricingGame
from compete_env.envs.registry import register_with_gymnasium
from compete_env.experiments.benchmark.aggregation import AggregateScore, aggregate_scores
from compete_env.experiments.benchmark.comparison import Comparison, compare_policies
from compete_env.experiments.benchmark.multi_agent_scoring import (
    CrossPlay,
    estimate_exploitability,
    evaluate_cross_play,
)
from compete_env.experiments.benchmark.multi_agent_task import MultiAgentTask
from compete_env.experiments.benchmark.records import TaskRecords, load_records
from compete_env.experiments.benchmark.regeneration import regenerate
from compete_env.experiments.benchmark.report import table, write_report
from compete_env.experiments.benchmark.scoring import Score, baselines, load_trained_baseline, rules, score
from compete_env.experiments.benchmark.suite import tasks
from compete_env.experiments.benchmark.task import BenchmarkTask

__all__ = [
    "AggregateScore",
    "BenchmarkTask",
    "Comparison",
    "CrossPlay",
    "MultiAgentTask",
    "Score",
    "aggregate_scores",
    "baselines",
    "compare_policies",
    "estimate_exploitability",
    "evaluate_cross_play",
    "load_trained_baseline",
    "regenerate",
    "rules",
    "score",
    "table",
    "tasks",
    "write_report",
]

_SCALED_REWARD_THRESHOLD = 0.9


def _register() -> None:
    """Register seat 0 of every task with Gymnasium, with its reward threshold."""
    records = load_records()
    for name, task in tasks().items():
        threshold = None  # A multi-agent task's records are not of seat 0 against `rivals`.
        if not isinstance(task, MultiAgentTask):
            threshold = round(TaskRecords(name, records).unscale_score(_SCALED_REWARD_THRESHOLD), 1)
        register_with_gymnasium(task.gymnasium_id, task.id, threshold, rivals=task.rivals, **task.settings)
    # The pricing environment's default settings equal those of the "pricing" task.
    pricing_spec = gymnasium.spec(tasks()["pricing"].gymnasium_id)
    gymnasium.spec(PricingGame.id).reward_threshold = pricing_spec.reward_threshold
