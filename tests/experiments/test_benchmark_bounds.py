import numpy as np
import pytest

import compete_env as ce
from compete_env import benchmark
from compete_env.envs.vector import MarketVector
from compete_env.experiments.benchmark.privileged import PrivilegedVector
from compete_env.experiments.benchmark.records import BASELINE_KINDS, PRIVILEGED, PROVEN, RULE_KINDS
from compete_env.market.streams import derive_reserved_keys

EPISODES = 100
EFFORT = 0.01  # It gives `EPISODES` episodes.


@pytest.mark.parametrize("task", benchmark.tasks().values(), ids=benchmark.tasks())
def test_upper_bound_exceeds_every_baseline_and_seed(task):
    records = task.load_records()
    for record in records.select(*BASELINE_KINDS).values():
        assert max(record.get("seeds", [record["mean"]])) < task.upper_bound
    assert task.is_upper_bound_proven == bool(records.select(PROVEN))


def test_sanity_check_is_marked_in_task_and_table():
    tasks = benchmark.tasks()
    assert tasks["new-labels"].is_sanity_check
    assert not tasks["exploring"].is_sanity_check
    is_marked = benchmark.table()["upper bound"].str.contains("sanity check").to_dict()
    assert is_marked == {name: task.is_sanity_check for name, task in tasks.items()}


@pytest.mark.parametrize("name", ["new-labels", "exploring"])
def test_proven_bound_holds_in_every_episode(name):
    task = benchmark.tasks()[name]
    oracle, bound = task.bounds["bounds"](task, EFFORT).measurements
    assert (oracle.kind, bound.kind) == (PRIVILEGED, PROVEN)
    assert (oracle.returns <= bound.returns).all()
    for rule in benchmark.rules(name).values():
        assert (benchmark.score(rule, name, episodes=EPISODES).episode_returns <= bound.returns).all()
    assert oracle.returns.mean() > task.load_records().get_best(*RULE_KINDS)["mean"] - 1


def test_hindsight_bound_holds_for_oracles_that_lose_rounds_on_purpose():
    task = benchmark.tasks()["new-labels"]
    _, bound = task.bounds["bounds"](task, EFFORT).measurements
    repetitions = 20
    keys = np.tile(derive_reserved_keys(EPISODES), repetitions)
    envs = MarketVector(task.create_game(held_out=True), len(keys), list(task.rivals))
    envs.reset_from_keys(keys)
    rng = np.random.default_rng(0)
    while envs.game.is_running:
        envs.step_markets((envs.game.market.get_next_targets() + (rng.random(len(keys)) < 0.05)) % 3)
    best_returns = envs.statistics()["rewards"][:, 0].reshape(repetitions, -1).max(0)
    assert (best_returns <= bound.returns).all()
    assert np.mean(best_returns == bound.returns) > 0.8


def test_privileged_observation_shows_next_round_and_rival_member():
    task = benchmark.tasks()["pricing"]
    envs = PrivilegedVector(task.create_game(held_out=False), 50, [None, *task.rivals])
    observations, infos = envs.reset(seed=0)
    for _ in range(10):
        is_right, _, rival_actions, members = np.split(
            envs.layout.split(observations[:, 0])["privileged"], [2, 4, 5], axis=1
        )
        observations, *_ = envs.step(np.full((50, 1), 3))
        seats = envs.game.market.state.seats
        np.testing.assert_array_equal(is_right, seats["quality"])
        np.testing.assert_allclose(rival_actions[:, 0] / 10, seats["price"][:, 1], rtol=1e-6)
        np.testing.assert_array_equal(members.argmax(1), infos["rival_member"][:, 1])


def test_privileged_policy_outperforms_blind_rules_on_small_budget():
    pytest.importorskip("torch")
    task = benchmark.tasks()["entry"]
    (measurement,) = task.bounds["privileged"](task, EFFORT).measurements
    assert (
        measurement.returns.mean() > ce.benchmark.score(ce.baselines.Always(), task, episodes=100).mean + 10
    )
