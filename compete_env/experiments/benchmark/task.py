"""A benchmark task: its environment, its evaluation, and the parts that regenerate its results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from compete_env.envs.episodes import play_episodes
from compete_env.envs.games import GAMES, create_game
from compete_env.envs.registry import sb3_env
from compete_env.envs.runner import GameRunner
from compete_env.envs.vector import MarketVector, vector_env
from compete_env.experiments.benchmark.families import Family
from compete_env.experiments.benchmark.records import (
    PACKAGE_DIRECTORY,
    PROVEN,
    RULE_KINDS,
    TRAINED,
    Measurement,
    StoredPolicy,
    TaskRecords,
    load_policies,
    load_records,
)
from compete_env.experiments.benchmark.tuning import tune_policy
from compete_env.market.streams import derive_reserved_keys
from compete_env.training.config import PPOConfig
from compete_env.training.train import train_policy

EVALUATION_EPISODES = 4096
TRAINING_SEEDS = range(5)
_MIN_EVALUATION_EPISODES = 100
_MIN_TRAINING_STEPS = 76_800  # One episode of every task, for all of its seats and markets.


class Training(NamedTuple):
    """The arguments of `train_policy` for a task's trained baseline."""

    steps: int
    config: PPOConfig
    recurrent: bool = False

    @property
    def baseline_name(self) -> str:
        """The name of the baseline's record."""
        return "PPO-GRU" if self.recurrent else "PPO"

    def get_options(self, effort: float) -> dict[str, Any]:
        """Return the keyword arguments of `train_policy`, with `steps` multiplied by `effort`."""
        return self._asdict() | {"steps": max(int(effort * self.steps), _MIN_TRAINING_STEPS)}

    def get_settings(self, effort: float) -> dict[str, Any]:
        """Return the result of `get_options` as the flat `settings` of a record."""
        options = self.get_options(effort)
        config = options.pop("config")
        return options | asdict(config)


class PartResult(NamedTuple):
    """What a part of a regeneration produces.

    Attributes:
        measurements: The values from which the task's records are built.
        policies: The policies to ship, by the name that `BenchmarkTask.load_policy` takes.
    """

    measurements: Sequence[Measurement] = ()
    policies: Mapping[str, StoredPolicy] = {}


# A resumable unit of a regeneration, called with the task and the effort. It must be deterministic.
type Part = Callable[[Any, float], PartResult]


