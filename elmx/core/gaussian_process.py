"""Gaussian process regression (kriging): a kernel model whose length scales and noise are fitted.

The targets Y (n×q) are modelled as draws from a Gaussian process with an unknown mean m, a variance σ² for
each target, and the correlation

    A = K + nugget · diag(1 / weights),   where K = k(Σ θ · (uᵢ − uⱼ)²).

The output weights are a = A⁻¹(Y − m) = PY, where P = A⁻¹ − A⁻¹11ᵀA⁻¹ / 1ᵀA⁻¹1. The model fitted without a set
S of the rows has the residuals (P_SS)⁻¹ a_S on them (Dubrule, 1983).

θ and the nugget maximize the restricted likelihood. With m and σ² profiled out, twice its negative logarithm
is, averaged over the targets,

    (n − 1) · mean(log σ²) + log det A + log(1ᵀA⁻¹1).

Its differential is trace(M · dA), with M = P − mean(aaᵀ / σ²), so each value with its whole gradient costs
one inversion. That search uses a bounded sample, and runs on the host.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from elmx.backends import Array, Backend, get_host_backend
from elmx.core.activations import ACTIVATIONS
from elmx.core.hidden_layer import HiddenLayer, compute_hidden_activations
from elmx.core.linalg import compress_targets
from elmx.core.network import Network
from elmx.core.precision import EPSILON
from elmx.data.batch import Batch
from elmx.data.weighted_statistics import compute_variance

_INFEASIBLE_LOSS = 1e3  # per row: far above any value that the likelihood can take
_OPTIMIZER_OPTIONS = {
    "maxfun": 60,
    "maxls": 6,
    "ftol": 1e-5,
}  # a tiny nugget makes the loss too rough for more


@dataclass(frozen=True)
class LengthScaleConfig:
    max_row_count: int = 500
    """More rows barely move the scales, and each step is cubic in them."""
    initial_row_count: int = 160
    """Enough to tell which start is the better."""
    starts: tuple[tuple[float, float], ...] = ((0.0, -4.0), (-2.0, -12.0))
    """(log mean squared distance, log nugget) of a noisy table and of a smooth simulation. From the first
    alone, one of eleven standard test functions ends in a local optimum with 3.5 times the error."""
    log_theta_bounds: tuple[float, float] = (-20.0, 5.0)
    """From a feature with no effect to one that leaves a row no neighbors."""
    max_nugget: float = 50.0
    """Nothing but noise."""
    log_theta_std: float = 4.0
    """A weak prior: the features' scales seldom differ by more than a factor of 50."""


CONFIG = LengthScaleConfig()


class GaussianProcessFit(NamedTuple):
    network: Network
    nugget: float
    """The one used, which exceeds the one requested only if rounding would lose that."""
    precision_factor: Array
    """R (n×n, on the backend), with P = RᵀR."""

    def compute_holdout_residuals(
        self, backend: Backend, index_sets: Sequence[np.ndarray] | None, parameter_count: int
    ) -> np.ndarray:
        """Return the residuals on each of `index_sets` in turn or, with None, on each row alone.

        The k fitted parameters have seen every row, so Akaike's factor (n + k) / (n − k) raises the squares.
        """
        weights, factor = self.network.output_weights, self.precision_factor
        if index_sets is None:
            residuals = weights / backend.to_numpy((factor * factor).sum(axis=0))[:, None]
        else:
            blocks = (backend.compute_gram(factor[:, backend.asarray(indices)].T) for indices in index_sets)
            pairs = zip(map(backend.to_numpy, blocks), index_sets, strict=True)
            residuals = np.vstack([np.linalg.solve(block, weights[indices]) for block, indices in pairs])
        row_count = len(weights)
        return residuals * np.sqrt(
            (row_count + parameter_count) / max(row_count - parameter_count, row_count / 2)
        )


def solve_gaussian_process(
    backend: Backend, layer: HiddenLayer, sample: Batch, nugget: float
) -> GaussianProcessFit:
    """Solve for a layer with a node on each of the host rows."""
    kernel = compute_hidden_activations(backend, layer, sample.X)
    weights = sample.fill_weights().weights
    nugget = max(nugget, EPSILON * sample.row_count * float(weights.mean()))  # the factorization's rounding
    while (
        lower := backend.cholesky(backend.add_diagonal(kernel, backend.asarray(nugget / weights)))
    ) is None:
        nugget *= 10
    del kernel
    factor = backend.solve_triangular(lower, backend.xp.eye(sample.row_count))
    offset = sample.normalize_weights() @ sample.Y
    ones = factor.sum(axis=1)
    targets = backend.solve_triangular(lower, backend.asarray(sample.Y - offset))
    mean = backend.matmul(ones, targets) / (ones * ones).sum()
    output_weights = backend.solve_triangular(lower, targets - ones[:, None] * mean, transposed=True)
    factor -= ones[:, None] * (backend.matmul(ones, factor) / (ones * ones).sum())
    network = Network(layer, backend.to_numpy(output_weights), offset + backend.to_numpy(mean))
    return GaussianProcessFit(network, nugget, factor)


