"""Encode a datetime column as its phase in the day, the week and the year, and as a linear trend.

Each feature is a formula of the timestamp t. A formula takes its operations from `ops`, so the same one
runs on NumPy and is traced for export.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Array, Formula
from elmx.preprocessing.cell_values import Series
from elmx.preprocessing.datetime_parsing import SECONDS_PER_DAY, convert_to_timestamps

SECONDS_PER_WEEK = 7 * SECONDS_PER_DAY
SECONDS_PER_YEAR = 365.2425 * SECONDS_PER_DAY
_FIRST_MONDAY_TIMESTAMP = 4 * SECONDS_PER_DAY


def _compute_sinusoid(period: float, phase: float, ops: Any, t: Array) -> Array:
    """Return sin(2π t / period + phase). t is reduced first, so equal times of day give equal values."""
    return ops.sin(ops.remainder(t, period) * (2 * np.pi / period) + phase)


def _compute_weekend_indicator(ops: Any, t: Array) -> Array:
    seconds_since_monday = ops.remainder(t - _FIRST_MONDAY_TIMESTAMP, SECONDS_PER_WEEK)
    return ops.heaviside(seconds_since_monday - 5 * SECONDS_PER_DAY, 1.0)


def _compute_trend(earliest: float, latest: float | None, ops: Any, t: Array) -> Array:
    """Return the years since `earliest`. With a `latest`, t is clipped to the two."""
    return ((t if latest is None else ops.clip(t, earliest, latest)) - earliest) * (1 / SECONDS_PER_YEAR)


def _make_cyclic_features(name: str, period: float) -> dict[str, Formula]:
    return {
        f"{name} sine": partial(_compute_sinusoid, period, 0.0),
        f"{name} cosine": partial(_compute_sinusoid, period, np.pi / 2),
    }


# A day often has two peaks. On simulated hourly loads, the half-day sinusoid added up to 0.04 of R².
DAILY_FEATURES = {
    **_make_cyclic_features("hour", SECONDS_PER_DAY),
    **_make_cyclic_features("half-day", SECONDS_PER_DAY / 2),
}
WEEKLY_FEATURES = _make_cyclic_features("weekday", SECONDS_PER_WEEK) | {"weekend": _compute_weekend_indicator}
YEARLY_FEATURES = _make_cyclic_features("season", SECONDS_PER_YEAR)
CYCLIC_FEATURES = DAILY_FEATURES | WEEKLY_FEATURES | YEARLY_FEATURES


class DatetimeRange(NamedTuple):
    """The mergeable extent of a column's timestamps, in seconds."""

    earliest: float
    latest: float
    min_time_of_day: float
    max_time_of_day: float
    is_monthly: bool
    """Whether every date is the first day of a month."""

    @classmethod
    def from_timestamps(cls, timestamps: np.ndarray) -> "DatetimeRange":
        times_of_day = timestamps % SECONDS_PER_DAY
        days = (timestamps // SECONDS_PER_DAY).astype("datetime64[D]")
        is_monthly = bool((days == days.astype("datetime64[M]")).all())
        earliest, latest = float(timestamps.min()), float(timestamps.max())
        return cls(earliest, latest, times_of_day.min(), times_of_day.max(), is_monthly)

    @property
    def duration(self) -> float:
        return self.latest - self.earliest

    def merge(self, other: "DatetimeRange") -> "DatetimeRange":
        return DatetimeRange(
            min(self.earliest, other.earliest),
            max(self.latest, other.latest),
            min(self.min_time_of_day, other.min_time_of_day),
            max(self.max_time_of_day, other.max_time_of_day),
            self.is_monthly and other.is_monthly,
        )


def select_datetime_features(date_range: DatetimeRange, row_count: int) -> tuple[str, ...]:
    """Return "trend" and the cycles that the rows cover. With any other cycle, new rows would extrapolate."""
    duration, features = date_range.duration, list[str]()
    if duration >= SECONDS_PER_DAY and date_range.max_time_of_day > date_range.min_time_of_day:
        features += DAILY_FEATURES
    if SECONDS_PER_WEEK <= duration <= row_count * 2 * SECONDS_PER_WEEK and not date_range.is_monthly:
        features += WEEKLY_FEATURES
    if 0.9 * SECONDS_PER_YEAR <= duration < row_count * SECONDS_PER_YEAR / 2:
        features += YEARLY_FEATURES
    return (*features, "trend")


class DatetimeEncoder(NamedTuple):
    """Encodes a datetime column. All times are wall-clock seconds since 1970."""

    features: tuple[str, ...]
    """Keys of `CYCLIC_FEATURES`, and optionally "trend"."""
    earliest: float
    latest: float
    fill_value: float
    """The timestamp that replaces a missing value."""
    day_first: bool | None = None
    """Whether the text 01/02/2020 means 1 February. None if the training rows had no such text."""
    time_zone: str | None = None
    clips_trend: bool = True
    """A network cannot extrapolate the trend, but a guard can. This is not saved."""

    @property
    def feature_suffixes(self) -> tuple[str, ...]:
        return tuple(f" ({name})" for name in self.features)

    @property
    def formulas(self) -> list[Formula]:
        latest = self.latest if self.clips_trend else None
        formulas = CYCLIC_FEATURES | {"trend": partial(_compute_trend, self.earliest, latest)}
        return [formulas[name] for name in self.features]

    def encode(self, column: Series) -> tuple[np.ndarray, np.ndarray]:
        timestamps = convert_to_timestamps(column, self.day_first, self.time_zone)
        missing_mask = np.isnan(timestamps)
        timestamps = np.where(missing_mask, self.fill_value, timestamps)
        return np.column_stack([formula(np, timestamps) for formula in self.formulas]), missing_mask

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": "calendar",
            "features": list(self.features),
            "earliest": self.earliest,
            "latest": self.latest,
            "fill": self.fill_value,
            "day_first": self.day_first,
            "zone": self.time_zone,
        }

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "DatetimeEncoder":
        if unknown := set(document["features"]) - {*CYCLIC_FEATURES, "trend"}:
            raise ValueError(f"'features' has unknown calendar features {sorted(unknown)}")
        return cls(
            features=tuple(document["features"]),
            earliest=float(document["earliest"]),
            latest=float(document["latest"]),
            fill_value=float(document["fill"]),
            day_first=document["day_first"],
            time_zone=document["zone"],
        )
