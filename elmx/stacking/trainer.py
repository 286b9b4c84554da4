"""Train the automatic model: fit every base learner on every fold, and blend them by their errors.

In each fold the supervised ELM comes first, because its gradients tell the others which features and
directions matter. Validation rows still count in the networks that are kept: other folds train on them, or
the last solve of each layer includes them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elmx.backends import Backend, require_repeatable_rounding
from elmx.core.network import Network
from elmx.core.scaler import Scaler, fit_linear_scaler_unless_outliers, fit_scaler
from elmx.data.batch import Batch, concatenate_batches
from elmx.data.dataset import Dataset
from elmx.data.folds import FOLD_COUNT, Split
from elmx.data.profile import DataProfile, ProfileOptions, get_sample_size
from elmx.data.replicates import hash_rows
from elmx.data.seeding import RandomStream, create_rng
from elmx.initialization import supervised_layer
from elmx.stacking import boosting
from elmx.stacking.base_learner import (
    BaseLearner,
    get_scored_indices,
    has_rows_for_local_layers,
    select_splits,
    take_training_sample,
)
from elmx.stacking.blending import StackedModel, blend_classifiers, blend_regressors
from elmx.stacking.boosting import FoldBooster, StageOptions, run_boosting
from elmx.stacking.feature_metric import FeatureMetric, fit_feature_metric
from elmx.stacking.gaussian_process_learner import fit_gaussian_process_learner, suits_gaussian_process
from elmx.stacking.local_learner import LocalLearner
from elmx.stacking.rbf_sampler import RBFNodeSampler, create_rbf_scaler
from elmx.stacking.ridge_learners import RidgeLearners
from elmx.stacking.rule_sampler import RuleOptions, RuleSampler
from elmx.training.losses import LogLoss, Loss, SquaredError
from elmx.training.result import TrainingResult


class TaskOptions(NamedTuple):
    """What differs between regression and classification."""

    loss: Loss
    rbf_stage: StageOptions
    residual_power: float
    rule_stage: StageOptions
    rules: RuleOptions


@dataclass(frozen=True)
class StackingConfig:
    max_stage_count: int = 50
    """This and the next are multiplied by `effort`."""
    max_node_count: int = 6000
    """Of the fold models that are averaged: under 1 MB with eight features."""


CONFIG = StackingConfig()
REGRESSION_OPTIONS = TaskOptions(
    SquaredError(),
    rbf_stage=StageOptions(learning_rate=0.3, alpha=0.3, kept_fraction=0.5),
    residual_power=0.9,
    rule_stage=StageOptions(learning_rate=0.3, alpha=3.0, kept_fraction=0.5),
    rules=RuleOptions(path_count_range=(8, 16), searched_feature_count=12, prior_row_count=3.0),
)
CLASSIFICATION_OPTIONS = TaskOptions(
    LogLoss(),
    rbf_stage=StageOptions(learning_rate=0.25, alpha=1.5, kept_fraction=0.7),
    residual_power=0.4,
    rule_stage=StageOptions(learning_rate=0.25, alpha=0.8, kept_fraction=0.7),
    rules=RuleOptions(path_count_range=(16, 28), searched_feature_count=24, prior_row_count=10.0),
)


class StackingDetails(NamedTuple):
    feature_weights: np.ndarray


class _FittedLearners(NamedTuple):
    boosted: list[BaseLearner]
    """Fitted under the task's loss. The others are fitted by least squares."""
    ridge: list[BaseLearner]
    feature_weights: np.ndarray

    @property
    def all(self) -> list[BaseLearner]:
        return [*self.boosted, *self.ridge]


