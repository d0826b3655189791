"""Evaluation of a custom function over a grid of settings, with paired replicates."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

from compete_env._core.copying import deep_copy
from compete_env.agents.labels import Label
from compete_env.data import Dataset, Preferences
from compete_env.experiments.grid import Grid, check_grid_size, label_values
from compete_env.experiments.runner import ExecutionOptions, execute_plan, report_failures
from compete_env.experiments.runs import RESERVED_COLUMNS, build_table
from compete_env.experiments.storage.resume import Plan

if TYPE_CHECKING:
    import pandas as pd

_MAX_LABEL_LENGTH = 100


def study(
    function: Callable[..., Any],
    /,
    *,
    replicates: int = 5,
    seed: int = 0,
    out: str | PathLike[str] | None = None,
    n_jobs: int = -1,
    cluster: Any = None,
    progress: bool = True,
    trust_saved: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """Call a function for each combination of settings, with several seeds, and return a table of results.

    Each combination is a cell, and each call `function(seed=seed, **cell)` is a run. A replicate has the same
    seed in every cell, so differences between cells are paired. Pass the table to `summarize_sweep` for means
    and confidence intervals, or to `plot_sweep` for a figure.

    Each call starts new worker processes, which takes under a second, so they run the current version of your
    code. A module that `function` imports only when it runs is read from its file, whether or not you have
    reloaded it. Each run has one BLAS thread, so results do not depend on the number of workers. A run may
    start subprocesses, which use the `multiprocessing` start method of the calling process.

    Args:
        function: The function to run, which may be defined in a notebook. Its seed and settings must
            determine its result. A dict of numbers gives one row of the table, and so do the `measures()` of
            a returned `Result` or `Evolution`. A DataFrame of numbers and strings gives all its rows, and its
            index becomes a column unless it is an unnamed integer index. Any other result fails the run.
        replicates: The number of runs of each cell. A study has at most 1,000,000 runs.
        seed: The root seed. The seed of a replicate depends only on this and on the replicate's index.
        out: The results directory, in which each run is saved when it ends. A repeated call executes only the
            runs that are missing or failed. By default nothing is saved.
        n_jobs: The number of worker processes. -1 is one for each core, and -2 is one fewer. 1 executes the
            runs in the calling process, which allows debugging.
        cluster: A Dask scheduler address, cluster or `Client` to use instead of local processes. It requires
            the `cluster` extra.
        progress: Whether to show a progress bar in a terminal or a notebook.
        trust_saved: Whether to reuse the runs in `out` without checking them. By default they are refused if
            your code has changed, or if a replayed run returns another result.
        **settings: The other arguments of `function`. A list or a range is an axis of the grid. Any other
            value, including a tuple or an array, is a constant. Each run gets its own copy of each value. The
            names `replicate` and `error` are reserved.

    Returns:
        A table with the rows of every run. Its columns are the settings, `replicate`, the run's `seed`, and
        the values that `function` returned. If a run raises an exception or crashes its worker, the other
        runs finish and a warning is issued. The table then has an `error` column, and one row for that run.

        An object appears as a label, such as `KNN(n_neighbors=3)`. A label of over 100 characters is replaced
        by the object's class and a digest. Values with equal labels, such as two lambdas, are numbered by
        their positions in the list, so they must keep those positions when the study is resumed.

        A returned name must differ from the settings' names, except for `rounds`. That column is dropped if
        it equals the setting, and is otherwise stored as `actual_rounds`.

    Raises:
        TypeError: If `function` cannot be called with `seed` and `settings`.
        ValueError: If an axis is empty or has a duplicate, a returned name is also a setting, or every run
            fails. Also if the default `rounds` or `first_user` differs between two cells of a replicate, or
            if the runs in `out` belong to another study or fail their check.
        OSError: If `out` cannot be locked or written. This is a `BlockingIOError` if another study is
            running in it.

    Example:
        >>> import compete_env as ce
        >>> def simulate_market(seed, alpha):
        ...     result = ce.compete("digits", [ce.KNN()] * 2, rounds=100, alpha=alpha, seed=seed)
        ...     return {"quality": result.user_quality}
        >>> table = ce.study(simulate_market, alpha=[0, 8], replicates=3, n_jobs=1)
        >>> len(table), list(table)
        (6, ['alpha', 'replicate', 'seed', 'quality'])
    """
    plan = create_plan(function, settings, replicates)
    runs = execute_plan(plan, ExecutionOptions(replicates, seed, out, n_jobs, cluster, progress, trust_saved))
    report_failures(plan.grid, runs)
    return build_table(runs, plan.grid.columns)


def create_plan(function: Any, settings: dict[str, Any], replicates: int) -> Plan:
    """Validate the arguments of `study` and return its plan.

    Raises:
        TypeError: `function` cannot be called with `seed` and `settings`.
        ValueError: A setting has a reserved name, an axis is invalid, or the grid is too large.
    """
    if not callable(function):
        raise TypeError(f"function must be a callable that takes seed and the settings, got {function!r}")
    for name in settings:
        if name in RESERVED_COLUMNS:
            raise ValueError(f"{name!r} is a reserved column of the results table, so it cannot be a setting")
    function_name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    try:
        with suppress(ValueError):  # raised for a callable without a signature
            inspect.signature(function).bind(seed=0, **settings)
    except TypeError as error:
        raise TypeError(f"{function_name} cannot be called with seed and these settings: {error}") from error
    axes = {name: value for name, value in settings.items() if isinstance(value, list | range)}
    check_grid_size(axes.values(), replicates)
    values = {
        name: label_values(name, axes.get(name, [value]), _MAX_LABEL_LENGTH)
        for name, value in settings.items()
    }
    return Plan(
        name=function_name,
        function=partial(_call_with_copies, function),
        grid=Grid(values, columns=list(values), axes=set(axes)),
        shared_settings={"kind": "study"},
        custom_function=function,
    )


def _call_with_copies(function: Any, /, **arguments: Any) -> Any:
    """Call `function` with copies of `arguments`, so that a run that mutates one cannot affect the next."""
    for name, value in arguments.items():
        if not isinstance(value, Label | Dataset | Preferences | None):
            with suppress(TypeError):  # raised for an object that cannot be copied
                arguments[name] = deep_copy(value)
    return function(**arguments)
