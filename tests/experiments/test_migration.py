"""Output directories of release 0.2.0 and of format 3 open whole, and resume unless a measure was redefined.

The fixtures are the output of `STUDIES`, with relative paths in tracebacks. They are never regenerated.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.tree import DecisionTreeClassifier
from sweep_agents import run_study, small_data

import compete_env as ce
from compete_env.experiments.runs import Run
from compete_env.experiments.storage.migration import find_redefined_measures

pytestmark = pytest.mark.filterwarnings("ignore::compete_env.experiments.runner.FailedRunsWarning")
FIXTURES = Path(__file__).parent / "fixtures"
DATA = small_data()


def run_market(seed, agent, alpha):
    if alpha < 0:
        raise RuntimeError("negative\nalpha")
    return ce.compete(DATA, [agent] * 2, alpha=alpha, seed=seed)


def run_evolution(seed):
    return ce.evolve(DATA, [DecisionTreeClassifier(random_state=0)] * 2, periods=2, seed=seed)


def run_failing_study(**options):
    return ce.study(run_market, agent=ce.KNN(3), alpha=[-1, 2], **options)


def run_sampled_sweep(**options):
    return ce.sweep(DATA, ce.KNN(), n_agents=2, test_sample=20, **options)


def run_tournament(**options):
    return ce.tournament(DATA, [ce.KNN(), ce.KNN(3)], rounds=20, **options)


STUDIES = {
    "failures-format-2": run_failing_study,
    "failures-format-3": run_failing_study,
    "study-format-3": lambda **options: run_study(ce.KNN(3), **options),
    "sweep-format-3": run_sampled_sweep,
    "tournament-format-2": run_tournament,
    "tournament-format-3": run_tournament,
    "test-sample-format-2": run_sampled_sweep,
    "evolve-format-2": lambda **options: ce.study(run_evolution, **options),
    "policies-format-2": lambda **options: ce.tournament(
        DATA, [ce.baselines.TwoPrices(), ce.baselines.Matcher()], rounds=20, **options
    ),
}
FORMAT_3_NAMES = [name for name in STUDIES if name.endswith("format-3")]


def copy_fixture(name, tmp_path):
    return shutil.copytree(FIXTURES / name, tmp_path / "out")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*.*") if path.name != ".lock"}


@pytest.mark.parametrize("name", STUDIES)
def test_directory_opens_with_all_saved_values(name):
    expected = pd.read_csv(FIXTURES / name / "results.csv")
    table = ce.read_sweep(FIXTURES / name)
    if name.startswith("failures"):
        assert table["error"].dropna().tolist() == ["RuntimeError: negative alpha"]
    if name == "failures-format-2":  # its results.csv has no row for the failed run
        table = table[table.pop("error").isna()].reset_index(drop=True)
    assert_frame_equal(table, expected)


@pytest.mark.filterwarnings("error:.*was edited")
@pytest.mark.parametrize("trust_saved", [False, True])
@pytest.mark.parametrize("name", ["failures-format-2", "tournament-format-2", *FORMAT_3_NAMES])
def test_directory_resumes_if_no_measure_was_redefined(tmp_path, name, trust_saved):
    out = copy_fixture(name, tmp_path)
    run_files = read_files(out / "runs")
    row_count = len(ce.read_sweep(out))
    STUDIES[name](out=out, replicates=2, n_jobs=1, trust_saved=trust_saved)
    assert len(ce.read_sweep(out)) == len(pd.read_csv(out / "results.csv")) == 2 * row_count
    assert run_files.items() < read_files(out / "runs").items()
    manifest = json.loads((out / "sweep.json").read_text())
    assert manifest["format"] == 3
    assert manifest["has_unverified_runs"] == (trust_saved and name.endswith("2"))


@pytest.mark.parametrize("name", FORMAT_3_NAMES)
def test_format_3_directory_resumes_under_later_package_version(tmp_path, monkeypatch, name):
    monkeypatch.setattr("compete_env.experiments.storage.resume.__version__", "99.0.0")
    out = copy_fixture(name, tmp_path)
    STUDIES[name](out=out, replicates=2, n_jobs=1)
    STUDIES[name](out=tmp_path / "new", replicates=2, n_jobs=1)
    assert_frame_equal(ce.read_sweep(out), ce.read_sweep(tmp_path / "new"))
    assert json.loads((out / "sweep.json").read_text())["versions"][-1]["compete-env"] == "99.0.0"


@pytest.mark.parametrize("name", ["test-sample-format-2", "evolve-format-2", "policies-format-2"])
@pytest.mark.parametrize("trust_saved", [False, True])
def test_directory_with_redefined_measure_rejects_new_runs(tmp_path, name, trust_saved):
    out = copy_fixture(name, tmp_path)
    files = read_files(out)
    with pytest.raises(ValueError, match=r"earlier release.*read_sweep.*choose another output directory"):
        STUDIES[name](out=out, replicates=2, n_jobs=1, trust_saved=trust_saved)
    assert read_files(out) == files


def test_every_run_of_earlier_format_is_replayed(tmp_path):
    def get_constant(seed):
        return {"y": 1}

    ce.study(get_constant, replicates=3, n_jobs=1, out=tmp_path)
    manifest = json.loads((tmp_path / "sweep.json").read_text())
    del manifest["has_unverified_runs"]
    (tmp_path / "sweep.json").write_text(json.dumps(manifest | {"format": 2}))
    (last_path,) = tmp_path.glob("runs/*-r2.json")
    last_path.write_text(last_path.read_text().replace('"y": [1]', '"y": [0]'))
    with pytest.raises(ValueError, match=r"replicate=2.*earlier release"):
        ce.study(get_constant, replicates=4, n_jobs=1, out=tmp_path)


@pytest.mark.parametrize(
    ("settings", "served", "is_redefined"),
    [
        ({}, 1.0, False),
        ({}, 0.5, True),
        ({"outside_option": 0.0}, 0.5, False),
        ({"choice": "pick", "price": 0.0}, 1.0, False),
        ({"choice": "pick", "price": "PerAgent([0, 1])"}, 1.0, True),
    ],
)
def test_redefined_measures_are_detected_from_settings_and_columns(settings, served, is_redefined):
    run = Run(settings, replicate=0, seed=0, columns={"user_quality": [0.5], "served": [served]})
    assert (find_redefined_measures({"settings": {}}, run) is not None) == is_redefined
