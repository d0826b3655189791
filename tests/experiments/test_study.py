import errno
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import psutil
import pytest
from pandas.testing import assert_frame_equal
from sweep_agents import Guess, guessing, run_study, small_data, wait_until
from threadpoolctl import threadpool_info

import compete_env as ce
from compete_env.cli import main
from compete_env.experiments.runner import FailedRunsWarning

FIXTURE = Path(__file__).parent / "fixtures" / "study-format-2"
SERIAL_OPTIONS = {"n_jobs": 1, "replicates": 2}


def compute_linear_outputs(seed, x, slope=2):
    return {"y": slope * x + seed % 5, "half": np.float32(0.5), "odd": x % 2 == 1}


def build_history_frame(seed, x, name):
    values = [x * (seed % 5), np.nan, -np.inf]
    return pd.DataFrame({"seat": ["=a", "NaN", name], "y": values}, pd.Index([0, 1, 2], name="round"))


def test_lists_are_axes_and_runs_use_replicate_seeds():
    table = ce.study(compute_linear_outputs, x=[1, 2], slope=3, **SERIAL_OPTIONS)
    assert list(table) == ["x", "slope", "replicate", "seed", "y", "half", "odd"]
    assert table["y"].tolist() == (3 * table["x"] + table["seed"] % 5).tolist()
    assert (
        table["seed"].tolist()
        == ce.sweep("digits", ce.KNN(), n_agents=[1, 2], rounds=9, **SERIAL_OPTIONS)["seed"].tolist()
    )
    assert ce.summarize_sweep(table, "odd")["mean"].tolist() == [1, 0]


def test_returned_result_gives_measures_and_tuple_is_constant():
    def run_competition(seed, agents):
        return ce.compete(small_data(), agents, seed=seed)

    agents = ce.KNN(), ce.KNN(3)
    row = ce.study(run_competition, agents=agents, **SERIAL_OPTIONS).iloc[1]
    assert run_competition(row.seed, agents).measures().items() < row.to_dict().items()


def test_study_runs_without_settings(tmp_path):
    for _ in range(2):
        table = ce.study(lambda seed: {"y": 1}, out=tmp_path, **SERIAL_OPTIONS)
    (cell,) = ce.summarize_sweep(table, "y").to_dict("records")
    assert cell == {"mean": 1, "standard_error": 0, "low": 1, "high": 1, "runs": 2}


def test_returned_frame_is_joined_with_settings_and_saved_exactly(tmp_path):
    table = ce.study(build_history_frame, x=[1.5, 2], name="Infinity", out=tmp_path, **SERIAL_OPTIONS)
    for (x, seed), rows in table.groupby(["x", "seed"]):
        assert_frame_equal(rows.set_index("round")[["seat", "y"]], build_history_frame(seed, x, "Infinity"))
    resumed = ce.study(build_history_frame, x=[1.5, 2], name="Infinity", out=tmp_path, **SERIAL_OPTIONS)
    for actual in (resumed, ce.read_sweep(tmp_path)):
        assert_frame_equal(actual, table, check_exact=True)
    for path in tmp_path.rglob("*.json"):
        json.loads(path.read_bytes(), parse_constant=pytest.fail)


def test_format_2_directory_opens_and_resumes(tmp_path):
    """The fixture is never regenerated: every later version must be able to resume it."""
    out = shutil.copytree(FIXTURE, tmp_path / "out")
    expected = pd.read_csv(out / "results.csv")
    assert len(expected) == 12
    assert_frame_equal(ce.read_sweep(out), expected)
    assert_frame_equal(run_study(ce.KNN(3), out=out), expected)
    assert len(run_study(ce.KNN(3), out=out, replicates=3)) == 18


def test_plot_has_line_and_band_per_seat_and_setting(tmp_path):
    def run_two_seat_competition(seed, alpha):
        return ce.compete(
            small_data(), {"a": ce.KNN(), "b": Guess()}, seed=seed, alpha=alpha, record_every=99
        ).history

    table = ce.study(run_two_seat_competition, alpha=[0, 8], n_jobs=1, out=tmp_path)
    shares = table[(table["alpha"] == 8) & (table["seat"] == "b")].groupby("round")["share"]
    for results in (table, tmp_path, tmp_path / "results.csv"):
        ax = ce.plot_sweep(results, "share", x="round").axes[0]
        assert [artist.get_label() for artist in ax.lines] == ["0, a", "0, b", "8, a", "8, b"]
        np.testing.assert_allclose(ax.lines[3].get_ydata(), shares.mean()[1:])
        band = ax.collections[3].get_paths()[0].vertices[:, 1]
        assert band.max() == pytest.approx((shares.mean() + shares.sem()).max())
    differences = ce.summarize_sweep(table, "share", baseline={"alpha": 0}, where={"seat": "a", "round": 99})
    assert differences["mean"].item() > 0.1


