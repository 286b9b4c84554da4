"""The Extreme Learning Machine: a fixed hidden layer H = g(XW + b), then one linear solve for β."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from elmx.core.activations import DENSE_ACTIVATIONS
from elmx.estimators.columns import ColumnInfo
from elmx.estimators.docstrings import inherit_parameter_docs
from elmx.estimators.incremental import IncrementalClassifier, IncrementalEstimator, IncrementalRegressor
from elmx.estimators.parameter_validation import (
    is_auto,
    validate_choice,
    validate_given_weights,
    validate_n_hidden,
    validate_weight_range,
)
from elmx.estimators.single_layer import DenseLayerMixin
from elmx.initialization.supervised_layer import SUPERVISED_ACTIVATIONS
from elmx.training.single_layer import LayerTrainer, RandomLayerTrainer, SupervisedLayerTrainer

_INITS = ("auto", "learned", "sparse", "uniform")


@dataclass(repr=False, eq=False)
class _BaseELM(IncrementalEstimator, DenseLayerMixin):
    n_hidden: int | str = "auto"
    _: KW_ONLY
    activation: str = "sigmoid"
    init: Any = "auto"
    weight_range: tuple[float, float] | None = None

    @property
    def _selects_alpha(self) -> bool:
        return is_auto(self.alpha) and self.solver != "pinv"

    @property
    def _learns_layer(self) -> bool:
        if not isinstance(self.init, str) or self.init != "auto":
            return isinstance(self.init, str) and self.init == "learned"
        return self._selects_alpha and self.weight_range is None and self.activation in SUPERVISED_ACTIVATIONS

    @property
    def _projects_wide_inputs(self) -> bool:
        return self._learns_layer and is_auto(self.n_hidden) and self._selects_alpha

    def _describe_layer(self) -> str:
        return "learned" if self._learns_layer else "random" if isinstance(self.init, str) else "given"

    def _create_trainer(self, seed: int, columns: ColumnInfo) -> LayerTrainer:
        node_count = validate_n_hidden(self.n_hidden)
        activation = validate_choice("activation", self.activation, DENSE_ACTIVATIONS)
        init = validate_choice("init", self.init, _INITS) if isinstance(self.init, str) else "given"
        if self.weight_range is not None:
            if init not in ("auto", "uniform"):
                raise ValueError(f'weight_range applies only to init="uniform"; got {init} weights.')
            init = "uniform"
        arguments = self._validate_trainer_arguments(
            seed, "minmax" if init in ("given", "uniform") else "robust"
        )

        if init == "given":
            W, b = validate_given_weights(self.init)
            return RandomLayerTrainer(
                node_count=len(b), activation=activation, given_weights=(W, b), **arguments
            )
        if self._learns_layer:
            validate_choice('activation, with init="learned",', activation, SUPERVISED_ACTIVATIONS)
            return SupervisedLayerTrainer(node_count=node_count, activation=activation, **arguments)
        weight_range = validate_weight_range(self.weight_range) if init == "uniform" else None
        return RandomLayerTrainer(
            node_count=node_count, activation=activation, weight_range=weight_range, **arguments
        )


@dataclass(repr=False, eq=False)
class ELMRegressor(_BaseELM, IncrementalRegressor):
    """An Extreme Learning Machine for any number of outputs, in their own units.

    Parameters
    ----------
    n_hidden : int or "auto", default="auto"
        The number of nodes. "auto" follows the size of the table. If `alpha` is "auto" too, it also adds
        local layers on 8,000 rows or more, and an ELM projects over 1,000 features to a few.
    activation : str, default="sigmoid"
        "sigmoid", "tanh", "relu", "radbas", "sine", "hardlim" or "tribas".
    init : str or (W, b), default="auto"
        "learned" places the nodes with help from the targets, "sparse" draws them among the training rows
        without the targets, and "uniform" is the classic draw. "auto" is "learned" if `alpha` is "auto", and
        otherwise "sparse". A pair (W, b), with W features × nodes, acts on the scaled inputs and sets the
        width.
    weight_range : (low, high), optional
        Of the uniform draw, by default (−1, 1). Giving it selects that draw.
    scaling : str or None, default="auto"
        "minmax" to [0, 1], "mapminmax" to [−1, 1], "standard", "robust" (asinh about the median) or None. It
        is learned from the training rows, for X and y alike. "auto" is "robust" for nodes placed among the
        rows, and otherwise "minmax".
    alpha : float or "auto", default="auto"
        The ridge penalty on the summed loss. "auto" selects one per output on held-out rows, and adds the
        extrapolation guard. A number gives exactly the textbook formula.
    solver : {"auto", "cholesky", "pinv"}, default="auto"
        "auto" is the fastest that keeps the precision. "cholesky" always forms HᵀH, and keeps it for
        `partial_fit` and `prune`. "pinv" is the pseudo-inverse, with no penalty.
    pinv_tolerance : float, optional
        Singular values up to this are dropped. The default is MATLAB's rule.
    fit_intercept : bool, default=True
        Whether to fit an unpenalized intercept.
    precision : {"auto", "float64"}, default="auto"
        "auto" agrees with float64 to 1e-3 of the predictions' standard deviation, and "float64" to 1e-6.
    target_transform : "log", float or None, default=None
        The logarithm, or a power between 0 and 1 such as 0.5, for skewed targets that are never negative.
        Predictions and intervals stay in the targets' own units.
    loss : {"squared", "huber"}, default="squared"
        "huber" limits the influence of outliers in the targets, and takes six fits.
    backend : {"numpy", "cupy", "jax"}, optional
        The default follows `use_backend`, then `ELMX_BACKEND`, then the input.
    random_state : int, Generator or RandomState, optional
        One seed gives one model on every backend.

    Attributes
    ----------
    input_weights_ : ndarray of shape (n_features, n_hidden)
    biases_ : ndarray of shape (n_hidden,)
    output_weights_ : ndarray of shape (n_hidden, n_outputs)
    intercept_ : ndarray of shape (n_outputs,)
    alpha_ : ndarray of shape (n_outputs,)
    n_hidden_ : int
    n_local_layers_ : int
    layer_kind_ : str
    solver_ : str
    backend_ : str

    Examples
    --------
    >>> import elmx
    >>> X, Y = elmx.datasets.building_energy()
    >>> model = elmx.ELMRegressor(random_state=0).fit(X[:500], Y[:500])
    >>> model.score(X[500:], Y[500:]) > 0.9
    True
    """


@inherit_parameter_docs(ELMRegressor)
@dataclass(repr=False, eq=False)
class ELMClassifier(_BaseELM, IncrementalClassifier):
    """An Extreme Learning Machine with one output per class.

    Parameters
    ----------
    class_weight : dict or "balanced", optional
        The weight of each label.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    input_weights_ : ndarray of shape (n_features, n_hidden)
    biases_ : ndarray of shape (n_hidden,)
    output_weights_ : ndarray of shape (n_hidden, n_classes)
    intercept_ : ndarray of shape (n_classes,)
    alpha_ : ndarray of shape (n_classes,)

    Examples
    --------
    >>> import elmx
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> elmx.ELMClassifier(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """
