"""Open a saved model of any format version."""

import pkgutil
from typing import Any

from elmx.backends import get_host_backend
from elmx.estimators.persistence import deserialize_estimator
from elmx.inference import PredictorRunner
from elmx.io.atomic_write import FilePath
from elmx.io.serialization.archive import create_damage_error, read_archive
from elmx.io.serialization.format1 import migrate_format1
from elmx.io.serialization.format2 import migrate_format2

_MIGRATIONS = migrate_format1, migrate_format2
"""From each format to the next."""

_MODULES_BY_CLASS = {
    "ELMRegressor": "estimators.elm",
    "ELMClassifier": "estimators.elm",
    "FWKELMRegressor": "estimators.fwkelm",
    "FWKELMClassifier": "estimators.fwkelm",
    "AutoELMRegressor": "estimators.auto",
    "AutoELMClassifier": "estimators.auto",
    "KernelELMRegressor": "estimators.kernel",
    "KernelELMClassifier": "estimators.kernel",
    "ELMRegressorCV": "estimators.cv",
    "ELMEnsembleRegressor": "estimators.ensemble",
    "BaselineRegressor": "estimators.baseline",
    "BaselineClassifier": "estimators.baseline",
    "TableModel": "table_model.model",
}
"""The classes that a file may name. Each is imported only when needed, as some import slow libraries."""


def load(path: FilePath) -> Any:
    """Open a model that `save` wrote, on any machine and backend. Nothing in the file is executed.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    estimator or TableModel
        Fitted, and of the class that was saved.

    Raises
    ------
    ModelFileError
        If the file is not a model, is damaged, or comes from a newer elmx.

    Examples
    --------
    >>> import tempfile
    >>> import elmx
    >>> X, Y = elmx.datasets.building_energy()
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     elmx.ELMRegressor(random_state=0).fit(X, Y).save(f"{directory}/model.elmx")
    ...     elmx.load(f"{directory}/model.elmx")
    ELMRegressor(random_state=0)
    """
    version, document = read_archive(path)
    try:
        for migrate in _MIGRATIONS[version - 1 :]:
            document = migrate(document)
        return _deserialize(document)
    except Exception as error:  # content of the wrong form can fail in any way
        raise create_damage_error(path, error) from error


def _find_class(class_name: str) -> Any:
    if class_name not in _MODULES_BY_CLASS:
        raise ValueError(f"{class_name} is not a model")
    return pkgutil.resolve_name(f"elmx.{_MODULES_BY_CLASS[class_name]}:{class_name}")


def _deserialize(document: dict[str, Any]) -> Any:
    if document["kind"] == "TableModel":
        return _find_class("TableModel").from_parts(_deserialize(document["estimator"]), document["rules"])
    estimator = deserialize_estimator(document, _find_class)

    # A file whose arrays do not fit together should fail here, and not at the first prediction.
    fitted, host = estimator._fitted, get_host_backend()
    example = fitted.predictor.networks[0].layer.scaler.offset.reshape(1, fitted.columns.feature_count)
    with host.scope():
        if not host.is_finite(PredictorRunner(fitted.predictor).predict(host, example)):
            raise ValueError("its weights are not finite")
    return estimator
