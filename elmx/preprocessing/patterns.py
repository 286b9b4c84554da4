"""Regular expressions for numbers and dates, and functions that apply them to text.

Every pattern is valid in both `re`, for one cell, and Arrow, for a whole column.
"""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elmx.preprocessing.cell_values import NUMERIC_MISSING_TOKENS
from elmx.preprocessing.datetime_parsing import DATETIME_PATTERN

GROUP_SEPARATOR = "[ '\u00a0\u202f\u2009\u2019]"
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
FLOAT_LITERAL = rf"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}|(?i:inf|infinity))"


def _make_number_pattern(decimal: str, thousands: str) -> str:
    integer = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:(?:[{thousands}]|{GROUP_SEPARATOR})[0-9]{{3}})+)"
    return rf"[-+−]?(?:{integer}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:{_EXPONENT}| ?%)"


NUMBER_BY_DECIMAL_MARK = {".": _make_number_pattern(".", ","), ",": _make_number_pattern(",", ".")}
ANY_NUMBER = "|".join([FLOAT_LITERAL, *NUMBER_BY_DECIMAL_MARK.values()])

# Integers that do not survive conversion to float: zero-padded, or with more digits than Excel keeps.
LONG_DIGIT_CODE = "[0-9]{16,}"
DIGIT_CODE = f"0[0-9]+|{LONG_DIGIT_CODE}"

# What a laboratory writes for a value below a detection limit that it does not state.
NOT_DETECTED = r"(?i:n\.?d\.?|b[dq]l|bl[dq]|not detected|(?:<|below) ?(?:lo[dqr]|[mi]?dl|rl))"
MEASUREMENT = rf"{NOT_DETECTED}|(?:[<>≤≥]=? ?)?(?:{ANY_NUMBER})"

DATE_OR_DURATION = rf"{DATETIME_PATTERN}|[0-9]+ days?,? [0-9:.]+"
COMPACT_DATE = r"((?:19|20)[0-9]{2})(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])(?:\.0)?"


# Single cells


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number, with either decimal mark."""
    return re.fullmatch(ANY_NUMBER, cell) is not None


def is_measurement(cell: str) -> bool:
    """Return whether `cell` is a number or a censored value such as `<0.1`."""
    return re.fullmatch(MEASUREMENT, cell) is not None


def is_date(cell: str) -> bool:
    """Return whether `cell` is a date, a time or a duration."""
    return re.fullmatch(DATE_OR_DURATION, cell) is not None


def is_word(cell: str) -> bool:
    """Return whether `cell` is neither a number nor a missing-value token."""
    return cell.lower() not in NUMERIC_MISSING_TOKENS and not is_number(cell)


# Whole columns


def match_pattern(text: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the cells that match `pattern` in full."""
    mask = pc.match_substring_regex(text, f"^(?:{pattern})$")
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


def match_tokens(text: pa.Array, tokens: Collection[str]) -> np.ndarray:
    """Return a mask of the cells that are among the lower-case `tokens` in any case. Null counts as ""."""
    mask = pc.is_in(pc.utf8_lower(text).fill_null(""), pa.array(tokens, text.type))
    return mask.to_numpy(zero_copy_only=False)


def match_missing(text: pa.Array) -> np.ndarray:
    """Return a mask of the cells that are null or one of `NUMERIC_MISSING_TOKENS`."""
    return match_tokens(text, NUMERIC_MISSING_TOKENS)


def keep_where(text: pa.Array, mask: np.ndarray) -> pa.Array:
    """Return `text` with nulls where `mask` is false."""
    return pc.if_else(mask, text, pa.scalar(None, text.type))


def parse_floats(column: pa.Array) -> np.ndarray:
    """Return `column` as float64, with NaN for any text that is not a `FLOAT_LITERAL`."""
    if pa.types.is_string(column.type):
        column = keep_where(column, match_pattern(column, FLOAT_LITERAL))
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def cast_to_string_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a text column, which may be chunked or of type `large_string`, as one `string` array."""
    return pa.table([column], ["text"])[0].cast(pa.string()).combine_chunks()


def has_version_collision(spellings: Collection[str]) -> bool:
    """Return whether two of the distinct `spellings` differ as versions do: 3.10 beside 3.1, or after 3.9."""
    padded = (re.fullmatch(r"([0-9]+\.[0-9]*[1-9])0+", spelling) for spelling in spellings)
    return any(
        match[1] in spellings or (match[0].endswith(".10") and f"{match[0][:-2]}9" in spellings)
        for match in padded
        if match
    )
