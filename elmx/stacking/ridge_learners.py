"""The base learners that take one ridge solve: a linear model, smooth networks, and the default ELM."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from elmx.backends import Backend, select_solver_backend
from elmx.core.alpha_selection import select_alpha_by_gcv
from elmx.core.factorizations import GramEigendecomposition, decompose_gram
from elmx.core.hidden_layer import HiddenLayer, create_dense_layer
from elmx.core.linalg import compute_principal_components
from elmx.core.network import Network, compute_outputs
from elmx.core.normal_equations import accumulate_batch
from elmx.core.nystrom import NystromBasis, normalize_distances
from elmx.core.scaler import Scaler
from elmx.core.sufficient_statistics import SufficientStatistics, merge_statistics
from elmx.data.batch import Batch
from elmx.data.seeding import RandomStream, create_rng
from elmx.initialization import supervised_layer
from elmx.initialization.random_layer import draw_centers
from elmx.initialization.supervised_layer import fit_supervised_layer
from elmx.stacking.base_learner import BaseLearner

_MAX_CENTER_COUNT = 300  # more only repeat what the boosted RBF nodes find
_MAX_LINEAR_NODES = 1000  # more features are reduced to this many principal components


@dataclass(frozen=True)
class RidgeLearners:
    """Fits base learners on the host rows of one fold."""

    backend: Backend
    training: Batch
    validation: Batch
    refits: bool
    """Whether the kept network also learns from the validation rows, which other folds otherwise train on."""
    seed: int

    def fit_linear(self, scaler: Scaler) -> BaseLearner:
        """It follows a trend past the training rows, where the other learners level off."""
        feature_count = self.training.X.shape[1]
        directions = (
            np.eye(feature_count) if feature_count <= _MAX_LINEAR_NODES else self._find_components(scaler)
        )
        layer = create_dense_layer(scaler, directions, np.zeros(directions.shape[1]), "identity")
        return self._fit(
            layer, partial(decompose_gram, select_solver_backend(self.backend, layer.node_count))
        )[0]

    def fit_smooth(self, scaler: Scaler, max_center_count: int = _MAX_CENTER_COUNT) -> BaseLearner:
        """Fit kernel ridge regression with wide Matérn nodes, at the distances that `scaler` gives."""
        X, scaler = self.training.X, normalize_distances(scaler, self.training)
        centers = draw_centers(
            X, scaler.transform(X), int(np.clip(len(X) // 2, 1, max_center_count)), self.seed
        )
        basis = NystromBasis(self.backend, scaler, centers)
        return self._fit(basis.layer, basis.decompose)[0]

    def fit_supervised(self, scaler: Scaler) -> tuple[BaseLearner, Network]:
        """Return the default ELM, and its network as fitted to the training rows alone."""
        sample = self.training.take(slice(supervised_layer.SIZE_CONFIG.sample_size))
        rng = create_rng(self.seed, RandomStream.SUPERVISED_NODES, sample.row_count)
        layer, prior_scales, _ = fit_supervised_layer(
            scaler, sample, sample.folds == sample.folds[0], self.training.row_count, None, "tanh", rng
        )
        solver = select_solver_backend(self.backend, layer.node_count)
        # The nodes have seen the targets, which misleads GCV. Their prior scales are for a penalty of one.
        return self._fit(
            layer, partial(decompose_gram, solver, prior_scales=prior_scales), np.ones(sample.Y.shape[1])
        )

    def _fit(
        self,
        layer: HiddenLayer,
        decompose: Callable[[SufficientStatistics], GramEigendecomposition],
        alpha: np.ndarray | None = None,
    ) -> tuple[BaseLearner, Network]:
        """Unless `alpha` is given, GCV selects one for each target."""
        statistics = accumulate_batch(self.backend, self.training, layer)
        decomposition = decompose(statistics)
        alpha = select_alpha_by_gcv(decomposition) if alpha is None else alpha
        kept = out_of_fold = decomposition.solve_network(layer, alpha)
        if self.refits:
            whole = merge_statistics(statistics, accumulate_batch(self.backend, self.validation, layer))
            kept = decompose(whole).solve_network(layer, alpha)
        oof_outputs = np.asarray(compute_outputs(self.backend, [out_of_fold], self.validation.X))
        return BaseLearner([[kept]], oof_outputs), out_of_fold

    def _find_components(self, scaler: Scaler) -> np.ndarray:
        """Return the leading principal directions, p×k. As many as there are rows would reveal them."""
        U = scaler.transform(self.training.X)
        count = int(np.clip(len(U) // 2, 1, _MAX_LINEAR_NODES))
        directions, _ = compute_principal_components(
            (U - U.mean(axis=0)).T, count, np.random.default_rng(self.seed)
        )
        return directions.T if len(directions) else np.zeros((U.shape[1], 1))
