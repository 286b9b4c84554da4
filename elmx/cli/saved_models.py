"""Load and describe saved models."""

from pathlib import Path
from typing import Any

import elmx


def load_table_model(path: Path) -> "elmx.TableModel":
    """Load a TableModel. A bare estimator is wrapped in one that only matches columns by name."""
    model = elmx.load(path)
    return model if isinstance(model, elmx.TableModel) else elmx.TableModel.from_estimator(model)


def describe_model(model: Any) -> dict[str, Any]:
    """Return a JSON-compatible summary of a TableModel or a bare estimator."""
    estimator = model.estimator_ if isinstance(model, elmx.TableModel) else model
    summary = {
        "estimator": type(estimator).__name__,
        "nodes": sum(network.layer.node_count for network in estimator.networks_),
        "layer_kind": estimator.layer_kind_,
        "backend": estimator.backend_,
        "features": estimator.n_features_in_,
    }
    if estimator is model:
        return summary
    rules = model.rules_
    return summary | {
        "features": len(rules.feature_names),
        "inputs": rules.input_names,
        "targets": list(rules.targets),
        "classes": None if rules.classes is None else list(rules.classes),
        "left_out": dict(rules.left_out),
    }
