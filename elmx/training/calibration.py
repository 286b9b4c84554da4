"""Give trained networks their guard, and their intervals or probabilities, from held-out rows."""

import operator
from functools import partial
from typing import Any

import numpy as np

from elmx.backends import Array, Backend, get_host_backend, require_repeatable_rounding
from elmx.core.target_transform import PowerTransform, require_nonnegative
from elmx.data.batch import Batch
from elmx.data.cell_status import split_status
from elmx.data.dataset import Dataset, select_chunk_indices
from elmx.data.profile import DataProfile, get_sample_size
from elmx.inference import PredictorRunner
from elmx.predictor import Predictor
from elmx.training.result import TargetOptions, TrainingResult
from elmx.uncertainty.conformal import fit_intervals
from elmx.uncertainty.fallback_layer import (
    FallbackDesign,
    draw_feature_map,
    fit_fallback_layer,
)
from elmx.uncertainty.guard_bounds import remove_violated_floors, widen_for_linear_model
from elmx.uncertainty.guard_features import GuardFeatures, select_guard_features
from elmx.uncertainty.guard_fitting import fit_guard
from elmx.uncertainty.input_variance import InputVariance, fit_input_variance
from elmx.uncertainty.linear_boundary import fit_linear_boundary
from elmx.uncertainty.linear_effects import LinearEffects, fit_linear_effects
from elmx.uncertainty.novelty import fit_novelty_detector
from elmx.uncertainty.probability_calibration import (
    ProbabilityCalibrator,
    compute_probabilities,
    fit_calibrator,
)
from elmx.uncertainty.sensitivity import FeatureSensitivity, measure_sensitivity

_CALIBRATION_SAMPLE_SIZE = 20_000  # fixes a coverage to a fifth of a percent
_MIN_CALIBRATION_SAMPLE_SIZE = 1000
_MIN_RANGE_GROWTH = 1.25


def calibrate_networks(
    result: TrainingResult[Any],
    profile: DataProfile,
    target_options: TargetOptions,
    transform: PowerTransform | None,
    seed: int,
    actual_targets: np.ndarray,
) -> Predictor:
    """Calibrate the networks on their out-of-fold predictions.

    Intervals are measured against `actual_targets`, since after Huber's loss the sample's are clipped.
    """
    predictor = Predictor(result.networks, transform, local_network=result.local_network)
    if (oof_predictions := result.oof_predictions) is None:
        return predictor
    effects = None if target_options.is_classification else fit_linear_effects(profile.sample)
    exact_slopes = _create_zero_slopes(profile) if effects is None else effects.far_slopes
    full_layer = fit_fallback_layer(draw_feature_map(profile, exact_slopes, seed), profile, seed)
    sensitivity = _measure_sensitivity(predictor, profile.sample, result.outputs_logits)
    errors = np.zeros((1, 1)) if result.outputs_logits else profile.sample.Y - oof_predictions
    features = select_guard_features(
        full_layer, profile, sensitivity, exact_slopes, np.nanmean(errors**2, axis=0), seed
    )
    predictor = predictor._replace(novelty_detector=fit_novelty_detector(profile, full_layer))
    if effects is None:
        return _calibrate_classifier(predictor, result, oof_predictions, profile, features, seed)

    # The inverse of a transform is never negative.
    allows_floor = np.full(predictor.target_count, True) if transform is None else transform.is_applied == 0
    guard, indices, output, leverage_weight = fit_guard(
        profile, features, oof_predictions, result.leverage, exact_slopes, allows_floor
    )
    guard = widen_for_linear_model(guard) if result.is_linear else guard
    effects = effects._replace(spans=np.ptp(guard.bounds.features, axis=0))
    predictor = predictor._replace(guard=guard._replace(continuation=effects))

    folds = profile.sample.folds if profile.is_grouped else None
    sample = profile.sample._replace(Y=actual_targets, folds=folds).take(indices)
    variance_model = fit_input_variance(
        profile.sample, sensitivity, exact_slopes, sample.Y - output.prediction
    )
    output = output._replace(model_weight=np.maximum(leverage_weight, result.is_linear))
    intervals = fit_intervals(
        sample,
        output.prediction,
        full_layer.get_design(indices),
        output,
        variance_model,
        is_selection_sample=True,
    )
    if transform is not None and not target_options.uses_huber_loss:  # which does not estimate the mean
        transform = transform.fit_bias_correction(sample, output.prediction)
    return predictor._replace(transform=transform, intervals=intervals)


def _calibrate_classifier(
    predictor: Predictor,
    result: TrainingResult[Any],
    oof_outputs: np.ndarray,
    profile: DataProfile,
    features: GuardFeatures,
    seed: int,
) -> Predictor:
    sample, calibrator = profile.sample, ProbabilityCalibrator()
    # The fallback must be in the same units, so it is fitted to the model's own outputs.
    if result.outputs_logits:
        logits = _compute_host_outputs(get_host_backend(), predictor, sample.X)
        profile = profile._replace(sample=sample._replace(Y=logits))
        feature_map = features.fitted_layer.layer.feature_map
        features = features._replace(fitted_layer=fit_fallback_layer(feature_map, profile, seed))
    guard, indices, output, _ = fit_guard(
        profile, features, oof_outputs, result.leverage, _create_zero_slopes(profile), None
    )
    outputs = oof_outputs[indices] if result.is_linear or result.outputs_logits else output.prediction
    if result.is_linear:  # the fallback would lower the squared error, and the accuracy with it
        guard = widen_for_linear_model(guard)._replace(blend_weight=np.ones(predictor.target_count))
    if not result.outputs_logits:
        calibrator = fit_calibrator(sample.take(indices), outputs)
    probabilities = np.asarray(compute_probabilities(np, calibrator, outputs))
    boundary = fit_linear_boundary(sample, indices, probabilities, result.outputs_logits)
    return predictor._replace(guard=guard._replace(continuation=boundary), calibrator=calibrator)


def _create_zero_slopes(profile: DataProfile) -> np.ndarray:
    return np.zeros((profile.feature_count, profile.sample.Y.shape[1]))


def update_continuation(
    predictor: Predictor, sample: Batch, oof_outputs: np.ndarray, fraction: float
) -> Predictor:
    """Move a regressor's slopes and input variance towards those of new rows, by their `fraction`.

    The new rows alone decide for a feature whose range they have extended, since they hold its edge.
    """
    guard, intervals = predictor.guard, predictor.intervals
    if guard is None or not isinstance(previous := guard.continuation, LinearEffects):
        return predictor
    effects = fit_linear_effects(sample)._replace(spans=np.ptp(guard.bounds.features, axis=0))
    has_grown = effects.spans > _MIN_RANGE_GROWTH * previous.spans
    fractions = np.where(has_grown, 1, fraction)
    if intervals is not None and isinstance(variance_model := intervals.variance_model, InputVariance):
        sensitivity = _measure_sensitivity(predictor, sample)
        added = fit_input_variance(sample, sensitivity, effects.far_slopes, sample.Y - oof_outputs)
        intervals = intervals._replace(variance_model=variance_model.interpolate(added, fractions))
    guard = guard._replace(continuation=previous.interpolate(effects, fractions))
    return predictor._replace(guard=guard, intervals=intervals)


def refit_boundary(predictor: Predictor, sample: Batch, oof_outputs: np.ndarray) -> Predictor:
    """Replace the linear boundary of a least-squares classifier by that of new rows."""
    assert predictor.guard is not None
    probabilities = np.asarray(compute_probabilities(np, predictor.calibrator, oof_outputs))
    boundary = fit_linear_boundary(sample, np.arange(sample.row_count), probabilities, outputs_logits=False)
    return predictor._replace(guard=predictor.guard._replace(continuation=boundary))


def calibrate_intervals(backend: Backend, predictor: Predictor, dataset: Dataset, Y: np.ndarray) -> Predictor:
    """Return the predictor with intervals from rows that it has not seen, whose targets are Y (n×q).

    A chunk of the dataset may have its features' status as further columns.
    """
    sample_size = max(
        get_sample_size(dataset.feature_count, _CALIBRATION_SAMPLE_SIZE), _MIN_CALIBRATION_SAMPLE_SIZE
    )
    indices = np.random.default_rng(0).choice(
        dataset.row_count, min(dataset.row_count, sample_size), replace=False
    )
    chunks = dataset.reduce(
        backend, partial(_take_rows, np.sort(indices), predictor.feature_count), operator.iadd
    )
    X, status = split_status(np.concatenate(chunks)[np.argsort(np.argsort(indices))], predictor.feature_count)
    Y = Y[indices]
    if predictor.transform is not None:
        require_nonnegative(Y.min(axis=0) * predictor.transform.is_applied, None)
        Y = predictor.transform.apply(np, Y)
    if (guard := predictor.guard) is not None:
        predictor = predictor._replace(
            guard=guard._replace(bounds=remove_violated_floors(guard.bounds, Y.min(axis=0)))
        )
    outputs = _compute_host_outputs(backend, predictor, predictor.clip_features(np, X))
    predictions, output = predictor.compute_guarded_outputs(np, X, outputs)
    sample, variance_model = Batch(X, Y), predictor.intervals and predictor.intervals.variance_model
    if variance_model is None:
        variance_model = fit_input_variance(
            sample, _measure_sensitivity(predictor, sample), 0.0, Y - predictions
        )
    design = None
    if predictor.novelty_detector is not None and output is not None:
        feature_map = predictor.novelty_detector.layer.feature_map
        design = FallbackDesign(feature_map, feature_map.build_design(output.clipped))
    intervals = fit_intervals(
        sample, predictions, design, output, variance_model, is_selection_sample=False, status=status
    )
    return predictor._replace(intervals=intervals)


def _measure_sensitivity(
    predictor: Predictor, sample: Batch, outputs_logits: bool = False
) -> FeatureSensitivity:
    """Outputs are clipped to the targets' range, as a guard would clip them, unless they are logits."""

    def compute_outputs(X: np.ndarray) -> np.ndarray:
        outputs = _compute_host_outputs(get_host_backend(), predictor._replace(guard=None), X)
        return np.asarray(
            outputs if outputs_logits else np.clip(outputs, sample.Y.min(axis=0), sample.Y.max(axis=0))
        )

    return measure_sensitivity(sample, compute_outputs)


@require_repeatable_rounding()
def _compute_host_outputs(backend: Backend, predictor: Predictor, X: np.ndarray) -> Array:
    return PredictorRunner(predictor).compute_outputs(backend, X)


def _take_rows(sorted_indices: np.ndarray, feature_count: int, _: Backend, batch: Batch) -> list[np.ndarray]:
    """Return the features and their status, which is zero if the chunk has none."""
    X = batch.to_host(select_chunk_indices(sorted_indices, batch)).X
    return [np.pad(X, ((0, 0), (0, 2 * feature_count - X.shape[1])))]
