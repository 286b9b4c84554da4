"""Turn whatever users pass as X, y and sample_weight into a dataset of finite numbers.

`open_training_data` validates the containers, and `encode_training_data` fits the encoder.
"""

import operator
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from elmx.backends import Array, Backend, get_host_backend
from elmx.data.batch import Batch, concatenate_batches
from elmx.data.conversion import get_column_names, reorder_columns
from elmx.data.dataset import ArrayDataset, ColumnNames, Dataset, OutOfCoreDataset, Preprocessor
from elmx.data.profile import DataProfile, ProfileOptions
from elmx.estimators.columns import ColumnInfo, to_text
from elmx.estimators.input_validation import require_row_count, validate_batch
from elmx.io.chunked_dataset import ChunkedDataset, is_disk_array, open_disk_arrays
from elmx.io.spool import MAX_IN_MEMORY_VALUES
from elmx.preprocessing import TableEncoder, fit_encoder, update_encoder
from elmx.preprocessing.encoder_fitting import scan_finite_dataset

_MAX_ENCODED_VALUES = 2**27  # a gigabyte


class RawData(NamedTuple):
    """Validated training rows, whose X is still as the user has it."""

    dataset: Dataset
    is_single_output: bool
    is_classification: bool
    table_schema: dict[str, Any] | None = None
    """By which a file was read."""

    def describe_columns(self, encoder: TableEncoder) -> ColumnInfo:
        inputs, targets = self.dataset.names
        has_text_names = inputs is not None and all(isinstance(name, str) for name in inputs)
        return ColumnInfo(
            to_text(inputs),
            has_text_names,
            to_text(targets),
            self.is_single_output,
            encoder,
            self.table_schema,
        )


class EncodedData(NamedTuple):
    dataset: Dataset
    columns: ColumnInfo
    profile: DataProfile | None = None
    """Set if the encoder's pass over the rows also gave it."""


def open_training_data(X: Any, y: Any, sample_weight: Any, is_classification: bool) -> RawData:
    table_schema = None
    if not is_path(X):
        dataset = _open_dataset(X, y, sample_weight, is_classification)
    elif sample_weight is not None:
        raise ValueError(
            f"sample_weight cannot be combined with the file {X}. Pass arrays or Dask collections."
        )
    else:
        from elmx.io.table_dataset import open_training_file

        validate = partial(validate_batch, is_classification=is_classification)
        dataset, table_schema = open_training_file(X, y, is_classification, validate)
    return RawData(dataset, _is_single_output(y, dataset), is_classification, table_schema)


def encode_training_data(
    backend: Backend, raw: RawData, groups: Any = None, profile_options: ProfileOptions | None = None
) -> EncodedData:
    """Fit the encoder, and apply it.

    A pass over a disk is slow. So if `profile_options` are given and the rows on disk are finite numbers, one
    pass gives both the encoder and the profile.
    """
    dataset = raw.dataset
    if (
        profile_options
        and isinstance(dataset, ChunkedDataset)
        and (scan := scan_finite_dataset(backend, dataset, profile_options))
    ):
        columns = raw.describe_columns(scan.encoder)
        return EncodedData(_apply_encoder(dataset, scan.preprocessor, columns), columns, scan.profile)
    encoder, encode = fit_encoder(backend, dataset, raw.is_classification, groups)
    columns = raw.describe_columns(encoder)
    return EncodedData(_apply_encoder(_chunk_if_large(dataset, columns), encode, columns), columns)


def encode_online_batch(
    backend: Backend, raw: RawData, previous: ColumnInfo | None, can_add_features: bool, model_name: str
) -> EncodedData:
    """Encode one batch of `partial_fit`, with an encoder that is new or updates the `previous` one."""
    dataset = raw.dataset
    if previous is None:
        encoder, encode = fit_encoder(backend, dataset, raw.is_classification, is_incremental=True)
        columns = raw.describe_columns(encoder)
    else:
        _require_same_inputs(dataset, previous, model_name)
        actual, expected = to_text(dataset.names.targets), previous.target_names
        if expected and actual and len(expected) > 1 and expected != actual:
            raise ValueError(f"The columns of y must be {list(expected)}, in that order; got {list(actual)}.")
        encoder, encode = update_encoder(
            backend, dataset, raw.is_classification, previous.encoder, can_add_features
        )
        columns = previous if encoder is previous.encoder else replace(previous, encoder=encoder)
    dataset = _apply_encoder(dataset, encode, columns)
    assert dataset.batch is not None
    return EncodedData(
        ArrayDataset(dataset.batch._replace(X=columns.project(dataset.batch.X)), dataset.names), columns
    )


