"""Convert dates and times, typed or written as text, to timestamps: wall-clock seconds since 1970.

Text is matched against `DATETIME_PATTERN`, rewritten as ISO 8601 and then parsed. The text 01/02/2020 does
not show whether the day or the month comes first, so the functions here take or infer `day_first`.
"""

import contextlib
import re
from functools import lru_cache
from typing import Any

import numpy as np

from elmx.preprocessing.cell_values import Series, factorize_column, is_missing_token

SECONDS_PER_DAY = 86_400.0
_SECONDS_PER_HALF_DAY = SECONDS_PER_DAY / 2

_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sept?(?:ember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
# With dots and a two-digit year, text such as 1.2.10 is more likely a version number.
_YEAR_LAST = r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_DAY = "|".join(
    [
        r"\d{4}[-/.年]\d\d?[-/.月]\d\d?日?",
        r"(?:19|20)\d\d(?:[-/][01]\d|[- ]?q[1-4])",
        _YEAR_LAST,
        rf"(?:\d\d?[-/ ])?{_MONTH}[-/ ](?:\d\d?,? )?\d{{4}}",
        rf"\d\d{_MONTH}\d{{4}}",
        rf"\d\d?[-/ ]{_MONTH}[-/ ]\d\d",
    ]
)
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?"
_ZONE = r" ?(?:z|utc|[a-z]{2,3}t|(?:utc|gmt)?[-+]\d\d(?::?\d\d)?)"
_COMPACT = r"((?:19|20)\d\d)(\d\d)(\d\d)[t:_ ](\d\d):?(\d\d)((?::?\d\d)?)z?"
_CTIME = rf"({_MONTH}) +(\d\d?) ({_TIME})(?:{_ZONE})? (\d{{4}})"
DATETIME_PATTERN = (
    rf"(?i:(?:{_WEEKDAY})?(?:(?:{_DAY})(?:(?:[t:]|,? +){_TIME}(?:{_ZONE})?)?|{_CTIME})|{_COMPACT}|{_TIME})"
)
"""Matches a date or a time. It is valid in both `re` and Arrow."""

# Applied in order, these give one layout: the date, a space and the time, with no weekday or time zone.
_NORMALIZING_REWRITES = [
    (f"(?i)^{_WEEKDAY}", ""),
    (f"(?i)^{_CTIME}$", r"\2 \1 \4 \3"),
    (f"(?i)^{_COMPACT}$", r"\1-\2-\3 \4:\5\6"),
    (rf"(?i)^({_DAY})(?:[t:]|,? +)({_TIME})(?:{_ZONE})?$", r"\1 \2"),
    (r"(:\d\d)(\d\d)$", r"\1:\2"),
    (r"(:\d\d),", r"\1."),
]
# These convert that layout to ISO 8601, after the day and the month have been ordered.
_ISO_REWRITES = [
    (r"^(69|[7-9]\d)/Y", r"19\1-"),  # the POSIX pivot year
    (r"^(\d\d)/Y", r"20\1-"),
    (r"/Y|[年月]", "-"),
    ("日", ""),
    (r"^(\d\d?:)", r"1970-01-01 \1"),
    *((f"(?i)[- ]?q{quarter}", f"-{3 * quarter - 2:02}") for quarter in (1, 2, 3, 4)),
]

_YEAR_LAST_PREFIX = re.compile(rf"(?i)\s*(?:{_WEEKDAY})?(?:{_YEAR_LAST})")
_AMBIGUOUS_FORM = r"(?:0|[1-9]\d?)(?:-(?:0|[1-9]\d?)-|:)[1-9]\d"


def has_datetime_dtype(column: Series) -> bool:
    dtype = column.dtype.categories.dtype if column.dtype == "category" else column.dtype
    return dtype.kind == "M" or dtype.name.startswith("period")


def get_time_zone(column: Series) -> str | None:
    """Return the name of the column's time zone. Arrow can name the zone objects of every library."""
    import pyarrow as pa

    return pa.array(_cast_to_datetime(column).iloc[:0]).type.tz


def matches_datetime_pattern(value: Any) -> bool:
    return re.fullmatch(DATETIME_PATTERN, str(value).strip()) is not None


def has_ambiguous_form(value: Any) -> bool:
    """Return whether `value` may as well be a grade such as 10-10-10, or a ratio such as 1:20."""
    return re.fullmatch(_AMBIGUOUS_FORM, str(value).strip()) is not None


def has_year_last(value: Any) -> bool:
    """Return whether `value` starts with a numeric day and month, whose order is therefore ambiguous."""
    return _YEAR_LAST_PREFIX.match(str(value)) is not None


def has_dot_separator(value: Any) -> bool:
    """Return whether a date is written with dots, which by convention puts the day first."""
    return "." in str(value)[:3]


def convert_to_timestamps(column: Series, day_first: bool | None, time_zone: str | None) -> np.ndarray:
    """Return the cells as timestamps, NaN if missing. Zone-aware times are first converted to `time_zone`."""
    if has_datetime_dtype(column):
        column = _cast_to_datetime(column)
        if column.dt.tz is not None:
            column = column.dt.tz_convert(time_zone or column.dt.tz).dt.tz_localize(None)
        return _compute_epoch_seconds(column)
    codes, values = factorize_column(column)
    day_first = _infer_day_first(values, column.name) if day_first is None else day_first
    timestamps = parse_dates(values, day_first)
    for index in np.flatnonzero(np.isnan(timestamps)):
        if not is_missing_token(value := values[index]):
            first_field = "day" if day_first else "month"
            hint = f" with the {first_field} first" if has_year_last(value) else ""
            raise ValueError(
                f"Column {column.name} of X held dates in training, but {value!r} is not a date{hint}. "
                "Correct it, or convert the column with pandas.to_datetime."
            )
    return np.append(timestamps, np.nan)[codes]


def _infer_day_first(values: list[Any], column_label: str) -> bool:
    """Infer `day_first` at prediction time. A few new rows allow no heuristic, so ambiguity is an error."""
    if not (year_last := [value for value in values if has_year_last(value)]):
        return False
    month_first, day_first = parse_dates(year_last, False), parse_dates(year_last, True)
    if np.isnan(month_first).any() or np.isnan(day_first).any():
        return bool(np.isnan(day_first).sum() < np.isnan(month_first).sum())
    if has_dot_separator(year_last[0]) or (month_first == day_first).all():
        return True
    raise ValueError(
        f"Column {column_label} of X holds {year_last[(month_first != day_first).argmax()]!r}, which may "
        "start with the day or the month, and the training dates did not determine the order. "
        "Write the year first, as in 2020-12-31."
    )


def parse_dates(values: list[Any], day_first: bool) -> np.ndarray:
    """Return the timestamp of each value, or NaN if it is not a date. A time zone in the text is ignored."""
    return _parse_spellings(tuple(str(value).strip() for value in values), day_first).copy()


@lru_cache(maxsize=4)  # a batch is encoded several times: for its predictions, intervals and novelty
def _parse_spellings(spellings: tuple[str, ...], day_first: bool) -> np.ndarray:
    import pandas as pd
    import pyarrow as pa

    text = pd.Series(spellings, dtype="string")
    text = text.where(text.str.fullmatch(DATETIME_PATTERN))
    with contextlib.suppress(ValueError):  # plain ISO 8601 needs none of the slow rewrites
        return _compute_epoch_seconds(pa.array(text).cast(pa.timestamp("us")).to_pandas())
    reordering = (r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)", r"\3/Y\2-\1" if day_first else r"\3/Y\1-\2")
    for pattern, replacement in [*_NORMALIZING_REWRITES, reordering, *_ISO_REWRITES]:
        text = text.str.replace(pattern, replacement, regex=True)

    def contains(pattern: str) -> np.ndarray:
        return text.str.contains(f"(?i){pattern}", na=False).to_numpy(bool)

    is_am, is_pm, is_hour_24 = contains("am$"), contains("pm$"), contains(" 24:")  # loggers write 24:00
    text = text.str.replace("(?i) ?[ap]m$", "", regex=True).str.replace(" 24:", " 00:")
    timestamps = _compute_epoch_seconds(pd.to_datetime(text, format="ISO8601", errors="coerce"))
    # Only dates with month names use the "mixed" parser, which is slow and may swap a day with a month.
    has_month_name = contains("[a-z]{3}")
    timestamps[has_month_name] = _compute_epoch_seconds(
        pd.to_datetime(text[has_month_name], format="mixed", errors="coerce")
    )
    is_past_noon = timestamps % SECONDS_PER_DAY >= _SECONDS_PER_HALF_DAY
    half_days = 2 * is_hour_24 + (is_pm & ~is_past_noon) - (is_am & is_past_noon)
    return timestamps + _SECONDS_PER_HALF_DAY * half_days


def parse_dates_by_order(values: list[Any]) -> dict[bool, np.ndarray]:
    """Return the timestamps for each value of `day_first` under which all `values` are dates."""
    if not values or not matches_datetime_pattern(values[0]):
        return {}
    month_first = parse_dates(values, False)
    day_first = parse_dates(values, True) if any(map(has_year_last, values)) else month_first
    by_order = {False: month_first, True: day_first}
    return {order: timestamps for order, timestamps in by_order.items() if not np.isnan(timestamps).any()}


def find_invalid_dates(values: list[Any]) -> list[Any]:
    """Return the values that do not parse, under the value of `day_first` that minimizes their number."""
    is_invalid = min((np.isnan(parse_dates(values, day_first)) for day_first in (False, True)), key=np.sum)
    return [values[index] for index in np.flatnonzero(is_invalid)]


def _cast_to_datetime(column: Series) -> Series:
    if column.dtype == "category":
        column = column.astype(column.dtype.categories.dtype)
    return column.dt.to_timestamp() if column.dtype.name.startswith("period") else column


def _compute_epoch_seconds(times: Series) -> np.ndarray:
    instants = times.to_numpy("datetime64[us]", na_value=np.datetime64("NaT", "us"))
    return (instants - np.datetime64(0, "us")) / np.timedelta64(1, "s")
