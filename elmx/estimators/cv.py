"""An ELM whose width, activation and penalty are selected by cross-validation."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    TimeSeriesSplit,
    check_cv,
)

from elmx.backends import to_host
from elmx.core.width_sweep import WidthSweep
from elmx.data.batch import Batch
from elmx.data.folds import FOLD_COUNT, Split
from elmx.data.profile import DataProfile
from elmx.data.replicates import find_replicate_groups
from elmx.estimators.base import FitContext
from elmx.estimators.docstrings import inherit_parameter_docs
from elmx.estimators.elm import ELMRegressor
from elmx.estimators.inputs import load_into_memory
from elmx.estimators.parameter_validation import (
    validate_choice,
    validate_count,
    validate_list,
    validate_number,
)
from elmx.estimators.regressor import Regressor
from elmx.estimators.single_layer import DenseLayerMixin, SingleLayerEstimator
from elmx.training.cross_validation import GridSearchTrainer, SearchResult
from elmx.training.online import OnlineState
from elmx.training.single_layer import RandomLayerTrainer


@inherit_parameter_docs(ELMRegressor)
@dataclass(repr=False, eq=False)
class ELMRegressorCV(SingleLayerEstimator, Regressor, DenseLayerMixin):
    """Cross-validate every combination of settings, then fit the best on all the rows.

    The best has the lowest mean squared error relative to each output's variance, averaged over the outputs.
    Its nodes are drawn without the targets.

    Parameters
    ----------
    n_hidden : sequence of int, default=(20, 40, …, 300)
        The widths to try.
    activations : sequence of str, default=("sigmoid",)
        The activations to try.
    alphas : sequence of float, default=(1e-7, 1e-6, …, 100)
        The penalties to try. `[0]` sweeps the width of the classic, unpenalized ELM.
    cv : int, "loo", splitter or list of (training, validation) indices, default=5
        A number of shuffled folds and leave-one-out keep groups, and replicates, together. With
        `groups="time"`, each fold is predicted from the rows before it.
    init : {"auto", "sparse", "uniform"}, default="auto"
        "auto" is "sparse".

    Attributes
    ----------
    best_params_ : dict
    best_score_ : float
    cv_errors_ : ndarray of shape (n_activations, n_widths, n_alphas, n_folds, n_outputs)
    cv_training_errors_ : ndarray of shape (n_activations, n_widths, n_alphas, n_folds, n_outputs)
    cv_scores_ : ndarray of shape (n_activations, n_widths, n_alphas)
    output_weights_ : ndarray of shape (n_hidden, n_outputs)

    Examples
    --------
    >>> import elmx
    >>> X, Y = elmx.datasets.building_energy()
    >>> model = elmx.ELMRegressorCV([5, 80], random_state=0).fit(X, Y)
    >>> model.best_params_["n_hidden"]
    80
    """

    n_hidden: Sequence[int] = (20, 40, 60, 80, 100, 130, 160, 200, 250, 300)
    _: KW_ONLY
    activations: Sequence[str] = ("sigmoid",)
    alphas: Sequence[float] = (1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0)
    cv: Any = 5
    init: str = "auto"
    weight_range: tuple[float, float] | None = None
    scaling: str | None = "auto"
    fit_intercept: bool = True

    def _describe_layer(self) -> str:
        return "random"

    def _train(self, context: FitContext) -> tuple[OnlineState, SearchResult]:
        node_counts = [validate_count("n_hidden", each) for each in validate_list("n_hidden", self.n_hidden)]
        alphas = [
            validate_number("alphas", each, allow_zero=True) for each in validate_list("alphas", self.alphas)
        ]
        shared = {name: getattr(self, name) for name in ("weight_range", "scaling", "fit_intercept")}
        shared["init"] = validate_choice("init", self.init, ("auto", "sparse", "uniform"))
        templates = [
            ELMRegressor(max(node_counts), activation=activation, alpha=1.0, **shared)
            for activation in validate_list("activations", self.activations)
        ]
        trainer = GridSearchTrainer(
            [
                cast("RandomLayerTrainer", each._create_trainer(context.seed, context.columns))
                for each in templates
            ],
            WidthSweep(np.array(node_counts), np.array(alphas)),
            partial(_create_splits, self.cv, context),
        )
        context = context._replace(
            dataset=load_into_memory(context.backend, context.dataset, type(self).__name__)
        )
        predictor, (fitted_layer, result) = context.fit_model(trainer)
        return OnlineState.from_fit(context.seed, predictor, fitted_layer), result

    @property
    def _search_result(self) -> SearchResult:
        return self._get_fitted_model().details

    @property
    def cv_errors_(self) -> np.ndarray:
        """The validation mean squared error: activations × widths × alphas × folds × outputs."""
        return self._search_result.errors

    @property
    def cv_training_errors_(self) -> np.ndarray:
        """The mean squared error on each fold's training rows, in the shape of `cv_errors_`."""
        if (errors := self._search_result.training_errors) is None:
            raise AttributeError("cv_training_errors_ is not in this older model file. Fit the model again.")
        return errors

    @property
    def cv_scores_(self) -> np.ndarray:
        """The validation R² that the selection is made by: activations × widths × alphas."""
        return self._search_result.scores

    @property
    def best_params_(self) -> dict[str, Any]:
        """The selected `n_hidden`, `activation` and `alpha`."""
        result = self._search_result
        return {"n_hidden": result.node_count, "activation": result.activation, "alpha": result.alpha}

    @property
    def best_score_(self) -> float:
        """The validation R² of the selected settings."""
        return float(np.nanmax(self._search_result.scores))


