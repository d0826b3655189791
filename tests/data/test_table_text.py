"""`load` with a text column or with generation targets, and the command line's `--text`."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from texts import create_texts

import compete_env as ce
from compete_env.cli import main

TEXTS = [
    "NA",
    "007",
    "",
    "  padded ",
    'a "quote", a comma',
    "two\nlines",
    "e\u0301 \u200b",
    "1.50",
    "?",
    "Total",
]
FRAME = pd.DataFrame({"label": ["a", "b"] * 5, "message": TEXTS, "sender": ["x"] * 5 + ["y"] * 5})


def write_arff(frame, path):
    rows = [
        f"{label},{message!r},{sender}".replace("\\u200b", "\u200b")
        for label, message, sender in frame.to_numpy()
    ]
    header = (
        "@relation r\n@attribute label {a,b}\n@attribute message string\n@attribute sender string\n@data\n"
    )
    path.write_text(header + "\n".join(rows), encoding="utf-8")


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "arff": write_arff,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_text_and_references_stay_as_written(tmp_path, suffix):
    path = tmp_path / f"messages.{suffix}"
    WRITERS[suffix](FRAME, path)
    data = ce.load(path, target="label", text="Message", groups="sender")
    assert data.X + data.X_test == [TEXTS[row] for row in data.row_ids]
    assert np.array_equal(data.targets, data.row_ids % 2)
    assert data.grouping("sender").names == ("x", "y")
    data = ce.load(path, target="message", text="sender", task="generation", ordered=True)
    assert data.targets.tolist() == TEXTS


def test_blank_rows_and_rows_without_target_keep_text_aligned(tmp_path):
    path = tmp_path / "messages.csv"
    path.write_text("label,message\na, one\n   \n,two\nb,three\n\na,four\n")
    with pytest.warns(ce.DataWarning, match="no target"):
        data = ce.load(path, target="label", text="message", ordered=True)
    assert data.X + data.X_test == [" one", "three", "four"]


def test_space_after_every_separator_is_not_text(tmp_path):
    path = tmp_path / "messages.csv"
    path.write_text("label, message\na, one\nb, two\n")
    data = ce.load(path, target="label", text="message", ordered=True)
    assert data.X + data.X_test == ["one", "two"]


def test_unquoted_tsv_without_header_keeps_its_quotes(tmp_path):
    path = tmp_path / "messages"
    path.write_text('ham\t"Hi, you\nspam\tWin 5" now, ok\nham\t"Yes"\nspam\tcall, now\n')
    data = ce.load(path, target=0, text=1, ordered=True)
    assert data.X + data.X_test == ['"Hi, you', 'Win 5" now, ok', '"Yes"', "call, now"]


def test_generation_needs_no_target_column(tmp_path):
    path = tmp_path / "prompts.csv"
    path.write_text('prompt\nSay hello\n"One, two"\nCount; then stop\n')
    data = ce.load(path, text="prompt", task="generation", ordered=True)
    assert data.X + data.X_test == ["Say hello", "One, two", "Count; then stop"]
    assert data.targets.tolist() == [None] * 3


def test_generation_targets_keep_lists_and_nulls():
    frame = pd.DataFrame({"prompt": list("abc"), "answers": [["x", "y"], None, 42]})
    data = ce.load(frame, text="prompt", target="answers", task="generation", ordered=True)
    assert data.targets.tolist() == [["x", "y"], None, "42"]


def test_agent_predicts_in_the_target_units_of_another_text_table():
    class Mean:
        def learn(self, X, y):
            self.mean = y.mean()

        def predict(self, X):
            return np.full(len(X), self.mean)

    first, second = (
        ce.load(
            pd.DataFrame({"text": create_texts(40, seed)[0], "y": np.linspace(0, 1, 40) + 9 * seed}),
            target="y",
            text="text",
        )
        for seed in (0, 1)
    )
    agents = ce.compete(first, [Mean()], seed=0).agents
    assert ce.evaluate(second, agents)[0] < -100 < ce.evaluate(first, agents)[0]


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (FRAME.assign(message=[*TEXTS[:9], None]), {}, "row 9, column 'message'.*missing.*keep_default_na"),
        (FRAME.assign(message=range(10)), {}, "stores column 'message' as numbers"),
        (FRAME, {"text": "body"}, "no column 'body' for text"),
        (FRAME, {"text": "label"}, "must not name the target"),
        (FRAME, {"keep": "sender"}, "the only input is text"),
    ],
)
def test_ambiguous_text_is_refused(frame, options, message):
    with pytest.raises(ValueError, match=message):
        ce.load(frame, **{"target": "label", "text": "message", **options})


GENERATORS = """
import compete_env as ce

class Echo:
    def learn(self, X, y): ...
    def predict(self, X):
        return X

class Silent(Echo):
    def predict(self, X):
        return [""] * len(X)

quality = ce.PerOutput(lambda prompt, reference, output: float(prompt == output))
"""
GENERATION = ["--task", "generation", "--quality", "text_generators:quality", "--rounds", "10"]
STUDY = ["--replicates", "2", "--n-jobs", "1"]


@pytest.fixture
def text_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "text_generators.py").write_text(GENERATORS)
    texts, labels = create_texts(80)
    pd.DataFrame({"message": texts, "label": labels}).to_csv("messages.csv", index=False)
    return ["--data", "messages.csv", "--target", "label", "--text", "message"]


def test_run_command_learns_from_text_by_default(text_options, capsys):
    assert main(["run", *text_options, "--n-agents", "1", "--rounds", "20", "--seed", "0", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["population_quality"][0] > 0.9


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["evolve", "--periods", "2"], "Who serves whom"),
        (["run", "--agents", "text_generators:Echo", *GENERATION], "market share"),
        (
            ["sweep", "--agent", "text_generators:Echo", "--n-agents", "2", *GENERATION, *STUDY],
            "user quality",
        ),
        (
            ["tournament", "--agents", "text_generators:Echo", "text_generators:Silent", *GENERATION, *STUDY],
            "Silent",
        ),
    ],
)
def test_commands_run_on_text(text_options, capsys, command, expected):
    assert main([*command, *text_options]) == 0
    output = capsys.readouterr().out
    assert expected in output
    assert "generation" not in command or "population quality" not in output


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_row_ids_count_rows_of_empty_cells(tmp_path, suffix):
    frame = pd.DataFrame({"label": ["a", None, "b", "a"], "message": ["one", None, "two\nlines", "three"]})
    path = tmp_path / f"messages.{suffix}"
    WRITERS[suffix](frame, path)
    data = ce.load(path, target="label", text="message", ordered=True)
    assert data.row_ids.tolist() == [0, 2, 3]


def test_parquet_lists_are_lists_as_generation_targets(tmp_path):
    answers = [[{"spans": [1, 2]}, {"spans": [3]}], [], None]
    pd.DataFrame({"prompt": list("abc"), "answers": answers}).to_parquet(tmp_path / "qa.parquet")
    data = ce.load(tmp_path / "qa.parquet", text="prompt", target="answers", task="generation", ordered=True)
    assert data.targets.tolist() == answers
