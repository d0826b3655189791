"""Resuming a study: loading its saved runs and checking that they are compatible with the new plan."""

import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from os import PathLike
from typing import Any

from compete_env._version import __version__
from compete_env.agents.labels import Label
from compete_env.envs.games.prediction import PredictionGame
from compete_env.envs.games.recommendation import RecommendationGame
from compete_env.experiments.batching import Batching
from compete_env.experiments.grid import Cell, Grid
from compete_env.experiments.runs import Run, RunExecutor
from compete_env.experiments.storage.fingerprints import Fingerprint, compute_fingerprint, hash_data
from compete_env.experiments.storage.migration import EARLIER_RELEASE_HINT, find_redefined_measures
from compete_env.experiments.storage.replay import (
    STALE_RUNS_HINT,
    can_replay,
    check_by_replay,
    select_covering_runs,
)
from compete_env.experiments.storage.store import (
    NEW_DIRECTORY_HINT,
    TABLE_FILENAME,
    Manifest,
    RunStore,
    build_saved_table,
    encode_non_finite,
)

_RECORDED_LIBRARIES = ("numpy", "numba", "scipy", "scikit-learn")
_FUNCTION_KEY = "the function"  # the manifest's key for the fingerprint of `Plan.custom_function`

type _Fingerprints = dict[str, dict[str, Fingerprint]]  # by setting and label
type _SavedFingerprints = dict[str, dict[str, dict[str, Any]]]  # the same, as stored in the manifest


@dataclass(frozen=True)
class Plan:
    """The function and grid of a study, with the metadata that identifies it in an output directory.

    Attributes:
        name: The description in the progress bar.
        function: The callable that receives `seed` and a cell's values.
        grid: The settings and their values.
        shared_settings: The values, other than the seed, that all runs in a directory must have in common.
        custom_function: The user's function before wrapping, if the study has one.
        data_summary: A description of the data, for the manifest.
        get_effective_settings: Returns the settings of a cell that can affect its result.
        batching: How to execute replicates together, if the runs are competitions.
    """

    name: str
    function: Callable[..., Any]
    grid: Grid
    shared_settings: dict[str, Any]
    custom_function: Any = None
    data_summary: str = ""
    get_effective_settings: Callable[[Cell], Cell] | None = None
    batching: Batching | None = None


def build_shared_settings(kind: str, data: Any, rounds: int) -> dict[str, Any]:
    """Return `Plan.shared_settings` for competitions on `data`, which is saved as its fingerprint."""
    is_recommendation = data.task == "recommendation"
    return {
        "kind": kind,
        "market": RecommendationGame.id if is_recommendation else PredictionGame.id,
        "held_out_users": data.n_users if is_recommendation else data.n_test,
        "data": data,
        "rounds": rounds,
    }


