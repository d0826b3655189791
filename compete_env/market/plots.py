"""Plots of one competition or one run of `evolve`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from compete_env._core.checks import check_int
from compete_env._core.plotting import (
    create_figure,
    draw_heat_map,
    escape_label,
    escape_legend_label,
    get_font_scale,
    get_line_colors,
    get_line_styles,
    get_or_create_axes,
    get_rc_param,
    rotate_x_labels,
)
from compete_env.agents.protocols import format_seat_name
from compete_env.market.membership import Event, Membership
from compete_env.market.metrics import (
    compute_mean_quality,
    compute_served_quality,
    compute_served_share,
    compute_shares,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type SeatLabels = dict[str, str]  # Maps each seat's name to a short description of its agent.
type _NamedLines = list[tuple[Any, str]]

_MAX_CURVE_POINTS = 200
_MAX_UNROTATED_NAME_LENGTH = 5
_MAX_TWO_COLUMN_LABEL_LENGTH = 14
_MAX_EVENT_TEXT_LENGTH = 24
_MAX_LABELED_EVENT_ROUNDS = 8
_MAX_MARKED_EVENT_ROUNDS = 50
_MAX_EVENT_LABEL_LINES = 3
_EVENT_LINE_WIDTH = 0.07  # the fraction of the x-axis that one line of a slanted label covers
_LINE_STYLES = "-", "--", ":", "-."


class Timeline(NamedTuple):
    """The metadata of a run that its time-series plots need.

    Attributes:
        seat_labels: The seats' names and agent descriptions.
        membership: The rounds at which the seats entered and left.
        events: The events to mark.
        label: The run's name in a legend.
        settings: The run's name in a legend if `label` is None.
    """

    seat_labels: SeatLabels
    membership: Membership
    events: list[Event]
    label: str | None
    settings: str


class QualityCurves(NamedTuple):
    """The measures of the same names, at each point of a quality plot."""

    user_quality: np.ndarray
    served_user_quality: np.ndarray
    served: np.ndarray


def plot_specialization(
    groups: Sequence[Any], values: np.ndarray, by: str, seat_labels: SeatLabels, ax: Axes | None
) -> Figure:
    """Draw `values`, of shape (groups, seats), as a heat map with the y-axis label `by`."""
    figure, ax = get_or_create_axes(ax)
    names = _get_short_seat_names(seat_labels)
    draw_heat_map(ax, values, groups, names, label="quality less the agents' mean")
    if any(len(name) > _MAX_UNROTATED_NAME_LENGTH for name in names):
        rotate_x_labels(ax)
    ax.set(xlabel="agent", ylabel=escape_label(by), title="Specialization", facecolor="0.8")
    return figure


def plot_shares(timeline: Timeline, winners: np.ndarray, window: int | None, ax: Axes | None) -> Figure:
    """Plot each seat's share of the last `window` entries of `winners`, while the seat is present."""
    figure, ax = get_or_create_axes(ax)
    starts, ends = _compute_window_bounds(len(winners), window)
    seat_count = len(timeline.seat_labels)
    shares = np.array([compute_shares(winners[start:end], seat_count) for start, end in zip(starts, ends)])
    is_present = (timeline.membership.entry_rounds <= ends[:, None]) & (
        ends[:, None] <= timeline.membership.exit_rounds
    )
    visible_shares = np.where(is_present, shares, np.nan)
    lines = _plot_seat_lines(ax, ends, visible_shares, shares.mean(0), timeline.seat_labels)
    _annotate_run(ax, timeline, lines)
    _label_axes(ax, "Market shares", f"share of the last {ends[0]:,} users")
    _set_share_limits(ax, scale=1.35)
    return figure


def plot_quality(
    timeline: Timeline, qualities: np.ndarray, winners: np.ndarray, window: int | None, ax: Axes | None
) -> Figure:
    """Plot the moving mean of `qualities` over `window` rounds, and the served share if it is below 1."""
    figure, ax = get_or_create_axes(ax)
    starts, ends = _compute_window_bounds(len(qualities), window)
    spans = list(map(slice, starts, ends))
    curves = QualityCurves(
        user_quality=np.array([compute_mean_quality(qualities[span]) for span in spans]),
        served_user_quality=np.array(
            [compute_served_quality(qualities[span], winners[span]) for span in spans]
        ),
        served=np.array([compute_served_share(winners[span]) for span in spans]),
    )
    colors = get_line_colors()
    color = colors[_count_runs(ax) % len(colors)]
    _annotate_run(ax, timeline, _plot_quality_lines(ax, ends, curves, color))
    _label_axes(ax, "Users' quality", f"mean over the last {ends[0]:,} users")
    return figure


