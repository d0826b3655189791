"""The loop over cells and replicates that studies, sweeps, tournaments and presets share."""

import traceback
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Any

from compete_env._core.checks import check_bool, check_int
from compete_env._core.progress import show_progress
from compete_env.experiments.batching import group_by_batch
from compete_env.experiments.grid import Cell, Grid, derive_replicate_seed
from compete_env.experiments.pairing import PairingCheck
from compete_env.experiments.runs import (
    ACTUAL_ROUNDS_COLUMN,
    RESERVED_COLUMNS,
    Columns,
    Run,
    RunExecutor,
    convert_to_columns,
)
from compete_env.experiments.storage.resume import Plan, open_output_directory
from compete_env.experiments.workers.pool import WorkerPool, open_workers
from compete_env.market.defaults import AppliedDefault, collect_defaults
from compete_env.market.result import FORMAT_2_MEASURES

_MAX_LISTED_FAILURES = 5

# A run's columns, error, traceback, defaults and batch seeds.
type _Outcome = tuple[Columns | None, str, str, list[AppliedDefault] | None, tuple[int, ...]]


class FailedRunsWarning(UserWarning):
    """Some of a study's runs failed. Their rows have an `error` and no measures."""


@dataclass(frozen=True)
class ExecutionOptions:
    """The execution options of a study. `study` documents each field."""

    replicates: int
    seed: int
    out: str | PathLike[str] | None
    n_jobs: int
    cluster: Any
    progress: bool
    trust_saved: bool

    def __post_init__(self) -> None:
        check_int("seed", self.seed)
        check_bool("trust_saved", self.trust_saved)


def execute_plan(plan: Plan, options: ExecutionOptions, stop_at_failure: bool = False) -> list[Run]:
    """Load the saved runs of `plan` from `options.out`, then execute and save the others.

    Args:
        plan: The function and its grid.
        options: The execution options.
        stop_at_failure: Return after the first failed run, leaving the remaining runs unfinished.

    Returns:
        All runs, in the row order of the results table.

    Raises:
        ValueError: A returned column has the name of a setting or of a reserved column, or defaults gave
            two cells different lengths or users.
    """
    seeds = [derive_replicate_seed(options.seed, replicate) for replicate in range(options.replicates)]
    cells = plan.grid.list_cells()
    runs = [Run(cell, replicate, seed) for cell in cells for replicate, seed in enumerate(seeds)]
    with ExitStack() as stack:
        workers = stack.enter_context(open_workers(options.n_jobs, options.cluster))
        execute_runs = partial(_execute_runs, plan, workers, options.progress)
        pairing_check = PairingCheck(plan.grid)
        save_run = None
        if options.out is not None:
            replay_runs = None if options.trust_saved else partial(execute_runs, "Checking saved runs")
            directory = open_output_directory(options.out, plan, int(options.seed), runs, replay_runs)
            saved_runs, save_run = stack.enter_context(directory)
            for run in saved_runs:
                pairing_check.add_run(run)
        if plan.batching:
            plan.batching.assign_batches([run for run in runs if run.columns is None], workers.worker_count)
        # Ordering by replicate lets an interrupted study cover the whole grid.
        ordered_runs = sorted(runs, key=lambda run: run.replicate)
        completed_runs = _execute_unique_runs(plan, ordered_runs, partial(execute_runs, plan.name))
        for run in stack.enter_context(closing(completed_runs)):
            _check_column_names(run)
            pairing_check.add_run(run)
            if save_run is not None:
                save_run(run)
            if run.error and stop_at_failure:
                break
    return runs


def report_failures(grid: Grid, runs: list[Run], raise_on_any_failure: bool = False) -> None:
    """Issue a `FailedRunsWarning` that lists the failed `runs`, if there are any.

    Args:
        grid: The grid that `runs` belong to.
        runs: The result of `execute_plan`.
        raise_on_any_failure: Raise even if only some runs failed.

    Raises:
        ValueError: All runs failed, or one did and `raise_on_any_failure` is true.
    """
    failed_runs = [run for run in runs if run.error]
    if not failed_runs:
        return
    lines = [f"{run.format_identity(grid)}: {run.error}" for run in failed_runs[:_MAX_LISTED_FAILURES]]
    if raise_on_any_failure or len(failed_runs) == len(runs):
        prefix = "a run failed," if raise_on_any_failure else "every run failed, the first"
        error = ValueError(f"{prefix} with {lines[0]}")
        error.add_note(failed_runs[0].traceback)
        raise error
    if len(failed_runs) > len(lines):
        lines.append(f"and {len(failed_runs) - len(lines):,} more")
    message = "\n  ".join([f"{len(failed_runs):,} of {len(runs):,} runs failed:", *lines])
    warnings.warn(message, FailedRunsWarning, stacklevel=3)