def test_summary_treats_integer_counter_column_as_key():
    table = ce.study(
        lambda seed, x: pd.DataFrame({"size": 9, "step": [1, 2], "y": [x, -x]}), x=[1.0], **SERIAL_OPTIONS
    )
    assert ce.summarize_sweep(table, "y")[["step", "mean"]].to_numpy().tolist() == [[1, 1], [2, -1]]


def test_mutating_setting_does_not_affect_other_runs():
    def mutate_settings(seed, model, weights):
        model.learn([[0.0]], [0])
        weights += 1
        return {"rows": model._samples.count, "weight": weights[0]}

    table = ce.study(mutate_settings, model=ce.KNN(), weights=np.zeros(1), **SERIAL_OPTIONS)
    assert table[["rows", "weight"]].to_numpy().tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize(
    ("invalid_function", "message"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: sys.exit(3), "SystemExit"),
        (lambda: None, "must return a dict of numbers, a Result or a DataFrame, got None"),
        (lambda: {"y": "high"}, "'high' for 'y', which is not a number"),
        (lambda: {"y": np.ones(2)}, "not a number"),
        (lambda: pd.DataFrame({"y": [[1]]}), "not a number"),
    ],
)
def test_failed_run_is_isolated_and_reports_cause(invalid_function, message):
    with pytest.warns(FailedRunsWarning, match=f"(?s)2 of 4 runs failed.*x=1, replicate=0.*{message}"):
        table = ce.study(
            lambda seed, x: invalid_function() if x == 1 else pd.DataFrame({"seat": ["a", "b"], "y": x}),
            x=[1, 2],
            **SERIAL_OPTIONS,
        )
    assert table["error"].notna().tolist() == [True] * 2 + [False] * 4
    summary = ce.summarize_sweep(table, "y")
    assert summary["mean"].dropna().tolist() == [2, 2]
    assert summary["failed"].tolist() == [0, 0, 2, 2]


@pytest.mark.parametrize(
    ("function", "settings", "error", "message"),
    [
        (lambda seed, x: {"x": 1}, {"x": 1}, ValueError, "returned 'x', which is the name of a setting"),
        (lambda seed: pd.DataFrame({"seed": [1]}), {}, ValueError, "returned 'seed'"),
        (compute_linear_outputs, {"x": 1, "replicate": 1}, ValueError, "cannot be a setting"),
        (
            compute_linear_outputs,
            {"x": 1, "slpoe": 1},
            TypeError,
            "compute_linear_outputs cannot be called .*slpoe",
        ),
        (compute_linear_outputs, {"x": []}, ValueError, "empty list"),
        (compute_linear_outputs, {"x": [0] * 10**7}, ValueError, "the limit is"),
        ("compute_linear_outputs", {}, TypeError, "function must be a callable"),
    ],
)
def test_study_rejects_invalid_arguments(function, settings, error, message):
    with pytest.raises(error, match=message):
        ce.study(function, **settings, **SERIAL_OPTIONS)


@pytest.mark.parametrize(
    ("function", "settings", "message"),
    [
        (compute_linear_outputs, {"x": [1], "slope": 3}, "without the setting slope"),
        (compute_linear_outputs, {"x": 2}, "x=1, not 2"),
        (compute_linear_outputs, {"x": 1, "seed": 1}, "seed=0, not 1"),
        (lambda seed, x: compute_linear_outputs(seed, x, 3), {"x": 1}, "and is now"),
    ],
)
def test_output_directory_rejects_different_study(tmp_path, function, settings, message):
    ce.study(compute_linear_outputs, x=1, out=tmp_path, **SERIAL_OPTIONS)
    with pytest.raises(ValueError, match=message):
        ce.study(function, out=tmp_path, **settings, **SERIAL_OPTIONS)
    with pytest.raises(ValueError, match="contains a study, not a sweep"):
        ce.sweep("digits", ce.KNN(), n_agents=1, out=tmp_path)


def test_run_files_from_another_study_are_skipped(tmp_path):
    expected = ce.study(compute_linear_outputs, x=1, out=tmp_path / "a", **SERIAL_OPTIONS)
    ce.study(compute_linear_outputs, x=1, seed=1, out=tmp_path / "b", **SERIAL_OPTIONS)
    shutil.copytree(tmp_path / "b/runs", tmp_path / "a/runs", dirs_exist_ok=True)
    for read_table in (
        lambda: ce.read_sweep(tmp_path / "a"),
        lambda: ce.study(compute_linear_outputs, x=1, out=tmp_path / "a", **SERIAL_OPTIONS),
    ):
        with pytest.warns(UserWarning, match=r"2 runs .* belong to another study"):
            assert_frame_equal(read_table(), expected)


