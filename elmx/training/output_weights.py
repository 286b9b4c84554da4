"""Solve for the output weights of an initialized layer, with α selected on held-out rows unless it is given.

Each step passes its result to the next: accumulate the statistics, decompose them, evaluate the sample's
held-out errors, select α, and solve. If rounding rules the solution out, the steps run again with a more
exact solver.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from elmx.backends import Backend, select_solver_backend, tree_to_host
from elmx.core.alpha_selection import (
    HoldoutEvaluator,
    predict_out_of_fold,
    select_alpha_by_checked_gcv,
    select_alpha_by_folds,
    select_alpha_by_leave_one_out,
)
from elmx.core.factorizations import decompose_gram
from elmx.core.hidden_layer import HiddenLayer, compute_hidden_activations
from elmx.core.leverage import LeverageEstimate, compute_sample_outputs, create_leverage_sketch
from elmx.core.normal_equations import BlockOffsets, Precision, accumulate_batch, estimate_offsets
from elmx.core.precision import SolverFailure, create_overflow_error
from elmx.core.ridge import finalize_solution, is_solved, iterate_eigen_solvers, solve_ridge
from elmx.core.ridge_problem import RidgeProblem, RidgeSolution, SolverOptions, TrainingRows
from elmx.core.sketch import SketchedDesign
from elmx.core.sketch_cg import SketchCGSolver
from elmx.core.sketch_cost import SketchPlan, select_sketch
from elmx.core.sufficient_statistics import SufficientStatistics, merge_statistics
from elmx.data.batch import Batch
from elmx.data.folds import FOLD_COUNT, FoldAssigner, require_two_groups, split_by_fold
from elmx.data.profile import DataProfile

type FoldStatistics = list[SufficientStatistics | None]
"""One for each fold, or None if it has no rows."""


class SelectedSolution(NamedTuple):
    solution: RidgeSolution
    evaluators: list[HoldoutEvaluator]
    """Of the profile's sample."""


class ValidatedSolution(NamedTuple):
    """A solution, with the out-of-fold predictions and the leverage of the profile's sample."""

    solution: RidgeSolution
    oof_predictions: np.ndarray
    leverage: LeverageEstimate


def solve_and_validate(
    backend: Backend, problem: RidgeProblem, profile: DataProfile, alpha: float | None, seed: int
) -> ValidatedSolution:
    """Solve with the given `alpha`, or with the best one for each target if it is None."""
    selected = _solve_from_sketch(backend, problem, profile) if alpha is None else None
    if selected is None and isinstance(problem.data, TrainingRows) and profile.is_grouped:
        selected = _select_by_folds(
            backend, problem, _accumulate_folds(backend, problem, profile), profile, alpha
        )
    solution, evaluators = selected or _select_by_leverage(backend, problem, profile, alpha)

    assert solution.decomposition is not None
    row_count, prior_scales = profile.sample.row_count, problem.prior_scales
    leverage = LeverageEstimate(
        [create_leverage_sketch(solution.decomposition, solution.alpha, prior_scales, seed)],
        compute_sample_outputs(evaluators, solution.alpha, prior_scales, seed, row_count),
    )
    return ValidatedSolution(solution, predict_out_of_fold(evaluators, solution.alpha, row_count), leverage)


def _pool_alpha(alpha: np.ndarray, problem: RidgeProblem) -> np.ndarray:
    return (
        np.full(len(alpha), np.quantile(alpha, 0.5, method="lower"))
        if problem.options.shares_alpha
        else alpha
    )


# Independent rows


def _select_by_leverage(
    backend: Backend, problem: RidgeProblem, profile: DataProfile, alpha: float | None
) -> SelectedSolution:
    """Select α by leave-one-out if the sample is all the rows, and otherwise by GCV checked on the sample."""
    layer, sample = problem.layer, profile.sample
    solver_backend = select_solver_backend(backend, layer.node_count)
    select_alpha = select_alpha_by_leave_one_out if profile.is_complete else select_alpha_by_checked_gcv
    for solver in iterate_eigen_solvers(backend, problem):  # each accumulates HᵀH and HᵀY, and decomposes HᵀH
        dtype = solver.precision.activation_dtype
        H = compute_hidden_activations(backend, layer, sample.X, solver_backend, dtype)
        evaluator = HoldoutEvaluator.from_activations(solver.decomposition, H, sample)
        solution = solver.solve(
            _pool_alpha(select_alpha(evaluator), problem)
            if alpha is None
            else np.full(sample.Y.shape[1], alpha)
        )
        if is_solved(solution):
            return SelectedSolution(finalize_solution(solution, problem), [evaluator])
    raise create_overflow_error(layer)


# Grouped rows


