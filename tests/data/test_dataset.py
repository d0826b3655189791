import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compete_env.data import Dataset

X = np.arange(40.0).reshape(20, 2)
Y = np.arange(20) % 2


def replace_element(array, index, value):
    modified = np.array(array, float)
    modified[index] = value
    return modified


@given(n_rows=st.integers(2, 60), ordered=st.booleans())
def test_split_keeps_rows_aligned_with_labels_and_groups(n_rows, ordered):
    ids = np.arange(n_rows)
    labels = np.array(["b", "a"])[ids % 2]
    data = Dataset(ids[:, None], labels, groups={"third": ids % 3}, ordered=ordered)
    rows = data.features[:, 0].astype(int)
    assert sorted(rows) == list(ids)
    assert len(data.X_test) == max(n_rows // 4, 1)
    assert list(data.classes[data.targets]) == list(labels[rows])
    assert list(np.array(data.groups["third"].names)[data.groups["third"].codes]) == list(rows % 3)


def test_last_rows_are_held_out_only_when_ordered():
    assert Dataset(X, Y, ordered=True).X_test.tolist() == X[15:].tolist()
    assert Dataset(X, Y).X_test.tolist() != X[15:].tolist()
    assert Dataset(X, Y).X_test.tolist() == Dataset(X, Y).X_test.tolist()


@pytest.mark.parametrize(
    "clone", [lambda data: data, copy.deepcopy, lambda data: pickle.loads(pickle.dumps(data, 4))]
)
def test_arrays_are_contiguous_and_read_only(clone):
    data = clone(Dataset(np.asfortranarray(X), Y, test=(np.asfortranarray(X), Y), groups={"g": (Y, Y)}))
    assert (data.X.dtype, data.y.dtype) == (np.float32, np.int64)
    for array in (data.features, data.targets, data.X, data.y_test, data.groups["g"].codes):
        assert array.flags.c_contiguous
        assert not array.flags.writeable


def test_input_arrays_are_copied_and_remain_writable():
    original = X.astype(np.float32)
    data = Dataset(original, Y, ordered=True)
    original[0, 0] = 99
    assert data.X[0, 0] == 0


def test_pickle_stores_features_once():
    data = Dataset(np.ones((2000, 50)), np.arange(2000) % 2)
    assert data.X.size + data.X_test.size == data.features.size
    assert len(pickle.dumps(data)) < 1.3 * data.features.nbytes


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (Y, "classification"),
        (Y > 0, "classification"),
        (list("ab" * 10), "classification"),
        (pd.Categorical(list("ab" * 10)), "classification"),
        (Y[:, None], "classification"),
        (Y + 0.5, "regression"),
    ],
)
def test_task_is_inferred_from_targets(y, task):
    assert Dataset(X, y).task == task


def test_regression_targets_are_not_scaled():
    data = Dataset(X, 100 * Y, task="regression", ordered=True)
    assert (data.classes, data.n_classes, data.y.dtype) == (None, 0, np.float32)
    assert data.targets.tolist() == (100 * Y).tolist()


def test_declared_classes_allow_constant_label_and_keep_their_order():
    data = Dataset(np.ones((8, 1)), ["low"] * 8, classes=["mid", "low", "high"])
    assert data.n_classes == 3
    assert set(data.targets) == {1}


def test_frames_supply_feature_names_and_groups_and_align_columns_by_name():
    train = pd.DataFrame({"age": [1, 2, 3], "sex": ["f", "m", "f"], "smokes": [True, False, True]})
    test = pd.DataFrame({"smokes": [False], "sex": ["x"], "age": [9]})
    data = Dataset(train, pd.Series(["a", "b", "a"]), test=(test, ["b"]), groups=["sex", "smokes"])
    assert data.feature_names == ["age", "smokes"]
    assert data.X_test.tolist() == [[9, 0]]
    assert (data.groups["sex"].names, data.groups["sex"].codes.tolist()) == (("f", "m", "x"), [0, 1, 0, 2])


def test_groups_accept_train_test_pair_or_concatenated_values():
    data = Dataset(X, Y, test=(X[:2], Y[:2]), groups={"pair": (Y, [1, 1]), "concatenated": [*Y, 1, 1]})
    assert data.groups["pair"].codes.tolist() == data.groups["concatenated"].codes.tolist() == [*Y, 1, 1]


def test_with_test_sample_keeps_training_rows_and_groups():
    ids = np.arange(100)
    data = Dataset(ids[:, None], ids % 2, groups={"g": ids % 5})
    sample = data.with_test_sample(7)
    rows = sample.features[:, 0].astype(int)
    assert (sample.n_test, data.n_test) == (7, 25)
    assert np.array_equal(sample.X, data.X)
    assert set(sample.X_test[:, 0]) < set(data.X_test[:, 0])
    assert (sample.targets.tolist(), sample.groups["g"].codes.tolist()) == (list(rows % 2), list(rows % 5))
    assert not sample.features.flags.writeable
    assert data.with_test_sample(1000).n_test == 25


def test_summary_and_repr_report_dimensions_and_task():
    data = Dataset(X, list("ab" * 10), name="example")
    assert data.summary().splitlines() == [
        "example: 20 rows (15 for training, 5 held out), 2 features",
        "Task: classification, 2 classes: 'a', 'b'",
    ]
    assert (
        repr(data) == "<Dataset 'example': classification, n_train=15, n_test=5, n_features=2, n_classes=2>"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": replace_element(X, (3, 1), np.nan)}, r"NaN\) at row 3, column 'x1'"),
        ({"X": replace_element(X, (3, 1), -np.inf)}, "row 3, column 'x1' is infinite"),
        ({"X": replace_element(X, (3, 1), np.inf).astype(np.float16)}, "is infinite"),
        ({"X": replace_element(X, (3, 1), 1e39)}, "too large for float32"),
        ({"X": np.ma.masked_equal(X, 7)}, "missing value"),
        ({"X": X[:, 0]}, "two dimensions"),
        ({"X": X[:, :0]}, "empty"),
        ({"X": X + 1j}, "real numbers"),
        ({"X": [[1, 2], [3]]}, "equal length"),
        ({"X": pd.DataFrame({"n": pd.array([None, *range(19)], "Int64")})}, "row 0, column 'n'"),
        ({"X": X[:1], "y": Y[:1]}, "at least 2 rows"),
        ({"y": Y[:5]}, "5 values for 20 rows"),
        ({"y": Y * 0}, "only one class"),
        ({"y": np.eye(20)}, "one value for each row"),
        ({"y": replace_element(Y, 4, np.nan)}, "at row 4"),
        ({"y": ["a"] * 19 + [None]}, "row 19 is None"),
        ({"y": ["a"] * 19 + [np.nan]}, "row 19 is nan"),
        ({"y": replace_element(Y + 0.5, 2, 1e39)}, "too large for float32"),
        ({"y": Y * 1.0}, "could be labels.*task="),
        ({"X": np.ones((30, 1)), "y": np.arange(30) * 7}, "30 distinct integers.*task="),
        ({"y": list("ab" * 10), "task": "regression"}, "must be numeric"),
        ({"task": "clustering"}, "task must be one of"),
        ({"classes": [0, 2]}, "not in classes: 1"),
        ({"classes": [0, 1, 1]}, "must be unique"),
        ({"classes": [0, 1], "task": "regression"}, "classes must be None"),
        ({"test": X}, "pair"),
        ({"test": (X[:, :1], Y)}, "X_test has 1"),
        ({"test": (replace_element(X, (0, 0), np.nan), Y)}, "X_test has a missing"),
        ({"test": (X, Y.astype(str))}, "strings in both"),
        ({"test": (X, Y), "groups": {"g": Y}}, "then test rows.*20 values for 40 rows"),
        ({"groups": ["sex"]}, "only of a frame"),
        ({"X": pd.DataFrame(X, columns=["a", "b"]), "groups": "sex"}, "'a', 'b'"),
        ({"X": pd.DataFrame(X), "test": (pd.DataFrame(X, columns=[0, "b"]), Y)}, "same columns"),
        ({"feature_names": ["a"]}, "1 names for 2 features"),
    ],
)
def test_invalid_arguments_raise_descriptive_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        Dataset(**{"X": X, "y": Y, **arguments})


def test_loading_digits_does_not_import_slow_dependencies():
    code = "import sys; from compete_env.data import load; load('digits'); print(*sys.modules)"
    imported_modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pandas", "sklearn", "pooch", "chardet", "pyarrow"} & set(imported_modules)
