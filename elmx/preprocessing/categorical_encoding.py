"""Encode a categorical column: `CategoryVocabulary` matches cells to categories, and `CategoricalEncoder`
turns each category into one-hot indicators, a target encoding, or both.

Whitespace and Unicode composition never distinguish categories. Letter case and compatibility forms, such as
full-width letters, do so only if both spellings are frequent in the training rows, as with grades a and A.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from elmx.data.cell_status import CellStatus
from elmx.preprocessing.cell_values import (
    Series,
    expand_to_cells,
    factorize_column,
    is_blank,
    parse_number,
)
from elmx.preprocessing.target_encoding import TargetEncoding

type Category = str | int | float | bool

MISSING_INDEX, UNSEEN_INDEX = -1, -2
_MAX_NOVEL_FRACTION = 0.01
_ZERO_PADDED_CODE = re.compile(r"0\d+")


@dataclass(frozen=True)
class CategoryMatchingConfig:
    """A case variant is a category of its own, and not a typing error, if it reaches both limits."""

    min_variant_rows: int = 5
    """Keeps a few typing errors in a small table from becoming a category."""
    min_variant_fraction: float = 0.2
    """Of the rows with any variant of the word. It does the same in a large table."""


CATEGORY_MATCHING_CONFIG = CategoryMatchingConfig()


@dataclass(frozen=True)
class CategoryVocabulary:
    """The categories of one column."""

    values: tuple[Category, ...]
    """Each category, in its most frequent spelling and its original type."""
    variants: tuple[str, ...] = ()
    """Other spellings in the training rows, for export formats that can only compare text exactly."""

    @classmethod
    def from_counts(cls, value_counts: Mapping[Category, int], min_count: int = 1) -> "CategoryVocabulary":
        """Return the categories with at least `min_count` rows, most frequent first."""
        config = CATEGORY_MATCHING_CONFIG
        ranked_values = sorted(value_counts, key=lambda value: (-value_counts[value], str(value)))
        value_by_spelling: dict[str, Category] = {}
        spellings_by_word: dict[str, Counter[str]] = defaultdict(Counter)
        for value in ranked_values:
            spelling = _normalize_spelling(value)
            value_by_spelling.setdefault(spelling, value)
            spellings_by_word[_fold_case(spelling)][spelling] += value_counts[value]
        counts: dict[str, int] = {}
        for spellings in spellings_by_word.values():
            (main_spelling, _), *others = spellings.most_common()
            threshold = max(config.min_variant_rows, config.min_variant_fraction * spellings.total())
            separate = {spelling: count for spelling, count in others if count >= threshold}
            if spellings.total() >= min_count:
                counts |= {main_spelling: spellings.total() - sum(separate.values()), **separate}
        ranked_spellings = sorted(counts, key=lambda spelling: (-counts[spelling], spelling))
        values = tuple(value_by_spelling[spelling] for spelling in ranked_spellings)
        return cls(values).add_variants(ranked_values)

    def add_variants(self, values: Iterable[Category]) -> "CategoryVocabulary":
        """Return a vocabulary that also lists those of `values` that are new spellings of a category."""
        known = {*self.values, *self.variants}
        new_variants = tuple(
            value
            for value in values
            if isinstance(value, str) and value not in known and self.find_index(value) >= 0
        )
        return CategoryVocabulary(self.values, self.variants + new_variants) if new_variants else self

    def add_categories(self, value_counts: Mapping[Category, int], min_count: int) -> "CategoryVocabulary":
        """Return these categories, followed by the new ones in `value_counts` that have `min_count` rows."""
        unseen_counts = {
            value: count for value, count in value_counts.items() if self.find_index(value) == UNSEEN_INDEX
        }
        new_values = CategoryVocabulary.from_counts(unseen_counts, min_count).values
        vocabulary = CategoryVocabulary(self.values + new_values, self.variants) if new_values else self
        return vocabulary.add_variants(value_counts)

    def __len__(self) -> int:
        return len(self.values)

    def find_index(self, value: Any) -> int:
        """Return the index of the category that `value` matches, or `MISSING_INDEX` or `UNSEEN_INDEX`."""
        if is_blank(value):
            return MISSING_INDEX
        spelling = _normalize_spelling(value)
        index = self._index_by_spelling.get(spelling)
        if index is None:
            index = self._index_by_word.get(_fold_case(spelling))
        # One reader keeps 007 or 1.10 as text, and another converts it to a number.
        if index is None and not _ZERO_PADDED_CODE.fullmatch(spelling):
            index = self._index_by_number.get(parse_number(value))
        return UNSEEN_INDEX if index is None else index

    def find_indices(self, column: Series) -> np.ndarray:
        """Return `find_index` of each cell."""
        codes, values = factorize_column(column)
        return expand_to_cells(codes, map(self.find_index, values), MISSING_INDEX)

    def count_rows(self, value_counts: Mapping[Category, int]) -> np.ndarray:
        """Return the row count of each category, given that of each value."""
        counts = np.zeros(len(self), np.int64)
        for value, count in value_counts.items():
            if (index := self.find_index(value)) >= 0:
                counts[index] += count
        return counts

    @cached_property
    def _index_by_spelling(self) -> dict[str, int]:
        return _map_to_first_index(map(_normalize_spelling, self.values))

    @cached_property
    def _index_by_word(self) -> dict[str, int]:
        return _map_to_first_index(_fold_case(_normalize_spelling(value)) for value in self.values)

    @cached_property
    def _index_by_number(self) -> dict[float | None, int]:
        indices = _map_to_first_index(map(parse_number, self.values))
        return {
            number: index for number, index in indices.items() if number is not None and np.isfinite(number)
        }


def convert_to_category(value: Any) -> Category:
    """Return `value` as a type that a model file can store. Any other, such as an interval, becomes text."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    is_serializable = isinstance(value, str | int | float) and value not in (np.inf, -np.inf)
    return value if is_serializable else str(value)