def _select_by_folds(
    backend: Backend,
    problem: RidgeProblem,
    statistics: FoldStatistics,
    profile: DataProfile,
    alpha: float | None,
) -> SelectedSolution:
    """Select α by cross-validation. The other folds' statistics, merged, are a fit without one fold."""
    layer, sample = problem.layer, profile.sample
    solver_backend, evaluators = select_solver_backend(backend, layer.node_count), []
    for fold, (_, indices) in split_by_fold(sample.folds).items():
        if others := [each for index, each in enumerate(statistics) if each and index != fold]:
            training = reduce(merge_statistics, others).to_backend(solver_backend)
            decomposition = decompose_gram(
                solver_backend, training, problem.fixed_intercept, problem.prior_scales
            )
            batch = sample.take(indices)
            H = compute_hidden_activations(backend, layer, batch.X, solver_backend)
            evaluator = HoldoutEvaluator.from_activations(decomposition, H, batch, is_in_training=False)
            evaluators.append(evaluator._replace(indices=indices))
    require_two_groups(2 if evaluators else 1)

    problem = problem._replace(data=reduce(merge_statistics, filter(None, statistics)))
    for solver in iterate_eigen_solvers(backend, problem):
        selected = (
            _pool_alpha(select_alpha_by_folds(solver.decomposition, evaluators), problem)
            if alpha is None
            else alpha
        )
        if is_solved(solution := solver.solve(np.full(sample.Y.shape[1], selected))):
            return SelectedSolution(finalize_solution(solution, problem), evaluators)
    raise create_overflow_error(layer)


def _accumulate_folds(backend: Backend, problem: RidgeProblem, profile: DataProfile) -> FoldStatistics:
    """Return each fold's statistics, by one pass."""
    assert isinstance(problem.data, TrainingRows)
    offsets = estimate_offsets(problem.layer, problem.data.spaced_rows, Precision.DOUBLE)
    accumulate = partial(_accumulate_chunk, problem.layer, offsets)
    if profile.is_complete:
        return accumulate(None, backend, profile.sample)
    return problem.data.dataset.reduce(backend, partial(accumulate, profile.fold_assigner), _merge_folds)


def _accumulate_chunk(
    layer: HiddenLayer,
    offsets: BlockOffsets,
    fold_assigner: FoldAssigner | None,
    backend: Backend,
    batch: Batch,
) -> FoldStatistics:
    parts = _partition_by_fold(fold_assigner, batch)
    return _list_by_fold(
        list(parts),
        [tree_to_host(accumulate_batch(backend, part, layer, offsets=offsets)) for part in parts.values()],
    )


def _partition_by_fold(fold_assigner: FoldAssigner | None, batch: Batch) -> dict[int, Batch]:
    """Return the rows of each fold that has any. Without a `fold_assigner`, the batch lists its own folds."""
    folds = batch.folds if fold_assigner is None else fold_assigner(batch, np.arange(batch.row_count))
    return {
        fold: batch._replace(folds=None).take(split.validation)
        for fold, split in split_by_fold(folds).items()
    }


def _list_by_fold(folds: Sequence[int], statistics: Sequence[SufficientStatistics]) -> FoldStatistics:
    return list(map(dict(zip(folds, statistics, strict=True)).get, range(FOLD_COUNT)))


def _merge_folds(a: FoldStatistics, b: FoldStatistics) -> FoldStatistics:
    return [
        merge_statistics(one, other) if one and other else one or other
        for one, other in zip(a, b, strict=True)
    ]


# Many rows in memory


def _solve_from_sketch(
    backend: Backend, problem: RidgeProblem, profile: DataProfile
) -> SelectedSolution | None:
    """Select α from a sketch, then solve by conjugate gradients. None leaves both steps to HᵀH.

    The selection is the same at either precision, so that `precision` changes only the accuracy of the solve.
    """
    sketched = problem._replace(options=SolverOptions(problem.options.solver))
    if (plan := select_sketch(backend, sketched, selects_alpha=True)) is None:
        return None
    designs = _create_designs(plan, problem, profile)
    solver = SketchCGSolver(backend, sketched, list(designs.values()))
    if isinstance(statistics := solver.estimate_statistics(), SolverFailure):
        return None
    if profile.is_grouped:
        estimate, evaluators = _select_by_folds(
            backend, problem, _list_by_fold(list(designs), statistics), profile, None
        )
    else:
        estimate, evaluators = _select_by_leverage(
            backend, problem._replace(data=merge_statistics(*statistics)), profile, None
        )

    if problem.options.precision == "auto" and is_solved(refined := solver.refine(estimate)):
        solution = finalize_solution(refined, problem)
    else:
        solution = solve_ridge(backend, problem, estimate.alpha)
    return SelectedSolution(solution._replace(decomposition=estimate.decomposition), evaluators)


def _create_designs(
    plan: SketchPlan, problem: RidgeProblem, profile: DataProfile
) -> dict[int, SketchedDesign]:
    """Return a design for each fold or, if rows are independent, one for the sample and one for the rest."""
    assert isinstance(problem.data, TrainingRows)
    batch = problem.data.batch
    create_design = partial(
        SketchedDesign, plan.products, problem.layer, spaced_rows=problem.data.spaced_rows
    )
    if profile.is_grouped:
        return {
            fold: create_design(part, bucket_count=-(-plan.bucket_count * part.row_count // batch.row_count))
            for fold, part in _partition_by_fold(profile.fold_assigner, batch).items()
        }
    # The sampled rows enter exactly. A sketch could give one a leverage above 1, and any held-out error.
    assert profile.indices is not None
    return {
        0: create_design(batch.take(profile.indices), bucket_count=len(profile.indices)),
        1: create_design(batch, bucket_count=plan.bucket_count, excluded=profile.indices),
    }
