"""The base learner for large tables: the supervised ELM, then local layers on all of the training rows."""

import math
from dataclasses import dataclass

import numpy as np

from elmx.backends import Backend
from elmx.core.local_network import compute_local_outputs
from elmx.core.network import Network, compute_outputs
from elmx.core.scaler import Scaler
from elmx.data.batch import Batch
from elmx.data.folds import Split
from elmx.data.seeding import RandomStream, create_rng
from elmx.initialization.local_features import select_local_features
from elmx.stacking import blending
from elmx.stacking.base_learner import BaseLearner, get_scored_indices, take_training_sample
from elmx.training.local_boosting import (
    LocalSchedule,
    boost_local_layers,
    create_local_rows,
)
from elmx.training.losses import LogLoss, Loss
from elmx.uncertainty.probability_calibration import fit_logit_coefficients


@dataclass(frozen=True)
class LocalLearnerConfig:
    """At an effort of one. More effort takes more layers and shorter steps, and stops later."""

    max_layer_count: int = 24
    max_step: float = 0.5
    rounds_per_feature: float = 0.2
    window_size: int = 4
    min_gain: float = 0.005


CONFIG = LocalLearnerConfig()


@dataclass(frozen=True)
class LocalLearner:
    """Fits the learner on the shuffled host rows of one split."""

    backend: Backend
    batch: Batch
    split: Split
    is_grouped: bool
    loss: Loss
    seed: int

    def fit(self, network: Network, robust_scaler: Scaler, effort: float) -> BaseLearner | None:
        """`network` was fitted by least squares, without the validation rows."""
        backend, batch, scored_indices = self.backend, self.batch, get_scored_indices(self.split)
        scored = batch.take(scored_indices)
        if isinstance(self.loss, LogLoss):
            network = _convert_to_logits(backend, network, scored)
        features = select_local_features(network, take_training_sample(batch, self.split), robust_scaler)
        # Independent rows of the validation fold that are not scored can train.
        training = (
            self.split.training if self.is_grouped else np.delete(np.arange(batch.row_count), scored_indices)
        )
        local_network = boost_local_layers(
            backend,
            create_local_rows(backend, batch, network, features.feature_map),
            Split(training, scored_indices),
            batch.folds.astype(int) % 2,
            features,
            self.loss,
            _create_schedule(effort),
            create_rng(self.seed, RandomStream.LOCAL_LAYERS),
        )
        if local_network is None:
            return None
        outputs = compute_outputs(backend, [network], scored.X) + compute_local_outputs(
            backend, local_network, scored.X
        )
        return BaseLearner([[network]], np.asarray(outputs), local_network)


def _create_schedule(effort: float) -> LocalSchedule:
    return LocalSchedule(
        max_layer_count=math.ceil(CONFIG.max_layer_count * effort),
        max_step=min(CONFIG.max_step / effort**0.5, 1),
        rounds_per_feature=CONFIG.rounds_per_feature * effort**0.5,
        window_size=math.ceil(CONFIG.window_size * effort**0.5),
        min_gain=CONFIG.min_gain / effort,
    )


def _convert_to_logits(backend: Backend, network: Network, scored: Batch) -> Network:
    """Scale estimates of one-hot targets by the factor of least log loss."""
    terms = np.asarray(compute_outputs(backend, [network], scored.X))[None]
    [factor] = fit_logit_coefficients(terms, scored, np.ones(1), 1.0, blending.CONFIG.label_smoothing)
    return network.multiply(factor)