@contextmanager
def open_output_directory(
    out: str | PathLike[str], plan: Plan, seed: int, runs: list[Run], replay_runs: RunExecutor | None
) -> Iterator[tuple[list[Run], Callable[[Run], None]]]:
    """Lock the directory `out` and load its saved results into `runs`. Write the results table on exit.

    Args:
        out: The output directory, which is created if it does not exist.
        plan: The study to start or resume.
        seed: The study's root seed.
        runs: All runs of `plan`. The `columns` of saved runs are set in place.
        replay_runs: Executes saved runs again to verify them. If None, they are trusted.

    Yields:
        All finished runs in the directory, and a function that saves a completed run.

    Raises:
        ValueError: The saved runs have other settings or code than `plan`.
        BlockingIOError: Another study holds the lock.
    """
    store = RunStore(out)
    fingerprints = _compute_fingerprints(plan)
    settings = {
        name: value if isinstance(value, Label) else hash_data(value)
        for name, value in plan.shared_settings.items()
    }
    settings["seed"] = seed
    with store.acquire_lock():
        saved_manifest: Any = store.read_manifest()
        saved_runs = store.read_runs(saved_manifest) if saved_manifest else []
        saved_failures = store.read_failures(saved_manifest) if saved_manifest else []
        for run in saved_runs + saved_failures:
            run.settings = plan.grid.defaults | run.settings
        saved_by_key = {run.key: run for run in saved_runs}
        new_runs = [run for run in runs if run.key not in saved_by_key]
        if saved_runs or (store.path / TABLE_FILENAME).exists():
            _check_shared_settings(store, saved_manifest, settings)
            _check_grid(store, saved_manifest, saved_runs, plan.grid)
            if replay_runs is not None:
                _check_code(store, saved_manifest["fingerprints"], fingerprints)
                _verify_runs(store, saved_manifest, saved_runs, plan.grid, fingerprints, replay_runs)
            else:
                _check_value_order(store, saved_manifest["fingerprints"], fingerprints)
                if new_runs and saved_manifest["has_unverified_runs"]:
                    _check_measure_definitions(store, saved_manifest, saved_runs)
        else:  # no result can become stale, so corrected code may reuse the directory
            store.delete_failures()
            saved_failures = []
            saved_manifest = {"columns": {}, "fingerprints": {}, "versions": [], "has_unverified_runs": False}
        manifest = _merge_manifest(saved_manifest, plan, fingerprints) | {
            "has_unverified_runs": saved_manifest["has_unverified_runs"] and replay_runs is None,
            "settings": settings,
        }
        store.save_manifest(manifest)
        for run in runs:
            if saved_run := saved_by_key.get(run.key):
                run.columns = saved_run.columns
                run.defaults = saved_run.defaults
        try:
            yield saved_runs, store.save_run
        finally:
            store.sync_runs()
        completed_runs = [run for run in new_runs if run.columns is not None or run.error]
        if saved_runs or any(run.columns is not None for run in completed_runs):
            # Earlier formats left failed runs out of the table.
            previous_tables = [
                build_saved_table(previous_runs, saved_manifest)
                for previous_runs in (saved_runs, saved_runs + saved_failures)
                if previous_runs
            ]
            table = build_saved_table(completed_runs + saved_runs + saved_failures, manifest)
            store.save_table(table, previous_tables)


def _compute_fingerprints(plan: Plan) -> _Fingerprints:
    """Return the fingerprint of each value in `plan` that its label does not fully describe."""
    values = dict(plan.grid.values)
    if plan.custom_function:
        values[_FUNCTION_KEY] = {"": plan.custom_function}
    fingerprints: _Fingerprints = {}
    for name, values_by_label in values.items():
        for label, value in values_by_label.items():
            if not isinstance(value, Label):
                fingerprints.setdefault(name, {})[str(label)] = compute_fingerprint(value)
    return fingerprints


def _verify_runs(
    store: RunStore,
    manifest: Manifest,
    saved_runs: list[Run],
    grid: Grid,
    fingerprints: _Fingerprints,
    replay_runs: RunExecutor,
) -> None:
    """Replay each of `saved_runs` that can reach a changed value, and a sample of the others.

    A changed value is not an error by itself, because it may be a counter, a cache or a timestamp.

    Raises:
        ValueError: A run returns another result, or needs to be replayed with a value that is not in `grid`.
    """
    saved_fingerprints = manifest["fingerprints"]
    changed_labels = {
        (name, label)
        for name, label, saved, current in _pair_fingerprints(saved_fingerprints, fingerprints)
        if current.state is None or saved.get("state") != current.state
    }
    is_every_run_affected = manifest["has_unverified_runs"] or (_FUNCTION_KEY, "") in changed_labels
    affected_runs = [
        run
        for run in saved_runs
        if is_every_run_affected
        or any((name, str(label)) in changed_labels for name, label in run.settings.items())
    ]
    if manifest["has_unverified_runs"]:
        cause = "An earlier release wrote it, and some measures have changed meaning since"
        remedy = f"If the code is unchanged, {EARLIER_RELEASE_HINT}"
    elif affected_runs:
        cause = f"A value has changed that {_format_subject(*min(changed_labels))} can reach"
        remedy = STALE_RUNS_HINT
    else:
        cause = (
            "A library, a file or the processor has changed, or the run is not deterministic given its seed"
        )
        remedy = STALE_RUNS_HINT
    for run in affected_runs:
        if not can_replay(run, grid, saved_fingerprints):
            raise ValueError(
                f"{store.path} contains a run with {run.format_identity(grid)} that must be replayed. "
                f"{cause}: list that run's values too, or {NEW_DIRECTORY_HINT}"
            )
    sample = []
    if affected_runs or _is_replay_required(manifest, fingerprints):
        replayable_runs = [run for run in saved_runs if can_replay(run, grid, saved_fingerprints)]
        sample = select_covering_runs(grid, replayable_runs)
    # The sample and the first replicate of each cell come first, so that a difference is found early.
    affected_runs.sort(key=lambda run: run.replicate)
    check_by_replay(store, grid, sample + affected_runs, replay_runs, f"{cause}. {remedy}")


