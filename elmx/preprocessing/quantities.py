"""Parse text into numbers that may have a unit, a tolerance or a limit: `55 kW`, `20.2 ± 0.1`, `<0.1`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elmx.preprocessing import patterns
from elmx.preprocessing.cell_values import NONE_TOKEN
from elmx.preprocessing.decimal_marks import DecimalMarkResolver
from elmx.preprocessing.patterns import ANY_NUMBER, match_pattern

_SPACE = "[ \u00a0\u202f\u2009]?"
_CURRENCY = "[$€£¥₹]|USD|EUR|GBP|CNY|RMB|CHF|JPY|INR"
_TOLERANCE = rf"(?:{_SPACE}(?:±|\+/?-){_SPACE}(?:{ANY_NUMBER}))?"
_UNIT = r"[\pL°℃℉‰$€£¥₹][^\s±]{0,11}(?: [\pL/][^\s±]{0,5})?"
_QUANTITY = (
    rf"^(?P<bound>[<>≤≥]?)[=~≈]?{_SPACE}(?:(?P<sign>-?)(?P<currency>{_CURRENCY}){_SPACE})?"
    rf"(?P<number>{ANY_NUMBER}){_TOLERANCE}(?P<space>{_SPACE})(?P<unit>(?:{_UNIT})?){_TOLERANCE}$"
)
# `(3.5)`, `3-` and `3*` are numbers, but mean different things in accounting and in statistics.
_ANNOTATED_NUMBER = rf"\((?:{ANY_NUMBER})\)|(?:{ANY_NUMBER}) ?(?:-|\*+|\((?:{ANY_NUMBER})\))"


class ParsedQuantities(NamedTuple):
    """The parts of each cell of a text column. Every array has shape (n_rows,)."""

    numbers: np.ndarray
    """NaN if the cell has no number. For a censored cell, its limit."""
    units: np.ndarray
    """Strings, which are empty if the cell has no unit."""
    is_below_limit: np.ndarray
    is_above_limit: np.ndarray
    is_word: np.ndarray
    """Neither a quantity nor missing."""
    is_clearly_numeric: np.ndarray
    """Written as no label would be: true for `5 kW`, `2.5kg` and `(3.5)`, and false for `3A`."""
    decimal_error: str | None
    """The error message if the decimal mark is ambiguous."""

    @property
    def is_censored(self) -> np.ndarray:
        return self.is_below_limit | self.is_above_limit


def parse_quantities(
    text: pa.Array, row_numbers: np.ndarray, name: str, decimal: str | None
) -> ParsedQuantities:
    """Parse the trimmed cells of the column `name`. `decimal` is the mark to assume if they show none."""
    if not len(text):  # as for every typed column, where compiling the patterns would dominate the cost
        mask = np.empty(0, bool)
        return ParsedQuantities(np.empty(0), np.empty(0, object), mask, mask, mask, mask, None)
    numbers = np.array(patterns.parse_floats(text))
    is_missing = patterns.match_missing(text) | patterns.match_tokens(text, [NONE_TOKEN])
    unparsed_indices = np.flatnonzero(np.isnan(numbers) & ~is_missing)
    # A column of labels has few distinct values, so each is matched only once.
    encoded = text.take(unparsed_indices).dictionary_encode()
    codes = encoded.indices.to_numpy()
    first_row_numbers = row_numbers[unparsed_indices[np.unique(codes, return_index=True)[1]]]
    distinct = _parse_distinct_values(encoded.dictionary, first_row_numbers, name, decimal)

    def scatter(values: np.ndarray, output: np.ndarray) -> np.ndarray:
        output[unparsed_indices] = values[codes]
        return output

    return ParsedQuantities(
        scatter(distinct.numbers, numbers),
        scatter(distinct.units, np.full(len(text), "", dtype=object)),
        scatter(distinct.is_below_limit, np.zeros(len(text), bool)),
        scatter(distinct.is_above_limit, np.zeros(len(text), bool)),
        scatter(distinct.is_word, np.zeros(len(text), bool)),
        scatter(distinct.is_clearly_numeric, np.zeros(len(text), bool)),
        distinct.decimal_error,
    )


def _parse_distinct_values(
    text: pa.Array, row_numbers: np.ndarray, name: str, decimal: str | None
) -> ParsedQuantities:
    # Only cells with full-width digits are normalized, since that would also turn the unit m³ into m3.
    text = pc.if_else(match_pattern(text, r".*[\x{ff10}-\x{ff19}].*"), pc.utf8_normalize(text, "NFKC"), text)
    matches = pc.extract_regex(text, _QUANTITY)
    groups = dict(zip((field.name for field in matches.type), matches.flatten(), strict=True))
    bound, sign, currency, space, unit = (
        groups[group].fill_null("").to_numpy(zero_copy_only=False)
        for group in ("bound", "sign", "currency", "space", "unit")
    )
    number_text, decimal_error = groups["number"], None
    assumed_mark = decimal or ("." if "$" in currency or "£" in currency else None)
    resolver = DecimalMarkResolver(decimal=None, training_decimal=assumed_mark)
    try:
        number_text = resolver.normalize({name: number_text}, row_numbers, [name])[name]
    except ValueError as error:  # raised later, and only if the column is inferred to be numeric
        decimal_error = str(error)
    numbers = np.where(sign == "-", -1, 1) * patterns.parse_floats(number_text)
    is_not_detected = match_pattern(text, patterns.NOT_DETECTED)
    is_clearly_numeric = (space != "") | (currency != "") | match_pattern(groups["number"], ".*[.,].*")
    return ParsedQuantities(
        numbers,
        currency + unit,
        is_below_limit=is_not_detected | (bound == "<") | (bound == "≤"),
        is_above_limit=(bound == ">") | (bound == "≥"),
        is_word=np.isnan(numbers) & ~is_not_detected,
        is_clearly_numeric=is_clearly_numeric | match_pattern(text, _ANNOTATED_NUMBER),
        decimal_error=decimal_error,
    )
