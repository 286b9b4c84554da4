"""Score the relevance of each feature before any node exists, and reduce many features to a few.

A feature can matter through a linear trend, a nonlinear effect, the size of the errors, or its product with
another feature. The last two find interactions that have no marginal effect. Each score is a variance
explained, less its selection bias: what the best of as many irrelevant features would explain.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elmx.core.linalg import compute_principal_components, invert_penalized_gram, to_float32
from elmx.initialization.standardized_sample import StandardizedSample


@dataclass(frozen=True)
class ScreeningConfig:
    polynomial_degree: int = 3
    squash_scale: float = 0.7
    """Nonlinear effects are polynomials in tanh(scale · z), which outliers cannot dominate."""
    max_trend_features: int = 64
    max_pair_features: int = 320
    pair_target_count: int = 2
    uniform_fraction: float = 0.09
    """Of the total score, which all features share, in case the screen misses one."""
    uniform_score: float = 2.7
    """Divided by √n, and shared likewise."""


@dataclass(frozen=True)
class ReductionConfig:
    max_feature_count: int = 64
    """More are reduced to the next three counts."""
    kept_count: int = 36
    component_count: int = 24
    trend_count: int = 4
    max_trend_features: int = 500
    trend_noise: float = 0.15
    """Assumed by the ridge fit, whose slopes have the relevances as prior variances."""
    trend_relevance: float = 0.4
    """Of a trend that explains all of its target."""


CONFIG, REDUCTION_CONFIG = ScreeningConfig(), ReductionConfig()


def screen_features(sample: StandardizedSample) -> np.ndarray:
    """Return the relevance of each feature. The values are positive, and sum to one."""
    features = sample.features[:-1]
    row_count = sample.row_count
    degree = CONFIG.polynomial_degree
    linear, residuals = _score_trends(features * sample.sqrt_weights, sample.targets)
    squashed = np.tanh(np.float32(CONFIG.squash_scale) * features)
    nonlinear, heteroscedastic = _score_polynomials(sample, squashed, residuals)
    noise = float(np.vdot(residuals, residuals)) / row_count
    explained = linear + _subtract_selection_bias(nonlinear, residuals, degree)
    explained += noise / 2 * _subtract_selection_bias(heteroscedastic, np.ones((1, row_count)), degree + 1)

    candidates = np.argsort(-(linear + nonlinear + noise * heteroscedastic))[: CONFIG.max_pair_features]
    explained[candidates] += _score_products(
        squashed[candidates], residuals[: CONFIG.pair_target_count], sample.sqrt_weights
    )
    scores = np.sqrt(explained / len(residuals))
    scores += (CONFIG.uniform_fraction * scores.sum() + CONFIG.uniform_score / np.sqrt(row_count)) / len(
        scores
    )
    return scores / scores.sum()


def _subtract_selection_bias(explained: np.ndarray, targets: np.ndarray, term_count: int) -> np.ndarray:
    """Return the excess over the largest of as many χ² variables, by the bound of Laurent and Massart."""
    row_count = targets.shape[1]
    covariance = (targets @ targets.T).astype(float) / row_count
    scale = np.vdot(covariance, covariance) / (covariance.trace() + 1e-30) + 1e-30
    degrees_of_freedom = term_count * covariance.trace() / scale
    log_count = np.log(len(explained) + 1)
    bias = scale / row_count * (degrees_of_freedom + 2 * np.sqrt(degrees_of_freedom * log_count) + log_count)
    return np.maximum(explained - bias, 0)


def _score_trends(features: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return what each feature explains linearly, and the residuals of a ridge fit on the strongest."""
    row_count, count = targets.shape[1], CONFIG.max_trend_features
    cross_product = features @ targets.T
    marginal = np.vecdot(cross_product, cross_product) / row_count**2
    count = count if len(features) < row_count / 4 else min(row_count // 20, count)
    strongest = np.argsort(-marginal)[:count]
    selected = features[strongest]
    inverse = invert_penalized_gram(selected @ selected.T, 2 * len(selected) + row_count / 100)
    slopes = inverse @ cross_product[strongest]
    residuals = targets - to_float32(slopes.T) @ selected

    # A feature that only correlates with another has a marginal trend, but little slope in the joint fit.
    joint = marginal.astype(float)
    joint[strongest] = np.vecdot(slopes, slopes)
    capped_marginal = np.minimum(_subtract_selection_bias(marginal, targets, 1), 4 * joint)
    return (capped_marginal + _subtract_selection_bias(joint, residuals, 1)) / 2, residuals


def _score_polynomials(
    sample: StandardizedSample, squashed: np.ndarray, residuals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return what orthogonal polynomials of each feature explain: of the residuals, and of their size."""
    constant = sample.sqrt_weights
    sizes = _orthonormalize(np.linalg.norm(residuals, axis=0, keepdims=True), [constant])
    responses = np.vstack([residuals, sizes]).T / np.float32(sample.row_count)
    basis = [constant, _orthonormalize(sample.features[:-1] * constant, [constant])]
    power = squashed * constant
    for _ in range(CONFIG.polynomial_degree):
        power = _orthonormalize(power * squashed, basis)
        basis.append(power)
    linear, *higher_orders = ((term @ responses) ** 2 for term in basis[1:])
    explained = np.sum(higher_orders, axis=0)
    return explained[:, :-1].sum(axis=1), explained[:, -1] + linear[:, -1]


def _score_products(squashed: np.ndarray, residuals: np.ndarray, sqrt_weights: np.ndarray) -> np.ndarray:
    """Return what each feature explains through its best product with another, from Z diag(r) Zᵀ."""
    feature_count, row_count = squashed.shape
    factors = _orthonormalize(squashed * sqrt_weights, [sqrt_weights])
    squared_correlations = (factors @ factors.T / row_count) ** 2
    explained = np.zeros(feature_count)
    for residual in residuals:
        products = (factors * (residual / np.maximum(sqrt_weights, 1e-3)) @ factors.T / row_count) ** 2
        np.fill_diagonal(products, 0)
        noise = np.vecdot(factors * residual, factors * residual) / row_count
        null_variance = (
            np.outer(noise, noise) / (residual @ residual + 1e-12) * (1 + 2 * squared_correlations)
        )
        explained += np.maximum(products - null_variance * (4 * np.log(feature_count + 1) + 2), 0).max(axis=1)
    return explained


def _orthonormalize(terms: np.ndarray, basis: list[np.ndarray]) -> np.ndarray:
    """Remove each row's part along the basis, in place, and scale it to a mean square of one."""
    row_count = terms.shape[1]
    for previous in basis:
        terms -= previous * (np.vecdot(terms, previous) / row_count)[:, None]
    terms /= np.sqrt(np.vecdot(terms, terms) / row_count + 1e-6)[:, None]
    return terms


class ReducedFeatures(NamedTuple):
    features: np.ndarray
    """r×n."""
    relevance: np.ndarray
    projection: np.ndarray
    """r×p, which gives these features from the original ones."""


def reduce_features(
    sample: StandardizedSample, relevance: np.ndarray, rng: np.random.Generator
) -> ReducedFeatures:
    """Return the most relevant features, the principal components of the rest, and linear trends of all."""
    config, feature_count = REDUCTION_CONFIG, len(relevance)
    if feature_count <= config.max_feature_count:
        return ReducedFeatures(sample.features[:-1], relevance, np.eye(feature_count))
    ranked = np.argsort(-relevance)
    kept = ranked[: config.kept_count]
    parts = (
        ReducedFeatures(
            sample.features[kept], relevance[kept], _scatter_columns(np.eye(len(kept)), kept, feature_count)
        ),
        _compute_components(sample, relevance, ranked[config.kept_count :], rng),
        _compute_trends(sample, relevance, ranked[: config.max_trend_features]),
    )
    features, scores, projection = map(np.concatenate, zip(*parts, strict=True))
    return ReducedFeatures(features, scores / scores.sum(), projection)


def _compute_components(
    sample: StandardizedSample, relevance: np.ndarray, indices: np.ndarray, rng: np.random.Generator
) -> ReducedFeatures:
    scales = np.sqrt(relevance[indices])
    features = sample.features[indices] * to_float32(scales)[:, None]
    directions, variances = compute_principal_components(
        features * sample.sqrt_weights, REDUCTION_CONFIG.component_count, rng
    )
    directions /= np.sqrt(variances)[:, None]
    projection = _scatter_columns(directions * scales, indices, len(relevance))
    return ReducedFeatures(to_float32(directions) @ features, variances, projection)


def _compute_trends(
    sample: StandardizedSample, relevance: np.ndarray, indices: np.ndarray
) -> ReducedFeatures:
    """Return ridge predictions of the leading targets, which collect effects too small to find one by one.

    A training row gets its leave-one-out prediction, or the trend would seem better than it is.
    """
    config = REDUCTION_CONFIG
    count = sample.training_count
    features = sample.features[indices]
    sqrt_weights = sample.sqrt_weights[:count]
    Y = sample.targets[: config.trend_count, :count]
    Z = features[:, :count] * sqrt_weights
    inverse = invert_penalized_gram(Z @ Z.T, config.trend_noise / relevance[indices])
    slopes = Y @ Z.T @ inverse
    trends = to_float32(slopes) @ features
    leverage = np.clip(np.einsum("in,in->n", to_float32(inverse) @ Z, Z), 0, 0.99)
    residuals = Y - trends[:, :count] * sqrt_weights
    trends[:, :count] -= residuals * leverage / (1 - leverage) / np.maximum(sqrt_weights, 1e-3)

    weighted = trends[:, :count] * sqrt_weights
    std = np.sqrt(np.vecdot(weighted, weighted) / count + 1e-6)[:, None]
    explained = np.maximum(np.vecdot(weighted / std, Y) / count, 0) ** 2 / len(sample.targets)
    projection = _scatter_columns(slopes / std, indices, len(relevance))
    return ReducedFeatures(trends / std, config.trend_relevance * explained + relevance.min(), projection)


def _scatter_columns(columns: np.ndarray, indices: np.ndarray, column_count: int) -> np.ndarray:
    matrix = np.zeros((len(columns), column_count))
    matrix[:, indices] = columns
    return matrix
