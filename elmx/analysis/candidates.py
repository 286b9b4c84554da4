"""The models of one call of `elmx.compare`: built-in kinds by name, and the caller's own estimators."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sklearn.base import is_classifier

from elmx.estimators.baseline_training import BP_NODE_COUNT, BP_STEP_COUNT
from elmx.estimators.parameter_validation import validate_choice, validate_list
from elmx.estimators.registry import MODEL_KINDS, create_estimator

DEFAULT_MODEL_NAMES = ("classic", "elm", "fwkelm", "auto", "bp", "linear", "mean")


class Candidate(NamedTuple):
    model: Any
    description: str


def resolve_candidates(models: Any, row_count: int, is_classification: bool) -> dict[str, Candidate]:
    """Return a candidate for each entry of `models`. Built-in ones are sized for `row_count` rows."""
    models = DEFAULT_MODEL_NAMES if models is None else models
    if not isinstance(models, Mapping):
        names = validate_list("models", [models] if hasattr(models, "fit") else models)
        if not all(isinstance(name, str) for name in names):
            raise ValueError(
                f"models must be names or a dict; got {names!r}. "
                'Name each estimator, in a dict such as {"mine": model}.'
            )
        models = dict(zip(names, names, strict=True))
    candidates = {}
    for name in validate_list("models", models):
        if isinstance(model := models[name], str):
            kind = validate_choice("Each name in models", model, MODEL_KINDS)
            model = create_estimator(kind, is_classification, row_count)
            candidates[name] = Candidate(model, _describe_kind(kind, model))
        else:
            candidates[name] = Candidate(model, " ".join(repr(model).split()))
        if is_classifier(model) != is_classification:
            raise ValueError(
                f"y is read as {'labels' if is_classification else 'numbers'}, which {name!r} cannot predict."
            )
    return candidates


def _describe_kind(kind: str, model: Any) -> str:
    match kind:
        case "classic":
            return (
                f"the textbook ELM, with {model.n_hidden} sigmoid nodes, uniform weights and a pseudo-inverse"
            )
        case "bp":
            return (
                f"back-propagation by scikit-learn, with {BP_NODE_COUNT} tanh nodes "
                f"and up to {BP_STEP_COUNT:,} L-BFGS steps"
            )
        case "linear":
            return "logistic regression" if is_classifier(model) else "ridge regression"
        case "mean":
            return "always the commonest class" if is_classifier(model) else "always the training rows' mean"
    return f"elmx's {type(model).__name__} at its defaults"
