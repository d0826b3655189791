"""LIBSVM, ARFF, JSON Lines, Parquet, R tables, frames and sparse matrices."""

import bz2
import csv
import json
import lzma

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from compete_env import Dataset, DataWarning, Preferences, load

RNG = np.random.default_rng(0)
X = RNG.integers(10, 60, (30, 3)) * (RNG.random((30, 3)) < 0.8)
Y = RNG.choice([-1, 1], 30)
NUMERIC_FRAME = pd.DataFrame({"y": Y, "a": X[:, 0], "b": X[:, 1], "c": X[:, 2]})


@pytest.fixture
def file_writer(tmp_path):
    def write_file(content, name="table"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_file


def assert_same_arrays(data, expected):
    np.testing.assert_array_equal(data.features, expected.features)
    assert data.classes[data.targets].tolist() == expected.classes[expected.targets].tolist()


def format_libsvm(matrix=X, first_index=1):
    pairs = ([f"{i}:{value}" for i, value in enumerate(row, first_index) if value] for row in matrix)
    return "".join(" ".join([f"{label:+}", *row]) + " \n" for label, row in zip(Y, pairs))


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (format_libsvm(), "a9a"),
        ("# a comment\n" + format_libsvm(first_index=0), "t.txt"),
        (format_libsvm().replace("\n", "\r\n").encode("utf-8-sig"), "t.libsvm"),
        (bz2.compress(format_libsvm().encode()), "t.bz2"),
        (lzma.compress(format_libsvm().encode()), "t.xz"),
    ],
)
def test_libsvm_file_matches_frame(file_writer, content, name):
    assert_same_arrays(load(file_writer(content, name), target=0), load(NUMERIC_FRAME, target="y"))