def open_inputs(
    X: Any, columns: ColumnInfo, model_name: str = "the model", with_status: bool = False
) -> Dataset:
    """Return new rows, checked against the training columns and encoded. A `Dataset` is already encoded."""
    if isinstance(X, Dataset):
        columns = ColumnInfo.for_numeric_features(columns.feature_count)
    if is_path(X):
        from elmx.io.table_dataset import open_input_file

        validate = partial(validate_batch, is_classification=False)
        dataset = open_input_file(X, columns.input_names, columns.table_schema, validate)
    else:
        dataset = _open_dataset(X, None, None, False)
    _require_same_inputs(dataset, columns, model_name)
    dataset = _chunk_if_large(dataset, columns)
    encode_batch = partial(_encode_batch, columns.encode_with_status if with_status else columns.encode)
    if dataset.batch is not None:
        return ArrayDataset(encode_batch(dataset.batch))
    return _apply_encoder(dataset, encode_batch, columns)


def resolve_targets(X: Any, y: Any, columns: ColumnInfo, is_classification: bool) -> Any:
    """Return the targets to compare predictions with. If X is a path, y names them, as it does for `fit`."""
    if is_path(X) and isinstance(y, str | int | list | tuple):
        import pandas as pd

        dataset = open_training_data(X, y, None, is_classification).dataset
        chunks = dataset.reduce(get_host_backend(), lambda _, batch: [batch.Y], operator.iadd)
        y = pd.DataFrame(np.concatenate(chunks), columns=dataset.names.targets)
    return reorder_columns(y, columns.target_names)


def is_path(X: Any) -> bool:
    return isinstance(X, str | os.PathLike)


def is_out_of_core(X: Any) -> bool:
    return is_path(X) or hasattr(X, "__dask_graph__") or is_disk_array(X)


def _open_dataset(X: Any, y: Any, sample_weight: Any, is_classification: bool) -> Dataset:
    if isinstance(X, Dataset):
        return X
    validate = partial(validate_batch, is_classification=is_classification)
    names = ColumnNames(get_column_names(X), get_column_names(y))
    if hasattr(X, "__dask_graph__"):
        from elmx.io.dask_dataset import DaskDataset

        return DaskDataset(X, y, sample_weight, names, validate)
    if is_disk_array(X):
        for parameter, array in (("y", y), ("sample_weight", sample_weight)):
            if array is not None:
                require_row_count(parameter, len(array), len(X))
        return open_disk_arrays(X, y, sample_weight, validate)
    return ArrayDataset(validate(X, y, sample_weight), names)


def _is_single_output(y: Any, dataset: Dataset) -> bool:
    if y is None or isinstance(y, str | int):
        return len(dataset.names.targets or "y") == 1
    names_columns = dataset.names.targets is not None and isinstance(y, list | tuple)
    return not names_columns and np.ndim(y if hasattr(y, "ndim") else np.asarray(y)) == 1


def _chunk_if_large(dataset: Dataset, columns: ColumnInfo) -> Dataset:
    """A table that fits in memory may have features that do not. It is then encoded one chunk at a time."""
    batch = dataset.batch
    if (
        columns.encoder.is_all_numeric
        or batch is None
        or batch.row_count * columns.feature_count <= _MAX_ENCODED_VALUES
    ):
        return dataset
    return ChunkedDataset([batch.row_count], lambda _: [batch], dataset.feature_count, dataset.names, ())


def _apply_encoder(dataset: Dataset, encode: Preprocessor | None, columns: ColumnInfo) -> Dataset:
    if encode is None:
        return dataset
    has_names = columns.input_names is not None and columns.projection is None
    names = ColumnNames(columns.feature_names if has_names else None, dataset.names.targets)
    if dataset.batch is not None:
        return ArrayDataset(encode(dataset.batch), names)
    assert isinstance(dataset, OutOfCoreDataset)
    return dataset.add_preprocessor(encode, columns.feature_count, names)


def _encode_batch(encode: Callable[[Any], Array], batch: Batch) -> Batch:
    return batch._replace(X=encode(batch.X))


def _require_same_inputs(dataset: Dataset, columns: ColumnInfo, model_name: str) -> None:
    actual, expected = to_text(dataset.names.inputs), columns.input_names
    if actual is not None and expected is not None and actual != expected:
        # scikit-learn's message lists the differences.
        if columns.has_text_names and dataset.batch is not None:
            estimator = BaseEstimator()
            estimator.feature_names_in_ = np.array(expected, dtype=object)
            validate_data(estimator, dataset.batch.X, reset=False, skip_check_array=True)
        raise ValueError(f"The feature names must be {list(expected)}, in that order; got {list(actual)}.")
    if dataset.feature_count != columns.input_count:
        raise ValueError(
            f"X has {dataset.feature_count} features, but {model_name} is expecting "
            f"{columns.input_count} features as input."
        )


def load_into_memory(backend: Backend, dataset: Dataset, estimator_name: str) -> Dataset:
    """Read a small file whole, for an estimator that takes its rows in any order."""
    if dataset.batch is not None:
        return dataset
    if (
        not isinstance(dataset, ChunkedDataset)
        or dataset.row_count * dataset.feature_count > MAX_IN_MEMORY_VALUES
    ):
        raise ValueError(
            f"{estimator_name} needs its rows in memory; X has {dataset.row_count:,} on disk or on Dask. "
            "Fit it to a sample."
        )
    batches = dataset.reduce(backend, lambda _, batch: [batch], operator.iadd)
    return ArrayDataset(concatenate_batches(batches), dataset.names)
