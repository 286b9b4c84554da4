"""Learn from the targets how a distance should weigh the features, with no gradient descent.

Start from the scores of `feature_screening`. Fit a small smooth network, multiply each feature's weight by
the root mean square of the gradient along it, and repeat (the recursive feature machine of Radhakrishnan,
Beaglehole, Pandit and Belkin, 2024). The round with the lowest GCV error is kept.
"""

from dataclasses import dataclass

import numpy as np

from elmx.backends import Backend
from elmx.core.alpha_selection import compute_gcv_errors, select_alpha_by_gcv
from elmx.core.gradient_outer_product import compute_gradient_outer_product
from elmx.core.linalg import compress_targets, divide_or_zero
from elmx.core.normal_equations import accumulate_batch
from elmx.core.nystrom import NystromBasis, normalize_distances
from elmx.core.scaler import Scaler
from elmx.data.batch import Batch
from elmx.initialization.feature_screening import screen_features
from elmx.initialization.standardized_sample import standardize_sample


@dataclass(frozen=True)
class LearnedWeightsConfig:
    """On the public regression tables, larger values cost time and gain nothing."""

    row_count: int = 3000
    node_count: int = 200
    round_count: int = 7


CONFIG = LearnedWeightsConfig()


def learn_feature_weights(backend: Backend, scaler: Scaler, sample: Batch) -> np.ndarray:
    """Return a weight for each scaled feature, with a sum of one, from a shuffled host sample."""
    Y = compress_targets(sample.Y, sample.normalize_weights())
    sample = sample._replace(X=scaler.transform(sample.X), Y=Y)
    weights = _compute_initial_weights(sample)

    sample, rounds = sample.take(slice(CONFIG.row_count)), list[tuple[float, np.ndarray]]()
    centers = sample.X[: CONFIG.node_count]
    centering = Scaler.create_identity(len(weights)).center_on(centers)
    for _ in range(CONFIG.round_count):
        weights = weights / (weights.max() or 1)
        basis = NystromBasis(backend, normalize_distances(centering.multiply(weights), sample), centers)
        decomposition = basis.decompose(accumulate_batch(backend, sample, basis.layer))
        alpha = select_alpha_by_gcv(decomposition)
        rounds.append((compute_gcv_errors(decomposition, alpha).trace(), weights))
        gradients = compute_gradient_outer_product(decomposition.solve_network(basis.layer, alpha), sample)
        weights = weights * np.sqrt(gradients.compute_diagonal())
    _, weights = min(rounds, key=lambda result: result[0])
    return weights / weights.sum() if weights.any() else np.full(len(weights), 1 / len(weights))


def _compute_initial_weights(sample: Batch) -> np.ndarray:
    """Return each feature's relevance over its standard deviation, or zero for a constant feature.

    Among many irrelevant features, a first network with equal weights learns nothing.
    """
    is_held_out = np.full(sample.row_count, False)
    standardized, moments = standardize_sample(
        sample.X, sample.Y, sample.normalize_weights(), is_held_out, np.random.default_rng(0)
    )
    varies = moments.std > 0
    weights = divide_or_zero(np.ones(len(varies)), moments.std)
    if varies.any() and len(standardized.targets):
        weights[varies] *= screen_features(standardized)
    return weights
