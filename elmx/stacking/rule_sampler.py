"""Sample layers of rules, for targets with thresholds: a node is 1 where all its conditions hold, and else 0.

With b = 1 where a feature is above a threshold, the rule "above these thresholds, and not above those" is

    relu(1 + Σ_these (b − 1) − Σ_those b).

A stage grows several paths side by side. At each depth a path takes the threshold that best splits the
residuals of its rows, as a tree would, and follows one side of it. Every prefix of a path is a node.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from elmx.core.hidden_layer import HiddenLayer, create_dense_layer
from elmx.core.network import Network
from elmx.core.scaler import Scaler, Thresholds
from elmx.data.batch import Batch
from elmx.data.replicates import hash_rows

_MAX_BIN_COUNT = 255  # a bin index is one byte
_UNREACHABLE_THRESHOLD = float(np.finfo(np.float32).max)
_THRESHOLDS_PER_NETWORK = 128  # each node costs one product for each threshold of its network


@dataclass(frozen=True)
class RuleSamplerConfig:
    depth: int = 5
    rows_per_path: int = 40
    searched_row_count: int = 8000
    """Thirty for each bin."""
    exploration_fraction: float = 0.3
    """Features are sampled by their gains so far, and with this probability uniformly."""
    gain_decay: float = 0.7
    cardinality_penalty: float = 0.3
    """For each unit of log(thresholds): a feature with many thresholds wins more often by chance."""
    min_gap: float = 1e-5
    """Closer scaled values count as one. They may differ by rounding alone, as the sines of two dates do."""
    threshold_position: float = 0.4871
    """Between two values. At one half, a new value on the feature's own grid would equal the threshold."""


CONFIG = RuleSamplerConfig()


class RuleOptions(NamedTuple):
    path_count_range: tuple[int, int]
    searched_feature_count: int
    """In one stage."""
    prior_row_count: float
    """Rows with no residual that are added to each side of a threshold, which penalizes small sides."""


