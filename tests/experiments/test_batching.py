"""Sweeps and tournaments whose replicates go through `compete_many`."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from torch import nn

import compete_env as ce
from compete_env.experiments import sweep as sweep_module
from compete_env.experiments.batching import Batching, group_by_batch
from compete_env.experiments.runner import FailedRunsWarning
from compete_env.experiments.runs import Run

X = np.random.default_rng(0).random((400, 4))
DATA = ce.Dataset(X, (3 * X[:, 0]).astype(int))
OPTIONS = {"rounds": 40, "n_jobs": 1, "quality": "brier"}


def create_dropout_network(n_features, n_outputs):
    return nn.Sequential(nn.Linear(n_features, 8), nn.Dropout(0.3), nn.Linear(8, n_outputs))


def run_sweep(module=None, **options):
    return ce.sweep(DATA, ce.TorchAgent(module, epochs=2, lr=0.01), n_agents=2, **OPTIONS, **options)


@pytest.fixture
def batches(monkeypatch):
    """The seeds of each call that a sweep makes to `compete_many`."""
    calls = []

    def record_seeds(*args, seeds, **kwargs):
        calls.append(seeds)
        return ce.compete_many(*args, seeds=seeds, **kwargs)

    monkeypatch.setattr(sweep_module, "compete_many", record_seeds)
    return calls


def test_sweep_row_matches_compete_on_its_own_test_sample(batches):
    agents = {"torch": ce.TorchAgent(epochs=2), "knn": ce.KNN()}
    table = ce.sweep(DATA, agents, n_agents=2, replicates=3, test_sample=20, **OPTIONS)
    assert batches == [tuple(table.seed[:3])]
    for _, row in table.iterrows():
        data = DATA.with_test_sample(20, seed=row.seed)
        result = ce.compete(data, [agents[row.agent]] * 2, rounds=40, seed=row.seed, quality="brier")
        assert row[list(result.measures())].to_dict() == pytest.approx(result.measures(), abs=1e-5)


def test_resumed_sweep_with_dropout_matches_uninterrupted_sweep(tmp_path, batches):
    run_sweep(create_dropout_network, replicates=3, out=tmp_path)
    resumed = run_sweep(create_dropout_network, replicates=4, out=tmp_path)
    assert batches[-1] == (resumed.seed[3],)
    pd.testing.assert_frame_equal(resumed, run_sweep(create_dropout_network, replicates=4), atol=1e-5)


def test_replay_repeats_each_saved_batch_once(tmp_path, batches):
    run_sweep(replicates=2, out=tmp_path)
    expected = run_sweep(replicates=3, out=tmp_path)
    manifest = json.loads((tmp_path / "sweep.json").read_text())
    (tmp_path / "sweep.json").write_text(json.dumps(manifest | {"has_unverified_runs": True}))
    batches.clear()
    pd.testing.assert_frame_equal(run_sweep(replicates=3, out=tmp_path), expected, check_exact=True)
    assert batches == [tuple(expected.seed[:2]), (expected.seed[2],)]


def test_failed_run_does_not_fail_its_batch(monkeypatch):
    expected = run_sweep(replicates=4)

    def fail_with_third_seed(*args, seeds, **kwargs):
        if expected.seed[2] in seeds:
            raise ce.AgentError("diverged")
        return ce.compete_many(*args, seeds=seeds, **kwargs)

    monkeypatch.setattr(sweep_module, "compete_many", fail_with_third_seed)
    with pytest.warns(FailedRunsWarning, match="1 of 4"):
        table = run_sweep(replicates=4)
    assert table.error.dropna().to_dict() == {2: "AgentError: diverged"}
    np.testing.assert_allclose(table.user_quality.drop(2), expected.user_quality.drop(2), atol=1e-5)


def test_tournament_stacks_replicates_and_matches_compete(monkeypatch):
    agents = {"torch": ce.TorchAgent(epochs=2), "mlp": ce.MLP()}
    with monkeypatch.context() as patch:
        patch.delattr(ce.TorchAgent, "_train_model")
        games = ce.tournament(DATA, agents, replicates=2, **OPTIONS).games
    for row in games.query("seat == 0").itertuples():
        lineup = [agents[row.agent], agents[row.rival]]
        assert (
            row.share == ce.compete(DATA, lineup, rounds=40, seed=row.seed, quality="brier").market_share[0]
        )


@pytest.mark.parametrize(
    ("device", "worker_count", "expected_sizes"),
    [
        ("cpu", 1, [10] * 4),
        ("cpu", 8, [5] * 8),
        ("cpu", math.inf, [1] * 40),
        (None, 1, [1] * 40),
    ],
)
def test_batch_sizes_keep_workers_busy(device, worker_count, expected_sizes):
    runs = [Run({"agent": "a", "alpha": alpha}, seed, seed) for alpha in (0, 1) for seed in range(20)]
    Batching(print, {"a": device}, ("agent",)).assign_batches(runs, worker_count)
    assert list(map(len, group_by_batch(runs))) == expected_sizes