def _check_measure_definitions(store: RunStore, manifest: Manifest, saved_runs: list[Run]) -> None:
    """Raise ValueError if one of `saved_runs` predates format 3 and has a measure that was redefined."""
    for run in saved_runs:
        if run.defaults is None and (measures := find_redefined_measures(manifest, run)):
            raise ValueError(
                f"{store.path} was written by an earlier release, with another definition of {measures}: "
                f"{EARLIER_RELEASE_HINT}"
            )


def _is_replay_required(manifest: Manifest, fingerprints: _Fingerprints) -> bool:
    """Return whether results may have changed although `fingerprints` match those in `manifest`."""
    saved_versions = {versions["compete-env"] for versions in manifest["versions"]}
    return saved_versions != {__version__} or not all(
        fingerprint.is_complete for by_label in fingerprints.values() for fingerprint in by_label.values()
    )


def _check_shared_settings(store: RunStore, manifest: Manifest, current: dict[str, Any]) -> None:
    """Raise ValueError if a setting in `current` differs from its value in `manifest`."""
    saved = manifest["settings"]
    for name, value in current.items():
        saved_value = saved.get(name)
        if saved_value == value:
            continue
        match name:
            case "kind":
                difference = f", not a {value}"
            case "data" if "test_sample" in current and "test_sample" not in saved:
                raise ValueError(
                    f"{store.path} contains a sweep on other data, or from an earlier release that measured "
                    f"all replicates on one test_sample: {EARLIER_RELEASE_HINT}"
                )
            case "settings" if manifest["has_unverified_runs"]:
                raise ValueError(
                    f"{store.path} contains a tournament from an earlier release, in which policies played "
                    f"on training users by default: {EARLIER_RELEASE_HINT}"
                )
            case "data":
                difference = " on other data"
            case "held_out_users":
                difference = f" on other data or test_sample ({saved_value} held out, not {value})"
            case _:
                difference = f" with {name}={saved_value!r}, not {value!r}"
        raise ValueError(
            f"{store.path} contains a {saved['kind']}{difference}: pass the same settings, "
            f"or {NEW_DIRECTORY_HINT}"
        )


def _check_grid(store: RunStore, manifest: Manifest, saved_runs: list[Run], grid: Grid) -> None:
    """Raise ValueError unless `grid` has the settings of `saved_runs` and only its axes have new values."""
    kind = manifest["settings"]["kind"]
    prefix = f"{store.path} contains a {kind}"
    if not saved_runs:
        if manifest["columns"] != {name: encode_non_finite(list(grid.values[name])) for name in grid.columns}:
            raise ValueError(
                f"{prefix} whose run files are missing, so {TABLE_FILENAME} is the only copy of its results: "
                f"{NEW_DIRECTORY_HINT}"
            )
        return
    if differing_names := saved_runs[0].settings.keys() ^ grid.values.keys():
        name = min(differing_names)
        preposition = "without" if name in grid.values else "with"
        raise ValueError(
            f"{prefix} {preposition} the setting {name}: pass the same settings, or {NEW_DIRECTORY_HINT}"
        )
    for name in grid.values:
        if name in grid.axes:
            continue
        (label,) = grid.values[name]
        saved_labels = dict.fromkeys(run.settings.get(name) for run in saved_runs)
        if label not in saved_labels:
            hint = "list the old and new values to extend the grid"
            if kind == "tournament":
                hint = "pass the same settings"
            raise ValueError(
                f"{prefix} with {name}={', '.join(map(str, saved_labels))}, not {label}: {hint}, "
                f"or {NEW_DIRECTORY_HINT}"
            )