@dataclass(frozen=True)
class StackingTrainer:
    effort: float
    seed: int
    is_classification: bool = False
    """The targets are then one-hot, and the outputs are logits."""

    def get_profile_options(self, backend: Backend, dataset: Dataset) -> ProfileOptions:
        return ProfileOptions(get_sample_size(dataset.feature_count), self.seed, with_moments=True)

    @require_repeatable_rounding()
    def train(
        self, backend: Backend, dataset: Dataset, profile: DataProfile
    ) -> TrainingResult[StackingDetails]:
        """The dataset's rows are in memory."""
        target_offset, target_scale = self._get_target_scaling(profile)
        batch = _shuffle_rows(dataset, profile, self.seed)
        batch = batch._replace(Y=(batch.Y - target_offset) / np.where(target_scale > 0, target_scale, np.inf))
        problem = _StackingProblem(
            backend,
            batch,
            select_splits(batch, self.effort, profile.is_grouped),
            fit_scaler("robust", profile, supervised_layer.CONFIG.linear_range),
            fit_linear_scaler_unless_outliers(profile),
            CLASSIFICATION_OPTIONS if self.is_classification else REGRESSION_OPTIONS,
            profile.is_grouped,
            self.seed,
        )

        learners = problem.fit_learners(self.effort)
        if self.is_classification:
            stack = blend_classifiers(learners.all, problem.scored, len(learners.boosted))
        else:
            stack = problem.blend_regressors(learners)

        first, *others = stack.get_networks(target_scale, self.effort * CONFIG.max_node_count)
        networks = [first._replace(intercept=first.intercept + target_offset), *others]
        oof_predictions = np.full(profile.sample.Y.shape, np.nan)
        scored = get_scored_indices(*problem.splits)
        is_sampled = scored < len(oof_predictions)  # the profile's sample comes first among the rows
        oof_predictions[scored[is_sampled]] = target_offset + target_scale * stack.oof_outputs[is_sampled]
        details = StackingDetails(learners.feature_weights)
        return TrainingResult(
            networks,
            oof_predictions,
            details,
            outputs_logits=self.is_classification,
            local_network=stack.get_local_network(target_scale),
        )

    def _get_target_scaling(self, profile: DataProfile) -> tuple[np.ndarray, np.ndarray]:
        """Return the offset and the scale of each target. A constant one has its own value, and zero."""
        targets = profile.targets
        if self.is_classification:
            return np.zeros(len(targets.minimum)), np.ones(len(targets.minimum))
        varies = targets.maximum > targets.minimum
        return np.where(varies, targets.mean, targets.minimum), np.where(varies, np.sqrt(targets.variance), 0)


class _PreparedFold(NamedTuple):
    supervised_network: Network
    metric: FeatureMetric
    ridge_learners: list[BaseLearner]
    boosters: list[FoldBooster]


