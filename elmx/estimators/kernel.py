"""The kernel ELM: exact on few rows, and on Nyström centers beyond."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from elmx.core.activations import POWER_NAMES, RBF_ACTIVATIONS
from elmx.estimators.base import Estimator, FitContext
from elmx.estimators.classifier import Classifier
from elmx.estimators.docstrings import inherit_parameter_docs
from elmx.estimators.elm import ELMRegressor
from elmx.estimators.parameter_validation import (
    is_auto,
    validate_alpha,
    validate_choice,
    validate_count,
    validate_flag,
    validate_number,
    validate_scaling,
    validate_weighting,
)
from elmx.estimators.regressor import Regressor
from elmx.predictor import Predictor
from elmx.training.kernel import KERNELS, KernelDetails, KernelTrainer
from elmx.training.nystrom_kernel import NystromKernelTrainer


@dataclass(repr=False, eq=False)
class _BaseKernelELM(Estimator):
    kernel: str = "rbf"
    _: KW_ONLY
    degree: int = 3
    gamma: float | str = "auto"
    alpha: float | str = "auto"
    weighting: Any = "auto"
    scaling: str | None = "auto"
    fit_intercept: bool = True

    def _train(self, context: FitContext) -> tuple[Predictor, KernelDetails]:
        kernel = validate_choice("kernel", self.kernel, KERNELS)
        gamma = (
            None if is_auto(self.gamma) else validate_number("gamma", self.gamma, alternative=', or "auto"')
        )
        weighting = validate_weighting(self.weighting, ("auto", "learned", "fitted", None), context.columns)
        if isinstance(weighting, str) and weighting == "fitted" and (gamma or kernel not in RBF_ACTIVATIONS):
            raise ValueError(
                f'weighting="fitted" sets the width of a radial kernel. It needs gamma="auto", and one of '
                f"the kernels {', '.join(RBF_ACTIVATIONS)}; got gamma={self.gamma!r} and kernel={kernel!r}."
            )
        trainer = KernelTrainer(
            kernel=kernel,
            degree=int(
                validate_number("degree", validate_count("degree", self.degree), maximum=len(POWER_NAMES))
            ),
            gamma=gamma,
            alpha=validate_alpha(self.alpha),
            weighting=weighting,
            scaling=validate_scaling(self.scaling, "auto"),
            fit_intercept=validate_flag("fit_intercept", self.fit_intercept),
            seed=context.seed,
        )
        is_exact = context.dataset.row_count <= trainer.max_exact_row_count
        return context.fit_model(trainer if is_exact else NystromKernelTrainer(**vars(trainer)))

    def _describe_layer(self) -> str:
        return "kernel"

    @property
    def layer_kind_(self) -> str:
        """It is "kernel", and names the feature weights if the targets have set them."""
        is_learned = isinstance(self.weighting, str) and np.ptp(self._details.feature_weights) > 0
        return super().layer_kind_ + ", with learned feature weights" * bool(is_learned)

    @property
    def _details(self) -> KernelDetails:
        return self._get_fitted_model().details

    @property
    def dual_coef_(self) -> np.ndarray:
        """The output weights, one row per center."""
        return self.networks_[0].output_weights

    @property
    def centres_(self) -> np.ndarray:
        """The distinct training rows, which the file holds too. Past the exact limit, points between rows."""
        return self._details.centers

    @property
    def alpha_(self) -> np.ndarray:
        """The penalty used for each output."""
        return self._details.alpha

    @property
    def gamma_(self) -> float:
        """The gamma used."""
        return self._details.gamma

    @property
    def feature_weights_(self) -> np.ndarray:
        """w, the weight of each scaled feature in the distance."""
        return self._sum_by_input(self._details.feature_weights)


@inherit_parameter_docs(ELMRegressor)
@dataclass(repr=False, eq=False)
class KernelELMRegressor(_BaseKernelELM, Regressor):
    """Kernel ridge regression with an intercept.

    It is exact and O(n³) up to 5,000 rows, or up to 20,000 with a numeric `alpha` or fitted weights. Its file
    and its exports then hold every training row. Past this exact limit, it has up to 20,000 centers between
    rows, is solved by conjugate gradients, and holds no training row.

    Parameters
    ----------
    kernel : {"rbf", "laplace", "matern", "linear", "poly"}, default="rbf"
        With u and c two scaled rows times w, and d² = gamma · ‖u − c‖²: "rbf" is exp(−d²), "laplace" is
        exp(−d), "matern" is (1 + d) · exp(−d), "linear" is gamma · u·c, and "poly" is (gamma · u·c + 1) to
        the power of `degree`.
    degree : int, default=3
        From 1 to 5. Only "poly" uses it.
    gamma : float or "auto", default="auto"
        "auto" makes the mean d² between training rows one or, for "poly", the mean gamma · u·u. It is 1 for
        "linear" and for fitted weights. Past the exact limit, a radial kernel selects a multiple of it.
    alpha : float or "auto", default="auto"
        The ridge penalty. "auto" selects one per output by leave-one-out or, with fitted weights, one for all
        by likelihood. Past the exact limit, similar values are merged, and rounding sets a minimum.
    weighting : {"auto", "learned", "fitted", None} or array-like of shape (n_features,), default="auto"
        w: "learned" from the gradients of a small model, "fitted" by marginal likelihood, or ones for None.
        "fitted" is kriging, the best choice for runs of a smooth simulation. Past the exact limit, "auto" is
        "learned" for a radial kernel with gamma="auto" and up to 128 features. Otherwise it is ones.
    scaling : str or None, default="auto"
        As for `ELMRegressor`. "auto" is "robust". For fitted weights, "linear" and "poly" it is "standard",
        unless an input has outliers.
    random_state : int, Generator or RandomState, optional
        It matters only to learned and fitted weights, to folds, and past the exact limit. There the
        iteration stops early, so backends agree in accuracy but not in weights.

    Attributes
    ----------
    centres_ : ndarray of shape (n_centers, n_features)
    dual_coef_ : ndarray of shape (n_centers, n_outputs)
    alpha_ : ndarray of shape (n_outputs,)
    gamma_ : float
    feature_weights_ : ndarray of shape (n_features,)

    Examples
    --------
    >>> import numpy as np
    >>> import elmx
    >>> X = np.linspace(0, 3, 30)[:, None]
    >>> model = elmx.KernelELMRegressor(weighting="fitted", random_state=0).fit(X, np.sin(X[:, 0]))
    >>> model.predict([[1.5]]).round(3)
    array([0.997])
    """


@inherit_parameter_docs(KernelELMRegressor)
@dataclass(repr=False, eq=False)
class KernelELMClassifier(_BaseKernelELM, Classifier):
    """The kernel model with one output per class.

    Parameters
    ----------
    class_weight : dict or "balanced", optional
        The weight of each label.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    centres_ : ndarray of shape (n_centers, n_features)
    dual_coef_ : ndarray of shape (n_centers, n_classes)
    gamma_ : float

    Examples
    --------
    >>> import elmx
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> elmx.KernelELMClassifier(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """
