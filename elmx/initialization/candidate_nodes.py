"""Draw candidate nodes, and select those that add most to a ridge fit.

A node is a row of p weights and a bias, over a standardized sample. Every candidate is centered between rows,
and never at one. Selection is forward, by orthogonal least squares, and the validation rows decide how many
of the selected nodes to keep.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from elmx.core.linalg import invert_penalized_gram, select_forward, to_float32
from elmx.initialization.standardized_sample import StandardizedSample


@dataclass(frozen=True)
class CandidateConfig:
    min_expected_features: float = 1.5
    """That a random node uses."""
    direction_noise: float = 0.5
    """Added to the difference of two rows that gives a random node its direction."""
    perturbation_steepness: float = 0.5
    scale_row_count: int = 128
    """The rows on which a direction's standard deviation is measured."""
    max_levels: int = 32
    """A feature with at most this many values can get a step between each two."""
    min_rows_per_step: int = 8
    step_rise_fraction: float = 1 / 200
    """A step rises over this fraction of the rows, on either side."""
    max_steepness: float = 200.0


@dataclass(frozen=True)
class SelectionConfig:
    shortlist_factor: int = 3
    """Candidates for each node to select."""
    prior_variance: float = 1 / 30
    min_penalty_per_row: float = 1e-4
    """It outweighs float32's rounding."""
    selection_bias: float = 4.0
    """The noise variances that a node removes from the training rows only because it was selected."""
    min_gain_ratio: float = 0.3
    """Stop when the best SSE reduction is below this fraction of the selection bias."""
    training_weight: float = 0.5
    """Of a training row against a validation row, in deciding how many nodes to keep."""


CONFIG, SELECTION_CONFIG = CandidateConfig(), SelectionConfig()


def draw_random_nodes(
    sample: StandardizedSample, importance: np.ndarray, count: int, steepness: float, rng: np.random.Generator
) -> np.ndarray:
    """Return nodes along a few of the important features or along many, in directions where the rows vary."""
    Z, min_features = sample.features[:-1], CONFIG.min_expected_features
    density, log_steepness, fraction = rng.random((3, count, 1))
    max_features = max(2 / (importance @ importance), 2 * min_features)
    expected_features = min_features * (max_features / min_features) ** density
    draws = rng.random((count, len(Z))) / importance
    is_used = draws <= np.maximum(expected_features, draws.min(axis=1, keepdims=True))

    a, b, c, d = Z.T[rng.integers(sample.row_count, size=(4, count))]
    directions = (
        (a - b + CONFIG.direction_noise * rng.standard_normal(is_used.shape)) * is_used * importance**0.25
    )
    std = (to_float32(directions) @ Z[:, : CONFIG.scale_row_count]).std(axis=1, keepdims=True)
    norms = np.linalg.norm(directions, axis=1, keepdims=True)
    directions *= steepness * np.exp(2 * log_steepness - 1) / (0.8 * std + 0.2 * norms)
    centers = c + (0.2 + 0.3 * fraction) * (d - c)
    return np.column_stack([directions, -np.vecdot(directions, centers)])


