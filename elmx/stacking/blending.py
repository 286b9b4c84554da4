"""The weight of each base learner in each output, from the learners' out-of-fold outputs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elmx.core.local_network import LocalNetwork
from elmx.core.network import Network
from elmx.data.batch import Batch
from elmx.stacking.base_learner import BaseLearner
from elmx.uncertainty.probability_calibration import fit_logit_coefficients


@dataclass(frozen=True)
class BlendingConfig:
    max_error_ratio: float = 3.0
    """A learner with more times the best one's squared error could get a weight only by chance."""
    min_weight: float = 0.05
    """Less does not repay the learner's nodes."""
    prior_row_count: float = 5.0
    """Shrinks the weights together as much as this many rows on which the learners err independently."""
    logit_prior_precision: float = 30.0
    label_smoothing: float = 0.1


CONFIG = BlendingConfig()


class StackedModel(NamedTuple):
    learners: list[BaseLearner]
    weights: np.ndarray
    """M×q."""

    @property
    def oof_outputs(self) -> np.ndarray:
        return np.asarray(sum(learner.oof_outputs * weights for learner, weights in zip(*self, strict=True)))

    def get_networks(self, target_scale: np.ndarray, max_node_count: float) -> list[Network]:
        """Return networks whose sum is `target_scale` (q) times the stack. Nodes are divided by weight."""
        return [
            network
            for learner, weights in zip(*self, strict=True)
            if weights.any()
            for network in learner.get_networks(
                weights * target_scale, max_node_count * weights.sum() / self.weights.sum()
            )
        ]

    def get_local_network(self, target_scale: np.ndarray) -> LocalNetwork | None:
        """Return the part that `get_networks` leaves out. At most one learner has local layers."""
        for learner, weights in zip(*self, strict=True):
            if learner.local_network is not None and weights.any():
                return learner.local_network.multiply(weights * target_scale)
        return None


def blend_regressors(learners: list[BaseLearner], scored: Batch) -> StackedModel:
    """Return the weights that sum to one for each target, and minimize its squared error."""
    residuals = np.stack([(scored.Y - learner.oof_outputs).T for learner in learners], axis=1)  # q×M×m
    covariances = (residuals * scored.normalize_weights()) @ residuals.transpose(0, 2, 1)
    return StackedModel(
        learners, np.column_stack([_minimize_on_simplex(each, scored.row_count) for each in covariances])
    )


def _minimize_on_simplex(covariance: np.ndarray, row_count: int) -> np.ndarray:
    """Minimize wᵀ(C + ridge)w, where C (M×M) holds the mean products of the learners' residuals."""
    from scipy.optimize import nnls  # slow to import, and opening or saving a model imports this module

    errors = covariance.diagonal()
    if errors.min() == 0:
        return 1.0 * (np.arange(len(errors)) == errors.argmin())
    is_used = errors <= CONFIG.max_error_ratio * errors.min()
    while True:
        ridge = np.eye(is_used.sum()) * CONFIG.prior_row_count / row_count
        factor = np.linalg.cholesky(covariance[np.ix_(is_used, is_used)] / errors.min() + ridge).T
        # The objective is homogeneous, so a soft constraint on the sum gives the same proportions.
        weights = np.zeros(len(errors))
        weights[is_used] = nnls(
            np.vstack([factor, np.ones(len(factor))]), np.append(np.zeros(len(factor)), 1)
        )[0]
        weights /= weights.sum()
        if (weights[weights > 0] >= CONFIG.min_weight).all():
            return weights
        is_used = weights >= CONFIG.min_weight


def blend_classifiers(learners: list[BaseLearner], scored: Batch, boosted_count: int) -> StackedModel:
    """Return one weight for each learner, under which their outputs sum to the logits of least log loss.

    The first `boosted_count` learners give logits. The others estimate one-hot targets, and are rescaled.
    """
    outputs = np.stack([learner.oof_outputs for learner in learners])
    stds = (outputs - outputs.mean(axis=2, keepdims=True)).std(axis=(1, 2)) + 1e-6
    is_boosted = np.arange(len(outputs)) < boosted_count
    scales = np.where(is_boosted, 1, stds[:boosted_count].mean() / stds)
    weights = fit_logit_coefficients(
        outputs * scales[:, None, None],
        scored,
        is_boosted / boosted_count,
        CONFIG.logit_prior_precision,
        CONFIG.label_smoothing,
    )
    weights[0] = weights[0] if weights.any() else CONFIG.min_weight  # if none helps, one must still remain
    weights *= weights >= CONFIG.min_weight * weights.max()
    return StackedModel(learners, np.repeat((weights * scales)[:, None], outputs.shape[2], axis=1))