@dataclass(frozen=True, eq=False)
class BenchmarkTask:
    """A frozen environment with its rivals and its baselines. `tasks` returns all instances.

    Attributes:
        name: The task's key in `tasks()`.
        question: The research question that the task poses.
        id: The environment ID.
        settings: The environment's keyword arguments.
        rivals: One policy or agent for each seat after seat 0.
        list_families: A function of the task's game that returns its families of rules.
        training: The budget and the hyperparameters of the trained baseline.
        bounds: The functions that measure the task's upper bounds, by name.
        results_directory: The directory with the records and the weights of the baselines.
    """

    name: str
    question: str
    id: str
    settings: dict[str, Any]
    rivals: tuple[Any, ...]
    list_families: Callable[[GameRunner], list[Family]] = field(repr=False)
    training: Training = field(repr=False)
    bounds: Mapping[str, Part] = field(repr=False)
    results_directory: Path = field(default=PACKAGE_DIRECTORY, repr=False, kw_only=True)

    @property
    def gymnasium_id(self) -> str:
        """The ID under which `gymnasium.make` creates this task, with training users."""
        return f"compete_env/Benchmark{self.name.title().replace('-', '')}-v0"

    @property
    def upper_bound(self) -> float:
        """The mean held-out return with privileged information, which is above that of every baseline."""
        return self.load_records().upper_bound["mean"]

    @property
    def is_upper_bound_proven(self) -> bool:
        """Whether no policy can exceed `upper_bound`. If False, a trained privileged policy reached it."""
        return self.load_records().upper_bound["kind"] == PROVEN

    @property
    def is_sanity_check(self) -> bool:
        """Whether a rule covers 90% or more of the range from the best blind rule to `upper_bound`."""
        return self.load_records().is_sanity_check

    def vector_env(self, num_envs: int, **options: Any) -> MarketVector:
        """Create a vector of the task's markets, with training users.

        Args:
            num_envs: The number of markets.
            **options: Further arguments of `compete_env.vector_env`, such as `n_threads`.

        Returns:
            A vector in which the caller controls the seats that have no rival.
        """
        options.setdefault("rivals", self.rivals)
        return vector_env(self.id, num_envs, **self.settings | options)

    def sb3_env(self, num_envs: int = 64, **options: Any) -> Any:
        """Create the task's markets for Stable-Baselines3, with training users.

        Args:
            num_envs: The number of markets.
            **options: Further arguments of `compete_env.sb3_env`.

        Returns:
            A `VecEnv` in which the model controls the seats that have no rival.
        """
        options.setdefault("rivals", self.rivals)
        return sb3_env(self.id, num_envs, **self.settings | options)

    def create_game(self, held_out: bool) -> GameRunner:
        """Return the task's game, with test users if `held_out` and with training users otherwise.

        :meta private:
        """
        # The recommendation game samples new users in every episode, so it needs no test split.
        split = {"split": "test"} if held_out and GAMES[self.id].has_test_split else {}
        return create_game(self.id, {"n_agents": len(self.rivals) + 1} | self.settings | split)

    def play_episodes(self, policy: Any, game: GameRunner, keys: np.ndarray) -> dict[str, np.ndarray]:
        """Return the statistics of `policy` in the episodes of `keys`, with the scored value in `returns`.

        :meta private:
        """
        statistics = play_episodes(game, [policy, *self.rivals], keys)
        return statistics | {"returns": statistics["rewards"][:, 0].copy()}

    def play_held_out_episodes(self, policy: Any, episodes: int) -> dict[str, np.ndarray]:
        """Return `returns`, `user_surplus` and `served` for each of the first `episodes` held-out episodes.

        :meta private:
        """
        return self.play_episodes(policy, self.create_game(held_out=True), derive_reserved_keys(episodes))

    def tune_rule(self, family: Family, effort: float) -> dict[str, Any]:
        """Return the best parameters of `family` on training users.

        :meta private:
        """
        game = self.create_game(held_out=False)
        return tune_policy(family, lambda rule, keys: self.play_episodes(rule, game, keys)["returns"], effort)

    def create_rule(self, family: Family, settings: dict[str, Any]) -> Any:
        """Create the rule of `family` with the `settings` from `tune_rule`.

        :meta private:
        """
        return family.create_policy(**settings)

    def train_baseline(self, seed: int, effort: float) -> StoredPolicy:
        """Train the baseline of one training seed: a policy, or a list with one for each seat.

        :meta private:
        """
        options = self.training.get_options(effort) | self.settings
        return train_policy(self.id, seed=seed, rivals=self.rivals, progress=False, **options)

    def list_stages(self) -> list[dict[str, Part]]:
        """Return the parts of a regeneration by name, in stages. A part may load earlier stages' results.

        :meta private:
        """
        families = self.list_families(self.create_game(held_out=False))
        rule_parts = {family.name: partial(_measure_rule, family=family) for family in families}
        training_parts = {
            format_run_name(seed): partial(_measure_training, seed=seed) for seed in TRAINING_SEEDS
        }
        return [{**rule_parts, **training_parts, **self.bounds}]

    def load_records(self) -> TaskRecords:
        """Read the task's records.

        :meta private:
        """
        return TaskRecords(self.name, load_records(self.results_directory))

    def load_policy(self, name: str) -> StoredPolicy:
        """Read the policy that a part stored under `name`. That of training seed 0 has the name "seed0".

        :meta private:
        """
        return load_policies(self.results_directory, f"{self.name}_{name}")

    def load_rules(self) -> dict[str, Any]:
        """Create the rules by name, with their recorded parameters.

        :meta private:
        """
        records = self.load_records().select(*RULE_KINDS)
        families = self.list_families(self.create_game(held_out=False))
        return {
            family.name: self.create_rule(family, records[family.name]["settings"]) for family in families
        }


def format_run_name(seed: int, is_self_play: bool = False) -> str:
    """Return the name under which the part and the policy of a training seed are stored."""
    return f"self_play_seed{seed}" if is_self_play else f"seed{seed}"


def count_evaluation_episodes(effort: float) -> int:
    """Return the number of held-out episodes in a regeneration with `effort`."""
    return int(np.clip(effort * EVALUATION_EPISODES, _MIN_EVALUATION_EPISODES, EVALUATION_EPISODES))


def _measure_rule(task: BenchmarkTask, effort: float, family: Family) -> PartResult:
    """Tune `family` on training users, and evaluate the result on held-out users."""
    settings = task.tune_rule(family, effort)
    rule = task.create_rule(family, settings)
    statistics = task.play_held_out_episodes(rule, count_evaluation_episodes(effort))
    return PartResult([Measurement(family.name, family.kind, settings, statistics["returns"])])


def _measure_training(task: BenchmarkTask, effort: float, seed: int) -> PartResult:
    """Train the baseline of `seed` on training users, and evaluate it on held-out users."""
    policy = task.train_baseline(seed, effort)
    statistics = task.play_held_out_episodes(policy, count_evaluation_episodes(effort))
    settings = task.training.get_settings(effort)
    measurement = Measurement(task.training.baseline_name, TRAINED, settings, statistics["returns"])
    return PartResult([measurement], {format_run_name(seed): policy})
