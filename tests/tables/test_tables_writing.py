"""Written tables keep their values and never hold a formula."""

import codecs
import csv
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies as st

from elmx.io.tables import read_batches, read_table, write_batches, writing

FORMATS = ["csv", "tsv", "xlsx", "parquet"]
FORMULAS = ["=1+1", "+A1", "+1234567+A1", "-A1", "@SUM(A1)", " =1"]


@pytest.mark.parametrize("suffix", FORMATS)
def test_inputs_pass_through_unchanged(write_file, tmp_path, suffix):
    source = write_file(
        "id,serial,count,面积,remark\n"
        '007,12345678901234567890,123456789012345,0.1,"a, ""b""\nc"\n'
        "010,12345678901234567891,,-2.5,NA\n"
    )
    out = tmp_path / f"out.{suffix}"
    write_batches(out, (frame.assign(predicted=0.25) for frame in read_batches(source)))
    assert read_table(out).to_dict("list") == read_table(source).assign(predicted=0.25).to_dict("list")


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_column_may_change_type_between_batches(tmp_path, suffix):
    out = tmp_path / f"out.{suffix}"
    parts = [{"a": [1], "b": [7], "c": [np.nan]}, {"a": [1.5], "b": ["007"], "c": ["x"]}]
    write_batches(out, map(pd.DataFrame, parts))
    assert read_table(out).fillna("").to_dict("list") == {"a": [1, 1.5], "b": ["7", "007"], "c": ["", "x"]}


def test_dates_booleans_and_decimals_are_written_to_csv(tmp_path):
    frame = pd.DataFrame(
        {"when": pd.to_datetime(["2024-01-05", None]), "on": [True, False], "sum": Decimal("-1.10")}
    )
    write_batches(tmp_path / "out.csv", frame)
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert rows[1:] == [["2024-01-05 00:00:00", "True", "-1.10"], ["", "False", "-1.10"]]


def test_workbook_text_is_never_a_formula(tmp_path):
    write_batches(tmp_path / "out.xlsx", pd.DataFrame({"=name": FORMULAS, "id": 2**60 + 1}))
    names, ids = openpyxl.load_workbook(tmp_path / "out.xlsx").active.columns
    assert [(cell.value, cell.data_type) for cell in names] == [(text, "s") for text in ["=name", *FORMULAS]]
    assert ids[1].value == str(2**60 + 1)


@pytest.mark.parametrize("dtype", [object, "category"])
def test_csv_text_is_never_a_formula(tmp_path, dtype):
    write_batches(tmp_path / "out.csv", pd.DataFrame({"=name": [*FORMULAS, "-2.5"]}, dtype=dtype))
    cells = [row[0] for row in csv.reader((tmp_path / "out.csv").read_text().splitlines())]
    assert cells == ["'=name", *(f"'{text}" for text in FORMULAS), "-2.5"]


@pytest.mark.parametrize("suffix", FORMATS)
def test_failed_write_preserves_the_existing_file(write_file, tmp_path, suffix):
    out = write_file("old", f"out.{suffix}")
    with pytest.raises(ValueError, match="Every batch"):
        write_batches(out, [pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [1]})])
    assert out.read_text() == "old"
    assert list(tmp_path.iterdir()) == [out]


def test_too_many_rows_for_excel(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MAX_SHEET_ROWS", 3)
    with pytest.raises(ValueError, match="too large"):
        write_batches(tmp_path / "out.xlsx", pd.DataFrame({"a": [1, 2, 3]}))


def test_unknown_extension(tmp_path):
    with pytest.raises(ValueError, match=r"\.csv, \.tsv"):
        write_batches(tmp_path / "out.doc", pd.DataFrame({"a": [1]}))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (date(1899, 12, 31), "1899-12-31"),
        (datetime(2024, 1, 5, 1, 2, 3, 456789), "2024-01-05 01:02:03.456789"),
        (Decimal("19.99"), 19.99),
        (Decimal("0.12345678901234567890"), "0.12345678901234567890"),
        (0.1 + 0.2, 0.1 + 0.2),
        (time(7, 30), time(7, 30)),
        (timedelta(hours=50), timedelta(hours=50)),
    ],
)
def test_workbook_cell_is_typed_only_if_excel_holds_it_exactly(tmp_path, value, expected):
    write_batches(tmp_path / "out.xlsx", pd.DataFrame({"x": [value]}))
    assert openpyxl.load_workbook(tmp_path / "out.xlsx").active["A2"].value == expected


def test_text_too_long_for_excel_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"Row 3, column 'remark' has 32,768 .* 32,767"):
        write_batches(tmp_path / "out.xlsx", pd.DataFrame({"remark": ["x" * 32_767, "x" * 32_768]}))


@pytest.mark.parametrize(("last_cell", "has_mark"), [("Köln", True), ("Bonn", False)])
def test_byte_order_mark_depends_on_every_batch(tmp_path, last_cell, has_mark):
    write_batches(tmp_path / "out.tsv", (pd.DataFrame({"site": [cell]}) for cell in ("Ulm", last_cell)))
    assert (tmp_path / "out.tsv").read_bytes().startswith(codecs.BOM_UTF8) == has_mark


def test_arrow_table_is_written(tmp_path):
    write_batches(tmp_path / "out.csv", pa.table({"id": [2**60 + 1, None], "x": [1.5, 2.5]}))
    assert (tmp_path / "out.csv").read_text().split() == ["id,x", f"{2**60 + 1},1.5", ",2.5"]


CELL_STRATEGIES = {
    "number": (st.floats(allow_nan=False, allow_infinity=False), float),
    "integer": (st.integers(-(2**63), 2**63 - 1), int),
    "price": (st.decimals(-9999, 9999, places=2), lambda cell: Decimal(str(cell))),
    "day": (st.dates(date(1700, 1, 1), date(2200, 1, 1)), lambda cell: date.fromisoformat(str(cell))),
    "clock": (
        st.builds(time, st.integers(0, 23), st.integers(0, 59)),
        lambda cell: time.fromisoformat(str(cell)),
    ),
    "duration": (st.integers(-(10**6), 10**6).map(lambda seconds: timedelta(seconds=seconds)), pd.Timedelta),
    "remark": (
        st.lists(st.sampled_from([*'aé龙 ,;"\t\n\x01', "_x0041_"]), max_size=5).map(
            lambda parts: f"a{''.join(parts)}z"
        ),
        str,
    ),
}
"""For each column, its values and the function that parses a cell which was stored as text."""


@pytest.mark.parametrize("suffix", FORMATS)
@settings(derandomize=True, max_examples=20, deadline=None)
@given(rows=st.lists(st.tuples(*(cells for cells, _ in CELL_STRATEGIES.values())), min_size=1, max_size=5))
def test_every_cell_round_trips(tmp_path_factory, suffix, rows):
    frame, path = (
        pd.DataFrame(rows, columns=list(CELL_STRATEGIES)),
        tmp_path_factory.mktemp("out") / f"out.{suffix}",
    )
    write_batches(path, frame)
    table = read_table(path, decimal=".")
    actual = {name: list(map(parse, table[name])) for name, (_, parse) in CELL_STRATEGIES.items()}
    assert actual == frame.to_dict("list")
