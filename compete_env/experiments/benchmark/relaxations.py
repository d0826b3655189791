"""Proven upper bounds, which hold in each episode for every policy, and the oracles that approach them."""

from typing import Any

import numpy as np

from compete_env.envs.vector import MarketVector
from compete_env.experiments.benchmark.records import PRIVILEGED, PROVEN, Measurement
from compete_env.experiments.benchmark.task import BenchmarkTask, PartResult, count_evaluation_episodes
from compete_env.market.streams import derive_reserved_keys


def measure_label_bounds(task: BenchmarkTask, effort: float) -> PartResult:
    """Measure a policy that knows every label, and the hindsight bound, against one 1-NN rival."""
    vector = _start_held_out_episodes(task, effort)
    while vector.game.is_running:
        vector.step_markets(vector.game.market.get_next_targets())
    return PartResult(
        [
            Measurement("TrueLabels", PRIVILEGED, {}, vector.statistics()["rewards"][:, 0]),
            Measurement("Hindsight", PROVEN, {}, _count_possible_wins(vector.game.market)),
        ]
    )


def _count_possible_wins(market: Any) -> np.ndarray:
    """Return, for each finished market, the number of rounds that seat 0 wins under at least one policy.

    Seat 0 wins a round if its probability exceeds the round's uniform sample. By induction over the rounds,
    this tracks which samples the rival has under every policy, and which it may have under some policy. The
    rival can be wrong only if a possible sample with another label is at least as near as every certain
    sample with the user's label. The count may include rounds that no policy wins, but it omits none.
    """
    seed_rows, seed_targets = market.get_seed_samples(1, slice(None))
    log = market.state.log[:, : market.rounds]
    features = market.data.features[np.concatenate([seed_rows, log["user"]], axis=1)]
    targets = np.concatenate([seed_targets, log["target"]], axis=1)
    is_certain, is_possible = np.ones((2, *targets.shape), bool)
    advantage_probability = 1 / (1 + np.exp(-market.rules.alpha))  # If only seat 0 is right.
    for index, uniform_samples in enumerate(log["uniform_sample"].T, seed_rows.shape[1]):
        distances = np.linalg.norm(features[:, :index] - features[:, index, None], axis=-1)
        has_same_label = targets[:, :index] == targets[:, index, None]
        right_distance = distances.min(1, where=is_certain[:, :index] & has_same_label, initial=np.inf)
        wrong_distance = distances.min(1, where=is_possible[:, :index] & ~has_same_label, initial=np.inf)
        max_probability = np.where(wrong_distance <= right_distance, advantage_probability, 0.5)
        is_certain[:, index] = uniform_samples >= max_probability
        is_possible[:, index] = uniform_samples >= 1 - advantage_probability
    return (~is_certain).sum(1)


def measure_item_bounds(task: BenchmarkTask, effort: float) -> PartResult:
    """Measure a policy that knows the best item, and the bound in which users never prefer the rival.

    A click compares the round's uniform sample with the item's probability, so the best item gets every
    click that another item gets. The bound counts the best item's clicks in all rounds, except those whose
    user selects the rival at random. No policy changes which rounds those are.
    """
    returns = []
    for is_relaxed in (False, True):
        vector = _start_held_out_episodes(task, effort)
        state = vector.game.market.state
        best_items = state.matrix.argmax(1)  # Each market has one type of user.
        while vector.game.is_running:
            if is_relaxed:  # A negative reputation never attracts a user.
                state.selection.click_windows[:, 1] = -1
            vector.step_markets(best_items)
        returns.append(vector.statistics()["rewards"][:, 0])
    return PartResult(
        [
            Measurement("BestItem", PRIVILEGED, {}, returns[0]),
            Measurement("NoRivalry", PROVEN, {}, returns[1]),
        ]
    )


def _start_held_out_episodes(task: BenchmarkTask, effort: float) -> MarketVector:
    """Return a vector at the start of the held-out episodes, in which the caller controls seat 0."""
    keys = derive_reserved_keys(count_evaluation_episodes(effort))
    vector = MarketVector(task.create_game(held_out=True), len(keys), list(task.rivals))
    vector.reset_from_keys(keys)
    return vector
