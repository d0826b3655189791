"""`compete-env plot`."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro

from compete_env.cli.options import NoDefaultHint, check_figure_path
from compete_env.cli.output import print_table, print_text
from compete_env.experiments.analysis.plots import plot_sweep
from compete_env.experiments.analysis.summary import (
    DEFAULT_CONFIDENCE_LEVEL,
    format_setting,
    load_results_table,
    summarize_sweep,
)
from compete_env.experiments.specs import parse_setting


@dataclass
class Command:
    """Plot a measure's mean with error bars, with a line for each value of the other settings."""

    results: tyro.conf.Positional[Path]
    """The output directory of a sweep or study, or a file that contains its table."""
    y: str = "user_quality"
    """The measure to plot, such as population_quality, concentration, diversity or specialization_index.

    For a study, any column that its function returns."""
    x: NoDefaultHint[str | None] = None
    """The setting along the horizontal axis. Default: round, else n_agents, else the first that varies."""
    where: NoDefaultHint[tuple[str, ...]] = ()
    """Keep only these values, as in `feedback=winner alpha=0 alpha=2`."""
    baseline: NoDefaultHint[tuple[str, ...]] = ()
    """Plot paired differences from the runs with these values, as in `feedback=iid` or `alpha=0`."""
    confidence_level: NoDefaultHint[float | None] = None
    """Draw the t interval at this level, such as 0.95, instead of the standard error."""
    title: NoDefaultHint[str | None] = None
    """The plot's title."""
    out: NoDefaultHint[Path | None] = None
    """A .png, .svg or .pdf file. Default: MEASURE.png, in the results' directory."""

    def run(self) -> None:
        """Save the figure and print the plotted values."""
        y = self.y.replace("-", "_")
        x = self.x and self.x.replace("-", "_")
        results_directory = self.results if self.results.is_dir() else self.results.parent
        output_path = self.out or results_directory / f"{y}.png"
        check_figure_path("--out", output_path)
        table = load_results_table(self.results, y)
        where = _parse_filters("--where", self.where, table)
        baseline = _parse_filters("--baseline", self.baseline, table)
        figure = plot_sweep(
            table,
            y,
            x,
            title=self.title,
            where=where,
            baseline=baseline,
            confidence_level=self.confidence_level,
        )
        output_path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(output_path, dpi=150)
        level = self.confidence_level or DEFAULT_CONFIDENCE_LEVEL
        summary = summarize_sweep(table, y, where=where, baseline=baseline, confidence_level=level)
        setting_count = list(summary).index("mean")
        rows = [
            (*map(format_setting, row[:setting_count]), *row[setting_count:])
            for row in summary.itertuples(index=False)
        ]
        title = f"{y} minus that with {' '.join(self.baseline)}" if self.baseline else y
        print_table(f"{title}, with the {100 * level:g}% confidence interval", list(summary), rows)
        print_text(f"Saved {output_path}")


def _parse_filters(option: str, texts: tuple[str, ...], table: Any) -> dict[str, Any]:
    """Parse `texts`, the `SETTING=VALUE` values of `option`, into filters on the columns of `table`."""
    filters: dict[str, list[Any]] = {}
    for text in texts:
        name, separator, value = text.partition("=")
        if not separator:
            raise ValueError(f"{option} must be SETTING=VALUE, such as alpha=0, got {text!r}")
        name = name.strip().replace("-", "_")
        filters.setdefault(name, []).append(_normalize_setting(value.strip(), table.get(name, ())))
    return {name: values[0] if len(values) == 1 else values for name, values in filters.items()}


def _normalize_setting(text: str, column: Any) -> Any:
    """Return `text` in the format of `column`. It may be a displayed label or the original argument."""
    if text not in set(column):
        with suppress(ValueError):
            return format_setting(parse_setting(text))
    return text
