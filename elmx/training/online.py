"""Online learning: `partial_fit` merges batches into a layer's sufficient statistics.

Small batches wait in a queue, and `online_solve` runs when the model is used. The first rows fill a
reservoir, and until it overflows the model is an ordinary fit on it. Then the scaler and the layer are
frozen, and each batch is merged into the statistics. If later rows leave the range that the layer was
initialized for, as sorted data does, it is initialized again and the reservoir represents the earlier rows.

After `fit`, or after a file is loaded, the earlier rows are not stored and the layer stays as it is, except
that it gains nodes for a feature that begins to vary.
"""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elmx.backends import Backend, get_host_backend, to_host, tree_to_host
from elmx.core.local_network import LocalNetwork, compute_local_outputs
from elmx.core.network import subtract_outputs
from elmx.core.normal_equations import accumulate_batch
from elmx.core.precision import create_overflow_error
from elmx.core.sufficient_statistics import SufficientStatistics, merge_statistics
from elmx.core.target_transform import PowerTransform, require_nonnegative
from elmx.data.batch import Batch, concatenate_batches, require_bounded
from elmx.data.column_statistics import ColumnStatistics, compute_column_statistics
from elmx.data.dataset import ArrayDataset
from elmx.data.profile import ProfileOptions, get_sample_size, scan_dataset
from elmx.data.reservoir import Reservoir
from elmx.data.seeding import RandomStream, create_rng
from elmx.predictor import Predictor
from elmx.training.layer_extension import extend_layer, measure_new_deviations
from elmx.training.pipeline import fit_target_transform
from elmx.training.refit import require_statistics
from elmx.training.result import TargetOptions
from elmx.training.single_layer import FittedLayer, HiddenLayerSpec, LayerTrainer
from elmx.uncertainty.guard_updates import rescale_constant_features, update_guard
from elmx.uncertainty.novelty import update_novelty_detector


@dataclass(frozen=True)
class OnlineConfig:
    max_queued_values: int = 2**20
    """About one block, which amortizes the fixed cost of a merge."""
    max_queued_batches: int = 512
    drift_margin: float = 0.25
    """A row has drifted if it is this fraction of a feature's range outside that range."""
    max_drifted_fraction: float = 0.01
    """Of the rows. Stationary streams stay far below it."""


CONFIG = OnlineConfig()


class PendingUpdate(NamedTuple):
    """The settings of the next solve, and the batches that are not yet merged."""

    trainer: LayerTrainer
    target_options: TargetOptions
    queue: tuple[tuple[Batch, float], ...] = ()
    """Host batches, each with its forgetting factor."""
    queued_value_count: int = 0


class OnlineState(NamedTuple):
    """The state of a model of one layer. It is replaced whole, so a failure leaves the previous one."""

    seed: int
    predictor: Predictor | None = None
    fitted_layer: FittedLayer | None = None
    """None until a model is solved or a layer frozen. While an update is pending, its α is out of date."""
    reservoir: Reservoir = Reservoir()
    """A sample of the rows since the start or, if the layer cannot be reinitialized, since the last fit."""
    can_reinitialize: bool = True
    """Whether the reservoir has seen every row."""
    seen_row_count: int = 0
    merged_range: ColumnStatistics | None = None
    """Of the rows merged since the layer was initialized or loaded, some of which the reservoir lacks."""
    pending: PendingUpdate | None = None
    unsolved_fraction: float = 0.0
    """Of the statistics' weight: what has been merged since the predictor was solved."""

    @classmethod
    def from_fit(cls, seed: int, predictor: Predictor, fitted_layer: FittedLayer) -> "OnlineState":
        return cls(seed, predictor, fitted_layer, can_reinitialize=False)

    @property
    def is_warming_up(self) -> bool:
        """Whether the reservoir still holds every row."""
        return self.can_reinitialize and not self.reservoir.has_overflowed

    def drop_rows(self) -> "OnlineState":
        """Return the state to save, which continues with its layer frozen."""
        return self._replace(reservoir=Reservoir(), can_reinitialize=False)

    def get_frozen_parts(self) -> tuple[Predictor, FittedLayer, SufficientStatistics]:
        assert self.predictor is not None
        assert self.fitted_layer is not None
        return self.predictor, self.fitted_layer, require_statistics(self.fitted_layer, "partial_fit")


