"""Regeneration of everything that the benchmark ships: tuning, training and scoring of all baselines."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from compete_env._core.checks import check_float, import_optional
from compete_env._core.progress import show_progress
from compete_env.data.arrays import to_list
from compete_env.experiments.benchmark.records import (
    RECORDS_FILE,
    Measurement,
    build_records,
    format_records,
    load_records,
    save_policies,
)
from compete_env.experiments.benchmark.report import table, write_report
from compete_env.experiments.benchmark.suite import get_task, tasks
from compete_env.experiments.benchmark.task import BenchmarkTask, Part, PartResult
from compete_env.experiments.workers.pool import open_workers

if TYPE_CHECKING:
    import pandas as pd

type _Job = tuple[BenchmarkTask, str, Part, float]  # A task, a part's name, that part, and the effort.


def regenerate(
    out: str | PathLike[str],
    names: str | Iterable[str] = (),
    *,
    effort: float = 1.0,
    n_jobs: int = -1,
    cluster: Any = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Tune, train and score the baselines and the upper bounds again. This requires torch.

    Each rule, training seed and bound is saved when it is complete, so a second call resumes. The results
    of a task do not depend on the other `names` or on `n_jobs`. The package's files are not modified.

    Args:
        out: The output directory. It receives `baselines.json` and `policies/`, which are the files that the
            package ships, the files of `write_report`, and `parts/`, from which a call resumes. Records of
            other tasks that its `baselines.json` already has are kept.
        names: A task's name, or several. By default all tasks.
        effort: A multiplier for the budgets of tuning, training and evaluation. Use less than 1 for a quick
            estimate.
        n_jobs: The number of worker processes, or -1 for one for each core.
        cluster: As for `study`. Its workers must be able to read `out`.
        progress: Whether to show a progress bar on a terminal or in a notebook.

    Returns:
        The `table` of the new results of `names`.

    Raises:
        ValueError: If a name is unknown, or `out` has results of a task with another `effort`.
    """
    import_optional("torch", "torch")
    effort = check_float("effort", effort, 1e-4, 100)
    output_directory = Path(out).expanduser().absolute()
    names = list(dict.fromkeys(get_task(name).name for name in to_list(names) or tasks()))
    selected_tasks = [replace(get_task(name), results_directory=output_directory) for name in names]
    completed_jobs: list[_Job] = []
    with open_workers(n_jobs, cluster) as workers:
        for stages in zip_longest(*(task.list_stages() for task in selected_tasks), fillvalue={}):
            jobs = [
                (task, name, part, effort)
                for task, stage in zip(selected_tasks, stages)
                for name, part in stage.items()
            ]
            _execute_jobs([job for job in jobs if _load_measurements(job) is None], workers, progress)
            completed_jobs += jobs
            _update_records(output_directory, completed_jobs)
    records = load_records(output_directory)
    write_report(output_directory, records)
    return table([record for record in records if record["task"] in names])


def _execute_jobs(jobs: list[_Job], workers: Any, progress: bool) -> None:
    """Run `jobs` on `workers`, and save each result as soon as it is complete."""
    if not jobs:
        return
    results = workers.map_unordered(_execute_job, jobs)
    with closing(results), show_progress("Regenerating", progress) as report_progress:
        for completed_count, (index, result) in enumerate(results, 1):
            if isinstance(result, Exception):
                raise result
            _save_result(jobs[index], result)
            report_progress(completed_count, len(jobs))


def _execute_job(job: _Job) -> PartResult:
    task, _, part, effort = job
    return part(task, effort)


def _get_part_path(job: _Job) -> Path:
    task, name, *_ = job
    return task.results_directory / "parts" / task.name / f"{name}.json"


def _save_result(job: _Job, result: PartResult) -> None:
    """Write the policies of `result`, and then its measurements, whose file marks `job` as complete."""
    task, *_, effort = job
    for name, policy in result.policies.items():
        save_policies(policy, task.results_directory, f"{task.name}_{name}")
    measurements = [(*fields, returns.tolist()) for *fields, returns in result.measurements]
    _write_atomically(_get_part_path(job), json.dumps({"effort": effort, "measurements": measurements}))


def _load_measurements(job: _Job) -> list[Measurement] | None:
    """Return the saved measurements of `job`, or None if it is not complete."""
    task, *_, effort = job
    path = _get_part_path(job)
    if not path.exists():
        return None
    saved = json.loads(path.read_text(encoding="utf-8"))
    if saved["effort"] != effort:
        raise ValueError(
            f"{task.results_directory} has results of {task.name} with effort={saved['effort']}, got "
            f"effort={effort}: pass the same effort to resume, or use a new output directory"
        )
    return [
        Measurement(name, kind, settings, np.array(returns))
        for name, kind, settings, returns in saved["measurements"]
    ]


def _update_records(directory: Path, completed_jobs: list[_Job]) -> None:
    """Replace the records of the tasks of `completed_jobs` in `directory`, and keep those of other tasks."""
    measurements: dict[str, list[Measurement]] = {}
    for job in completed_jobs:
        measurements.setdefault(job[0].name, []).extend(_load_measurements(job) or ())
    path = directory / RECORDS_FILE
    old_records = load_records(directory) if path.exists() else []
    records = []
    for name in tasks():
        if name in measurements:
            records += build_records(name, measurements[name])
        else:
            records += [record for record in old_records if record["task"] == name]
    _write_atomically(path, format_records(records))


def _write_atomically(path: Path, text: str) -> None:
    """Write `text` to `path`, so that an interruption leaves no partial file there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".tmp")
    temporary_path.write_text(text, encoding="utf-8")
    temporary_path.replace(path)
