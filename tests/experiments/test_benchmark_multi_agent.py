from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import compete_env as ce
from compete_env import benchmark
from compete_env.envs.baselines import ConstantPrice
from compete_env.experiments.benchmark import multi_agent_parts
from compete_env.experiments.benchmark.populations import Population
from compete_env.experiments.benchmark.records import (
    PRIVILEGED,
    RULE_KINDS,
    TRAINED,
    TaskRecords,
    build_records,
)

TASKS = {name: task for name, task in benchmark.tasks().items() if isinstance(task, benchmark.MultiAgentTask)}


@pytest.fixture
def populations_used(monkeypatch):
    """The values of `is_held_out` of the populations that have acted."""
    flags = set()
    original_new_memory = Population.new_memory

    def new_memory(self, n_markets):
        flags.add(self.is_held_out)
        return original_new_memory(self, n_markets)

    monkeypatch.setattr(Population, "new_memory", new_memory)
    return flags


@pytest.mark.parametrize("name", TASKS)
def test_training_and_held_out_populations_share_no_member(name):
    for population in TASKS[name].training_population:
        training, held_out = (
            {tuple(member.values()) for member in replace(population, is_held_out=flag).list_members()}
            for flag in (False, True)
        )
        assert len(training) == len(held_out) == 36
        assert not training & held_out


@pytest.mark.parametrize("name", TASKS)
def test_only_scoring_uses_held_out_population(name, populations_used):
    task = TASKS[name]
    seat_count = task.settings["n_agents"]
    assert task.vector_env(2).reset(seed=0)[0].shape[:2] == (2, seat_count)
    assert len(task.parallel_env().reset(seed=0)[0]) == seat_count
    assert not populations_used
    envs = task.vector_env(2, rivals=task.get_training_rivals(seat_count - 1))
    envs.reset(seed=0)
    assert envs.player_seats == (seat_count - 1,)
    env = gymnasium.make(task.gymnasium_id)
    env.reset(seed=0)
    env.step(env.action_space.sample())
    task.tune_rule(task.list_families(task.create_game(held_out=False))[0], effort=1e-3)
    assert populations_used == {False}
    populations_used.clear()
    benchmark.score(benchmark.rules(task)["ThreePrices"], task, episodes=2)
    assert populations_used == {True}


@pytest.mark.parametrize("name", TASKS)
def test_shipped_baselines_reproduce_recorded_scores_below_bounds(name):
    """A failure means that a frozen task has changed."""
    task = TASKS[name]
    records = task.load_records()
    rule, trained = records.get_best(*RULE_KINDS), records.get_best(TRAINED)
    rule_score = benchmark.score(benchmark.rules(task)[rule["baseline"]], task)
    assert rule_score.mean == pytest.approx(rule["mean"], abs=0.01)
    trained_score = benchmark.score(benchmark.load_trained_baseline(task, 4), task, episodes=256)
    assert trained_score.mean == pytest.approx(trained["seeds"][4], abs=4 * trained_score.error)
    assert max(trained["seeds"]) < records.get_best(PRIVILEGED)["mean"] < task.upper_bound
    assert trained_score.episode_returns.max() < task.upper_bound


def test_score_averages_each_policy_in_its_own_seat():
    def compute_returns(*prices):
        return benchmark.score([*map(ConstantPrice, prices)], "three-firms", episodes=20).episode_returns

    costs = TASKS["three-firms"].settings["cost"].values
    np.testing.assert_allclose(compute_returns(*costs), 0, atol=1e-9)
    seat_returns = [compute_returns(*costs[:seat], 0.4, *costs[seat + 1 :]) for seat in range(3)]
    shared_score = benchmark.score(ConstantPrice(0.4), "three-firms", episodes=20)
    np.testing.assert_allclose(shared_score.episode_returns, np.sum(seat_returns, axis=0))
    with pytest.raises(ValueError, match="n_agents=3 elements, got 2"):
        compute_returns(0.4, 0.4)


def test_monopoly_bound_is_best_return_of_perfect_learner_without_rivals():
    task = TASKS["entrant"]
    perfect_settings = task.settings | {"choice": ce.Reputation(1000), "n_agents": 1, "seed_size": 5}
    envs = ce.vector_env(task.id, 11, **perfect_settings)
    envs.reset(seed=0)
    first_rewards = envs.step(np.arange(11)[:, None])[1]  # The initial reputation is perfect.
    assert task.upper_bound == pytest.approx(task.settings["max_cycles"] * first_rewards.max(), abs=1e-3)


