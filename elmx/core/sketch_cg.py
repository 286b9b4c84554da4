"""Ridge regression by conjugate gradients, preconditioned by a sketch. Neither H nor HᵀH is formed.

The unknowns are θ = [β; intercept], (L + 1)×q, and the q targets are solved side by side. With the residuals
r = Hβ + intercept − Y and the row weights W, each pass over the rows gives HᵀWr. The sketch G̃ ≈ HᵀWH, with m
buckets for d degrees of freedom, gives the first θ and the preconditioner. Each pass then shrinks the error
by about √(d / m). Passes run in float32, and end in float64 if rounding could move the predictions too far.

α is selected from the quadratic model of the loss around an iterate: its value and gradient are exact, and
its curvature is G̃.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from elmx.backends import Backend, get_array_backend, to_host
from elmx.core.factorizations import factorize_gram
from elmx.core.linalg import ConjugateGradients, divide_or_zero
from elmx.core.network import Network
from elmx.core.precision import (
    POLICY,
    ErrorSensitivity,
    SolverFailure,
    measure_node_errors,
    split_node_errors,
)
from elmx.core.residual_sums import compute_residual_sums
from elmx.core.ridge_problem import RidgeProblem, RidgeSolution, TrainingRows
from elmx.core.sketch import RetainedRows, SketchedDesign
from elmx.core.sketch_cost import SketchPlan
from elmx.core.sufficient_statistics import SufficientStatistics, merge_statistics

type Pass = Callable[[np.ndarray, bool], np.ndarray]
"""From θ, and whether to subtract the targets, to the `sums` of an `_Iterate`."""


def solve_by_sketch_cg(
    backend: Backend, problem: RidgeProblem, plan: SketchPlan, alpha: float
) -> RidgeSolution | SolverFailure:
    """Solve for one given α. The problem's rows are in memory."""
    assert isinstance(problem.data, TrainingRows)
    design = SketchedDesign(
        plan.products, problem.layer, problem.data.batch, problem.data.spaced_rows, plan.bucket_count
    )
    return SketchCGSolver(backend, problem, [design]).solve(alpha)


class _Preconditioner(NamedTuple):
    alpha: np.ndarray
    """One for each target."""
    solve: Callable[[np.ndarray], np.ndarray]
    """Applies (G̃ + α · diag(prior_scales)⁻²)⁻¹ to an L×q host array."""
    node_sensitivity: np.ndarray
    """Each node's part of `ErrorSensitivity.inverse_trace`: L×1 or L×q."""


class _Iterate(NamedTuple):
    """The state after a pass. The last axis of each array is the target."""

    coefficients: np.ndarray
    """θ."""
    sums: np.ndarray
    """[HᵀWr; Σ Wr; Σ Wr²] of each part of the rows: parts × (L + 2) × q."""
    suboptimality: np.ndarray
    """An estimate of how far the loss is above its minimum."""
    direction: np.ndarray
    """Of the next step."""
    safe_step: np.ndarray
    """A length for that step that needs no pass: the shortest so far, or 0 if none has been measured."""
    contraction: np.ndarray
    """The fraction of `suboptimality` that is expected to remain after that step."""

    def extrapolate(self) -> np.ndarray:
        """Return θ after the safe step."""
        return self.coefficients + self.safe_step * self.direction


