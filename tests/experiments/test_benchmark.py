import json
from dataclasses import replace

import gymnasium
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import compete_env as ce
from compete_env import benchmark
from compete_env.cli import main
from compete_env.envs.vector import MarketVector
from compete_env.experiments.benchmark.estimates import estimate_difference
from compete_env.experiments.benchmark.families import Family
from compete_env.experiments.benchmark.records import BLIND, TRAINED, load_records
from compete_env.experiments.benchmark.suite import get_task
from compete_env.experiments.benchmark.tuning import tune_policy
from compete_env.market.streams import (
    NEXT_EPISODE,
    derive_episode_keys,
    derive_reserved_keys,
    derive_role_keys,
)

TASK_NAMES = [name for name, task in benchmark.tasks().items() if type(task) is benchmark.BenchmarkTask]


@pytest.mark.parametrize("name", TASK_NAMES)
def test_best_rule_of_each_kind_reproduces_its_recorded_score(name):
    """A failure means that a frozen task has changed."""
    recorded = benchmark.baselines().query("task == @name").sort_values("mean")
    rules = benchmark.rules(name)
    assert set(recorded.baseline) - set(rules) in ({"PPO"}, {"PPO-GRU"})
    for row in recorded[recorded.kind != "trained"].groupby("kind").tail(1).itertuples():
        score = benchmark.score(rules[row.baseline], name)
        assert (score.mean, score.error) == pytest.approx((row.mean, row.error), abs=0.01)
        assert score.high - score.mean == pytest.approx(1.96 * score.error, rel=1e-3)
        if row.kind == "blind" or row.mean == recorded["mean"].max():
            assert score.scaled == pytest.approx(float(row.kind != "blind"), abs=2e-3)


@pytest.mark.parametrize("name", TASK_NAMES)
def test_shipped_weights_reproduce_recorded_score_of_their_seed(name):
    seed = TASK_NAMES.index(name) % 5
    recorded_means = benchmark.tasks()[name].load_records().get_best(TRAINED)["seeds"]
    score = benchmark.score(benchmark.load_trained_baseline(name, seed), name)
    assert score.mean == pytest.approx(recorded_means[seed], abs=0.02)


@pytest.mark.parametrize("name", TASK_NAMES)
def test_task_is_registered_in_gymnasium_with_reward_threshold(name):
    task = benchmark.tasks()[name]
    env, envs = gymnasium.make(task.gymnasium_id), task.vector_env(1)
    np.testing.assert_array_equal(env.reset(seed=0)[0], envs.reset(seed=0)[0][0, 0])
    for _ in range(30):
        np.testing.assert_equal(env.step(1)[:2], [output[0, 0] for output in envs.step([[1]])[:2]])
    recorded = benchmark.baselines().query("task == @name")
    assert (
        recorded.query("kind == 'blind'")["mean"].max() < env.spec.reward_threshold < recorded["mean"].max()
    )


def test_pricing_task_matches_pricing_environment_defaults():
    task = benchmark.tasks()["pricing"]
    assert task.rivals == (ce.baselines.mixed_pricers(),)
    assert gymnasium.spec(task.id).reward_threshold == gymnasium.spec(task.gymnasium_id).reward_threshold


def test_score_uses_only_test_users_and_reserved_episode_keys():
    class SpyPolicy:
        def act(self, observations):
            observed_users.update(map(tuple, observations[:, :2]))
            return np.zeros(len(observations))

    observed_users, blobs = set(), ce.load("blobs")
    benchmark.score(SpyPolicy(), "new-labels", episodes=50)
    assert observed_users - {(0, 0)} == set(map(tuple, blobs.X_test))
    keys = derive_episode_keys(2**63 - 500, 1000)
    assert derive_reserved_keys(4096).max() < 0 <= min(keys.min(), derive_role_keys(keys, NEXT_EPISODE).min())


@pytest.mark.parametrize("name", [name for name in benchmark.tasks() if name != "exploring"])
def test_held_out_users_are_in_no_training_market(name):
    users = []
    for held_out in (False, True):
        envs = MarketVector(benchmark.tasks()[name].create_game(held_out), 64, [])
        envs.reset(seed=0)
        market = envs.game.market
        market.prepare_rounds(market.rounds)
        users.append(set(market.state.log["user"][:, : market.rounds].flat))
        users[0].update(market.seed_rows.flat)
    assert users[0].isdisjoint(users[1])


def test_tune_policy_finds_optimum_of_vectorized_family():
    family = Family("Point", BLIND, dict, {"x": (-1, 1), "y": (0, 10)}, is_vectorized=True)

    def compute_returns(point, keys):
        return keys % 1000 - (point["x"] + 0.5) ** 2 - (point["y"] / 5 - 1.4) ** 2

    assert tune_policy(family, compute_returns) == pytest.approx({"x": -0.5, "y": 7}, abs=0.03)


