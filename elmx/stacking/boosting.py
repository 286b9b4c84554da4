"""Boosting: each stage samples a layer for the current residuals, and takes a short Newton step with it.

A stage solves (HᵀWH + αI)β = HᵀW · (−gradient / hessian), where W holds each row's weight times its hessian.
It drops the least important nodes, solves again, and adds `learning_rate` · Hβ to the outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from elmx.backends import Array, Backend, gather_rows, get_host_backend, to_host, transfer_array
from elmx.core.factorizations import solve_damped
from elmx.core.hidden_layer import HiddenLayer, scale_table
from elmx.core.network import Network, compute_outputs
from elmx.core.normal_equations import Precision, accumulate_batch, estimate_offsets
from elmx.core.scaler import Scaler
from elmx.core.sufficient_statistics import SufficientStatistics, merge_statistics
from elmx.data.batch import Batch
from elmx.data.folds import Split
from elmx.stacking.base_learner import BaseLearner, get_scored_indices
from elmx.training.losses import Loss


@dataclass(frozen=True)
class BoostingConfig:
    max_sampler_rows: int = 8000
    """A sampler sees only the first training rows, on the host. The others' outputs stay on the backend."""
    max_stage_rows: int = 64_000
    """Over a hundred for each node. The stages take the rows of a larger table in turns."""
    base_rate_row_count: int = 2500
    """With more rows, the learning rate grows with their square root, which saves a third of the stages."""
    max_learning_rate_scale: float = 2.0
    n_iter_no_change: int = 4
    min_relative_gain: float = 0.005
    """Of the error, in `n_iter_no_change` stages."""
    min_improving_fraction: float = 0.12
    """Of the targets, so one of up to eight. Of thousands, a few always improve by chance."""
    max_windows_to_catch_up: int = 6
    """A booster stops if it needs more than this many times `n_iter_no_change` stages to reach the best."""
    max_windows_to_reach_reference: float = 1
    """The same against local layers, which cost far less than stages."""


CONFIG = BoostingConfig()


class LayerSampler(Protocol):
    """Samples the layers of one booster. They take the features that `scaler` gives."""

    scaler: Scaler

    def sample_layer(self, negative_gradient: np.ndarray, weights: np.ndarray) -> HiddenLayer:
        """From the first rows' weighted negative gradient (m×q), and their weights times their hessian."""

    def update(self, importance: np.ndarray) -> None:
        """Take note of the importance of each node of the last layer."""

    def merge_stages(self, stages: Sequence[Network]) -> list[Network]:
        """Return the same sum in fewer networks, which take the unscaled features."""


class StageOptions(NamedTuple):
    learning_rate: float
    alpha: float
    kept_fraction: float
    """Of a stage's nodes."""


