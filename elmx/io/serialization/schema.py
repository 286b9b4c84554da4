"""The schema of the model file: the file's key for each field of a fitted model, in one place.

Each record maps a key in the file to a field by name. Renaming a field changes only the right-hand side here,
and reordering fields changes nothing. A field that is not listed is not saved.
"""

from typing import Any

from elmx.core.hidden_layer import HiddenLayer
from elmx.core.leverage import LeverageSketch
from elmx.core.local_network import LocalFeatureMap, LocalLayers, LocalNetwork
from elmx.core.network import Network
from elmx.core.scaler import Scaler, Thresholds
from elmx.core.sufficient_statistics import SufficientStatistics
from elmx.core.target_transform import PowerTransform
from elmx.data.batch import Batch
from elmx.data.reservoir import Reservoir
from elmx.predictor import Predictor
from elmx.preprocessing.projection import FeatureProjection
from elmx.stacking.trainer import StackingDetails
from elmx.training.cross_validation import SearchResult
from elmx.training.kernel import KernelDetails
from elmx.training.online import OnlineState
from elmx.training.single_layer import FittedLayer, HiddenLayerSpec, RBFParameters
from elmx.uncertainty import format2
from elmx.uncertainty.conformal import ConformalCalibration
from elmx.uncertainty.error_scale import ErrorScaleModel
from elmx.uncertainty.extrapolation import ClipBounds, ExtrapolationGuard, GuardThresholds, MedianReversion
from elmx.uncertainty.fallback_layer import (
    FallbackFeatureMap,
    FallbackLayer,
    FallbackStatistics,
    LinearReadout,
)
from elmx.uncertainty.input_variance import InputVariance
from elmx.uncertainty.linear_boundary import LinearBoundary
from elmx.uncertainty.linear_effects import LinearEffects
from elmx.uncertainty.novelty import NoveltyDetector
from elmx.uncertainty.probability_calibration import ProbabilityCalibrator


class Record:
    """A JSON object for a named tuple. It may also be null, or a list of such objects.

    Each keyword is a key in the file. Its value is the field's name, paired with a record if it is nested.
    A file may omit a key whose field has a default.
    """

    def __init__(self, cls: type, /, **fields_by_key: "str | tuple[str, Record]") -> None:
        self.cls = cls
        self._entries = [
            (key, field, None) if isinstance(field, str) else (key, *field)
            for key, field in fields_by_key.items()
        ]

    def serialize(self, value: Any) -> Any:
        if value is None or isinstance(value, list):
            return value and [self.serialize(item) for item in value]
        return {
            key: record.serialize(getattr(value, field)) if record else getattr(value, field)
            for key, field, record in self._entries
        }

    def deserialize(self, document: Any) -> Any:
        if document is None or isinstance(document, list):
            return document and [self.deserialize(item) for item in document]
        fields = {
            field: record.deserialize(document[key]) if record else document[key]
            for key, field, record in self._entries
            if key in document or field not in getattr(self.cls, "_field_defaults", ())
        }
        return self.cls(**fields)


class Variants(Record):
    """One of several records, which the object's key "kind" names."""

    def __init__(self, **records_by_kind: Record) -> None:
        self.records_by_kind = records_by_kind

    def serialize(self, value: Any) -> Any:
        if value is None:
            return None
        [(kind, record)] = (item for item in self.records_by_kind.items() if item[1].cls is type(value))
        return {"kind": kind} | record.serialize(value)

    def deserialize(self, document: Any) -> Any:
        return document and self.records_by_kind[document["kind"]].deserialize(document)


