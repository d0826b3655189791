"""The results of one preset, and their output files."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from compete_env.experiments.reproduce.preset import Preset
from compete_env.experiments.storage.table_files import format_csv

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

PICTURE_FORMATS = ("png", "svg", "pdf")


@dataclass(eq=False, repr=False)
class Report:
    """The results of one preset, which `reproduce` returns.

    Attributes:
        preset: The preset, with its `name`, its `title`, the paper's `claim`, and its settings.
        figure: The Matplotlib figure. Its error bars are standard errors over replicates.
        runs: A table with one row for each run, including its seed.
        summary: A table with one row for each plotted point. Its columns are the settings, `measure`, `mean`,
            `standard_error`, the bounds `low` and `high` of the 95% interval, the number of `runs`, and any
            `exact` value, `bound` or value from the `paper`.
        tables: The summary tables that `compete-env reproduce` prints, by title.
        paths: The files in which the figure, `summary` and `runs` were saved.
    """

    preset: Preset
    figure: Figure
    runs: pd.DataFrame
    summary: pd.DataFrame
    tables: dict[str, pd.DataFrame]
    paths: list[Path] = field(default_factory=list)

    def save(self, output_directory: Path, picture_format: str) -> None:
        """Write the figure, and the summary and runs as CSV, and record their paths in `paths`.

        Args:
            output_directory: An existing directory.
            picture_format: The figure's file extension: "png", "svg" or "pdf".

        :meta private:
        """
        figure_path = output_directory / f"{self.preset.name}.{picture_format}"
        summary_path = output_directory / f"{self.preset.name}.csv"
        runs_path = output_directory / f"{self.preset.name}-runs.csv"
        self.paths = [figure_path, summary_path, runs_path]
        self.figure.savefig(figure_path, dpi=110)
        summary_path.write_text(format_csv(self.summary), encoding="utf-8", newline="")
        runs_path.write_text(format_csv(self.runs), encoding="utf-8", newline="")

    def __repr__(self) -> str:
        return f"<Report {self.preset.name}: {len(self.runs):,} runs, in {', '.join(map(str, self.paths))}>"