def _check_column_names(run: Run) -> None:
    """Raise ValueError if a column that `run` returned would overwrite another column of the table."""
    for name in run.columns or ():
        if name in run.settings or name in RESERVED_COLUMNS:
            raise ValueError(
                f"the function returned {name!r}, which is the name of a setting or a reserved column: "
                "rename it"
            )


def _execute_unique_runs(plan: Plan, runs: list[Run], execute_runs: RunExecutor) -> Generator[Run]:
    """Complete and yield the unfinished `runs`, executing at most one per group of equivalent runs."""
    groups = _group_equivalent_runs(plan, runs)
    representatives = [group[0] for group in groups]
    duplicates = {id(first): [run for run in rest if run.columns is None] for first, *rest in groups}

    def copy_to_duplicates(source: Run) -> Iterator[Run]:
        for run in duplicates[id(source)]:
            run.columns = source.columns
            run.error = source.error
            run.traceback = source.traceback
            run.defaults = source.defaults
            yield run

    for run in representatives:
        if run.columns is not None:
            yield from copy_to_duplicates(run)
    with closing(execute_runs([run for run in representatives if run.columns is None])) as completed_runs:
        for run in completed_runs:
            yield run
            yield from copy_to_duplicates(run)


def _group_equivalent_runs(plan: Plan, runs: list[Run]) -> list[list[Run]]:
    """Group `runs` by replicate and effective settings. Finished runs come first in each group."""
    if plan.get_effective_settings is None:
        return [[run] for run in runs if run.columns is None]
    groups: dict[Any, list[Run]] = {}
    for run in runs:
        # A format 1 run lacks the newer measures, so it cannot be copied to a new run.
        if run.columns is None or run.columns.keys() >= set(FORMAT_2_MEASURES):
            effective_settings = frozenset(plan.get_effective_settings(run.settings).items())
            groups.setdefault((effective_settings, run.replicate), []).append(run)
    return [sorted(group, key=lambda run: run.columns is None) for group in groups.values()]


def _execute_runs(
    plan: Plan, workers: WorkerPool, progress: bool, description: str, runs: list[Run]
) -> Generator[Run]:
    """Execute `runs` on `workers`, and yield each one as soon as its outcome is set."""
    if not runs:
        return
    groups = group_by_batch(runs)
    jobs = [(run.settings, run.seed, run.batch_seeds) for run, *_ in groups]
    batch_function = plan.batching.function if plan.batching else None
    results = workers.map_unordered(partial(_execute_job, plan.function, batch_function, plan.grid), jobs)
    completed_count = 0
    with closing(results), show_progress(description, progress) as report_progress:
        for index, outcomes in results:
            for run in groups[index]:
                outcome = _format_failure(outcomes) if isinstance(outcomes, Exception) else outcomes[run.seed]
                run.columns, run.error, run.traceback, run.defaults, run.batch_seeds = outcome
                yield run
                completed_count += 1
                report_progress(completed_count, len(runs))


def _execute_job(
    function: Callable[..., Any], batch_function: Any, grid: Grid, job: tuple[Cell, int, tuple[int, ...]]
) -> dict[int, _Outcome]:
    """Return the outcomes of `job` by seed. It has a cell, a run's seed and that run's batch seeds."""
    cell, seed, seeds = job
    with collect_defaults() as defaults:
        try:
            arguments = grid.get_arguments(cell)
            results = (
                batch_function(seeds=seeds, **arguments) if seeds else [function(seed=seed, **arguments)]
            )
            return {
                run_seed: (_convert_result(result, cell), "", "", defaults, seeds)
                for run_seed, result in zip(seeds or [seed], results)
            }
        except (Exception, SystemExit) as error:
            if len(seeds) <= 1:
                return {seed: _format_failure(error, defaults)}
    # Bisection isolates the runs that fail, and also shrinks a batch that does not fit in memory.
    first, second = (
        _execute_job(function, batch_function, grid, (cell, half[0], half))
        for half in (seeds[::2], seeds[1::2])
    )
    return first | second


def _convert_result(result: Any, cell: Cell) -> Columns:
    """Return the columns of `result`, which a run of `cell` returned."""
    columns = convert_to_columns(result)
    # A result's measures include `rounds`, which is also a common name for a setting.
    if "rounds" in columns and "rounds" in cell:
        round_counts = columns.pop("rounds")
        if any(round_count != cell["rounds"] for round_count in round_counts):
            columns[ACTUAL_ROUNDS_COLUMN] = round_counts
    return columns


def _format_failure(error: BaseException, defaults: list[AppliedDefault] | None = None) -> _Outcome:
    """Return the outcome for `error`: no columns, a one-line message, the traceback and `defaults`."""
    message = " ".join(f"{type(error).__name__}: {error}".split())
    return None, message, "".join(traceback.format_exception(error)), defaults, ()