def add_batch(
    backend: Backend,
    state: OnlineState,
    trainer: LayerTrainer,
    target_options: TargetOptions,
    batch: Batch,
    forgetting: float,
) -> OnlineState:
    """Return the state after more rows. Each multiplies the weight of earlier ones by `forgetting`."""
    _validate_batch(state, trainer, target_options, batch)
    _, _, queue, queued_count = state.pending or PendingUpdate(trainer, target_options)
    value_count = batch.row_count * (batch.X.shape[1] + batch.Y.shape[1])
    if is_small := value_count < CONFIG.max_queued_values:
        copy = batch.to_host().map(np.copy)  # the caller may reuse its buffer
        require_bounded(copy.X, copy.Y)  # now, since a queued batch cannot be withdrawn
        queue, queued_count = (*queue, (copy, forgetting)), queued_count + value_count
    state = state._replace(pending=PendingUpdate(trainer, target_options, queue, queued_count))
    if is_small and queued_count < CONFIG.max_queued_values and len(queue) < CONFIG.max_queued_batches:
        return state
    with backend.scope(batch.X):
        state = flush_queue(backend, state)
        return (
            state
            if is_small
            else _ingest_batch(backend, state, *_apply_forgetting(batch, [forgetting], [batch.row_count]))
        )


def insert_features(state: OnlineState, values_by_index: dict[int, float]) -> OnlineState:
    """Return the state with new features at these indices, in which all earlier rows hold these values.

    The layer must be initialized again, so the state must allow that.
    """
    if not values_by_index:
        return state
    indices, values = map(np.array, zip(*sorted(values_by_index.items()), strict=True))

    def insert_columns(batch: Batch) -> Batch:
        return batch._replace(X=np.insert(batch.X, indices - np.arange(len(indices)), values, axis=1))

    reservoir = state.reservoir._replace(
        batch=state.reservoir.batch and insert_columns(state.reservoir.batch)
    )
    pending = state.pending and state.pending._replace(
        queue=tuple((insert_columns(batch), factor) for batch, factor in state.pending.queue)
    )
    return state._replace(fitted_layer=None, reservoir=reservoir, merged_range=None, pending=pending)


def _validate_batch(
    state: OnlineState, trainer: LayerTrainer, target_options: TargetOptions, batch: Batch
) -> None:
    if target_options.uses_huber_loss:
        raise ValueError('loss="huber" reads the rows several times, so it needs fit, not partial_fit.')
    if target_options.power is not None:
        require_nonnegative(to_host(batch.Y.min(axis=0)), None)
    fitted, queue = state.fitted_layer, state.pending.queue if state.pending else ()
    earlier_batch = queue[0][0] if queue else state.reservoir.batch or batch
    target_count = len(fitted.alpha) if fitted else earlier_batch.Y.shape[1]
    if target_count != batch.Y.shape[1]:
        raise ValueError(f"y has {batch.Y.shape[1]} outputs, but the model has {target_count}.")
    if fitted is None or state.is_warming_up:
        return
    if not require_statistics(fitted, "partial_fit").is_qr_factor and trainer.solver_options.solver == "pinv":
        raise ValueError(
            f'solver="pinv" cannot continue a model that solver {fitted.solver!r} began. Call fit.'
        )
    if (
        not state.can_reinitialize
        and trainer.depends_on_data
        and _find_drifted_features(fitted.spec, batch.take_spaced_rows())[
            np.ptp(fitted.spec.feature_range, axis=0) > 0
        ].any()
    ):
        warnings.warn(
            "These rows lie far outside those that the scaling and the hidden layer were chosen for. "
            "Fit on more representative rows, or use partial_fit from the start, which adapts.",
            stacklevel=5,
        )