class FoldBooster:
    """The stages of one fold, with two sets of outputs side by side.

    The out-of-fold outputs come from the training rows alone: they select the nodes, and measure the error.
    The final outputs come from all of the rows, through the same nodes, and belong to the kept `stages`.
    """

    def __init__(
        self,
        backend: Backend,
        batch: Batch,
        split: Split,
        sampler: LayerSampler,
        loss: Loss,
        options: StageOptions,
    ) -> None:
        self.sampler, self.stages = sampler, list[Network]()
        self._training_count = len(split.training)
        self._scored_count = len(get_scored_indices(split))
        scale = np.clip(
            (self._training_count / CONFIG.base_rate_row_count) ** 0.5, 1, CONFIG.max_learning_rate_scale
        )
        self._backend, self._loss = backend, loss
        self._options = options._replace(learning_rate=options.learning_rate * scale)
        ordered = batch.take(np.concatenate(split))._replace(folds=None)
        self._constant = loss.fit_constant(ordered.take(slice(self._training_count)))
        # The residuals of a small table all go to the sampler, so they are kept on the host.
        self._owner = backend if self._training_count > CONFIG.max_sampler_rows else get_host_backend()
        self._batch = (
            ordered._replace(X=None)
            .map(self._owner.asarray)
            ._replace(X=scale_table(backend, sampler.scaler, ordered.X))
        )
        self._outputs = self._owner.asarray(np.tile(self._constant, (batch.row_count, 2)))

    def add_stage(self) -> np.ndarray:
        """Add a stage, and return the out-of-fold outputs for the scored rows."""
        owner, batch, target_count = self._owner, self._batch, len(self._constant)
        targets, row_weights = owner.compile(_compute_newton_targets)(
            owner, self._loss, batch.Y, batch.weights, self._outputs
        )
        batch = batch._replace(Y=targets, weights=row_weights)
        oof_columns, final_columns = slice(target_count), slice(target_count, None)
        first_rows = slice(min(self._training_count, CONFIG.max_sampler_rows))
        first_targets = gather_rows(targets, first_rows)[:, oof_columns]
        first_weights = (
            np.ones(len(first_targets)) if row_weights is None else gather_rows(row_weights, first_rows)
        )
        layer = self.sampler.sample_layer(first_weights[:, None] * first_targets, first_weights)
        training, whole = self._accumulate(layer, batch)

        # Dropping node j would add ‖βⱼ‖² / (A⁻¹)ⱼⱼ to the squared error, where A = HᵀWH + αI.
        weights, inverse_diagonal = solve_damped(training.select_targets(oof_columns), self._options.alpha)
        self.sampler.update(importance := (weights**2).sum(axis=1) / inverse_diagonal)
        kept_count = max(1, int(self._options.kept_fraction * layer.node_count))
        kept = np.argsort(-importance, kind="stable")[:kept_count]
        out_of_fold, final = (
            self._solve(layer.select_nodes(kept), statistics.select_nodes(kept).select_targets(columns))
            for statistics, columns in ((training, oof_columns), (whole, final_columns))
        )

        both = Network(
            final.layer, *(np.hstack(pair) for pair in zip(out_of_fold[1:], final[1:], strict=True))
        )
        self._outputs += transfer_array(compute_outputs(self._backend, [both], batch.X, np.float32), owner)
        self.stages.append(
            final if self.stages else final._replace(intercept=final.intercept + self._constant)
        )
        scored = slice(self._training_count, self._training_count + self._scored_count)
        return gather_rows(self._outputs, scored)[:, oof_columns]

    def _accumulate(
        self, layer: HiddenLayer, batch: Batch
    ) -> tuple[SufficientStatistics, SufficientStatistics]:
        """Return the host statistics of the training rows, and of all."""
        stride, host = -(-batch.row_count // CONFIG.max_stage_rows), get_host_backend()
        first = len(self.stages) % min(stride, self._training_count)
        offsets = estimate_offsets(layer, batch.take_spaced_rows(), Precision.SINGLE)
        accumulate = partial(
            accumulate_batch, self._backend, layer=layer, precision=Precision.SINGLE, offsets=offsets
        )
        training = accumulate(batch.take(slice(first, self._training_count, stride))).to_backend(host)
        validation = accumulate(batch.take(slice(self._training_count, None, stride))).to_backend(host)
        return training, merge_statistics(training, validation)

    def _solve(self, layer: HiddenLayer, statistics: SufficientStatistics) -> Network:
        weights, _ = solve_damped(statistics, self._options.alpha)
        network = Network.from_centered(
            layer, weights, to_host(statistics.node_mean), to_host(statistics.target_mean)
        )
        return network.multiply(self._options.learning_rate)


def _compute_newton_targets(
    backend: Backend, loss: Loss, Y: Array, weights: Array | None, outputs: Array
) -> tuple[Array, Array | None]:
    """Return both steps' targets, n×2q, and the rows' weights. One hessian serves both, to save a product."""
    xp, count = backend.xp, Y.shape[1]
    out_of_fold, final = (
        loss.differentiate(xp, Y, each) for each in (outputs[:, :count], outputs[:, count:])
    )
    targets = xp.concatenate([out_of_fold.negative_gradient, final.negative_gradient], axis=1)
    if (hessian := out_of_fold.hessian) is None:
        return targets, weights
    return targets / hessian[:, None], hessian if weights is None else hessian * weights


class _EarlyStopping:
    """The boosters of one kind, one for each fold, and the history of their pooled out-of-fold errors."""

    def __init__(self, boosters: Sequence[FoldBooster], scored: Batch, loss: Loss) -> None:
        self.boosters, self._scored, self._loss = boosters, scored, loss
        self._errors, self._best_outputs = list[np.ndarray](), np.zeros(scored.Y.shape)

    @property
    def best_errors(self) -> np.ndarray:
        return np.min(self._errors, axis=0)

    def record(self, outputs: np.ndarray) -> None:
        self._errors.append(self._loss.evaluate(self._scored, outputs))
        has_improved = np.argmin(self._errors, axis=0) == len(self._errors) - 1
        self._best_outputs = np.where(has_improved, outputs, self._best_outputs)

    def should_continue(self, overall_best_errors: np.ndarray, reference_errors: np.ndarray | float) -> bool:
        if len(self._errors) <= CONFIG.n_iter_no_change:
            return True
        errors = self.best_errors
        gain = np.min(self._errors[: -CONFIG.n_iter_no_change], axis=0) - errors
        min_gain = np.maximum(
            CONFIG.min_relative_gain * errors, (errors - overall_best_errors) / CONFIG.max_windows_to_catch_up
        )
        min_gain = np.maximum(min_gain, (errors - reference_errors) / CONFIG.max_windows_to_reach_reference)
        return bool((gain > min_gain).mean() > CONFIG.min_improving_fraction)

    def build_learner(self) -> BaseLearner:
        """Cut each target at its best stage."""
        best = np.argmin(self._errors, axis=0)
        fold_models = [
            each.sampler.merge_stages(
                [each.stages[index].multiply(index <= best) for index in range(best.max() + 1)]
            )
            for each in self.boosters
        ]
        return BaseLearner(fold_models, self._best_outputs)


def run_boosting(
    backend: Backend,
    boosters_by_kind: Sequence[Sequence[FoldBooster]],
    scored: Batch,
    loss: Loss,
    max_stage_count: int,
    reference_errors: np.ndarray | float,
) -> list[BaseLearner]:
    """Return a learner from each kind's boosters, which add stages together while their errors fall.

    `reference_errors` are those of local layers, or infinity. A kind stops if it cannot reach them soon.
    """
    active = kinds = [_EarlyStopping(boosters, scored, loss) for boosters in boosters_by_kind]
    for _ in range(max_stage_count):
        outputs = iter(
            backend.map(FoldBooster.add_stage, [booster for kind in active for booster in kind.boosters])
        )
        for kind in active:
            kind.record(np.vstack([next(outputs) for _ in kind.boosters]))
        best_errors = np.min([kind.best_errors for kind in kinds], axis=0)
        if not (active := [kind for kind in active if kind.should_continue(best_errors, reference_errors)]):
            break
    return [kind.build_learner() for kind in kinds]