def draw_perturbed_nodes(
    sample: StandardizedSample,
    importance: np.ndarray,
    count: int,
    nodes: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return steeper, slightly rotated copies of `nodes`, with which a linear solve can move them further."""
    copies = nodes[rng.integers(len(nodes), size=count)] * np.exp(rng.uniform(-0.3, 0.9, (count, 1)))
    return copies + draw_random_nodes(sample, importance, count, CONFIG.perturbation_steepness, rng)


def draw_axis_nodes(
    sample: StandardizedSample, importance: np.ndarray, count: int, steepness: float, rng: np.random.Generator
) -> np.ndarray:
    """Return nodes of one feature each."""
    indices = rng.choice(len(importance), count, p=_flatten_importance(importance))
    a, b = sample.features[indices, rng.integers(sample.row_count, size=(2, count))]
    centers = a + rng.uniform(0.1, 0.3, count) * (b - a)
    return _create_axis_nodes(
        indices, centers, steepness * np.exp(rng.uniform(-0.5, 0.5, count)), len(importance)
    )


def find_step_nodes(
    sample: StandardizedSample, importance: np.ndarray, count: int, residuals: np.ndarray
) -> np.ndarray:
    """Return about `count` steps in one feature each: between all its levels, or where the residuals jump."""
    row_count = sample.row_count
    quotas = np.minimum(
        np.rint(count * _flatten_importance(importance)), row_count // CONFIG.min_rows_per_step
    ).astype(int)
    rise = max(int(CONFIG.step_rise_fraction * row_count), 1)
    nodes = [np.empty((0, len(importance) + 1))]
    for index in np.flatnonzero(quotas).tolist():
        order = np.argsort(sample.features[index])
        z = sample.features[index, order]
        cuts = np.flatnonzero(z[1:] > z[:-1])
        if len(cuts) < 2:  # the skip connection of a binary feature is its step
            continue
        if len(cuts) > max(quotas[index], min(CONFIG.max_levels, 4 * quotas[index])):
            cuts = _find_largest_jumps(cuts, residuals[:, order], quotas[index])
        span = z[np.minimum(cuts + rise, row_count - 1)] - z[np.maximum(cuts + 1 - rise, 0)]
        centers = (z[cuts] + z[cuts + 1]) / 2
        steepness = np.minimum(4 / span, CONFIG.max_steepness)
        nodes.append(_create_axis_nodes(index, centers, steepness, len(importance)))
    return np.vstack(nodes)


def _find_largest_jumps(cuts: np.ndarray, residuals: np.ndarray, count: int) -> np.ndarray:
    """Return, in each of `count` segments of the sorted rows, the cut where the residuals change most."""
    row_count = residuals.shape[1]
    sums, window = np.cumsum(residuals, axis=1), max(row_count // (2 * count), 2)
    before = sums[:, np.maximum(cuts - window, 0)]
    after = sums[:, np.minimum(cuts + window, row_count - 1)]
    jumps = ((2 * sums[:, cuts] - before - after) ** 2).sum(axis=0)
    # Segments are even in rows and in distinct values alike, so that a common value does not use them up.
    segments = (count / 2 * (cuts / row_count + np.arange(len(cuts)) / len(cuts))).astype(int)
    largest = np.zeros(count, jumps.dtype)
    np.maximum.at(largest, segments, jumps)
    best = np.flatnonzero(jumps == largest[segments])
    return cuts[best[np.diff(segments[best], prepend=-1) > 0]]


def _flatten_importance(importance: np.ndarray) -> np.ndarray:
    return np.sqrt(importance) / np.sqrt(importance).sum()


def _create_axis_nodes(
    indices: np.ndarray | int, centers: np.ndarray, steepness: np.ndarray, feature_count: int
) -> np.ndarray:
    nodes = np.zeros((len(centers), feature_count + 1))
    nodes[np.arange(len(centers)), indices] = steepness
    nodes[:, -1] = -steepness * centers
    return nodes


class PenalizedDesign(NamedTuple):
    """The design already in the fit (L×n), weighted as the targets are, and each row's penalty."""

    matrix: np.ndarray
    penalties: np.ndarray


class SelectedNodes(NamedTuple):
    indices: np.ndarray
    output_weights: np.ndarray
    design: PenalizedDesign
    """With the selected nodes added."""


def select_nodes(
    sample: StandardizedSample,
    design: PenalizedDesign,
    candidates: np.ndarray,
    max_count: int,
    noise: float,
    sampled_fraction: float,
) -> SelectedNodes:
    """Select up to `max_count` of the candidates' activations (M×n, weighted as the targets are).

    Where `sampled_fraction` is small, other rows will decide the output weights, and selection bias does
    little harm.
    """
    config, count, Y = SELECTION_CONFIG, sample.training_count, sample.targets
    H, F = design.matrix[:, :count], candidates[:, :count]
    penalty = noise / config.prior_variance + config.min_penalty_per_row * count
    inverse_gram, overlap = invert_penalized_gram(H @ H.T, design.penalties), H @ F.T
    projections = inverse_gram @ overlap  # each candidate as a combination of the design
    residuals = Y - to_float32(Y[:, :count] @ H.T @ inverse_gram) @ design.matrix
    cross_product = (F @ residuals[:, :count].T).astype(float)
    pivots = np.maximum(np.vecdot(F, F) - np.vecdot(overlap.T, projections.T), 0) + penalty

    first_gains = np.vecdot(cross_product, cross_product) / pivots
    shortlist = np.argsort(-first_gains)[: config.shortlist_factor * max_count]
    F, projections = F[shortlist], projections[:, shortlist]
    gram = F @ F.T - overlap[:, shortlist].T @ projections + penalty * np.eye(len(F))
    bias = noise * (len(Y) + config.selection_bias) * sampled_fraction
    order, factor, coefficients = select_forward(
        gram, cross_product[shortlist], min(max_count, len(F)), penalty, config.min_gain_ratio * bias
    )

    validation = candidates[shortlist[order], count:] - projections[:, order].T @ design.matrix[:, count:]
    validation = solve_triangular(factor, validation, trans="T", check_finite=False)
    gains = _compute_validation_gains(validation, coefficients, residuals[:, count:])
    gains = gains + config.training_weight * (np.vecdot(coefficients, coefficients) - bias)
    kept_count = int(np.cumsum(np.append(0, gains)).argmax())

    indices = shortlist[order[:kept_count]]
    return SelectedNodes(
        indices,
        solve_triangular(factor[:kept_count, :kept_count], coefficients[:kept_count], check_finite=False),
        PenalizedDesign(
            np.vstack([design.matrix, candidates[indices]]),
            np.append(design.penalties, [penalty] * kept_count),
        ),
    )


def _compute_validation_gains(
    directions: np.ndarray, coefficients: np.ndarray, residuals: np.ndarray
) -> np.ndarray:
    """Return by how much each node in turn lowers ‖residuals − Σ coefficientᵢ ⊗ directionᵢ‖²."""
    overlap = (directions @ directions.T) * (coefficients @ coefficients.T)
    first_order = 2 * np.vecdot(directions @ residuals.T, coefficients)
    return first_order - overlap.diagonal() - 2 * np.tril(overlap, -1).sum(axis=1)
