"""The features and directions that matter, from the square root of a network's gradient outer product."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elmx.core.gradient_outer_product import compute_gradient_outer_product
from elmx.core.network import Network
from elmx.data.batch import Batch


@dataclass(frozen=True)
class FeatureMetricConfig:
    max_projected_features: int = 128
    max_direction_count: int = 16
    uniform_fraction: float = 0.01
    """Of the weight, so that no feature is excluded."""


CONFIG = FeatureMetricConfig()


class FeatureMetric(NamedTuple):
    weights: np.ndarray
    """One for each scaled feature, with a sum of one."""
    projection: np.ndarray
    """p×r: the main directions, each scaled by its strength."""


def fit_feature_metric(network: Network, sample: Batch) -> FeatureMetric:
    gradients = compute_gradient_outer_product(network, sample)
    weights = np.sqrt(gradients.compute_diagonal())
    weights = (1 - CONFIG.uniform_fraction) * weights / (weights.sum() or 1) + CONFIG.uniform_fraction / len(
        weights
    )

    strongest = np.argsort(-weights, kind="stable")[: CONFIG.max_projected_features]
    eigenvalues, eigenvectors = np.linalg.eigh(gradients.compute_submatrix(strongest))
    projection = np.zeros((len(weights), min(len(strongest), CONFIG.max_direction_count)))
    projection[strongest] = (eigenvectors * np.sqrt(np.abs(eigenvalues)))[:, -CONFIG.max_direction_count :]
    return FeatureMetric(weights / weights.sum(), projection)