def plot_periods(
    timeline: Timeline, shares: np.ndarray, curves: QualityCurves, quality_label: str, axes: Any
) -> None:
    """Plot `shares` by period and firm on `axes[0]`, and `curves` as `quality_label` on `axes[1]`."""
    share_ax, quality_ax = axes
    periods = np.arange(1, len(shares) + 1)
    share_lines = _plot_seat_lines(share_ax, periods, shares, np.nansum(shares, 0), timeline.seat_labels)
    _annotate_run(share_ax, timeline, share_lines)
    quality_lines = _plot_quality_lines(quality_ax, periods, curves, get_line_colors()[0])
    _annotate_run(quality_ax, timeline, quality_lines)
    _label_axes(share_ax, "Market shares", "share of users")
    _label_axes(quality_ax, "Users' quality", quality_label)
    for ax in axes:
        ax.set_xlabel("period")
        ax.locator_params("x", integer=True)
        if len(periods) == 1:
            for line in ax.lines:
                line.set_marker("o")
    _set_share_limits(share_ax, scale=1.35)


def plot_group_shares(
    groups: Sequence[Any], shares: np.ndarray, by: str, seat_labels: SeatLabels, ax: Axes
) -> None:
    """Draw `shares`, of shape (groups, firms), as a heat map with the y-axis label `by`."""
    names = _get_short_seat_names(seat_labels)
    draw_heat_map(ax, shares, groups, names, label=None)
    ax.images[-1].set(cmap="Greens", clim=(0, np.nanmax(shares, initial=1)))
    ax.figure.colorbar(ax.images[-1], ax=ax, label="share of the group")
    if any(len(name) > _MAX_UNROTATED_NAME_LENGTH for name in names):
        rotate_x_labels(ax)
    ax.set(xlabel="firm", ylabel=escape_label(by), title="Who serves whom", facecolor="0.8")


def plot_history(timeline: Timeline, history: pd.DataFrame, axes: Any) -> Figure:
    """Plot the seats' population quality in `history` on the first of `axes`, and shares on any second."""
    axes = np.ravel(create_figure(1, 2)[1] if axes is None else axes)
    rounds = history["round"].unique()
    qualities = history["population_quality"].to_numpy().reshape(len(rounds), -1)
    shares = history["share"].to_numpy().reshape(len(rounds), -1)
    panels = (
        (qualities, "Population quality", "quality on held-out users"),
        (shares, "Market shares", "share since the last record"),
    )
    for ax, (values, title, ylabel) in zip(axes, panels):
        lines = _plot_seat_lines(ax, rounds, values, np.nansum(shares, 0), timeline.seat_labels)
        _annotate_run(ax, timeline, lines, show_legend=ax is axes[0])
        _label_axes(ax, title, ylabel)
    if len(axes) > 1:
        axes[1].set_xlim(axes[0].get_xlim())
        _set_share_limits(axes[1], scale=1.05)
    return axes[0].figure


def _get_short_seat_names(seat_labels: SeatLabels) -> list[str]:
    """Return the names in `seat_labels`, with each default name replaced by its seat index."""
    return [str(seat) if name == format_seat_name(seat) else name for seat, name in enumerate(seat_labels)]


def _plot_seat_lines(
    ax: Axes, rounds: np.ndarray, values: np.ndarray, seat_sizes: np.ndarray, seat_labels: SeatLabels
) -> _NamedLines:
    """Plot each column of `values` against `rounds`, in a line style that identifies the run.

    The seats with the largest `seat_sizes` get the styles of `get_line_styles()`, and any others are gray.
    """
    names = [
        f"{seat} {label}" if name == format_seat_name(seat) else name
        for seat, (name, label) in enumerate(seat_labels.items())
    ]
    styles = get_line_styles()
    largest_seats = np.sort(np.argsort(-seat_sizes, kind="stable")[: len(styles)])
    line_style = _LINE_STYLES[_count_runs(ax) % len(_LINE_STYLES)]
    other_values = np.delete(values, largest_seats, axis=1)
    gray_lines = ax.plot(rounds, other_values, line_style, color="0.85", linewidth=0.6)
    lines = [(line, "smaller seats") for line in gray_lines[:1]]
    run_style: dict[str, Any] = {"linestyle": line_style} if _count_runs(ax) else {}
    for seat, style in zip(largest_seats, styles):
        (line,) = ax.plot(rounds, values[:, seat], **style | run_style)
        lines.append((line, names[seat]))
    return lines


def _plot_quality_lines(ax: Axes, rounds: np.ndarray, curves: QualityCurves, color: Any) -> _NamedLines:
    """Plot the quality in `curves` against `rounds`, and the served share if it is ever below 1.

    Minus infinity cannot be drawn, so if it occurs the served users' quality is plotted too.
    """
    (quality_line,) = ax.plot(rounds, curves.user_quality, color=color)
    if not (curves.served < 1 - 1e-9).any():
        return [(quality_line, "")]
    (served_line,) = ax.plot(rounds, curves.served, ":", color=color)
    if not np.isneginf(curves.user_quality).any():
        return [(quality_line, "quality"), (served_line, "share served")]
    (served_quality_line,) = ax.plot(rounds, curves.served_user_quality, "--", color=color)
    return [
        (quality_line, "quality (-inf where not drawn)"),
        (served_line, "share served"),
        (served_quality_line, "served users' quality"),
    ]