class SketchCGSolver:
    """A problem whose rows are in memory, and have been sketched in any number of disjoint `designs`.

    For a given α, call `solve`. To select α, call `estimate_statistics`, solve from those, and call `refine`.
    """

    def __init__(self, backend: Backend, problem: RidgeProblem, designs: Sequence[SketchedDesign]) -> None:
        data, layer = problem.data, problem.layer
        assert isinstance(data, TrainingRows)
        self._layer = layer
        self._designs = designs
        self._fits_intercept = problem.fixed_intercept is None
        self._prior_scales = (
            np.ones(layer.node_count) if problem.prior_scales is None else problem.prior_scales
        )
        self._compute_float64_sums = partial(compute_residual_sums, backend, layer, data.batch)
        self._node_errors = measure_node_errors(layer, data.spaced_rows.X, POLICY.float32_product_error)
        self._sketch = reduce(merge_statistics, (design.sketch for design in designs))
        self._centered = self._sketch.center_for_intercept(problem.fixed_intercept)
        self._node_offset = to_host(self._centered.node_mean)

    def solve(self, alpha: float) -> RidgeSolution | SolverFailure:
        start = self._solve_sketch(alpha)
        return start if isinstance(start, SolverFailure) else self._solve_to_tolerance(*start)

    def estimate_statistics(self) -> list[SufficientStatistics] | SolverFailure:
        """Return statistics of each design that are accurate enough to select α from."""
        mean_eigenvalue = np.mean(to_host(self._centered.gram_matrix.diagonal()) * self._prior_scales**2)
        start = self._solve_sketch(float(POLICY.pilot_alpha * mean_eigenvalue))
        if isinstance(start, SolverFailure):
            return start

        def is_below_noise(iterate: _Iterate) -> bool:
            """Noise of variance σ² itself moves a solution by a loss of L·σ²."""
            noise_variance = iterate.sums[:, -1].sum(axis=0) / self._sketch.effective_row_count
            return bool((iterate.suboptimality <= self._layer.node_count * np.abs(noise_variance)).all())

        iterate = _iterate_until(is_below_noise, self._iterate_passes(self._run_float32_pass, *start))
        if isinstance(iterate, SolverFailure):
            return iterate
        parts = zip(self._designs, iterate.sums, strict=True)
        return [_correct_sketch(design.sketch, iterate.coefficients, sums) for design, sums in parts]

    def refine(self, estimate: RidgeSolution) -> RidgeSolution | SolverFailure:
        """Return the solution for the α of `estimate`, which was solved from the estimated statistics."""
        decomposition, alpha = estimate.decomposition, estimate.alpha
        assert decomposition is not None

        def solve(vectors: np.ndarray) -> np.ndarray:
            rotated = decomposition.to_eigenbasis(vectors)
            return decomposition.to_node_basis(rotated / (decomposition.eigenvalues[:, None] + alpha))

        preconditioner = _Preconditioner(alpha, solve, decomposition.compute_node_sensitivity(alpha))
        start = np.vstack([estimate.network.output_weights, estimate.network.intercept])
        return self._solve_to_tolerance(preconditioner, start)

    def _solve_sketch(self, alpha: float) -> tuple[_Preconditioner, np.ndarray] | SolverFailure:
        """Return the preconditioner for one α, and the θ that is best for the sketch."""
        gram, scales = self._centered.gram_matrix, self._prior_scales[:, None]
        backend = get_array_backend(gram)
        if (scales != 1).any():  # to the units in which the penalty is uniform
            gram = backend.asarray(scales) * gram * backend.asarray(scales.T)
        if (factor := factorize_gram(backend, gram, alpha)) is None:
            return SolverFailure.ILL_CONDITIONED

        solve_on_backend = factor.prepare_solves()

        def solve(vectors: np.ndarray) -> np.ndarray:
            return scales * backend.to_numpy(solve_on_backend(backend.asarray(scales * vectors)))

        output_weights = solve(to_host(self._centered.cross_product))
        intercept = to_host(self._centered.target_mean) - self._node_offset @ output_weights
        node_sensitivity = scales**2 * factor.node_sensitivity[:, None]
        preconditioner = _Preconditioner(np.full(len(intercept), alpha), solve, node_sensitivity)
        return preconditioner, np.vstack([output_weights, intercept])

    def _solve_to_tolerance(
        self, preconditioner: _Preconditioner, start: np.ndarray
    ) -> RidgeSolution | SolverFailure:
        """Iterate until the predictions are within the precision contract."""
        sketch, node_count = self._sketch, self._layer.node_count
        if sketch.effective_row_count < POLICY.min_rows_per_node * node_count:
            return SolverFailure.ROUNDING
        error, relative_errors = split_node_errors(self._node_errors)
        measure_sensitivity = partial(self._measure_sensitivity, preconditioner, relative_errors)

        def is_converged(iterate: _Iterate) -> bool:
            max_suboptimality = sketch.total_weight * measure_sensitivity(iterate).tolerance ** 2
            return bool((iterate.contraction * iterate.suboptimality <= max_suboptimality).all())

        iterate = _iterate_until(
            is_converged, self._iterate_passes(self._run_float32_pass, preconditioner, start)
        )
        error *= POLICY.cg_rounding_margin
        if isinstance(iterate, _Iterate) and not measure_sensitivity(iterate).tolerates(error, node_count):
            # Rounding adds w·e² to the sketch's diagonal. Near α, that would hide errors.
            sketch_rounding = sketch.total_weight * np.max(self._node_errors * self._prior_scales) ** 2
            if sketch_rounding > POLICY.max_sketch_rounding * preconditioner.alpha.min():
                return SolverFailure.ROUNDING
            iterates = self._iterate_passes(
                self._run_float64_pass, preconditioner, iterate.extrapolate(), iterate.safe_step
            )
            iterate = _iterate_until(is_converged, iterates)
        if isinstance(iterate, SolverFailure):
            return iterate
        coefficients = iterate.extrapolate()
        network = Network(self._layer, coefficients[:-1], coefficients[-1])
        retained = RetainedRows(self._layer, list(chain(*(design.get_blocks() for design in self._designs))))
        return RidgeSolution(
            network, preconditioner.alpha, "sketch-cg", "float32", deferred_statistics=retained
        )

    def _iterate_passes(
        self,
        run_pass: Pass,
        preconditioner: _Preconditioner,
        start: np.ndarray,
        known_step: np.ndarray | float = 0.0,
    ) -> Iterator[_Iterate]:
        """Yield the state after each pass. `known_step` is the safe step of a previous run, or 0."""
        penalties = np.append(self._prior_scales**-2.0, 0)[:, None] * preconditioner.alpha
        sums = run_pass(start, True)
        gradient = sums.sum(axis=0)[:-1] + penalties * start
        solver = ConjugateGradients(start, -gradient, partial(self._precondition, preconditioner))
        safe_step, contraction = np.zeros(start.shape[1]) + known_step, np.ones(start.shape[1])
        while True:
            direction, suboptimality = solver.direction, solver.residual_norm
            yield _Iterate(solver.solution, sums, suboptimality, direction, safe_step, contraction)
            change = run_pass(direction, False)
            curvature = change[:, -1].sum(axis=0) + (penalties * direction**2).sum(axis=0)
            step = solver.advance(change.sum(axis=0)[:-1] + penalties * direction, curvature)
            change[:, -1] = 2 * (sums[:, :-1] * direction).sum(axis=1) + step * change[:, -1]
            sums = sums + step * change
            # A longer step would overshoot in the directions whose curvature the sketch underrates most.
            safe_step = np.minimum(np.where(safe_step > 0, safe_step, 1), step)
            remaining = (
                divide_or_zero(solver.residual_norm, suboptimality)
                + (1 - divide_or_zero(safe_step, step)) ** 2
            )
            contraction = np.clip(remaining, POLICY.min_cg_contraction, 1)

    def _run_float32_pass(self, coefficients: np.ndarray, subtract_targets: bool) -> np.ndarray:
        return np.array(
            [each.compute_residual_sums(coefficients, subtract_targets) for each in self._designs]
        )

    def _run_float64_pass(self, coefficients: np.ndarray, subtract_targets: bool) -> np.ndarray:
        return self._compute_float64_sums(coefficients, subtract_targets)[None]

    def _precondition(self, preconditioner: _Preconditioner, residual: np.ndarray) -> np.ndarray:
        """Solve the sketch's normal equations. About the means, the intercept separates from β."""
        output_weights = preconditioner.solve(residual[:-1] - np.outer(self._node_offset, residual[-1]))
        intercept = residual[-1] / self._sketch.total_weight - self._node_offset @ output_weights
        return np.vstack([output_weights, intercept * self._fits_intercept])

    def _measure_sensitivity(
        self, preconditioner: _Preconditioner, relative_errors: np.ndarray, iterate: _Iterate
    ) -> ErrorSensitivity:
        """`relative_errors` are the nodes' rounding errors as multiples of the layer's."""
        sketch, output_weights = self._sketch, iterate.extrapolate()[:-1]
        explained = (output_weights * _multiply_gram(sketch, output_weights)).sum(axis=0)
        rmse, std = np.sqrt(np.maximum([iterate.sums[:, -1].sum(axis=0), explained], 0) / sketch.total_weight)
        weight_norm = np.linalg.norm(relative_errors[:, None] * output_weights, axis=0)
        inverse_trace = np.abs(relative_errors**2 @ preconditioner.node_sensitivity)
        return ErrorSensitivity(
            weight_norm, rmse, std, inverse_trace, sketch.total_weight, sketch.effective_row_count
        )


