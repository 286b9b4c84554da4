"""A base learner for smooth simulations: a Gaussian process whose nodes are not at the training rows.

The exact model has a node on each row. But a Gaussian kernel is so smooth that nodes at other points of the
same region span the same functions, and twice as many of them as rows match its error. All of this is small,
and runs on the host.
"""

from dataclasses import dataclass

import numpy as np

from elmx.backends import get_host_backend
from elmx.core import gaussian_process
from elmx.core.gaussian_process import LengthScales, fit_length_scales, solve_gaussian_process
from elmx.core.network import Network
from elmx.core.nystrom import create_gaussian_layer, solve_nystrom_by_qr
from elmx.core.scaler import Scaler
from elmx.data.batch import Batch
from elmx.data.folds import Split
from elmx.data.seeding import RandomStream, create_rng
from elmx.data.weighted_statistics import compute_variance
from elmx.stacking.base_learner import BaseLearner, get_scored_indices, select_splits
from elmx.training.losses import SquaredError


@dataclass(frozen=True)
class GaussianProcessLearnerConfig:
    max_row_count: int = 2000
    """The work is cubic in the rows."""
    max_feature_count: int = 32
    """More length scales overfit."""
    min_rows_per_scale: int = 2
    max_separate_targets: int = 8
    """More share their length scales."""
    max_unexplained_variance: float = 0.3
    """On noisier public tables, this learner never gets a weight."""
    max_error_ratio: float = 1.5
    """To the other learners' squared error."""
    max_initial_error_ratio: float = 4.0
    """The same on the first few rows."""
    centers_per_row: int = 2
    max_center_count: int = 800
    center_jitter: float = 0.8
    """In standard deviations, about the midpoint of two rows, so that the centers extend past the rows."""


CONFIG = GaussianProcessLearnerConfig()


def suits_gaussian_process(batch: Batch) -> bool:
    feature_count = batch.X.shape[1]
    min_row_count = CONFIG.min_rows_per_scale * (feature_count + 1)
    return (
        feature_count <= CONFIG.max_feature_count and min_row_count <= batch.row_count <= CONFIG.max_row_count
    )


def fit_gaussian_process_learner(
    batch: Batch,
    splits: list[Split],
    is_grouped: bool,
    scaler: Scaler,
    baseline_errors: np.ndarray,
    seed: int,
) -> BaseLearner | None:
    """Fit each standardized target on which a first estimate is near the baseline's mean squared error."""
    scaled = batch._replace(X=scaler.transform(batch.X))
    targets = np.arange(batch.Y.shape[1])
    networks, oof_outputs = [], np.zeros((len(get_scored_indices(*splits)), len(targets)))
    for columns in targets[:, None] if len(targets) <= CONFIG.max_separate_targets else [targets]:
        problem = scaled._replace(Y=batch.Y[:, columns])
        baseline_error = baseline_errors[columns].mean()
        if not 0 < baseline_error < CONFIG.max_unexplained_variance:
            continue
        if (scales := _fit_scales_if_competitive(problem, splits, baseline_error)) is None:
            continue
        oof_outputs[:, columns] = _predict_out_of_fold(problem, splits, scales, is_grouped)
        network = _fit_network(problem, scales, seed)
        weights = np.zeros((network.layer.node_count, len(targets)))
        intercept = np.zeros(len(targets))
        weights[:, columns], intercept[columns] = network.output_weights, network.intercept
        networks.append(
            Network(network.layer._replace(scaler=scaler.multiply(scales.factors)), weights, intercept)
        )
    return BaseLearner([networks], oof_outputs) if networks else None


def fit_initial_scales(batch: Batch) -> tuple[LengthScales, float]:
    """Return the length scales of the first few scaled rows, and their mean squared error there."""
    first_rows = batch.take(slice(gaussian_process.CONFIG.initial_row_count))
    if np.ptp(first_rows.folds) == 0:  # one group is nearly the whole table
        return LengthScales(np.ones(batch.X.shape[1]), 1.0), np.inf
    scales = fit_length_scales(first_rows, "rbf")
    return scales, _compute_error(first_rows, select_splits(first_rows), scales)


def _fit_scales_if_competitive(
    batch: Batch, splits: list[Split], baseline_error: float
) -> LengthScales | None:
    """Each step costs more than the last, and is taken only if the error so far is near the baseline's."""
    scales, error = fit_initial_scales(batch)
    has_more_rows = batch.row_count > gaussian_process.CONFIG.initial_row_count
    if has_more_rows and error < CONFIG.max_initial_error_ratio * baseline_error:
        error = _compute_error(batch, splits, scales)
        if error < baseline_error:
            return fit_length_scales(batch, "rbf", scales)
    return scales if error < CONFIG.max_error_ratio * baseline_error else None


def _compute_error(batch: Batch, splits: list[Split], scales: LengthScales) -> float:
    outputs = _predict_out_of_fold(batch, splits, scales, by_folds=True)
    return float(SquaredError().evaluate(batch.take(get_scored_indices(*splits)), outputs).mean())


def _predict_out_of_fold(
    batch: Batch, splits: list[Split], scales: LengthScales, by_folds: bool
) -> np.ndarray:
    """Return the exact model's outputs for the scored rows, without their fold or without each row alone.

    Its error falls so fast with the rows that whole folds overstate it severalfold.
    """
    host = get_host_backend()
    scored = get_scored_indices(*splits)
    parameter_count = batch.X.shape[1] + 1
    batch = batch._replace(X=batch.X * scales.factors)
    exact = solve_gaussian_process(host, create_gaussian_layer(batch.X), batch, scales.nugget)
    if by_folds:
        index_sets = [get_scored_indices(split) for split in splits]
        return batch.Y[scored] - exact.compute_holdout_residuals(host, index_sets, parameter_count)
    return (batch.Y - exact.compute_holdout_residuals(host, None, parameter_count))[scored]


def _fit_network(batch: Batch, scales: LengthScales, seed: int) -> Network:
    """Fit all of the rows. The network takes features that are divided by their length scales."""
    V, rng = batch.X * scales.factors, create_rng(seed, RandomStream.CENTERS, 1)
    center_count = min(CONFIG.centers_per_row * batch.row_count, CONFIG.max_center_count)
    centers = V[rng.integers(batch.row_count, size=(2, center_count))].mean(axis=0)
    std = np.sqrt(compute_variance(V, batch.normalize_weights()))
    centers += CONFIG.center_jitter * std * rng.standard_normal(centers.shape)
    return solve_nystrom_by_qr(batch._replace(X=V), centers, scales.nugget)
