"""The output weights of an ELM, by ridge regression:

    β = (HᵀH + αI)⁻¹ HᵀY,

where H is n×L, Y is n×q and β is L×q. The intercept is not penalized: H and Y are centered first, and the
intercept is whatever makes the network pass through their means. With α = 0, β = H⁺Y. Rows may be weighted.
With `prior_scales`, as in the default model, αI becomes α · diag(prior_scales)⁻².

The precision contract is that predictions match float64's to 1e-3 of their standard deviation.
`problem.accumulate` forms HᵀH and HᵀY in one pass; at `MIXED` precision, H is float32 and HᵀH is float64.

There are four solvers. Each returns a solution within the precision contract, or a `SolverFailure`, and they
are tried from the fastest to the most exact:

    sketch-cg   conjugate gradients; forms neither H nor HᵀH     `sketch_cg.py`
    cholesky    a Cholesky factor of HᵀH + αI                    `solve_by_cholesky`
    eigh        the eigenvectors of HᵀH, which give every α      `EigenSolver`
    pinv        the SVD of R in H = QR, which avoids squaring    `solve_by_pinv`, or `EigenSolver` if α > 0

`solve_ridge` takes α as given. To select α, loop over `iterate_eigen_solvers`.
"""

from collections.abc import Iterator
from typing import NamedTuple, TypeGuard

import numpy as np

from elmx.backends import Backend, select_solver_backend, tree_to_host
from elmx.core.factorizations import GramEigendecomposition, decompose_gram, factorize_gram
from elmx.core.network import Network
from elmx.core.normal_equations import Precision
from elmx.core.precision import (
    ErrorSensitivity,
    SolverFailure,
    compute_rmse_and_std,
    create_overflow_error,
    measure_node_errors,
    split_node_errors,
)
from elmx.core.ridge_problem import RidgeProblem, RidgeSolution, TrainingRows
from elmx.core.sketch_cg import solve_by_sketch_cg
from elmx.core.sketch_cost import select_sketch
from elmx.core.sufficient_statistics import SufficientStatistics

MAX_NODES_WITH_STATISTICS = 2000
"""The statistics of a wider layer are far larger than its weights, and are kept only on request."""


def solve_ridge(backend: Backend, problem: RidgeProblem, alpha: float | np.ndarray) -> RidgeSolution:
    """Return the first solution within the contract.

    `alpha` is one number, or an array with one for each target. Only an array uses `problem.prior_scales`,
    and guarantees a `decomposition`.
    """
    attempts: Iterator[RidgeSolution | SolverFailure]
    if isinstance(alpha, np.ndarray):
        attempts = (solver.solve(alpha) for solver in iterate_eigen_solvers(backend, problem))
    else:
        attempts = _iterate_attempts(backend, problem._replace(prior_scales=None), alpha)
    for solution in attempts:
        if is_solved(solution):
            return finalize_solution(solution, problem)
    raise create_overflow_error(problem.layer)


def _iterate_attempts(
    backend: Backend, problem: RidgeProblem, alpha: float
) -> Iterator[RidgeSolution | SolverFailure]:
    if not _requires_qr(problem):
        if problem.allows_float32:
            if alpha and (plan := select_sketch(backend, problem, selects_alpha=False)):
                yield solve_by_sketch_cg(backend, problem, plan, alpha)
            yield solve_by_cholesky(backend, problem, alpha, Precision.MIXED)
        yield solve_by_cholesky(backend, problem, alpha, Precision.DOUBLE)
    if alpha == 0 and _allows_qr(problem):
        yield solve_by_pinv(backend, problem)
    elif solver := create_eigen_solver(backend, problem, Precision.DOUBLE, _allows_qr(problem)):
        yield solver.solve(np.full(solver.decomposition.cross_product.shape[1], alpha))


def iterate_eigen_solvers(backend: Backend, problem: RidgeProblem) -> Iterator["EigenSolver"]:
    """Yield solvers from the fastest to the most exact. Each costs a pass, so stop at the first solution."""
    methods = [(Precision.MIXED, False)] if problem.allows_float32 else []
    methods = [] if _requires_qr(problem) else [*methods, (Precision.DOUBLE, False)]
    if _allows_qr(problem):
        methods.append((Precision.DOUBLE, True))
    for precision, as_qr_factor in methods:
        if solver := create_eigen_solver(backend, problem, precision, as_qr_factor):
            yield solver


def _requires_qr(problem: RidgeProblem) -> bool:
    if isinstance(problem.data, SufficientStatistics):
        return problem.data.is_qr_factor
    return problem.options.solver == "pinv"


def _allows_qr(problem: RidgeProblem) -> bool:
    return isinstance(problem.data, TrainingRows) or problem.data.is_qr_factor


def solve_by_cholesky(
    backend: Backend, problem: RidgeProblem, alpha: float, precision: Precision
) -> RidgeSolution | SolverFailure:
    """Solve (HᵀH + αI)β = HᵀY by a Cholesky factor."""
    layer, statistics = problem.layer, problem.accumulate(backend, precision)
    backend = select_solver_backend(backend, layer.node_count)
    centered = statistics.center_for_intercept(problem.fixed_intercept)
    if not centered.is_finite():
        return SolverFailure.OVERFLOW
    if (factor := factorize_gram(backend, centered.gram_matrix, alpha, problem.options.precision)) is None:
        return SolverFailure.ILL_CONDITIONED
    output_weights = backend.to_numpy(factor.solve(centered.cross_product))

    if precision is not Precision.DOUBLE:
        explained = (output_weights * backend.to_numpy(centered.cross_product)).sum(axis=0)
        squared_norm = (output_weights**2).sum(axis=0)
        target_squares = centered.target_sum_of_squares
        rmse, std = compute_rmse_and_std(
            backend.to_numpy(target_squares), explained, alpha * squared_norm, statistics.total_weight
        )
        inverse_trace = abs(factor.node_sensitivity.sum())
        sensitivity = ErrorSensitivity(
            squared_norm**0.5,
            rmse,
            std,
            inverse_trace,
            statistics.total_weight,
            statistics.effective_row_count,
        )
        if not sensitivity.tolerates(_measure_rounding(problem)[0], layer.node_count):
            return SolverFailure.ROUNDING
    network = _create_network(backend, problem, output_weights, centered)
    alphas = np.full(len(output_weights.T), alpha)
    return RidgeSolution(network, alphas, "cholesky", precision.activation_dtype.__name__, statistics)