def _map_to_first_index(keys: Iterable[Any]) -> dict[Any, int]:
    return {key: index for index, key in reversed(list(enumerate(keys)))}


def _normalize_spelling(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():  # one NaN turns an integer column into floats
        value = int(value)
    return " ".join(unicodedata.normalize("NFC", str(value)).split())


def _fold_case(spelling: str) -> str:
    return unicodedata.normalize("NFKC", spelling).casefold()


@dataclass(frozen=True, eq=False)
class CategoricalEncoder:
    """Gives an indicator for each of the first categories, followed by the target encoding if there is one.

    A missing or unseen value gets the indicators of the default category, and the global target mean. All
    zeros, or an average of categories, would be unlike every training row: on simulated tables that gave R²
    down to −70.
    """

    vocabulary: CategoryVocabulary
    indicator_count: int
    """The number of categories that have an indicator. One is enough for two categories."""
    default_index: int | None = None
    target_encoding: TargetEncoding | None = None

    @classmethod
    def from_categories(cls, values: Iterable[Category]) -> "CategoricalEncoder":
        """Return the encoder of a format-1 file: an indicator for each value, and zeros for anything else."""
        vocabulary = CategoryVocabulary(tuple(values))
        return cls(vocabulary, len(vocabulary))

    @property
    def needs_target_encoding(self) -> bool:
        """Whether the indicators alone would give several categories the same features."""
        if self.target_encoding is not None or not self.indicator_count:
            return True
        # The second of two categories needs no indicator, but a third from a later batch does.
        return len(self.vocabulary) > max(2, self.indicator_count)

    @property
    def feature_suffixes(self) -> tuple[str, ...]:
        mean_count = 0 if self.target_encoding is None else self.target_encoding.feature_count
        indicators = [f"={value}" for value in self.vocabulary.values[: self.indicator_count]]
        return (*indicators, *(f" (target mean {number})" for number in range(1, mean_count + 1)))

    @cached_property
    def lookup_table(self) -> np.ndarray:
        """The features of each category, and in the last row those of a cell with no category."""
        indicators = np.eye(len(self.vocabulary) + 1, self.indicator_count)
        if self.default_index is not None:
            indicators[-1] = indicators[self.default_index]
        if self.target_encoding is None:
            return indicators
        return np.hstack([indicators, self.target_encoding.pool_singletons().compute_means()])

    @property
    def unseen_status(self) -> CellStatus:
        """A target encoding knows whether training had cells with no category, as an identifier has."""
        if self.indicator_count or self.target_encoding is None:
            return CellStatus.UNSEEN_INDICATOR
        weights = self.target_encoding.pool_singletons().sums[:, 0]
        return CellStatus.NOVEL if weights[-1] < _MAX_NOVEL_FRACTION * weights.sum() else CellStatus.IMPUTED

    def find_lookup_indices(self, column: Series) -> np.ndarray:
        """Return each cell's row in `lookup_table`."""
        indices = self.vocabulary.find_indices(column)
        return np.where(indices < 0, len(self.vocabulary), indices)

    def encode(self, column: Series) -> tuple[np.ndarray, np.ndarray]:
        indices = self.vocabulary.find_indices(column)
        return self.lookup_table[np.where(indices < 0, -1, indices)], indices == MISSING_INDEX

    def drop_singletons(self) -> "CategoricalEncoder":
        """Return an equivalent encoder without the one-row categories that `partial_fit` keeps in memory."""
        encoding = self.target_encoding
        if encoding is None or (encoding.category_counts > 1).all():
            return self
        has_indicator = np.arange(len(self.vocabulary)) < self.indicator_count
        indices = np.flatnonzero((encoding.category_counts > 1) | has_indicator)
        vocabulary = CategoryVocabulary(tuple(self.vocabulary.values[index] for index in indices))
        return replace(
            self,
            vocabulary=vocabulary.add_variants(self.vocabulary.variants),
            target_encoding=encoding.pool_singletons().select_categories(indices),
        )

    def to_json(self) -> dict[str, Any]:
        encoder = self.drop_singletons()
        return {
            "kind": "categories",
            "values": list(encoder.vocabulary.values),
            "variants": list(encoder.vocabulary.variants),
            "indicators": encoder.indicator_count,
            "usual": encoder.default_index,
            "means": None if encoder.target_encoding is None else encoder.target_encoding.to_json(),
        }

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "CategoricalEncoder":
        vocabulary = CategoryVocabulary(tuple(document["values"]), tuple(document["variants"]))
        encoding = None if document["means"] is None else TargetEncoding.from_json(document["means"])
        indicator_count, default_index = document["indicators"], document["usual"]
        if max(indicator_count, default_index or 0) > len(vocabulary):
            raise ValueError(
                f"'indicators' and 'usual' must not exceed the {len(vocabulary)} categories; "
                f"got {indicator_count} and {default_index}"
            )
        if encoding is not None and len(encoding.sums) != len(vocabulary) + 1:
            raise ValueError(f"'sums' must have {len(vocabulary) + 1} rows; got {len(encoding.sums)}")
        return cls(vocabulary, indicator_count, default_index, encoding)
