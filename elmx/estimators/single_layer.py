"""What estimators of one hidden layer share: their weights as attributes, pruning, and resumable files."""

import copy
from functools import partial
from typing import Any, Self

import numpy as np

from elmx.backends import Array, Backend, get_array_backend, resolve_backend
from elmx.core.hidden_layer import HiddenLayer, compute_hidden_activations
from elmx.estimators.base import Estimator
from elmx.estimators.parameter_validation import validate_count
from elmx.estimators.persistence import FittedModel, serialize_estimator
from elmx.io.atomic_write import FilePath
from elmx.io.serialization.archive import write_archive
from elmx.training.online import OnlineState
from elmx.training.online_solve import solve_pending
from elmx.training.refit import prune_layer, rank_layer_nodes
from elmx.training.single_layer import FittedLayer


class SingleLayerEstimator(Estimator):
    def __getstate__(self) -> dict[str, Any]:
        """A pickle or a copy keeps the rows of `partial_fit` only until its layer is frozen."""
        if not self.__sklearn_is_fitted__():
            return dict(super().__getstate__())
        fitted = self._get_resumable_model()
        if not (state := fitted.online_state).is_warming_up:
            fitted = fitted._replace(model=state.drop_rows())
        return {**super().__getstate__(), "_fitted": fitted}

    def _get_solved_model(self) -> FittedModel[Any]:
        if (fitted := self._get_fitted_model()).online_state.pending is None:
            return fitted
        with self._get_lock():
            if (state := self._fitted.online_state).pending is not None:
                self._fitted = self._fitted._replace(
                    model=solve_pending(resolve_backend(self.backend, None), state)
                )
            return self._fitted

    def _get_resumable_model(self) -> FittedModel[Any]:
        """Return the solved value, after forming HᵀH if a fit by conjugate gradients deferred that."""
        with self._get_lock():
            self._fitted = self._compute_deferred_statistics(self._get_solved_model())
            return self._fitted

    def _compute_deferred_statistics(self, fitted: FittedModel[Any]) -> FittedModel[Any]:
        state, layer = fitted.online_state, fitted.online_state.fitted_layer
        if layer is None or layer.deferred_statistics is None:
            return fitted
        backend = resolve_backend(self.backend, None)
        with backend.scope():
            layer = layer._replace(
                statistics=layer.deferred_statistics.compute(backend), deferred_statistics=None
            )
        return fitted._replace(model=state._replace(fitted_layer=layer))

    @property
    def _fitted_layer(self) -> FittedLayer:
        return _get_fitted_layer(self._get_solved_model())

    @property
    def output_weights_(self) -> np.ndarray:
        """β, nodes × outputs. With a given `alpha`, `hidden_activations(X) @ β + intercept_` predicts."""
        return self.networks_[0].output_weights

    @property
    def intercept_(self) -> np.ndarray:
        """One per output. With `fit_intercept=False`, the target value that scaling maps to zero."""
        return self.networks_[0].intercept

    @property
    def alpha_(self) -> np.ndarray:
        """The penalty used for each output."""
        return self._fitted_layer.alpha

    @property
    def solver_(self) -> str:
        """The solver that ran: "cholesky", "eigh", "pinv" or "sketch-cg"."""
        return self._fitted_layer.solver

    @property
    def precision_(self) -> str:
        """The precision of the activations in training: "float64", or "float32" if any pass used that."""
        return self._fitted_layer.precision

    def hidden_activations(self, X: Any) -> Array:
        """Return H = g(XW + b).

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), or path-like

        Returns
        -------
        array of shape (n_rows, n_hidden)
        """
        fitted = self._get_solved_model()
        return self._map_rows(
            fitted.columns, X, partial(_compute_activations, fitted.predictor.networks[0].layer)
        )

    def pruning_curve(self) -> np.ndarray:
        """Return the training RMSE, penalty included, with the best 1, 2, … nodes.

        Returns
        -------
        ndarray of shape (n_hidden, n_outputs)
        """
        return rank_layer_nodes(_get_fitted_layer(self._get_resumable_model()), self.n_hidden_).rmse

    def prune(self, n_hidden: int) -> Self:
        """Return a new model of the most useful nodes, with their output weights solved again.

        It has no local layers. Its parameters stay those of this model, so fitting it again starts from the
        full width.

        Parameters
        ----------
        n_hidden : int
            The number of nodes to keep.

        Returns
        -------
        estimator
        """
        node_count = validate_count("n_hidden", n_hidden)
        backend = resolve_backend(self.backend, None)
        fitted = self._get_resumable_model()
        seed = fitted.online_state.seed
        with backend.scope():
            predictor, layer = prune_layer(
                backend,
                fitted.predictor,
                _get_fitted_layer(fitted),
                node_count,
                seed,
                vars(self).get("pinv_tolerance"),
            )
        pruned = copy.copy(self)
        pruned._fitted = fitted._replace(model=OnlineState.from_fit(seed, predictor, layer))
        return pruned

    def save(self, path: FilePath, *, resumable: bool = True) -> None:
        """Write the model to one file, which `elmx.load` opens on any machine and backend.

        Parameters
        ----------
        path : str or path-like
            If the write fails, an existing file is left as it was.
        resumable : bool, default=True
            Whether the file holds HᵀH, which `partial_fit` and `prune` need. Without it the file is smaller
            and, after `sketch-cg`, much faster to write.
        """
        fitted = self._get_resumable_model() if resumable else self._get_solved_model()
        if not resumable:
            layer = _get_fitted_layer(fitted)._replace(statistics=None)
            fitted = fitted._replace(
                model=OnlineState.from_fit(fitted.online_state.seed, fitted.predictor, layer)
            )
        write_archive(path, serialize_estimator(self, fitted))


class DenseLayerMixin:
    """The attributes of a layer g(XW + b)."""

    networks_: Any

    @property
    def input_weights_(self) -> np.ndarray:
        """W, features × nodes. It acts on the scaled inputs."""
        return self.networks_[0].layer.weights[:, :-1].T

    @property
    def biases_(self) -> np.ndarray:
        """b, one per node."""
        return self.networks_[0].layer.weights[:, -1]


def _get_fitted_layer(fitted: FittedModel[Any]) -> FittedLayer:
    assert fitted.online_state.fitted_layer is not None
    return fitted.online_state.fitted_layer


def _compute_activations(layer: HiddenLayer, backend: Backend, X: Array) -> Array:
    return compute_hidden_activations(backend, layer, X, get_array_backend(X))
