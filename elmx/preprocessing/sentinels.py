"""Sentinel values: numbers, such as -9999, that stand for a missing value.

A number is one of three things. A sentinel that no ordinary measurement could equal is missing. One that may
be either is a *suspect*, which stops the fit until the user decides. Anything else is data.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


def _list_nines(digit_counts: range) -> list[float]:
    return [float("9" * count + fraction) for count in digit_counts for fraction in ("", ".9", ".99", ".999")]


_SHORT_NINES, _LONG_NINES = _list_nines(range(2, 3)), _list_nines(range(3, 10))
_LOGGER_CODES = [6999, 7999, 7777, 8888, 77777, 88888, 32767]
_FILL_VALUES = [1e20, 1e30, 1e38, 9.96921e36, 3.4028235e38]  # of netCDF and GIS
_NEGATIVE_CODES = np.negative([*_LONG_NINES, *_LOGGER_CODES, 999.25, 32768])
_HUGE_CODES = np.array([*_FILL_VALUES, *np.negative(_FILL_VALUES)])
_POSITIVE_CODES = np.array([*_SHORT_NINES, *_LONG_NINES, *_LOGGER_CODES, 65535])
_FORMAT_2_CODES = np.r_[_NEGATIVE_CODES, _HUGE_CODES, _POSITIVE_CODES, np.negative([*_SHORT_NINES, 9.99])]
_SUSPECT_CODES = np.r_[_NEGATIVE_CODES, _POSITIVE_CODES, np.negative([*_SHORT_NINES, 9, 9.9, 9.99])]


@dataclass(frozen=True)
class SentinelConfig:
    """A distance is from the other values of the column, and is measured in their range."""

    min_fill_ratio: float = 1e6
    """Of a fill value to the column's magnitude. A doping level of 1e20 stands beside 1e19."""
    min_code_distance: float = 3.0
    """For a negative code, it is measured in the spacing of the lowest values instead."""
    min_magnitude_ratio: float = 10.0
    """Of a code to the other values, where a distance says little: among a few levels, or in new rows."""
    min_continuous_ratio: float = 1.2
    """The same, for a positive code among many distinct values."""
    min_tier_fraction: float = 0.1
    """Of the rows. A rarer highest level may be a code even after levels that grow."""
    min_repeat_count: int = 3
    min_spike_fraction: float = 0.05
    """Of the rows. A negative value in this many is suspect even near a column that has no other."""
    min_spike_distance: float = 0.1
    max_suspect_count: int = 3
    """Adjacent sentinels, such as -7 and -8, would mask each other, so this many are tested together."""


CONFIG = SentinelConfig()


class ValueRange(NamedTuple):
    minimum: float
    maximum: float

    @property
    def width(self) -> float:
        return self.maximum - self.minimum

    @property
    def magnitude(self) -> float:
        return max(abs(self.minimum), abs(self.maximum))

    def measure_distances(self, numbers: np.ndarray | float) -> np.ndarray:
        """Return how far each number lies outside the range. It is negative inside."""
        return np.asarray(np.maximum(self.minimum - numbers, numbers - self.maximum))


