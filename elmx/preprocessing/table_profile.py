"""Profile the rows of one fit in one pass: the statistics from which each column's encoder is built.

Each batch gives a `TableProfile`, and profiles merge. Medians come from a bounded sample, which is processed
in NumPy on the host.
"""

import contextlib
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from elmx.backends import Array, Backend, gather_rows, to_host
from elmx.data.batch import Batch
from elmx.data.dataset import Dataset, select_chunk_indices
from elmx.data.weighted_statistics import compute_median_bounds
from elmx.preprocessing import cell_values, datetime_parsing
from elmx.preprocessing.cell_values import ColumnLabels, Series
from elmx.preprocessing.datetime_encoding import DatetimeRange
from elmx.preprocessing.table_encoder import is_all_finite

if TYPE_CHECKING:  # it imports pandas, which arrays of numbers do not need
    from elmx.preprocessing.column_profile import ColumnProfile

_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class TableProfileConfig:
    max_sample_rows: int = 4096
    """The median of this many rows is within about 0.02 standard deviations of the exact one."""
    max_sample_values: int = 4_000_000
    """Bounds the sample of a wide table to 32 MB."""
    min_sample_rows: int = 64
    """Keeps the median of a very wide table usable."""
    scan_block_values: int = 2**20
    """Bounds the block that is copied to the host to find missing values."""


TABLE_PROFILE_CONFIG = TableProfileConfig()


@dataclass
class NonNumericColumn:
    """A column of text, categories or dates."""

    profile: "ColumnProfile"
    date_ranges: dict[bool, DatetimeRange] | None = None
    """The range for each value of `day_first` under which all values parse. None until a value is seen."""
    time_zone: str | None = None

    def merge(self, other: "NonNumericColumn") -> "NonNumericColumn":
        date_ranges = other.date_ranges if self.date_ranges is None else self.date_ranges
        if self.date_ranges is not None and other.date_ranges is not None:
            date_ranges = {
                day_first: date_range.merge(other.date_ranges[day_first])
                for day_first, date_range in self.date_ranges.items()
                if day_first in other.date_ranges
            }
        return NonNumericColumn(
            self.profile.merge(other.profile), date_ranges, self.time_zone or other.time_zone
        )


@dataclass
class TableProfile:
    """Statistics of the rows that have a positive weight."""

    row_count: int
    has_missing: np.ndarray
    """Whether each column has a missing value, shape (n_columns,)."""
    fallback_values: np.ndarray
    """Any one number of each column, or NaN. It replaces the median if the sample holds no number."""
    sample: np.ndarray
    """Shape (n_sampled, n_columns), with NaN for missing and non-numeric cells."""
    sample_weights: np.ndarray
    non_numeric: dict[int, NonNumericColumn]
    """By column index."""
    classes: set[Any]

    def merge(self, other: "TableProfile") -> "TableProfile":
        non_numeric = self.non_numeric | other.non_numeric
        for index in self.non_numeric.keys() & other.non_numeric.keys():
            non_numeric[index] = self.non_numeric[index].merge(other.non_numeric[index])
        return TableProfile(
            self.row_count + other.row_count,
            self.has_missing | other.has_missing,
            np.fmin(self.fallback_values, other.fallback_values),
            np.concatenate([self.sample, other.sample]),
            np.concatenate([self.sample_weights, other.sample_weights]),
            non_numeric,
            self.classes | other.classes,
        )

    def compute_medians(self) -> np.ndarray:
        """Return the weighted median of each column's numbers, or NaN if it has none."""
        if not len(self.sample):
            return self.fallback_values
        medians = (compute_median_bounds(self.sample, self.sample_weights) / 2).sum(axis=0)
        return np.where(np.isnan(medians), self.fallback_values, medians)