SCALER = Record(
    Scaler,
    offset="offset",
    scale="scale",
    asinh="uses_asinh",
    stretch="factors",
    mixing="projection",
    steps=("thresholds", Record(Thresholds, inputs="feature_indices", cuts="values")),
)
LAYER = Record(
    HiddenLayer, scaler=("scaler", SCALER), weights="weights", activation="activation", features="feature_map"
)
NETWORK = Record(Network, layer=("layer", LAYER), output_weights="output_weights", intercept="intercept")
LOCAL_NETWORK = Record(
    LocalNetwork,
    feature_map=("feature_map", Record(LocalFeatureMap, indices="indices", scaler=("scaler", SCALER))),
    layers=(
        "layers",
        Record(
            LocalLayers,
            feature_indices="feature_indices",
            split_directions="split_directions",
            thresholds="thresholds",
            centers="centers",
            scales="scales",
            input_weights="input_weights",
            biases="biases",
            output_weights="output_weights",
        ),
    ),
    output_scale="output_scale",
    output_variance="output_variance",
)
TRANSFORM = Record(
    PowerTransform,
    power="power",
    unit="unit",
    shift="shift",
    applies="is_applied",
    correction="bias_correction",
)

FEATURE_MAP = Record(
    FallbackFeatureMap, offset="offset", scale="scale", stretch="factors", weights="weights", biases="biases"
)
READOUT = Record(LinearReadout, links="feature_weights", nodes="node_weights", intercept="intercept")
THRESHOLDS = Record(
    GuardThresholds, leverage="fallback_leverage", model_leverage="model_leverage", gap="disagreement"
)
BOUNDS = Record(
    ClipBounds,
    inputs="features",
    targets="targets",
    floor="target_floor",
)
FALLBACK_STATISTICS = Record(
    FallbackStatistics,
    rows="row_count",
    feature_mean="design_mean",
    gram="gram_matrix",
    cross="cross_product",
    target_mean="target_mean",
)
FALLBACK_LAYER = Record(
    FallbackLayer,
    view=("feature_map", FEATURE_MAP),
    probes=("leverage_sketch", READOUT),
    memory=("statistics", FALLBACK_STATISTICS),
)
NOVELTY = Record(
    NoveltyDetector,
    layer=("layer", FALLBACK_LAYER),
    feature_bounds="feature_bounds",
    scaled_bounds="scaled_bounds",
    max_leverage="max_leverage",
)
ASINH_STEP = Record(format2.AsinhStep, offset="offset", scale="scale", factors="factors")
CONTINUATION = Variants(
    linear_effects=Record(
        LinearEffects,
        spans="spans",
        lower_slopes="lower_slopes",
        upper_slopes="upper_slopes",
        far_slopes="far_slopes",
    ),
    linear_boundary=Record(
        LinearBoundary,
        center="center",
        coefficients="coefficients",
        intercept="intercept",
        weight="weight",
        outputs_logits="outputs_logits",
    ),
    format2=Record(
        format2.ShrunkContinuation,
        step=("step", ASINH_STEP),
        slopes="slopes",
        shrinkage="shrinkage",
        target_mean="target_mean",
    ),
)
GUARD = Record(
    ExtrapolationGuard,
    layer=("layer", FALLBACK_LAYER),
    plain=("fallback_model", READOUT),
    penalties="fallback_alpha",
    share="blend_weight",
    continuation=("continuation", CONTINUATION),
    reversion=("reversion", Record(MedianReversion, medians="medians", rates="rates")),
    limits=("thresholds", THRESHOLDS),
    boxes=("bounds", BOUNDS),
    model_probes=(
        "model_leverage_sketches",
        Record(LeverageSketch, weights="weights", intercept="intercept"),
    ),
)
ERROR_SCALE = Record(
    ErrorScaleModel,
    view=("feature_map", FEATURE_MAP),
    by_view=("readout", READOUT),
    knots="knots",
    weights="coefficients",
    level="intercept",
    log_range="log_bounds",
)
SCALE_MODEL = Variants(
    ridge=ERROR_SCALE,
    format2=Record(
        format2.DisagreementScale,
        base=("base", ERROR_SCALE),
        disagreement_floor="disagreement_floor",
        coefficient="coefficient",
        novelty_leverage="novelty_leverage",
    ),
)
VARIANCE_MODEL = Variants(
    inputs=Record(
        InputVariance,
        medians="medians",
        scales="scales",
        effects="effects",
        growth="growth",
        target_mean="target_mean",
        target_variance="target_variance",
        nonlinear_fraction="nonlinear_fraction",
    ),
    format2=Record(
        format2.TargetVarianceFraction, target_variance="target_variance", step=("step", ASINH_STEP)
    ),
)
INTERVALS = Record(
    ConformalCalibration,
    sizes="absolute_scores",
    band_centres="bin_centers",
    band_ratios="bin_scores",
    scale=("scale_model", SCALE_MODEL),
    variance=("variance_model", VARIANCE_MODEL),
    added_variance="pruning_variance",
)
PREDICTOR = Record(
    Predictor,
    networks=("networks", NETWORK),
    transform=("transform", TRANSFORM),
    guard=("guard", GUARD),
    intervals=("intervals", INTERVALS),
    link=("calibrator", Record(ProbabilityCalibrator, slope="slope", bend="log_slope")),
    local_network=("local_network", LOCAL_NETWORK),
    novelty=("novelty_detector", NOVELTY),
)

