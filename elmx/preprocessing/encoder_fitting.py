"""Fit a `TableEncoder` to the training rows, or update one with a further batch.

The general path profiles the rows, selects the column encoders and fits the target encodings. An array of
finite numbers takes a fast path: its encoder needs only medians, which come from a small sample.

Both entry points also return the function that encodes the training rows themselves, because those need
out-of-fold target means. It is None if the rows are already features.
"""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Array, Backend, gather_rows, to_host
from elmx.data.batch import Batch
from elmx.data.dataset import ArrayDataset, Dataset, OutOfCoreDataset, Preprocessor, select_chunk_indices
from elmx.data.profile import DataProfile, ProfileOptions, profile_dataset
from elmx.data.weighted_statistics import compute_median_bounds
from elmx.preprocessing.categorical_encoding import CategoricalEncoder
from elmx.preprocessing.cell_values import (
    convert_numeric_frame,
    format_column_label,
    is_dataframe,
    split_columns,
)
from elmx.preprocessing.cross_fitting import TrainingEncoder, fit_target_encodings
from elmx.preprocessing.encoder_selection import extend_encoder, needs_missing_indicator, select_encoders
from elmx.preprocessing.table_encoder import (
    ColumnEncoder,
    EmptyColumnEncoder,
    NumericEncoder,
    TableEncoder,
    is_all_finite,
)
from elmx.preprocessing.table_profile import choose_sample_indices, profile_table


@dataclass(frozen=True)
class FiniteArrayConfig:
    """The medians of a finite array matter only if a later row has a missing value, so they may be rough."""

    max_sample_values: int = 2**13
    """A sample of this size sorts in tens of microseconds."""
    min_sample_rows: int = 65
    """The median of this many rows is within about 0.15 standard deviations of the exact one."""


FINITE_ARRAY_CONFIG = FiniteArrayConfig()


def fit_encoder(
    backend: Backend,
    source: Dataset,
    is_classification: bool,
    groups: Any = None,
    is_incremental: bool = False,
) -> tuple[TableEncoder, TrainingEncoder | None]:
    """Fit an encoder to the rows of `source`.

    Parameters
    ----------
    backend : Backend
        Runs the passes over `source`.
    source : Dataset
        Rows whose X is a numeric array or a DataFrame.
    is_classification : bool
        Whether Y holds class labels.
    groups : array-like of shape (n_rows,) or "time", optional
        No row's features depend on the targets of its own group.
    is_incremental : bool, default=False
        Whether `update_encoder` will be given further batches.

    Returns
    -------
    encoder : TableEncoder
        Encodes new rows.
    training_encoder : TrainingEncoder or None
        Encodes the rows of `source`. None if they are already features.
    """
    names = source.names.inputs
    if (
        source.batch is not None
        and _is_finite_array(X := convert_numeric_frame(source.batch.X))
        and (encoder := _fit_finite_array(X, source.batch.weights))
    ):
        return encoder, TrainingEncoder(encoder, names) if is_dataframe(source.batch.X) else None
    profile = profile_table(backend, source, is_classification)
    if not profile.row_count:
        raise ValueError(f"sample_weight is zero for all of the {source.row_count:,} rows.")
    encoders = select_encoders(profile, names, is_incremental)
    if all(isinstance(encoder, EmptyColumnEncoder) for encoder in encoders):
        raise ValueError(
            f"X of shape {source.row_count, source.feature_count} has no values: every cell is empty or NaN."
        )
    flagged_columns = tuple(
        index for index, encoder in enumerate(encoders) if needs_missing_indicator(profile, index, encoder)
    )
    training_encoder = fit_target_encodings(
        backend, source, TableEncoder(encoders, flagged_columns), profile, groups, select_defaults=True
    )
    return training_encoder.encoder, training_encoder


def update_encoder(
    backend: Backend, batch: Dataset, is_classification: bool, previous: TableEncoder, can_add_features: bool
) -> tuple[TableEncoder, TrainingEncoder | None]:
    """Update `previous` with an in-memory `batch`, and return what `fit_encoder` does.

    Existing features keep their meaning, and `TableEncoder.find_added_features` lists the new ones. Without
    `can_add_features` the features stay as they are, with a warning for values that they cannot represent.
    """
    assert batch.batch is not None
    X, names = batch.batch.X, batch.names.inputs
    if previous.is_identity and _is_finite_array(convert_numeric_frame(X)):
        return previous, TrainingEncoder(previous, names) if is_dataframe(X) else None
    if any(isinstance(encoder, CategoricalEncoder) for encoder in previous.column_encoders):
        batch = ArrayDataset(batch.batch._replace(X=_cast_categorical_columns(X, previous)), batch.names)
    profile = profile_table(backend, batch, is_classification)
    if not profile.row_count:
        return previous, TrainingEncoder(previous, names)

    encoders = [
        extend_encoder(encoder, profile.non_numeric.get(index))
        for index, encoder in enumerate(previous.column_encoders)
    ]
    empty_columns = [
        index for index, encoder in enumerate(encoders) if isinstance(encoder, EmptyColumnEncoder)
    ]
    new_encoders = select_encoders(profile, names, is_incremental=True, column_indices=empty_columns)
    for index, encoder in zip(empty_columns, new_encoders, strict=True):
        encoders[index] = encoder
    if can_add_features:
        had_missing = {*previous.flagged_columns, *empty_columns}
        flagged_columns = tuple(
            index
            for index, encoder in enumerate(encoders)
            if not isinstance(encoder, EmptyColumnEncoder)
            and (index in had_missing or needs_missing_indicator(profile, index, encoder))
        )
    else:
        encoders = [
            _preserve_features(previous.column_encoders[index], encoder, format_column_label(names, index))
            for index, encoder in enumerate(encoders)
        ]
        flagged_columns = previous.flagged_columns
    training_encoder = fit_target_encodings(
        backend, batch, TableEncoder(tuple(encoders), flagged_columns), profile, None, select_defaults=False
    )
    return training_encoder.encoder, training_encoder


