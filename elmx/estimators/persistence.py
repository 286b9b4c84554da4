"""The one value that holds all that an estimator has learned, and the estimator as a model-file document.

Parameters are stored as data. Code, such as a user's own splitter, leaves only its name.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from elmx.backends import to_host
from elmx.estimators.columns import ColumnInfo
from elmx.io.serialization import schema
from elmx.predictor import Predictor
from elmx.training.online import OnlineState
from elmx.uncertainty.format2 import ShrunkContinuation


class FittedModel[Details](NamedTuple):
    """It is replaced whole, and only once nothing more can fail."""

    columns: ColumnInfo
    classes: np.ndarray | None
    backend_name: str
    """Of the backend that ran the fit."""
    model: Predictor | OnlineState
    """A model of one layer is an `OnlineState`, which can take more rows."""
    details: Details
    """What only this kind of estimator has."""
    layer_kind: str

    @property
    def predictor(self) -> Predictor:
        predictor = self.model.predictor if isinstance(self.model, OnlineState) else self.model
        assert predictor is not None
        return predictor

    @property
    def online_state(self) -> OnlineState:
        assert isinstance(self.model, OnlineState)
        return self.model

    def get_prediction_columns(self) -> ColumnInfo:
        """Return the columns to predict with. Only a guard that continues lines gets dates past the range."""
        columns, guard = self.columns, self.predictor.guard
        if guard is not None and not isinstance(guard.continuation, ShrunkContinuation):
            return replace(columns, encoder=columns.encoder.disable_trend_clipping())
        return columns

    def replace_predictor(self, predictor: Predictor) -> "FittedModel[Details]":
        model = self.model._replace(predictor=predictor) if isinstance(self.model, OnlineState) else predictor
        return self._replace(model=model)


def serialize_estimator(estimator: Any, fitted: FittedModel[Any]) -> dict[str, Any]:
    return {
        "kind": _get_elmx_class(estimator).__name__,
        "parameters": _serialize_parameters(estimator),
        "columns": fitted.columns.to_json(),
        "classes": fitted.classes,
        "backend": fitted.backend_name,
        "layer_kind": fitted.layer_kind,
        **schema.serialize_model(fitted.model, fitted.details),
    }


def deserialize_estimator(document: dict[str, Any], find_class: Callable[[str], Any]) -> Any:
    estimator = _create_estimator(document["kind"], document["parameters"], find_class)
    columns = ColumnInfo.from_json(document["columns"])
    model, details = schema.deserialize_model(document)
    layer_kind = document.get("layer_kind") or estimator._describe_layer()
    estimator._fitted = FittedModel(
        columns, document["classes"], document["backend"], model, details, layer_kind
    )
    return estimator


@dataclass(frozen=True)
class UnavailableParameter:
    """Replaces a parameter that a file could not hold. The model predicts, but a new fit refuses it."""

    class_name: str

    def __repr__(self) -> str:
        return f"<a {self.class_name} that the saved file could not restore: set this parameter again>"


def _get_elmx_class(value: Any) -> Any:
    """Return the elmx class that a value is an instance of, or None."""
    return next((base for base in type(value).__mro__ if base.__module__.startswith("elmx.")), None)


def _serialize_parameters(estimator: Any) -> dict[str, Any]:
    """A saved model has no backend."""
    names = _get_elmx_class(estimator)._get_param_names()
    return {name: _serialize_value(getattr(estimator, name)) for name in names if name != "backend"}


def _serialize_value(value: Any) -> Any:
    if value is None or isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    if hasattr(elmx_class := _get_elmx_class(value), "get_params"):
        return {"estimator": elmx_class.__name__, "parameters": _serialize_parameters(value)}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_serialize_value, value))
    if isinstance(value, dict):
        return {"mapping": [list(pair) for pair in value.items()]}
    if isinstance(value, str | int | float | range | np.generic):
        return value
    if hasattr(value, "shape"):
        return to_host(value)
    class_name = type(value).__name__
    if _find_splitter_class(class_name) is type(value):
        settings = vars(value) | getattr(value, "cvargs", {})
        names = inspect.signature(type(value)).parameters
        if settings.keys() >= names.keys():
            return {
                "splitter": class_name,
                "settings": {name: _serialize_value(settings[name]) for name in names},
            }
    return {"unavailable": value.class_name if isinstance(value, UnavailableParameter) else class_name}


def _create_estimator(class_name: str, parameters: dict[str, Any], find_class: Callable[[str], Any]) -> Any:
    def deserialize_value(value: Any) -> Any:
        match value:
            case {"estimator": str(inner_name), "parameters": inner_parameters}:
                return _create_estimator(inner_name, inner_parameters, find_class)
            case {"mapping": pairs}:
                return dict(pairs)
            case {"splitter": str(splitter_name), "settings": settings}:
                return _create_splitter(splitter_name, settings)
            case {"unavailable": str(missing_name)}:
                return UnavailableParameter(missing_name)
        return value

    return find_class(class_name)(**{name: deserialize_value(value) for name, value in parameters.items()})


def _find_splitter_class(class_name: str) -> Any:
    from sklearn import model_selection

    return getattr(model_selection, class_name, None)


def _create_splitter(class_name: str, settings: dict[str, Any]) -> Any:
    """Another scikit-learn may lack the splitter or one of its settings, and the model must still open."""
    splitter_class = _find_splitter_class(class_name)
    try:
        return (
            splitter_class(**settings)
            if hasattr(splitter_class, "get_n_splits")
            else UnavailableParameter(class_name)
        )
    except (TypeError, ValueError):
        return UnavailableParameter(class_name)
