"""Learning what a table's columns are, and applying that in training and prediction."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from elmx.io.tables import Notes, TableRules, learn_rules, read_batches, read_table
from elmx.preprocessing.column_types import CategoricalColumn

SURVEY = """id,day,site,area,unused,load
007,2024-01-05,north,1,,10
008,2024-01-06,south,,,20
009,2024-01-07,west,900,,-
010,2024-01-08,,2,,40
011,2024-01-09,north,6,,50
"""
FORMAT_1 = {
    "inputs": [{"name": "site", "categories": ["north", "south"]}, {"name": "area", "median": 2.0}],
    "targets": ["load"],
    "classes": None,
    "left_out": {"id": "it looks like an identifier", "day": "it holds dates or times"},
}
FORMAT_1_RULES = TableRules.from_json(FORMAT_1)


def parse_inputs(rules, frame, notes=None):
    return rules.parse_inputs(frame, notes or Notes())


@pytest.mark.parametrize("targets", ["load", ["LOAD"], [6], "6"])
def test_rules_round_trip_through_json(write_file, targets):
    rules = learn_rules(read_batches(write_file(SURVEY)), targets)
    document = json.loads(json.dumps(rules.to_json()))
    assert TableRules.from_json(document) == rules
    assert document["inputs"] == [
        {"kind": "plain", "name": "day"},
        {"kind": "category", "name": "site"},
        {"kind": "number", "name": "area", "unit": "", "low": 1, "high": 6},
    ]
    assert document["left_out"] == {"id": "it looks like an identifier", "unused": "it is empty"}
    assert (document["targets"], rules.row_count) == (["load"], 4)


def test_skipped_rows_and_columns_are_noted(write_file):
    notes = "\n".join(learn_rules(read_batches(write_file("Survey\n" + SURVEY)), "load").notes)
    for part in ["above the table: row 1", "target is empty: row 5", "median: row 4", "'id'", "'unused'"]:
        assert part in notes


def test_training_rows(write_file):
    table = read_table(write_file(SURVEY))
    rules = learn_rules(table, "load")
    X, Y = rules.encode_training(table)
    features = pd.DataFrame(X, columns=rules.feature_names)
    assert features["area"].tolist() == [1, 2, 2, 6]
    assert features["area (missing)"].tolist() == [0, 1, 0, 0]
    assert Y.tolist() == [[10], [20], [40], [50]]


def test_format_1_rules_give_their_original_features():
    notes = Notes()
    X = FORMAT_1_RULES.encode_inputs(
        pd.DataFrame({"Area ": ["3", None], "x": 0, "site": ["moon", " south"]}), notes
    )
    assert X.tolist() == [[0, 0, 3], [0, 1, 2]]
    assert [note[-6:] for note in notes] == ["row 0.", "row 1."]
    assert FORMAT_1_RULES.feature_names == ["site=north", "site=south", "area"]


def test_exactly_matched_column_does_not_match_another_case():
    rules = learn_rules(pd.DataFrame({"T": [1, 2], "t": [3, 4], "y": [5, 6]}), "y")
    with pytest.raises(ValueError, match="no column 't'"):
        rules.encode_inputs(pd.DataFrame({"T": [1]}))


@pytest.mark.parametrize("row", [2, 600])
@pytest.mark.parametrize("word", ["oops", "inf", "12 kg", "(3.5)"])
def test_invalid_number_raises_in_any_batch(write_file, small_blocks, row, word):
    lines = ["area,site,load", *(f"{number}.5,north,1" for number in range(700))]
    lines[row - 1] = f"{word},north,1"
    path = write_file("\n".join(lines))
    for use in (
        lambda: learn_rules(read_batches(path), "load"),
        lambda: FORMAT_1_RULES.encode_inputs(read_table(path)),
    ):
        with pytest.raises(ValueError, match=f"Row {row}, column 'area'") as error:
            use()
        assert word in str(error.value)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["55 kW", "60kW", "0", "55 kW"], [55, 60, 0, 55]),
        (["$1,200", "-$5", "$5", "$5"], [1200, -5, 5, 5]),
        (["12,5 m3/s", "1.200 m3/s", "3 m3/s", "3 m3/s"], [12.5, 1200, 3, 3]),
        (["20.2 ± 0.1", "19+/-2", "7", "7"], [20.2, 19, 7, 7]),
        (["20 deg C ± 2%", "~5 deg C", "5 deg C", "5 deg C"], [20, 5, 5, 5]),
        (["20 °C", "−3 °C", "n/a", "20 °C"], [20, -3, np.nan, 20]),
    ],
)
def test_quantities_are_numbers_as_inputs_and_as_targets(cells, numbers):
    frame = pd.DataFrame({"x": cells, "y": [1.5, 2, 3, 4]})
    np.testing.assert_array_equal(parse_inputs(learn_rules(frame, "y"), frame)["x"], numbers)
    _, Y = learn_rules(frame, "x").encode_training(frame)
    np.testing.assert_array_equal(Y[:, 0], pd.Series(numbers).dropna())


def test_two_units_are_never_mixed():
    frame = pd.DataFrame({"x": ["5 kW", "800 W", "6 kW", "5 kW"], "y": 1.0})
    for target in "xy":
        with pytest.raises(ValueError, match="Row 1, column 'x': '800 W'"):
            learn_rules(frame, target)
    rules = learn_rules(frame.drop(1), "y")
    assert parse_inputs(rules, pd.DataFrame({"x": ["7", "8 kW"]}))["x"].tolist() == [7, 8]
    with pytest.raises(ValueError, match="'800 W' is not in 'kW'"):
        parse_inputs(rules, frame)


@pytest.mark.parametrize(
    "labels",
    [
        ["1st", "2nd", "3rd"],
        ["<=50K", ">50K"],
        ["2", "4", "more"],
        ["2", "3", "4", "5more"],
        ["<30", ">30", "no"],
    ],
)
def test_labels_that_look_like_quantities(labels):
    frame = pd.DataFrame({"x": labels * 6, "y": 1.0})
    assert learn_rules(frame, "y").inputs == (CategoricalColumn("x"),)
    assert learn_rules(frame, "x", classify=True).classes == tuple(sorted(labels))


@pytest.mark.parametrize(
    ("below_limit", "expected"),
    [("half", [0.5, 1, 9]), ("limit", [1, 2, 9]), ("zero", [0, 0, 9]), ("missing", [np.nan] * 3)],
)
def test_below_limit_applies_to_every_censored_value(below_limit, expected):
    frame = pd.DataFrame({"x": ["<1", "ND", ">9", "2", "3.5"], "y": ["1", "2", "3", "4", "<0.5"]})
    with pytest.raises(ValueError, match=r"4 cells .* 3 in 'x', 1 in 'y'.*--below-limit"):
        learn_rules(frame, "y")
    rules = TableRules.from_json(learn_rules(frame, "y", below_limit=below_limit).to_json())
    np.testing.assert_array_equal(parse_inputs(rules, frame)["x"], [*expected, 2, 3.5])
    assert rules.classes is None


def make_readings(sentinel, low=10.0, high=30.0, repeat_count=4, dtype=float):
    values = np.linspace(low, high, 60).round(2)
    values[:repeat_count] = sentinel
    return pd.DataFrame({"x": values[::-1].astype(dtype), "y": np.arange(60) % 7 + 0.5})


@pytest.mark.parametrize("dtype", [float, np.float32, str])
@pytest.mark.parametrize("sentinel", [-9999, -999.9, -999.25, -32768, 9.96921e36])
def test_conventional_sentinels_are_missing(sentinel, dtype):
    frame, notes = make_readings(sentinel, repeat_count=1, dtype=dtype), Notes()
    assert learn_rules(frame, "x").row_count == 59
    assert learn_rules(frame, "x", missing="none").row_count == 60
    rules = learn_rules(frame[:-1], "y")
    assert parse_inputs(rules, frame, notes)["x"].isna().tolist() == [False] * 59 + [True]
    assert "code for a missing value: row 59" in next(iter(notes))


@pytest.mark.parametrize(
    "frame",
    [
        make_readings(999, 5, 900),
        make_readings(99, 0, 40),
        make_readings(-99, -80, 50),
        make_readings(0, 220, 240),
        make_readings(-1, 0, 500),
        make_readings(10_000, 0, 900),
        make_readings(-6, 0, 20, repeat_count=2),
        make_readings(-99, -240, 3000),
        make_readings(1e20, 1e15, 1e19),
    ],
)
def test_real_values_are_not_sentinels(frame):
    assert learn_rules(frame, "x").row_count == 60


@pytest.mark.parametrize(
    "frame",
    [
        make_readings(-200),
        make_readings(-200, 650, 2000),
        make_readings(-200, 2, 1500),
        make_readings(999),
        make_readings(65535),
        make_readings(-99.9, dtype=np.float32),
        make_readings(-999, -240, 3000),
        make_readings(-100, -10, 44),
        make_readings(-9.9),
        make_readings(-9, 0, 1).round(),
    ],
)
def test_suspected_sentinel_raises_unless_missing_is_given(frame):
    sentinel = frame["x"].iloc[-1]
    with pytest.raises(ValueError, match=f"4 rows of 'x'.*--missing={sentinel:g}.*--missing=none"):
        learn_rules(frame, "y")
    assert learn_rules(frame, "x", missing=sentinel).row_count == 56
    assert learn_rules(frame, "x", missing=[]).row_count == 60


def test_adjacent_sentinels_are_detected():
    frame = make_readings(-8)
    frame.loc[:3, "x"] = -7
    with pytest.raises(ValueError, match="--missing=-8"):
        learn_rules(frame, "y")


def test_dates_written_as_eight_digits():
    days = pd.date_range("2020", periods=90, freq="5D")
    frame = pd.DataFrame({"day": days, "y": np.arange(90) % 7 + 0.5})
    expected = learn_rules(frame, "y").encode_inputs(frame)
    rules = learn_rules(frame.assign(day=days.strftime("%Y%m%d").astype(int)), "y")
    for day in (days, days.strftime("%Y%m%d"), days.strftime("%Y%m%d").astype(float)):
        np.testing.assert_array_equal(rules.encode_inputs(frame.assign(day=day)), expected)


def test_repeated_zero_padded_numbers_are_not_identifiers():
    bearings = [*range(0, 360, 10), 90]
    frame = pd.DataFrame({"x": [f"{bearing:03}" for bearing in bearings], "y": 1.0})
    assert parse_inputs(learn_rules(frame, "y"), frame)["x"].tolist() == bearings


def test_missing_takes_words_and_single_columns():
    frame = pd.DataFrame({"glucose": ["0", "M", "90", "95.5"], "births": [0, 1, 2, 0], "y": 1.0})
    rules = TableRules.from_json(learn_rules(frame, "y", missing=["m", "Glucose=0"]).to_json())
    assert parse_inputs(rules, frame).isna().sum().to_dict() == {"glucose": 2, "births": 0}
    with pytest.raises(ValueError, match="no column 'sugar'"):
        learn_rules(frame, "y", missing="sugar=0")


@pytest.mark.parametrize(
    ("name", "values", "is_input"),
    [
        ("", [4, 0, 2, 0, 1, 2], False),
        ("Unnamed: 0", [0, 1, 2, 3, 4, 5], False),
        ("RECORD", [70, 71, 72, 73, 75, 76], False),
        ("patient_id", [17 * row % 101 for row in range(40)], False),
        ("PassengerId", [3, 1, 2, 6, 4, 5], False),
        ("ID", [31, 7, 12, 90, 4, 55], True),
        ("pipe_id", [10 + 200 * (row % 3) + 3 * row for row in range(40)], True),
        ("rownames", [1, 2, 3, 4, 5, 6], False),
        ("id", [1, 2, "", 4, 5, 6], False),
        ("humid", [31, 7, 12, 90, 4, 55], True),
        ("year", [2001, 2002, 2003, 2004, 2005, 2006], True),
        ("NO", [31, 7, 12, 90, 4, 55], True),
        ("", [0.5, 1, 1.5, 2, 2.5, 3], True),
    ],
)
def test_row_numbers_are_not_inputs(write_file, name, values, is_input):
    text = f"{name},x,y\n" + "".join(f"{value},{row % 4}.5,{row % 3}.5\n" for row, value in enumerate(values))
    assert len(learn_rules(read_batches(write_file(text)), "y").inputs) == 1 + is_input


def test_integer_target_gets_a_classify_note():
    frame = pd.DataFrame({"x": np.linspace(0, 1, 30), "kind": [1, 2, 3] * 10})
    assert "--classify" in " ".join(learn_rules(frame, "kind").notes)
    assert "--classify" not in " ".join(learn_rules(frame, "x").notes)


def test_dataframe_dtypes_determine_column_types():
    frame = pd.DataFrame(
        {
            "when": pd.date_range("2024", periods=4, tz="UTC"),
            "took": pd.to_timedelta([1, 2, 2, 4], unit="s"),
            "serial": [f"A{number}" for number in range(4)],
            "grade": pd.Categorical([1, 2, 1, 3]),
            "on": [True, False, True, True],
            "count": pd.array([1, None, 3, 5], dtype="Int64"),
            "mixed": [1, "2.5", None, 4.0],
            "secret": 1.0,
            "y": 1.0,
        }
    )
    rules = learn_rules(frame, "y", ignore=["secret"])
    assert rules.input_names == ["when", "took", "grade", "on", "count", "mixed"]
    second = dict(zip(rules.feature_names, rules.encode_inputs(frame)[1], strict=True))
    assert second.items() >= {"took": 2, "grade=2": 1, "on": 0, "count": 3, "mixed": 2.5}.items()


def test_boolean_targets_can_be_regressed(write_file):
    table = read_table(write_file("x,on,y\n1,TRUE,2.5\n2,false,3\n"))
    for rules in (learn_rules(table, "on", classify=False), learn_rules(table, ["on", "y"])):
        assert rules.encode_training(table)[1][:, 0].tolist() == [1, 0]


def test_a_column_of_many_categories_is_kept():
    zones = np.random.default_rng(0).integers(3000, size=20_000)
    assert learn_rules(
        pd.DataFrame({"zone": [f"z{n}" for n in zones], "y": zones * 1.5}), "y"
    ).input_names == ["zone"]


@pytest.mark.parametrize(
    ("labels", "classify", "expected"),
    [
        (["b", None, "none"], None, ["b", "none"]),
        ([10, np.nan, 2], True, [10, 2]),
        ([True, None, False], None, [True, False]),
        (["01", "NA", "02"], True, ["01", "02"]),
    ],
)
def test_labels_keep_their_type(labels, classify, expected):
    frame = pd.DataFrame({"x": [1, 2, 3], "kind": labels})
    rules = TableRules.from_json(learn_rules(frame, "kind", classify=classify).to_json())
    X, y = rules.encode_training(frame)
    assert rules.classes == tuple(sorted(expected))
    assert X.tolist() == [[1], [3]]
    assert list(map(repr, y.tolist())) == list(map(repr, expected))


@pytest.mark.parametrize(
    ("targets", "options", "message"),
    [
        ("price", {}, "no column 'price'. Its columns are 'id'"),
        (0, {}, "from 1 to 6"),
        ([], {}, "at least one"),
        ("day", {}, "dates"),
        ("unused", {}, "No row has a value"),
        (["site", "load"], {}, "one target"),
        ("site", {"classify": False}, "'north' is not a number"),
        ("load", {"ignore": ["day", "site", "area"]}, "no column to use"),
        ("load", {"below_limit": "third"}, "half, limit"),
    ],
)
def test_invalid_arguments_raise(write_file, targets, options, message):
    with pytest.raises(ValueError, match=message):
        learn_rules(read_batches(write_file(SURVEY)), targets, **options)


def test_corrupt_json_raises():
    with pytest.raises(ValueError, match="damaged"):
        TableRules.from_json({**FORMAT_1, "inputs": [{"name": "x"}]})


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    rows=st.lists(
        st.tuples(
            st.sampled_from([None, -9999.0]) | st.floats(-9, 9),
            st.sampled_from(["a", "b", None]),
            st.sampled_from([1.0, None]),
        ),
        max_size=10,
    ),
    batch_size=st.integers(1, 4),
)
def test_rules_do_not_depend_on_the_batches(rows, batch_size):
    frame = pd.DataFrame([*rows, (0.5, "a", 2.0)], columns=["x", "kind", "y"])
    whole = learn_rules(frame, "y")
    split = learn_rules(
        (frame[start : start + batch_size] for start in range(0, len(frame), batch_size)), "y"
    )
    assert (split, set(split.notes)) == (whole, set(whole.notes))