def _preserve_features(previous: ColumnEncoder, updated: ColumnEncoder, column_label: str) -> ColumnEncoder:
    """Return `updated` if it has the same features as `previous`. Otherwise warn, and return `previous`."""

    def describe_features(encoder: ColumnEncoder) -> tuple[tuple[str, ...], bool]:
        is_target_encoded = isinstance(encoder, CategoricalEncoder) and encoder.needs_target_encoding
        return encoder.feature_suffixes, is_target_encoded

    if describe_features(updated) == describe_features(previous):
        return updated
    warnings.warn(
        f"Column {column_label} has values, such as a new category, that the hidden layer has no feature "
        "for, so the model cannot distinguish them. Fit on rows that include them, or use partial_fit from "
        "the start.",
        stacklevel=2,
    )
    return previous


def _cast_categorical_columns(table: Any, encoder: TableEncoder) -> Any:
    """Give each known categorical column the dtype "category", as one batch of it may look numeric."""
    import pandas as pd

    columns = split_columns(table if is_dataframe(table) else to_host(table), None)
    cast_columns = [
        column.astype("category") if isinstance(column_encoder, CategoricalEncoder) else column
        for column_encoder, column in zip(encoder.column_encoders, columns, strict=True)
    ]
    return pd.concat(cast_columns, axis="columns")


# The fast path for finite numbers


def _is_finite_array(table: Any) -> bool:
    return not is_dataframe(table) and is_all_finite(table)


def _fit_finite_array(X: Array, weights: Array | None) -> TableEncoder | None:
    """Return the encoder of finite numbers, or None if no sampled row has a positive weight."""
    indices = _choose_median_indices(*X.shape)
    if weights is not None:
        indices = indices[gather_rows(weights, indices) > 0]
    if not len(indices):
        return None
    return _make_median_encoder(gather_rows(X, slice(None) if len(indices) == X.shape[0] else indices))


def _choose_median_indices(row_count: int, column_count: int) -> np.ndarray:
    config = FINITE_ARRAY_CONFIG
    return choose_sample_indices(
        row_count, max(config.min_sample_rows, config.max_sample_values // column_count)
    )


def _make_median_encoder(sample: np.ndarray) -> TableEncoder:
    medians = (compute_median_bounds(sample) / 2).sum(axis=0)
    return TableEncoder(tuple(map(NumericEncoder, medians.tolist())))


class FiniteScan(NamedTuple):
    encoder: TableEncoder
    preprocessor: Preprocessor
    """Turns a chunk of the dataset into features."""
    profile: DataProfile


def scan_finite_dataset(
    backend: Backend, dataset: OutOfCoreDataset, options: ProfileOptions
) -> FiniteScan | None:
    """Fit the encoder during the pass that profiles rows on disk, which must be read in this process.

    Return None, at the first chunk that shows it, if X holds anything but finite numbers.
    """
    sample_indices = _choose_median_indices(dataset.row_count, dataset.feature_count)
    samples_by_start: dict[int, np.ndarray] = {}

    def sample_chunk(batch: Batch) -> Batch:
        batch = _convert_batch(batch)
        if not _is_finite_array(batch.X):
            raise _NotFiniteError
        samples_by_start[batch.start] = batch.X[select_chunk_indices(sample_indices, batch)]
        return batch

    try:
        profile = profile_dataset(
            backend, dataset.add_preprocessor(sample_chunk, dataset.feature_count, dataset.names), options
        )
    except _NotFiniteError:
        return None
    return FiniteScan(
        _make_median_encoder(np.concatenate(list(samples_by_start.values()))), _convert_batch, profile
    )


class _NotFiniteError(Exception):
    """Ends the pass of `scan_finite_dataset` early."""


def _convert_batch(batch: Batch) -> Batch:
    return batch._replace(X=convert_numeric_frame(batch.X))