@pytest.mark.parametrize("name", ["t.libsvm", "t.txt"])
@pytest.mark.parametrize("options", [{}, {"zero_based": False, "comment": "x", "query_id": np.arange(300)}])
@pytest.mark.parametrize("layout", ["like clock times", "leading empty rows"])
def test_dump_svmlight_file_output_loads(tmp_path, name, options, layout):
    matrix, rows = np.zeros((300, 4)), np.arange(300)
    matrix[rows, rows % 2], matrix[rows, 2 + rows // 2 % 2] = 10 + rows % 37, 10 + rows % 41
    if layout == "leading empty rows":
        matrix[:200] = 0
    dump_svmlight_file(matrix, rows % 3, str(tmp_path / name), **options)
    expected = load(pd.DataFrame(np.column_stack([rows % 3, matrix])), target=0)
    assert_same_arrays(load(tmp_path / name, target=0), expected)


@pytest.mark.parametrize(
    ("first_minute", "name", "options"),
    [(0, "t", {}), (10, "t.csv", {}), (10, "t", {"format": "csv"}), (10, "t", {"separator": " "})],
)
def test_clock_times_are_not_libsvm_when_padded_or_format_is_known(file_writer, first_minute, name, options):
    timetable = "".join(f"{i % 2} {8 + i % 3}:{first_minute + i:02} {13 + i % 4}:30\n" for i in range(30))
    assert "Read as dates or times: 1, 2" in load(file_writer(timetable, name), target=0, **options).summary()


ARFF = """% a comment
@RELATION 'a test'
@attribute 'the size' integer
@attribute colour {1,2,3} % of the lid
@attribute town string
@attribute seen date "yyyy-MM-dd"
@attribute class {keep,'to toss'}
@data
1.5,1,'Zürich, CH',2024-01-01,keep
% another
?,3,Oslo,2024-01-03,'to toss'
2.5,?,Oslo,2024-01-02,keep
{0 3.5, 2 Oslo, 3 2024-01-05}
9,2,?,?,?
1,1,Oslo,2024-01-09,keep
"""


def test_arff_file_has_expected_features(file_writer):
    data = load(file_writer(ARFF), target="class", ordered=True)
    assert data.feature_names == [
        *("the size", "colour=(missing)", "colour=1", "colour=3", "town=Oslo", "town=Zürich, CH", "seen")
    ]
    assert data.features[:, 0].tolist() == [0, 0.5, 0.5, 1, -0.25]
    assert data.features[:, 1:4].argmax(axis=1).tolist() == [1, 2, 0, 1, 1]
    assert data.features[:, -1].tolist() == [0, 0.5, 0.25, 1, 2]
    assert data.classes[data.targets].tolist() == ["keep", "to toss", "keep", "keep", "keep"]
    assert "no target: 1 (the first is row 14)" in data.summary()


@pytest.mark.parametrize(
    "row_format", ["{}\t{}", "{} {}", " {} , {} ", "{},{} % it's a comment", "'{}',\"{}\"", "{},{},{{2}}"]
)
def test_arff_separators_quotes_comments_and_weights_are_parsed(file_writer, row_format):
    header = "@RELATION\tr\n@ATTRIBUTE\t'a, date %'\tREAL\n@attribute y{-1,1}\n@DATA % rows\n"
    rows = [row_format.format(value, label) for value, label in zip(NUMERIC_FRAME.a, Y)]
    data = load(file_writer(header + "\n".join(rows)), target="y")
    assert data.feature_names == ["a, date %"]
    assert_same_arrays(data, load(NUMERIC_FRAME[["a", "y"]], target="y"))
    assert ("instance weights of 30 rows" in data.summary()) == ("{{" in row_format)


@pytest.mark.parametrize(
    ("pattern", "date_format"),
    [
        ("", "%Y-%m-%dT%H:%M:%S"),
        ("yy/MM/dd-HH", "%y/%m/%d-%H"),
        ("MMddyyyyHH", "%m%d%Y%H"),
        ("\"EEE, d MMM yyyy 'at' hh:mm a Z\"", "%a, %d %b %Y at %I:%M %p +0100"),
    ],
)
def test_arff_dates_follow_declared_pattern(file_writer, pattern, date_format):
    dates = pd.date_range("2010-01-01", periods=30, freq="7h")
    rows = "".join(f"'{date:{date_format}}',{label}\n" for date, label in zip(dates, Y))
    header = f"@relation r\n@attribute day date {pattern}\n@attribute y {{-1,1}}\n@data\n"
    assert_same_arrays(
        load(file_writer(header + rows), target="y"), load(pd.DataFrame({"day": dates, "y": Y}), target="y")
    )


def test_arff_labels_are_read_as_declared(file_writer):
    labels = ["Male", "male", "'?'", r"'it\'s'"]
    header = "".join(f"@attribute {name} {{{','.join(labels)}}}\n" for name in "xy")
    rows = "".join(f"{labels[index % 4]},{labels[index // 4 % 4]}\n" for index in range(32))
    data = load(file_writer(f"@relation r\n{header}@data\n{rows}"), target="y")
    assert data.classes.tolist() == ["?", "Male", "it's", "male"]
    assert data.feature_names == ["x=?", "x=Male", "x=it's", "x=male"]


@pytest.mark.parametrize(
    ("name", "options"), [("t.jsonl", {}), ("t.ndjson.bz2", {}), ("t", {}), ("t.csv", {"format": "jsonl"})]
)
def test_json_lines_file_matches_frame(file_writer, name, options):
    text = MIXED_FRAME.to_json(orient="records", lines=True, date_format="iso")
    data = load(
        file_writer(bz2.compress(text.encode()) if "bz2" in name else text, name), target="y", **options
    )
    assert_same_arrays(data, load(MIXED_FRAME.astype({"b": int}), target="y"))


def test_json_array_with_nested_objects_is_flattened(file_writer):
    records = [
        {"y": row.y, "size": {"a": row.a, "b": row.b}, "c": str(row.c)} for row in NUMERIC_FRAME.itertuples()
    ]
    data = load(file_writer(json.dumps(records, indent=1), "t.json"), target="y")
    assert data.feature_names == ["c", "size.a", "size.b"]
    assert_same_arrays(data, load(NUMERIC_FRAME[["y", "c", "a", "b"]], target="y"))


def test_parquet_file_matches_frame(tmp_path):
    frame = MIXED_FRAME.assign(
        code=pd.Categorical(NUMERIC_FRAME.c % 4), wait=pd.to_timedelta(NUMERIC_FRAME.c, unit="h")
    )
    frame.to_parquet(tmp_path / "t.parquet")
    data, expected = load(tmp_path / "t.parquet", target="y"), load(frame, target="y")
    assert data.feature_names == expected.feature_names
    assert "code=3" in data.feature_names
    assert_same_arrays(data, expected)


@pytest.fixture(params=["t.parquet", "t.jsonl"])
def frame_writer(request, tmp_path):
    def write_frame(frame):
        path = tmp_path / request.param
        if path.suffix == ".parquet":
            frame.to_parquet(path)
        else:
            frame.to_json(path, orient="records", lines=True)
        return path

    return write_frame


@pytest.mark.parametrize("task", [None, "classification"])
@pytest.mark.parametrize("labels", [["1.1", "1.10", "1.2"], ["001", "01", "1"], ["1", "1.0", "2"]])
def test_string_labels_that_are_equal_as_numbers_stay_distinct(frame_writer, labels, task):
    data = load(frame_writer(NUMERIC_FRAME.assign(y=labels * 10)), target="y", task=task, ordered=True)
    assert data.classes[data.targets].tolist() == labels * 10


def test_nested_structs_are_flattened(frame_writer):
    sizes = [{"a": row.a, "inner": {"b": row.b, "c": row.c}} for row in NUMERIC_FRAME.itertuples()]
    data = load(frame_writer(pd.DataFrame({"y": Y, "size": sizes})), target="y")
    assert data.feature_names == ["size.a", "size.inner.b", "size.inner.c"]
    assert_same_arrays(data, load(NUMERIC_FRAME, target="y"))


def test_list_column_is_reported_as_lists(frame_writer):
    path = frame_writer(NUMERIC_FRAME.assign(embedding=[None, *X[1:].tolist()]))
    with pytest.warns(DataWarning, match="Dropped as lists: 'embedding'"):
        assert load(path, target="y").feature_names == ["a", "b", "c"]
    for options in ({"keep": "embedding"}, {"drop": ["a", "b", "c"]}):
        with pytest.raises(ValueError, match="'embedding' holds lists: expand it"):
            load(path, target="y", **options)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_json_in_other_orientation_raises_error_that_names_records(file_writer, orient, indent):
    with pytest.raises(ValueError, match='orient="records", lines=True'):
        load(file_writer(NUMERIC_FRAME.to_json(orient=orient, indent=indent), "t.json"), target="y")


def test_partitioned_parquet_raises_error_that_names_read_parquet(tmp_path):
    NUMERIC_FRAME.to_parquet(tmp_path, partition_cols=["y"])
    with pytest.raises(IsADirectoryError, match=r"pandas\.read_parquet"):
        load(tmp_path, target="y")
    assert len(load(pd.read_parquet(tmp_path), target="y").targets) == len(NUMERIC_FRAME)


def test_frame_rejects_file_options():
    with pytest.raises(ValueError, match="separator applies only to a file"):
        load(NUMERIC_FRAME, target="y", separator=";")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ARFF + "1,7,Oslo,2024-01-09,keep\n", "row 16, column 'colour': '7' is not a declared label"),
        (ARFF + "1,1\n", "row 16 has 2 cells, expected 5"),
        (ARFF + "1,1,Oslo,2024-01-09,keep,more\n", "row 16 has 6 cells, expected 5"),
        (ARFF + "big,1,Oslo,2024-01-09,keep\n", "row 16, column 'the size': 'big' is not a number"),
        (ARFF + "1,1,Oslo,09.01.2024,keep\n", "row 16, column 'seen': '09.01.2024' is not a date"),
        (ARFF + "{5 1}\n", "row 16: expected pairs of an index below 5"),
        (
            ARFF.replace("town string", "town relational"),
            "row 5: expected a numeric, nominal, string or date",
        ),
        (ARFF.replace("yyyy-MM-dd", "yyyy-ww"), "'ww' of the date pattern 'yyyy-ww' is not supported"),
        (ARFF[: ARFF.index("@data")], "no @data line"),
        ('{"x": 1}\n\n{"x": 2,}\n', "line 3, character 8: expected one JSON object"),
        ('{"x": 1}\n[2]\n', "row 2: expected a JSON object"),
        (ARFF[: ARFF.index("1.5")], "header but no rows"),
        (format_libsvm() + "1 2:1 1:1\n", "not valid LIBSVM.* sorted"),
        (format_libsvm() + "1,2 1:1\n", "not valid LIBSVM with one label"),
        (format_libsvm() + "1 900000000:1\n", "too large"),
        (format_libsvm() + "1 900000:1\n", "900,001 columns, over the limit"),
    ],
)
def test_malformed_file_raises_error_that_names_cause(file_writer, content, message):
    with pytest.raises(ValueError, match=message):
        load(file_writer(content), target=-1)


