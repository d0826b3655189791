"""Data sets of text, images, frames, sparse matrices and other objects, and generation targets."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import compete_env as ce
from compete_env.data import arrays
from compete_env.data.inputs import copy_inputs
from compete_env.experiments.storage.fingerprints import hash_data

ROW_COUNT = 80
IDS = np.arange(ROW_COUNT)
LABELS = IDS % 2
# For each form: the inputs, in which row i encodes i, and the function that recovers i from a batch.
FORMS = {
    "text": ([f"row {i}\0" for i in IDS], lambda X: [int(text[4:-1]) for text in X]),
    "dicts": ([{"id": [int(i)]} for i in IDS], lambda X: [row["id"][0] for row in X]),
    "images": (np.tile(IDS.astype(np.uint8)[:, None, None], (1, 3, 4)), lambda X: X[:, 0, 0].tolist()),
    "frame": (pd.DataFrame({"id": IDS, "city": ["a", "b"] * 40}), lambda X: X["id"].tolist()),
    "sparse": (
        sparse.csr_array((IDS + 1.0, (IDS, IDS)), (ROW_COUNT, 3_000_000)),
        lambda X: (X.sum(axis=1) - 1).astype(int).tolist(),
    ),
}


@pytest.fixture(params=FORMS)
def form(request):
    return FORMS[request.param]


class Recorder:
    def __init__(self):
        self.batches = []

    def learn(self, X, y):
        self.batches.append((X, y))

    def predict(self, X):
        return np.zeros(arrays.count_rows(X))


def test_subsets_phases_and_pickles_keep_rows_aligned(form):
    X, read_ids = form
    data = ce.Dataset(X, LABELS, groups={"half": IDS // 40})
    phases = ce.Phases([(data.where("half", 0), 5), (data.where("half", 1), 5)])
    for part in (data, *data.split_rows(0.5), phases, pickle.loads(pickle.dumps(phases))):
        assert part.has_raw_inputs
        assert part.row_nbytes > 0
        assert read_ids(part.X) + read_ids(part.X_test) == part.row_ids.tolist()
        assert read_ids(part.get_inputs([3, 1])) == part.row_ids[[3, 1]].tolist()
        assert np.array_equal(part.targets, part.row_ids % 2)


def test_agents_receive_inputs_in_their_original_form(form):
    X, read_ids = form
    result = ce.compete(ce.Dataset(X, LABELS), [Recorder()] * 2, rounds=10, seed_size=2, seed=0)
    for batch, y in result.agents[0].batches + result.agents[1].batches:
        assert type(batch) is type(X)
        assert [i % 2 for i in read_ids(batch)] == y.tolist()
        if isinstance(X, np.ndarray):
            assert (batch.dtype, batch.shape[1:]) == (np.uint8, (3, 4))


def test_trained_agent_is_refused_on_its_own_rows_in_a_rebuilt_dataset(form):
    agent = ce.compete(ce.Dataset(form[0], LABELS), [Recorder()], rounds=30, seed=0).agents[0]
    with pytest.raises(ValueError, match="split_rows"):
        ce.compete(ce.Dataset(form[0], LABELS), [ce.Trained(pickle.loads(pickle.dumps(agent)))], rounds=5)


def test_digest_depends_only_on_content(form):
    X = form[0]
    data = ce.Dataset(X, LABELS)
    assert hash_data(data) == hash_data(pickle.loads(pickle.dumps(data)))
    assert hash_data(data) != hash_data(ce.Dataset(X[::-1], LABELS))


def test_trained_agent_is_refused_on_another_form():
    agent = ce.compete(ce.Dataset(FORMS["text"][0], LABELS), [Recorder()], rounds=5, seed=0).agents[0]
    with pytest.raises(ValueError, match=r"learned from texts, but .* uint8 arrays of shape \(3, 4\)"):
        ce.compete(ce.Dataset(FORMS["images"][0], LABELS), [ce.Trained(agent)], rounds=5)


def test_mutation_of_objects_reaches_neither_dataset_nor_other_batches():
    rows = [{"tokens": [1]} for _ in IDS]
    data = ce.Dataset(rows, LABELS)
    rows[0]["tokens"].clear()
    batch = data.get_inputs(IDS)
    copy_inputs(batch)[0]["tokens"].clear()
    assert batch == [{"tokens": [1]}] * ROW_COUNT
    batch[0]["tokens"].clear()
    assert data.get_inputs(IDS) == [{"tokens": [1]}] * ROW_COUNT


def test_mutation_of_frames_does_not_reach_dataset():
    data = ce.Dataset(pd.DataFrame({"size": IDS, "tags": [["a"] for _ in IDS]}), LABELS, ordered=True)
    data.get_inputs([0]).loc[0, "tags"].clear()
    for frame in (data.features, data.X):
        frame.loc[0, "size"] = -1
    assert data.get_inputs([0]).to_dict("records") == [{"size": 0, "tags": ["a"]}]


@pytest.mark.parametrize("container", [tuple, np.array, pd.Series, pl.Series])
def test_string_containers_become_lists_of_str(container):
    data = ce.Dataset(container(["a", "007", "NA"]), [0, 1, 0], test=(container(["b"]), [1]))
    assert data.X == ["a", "007", "NA"]
    assert type(data.X_test[0]) is str
    assert "texts" in data.summary()


@pytest.mark.parametrize(
    "rows",
    [pd.Series([[1, 2], [3]]), [np.ones((2, 2)), np.ones((3, 3))], [("a", "b"), ("c", "d")], [["a"], []]],
)
def test_sequences_that_are_no_table_become_objects(rows):
    assert ce.Dataset(rows, [0, 1]).input_shape == ()


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (list(range(10)), "two dimensions"),
        (pd.Series(range(10), dtype=object), "two dimensions"),
        ("0123456789", "must be a sequence"),
        (["a"] * 9 + [None], "row 9 is None"),
        (pd.Series(["a"] * 9 + [None]), "row 9 is nan"),
        ([1.0] * 9 + ["a"], "row 0 is 1.0"),
        (pd.DataFrame({"age": ["1.5"] * 9 + ["n/a"]}), "column 'age' of X is numeric except for .*'n/a'"),
        ([[1, 2]] * 9 + [[1, "?"]], "column 1 of X is numeric except"),
        (np.full((10, 2, 2), np.nan), "must be finite"),
        (sparse.csr_array(([np.inf], ([4], [7])), (10, 10**8)), "row 4, column 7"),
    ],
)
def test_ambiguous_or_damaged_inputs_are_refused(X, message):
    with pytest.raises(ValueError, match=message):
        ce.Dataset(X, [0, 1] * 5)


def test_splits_of_different_forms_are_refused():
    with pytest.raises(ValueError, match="same form, got texts and numeric features"):
        ce.Dataset(["a", "b"], [0, 1], test=([[1.0]], [0]))


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (None, [None, None]),
        (["x\0", ""], ["x\0", ""]),
        ([["a", "b"], ["c", "d"]], [["a", "b"], ["c", "d"]]),
        (np.array([[1, 2], [3, 4]]), [[1, 2], [3, 4]]),
        (
            pd.DataFrame({"small": [0, 1], "large": [1, 1]}),
            [{"small": 0, "large": 1}, {"small": 1, "large": 1}],
        ),
    ],
)
def test_generation_has_one_object_target_for_each_row(y, expected):
    data = ce.Dataset(["p", "q"], y, task="generation", ordered=True)
    assert (data.targets.shape, data.targets.dtype, data.classes, data.n_classes) == ((2,), object, None, 0)
    np.testing.assert_equal(data.get_targets([0, 1]), expected)
    X, targets = data.get_samples([1], data.targets[1:])
    assert (X, type(targets)) == (["q"], list)
    assert data.grouping().names == ("all",)
    assert hash_data(data) == hash_data(pickle.loads(pickle.dumps(data)))
    assert ce.Phases([(data, 1), (data, 1)]).targets.shape == (4,)


def test_missing_targets_require_generation():
    with pytest.raises(ValueError, match="generation"):
        ce.Dataset(["p", "q"])