def test_user_edits_to_results_table_are_preserved(tmp_path):
    path = tmp_path / "results.csv"
    ce.study(compute_linear_outputs, x=[1], out=tmp_path, **SERIAL_OPTIONS)
    pd.read_csv(path).assign(note=["odd", "fine"]).to_csv(path, index=False)
    edited = path.read_bytes()
    ce.study(compute_linear_outputs, x=[1], out=tmp_path, **SERIAL_OPTIONS)
    assert path.read_bytes() == edited
    with pytest.warns(UserWarning, match="a copy is kept as results-edited-1.csv"):
        ce.study(compute_linear_outputs, x=[0, 1], out=tmp_path, **SERIAL_OPTIONS)
    assert pd.read_csv(path)["note"].fillna("").tolist() == ["", "", "odd", "fine"]
    assert (tmp_path / "results-edited-1.csv").read_bytes() == edited


def test_results_table_without_run_files_is_not_overwritten(tmp_path):
    first = ce.study(compute_linear_outputs, x=[1, 2], out=tmp_path, **SERIAL_OPTIONS)
    shutil.rmtree(tmp_path / "runs")
    with pytest.raises(ValueError, match="only copy"):
        ce.study(compute_linear_outputs, x=[3], out=tmp_path, **SERIAL_OPTIONS)
    assert_frame_equal(ce.study(compute_linear_outputs, x=[1, 2], out=tmp_path, **SERIAL_OPTIONS), first)


@pytest.mark.skipif(os.name != "posix", reason="needs flock")
@pytest.mark.parametrize("error_number", [errno.ENOLCK, errno.ENOSYS])
def test_unsupported_file_lock_raises_error_with_remedy(tmp_path, monkeypatch, error_number):
    def raise_no_locks(*args, **kwargs):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr("fcntl.flock", raise_no_locks)
    with pytest.raises(OSError, match=r"cannot lock .*choose a local directory"):
        ce.study(compute_linear_outputs, x=1, out=tmp_path, **SERIAL_OPTIONS)


def test_run_files_are_synced_after_the_last_run(tmp_path, monkeypatch):
    def count_syncs(seed):
        return {"sync_count": len(synced_inodes)}

    synced_inodes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced_inodes.append(os.fstat(descriptor).st_ino))
    table = ce.study(count_syncs, out=tmp_path, **SERIAL_OPTIONS)
    assert table["sync_count"].nunique() == 1
    assert {path.stat().st_ino for path in tmp_path.glob("runs/*")} < set(synced_inodes)


def test_workers_use_one_thread_and_share_memory_mapped_data():
    def inspect_worker(seed, data):
        buffer = data.matrix
        while not isinstance(buffer, np.memmap):
            buffer = buffer.obj if isinstance(buffer, memoryview) else buffer.base
        threads = max(pool["num_threads"] for pool in threadpool_info())
        return pd.DataFrame({"file": [str(buffer.filename)], "threads": threads, "process": os.getpid()})

    table = ce.study(inspect_worker, data=ce.Preferences(np.ones((300, 300))), replicates=8, n_jobs=2)
    assert table[["file", "threads", "process"]].nunique().tolist() == [1, 1, 2]
    assert table["threads"][0] == 1
    assert not any(map(psutil.pid_exists, table["process"]))
    wait_until(lambda: not Path(table["file"][0]).exists())


def test_worker_that_loads_a_large_model_is_not_restarted():
    def load_model(seed):
        if "large_model" not in vars(sys):
            vars(sys)["large_model"] = np.ones(2**26)  # 512 MB
            time.sleep(1.1)  # Loky looks for leaks once a second.
        return {"process": os.getpid()}

    assert ce.study(load_model, replicates=6, n_jobs=2)["process"].nunique() <= 2


def test_unpicklable_setting_raises_error_with_remedy():
    with pytest.raises(TypeError, match="n_jobs=1"):
        ce.study(compute_linear_outputs, x=threading.Lock(), n_jobs=2)


def run_parallel_study(n_jobs=2):
    return ce.study(compute_linear_outputs, x=[1, 2], replicates=20, n_jobs=n_jobs)


def test_studies_run_in_concurrent_threads_and_child_processes():
    with ThreadPoolExecutor(2) as threads:
        assert_frame_equal(*threads.map(run_parallel_study, (2, 3), timeout=200))
    for daemon in (False, True):
        child = multiprocessing.get_context("spawn").Process(target=run_parallel_study, daemon=daemon)
        child.start()
        child.join(200)
        assert child.exitcode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can kill a worker that holds the GIL")
