"""Solve an online model for the batches that `partial_fit` has added, when the model is next used.

If the reservoir represents all the rows, α, the guard and the intervals are fitted to it from the start.
Otherwise they move towards those of the new rows, by the fraction of the weight that these have.
"""

from dataclasses import dataclass, replace

import numpy as np

from elmx.backends import Backend, get_host_backend
from elmx.core.alpha_selection import select_alpha_by_gcv
from elmx.core.local_network import compute_local_outputs
from elmx.core.normal_equations import Precision
from elmx.core.ridge import create_eigen_solver, solve_ridge
from elmx.core.ridge_problem import TrainingRows
from elmx.data.batch import Batch
from elmx.data.dataset import ArrayDataset
from elmx.data.profile import DataProfile
from elmx.predictor import Predictor
from elmx.training.calibration import calibrate_networks, refit_boundary, update_continuation
from elmx.training.online import OnlineState, flush_queue, transform_targets
from elmx.training.pipeline import fit_model
from elmx.training.refit import solve_from_statistics
from elmx.training.result import TargetOptions, TrainingResult
from elmx.training.single_layer import FittedLayer, LayerTrainer
from elmx.uncertainty.conformal import update_intervals
from elmx.uncertainty.extrapolation import apply_guard
from elmx.uncertainty.guard_updates import update_blend


@dataclass(frozen=True)
class OnlineSolveConfig:
    min_reservoir_fraction: float = 0.9
    """Of the weight. A reservoir that has seen this much represents all the rows."""
    min_continuation_row_count: int = 30
    """With fewer new rows no slope is significant, so they would only erode the earlier ones."""


CONFIG = OnlineSolveConfig()


def solve_pending(backend: Backend, state: OnlineState) -> OnlineState:
    """Return the state with nothing pending, and with a predictor that is up to date."""
    assert state.pending is not None
    trainer, target_options, _, _ = state.pending
    with backend.scope():
        state = flush_queue(backend, state)
        if state.is_warming_up:
            predictor, fitted = _fit_reservoir(backend, state, trainer, target_options)
        elif trainer.alpha is not None:
            predictor, fitted = _solve_with_given_alpha(backend, state, trainer, trainer.alpha)
        elif state.can_reinitialize or _get_reservoir_fraction(state) >= CONFIG.min_reservoir_fraction:
            predictor, fitted = _solve_and_recalibrate(backend, state, trainer, target_options)
        else:
            predictor, fitted = _solve_and_update_calibration(backend, state, trainer, target_options)
    previous = state.predictor
    # Intervals without a guard came from `calibrate`, and nothing here can replace them.
    if predictor.intervals is None and previous is not None and previous.guard is None:
        predictor = predictor._replace(intervals=previous.intervals)
    return state._replace(predictor=predictor, fitted_layer=fitted, pending=None, unsolved_fraction=0.0)


def _get_reservoir_fraction(state: OnlineState) -> float:
    """Return the fraction of all the weight that the reservoir has seen."""
    weight = 0 if state.reservoir.batch is None else state.reservoir.get_weighted_sample().weights.sum()
    return float(weight / state.get_frozen_parts()[2].total_weight)


def _profile_sample(
    backend: Backend, state: OnlineState, trainer: LayerTrainer, sample: Batch
) -> tuple[ArrayDataset, DataProfile]:
    dataset = ArrayDataset(transform_targets(backend, state.get_frozen_parts()[0].transform, sample))
    profile = trainer.compute_profile(backend, dataset)
    return dataset, profile._replace(columns=profile.columns.extend_range(state.merged_range))


def _fit_reservoir(
    backend: Backend, state: OnlineState, trainer: LayerTrainer, target_options: TargetOptions
) -> tuple[Predictor, FittedLayer]:
    if state.reservoir.batch is None:
        raise ValueError(
            f"sample_weight has been zero for all {state.seen_row_count} rows, so there is no model yet."
        )
    trainer = replace(trainer, solver_options=trainer.solver_options._replace(precision="float64"))
    return fit_model(backend, ArrayDataset(state.reservoir.get_weighted_sample()), trainer, target_options)


