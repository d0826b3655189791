"""`compete-env study`, and the result formatting that it shares with `sweep`."""

import math
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any

import tyro

from compete_env.cli.options import StudyOptions
from compete_env.cli.output import print_json, print_table, print_text
from compete_env.experiments.analysis.summary import format_setting, summarize_sweep
from compete_env.experiments.specs import import_name, parse_setting
from compete_env.experiments.study import study

_MAX_PRINTED_MEASURES = 6


@dataclass
class Command:
    """Run your own function for each combination of settings, and print the means of what it returns.

    Each option that is not listed here is passed to the function as a setting. An option with several values
    is an axis of the grid, as in `compete-env study my_module:simulate --alpha 2 8 --head-start 100`.
    """

    function: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="MODULE:FUNCTION")]
    """The function, which takes `seed` and the settings. Its module may be in the working directory."""
    replicates: int = 5
    """The number of runs for each grid cell."""
    study: StudyOptions = field(default_factory=StudyOptions)
    json: bool = False
    """Print every row as JSON."""
    settings: tyro.conf.Suppress[dict[str, list[str]]] = field(default_factory=dict)

    @staticmethod
    def from_arguments(arguments: Sequence[str], parse_known: Callable[[list[str]], Any]) -> Any:
        """Parse the declared options in `arguments` with `parse_known`, and store the rest in `settings`."""
        known_names = {"replicates", "json", "help", *(option.name for option in fields(StudyOptions))}
        known_arguments: list[str] = []
        settings: dict[str, list[str]] = {}
        destination = known_arguments
        for argument in arguments:
            is_option = argument.startswith("--")
            name, separator, value = argument.removeprefix("--").partition("=")
            name = name.replace("-", "_")
            if is_option and name not in known_names:
                destination = settings.setdefault(name, [])
                if separator:
                    destination.append(value)
            else:
                if is_option:
                    destination = known_arguments
                destination.append(argument)
        command = parse_known(known_arguments)
        command.settings = settings
        return command

    def run(self) -> int:
        """Run the study and print its results. Return the exit status, which is 1 if any run failed."""
        module, _, name = self.function.partition(":")
        if not name:
            raise ValueError(f"the function must be specified as module:function, got {self.function!r}")
        with self.study.start_workers() as options, defer_warnings():
            settings = {
                key: unwrap_single_value(list(map(parse_setting, texts)))
                for key, texts in self.settings.items()
            }
            table = study(import_name(module, name), replicates=self.replicates, **options, **settings)
            measures = table.loc[:, "seed":].iloc[:, 1:].select_dtypes(["number", "bool"]).columns
            measures = measures.difference(["round", "rounds", "seat"], sort=False)
            required_measures = ["served"] if "served" in measures and table["served"].min() < 1 else []
            measures = measures[:_MAX_PRINTED_MEASURES].union(required_measures, sort=False)
            return print_results(table, name, measures, self.study.out, self.json)


def unwrap_single_value(values: list[Any]) -> Any:
    """Return the only element of `values` as a constant unless it is a list, else `values` as an axis."""
    return values[0] if len(values) == 1 and not isinstance(values[0], list) else values


@contextmanager
def defer_warnings() -> Iterator[None]:
    """Capture warnings, such as those for failed runs, and print them to standard error after the block."""
    with warnings.catch_warnings(record=True) as captured_warnings:
        yield
    with redirect_stdout(sys.stderr):
        for warning in captured_warnings:
            print_text(f"compete-env: {warning.message}")


def print_results(table: Any, title: str, measures: Any, output_directory: Path | None, as_json: bool) -> int:
    """Print the mean and standard error of each measure for each grid cell.

    Args:
        table: The results of a sweep or study. If it has a `round` column, each run's last round is used.
        title: The title of the printed table.
        measures: The names of the columns to summarize.
        output_directory: The directory in which the runs were saved, or None.
        as_json: Whether to print all rows as JSON instead.

    Returns:
        The exit status: 1 if any run failed, and 0 otherwise.
    """
    has_failures = "error" in table
    exit_status = int(has_failures)
    if as_json:
        print_json(table.to_dict("records"))
        return exit_status
    if "round" in table:
        run_keys = [table[name] for name in table.loc[:, :"seed"]]
        last_rounds = table["round"].groupby(run_keys).transform("max")
        table = table[(table["round"] == last_rounds) | table["round"].isna()]
        title = f"{title}, last round"
    cells: dict[tuple[tuple[str, str], ...], dict[str, str]] = {}
    for name in measures:
        if table[name].isna().all():
            continue
        for cell in summarize_sweep(table, name).to_dict("records"):
            mean = cell.pop("mean")
            error = cell.pop("standard_error")
            run_count = cell.pop("runs")
            del cell["low"], cell["high"]
            failed_count = cell.pop("failed") if has_failures else 0
            key = tuple((setting, format_setting(value)) for setting, value in cell.items())
            values = cells.setdefault(key, {"failed runs": str(failed_count)})
            if run_count:
                values[name] = f"{mean:.3f}" if math.isnan(error) else f"{mean:.3f} ± {error:.3f}"
    if has_failures:
        measures = [*measures, "failed runs"]
    setting_names = [setting for setting, _ in next(iter(cells), ())]
    columns = [*setting_names, *(name.replace("_", " ") for name in measures)]
    rows = [
        (*dict(key).values(), *(values.get(name, "") for name in measures)) for key, values in cells.items()
    ]
    print_table(f"{title}: mean ± standard error", columns, rows)
    if output_directory:
        print_text(f"Saved in {output_directory}")
    else:
        print_text("Nothing was saved: pass --out DIRECTORY to save the runs.")
    return exit_status
