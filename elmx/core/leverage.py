"""Estimate the leverage hᵀ(HᵀH + αI)⁻¹h of a new row, which says how loosely the training rows constrain it.

The exact value costs L² for each row. With D = (HᵀH + αI)^−½ · Z / √16 for a normal L×16 matrix Z, the sum of
the squares of hD estimates it, so D is 16 more columns of output weights. D is scaled so that the mean
leverage of the training rows is one. The symmetric root does not depend on the signs of the eigenvectors, so
every backend finds the same D.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from elmx.core.alpha_selection import HoldoutEvaluator
from elmx.core.factorizations import GramEigendecomposition
from elmx.data.seeding import RandomStream, create_rng

SKETCH_SIZE = 16  # estimates a leverage to about a third, and outliers exceed the thresholds many times over


class LeverageSketch(NamedTuple):
    """Further outputs of one network."""

    weights: np.ndarray
    """D, L×16."""
    intercept: np.ndarray


class LeverageEstimate(NamedTuple):
    sketches: list[LeverageSketch]
    """One for each network of a model."""
    sample_outputs: np.ndarray
    """m×16: their summed outputs on the sample, as they would be if each row were new."""


def create_leverage_sketch(
    decomposition: GramEigendecomposition, alpha: np.ndarray, prior_scales: np.ndarray | None, seed: int
) -> LeverageSketch:
    weights = decomposition.to_node_basis(
        compute_sketch_coefficients(decomposition, alpha, prior_scales, seed)
    )
    return LeverageSketch(weights, -decomposition.offsets.nodes @ weights)


def compute_sketch_coefficients(
    decomposition: GramEigendecomposition, alpha: np.ndarray, prior_scales: np.ndarray | None, seed: int
) -> np.ndarray:
    """Return D in the eigenbasis, k×16."""
    shape = decomposition.eigenvectors.shape[0], SKETCH_SIZE
    draws = create_rng(seed, RandomStream.LEVERAGE_SKETCH).standard_normal(shape)
    # The eigenvectors carry the scales.
    draws = draws if prior_scales is None else draws / prior_scales[:, None]
    shifted = decomposition.eigenvalues + _average_alpha(decomposition, alpha)
    mean_leverage = ((decomposition.eigenvalues / shifted).sum() + 1) / decomposition.offsets.total_weight
    return decomposition.to_eigenbasis(draws) / np.sqrt(SKETCH_SIZE * mean_leverage * shifted)[:, None]


def compute_sample_outputs(
    evaluators: Sequence[HoldoutEvaluator],
    alpha: np.ndarray,
    prior_scales: np.ndarray | None,
    seed: int,
    row_count: int,
) -> np.ndarray:
    """Return hD for a sample, m×16. In the fit without it, a row of leverage h has h / (1 − h)."""
    outputs = np.zeros((row_count, SKETCH_SIZE))
    for evaluator in evaluators:
        coefficients = compute_sketch_coefficients(evaluator.decomposition, alpha, prior_scales, seed)
        shared_alpha = np.array([[_average_alpha(evaluator.decomposition, alpha)]])
        leverage = evaluator.compute_leverage(shared_alpha)[:, 0]
        outputs[evaluator.indices] = evaluator.multiply_scores(coefficients) / np.sqrt(1 - leverage)
    return outputs


def _average_alpha(decomposition: GramEigendecomposition, alpha: np.ndarray) -> float:
    """Return one α for all the targets: the geometric mean over those that vary."""
    varying = alpha[decomposition.offsets.target_sum_of_squares > 0]
    return float(np.exp(np.log(varying if len(varying) else alpha).mean()))
