"""Verification of saved runs by replay.

A run is deterministic given its seed, so rerunning it detects a relevant change from any source.
"""

import math
from contextlib import closing
from typing import Any

from compete_env.experiments.grid import Grid
from compete_env.experiments.runs import ACTUAL_ROUNDS_COLUMN, Run, RunExecutor
from compete_env.experiments.storage.store import NEW_DIRECTORY_HINT, RunStore
from compete_env.market.result import FORMAT_2_MEASURES

STALE_RUNS_HINT = (
    f"Revert the change, {NEW_DIRECTORY_HINT}, or if the saved runs are still valid, "
    "pass trust_saved=True (--trust-saved)"
)
_RELATIVE_TOLERANCE = 1e-9


def check_by_replay(
    store: RunStore, grid: Grid, saved_runs: list[Run], replay_runs: RunExecutor, explanation: str
) -> None:
    """Rerun `saved_runs` in order, compare the results with the saved ones, and update their `defaults`.

    Args:
        store: The directory that contains `saved_runs`.
        grid: The current grid.
        saved_runs: The finished runs to verify.
        replay_runs: Executes the runs.
        explanation: The likely cause of a difference and its remedy, for the error message.

    Raises:
        ValueError: A replayed run fails or returns a different result.
    """
    saved_by_key = {run.key: run for run in saved_runs}
    pending_runs = [
        Run(run.settings, run.replicate, run.seed, batch_seeds=run.batch_seeds)
        for run in saved_by_key.values()
    ]
    with closing(replay_runs(pending_runs)) as replayed_runs:
        for run in replayed_runs:
            saved_run = saved_by_key[run.key]
            if difference := _describe_difference(saved_run, run):
                raise ValueError(
                    f"{store.path} contains a run with {run.format_identity(grid)} {difference}. "
                    f"{explanation}"
                )
            saved_run.defaults = run.defaults


def can_replay(run: Run, grid: Grid, fingerprints: dict[str, Any]) -> bool:
    """Return whether each setting of `run` is in `grid`, or equals its label and has no `fingerprints`."""

    def can_restore_value(name: str, label: Any) -> bool:
        is_literal = not isinstance(label, str) or (label.isidentifier() and label != "None")
        return label in grid.values[name] or (is_literal and label not in fingerprints.get(name, ()))

    return all(can_restore_value(name, label) for name, label in run.settings.items())


def select_covering_runs(grid: Grid, saved_runs: list[Run]) -> list[Run]:
    """Return a small subset of `saved_runs` in which each of their values that is in `grid` occurs."""
    by_descending_replicate = sorted(saved_runs, key=lambda run: -run.replicate)
    first_runs = list({frozenset(run.settings.items()): run for run in by_descending_replicate}.values())
    candidates = [
        (run, {(name, label) for name, label in run.settings.items() if label in grid.values[name]})
        for run in first_runs
    ]
    # A long axis needs one run per value, so the greedy set cover takes many runs in each of a few passes.
    covered_values: set[Any] = set()
    selected_runs = []
    max_gain = max((len(values) for _, values in candidates), default=0)
    for min_gain in range(max_gain, 0, -1):
        for run, values in candidates:
            if len(values - covered_values) >= min_gain:
                covered_values |= values
                selected_runs.append(run)
    return selected_runs or first_runs[:1]


def _describe_difference(saved: Run, replayed: Run) -> str | None:
    """Return a clause that states how `replayed` differs from `saved`, or None if they match."""
    if replayed.columns is None or saved.columns is None:
        return f"which now fails with {replayed.error}"
    # The measures of formats 1 and 2 did not include the number of rounds.
    added_names = replayed.columns.keys() - saved.columns.keys() - {"rounds", ACTUAL_ROUNDS_COLUMN}
    if saved.columns.keys() - replayed.columns.keys() or added_names not in (set(), set(FORMAT_2_MEASURES)):
        return f"which returned {list(saved.columns)}, and now returns {list(replayed.columns)}"
    for name, expected_values in saved.columns.items():
        actual_values = replayed.columns[name]
        if len(expected_values) != len(actual_values):
            return f"which had {len(expected_values):,} rows, and now has {len(actual_values):,}"
        for expected, actual in zip(expected_values, actual_values):
            if not _is_close(expected, actual):
                return f"whose {name} was {expected!r}, and is now {actual!r}"
    return None


def _is_close(expected: Any, actual: Any) -> bool:
    """Return whether `actual` equals `expected`. Floats use `_RELATIVE_TOLERANCE`, and NaN equals NaN."""
    if isinstance(expected, float) and isinstance(actual, float):
        is_both_nan = math.isnan(expected) and math.isnan(actual)
        return is_both_nan or math.isclose(expected, actual, rel_tol=_RELATIVE_TOLERANCE)
    return expected == actual