def solve_by_pinv(backend: Backend, problem: RidgeProblem) -> RidgeSolution | SolverFailure:
    """Return the least-norm solution H⁺Y = R⁺QᵀY, where H = QR. R has the singular values of H."""
    statistics = problem.accumulate(backend, Precision.DOUBLE, as_qr_factor=True)
    if not statistics.is_finite():
        return SolverFailure.OVERFLOW
    backend = select_solver_backend(backend, problem.layer.node_count)
    centered = statistics.center_for_intercept(problem.fixed_intercept)
    factor, targets = centered.gram_matrix, centered.cross_product
    inverse = backend.pinv(factor, problem.options.pinv_tolerance, statistics.effective_row_count)
    output_weights = backend.matmul(inverse, targets)
    # One step of iterative refinement removes the rounding of the inverse.
    output_weights += backend.matmul(inverse, targets - backend.matmul(factor, output_weights))
    network = _create_network(backend, problem, backend.to_numpy(output_weights), centered)
    return RidgeSolution(network, np.zeros(targets.shape[1]), "pinv", "float64", statistics)


class EigenSolver(NamedTuple):
    """A problem whose Gram matrix is decomposed, so that it can be solved for any α."""

    problem: RidgeProblem
    statistics: SufficientStatistics
    decomposition: GramEigendecomposition
    precision: Precision

    def solve(self, alpha: np.ndarray) -> RidgeSolution | SolverFailure:
        """Solve with one α for each target."""
        problem, statistics, decomposition, precision = self
        if not (statistics.is_qr_factor or decomposition.is_resolved(alpha, problem.options.precision).all()):
            if isinstance(problem.data, TrainingRows):
                return SolverFailure.ILL_CONDITIONED
            decomposition = decomposition.drop_null_space()  # without the rows, nothing more exact can follow
        network = decomposition.solve_network(problem.layer, alpha)
        if precision is not Precision.DOUBLE and not self._tolerates_float32(alpha, network.output_weights):
            return SolverFailure.ROUNDING
        name, dtype = "pinv" if statistics.is_qr_factor else "eigh", precision.activation_dtype
        return RidgeSolution(network, alpha, name, dtype.__name__, statistics, decomposition=decomposition)

    def _tolerates_float32(self, alpha: np.ndarray, output_weights: np.ndarray) -> bool:
        decomposition, offsets = self.decomposition, self.decomposition.offsets
        error, relative_errors = _measure_rounding(self.problem)
        coefficients = decomposition.compute_coefficients(alpha[None])[:, 0]
        explained = (coefficients * decomposition.cross_product).sum(axis=0)
        rmse, std = compute_rmse_and_std(
            offsets.target_sum_of_squares,
            explained,
            alpha * (coefficients**2).sum(axis=0),
            offsets.total_weight,
        )
        weight_norm = np.linalg.norm(relative_errors[:, None] * output_weights, axis=0)
        inverse_trace = relative_errors**2 @ decomposition.compute_node_sensitivity(alpha)
        sensitivity = ErrorSensitivity(
            weight_norm, rmse, std, inverse_trace, offsets.total_weight, offsets.effective_row_count
        )
        return sensitivity.tolerates(error, len(output_weights))


def create_eigen_solver(
    backend: Backend, problem: RidgeProblem, precision: Precision, as_qr_factor: bool = False
) -> EigenSolver | None:
    """Accumulate the statistics and decompose them. Return None if the activations overflow."""
    statistics = problem.accumulate(backend, precision, as_qr_factor)
    if not statistics.is_finite():
        return None
    backend = select_solver_backend(backend, problem.layer.node_count)
    decomposition = decompose_gram(backend, statistics, problem.fixed_intercept, problem.prior_scales)
    return EigenSolver(problem, statistics, decomposition, precision)


def is_solved(solution: RidgeSolution | SolverFailure) -> TypeGuard[RidgeSolution]:
    return isinstance(solution, RidgeSolution) and bool(np.isfinite(solution.network.output_weights).all())


def finalize_solution(solution: RidgeSolution, problem: RidgeProblem) -> RidgeSolution:
    """Move the statistics to the host, or drop them if they are too large to keep unless requested."""
    is_requested = problem.options.solver != "auto"
    if is_requested or problem.layer.node_count <= MAX_NODES_WITH_STATISTICS:
        return solution._replace(statistics=tree_to_host(solution.statistics))
    return solution._replace(statistics=None, deferred_statistics=None)


def _create_network(
    backend: Backend, problem: RidgeProblem, output_weights: np.ndarray, centered: SufficientStatistics
) -> Network:
    offsets = backend.to_numpy(centered.node_mean), backend.to_numpy(centered.target_mean)
    return Network.from_centered(problem.layer, output_weights, *offsets)


def _measure_rounding(problem: RidgeProblem) -> tuple[float, np.ndarray]:
    assert isinstance(problem.data, TrainingRows)
    return split_node_errors(measure_node_errors(problem.layer, problem.data.spaced_rows.X))
