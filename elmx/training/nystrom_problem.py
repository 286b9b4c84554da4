"""Run the passes of `core/nystrom_cg.py` over a dataset, until the error of held-out rows no longer falls."""

import operator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import Backend, gather_rows, get_host_backend, transfer_array
from elmx.core.hidden_layer import HiddenLayer, scale_table
from elmx.core.network import Network, compute_outputs
from elmx.core.nystrom_cg import NystromSolver
from elmx.core.residual_sums import compute_residual_sums
from elmx.core.scaler import Scaler
from elmx.data.batch import Batch
from elmx.data.dataset import ArrayDataset, Dataset
from elmx.data.folds import FoldAssigner
from elmx.data.profile import DataProfile


@dataclass(frozen=True)
class IterationConfig:
    shared_alpha_ratio: float = 1000
    """Targets whose α are within this ratio share one, and so one factorization."""

    validation_count: int = 1200
    max_omitted_fraction: float = 0.05
    """If more of the rows are held out, the iterations run again on all of them."""
    max_pass_count: int = 30
    window_size: int = 3
    min_gain: float = 0.003
    """Iteration stops when `window_size` passes remove less than this fraction of the held-out error."""
    float32_shift_factor: float = 3
    """Of the preconditioner, for a kernel of high rank. With early stopping, 2 to 4 save about a quarter of
    the passes on public tables. 20 slows the solve of a smooth target."""


CONFIG = IterationConfig()


class _Solution(NamedTuple):
    """In standardized units."""

    weights: np.ndarray
    alpha: float
    validation_outputs: np.ndarray
    pass_count: int
    is_stopped_early: bool = False
    """Whether further passes raised the held-out error."""


class Standardization(NamedTuple):
    """Brings features, targets and weights to about unit size, which float32 needs."""

    scaler: Scaler
    target_offset: np.ndarray
    target_scale: np.ndarray
    weight_scale: float

    def apply(self, backend: Backend, batch: Batch) -> Batch:
        """Return the rows on the backend."""
        Y = backend.asarray(transfer_array(batch.Y, backend), np.float64)
        Y = (Y - backend.asarray(self.target_offset)) / backend.asarray(self.target_scale)
        weights = np.ones(batch.row_count) if batch.weights is None else gather_rows(batch.weights)
        return Batch(
            scale_table(backend, self.scaler, batch.X), Y, backend.asarray(weights / self.weight_scale)
        )


class _Split(NamedTuple):
    """Standardized rows. Independent validation rows stay among the `training` rows, but groups do not."""

    whole: Dataset
    training: Dataset
    validation: Batch

    def select_targets(self, backend: Backend, targets: np.ndarray) -> "_Split":
        select = partial(_select_targets, targets)
        whole = self.whole.transform(backend, select)
        training = whole if self.training is self.whole else self.training.transform(backend, select)
        return _Split(whole, training, select(get_host_backend(), self.validation))


