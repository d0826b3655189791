"""The record of one run, and the conversion of runs to a results table."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from compete_env.data.arrays import is_frame
from compete_env.experiments.grid import Cell, Grid
from compete_env.market.defaults import AppliedDefault
from compete_env.market.population.result import Evolution
from compete_env.market.result import Result

if TYPE_CHECKING:
    import pandas as pd

RESERVED_COLUMNS = ("replicate", "seed", "error")
ACTUAL_ROUNDS_COLUMN = "actual_rounds"  # a returned `rounds` that differs from the setting of that name

type Columns = dict[str, list[Any]]  # lists of equal length; a dict of numbers gives length 1
type RunExecutor = Callable[[list[Run]], Generator[Run]]  # sets each run's outcome and yields the run


@dataclass(slots=True)
class Run:
    """One call of a study's function.

    Attributes:
        settings: The grid cell.
        replicate: The replicate index.
        seed: The seed passed to the function.
        columns: The returned values, or None if the run is pending or failed.
        error: A one-line message if the run failed, otherwise empty.
        traceback: The traceback of `error`.
        defaults: The defaults that set the length and users of the run's markets, or None if unknown.
        batch_seeds: The seeds of the runs that are executed together with this one, including its own. It is
            empty if the run does not go through `Plan.batching`.
    """

    settings: Cell
    replicate: int
    seed: int
    columns: Columns | None = None
    error: str = ""
    traceback: str = ""
    defaults: list[AppliedDefault] | None = None
    batch_seeds: tuple[int, ...] = ()

    @property
    def key(self) -> tuple[Any, ...]:
        """The hashable settings and replicate index, which are unique within a study."""
        return frozenset(self.settings.items()), self.replicate

    def format_identity(self, grid: Grid) -> str:
        """Return the settings in `grid.columns`, the replicate and the seed, for use in messages."""
        return grid.format_cell(self.settings, f"replicate={self.replicate}", f"seed={self.seed}")


def convert_to_columns(result: Any) -> Columns:
    """Convert the return value of a study's function to columns of JSON-serializable scalars.

    Args:
        result: A mapping or Series of numbers, a `Result`, an `Evolution` or a DataFrame.

    Raises:
        TypeError: `result` or one of its values has an unsupported type.
        ValueError: Two columns have the same name.
    """
    if isinstance(result, Result | Evolution):
        result = result.measures()
    if is_frame(result):
        has_default_index = result.index.dtype.kind in "iu" and result.index.name is None
        frame = result if has_default_index else result.reset_index()
        items = [(name, _convert_series(name, series)) for name, series in frame.items()]
    elif isinstance(result, Mapping) or type(result).__name__ == "Series":
        items = [(name, [_validate_number(name, value)]) for name, value in result.items()]
    else:
        raise TypeError(
            f"the function must return a dict of numbers, a Result or a DataFrame, got {result!r:.80}"
        )
    columns = {str(name): values for name, values in items}
    if len(columns) < len(items):
        raise ValueError(f"the function must return unique names, got {[name for name, _ in items]}")
    return columns


def _convert_series(name: Any, series: pd.Series) -> list[Any]:
    """Return `series` as Python strings and numbers, with NaN for missing values."""
    values = series.astype(object).where(series.notna(), np.nan)
    # A truncated token can leave a lone surrogate, which neither UTF-8 nor a pandas string column can hold.
    return [
        value.encode(errors="backslashreplace").decode()
        if isinstance(value, str)
        else _validate_number(name, value)
        for value in values
    ]


def _validate_number(name: Any, value: Any) -> Any:
    """Return `value`, from column `name`, as a Python number, or raise TypeError."""
    if type(value) not in (int, float, bool):
        value = value.item() if getattr(value, "shape", None) == () else value
        if not isinstance(value, int | float):
            raise TypeError(f"the function returned {value!r:.80} for {name!r}, which is not a number")
    return value


def build_table(runs: Sequence[Run], settings: Sequence[str]) -> pd.DataFrame:
    """Concatenate the rows of `runs` into a results table.

    Args:
        runs: Finished or failed runs. A failed run contributes one row.
        settings: The names of the settings to include as columns.

    Returns:
        A table of `settings`, `replicate`, `seed`, the returned columns and, if a run failed, `error`.
    """
    import pandas as pd

    results = [run.columns or {} for run in runs]
    row_counts = [len(next(iter(columns.values()))) if columns else 1 for columns in results]
    run_indices = np.repeat(np.arange(len(runs)), row_counts)
    key_columns = {name: [run.settings.get(name) for run in runs] for name in settings}
    key_columns["replicate"] = [run.replicate for run in runs]
    key_columns["seed"] = [run.seed for run in runs]
    table = {
        name: pd.Series(values).take(run_indices).reset_index(drop=True)
        for name, values in key_columns.items()
    }
    for name in dict.fromkeys(name for columns in results for name in columns):
        table[name] = [
            value
            for columns, row_count in zip(results, row_counts)
            for value in columns.get(name, [np.nan] * row_count)
        ]
    if any(run.error for run in runs):
        table["error"] = [runs[index].error or None for index in run_indices.tolist()]
    return pd.DataFrame(table)
