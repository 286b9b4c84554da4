"""The feature-weighted kernel ELM: Gaussian nodes whose distance weights each feature.

`core/bootstrap_weights.py` computes the default weights.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from elmx.core.bootstrap_weights import STATISTICS
from elmx.estimators.columns import ColumnInfo
from elmx.estimators.docstrings import inherit_parameter_docs
from elmx.estimators.elm import ELMClassifier, ELMRegressor
from elmx.estimators.incremental import IncrementalClassifier, IncrementalEstimator, IncrementalRegressor
from elmx.estimators.parameter_validation import (
    is_auto,
    validate_choice,
    validate_count,
    validate_n_hidden,
    validate_weighting,
)
from elmx.training.single_layer import RBFLayerTrainer, RBFParameters


@dataclass(repr=False, eq=False)
class _BaseFWKELM(IncrementalEstimator):
    n_hidden: int | str = "auto"
    _: KW_ONLY
    weighting: Any = "bootstrap"
    n_bootstrap: int = 200
    statistic: str = "std"

    def _create_trainer(self, seed: int, columns: ColumnInfo) -> RBFLayerTrainer:
        weighting = validate_weighting(self.weighting, ("bootstrap", "learned"), columns)
        method = weighting if isinstance(weighting, str) else "given"
        replicate_count = validate_count("n_bootstrap", self.n_bootstrap)
        statistic = validate_choice("statistic", self.statistic, STATISTICS)
        if method != "bootstrap" and (replicate_count, statistic) != (
            _BaseFWKELM.n_bootstrap,
            _BaseFWKELM.statistic,
        ):
            raise ValueError(
                f'n_bootstrap and statistic apply only to weighting="bootstrap"; got {method} weights.'
            )
        arguments = self._validate_trainer_arguments(seed, "robust" if method == "learned" else "minmax")
        return RBFLayerTrainer(
            node_count=validate_n_hidden(self.n_hidden),
            weighting=weighting,
            replicate_count=replicate_count,
            statistic=statistic,
            allows_robust_scaling=is_auto(self.scaling) and arguments["alpha"] is None,
            **arguments,
        )

    def _describe_layer(self) -> str:
        is_learned = isinstance(self.weighting, str) and self.weighting == "learned"
        return "random, with learned feature weights" if is_learned else "random"

    @property
    def _rbf_parameters(self) -> RBFParameters:
        parameters = self._fitted_layer.spec.rbf_parameters
        assert parameters is not None
        return parameters

    @property
    def feature_weights_(self) -> np.ndarray:
        """The weight of each scaled feature in the distance. They sum to one."""
        return self._sum_by_input(self._rbf_parameters.feature_weights)

    @property
    def feature_weights_std_(self) -> np.ndarray:
        """The standard deviation of each weight across bootstrap replicates; zeros if there were none."""
        return self._sum_by_input(self._rbf_parameters.feature_weights_std)

    @property
    def centres_(self) -> np.ndarray:
        """The center of each node, nodes × features, in the inputs' own units."""
        return self._rbf_parameters.centers

    @property
    def widths_(self) -> np.ndarray:
        """σ of each node, as a scaled and weighted distance."""
        return self._rbf_parameters.bandwidths


@inherit_parameter_docs(ELMRegressor)
@dataclass(repr=False, eq=False)
class FWKELMRegressor(_BaseFWKELM, IncrementalRegressor):
    """An ELM of Gaussian nodes, exp(−‖(x − c) · w‖² / 2σ²), centered between training rows.

    Parameters
    ----------
    weighting : {"bootstrap", "learned"} or array-like of shape (n_features,), default="bootstrap"
        "bootstrap" weights each feature by its spread, without the targets. "learned" weights it by its
        effect on them. An array gives the weights.
    n_bootstrap : int, default=200
        The number of bootstrap replicates.
    statistic : {"std", "cv"}, default="std"
        The spread of a min-max scaled feature: its standard deviation, or that divided by its mean.
    scaling : str or None, default="auto"
        As for `ELMRegressor`. "auto" is "minmax". It is "robust" with learned weights, and with an automatic
        `alpha` if outliers would compress the rest of a column.

    Attributes
    ----------
    feature_weights_ : ndarray of shape (n_features,)
    feature_weights_std_ : ndarray of shape (n_features,)
    centres_ : ndarray of shape (n_hidden, n_features)
    widths_ : ndarray of shape (n_hidden,)
    output_weights_ : ndarray of shape (n_hidden, n_outputs)
    intercept_ : ndarray of shape (n_outputs,)
    alpha_ : ndarray of shape (n_outputs,)

    Examples
    --------
    >>> import elmx
    >>> X, y = elmx.datasets.river_sediment()
    >>> model = elmx.FWKELMRegressor(random_state=0).fit(X, y)
    >>> round(float(model.feature_weights_.sum()), 6)
    1.0
    """


@inherit_parameter_docs(FWKELMRegressor, ELMClassifier)
@dataclass(repr=False, eq=False)
class FWKELMClassifier(_BaseFWKELM, IncrementalClassifier):
    """An FWKELM with one output per class.

    Parameters
    ----------
    class_weight : dict or "balanced", optional
        The weight of each label.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    feature_weights_ : ndarray of shape (n_features,)
    centres_ : ndarray of shape (n_hidden, n_features)
    widths_ : ndarray of shape (n_hidden,)
    output_weights_ : ndarray of shape (n_hidden, n_classes)

    Examples
    --------
    >>> import elmx
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> elmx.FWKELMClassifier(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """
