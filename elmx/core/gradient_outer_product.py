"""How strongly a network's outputs depend on each scaled feature, and on each direction.

The mean outer product of the gradients, M = Σ_targets mean(∇f ∇fᵀ), is large along the directions in which
the targets change. Its diagonal measures the relevance of each feature, and its root is a good metric for RBF
nodes (Radhakrishnan, Beaglehole, Pandit and Belkin, 2024).

For dense nodes with weights W (L×p) and derivatives S (L×m), target k has the gradient Wᵀ(s ⊙ βₖ) at a row.
So M = Wᵀ(SSᵀ ⊙ ββᵀ)W, and its cost does not grow with rows × features × targets.
"""

from typing import NamedTuple

import numpy as np

from elmx.core.activations import ACTIVATIONS
from elmx.core.hidden_layer import compute_preactivations
from elmx.core.network import Network
from elmx.data.batch import Batch

_MAX_ROW_COUNT = 1000  # more barely move the mean


class GradientOuterProduct(NamedTuple):
    """M = leftᵀ · right, which is p×p and is never formed whole."""

    left: np.ndarray
    right: np.ndarray

    @classmethod
    def from_derivatives(
        cls, node_weights: np.ndarray, derivatives: np.ndarray, output_weights: np.ndarray
    ) -> "GradientOuterProduct":
        """From W, S and β. Each column of S is scaled by the square root of its row's weight."""
        overlap = (derivatives @ derivatives.T) * (output_weights @ output_weights.T)
        return cls(node_weights, overlap @ node_weights)

    def compute_diagonal(self) -> np.ndarray:
        """Return the mean squared gradient along each feature."""
        return np.abs((self.left * self.right).sum(axis=0))

    def compute_submatrix(self, feature_indices: np.ndarray) -> np.ndarray:
        return self.left[:, feature_indices].T @ self.right[:, feature_indices]


def compute_gradient_outer_product(network: Network, sample: Batch) -> GradientOuterProduct:
    """Return M over the first host rows of a shuffled sample, for dense nodes or isotropic RBF nodes."""
    (layer, output_weights, _), sample = network, sample.take(slice(_MAX_ROW_COUNT))
    activation, z = ACTIVATIONS[layer.activation], compute_preactivations(layer, sample.X)
    assert activation.derivative is not None
    derivatives = activation.derivative(z, activation.evaluate_formula(z))
    derivatives = derivatives * (activation.gain * activation.slope * np.sqrt(sample.normalize_weights()))
    if layer.feature_map == "linear":
        return GradientOuterProduct.from_derivatives(layer.weights[:, :-1], derivatives, output_weights)

    # The feature ‖u‖² adds u · t to the gradient, where t = 2 Σ γ s β is m×q.
    node_weights = layer.weights[:, :-2]
    gamma = layer.weights[:, -2:-1]
    U = layer.scaler.transform(sample.X)
    dense = GradientOuterProduct.from_derivatives(node_weights, derivatives, output_weights)
    t = derivatives.T @ (2 * gamma * output_weights)
    mixed = ((t @ output_weights.T) * derivatives.T) @ node_weights
    return GradientOuterProduct(
        np.vstack([dense.left, mixed, U]), np.vstack([dense.right, U, mixed + np.vecdot(t, t)[:, None] * U])
    )
