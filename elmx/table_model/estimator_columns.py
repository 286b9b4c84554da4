"""Reconcile a fitted estimator's columns with a table's schema."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from elmx.io.tables import TableRules, TableSchema
from elmx.preprocessing import CategoricalEncoder, ColumnEncoder, NumericEncoder, TableEncoder
from elmx.preprocessing.cell_values import MISSING_TOKENS
from elmx.preprocessing.column_types import CategoricalColumn, ColumnType, NumericColumn, PassthroughColumn


def get_encoder(estimator: Any) -> TableEncoder:
    return estimator._get_fitted_model().columns.encoder


def derive_schema(estimator: Any) -> TableSchema:
    """Return a schema with the names of the estimator's columns, and the types that their encoders imply."""
    columns, classes = estimator._get_fitted_model().columns, getattr(estimator, "classes_", None)
    if not columns.has_text_names or columns.target_names is None:
        parameter = "y" if columns.has_text_names else "X"
        raise ValueError(
            f"This {type(estimator).__name__} was fitted without column names for {parameter}, "
            "so it cannot match a table's columns. Fit it to DataFrames, or with `elmx fit`."
        )
    if columns.table_schema is not None:
        return TableSchema.from_json(columns.table_schema)

    def derive_input_type(name: str, encoder: ColumnEncoder) -> ColumnType:
        if isinstance(encoder, CategoricalEncoder):
            return create_categorical_type(name, encoder.vocabulary.values)
        return NumericColumn(name) if isinstance(encoder, NumericEncoder) else PassthroughColumn(name)

    def create_categorical_type(name: str, labels: Iterable[Any]) -> CategoricalColumn:
        return CategoricalColumn(
            name, tuple(sorted(MISSING_TOKENS & {str(label).lower() for label in labels}))
        )

    return TableSchema(
        tuple(map(derive_input_type, columns.input_names, columns.encoder.column_encoders)),
        tuple(
            NumericColumn(name) if classes is None else create_categorical_type(name, classes)
            for name in columns.target_names
        ),
        None if classes is None else tuple(classes.tolist()),
    )


def migrate_encoder(estimator: Any, rules: TableRules) -> Any:
    """Return an estimator that owns the stored encoder.

    In file format 1 only the rules had an encoder, and the estimator took its features. Such an estimator is
    copied and given that encoder. Any other already has it, and is returned as it is.
    """
    fitted, encoder = estimator._get_fitted_model(), rules.encoder
    if encoder.feature_count != fitted.columns.encoder.feature_count:
        raise ValueError(
            f"rules must give the {fitted.columns.encoder.feature_count} features that the estimator takes; "
            f"got {encoder.feature_count}."
        )
    if len(encoder.column_encoders) != len(rules.inputs):
        raise ValueError(
            f"rules must have an encoder for each of their {len(rules.inputs)} inputs; "
            f"got {len(encoder.column_encoders)}."
        )
    if fitted.columns.encoder == encoder:
        return estimator
    columns = replace(
        fitted.columns, input_names=tuple(rules.input_names), has_text_names=True, encoder=encoder
    )
    migrated = copy.copy(estimator)
    migrated._fitted = fitted._replace(columns=columns)
    return migrated