def flush_queue(backend: Backend, state: OnlineState) -> OnlineState:
    assert state.pending is not None
    trainer, target_options, queue, _ = state.pending
    if not queue:
        return state
    batches, factors = map(list, zip(*queue, strict=True))
    batch, decay = _apply_forgetting(
        concatenate_batches(batches), factors, [each.row_count for each in batches]
    )
    return _ingest_batch(
        backend, state._replace(pending=PendingUpdate(trainer, target_options)), batch, decay
    )


def _apply_forgetting(batch: Batch, factors: list[float], row_counts: list[int]) -> tuple[Batch, float]:
    """Return the rows weighted by their age, and the factor on the weight of everything before them."""
    if all(factor == 1 for factor in factors):
        return batch, 1.0
    decays = np.cumprod(np.repeat(factors, row_counts)[::-1])[::-1]
    weights = np.append(decays[1:], 1.0) * (1 if batch.weights is None else to_host(batch.weights))
    return batch._replace(weights=weights), float(decays[0])


def _ingest_batch(backend: Backend, state: OnlineState, batch: Batch, decay: float) -> OnlineState:
    assert state.pending is not None
    trainer = state.pending.trainer
    was_warming_up = state.is_warming_up
    earlier_rows = state.reservoir.scale_weights(decay)
    reinitializes_on_drift, reservoir = state.can_reinitialize and trainer.depends_on_data, earlier_rows
    if was_warming_up or reinitializes_on_drift or trainer.computes_oof_predictions:
        reservoir = reservoir.add_batch(
            batch, create_rng(state.seed, RandomStream.RESERVOIR, state.seen_row_count)
        )
    state = state._replace(reservoir=reservoir, seen_row_count=state.seen_row_count + batch.row_count)
    if state.is_warming_up:
        return state

    fitted = state.fitted_layer
    if (
        fitted is None
        or was_warming_up
        or (
            reinitializes_on_drift
            and _find_drifted_features(fitted.spec, reservoir.get_weighted_sample()).any()
        )
    ):
        state, decay = _reinitialize_layer(backend, state, batch.Y.shape[1]), 1.0
        if earlier_rows.batch is not None:
            state = _merge_batch(backend, state, earlier_rows.get_weighted_sample(), decay)
    elif trainer.depends_on_data and (np.ptp(fitted.spec.feature_range, axis=0) == 0).any():
        state = _extend_for_new_features(state, batch.to_host())
    return _merge_batch(backend, state, batch, decay)


def _extend_for_new_features(state: OnlineState, batch: Batch) -> OnlineState:
    predictor, fitted, _ = state.get_frozen_parts()
    if not (deviations := measure_new_deviations(fitted, batch)).any():
        return state
    rng = create_rng(state.seed, RandomStream.RESERVOIR, state.seen_row_count, 1)
    if predictor.guard is not None and (detector := predictor.novelty_detector) is not None:
        predictor = predictor._replace(
            guard=rescale_constant_features(predictor.guard, deviations),
            novelty_detector=detector._replace(layer=detector.layer.rescale_constant_features(deviations)),
        )
    return state._replace(fitted_layer=extend_layer(fitted, deviations, rng), predictor=predictor)


def _reinitialize_layer(backend: Backend, state: OnlineState, target_count: int) -> OnlineState:
    """Return the state with a layer that is initialized on the reservoir, and with no statistics."""
    assert state.pending is not None
    trainer, target_options, _, _ = state.pending
    dataset, transform = ArrayDataset(state.reservoir.get_weighted_sample()), None
    if target_options.power is not None:
        transform = fit_target_transform(
            backend, dataset, trainer.compute_profile(backend, dataset), target_options
        )
    dataset = ArrayDataset(transform_targets(backend, transform, dataset.batch))
    spec = trainer.initialize_layer(backend, dataset, trainer.compute_profile(backend, dataset))
    predictor = (state.predictor or Predictor([]))._replace(transform=transform)
    fitted_layer = FittedLayer(spec, None, np.full(target_count, np.nan), "", "")
    return state._replace(fitted_layer=fitted_layer, predictor=predictor, merged_range=None)


