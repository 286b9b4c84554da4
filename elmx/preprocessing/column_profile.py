"""What one column holds: the mergeable counts from which its type is inferred.

A profile keeps the distinct values of text, and the extremes of numbers. Each distinct value is parsed once,
after the last batch, so neither the order of the rows nor the batches affect the inferred type.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

import numpy as np
import pandas as pd

from elmx.preprocessing import cell_values, datetime_parsing
from elmx.preprocessing.categorical_encoding import Category, convert_to_category


class ColumnKind(Enum):
    NUMERIC = auto()
    BOOLEAN = auto()
    DURATION = auto()
    DATETIME = auto()
    CATEGORICAL = auto()
    EMPTY = auto()


@dataclass(frozen=True)
class ColumnProfileConfig:
    max_distinct_values: int = 100_000
    """Bounds the memory of a text column. The least frequent values are dropped."""
    tail_size: int = 10
    """The distinct numbers kept at each end of a column. With fewer than twice this, they are its levels."""


CONFIG = ColumnProfileConfig()

_NO_VALUES = pd.Series(dtype=object)  # shared, as a Series costs more to create than a batch to profile
_KIND_BY_INFERRED_DTYPE = {
    **dict.fromkeys(["floating", "integer", "mixed-integer-float", "decimal"], ColumnKind.NUMERIC),
    **dict.fromkeys(["date", "datetime", "time"], ColumnKind.DATETIME),
    **dict.fromkeys(["timedelta", "timedelta64"], ColumnKind.DURATION),
    "boolean": ColumnKind.BOOLEAN,
    "categorical": ColumnKind.CATEGORICAL,
}


def get_declared_kind(column: pd.Series) -> ColumnKind | None:
    """Return the kind that the dtype, or the type of the objects, declares. Text declares none."""
    if column.dtype.kind in "iuf":
        return ColumnKind.NUMERIC
    if datetime_parsing.has_datetime_dtype(column):
        return ColumnKind.DATETIME
    return _KIND_BY_INFERRED_DTYPE.get(pd.api.types.infer_dtype(column))


@dataclass(frozen=True, eq=False)
class NumberTails:
    """The smallest and the largest distinct numbers, sorted, with the row count of each."""

    size: int = CONFIG.tail_size
    """At each end."""
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    counts: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    row_count: int = 0
    """Of all the numbers, kept or not."""

    def add(self, numbers: np.ndarray, counts: np.ndarray | None = None) -> "NumberTails":
        """Return the tails with the finite ones of `numbers`, each in `counts` rows or in one."""
        is_kept = np.isfinite(numbers)
        row_count = self.row_count + int(
            np.count_nonzero(is_kept) if counts is None else counts[is_kept].sum()
        )
        # The tails of the first rows exclude most of the others from the sort.
        head = slice(max(100 * self.size, math.isqrt(20 * self.size * len(numbers))))
        first = np.unique(numbers[head][is_kept[head]])
        if len(first) > 2 * self.size:
            is_kept &= (numbers <= first[self.size - 1]) | (numbers >= first[-self.size])
        kept = numbers[is_kept]
        added_counts = np.ones(len(kept)) if counts is None else counts[is_kept]
        values, codes = np.unique(np.concatenate([self.values, kept]), return_inverse=True)
        totals = np.bincount(codes, np.concatenate([self.counts, added_counts]))
        ends = np.r_[: self.size, -self.size : 0] if len(values) > 2 * self.size else slice(None)
        return NumberTails(self.size, values[ends], totals[ends].astype(np.int64), row_count)

    def merge(self, other: "NumberTails") -> "NumberTails":
        merged = self.add(other.values, other.counts)
        return NumberTails(self.size, merged.values, merged.counts, self.row_count + other.row_count)


@dataclass(frozen=True, eq=False)
class ColumnProfile:
    """A reader may give numbers in one batch of a column and text in another, so a profile can have both."""

    declared_kind: ColumnKind | None = None
    """Any but `NUMERIC`, which a later batch of text could overrule."""
    numbers: NumberTails = field(default_factory=NumberTails)
    values: pd.Series = field(default_factory=lambda: _NO_VALUES)
    """The distinct cells other than numbers and typed times, indexed by the first row that holds each."""
    counts: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """The row count of each of `values`."""

    @classmethod
    def from_column(cls, column: pd.Series, tail_size: int = CONFIG.tail_size) -> "ColumnProfile":
        kind, tails = get_declared_kind(column), NumberTails(tail_size)
        if kind is ColumnKind.NUMERIC:
            return cls(None, tails.add(cell_values.convert_to_floats(column)))
        if kind is ColumnKind.DURATION or datetime_parsing.has_datetime_dtype(column):
            return cls(kind if column.count() else None, tails)
        return cls(kind, tails, *_count_distinct(column, np.ones(len(column))))

    def merge(self, other: "ColumnProfile") -> "ColumnProfile":
        values, counts = (other.values, other.counts) if self.values.empty else (self.values, self.counts)
        if len(self.values) and len(other.values):
            both = pd.concat([self.values, other.values])
            values, counts = _count_distinct(both, np.r_[self.counts, other.counts])
        kind = self.declared_kind or other.declared_kind
        return ColumnProfile(kind, self.numbers.merge(other.numbers), values, counts)

    @cached_property
    def value_counts(self) -> Counter[Category]:
        """The row count of each of `values` that is not blank."""
        value_counts = Counter[Category]()
        for value, count in zip(self.values.tolist(), self.counts.tolist(), strict=True):
            if not cell_values.is_blank(value):
                value_counts[convert_to_category(value)] += count
        return value_counts


def _count_distinct(column: pd.Series, row_counts: np.ndarray) -> tuple[pd.Series, np.ndarray]:
    """Return the first cell with each value, and the sum of `row_counts` over the cells with that value."""
    codes = cell_values.factorize_column(column)[0]
    # Codes are numbered in order of appearance, so a first cell raises the running maximum.
    first_indices = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
    counts = np.bincount(codes + 1, row_counts)[1:].astype(np.int64)
    kept = np.sort(np.argsort(-counts, kind="stable")[: CONFIG.max_distinct_values])
    return column.iloc[first_indices[kept]], counts[kept]