def profile_table(backend: Backend, source: Dataset, is_classification: bool) -> TableProfile:
    """Return the profile of all the rows of `source`."""
    config = TABLE_PROFILE_CONFIG
    affordable_rows = max(config.min_sample_rows, config.max_sample_values // source.feature_count)
    sample_indices = choose_sample_indices(source.row_count, min(config.max_sample_rows, affordable_rows))
    map_function = partial(_profile_batch, sample_indices, source.names.inputs, is_classification)
    return source.reduce(backend, map_function, TableProfile.merge)


@lru_cache(16)
def choose_sample_indices(row_count: int, sample_size: int) -> np.ndarray:
    """Return about `sample_size` sorted row indices. A low-discrepancy sequence aliases with no period."""
    if row_count <= sample_size:
        return np.arange(row_count)
    return np.unique((np.arange(sample_size) * _GOLDEN_RATIO % 1 * row_count).astype(np.intp))


def _profile_batch(
    sample_indices: np.ndarray, names: ColumnLabels, is_classification: bool, _: Backend, batch: Batch
) -> TableProfile:
    indices, X = select_chunk_indices(sample_indices, batch), cell_values.convert_numeric_frame(batch.X)
    weights = None if batch.weights is None else to_host(batch.weights)
    row_mask = None if weights is None or weights.all() else weights > 0
    if row_mask is not None:
        indices = indices[row_mask[indices]]
    if cell_values.is_dataframe(X):
        X, has_missing, non_numeric = _profile_frame(X, names, row_mask)
        fallback_values = _scan_array(X, row_mask)[1]
        classes = _find_classes(batch.Y) if is_classification else set()
    else:
        has_missing, fallback_values = _scan_array(X, row_mask)
        non_numeric, classes = {}, set()
    return TableProfile(
        batch.row_count if row_mask is None else int(row_mask.sum()),
        has_missing,
        fallback_values,
        np.asarray(gather_rows(X, indices), np.float64),
        np.ones(len(indices)) if weights is None else weights[indices],
        non_numeric,
        classes,
    )


def _profile_frame(
    frame: Any, names: ColumnLabels, row_mask: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, dict[int, NonNumericColumn]]:
    """Return the frame's numbers (NaN in other columns), `has_missing` and `non_numeric`."""
    from elmx.preprocessing.column_profile import ColumnKind, ColumnProfile, get_declared_kind

    numbers, has_missing = np.full(frame.shape, np.nan, order="F"), np.zeros(frame.shape[1], bool)
    selection, non_numeric = slice(None) if row_mask is None else row_mask, {}
    for index, column in enumerate(cell_values.split_columns(frame.iloc[selection], names)):
        has_missing[index], kind = column.hasnans, get_declared_kind(column)
        if kind in (ColumnKind.NUMERIC, ColumnKind.BOOLEAN, ColumnKind.DURATION):
            numbers[selection, index] = cell_values.convert_to_floats(column)
            continue
        profile = ColumnProfile.from_column(column)
        non_numeric[index] = _find_date_ranges(column, profile)
        if kind is None:
            with contextlib.suppress(ValueError):  # the column is then not numeric
                numbers[selection, index] = cell_values.convert_to_floats(column)
    return numbers, has_missing, non_numeric


def _find_date_ranges(column: Series, profile: "ColumnProfile") -> NonNumericColumn:
    if datetime_parsing.has_datetime_dtype(column):
        timestamps = datetime_parsing.convert_to_timestamps(column.dropna(), False, None)
        date_ranges = {False: DatetimeRange.from_timestamps(timestamps)} if len(timestamps) else None
        return NonNumericColumn(profile, date_ranges, datetime_parsing.get_time_zone(column))
    if column.dtype == "category":
        return NonNumericColumn(profile, {})
    values = [
        value for value in cell_values.factorize_column(column)[1] if not cell_values.is_missing_token(value)
    ]
    by_order = datetime_parsing.parse_dates_by_order(values)
    date_ranges = {day_first: DatetimeRange.from_timestamps(each) for day_first, each in by_order.items()}
    return NonNumericColumn(profile, date_ranges if values else None)


def _scan_array(X: Array, row_mask: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return `has_missing` and `fallback_values` over the rows in `row_mask`."""
    row_count, column_count = X.shape
    has_missing, fallback_values = np.zeros(column_count, bool), np.full(column_count, np.nan)
    is_finite, block_size = is_all_finite(X), max(1, TABLE_PROFILE_CONFIG.scan_block_values // column_count)
    for start in range(0, row_count, block_size):
        block = gather_rows(X, slice(start, start + block_size))
        block = block if row_mask is None else block[row_mask[start : start + block_size]]
        if len(block) and is_finite:
            return has_missing, block[0].astype(np.float64)
        has_missing |= np.isnan(block).any(axis=0)
        block_minima = np.fmin.reduce(block, axis=0, initial=np.nan, dtype=np.float64)
        fallback_values = np.fmin(fallback_values, block_minima)
    return has_missing, fallback_values


def _find_classes(Y: np.ndarray) -> set[Any]:
    import pandas as pd

    return set(pd.Series(Y[:, 0]).dropna().unique().tolist())
