"""An ensemble of single-layer models: averaged, or each fitted to the residuals of those before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from elmx.backends import Backend, require_repeatable_rounding
from elmx.core.leverage import LeverageEstimate, LeverageSketch
from elmx.core.network import Network, compute_outputs, subtract_outputs
from elmx.data.dataset import ArrayDataset, Dataset
from elmx.data.folds import split_by_fold
from elmx.data.profile import DataProfile, ProfileOptions
from elmx.training.result import TrainingResult
from elmx.training.single_layer import FittedLayer, LayerTrainer

_MIN_ROWS_FOR_ONE_FOLD = 500  # a fifth of them then sets a 90 % interval to within three points


@dataclass(frozen=True)
class EnsembleTrainer:
    members: Sequence[LayerTrainer]
    learning_rate: float | None
    """The factor on each boosted member but the last. None averages instead."""

    @property
    def seed(self) -> int:
        return self.members[0].seed

    def get_profile_options(self, backend: Backend, dataset: Dataset) -> ProfileOptions:
        return self.members[0].get_profile_options(backend, dataset)

    @require_repeatable_rounding()
    def train(self, backend: Backend, dataset: Dataset, profile: DataProfile) -> TrainingResult[None]:
        results = self._train_members(backend, dataset, profile)
        if not self.members[0].computes_oof_predictions:
            return TrainingResult(self._weight_networks(results), None, None)
        if self.learning_rate is None:
            oof_predictions = np.mean(
                [each.oof_predictions for each in results if each.oof_predictions is not None], axis=0
            )
        else:
            oof_predictions = self._cross_validate_boosting(backend, profile)
        leverage = _pool_leverage([result.leverage for result in results if result.leverage])
        return TrainingResult(self._weight_networks(results), oof_predictions, None, leverage)

    def _train_members(
        self, backend: Backend, dataset: Dataset, profile: DataProfile
    ) -> list[TrainingResult[FittedLayer]]:
        results: list[TrainingResult[FittedLayer]] = []
        for member in self.members:
            if results and self.learning_rate is not None:
                take_residuals = partial(
                    subtract_outputs, [results[-1].networks[0].multiply(self.learning_rate)]
                )
                dataset = dataset.transform(backend, take_residuals)
                profile = profile._replace(sample=take_residuals(backend, profile.sample))
                if not member.fit_intercept:  # the fixed intercept follows the range of the targets
                    profile = profile._replace(columns=member.compute_profile(backend, dataset).columns)
            # Out-of-fold predictions combine only on the same rows. Without them, each seed draws its own.
            has_own_sample = results and not member.computes_oof_predictions
            own_profile = member.compute_profile(backend, dataset) if has_own_sample else profile
            results.append(member.train(backend, dataset, own_profile))
        return results

    def _weight_networks(self, results: Sequence[TrainingResult[FittedLayer]]) -> list[Network]:
        count = len(results)
        weights = (
            [1 / count] * count if self.learning_rate is None else [*[self.learning_rate] * (count - 1), 1]
        )
        return [result.networks[0].multiply(weight) for result, weight in zip(results, weights, strict=True)]

    def _cross_validate_boosting(self, backend: Backend, profile: DataProfile) -> np.ndarray:
        """Later members have seen every row through the earlier ones, so the ensemble is trained again.

        One fold is enough, unless its rows are few or come from a few groups.
        """
        sample, splits = profile.sample, list(split_by_fold(profile.sample.folds).values())
        if len(splits) == 1:
            return sample.Y
        oof_predictions = np.full(sample.Y.shape, np.nan)
        needs_one_fold = not profile.is_grouped and sample.row_count >= _MIN_ROWS_FOR_ONE_FOLD
        for training_indices, validation_indices in splits[:1] if needs_one_fold else splits:
            training = sample.take(training_indices)
            fold_assigner = profile.fold_assigner if len(splits) > 2 else None
            fold_profile = profile._replace(sample=training, is_complete=True, fold_assigner=fold_assigner)
            results = self._train_members(backend, ArrayDataset(training._replace(folds=None)), fold_profile)
            networks = self._weight_networks(results)
            oof_predictions[validation_indices] = compute_outputs(
                backend, networks, sample.X[validation_indices]
            )
        return oof_predictions


def _pool_leverage(estimates: Sequence[LeverageEstimate]) -> LeverageEstimate:
    """The members' sketches are independent, so their scaled sum estimates the members' mean leverage."""
    factor = len(estimates) ** -0.5
    sketches = [
        LeverageSketch(factor * weights, factor * intercept)
        for estimate in estimates
        for weights, intercept in estimate.sketches
    ]
    return LeverageEstimate(
        sketches, factor * np.sum([estimate.sample_outputs for estimate in estimates], axis=0)
    )