def _create_splits(cv: Any, context: FitContext, batch: Batch, profile: DataProfile) -> list[Split] | None:
    """Return the splits that `cv` requests, or None for leave-one-out."""
    groups, y = None if isinstance(context.groups, str) else context.groups, None
    is_leave_one_out = isinstance(cv, LeaveOneOut) or (isinstance(cv, str) and cv == "loo")
    if is_leave_one_out or isinstance(cv, int | np.integer | None):
        fold_count = FOLD_COUNT if is_leave_one_out or cv is None else cv
        has_replicates = profile.is_grouped or (
            profile.is_complete and profile.sample.row_count < batch.row_count
        )
        if isinstance(context.groups, str):
            splitter = TimeSeriesSplit(fold_count)
        elif groups is not None:
            splitter = (
                LeaveOneGroupOut() if is_leave_one_out else GroupKFold(min(fold_count, groups.max() + 1))
            )
        elif has_replicates and (groups := find_replicate_groups(batch.X)) is not None:
            splitter = GroupKFold(min(fold_count, groups.max() + 1))
        elif is_leave_one_out:
            return None
        else:
            splitter = KFold(fold_count, shuffle=True, random_state=context.seed % 2**32)
    else:
        splitter, y = check_cv(cv), to_host(batch.Y)
        y = y[:, 0] if y.shape[1] == 1 else y
    return collect_splits(splitter.split(np.empty((batch.row_count, 0)), y, groups=groups), batch.row_count)


def collect_splits(pairs: Iterable[tuple[Any, Any]], row_count: int) -> list[Split]:
    """Return a splitter's pairs of (training, validation) indices or masks as validated indices."""
    arrays = (map(np.asarray, pair) for pair in pairs)
    splits = [
        Split(*(np.flatnonzero(rows) if rows.dtype == bool else rows for rows in pair)) for pair in arrays
    ]
    if not (sizes := [tuple(map(len, split)) for split in splits]) or not all(map(all, sizes)):
        raise ValueError(
            f"cv must give at least one split, each with training and validation rows; got sizes {sizes}."
        )
    if (max_index := max(indices.max() for split in splits for indices in split)) >= row_count:
        raise ValueError(f"cv names row {max_index}, beyond the {row_count} rows of X.")
    return splits
