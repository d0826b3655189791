"""The files of an output directory, each of which is written atomically."""

from __future__ import annotations

import hashlib
import itertools
import json
import math
import os
import re
import shutil
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compete_env.agents.labels import Label
from compete_env.experiments.grid import NON_FINITE_STRINGS, derive_replicate_seed
from compete_env.experiments.runs import Columns, Run, build_table
from compete_env.experiments.storage.table_files import format_csv, merge_added_columns
from compete_env.market.defaults import AppliedDefault

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 3
MANIFEST_FILENAME = "sweep.json"
TABLE_FILENAME = "results.csv"
RUNS_DIRECTORY = "runs"
FAILURES_DIRECTORY = "failed"
NEW_DIRECTORY_HINT = "choose another output directory"

type Manifest = dict[str, Any]


def read_sweep(folder: str | PathLike[str]) -> pd.DataFrame:
    """Read all finished and failed runs in a results directory, without executing any.

    It reads every format that this package has written, also while a study is running in the directory. A
    corrupt run file, or one from another study, is skipped with a warning.

    Args:
        folder: The directory that was passed as `out` to `study`, `sweep` or `tournament`.

    Returns:
        A table like the one that `study` returns, with the runs of all calls that used the directory. A
        failed run has one row, with an `error`. A tournament's table has one row for each seat of each game,
        and its columns `first` and `second` name the agents in seats 0 and 1.

    Raises:
        FileNotFoundError: If `folder` has no `sweep.json`.
        ValueError: If `folder` has no run, or its `sweep.json` is corrupt or has a newer format.

    Example:
        >>> import compete_env as ce
        >>> table = ce.sweep("digits", ce.KNN(), n_agents=2, rounds=50, n_jobs=1, out="runs/knn")
        >>> ce.read_sweep("runs/knn").equals(table)
        True
    """
    store = RunStore(folder)
    manifest = store.read_manifest()
    if manifest is None:
        raise FileNotFoundError(
            f"{str(folder)!r} is not the output directory of a study: it has no {MANIFEST_FILENAME}"
        )
    runs = store.read_runs(manifest) + store.read_failures(manifest)
    if not runs:
        raise ValueError(f"{str(folder)!r} has no finished run yet")
    return build_saved_table(runs, manifest)


def build_saved_table(runs: list[Run], manifest: Manifest) -> pd.DataFrame:
    """Return the results table of `runs`, sorted in the order of the columns and labels in `manifest`.

    A failed run is omitted if another attempt at it comes earlier in `runs`.
    """
    ranks: dict[str, dict[Any, int]] = {
        name: {_decode_non_finite(label): rank for rank, label in enumerate(labels)}
        for name, labels in manifest["columns"].items()
    }

    def get_sort_key(run: Run) -> list[Any]:
        labels = {name: run.settings.get(name) for name in ranks}
        return [*((ranks[name].get(label, -1), str(label)) for name, label in labels.items()), run.replicate]

    listed_runs = []
    listed_keys = set()
    for run in runs:
        key = (*map(run.settings.get, ranks), run.replicate)
        if not (run.error and key in listed_keys):
            listed_runs.append(run)
            listed_keys.add(key)
    return build_table(sorted(listed_runs, key=get_sort_key), list(ranks))