def _count_runs(ax: Axes) -> int:
    """Return the number of runs that `_annotate_run` has labeled on `ax`."""
    return len({line.get_gid() for line in ax.lines if hasattr(line, "qualified_label")})


def _annotate_run(ax: Axes, timeline: Timeline, lines: _NamedLines, show_legend: bool = True) -> None:
    """Label `lines` and mark the events of `timeline`. If runs share `ax`, each label names its run."""
    run_index = _count_runs(ax)
    run_label = str(timeline.label or timeline.settings)
    for line, name in lines:
        line.set(gid=f"run-{run_index}", label=escape_legend_label(name))
        line.qualified_label = escape_legend_label(": ".join(filter(None, (run_label, name))))
    if run_index or timeline.label is not None:
        for line in ax.lines:
            line.set_label(getattr(line, "qualified_label", line.get_label()))
    _mark_events(ax, timeline)
    labels = ax.get_legend_handles_labels()[1]
    if labels and show_legend:
        is_narrow = all(len(label) <= _MAX_TWO_COLUMN_LABEL_LENGTH for label in labels)
        ax.legend(
            ncols=2 if is_narrow else 1,
            fontsize=get_rc_param("legend.fontsize", "small"),
            edgecolor=get_rc_param("legend.edgecolor", "none"),
        )


def _mark_events(ax: Axes, timeline: Timeline) -> None:
    """Draw a vertical line at each round of `timeline.events`, with a label if there are few such rounds."""
    texts_by_round: dict[int, list[str]] = {}
    seat_names = _get_short_seat_names(timeline.seat_labels)
    for event in timeline.events:
        texts_by_round.setdefault(event.round, []).append(event.format_label(seat_names))
    if len(texts_by_round) > _MAX_MARKED_EVENT_ROUNDS:
        return
    for round_index in texts_by_round:
        ax.axvline(round_index, color="0.6", linewidth=0.8, zorder=0)
    if len(texts_by_round) > _MAX_LABELED_EVENT_ROUNDS:
        return
    for round_index, texts in _merge_close_labels(texts_by_round, _EVENT_LINE_WIDTH * ax.dataLim.width):
        if not any(text.get_position()[0] == round_index for text in ax.texts):
            ax.text(
                round_index,
                1.02,
                _format_event_label(texts),
                transform=ax.get_xaxis_transform(),
                rotation=25,
                rotation_mode="anchor",
                size="x-small",
                alpha=0.65,
            )


def _merge_close_labels(
    texts_by_round: dict[int, list[str]], line_width: float
) -> list[tuple[int, list[str]]]:
    """Return the round and texts of each label. A label that would overlap the previous one absorbs it.

    The last line of a label starts at its round, and each earlier line `line_width` rounds further left.
    """
    labels: list[tuple[int, list[str]]] = []
    for round_index, texts in sorted(texts_by_round.items()):
        while labels and round_index - labels[-1][0] < line_width * min(len(texts), _MAX_EVENT_LABEL_LINES):
            texts = labels.pop()[1] + texts
        labels.append((round_index, texts))
    return labels


def _format_event_label(texts: list[str]) -> str:
    """Join the event `texts` of one label into at most `_MAX_EVENT_LABEL_LINES` truncated lines."""
    limit = _MAX_EVENT_TEXT_LENGTH
    lines = [text if len(text) <= limit else f"{text[:limit]}..." for text in texts]
    if len(lines) > _MAX_EVENT_LABEL_LINES:
        shown_count = _MAX_EVENT_LABEL_LINES - 1
        lines = [*lines[:shown_count], f"and {len(lines) - shown_count} more"]
    return escape_label("\n".join(lines))


def _label_axes(ax: Axes, title: str, ylabel: str) -> None:
    """Set the axis labels of `ax`, and put `title` above any event labels."""
    if _count_runs(ax) > 1 and ax.get_ylabel() != ylabel:  # The runs have different windows.
        ylabel = re.sub(r"the last [\d,]+", "recent", ylabel)
    ax.set(xlabel="round", ylabel=ylabel)
    max_length = max((len(line) for text in ax.texts for line in text.get_text().split("\n")), default=0)
    ax.set_title(title, pad=6 + get_font_scale() * (12 + 1.7 * max_length if max_length else 0))
    ax.locator_params("x", nbins=5)


def _set_share_limits(ax: Axes, scale: float) -> None:
    """Set the y-axis from 0 to `scale` times the largest plotted value, or to 1 if none is positive."""
    ax.set_ylim(0, scale * ax.dataLim.ymax if ax.dataLim.ymax > 0 else 1)
    if ax.get_ylim()[1] > 1:  # The margin above 1 is for the legend, and no share can lie in it.
        ax.set_yticks(np.linspace(0, 1, 6))


def _compute_window_bounds(rounds: int, window: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and ends of evenly spaced windows. `window` defaults to a tenth of `rounds`."""
    width = max(rounds // 10, 1) if window is None else check_int("window", window, 1)
    width = min(width, rounds)
    ends = np.unique(np.linspace(width, rounds, _MAX_CURVE_POINTS).astype(int))
    return ends - width, ends
