"""What the ELM and FWKELM share: their solver parameters, and `partial_fit`."""

import zlib
from abc import abstractmethod
from collections.abc import Set
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from elmx.backends import Backend, resolve_backend, to_host
from elmx.backends.tensors import import_tensor
from elmx.data.batch import require_finite
from elmx.data.conversion import to_label_array
from elmx.data.dataset import Dataset
from elmx.data.profile import ProfileOptions
from elmx.estimators.base import FitContext
from elmx.estimators.classifier import Classifier, encode_one_hot, validate_labels
from elmx.estimators.columns import ColumnInfo
from elmx.estimators.inputs import encode_online_batch, is_out_of_core, open_training_data
from elmx.estimators.parameter_validation import (
    resolve_seed,
    validate_alpha,
    validate_flag,
    validate_number,
    validate_scaling,
    validate_solver_options,
)
from elmx.estimators.persistence import FittedModel
from elmx.estimators.regressor import Regressor
from elmx.estimators.single_layer import SingleLayerEstimator
from elmx.training.online import OnlineState, add_batch, insert_features
from elmx.training.single_layer import LayerTrainer

type LayerSettings = dict[str, Any]
"""The parameters that the hidden layer depends on, as plain values."""

_LAYER_PARAMETERS = (
    *("n_hidden", "activation", "init", "weight_range", "weighting"),
    *("n_bootstrap", "statistic", "scaling", "fit_intercept", "target_transform"),
)
_SCALAR_TYPES = str | int | float | np.generic | None


@dataclass(repr=False, eq=False, kw_only=True)
class IncrementalEstimator(SingleLayerEstimator):
    scaling: str | None = "auto"
    alpha: float | str = "auto"
    solver: str = "auto"
    pinv_tolerance: float | None = None
    fit_intercept: bool = True
    precision: str = "auto"

    @abstractmethod
    def _create_trainer(self, seed: int, columns: ColumnInfo) -> LayerTrainer: ...

    def _validate_trainer_arguments(self, seed: int, default_scaling: str) -> dict[str, Any]:
        """Return the arguments that every `LayerTrainer` takes, but for `node_count`."""
        solver_options = validate_solver_options(self.solver, self.precision, self.pinv_tolerance)
        return {
            "scaling": validate_scaling(self.scaling, default_scaling),
            "fit_intercept": validate_flag("fit_intercept", self.fit_intercept),
            "solver_options": solver_options._replace(shares_alpha=self._is_classifier),
            "alpha": validate_alpha(self.alpha, self.solver),
            "seed": seed,
        }

    def _validate_parameters(self) -> None:
        if isinstance(vars(self).get("weighting", ""), str):  # given weights are matched to the columns
            self._create_trainer(0, ColumnInfo.for_numeric_features(1))

    def _train(self, context: FitContext) -> tuple[OnlineState, LayerSettings]:
        trainer = self._create_trainer(context.seed, context.columns)
        predictor, fitted_layer = context.fit_model(trainer, trainer.allows_local_layers)
        return OnlineState.from_fit(context.seed, predictor, fitted_layer), self._get_layer_settings()

    def _get_layer_settings(self) -> LayerSettings:
        return {
            name: _compute_fingerprint(vars(self)[name]) for name in _LAYER_PARAMETERS if name in vars(self)
        }

    def _add_batch(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        forgetting: float,
        classes: np.ndarray | None = None,
        class_weight: Any = None,
    ) -> Self:
        self._require_targets(X, y)
        X, y, sample_weight = (import_tensor(array, self.backend) for array in (X, y, sample_weight))
        backend = resolve_backend(self.backend, X)
        forgetting = validate_number("forgetting", forgetting, maximum=1)
        if is_out_of_core(X):
            raise ValueError(
                f"partial_fit takes a batch in memory; X is a {type(X).__name__}. "
                "Pass files and Dask collections to fit."
            )
        raw = open_training_data(X, y, sample_weight, self._is_classifier)
        with self._get_lock():
            previous = (
                self._compute_deferred_statistics(self._fitted) if self.__sklearn_is_fitted__() else None
            )
            state = previous.online_state if previous else OnlineState(resolve_seed(self.random_state))
            dataset, columns, _ = encode_online_batch(
                backend,
                raw,
                previous and previous.columns,
                self._can_add_features(state),
                type(self).__name__,
            )
            if previous and columns is not previous.columns:
                state = insert_features(state, columns.encoder.find_added_features(previous.columns.encoder))
            if classes is not None:
                dataset = encode_one_hot(backend, dataset, classes, class_weight, None)
            assert dataset.batch is not None
            require_finite(dataset.batch.Y, "y", dataset.names.targets)

            trainer = self._create_trainer(state.seed, columns)
            settings = self._get_layer_settings()
            if previous:
                _require_same_layer(previous.details, settings)
            else:
                trainer.require_memory(backend)
            state = add_batch(backend, state, trainer, self._get_target_options(), dataset.batch, forgetting)
            layer_kind = previous.layer_kind if previous else self._describe_layer()
            self._fitted = FittedModel(columns, classes, backend.name, state, settings, layer_kind)
        return self

    def _can_add_features(self, state: OnlineState) -> bool:
        """Return whether the layer can still be initialized again, for more features."""
        has_given_weights = not isinstance(vars(self).get("init", ""), str)
        return (
            state.can_reinitialize
            and not has_given_weights
            and (state.is_warming_up or self.scaling is not None)
        )