class LengthScales(NamedTuple):
    factors: np.ndarray
    """√θ, the reciprocal of each feature's length scale. A constant feature has 0."""
    nugget: float
    """The variance of the noise on a row of weight one, over that of the process. It is the ridge penalty."""


def fit_length_scales(
    sample: Batch, kernel: str, start: LengthScales | None = None, nugget: float | None = None
) -> LengthScales:
    """Maximize the likelihood on scaled, shuffled host rows. With a `start`, the search only refines that.

    A given `nugget` is kept, as far as rounding allows.
    """
    sample = sample.take(slice(CONFIG.max_row_count))
    if start is None and sample.row_count > CONFIG.initial_row_count:
        start = fit_length_scales(sample.take(slice(CONFIG.initial_row_count)), kernel, nugget=nugget)
    weights = sample.normalize_weights()
    mean_weight = float(sample.fill_weights().weights.mean())
    std = np.sqrt(compute_variance(sample.X, weights))
    varies, Y = std > 0, compress_targets(sample.Y, weights)
    if sample.row_count < 3 or not varies.any() or not Y.any():
        return LengthScales(np.divide(1, std, out=0 * std, where=varies), mean_weight)

    U = (sample.X - weights @ sample.X)[:, varies] / std[varies]
    unit_log_theta = -np.log(2 * U.shape[1])  # makes the mean squared distance one
    if start is None:
        starts = [
            np.append(np.full(U.shape[1], unit_log_theta + shift), noise) for shift, noise in CONFIG.starts
        ]
    else:
        known = (start.factors * std)[varies]
        theta = np.where(known > 0, known**2, np.exp(unit_log_theta))
        starts = [np.log(np.append(theta, start.nugget / mean_weight))]
    min_nugget = EPSILON * sample.row_count
    nugget_range = (
        [min_nugget, CONFIG.max_nugget] if nugget is None else [max(nugget / mean_weight, min_nugget)] * 2
    )
    bounds = [CONFIG.log_theta_bounds] * U.shape[1] + [np.log(nugget_range)]
    arguments = (U, Y, 1 / (sample.row_count * weights), kernel)
    results = [
        minimize(_compute_loss, x, arguments, "L-BFGS-B", jac=True, bounds=bounds, options=_OPTIMIZER_OPTIONS)
        for x in starts
    ]
    best = min(results, key=lambda result: result.fun).x

    factors = np.zeros(len(varies))
    factors[varies] = np.exp(best[:-1] / 2) / std[varies]
    return LengthScales(factors, float(np.exp(best[-1])) * mean_weight)


def _compute_loss(
    log_parameters: np.ndarray, U: np.ndarray, Y: np.ndarray, relative_noise: np.ndarray, kernel: str
) -> tuple[float, np.ndarray]:
    """Return the loss per row, prior included, and its gradient. The parameters are θ and the nugget."""
    host = get_host_backend()
    activation = ACTIVATIONS[kernel]
    log_theta = log_parameters[:-1]
    row_count, noise = len(U), np.exp(log_parameters[-1]) * relative_noise
    V = U * np.exp(log_theta / 2)
    z = activation.slope * cdist(V, V, "sqeuclidean")
    K = activation.evaluate_formula(z)
    if (lower := host.cholesky(host.add_diagonal(K, noise))) is None:
        return _INFEASIBLE_LOSS, np.zeros_like(log_parameters)

    whitening, _ = dtrtri(lower, lower=True)
    ones, targets = whitening.sum(axis=1), whitening @ Y
    targets -= np.outer(ones, ones @ targets / (ones @ ones))
    variances = (targets**2).sum(axis=0) / (row_count - 1)
    prior_scores = (log_theta - log_theta.mean()) / CONFIG.log_theta_std
    loss = (
        (row_count - 1) * np.log(variances).mean() + 2 * np.log(lower.diagonal()).sum() + np.log(ones @ ones)
    )

    removed = whitening.T @ np.column_stack(
        [ones / np.linalg.norm(ones), targets / np.sqrt(variances * Y.shape[1])]
    )
    M = whitening.T @ whitening - removed @ removed.T
    nugget_gradient = M.diagonal() @ noise
    # dA / d log θ = dk/d(d²) · (vᵢ − vⱼ)², and Σ M (vᵢ − vⱼ)² = 2 (Σ rowsum(M) v² − vᵀMv).
    assert activation.derivative is not None
    M *= -activation.slope * activation.derivative(z, K)
    theta_gradient = 2 * (
        (V * (M @ V)).sum(axis=0) - M.sum(axis=1) @ V**2 + prior_scores / CONFIG.log_theta_std
    )
    return (loss + prior_scores @ prior_scores) / row_count, np.append(
        theta_gradient, nugget_gradient
    ) / row_count
