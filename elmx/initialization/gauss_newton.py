"""Optimize the weights of a few nodes by damped Gauss-Newton steps.

With features Z ((p + 1)×n), nodes W (L×(p + 1)) and the design H = [f(WZ); Z], the steps lower

    ‖Y − BᵀH‖² + noise · (Σ B² / prior variance of B + Σ W² / prior variance of W).

B is solved for exactly at each W (variable projection), and each step in W is one linear solve. Between
steps, MacKay's evidence rule re-estimates the noise and a prior variance for each feature, which switches off
the irrelevant ones. The validation rows decide when to stop.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elmx.core.activations import Activation
from elmx.core.linalg import ConjugateGradients, invert_penalized_gram, to_float32
from elmx.initialization.standardized_sample import StandardizedSample


@dataclass(frozen=True)
class GaussNewtonConfig:
    cg_iteration_count: int = 5
    n_iter_no_change: int = 5
    min_relative_improvement: float = 0.002
    initial_steepness: float = 0.8
    initial_bias_std: float = 0.7
    initial_noise: float = 0.3
    initial_damping: float = 3.0
    weight_variance: float = 0.6
    """The initial prior of a node's squared weights, in total."""
    output_variance: float = 0.5
    """The initial prior of an output weight."""
    prior_observation_count: float = 2.0
    """An initial prior counts as this many observations of its variance."""
    own_variance_fraction: float = 0.2
    """Of a weight's prior variance, the part that comes from its own square, which favors sparse nodes."""
    validation_noise_fraction: float = 0.1
    """Of the noise estimate, the part that comes from the validation error."""
    absorbed_slope_fraction: float = 0.8
    """Of a node's mean derivative, the part that the linear terms are assumed to absorb."""
    min_noise: float = 1e-5


CONFIG = GaussNewtonConfig()


class OptimizedNodes(NamedTuple):
    weights: np.ndarray
    """W, L×(p + 1)."""
    output_weights: np.ndarray
    """B, (L + p + 1)×q."""
    validation_error: float
    """The mean squared error."""


class _Prior(NamedTuple):
    noise: float
    feature_variances: np.ndarray
    """Of the weights from each feature, and of the biases."""
    weight_variances: np.ndarray
    """Of each entry of W."""
    output_variances: np.ndarray
    """Of each row of B."""


class _Evaluation(NamedTuple):
    """Nodes evaluated on the training rows."""

    weights: np.ndarray
    preactivations: np.ndarray
    activations: np.ndarray
    design: np.ndarray
    gram: np.ndarray
    cross_product: np.ndarray


class _LinearFit(NamedTuple):
    inverse_gram: np.ndarray
    output_weights: np.ndarray
    residuals: np.ndarray
    sse: float
    loss: float


class _Curvature(NamedTuple):
    """The Gauss-Newton matrix, approximated as (a matrix over nodes) ⊗ (one over features), diagonalized."""

    node_vectors: np.ndarray
    feature_vectors: np.ndarray
    """Eigenvectors times the prior standard deviation of each feature, so that the prior is the identity."""
    eigenvalues: np.ndarray

    def solve(self, right_hand_side: np.ndarray, damping: float) -> np.ndarray:
        rotated = self.node_vectors.T @ right_hand_side @ self.feature_vectors
        return self.node_vectors @ (rotated / (self.eigenvalues + damping)) @ self.feature_vectors.T