class RuleSampler:
    def __init__(
        self,
        scaler: Scaler,
        first_rows: Batch,
        feature_weights: np.ndarray,
        options: RuleOptions,
        rng: np.random.Generator,
    ) -> None:
        self.scaler, self._rng, self._options = scaler, rng, options
        columns = scaler.transform(first_rows.X[: CONFIG.searched_row_count]).T
        self._thresholds = [_find_thresholds(column) for column in columns]
        self._bins = np.array(
            [np.searchsorted(*pair) for pair in zip(self._thresholds, columns, strict=True)], np.uint8
        )
        self._bin_counts = np.array([len(thresholds) + 1 for thresholds in self._thresholds])
        self._feature_gains = np.sqrt(feature_weights) / np.sqrt(feature_weights).sum()
        self._path_count = int(
            np.clip(first_rows.row_count // CONFIG.rows_per_path, *options.path_count_range)
        )

    def sample_layer(self, negative_gradient: np.ndarray, weights: np.ndarray) -> HiddenLayer:
        rng, row_count, shape = self._rng, self._bins.shape[1], (CONFIG.depth, self._path_count)
        search = _HistogramSearch(self._bins, self._bin_counts, self._sample_features())
        target_scores = (negative_gradient[:row_count] ** 2).sum(axis=0) + 1e-30
        targets = rng.choice(len(target_scores), self._path_count, p=target_scores / target_scores.sum())
        terms = np.empty((row_count, 2, self._path_count), np.float32)
        terms[:, 0] = negative_gradient[:row_count, targets]
        terms[:, 1] = weights[:row_count, None]

        features, bins = np.empty((2, *shape), int)
        is_above = rng.random(shape) < 0.5
        gains = np.empty(shape)
        prior = self._options.prior_row_count * weights.mean()
        for depth in range(CONFIG.depth):
            features[depth], bins[depth], gains[depth] = search.find_splits(terms, prior, rng)
            is_row_above = self._bins[features[depth]].T > bins[depth].astype(np.uint8)
            terms *= (is_row_above == is_above[depth])[:, None]
        totals = np.bincount(features.ravel(), gains.ravel(), len(self._bin_counts))
        self._feature_gains = CONFIG.gain_decay * self._feature_gains + (1 - CONFIG.gain_decay) * totals / (
            totals.sum() or 1
        )
        return self._create_layer(features.ravel(), bins.ravel(), is_above.ravel())

    def update(self, importance: np.ndarray) -> None:
        """The search uses its own gains instead."""

    def merge_stages(self, stages: Sequence[Network]) -> list[Network]:
        groups: list[list[Network]] = [[]]
        conditions: set[tuple[float, ...]] = set()
        for stage in stages:
            added = set(map(tuple, _get_conditions(stage.layer)[_find_used_conditions(stage.layer)].tolist()))
            if groups[-1] and len(conditions | added) > _THRESHOLDS_PER_NETWORK:
                groups.append([])
                conditions = set()
            groups[-1].append(stage)
            conditions |= added
        return [_deduplicate_rules(group, self.scaler) for group in groups]

    def _sample_features(self) -> np.ndarray:
        scores = (self._feature_gains + CONFIG.exploration_fraction / len(self._bin_counts)) * (
            self._bin_counts > 1
        )
        if not scores.any():
            return np.zeros(1, int)
        count = min(int(np.count_nonzero(scores)), self._options.searched_feature_count)
        return self._rng.choice(len(scores), count, replace=False, p=scores / scores.sum())

    def _create_layer(self, features: np.ndarray, bins: np.ndarray, is_above: np.ndarray) -> HiddenLayer:
        """Node j has condition j and those before it on its path. Conditions are listed depth by depth."""
        # Past a feature's last threshold, a condition holds for every row or for none.
        values = [
            self._thresholds[feature][index]
            if index < len(self._thresholds[feature])
            else _UNREACHABLE_THRESHOLD
            for feature, index in zip(features, bins, strict=True)
        ]
        # Conditions × nodes.
        is_member = np.kron(np.triu(np.ones((CONFIG.depth, CONFIG.depth))), np.eye(self._path_count))
        scaler = Scaler.create_identity(len(self._bin_counts))._replace(
            thresholds=Thresholds(features, np.array(values))
        )
        return create_dense_layer(
            scaler, is_member * np.where(is_above, 1, -1)[:, None], 1 - is_above @ is_member, "relu"
        )


def _find_thresholds(column: np.ndarray) -> np.ndarray:
    """Return points between a feature's values: between each two if they are few, and else at quantiles."""
    ordered, bin_count = np.sort(column), int(np.clip(len(column) // 3, 4, _MAX_BIN_COUNT))
    values = ordered[np.append(np.diff(ordered) > CONFIG.min_gap, True)]
    upper = np.arange(1, len(values))
    if len(values) > bin_count:
        # Above each quantile, or below it for the maximum, which many rows may share.
        quantiles = ordered[np.arange(1, bin_count) * len(ordered) // bin_count]
        upper = np.unique(np.minimum(np.searchsorted(values, quantiles) + 1, len(values) - 1))
    return np.asarray(values[upper - 1] + CONFIG.threshold_position * (values[upper] - values[upper - 1]))


class _HistogramSearch:
    """Histograms of a few features for all paths at once, as one sparse product."""

    def __init__(self, bins: np.ndarray, bin_counts: np.ndarray, features: np.ndarray) -> None:
        self._features = features
        self._bin_counts = bin_counts[features]
        row_count = bins.shape[1]
        self._first_bins = np.cumsum(self._bin_counts) - self._bin_counts
        self._bin_features = np.repeat(np.arange(len(features)), self._bin_counts)
        indices = (bins[features].T + self._first_bins).ravel()
        entries = np.ones(len(indices), np.float32), indices, np.arange(row_count + 1) * len(features)
        self._is_in_bin = sparse.csc_array(entries, shape=(len(self._bin_features), row_count))

    def find_splits(
        self, terms: np.ndarray, prior: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, ...]:
        """Return each path's feature, bin and gain, from its rows' negative gradients g and weights h.

        `terms` is rows × 2 × paths. The gain of a split is Σ_sides G² / (H + prior), less that of no split.
        """
        cumulative = np.cumsum(self._is_in_bin @ terms.reshape(len(terms), -1), axis=0)
        totals = cumulative[self._bin_counts[0] - 1].copy()
        cumulative -= self._bin_features[:, None].astype(np.float32) * totals  # each feature counts every row
        G, H = np.hsplit(cumulative, 2)
        total_G, total_H = np.split(totals, 2)
        prior32 = np.float32(prior)
        gains = G**2 / (np.abs(H) + prior32) + (total_G - G) ** 2 / (np.abs(total_H - H) + prior32)
        gains = np.maximum(gains - total_G**2 / (total_H + prior32), 0)

        # Each path weights the features at random, so that the paths differ.
        factors = rng.random((len(self._bin_counts), len(total_G)), np.float32)
        factors /= (
            1
            + CONFIG.cardinality_penalty
            * np.log(np.maximum(self._bin_counts - 1, 1), dtype=np.float32)[:, None]
        )
        best = (gains * factors[self._bin_features]).argmax(axis=0)
        features = self._bin_features[best]
        return self._features[features], best - self._first_bins[features], gains[best, np.arange(len(best))]


def _get_conditions(layer: HiddenLayer) -> np.ndarray:
    """Return a row (feature, threshold) for each column of the layer's weights but the last."""
    assert layer.scaler.thresholds is not None
    return np.column_stack(layer.scaler.thresholds)


def _find_used_conditions(layer: HiddenLayer) -> np.ndarray:
    return layer.weights[:, :-1].any(axis=0)


def _deduplicate_rules(stages: Sequence[Network], scaler: Scaler) -> Network:
    """Return the sum of the stages as one network, in which each condition and each rule occurs once."""
    layers, stage_weights, intercepts = zip(*stages, strict=True)
    masks = [_find_used_conditions(layer) for layer in layers]
    conditions = np.vstack([_get_conditions(layer)[mask] for layer, mask in zip(layers, masks, strict=True)])
    distinct, inverse = np.unique(conditions, axis=0, return_inverse=True)
    mappings = np.split(np.eye(len(distinct))[inverse], np.cumsum([mask.sum() for mask in masks])[:-1])
    weights = np.vstack(
        [
            np.column_stack([layer.weights[:, :-1][:, mask] @ mapping, layer.weights[:, -1]])
            for layer, mask, mapping in zip(layers, masks, mappings, strict=True)
        ]
    )

    _, first_indices, inverse = np.unique(hash_rows(weights), return_index=True, return_inverse=True)
    output_weights = np.zeros((len(first_indices), len(intercepts[0])))
    np.add.at(output_weights, inverse, np.vstack(stage_weights))
    scaler = scaler._replace(thresholds=Thresholds(distinct[:, 0].astype(int), distinct[:, 1]))
    layer = HiddenLayer(scaler, weights[first_indices].astype(np.int8), "relu")
    return Network(layer, output_weights, np.sum(intercepts, axis=0))
