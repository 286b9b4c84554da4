"""The most accurate model that elmx can build, with nothing to tune."""

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import numpy as np

from elmx.backends import Backend, get_host_backend
from elmx.data.dataset import ArrayDataset
from elmx.data.folds import create_fixed_assigner
from elmx.data.profile import DataProfile, ProfileOptions, scan_dataset
from elmx.estimators.base import Estimator, FitContext
from elmx.estimators.classifier import Classifier
from elmx.estimators.docstrings import inherit_parameter_docs
from elmx.estimators.elm import ELMRegressor
from elmx.estimators.parameter_validation import is_auto, validate_number
from elmx.estimators.regressor import Regressor
from elmx.predictor import Predictor
from elmx.stacking.power_selection import select_powers
from elmx.stacking.trainer import StackingDetails, StackingTrainer

MAX_ROWS_FROM_DISK, MAX_VALUES_FROM_DISK = 2_000_000, 2**25
"""The size of the sample, for a dataset that does not fit in memory."""

_BYTES_PER_VALUE, _EXTRA_VALUES_PER_ROW = 64, 16  # the learners hold several copies, and their own features


@dataclass(repr=False, eq=False)
class _BaseAutoELM(Estimator):
    effort: float = 1.0

    @property
    def _projects_wide_inputs(self) -> bool:
        return True

    def _describe_layer(self) -> str:
        return "learned"

    def _train(self, context: FitContext) -> tuple[Predictor, StackingDetails]:
        trainer = StackingTrainer(
            validate_number("effort", self.effort, maximum=100), context.seed, self._is_classifier
        )
        return _load_into_memory(context).fit_model(trainer)

    @property
    def feature_weights_(self) -> np.ndarray:
        """The learned weight of each feature. They sum to one."""
        return self._sum_by_input(self._get_fitted_model().details.feature_weights)


def _load_into_memory(context: FitContext) -> FitContext:
    """Boosting passes over its rows many times, so they must be in memory."""
    dataset, fold_assigner = context.dataset, context.fold_assigner
    if dataset.batch is not None:
        return context
    max_row_count = min(MAX_ROWS_FROM_DISK, MAX_VALUES_FROM_DISK // dataset.feature_count)
    required_bytes = _BYTES_PER_VALUE * dataset.row_count * (dataset.feature_count + _EXTRA_VALUES_PER_ROW)
    if required_bytes <= min(each.get_memory_budget() for each in (context.backend, get_host_backend())):
        max_row_count = dataset.row_count
    if dataset.row_count > max_row_count:
        warnings.warn(
            f"The automatic model is fitted on a random sample of {max_row_count:,} of the "
            f"{dataset.row_count:,} rows, which do not fit in memory. An ELM or an FWKELM uses them all.",
            stacklevel=4,
        )
    options = ProfileOptions(max_row_count, context.seed, with_extremes=False, fold_assigner=fold_assigner)
    sample = scan_dataset(context.backend, dataset, options).sample
    return context._replace(
        dataset=ArrayDataset(sample._replace(folds=None), dataset.names),
        fold_assigner=fold_assigner and create_fixed_assigner(sample.folds),
    )


@inherit_parameter_docs(ELMRegressor)
@dataclass(repr=False, eq=False)
class AutoELMRegressor(_BaseAutoELM, Regressor):
    """A stack of networks that selects its scaling, feature weights, nodes, width and penalties itself.

    It blends local layers, boosted RBF nodes, boosted rules, a linear model, smooth networks, an ELM and a
    Gaussian process by their held-out errors, and holds no training row. If rows on disk or on Dask do not
    fit in memory, it warns and reads a random sample of at most 2,000,000.

    Parameters
    ----------
    effort : float, default=1.0
        Scales the number of layers and of folds, and so the time. 0.25 is quick, and 4 is thorough.
    target_transform : "auto", "log", float or None, default="auto"
        As for `ELMRegressor`. "auto" selects for each target between none, the square root and the logarithm,
        by held-out error in its own units.
    random_state : int, Generator or RandomState, optional
        Rounding affects the search, so backends agree in accuracy but not in weights.

    Attributes
    ----------
    feature_weights_ : ndarray of shape (n_features,)
    target_powers_ : ndarray of shape (n_outputs,)
    n_hidden_ : int

    Examples
    --------
    >>> import elmx
    >>> X, Y = elmx.datasets.building_energy()
    >>> model = elmx.AutoELMRegressor(effort=0.25, random_state=0).fit(X[:500], Y[:500])
    >>> model.score(X[500:], Y[500:]) > 0.9
    True
    """

    _: KW_ONLY
    target_transform: str | float | None = "auto"

    def _get_power(self) -> float | Callable[[Backend, DataProfile], np.ndarray] | None:
        return select_powers if is_auto(self.target_transform) else super()._get_power()

    @property
    def target_powers_(self) -> np.ndarray:
        """The transform of each target: 1 for none, 0.5 for the square root, and 0 for the logarithm."""
        predictor = self._get_fitted_model().predictor
        if (transform := predictor.transform) is None:
            return np.ones(predictor.target_count)
        return transform.power.round(5)  # the logarithm is stored as a tiny power


@inherit_parameter_docs(AutoELMRegressor)
@dataclass(repr=False, eq=False)
class AutoELMClassifier(_BaseAutoELM, Classifier):
    """The automatic model with one logit per class, boosted on the log loss.

    Parameters
    ----------
    class_weight : dict or "balanced", optional
        The weight of each label.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    feature_weights_ : ndarray of shape (n_features,)
    n_hidden_ : int

    Examples
    --------
    >>> import elmx
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> elmx.AutoELMClassifier(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """
