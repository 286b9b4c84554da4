"""What every reader takes and yields.

A reader takes a path and `ReaderSettings`, and yields DataFrames indexed by the row numbers that a
spreadsheet would show. These keys of a DataFrame's `attrs` pass information to later stages:

- "notes": what has been skipped so far.
- "decimal": the file's decimal mark, or None.
- "unnamed": the leading columns without a name, where pandas and R save an index.
- "as_written": the columns of a text file that were not converted to numbers.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

type ReaderOutput = Iterator[tuple[pd.DataFrame, float]]
"""Each batch, with the fraction of the file that has been read."""

_CELLS_PER_BATCH = 2_000_000  # 16 MB of float64


@dataclass(frozen=True)
class ReaderSettings:
    """The user's options, which `read_batches` describes, and what a fitted model knows of the file."""

    encoding: str = "utf-8"
    sheet: str | int | None = None
    decimal: str | None = None
    header_row: int | None = None
    skip_rows: int = 0
    samples: str | None = None
    training_decimal: str | None = None
    """The decimal mark of the table that the model was fitted to."""
    select_numeric_columns: Callable[[list[str]], Collection[str]] = list
    """Given all column names, returns those whose text may be converted to numbers."""
    keeps_tokens: bool = False
    """Whether a column with cells such as `NA` or `5%` stays text, so that it can be copied as written."""

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ','; got {self.decimal!r}.")
        if self.samples not in (None, "rows", "columns"):
            raise ValueError(f"samples must be 'rows' or 'columns'; got {self.samples!r}.")
        for name, value in (("header_row", self.header_row or 0), ("skip_rows", self.skip_rows)):
            if not isinstance(value, Integral) or value < 0:
                raise ValueError(f"{name} must be a non-negative integer; got {value!r}.")

    @property
    def preamble_row_count(self) -> int:
        """The number of leading rows that the options exclude from the data."""
        return max(self.header_row or 0, self.skip_rows)


def compute_batch_size(column_count: int) -> int:
    """Return a row count that gives narrow and wide tables the same memory for a batch."""
    return max(1, _CELLS_PER_BATCH // max(1, column_count))


def build_frame(columns: Mapping[str, pa.Array], row_numbers: Any) -> pd.DataFrame:
    """Build a DataFrame from Arrow columns, indexed by `row_numbers`."""
    frame = pd.DataFrame({name: _convert_to_series(column) for name, column in columns.items()}, copy=False)
    frame.index = pd.Index(row_numbers)
    return frame


def _convert_to_series(column: pa.Array) -> pd.Series:
    # pandas would convert integers with nulls to floats, which rounds long identifiers.
    if pa.types.is_integer(column.type) and column.null_count:
        nullable_dtype = pd.UInt64Dtype() if pa.types.is_uint64(column.type) else pd.Int64Dtype()
        return column.to_pandas(types_mapper=lambda _: nullable_dtype)
    if pa.types.is_float16(column.type):  # pandas supports few operations on float16
        column = column.cast(pa.float32())
    elif column.type == pa.time64("ns") and pc.max(pc.nanosecond(column)).as_py():
        column = column.cast(pa.string())  # datetime.time has no nanoseconds
    return column.to_pandas()
