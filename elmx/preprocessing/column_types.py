"""The three types of column that a model uses. Each parses cells into the values that an estimator takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from elmx.preprocessing import patterns
from elmx.preprocessing.cell_values import MISSING_TOKENS, NONE_TOKEN, NUMERIC_MISSING_TOKENS
from elmx.preprocessing.cells import LIMIT_FRACTIONS, CellConventions, ColumnCells
from elmx.preprocessing.notes import Notes, format_list
from elmx.preprocessing.sentinels import ValueRange, list_new_row_suspects, match_codes

BELOW_LIMIT_HINT = (
    "Say what such values stand for with --below-limit (below_limit in Python): half, limit, zero or missing."
)


def format_number(value: float) -> str:
    """Return the shortest text for a number, which may have been stored as float32."""
    with np.errstate(over="ignore"):
        return str(np.float32(value) if np.float32(value) == value and value % 1 else value).removesuffix(
            ".0"
        )


def format_missing_hint(marker: str) -> str:
    return (
        f"If it marks a missing value, say --missing={marker}; "
        "if it is real, say --missing=none (missing= in Python)."
    )


@dataclass(frozen=True)
class NumericColumn:
    """A column of numbers, which may have a unit, sentinels and censored values."""

    name: str
    unit: str = ""
    """The unit in the training cells. Later cells may omit it."""
    value_range: ValueRange | None = None
    """Of the training cells, by which sentinels are recognized. None if it is unknown."""

    def parse(self, cells: ColumnCells, notes: Notes) -> np.ndarray:
        """Return float64 values, with NaN for missing ones. A word or an infinity is an error."""
        if not cells.is_text and self.value_range is not None and len(cells.numbers):
            minimum, maximum = self.value_range
            if minimum <= cells.numbers.min() and cells.numbers.max() <= maximum:  # false for any NaN
                return cells.numbers
        if error := cells.find_numeric_error():
            if (
                not cells.is_text
                or self.value_range is not None
                or (booleans := cells.parse_booleans()) is None
            ):
                raise ValueError(error)
            return booleans
        numbers = self._parse_text(cells, notes) if cells.is_text else cells.numbers
        if self.value_range is None or not cells.conventions.detects_sentinels:
            return numbers
        is_outside = (numbers < self.value_range.minimum) | (numbers > self.value_range.maximum)
        return self._remove_sentinels(cells, numbers, is_outside, notes) if is_outside.any() else numbers

    def _remove_sentinels(
        self, cells: ColumnCells, numbers: np.ndarray, is_outside: np.ndarray, notes: Notes
    ) -> np.ndarray:
        assert self.value_range is not None
        is_sentinel = is_outside & match_codes(numbers, cells.conventions.list_sentinels(self.value_range))
        is_suspect = is_outside & ~is_sentinel & match_codes(numbers, list_new_row_suspects(self.value_range))
        if is_suspect.any() and not cells.conventions.takes_all_codes:
            raise ValueError(
                f"{cells.describe_first(is_suspect)} may be a code, as the training values are at most "
                f"{self.value_range.maximum:g}. {format_missing_hint(format_number(numbers[is_suspect][0]))}"
            )
        if is_sentinel.any():
            codes = format_list([f"{value:.9g}" for value in np.unique(numbers[is_sentinel])])
            event = f"Took {codes} in {self.name!r} as a code for a missing value"
            notes.add_rows(event, cells.row_labels[is_sentinel])
            notes.add("If such codes are real values, say --missing=none.")
        return np.where(is_sentinel, np.nan, numbers)

    def list_missing_codes(self, conventions: CellConventions) -> np.ndarray:
        """Return the numbers that `parse` turns into NaN, to the precision of float32."""
        markers = patterns.parse_floats(pa.array(conventions.get_markers(self.name), pa.string()))
        return np.append(markers[~np.isnan(markers)], conventions.list_sentinels(self.value_range))

    def _parse_text(self, cells: ColumnCells, notes: Notes) -> np.ndarray:
        """Check the units, and substitute the censored values."""
        quantities = cells.quantities
        numbers, is_censored = quantities.numbers, quantities.is_censored
        if (has_other_unit := (quantities.units != "") & (quantities.units != self.unit)).any():
            expected = f"in {self.unit!r}" if self.unit else "a plain number"
            raise ValueError(
                f"{cells.describe_first(has_other_unit)} is not {expected}, as this column was in training."
            )
        if not is_censored.any():
            return numbers
        if (below_limit := cells.conventions.below_limit) is None:
            raise ValueError(
                f"{cells.describe_first(is_censored)} is beyond a detection limit. {BELOW_LIMIT_HINT}"
            )
        notes.add_rows(
            f"Values of {self.name!r} beyond a limit are taken as {below_limit!r}",
            cells.row_labels[is_censored],
        )
        # "ND" states no limit, and the smallest measured value is the best estimate of it.
        limits = np.where(
            np.isnan(numbers), max(self.value_range.minimum, 0.0) if self.value_range else 0.0, numbers
        )
        numbers = np.where(quantities.is_below_limit, LIMIT_FRACTIONS[below_limit] * limits, numbers)
        return np.where(quantities.is_above_limit, np.nan, numbers) if below_limit == "missing" else numbers

    def to_json(self) -> dict[str, Any]:
        low, high = self.value_range or (None, None)
        return {"kind": "number", "name": self.name, "unit": self.unit, "low": low, "high": high}


@dataclass(frozen=True)
class CategoricalColumn:
    """A column of categories, even if they are written as numbers."""

    name: str
    literal_tokens: tuple[str, ...] = ()
    """Those of `MISSING_TOKENS` that are categories in this column."""

    def parse(self, cells: ColumnCells, notes: Notes) -> pd.Categorical:
        return pd.Categorical.from_codes(
            *cells.get_values(MISSING_TOKENS - {*self.literal_tokens}).factorize()
        )

    def list_missing_tokens(self, conventions: CellConventions) -> list[str]:
        """Return the text that `parse` turns into a missing value, in any case."""
        return [*sorted(MISSING_TOKENS - {*self.literal_tokens}), *conventions.get_markers(self.name)]

    def to_json(self) -> dict[str, Any]:
        literals = {"literal": list(self.literal_tokens)} if self.literal_tokens else {}
        return {"kind": "category", "name": self.name} | literals


@dataclass(frozen=True)
class PassthroughColumn:
    """A column of dates, durations or booleans, which the estimator's encoder parses itself."""

    name: str

    def parse(self, cells: ColumnCells, notes: Notes) -> pd.api.extensions.ExtensionArray:
        values = cells.get_values(NUMERIC_MISSING_TOKENS | {NONE_TOKEN})
        if values.dtype.kind not in "bmM" and patterns.match_pattern(cells.text, patterns.COMPACT_DATE).any():
            # The encoder would parse 20240131 as a number.
            dates = pc.replace_substring_regex(cells.text, f"^{patterns.COMPACT_DATE}$", r"\1-\2-\3")
            values = patterns.keep_where(dates, ~patterns.match_missing(dates)).to_pandas()
        return values.array

    def to_json(self) -> dict[str, Any]:
        return {"kind": "plain", "name": self.name}


type ColumnType = NumericColumn | CategoricalColumn | PassthroughColumn


def read_column_type(document: Mapping[str, Any]) -> ColumnType:
    """Rebuild a column type from the result of its `to_json`."""
    kind, name = document["kind"], document["name"]
    if kind == "number":
        value_range = None if document.get("low") is None else ValueRange(document["low"], document["high"])
        return NumericColumn(name, document.get("unit", ""), value_range)
    if kind == "category":
        return CategoricalColumn(name, tuple(document.get("literal", ())))
    if kind == "plain":
        return PassthroughColumn(name)
    raise ValueError(f"The kind of column {name!r} must be 'number', 'category' or 'plain'; got {kind!r}")