def test_tune_policy_finds_best_constant_price():
    task = benchmark.tasks()["price-war"]
    policies = [ce.baselines.ConstantPrice(i / 10) for i in range(11)]
    returns = [
        ce.play(ce.pricing_env(), [policy, *task.rivals], seed=0, episodes=500).reward[::2].mean()
        for policy in policies
    ]
    family = task.list_families(task.create_game(held_out=False))[0]
    assert family.create_policy(**task.tune_rule(family, effort=0.5)) == policies[np.argmax(returns)]


def test_trained_baseline_is_rejected_by_task_with_other_spaces():
    with pytest.raises(ValueError, match="was made for another task"):
        benchmark.score(benchmark.load_trained_baseline("bidding"), "entry")
    with pytest.raises(TypeError, match="plays only the pricing"):
        benchmark.compare_policies(benchmark.load_trained_baseline("pricing"), "PPO", "entry")


def test_score_rejects_unknown_task_incompatible_policy_and_modified_task():
    with pytest.raises(ValueError, match="unknown task 'prices': expected one of entry"):
        benchmark.score(ce.baselines.Matcher(), "prices")
    with pytest.raises(TypeError, match="plays only the pricing"):
        benchmark.score(ce.baselines.Matcher(), "entry")
    for task in benchmark.tasks().values():
        assert get_task(task).name == task.name
    task = benchmark.tasks()["entry"]
    task.settings["entry_cost"] = 0
    with pytest.raises(ValueError, match="has been modified"):
        benchmark.score(ce.baselines.Always(), task)


def test_benchmark_command_scores_policy_on_compatible_tasks(capsys):
    assert main(["benchmark", "TwoPrices(0, 0.7)", "--episodes", "20", "--json"]) == 0
    expected = [
        benchmark.score(ce.baselines.TwoPrices(0, 0.7), name, episodes=20)
        for name in ("pricing", "price-war", "entrant", "three-firms")
    ]
    printed_scores = json.loads(capsys.readouterr().out)
    assert [benchmark.Score(**fields, episode_returns=None) for fields in printed_scores] == expected
    assert main(["benchmark", "knn"]) == 1
    assert "--tasks is required" in capsys.readouterr().err


def test_benchmark_command_regenerates_shipped_files_and_resumes(tmp_path, capsys):
    pytest.importorskip("torch")
    command = ["benchmark", "--regenerate", str(tmp_path), "--tasks", "new-labels", "--n-jobs", "1"]
    other_records = [record for record in load_records() if record["task"] == "entry"]
    (tmp_path / "baselines.json").write_text(json.dumps(other_records))
    assert main([*command, "--effort", "0.002"]) == 0
    assert "entry" not in capsys.readouterr().out
    records = load_records(tmp_path)
    assert records[: len(other_records)] == other_records
    assert "| `new-labels`" in (tmp_path / "benchmark-table.md").read_text()
    assert (tmp_path / "benchmark.png").stat().st_size > 0

    task = replace(benchmark.tasks()["new-labels"], results_directory=tmp_path)
    assert task.load_rules().keys() == benchmark.rules("new-labels").keys()
    trained_returns, rule_returns = (
        np.array([task.play_held_out_episodes(policy, 100)["returns"] for policy in policies])
        for policies in ([task.load_policy(f"seed{seed}") for seed in range(5)], [task.load_rules()["KNN"]])
    )
    trained = task.load_records().get_best(TRAINED)
    assert trained["seeds"] == pytest.approx(trained_returns.mean(1))
    paired_error = estimate_difference(trained_returns, rule_returns).standard_error
    assert trained["paired_errors"]["KNN"] == pytest.approx(paired_error, abs=1e-4)

    parts = tmp_path / "parts" / "new-labels"
    (parts / "seed3.json").unlink()
    modification_times = {path: path.stat().st_mtime_ns for path in parts.iterdir()}
    assert main([*command, "--effort", "0.002"]) == 0
    assert load_records(tmp_path) == records
    assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}
    assert main([*command, "--effort", "0.5"]) == 1
    assert "effort=0.002" in capsys.readouterr().err


