"""Infer the kind of a column from its profile. This is the only place where a kind is guessed.

Text becomes numbers or dates only if nearly all of it spells them, and the rest is then an error. Anything
else is categorical, which keeps every cell distinct.
"""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from elmx.preprocessing import cell_values, datetime_parsing, patterns
from elmx.preprocessing.cell_values import BOOLEAN_VALUES, DURATION_PATTERN, MISSING_TOKENS, NONE_TOKEN
from elmx.preprocessing.cells import CellConventions, ColumnCells
from elmx.preprocessing.column_profile import ColumnKind, ColumnProfile, NumberTails


@dataclass(frozen=True)
class TypeInferenceConfig:
    max_sampled_labels: int = 200
    """Bounds the number of labels that are matched one at a time."""
    max_invalid_fraction: float = 0.1
    """Of the distinct values. With more that fail to parse, the column holds labels."""
    max_level_count: int = 20
    min_label_rows: int = 3
    min_label_fraction: float = 0.05
    """Words among a few levels are levels too if they reach this and the last. Rarer ones are errors."""
    max_version_count: int = 100
    """With more distinct values, 3.1 and 3.10 are one measurement that was typed in two ways."""
    max_remark_count: int = 5
    """This many different words among numbers are remarks, however many rows hold them."""
    max_unit_count: int = 3
    """More suffixes after numbers are parts of labels, as in street addresses."""
    min_compact_dates: int = 5
    """One in 27 numbers of that size is a valid date such as 20240131, so five are no coincidence."""


CONFIG = TypeInferenceConfig()

_NO_CELLS = ColumnCells("", pd.Series(dtype=object), CellConventions())
"""Shared by the columns that hold only numbers, so that a wide table parses no text for each."""


