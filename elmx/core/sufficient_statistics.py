"""The weighted moments of H and Y from which every ridge solution follows, and how two sets of them merge.

Let Hc and Yc be the rows less their means, each multiplied by the square root of its weight. The statistics
hold either

    products:     gram_matrix = HcᵀHc (L×L),             cross_product = HcᵀYc (L×q), or
    QR factors:   gram_matrix = R (k×L), RᵀR = HcᵀHc,    cross_product = Z (k×q), RᵀZ = HcᵀYc.

QR factors keep the digits that squaring loses. Nothing is q×q, so the size is linear in the targets. Because
statistics merge exactly, blocks, threads, files, folds, `partial_fit` and Dask all share one code path.
"""

import math
from typing import NamedTuple

import numpy as np

from elmx.backends import Array, Backend, get_array_backend, tree_to_backend, tree_to_host


class SufficientStatistics(NamedTuple):
    total_weight: float
    total_squared_weight: float
    node_mean: Array
    target_mean: Array
    gram_matrix: Array
    cross_product: Array
    target_sum_of_squares: Array
    """Of each column of Yc."""
    is_qr_factor: bool = False

    @classmethod
    def from_activations(cls, H: np.ndarray, Y: np.ndarray, weights: np.ndarray) -> "SufficientStatistics":
        """Return the statistics of host rows whose activations H, m×L, are already computed."""
        total_weight, sqrt_weights = float(weights.sum()), np.sqrt(weights)[:, None]
        node_mean = weights @ H / total_weight
        target_mean = Y[0] + weights @ (Y - Y[0]) / total_weight
        H, Y = H - node_mean, sqrt_weights * (Y - target_mean)
        H *= sqrt_weights
        moments = node_mean, target_mean, H.T @ H, H.T @ Y, (Y * Y).sum(axis=0)
        return cls(total_weight, float(weights @ weights), *moments)

    @property
    def effective_row_count(self) -> float:
        """The number of equally weighted rows that hold as much information."""
        return self.total_weight**2 / self.total_squared_weight if self.total_squared_weight > 0 else 1.0

    def is_finite(self) -> bool:
        matrix = self.gram_matrix
        squares = matrix * matrix if self.is_qr_factor else matrix.diagonal()
        return math.isfinite(float(squares.sum() + self.target_sum_of_squares.sum()))

    def to_backend(self, backend: Backend) -> "SufficientStatistics":
        if get_array_backend(self.gram_matrix) is backend:
            return self
        return tree_to_backend(tree_to_host(self), backend)

    def scale_weights(self, factor: float) -> "SufficientStatistics":
        """Return the statistics with every row's weight multiplied by `factor`."""
        matrix_factor = factor**0.5 if self.is_qr_factor else factor
        return self._replace(
            total_weight=self.total_weight * factor,
            total_squared_weight=self.total_squared_weight * factor**2,
            gram_matrix=self.gram_matrix * matrix_factor,
            cross_product=self.cross_product * matrix_factor,
            target_sum_of_squares=self.target_sum_of_squares * factor,
        )

    def recenter(self, node_offset: Array, target_offset: Array) -> "SufficientStatistics":
        """Return the moments about another point, which replaces the means."""
        node_shift = self.node_mean - node_offset
        target_shift = self.target_mean - target_offset
        if self.is_qr_factor:
            xp, sqrt_weight = get_array_backend(node_shift).xp, self.total_weight**0.5
            gram_matrix = xp.concatenate([self.gram_matrix, sqrt_weight * node_shift[None]])
            cross_product = xp.concatenate([self.cross_product, sqrt_weight * target_shift[None]])
        else:
            weighted_shift = self.total_weight * node_shift[:, None]
            gram_matrix = self.gram_matrix + weighted_shift * node_shift
            cross_product = self.cross_product + weighted_shift * target_shift
        return self._replace(
            node_mean=node_offset,
            target_mean=target_offset,
            gram_matrix=gram_matrix,
            cross_product=cross_product,
            target_sum_of_squares=self.target_sum_of_squares + self.total_weight * target_shift**2,
        )

    def center_for_intercept(self, fixed_intercept: np.ndarray | None) -> "SufficientStatistics":
        """Return the moments about the point that a fit passes through: the means, or the fixed one."""
        if fixed_intercept is None:
            return self
        return self.recenter(0 * self.node_mean, get_array_backend(self.node_mean).asarray(fixed_intercept))

    def to_products(self) -> "SufficientStatistics":
        if not self.is_qr_factor:
            return self
        backend, factor = get_array_backend(self.gram_matrix), self.gram_matrix.T
        return self._replace(
            gram_matrix=backend.compute_gram(factor),
            cross_product=backend.matmul(factor, self.cross_product),
            is_qr_factor=False,
        )

    def select_nodes(self, indices: np.ndarray | slice) -> "SufficientStatistics":
        selected = self._replace(node_mean=self.node_mean[indices])
        if self.is_qr_factor:
            return selected._replace(gram_matrix=self.gram_matrix[:, indices])
        return selected._replace(
            gram_matrix=self.gram_matrix[indices][:, indices], cross_product=self.cross_product[indices]
        )

    def select_targets(self, indices: np.ndarray | slice) -> "SufficientStatistics":
        return self._replace(
            target_mean=self.target_mean[indices],
            cross_product=self.cross_product[:, indices],
            target_sum_of_squares=self.target_sum_of_squares[indices],
        )


