"""The first pass over a dataset, which gives the range of each column and a sample of rows on the host.

Everything that initializes a hidden layer or calibrates a model works on this profile, whose size is bounded.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from elmx.backends import Backend, tree_to_host
from elmx.data.batch import SPACED_ROW_COUNT, Batch, concatenate_batches, require_bounded, require_finite
from elmx.data.column_statistics import (
    ColumnStatistics,
    compute_column_statistics,
    find_extreme_indices,
    merge_column_statistics,
)
from elmx.data.dataset import Dataset, select_chunk_indices
from elmx.data.folds import FOLD_COUNT, FoldAssigner, require_two_groups
from elmx.data.replicates import ReplicateLabeler, find_replicates
from elmx.data.seeding import RandomStream, create_rng

_DEFAULT_SAMPLE_SIZE = 3000  # enough to place nodes among
_MAX_SAMPLE_VALUES = 4_000_000  # 32 MB, held densely


class DataProfile(NamedTuple):
    columns: ColumnStatistics
    """Of [X Y]."""
    sample: Batch
    """Host rows."""
    is_complete: bool = False
    """Whether the sample holds every row of positive weight."""
    fold_assigner: FoldAssigner | None = None
    """Set if rows are not independent, so that only whole folds may be held out."""
    extremes: Batch | None = None
    """The rows with each feature's minimum and maximum, until they are added to the sample."""
    indices: np.ndarray | None = None
    """Sorted: of the sampled rows in the dataset, and of any that were candidates for an extreme."""
    has_user_groups: bool = False
    """Whether the folds are groups or periods, whose held-out errors are those of extrapolation."""

    @property
    def feature_count(self) -> int:
        return int(self.sample.X.shape[1])

    @property
    def features(self) -> ColumnStatistics:
        return self.columns.select_columns(slice(self.feature_count))

    @property
    def targets(self) -> ColumnStatistics:
        return self.columns.select_columns(slice(self.feature_count, None))

    @property
    def is_grouped(self) -> bool:
        return self.fold_assigner is not None

    @property
    def validation_mask(self) -> np.ndarray:
        """Marks the sampled rows to hold out, where only one fold is."""
        return self.sample.folds == self.sample.folds.min()


class ProfileOptions(NamedTuple):
    """What a profile must contain."""

    sample_size: int | None
    """The number of random rows. None takes a few evenly spaced ones, which serve only to center sums."""
    seed: int = 0
    with_moments: bool = False
    with_extremes: bool = True
    """Whether to add the rows at each feature's minimum and maximum."""
    fold_assigner: FoldAssigner | None = None
    holds_out_rows: bool = True
    """Whether the fit validates on some rows. It then makes a pass to find their replicates."""