def _pair_fingerprints(
    saved: _SavedFingerprints, current: _Fingerprints
) -> Iterator[tuple[str, str, dict[str, Any], Fingerprint]]:
    """Yield the setting, the label and both fingerprints of each value that is in `saved` and `current`."""
    for name, by_label in current.items():
        for label, fingerprint in by_label.items():
            if label in saved.get(name, {}):
                yield name, label, saved[name][label], fingerprint


def _format_subject(name: str, label: str) -> str:
    return name if name == _FUNCTION_KEY else f"the {name} called {label}"


def _check_code(store: RunStore, saved: _SavedFingerprints, current: _Fingerprints) -> None:
    """Raise ValueError if a function has different code in `saved` and `current`."""
    for name, label, record, fingerprint in _pair_fingerprints(saved, current):
        if record.get("interpreter") != sys.implementation.cache_tag:  # the bytecode is not comparable
            continue
        for function_name, digest in fingerprint.code.items():
            if record["code"].get(function_name, digest) != digest:
                raise ValueError(
                    f"{store.path} contains runs of {_format_subject(name, label)}, whose code has changed "
                    f"in {function_name}. {STALE_RUNS_HINT}"
                )


def _check_value_order(store: RunStore, saved: _SavedFingerprints, current: _Fingerprints) -> None:
    """Raise ValueError if values that share a label were reordered or removed.

    Such values are distinguished by their index, so a moved value would receive another value's runs.
    """
    for name, by_label in current.items():
        saved_digests = {label: record.get("state") for label, record in saved.get(name, {}).items()}
        for label in sorted(by_label.keys() & saved_digests.keys()):
            base_label = label.partition(" #")[0]
            colliding_labels = [other for other in saved_digests if other.partition(" #")[0] == base_label]
            colliding_digests = [saved_digests[other] for other in colliding_labels]
            digest = by_label[label].state
            has_moved = digest != saved_digests[label] and digest in colliding_digests
            if has_moved or not by_label.keys() >= set(colliding_labels):
                raise ValueError(
                    f"{store.path} distinguishes {' and '.join(colliding_labels)} only by their indices in "
                    f"the list for {name}: list them all in the same order, or {NEW_DIRECTORY_HINT}"
                )


def _merge_manifest(saved: Manifest, plan: Plan, fingerprints: _Fingerprints) -> Manifest:
    """Return the `saved` manifest extended by `plan`. A subset of the saved grid keeps the row order."""
    columns = dict(saved["columns"])
    for name in plan.grid.columns:
        old_labels = columns.get(name, [])
        new_labels = encode_non_finite(list(plan.grid.values[name]))
        is_subset = set(new_labels) <= set(old_labels)
        columns[name] = old_labels if is_subset else list(dict.fromkeys(new_labels + old_labels))
    column_order = plan.grid.columns if saved["columns"].keys() < set(plan.grid.columns) else columns
    merged_fingerprints = dict(saved["fingerprints"])
    for name, by_label in fingerprints.items():
        records = {
            label: {
                "state": fingerprint.state,
                "code": fingerprint.code,
                "interpreter": sys.implementation.cache_tag,
            }
            for label, fingerprint in by_label.items()
        }
        merged_fingerprints[name] = merged_fingerprints.get(name, {}) | records
    versions = _get_versions()
    return {
        "summary": plan.data_summary.splitlines(),
        "columns": {name: columns[name] for name in column_order},
        "fingerprints": merged_fingerprints,
        "versions": saved["versions"] if versions in saved["versions"] else [*saved["versions"], versions],
    }


def _get_versions() -> dict[str, str]:
    """Return the platform and the versions of this package, Python and `_RECORDED_LIBRARIES`."""
    return {
        "compete-env": __version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        **{library: metadata.version(library) for library in _RECORDED_LIBRARIES},
    }