def test_worker_holding_gil_exits_when_parent_is_killed(tmp_path):
    code = f"""
import os, re, compete_env as ce
def hold_gil(seed):
    os.mkdir({str(tmp_path)!r} + f"/{{os.getpid()}}")
    re.match("(a+)+$", "a" * 99 + "b")
ce.study(hold_gil, n_jobs=2)"""
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as parent:
        wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
        workers = [psutil.Process(int(path.name)) for path in tmp_path.iterdir()]
        parent.kill()
    wait_until(lambda: all(not worker.is_running() or worker.status() == "zombie" for worker in workers))


def test_library_in_custom_install_directory_is_pickled_by_reference(tmp_path, monkeypatch):
    (tmp_path / "installed_module.py").write_text(
        "import threading\nLOCK = threading.Lock()\ndef use_lock(seed):\n    with LOCK: return {'y': 1}"
    )
    (tmp_path / "installed_module-1.dist-info").mkdir()
    (tmp_path / "installed_module-1.dist-info/RECORD").write_text("installed_module.py,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert ce.study(__import__("installed_module").use_lock, n_jobs=2)["y"].sum() == 5


def test_source_checkout_with_egg_info_is_pickled_by_value(tmp_path, monkeypatch):
    module_path = tmp_path / "checkout_module.py"
    module_path.write_text("def get_version(seed):\n    return {'y': 1}")
    (tmp_path / "checkout_module.egg-info").mkdir()
    (tmp_path / "checkout_module.egg-info/SOURCES.txt").write_text("checkout_module.py\n")
    monkeypatch.syspath_prepend(tmp_path)
    function = __import__("checkout_module").get_version
    module_path.write_text("def get_version(seed):\n    return {'y': 200}")
    assert ce.study(function, replicates=2, n_jobs=2)["y"].tolist() == [1, 1]


def test_run_in_worker_can_open_async_vector_environment():
    def sum_observations(seed):
        environments = gymnasium.make_vec("compete_env:compete_env/Pricing-v0", 1, vectorization_mode="async")
        observations, _ = environments.reset(seed=seed)
        environments.close()
        return {"y": float(observations.sum())}

    actual = ce.study(sum_observations, replicates=1, n_jobs=2)
    assert_frame_equal(actual, ce.study(sum_observations, replicates=1, n_jobs=1))


def test_script_without_main_guard_can_send_its_functions_to_subprocesses_of_workers(tmp_path):
    script_path = tmp_path / "script.py"
    script_path.write_text("""
import multiprocessing
import compete_env as ce

def double(value):
    return 2 * value

def store_double(shared_value):
    shared_value.value = double(shared_value.value)

def run_subprocesses(seed):
    shared_value = multiprocessing.Value("i", 3)
    process = multiprocessing.Process(target=store_double, args=(shared_value,))
    process.start()
    process.join()
    with multiprocessing.Pool(1) as pool:
        return {"y": pool.apply(double, (shared_value.value,))}

print(ce.study(run_subprocesses, replicates=1, n_jobs=2)["y"].item())
""")
    assert subprocess.check_output([sys.executable, script_path], text=True, timeout=300).split() == ["12"]


def test_study_command_matches_study_function(tmp_path, capsys):
    options = [
        "study",
        "sweep_agents:guessing",
        "--alpha",
        "-1",
        "inf",
        "--agent=KNN(3)",
        "--replicates",
        "2",
        "--n-jobs",
        "1",
    ]
    assert main([*options, "--out", str(tmp_path)]) == 0
    expected = ce.study(guessing, alpha=[-1, np.inf], agent=ce.KNN(3), **SERIAL_OPTIONS)
    assert_frame_equal(ce.read_sweep(tmp_path), expected)
    assert f"{expected['population_quality'][[2, 5]].mean():.3f} ±" in capsys.readouterr().out
    assert main(["plot", str(tmp_path), "--y", "share"]) == 0
    for invalid_options, message in (
        (["--aplha", "1"], "cannot be called"),
        (["--delay"], "cannot be called"),
        (["--seed", "x"], "--seed"),
    ):
        assert main([*options, *invalid_options]) == 1
        assert message in capsys.readouterr().err


def test_study_command_keeps_plain_arguments_as_strings(capsys):
    strings = ["mlp", "fashion-mnist", "data/a b.csv", "'7'"]
    assert (
        main(
            [
                "study",
                "test_study:build_history_frame",
                "--x",
                "1",
                "--name",
                *strings,
                "--json",
                "--n-jobs",
                "1",
            ]
        )
        == 0
    )
    assert {row["name"] for row in json.loads(capsys.readouterr().out)} == {*strings[:3], "7"}


@pytest.mark.parametrize("command", ["sweep --n-agents 2", "tournament --agents é=knn KNN(3)"])
def test_commands_print_to_ascii_only_stdout(command):
    arguments = [sys.executable, "-m", "compete_env", *command.split(), "--rounds", "20", "--n-jobs", "1"]
    process = subprocess.run(
        arguments, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, check=True
    )
    assert b"+/-" in process.stdout
