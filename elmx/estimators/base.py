"""What every estimator shares: an all-or-nothing `fit`, reading new rows, novelty, and saving."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from elmx.backends import Array, Backend, get_array_backend, resolve_backend
from elmx.backends.tensors import export_tensor, import_tensor, is_tensor
from elmx.core.network import Network
from elmx.data.dataset import Dataset
from elmx.data.folds import FoldAssigner, create_fold_assigner
from elmx.data.profile import DataProfile, ProfileOptions
from elmx.estimators.checkpointing import use_checkpoint
from elmx.estimators.columns import ColumnInfo
from elmx.estimators.input_validation import validate_groups
from elmx.estimators.inputs import encode_training_data, open_inputs, open_training_data, resolve_targets
from elmx.estimators.parameter_validation import resolve_seed
from elmx.estimators.persistence import FittedModel, serialize_estimator
from elmx.estimators.wide_inputs import project_wide_inputs
from elmx.inference import PredictorRunner
from elmx.io.atomic_write import FilePath
from elmx.io.serialization.archive import write_archive
from elmx.predictor import Predictor
from elmx.training.online import OnlineState
from elmx.training.pipeline import Trainer, fit_model
from elmx.training.result import TargetOptions
from elmx.uncertainty.novelty import attribute_novelty, compute_novelty

# Kept outside the estimators, as neither a lock nor a device array belongs in a pickle.
_locks: "WeakKeyDictionary[Estimator, threading.RLock]" = WeakKeyDictionary()
_runners: "WeakKeyDictionary[Estimator, PredictorRunner]" = WeakKeyDictionary()


class FitContext(NamedTuple):
    """The arguments of one call of `fit`, validated and encoded."""

    backend: Backend
    dataset: Dataset
    columns: ColumnInfo
    target_options: TargetOptions
    seed: int
    groups: np.ndarray | str | None
    """A code for each row, or "time"."""
    fold_assigner: FoldAssigner | None
    profile: DataProfile | None

    def fit_model[Details](
        self, trainer: Trainer[Details], adds_local_layers: bool = False
    ) -> tuple[Predictor, Details]:
        return fit_model(
            self.backend,
            self.dataset,
            trainer,
            self.target_options,
            self.fold_assigner,
            self.profile,
            adds_local_layers,
        )


@dataclass(repr=False, eq=False, kw_only=True)
class Estimator(BaseEstimator, ABC):
    backend: str | None = None
    random_state: Any = None

    _is_classifier: ClassVar[bool]

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        checkpoint: FilePath | None = None,
    ) -> Self:
        """Fit from the start. If this fails, the model is left as it was.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), or path-like
            An array of any backend, a PyTorch tensor, a DataFrame, a sparse matrix, a memory map, an HDF5
            dataset, a Dask collection, or the path of a table. It may hold missing values, text and dates.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
            The targets. If X is a path, their column names, or their positions from 1.
        sample_weight : array-like of shape (n_rows,), optional
            Non-negative weights. Weight 2 counts a row twice. A path takes none.
        groups : array-like of shape (n_rows,) or "time", optional
            A label for each row, such as its site: wherever rows are held out, a group stays together. With
            "time", the rows are in time order, and consecutive runs are held out.
        checkpoint : path-like, optional
            A file in which a fit from disk keeps its progress. The same call resumes from it, and it is
            deleted when the fit ends.

        Returns
        -------
        self
        """
        # Validate.
        self._require_targets(X, y)
        X, y, sample_weight = (import_tensor(array, self.backend) for array in (X, y, sample_weight))
        backend, target_options = resolve_backend(self.backend, X), self._get_target_options()
        self._validate_parameters()
        groups, seed = validate_groups(groups, X), resolve_seed(self.random_state)
        with backend.scope(X, y):
            raw = open_training_data(X, y, sample_weight, self._is_classifier)

            # Encode.
            can_profile_early = raw.dataset.batch is None and groups is None and checkpoint is None
            options = (
                self._get_early_profile_options(backend, raw.dataset, seed) if can_profile_early else None
            )
            dataset, columns, profile = encode_training_data(backend, raw, groups, options)
            with use_checkpoint(checkpoint, X, dataset, self, seed, groups) as seed:
                dataset, classes = self._encode_targets(backend, dataset, columns)
                fold_assigner = create_fold_assigner(groups, dataset.row_count, seed)
                if self._projects_wide_inputs:
                    dataset, columns = project_wide_inputs(dataset, columns, fold_assigner, seed)

                # Profile, initialize, accumulate, solve and calibrate, in `training.pipeline.fit_model`.
                context = FitContext(
                    backend, dataset, columns, target_options, seed, groups, fold_assigner, profile
                )
                model, details = self._train(context)
        with self._get_lock():
            self._fitted: FittedModel[Any] = FittedModel(
                columns, classes, backend.name, model, details, self._describe_layer()
            )
        return self

    @abstractmethod
    def _train(self, context: FitContext) -> tuple[Predictor | OnlineState, Any]:
        """Return the `model` and the `details` of the `FittedModel`."""

    @abstractmethod
    def _describe_layer(self) -> str:
        """Return the `layer_kind_` that the parameters give, apart from local layers."""

    @abstractmethod
    def _get_target_options(self) -> TargetOptions: ...

    @property
    def _projects_wide_inputs(self) -> bool:
        """Whether the model is free to learn its own features from thousands of inputs."""
        return False

    def _validate_parameters(self) -> None:
        """Raise an error for an invalid parameter that can be checked before any row is read."""

    def _get_early_profile_options(
        self, backend: Backend, dataset: Dataset, seed: int
    ) -> ProfileOptions | None:
        """Return the trainer's profile options, if they are known before the columns are encoded."""
        return None

    def _encode_targets(
        self, backend: Backend, dataset: Dataset, columns: ColumnInfo
    ) -> tuple[Dataset, np.ndarray | None]:
        """Return the rows with numbers as their targets, and the classes that those represent."""
        return dataset, None

    def _require_targets(self, X: Any, y: Any) -> None:
        if y is None and not isinstance(X, Dataset):
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def _get_fitted_model(self) -> FittedModel[Any]:
        """Return the `FittedModel`, in which `partial_fit` may have left a solve pending."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    def _get_solved_model(self) -> FittedModel[Any]:
        """Return the `FittedModel`, up to date."""
        return self._get_fitted_model()

    def _get_lock(self) -> threading.RLock:
        """Return the lock to hold while the `FittedModel` is read and replaced, so no update is lost."""
        return _locks.setdefault(self, threading.RLock())

    def _get_runner(self, fitted: FittedModel[Any]) -> PredictorRunner:
        if (runner := _runners.get(self)) is None or runner.predictor is not fitted.predictor:
            runner = _runners[self] = PredictorRunner(fitted.predictor)
        return runner

    @property
    def backend_(self) -> str:
        """The name of the backend that ran the fit."""
        return self._get_fitted_model().backend_name

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X."""
        return self._get_fitted_model().columns.input_count

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns of X, if they were all text."""
        columns = self._get_fitted_model().columns
        if not columns.has_text_names:
            raise AttributeError("feature_names_in_ is not set: this model was fitted without column names.")
        return np.array(columns.input_names, dtype=object)

    @property
    def target_names_(self) -> list[str] | None:
        """The names of the columns of y, or None."""
        names = self._get_fitted_model().columns.target_names
        return None if names is None else list(names)

    @property
    def networks_(self) -> Sequence[Network]:
        """The global networks, whose outputs are summed."""
        return self._get_solved_model().predictor.networks

    @property
    def n_hidden_(self) -> int:
        """The total number of hidden nodes, not counting those of local layers."""
        return sum(network.layer.node_count for network in self.networks_)

    @property
    def n_local_layers_(self) -> int:
        """The number of local layers, which a model that selects its own size adds on a large table."""
        local_network = self._get_solved_model().predictor.local_network
        return 0 if local_network is None else local_network.layer_count

    @property
    def layer_kind_(self) -> str:
        """How the nodes were chosen: "learned" from the targets, "random", "given" or "kernel".

        Any learned part of another kind is named too, as in "random, with learned feature weights".
        """
        kind = self._get_fitted_model().layer_kind
        return f"{kind}, with learned local layers" if self.n_local_layers_ and kind != "learned" else kind

    @property
    def has_guard_(self) -> bool:
        """Whether the model has an extrapolation guard, as all do that select their own α."""
        return self._get_solved_model().predictor.guard is not None

    def novelty(self, X: Any) -> Array:
        """Score how unlike the training rows each row is.

        A score is above 1 for a row beyond the range of an input, with a category or a missing value that
        training did not see, or with a combination of ordinary values that the training rows lack. About 1 %
        of ordinary rows exceed 1.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), or path-like

        Returns
        -------
        array of shape (n_rows,)
        """
        fitted = self._get_solved_model()
        compute = partial(_compute_novelty, self._get_runner(_require_novelty_detector(fitted)))
        return self._map_rows(fitted.columns, X, compute, with_status=True)

    def novelty_by_input(self, X: Any) -> Array:
        """Attribute each row's novelty to the inputs.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), or path-like

        Returns
        -------
        array of shape (n_rows, n_features)
            Each row sums to one.
        """
        fitted = self._get_solved_model()
        attribute = partial(
            _attribute_novelty_to_inputs, self._get_runner(_require_novelty_detector(fitted)), fitted.columns
        )
        return self._map_rows(fitted.columns, X, attribute, with_status=True)

    def save(self, path: FilePath) -> None:
        """Write the model to one file, which `elmx.load` opens on any machine and backend.

        Parameters
        ----------
        path : str or path-like
            If the write fails, an existing file is left as it was.
        """
        write_archive(path, serialize_estimator(self, self._get_solved_model()))

    def _sum_by_input(self, feature_values: np.ndarray) -> np.ndarray:
        """Sum values of the encoded features, for the column of X that each comes from."""
        return np.asarray(self._get_fitted_model().columns.sum_by_input(feature_values[None]))[0]

    def _resolve_targets(self, X: Any, y: Any) -> Any:
        return resolve_targets(X, y, self._get_fitted_model().columns, self._is_classifier)

    def _map_rows(
        self,
        columns: ColumnInfo,
        X: Any,
        function: Callable[[Backend, Array], Array],
        out: Any = None,
        with_status: bool = False,
    ) -> Array:
        """Return one row of `function` for each row of X, wherever X is stored."""
        if is_tensor(X):
            values = self._map_rows(columns, import_tensor(X, self.backend), function, out, with_status)
            return values if out is not None else export_tensor(values, X)
        owner = get_array_backend(X)
        backend = owner if owner.is_traced(X) else resolve_backend(self.backend, X)

        def map_all_rows(X: Any) -> Array:
            dataset = open_inputs(X, columns, type(self).__name__, with_status)
            if out is not None and len(out) != dataset.row_count:
                raise ValueError(f"out has {len(out)} rows, but X has {dataset.row_count}.")
            return dataset.map_rows(backend, partial(_call_in_scope, function), out)

        run = partial(map_all_rows, X) if out is not None else partial(owner.apply_to_rows, map_all_rows, X)
        return run() if owner.is_traced(X) else backend.run_eagerly(run)  # X may be a constant of a trace

    def _predict(self, X: Any, postprocess: Callable[[Array], Array], out: Any = None) -> Array:
        """Return `postprocess` of the predictor's outputs, for each chunk of X."""
        fitted = self._get_solved_model()
        predict_chunk = partial(_predict_chunk, self._get_runner(fitted), postprocess)
        return self._map_rows(fitted.get_prediction_columns(), X, predict_chunk, out)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _require_novelty_detector(fitted: FittedModel[Any]) -> FittedModel[Any]:
    if fitted.predictor.novelty_detector is None:
        raise ValueError(
            "This model has no guard, which novelty requires: its alpha was given, or an older elmx "
            'saved it. Fit it with alpha="auto".'
        )
    return fitted


def _compute_novelty(runner: PredictorRunner, backend: Backend, X: Array) -> Array:
    return runner.evaluate_novelty(compute_novelty, backend, X)[:, 0]


def _attribute_novelty_to_inputs(
    runner: PredictorRunner, columns: ColumnInfo, backend: Backend, X: Array
) -> Array:
    return columns.sum_by_input(runner.evaluate_novelty(attribute_novelty, backend, X))


def _call_in_scope(function: Callable[[Backend, Array], Array], backend: Backend, X: Array) -> Array:
    owner = get_array_backend(X)
    with backend.scope(X), nullcontext() if owner is backend else owner.scope(X):
        return function(backend, X)


def _predict_chunk(
    runner: PredictorRunner, postprocess: Callable[[Array], Array], backend: Backend, X: Array
) -> Array:
    outputs = runner.predict(backend, X)
    if not get_array_backend(outputs).is_finite(outputs):
        raise ValueError(
            "X holds values so far beyond the training rows that the predictions overflow. "
            "Look for a placeholder for missing values, such as 1e308."
        )
    return postprocess(outputs)
