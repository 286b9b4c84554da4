"""Fit target encodings, and give each training row an out-of-fold value.

A feature that included the row's own target would leak it into the fit and into every validation score. So
the rows are assigned to folds, and each gets its category's mean over the other folds. New rows get the mean
over all folds.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Backend, to_host
from elmx.data.batch import Batch, require_finite
from elmx.data.dataset import ColumnNames, Dataset
from elmx.data.folds import FoldAssigner, create_fixed_assigner, create_fold_assigner
from elmx.data.replicates import hash_rows
from elmx.preprocessing.categorical_encoding import CategoricalEncoder
from elmx.preprocessing.cell_values import ColumnLabels, Series, convert_to_floats, split_columns
from elmx.preprocessing.table_encoder import NumericEncoder, TableEncoder
from elmx.preprocessing.table_profile import TableProfile
from elmx.preprocessing.target_encoding import (
    TARGET_ENCODING_CONFIG,
    TargetEncoding,
    TargetProjection,
    compute_principal_components,
)

type FoldSums = dict[int, np.ndarray]
"""By column index, `TargetEncoding.sums` for each fold: shape (n_folds, n_categories + 1, 1 + m)."""


class EncodingFolds(NamedTuple):
    """Assigns rows to folds by `fold_assigner`, else by a hash of `key_columns`, else of the row index."""

    fold_assigner: FoldAssigner | None
    key_columns: tuple[int, ...]

    @classmethod
    def choose(
        cls, encoder: TableEncoder, profile: TableProfile, groups: Any, row_count: int
    ) -> "EncodingFolds":
        import pandas as pd

        fold_count = TARGET_ENCODING_CONFIG.fold_count
        if isinstance(groups, str):  # "time": the same contiguous blocks that the core validates on
            return cls(create_fold_assigner(groups, row_count, seed=0), ())
        if groups is not None:
            codes, _ = pd.factorize(np.ravel(to_host(groups)), use_na_sentinel=False)
            if len(codes) != row_count:
                raise ValueError(
                    f"Inconsistent numbers of samples: X has {row_count} rows, but groups has {len(codes)}."
                )
            return cls(create_fixed_assigner((codes % fold_count).astype(np.int8)), ())
        # Replicates share a fold, unless there are so few distinct rows that new rows will repeat them too.
        numeric_columns = tuple(
            index
            for index, column_encoder in enumerate(encoder.column_encoders)
            if isinstance(column_encoder, NumericEncoder)
        )
        sample = profile.sample[:, numeric_columns]
        distinct_count = len(pd.DataFrame(sample).drop_duplicates()) if numeric_columns else 0
        return cls(None, numeric_columns if distinct_count > max(fold_count, len(sample) / 10) else ())

    def assign(self, batch: Batch, columns: list[Series]) -> np.ndarray:
        """Return the fold index of each row of `batch`, whose columns are `columns`."""
        row_indices = np.arange(batch.row_count)
        if self.fold_assigner is not None:
            return self.fold_assigner(batch, row_indices).astype(np.intp)
        keys = [np.nan_to_num(convert_to_floats(columns[index])) for index in self.key_columns]
        hashes = hash_rows(np.column_stack(keys or [batch.start + row_indices]))
        return (hashes % np.uint64(TARGET_ENCODING_CONFIG.fold_count)).astype(np.intp)


@dataclass(frozen=True)
class TrainingEncoder:
    """Encodes the rows that `encoder` was fitted to, with out-of-fold target means."""

    encoder: TableEncoder
    names: ColumnLabels
    folds: EncodingFolds | None = None
    out_of_fold_means: tuple[tuple[int, np.ndarray], ...] = ()
    """For each target-encoded column: its index, and means of shape (n_folds, n_categories + 1, m)."""

    def __call__(self, batch: Batch) -> Batch:
        features: Any = self.encoder.encode(batch.X, self.names)  # on the host, if it has categories
        if self.folds is not None:
            columns, encoders = split_columns(batch.X, self.names), self.encoder.column_encoders
            fold_indices = self.folds.assign(batch, columns)
            stops = np.cumsum([len(encoder.feature_suffixes) for encoder in encoders])
            for index, means in self.out_of_fold_means:
                encoder = encoders[index]
                assert isinstance(encoder, CategoricalEncoder)
                lookup_indices = encoder.find_lookup_indices(columns[index])
                features[:, stops[index] - means.shape[2] : stops[index]] = means[
                    fold_indices, lookup_indices
                ]
        return batch._replace(X=features)


def fit_target_encodings(
    backend: Backend,
    source: Dataset,
    encoder: TableEncoder,
    profile: TableProfile,
    groups: Any,
    select_defaults: bool,
) -> TrainingEncoder:
    """Fit the target encoding of each column that needs one, or add the rows of `source` to an existing one.

    With `select_defaults`, the same pass selects the default category of the other categorical columns.
    With two categories, the default is always the more frequent.
    """
    encoders = list(encoder.column_encoders)
    selected = {
        index: candidate
        for index, candidate in enumerate(encoders)
        if isinstance(candidate, CategoricalEncoder)
        and (candidate.needs_target_encoding or (select_defaults and candidate.indicator_count > 2))
    }
    if not selected:
        return TrainingEncoder(encoder, source.names.inputs)
    needs_folds = any(categorical.needs_target_encoding for categorical in selected.values())
    folds = EncodingFolds.choose(encoder, profile, groups, source.row_count) if needs_folds else None
    classes = sorted(profile.classes, key=str)
    new_projection = TargetProjection(tuple(classes[-1:] if len(classes) == 2 else classes) or None)
    projections = {
        index: categorical.target_encoding.projection if categorical.target_encoding else new_projection
        for index, categorical in selected.items()
    }
    map_function = partial(_compute_fold_sums, selected, projections, folds, source.names)
    out_of_fold_means = []
    for index, fold_sums in source.reduce(backend, map_function, _add_fold_sums).items():
        categorical, projection = selected[index], projections[index]
        previous = categorical.target_encoding
        if previous is None and fold_sums.shape[2] > 1 + TARGET_ENCODING_CONFIG.max_components:
            components = compute_principal_components(fold_sums.sum(axis=0))
            projection = projection._replace(components=components)
            fold_sums = np.concatenate([fold_sums[..., :1], fold_sums[..., 1:] @ components], axis=2)
        sums, row_count = fold_sums.sum(axis=0), profile.row_count
        counts = categorical.vocabulary.count_rows(profile.non_numeric[index].profile.value_counts)
        if previous is not None:
            sums[np.r_[: len(previous.sums) - 1, -1]] += previous.sums
            counts[: len(previous.category_counts)] += previous.category_counts
            row_count += previous.row_count
        encoding = TargetEncoding(projection, sums, row_count, counts)
        if categorical.needs_target_encoding:
            encoders[index] = replace(categorical, target_encoding=encoding)
            out_of_fold_means.append((index, encoding.compute_means(excluded_sums=fold_sums)))
        else:
            encoders[index] = replace(categorical, default_index=encoding.find_default_category())
    encoder = replace(encoder, column_encoders=tuple(encoders))
    return TrainingEncoder(encoder, source.names.inputs, folds, tuple(out_of_fold_means))


def _compute_fold_sums(
    encoders: dict[int, CategoricalEncoder],
    projections: dict[int, TargetProjection],
    folds: EncodingFolds | None,
    names: ColumnNames,
    _: Backend,
    batch: Batch,
) -> FoldSums:
    if batch.Y.dtype.kind == "f":
        require_finite(batch.Y, "y", names.targets)
    columns = split_columns(batch.X, names.inputs)
    fold_count = 1 if folds is None else TARGET_ENCODING_CONFIG.fold_count
    fold_indices = np.zeros(batch.row_count, np.intp) if folds is None else folds.assign(batch, columns)
    weights = 1.0 if batch.weights is None else to_host(batch.weights)[:, None]
    sums = {}
    for index, encoder in encoders.items():
        terms = weights * np.column_stack([np.ones(batch.row_count), projections[index](batch.Y)])
        sums[index] = np.zeros((fold_count, len(encoder.vocabulary) + 1, terms.shape[1]))
        np.add.at(sums[index], (fold_indices, encoder.find_lookup_indices(columns[index])), terms)
    return sums


def _add_fold_sums(left: FoldSums, right: FoldSums) -> FoldSums:
    return {index: left[index] + right[index] for index in left}