def merge_statistics(a: SufficientStatistics, b: SufficientStatistics) -> SufficientStatistics:
    """Return the statistics of both sets of rows: the sum of their moments about the common means."""
    if a.total_weight == 0 or b.total_weight == 0:
        return a if b.total_weight == 0 else b
    if a.is_qr_factor != b.is_qr_factor:
        a, b = a.to_products(), b.to_products()
    total_weight = a.total_weight + b.total_weight
    node_mean = a.node_mean + (b.node_mean - a.node_mean) * (b.total_weight / total_weight)
    target_mean = a.target_mean + (b.target_mean - a.target_mean) * (b.total_weight / total_weight)
    a, b = a.recenter(node_mean, target_mean), b.recenter(node_mean, target_mean)
    if a.is_qr_factor:
        backend = get_array_backend(node_mean)
        gram_matrix, cross_product = reduce_by_qr(
            backend,
            backend.xp.concatenate([a.gram_matrix, b.gram_matrix]),
            backend.xp.concatenate([a.cross_product, b.cross_product]),
        )
    else:
        gram_matrix = a.gram_matrix + b.gram_matrix
        cross_product = a.cross_product + b.cross_product
    return a._replace(
        total_weight=total_weight,
        total_squared_weight=a.total_squared_weight + b.total_squared_weight,
        gram_matrix=gram_matrix,
        cross_product=cross_product,
        target_sum_of_squares=a.target_sum_of_squares + b.target_sum_of_squares,
    )


def subtract_statistics(whole: SufficientStatistics, part: SufficientStatistics) -> SufficientStatistics:
    """Return the statistics of the rows of `whole` that are not in `part`. Both hold products."""
    negated = part.scale_weights(-1)._replace(total_squared_weight=-part.total_squared_weight)
    return merge_statistics(whole, negated)


def reduce_by_qr(backend: Backend, A: Array, B: Array) -> tuple[Array, Array]:
    """Return R and QᵀB for A = QR: the same least-squares problem, with no more rows than A has columns."""
    column_count = A.shape[1]
    if B.shape[1] <= column_count:  # a few more columns cost less than forming Q
        factor = backend.compute_qr_factor(backend.xp.concatenate([A.T, B.T]).T)[:column_count]
        return factor[:, :column_count], factor[:, column_count:]
    orthogonal, factor = backend.xp.linalg.qr(A)
    return factor, backend.matmul(orthogonal.T, B)
