"""Migrate a document of format 2 to format 3.

Format 3 added local layers and the projection of features, and has other formulas for rows outside the
training range. A migrated model names the earlier ones, in `uncertainty/format2.py`.
"""

from typing import Any

import numpy as np

type Document = dict[str, Any]

_DISAGREEMENT_TERM = 2


def migrate_format2(document: Document) -> Document:
    if document["kind"] == "TableModel":
        return document | {"estimator": migrate_format2(document["estimator"])}
    document = document | {"columns": document["columns"] | {"projection": None}}
    if "stream" in document:
        return document | {"stream": _migrate_predictor(document["stream"])}
    return _migrate_predictor(document)


def _migrate_predictor(parent: Document) -> Document:
    predictor = parent["predictor"]
    guard, intervals, step, novelty = predictor["guard"], predictor["intervals"], None, None
    if guard is not None:
        view, (lower, upper) = guard["view"], guard["boxes"]["inputs"]
        step = {
            "offset": view["offset"],
            "scale": view["scale"],
            "factors": view["stretch"] * (upper > lower),
        }
        continuation = {
            "kind": "format2",
            "step": step,
            "slopes": guard["plain"]["links"],
            "shrinkage": guard["retreat"],
            "target_mean": guard["mean"],
        }
        layer = {
            "view": view,
            "probes": guard["probes"],
            "memory": guard["memory"] | {"target_mean": guard["mean"]},
        }
        novelty = {
            "layer": layer,
            "feature_bounds": guard["boxes"]["inputs"],
            "scaled_bounds": guard["boxes"]["usual_inputs"],
            "max_leverage": guard["usual_leverage"],
        }
        guard = guard | {
            "layer": layer,
            "penalties": guard["memory"]["penalties"],
            "continuation": continuation,
        }
    if intervals is not None:
        intervals = intervals | {
            "scale": intervals["scale"] and _migrate_error_scale(intervals["scale"], guard),
            "variance": {"kind": "format2", "target_variance": intervals["target_variance"], "step": step},
        }
    return parent | {
        "predictor": predictor
        | {"guard": guard, "intervals": intervals, "local_network": None, "novelty": novelty}
    }


def _migrate_error_scale(scale: Document, guard: Document) -> Document:
    return {
        "kind": "format2",
        "base": scale
        | {"view": guard["view"], "weights": np.delete(scale["weights"], _DISAGREEMENT_TERM, axis=0)},
        "disagreement_floor": scale["gap_floor"],
        "coefficient": scale["weights"][_DISAGREEMENT_TERM],
        "novelty_leverage": guard["usual_leverage"],
    }