@pytest.mark.parametrize("separator", [" ", "\t", ","])
def test_row_names_without_header_cell_are_dropped(file_writer, separator):
    text = NUMERIC_FRAME.set_axis(range(5, 305, 10)).to_csv(sep=separator, index_label=False)
    assert_same_arrays(load(file_writer(text), target="y"), load(NUMERIC_FRAME, target="y"))


def test_short_header_without_row_names_raises(file_writer):
    with pytest.raises(ValueError, match="row 2 has 4 cells, expected 3"):
        load(file_writer(NUMERIC_FRAME.to_csv(index=False).replace(",c", "")), target="y")


def test_header_of_column_indices_is_not_read_as_data(file_writer):
    path = file_writer(pd.DataFrame(NUMERIC_FRAME.to_numpy()).to_csv(index=False))
    with pytest.raises(ValueError, match=r"numbers the columns.*the name '0'"):
        load(path, target=0)
    assert_same_arrays(load(path, target="0"), load(NUMERIC_FRAME, target="y"))


def test_class_may_share_its_column_name(file_writer):
    text = NUMERIC_FRAME.assign(y=np.where(Y > 0, "y", "n")).to_csv(index=False)
    assert load(file_writer(text), target="y").classes.tolist() == ["n", "y"]


def test_double_colon_separator_is_detected(file_writer):
    rows = [(user, f"film, {item}", (user + item) % 5) for user in range(5) for item in range(4)]
    expected = Preferences.from_ratings(pd.DataFrame(rows), user=0, item=1, rating=2)
    text = "".join(f"{user}::{item[-1]}::{rating}::978300760\r\n" for user, item, rating in rows)
    preferences = Preferences.from_ratings(file_writer(text), user=0, item=1, rating=2)
    np.testing.assert_array_equal(preferences.matrix, expected.matrix)
    cells_with_colons = NUMERIC_FRAME.assign(kind=["std::map", "std::set"] * 15).to_csv(
        index=False, header=False
    )
    assert load(file_writer(cells_with_colons), target=0).feature_names[-1] == "4=std::set"


