"""One batch of one column, with lazily parsed views of its cells: as text, as quantities and as numbers.

`CellConventions` holds the user's options on what special cells mean, and is saved with the model.
`ColumnCells` applies them, so both type inference and parsing see the same missing values.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from elmx.preprocessing import patterns, sentinels
from elmx.preprocessing.cell_values import MISSING_TOKENS
from elmx.preprocessing.column_names import is_same_name
from elmx.preprocessing.quantities import ParsedQuantities, parse_quantities

type MissingMarkers = Iterable[str | float] | str | float | None

LIMIT_FRACTIONS = {"half": 0.5, "limit": 1.0, "zero": 0.0, "missing": float("nan")}
"""For each choice of `below_limit`, the fraction of the detection limit that replaces a value below it."""
_NO_SENTINELS = "none"


@dataclass(frozen=True)
class CellConventions:
    decimal: str | None = None
    """The decimal mark, if the user gave it or the table showed it."""
    missing: tuple[str, ...] = ()
    """Missing-value markers, each `value` or `column=value`. "none" says that codes are data."""
    below_limit: str | None = None
    """A key of `LIMIT_FRACTIONS`, or None if a censored value is an error."""
    takes_all_codes: bool = False
    """Set in rules that were saved when codes such as 999 and -99 counted as missing too."""

    def __post_init__(self) -> None:
        if self.below_limit not in (None, *LIMIT_FRACTIONS):
            raise ValueError(
                f"below_limit must be one of {', '.join(LIMIT_FRACTIONS)}; got {self.below_limit!r}."
            )

    def merge(self, decimal: str | None, missing: MissingMarkers, below_limit: str | None) -> Self:
        """Return these conventions with the options of another table. An empty `missing` means "none"."""
        if missing is None:
            markers = []
        else:
            values = missing if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
            markers = [text for value in values if (text := str(value).strip())] or [_NO_SENTINELS]
        return replace(
            self,
            decimal=decimal or self.decimal,
            missing=tuple(dict.fromkeys([*self.missing, *markers])),
            below_limit=below_limit or self.below_limit,
        )

    @property
    def detects_sentinels(self) -> bool:
        return all(marker.lower() != _NO_SENTINELS for marker in self.missing)

    def list_sentinels(self, value_range: sentinels.ValueRange | None) -> np.ndarray:
        """Return the codes that are missing without a marker, in a column with this training range."""
        if value_range is None or not self.detects_sentinels:
            return np.empty(0)
        rule = sentinels.list_format_2_sentinels if self.takes_all_codes else sentinels.list_sentinels
        return rule(value_range)

    @property
    def columns_with_markers(self) -> list[str]:
        """The columns that a `column=value` marker names."""
        return [column for marker in self.missing if (column := marker.rpartition("=")[0])]

    def get_markers(self, name: str) -> list[str]:
        """Return the missing-value markers that apply to the column `name`."""
        parts = (marker.rpartition("=") for marker in self.missing if marker.lower() != _NO_SENTINELS)
        return [value.strip() for column, _, value in parts if not column or is_same_name(column, name)]


class ColumnCells:
    """One batch of one column, in which the user's missing-value markers are replaced by nulls.

    Attributes
    ----------
    is_text : bool
        Whether the dtype is not numeric, so that the cells must be parsed.
    marker_mask : ndarray of shape (n_rows,) or None
        The cells that held a marker. None if no marker applies to this column.
    """

    def __init__(self, name: str, column: pd.Series, conventions: CellConventions) -> None:
        self.name, self.row_labels, self.conventions = name, column.index, conventions
        self.is_text = column.dtype.kind not in "iuf"
        self.column, self.marker_mask = column, None
        if markers := conventions.get_markers(name):
            self.marker_mask = self._match_markers(markers)
            self.column = column.mask(self.marker_mask) if self.marker_mask.any() else column

    def _match_markers(self, markers: list[str]) -> np.ndarray:
        numeric_markers = patterns.parse_floats(pa.array(markers))
        numeric_markers = numeric_markers[~np.isnan(numeric_markers)]
        if not self.is_text:
            return _match_numbers(self.column.to_numpy(np.float64, na_value=np.nan), numeric_markers)
        text = _convert_to_text(self.column)
        token_mask = patterns.match_tokens(text, [marker.lower() for marker in markers])
        return token_mask | _match_numbers(patterns.parse_floats(text), numeric_markers)

    @cached_property
    def text(self) -> pa.Array:
        """The cells as trimmed text, null if they are empty."""
        return _convert_to_text(self.column)

    @cached_property
    def quantities(self) -> ParsedQuantities:
        """The parsed cells. Use it only if `is_text`."""
        return parse_quantities(self.text, self.row_labels.to_numpy(), self.name, self.conventions.decimal)

    @cached_property
    def numbers(self) -> np.ndarray:
        """The cells as float64, NaN if they are missing or words."""
        return self.quantities.numbers if self.is_text else self.column.to_numpy(np.float64, na_value=np.nan)

    def get_values(self, missing_tokens: frozenset[str] = MISSING_TOKENS) -> pd.Series:
        """Return the cells in their original type. Text is trimmed, and `missing_tokens` become null."""
        column = self.column
        if column.dtype == "category":
            column = pd.Series(column.to_numpy(), self.row_labels)
        if not pd.api.types.infer_dtype(column).startswith(("string", "mixed")):
            return column
        present = patterns.keep_where(self.text, ~patterns.match_tokens(self.text, missing_tokens))
        return present.to_pandas().set_axis(self.row_labels)

    def parse_booleans(self) -> np.ndarray | None:
        """Return the cells as 0, 1 and NaN, or None if any is neither a boolean nor missing."""
        is_true, is_false = (patterns.match_tokens(self.text, [token]) for token in ("true", "false"))
        if not (is_true | is_false | patterns.match_missing(self.text)).all():
            return None
        return np.select([is_true, is_false], [1.0, 0.0], np.nan)

    def describe_first(self, mask: np.ndarray) -> str:
        """Return the row, the column and the value of the first cell in `mask`, for an error message."""
        index = int(mask.argmax())
        return f"Row {self.row_labels[index]}, column {self.name!r}: {str(self.column.iloc[index])[:60]!r}"

    def find_numeric_error(self) -> str | None:
        """Return an error message for the first cell that is invalid in a numeric column, if there is one."""
        if self.is_text and (is_word := self.quantities.is_word).any():
            return self.quantities.decimal_error or f"{self.describe_first(is_word)} is not a number."
        if (is_infinite := np.isinf(self.numbers)).any():
            return f"{self.describe_first(is_infinite)} is not a finite number."
        return None


def _match_numbers(numbers: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return a mask of the `numbers` that are among `candidates`, exactly or rounded to float32."""
    with np.errstate(over="ignore"):
        return np.isin(numbers, candidates) | np.isin(numbers, candidates.astype(np.float32))


def _trim_cells(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(pc.utf8_trim(text, "\0"))
    return patterns.keep_where(text, pc.not_equal(text, ""))


def _convert_to_text(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.StringDtype):
        return _trim_cells(patterns.cast_to_string_array(pa.array(column, from_pandas=True)))
    # Objects, such as lists, may not be hashable.
    hashable = column.map(str, na_action="ignore") if column.dtype == object else column
    codes, values = pd.factorize(hashable)
    return _trim_cells(pa.array(map(str, values), pa.string())).take(pa.array(codes, mask=codes < 0))
