"""Workbooks, Parquet, NumPy and MATLAB files."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io

from elmx.io.tables import learn_rules, read_batches, read_table, reader_interface


@pytest.fixture
def write_workbook(tmp_path):
    def save(**sheets):
        book = openpyxl.Workbook(write_only=True)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return save


@pytest.fixture
def round_trip_matlab(tmp_path):
    def read(samples=None, **variables):
        scipy.io.savemat(tmp_path / "data.mat", variables)
        return read_table(tmp_path / "data.mat", samples=samples)

    return read


def test_sheet_with_title_blank_rows_and_error_cells(write_workbook):
    rows = [
        ["Survey"],
        [],
        [None, "id", "day", "x", "y"],
        [None, "007", date(2024, 1, 5), 0.1, 1],
        [],
        [None, "008", date(2024, 1, 6), "#DIV/0!", 2],
        [None, "009", date(2024, 1, 7), " 2.5", 3],
    ]
    table = read_table(write_workbook(data=rows))
    assert table.index.tolist() == [4, 6, 7]
    assert table["id"].tolist() == ["007", "008", "009"]
    np.testing.assert_array_equal(table["x"], [0.1, np.nan, 2.5])
    assert learn_rules(table, "y").input_names == ["day", "x"]


def test_merged_cells(tmp_path):
    book = openpyxl.Workbook()
    rows = [
        ["Survey"],
        ["site", "settings", None, "load"],
        [None, "temp", "flow"],
        ["a", 10, 1, 5],
        [None, None, 2, 6],
    ]
    for row in [*rows, ["b", 20, None, 7], ["Measured in spring"]]:
        book.active.append(row)
    for merged in ["A1:D1", "A2:A3", "B2:C2", "D2:D3", "A4:A5", "B4:B5", "B6:C6", "A7:D7"]:
        book.active.merge_cells(merged)
    book.save(tmp_path / "book.xlsx")
    expected = {"site": ["a", "a", "b"], "temp": [10, 10, 20], "flow": [1, 2, 20], "load": [5, 6, 7]}
    assert read_table(tmp_path / "book.xlsx").to_dict("list") == expected


def test_numeric_cells_ignore_the_decimal_mark_of_text_cells(write_workbook):
    table = read_table(write_workbook(data=[["x", "y"], [1.234, 1], ["12,5", 2], ["1,234", 3]]))
    assert table["x"].tolist() == [1.234, 12.5, 1.234]


def test_sheet_selection(write_workbook):
    path = write_workbook(
        cover=[["About"], ["this"]], first=[["a", "b"], [1, 2], [3, 4]], second=[["c"], [5]]
    )
    table = read_table(path)
    assert list(table) == ["a", "b"]
    assert "'cover', 'second'" in table.attrs["notes"][0]
    assert list(read_table(path, sheet="second")) == list(read_table(path, sheet=3)) == ["c"]
    with pytest.raises(ValueError, match="Its sheets are 'cover'"):
        read_table(path, sheet="third")


@pytest.mark.parametrize(
    ("cells", "expected", "kind"),
    [
        ([timedelta(hours=2), timedelta(hours=50), "NA"], pd.to_timedelta(["2h", "50h", None]), "m"),
        ([time(2), timedelta(hours=50), datetime(1900, 1, 1, 6)], pd.to_timedelta(["2h", "50h", "30h"]), "m"),
        (
            [date(2024, 1, 5), datetime(2024, 1, 6, 7), None],
            [datetime(2024, 1, 5), datetime(2024, 1, 6, 7), pd.NaT],
            "M",
        ),
        ([time(2), time(23, 59), None], [time(2), time(23, 59), None], "O"),
        ([True, False, "-"], [True, False, None], "O"),
        ([2.1, "2.10"] * 2, ["2.1", "2.10"] * 2, "O"),
    ],
)
def test_workbook_cells_keep_their_types(write_workbook, cells, expected, kind):
    column = read_table(write_workbook(data=[["x", "y"], *([cell, 1] for cell in cells)]))["x"]
    assert (column.tolist(), column.dtype.kind) == (list(expected), kind)


@pytest.mark.parametrize("large_sheet_index", [0, 1])
def test_large_sheet_is_an_error_only_if_selected(tmp_path, large_sheet_index):
    book = openpyxl.Workbook()
    for row in (["x", "y"], [1, 2], [3, 4]):
        book.active.append(row)
    large_sheet = book.create_sheet("large", large_sheet_index)
    large_sheet["A1"] = large_sheet["XFD20000"] = "text"
    book.save(tmp_path / "book.xlsx")
    assert read_table(tmp_path / "book.xlsx").to_dict("list") == {"x": [1, 3], "y": [2, 4]}
    with pytest.raises(ValueError, match=r"'large' .* too large"):
        read_table(tmp_path / "book.xlsx", sheet="large")


@pytest.mark.parametrize(
    "key", [pa.scalar(7, pa.int8()), pa.scalar(True), pa.scalar(date(2024, 1, 5))], ids=str
)
def test_partition_key_stored_in_the_files_keeps_its_type(tmp_path, key):
    (directory := tmp_path / f"key={key}" / "site=007" / "year=2024").mkdir(parents=True)
    pq.write_table(pa.table({"key": pa.array([key])}), directory / "0.parquet")
    assert read_table(tmp_path).to_dict("list") == {"key": [key.as_py()], "site": ["007"], "year": [2024]}


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([Decimal("12345678901234567.89")]), Decimal("12345678901234567.89")),
        (pa.array([90_000], pa.duration("s")), timedelta(hours=25)),
        (pa.array([date(1850, 6, 1)], pa.date64()), date(1850, 6, 1)),
        (pa.array([time(1, 2)], pa.time64("ns")), time(1, 2)),
        (pa.array([1], pa.time64("ns")), "00:00:00.000000001"),
        (pa.array([1.5], pa.float16()), 1.5),
        (pa.array(["007"], pa.string_view()), "007"),
        (pa.array(["007"]).dictionary_encode(), "007"),
    ],
)
def test_parquet_types_are_lossless(tmp_path, column, expected):
    pq.write_table(pa.table({"x": column}), tmp_path / "data.parquet")
    assert read_table(tmp_path / "data.parquet")["x"].tolist() == [expected]


def test_parquet_directory_is_read_in_order_with_every_column(tmp_path):
    pd.DataFrame({"x": [1, 2]}, index=[7, 3]).to_parquet(tmp_path / "part.2.parquet")
    pd.DataFrame({"x": [0.5], "y": [2**60 + 1]}).to_parquet(tmp_path / "part.10.parquet")
    (tmp_path / "_SUCCESS").touch()
    table = read_table(tmp_path)
    assert list(table) == ["x", "y"]
    assert table["x"].to_dict() == {1: 1, 2: 2, 3: 0.5}
    assert table["y"][3] == 2**60 + 1


def test_parquet_partitions_become_columns(tmp_path):
    pd.DataFrame({"x": [1, 2], "site": ["a", "b"]}).to_parquet(tmp_path / "parts", partition_cols=["site"])
    assert read_table(tmp_path / "parts").to_dict("list") == {"x": [1, 2], "site": ["a", "b"]}


@pytest.mark.parametrize("dtype", ["<f8", ">f4", "f2", ">f2", "i2"])
def test_npy_in_batches(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(reader_interface, "_CELLS_PER_BATCH", 6)
    array = np.arange(14).reshape(7, 2).astype(dtype)
    np.save(tmp_path / "data.npy", array)
    batches = list(read_batches(tmp_path / "data.npy"))
    assert [batch.index[0] for batch in batches] == [1, 4, 7]
    assert list(batches[0]) == ["1", "2"]
    np.testing.assert_array_equal(pd.concat(batches), array)


@pytest.mark.parametrize("array", [np.zeros((2, 2, 2)), np.array([{}], dtype=object)])
def test_non_tabular_npy_raises(tmp_path, array):
    np.save(tmp_path / "data.npy", array)
    with pytest.raises(ValueError, match=r"data\.npy"):
        read_table(tmp_path / "data.npy")


def test_matlab_variables_are_transposed_to_one_row_count(round_trip_matlab):
    X = np.arange(10.0).reshape(5, 2)
    table = round_trip_matlab(input=X, output=X.sum(axis=1)[None], rate=50.0, other=np.ones((3, 1)))
    assert list(table) == ["input_1", "input_2", "output"]
    np.testing.assert_array_equal(table, np.column_stack([X, X.sum(axis=1)]))
    assert [note.split("'")[1] for note in table.attrs["notes"]] == ["output", "rate", "other"]


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([(100, 2)], (100, 2)),
        ([(30, 4), (30, 4)], (30, 8)),
        ([(1, 5), (1, 5)], (5, 2)),
        ([(3, 9), (2, 9)], (9, 5)),
        ([(4, 30), (4, 1)], (4, 31)),
    ],
)
def test_matlab_row_count(round_trip_matlab, shapes, expected):
    assert (
        round_trip_matlab(**{f"v{index}": np.ones(shape) for index, shape in enumerate(shapes)}).shape
        == expected
    )


@pytest.mark.parametrize(
    "shapes", [[(5, 200)], [(1, 8)], [(4, 30), (4, 30)], [(4, 30), (4, 1), (1, 30)], [(30, 4), (1, 4)]]
)
def test_ambiguous_matlab_orientation_requires_samples(round_trip_matlab, shapes):
    variables = {f"v{index}": np.ones(shape) for index, shape in enumerate(shapes)}
    with pytest.raises(ValueError, match=r"'v0' is .*--samples"):
        round_trip_matlab(**variables)
    assert tuple(len(round_trip_matlab(axis, **variables)) for axis in ("rows", "columns")) == shapes[0]


def test_matlab_names_do_not_show_the_orientation(round_trip_matlab):
    names = np.array(["a", "b", "c"], dtype=object)
    assert round_trip_matlab(X=np.ones((9, 3)), names=names).shape == (9, 3)
    with pytest.raises(ValueError, match="--samples"):
        round_trip_matlab(X=np.ones((3, 9)), names=names)


def test_square_matlab_matrix_follows_samples(round_trip_matlab):
    assert round_trip_matlab("columns", X=[[1, 2], [3, 4]]).to_numpy().tolist() == [[1, 3], [2, 4]]


def test_matlab_logicals_stay_boolean(round_trip_matlab):
    flags = np.array([True, False, True])
    table = round_trip_matlab(a=flags, b=flags.astype(np.uint8), c={"d": flags}, z=flags * 1j)
    assert table.dtypes.to_dict() == {"a": bool, "b": np.uint8, "c.d": bool}


def test_matlab_structs_cells_and_matrix_targets(round_trip_matlab):
    table = round_trip_matlab(data={"site": np.array(["a", "b", "a"], dtype=object)}, Y=np.ones((3, 2)))
    rules = learn_rules(table, "Y")
    assert rules.input_names == ["data.site"]
    assert rules.targets == ("Y_1", "Y_2")


def test_matlab_v73_error_names_a_supported_format(tmp_path):
    (tmp_path / "new.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    with pytest.raises(ValueError, match=r"v7\.3.*'-v7'"):
        read_table(tmp_path / "new.mat")


@pytest.mark.parametrize("name", ["a.xlsx", "a.xls", "a.parquet", "a.npy", "a.mat", "a.zip"])
@pytest.mark.parametrize("content", ["", "not what it says\n" * 20], ids=["empty", "foreign"])
def test_corrupt_file_error_names_the_file(write_file, name, content):
    with pytest.raises((ValueError, OSError), match=name):
        read_table(write_file(content, name))


def test_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        read_table(tmp_path / "absent.csv")