@pytest.mark.parametrize("row", [0, 1, 29])
@pytest.mark.parametrize(
    "cell", ["word " * 40_000, 'a "long", story;\n' * 12_000, "x" * 200_000], ids=range(3)
)
def test_long_cell_loads_and_field_size_limit_is_restored(file_writer, row, cell):
    notes = [cell if i == row else f"note {i}" for i in range(30)]
    limit = csv.field_size_limit()
    assert_same_arrays(
        load(file_writer(NUMERIC_FRAME.assign(note=notes).to_csv(index=False)), target="y"),
        load(NUMERIC_FRAME, target="y"),
    )
    assert csv.field_size_limit() == limit


MIXED_FRAME = NUMERIC_FRAME.assign(
    a=NUMERIC_FRAME.a.astype("Int64").mask(NUMERIC_FRAME.a == 0),
    b=(NUMERIC_FRAME.b % 3).astype(str).astype("category"),
    town=["Oslo", None, "Lagos"] * 10,
    member=[True, False, False, None, True] * 6,
    day=pd.date_range("2024-01-01", periods=30, freq="37h"),
)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, pa.RecordBatch.from_pandas])
def test_polars_and_arrow_frames_match_pandas(convert):
    data, expected = load(convert(MIXED_FRAME), target="y"), load(MIXED_FRAME, target="y")
    assert data.feature_names == expected.feature_names
    assert_same_arrays(data, expected)
    features = convert(NUMERIC_FRAME.drop(columns="y"))
    assert_same_arrays(Dataset(features, convert(NUMERIC_FRAME)["y"]), Dataset(X, Y))
    assert Dataset(pa.Table.from_pandas(NUMERIC_FRAME.iloc[RNG.permutation(30), 1:]), Y).n_features == 3
    assert Dataset(features, Y, groups="a").feature_names == ["a", "b", "c"]
    assert Preferences(convert(NUMERIC_FRAME.drop(columns="y") / 60)).item_names == ("a", "b", "c")
    assert Preferences.from_ratings(convert(MIXED_FRAME), user="b", item="y", rating="c").matrix.shape == (
        3,
        2,
    )


def test_polars_frame_loads_without_conversion_and_lazy_frame_raises(monkeypatch):
    frame, expected = pl.from_pandas(MIXED_FRAME), load(MIXED_FRAME, target="y")
    monkeypatch.setattr(pl.DataFrame, "to_arrow", None)
    monkeypatch.setattr(pl.DataFrame, "to_pandas", None)
    assert_same_arrays(load(frame, target="y"), expected)
    with pytest.raises(ValueError, match=r"frame\.collect\(\)"):
        load(frame.lazy(), target="y")


@pytest.mark.parametrize("matrix_class", [sparse.csr_matrix, sparse.coo_array, sparse.lil_array])
def test_sparse_matrix_matches_dense(matrix_class):
    assert_same_arrays(Dataset(matrix_class(X), Y), Dataset(X, Y))
    assert_same_arrays(
        Dataset(matrix_class(X), Y, test=(matrix_class(X[:5]), Y[:5])), Dataset(X, Y, test=(X[:5], Y[:5]))
    )
    assert_same_arrays(
        load(matrix_class(NUMERIC_FRAME.to_numpy()), target=0), load(NUMERIC_FRAME, target="y")
    )


def test_oversized_sparse_matrix_raises_before_densifying():
    oversized = sparse.coo_array((10**6, 10**6))
    for construct in (
        lambda: load(oversized, target=0),
        lambda: Preferences(oversized),
    ):
        with pytest.raises(ValueError, match="1,000,000 rows times 1,000,000"):
            construct()
