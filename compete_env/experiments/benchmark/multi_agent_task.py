"""A benchmark task in which every seat learns, and is scored against a held-out population of rivals."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pettingzoo

from compete_env._core.checks import check_int
from compete_env.envs.episodes import play_episodes
from compete_env.envs.registry import sb3_env
from compete_env.envs.runner import GameRunner
from compete_env.envs.vector import MarketVector, vector_env
from compete_env.experiments.benchmark.families import Family
from compete_env.experiments.benchmark.populations import Population
from compete_env.experiments.benchmark.records import StoredPolicy
from compete_env.experiments.benchmark.task import BenchmarkTask, Part
from compete_env.experiments.benchmark.tuning import tune_policy
from compete_env.market.streams import derive_reserved_keys
from compete_env.training.exploitability import list_players, replace_player
from compete_env.training.train import train_policy


@dataclass(frozen=True, eq=False, kw_only=True)
class MultiAgentTask(BenchmarkTask):
    """A `BenchmarkTask` in which every seat learns. `tasks` returns all instances.

    `score` takes a list with a policy for each seat, or one policy for all seats. It puts each policy in its
    seat and members of a held-out population in the other seats, and averages the seats' returns. Training
    and tuning have a training population instead, which shares no member with the held-out one. `rivals` and
    `gymnasium_id` give seat 0 against that training population.

    Attributes:
        training_population: For each seat, a policy that draws a scripted rival for each episode.
        extra_stages: The parts that regenerate the self-play baseline and the diagnostics.
    """

    rivals: tuple[Any, ...] = field(init=False)
    training_population: tuple[Population, ...]
    extra_stages: list[dict[str, Part]] = field(repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "rivals", self.training_population[1:])

    def get_training_rivals(self, seat: int) -> list[Any]:
        """Return the `rivals` with which one seat trains against the training population.

        Args:
            seat: The index of the seat to train.

        Returns:
            A list with None for `seat`, and the training population in each other seat.

        Raises:
            ValueError: If the task has no such seat.
        """
        seat = check_int("seat", seat, 0, len(self.training_population) - 1)
        return replace_player(self.training_population, seat, None)

    def vector_env(self, num_envs: int, **options: Any) -> MarketVector:
        """Create a vector of the task's markets, with training users.

        Args:
            num_envs: The number of markets.
            **options: Further arguments of `compete_env.vector_env`, such as `rivals`.

        Returns:
            A vector in which the caller controls every seat that has no rival, by default all of them.
        """
        return vector_env(self.id, num_envs, **self.settings | options)

    def sb3_env(self, num_envs: int = 64, **options: Any) -> Any:
        """Create the task's markets for Stable-Baselines3, with training users.

        Args:
            num_envs: The number of markets.
            **options: Further arguments of `compete_env.sb3_env`, such as `rivals`.

        Returns:
            A `VecEnv` in which the model controls every seat that has no rival, by default all of them.
        """
        is_self_play = options.get("rivals") is None
        return sb3_env(self.id, num_envs, **{"self_play": is_self_play} | self.settings | options)

    def parallel_env(self, **options: Any) -> Any:
        """Create one of the task's markets for PettingZoo, with training users.

        Args:
            **options: Further arguments of the environment, such as `render_mode`.

        Returns:
            A parallel environment with an agent for each seat.
        """
        return pettingzoo.make("parallel", self.id, **self.settings | options)

    def list_seat_policies(self, policies: Any) -> list[Any]:
        """Return the policy of each seat, from such a list or from one policy for all seats.

        :meta private:
        """
        return list_players(self.id, policies, self.settings)

    def list_distinct_seats(self) -> range:
        """Return the seats that need their own policy, which is only seat 0 if the seats are alike.

        :meta private:
        """
        return range(1 if self.create_game(held_out=False).is_symmetric else len(self.training_population))

    def get_held_out_rivals(self, seat: int) -> list[Any]:
        """Return None for `seat`, and the held-out population in each other seat.

        :meta private:
        """
        return [rival and replace(rival, is_held_out=True) for rival in self.get_training_rivals(seat)]

    def play_held_out_episodes(self, policy: Any, episodes: int) -> dict[str, np.ndarray]:
        """Return each held-out episode's statistics, averaged over the seats that `policy` takes in turn.

        :meta private:
        """
        game, keys = self.create_game(held_out=True), derive_reserved_keys(episodes)
        seat_statistics = [
            _play_seat(game, self.get_held_out_rivals(seat), seat_policy, keys)
            for seat, seat_policy in enumerate(self.list_seat_policies(policy))
        ]
        return {
            name: np.mean([statistics[name] for statistics in seat_statistics], axis=0)
            for name in ("returns", "user_surplus", "served")
        }

    def tune_rule(self, family: Family, effort: float) -> dict[str, Any]:
        """Return the best parameters of `family` against the training population, as a list in `seats`.

        :meta private:
        """
        game = self.create_game(held_out=False)

        def compute_returns(seat: int, rule: Any, keys: np.ndarray) -> np.ndarray:
            return _play_seat(game, self.get_training_rivals(seat), rule, keys)["returns"]

        seats = self.list_distinct_seats()
        return {"seats": [tune_policy(family, partial(compute_returns, seat), effort) for seat in seats]}

    def create_rule(self, family: Family, settings: dict[str, Any]) -> Any:
        """Create a rule for each distinct seat, from the result of `tune_rule`.

        :meta private:
        """
        return _unwrap_shared_policy([family.create_policy(**parameters) for parameters in settings["seats"]])

    def train_baseline(self, seed: int, effort: float) -> StoredPolicy:
        """Train a policy for each distinct seat against the training population.

        :meta private:
        """
        options: dict[str, Any] = self.training.get_options(effort) | self.settings | {"progress": False}
        seats = self.list_distinct_seats()
        return _unwrap_shared_policy(
            [
                train_policy(
                    self.id, seed=seed * len(seats) + seat, rivals=self.get_training_rivals(seat), **options
                )
                for seat in seats
            ]
        )

    def list_stages(self) -> list[dict[str, Part]]:
        """Return the stages of a `BenchmarkTask`, followed by `extra_stages`.

        :meta private:
        """
        return [*super().list_stages(), *self.extra_stages]


def _play_seat(game: GameRunner, rivals: list[Any], policy: Any, keys: np.ndarray) -> dict[str, np.ndarray]:
    """Return the statistics of the episodes of `keys`, with `policy` in the seat with None in `rivals`."""
    seat = rivals.index(None)
    statistics = play_episodes(game, replace_player(rivals, seat, policy), keys)
    return statistics | {"returns": statistics["rewards"][:, seat]}


def _unwrap_shared_policy(policies: list[Any]) -> Any:
    """Return the only element of `policies`, which all seats share, or else the list."""
    return policies[0] if len(policies) == 1 else policies