def infer_kind(profile: ColumnProfile, numbers: "NumericInterpretation | None" = None) -> ColumnKind:
    """Return the kind of a column.

    A saved table has no types, so its `numbers` may have units, padding and decimal commas. Without them, as
    for the text that a caller gives an estimator, only plain literals are numbers.
    """
    if profile.declared_kind is not None:
        return profile.declared_kind
    sample = profile.values.iloc[:: 1 + len(profile.values) // CONFIG.max_sampled_labels].tolist()
    labels = [str(value).strip() for value in sample if not cell_values.is_missing_token(value)]
    if not labels:
        if numbers is not None and numbers.has_levels:
            return ColumnKind.CATEGORICAL
        return ColumnKind.NUMERIC if profile.numbers.row_count else ColumnKind.EMPTY
    if {label.lower() for label in labels} <= BOOLEAN_VALUES.keys():
        return ColumnKind.BOOLEAN
    if _are_dates(labels):
        return ColumnKind.DATETIME
    if all(re.fullmatch(DURATION_PATTERN, label) for label in labels):
        return ColumnKind.DURATION
    if len(profile.values) <= CONFIG.max_version_count and patterns.has_version_collision(
        {str(value).strip() for value in profile.values[profile.counts > 1]}
    ):
        return ColumnKind.CATEGORICAL
    is_numeric = _are_literals(labels) if numbers is None else numbers.is_plausible and not numbers.has_levels
    return ColumnKind.NUMERIC if is_numeric else ColumnKind.CATEGORICAL


def _are_dates(labels: list[str]) -> bool:
    matches = list(filter(datetime_parsing.matches_datetime_pattern, labels))
    if len(matches) < (1 - CONFIG.max_invalid_fraction) * len(labels):
        return False
    invalid_count = len(labels) - len(matches) + len(datetime_parsing.find_invalid_dates(matches))
    if all(re.fullmatch(DURATION_PATTERN, label) for label in labels):  # times of day, unless they pass 24 h
        return invalid_count == 0
    ambiguous_count = sum(map(datetime_parsing.has_ambiguous_form, labels))
    if 2 * ambiguous_count > len(labels):
        # Many times of day would include one such as 9:00 or 9:05, which no ratio looks like.
        has_many_dates = len(labels) > CONFIG.max_level_count and ":" not in labels[0]
        return invalid_count == 0 and (ambiguous_count < len(labels) or has_many_dates)
    return 2 * invalid_count <= len(labels)


def _are_literals(labels: list[str]) -> bool:
    invalid_count = sum(cell_values.parse_number(label) is None for label in labels)
    has_codes = any(re.fullmatch(patterns.DIGIT_CODE, label) for label in labels)
    return invalid_count <= CONFIG.max_invalid_fraction * len(labels) and not has_codes


class NumericInterpretation:
    """A column of a saved table, read as numbers with one unit. Its masks are over the distinct values."""

    def __init__(self, name: str, profile: ColumnProfile, decimal: str | None) -> None:
        self._profile, self._counts = profile, profile.counts
        self.cells = (
            ColumnCells(name, profile.values.astype(object), CellConventions(decimal))
            if len(profile.values)
            else _NO_CELLS
        )
        self._parsed = parsed = self.cells.quantities
        self._is_quantity = ~np.isnan(parsed.numbers) & ~parsed.is_censored
        self._is_present = self._is_quantity | parsed.is_censored | parsed.is_word
        self._row_count = self._count_rows(self._is_present) + profile.numbers.row_count
        self._distinct_count = int(self._is_present.sum()) + len(profile.numbers.values)

    def _count_rows(self, mask: np.ndarray) -> int:
        return int(self._counts[mask].sum())

    @cached_property
    def tails(self) -> NumberTails:
        """Of all the column's numbers, typed or written."""
        if not self._is_quantity.any():
            return self._profile.numbers
        return self._profile.numbers.add(
            self._parsed.numbers[self._is_quantity], self._counts[self._is_quantity]
        )

    @cached_property
    def _needs_unit(self) -> np.ndarray:
        """A bare zero is the same in every unit."""
        return self._is_quantity & ((self._parsed.numbers != 0) | (self._parsed.units != ""))

    @cached_property
    def unit(self) -> str:
        """The most frequent unit, which may be the empty string."""
        if not self._needs_unit.any():
            return ""
        units = ["", *self._parsed.units[self._needs_unit]]
        counts = pd.Series([self._profile.numbers.row_count, *self._counts[self._needs_unit]], units)
        return str(counts.groupby(level=0).sum().idxmax())

    @cached_property
    def _is_invalid(self) -> np.ndarray:
        return self._parsed.is_word | (self._needs_unit & (self._parsed.units != self.unit))

    @cached_property
    def _is_none(self) -> np.ndarray:
        return patterns.match_tokens(self.cells.text, [NONE_TOKEN])

    @property
    def censored_count(self) -> int:
        return self._count_rows(self._parsed.is_censored)

    @cached_property
    def is_plausible(self) -> bool:
        """Whether the column is mostly numbers, and its words are few enough to be errors or remarks."""
        parsed = self._parsed
        if (
            2 * self._count_rows(patterns.match_pattern(self.cells.text, patterns.LONG_DIGIT_CODE))
            > self._row_count
        ):
            return False
        is_label = parsed.is_word & ~parsed.is_clearly_numeric
        max_fraction = CONFIG.max_invalid_fraction
        has_many_labels = is_label.sum() > max(CONFIG.max_remark_count, max_fraction * self._distinct_count)
        if has_many_labels and self._count_rows(is_label) > max_fraction * self._row_count:
            return False

        # 1st, 2nd and 3rd are labels, and so are 12 Elm, 7 Oak and so on.
        unit_count = len(set(parsed.units[self._is_quantity]) - {""})
        has_unit_form = parsed.is_clearly_numeric & (unit_count <= CONFIG.max_unit_count)
        is_number = self._is_quantity & ((parsed.units == "") | (unit_count == 1) | has_unit_form)
        is_number |= parsed.is_word & parsed.is_clearly_numeric
        if not (number_count := self._count_rows(is_number) + self._profile.numbers.row_count):
            # "<=50K" and ">50K" are labels too.
            return self._count_rows(parsed.is_below_limit & (parsed.units == "")) == self._row_count > 0
        # One repeated word may outnumber the measurements, so distinct values are compared too.
        distinct_count = is_number.sum() + len(self._profile.numbers.values)
        return (
            2 * (number_count + self.censored_count) >= self._row_count
            or 2 * distinct_count > self._distinct_count
        )

    @cached_property
    def has_levels(self) -> bool:
        """Whether the column has a few recurring values that are not all quantities: 2, 4 and more."""
        min_label_count = max(CONFIG.min_label_rows, CONFIG.min_label_fraction * self._row_count)
        return (
            self._row_count > 0
            and self._distinct_count <= CONFIG.max_level_count
            and (2 * self._distinct_count <= self._row_count or not (self.tails.values % 1).any())
            and self._count_rows(self._is_invalid | self._is_none) >= min_label_count
        )

    @property
    def has_compact_dates(self) -> bool:
        """Whether the numbers are dates such as 20240131."""
        values = [f"{value:.15g}" for value in self.tails.values]
        return len(values) >= CONFIG.min_compact_dates and all(
            re.fullmatch(patterns.COMPACT_DATE, value) for value in values
        )

    def describe_invalid_cells(self, allows_none: bool = True) -> str | None:
        """Return a message on the cells that are not numbers in the column's unit, if there are any."""
        is_word = self._parsed.is_word | (self._is_none & (not allows_none))
        if not (mask := is_word | self._is_invalid).any():
            return None
        if self._parsed.decimal_error:
            return self._parsed.decimal_error
        expected = f"in {self.unit!r}" if self.unit else "a plain number"
        problem = "is not a number" if is_word[mask.argmax()] else f"is not {expected}, as most cells are"
        count = self._count_rows(mask)
        total = f" The column has {count:,} such cells." if count > 1 else ""
        return f"{self.cells.describe_first(mask)} {problem}.{total}"


def find_literal_tokens(profile: ColumnProfile) -> tuple[str, ...]:
    """Return the missing-value tokens that are categories here: Na for sodium, or NA among other codes."""
    labels = [str(value).strip() for value in profile.values.iloc[:1000].tolist()]
    others = [label for label in labels if label.lower() not in MISSING_TOKENS]

    def is_literal(label: str) -> bool:
        code_pattern = {"NA": "[A-Z]{2,5}", "NAN": "[A-Z]{3}", "na": "[a-z]{2}"}.get(label)
        if code_pattern is None:
            return label.isalpha() and label.istitle()
        return 2 * sum(bool(re.fullmatch(code_pattern, other)) for other in others) > len(others)

    return tuple(sorted({label.lower() for label in set(labels) - set(others) if is_literal(label)}))
