"""Kernel ridge regression on L centers instead of on every row (Nyström's method).

With K = CCᵀ the L×L kernel of the centers, the penalty α · βᵀKβ is a plain ridge penalty on the features
Φ = H·C⁻ᵀ, whose inner products approximate the kernel.
"""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from elmx.backends import Array, Backend, get_host_backend, select_solver_backend
from elmx.core.factorizations import GramEigendecomposition, decompose_gram
from elmx.core.hidden_layer import HiddenLayer, compute_hidden_activations, create_rbf_layer
from elmx.core.network import Network
from elmx.core.precision import POLICY, create_overflow_error
from elmx.core.scaler import Scaler
from elmx.core.sufficient_statistics import SufficientStatistics, reduce_by_qr
from elmx.data.batch import Batch
from elmx.data.weighted_statistics import compute_variance


def normalize_distances(scaler: Scaler, sample: Batch) -> Scaler:
    """Return the scaler, rescaled so that the mean squared distance between the host rows is one."""
    variances = compute_variance(scaler.transform(sample.X), sample.normalize_weights())
    return scaler.multiply(np.full(len(variances), (2 * variances.sum() or 1) ** -0.5))


class NystromBasis:
    """Matérn nodes at unscaled `centers` (L×p), with their own kernel as the penalty."""

    def __init__(self, backend: Backend, scaler: Scaler, centers: np.ndarray) -> None:
        self.layer = create_rbf_layer(scaler, scaler.transform(centers), 1.0, "matern")
        self._backend = select_solver_backend(backend, self.layer.node_count)
        self._lower = self._factorize_kernel(compute_hidden_activations(self._backend, self.layer, centers))

    def decompose(self, statistics: SufficientStatistics) -> GramEigendecomposition:
        """Decompose the statistics of `layer`, in the basis where the penalty is plain."""
        backend = self._backend
        lower = self._lower
        statistics = statistics.to_backend(self._backend)
        whitened = statistics._replace(
            gram_matrix=backend.solve_triangular(
                lower, backend.solve_triangular(lower, statistics.gram_matrix).T
            ),
            cross_product=backend.solve_triangular(lower, statistics.cross_product),
        )
        decomposition = decompose_gram(backend, whitened)
        eigenvectors = backend.solve_triangular(lower, decomposition.eigenvectors, transposed=True)
        return decomposition._replace(eigenvectors=eigenvectors)

    def _factorize_kernel(self, kernel: Array) -> Array:
        for jitter in POLICY.kernel_jitters:
            if (lower := self._backend.cholesky(self._backend.add_diagonal(kernel, jitter))) is not None:
                return lower
        raise create_overflow_error(self.layer)


def compute_kernel_rank(layer: HiddenLayer, centers: np.ndarray, min_pivot: float) -> int:
    """Return how many of a layer's unscaled centers reproduce its kernel to within `min_pivot`."""
    return int(
        dpstrf(compute_hidden_activations(get_host_backend(), layer, centers), min_pivot, lower=True)[2]
    )


def create_gaussian_layer(centers: np.ndarray) -> HiddenLayer:
    """Return the nodes exp(−‖x − c‖²)."""
    return create_rbf_layer(Scaler.create_identity(centers.shape[1]), centers, 1.0, "rbf")


def solve_nystrom_by_qr(sample: Batch, centers: np.ndarray, alpha: float) -> Network:
    """Fit Gaussian nodes to host rows, with an α so small that the normal equations would lose it."""
    host, weights = get_host_backend(), sample.normalize_weights()
    # Pivoting keeps only the centers that add something which float64 can resolve.
    kernel = compute_hidden_activations(host, create_gaussian_layer(centers), centers)
    factor, order, rank, _ = dpstrf(kernel, POLICY.min_kernel_pivot, lower=True)
    layer = create_gaussian_layer(centers[order[:rank] - 1])
    lower = np.tril(factor[:rank, :rank])
    features = solve_triangular(lower, compute_hidden_activations(host, layer, sample.X).T, lower=True).T
    feature_mean, target_mean = weights @ features, weights @ sample.Y

    sqrt_weights = np.sqrt(sample.fill_weights().weights)[:, None]
    design = np.vstack([sqrt_weights * (features - feature_mean), np.sqrt(alpha) * np.eye(rank)])
    targets = np.vstack([sqrt_weights * (sample.Y - target_mean), np.zeros((rank, sample.Y.shape[1]))])
    coefficients = solve_triangular(*reduce_by_qr(host, design, targets))
    output_weights = solve_triangular(lower, coefficients, lower=True, trans="T")
    return Network(layer, output_weights, target_mean - feature_mean @ coefficients)
