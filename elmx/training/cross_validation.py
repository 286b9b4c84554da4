"""Cross-validate every activation, width and α, then train the best on all the rows.

A layer that depends on the training rows, even through its scaler, is initialized for each fold, and so never
sees the validation rows. Leave-one-out keeps one layer, which sees no targets.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from elmx.backends import Backend
from elmx.core.normal_equations import accumulate_batch
from elmx.core.precision import create_overflow_error
from elmx.core.sufficient_statistics import SufficientStatistics, subtract_statistics
from elmx.core.width_sweep import WidthSweep
from elmx.data.batch import Batch
from elmx.data.column_statistics import compute_column_statistics
from elmx.data.dataset import ArrayDataset, Dataset
from elmx.data.folds import Split
from elmx.data.profile import DataProfile, ProfileOptions, get_sample_size
from elmx.training.result import TrainingResult
from elmx.training.single_layer import FittedLayer, HiddenLayerSpec, RandomLayerTrainer

_MAX_ELEMENTS_FOR_PARALLEL_FOLDS = 2**22  # rows × nodes, from which one fold keeps every worker busy


class SearchResult(NamedTuple):
    errors: np.ndarray
    """Validation mean squared errors: activations × widths × alphas × folds × targets."""
    scores: np.ndarray
    """Validation R², averaged over the targets: activations × widths × alphas."""
    activation: str
    node_count: int
    alpha: float
    training_errors: np.ndarray | None = None
    """As `errors`, on each fold's training rows. Older model files lack these and `target_variances`."""
    target_variances: np.ndarray | None = None
    """What `scores` divides the errors by."""


@dataclass(frozen=True)
class GridSearchTrainer:
    trainers: Sequence[RandomLayerTrainer]
    """One for each activation, at the greatest width."""
    sweep: WidthSweep
    create_splits: Callable[[Batch, DataProfile], Sequence[Split] | None]
    """None stands for leave-one-out."""

    @property
    def seed(self) -> int:
        return self.trainers[0].seed

    def get_profile_options(self, backend: Backend, dataset: Dataset) -> ProfileOptions:
        options = self.trainers[0].get_profile_options(backend, dataset)
        return options._replace(
            sample_size=get_sample_size(dataset.feature_count), with_extremes=True, holds_out_rows=True
        )

    def train(
        self, backend: Backend, dataset: Dataset, profile: DataProfile
    ) -> TrainingResult[tuple[FittedLayer, SearchResult]]:
        batch = dataset.batch
        assert batch is not None
        splits = self.create_splits(batch, profile)
        all_errors = np.array([self._compute_errors(backend, each, batch, splits) for each in self.trainers])
        errors, training_errors = all_errors.transpose(4, 0, 2, 3, 1, 5)
        variances = compute_column_statistics(batch, with_moments=True).variance[dataset.feature_count :]
        variances = np.where(variances > 0, variances, 1)
        scores = 1 - (np.nanmean(errors, axis=3) / variances).mean(axis=-1)
        if not np.isfinite(scores).any():
            raise ValueError(
                f"No setting could be scored: every one of alphas={self.sweep.alphas.tolist()} is too small, "
                "or no validation row has weight."
            )

        trainer_index, width_index, alpha_index = np.unravel_index(np.nanargmax(scores), scores.shape)
        trainer = self.trainers[int(trainer_index)]
        node_count = int(self.sweep.node_counts[width_index])
        alpha = float(self.sweep.alphas[alpha_index])
        options = trainer.solver_options._replace(solver="cholesky" if alpha else "pinv")
        trainer = replace(
            trainer,
            node_count=node_count,
            alpha=alpha,
            solver_options=options,
            validates_given_alpha=alpha > 0,
        )
        best = trainer.train(backend, dataset, profile)
        search = SearchResult(
            errors, scores, trainer.activation, node_count, alpha, training_errors, variances
        )
        return TrainingResult(best.networks, best.oof_predictions, (best.details, search), best.leverage)

    def _compute_errors(
        self, backend: Backend, trainer: RandomLayerTrainer, batch: Batch, splits: Sequence[Split] | None
    ) -> np.ndarray:
        """Return folds × widths × alphas × (validation, training) × targets."""
        if splits is None:
            spec, statistics = self._initialize_and_accumulate(backend, trainer, batch)
            return self.sweep.compute_leave_one_out_errors(
                backend, spec.layer, batch, statistics, spec.fixed_intercept
            )[None]
        can_share_layer = not trainer.depends_on_data and self.sweep.alphas.all()
        shared = self._initialize_and_accumulate(backend, trainer, batch) if can_share_layer else None

        def compute_split_errors(split: Split) -> np.ndarray:
            if shared is not None and np.array_equal(
                np.sort(np.concatenate(split)), np.arange(batch.row_count)
            ):
                spec = shared[0]
                validation = self._accumulate(backend, shared[0], batch.take(split.validation))
                training = subtract_statistics(shared[1], validation)
            else:
                spec, training = self._initialize_and_accumulate(backend, trainer, batch.take(split.training))
                validation = self._accumulate(backend, spec, batch.take(split.validation))
            return self.sweep.compute_validation_errors(backend, training, validation, spec.fixed_intercept)

        if batch.row_count * self.sweep.node_counts.max() > _MAX_ELEMENTS_FOR_PARALLEL_FOLDS:
            return np.array([compute_split_errors(split) for split in splits])
        return np.array(backend.map(compute_split_errors, splits))

    def _initialize_and_accumulate(
        self, backend: Backend, trainer: RandomLayerTrainer, batch: Batch
    ) -> tuple[HiddenLayerSpec, SufficientStatistics]:
        dataset = ArrayDataset(batch)
        spec = trainer.initialize_layer(backend, dataset, trainer.compute_profile(backend, dataset))
        return spec, self._accumulate(backend, spec, batch)

    def _accumulate(self, backend: Backend, spec: HiddenLayerSpec, batch: Batch) -> SufficientStatistics:
        statistics = accumulate_batch(backend, batch, spec.layer, as_qr_factor=not self.sweep.alphas.all())
        if not statistics.is_finite():
            raise create_overflow_error(spec.layer)
        return statistics
