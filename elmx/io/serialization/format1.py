"""Migrate format 1, a tagged dump of the classes of elmx 0.1, to a document of format 2.

Only plain values pass through here, so no change to the current classes can break it.
"""

from typing import Any

import numpy as np

type Document = dict[str, Any]


def decode_format1(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Return the file's JSON as Python values, in which a record is a dict of its fields."""
    match value:
        case list():
            return [decode_format1(item, arrays) for item in value]
        case {"float": text}:
            return float(text)
        case {"array": name}:
            return arrays[name]
        case {"objects": items}:
            return np.array(decode_format1(items, arrays), dtype=object)
        case {"dict": pairs}:
            return dict(decode_format1(pairs, arrays))
        case {"tuple": items}:
            return tuple(decode_format1(items, arrays))
        case {"range": bounds}:
            return range(*bounds)
        case {"record": _, "fields": fields}:
            return {name: decode_format1(field, arrays) for name, field in fields.items()}
        case dict():
            raise ValueError(f"unknown entry {list(value)}")
    return value


def migrate_format1(content: Document) -> Document:
    if content["class"] == "TableModel":
        return {
            "kind": "TableModel",
            "estimator": migrate_format1(content["estimator"]),
            "rules": content["rules"],
        }
    fitted = content["fitted"]
    return {
        "kind": content["class"],
        "parameters": _migrate_parameters(content["parameters"]),
        "columns": _migrate_columns(fitted),
        "classes": fitted.get("classes_"),
        "backend": fitted["backend_"],
        "layer_kind": "random" if _has_random_layer(content) else None,
        **(
            _migrate_online_state(fitted)
            if "_stream" in fitted
            else {"predictor": _migrate_predictor(fitted["_networks"], fitted.get("_errors"))}
        ),
        **_migrate_details(content["class"], fitted),
    }


def _has_random_layer(content: Document) -> bool:
    """Its init="auto" drew the nodes at random, where later formats learn them."""
    return content["class"].startswith("ELM") and isinstance(content["parameters"].get("init", ""), str)


def _migrate_parameters(parameters: Document) -> Document:
    def migrate_value(value: Any) -> Any:
        match value:
            case {"estimator": {"class": kind, "parameters": nested_parameters}}:
                return {"estimator": kind, "parameters": _migrate_parameters(nested_parameters)}
            case {"splitter": str(), "settings": _} | {"unavailable": str()}:
                return value
            case dict():
                return {"mapping": [list(pair) for pair in value.items()]}
        return value

    uses_bootstrap = isinstance(weighting := parameters.get("weighting"), str) and weighting == "bootstrap"
    # Format 2 rejects these.
    unused = {"backend"} if uses_bootstrap else {"backend", "n_bootstrap", "statistic"}
    return {name: migrate_value(value) for name, value in parameters.items() if name not in unused}


def _migrate_columns(fitted: Document) -> Document:
    """Describe the inputs as numeric with no imputation, which is all that format 1 supported."""
    return {
        "inputs": fitted["_columns"],
        "named": "feature_names_in_" in fitted,
        "targets": fitted["target_names_"],
        "single": fitted.get("_single_output", True),
        "encoder": {"rules": [{"kind": "number", "fill": None}] * fitted["n_features_in_"], "flagged": []},
    }


def _migrate_details(kind: str, fitted: Document) -> Document:
    if kind == "ELMRegressorCV":
        best, search_results = (
            fitted["best_params_"],
            {"errors": fitted["cv_errors_"], "scores": fitted["cv_scores_"]},
        )
        return {
            "search": search_results
            | {"activation": best["activation"], "width": best["n_hidden"], "alpha": best["alpha"]}
        }
    if kind == "KernelELMRegressor":
        return {
            "kernel": {key: fitted[f"{key}_"] for key in ("centres", "alpha", "gamma", "feature_weights")}
        }
    if kind.startswith("AutoELM"):
        return {"blend": {"feature_weights": fitted["feature_weights_"]}}
    return {"layer_settings": fitted["_layer_settings"]} if "_layer_settings" in fitted else {}


def _migrate_layer(layer: Document) -> Document:
    """Split `projection`, which in format 1 was either a vector of factors or a matrix."""
    old_scaler = layer["scaler"]
    projection_by_ndim = {np.ndim(old_scaler["projection"]): old_scaler["projection"]}
    scaler = {
        "offset": old_scaler["offset"],
        "scale": old_scaler["scale"],
        "asinh": old_scaler["warp"],
        "steps": None,
    }
    return layer | {
        "scaler": scaler | {"stretch": projection_by_ndim.get(1), "mixing": projection_by_ndim.get(2)}
    }


def _migrate_predictor(networks: list[Document], errors: np.ndarray | None) -> Document:
    """Build a predictor as in format 1: no extrapolation guard, and intervals of constant width."""
    constant_width = dict.fromkeys(("band_centres", "band_ratios", "scale")) | {
        "target_variance": 0.0,
        "added_variance": 0.0,
    }
    return {
        "networks": [network | {"layer": _migrate_layer(network["layer"])} for network in networks],
        "intervals": None if errors is None else {"sizes": errors} | constant_width,
        **dict.fromkeys(("transform", "guard", "link")),
    }


def _migrate_online_state(fitted: Document) -> Document:
    state = fitted["_stream"]
    sampled_layer, fit, reservoir = state["draw"], state["fit"], state["reservoir"]
    layer_spec = {
        "layer": _migrate_layer(sampled_layer["layer"]),
        "origin": sampled_layer["origin"],
        "input_range": sampled_layer["reach"],
        "gains": None,
        "radial": sampled_layer["details"] or None,
    }
    statistics = _migrate_statistics(fit["summary"], len(sampled_layer["layer"]["weights"]))
    calibration_errors = fitted.get("_errors")
    stream = {
        "seed": fitted.get("_seed", 0),
        "predictor": _migrate_predictor(
            [fit["network"]], fit["errors"] if calibration_errors is None else calibration_errors
        ),
        "fit": {"plan": layer_spec, "summary": statistics}
        | {key: fit[key] for key in ("alpha", "solver", "precision")},
        "reservoir": reservoir
        or {"rows": None, "priorities": np.empty(0), "threshold": 0.0, "overflowed": False},
        "adapts": reservoir is not None,
        "rows_seen": state["rows_seen"],
    }
    return {"stream": stream}


def _migrate_statistics(statistics: Document | None, node_count: int) -> Document | None:
    """Split the single matrix of format 1: the Gram matrix of [H Y], or its QR factor."""
    if statistics is None:
        return None
    matrix, is_qr_factor = statistics["matrix"], statistics["is_root"]
    node_rows = matrix if is_qr_factor else matrix[:node_count]
    return {
        "weight": statistics["weight"],
        "squared_weight": statistics["squared_weight"],
        "node_mean": statistics["mean"][:node_count],
        "target_mean": statistics["mean"][node_count:],
        "nodes": node_rows[:, :node_count].copy(),
        "cross": node_rows[:, node_count:].copy(),
        "totals": (matrix[:, node_count:] ** 2).sum(axis=0)
        if is_qr_factor
        else matrix.diagonal()[node_count:].copy(),
        "is_root": is_qr_factor,
    }