@dataclass(frozen=True)
class _StackingProblem:
    """The shuffled host rows, and all else that the base learners are fitted from."""

    backend: Backend
    batch: Batch
    splits: list[Split]
    robust_scaler: Scaler
    linear_scaler: Scaler
    """Robust too, if a feature has outliers."""
    options: TaskOptions
    is_grouped: bool
    seed: int

    @property
    def scored(self) -> Batch:
        return self.batch.take(get_scored_indices(*self.splits))

    def fit_learners(self, effort: float) -> _FittedLearners:
        backend, scored, loss = self.backend, self.scored, self.options.loss
        networks, metrics, ridge_learners, boosters = zip(
            *backend.map(self._prepare_fold, self.splits), strict=True
        )
        local = None
        if has_rows_for_local_layers(self.batch):
            local_learner = LocalLearner(
                backend, self.batch, self.splits[0], self.is_grouped, loss, self.seed
            )
            local = local_learner.fit(networks[0], self.robust_scaler, effort)
        boosted = run_boosting(
            backend,
            list(zip(*boosters, strict=True)),
            scored,
            loss,
            math.ceil(effort * CONFIG.max_stage_count),
            loss.evaluate(scored, local.oof_outputs) if local else np.inf,
        )
        boosted += [local] if local else []
        ridge = list(map(BaseLearner.concatenate, zip(*ridge_learners, strict=True)))
        return _FittedLearners(boosted, ridge, np.mean([metric.weights for metric in metrics], axis=0))

    def blend_regressors(self, learners: _FittedLearners) -> StackedModel:
        """Return the best stack. The costly Gaussian process is tried last."""
        scored, loss = self.scored, self.options.loss
        stack = blend_regressors(learners.all, scored)
        errors = loss.evaluate(scored, stack.oof_outputs)
        if suits_gaussian_process(self.batch) and (
            added := fit_gaussian_process_learner(
                self.batch, self.splits, self.is_grouped, self.linear_scaler, errors, self.seed
            )
        ):
            return blend_regressors([*learners.all, added], scored)
        return stack

    def _prepare_fold(self, split: Split) -> _PreparedFold:
        sample = take_training_sample(self.batch, split)
        validation = self.batch.take(get_scored_indices(split))
        ridge = RidgeLearners(self.backend, sample, validation, refits=len(self.splits) == 1, seed=self.seed)
        supervised, network = ridge.fit_supervised(self.robust_scaler)
        metric = fit_feature_metric(network, sample)
        smooth = [
            ridge.fit_smooth(scaler)
            for scaler in (self.linear_scaler, self.linear_scaler.project(metric.projection))
        ]
        learners = [ridge.fit_linear(self.linear_scaler), *smooth, supervised]
        return _PreparedFold(network, metric, learners, self._create_boosters(split, sample, metric))

    def _create_boosters(self, split: Split, sample: Batch, metric: FeatureMetric) -> list[FoldBooster]:
        options = self.options
        first_rows = self.batch.take(split.training[: boosting.CONFIG.max_sampler_rows])
        rbf_rng, rule_rng = create_rng(self.seed, RandomStream.BOOSTING, split.validation[0]).spawn(2)
        rbf_scaler = create_rbf_scaler(self.robust_scaler, sample, metric)
        rbf_sampler = RBFNodeSampler(
            rbf_scaler, first_rows, len(split.training), options.residual_power, rbf_rng
        )
        # Thresholds need only the order.
        rule_scaler = Scaler(self.robust_scaler.offset, self.robust_scaler.scale)
        rule_sampler = RuleSampler(rule_scaler, first_rows, metric.weights, options.rules, rule_rng)
        return [
            FoldBooster(self.backend, self.batch, split, rbf_sampler, options.loss, options.rbf_stage),
            FoldBooster(self.backend, self.batch, split, rule_sampler, options.loss, options.rule_stage),
        ]


def _shuffle_rows(dataset: Dataset, profile: DataProfile, seed: int) -> Batch:
    """Return host rows: the profile's sample, then the others that have weight, in a random order.

    Their weights have a mean of one, or are None if they are all equal.
    """
    batch = profile.sample.fill_weights()
    if not profile.is_complete:
        assert dataset.batch is not None
        whole = dataset.batch.to_host().fill_weights()
        assert profile.indices is not None
        # Not every candidate for an extreme row entered the sample, so they are told apart by their values.
        hashes, sampled_hashes = (
            hash_rows(np.hstack([each.X, each.Y])) for each in (whole.take(profile.indices), batch)
        )
        is_sampled = np.full(whole.row_count, False)
        is_sampled[profile.indices] = np.isin(hashes, sampled_hashes)
        others = create_rng(seed, RandomStream.SHUFFLE).permutation(
            np.flatnonzero((whole.weights > 0) & ~is_sampled)
        )
        assigner = profile.fold_assigner
        folds = np.arange(len(others)) % FOLD_COUNT if assigner is None else assigner(whole, others)
        batch = concatenate_batches([batch, whole.take(others)._replace(folds=folds)])
    return batch._replace(
        weights=None if np.ptp(batch.weights) == 0 else batch.weights / batch.weights.mean()
    )
