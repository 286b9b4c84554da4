"""The steps of every fit: profile the rows, transform the targets, train the networks, and calibrate them."""

from typing import Protocol

import numpy as np

from elmx.backends import Backend, require_repeatable_rounding
from elmx.core.target_transform import PowerTransform, require_nonnegative
from elmx.data.dataset import BatchTransform, Dataset
from elmx.data.folds import FoldAssigner
from elmx.data.profile import DataProfile, ProfileOptions, profile_dataset
from elmx.predictor import Predictor
from elmx.training import huber
from elmx.training.calibration import calibrate_networks
from elmx.training.local_refinement import refine_locally
from elmx.training.result import TargetOptions, TrainingResult


class Trainer[Details](Protocol):
    """A kind of model, with its settings."""

    @property
    def seed(self) -> int: ...

    def get_profile_options(self, backend: Backend, dataset: Dataset) -> ProfileOptions:
        """Return what `train` needs in its profile. Refuse a job that is too large."""

    def train(self, backend: Backend, dataset: Dataset, profile: DataProfile) -> TrainingResult[Details]: ...


def fit_model[Details](
    backend: Backend,
    dataset: Dataset,
    trainer: Trainer[Details],
    target_options: TargetOptions,
    fold_assigner: FoldAssigner | None = None,
    profile: DataProfile | None = None,
    adds_local_layers: bool = False,
) -> tuple[Predictor, Details]:
    """Return the fitted model. `profile` is the dataset's, if an earlier pass has already computed it.

    `adds_local_layers` is for a trainer of one network, with out-of-fold predictions.
    """
    dataset = dataset.cache_on_device(backend)
    profile_options = trainer.get_profile_options(backend, dataset)._replace(fold_assigner=fold_assigner)
    profile = profile or profile_dataset(backend, dataset, profile_options)

    if transform := fit_target_transform(backend, dataset, profile, target_options):
        dataset = dataset.transform(backend, transform.apply_to_batch).cache_on_device(backend)
        profile = profile_dataset(backend, dataset, profile_options)

    actual_targets = profile.sample.Y
    if target_options.uses_huber_loss:
        result, dataset, profile = _train_with_huber_loss(backend, dataset, profile, trainer)
    else:
        result = trainer.train(backend, dataset, profile)
    # A linear classifier was selected for its accuracy, which lowering its squared error can harm.
    if adds_local_layers and not (result.is_linear and target_options.is_classification):
        result = _add_local_layers(backend, dataset, profile, result, trainer.seed)
    predictor = calibrate_networks(result, profile, target_options, transform, trainer.seed, actual_targets)
    return predictor, result.details


def _add_local_layers[Details](
    backend: Backend, dataset: Dataset, profile: DataProfile, result: TrainingResult[Details], seed: int
) -> TrainingResult[Details]:
    assert result.oof_predictions is not None
    [network] = result.networks
    if (added := refine_locally(backend, dataset, profile, network, result.oof_predictions, seed)) is None:
        return result
    return result._replace(local_network=added.network, oof_predictions=added.oof_predictions)


def fit_target_transform(
    backend: Backend, dataset: Dataset, profile: DataProfile, target_options: TargetOptions
) -> PowerTransform | None:
    if (power := target_options.power) is None:
        return None
    Y, minima = profile.sample.Y, profile.targets.minimum
    powers = power(backend, profile) if callable(power) else np.full(Y.shape[1], power)
    if (powers == 1).all():
        return None
    require_nonnegative(np.where(powers == 1, 0, minima), dataset.names.targets)
    return PowerTransform.fit(np.vstack([Y, minima]), powers)


@require_repeatable_rounding()
def _train_with_huber_loss[Details](
    backend: Backend, dataset: Dataset, profile: DataProfile, trainer: Trainer[Details]
) -> tuple[TrainingResult[Details], Dataset, DataProfile]:
    """Return the last round, and the dataset and the profile with that round's targets."""

    def train_round(clip_targets: BatchTransform) -> tuple[TrainingResult[Details], Dataset, DataProfile]:
        clipped = (
            dataset.transform(backend, clip_targets),
            profile._replace(sample=clip_targets(backend, profile.sample)),
        )
        return trainer.train(backend, *clipped), *clipped

    last_round = train_round(huber.create_first_round(profile.sample))
    for is_reweighted in huber.CONFIG.reweighted_rounds:
        networks = last_round[0].networks
        last_round = train_round(huber.create_next_round(backend, profile.sample, networks, is_reweighted))
    return last_round