def test_compare_policies_uses_differences_by_episode():
    policy = ce.baselines.ExploreThenSelect(0.1, 0.3)
    first, second = (
        benchmark.score(player, "costly-entry", episodes=200)
        for player in (policy, benchmark.rules("costly-entry")["LinearEntry"])
    )
    assert first.episode_returns.mean() == first.mean
    result = benchmark.compare_policies(policy, "LinearEntry", "costly-entry", episodes=200)
    expected = stats.ttest_rel(first.episode_returns, second.episode_returns)
    assert result.difference / result.standard_error == pytest.approx(expected.statistic)
    assert (result.low, result.high) == pytest.approx(tuple(expected.confidence_interval()))
    assert result.verdict == "loses"
    assert abs(result.difference) < 3 * np.hypot(first.error, second.error)
    identical = benchmark.compare_policies(policy, policy, "costly-entry", episodes=5)
    assert (identical.difference, identical.standard_error, identical.verdict) == (0, 0, "ties")


def test_compare_policies_replays_every_seed_of_trained_baseline():
    result = benchmark.compare_policies("PPO", "Never", "entry", episodes=20)
    policies = [benchmark.load_trained_baseline("entry", seed) for seed in range(5)]
    means = [benchmark.score(policy, "entry", episodes=20).mean for policy in policies]
    assert len(set(means)) == 5
    assert result.difference == pytest.approx(np.mean(means))
    with pytest.raises(ValueError, match="unknown baseline 'Matcher' of entry: expected one of Never"):
        benchmark.compare_policies("Matcher", "Never", "entry")
    with pytest.raises(ValueError, match="seed must be"):
        benchmark.load_trained_baseline("entry", 5)


def test_paired_interval_includes_spread_of_training_seeds():
    rule_returns = np.array([[0.0, 10.0, 50.0]])
    seed_leads = np.array([1.0, 3.0, 8.0])
    estimate = estimate_difference(rule_returns + seed_leads[:, None], rule_returns)
    assert estimate.standard_error == pytest.approx(stats.sem(seed_leads))
    assert estimate[2:] == pytest.approx(tuple(stats.ttest_1samp(seed_leads, 0).confidence_interval()))


def test_aggregate_scores_bootstraps_interquartile_mean_within_each_task():
    def unscale(name, scaled_scores):
        return benchmark.tasks()[name].load_records().unscale_score(np.array(scaled_scores))

    runs = {"entry": unscale("entry", [-9, 0, 0.2, 0.4]), "pricing": unscale("pricing", [0.6, 0.8, 1, 30])}
    result = benchmark.aggregate_scores(runs)
    assert (result.task_count, result.seed_count, result.interquartile_mean) == pytest.approx((2, 4, 0.5))
    assert result.low < 0.5 < result.high
    assert benchmark.aggregate_scores(pd.DataFrame(runs)) == result
    # Resampling across the tasks would give an interval of positive width.
    result = benchmark.aggregate_scores(
        {"entry": unscale("entry", [0] * 4), "pricing": unscale("pricing", [1] * 4)}
    )
    assert (result.low, result.high) == pytest.approx((0.5, 0.5))
    score = benchmark.score(ce.baselines.Always(), "entry", episodes=5)
    assert benchmark.aggregate_scores({"entry": [score] * 2}).interquartile_mean == pytest.approx(
        score.scaled
    )
    with pytest.raises(ValueError, match="scores of that task"):
        benchmark.aggregate_scores({"pricing": [score] * 2})


@pytest.mark.parametrize(
    ("returns", "message"),
    [
        ([[1, 2]], "must be a dict or a frame"),
        ({}, "at least 2"),
        ({"entry": [1]}, "at least 2"),
        ({"entry": [1, 2], "pricing": [1, 2, 3]}, "same number of runs"),
        ({"entry": [1, np.nan]}, "finite mean returns"),
        ({"entry": 1}, "finite mean returns"),
        ({"prices": [1, 2]}, "unknown task"),
    ],
)
def test_aggregate_scores_rejects_invalid_runs(returns, message):
    with pytest.raises((TypeError, ValueError), match=message):
        benchmark.aggregate_scores(returns)


def test_aggregate_scores_reads_values_of_runs_by_seed():
    runs = pd.DataFrame({"entrant": [30.0, 31.0, 32.0]})
    assert benchmark.aggregate_scores(runs.to_dict()) == benchmark.aggregate_scores(runs)


@pytest.mark.parametrize("arguments", [["--episodes", "10"], ["Matcher", "--effort", "3"]])
def test_benchmark_command_rejects_option_without_effect(arguments, capsys):
    assert main(["benchmark", *arguments]) == 1
    assert "applies only to" in capsys.readouterr().err


def test_new_labels_reward_of_loser_is_independent_of_its_prediction():
    envs = benchmark.tasks()["new-labels"].vector_env(64)
    envs.reset(seed=0)
    for actions in np.random.default_rng(0).integers(3, size=(20, 64, 1)):
        observations, rewards, *_ = envs.step(actions)
        np.testing.assert_array_equal(rewards, envs.layout.split(observations)["won"][..., 0])