class RunStore:
    """File access for one output directory. The `resume` module decides what may be written."""

    def __init__(self, directory: str | PathLike[str]) -> None:
        self.path = Path(directory).expanduser()
        self._unsynced_paths: list[Path] = []

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create the directory and hold its write lock, which the OS releases if this process dies.

        Raises:
            NotADirectoryError: The path is a file.
            FileExistsError: The directory has no manifest, and has files that a study would overwrite.
            BlockingIOError: Another study holds the lock.
            OSError: The file system does not support locks.
        """
        from filelock import FileLock, Timeout

        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"out must be a directory, but {str(self.path)!r} is a file")
        for name in (RUNS_DIRECTORY, FAILURES_DIRECTORY, TABLE_FILENAME):
            if (self.path / name).exists() and not (self.path / MANIFEST_FILENAME).exists():
                raise FileExistsError(
                    f"{self.path} has {name} but no {MANIFEST_FILENAME}: {NEW_DIRECTORY_HINT}"
                )
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock", fallback_to_soft=False).acquire(blocking=False)
        except Timeout:
            raise BlockingIOError(
                f"another study is running in {self.path}: wait for it, or {NEW_DIRECTORY_HINT}"
            ) from None
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot lock {self.path} ({error.strerror}), so concurrent studies could mix their runs. "
                "Some network file systems do not support locks: choose a local directory, and copy it when "
                "the study ends",
            ) from error
        with lock:
            yield

    def read_manifest(self) -> Manifest | None:
        """Return the content of `sweep.json`, or None if the file does not exist.

        Raises:
            ValueError: The file is corrupt, or its format is newer than `FORMAT_VERSION`.
        """
        path = self.path / MANIFEST_FILENAME
        if not path.exists():
            return None
        try:
            manifest = json.loads(path.read_bytes())
            is_newer_format = manifest["format"] > FORMAT_VERSION
            if not is_newer_format:
                _normalize_manifest(manifest)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} is corrupt, or is not a study's manifest: {error!r}") from error
        if is_newer_format:
            raise ValueError(
                f"{path} has format {manifest['format']}, and this version reads up to {FORMAT_VERSION}: "
                "upgrade compete-env"
            )
        return manifest

    def read_runs(self, manifest: Manifest) -> list[Run]:
        """Return the finished runs of the study in `manifest`. Skip other files with a warning."""
        return self._read_run_files(manifest, (self.path / RUNS_DIRECTORY).glob("[!.]*.json"))

    def read_failures(self, manifest: Manifest) -> list[Run]:
        """Return the failed runs of the study in `manifest`. Skip other files with a warning."""
        return self._read_run_files(manifest, (self.path / FAILURES_DIRECTORY).glob("[!.]*.txt"))

    def delete_failures(self) -> None:
        """Delete the files of all failed runs."""
        for path in (self.path / FAILURES_DIRECTORY).glob("*-r*.txt"):
            path.unlink()

    def _read_run_files(self, manifest: Manifest, paths: Iterable[Path]) -> list[Run]:
        """Return the runs in `paths` that belong to the study in `manifest`."""
        settings = manifest["settings"]
        study_id = _hash_settings(settings)
        get_seed = cache(partial(derive_replicate_seed, settings["seed"]))
        runs = {}
        foreign_count = 0
        for path in sorted(paths):
            try:
                text = path.read_text(encoding="utf-8")
                record, record_length = json.JSONDecoder().raw_decode(text)
                if path.suffix == ".json":
                    run = _parse_run(record)
                else:
                    run = _parse_failure(record, text[record_length:].lstrip())
                has_same_study = record.get("study", study_id) == study_id
                has_same_rounds = record.get("rounds") in (None, settings.get("rounds"))
                if run.seed == get_seed(run.replicate) and has_same_study and has_same_rounds:
                    runs[run.key] = run
                else:
                    foreign_count += 1
            except FileNotFoundError:  # a running study has retried this failed run
                continue
            except (ValueError, KeyError, TypeError, AttributeError):
                warnings.warn(f"{path} is corrupt and is skipped", stacklevel=2)
        if foreign_count:
            message = f"{foreign_count:,} runs in {self.path} belong to another study and are skipped"
            warnings.warn(message, stacklevel=2)
        return list(runs.values())

    def save_manifest(self, manifest: Manifest) -> None:
        """Write `manifest` to `sweep.json`. This must precede `save_run`."""
        self._study_id = _hash_settings(manifest["settings"])
        text = _format_json({"format": FORMAT_VERSION} | manifest, indent=1)
        self._write_atomically(self.path / MANIFEST_FILENAME, text)

    def save_run(self, run: Run) -> None:
        """Write the columns of `run` or, if it failed, its traceback."""
        digest = _hash_settings(run.settings | {"seed": run.seed, "": self._study_id})
        stem = f"{digest}-r{run.replicate}"
        record = {
            "study": self._study_id,
            "settings": run.settings,
            "replicate": run.replicate,
            "seed": run.seed,
        }
        failure_path = self.path / FAILURES_DIRECTORY / f"{stem}.txt"
        if run.columns is None:
            self._write_atomically(failure_path, _format_json(record | {"error": run.error}) + run.traceback)
            return
        # "text" lists the strings that would otherwise be decoded as non-finite floats.
        string_indices = {
            name: indices
            for name, values in run.columns.items()
            if (indices := [index for index, value in enumerate(values) if value in NON_FINITE_STRINGS])
        }
        record |= {"columns": run.columns, "text": string_indices, "defaults": run.defaults}
        if run.batch_seeds:
            record["batch_seeds"] = list(run.batch_seeds)
        path = self.path / RUNS_DIRECTORY / f"{stem}.json"
        # An fsync would cost more than a short run, so it is deferred to `sync_runs`.
        self._write_atomically(path, _format_json(record), fsync=False)
        self._unsynced_paths.append(path)
        failure_path.unlink(missing_ok=True)

    def sync_runs(self) -> None:
        """Flush the files that `save_run` has written, and their directory entries, to the disk."""
        for path in self._unsynced_paths:
            _sync_path(path, os.O_RDWR)
        if self._unsynced_paths and os.name == "posix":  # Windows cannot open a directory
            for directory in (self.path / RUNS_DIRECTORY, self.path):
                _sync_path(directory, os.O_RDONLY)
        self._unsynced_paths.clear()

    def save_table(self, table: pd.DataFrame, previous_tables: list[pd.DataFrame]) -> None:
        """Write `results.csv` for other programs to read, preserving any edits that a user made to it.

        Args:
            table: All finished and failed runs.
            previous_tables: The tables that an earlier study may have written to the file.
        """
        path = self.path / TABLE_FILENAME
        text = format_csv(table)
        if path.exists():
            previous_texts = list(map(format_csv, previous_tables))
            generated_lines = set(_encode_text("".join([*previous_texts, text])).splitlines())
            is_edited = not generated_lines.issuperset(path.read_bytes().splitlines())
            if is_edited:
                if text in previous_texts:
                    return
                backup_path = _create_backup(path)
                try:
                    text, details = merge_added_columns(table, path)
                except ValueError as error:
                    details = [f"The added data is only in the copy: {error}"]
                message = f"{path} was edited, so a copy is kept as {backup_path.name}"
                warnings.warn(". ".join([message, *details]), stacklevel=2)
        self._write_atomically(path, text)

    def _write_atomically(self, path: Path, text: str, fsync: bool = True) -> None:
        """Write `text` to a temporary file and rename it to `path`."""
        temporary_path = self.path / ".partial"
        try:
            path.parent.mkdir(exist_ok=True)
            with temporary_path.open("wb") as file:
                file.write(_encode_text(text))
                file.flush()
                if fsync:
                    os.fsync(file.fileno())
            temporary_path.replace(path)
        except OSError as error:
            with suppress(OSError):
                temporary_path.unlink()
            raise OSError(
                error.errno,
                f"cannot write {path}: {error.strerror}. The saved runs are intact: rerun to resume",
            ) from error


def _normalize_manifest(manifest: Manifest) -> None:
    """Check that `manifest` has the required keys, and upgrade formats 1 and 2 in place."""
    missing_keys = {"seed", "compete-env"} - {*manifest["settings"], *manifest["versions"][0]}
    if missing_keys or not isinstance(manifest["columns"], dict):
        raise KeyError(missing_keys or "columns")
    fingerprints = manifest["fingerprints"].items()
    if manifest["format"] == 1:  # it stores only sweeps
        manifest["settings"]["kind"] = "sweep"
    if manifest["format"] <= 2:  # its digests are not comparable
        manifest["fingerprints"] = {name: {label: {} for label in labels} for name, labels in fingerprints}
    manifest.setdefault("has_unverified_runs", True)


def _sync_path(path: Path, flags: int) -> None:
    """Open `path` with `flags` and flush it to the disk."""
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _create_backup(path: Path) -> Path:
    """Copy `path` to the first unused `results-edited-N` file name, and return the copy's path."""
    candidates = (path.with_stem(f"results-edited-{number}") for number in itertools.count(1))
    backup_path = next(candidate for candidate in candidates if not candidate.exists())
    shutil.copyfile(path, backup_path)
    return backup_path