@dataclass(repr=False, eq=False)
class IncrementalRegressor(IncrementalEstimator, Regressor):
    def _get_early_profile_options(self, backend: Backend, dataset: Dataset, seed: int) -> ProfileOptions:
        trainer = self._create_trainer(seed, ColumnInfo.for_numeric_features(dataset.feature_count))
        return trainer.get_profile_options(backend, dataset)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, *, forgetting: float = 1.0) -> Self:
        """Learn from one more batch, of any size. The solve waits until the model is next used.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        sample_weight : array-like of shape (n_rows,), optional
        forgetting : float, default=1.0
            Each row multiplies the weight of all earlier rows by this, so the model remembers about
            1 / (1 − forgetting) rows.

        Returns
        -------
        self
        """
        return self._add_batch(X, y, sample_weight, forgetting)


@dataclass(repr=False, eq=False)
class IncrementalClassifier(IncrementalEstimator, Classifier):
    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, *, forgetting: float = 1.0
    ) -> Self:
        """Learn from one more batch, of any size. The solve waits until the model is next used.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
        y : array-like of shape (n_rows,)
        classes : array-like of shape (n_classes,), optional
            All the labels. The first call needs them.
        sample_weight : array-like of shape (n_rows,), optional
        forgetting : float, default=1.0
            Each row multiplies the weight of all earlier rows by this.

        Returns
        -------
        self
        """
        known = getattr(self, "classes_", None)
        if classes is not None:
            labels = to_label_array(list(classes) if isinstance(classes, Set) else classes)
            classes = np.unique(validate_labels(labels.reshape(-1, 1)))
            if known is not None and not np.array_equal(classes, known):
                raise ValueError(f"classes={classes.tolist()} differs from the model's: {known.tolist()}.")
        elif (classes := known) is None:
            raise ValueError("classes must be passed on the first call to partial_fit; got None.")
        return self._add_batch(X, y, sample_weight, forgetting, classes, self.class_weight)


def _require_same_layer(previous: LayerSettings, current: LayerSettings) -> None:
    if changed := [name for name, value in current.items() if previous.get(name) != value]:
        raise ValueError(
            f"{' and '.join(changed)} changed after training began, but partial_fit continues the same "
            "hidden layer. Set the earlier value again, or start again with fit or a new model."
        )


def _compute_fingerprint(value: Any) -> Any:
    """Return a valid parameter as plain values that compare equal, whichever container or device held it."""
    if isinstance(value, _SCALAR_TYPES):
        return value
    if isinstance(value, list | tuple) and not isinstance(value[0], _SCALAR_TYPES):
        return [_compute_fingerprint(item) for item in value]
    return zlib.crc32(np.asarray(to_host(value), "<f8").tobytes())
