"""The kinds of model that `TableModel`, `compare` and the commands select by name, and their settings.

This module imports nothing slow, because `elmx --help` lists the kinds.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import elmx


class ModelKind(NamedTuple):
    regressor_name: str
    classifier_name: str | None
    summary: str


MODEL_KINDS = {
    "auto": ModelKind("AutoELMRegressor", "AutoELMClassifier", "is the most accurate"),
    "elm": ModelKind("ELMRegressor", "ELMClassifier", "is the fastest"),
    "fwkelm": ModelKind("FWKELMRegressor", "FWKELMClassifier", "has Gaussian nodes and feature weights"),
    "kernel": ModelKind("KernelELMRegressor", "KernelELMClassifier", "is kernel ridge regression"),
    "cv": ModelKind("ELMRegressorCV", None, "cross-validates an elm"),
    "ensemble": ModelKind("ELMEnsembleRegressor", None, "averages or boosts elms"),
    "classic": ModelKind("ELMRegressor", "ELMClassifier", "is the textbook ELM, with a pseudo-inverse"),
    "bp": ModelKind("BaselineRegressor", "BaselineClassifier", "is back-propagation, with 10 tanh nodes"),
    "linear": ModelKind("BaselineRegressor", "BaselineClassifier", "is ridge or logistic regression"),
    "mean": ModelKind("BaselineRegressor", "BaselineClassifier", "is the mean or the most frequent class"),
}

_CLASSIC_SETTINGS = {"init": "uniform", "scaling": "minmax", "solver": "pinv", "fit_intercept": False}
_MAX_CLASSIC_NODES = 60  # as in the published comparison of ELM with back-propagation
# With no penalty, the usual advice is under one node for three training rows, which are half or more of all.
_ROWS_PER_CLASSIC_NODE = 6

# Cross-validation takes a list of values where the other kinds take one.
_PLURAL_PARAMETERS = {"activation": "activations", "alpha": "alphas"}


def create_estimator(kind: str, is_classification: bool, row_count: int = 0) -> Any:
    """Return the kind's classifier if `is_classification` and it has one, and otherwise its regressor.

    The `row_count` of the table sets the width of "classic".
    """
    regressor_name, classifier_name, _ = MODEL_KINDS[kind]
    estimator = getattr(elmx, (is_classification and classifier_name) or regressor_name)()
    if kind == "classic":
        node_count = min(max(row_count // _ROWS_PER_CLASSIC_NODE, 2), _MAX_CLASSIC_NODES)
        estimator.set_params(n_hidden=node_count, **_CLASSIC_SETTINGS)
    return estimator.set_params(method=kind) if regressor_name == "BaselineRegressor" else estimator


def get_setting_names(estimator: Any) -> set[str]:
    """Return the names that `apply_settings` accepts for `estimator`."""
    parameters = set(estimator.get_params())
    member_parameters = set(elmx.ELMRegressor().get_params()) if "estimator" in parameters else set()
    singular_names = {name for name, plural in _PLURAL_PARAMETERS.items() if plural in parameters}
    return parameters | member_parameters | singular_names


def apply_settings(estimator: Any, settings: Mapping[str, Any]) -> Any:
    """Set parameters on `estimator`, and return it. Those that an ensemble lacks are set on its members."""
    if unknown := sorted(settings.keys() - get_setting_names(estimator)):
        raise ValueError(
            f"{type(estimator).__name__} has no setting {unknown[0]!r}. "
            f"It has: {', '.join(sorted(get_setting_names(estimator)))}."
        )
    parameters = estimator.get_params()
    indirect_settings = {name: value for name, value in settings.items() if name not in parameters}
    estimator.set_params(**{name: value for name, value in settings.items() if name in parameters})
    if indirect_settings and "estimator" in parameters:
        member = elmx.ELMRegressor() if estimator.estimator is None else estimator.estimator
        return estimator.set_params(estimator=member.set_params(**indirect_settings))
    return estimator.set_params(
        **{_PLURAL_PARAMETERS[name]: value for name, value in indirect_settings.items()}
    )