def optimize_nodes(
    activation: Activation,
    sample: StandardizedSample,
    relevance: np.ndarray,
    node_count: int,
    max_step_count: int,
    rng: np.random.Generator,
) -> OptimizedNodes:
    """Return nodes that fit the targets, starting at random along the relevant features."""
    assert activation.derivative is not None
    training, validation = sample.split()
    feature_gram = ((training.features * training.sqrt_weights**2) @ training.features.T).astype(float)
    variances = np.append(CONFIG.weight_variance * relevance, 1.0)
    output_variances = np.concatenate([np.full(node_count, CONFIG.output_variance), variances])
    prior = initial_prior = _Prior(CONFIG.initial_noise, variances, variances, output_variances)
    weights = _draw_initial_weights(variances, feature_gram / training.row_count, node_count, rng)
    nodes = _evaluate(activation, weights, training)
    damping = CONFIG.initial_damping
    errors = []
    # Later nodes are preferred unless the validation rows can tell that they are worse.
    tolerance = 1 + 0.3 / np.sqrt(validation.row_count)

    while True:
        fit = _fit_output_weights(nodes, prior, training)
        predictions = to_float32(fit.output_weights.T) @ compute_design(activation, nodes.weights, validation)
        residuals = validation.targets - predictions
        errors.append(float(np.vdot(residuals, residuals)) / residuals.size)
        if errors[-1] <= tolerance * min(errors):
            best = OptimizedNodes(nodes.weights, fit.output_weights, errors[-1])
        if len(errors) > max_step_count or _has_stalled(errors):
            return best

        derivatives = activation.derivative(nodes.preactivations, nodes.activations) * training.sqrt_weights
        curvature = _approximate_curvature(derivatives, fit.output_weights[:node_count], feature_gram, prior)
        step = _solve_step(nodes, fit, derivatives, curvature, prior, damping, training)
        nodes, damping = _search_line(activation, nodes, step, fit.loss, prior, damping, training)
        prior = _update_prior(prior, initial_prior, nodes.weights, fit, curvature, errors[-1])


def compute_design(activation: Activation, weights: np.ndarray, sample: StandardizedSample) -> np.ndarray:
    """Return H = [f(WZ); Z], with each column weighted as the targets are."""
    return _stack_design(activation.evaluate_formula(to_float32(weights) @ sample.features), sample)


def _stack_design(activations: np.ndarray, sample: StandardizedSample) -> np.ndarray:
    design = np.concatenate([activations, sample.features])
    design *= sample.sqrt_weights
    return design


def _draw_initial_weights(
    variances: np.ndarray, covariance: np.ndarray, node_count: int, rng: np.random.Generator
) -> np.ndarray:
    directions = rng.standard_normal((node_count, len(variances) - 1)) * np.sqrt(variances[:-1])
    std = np.sqrt(np.abs(np.vecdot(directions @ covariance[:-1, :-1], directions)) + 1e-3)
    biases = CONFIG.initial_bias_std * rng.standard_normal(node_count)
    return np.column_stack([directions * (CONFIG.initial_steepness / std)[:, None], biases])


def _has_stalled(errors: list[float]) -> bool:
    earlier, recent = errors[: -CONFIG.n_iter_no_change], errors[-CONFIG.n_iter_no_change :]
    return len(earlier) > 1 and min(recent) > (1 - CONFIG.min_relative_improvement) * min(earlier)


def _evaluate(activation: Activation, weights: np.ndarray, sample: StandardizedSample) -> _Evaluation:
    preactivations = to_float32(weights) @ sample.features
    activations = activation.evaluate_formula(preactivations)
    design = _stack_design(activations, sample)
    return _Evaluation(
        weights, preactivations, activations, design, design @ design.T, design @ sample.targets.T
    )


def _fit_output_weights(nodes: _Evaluation, prior: _Prior, sample: StandardizedSample) -> _LinearFit:
    penalties = prior.noise / prior.output_variances
    inverse_gram = invert_penalized_gram(nodes.gram, penalties)
    B = inverse_gram @ nodes.cross_product
    residuals = sample.targets - to_float32(B.T) @ nodes.design
    sse = float(np.vdot(residuals, residuals))
    penalty = penalties @ np.vecdot(B, B) + prior.noise * np.vdot(
        nodes.weights, nodes.weights / prior.weight_variances
    )
    return _LinearFit(inverse_gram, B, residuals, sse, sse + penalty)


def _approximate_curvature(
    derivatives: np.ndarray, B: np.ndarray, feature_gram: np.ndarray, prior: _Prior
) -> _Curvature:
    mean, absorbed = derivatives.mean(axis=1), 1 - (1 - CONFIG.absorbed_slope_fraction) ** 2
    overlap = derivatives @ derivatives.T / derivatives.shape[1] - absorbed * np.outer(mean, mean)
    node_values, node_vectors = np.linalg.eigh(overlap * (B @ B.T))
    std = np.sqrt(prior.feature_variances)[:, None]
    feature_values, feature_vectors = np.linalg.eigh(std * feature_gram * std.T)
    eigenvalues = np.outer(np.maximum(node_values, 0), np.maximum(feature_values, 0))
    return _Curvature(node_vectors, std * feature_vectors, eigenvalues)


