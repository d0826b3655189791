import math

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import compete_env as ce
from compete_env.agents.labels import format_label
from compete_env.cli import main

SERIAL_OPTIONS = {"n_jobs": 1, "progress": False}


def build_history_frame(seed, alpha):
    rows = [(step, seat, alpha + step + (seat == "b") + seed % 97 / 97) for step in (0, 1) for seat in "ab"]
    return pd.DataFrame(rows, columns=["round", "seat", "y"])


@pytest.mark.parametrize("name", ["reward", "bias", "n_agents", "rounds", "round", "other"])
@pytest.mark.parametrize("replicates", [1, 6])
def test_returned_number_does_not_split_cell(name, replicates):
    table = ce.study(
        lambda seed, a: {"y": a, name: seed % 3}, a=[1, 3], replicates=replicates, **SERIAL_OPTIONS
    )
    summary = ce.summarize_sweep(table, "y", baseline={"a": 1})
    assert summary[["mean", "runs"]].to_numpy().tolist() == [[2, replicates]]


@pytest.mark.parametrize("replicates", [1, 4])
def test_seats_frame_is_summarized_per_seat(replicates):
    def get_seats_frame(seed, alpha):
        return ce.compete("digits", [ce.KNN(), ce.KNN(3)], rounds=60, alpha=alpha, seed=seed).seats

    table = ce.study(get_seats_frame, alpha=[0, 4], replicates=replicates, **SERIAL_OPTIONS)
    summary = ce.summarize_sweep(table, "share")
    assert "reward" not in summary
    np.testing.assert_allclose(summary["mean"], table.groupby(["alpha", "seat"])["share"].mean())


@pytest.mark.parametrize(
    ("build_frame", "key"),
    [
        (lambda seed: pd.DataFrame({"wins": [seed % 50, seed % 50 + 60], "k": [1, 2]}), "k"),
        (lambda seed: pd.DataFrame({"done": [False, False, True], "epoch": [1, 2, 3]}), "epoch"),
        (lambda seed: pd.DataFrame({"threshold": [0.1, 0.2]}), "threshold"),
        (lambda seed: pd.DataFrame({"leader": [f"a{seed}", f"b{seed}"], "k": [1, 2]}), "k"),
        (lambda seed: pd.DataFrame(index=["women", "men"]), "index"),
    ],
)
def test_frame_rows_are_keyed_by_column_recurring_in_replicates(build_frame, key, tmp_path):
    table = ce.study(lambda seed: build_frame(seed).assign(y=seed % 7), out=tmp_path, **SERIAL_OPTIONS)
    for results in (table, tmp_path / "results.csv"):
        summary = ce.summarize_sweep(results, "y")
        assert summary[key].is_unique
        assert set(summary["runs"]) == {5}


def test_summary_rejects_rows_that_differ_only_in_outcome():
    table = ce.study(lambda seed: pd.DataFrame({"wins": [seed, seed + 1], "y": [1, 2]}), **SERIAL_OPTIONS)
    with pytest.raises(ValueError, match="needs key columns"):
        ce.summarize_sweep(table, "y")


@pytest.mark.parametrize("replicates", [1, 3])
def test_concatenated_studies_are_pooled_unless_column_separates_them(replicates):
    first, second = (
        ce.study(build_history_frame, alpha=1, seed=seed, replicates=replicates, **SERIAL_OPTIONS)
        for seed in (0, 1)
    )
    pooled = pd.concat([first, second]).eval("z = 2 * y")
    assert set(ce.summarize_sweep(pooled, "y")["runs"]) == {2 * replicates}
    separated = pd.concat([first.assign(data="a"), second.assign(data="b")])
    assert set(ce.summarize_sweep(separated, "y")["runs"]) == {replicates}


@pytest.mark.parametrize("y", ["flag", "Ratio"])
def test_file_with_notes_and_mean_row_matches_directory_summary(tmp_path, y):
    def compute_measures(seed, C, diversity, mean):
        return {"flag": seed % 2 == 0, "Ratio": math.inf if C == 2 else seed % 5}

    table = ce.study(
        compute_measures, C=[1, 2], diversity=[0.1, 0.2], mean=[3, 4], out=tmp_path, **SERIAL_OPTIONS
    )
    annotated = table.assign(note=["check", *["ok"] * (len(table) - 1)])
    pd.concat([annotated, pd.DataFrame({"Ratio": [1.5]})]).to_csv(tmp_path / "annotated.csv", index=False)
    expected = ce.summarize_sweep(tmp_path, y)
    assert list(expected) == [
        "C",
        "diversity",
        "mean_setting",
        "mean",
        "standard_error",
        "low",
        "high",
        "runs",
    ]
    for name in ("results.csv", "annotated.csv"):
        assert_frame_equal(ce.summarize_sweep(tmp_path / name, y), expected, check_dtype=False)


