"""Delimited text: equivalent files give the same data set, and malformed or ambiguous files raise."""

import csv
import gzip
import io
import unicodedata
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from compete_env.data import load
from compete_env.data.tables import reading

HEADER = ["City", "Joined", "Income", "Score", "Member", "Plan type"]
ROWS = [
    [
        ["Zürich", "Paris, TX", "Besançon", 'the "Loop"'][i % 4],
        datetime(2021, 1, 1) + timedelta(days=17 * (i * 7 % 24), hours=i),
        (i * 7919 % 5000) + 0.25,
        (i * 5 % 11 - 5) / 4,
        i % 5 < 2,
        ["None", "basic", "=pro $1 [b]"][i % 3],
    ]
    for i in range(24)
]


def format_csv(rows=ROWS, header=HEADER, format_number=str, date_format="%Y-%m-%d %H:%M", **dialect):
    def format_cell(cell):
        if isinstance(cell, datetime):
            return cell.strftime(date_format)
        return format_number(cell) if isinstance(cell, float) else cell

    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n", **dialect}).writerows(
        [header] * bool(header) + [[format_cell(cell) for cell in row] for row in rows]
    )
    return buffer.getvalue()


CLEAN_CSV = format_csv()


@pytest.fixture
def loader(tmp_path):
    def write_and_load(content, name="t.csv", target="Plan type", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load(tmp_path / name, target=target, **options)

    return write_and_load


def assert_matches_frame(data):
    expected = load(pd.DataFrame(ROWS, columns=HEADER), target="Plan type")
    np.testing.assert_allclose(data.features, expected.features, atol=1e-6)
    assert data.classes[data.targets].tolist() == expected.classes[expected.targets].tolist()


def test_clean_table_has_expected_features(loader):
    data = loader(CLEAN_CSV, ordered=True)
    seconds = np.array([(row[1] - ROWS[0][1]).total_seconds() for row in ROWS])
    assert data.feature_names == [
        *("City=Besançon", "City=Paris, TX", 'City=the "Loop"', "City=Zürich"),
        *("Joined", "Income", "Score", "Member=False", "Member=True"),
    ]
    assert data.features[:4, :4].argmax(axis=1).tolist() == [3, 1, 0, 2]
    assert data.features[:, 4] == pytest.approx(seconds / seconds[:18].max())
    assert data.features[:, 6] == pytest.approx([(row[3] + 1.25) / 2.5 for row in ROWS])
    assert data.classes[data.targets].tolist() == [row[5] for row in ROWS]


def format_european(number):
    return f"{number:,.2f}".translate(str.maketrans(".,", ",."))


EQUIVALENT_FILES = {
    "semicolons": format_csv(delimiter=";"),
    "tabs": format_csv(delimiter="\t"),
    "pipes": format_csv(delimiter="|"),
    "all quoted": format_csv(quoting=csv.QUOTE_ALL),
    "single quotes": format_csv(quotechar="'", quoting=csv.QUOTE_ALL),
    "tabs and single quotes": format_csv(delimiter="\t", quotechar="'", quoting=csv.QUOTE_ALL),
    "backslash escapes": format_csv(escapechar="\\", doublequote=False, quoting=csv.QUOTE_ALL),
    "crlf": format_csv(lineterminator="\r\n"),
    "cr": format_csv(lineterminator="\r"),
    "bom": CLEAN_CSV.encode("utf-8-sig"),
    "utf-16": CLEAN_CSV.encode("utf-16"),
    "windows-1252": CLEAN_CSV.encode("cp1252"),
    "decomposed accent": CLEAN_CSV.replace("Zürich", unicodedata.normalize("NFD", "Zürich"), 1),
    "padding": CLEAN_CSV.replace("basic", " basic\xa0", 2).replace("Zürich", "Zürich ", 1),
    "a nul": CLEAN_CSV.replace("Zürich", "Zürich\0", 1),
    "title": "Customers, by plan type\n\n" + CLEAN_CSV,
    "title that is the target": "Plan type,,,,,\n" + CLEAN_CSV,
    "separator line": "sep=;\n" + format_csv(delimiter=";"),
    "blank rows": "\n" + CLEAN_CSV.replace("\n", "\n  \n,,,,,\n", 3) + "\n\n",
    "trailing separators": CLEAN_CSV.replace("\n", ",,\n"),
    "trailing separator in the header": CLEAN_CSV.replace("\n", ",\n", 1),
    "trailing separator in the rows": CLEAN_CSV.replace("\n", ",\n").replace(",\n", "\n", 1),
    "space after separator": CLEAN_CSV.replace(',"', ', "').replace(",True", ", True"),
    "header spelling": CLEAN_CSV.replace("Plan type", " PLAN_TYPE "),
    "boolean case": CLEAN_CSV.replace("True", "TRUE", 3),
    "decimal commas": format_csv(format_number=lambda x: str(x).replace(".", ","), delimiter=";"),
    "thousands commas": format_csv(format_number="{:,.2f}".format),
    "thousands points": format_csv(format_number=format_european, delimiter=";"),
    "thousands spaces": format_csv(
        format_number=lambda x: format_european(x).replace(".", "\u202f"), delimiter=";"
    ),
    "exponents": format_csv(format_number="{:E}".format),
    "minus signs": format_csv(format_number=lambda x: str(x).replace("-", "\N{MINUS SIGN}")),
    "accountants' brackets": format_csv(format_number=lambda x: f"(${-x})" if x < 0 else f"${x}"),
    "one unit": format_csv(format_number="{} kg".format),
    "percentages": format_csv(format_number="{}%".format),
    "iso with zone": format_csv(date_format="%Y-%m-%dT%H:%M:%S+02:00"),
    "day first": format_csv(date_format="%d/%m/%Y %H:%M"),
    "month first": format_csv(date_format="%m/%d/%y %I:%M:%S %p"),
    "dotted dates": format_csv(date_format="%d.%m.%Y %H:%M"),
    "month names": format_csv(date_format="%B %d, %Y %H:%M"),
    "weekday and zone": format_csv(date_format="%a, %d %b %Y %H:%M:%S.000 -0500"),
}


@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_equivalent_file_gives_same_arrays(loader, content):
    assert_matches_frame(loader(content))


def test_gzip_and_headerless_files_give_same_arrays(loader):
    assert_matches_frame(loader(gzip.compress(CLEAN_CSV.encode()), "t.csv.GZ"))
    assert_matches_frame(loader(format_csv(header=None), target=5))
    assert_matches_frame(loader(format_csv(header=None), target=-1))


def test_quoted_separator_after_dialect_sample_is_parsed(loader):
    filler = "".join(f"{i % 7},plain,{'ab'[i % 2]}\n" for i in range(6000))
    data = loader("x,note,y\n" + filler + '3,"late, and\nlong",b\n', target="y", groups="note")
    assert data.groups["note"].names == ("late, and\nlong", "plain")


CELL_TEXT = st.text("ab,;|\t\"'\\ \r\n:", min_size=1, max_size=6).map(str.strip).filter(bool)


@given(
    cells=st.lists(CELL_TEXT, min_size=1, max_size=6),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    delimiter=st.sampled_from(",;\t"),
)
def test_rfc_4180_cells_are_unchanged(tmp_path_factory, cells, quoting, delimiter):
    # In TSV, quoted tabs together with quoted line breaks can be the same text as rows with literal quotes.
    all_text = "".join(cells)
    assume(delimiter != "\t" or "\t" not in all_text or len(all_text.splitlines()) == 1)
    path = tmp_path_factory.mktemp("rfc") / "t.csv"
    with path.open("w", newline="") as file:
        rows = [["text", "y"], *([cell, "p"] for cell in cells)]
        csv.writer(file, quoting=quoting, delimiter=delimiter).writerows(rows)
    assert reading.read_table(path, "y", "target").cells[0].to_pylist() == cells


@pytest.mark.parametrize("title", ["", "Reviews\n\n"])
@pytest.mark.parametrize(
    "quoted_cells",
    [
        ('"Sturdy" it is not', "plain"),
        ('"never closed', "plain"),
        ('"opens here', 'a 15"'),
        ('"fine"', '5" disk'),
    ],
)
def test_tsv_with_literal_quotes_has_one_row_per_line(loader, title, quoted_cells):
    comments = [quoted_cells[0], "fine", "fine", quoted_cells[1], "fine", "fine"]
    lines = [f"{comment}\t{index % 4}\t{'pq'[index % 2]}\n" for index, comment in enumerate(comments)]
    data = loader(title + "comment\tx\ty\n" + "".join(lines), "t.tsv", "y", groups="comment", ordered=True)
    grouping = data.groups["comment"]
    assert [grouping.names[code] for code in grouping.codes] == comments


def test_short_row_between_literal_quotes_raises(loader):
    rows = ["1\tp\ta", '2\tq\t"opens here', "4\tp\ta", "3\tq", '1\tp\ta 15"']
    with pytest.raises(ValueError, match="row 5 has 2 cells, expected 3"):
        loader("\n".join(["x\ty\tcomment", *rows]), "t.tsv", "y")


def test_tsv_with_quoted_line_break_in_every_row_keeps_its_rows(loader):
    rows = [[index % 4, f"line\n{index % 3}", "pq"[index % 2]] for index in range(20)]
    data = loader(format_csv(rows, ["x", "comment", "y"], delimiter="\t"), "t.tsv", "y")
    assert data.feature_names == ["x", *(f"comment=line\n{index}" for index in range(3))]


def test_ambiguous_separator_is_resolved_by_suffix_or_option(loader):
    content = "".join(
        f"{index % 2},{index % 3}x;{index % 4}y,{index % 5};{index % 3}\n" for index in range(30)
    )
    with pytest.raises(ValueError, match="splits evenly at each of ',', ';': pass separator="):
        loader(content, "t.txt", target=0)
    assert loader(content, "t.csv", target=0).classes.tolist() == [0, 1]
    assert loader(content, "t.txt", target=0, format="csv").classes.tolist() == [0, 1]
    assert loader(content, "t.csv", target=2, separator=";").classes.tolist() == [0, 1, 2]


@pytest.mark.parametrize("separator", ["^", "§", " "])
def test_separator_option_reads_uncommon_separator(loader, separator):
    assert_matches_frame(loader(format_csv(delimiter=separator), separator=separator))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(["250", "250.0", "250.00", "V58"], ["250", "250.0", "250.00", "V58"]), (["1", "1.0", "2"], [1, 2])],
)
def test_equal_numbers_are_one_class_only_in_numeric_target(loader, labels, expected):
    rows = [[index % 5, label] for index, label in enumerate(labels * 6)]
    assert loader(format_csv(rows, ["x", "y"]), target="y").classes.tolist() == expected


def test_row_ids_are_data_row_positions_or_index_labels(tmp_path):
    (tmp_path / "t.csv").write_text("Title\nx,y\n1,p\n\n2,q\n,\n3,p\n")
    frame = pd.DataFrame({"x": [1, 2, 3], "y": list("pqp")}, index=["u", "v", "w"])
    for source, expected in ((tmp_path / "t.csv", [0, 3]), (frame, ["u", "w"])):
        table = reading.read_table(source, "y", "target").select_rows(np.array([True, False, True]))
        assert table.row_ids.tolist() == expected
        assert table[0].labels == ["1", "3"]


def test_detected_encoding_is_reported(loader):
    assert "save as UTF-8" in loader(CLEAN_CSV.encode("cp1252")).summary()
    assert "UTF-8" not in loader(CLEAN_CSV).summary()


MALFORMED_FILES = {
    "empty": ("", "t.csv is empty"),
    "only blank rows": (",,\n,,\n", "t.csv is empty"),
    "only a header": (format_csv([]), "header but no rows"),
    "one column": ("Plantype\na\nb\n", "no clear separator"),
    "binary": (bytes(range(32)) * 20, "is not text"),
    "short row": (CLEAN_CSV + "\nOslo,2021-01-01\n", "row 27 has 2 cells, expected 6: 'Oslo, 2021-01-01'"),
    "unquoted comma": (CLEAN_CSV.replace('"Paris, TX"', "Paris, TX", 1), "row 3 has 7 cells, expected 6"),
    "unclosed quote": (CLEAN_CSV + 'Oslo,2021-01-01,1,1,True,"basic\nOslo', "row 26: a quote is unclosed"),
    "unknown target": (CLEAN_CSV.replace("Plan type", "Tier"), "no column 'Plan type'.* 'City', .*'Tier'$"),
    "unknown under a title": ("A,title\n" + CLEAN_CSV.replace("Plan type", "Tier"), "columns are 'City', "),
    "no header": (format_csv(header=None), "give the column's position"),
    "two targets": (CLEAN_CSV.replace("Member", "Plan type"), "2 columns named 'Plan type' that differ"),
    "repeated header": (CLEAN_CSV + CLEAN_CSV, "row 26, column 'Plan type': 'Plan type' repeats the header"),
    "totals": (CLEAN_CSV + "Total,,9,9,,\n", "row 26, column 'City': 'Total' marks a row of totals"),
    "ambiguous comma": (
        CLEAN_CSV.replace("2919.25", '"1,234"'),
        "row 3, column 'Income': '1,234' is ambiguous",
    ),
    "other mark": (CLEAN_CSV.replace("2919.25", '"1,5"'), "row 3, column 'Income': '1,5' .* decimal point"),
    "unit": (CLEAN_CSV.replace("2919.25", "12 kg"), "row 3, column 'Income': '12 kg' is not a number"),
    "unit among few numbers": (CLEAN_CSV.replace("-1.25", "12 kg", 1), "row 2, column 'Score': '12 kg'"),
    "mixed units": (
        EQUIVALENT_FILES["one unit"].replace("2919.25 kg", "3 lb"),
        "'3 lb' is not a number in 'kg'",
    ),
    "word": (CLEAN_CSV.replace("2919.25", "lots"), "row 3, column 'Income': 'lots' is not a number"),
    "underscore": (CLEAN_CSV.replace("2919.25", "1_2"), "'1_2' is not a number"),
    "infinity": (CLEAN_CSV.replace("2919.25", "inf"), "row 3, column 'Income': 'inf' is not finite"),
    "no such day": (CLEAN_CSV.replace("2021-01-01", "2021-02-30"), "row 2, column 'Joined': '2021-02-30"),
    "now": (CLEAN_CSV.replace("2021-01-01 00:00", "now"), "row 2, column 'Joined': 'now' is not a date"),
    "label case": (
        CLEAN_CSV.replace("basic", "Basic", 1),
        "row 3, column 'Plan type': 'Basic'.*'basic' in row 6",
    ),
    "label with period": (CLEAN_CSV.replace("basic", "basic.", 1), r"'basic\.' differs"),
}


