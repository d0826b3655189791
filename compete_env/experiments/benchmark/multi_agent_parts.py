"""The parts of a regeneration that only the multi-agent tasks have: self-play, diagnostics and bounds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from compete_env.envs.episodes import play_episodes
from compete_env.envs.games.pricing import DEFAULT_PRICES
from compete_env.experiments.benchmark.multi_agent_task import MultiAgentTask
from compete_env.experiments.benchmark.privileged import play_privileged_policy, train_privileged_policy
from compete_env.experiments.benchmark.records import (
    DIAGNOSTIC,
    PRIVILEGED,
    PROVEN,
    SELF_PLAY_DIAGNOSTIC,
    TRAINED,
    Measurement,
)
from compete_env.experiments.benchmark.task import (
    TRAINING_SEEDS,
    Part,
    PartResult,
    count_evaluation_episodes,
    format_run_name,
)
from compete_env.market.streams import derive_reserved_keys
from compete_env.market.values import get_seat_values
from compete_env.training.exploitability import find_best_responses
from compete_env.training.train import train_seat_policies

CROSS_PLAY_EPISODES = 256
RESPONSE_STEPS = 1_000_000
_SELF_PLAY_STEPS = 4_000_000  # Of all seats together.


def list_extra_stages() -> list[dict[str, Part]]:
    """Return the parts that train the self-play baseline, and the later parts that analyze both baselines."""
    training_parts: dict[str, Part] = {
        format_run_name(seed, is_self_play=True): partial(_measure_self_play, seed=seed)
        for seed in TRAINING_SEEDS
    }
    diagnostic_parts: dict[str, Part] = {
        "diagnostics": partial(_measure_diagnostics, is_self_play=False),
        "self_play_diagnostics": partial(_measure_diagnostics, is_self_play=True),
    }
    return [training_parts, diagnostic_parts]


def play_cross_play_episodes(task: MultiAgentTask, runs: Sequence[Any], episodes: int) -> np.ndarray:
    """Return the held-out returns by run, rival run and episode, averaged over the seats."""
    game, keys = task.create_game(held_out=True), derive_reserved_keys(episodes)
    run_policies = [task.list_seat_policies(run) for run in runs]
    seats = range(game.market.n_agents)

    @cache
    def play_lineup(seat_runs: tuple[int, ...]) -> np.ndarray:
        players = [run_policies[run][seat] for seat, run in enumerate(seat_runs)]
        return play_episodes(game, players, keys)["rewards"]

    returns = np.zeros((len(runs), len(runs), episodes))
    for run, rival_run, seat in product(range(len(runs)), range(len(runs)), seats):
        seat_runs = tuple(run if other_seat == seat else rival_run for other_seat in seats)
        returns[run, rival_run] += play_lineup(seat_runs)[:, seat] / len(seats)
    return returns


def split_cross_play_returns(returns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the diagonal of `play_cross_play_episodes`, and the mean of the rest, by run and episode."""
    self_play_returns = returns.diagonal().T
    return self_play_returns, (returns.sum(1) - self_play_returns) / (len(returns) - 1)


def measure_privileged_policies(task: MultiAgentTask, effort: float) -> PartResult:
    """Train each distinct seat with privileged observations, and average their held-out returns.

    The privileged fields are in seat order, so a policy plays only the seat in which it was trained.
    """
    # The privileged observation has the reputations, so it needs no memory.
    memoryless_task = replace(task, training=task.training._replace(recurrent=False))
    policies = [
        train_privileged_policy(memoryless_task, task.get_training_rivals(seat), effort)
        for seat in task.list_distinct_seats()
    ]
    game, keys = task.create_game(held_out=True), derive_reserved_keys(count_evaluation_episodes(effort))
    returns = [
        play_privileged_policy(policy, game, task.get_held_out_rivals(seat), keys)
        for seat, policy in enumerate(policies)
    ]
    settings = memoryless_task.training.get_settings(effort)
    return PartResult([Measurement("PrivilegedPPO", PRIVILEGED, settings, np.mean(returns, axis=0))])


def measure_monopoly_bound(task: MultiAgentTask, effort: float) -> PartResult:
    """Compute the return of a monopolist with a perfect reputation, which no policy exceeds in any episode.

    A round pays the margin times the probability of winning. A rival or a lower reputation only decreases
    that probability, so no round pays more than the monopolist's best price does.
    """
    game = task.create_game(held_out=True)
    rules = game.market.rules
    prices = np.array(DEFAULT_PRICES)
    win_probabilities = 1 / (1 + np.exp(-rules.alpha * (1 - prices - rules.outside_option)))
    costs = get_seat_values("cost", rules.cost, game.market.n_agents)
    bound = game.rounds * np.mean([((prices - cost) * win_probabilities).max() for cost in costs])
    return PartResult(
        [Measurement("Monopoly", PROVEN, {}, np.full(count_evaluation_episodes(effort), bound))]
    )


def _measure_self_play(task: MultiAgentTask, effort: float, seed: int) -> PartResult:
    """Train all seats against each other by independent PPO, and score them against the held-out rivals."""
    training = task.training._replace(steps=_SELF_PLAY_STEPS)
    options = training.get_options(effort) | task.settings
    policies = train_seat_policies(task.id, seed=seed, progress=False, **options)
    returns = task.play_held_out_episodes(policies, count_evaluation_episodes(effort))["returns"]
    settings = training.get_settings(effort) | {"self_play": True}
    name = format_run_name(seed, is_self_play=True)
    return PartResult([Measurement("IPPO", TRAINED, settings, returns)], {name: policies})


def _measure_diagnostics(task: MultiAgentTask, effort: float, is_self_play: bool) -> PartResult:
    """Measure the cross-play between a trained baseline's seeds, and the exploitability of its seed 0."""
    runs = [task.load_policy(format_run_name(seed, is_self_play)) for seed in TRAINING_SEEDS]
    episodes = count_evaluation_episodes(effort)
    returns = play_cross_play_episodes(task, runs, min(episodes, CROSS_PLAY_EPISODES))
    self_play_returns, cross_play_returns = split_cross_play_returns(returns)
    options = task.training._replace(steps=RESPONSE_STEPS).get_options(effort)
    responses = find_best_responses(task.id, runs[0], task.settings, 0, episodes, progress=False, **options)
    gains = np.sum([response.response_returns - response.returns for response in responses], axis=0)
    kind = SELF_PLAY_DIAGNOSTIC if is_self_play else DIAGNOSTIC
    measurements = [Measurement("cross-play", kind, {}, run_returns) for run_returns in cross_play_returns]
    if is_self_play:  # The other baseline's seats train separately, so its runs are no closer than others.
        measurements += [Measurement("self-play", kind, {}, run_returns) for run_returns in self_play_returns]
    return PartResult(
        [*measurements, Measurement("exploitability", kind, {"steps": options["steps"]}, gains)]
    )
