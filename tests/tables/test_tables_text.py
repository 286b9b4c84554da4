"""Text files as people save them read like clean ones, or get a message that names the cause."""

import csv
import gzip
import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from elmx.io.tables import read_batches, read_table

CLEAN = "site,area,load\nnorth,1514.5,15\nsouth,0.25,-20\nnorth,12588,7\n"
EXPECTED = {"site": ["north", "south", "north"], "area": [1514.5, 0.25, 12588.0], "load": [15, -20, 7]}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

FILE_VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": CLEAN.replace(",", "  \t ").replace("\n", " \n  "),
    "commented header": "# " + CLEAN.replace(",", " "),
    "spaced title": "A survey of some buildings\n" + CLEAN.replace(",", " "),
    "spaced decimal commas": GERMAN.replace(";", " "),
    "spaces round cells": CLEAN.replace(",", " , "),
    "quotes": re.sub(r"([^,\n]+)", r'"\1"', CLEAN),
    "spaces before quotes": re.sub(r"([^,\n]+)", r'"\1"', CLEAN).replace(",", ", "),
    "decimal commas": GERMAN,
    "empty rows and columns": GERMAN.replace("\n", ";;\n") + ";;;;\n;;;;\n",
    "padded title": "Survey,,\n,,\n" + CLEAN,
    "bare title": "Survey, spring\n\n" + GERMAN,
    "export details": "Exported:,2024-01-01\nRows:,3\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "units": CLEAN.replace("load\n", "load\n,m2,kW\n"),
    "group names": ",Size,Size\n" + CLEAN,
    "blank rows": CLEAN.replace("\nsouth", "\n\n   \n,,\nsouth"),
    "totals": CLEAN + "Total,14102.75,2\n\n",
    "thousands commas": CLEAN.replace("1514.5", '"1,514.5"').replace("12588", '"12,588"'),
    "thousands points": GERMAN.replace("1514", "1.514").replace("12588", "12.588"),
    "thousands spaces": GERMAN.replace("1514", "1\u00a0514").replace("12588", "12 588"),
    "minus sign": CLEAN.replace("-", "−"),
    "hash before the header": "# " + CLEAN,
    "long comments": '# a gauge, a river, a country, "a quote\n' * 300 + CLEAN.replace(",", "\t"),
    "comments with as many words": "# made by me\n" + CLEAN.replace(",", " "),
    "long preamble": "".join(f"Setting {n},{n}\n" for n in range(3)) + "-END HEADER-\n" + CLEAN,
    "comments of another language": "// a gauge, a river\n" * 300 + CLEAN,
    "remarks and header in comments": "# made by me\n# " + CLEAN.replace(",", " "),
    "header and units in comments": "#" + CLEAN.replace("load\n", "load\n#name,m2,kW/h\n").replace(",", " "),
    "dashes for units": CLEAN.replace("load\n", "load\n-,-,-\n"),
    "comments among the rows": CLEAN.replace("\nsouth", "\n# sensor swapped, twice\nsouth"),
    "logger": '"TOA5","shed","CR300","1","os"\n' + CLEAN.replace("load\n", "load\n,m2,kW\n,Avg,Smp\n"),
    "logger line of the same width": "TOA5,1234,CR300\n" + CLEAN.replace("load\n", "load\nTS,m2,kW\n"),
    "field widths": "# gauge\n#\n" + CLEAN.replace("load\n", "load\n5s,14n,14n\n").replace(",", "\t"),
    "a table of details": "Source,Latitude,Height\nsurvey,39.7,1600\n" + CLEAN,
    "ruled header": CLEAN.replace("load\n", "load\n----,----,----\n").replace(",", " "),
    "doubled line ends": CLEAN.replace("load\n", "load\nname,m2,kW\n").replace("\n", "\r\r\n"),
    "merged header saved as text": CLEAN.replace("site,area,load", "site,sizes,\n,area,load"),
    "joined files": CLEAN.replace("\nsouth", "\nsite,area,load\nsouth"),
    "footnotes": CLEAN + "\nSource: a survey, by phone, post, and web\n(3 rows affected)\n",
    "padded footnote": CLEAN + "Source: a survey,,\n",
    "total and average": CLEAN + "Total,14102.75,2\nAverage,4700.92,0.67\nStd. dev,6873,18\n",
    "total first": CLEAN.replace("load\n", "load\nTotal,14102.75,2\n"),
    "some trailing delimiters": CLEAN.replace("-20\n", "-20,,\n"),
    "comment with a quote among the rows": CLEAN.replace("\nsouth", '\n# swapped,"twice\nsouth'),
    "one-word footer": CLEAN + "END\n",
    "percentage": CLEAN.replace("0.25", "25%"),
}


@pytest.mark.parametrize("content", FILE_VARIANTS.values(), ids=FILE_VARIANTS)
def test_reads_like_the_clean_file(write_file, content):
    assert read_table(write_file(content)).to_dict("list") == EXPECTED


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("-0.5 5.25\n0.5 1e3\n", {"1": [-0.5, 0.5], "2": [5.25, 1000.0]}),
        ("1,2,3\n4,5,6\n", {"1": [1, 4], "2": [2, 5], "3": [3, 6]}),
        ("a,1.5\nb,2.5\n", {"1": ["a", "b"], "2": [1.5, 2.5]}),
        ("1,5 2,5\n3,5 4,5\n", {"1": [1.5, 3.5], "2": [2.5, 4.5]}),
        ("flow rate\n1,5\n2,25\n", {"flow rate": [1.5, 2.25]}),
        ("site\neast side\nwest side\n", {"site": ["east side", "west side"]}),
        ("id,Na\nx,1\n", {"id": ["x"], "Na": [1]}),
        ("a,b\n1,2", {"a": [1], "b": [2]}),
        ("a,b\nx,y\nz,w\n", {"a": ["x", "z"], "b": ["y", "w"]}),
        ("400,410,fat\n.1,.2,3\n", {"400": [0.1], "410": [0.2], "fat": [3]}),
        ("0,1,2\n.1,.2,.3\n", {"0": [0.1], "1": [0.2], "2": [0.3]}),
        (",x\n0,1.5\n1,2.5\n", {"1": [0, 1], "x": [1.5, 2.5]}),
        ("x,x,,x.2\n1,2,3,4\n", {"x": [1], "x.3": [2], "3": [3], "x.2": [4]}),
        ("tags,y\na;b,1\nc;d,2\n", {"tags": ["a;b", "c;d"], "y": [1, 2]}),
        ('pipe,y\n5" steel,1\niron,2\n', {"pipe": ['5" steel', "iron"], "y": [1, 2]}),
        ("id,n\n007,12345678901234567890\n", {"id": ["007"], "n": ["12345678901234567890"]}),
        ("a;b\n1,234;0,5\n2,345;1,5\n", {"a": [1.234, 2.345], "b": [0.5, 1.5]}),
        ("a\tb\n1.234\t0,5\n2.345\t1,5\n", {"a": [1234, 2345], "b": [0.5, 1.5]}),
        (
            "4000,3996,3992\n.1,.2,.3\n.4,.3,.2\n",
            {"4000": [0.1, 0.4], "3996": [0.2, 0.3], "3992": [0.3, 0.2]},
        ),
        (
            "id,400.5,401.7,403\na,1,2,3\nb,3,1,2\n",
            {"id": ["a", "b"], "400.5": [1, 3], "401.7": [2, 1], "403": [3, 2]},
        ),
        ('"x" "y"\n"1" 5.5 2\n"2" 6.5 3\n', {"1": [1, 2], "x": [5.5, 6.5], "y": [2, 3]}),
        ("x\ty\nrun1\t5\t2\nrun2\t6\t3\n", {"1": ["run1", "run2"], "x": [5, 6], "y": [2, 3]}),
        (",0,1\n0,.5,.1\n1,.7,.2\n", {"1.2": [0, 1], "0": [0.5, 0.7], "1": [0.1, 0.2]}),
        ("t,t,q\nmin,max,sum\n1,2,3\n", {"min": [1], "max": [2], "sum": [3]}),
        ("t,,q,\nlo,hi,lo,hi\n1,2,3,4\n", {"t lo": [1], "t hi": [2], "q lo": [3], "q hi": [4]}),
        ("Height,300\nsite,y\na,1\nb,2\nc,3\n", {"site": ["a", "b", "c"], "y": [1, 2, 3]}),
        (
            "PLACE,x\nPERIODS,a,b,c,d,e\nNOTE,1\n1,2,9,4\n2,1,9,5\n3,7,9,1\n",
            {"1": [1, 2, 3], "2": [2, 1, 7], "3": [9, 9, 9], "4": [4, 5, 1]},
        ),
        ("t,y\n0,1\n5 min,2\n9 min,4\n", {"t": ["0", "5 min", "9 min"], "y": [1, 2, 4]}),
        (
            "a,b\nmore,many\n2,3\n1,1\n2,2\nmore,1\n3,many\n",
            {"a": ["more", "2", "1", "2", "more", "3"], "b": ["many", "3", "1", "2", "1", "many"]},
        ),
        ("grade,x\npoor,1\ngood,8\naverage,2\n", {"grade": ["poor", "good", "average"], "x": [1, 8, 2]}),
        ("site,x,y\na,<0.1,<2\nb,1,3\n", {"site": ["a", "b"], "x": ["<0.1", "1"], "y": ["<2", "3"]}),
        ("color,y\n#ff0000,1\n#00ff00,2\n", {"color": ["#ff0000", "#00ff00"], "y": [1, 2]}),
        (
            'id,pipe,y\n#1,5" steel,1\n#2,iron,2\n',
            {"id": ["#1", "#2"], "pipe": ['5" steel', "iron"], "y": [1, 2]},
        ),
        ("n,y\nnone,1\n2,2\nNone,3\n", {"n": ["none", "2", "None"], "y": [1, 2, 3]}),
        ("a,b\nNone,None\n1,2\n3,4\n", {"a": ["None", "1", "3"], "b": ["None", "2", "4"]}),
        ("dose,y\n10%,1\n20%,2\ncontrol,3\n", {"dose": ["10%", "20%", "control"], "y": [1, 2, 3]}),
        ('items,y\n"1,2",1.5\n"2,3",2.5\n', {"items": ["1,2", "2,3"], "y": [1.5, 2.5]}),
        (
            "items;y\n1,2;1\n1,2,3;2\n3;3\n2,3,4;4\n",
            {"items": ["1,2", "1,2,3", "3", "2,3,4"], "y": [1, 2, 3, 4]},
        ),
        ("a;b\n1.001;0,5\n2.002;1,5\nIce;2,5\n", {"a": ["1001", "2002", "Ice"], "b": [0.5, 1.5, 2.5]}),
        ("a,b\n1.234,5\n2.345,6\n", {"a": [1.234, 2.345], "b": [5, 6]}),
    ],
)
def test_unusual_layouts(write_file, content, expected):
    assert read_table(write_file(content, "no_extension")).to_dict("list") == expected


@pytest.mark.parametrize("marker", ["", "NA", "n/a", "NaN", "NULL", "-", "?", "#DIV/0!"])
def test_missing_markers_are_empty(write_file, marker):
    table = read_table(write_file(f"a,b,c\n1.5,2,3\n{marker},{marker},4\n"))
    assert table.isna().to_numpy().tolist() == [[False] * 3, [True, True, False]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        (CLEAN + "west,1\n", "Row 5 has 2 cells where 3"),
        (CLEAN + "west,1,5,2\n", "Row 5 has 4 cells where 3"),
        ("id,x,y\n#1,1,2\n#2,1\n#3,5,6\n#4,7,8\n", "Row 3 has 2 cells"),
        ("a,b\n1,2,3\n4,5,6\n", "header has 2 names"),
        ('y,remark\n1,fine\n2,"open\n3,lost\n', "Row 3 opens a quote"),
        ("a;b\n1,234;5\n2,345;6\n", "Row 2, column 'a'.*--decimal"),
        ("a;b\n1.234;5\n2.345;6\n", "Row 2, column 'a'.*--decimal"),
        ("year,x\n" + "".join(f"{year},1,2\n" for year in range(2000, 2009)), "header has 2 names"),
        ("day,x,y\n2024-01-01,1,2\n2024-01-02,2,3\n2024-01-03,2,3\n2024-01-04\n", "Row 5 has 1 cell"),
        ("a,b\n" + "1,2\n" * 5 + "c,d,e\n" + "1,2,3\n" * 9, "Rows 2 to 6 hold numbers.*--skip-rows"),
        ("a,b,\n" + "1,2,\n" * 20_000 + "1,2,3\n", "Row 20002 has a value in column 3"),
    ],
    ids=range(13),
)
def test_errors_name_their_cause(write_file, content, message):
    with pytest.raises(ValueError, match=message):
        read_table(write_file(content))


@pytest.mark.parametrize(("decimal", "value"), [(",", 1.234), (".", 1234)])
def test_decimal_resolves_an_ambiguous_file(write_file, decimal, value):
    assert read_table(write_file("a;b\n1,234;5\n"), decimal=decimal)["a"].tolist() == [value]


@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-16-le"])
def test_other_encodings_require_the_encoding_option(write_file, encoding):
    path = write_file("面积,负荷\r\n1,2\r\n", encoding=encoding)
    with pytest.raises(ValueError, match=r"--encoding gbk.*utf-16.*workbook"):
        read_table(path)
    assert list(read_table(path, encoding=encoding)) == ["面积", "负荷"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"header_row": 2}, {"x": [7, 3], "y": [9, 1]}),
        ({"skip_rows": 1}, {"x": [7, 3], "y": [9, 1]}),
        ({"header_row": 2, "skip_rows": 3}, {"x": [3], "y": [1]}),
        ({"header_row": 3}, {"7": [3], "9": [1]}),
        ({"header_row": 0, "skip_rows": 2}, {"1": [7, 3], "2": [9, 1]}),
    ],
)
def test_header_row_and_skip_rows_override_detection(write_file, options, expected):
    assert read_table(write_file("Station,Alpha\nx,y\n7,9\n3,1\n"), **options).to_dict("list") == expected


def test_a_header_may_lie_below_any_number_of_skipped_rows(write_file):
    path = write_file("a; b; c\n" * 500 + CLEAN)
    assert read_table(path, header_row=501).to_dict("list") == EXPECTED


@pytest.mark.parametrize("label", ["{site} total", "Subtotal", "Mean"])
def test_subtotal_rows_are_detected_by_their_values(write_file, label):
    data = pd.DataFrame(np.random.default_rng(0).uniform(1, 9, (12, 2)).round(2), columns=["x", "y"])
    data.insert(0, "site", np.repeat(["a", "b", "c"], 4))
    text = "site,x,y\n"
    for site, rows in data.groupby("site"):
        x, y = rows[["x", "y"]].agg("mean" if label == "Mean" else "sum")
        text += rows.to_csv(header=False, index=False) + f"{label.format(site=site)},{x:.2f},{y:.2f}\n"
    assert read_table(write_file(text)).to_dict("list") == data.to_dict("list")
    data["site"] = data["site"].replace("b", label)
    assert len(read_table(write_file(data.to_csv(index=False)))) == 12


def test_first_data_rows_with_words_are_not_units(write_file):
    rows = "".join(f"{n}.5,{n},{n % 4}.25\n" for n in range(9))
    assert read_table(write_file(f"a,b,y\nIce,Ice,7.5\n---,---,8.5\n{rows}"))["y"].tolist()[:2] == [7.5, 8.5]
    assert len(read_table(write_file(f"a,b,y\n-,-,MPa\n{rows}"))) == 9


GRADES = ["Poor", "Average", "Good"]


@pytest.mark.parametrize(
    "rows",
    [
        [(grade, *levels) for *levels, grade in product([1, 2], [10, 20], [3, 4], [5, 6, 7], GRADES)],
        [(grade, n, n % 3) for grade in ("Good", "Poor", "Average") for n in range(10)],
        [(level, n, n % 3) for n in range(10) for level in ("1", "2", "max")],
    ],
    ids=["factorial design", "sorted, and last", "among numbers"],
)
def test_a_category_is_not_a_summary(write_file, rows):
    table = pd.DataFrame(rows).add_prefix("x").assign(y=np.random.default_rng(0).normal(size=len(rows)))
    assert read_table(write_file(table.to_csv(index=False)))["x0"].tolist() == table["x0"].tolist()


@pytest.mark.parametrize("statistics", [{"Overall": "mean"}, {"Median": "median", "SD": "std"}])
def test_statistics_of_the_whole_table_are_skipped(write_file, statistics):
    data = pd.DataFrame(np.random.default_rng(0).uniform(1, 9, (12, 2)), list("abc") * 4, ["x", "y"])
    below = data.agg(list(statistics.values())).set_axis(list(statistics))
    assert len(read_table(write_file(pd.concat([data, below]).round(2).to_csv(index_label="site")))) == 12


@pytest.mark.parametrize("trailing_rows", [",21,210", "Razem,21,210", "x,21,210\ny,3.5,35"])
def test_a_row_of_sums_needs_no_label(write_file, trailing_rows):
    rows = "".join(f"r{n},{n},{10 * n}\n" for n in range(1, 7))
    assert read_table(write_file(f"id,x,y\n{rows}{trailing_rows}\n"))["x"].tolist() == [1, 2, 3, 4, 5, 6]


def test_unknown_encoding(write_file):
    with pytest.raises(ValueError, match="not a text encoding"):
        read_table(write_file(CLEAN), encoding="chinese windows")


def test_complete_and_truncated_gzip(tmp_path):
    path = tmp_path / "table.CSV.GZ"
    path.write_bytes(gzip.compress(CLEAN.encode()))
    assert read_table(path).to_dict("list") == EXPECTED
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="gzip"):
        read_table(path)


def test_rows_keep_their_numbers_and_skips_are_noted(write_file):
    table = read_table(write_file("Survey\n\na,b\n1,2\n\n3,4\n"))
    assert table.index.tolist() == [4, 6]
    assert table.attrs["notes"] == ("Skipped above the table: rows 1, 2.", "Skipped as blank: row 5.")


def test_batches_do_not_split_quoted_line_breaks(write_file, small_blocks):
    path = write_file("x,remark\n" + "".join(f'{row}.5,"one\ntwo"\n' for row in range(400)) + "\n" * 600)
    progress_fractions = []
    batches = list(read_batches(path, on_progress=progress_fractions.append))
    table = pd.concat(batches)
    assert len(batches) > 5
    assert table.index.tolist() == list(range(2, 402))
    assert table["x"].tolist() == [row + 0.5 for row in range(400)]
    assert set(table["remark"]) == {"one\ntwo"}
    assert "595 more" in batches[-1].attrs["notes"][0]
    assert progress_fractions == sorted(progress_fractions)
    assert progress_fractions[-1] == 1


def test_a_decimal_comma_may_first_appear_late(write_file, small_blocks):
    table = read_table(write_file("a;b\n" + "1;2\n" * 500 + "1,5;2\n" + "1;2\n" * 200 + "1,234;2\n"))
    assert table["a"][[502, 703]].tolist() == [1.5, 1.234]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    rows=st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 3), min_size=1, max_size=6),
    style=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " ."]),
    title=st.sampled_from(["", "Survey\n\n"]),
)
def test_floats_round_trip_exactly(tmp_path_factory, rows, style, title):
    lines = ["a b c", *(" ".join(map(repr, row)) for row in rows)]
    path = tmp_path_factory.mktemp("floats") / "table.txt"
    path.write_text(title + "\n".join(lines).translate(str.maketrans(" .", style)))
    np.testing.assert_array_equal(read_table(path, decimal=style[1]).to_numpy(float), rows)


@pytest.mark.parametrize("row_index", [0, 300])
def test_long_cell_is_read_without_changing_the_csv_limit(write_file, small_blocks, row_index):
    remarks, limit = ["short"] * 301, csv.field_size_limit()
    remarks[row_index] = "line, of text\n" * 12_000 + "end"
    path = write_file(pd.DataFrame({"x": range(301), "remark": remarks}).to_csv(index=False))
    assert read_table(path)["remark"].tolist() == remarks
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("row", "message"), [("7.5\n", "Row 902 has 1 cell where 2"), ('7.5,"open\n', "Row 902 opens a quote")]
)
def test_invalid_row_in_a_later_batch_is_numbered(write_file, small_blocks, row, message):
    with pytest.raises(ValueError, match=message):
        read_table(write_file("x,y\n" + "1.5,2\n" * 900 + row + "1.5,2\n" * 900))


@pytest.mark.parametrize("label", ["max", "Total", "average", "All"])
@pytest.mark.parametrize(
    "first_column", [range(30), [f"site {n}" for n in range(30)]], ids=["numbers", "text"]
)
def test_summary_word_alone_keeps_its_row(write_file, label, first_column):
    rows = "".join(f"{cell},{n},{n % 2}\n" for n, cell in enumerate(first_column))
    table = read_table(write_file(f"level,x,y\n{rows}{label},30,1\n"))
    assert table.iloc[-1].tolist() == [label, 30, 1]
    assert table.attrs["notes"] == ("Kept as data, as its numbers do not summarize the rows above: row 32.",)


def test_center_point_of_a_design_is_not_an_average(write_file):
    rows = "a,1,10,5.2\nb,1,30,7.1\nc,3,10,6.4\nd,3,30,9.9\naverage,2,20,8.3\n"
    assert len(read_table(write_file(f"run,p,q,y\n{rows}"))) == 5


@pytest.mark.parametrize("summary", ["Total,499500,500", "Mean,499.5,0.5", "Total,499500,0.5"])
def test_summary_of_many_batches_is_skipped(write_file, small_blocks, summary):
    rows = "".join(f"site,{n},{n % 2}\n" for n in range(1000))
    assert read_table(write_file(f"site,x,y\n{rows}{summary}"))["x"].tolist() == list(range(1000))


@pytest.mark.parametrize("labels", [["Ann", "Bob", "Zoe"], ["#1", "#2", "#3"]])
def test_last_row_with_only_a_label_is_data(write_file, labels):
    assert read_table(write_file("id,x\n{},1\n{},2\n{},\n".format(*labels)))["id"].tolist() == labels


def test_footnote_is_skipped_below_labels_with_spaces(write_file):
    assert len(read_table(write_file("city,x\nNew York,1\nSan Jose,2\nSource: census,\n"))) == 2


def test_first_row_with_a_recurring_category_is_not_units(write_file):
    rows = "".join(f"north,{n},{n}.5\n" for n in range(9))
    assert len(read_table(write_file(f"site,a,b\nnorth,low,high\n{rows}"))) == 10


@pytest.mark.parametrize(("first_cells", "later_cell"), [(["2.1", "2.10"], "2.20"), (["007", "120"], "350")])
def test_codes_stay_text_in_every_batch(write_file, small_blocks, first_cells, later_cell):
    cells = first_cells * 10 + [later_cell] * 900
    path = write_file("code,y\n" + "".join(f"{cell},1\n" for cell in cells))
    assert read_table(path)["code"].tolist() == cells


def test_fixed_decimals_are_numbers(write_file):
    assert read_table(write_file("x,y\n" + "2.10,1\n2.20,2\n" * 3 + "2.1,3\n"))["x"].tolist() == [
        2.1,
        2.2,
    ] * 3 + [2.1]
