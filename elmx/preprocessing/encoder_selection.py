"""Select each column's encoder from the `TableProfile` of the training rows.

`type_inference` gives the kind of each column. `is_incremental` means that more batches will follow, as in
`partial_fit`, so an encoder must allow for categories and dates that the first batch lacks.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from elmx.preprocessing import datetime_parsing
from elmx.preprocessing.categorical_encoding import CategoricalEncoder, Category, CategoryVocabulary
from elmx.preprocessing.cell_values import (
    ColumnLabels,
    format_column_label,
    is_blank,
    is_missing_token,
    parse_number,
)
from elmx.preprocessing.datetime_encoding import CYCLIC_FEATURES, DatetimeEncoder, select_datetime_features
from elmx.preprocessing.datetime_parsing import SECONDS_PER_DAY
from elmx.preprocessing.table_encoder import (
    ColumnEncoder,
    EmptyColumnEncoder,
    NumericEncoder,
    make_infinity_error,
)
from elmx.preprocessing.table_profile import NonNumericColumn, TableProfile


@dataclass(frozen=True)
class EncoderSelectionConfig:
    max_indicators: int = 100
    """On simulated tables, indicators for 90 categories of 30 rows each cost 0.001 of R² against target
    encoding, and gained 0.25 where the category interacted with another input."""
    min_rows_per_indicator: int = 20
    """Beyond `base_indicators`, each indicator needs this many rows to estimate its effect."""
    base_indicators: int = 24
    """This many indicators are cheap enough to need only two rows each, and a third of them need none."""
    max_singleton_categories: int = 2000
    """Beyond this many categories, a new one must recur within its batch. An identifier column would
    otherwise make the model, and the cost of each batch, grow with every row."""


ENCODER_SELECTION_CONFIG = EncoderSelectionConfig()


def select_encoders(
    profile: TableProfile,
    names: ColumnLabels,
    is_incremental: bool,
    column_indices: Iterable[int] | None = None,
) -> tuple[ColumnEncoder, ...]:
    """Return the encoder of each column in `column_indices`, or of every column."""
    medians = profile.compute_medians().tolist()

    def select_encoder(index: int) -> ColumnEncoder:
        column_label = format_column_label(names, index)
        if (column := profile.non_numeric.get(index)) is not None:
            from elmx.preprocessing.type_inference import ColumnKind, infer_kind

            kind = infer_kind(column.profile)
            if kind is ColumnKind.CATEGORICAL and column.profile.value_counts:
                return _make_categorical_encoder(column.profile.value_counts, is_incremental)
            if kind is ColumnKind.DATETIME and column.date_ranges:
                return _make_datetime_encoder(column, profile.row_count, is_incremental)
            _reject_invalid_values(column_label, column.profile.value_counts, kind is ColumnKind.DATETIME)
        if np.isinf(medians[index]):
            raise make_infinity_error(column_label)
        return EmptyColumnEncoder() if np.isnan(medians[index]) else NumericEncoder(medians[index])

    return tuple(map(select_encoder, range(len(medians)) if column_indices is None else column_indices))


def needs_missing_indicator(profile: TableProfile, index: int, encoder: ColumnEncoder) -> bool:
    """Return whether column `index` has both missing and present values, so missingness may be predictive."""
    if isinstance(encoder, EmptyColumnEncoder) or encoder == NumericEncoder(None):
        return False
    values = column.profile.values.tolist() if (column := profile.non_numeric.get(index)) else []
    is_missing = is_blank if isinstance(encoder, CategoricalEncoder) else is_missing_token
    return bool(profile.has_missing[index]) or any(map(is_missing, values))


def extend_encoder(encoder: ColumnEncoder, column: NonNumericColumn | None) -> ColumnEncoder:
    """Return `encoder` with the new categories or the later dates of a further batch."""
    config = ENCODER_SELECTION_CONFIG
    if column is None:
        return encoder
    if isinstance(encoder, DatetimeEncoder) and (date_ranges := column.date_ranges):
        date_range = date_ranges.get(bool(encoder.day_first)) or next(iter(date_ranges.values()))
        return encoder._replace(latest=max(encoder.latest, date_range.latest))
    if not isinstance(encoder, CategoricalEncoder):
        return encoder
    min_count = 1 if len(encoder.vocabulary) < config.max_singleton_categories else 2
    vocabulary = encoder.vocabulary.add_categories(column.profile.value_counts, min_count)
    indicator_count = encoder.indicator_count
    if encoder.target_encoding is None and indicator_count == len(encoder.vocabulary):
        indicator_count = max(indicator_count, min(len(vocabulary), config.max_indicators))
    return replace(encoder, vocabulary=vocabulary, indicator_count=indicator_count)


def _make_categorical_encoder(value_counts: Counter[Category], is_incremental: bool) -> CategoricalEncoder:
    config = ENCODER_SELECTION_CONFIG
    vocabulary, row_count = CategoryVocabulary.from_counts(value_counts), value_counts.total()
    base_limit = min(config.base_indicators, max(row_count // 2, config.base_indicators // 3))
    if len(vocabulary) > np.clip(
        row_count // config.min_rows_per_indicator, base_limit, config.max_indicators
    ):
        if not is_incremental:
            # The mean of a one-row category would expose that row's target in the saved model.
            vocabulary = CategoryVocabulary.from_counts(value_counts, min_count=2)
        return CategoricalEncoder(vocabulary, indicator_count=0)
    indicator_count = 1 if len(vocabulary) == 2 and not is_incremental else len(vocabulary)
    return CategoricalEncoder(vocabulary, indicator_count, default_index=0)


def _make_datetime_encoder(column: NonNumericColumn, row_count: int, is_incremental: bool) -> DatetimeEncoder:
    assert column.date_ranges
    date_ranges, values = column.date_ranges, column.profile.values.tolist()
    is_dotted = datetime_parsing.has_dot_separator(
        next(filter(datetime_parsing.has_year_last, values[:10]), "")
    )

    def rank_order(day_first: bool) -> tuple[bool, float, bool]:
        """If no day exceeds 12, prefer monthly dates, then the shorter range, then the separator's custom."""
        return not date_ranges[day_first].is_monthly, date_ranges[day_first].duration, day_first != is_dotted

    day_first = min(date_ranges, key=rank_order)
    date_range = date_ranges[day_first]
    features = (
        (*CYCLIC_FEATURES, "trend") if is_incremental else select_datetime_features(date_range, row_count)
    )
    return DatetimeEncoder(
        features,
        date_range.earliest,
        date_range.latest,
        fill_value=date_range.earliest + date_range.duration // (2 * SECONDS_PER_DAY) * SECONDS_PER_DAY,
        day_first=day_first if any(map(datetime_parsing.has_year_last, values)) else None,
        time_zone=column.time_zone,
    )


def _reject_invalid_values(column_label: str, values: Iterable[Category], holds_dates: bool) -> None:
    """Raise for numbers or dates with a few invalid values. As categories they would lose their order."""
    present = [value for value in values if not is_missing_token(value)]
    if holds_dates and present:
        invalid = datetime_parsing.find_invalid_dates(present) or present
        problem = f"dates, but {invalid[0]!r} is not a date in the format of the others"
    elif invalid := [value for value in present if parse_number(value) is None]:
        problem = f"numbers, but {invalid[0]!r} is not numeric"
    else:
        return
    raise ValueError(
        f"Column {column_label} of X holds {problem}. "
        'Correct or empty such cells, or give it the dtype "category".'
    )
