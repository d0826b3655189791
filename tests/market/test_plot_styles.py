"""Plots stay legible under a custom Matplotlib style, and where events are close together."""

import pandas as pd
import pytest
from markets import CLASSIFICATION_DATA
from matplotlib import cycler, rc_context
from matplotlib.colors import to_hex

import compete_env as ce

SHORT_CYCLES = [cycler(color=["#0072B2", "green"]), cycler(linestyle=["-", "--", ":"])]
TABLE = pd.DataFrame(
    [
        {"x": x, "right": right, "cost": cost, "replicate": seed, "seed": seed, "share": x + cost * seed}
        for x in (0, 1)
        for right in ("none", "portability", "deletion")
        for cost in (0, 1)
        for seed in (0, 1)
    ]
)


def create_competition(seat_count):
    return ce.Competition(CLASSIFICATION_DATA, [ce.KNN()] * seat_count, rounds=200, seed=0)


def count_appearances(lines):
    return len({(to_hex(line.get_color()), line.get_linestyle(), line.get_marker()) for line in lines})


@pytest.mark.parametrize("cycle", SHORT_CYCLES)
def test_short_property_cycle_gives_each_seat_and_run_its_own_line(cycle):
    result = create_competition(5).run().result()
    with rc_context({"axes.prop_cycle": cycle}):
        share_lines, labels = result.plot_shares().axes[0].get_legend_handles_labels()
        quality_ax = result.plot_quality().axes[0]
        for _ in range(2):
            result.plot_quality(ax=quality_ax)
    assert labels == [f"{seat} KNN" for seat in range(5)]
    assert count_appearances(share_lines) == 5
    assert count_appearances(quality_ax.lines) == 3


@pytest.mark.parametrize("cycle", SHORT_CYCLES)
def test_short_property_cycle_gives_each_sweep_cell_its_own_line(cycle):
    with rc_context({"axes.prop_cycle": cycle}):
        containers = ce.plot_sweep(TABLE, "share", x="x").axes[0].containers
    assert count_appearances(container.lines[0] for container in containers) == 6


def test_large_font_leaves_the_y_label_inside_the_figure():
    with rc_context({"font.size": 16}):
        figure = ce.plot_sweep(TABLE, "share", x="x", baseline={"right": "none"}, confidence_level=0.95)
        figure.draw_without_rendering()
    extent = figure.axes[0].yaxis.label.get_window_extent()
    assert 0 <= extent.y0 < extent.y1 <= figure.bbox.height


def test_close_events_share_one_label_and_keep_their_lines():
    competition = create_competition(2).run(50).change(alpha=1).run(50).change(alpha=3).run(4).leave(0)
    ax = competition.run().result().plot_quality().axes[0]
    labels = [(text.get_position()[0], text.get_text()) for text in ax.texts]
    assert labels == [(50, "alpha=1"), (104, "alpha=3\n0 leaves")]
    assert [line.get_xdata()[0] for line in ax.lines[1:]] == [50, 100, 104]


def test_share_axis_has_no_tick_above_one():
    ax = create_competition(1).run().result().plot_shares().axes[0]
    assert ax.get_ylim()[1] > ax.get_yticks().max() == 1