def _solve_step(
    nodes: _Evaluation,
    fit: _LinearFit,
    derivatives: np.ndarray,
    curvature: _Curvature,
    prior: _Prior,
    damping: float,
    sample: StandardizedSample,
) -> np.ndarray:
    """Solve (JᵀPJ + decay) · step = JᵀR − decay · W by conjugate gradients, preconditioned by `curvature`.

    J is the Jacobian of the outputs in W, and P removes what B could fit anyway. Forming JᵀPJ would cost
    (L·p)² for each row, and a product with it costs L·p.
    """
    Z, H, shape = sample.features, nodes.design, nodes.weights.shape
    B = to_float32(fit.output_weights[: len(derivatives)])
    inverse_gram = to_float32(fit.inverse_gram)
    decay = (prior.noise + damping) / prior.weight_variances

    def multiply_by_transposed_jacobian(outputs: np.ndarray) -> np.ndarray:
        at_nodes = np.dot(B, outputs)  # unlike `@`, this uses BLAS for one output too
        at_nodes *= derivatives
        return at_nodes @ Z.T

    def multiply_by_matrix(direction: np.ndarray) -> np.ndarray:
        at_nodes = to_float32(direction) @ Z
        at_nodes *= derivatives
        outputs = B.T @ at_nodes
        outputs -= outputs @ H.T @ inverse_gram @ H
        return multiply_by_transposed_jacobian(outputs) + decay * direction

    def precondition(column: np.ndarray) -> np.ndarray:
        return curvature.solve(column.reshape(shape), prior.noise + damping).reshape(-1, 1)

    descent = (
        multiply_by_transposed_jacobian(fit.residuals) - prior.noise * nodes.weights / prior.weight_variances
    )
    solver = ConjugateGradients(np.zeros((descent.size, 1)), descent.reshape(-1, 1), precondition)
    for _ in range(CONFIG.cg_iteration_count):
        solver.advance(multiply_by_matrix(solver.direction.reshape(shape)).reshape(-1, 1))
    return solver.solution.reshape(shape)


def _search_line(
    activation: Activation,
    nodes: _Evaluation,
    step: np.ndarray,
    loss: float,
    prior: _Prior,
    damping: float,
    sample: StandardizedSample,
) -> tuple[_Evaluation, float]:
    """Take as much of the step as lowers the loss, and adapt the damping to how much that was."""
    for step_length, damping_factor in ((1.0, 1 / 3), (0.4, 2.0), (0.15, 2.0)):
        candidate = _evaluate(activation, nodes.weights + step_length * step, sample)
        if _fit_output_weights(candidate, prior, sample).loss < loss:
            return candidate, damping * damping_factor
    return nodes, damping * 10


def _update_prior(
    prior: _Prior,
    initial_prior: _Prior,
    weights: np.ndarray,
    fit: _LinearFit,
    curvature: _Curvature,
    validation_error: float,
) -> _Prior:
    """Set each variance to a sum of squares over the degrees of freedom that the rows determine."""
    node_count = len(weights)
    value_count = fit.residuals.size
    pseudo_count = CONFIG.prior_observation_count
    determined = (curvature.eigenvalues / (curvature.eigenvalues + prior.noise)).sum(axis=0)
    feature_dof = curvature.feature_vectors**2 @ determined / prior.feature_variances
    shrinkage = fit.inverse_gram.diagonal() * prior.noise / prior.output_variances
    output_dof = len(fit.residuals) * np.clip(1 - shrinkage, 0, 1)
    residual_dof = max(value_count - feature_dof.sum() - output_dof.sum(), value_count / 4)
    blend = CONFIG.validation_noise_fraction
    noise = (1 - blend) * fit.sse / residual_dof + blend * min(validation_error, 1)

    squares, B = weights**2, fit.output_weights[:node_count]
    feature_variances = (squares.sum(axis=0) + pseudo_count * initial_prior.feature_variances) / (
        feature_dof + pseudo_count
    )
    weight_variances = (
        1 - CONFIG.own_variance_fraction
    ) * feature_variances + CONFIG.own_variance_fraction * squares
    output_variances = initial_prior.output_variances.copy()
    output_variances[:node_count] = (np.vdot(B, B) + pseudo_count * CONFIG.output_variance) / (
        output_dof[:node_count].sum() + pseudo_count
    )
    return _Prior(max(noise, CONFIG.min_noise), feature_variances, weight_variances, output_variances)