def transform_targets(backend: Backend, transform: PowerTransform | None, batch: Batch) -> Batch:
    return batch if transform is None else transform.apply_to_batch(backend, batch)


def _merge_batch(backend: Backend, state: OnlineState, batch: Batch, decay: float) -> OnlineState:
    """Rows cannot be read again, so a float32 pass could not be checked and redone: this uses float64."""
    fitted, predictor, pending = state.fitted_layer, state.predictor, state.pending
    assert fitted is not None and predictor is not None and pending is not None  # noqa: PT018
    as_qr_factor = pending.trainer.alpha == 0 if fitted.statistics is None else fitted.statistics.is_qr_factor
    batch = transform_targets(backend, predictor.transform, batch)
    layer = fitted.spec.layer
    added: SufficientStatistics = tree_to_host(
        accumulate_batch(backend, batch, layer, as_qr_factor=as_qr_factor)
    )
    if not added.is_finite():
        raise create_overflow_error(layer)
    merged = (
        added
        if fitted.statistics is None
        else merge_statistics(fitted.statistics.scale_weights(decay), added)
    )
    state = state._replace(fitted_layer=fitted._replace(statistics=merged))
    if not pending.trainer.computes_oof_predictions or added.total_weight == 0:
        return state

    columns = compute_column_statistics(batch, with_moments=False)
    fraction = added.total_weight / merged.total_weight
    if predictor.guard is not None and not state.can_reinitialize:  # it cannot be fitted again, only updated
        options = ProfileOptions(get_sample_size(batch.X.shape[1]), state.seed, with_extremes=False)
        sample = scan_dataset(backend, ArrayDataset(batch), options).sample
        predictor = predictor._replace(
            guard=update_guard(predictor.guard, sample, columns, fraction, state.seed),
            novelty_detector=predictor.novelty_detector
            and update_novelty_detector(
                predictor.novelty_detector,
                sample,
                columns.bounds[:, : batch.X.shape[1]],
                fraction,
                state.seed,
            ),
            local_network=_rescale_local_network(predictor, sample, fraction),
        )
    return state._replace(
        predictor=predictor,
        merged_range=columns.extend_range(state.merged_range),
        unsolved_fraction=fraction + (1 - fraction) * state.unsolved_fraction,
    )


def _rescale_local_network(predictor: Predictor, sample: Batch, fraction: float) -> LocalNetwork | None:
    """Local layers cannot be solved again, so their factor moves towards the best one for the new rows."""
    if (local_network := predictor.local_network) is None:
        return None
    host, weights = get_host_backend(), sample.normalize_weights()
    residuals = subtract_outputs(predictor.networks, host, sample).Y
    outputs = np.asarray(compute_local_outputs(host, local_network, sample.X))
    # The mean square on held-out rows is a steadier denominator than that of a few new rows.
    variance = local_network.output_variance * local_network.output_scale**2
    excess = (
        weights @ ((residuals - outputs) * outputs) / (np.maximum(variance, weights @ outputs**2) + 1e-300)
    )
    return local_network.multiply(np.maximum(1 + fraction * excess, 0))


def _find_drifted_features(spec: HiddenLayerSpec, batch: Batch) -> np.ndarray:
    """Return whether many rows lie well outside the layer's range in each feature, or vary a constant one."""
    (minimum, maximum), weights = spec.feature_range, batch.fill_weights().weights
    is_outside = np.abs(batch.X - (minimum + maximum) / 2) > (0.5 + CONFIG.drift_margin) * (maximum - minimum)
    max_weight = np.where(maximum > minimum, CONFIG.max_drifted_fraction * weights.sum(), 0)
    return np.asarray(weights @ is_outside > max_weight)