def _solve_with_given_alpha(
    backend: Backend, state: OnlineState, trainer: LayerTrainer, alpha: float
) -> tuple[Predictor, FittedLayer]:
    predictor, fitted, statistics = state.get_frozen_parts()
    spec = fitted.spec._replace(prior_scales=None)
    options = trainer.solver_options._replace(solver="cholesky")
    solution = solve_ridge(backend, spec.create_problem(statistics, options), alpha)
    return Predictor([solution.network], predictor.transform), FittedLayer.from_solution(spec, solution)


def _solve_and_recalibrate(
    backend: Backend, state: OnlineState, trainer: LayerTrainer, target_options: TargetOptions
) -> tuple[Predictor, FittedLayer]:
    """Select α and fit the guard from the start, with the reservoir as the sample."""
    previous, (spec, *_), statistics = state.get_frozen_parts()
    reservoir = state.reservoir
    assert reservoir.batch is not None
    _, profile = _profile_sample(backend, state, trainer, reservoir.batch)
    if profile.is_grouped:  # replicates must be held out together, which needs the rows themselves
        dataset, profile = _profile_sample(backend, state, trainer, reservoir.get_weighted_sample())
        result = trainer.solve(backend, spec, TrainingRows.from_sample(dataset, profile.sample), profile)
    else:
        result = trainer.solve(backend, spec, statistics, profile._replace(is_complete=False))
    result = _add_local_outputs(result, previous, profile.sample)
    predictor = calibrate_networks(
        result, profile, target_options, previous.transform, state.seed, profile.sample.Y
    )
    if profile.is_grouped:
        return solve_from_statistics(backend, predictor, spec, statistics, result.details.alpha, state.seed)
    return predictor, result.details._replace(statistics=statistics)


def _solve_and_update_calibration(
    backend: Backend, state: OnlineState, trainer: LayerTrainer, target_options: TargetOptions
) -> tuple[Predictor, FittedLayer]:
    """Earlier rows are not stored, so α and the intervals move by the new rows' fraction of the weight."""
    predictor, (spec, _, alpha, *_), statistics = state.get_frozen_parts()
    fraction = state.unsolved_fraction
    if predictor.guard is None:  # α was given, or comes from a file with no guard
        solver = create_eigen_solver(
            backend, spec.create_problem(statistics, trainer.solver_options), Precision.DOUBLE
        )
        assert solver is not None
        alpha = select_alpha_by_gcv(solver.decomposition)
    elif (batch := state.reservoir.batch) and not (
        profile := _profile_sample(backend, state, trainer, batch)[1]
    ).is_grouped:
        sample = profile.sample._replace(folds=np.zeros(profile.sample.row_count, int))  # the layer saw none
        result = trainer.solve(backend, spec, statistics, profile._replace(sample=sample, is_complete=False))
        result = _add_local_outputs(result, predictor, sample)
        assert result.oof_predictions is not None
        is_extended = spec.layer.node_count > predictor.networks[0].layer.node_count
        alpha = alpha * (result.details.alpha / alpha) ** (1 if is_extended else fraction)
        predictor = predictor._replace(networks=result.networks)
        if sample.row_count >= CONFIG.min_continuation_row_count and not target_options.is_classification:
            predictor = update_continuation(predictor, sample, result.oof_predictions, fraction)
        elif target_options.is_classification and _get_reservoir_fraction(state) > 0.5:
            predictor = refit_boundary(predictor, sample, result.oof_predictions)
        predictor = _update_calibration(predictor, sample, result.oof_predictions, fraction)
    return solve_from_statistics(backend, predictor, spec, statistics, alpha, state.seed)


def _update_calibration(
    predictor: Predictor, sample: Batch, oof_outputs: np.ndarray, fraction: float
) -> Predictor:
    assert predictor.guard is not None
    guard = update_blend(predictor.guard, sample, oof_outputs, fraction)
    intervals = predictor.intervals and update_intervals(
        predictor.intervals, sample, apply_guard(np, guard, sample.X, oof_outputs), fraction
    )
    return predictor._replace(guard=guard, intervals=intervals)


def _add_local_outputs(
    result: TrainingResult[FittedLayer], predictor: Predictor, sample: Batch
) -> TrainingResult[FittedLayer]:
    """Return a new solve of the global layer together with the predictor's local layers."""
    if (local_network := predictor.local_network) is None:
        return result
    outputs = np.asarray(compute_local_outputs(get_host_backend(), local_network, sample.X))
    return result._replace(
        oof_predictions=outputs + np.asarray(result.oof_predictions), local_network=local_network
    )