def match_codes(numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return a mask of the `numbers` that equal one of `codes` in float32, in which many files store them."""
    with np.errstate(over="ignore"):
        numbers, codes = np.asarray(numbers, np.float32), np.sort(codes.astype(np.float32))
    return np.asarray(codes.searchsorted(numbers, "right") > codes.searchsorted(numbers))


def list_sentinels(value_range: ValueRange) -> np.ndarray:
    """Return the codes that no measurement in a column with this range could be."""
    is_far = (value_range.measure_distances(_NEGATIVE_CODES) > value_range.width) | (value_range.minimum >= 0)
    is_huge = np.abs(_HUGE_CODES) > CONFIG.min_fill_ratio * (value_range.magnitude or np.inf)
    return np.r_[_NEGATIVE_CODES[is_far & (_NEGATIVE_CODES < 3 * value_range.minimum)], _HUGE_CODES[is_huge]]


def list_format_2_sentinels(value_range: ValueRange) -> np.ndarray:
    """Return the codes of older saved rules, which also take 999 or -99 for a missing value."""
    codes, distances = _FORMAT_2_CODES, value_range.measure_distances(_FORMAT_2_CODES)
    is_far = distances > np.where((codes > 0) & (codes < 100), 5, 1) * (value_range.width or np.inf)
    return codes[(distances > 0) & (is_far | (codes < 3 * min(value_range.minimum, 0)))]


def list_new_row_suspects(value_range: ValueRange) -> np.ndarray:
    """Return the codes of three digits or more that are too far above the training range to predict from."""
    limit = CONFIG.min_magnitude_ratio * (max(value_range.magnitude, value_range.width) or np.inf)
    return _POSITIVE_CODES[_POSITIVE_CODES > max(limit, 100)]


def remove_sentinels(values: np.ndarray) -> np.ndarray:
    """Return a column's sorted, distinct `values` without those that are certainly missing."""
    others = values[~match_codes(values, np.r_[_NEGATIVE_CODES, _HUGE_CODES])]
    return (
        values[~match_codes(values, list_sentinels(ValueRange(*others[[0, -1]])))] if len(others) else values
    )


def find_suspect(
    values: np.ndarray, counts: np.ndarray, row_count: int, has_few_levels: bool
) -> tuple[int, ValueRange] | None:
    """Return the index of a value that may be a sentinel, and the range of the others.

    `values` are the sorted extremes of a column, or all its values if it `has_few_levels`. `counts` of its
    `row_count` rows hold each.
    """
    is_code = match_codes(values, _SUSPECT_CODES)
    if has_few_levels and _are_tiers(values) and counts[-1] >= CONFIG.min_tier_fraction * row_count:
        is_code[-1] = False
    for order in (np.arange(len(values)), np.arange(len(values))[::-1]):
        for count in range(1, min(CONFIG.max_suspect_count, len(values) - 2) + 1):
            suspects, others = order[:count], values[np.sort(order[count:])]
            if all(
                (is_code[index] and _is_isolated_code(values[index], counts[index], others, has_few_levels))
                or (
                    not has_few_levels and _is_negative_spike(values[index], counts[index], row_count, others)
                )
                for index in suspects
            ):
                return int(suspects[0]), ValueRange(*others[[0, -1]])
    return None


def _are_tiers(levels: np.ndarray) -> bool:
    """Return whether the steps grow, as in 10, 20, 50 and 999. A code follows a scale such as 1 to 5."""
    return len(levels) > 3 and bool((np.diff(levels, 2) > 0).all())


def _is_isolated_code(value: float, count: int, others: np.ndarray, has_few_levels: bool) -> bool:
    rest = ValueRange(*others[[0, -1]])
    distance = float(rest.measure_distances(value))
    if value < -9.95:  # -9 and -9.9 are ordinary temperatures
        is_far_below_zero = value < CONFIG.min_magnitude_ratio * min(rest.minimum, 0)
        is_isolated = distance > CONFIG.min_code_distance * np.diff(others[:6]).mean()
        return distance > rest.width / 2 or bool(is_far_below_zero and is_isolated)
    are_prices = 2 * sum(f"{other:.15g}".endswith("9") for other in others) > len(others)
    # A code is chosen to be out of scale, unlike a purity of 99.9 above 92, or a level of -9 below 20.
    positive_ratio = CONFIG.min_magnitude_ratio if has_few_levels else CONFIG.min_continuous_ratio
    min_value = rest.magnitude * (positive_ratio if value > 0 else has_few_levels)
    # Measurements seldom repeat an extreme value, as 999 does among bearings of 0 to 360.
    is_spike = value > 100 and not has_few_levels and count >= CONFIG.min_repeat_count
    min_distance = rest.width * (1 if is_spike else CONFIG.min_code_distance)
    return distance > min_distance and abs(value) > min_value and not are_prices


def _is_negative_spike(value: float, count: int, row_count: int, others: np.ndarray) -> bool:
    """Measurements seldom repeat a negative value exactly, far below all others."""
    rest = ValueRange(*others[[0, -1]])
    is_only_negative = rest.minimum >= 0 and count >= CONFIG.min_spike_fraction * row_count
    min_distance = rest.width * (CONFIG.min_spike_distance if is_only_negative else 1)
    return value < min(0, rest.minimum - min_distance) and count >= CONFIG.min_repeat_count