def _iterate_until(
    is_done: Callable[[_Iterate], bool], iterates: Iterator[_Iterate]
) -> _Iterate | SolverFailure:
    for iterate in islice(iterates, POLICY.max_cg_passes):
        if not (np.isfinite(iterate.suboptimality).all() and np.isfinite(iterate.sums).all()):
            return SolverFailure.OVERFLOW
        if is_done(iterate):
            return iterate
    return SolverFailure.NOT_CONVERGED


def _correct_sketch(
    sketch: SufficientStatistics, coefficients: np.ndarray, sums: np.ndarray
) -> SufficientStatistics:
    """Return statistics with the sketch's curvature, and with the residual `sums` at `coefficients`.

    They follow from Y = Hβ + intercept − r, with the moments of H from the sketch and those of r exact.
    """
    backend, node_mean = get_array_backend(sketch.gram_matrix), to_host(sketch.node_mean)
    output_weights = coefficients[:-1]
    residual_mean = sums[-2] / (sketch.total_weight or 1.0)
    residual_cross = sums[:-2] - np.outer(node_mean, sums[-2])
    cross_product = _multiply_gram(sketch, output_weights) - residual_cross
    target_squares = (output_weights * (cross_product - residual_cross)).sum(axis=0)
    return sketch._replace(
        target_mean=backend.asarray(node_mean @ output_weights + coefficients[-1] - residual_mean),
        cross_product=backend.asarray(cross_product),
        target_sum_of_squares=backend.asarray(
            np.maximum(target_squares + sums[-1] - sums[-2] * residual_mean, 0)
        ),
    )


def _multiply_gram(sketch: SufficientStatistics, vectors: np.ndarray) -> np.ndarray:
    backend = get_array_backend(sketch.gram_matrix)
    return backend.to_numpy(backend.matmul(sketch.gram_matrix, backend.asarray(vectors)))
