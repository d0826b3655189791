"""Line plots of a study's results: means over replicates, with standard errors or confidence intervals."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from compete_env._core.plotting import (
    escape_label,
    escape_legend_label,
    get_line_colors,
    get_line_styles,
    get_or_create_axes,
    get_rc_param,
)
from compete_env.experiments.analysis.summary import (
    DEFAULT_CONFIDENCE_LEVEL,
    format_setting,
    load_results_table,
    summarize_cells,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_LINES = 48
_MAX_TICKS = 12
_MAX_ERROR_BARS = 30  # per line; more points get a band
_MAX_INNER_LEGEND_ENTRIES = 4
_MAX_INNER_LABEL_LENGTH = 24  # characters
_MAX_LEGEND_ROWS = 16
_LINE_STYLES = ("-", "--", ":", "-.")
_MARKERS = "os^Dv"
_AXIS_LABELS = {"n_agents": "agents (k)"}


def plot_sweep(
    results: pd.DataFrame | str | PathLike[str],
    y: str = "user_quality",
    x: str | None = None,
    *,
    where: Mapping[str, Any] | None = None,
    baseline: Mapping[str, Any] | None = None,
    confidence_level: float | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the means of a measure against one setting, with a line for each combination of the others.

    The points are those of `summarize_sweep`, and the y-axis label states what the error bars are. A note in
    the plot counts any failed runs, and any infinite means, which are not drawn.

    Colors, sizes and fonts follow Matplotlib's current style, as set by `matplotlib.style.use` or
    `rc_context`. Where the style keeps Matplotlib's defaults, the plot uses a color-blind-safe palette and a
    smaller figure, which grows with `font.size`. That palette also extends a property cycle of fewer than
    eight entries.

    Args:
        results: The table that `study` or `sweep` returned, a results directory, or the path of a table file
            such as `results.csv`.
        y: The name of the numeric column to plot.
        x: The setting on the horizontal axis. The default is `round` if the table has it, otherwise
            `n_agents`, and otherwise the first setting that varies. `n_agents` has a logarithmic scale.
            `round`, or a setting with over 30 values, has an error band instead of error bars.
        where: The values to keep, by column, as in `{"feedback": "winner", "alpha": [0, 2]}`. By default all
            rows are used.
        baseline: Plot paired differences from the runs with these values, as for `summarize_sweep`. If `x`
            is one of its settings, the baseline's own point is drawn at 0.
        confidence_level: The level of the t interval that the error bars span, such as 0.95. By default they
            span one standard error on each side of the mean.
        title: The title, as plain text. By default there is none.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The Matplotlib figure that contains the plot. Its `savefig` method writes PNG, SVG or PDF.

    Raises:
        ValueError: If `x`, `y`, `where` or `baseline` does not match the table, or the plot would have more
            than 48 lines.

    Example:
        >>> import compete_env as ce
        >>> table = ce.sweep("digits", ce.KNN(), n_agents=[2, 4], alpha=[0, 8], rounds=50, n_jobs=1)
        >>> figure = ce.plot_sweep(table, "user_quality", x="alpha", confidence_level=0.95)
        >>> figure.axes[0].get_xlabel()
        'alpha'
    """
    level = DEFAULT_CONFIDENCE_LEVEL if confidence_level is None else confidence_level
    summarize = partial(summarize_cells, load_results_table(results, y), y, where, baseline, level)
    summary = summarize(includes_baseline=False)
    settings = list(summary.loc[:, :"mean"].columns[:-1])
    x = x or _select_default_x(summary, settings)
    if x not in settings:
        raise ValueError(f"x must be one of the settings ({', '.join(map(str, settings))}), got {x!r}")
    if baseline and x in baseline:
        summary = summarize(includes_baseline=True)
    line_settings = [name for name in settings if name != x and summary[name].nunique(dropna=False) > 1]
    line_settings.sort(key=lambda name: -summary[name].nunique())
    groups = summary.groupby(line_settings, sort=False, dropna=False) if line_settings else [((), summary)]
    lines = [(tuple(map(format_setting, key)), rows) for key, rows in groups]
    if len(lines) > _MAX_LINES:
        raise ValueError(
            f"{' and '.join(line_settings)} would make {len(lines)} lines, but the limit is {_MAX_LINES}: "
            "select fewer values with where"
        )

    is_new_figure = ax is None
    figure, ax = get_or_create_axes(ax)
    positions = _configure_x_axis(ax, x, summary[x])
    # The first line setting selects the color, and the others select the line style and marker.
    style_indices = dict(zip(dict.fromkeys(labels[1:] for labels, _ in lines), itertools.count()))
    styles = (
        [{"color": color} for color in get_line_colors()] if len(style_indices) > 1 else get_line_styles()
    )
    base_styles = _assign_styles(list(dict.fromkeys(labels[:1] for labels, _ in lines)), styles)
    for labels, rows in lines:
        rows = rows.assign(_position=rows[x].map(positions).astype(float)).sort_values("_position")
        x_values = rows["_position"].to_numpy(float)
        means = rows["mean"].replace([-np.inf, np.inf], np.nan).to_numpy(float)
        errors = rows["high"] - rows["mean"] if confidence_level else rows["standard_error"]
        errors = errors.to_numpy(float)
        style_index = style_indices[labels[1:]]
        style = dict(base_styles[labels[:1]])
        style["label"] = escape_legend_label(", ".join(labels)) if labels else None
        if len(style_indices) > 1:
            style["linestyle"] = _LINE_STYLES[style_index % len(_LINE_STYLES)]
        if x == "round" or len(positions) > _MAX_ERROR_BARS:
            ax.fill_between(
                x_values, means - errors, means + errors, color=style["color"], alpha=0.2, linewidth=0
            )
            ax.plot(x_values, means, **style)
        else:
            point_style = {
                "marker": _MARKERS[style_index % len(_MARKERS)],
                "markersize": get_rc_param("lines.markersize", 4),
                "capsize": get_rc_param("errorbar.capsize", 2),
            }
            ax.errorbar(x_values, means, errors, **point_style | style)
    if baseline:
        ax.axhline(0, color="0.6", linewidth=0.8, zorder=0)
    ax.set_ylabel(_format_y_label(y, baseline, confidence_level))
    if note := _describe_omissions(summary, settings):
        ax.annotate(note, (1, 1), xycoords="axes fraction", ha="right", va="top", size="small", alpha=0.7)
    if title is not None:
        ax.set_title(escape_label(title))
    if line_settings:
        _add_legend(ax, ", ".join(line_settings), len(lines), is_new_figure)
    return figure


def _format_y_label(y: str, baseline: Mapping[str, Any] | None, confidence_level: float | None) -> str:
    """Return the y-axis label, which names the measure, any baseline, and what the error bars span."""
    lines = [y.replace("_", " ")]
    if baseline:
        conditions = [f"{name} = {format_setting(value)}" for name, value in baseline.items()]
        lines.append(f"minus that with {', '.join(conditions)}")
    if confidence_level:
        lines.append(f"(mean, {100 * confidence_level:g}% confidence interval)")
    else:
        lines.append("(mean ± standard error)")
    return escape_label("\n".join(lines))


def _describe_omissions(summary: pd.DataFrame, settings: list[str]) -> str:
    """Return a note on the failed runs and infinite means in `summary`, or "" if it has neither."""
    lines = []
    failed_counts = summary.drop(columns=settings).get("failed")
    if failed_counts is not None and failed_counts.any():
        lines.append(
            f"failed runs: up to {failed_counts.max():,} per point, "
            f"at {np.count_nonzero(failed_counts):,} of {len(summary):,} points"
        )
    if infinite_count := np.isinf(summary["mean"]).sum():
        lines.append(f"infinite means, not drawn: {infinite_count:,}")
    return "\n".join(lines)


def _select_default_x(summary: pd.DataFrame, settings: list[str]) -> str:
    """Return the default `x` among `settings`, or "" if there are none."""
    preferred = [name for name in ("round", "n_agents") if name in settings]
    varying = [name for name in settings if summary[name].nunique() > 1]
    return next(itertools.chain(preferred, varying, settings), "")


def _configure_x_axis(ax: Axes, name: str, column: pd.Series) -> dict[Any, float]:
    """Set the scale, ticks and label for the setting `name`, and return each value's x coordinate.

    If `column` contains strings or infinities, its values are evenly spaced.
    """
    values = column.unique().tolist()
    is_numeric = column.dtype.kind in "iuf"
    if is_numeric:
        values.sort()
    is_continuous = is_numeric and np.isfinite(values).all()
    positions = dict(zip(values, values if is_continuous else range(len(values))))
    if name == "n_agents" and is_continuous:
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:g}")
    if not is_continuous or (name == "n_agents" and len(values) <= _MAX_TICKS):
        ax.set_xticks(list(positions.values()), [escape_label(format_setting(value)) for value in values])
    if not is_continuous or name == "n_agents":
        ax.xaxis.minorticks_off()
    ax.set_xlabel(escape_label(_AXIS_LABELS.get(name, name.replace("_", " "))))
    return positions


def _assign_styles(keys: list[Any], styles: list[dict[str, Any]]) -> dict[Any, dict[str, Any]]:
    """Map `keys` to `styles`, or to colors of viridis if those are too few."""
    from matplotlib import colormaps

    if len(keys) > len(styles):
        styles = [{"color": color} for color in colormaps["viridis"](np.linspace(0, 0.92, len(keys)))]
    return dict(zip(keys, styles))


def _add_legend(ax: Axes, title: str, line_count: int, is_new_figure: bool) -> None:
    """Add a legend to `ax`. A large legend goes beside the axes, and a new figure is widened for it."""
    column_count = math.ceil(line_count / _MAX_LEGEND_ROWS)
    style: dict[str, Any] = {
        "frameon": get_rc_param("legend.frameon", False),
        "fontsize": get_rc_param("legend.fontsize", "small"),
        "ncols": column_count,
    }
    _, labels = ax.get_legend_handles_labels()
    has_long_label = any(len(label) > _MAX_INNER_LABEL_LENGTH for label in labels)
    is_outside = line_count > _MAX_INNER_LEGEND_ENTRIES or (is_new_figure and has_long_label)
    if is_outside:
        style |= {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    legend = ax.legend(
        title=escape_label(title),
        title_fontsize=get_rc_param("legend.title_fontsize", style["fontsize"]),
        **style,
    )
    if is_outside and is_new_figure:
        figure: Any = ax.figure
        figure.set_figwidth(figure.get_figwidth() + legend.get_window_extent().width / figure.dpi)