class NystromProblem:
    """The passes over the standardized rows, with and without those that are held out.

    `layer` takes standardized features. With `stops_early`, the number of passes also regularizes: if the
    held-out error passes through a minimum, the weights at that minimum are kept.
    """

    def __init__(
        self,
        backend: Backend,
        dataset: Dataset,
        profile: DataProfile,
        standardization: Standardization,
        layer: HiddenLayer,
        scaled_centers: np.ndarray,
        dtype: Any,
        stops_early: bool,
    ) -> None:
        self._backend, self._profile, self._standardization = backend, profile, standardization
        self._layer, self._centers, self._dtype = layer, scaled_centers, dtype
        self._stops_early = stops_early
        whole = training = dataset.transform(backend, standardization.apply)
        self._total_weight = whole.reduce(backend, _sum_weights, operator.add)
        sample = profile.sample
        self._is_held_out = np.arange(sample.row_count) < min(
            CONFIG.validation_count, dataset.row_count // 10
        )
        if profile.fold_assigner is not None:
            self._is_held_out = profile.validation_mask
            exclude = partial(_exclude_fold, profile.fold_assigner, int(sample.folds.min()))
            training = dataset.transform(backend, exclude).transform(backend, standardization.apply)
        omitted_fraction = self._is_held_out.sum() / dataset.row_count
        self._omits_many_rows = profile.is_grouped or omitted_fraction > CONFIG.max_omitted_fraction
        validation = standardization.apply(get_host_backend(), sample.take(np.flatnonzero(self._is_held_out)))
        self._split = _Split(whole, training, validation)

    def solve(self, alphas: np.ndarray) -> tuple[Network, np.ndarray, np.ndarray]:
        """Return the network, the α that rounding allowed, and the sample's out-of-fold predictions."""
        scaler, offset, scale, weight_scale = self._standardization
        weights, used_alphas = np.empty((self._layer.node_count, len(alphas))), np.empty(len(alphas))
        outputs = np.empty(self._split.validation.Y.shape)
        for targets in _group_targets(alphas):
            split = self._split.select_targets(self._backend, targets)
            solution = self._solve_split(split, float(np.median(alphas[targets])) / weight_scale)
            weights[:, targets], outputs[:, targets] = solution.weights, solution.validation_outputs
            used_alphas[targets] = solution.alpha
        oof_predictions = np.full(self._profile.sample.Y.shape, np.nan)
        oof_predictions[self._is_held_out] = offset + scale * outputs
        network = Network(self._layer._replace(scaler=scaler), weights * scale, offset)
        return network, used_alphas * weight_scale, oof_predictions

    def _solve_split(self, split: _Split, alpha: float) -> _Solution:
        shift_factor = CONFIG.float32_shift_factor if self._dtype is np.float32 else 1
        solver = NystromSolver(
            self._backend, self._layer, self._centers, alpha, self._total_weight, self._dtype, shift_factor
        )
        solution = self._iterate_until_converged(solver, split)
        if not self._omits_many_rows:
            return solution
        start = np.zeros_like(solution.weights) if solution.is_stopped_early else solution.weights
        iterates = solver.iterate(partial(self._run_pass, split.whole), start)
        *_, weights = islice(iterates, solution.pass_count)
        return solution._replace(weights=weights)

    def _iterate_until_converged(self, solver: NystromSolver, split: _Split) -> _Solution:
        validation, errors = split.validation, list[float]()
        start = np.zeros((self._layer.node_count, validation.Y.shape[1]))
        iterates = solver.iterate(partial(self._run_training_pass, split), start)
        for weights in islice(iterates, CONFIG.max_pass_count):
            network = Network(self._layer, weights, start[0])
            outputs = np.asarray(compute_outputs(self._backend, [network], validation.X, self._dtype))
            errors.append(float(validation.normalize_weights() @ ((validation.Y - outputs) ** 2).sum(axis=1)))
            solution = _Solution(weights, solver.alpha, outputs, len(errors))
            if np.argmin(errors) == len(errors) - 1:
                best = solution
            recent = errors[-1 - CONFIG.window_size :]
            if len(errors) > CONFIG.window_size and np.ptp(recent) <= CONFIG.min_gain * errors[-1]:
                break
            if self._stops_early and solution.pass_count - best.pass_count >= CONFIG.window_size:
                return best._replace(is_stopped_early=True)
        return solution

    def _run_training_pass(self, split: _Split, weights: np.ndarray, subtract_targets: bool) -> np.ndarray:
        """Return the sums of the training rows, less those of any validation rows among them."""
        total = self._run_pass(split.training, weights, subtract_targets)
        if self._profile.is_grouped:
            return total
        return total - self._run_pass(ArrayDataset(split.validation), weights, subtract_targets)

    def _run_pass(self, dataset: Dataset, weights: np.ndarray, subtract_targets: bool) -> np.ndarray:
        sum_chunk = partial(_sum_chunk, self._layer, weights, subtract_targets, self._dtype)
        return dataset.reduce(self._backend, sum_chunk, operator.add)


def _select_targets(targets: np.ndarray, backend: Backend, batch: Batch) -> Batch:
    return batch._replace(Y=backend.xp.take(batch.Y, backend.asarray(targets), axis=1))


def _group_targets(alphas: np.ndarray) -> list[np.ndarray]:
    """Return the indices of each set of targets with similar α."""
    log_alphas = np.log(alphas + 1e-300)
    labels = (log_alphas - log_alphas.min()) // np.log(CONFIG.shared_alpha_ratio)
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def _exclude_fold(fold_assigner: FoldAssigner, fold: int, _: Backend, batch: Batch) -> Batch:
    is_kept = fold_assigner(batch, np.arange(batch.row_count)) != fold
    return batch._replace(weights=is_kept * (1.0 if batch.weights is None else gather_rows(batch.weights)))


def _sum_weights(_: Backend, batch: Batch) -> float:
    return float(batch.weights.sum())


def _sum_chunk(
    layer: HiddenLayer,
    weights: np.ndarray,
    subtract_targets: bool,
    dtype: Any,
    backend: Backend,
    batch: Batch,
) -> np.ndarray:
    coefficients = np.vstack([weights, np.zeros(weights.shape[1])])
    sums = compute_residual_sums(backend, layer, batch, coefficients, subtract_targets, dtype)
    return np.delete(sums, -2, axis=0)
