"""Shared plotting utilities: the palette, headless figures, heat maps and text tables."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's color-blind-safe palette.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_MAX_TICKS = 20


def get_rc_param(name: Any, default: Any) -> Any:
    """Return Matplotlib's setting `name` if the user's style has changed it, and otherwise `default`."""
    from matplotlib import rcParams, rcParamsDefault

    return default if rcParams[name] == rcParamsDefault[name] else rcParams[name]


def get_line_styles() -> list[dict[str, Any]]:
    """Return the line properties of each entry of the user's property cycle, extended by `PALETTE`."""
    return _extend_styles(_get_cycle_styles())


def get_line_colors() -> list[Any]:
    """Return the distinct colors of the user's property cycle, extended by `PALETTE`.

    They tell lines apart where the caller sets the line style itself.
    """
    from matplotlib.colors import to_hex

    styles_by_color = {to_hex(style["color"]): style for style in _get_cycle_styles()}
    return [style["color"] for style in _extend_styles(list(styles_by_color.values()))]


def _get_cycle_styles() -> list[dict[str, Any]]:
    """Return the entries of the user's property cycle, each with a color, or none for the default cycle."""
    cycle = get_rc_param("axes.prop_cycle", [])
    return [{"color": get_rc_param("lines.color", "black")} | style for style in cycle]


def _extend_styles(styles: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return `styles`, followed by unused colors of `PALETTE` up to the length of `PALETTE`."""
    from matplotlib.colors import to_hex

    used_colors = {to_hex(style["color"]) for style in styles}
    extra_styles = [{"color": color} for color in PALETTE if to_hex(color) not in used_colors]
    return styles + extra_styles[: max(len(PALETTE) - len(styles), 0)]


def get_font_scale() -> float:
    """Return the ratio of the user's `font.size` to Matplotlib's default, but at least 1."""
    from matplotlib import rcParams, rcParamsDefault

    return max(rcParams["font.size"] / rcParamsDefault["font.size"], 1)


def escape_label(text: object) -> str:
    """Escape `text` so that matplotlib does not parse `$...$` in it as mathtext."""
    return str(text).replace("$", r"\$")


def escape_legend_label(text: object) -> str:
    """Escape `text` for a legend, which omits labels that start with an underscore."""
    return f" {escape_label(text)}" if str(text).startswith("_") else escape_label(text)


def rotate_x_labels(ax: Axes) -> None:
    """Rotate the x tick labels of `ax` so that long labels do not overlap."""
    for label in ax.get_xticklabels():
        label.set(rotation=30, horizontalalignment="right", rotation_mode="anchor")


def create_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] | None = None
) -> tuple[Figure, Any]:
    """Create a figure that is not registered with pyplot.

    Args:
        rows: The number of subplot rows.
        columns: The number of subplot columns.
        size: The width and height of each subplot, in inches, which grow with the user's `font.size`. By
            default they are the user's `figure.figsize`.

    Returns:
        The figure and its two-dimensional array of axes.
    """
    from compete_env._core.figure import NotebookFigure

    scaled_size = get_font_scale() * np.array(size or (5, 3.6))
    width, height = scaled_size if size else get_rc_param("figure.figsize", scaled_size)
    figure = NotebookFigure(figsize=(width * columns, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def get_or_create_axes(ax: Axes | None) -> tuple[Figure, Axes]:
    """Return the figure of `ax` and `ax` itself, creating both if `ax` is None."""
    if ax is None:
        ax = create_figure()[1][0, 0]
    figure: Any = ax.figure
    return figure, ax


def draw_heat_map(
    ax: Axes,
    values: np.ndarray,
    rows: Iterable[object],
    columns: Iterable[object],
    *,
    label: str | None,
    centre: float = 0.0,
    limit: float | None = None,
) -> None:
    """Draw a matrix with a diverging color map: red above `centre` and blue below.

    Args:
        ax: The axes to draw on.
        values: The matrix.
        rows: The row labels.
        columns: The column labels.
        label: The label of the color bar, or None for no color bar.
        centre: The value at the midpoint of the color map.
        limit: The distance from `centre` at which colors saturate. Defaults to the largest in `values`.
    """
    limit = limit or float(np.nanmax(np.abs(values - centre), initial=0)) or 1.0
    image = ax.imshow(values, cmap="RdBu_r", vmin=centre - limit, vmax=centre + limit, aspect="auto")
    ax.set_yticks(*_select_ticks(list(rows)))
    ax.set_xticks(*_select_ticks(list(columns)))
    if label is not None:
        ax.figure.colorbar(image, ax=ax, label=label)


def _select_ticks(labels: Sequence[object]) -> tuple[range, list[str]]:
    """Return the indices and escaped text of at most `_MAX_TICKS` evenly spaced `labels`."""
    indices = range(0, len(labels), math.ceil(len(labels) / _MAX_TICKS))
    return indices, [escape_label(labels[index]) for index in indices]


def format_table(rows: list[list[str]]) -> str:
    """Format `rows` as plain text, with the first column left-aligned and the others right-aligned."""
    name_width, *value_widths = (max(map(len, column)) for column in zip(*rows))
    lines = []
    for name, *values in rows:
        cells = [name.ljust(name_width), *map(str.rjust, values, value_widths)]
        lines.append("  ".join(cells))
    return "\n".join(lines)