def get_sample_size(feature_count: int, requested: int = _DEFAULT_SAMPLE_SIZE) -> int:
    """Return the number of rows to sample, which is smaller than `requested` for wide tables."""
    return max(2 * SPACED_ROW_COUNT, min(requested, _MAX_SAMPLE_VALUES // feature_count))


def profile_dataset(backend: Backend, dataset: Dataset, options: ProfileOptions) -> DataProfile:
    """Return a profile to learn from. A random sample's rows are distinct, shuffled and assigned to folds."""
    profile = scan_dataset(backend, dataset, options)
    if options.sample_size is None:
        return profile
    if not (options.with_extremes or profile.is_complete):
        is_constant_in_sample = (profile.sample.X == profile.sample.X[0]).all(axis=0)
        if (is_constant_in_sample & (profile.features.maximum > profile.features.minimum)).any():
            profile = scan_dataset(backend, dataset, options._replace(with_extremes=True))
    replicates = None
    if options.holds_out_rows and not (profile.is_complete or profile.is_grouped):
        # Replicates of a sampled row lie outside the sample too, so merging them into a weight is not enough.
        replicates = find_replicates(
            profile.sample.X,
            dataset.row_count,
            lambda search: dataset.reduce(backend, search.search_chunk, np.minimum),
        )
    return _prepare_sample(profile, replicates, options.seed)


def scan_dataset(backend: Backend, dataset: Dataset, options: ProfileOptions) -> DataProfile:
    """Make the pass, which also refuses NaN and infinity. The sampled rows are left in their own order."""
    indices, is_complete = _draw_indices(dataset, options)
    with_extremes = (
        options.with_extremes
        and options.sample_size is not None
        and not is_complete
        and 2 * dataset.feature_count**2 <= _MAX_SAMPLE_VALUES
    )
    scan = partial(_scan_chunk, indices, options._replace(with_extremes=with_extremes))
    profile = dataset.reduce(backend, scan, _merge_profiles)
    if profile.sample.row_count == 0:
        raise ValueError(f"sample_weight is zero for all {len(indices) or dataset.row_count} sampled rows.")
    feature_bounds, target_bounds = np.split(
        bounds := profile.columns.bounds, [dataset.feature_count], axis=1
    )
    if not np.isfinite(bounds).all():
        require_finite(feature_bounds, "X", dataset.names.inputs)
        require_finite(target_bounds, "y", dataset.names.targets)
    require_bounded(feature_bounds, target_bounds)
    if options.sample_size is None:
        return profile
    return profile._replace(is_complete=is_complete, fold_assigner=options.fold_assigner)


def _draw_indices(dataset: Dataset, options: ProfileOptions) -> tuple[np.ndarray, bool]:
    """Return the sorted indices to sample, and whether they are all. They do not depend on the storage.

    Rows of weight zero are excluded if that is known without a pass.
    """
    weights = None if dataset.batch is None else tree_to_host(dataset.batch.weights)
    candidates = None if weights is None else np.flatnonzero(weights)
    count = dataset.row_count if candidates is None else len(candidates)
    if options.sample_size is None:
        indices = np.arange(0, count, -(-count // SPACED_ROW_COUNT) or 1)
    elif count <= options.sample_size:
        indices = np.arange(count)
    else:
        rng = create_rng(options.seed, RandomStream.SAMPLE)
        indices = np.sort(rng.choice(count, options.sample_size, replace=False, shuffle=False))
    return indices if candidates is None else candidates[indices], len(indices) == count


def _scan_chunk(sample_indices: np.ndarray, options: ProfileOptions, _: Backend, batch: Batch) -> DataProfile:
    def take_rows(indices: np.ndarray) -> Batch:
        assigner = options.sample_size and options.fold_assigner
        sample = batch.to_host(indices)._replace(folds=assigner(batch, indices) if assigner else None)
        return sample if sample.weights is None else sample.take(np.flatnonzero(sample.weights))

    indices = select_chunk_indices(sample_indices, batch)
    profile = DataProfile(compute_column_statistics(batch, options.with_moments), take_rows(indices))
    if not options.with_extremes:
        return profile._replace(indices=batch.start + indices)
    extreme_indices = find_extreme_indices(batch, profile.features.bounds)
    return profile._replace(
        extremes=take_rows(extreme_indices), indices=batch.start + np.union1d(indices, extreme_indices)
    )


def _merge_profiles(a: DataProfile, b: DataProfile) -> DataProfile:
    extremes = a.extremes and b.extremes and concatenate_batches([a.extremes, b.extremes])
    if extremes and extremes.row_count:
        extremes = extremes.take(np.unique([extremes.X.argmin(axis=0), extremes.X.argmax(axis=0)]))
    columns = merge_column_statistics(np, a.columns, b.columns)
    indices = np.concatenate([np.asarray(a.indices), np.asarray(b.indices)])
    return DataProfile(columns, concatenate_batches([a.sample, b.sample]), extremes=extremes, indices=indices)


def _prepare_sample(profile: DataProfile, replicates: ReplicateLabeler | None, seed: int) -> DataProfile:
    """Add the extreme rows to the sample, merge its duplicates, shuffle it, and assign its folds."""
    sample, fold_assigner = profile.sample, profile.fold_assigner
    if not profile.is_complete:
        if (extremes := profile.extremes) is not None:
            is_outside = (extremes.X < sample.X.min(axis=0)) | (extremes.X > sample.X.max(axis=0))
            sample = concatenate_batches([sample, extremes.take(np.flatnonzero(is_outside.any(axis=1)))])
        if replicates:
            fold_assigner = replicates.assign_folds
            sample = sample._replace(folds=fold_assigner(sample, np.arange(sample.row_count)))
    sample = _deduplicate_and_shuffle(sample, seed)
    if profile.is_grouped and profile.is_complete:
        require_two_groups(len(np.unique(sample.folds)))
    if (folds := sample.folds) is None:
        replicates = find_replicates(sample.X, sample.row_count) if profile.is_complete else None
        fold_assigner = None if replicates is None else replicates.assign_folds
        folds = (
            np.arange(sample.row_count) if replicates is None else replicates.assign_ordinal_labels(sample.X)
        ) % FOLD_COUNT
    sample = sample._replace(folds=folds.astype(int))
    return profile._replace(
        sample=sample, fold_assigner=fold_assigner, extremes=None, has_user_groups=profile.is_grouped
    )


def _deduplicate_and_shuffle(sample: Batch, seed: int) -> Batch:
    """Return the sample in a random order, with duplicate rows merged into weights.

    The order follows from the values, and not from their indices or units. So shuffling or rescaling the
    data, or repeating a row instead of weighting it, leads to the same hidden layer.
    """
    rng = create_rng(seed, RandomStream.SAMPLE_ORDER)

    def project(table: np.ndarray, direction: np.ndarray) -> np.ndarray:
        minimum, span = table.min(axis=0), np.ptp(table, axis=0)
        return ((table - minimum) * (direction / np.where(span > 0, span, 1))).sum(axis=1)

    target_keys = project(sample.Y, np.sqrt(np.arange(2, 2 + sample.Y.shape[1])))
    feature_keys = project(sample.X, 1 + rng.random(sample.X.shape[1]))
    ordered = sample.fill_weights().take(np.lexsort((target_keys, feature_keys)))
    differs = (ordered.X[1:] != ordered.X[:-1]).any(axis=1) | (ordered.Y[1:] != ordered.Y[:-1]).any(axis=1)
    first_indices = np.flatnonzero(np.concatenate([[True], differs]))
    permutation = rng.permutation(len(first_indices))
    weights = np.add.reduceat(ordered.weights, first_indices)
    return ordered.take(first_indices[permutation])._replace(weights=weights[permutation])
