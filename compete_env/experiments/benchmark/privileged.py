"""An upper bound from a policy that is trained with privileged observations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from compete_env.envs.games.layout import Field, Layout
from compete_env.envs.runner import GameRunner
from compete_env.envs.vector import MarketVector
from compete_env.experiments.benchmark.records import PRIVILEGED, Measurement
from compete_env.experiments.benchmark.task import BenchmarkTask, PartResult, count_evaluation_episodes
from compete_env.market.choices import Reputation
from compete_env.market.streams import derive_reserved_keys
from compete_env.market.values import OneOf
from compete_env.training.policy import TrainedPolicy
from compete_env.training.train import train_in_vectors


class PrivilegedVector(MarketVector):
    """A vector whose one player also observes what no seat can.

    That is whether each seat's learner is right about the next user, each learner's amount of data, each
    rival's action for that user, which member each `OneOf` rival has drawn, and the seats' reputations if
    users select by them.

    Args:
        game: A game whose seats have learners and whose action is or starts with one number.
        num_envs: The number of markets.
        players: A policy or a `OneOf` for each seat, and None for the privileged seat.
        n_threads: Ignored, because the privileged fields are read from one shard.
    """

    def __init__(self, game: GameRunner, num_envs: int, players: Sequence[Any], n_threads: int = 1) -> None:
        super().__init__(game, num_envs, list(players))
        self._member_seats = [seat for seat, player in enumerate(players) if isinstance(player, OneOf)]
        self._member_counts = [len(players[seat].members) for seat in self._member_seats]
        self._reputation_count = self.n_agents if isinstance(game.market.rules.choice, Reputation) else 0
        privileged_size = 3 * self.n_agents - 1 + sum(self._member_counts) + self._reputation_count
        self.layout = Layout(observation=Field(game.layout.size), privileged=Field(privileged_size))

    def _select_player_observations(self, observations: np.ndarray) -> np.ndarray:
        game: Any = self.game
        if game.market.t == 0:
            members = self.get_member_infos().get("rival_member", np.empty(0))
            self._member_fields = [
                members[:, seat, None] == np.arange(member_count)
                for seat, member_count in zip(self._member_seats, self._member_counts)
            ]
        fields = [
            observations[:, 0],
            game._core._predictions[..., 0] == game.market.get_next_targets()[:, None],
            game._core.compute_data_fractions(),
            self._actions[:, list(self._rivals), 0],
            *self._member_fields,
            game.market.state.seats["score"][:, : self._reputation_count],
        ]
        return np.concatenate(fields, axis=1, dtype=np.float32)[:, None]


def train_privileged_policy(task: BenchmarkTask, players: Sequence[Any], effort: float) -> TrainedPolicy:
    """Train the seat with None in `players` as the task's baseline is, but in a `PrivilegedVector`."""
    game = task.create_game(held_out=False)
    (policy,) = train_in_vectors(
        lambda **options: PrivilegedVector(game, players=players, **options),
        seed=0,
        device="cpu",
        progress=False,
        **task.training.get_options(effort),
    )
    return policy


def play_privileged_policy(
    policy: TrainedPolicy, game: GameRunner, players: Sequence[Any], keys: np.ndarray
) -> np.ndarray:
    """Return the returns of `policy` in the seat with None in `players`, in the episodes of `keys`."""
    vector = PrivilegedVector(game, len(keys), players)
    observations = vector.reset_from_keys(keys)
    memory = policy.new_memory(len(keys))
    while vector.game.is_running:
        observations, _ = vector.step_markets(policy.act(observations[:, 0], memory))
    return vector.statistics()["rewards"][:, vector.player_seats[0]]


def measure_privileged_policy(task: BenchmarkTask, effort: float) -> PartResult:
    """Train a privileged policy against the task's rivals, and evaluate it on the held-out episodes."""
    players = [None, *task.rivals]
    policy = train_privileged_policy(task, players, effort)
    keys = derive_reserved_keys(count_evaluation_episodes(effort))
    returns = play_privileged_policy(policy, task.create_game(held_out=True), players, keys)
    return PartResult([Measurement("PrivilegedPPO", PRIVILEGED, task.training.get_settings(effort), returns)])