@pytest.mark.parametrize(("content", "message"), MALFORMED_FILES.values(), ids=MALFORMED_FILES)
def test_malformed_file_raises_one_line_error(loader, content, message):
    with pytest.raises(ValueError, match=message) as error:
        loader(content)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": None}, "needs a column for target; its columns are 'City'"),
        ({"target": "basic"}, "no column 'basic'"),
        ({"target": 5}, "row 1 looks like a header"),
        ({"drop": ["Town"]}, "no column 'Town' for drop"),
        ({"groups": [9]}, "columns 0 to 5"),
        ({"drop": "plan type"}, "cannot be dropped"),
        ({"decimal": ";"}, "decimal must be one of"),
        ({"format": "xml"}, "format must be one of"),
        ({"separator": ""}, "separator must be a string"),
        ({"separator": ";"}, "row 3: a quote is unclosed or misplaced .*';' expected"),
        ({"sheet": 0}, "sheet applies only to a workbook"),
        ({"name": "t.arff", "separator": ","}, "separator applies only to delimited text"),
        ({"name": "t.xlsx"}, "cannot be read as a workbook"),
        ({"name": "t.parquet"}, "cannot be read as Parquet"),
        ({"name": "t.csv.zip"}, "is a ZIP archive: extract it"),
        ({"name": "t.gz"}, "not a valid \\.gz file"),
    ],
)
def test_invalid_option_raises(loader, options, message):
    with pytest.raises(ValueError, match=message):
        loader(CLEAN_CSV, **options)


def test_size_limit_counts_decompressed_bytes(loader, monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", len(CLEAN_CSV) - 1)
    with pytest.raises(ValueError, match="over the limit"):
        loader(gzip.compress(CLEAN_CSV.encode()), "t.gz")


@given(
    edits=st.lists(
        st.tuples(
            st.integers(0, len(CLEAN_CSV)), st.integers(0, 12), st.text(',;"\n\t.-1e \\\0é', max_size=3)
        ),
        min_size=1,
        max_size=4,
    )
)
def test_corrupted_file_loads_finite_features_or_raises_error_with_file_name(tmp_path_factory, edits):
    corrupted = CLEAN_CSV
    for start, length, replacement in edits:
        corrupted = corrupted[:start] + replacement + corrupted[start + length :]
    path = tmp_path_factory.mktemp("corrupted") / "t.csv"
    path.write_bytes(corrupted.encode())
    try:
        assert np.isfinite(load(path, target="Plan type").features).all()
    except ValueError as error:
        assert str(error).startswith("t.csv")


@pytest.mark.parametrize(
    ("file", "target", "counts"),
    [
        ("winequality-red.csv", "quality", [10, 53, 681, 638, 199, 18]),
        ("seeds.tsv", "Var", [70, 70, 70]),
        ("penguins_raw.csv", "Species", [152, 68, 124]),
        ("drinks.csv", "continent", [53, 44, 45, 23, 16, 12]),
        ("horse-colic.csv", 23, [191, 109]),
        ("steel_faults.csv", "Other_Faults", [1268, 673]),
        ("AirQualityUCI.csv", "C6H6(GT)", [8991]),
    ],
)
def test_real_table_has_expected_class_counts(real_data, file, target, counts):
    if not (real_data / "tables" / file).exists():
        pytest.skip(f"tables/{file} is not in COMPETE_ENV_DATA")
    data = load(real_data / "tables" / file, target=target)
    assert (np.bincount(data.targets).tolist() if data.n_classes else [len(data.targets)]) == counts
