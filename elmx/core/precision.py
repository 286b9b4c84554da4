"""The numerical policy: every threshold of the solvers, and the bound on what float32 costs.

They serve the precision contract: predictions within 1e-3 of float64's, relative to their standard deviation,
and test RMSE within 0.5 %; or within 1e-6 with `precision="float64"`.

Let each activation have an independent error with standard deviation e, and let S = Σ s / (s + α)² over the
eigenvalues s of HᵀH. With total weight w on n effective rows, a prediction moves, to first order, by

    e · (√S · rmse · √(w / n)     the errors correlate with the residuals by chance,
       + √S · e · ‖β‖ · √w        they act as an extra penalty of w · e²,
       + ‖β‖ / 4)                 and they add noise, which averages out except between repeated rows.

Where nodes differ in e, each one's part of S and of ‖β‖² counts in proportion to its own e². That matters for
a supervised layer, whose steep nodes have the large errors and whose low-slope ones have the large weights.
"""

import math
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

from elmx.core.activations import ACTIVATIONS
from elmx.core.hidden_layer import HiddenLayer, compute_hidden_block

EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True)
class NumericalPolicy:
    # What float32 may cost

    max_error_per_std: float = 2e-4
    """How far predictions may be expected to move: a fifth of the contract, as the bound is first-order."""
    max_error_per_rmse: float = 0.02
    """The same against the residuals. An independent error of this size raises RMSE by 0.02 %."""
    min_rows_per_node: int = 16
    """With fewer, rounding errors no longer average out as the bound assumes."""
    min_distinct_rows_per_node: int = 3
    """With fewer, H has directions that no row constrains. The bound cannot see the rounding errors there,
    since it measures them on the training rows."""
    min_relative_node_error: float = 0.25
    """A node that is flat on the few measured rows may still round on the others."""
    min_float32_elements: int = 200_000
    """Rows × nodes, under which float64 costs less than checking float32."""
    float32_product_error: float = 2e-7
    """The error that the fused products' sums and tanh add to each activation, relative to its size."""
    float32_gram_damping: float = 1e-4
    """A penalty of this fraction of HᵀH's diagonal is a thousand times the rounding of a float32 product."""

    # Factorizations

    max_cholesky_error: tuple[float, float] = (1e-3, 1e-5)
    """Of ε · trace(HᵀH) · ‖(HᵀH + αI)⁻¹‖, for "auto" and "float64". It overstates the error tenfold."""
    max_eigh_error: tuple[float, float] = (1e-3, 1e-6)
    """Of ε times the condition number, likewise. `eigh` spreads its error evenly, so this is sharp."""
    min_relative_eigenvalue: float = 8 * EPSILON
    """A computed eigenvalue below this fraction of the largest is rounding."""
    min_relative_pivot: float = 1e-13
    """A node with less of the largest variance left is a combination of those already selected."""

    # Kernel matrices, which have a unit diagonal

    kernel_jitters: tuple[float, ...] = (1e-6, 1e-4, 1e-2, 1.0)
    """Added in turn, until the matrix factorizes despite repeated centers."""
    min_kernel_pivot: float = 1e-14
    """A center that adds less is a combination of the others, up to rounding."""
    min_sketched_eigenvalue: float = 1e-11
    """Of the largest. Dividing by the root of a smaller one would magnify its rounding."""

    # Conjugate gradients

    cg_rounding_margin: float = 8
    """A factor on e. New rows in heavy tails move far more than the training rows that the bound is for, and
    exceeding it costs only a pass in float64."""
    pilot_alpha: float = 1e-8
    """Of the mean eigenvalue: the penalty until α is selected, small enough to suppress no signal."""
    max_sketch_rounding: float = 0.01
    """Of α: what rounding may add to a sketch's diagonal, if the sketch preconditions float64 passes."""
    min_cg_contraction: float = 1 / 16
    """No pass checks the last step. If it gained nothing, the error would be at most four times
    `max_error_per_std`, which is still inside the contract."""
    max_cg_passes: int = 25
    """A pass gains about two bits, so a run that needs more is not converging."""


POLICY = NumericalPolicy()


class SolverFailure(Enum):
    """Why a solver has no solution within the contract. The next, more exact solver is then tried."""

    OVERFLOW = "the activations overflow"
    ILL_CONDITIONED = "alpha is too small for the normal equations"
    ROUNDING = "float32 activations would move the predictions too far"
    NOT_CONVERGED = "conjugate gradients did not converge"


def create_overflow_error(layer: HiddenLayer) -> ValueError:
    """Return the error for the one failure that no solver overcomes."""
    return ValueError(
        f"No finite model exists: activation={layer.activation!r} overflows, with hidden weights up to "
        f"{np.abs(layer.weights).max():g}. Scale the inputs or the weights down."
    )


class ErrorSensitivity(NamedTuple):
    """The quantities of a solution that the bound depends on. Arrays have one value for each target."""

    weight_norm: np.ndarray
    """‖β‖."""
    rmse: np.ndarray
    prediction_std: np.ndarray
    inverse_trace: np.ndarray | float
    """S."""
    total_weight: float
    effective_row_count: float

    @property
    def tolerance(self) -> np.ndarray:
        """How far predictions may be from the exact ones."""
        return np.minimum(
            POLICY.max_error_per_std * self.prediction_std, POLICY.max_error_per_rmse * self.rmse
        )

    def tolerates(self, error: float, node_count: int) -> bool:
        """Return whether activations with this e leave the solution inside the contract."""
        if self.effective_row_count < POLICY.min_rows_per_node * node_count:
            return False
        by_chance = self.rmse * math.sqrt(self.total_weight / self.effective_row_count)
        by_penalty = error * self.weight_norm * math.sqrt(self.total_weight)
        movement = error * (np.sqrt(self.inverse_trace) * (by_chance + by_penalty) + self.weight_norm / 4)
        return bool((movement <= self.tolerance).all())


def compute_rmse_and_std(
    target_squares: np.ndarray, explained: np.ndarray, penalty: np.ndarray, total_weight: float
) -> np.ndarray:
    """Return both, 2×q, from yᵀy, βᵀHᵀy and α‖β‖². The normal equations make ‖Hβ‖² = βᵀHᵀy − α‖β‖²."""
    return np.sqrt(np.maximum([target_squares - explained - penalty, explained - penalty], 0) / total_weight)


def measure_node_errors(layer: HiddenLayer, X: np.ndarray, product_error: float = 0.0) -> np.ndarray:
    """Return the e of each node. It depends on the features' scale, so it is measured on a few host rows.

    `product_error` is what float32 products with H add, relative to the size of the activations.
    """
    rounded, exact = (compute_hidden_block(layer, X, dtype) for dtype in (np.float32, np.float64))
    squares = product_error**2 * np.vecdot(exact, exact) if product_error else 0
    exact -= rounded
    squares += np.vecdot(exact, exact)
    return np.sqrt(squares / len(X)) * ACTIVATIONS[layer.activation].gain


def split_node_errors(errors: np.ndarray) -> tuple[float, np.ndarray]:
    """Return one e for the whole layer, and each node's e as a multiple of that."""
    error = math.sqrt(np.mean(errors**2))
    return error, np.maximum(errors / (error or 1.0), POLICY.min_relative_node_error)