def test_outcome_rules_recover_wins_from_share():
    task = TASKS["data-purchase"]
    rule, envs = benchmark.rules(task)["OutcomeTable"], task.vector_env(16, reward="win")
    envs.reset(seed=0)
    memory = rule.new_memory(16)
    memory["share"][:] = 0.5
    for _ in range(50):
        observations, rewards, *_ = envs.step(np.broadcast_to([5, 0], (16, 2, 2)))
        has_won, _ = rule.record_outcome(envs.layout.split(observations[:, 0]), memory)
        np.testing.assert_array_equal(has_won, rewards[:, 0] > 0)


def test_cross_play_compares_diagonal_of_matrix_with_other_cells():
    runs = [[ce.baselines.GrimTrigger(price, 0.2)] * 2 for price in (0.6, 0.7)]
    result = benchmark.evaluate_cross_play(runs, "entrant", episodes=30)
    (first, first_v_second), (second_v_first, second) = result.matrix.to_numpy()
    assert result.self_play == pytest.approx((first + second) / 2)
    assert result.cross_play == pytest.approx((first_v_second + second_v_first) / 2)
    assert result.difference == pytest.approx(result.cross_play - result.self_play)
    assert result.difference != 0
    identical = benchmark.evaluate_cross_play([runs[0]] * 3, "entrant", episodes=2)
    assert (identical.difference, identical.standard_error) == pytest.approx((0, 0))


def test_cross_play_matrix_has_run_in_each_seat_against_rival_run():
    at_cost, above_cost = (
        [ConstantPrice(price) for price in prices] for prices in ((0, 0.1, 0.2), [0.3] * 3)
    )
    matrix = benchmark.evaluate_cross_play([at_cost, above_cost], "three-firms", episodes=5).matrix
    assert matrix.loc[0].tolist() == pytest.approx([0, 0])
    assert 0 < matrix.loc[1, 0] < matrix.loc[1, 1]


def test_exploitability_finds_gain_against_high_constant_price():
    pytest.importorskip("torch")
    gains = benchmark.estimate_exploitability(ConstantPrice(1.0), "entrant", steps=52_000, episodes=20)
    assert len(gains) == 2
    assert (gains.gain > 3 * gains.standard_error).all()


def test_self_play_parts_store_policy_for_each_seat():
    pytest.importorskip("torch")
    task = TASKS["entrant"]
    result = multi_agent_parts.list_extra_stages()[0]["self_play_seed1"](task, 1e-3)
    assert len(result.policies["self_play_seed1"]) == 2
    (record,) = TaskRecords(task.name, build_records(task.name, result.measurements)).select(TRAINED).values()
    assert (record["baseline"], record["settings"]["self_play"]) == ("IPPO", True)


def test_compare_policies_replays_self_play_baseline():
    runs = [benchmark.load_trained_baseline("entrant", seed, self_play=True) for seed in range(5)]
    expected = np.mean([benchmark.score(run, "entrant", episodes=5).mean for run in runs])
    result = benchmark.compare_policies("IPPO", ConstantPrice(0.1), "entrant", episodes=5)
    assert result.difference == pytest.approx(expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: benchmark.evaluate_cross_play([ConstantPrice()] * 2, "pricing"), "one of data-purchase"),
        (lambda: benchmark.evaluate_cross_play([ConstantPrice()], "entrant"), "at least 2 training runs"),
        (lambda: benchmark.evaluate_cross_play(ConstantPrice(), "entrant"), "runs must be a list"),
        (lambda: benchmark.evaluate_cross_play([ConstantPrice()] * 2, "entrant"), "each element of runs"),
        (lambda: benchmark.score({ConstantPrice(0.1), ConstantPrice(0.2)}, "entrant"), "in seat order"),
        (lambda: benchmark.score("PPO-GRU", "entrant"), "must not be a name"),
        (lambda: benchmark.table("baselines.json"), "records must be the list"),
        (lambda: benchmark.estimate_exploitability(ConstantPrice(), "entry"), "every seat learns"),
        (lambda: benchmark.load_trained_baseline("pricing", self_play=True), "only seat 0 learns"),
        (lambda: TASKS["entrant"].get_training_rivals(2), "seat must be"),
    ],
)
def test_invalid_arguments_are_rejected(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
