"""Write batches of rows to a CSV, TSV, Excel or Parquet file, atomically.

Each batch is converted to an Arrow table and passed to the format's writer. No writer lets text become a
spreadsheet formula.
"""

import csv
import io
import math
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from functools import partial
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from elmx.data.conversion import convert_to_pandas, is_frame
from elmx.io.atomic_write import FilePath, replace_atomically
from elmx.io.tables.table import Table
from elmx.io.tables.text_casting import cast_if_lossless
from elmx.preprocessing import patterns
from elmx.preprocessing.column_names import get_column_names

MAX_SHEET_ROWS = 1_048_576
_MAX_SHEET_COLUMNS = 16_384
_MAX_CELL_CHARACTERS = 32_767
_MAX_EXCEL_DIGITS = 15
# A workbook stores these as _xHHHH_: control characters, and the underscore of text that has that form.
_ESCAPED_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_FORMULA_PATTERN = r"(?s)\s*(?:=.*|[-+@].+)"
_TELEPHONE_PATTERN = r"\+[0-9][-0-9 ()./]{6,}"  # harmless: it can call no function and refer to no cell


def write_batches(path: FilePath, frames: Any) -> None:
    """Write DataFrames as one table, without their index.

    An existing file is replaced only when the new one is complete. Text never becomes a formula: a workbook
    stores it as text, and CSV and TSV put an apostrophe before it.

    Parameters
    ----------
    path : str or path-like
        Its extension selects the format: `.csv`, `.tsv`, `.xlsx` or `.parquet`.
    frames : DataFrame or iterable of DataFrame of shape (n_batch_rows, n_columns)
        The batches, which must all have the same columns. Each may be a pandas, Polars or Arrow table.

    Examples
    --------
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = Path(directory, "out.csv")
    ...     write_batches(path, [pd.DataFrame({"area": [10]}), pd.DataFrame({"area": [20]})])
    ...     path.read_text().split()
    ['area', '10', '20']
    """
    writers: dict[str, Callable[[Path, list[str], Iterator[pa.Table]], None]] = {
        ".csv": partial(_write_delimited_text, ","),
        ".tsv": partial(_write_delimited_text, "\t"),
        ".xlsx": _write_workbook,
        ".parquet": _write_parquet,
    }
    write = writers.get(Path(path).suffix.lower())
    if write is None:
        raise ValueError(f"Cannot write {path}: its name must end in one of {', '.join(writers)}.")
    with replace_atomically(path) as temporary_path:
        batches = map(convert_to_pandas, [frames] if is_frame(frames) else frames)
        if (first_batch := next(batches, None)) is None:
            raise ValueError(f"Cannot write {path}: frames is empty, so there are no rows.")
        names, is_typed = get_column_names(first_batch), is_typed_format(path)
        tables = (_convert_batch(frame, names, is_typed) for frame in chain([first_batch], batches))
        write(temporary_path, names, tables)


def is_typed_format(path: FilePath) -> bool:
    """Return whether the format of `path` distinguishes numbers from text."""
    return Path(path).suffix.lower() in (".xlsx", ".parquet")


def check_output_capacity(path: FilePath, table: Table) -> Table:
    """Raise an error early if `path` cannot hold the rows of `table`. Return the table, for one more pass."""
    if Path(path).suffix.lower() != ".xlsx":
        return table.disable_caching()
    for row_count in accumulate(map(len, table.iterate_batches())):
        _check_sheet_size(row_count, 1)
    return table


# Conversion to Arrow


def _convert_batch(frame: pd.DataFrame, names: list[str], is_typed: bool) -> pa.Table:
    """If `is_typed`, numbers that the reader left as text become numbers, unless that changes a cell."""
    if (batch_names := get_column_names(frame)) != names:
        raise ValueError(f"Every batch must have the columns {names}; got {batch_names}.")
    columns = {name: _convert_column(column) for name, (_, column) in zip(names, frame.items(), strict=True)}
    if is_typed:
        for name in columns.keys() & frame.attrs.get("as_written", ()):
            columns[name] = cast_if_lossless(_cast_to_text(columns[name]))
    return pa.table(columns)


def _convert_column(column: pd.Series) -> pa.Array:
    dtype = column.dtype.categories.dtype if isinstance(column.dtype, pd.CategoricalDtype) else column.dtype
    if isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype):  # Arrow stores them as ordinals and structs
        return _format_as_strings(column)
    try:
        array = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # numbers mixed with text, or integers beyond 64 bits
        return _format_as_strings(column)
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _format_as_strings(column: pd.Series) -> pa.Array:
    return pa.array(list(map(str, column.astype(object))), pa.string(), mask=column.isna().to_numpy())


def _cast_to_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return patterns.cast_to_string_array(column)
    return _format_as_strings(column.to_pandas())


# CSV and TSV


def _write_delimited_text(delimiter: str, path: Path, names: list[str], tables: Iterator[pa.Table]) -> None:
    header = io.StringIO()
    escaped_names = _escape_formulas(pa.array(names)).to_pylist()
    csv.writer(header, delimiter=delimiter, lineterminator="\n").writerow(escaped_names)
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter)
    # Without a byte-order mark, Excel decodes UTF-8 with the local code page. Any batch may need one.
    is_ascii = header.getvalue().isascii()
    with tempfile.TemporaryFile(dir=path.parent) as body, path.open("wb") as file:
        for table in tables:
            columns = list(map(_escape_formulas, table.columns))
            text_columns = (column for column in columns if pa.types.is_string(column.type))
            is_ascii = is_ascii and not any(pc.string_is_ascii(text).false_count for text in text_columns)
            pyarrow.csv.write_csv(pa.table(columns, names=names), body, options)
        file.write(header.getvalue().encode("ascii" if is_ascii else "utf-8-sig"))
        body.seek(0)
        shutil.copyfileobj(body, file)


def _escape_formulas(column: pa.Array) -> pa.Array:
    """Put an apostrophe before any text that a spreadsheet would evaluate."""
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column
    text = _cast_to_text(column)
    is_formula = patterns.match_pattern(text, _FORMULA_PATTERN)
    if pa.types.is_duration(column.type) or not is_formula.any():
        return text
    is_formula &= ~patterns.match_pattern(text, f"{patterns.ANY_NUMBER}|{_TELEPHONE_PATTERN}")
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)


# Excel


def _write_workbook(path: Path, names: list[str], tables: Iterator[pa.Table]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import WriteOnlyCell

    # Writing cells is slow, so the size is checked first.
    buffered_tables: list[pa.Table] = []
    for table in tables:
        buffered_tables.append(table)
        _check_sheet_size(sum(map(len, buffered_tables)), len(names))
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()

    def make_cell(value: Any, name: str, row_number: int) -> Any:
        if not _has_excel_type(value):
            text = _ESCAPED_CHARACTER.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value))
            # Excel counts UTF-16 code units.
            if (length := len(text.encode("utf-16-le")) // 2) > _MAX_CELL_CHARACTERS:
                raise ValueError(
                    f"Row {row_number}, column {name[:40]!r} has {length:,} characters, and an Excel cell "
                    f"holds {_MAX_CELL_CHARACTERS:,}. Write .csv or .parquet instead."
                )
            cell = WriteOnlyCell(sheet, text)
            # quotePrefix keeps the cell text even after someone edits it.
            cell.data_type, cell.quotePrefix = "s", True
            return cell
        if isinstance(value, float | Decimal):
            cell = WriteOnlyCell(sheet, repr(float(value)))  # openpyxl would round a number to 16 digits
            cell.data_type = "n"
            return cell
        return value

    rows = (
        row
        for table in buffered_tables
        for row in zip(*(column.to_pylist() for column in table.columns), strict=True)
    )
    try:
        for row_number, row in enumerate(chain([tuple(names)], rows), 1):
            sheet.append([make_cell(value, name, row_number) for value, name in zip(row, names, strict=True)])
    finally:
        workbook.save(path)  # only saving removes openpyxl's own temporary file


def _check_sheet_size(row_count: int, column_count: int) -> None:
    if row_count >= MAX_SHEET_ROWS or column_count > _MAX_SHEET_COLUMNS:
        size = (
            f"{column_count:,} columns"
            if column_count > _MAX_SHEET_COLUMNS
            else f"at least {row_count + 1:,} rows"
        )
        raise ValueError(
            f"The table is too large for an Excel sheet, which holds {MAX_SHEET_ROWS:,} rows with the header "
            f"and {_MAX_SHEET_COLUMNS:,} columns; got {size}. Write .csv or .parquet instead."
        )


def _has_excel_type(value: Any) -> bool:
    """Return whether Excel has a type other than text that holds `value` exactly."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int):
        return abs(value) < 10**_MAX_EXCEL_DIGITS
    if isinstance(value, Decimal):
        return Decimal(f"{float(value):.{_MAX_EXCEL_DIGITS}g}") == value
    if isinstance(value, date | time | timedelta):
        # Excel has no time zones, no dates before 1900, and a resolution of one millisecond.
        microseconds = (
            value.microseconds if isinstance(value, timedelta) else getattr(value, "microsecond", 0)
        )
        nanoseconds = getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0)
        is_supported = getattr(value, "tzinfo", None) is None and getattr(value, "year", 1900) >= 1900
        return is_supported and not (microseconds % 1000 or nanoseconds)
    return value is None


# Parquet


def _write_parquet(path: Path, names: list[str], tables: Iterator[pa.Table]) -> None:
    from pyarrow.parquet import ParquetWriter

    # An integer column may have a fraction or a word in a later batch, and a Parquet column has one type.
    # So the batches are buffered on disk until all their types are known.
    with tempfile.TemporaryFile(dir=path.parent) as buffer:
        column_types: list[set[pa.DataType]] = [set() for _ in names]
        batch_count = 0
        for table in tables:
            with pa.ipc.new_stream(buffer, table.schema) as stream:
                stream.write_table(table)
            for types, column in zip(column_types, table.columns, strict=True):
                types.add(column.type)
            batch_count += 1
        schema = pa.schema(zip(names, map(_find_common_type, column_types), strict=True))
        buffer.seek(0)
        with ParquetWriter(path, schema) as writer:
            for _ in range(batch_count):
                writer.write_table(pa.ipc.open_stream(buffer).read_all().cast(schema))


def _find_common_type(types: set[pa.DataType]) -> pa.DataType:
    schemas = [pa.schema([("column", data_type)]) for data_type in types]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowTypeError:
        return pa.large_string()