def _parse_run(record: dict[str, Any]) -> Run:
    """Return the run in `record`, the content of a run file of any format."""
    columns: Columns
    if "measures" in record:  # format 1
        columns = {"rounds": [int(record["rounds"])]}
        columns |= {name: [float(value)] for name, value in record["measures"].items()}
    else:
        columns = {name: list(map(_decode_non_finite, values)) for name, values in record["columns"].items()}
        for name, indices in record["text"].items():
            for index in indices:
                columns[name][index] = record["columns"][name][index]
    run = _parse_identity(record)
    run.columns = columns
    run.batch_seeds = tuple(record.get("batch_seeds", ()))
    if record.get("defaults") is not None:
        run.defaults = [AppliedDefault(*default) for default in record["defaults"]]
    return run


def _parse_failure(record: dict[str, Any], traceback: str) -> Run:
    """Return the failed run whose file has the header `record`, followed by `traceback`."""
    run = _parse_identity(record)
    run.traceback = traceback
    # In formats 1 and 2 the message is only in the traceback, after its last indented line.
    message = " ".join(re.split(r"(?m)^  .*\n", traceback)[-1].split())
    run.error = record.get("error") or message or "see the traceback"
    return run


def _parse_identity(record: dict[str, Any]) -> Run:
    """Return a run with the settings, replicate and seed in `record`, and no outcome."""
    settings = {name: _decode_non_finite(value) for name, value in record["settings"].items()}
    return Run(settings, int(record["replicate"]), int(record["seed"]))


def _hash_settings(settings: dict[str, Any]) -> str:
    """Return a 16-digit digest of `settings` that is independent of their order."""
    return hashlib.sha256(_encode_text(repr(sorted(settings.items())))).hexdigest()[:16]


def _encode_text(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _format_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(encode_non_finite(value), indent=indent, ensure_ascii=False, allow_nan=False) + "\n"


def encode_non_finite(value: Any) -> Any:
    """Return `value` with each non-finite float replaced by a string, as strict JSON requires."""
    if isinstance(value, dict):
        return {key: encode_non_finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(encode_non_finite, value))
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _decode_non_finite(value: Label) -> Label:
    return float(value) if value in NON_FINITE_STRINGS else value
