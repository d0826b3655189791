import io
import itertools
import math

import numpy as np
import pandas as pd
import pytest
from matplotlib import cycler, rc_context
from matplotlib.figure import Figure
from pandas.testing import assert_frame_equal
from scipy import stats

import compete_env as ce


@pytest.fixture
def table():
    """A results table whose quality increases by 10 per replicate, and by `alpha` if feedback is "winner"."""
    cells = itertools.product([4, 1], [0.0, 0.5], ["winner", "iid"], range(3))
    table = pd.DataFrame(cells, columns=["n_agents", "alpha", "feedback", "replicate"])
    quality = table.n_agents + 10 * table.replicate + table.alpha * (table.feedback == "winner")
    return table.assign(seed=table.replicate + 100, rounds=50, user_quality=quality)


def extract_curves(figure):
    """Return the x values, means and standard errors of each line in `figure`, by label."""
    return {
        container.get_label(): [
            *container.lines[0].get_xydata().T.tolist(),
            [round(np.ptp(bar[:, 1]) / 2, 6) for bar in container.lines[2][0].get_segments()],
        ]
        for container in figure.axes[0].containers
    }


def test_plot_has_line_of_means_and_standard_errors_per_setting(table):
    figure = ce.plot_sweep(table)
    assert set(extract_curves(figure)) == {"0, winner", "0, iid", "0.5, winner", "0.5, iid"}
    assert extract_curves(figure)["0.5, winner"] == [[1, 4], [11.5, 14.5], [round(10 / 3**0.5, 6)] * 2]
    assert figure.axes[0].get_xscale() == "log"


@pytest.mark.parametrize(
    ("baseline", "label"), [({"feedback": "iid"}, "0.5"), ({"alpha": 0}, "winner")], ids=["control", "alpha"]
)
def test_baseline_differences_are_paired_by_replicate(table, baseline, label):
    shuffled = table.sample(frac=1, random_state=0).iloc[1:]
    assert extract_curves(ce.plot_sweep(shuffled, baseline=baseline))[label] == [[1, 4], [0.5, 0.5], [0, 0]]


@pytest.mark.parametrize("level", [0.95, 0.5])
def test_interval_equals_scipy_one_sample_and_paired_intervals(table, level):
    table["user_quality"] += np.random.default_rng(0).normal(size=len(table))
    where = {"n_agents": 4, "alpha": 0.5, "feedback": "winner"}
    runs = table.query("n_agents == 4 and alpha == 0.5").groupby("feedback")["user_quality"]
    winner, control = runs.get_group("winner").to_numpy(), runs.get_group("iid").to_numpy()
    cases = (None, stats.ttest_1samp(winner, 0)), ({"feedback": "iid"}, stats.ttest_rel(winner, control))
    for baseline, test in cases:
        options = {"where": where, "baseline": baseline, "confidence_level": level}
        low, high = test.confidence_interval(level)
        assert ce.summarize_sweep(table, **options).loc[0, ["low", "high"]].tolist() == pytest.approx(
            [low, high]
        )
        figure = ce.plot_sweep(table, **options)
        ((_, _, half_widths),) = extract_curves(figure).values()
        assert half_widths == pytest.approx([(high - low) / 2], abs=1e-6)
        assert f"{level:.0%} confidence interval" in figure.axes[0].get_ylabel()


def test_single_run_has_no_interval(table):
    assert ce.summarize_sweep(table[table.replicate == 0])[["low", "high"]].isna().all(axis=None)


def test_plot_keeps_point_of_baseline_on_x_axis(table):
    figure = ce.plot_sweep(table, x="alpha", where={"n_agents": 4}, baseline={"alpha": 0})
    assert extract_curves(figure)["winner"] == [[0, 0.5], [0, 0.5], [0, 0]]
    assert "standard error" in figure.axes[0].get_ylabel()


def test_plots_follow_matplotlib_style(table):
    result = ce.compete("blobs", [ce.KNN()] * 2, rounds=20, seed=0)
    cycle = cycler(color=["red", "green"], linestyle=[":", "--"])
    with rc_context({"axes.prop_cycle": cycle, "figure.figsize": (3, 2), "legend.fontsize": 5}):
        sweep_ax = ce.plot_sweep(table, where={"alpha": 0}).axes[0]
        shares_ax = result.plot_shares().axes[0]
    for ax, lines in ((sweep_ax, [bars[0] for bars in sweep_ax.containers]), (shares_ax, shares_ax.lines)):
        assert [(line.get_color(), line.get_linestyle()) for line in lines] == [("red", ":"), ("green", "--")]
        assert ax.figure.get_size_inches().tolist() == [3, 2]
        assert ax.get_legend().get_texts()[0].get_fontsize() == 5


def test_plot_uses_given_axes_and_sorts_infinity_last(table):
    ax = Figure().subplots()
    table = table.replace({"alpha": {0.0: math.inf}})
    assert ce.plot_sweep(table, x="alpha", where={"feedback": "iid"}, ax=ax) is ax.figure
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["0.5", "inf"]
    assert set(extract_curves(ax.figure)) == {"1", "4"}


def test_labels_are_not_parsed_as_mathtext(table):
    table["feedback"] = table.feedback.map({"winner": r"$\bad{$", "iid": "_hidden"})
    figure = ce.plot_sweep(table, where={"alpha": 0}, title=r"$\worse{$")
    figure.savefig(io.BytesIO())
    assert len(figure.axes[0].get_legend().get_texts()) == 2


def test_concatenated_tables_are_not_averaged_together(table):
    concatenated = pd.concat(
        [table.assign(data="a"), table.assign(data="b"), table.assign(data="b", rounds=9)]
    )
    assert ce.summarize_sweep(concatenated).runs.tolist() == [3] * 24


def test_summary_is_independent_of_column_order(table, tmp_path):
    reordered = table.assign(diversity=table.user_quality).iloc[:, ::-1].assign(remarks=["odd", *[None] * 23])
    reordered.to_csv(tmp_path / "table.csv")
    expected = ce.summarize_sweep(table)
    for results in (reordered, tmp_path / "table.csv"):
        assert_frame_equal(ce.summarize_sweep(results), expected, check_dtype=False, check_like=True)


def test_plot_rejects_table_with_missing_setting_column(table):
    with pytest.raises(ValueError, match="a column is missing"):
        ce.plot_sweep(table.drop(columns="alpha"))


@pytest.mark.parametrize("options", [{}, {"index": False, "sep": ";", "decimal": ","}])
def test_saved_table_gives_same_summary(table, tmp_path, options):
    table = table.replace({"alpha": {0.0: math.inf}}).assign(data="custom")
    table.to_csv(tmp_path / "table.csv", **options)
    saved = ce.summarize_sweep(tmp_path / "table.csv")
    assert_frame_equal(saved, ce.summarize_sweep(table), check_dtype=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": "profit"}, r"one of the measures \(user_quality\)"),
        ({"confidence_level": 95}, "confidence_level must be strictly between 0 and 1, such as 0.95, got 95"),
        ({"x": "size"}, "one of the settings"),
        ({"where": {"alpha": 3}}, "no run has alpha=3: the values are 0, 0.5"),
        ({"baseline": {"colour": 3}}, "no column 'colour'"),
        ({"baseline": {"alpha": [0, 0.5]}}, "matches several rows"),
        ({"baseline": {"rounds": 50}}, "no run outside baseline="),
    ],
)
def test_plot_rejects_invalid_arguments(table, options, message):
    with pytest.raises(ValueError, match=message):
        ce.plot_sweep(table, **options)
