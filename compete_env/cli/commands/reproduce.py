"""`compete-env reproduce`."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from compete_env.cli.options import NoDefaultHint
from compete_env.cli.output import print_table, print_text
from compete_env.experiments.reproduce import Report, presets, reproduce


@dataclass
class Command:
    """Reproduce figures and theorems from the papers. Without a name, list them."""

    names: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="NAME")] = ()
    """Preset names, such as figure-3, theorem-4.2 or all. A prefix such as 'figure' selects all matches."""
    quick: bool = False
    """Run smaller grids in seconds, on data that needs no download, into OUT/quick."""
    out: Path = Path("figures")
    """The output directory for figures and tables. Runs are cached in OUT/runs, and shared among presets."""
    only: NoDefaultHint[tuple[str, ...]] = ()
    """Use only these datasets, such as adult."""
    skip: NoDefaultHint[tuple[str, ...]] = ()
    """Exclude these datasets, such as fashion-mnist."""
    data_dir: NoDefaultHint[Path | None] = None
    """The directory that contains the named datasets' files."""
    postures: NoDefaultHint[Path | None] = None
    """A file to use instead of the published Postures dataset, such as a subset of it."""
    picture_format: Literal["png", "svg", "pdf"] = "png"
    """The figures' file format."""
    seed: int = 0
    """The random seed."""
    n_jobs: int = -1
    """The number of worker processes, or -1 for one for each core."""
    cluster: NoDefaultHint[str | None] = None
    """The address of a Dask scheduler to use instead of local processes."""
    trust_saved: bool = False
    """Reuse saved runs without verifying them by replay."""

    def run(self) -> None:
        """Run each preset and print its tables and output paths or, without arguments, list the presets."""
        if self != Command():
            reproduce(**vars(self), on_report=_print_report)
        else:
            print_text(
                "usage: compete-env reproduce NAME [NAME ...] [--quick]   (--help lists the options)\n"
            )
            print_text("\n".join(f"  {name:23}{title}" for name, title in presets().items()))


def _print_report(report: Report) -> None:
    print_text(f"{report.preset.title}\nThe paper: {report.preset.claim}\n")
    for title, table in report.tables.items():
        print_text(title)
        rows = [[name, *map(_format_cell, row)] for name, *row in table.itertuples()]
        print_table("", [table.columns.name or "", *table.columns], rows)
    print_text(f"Saved {', '.join(map(str, report.paths))}\n")


def _format_cell(value: Any) -> str:
    """Format a numeric `value` with four decimal places, and NaN as an empty string."""
    if isinstance(value, str):
        return value
    return "" if math.isnan(value) else f"{value:z.4f}"
