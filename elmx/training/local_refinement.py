"""Add a few local layers to a fitted model of one global layer, on a large dataset.

Some rows of the profile's sample are held out of the local layers. So they keep their out-of-fold
predictions, from which the guard and the intervals are then fitted.
"""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Backend, gather_rows, get_host_backend, require_repeatable_rounding, tree_to_backend
from elmx.core.local_network import LocalFeatureMap, LocalNetwork, compute_local_outputs
from elmx.core.network import Network
from elmx.core.scaler import fit_scaler
from elmx.data.batch import Batch
from elmx.data.dataset import Dataset, select_chunk_indices
from elmx.data.folds import FoldAssigner, Split
from elmx.data.profile import DataProfile
from elmx.data.replicates import hash_rows
from elmx.data.seeding import RandomStream, create_rng
from elmx.initialization import supervised_layer
from elmx.initialization.local_features import select_local_features
from elmx.training import local_boosting
from elmx.training.local_boosting import (
    LocalRows,
    LocalSchedule,
    boost_local_layers,
    create_local_rows,
)
from elmx.training.losses import SquaredError


@dataclass(frozen=True)
class RefinementConfig:
    max_row_count: int = 2**20
    """A larger dataset is sampled. Beyond this, the number of cells would not grow."""
    max_values: int = 2**25
    validation_fraction: float = 0.1
    validation_count_range: tuple[int, int] = (1200, 16_000)


CONFIG = RefinementConfig()
SCHEDULE = LocalSchedule(
    max_layer_count=12,
    max_step=0.9,
    rounds_per_feature=0.125,
    window_size=2,
    min_gain=0.08,
    min_first_gain=0.01,
)
"""Layers are added while each gains several percent. The automatic model continues with smaller gains."""


class Refinement(NamedTuple):
    network: LocalNetwork
    oof_predictions: np.ndarray
    """Of the global and the local layers together, for the rows that the local layers have not seen."""


class CollectedRows(NamedTuple):
    """The rows that local layers are fitted to, and host arrays that describe them."""

    rows: LocalRows
    indices: np.ndarray
    """In the dataset."""
    has_weight: np.ndarray
    folds: np.ndarray
    sample_hashes: np.ndarray
    """Of those among the profile's `indices`."""


@require_repeatable_rounding()
def refine_locally(
    backend: Backend,
    dataset: Dataset,
    profile: DataProfile,
    network: Network,
    oof_predictions: np.ndarray,
    seed: int,
) -> Refinement | None:
    """Return local layers for the residuals of `network`, or None if they do not lower the held-out error."""
    if dataset.row_count < local_boosting.CONFIG.min_row_count or profile.is_complete:
        return None
    sample, rng = profile.sample, create_rng(seed, RandomStream.LOCAL_LAYERS)
    scaler = fit_scaler("robust", profile, supervised_layer.CONFIG.linear_range)
    features = select_local_features(network, sample, scaler)

    assert profile.indices is not None
    values_per_row = len(features.weights) + 4 * sample.Y.shape[1]
    indices = _draw_indices(dataset.row_count, values_per_row, profile.indices, rng)
    collect = partial(
        _collect_chunk, indices, profile.indices, profile.fold_assigner, network, features.feature_map
    )
    collected = _concatenate_chunks(dataset.reduce(backend, collect, operator.add))
    split, is_held_out = _split_rows(collected, profile, rng)
    if len(split.validation) == 0:
        return None

    rows = tree_to_backend(collected.rows, backend)
    halves = (collected.folds if profile.is_grouped else collected.indices) % 2
    local_network = boost_local_layers(backend, rows, split, halves, features, SquaredError(), SCHEDULE, rng)
    if local_network is None:
        return None
    # One fold has too few of the user's groups to size intervals by, so the others keep the global errors.
    combined = oof_predictions.copy() if profile.has_user_groups else np.full(oof_predictions.shape, np.nan)
    local_outputs = compute_local_outputs(get_host_backend(), local_network, sample.X[is_held_out])
    combined[is_held_out] = oof_predictions[is_held_out] + np.asarray(local_outputs)
    return Refinement(local_network, combined)


def _draw_indices(
    row_count: int, values_per_row: int, sample_indices: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the sorted indices of the rows to hold in memory, among them the profile's sample."""
    max_row_count = min(CONFIG.max_row_count, CONFIG.max_values // values_per_row)
    if row_count <= max_row_count:
        return np.arange(row_count)
    return np.union1d(rng.choice(row_count, max_row_count, replace=False, shuffle=False), sample_indices)


def _collect_chunk(
    indices: np.ndarray,
    sample_indices: np.ndarray,
    fold_assigner: FoldAssigner | None,
    network: Network,
    feature_map: LocalFeatureMap,
    backend: Backend,
    batch: Batch,
) -> list[CollectedRows]:
    if len(local_indices := select_chunk_indices(indices, batch)) == 0:
        return []
    selected = batch if len(local_indices) == batch.row_count else batch.to_host(local_indices)
    collected = CollectedRows(
        create_local_rows(backend, selected, network, feature_map),
        batch.start + local_indices,
        np.full(len(local_indices), True) if selected.weights is None else gather_rows(selected.weights) > 0,
        fold_assigner(batch, local_indices) if fold_assigner else np.zeros(len(local_indices), np.int8),
        _hash_batch(batch.to_host(select_chunk_indices(sample_indices, batch))),
    )
    return [collected]


def _concatenate_chunks(chunks: list[CollectedRows]) -> CollectedRows:
    """Several chunks are on the host. One may be on the backend."""
    if len(chunks) == 1:
        return chunks[0]
    rows, *others = zip(*chunks, strict=True)
    arrays: list[Any] = [
        None if parts[0] is None else np.concatenate(parts) for parts in zip(*rows, strict=True)
    ]
    return CollectedRows(LocalRows(*arrays), *map(np.concatenate, others))


def _hash_batch(batch: Batch) -> np.ndarray:
    return hash_rows(np.hstack([batch.X, batch.Y]))


def _split_rows(
    collected: CollectedRows, profile: DataProfile, rng: np.random.Generator
) -> tuple[Split, np.ndarray]:
    """Return the split of the collected rows, and which rows of the profile's sample it holds out."""
    order = rng.permutation(np.flatnonzero(collected.has_weight))
    count = int(np.clip(CONFIG.validation_fraction * len(order), *CONFIG.validation_count_range))
    if profile.is_grouped:
        is_validation = collected.folds[order] == profile.sample.folds.min()
        return Split(order[~is_validation], order[is_validation][:count]), profile.validation_mask

    # The sample is shuffled and its duplicates are merged, so its rows are found by their values.
    is_held_out = np.arange(profile.sample.row_count) < count
    is_match = np.isin(collected.sample_hashes, _hash_batch(profile.sample)[is_held_out])
    assert profile.indices is not None
    is_validation = np.full(len(collected.indices), False)
    is_validation[np.searchsorted(collected.indices, profile.indices[is_match])] = True
    is_validation[order[: max(count - is_match.sum(), 0)]] = True
    return Split(order[~is_validation[order]], order[is_validation[order]]), is_held_out
