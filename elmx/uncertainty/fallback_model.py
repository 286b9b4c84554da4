"""The guard's fallback model, a ridge fit on its own layer H (m×F):

    β = (HᵀH + αI)⁻¹ (HᵀY + αβ₀),

where β₀ has the slopes of the effects that are exact lines, and is zero elsewhere.
"""

from dataclasses import dataclass

import numpy as np

from elmx.core.factorizations import GramEigendecomposition
from elmx.core.sample_ridge import SampleRidge
from elmx.uncertainty.fallback_layer import (
    FallbackLayer,
    FittedFallbackLayer,
    LinearReadout,
)


@dataclass(frozen=True)
class FallbackModelConfig:
    alpha_per_row: float = 1e-3
    min_alpha: float = 10.0
    """3 costs 0.005 of skill on shifted splits."""
    alpha_factors: tuple[float, ...] = (1, 10, 100, 1000)
    max_fallback_weight: float = 0.5
    """On small tables the average adds 0.004 to the ELM's R², and 0.02 to FWKELM's."""


CONFIG = FallbackModelConfig()


def compute_min_alpha(row_count: float) -> float:
    return CONFIG.alpha_per_row * row_count + CONFIG.min_alpha


def select_fallback_alpha(
    fitted_layer: FittedFallbackLayer, exact_slopes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the best α of each target, and the out-of-fold predictions, m×q, with it."""
    layer, ridge, _ = fitted_layer
    H, Y, weights = (batch := ridge.leave_one_out.batch).X, batch.Y, batch.weights
    prior_outputs = H @ layer.feature_map.convert_slopes(exact_slopes)
    if exact_slopes.any():
        ridge = SampleRidge.fit(H, Y - prior_outputs, weights, batch.folds)
    alphas = compute_min_alpha(len(Y)) * np.array(CONFIG.alpha_factors)
    candidates = [prior_outputs + ridge.predict_out_of_fold(alpha) for alpha in alphas]
    best = np.argmin([weights @ (Y - predictions) ** 2 for predictions in candidates], axis=0)
    return alphas[best], np.choose(best, candidates)


def solve_fallback(
    layer: FallbackLayer, decomposition: GramEigendecomposition, alpha: np.ndarray, exact_slopes: np.ndarray
) -> LinearReadout:
    prior = decomposition.to_eigenbasis(layer.feature_map.convert_slopes(exact_slopes))
    weights = decomposition._replace(cross_product=decomposition.cross_product + alpha * prior).solve(alpha)
    return layer.feature_map.create_readout(
        weights, decomposition.offsets.nodes, decomposition.offsets.targets
    )


def fit_blend_weight(disagreement: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return the w that minimizes ‖errors + (1 − w) · disagreement‖², for each target."""
    fallback_weight = -(errors * disagreement).sum(axis=0) / ((disagreement**2).sum(axis=0) + 1e-300)
    return 1 - np.clip(fallback_weight, 0, CONFIG.max_fallback_weight)
