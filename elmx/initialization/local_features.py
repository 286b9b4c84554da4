"""Select the features that local layers read, and weight them by the gradient of the global model.

A layer halves its rows about a dozen times, so it could isolate only a few of a category's indicators. Each
one-hot group therefore becomes a single ordinal feature, with its categories sorted by the model's mean
output. No information is lost, since distinct categories get distinct values.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elmx.backends import get_host_backend
from elmx.core.gradient_outer_product import compute_gradient_outer_product
from elmx.core.local_network import LocalFeatureMap
from elmx.core.network import Network, compute_outputs
from elmx.core.scaler import Scaler
from elmx.data.batch import Batch


@dataclass(frozen=True)
class LocalFeatureConfig:
    max_feature_count: int = 32
    uniform_fraction: float = 0.01
    """Of the feature weights, so that no feature is excluded."""
    gradient_row_count: int = 256
    ranking_row_count: int = 4096


CONFIG = LocalFeatureConfig()


class LocalFeatures(NamedTuple):
    feature_map: LocalFeatureMap
    weights: np.ndarray
    """One for each of its r outputs."""


def select_local_features(network: Network, sample: Batch, robust_scaler: Scaler) -> LocalFeatures:
    """Return the features along which a network varies most on a shuffled host sample."""
    sample = sample.take(slice(CONFIG.ranking_row_count))
    std = sample.Y.std(axis=0)
    network = network.multiply(1 / np.where(std > 0, std, np.inf))
    gradient_rows = sample.take(slice(CONFIG.gradient_row_count))
    squared_weights = compute_gradient_outer_product(network, gradient_rows).compute_diagonal()
    squared_weights = squared_weights * network.layer.scaler.transform(gradient_rows.X).var(axis=0)

    groups = list(_group_columns(sample.X))
    weights = np.sqrt([squared_weights[group].sum() for group in groups])
    weights = weights / (weights.sum() or 1) + CONFIG.uniform_fraction / len(weights)
    selected = np.sort(np.argsort(-weights, kind="stable")[: CONFIG.max_feature_count])
    groups = [groups[index] for index in selected]

    indices = np.concatenate(groups)
    scaler = robust_scaler.select_features(indices)
    if len(indices) > len(groups):
        outputs = np.asarray(compute_outputs(get_host_backend(), [network], sample.X))
        scaler = _merge_groups(scaler, [len(group) for group in groups], sample.X[:, indices], outputs)
    return LocalFeatures(LocalFeatureMap(indices, scaler), weights[selected])


def _group_columns(X: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the indices of each run of indicators that sum to one in every row, and of each other column."""
    is_indicator, start = ((X == 0) | (X == 1)).all(axis=0), 0
    while start < X.shape[1]:
        stop, total = start, np.zeros(len(X))
        while stop < X.shape[1] and is_indicator[stop] and total.max() <= 1 and total.min() == 0:
            total, stop = total + X[:, stop], stop + 1
        stop = stop if (total == 1).all() else start + 1
        yield np.arange(start, stop)
        start = stop


def _merge_groups(scaler: Scaler, group_sizes: list[int], X: np.ndarray, outputs: np.ndarray) -> Scaler:
    """Return a scaler with one output for each group: a category's standardized rank, or the one column."""
    centered = outputs - outputs.mean(axis=0)
    direction = np.linalg.eigh(centered.T @ centered).eigenvectors[:, -1]
    scores = centered @ (direction * np.sign(direction[np.abs(direction).argmax()]))

    group_indices = np.repeat(np.arange(len(group_sizes)), group_sizes)
    projection = np.eye(len(group_sizes))[group_indices]
    is_merged = np.repeat(np.array(group_sizes) > 1, group_sizes)
    for group in np.unique(group_indices[is_merged]):
        indicators = X[:, group_indices == group]
        means = scores @ indicators / np.maximum(indicators.sum(axis=0), 1)
        ranks = np.argsort(np.argsort(means, kind="stable"))
        projection[group_indices == group, group] = (ranks - ranks.mean()) / ranks.std()
    assert scaler.factors is not None
    return scaler._replace(
        offset=np.where(is_merged, 0, scaler.offset),
        scale=np.where(is_merged, np.sinh(1), scaler.scale),  # so that asinh leaves an indicator unchanged
        factors=np.where(is_merged, 1, scaler.factors),
        projection=projection,
    )