@pytest.mark.parametrize(
    ("edit", "options"),
    [
        (lambda table: table.sort_values("seat"), {}),
        (lambda table: table.iloc[1:], {}),
        (lambda table: table.iloc[:, ::-1], {"index": True}),
        (lambda table: table.assign(seed=table["seed"].map("{:.5E}".format)), {"float_format": "%.2f"}),
        (lambda table: table, {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"}),
    ],
)
def test_added_columns_stay_aligned_with_rows(tmp_path, edit, options):
    def build_notes(table):
        return [f"é {row.alpha} {row.replicate} {row.round} {row.seat}" for row in table.itertuples()]

    table = ce.study(build_history_frame, alpha=[0.5, 2], replicates=2, out=tmp_path, **SERIAL_OPTIONS)
    edited = edit(table.assign(note=build_notes(table)))
    edited.to_csv(tmp_path / "results.csv", **{"index": False} | options)
    with pytest.warns(UserWarning, match=r"kept as results-edited-1.csv"):
        ce.study(build_history_frame, alpha=[0, 0.5, 2], replicates=3, out=tmp_path, **SERIAL_OPTIONS)
    merged = pd.read_csv(tmp_path / "results.csv").dropna()
    assert merged["note"].tolist() == build_notes(merged)
    assert len(merged) == len(edited)


@pytest.mark.parametrize("dropped_column", ["seat", "replicate"])
def test_unmatched_added_values_trigger_warning(tmp_path, dropped_column):
    table = ce.study(build_history_frame, alpha=1, replicates=1, out=tmp_path, **SERIAL_OPTIONS)
    table.assign(note="user note").drop(columns=dropped_column).to_csv(tmp_path / "results.csv", index=False)
    with pytest.warns(UserWarning, match="is only in the copy"):
        ce.study(build_history_frame, alpha=1, replicates=2, out=tmp_path, **SERIAL_OPTIONS)
    assert "user note" not in (tmp_path / "results.csv").read_text()


def test_warning_mentions_guessed_encoding_of_edited_file(tmp_path):
    table = ce.study(build_history_frame, alpha=1, replicates=1, out=tmp_path, **SERIAL_OPTIONS)
    table.assign(note="café").to_csv(tmp_path / "results.csv", index=False, encoding="cp1252")
    with pytest.warns(UserWarning, match="if letters look wrong"):
        ce.study(build_history_frame, alpha=1, replicates=2, out=tmp_path, **SERIAL_OPTIONS)


def test_formula_in_header_is_escaped_and_read_back(tmp_path):
    def run_study(replicates):
        options = {"@a": [1, 2], "out": tmp_path, "replicates": replicates, **SERIAL_OPTIONS}
        return ce.study(lambda seed, **cell: {"=1+1": cell["@a"]}, **options)

    path = tmp_path / "results.csv"
    table = run_study(1)
    assert_frame_equal(ce.summarize_sweep(path, "=1+1"), ce.summarize_sweep(table, "=1+1"), check_dtype=False)
    pd.read_csv(path).assign(**{"+note": "a note"}).to_csv(path, index=False)
    with pytest.warns(UserWarning, match="was edited"):
        run_study(2)
    assert list(pd.read_csv(path)) == ["'@a", "replicate", "seed", "'=1+1", "'+note"]


def test_minus_infinity_survives_saving_and_summaries(tmp_path):
    def compute_quality(seed, a):
        return {"y": 1.0 if a == 0 else -math.inf}

    table = ce.study(compute_quality, a=[0, 1, 2], out=tmp_path, **SERIAL_OPTIONS)
    for results in (table, tmp_path, tmp_path / "results.csv"):
        assert ce.summarize_sweep(results, "y")["mean"].tolist() == [1, -math.inf, -math.inf]
    differences = ce.summarize_sweep(table, "y", baseline={"a": 1})
    assert differences[["mean", "runs"]].to_numpy().tolist() == [[math.inf, 5], [0, 5]]
    assert "not drawn: 2" in ce.plot_sweep(table, "y").axes[0].texts[0].get_text()


def test_rounds_set_by_another_setting_does_not_prevent_pairing():
    table = ce.study(lambda seed, size: {"rounds": 10 * size, "y": size}, size=[1, 3], **SERIAL_OPTIONS)
    assert ce.summarize_sweep(table, "y", baseline={"size": 1})["mean"].tolist() == [2]


def test_returned_rounds_that_differs_from_setting_gets_own_column():
    table = ce.study(lambda seed, rounds: {"rounds": 2 * rounds}, rounds=5, replicates=1, **SERIAL_OPTIONS)
    assert table[["rounds", "actual_rounds"]].to_numpy().tolist() == [[5, 10]]


def test_long_values_keep_their_runs_in_any_order(tmp_path):
    options = {"out": tmp_path, "replicates": 1, "trust_saved": True, **SERIAL_OPTIONS}
    values = [(*range(60), last) for last in (10, 200)]
    for axis in (values, values[1:], values[::-1]):
        table = ce.study(lambda seed, m: {"y": m[-1]}, m=axis, **options)
        assert table["y"].tolist() == [value[-1] for value in axis]


@pytest.mark.parametrize("order", [[1], [1, 0]])
def test_trust_saved_rejects_reordered_values_with_same_label(tmp_path, order):
    options = {"out": tmp_path, "replicates": 1, "trust_saved": True, **SERIAL_OPTIONS}
    values = [lambda x: x + 1, lambda x: x * 10]
    for _ in range(2):
        assert ce.study(lambda seed, m: {"y": m(3)}, m=values, **options)["y"].tolist() == [4, 30]
    with pytest.raises(ValueError, match="only by their indices"):
        ce.study(lambda seed, m: {"y": m(3)}, m=[values[index] for index in order], **options)


def test_set_label_is_independent_of_hash_order():
    assert format_label(set("dbeac")) == "{'a', 'b', 'c', 'd', 'e'}"
    assert format_label({"drop": (1, frozenset("cab"))}) == "{'drop': (1, {'a', 'b', 'c'})}"


def test_where_option_accepts_agent_specification(tmp_path, capsys):
    ce.study(
        lambda seed, rival: {"y": rival.n_neighbors},
        rival=[ce.KNN(), ce.KNN(5)],
        out=tmp_path,
        **SERIAL_OPTIONS,
    )
    main(["plot", str(tmp_path), "--y", "y", "--where", "rival=KNN(5)"])
    assert "5.000" in capsys.readouterr().out
