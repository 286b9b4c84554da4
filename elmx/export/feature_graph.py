"""Trace the step from a row's raw inputs to the features that a model sees."""

import numpy as np

from elmx.backends.formulas import Symbol
from elmx.estimators.columns import ColumnInfo
from elmx.export.operations import EXPORT_OPS
from elmx.io.tables.schema import TableSchema
from elmx.preprocessing import CategoricalEncoder, DatetimeEncoder, NumericEncoder, TableEncoder
from elmx.preprocessing.column_types import CategoricalColumn, NumericColumn

_FLOAT32_ROUNDING = 2.0**-24


def list_missing_values(
    schema: TableSchema | None, input_count: int
) -> tuple[list[np.ndarray], list[list[str]]]:
    """Return the numbers and the text that stand for a missing value in each input of a schema."""
    if schema is None:
        return [np.empty(0)] * input_count, [[]] * input_count
    conventions = schema.conventions
    return (
        [
            each.list_missing_codes(conventions) if isinstance(each, NumericColumn) else np.empty(0)
            for each in schema.inputs
        ],
        [
            each.list_missing_tokens(conventions) if isinstance(each, CategoricalColumn) else []
            for each in schema.inputs
        ],
    )


def trace_missing_codes(numbers: Symbol, codes_by_column: list[np.ndarray]) -> Symbol:
    """Return `numbers` with NaN for each column's codes."""
    for rank in range(max(map(len, codes_by_column), default=0)):
        codes = np.array([each[rank] if rank < len(each) else 0 for each in codes_by_column])
        is_unused = [rank >= len(each) for each in codes_by_column]
        tolerances = np.where(is_unused, -1, _FLOAT32_ROUNDING * np.abs(codes))
        numbers = EXPORT_OPS.where(EXPORT_OPS.abs(numbers - codes) > tolerances, numbers, np.nan)
    return numbers


def trace_features(columns: ColumnInfo, numbers: Symbol, categories: Symbol) -> Symbol:
    X, projection = _trace_encoder(columns.encoder, numbers, categories), columns.projection
    if projection is None:
        return X
    parts = [X[:, projection.selected], X @ projection.weights]
    return EXPORT_OPS.concatenate([part for part in parts if part.shape[1]], axis=1)


def trace_status(columns: ColumnInfo, numbers: Symbol, categories: Symbol) -> Symbol:
    """Trace the status columns of `ColumnInfo.encode_with_status`."""
    encoders, missing_status = columns.encoder.column_encoders, columns.encoder.missing_status
    is_categorical = np.array([isinstance(encoder, CategoricalEncoder) for encoder in encoders])
    parts = [(np.flatnonzero(~is_categorical), EXPORT_OPS.isnan(numbers) * missing_status[~is_categorical])]
    for index, encoder in enumerate(encoders):
        if isinstance(encoder, CategoricalEncoder):
            table = np.r_[np.zeros(len(encoder.vocabulary)), encoder.unseen_status, missing_status[index]]
            parts.append(
                (np.array([index]), EXPORT_OPS.lookup(table[:, None], categories[:, [len(parts) - 1]]))
            )
    sources, has_status = columns.get_status_layout()
    return _concatenate_in_input_order(parts)[:, sources] * has_status


def _trace_encoder(encoder: TableEncoder, numbers: Symbol, categories: Symbol) -> Symbol:
    """Trace `TableEncoder.encode`. `categories` holds category indices, and `numbers` the other inputs."""
    categorical = {
        index: column_encoder
        for index, column_encoder in enumerate(encoder.column_encoders)
        if isinstance(column_encoder, CategoricalEncoder)
    }
    non_categorical = {
        index: column_encoder
        for index, column_encoder in enumerate(encoder.column_encoders)
        if index not in categorical
    }
    missing_mask = EXPORT_OPS.isnan(numbers)
    filled = EXPORT_OPS.where(
        missing_mask,
        np.array(
            [getattr(column_encoder, "fill_value", None) for column_encoder in non_categorical.values()],
            float,
        ),
        numbers,
    )

    # Each part pairs features with the index of the input of each. Numeric inputs, of which there may be
    # thousands, form one part, so the features are sorted only at the end.
    input_indices = np.array(list(non_categorical), int)
    is_numeric = np.array(
        [isinstance(column_encoder, NumericEncoder) for column_encoder in non_categorical.values()], bool
    )
    is_flagged = np.isin(input_indices, encoder.flagged_columns)
    values = [(input_indices[is_numeric], filled[:, is_numeric])]
    indicators = [(input_indices[is_flagged], missing_mask[:, is_flagged])]
    for column, (index, column_encoder) in enumerate(non_categorical.items()):
        if isinstance(column_encoder, DatetimeEncoder):
            values += [
                (np.array([index]), formula(EXPORT_OPS, filled[:, [column]]))
                for formula in column_encoder.formulas
            ]
    for column, (index, column_encoder) in enumerate(categorical.items()):
        table = np.vstack([column_encoder.lookup_table, column_encoder.lookup_table[-1]])
        category_indices = categories[:, [column]]
        values.append((np.full(table.shape[1], index), EXPORT_OPS.lookup(table, category_indices)))
        if index in encoder.flagged_columns:
            indicators.append((np.array([index]), category_indices > len(column_encoder.vocabulary)))
    return EXPORT_OPS.concatenate(
        [
            _concatenate_in_input_order(parts)
            for parts in (values, indicators)
            if any(len(indices) for indices, _ in parts)
        ],
        axis=1,
    )


def _concatenate_in_input_order(parts: list[tuple[np.ndarray, Symbol]]) -> Symbol:
    input_indices, features = zip(*(part for part in parts if len(part[0])), strict=True)
    return EXPORT_OPS.concatenate(features, axis=1)[
        :, np.argsort(np.concatenate(input_indices), kind="stable")
    ]