STATISTICS = Record(
    SufficientStatistics,
    weight="total_weight",
    squared_weight="total_squared_weight",
    node_mean="node_mean",
    target_mean="target_mean",
    nodes="gram_matrix",
    cross="cross_product",
    totals="target_sum_of_squares",
    is_root="is_qr_factor",
)
RBF_PARAMETERS = Record(
    RBFParameters,
    feature_weights="feature_weights",
    feature_weights_std="feature_weights_std",
    centres="centers",
    widths="bandwidths",
)
LAYER_SPEC = Record(
    HiddenLayerSpec,
    layer=("layer", LAYER),
    origin="fixed_intercept",
    input_range="feature_range",
    gains="prior_scales",
    radial=("rbf_parameters", RBF_PARAMETERS),
)
FITTED_LAYER = Record(
    FittedLayer,
    plan=("spec", LAYER_SPEC),
    summary=("statistics", STATISTICS),
    alpha="alpha",
    solver="solver",
    precision="precision",
)
RESERVOIR = Record(
    Reservoir,
    rows=("batch", Record(Batch, X="X", Y="Y", weights="weights")),
    priorities="priorities",
    threshold="threshold",
    overflowed="has_overflowed",
)
ONLINE_STATE = Record(
    OnlineState,
    seed="seed",
    predictor=("predictor", PREDICTOR),
    fit=("fitted_layer", FITTED_LAYER),
    reservoir=("reservoir", RESERVOIR),
    adapts="can_reinitialize",
    rows_seen="seen_row_count",
)

PROJECTION = Record(
    FeatureProjection, selected="selected", weights="weights", feature_scales="feature_scales"
)

DETAILS = {
    "search": Record(
        SearchResult,
        errors="errors",
        scores="scores",
        activation="activation",
        width="node_count",
        alpha="alpha",
        training_errors="training_errors",
        target_variances="target_variances",
    ),
    "kernel": Record(
        KernelDetails, centres="centers", alpha="alpha", gamma="gamma", feature_weights="feature_weights"
    ),
    "blend": Record(StackingDetails, feature_weights="feature_weights"),
}


def serialize_model(model: Predictor | OnlineState, details: Any) -> dict[str, Any]:
    """Return the keys of an estimator's document that hold what it learned."""
    if isinstance(model, OnlineState):
        document = {"stream": ONLINE_STATE.serialize(model.drop_rows())}
    else:
        document = {"predictor": PREDICTOR.serialize(model)}
    if isinstance(details, dict):
        return document | {"layer_settings": details}
    return document | {
        key: record.serialize(details) for key, record in DETAILS.items() if type(details) is record.cls
    }


def deserialize_model(document: dict[str, Any]) -> tuple[Predictor | OnlineState, Any]:
    if "stream" in document:
        model = ONLINE_STATE.deserialize(document["stream"])
    else:
        model = PREDICTOR.deserialize(document["predictor"])
    details = (record.deserialize(document[key]) for key, record in DETAILS.items() if key in document)
    return model, next(details, document.get("layer_settings"))
