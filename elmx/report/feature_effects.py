"""Report sections on importances, response curves and feature weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from elmx import plots
from elmx.analysis.correlations import find_correlated_inputs
from elmx.analysis.response_curves import ResponseCurve, response_curves
from elmx.report.page import (
    SPLIT_DESCRIPTIONS,
    Block,
    BulletList,
    Caption,
    Section,
    format_names,
    format_number,
)
from elmx.report.report_data import ReportData


@dataclass(frozen=True)
class FeatureEffectsConfig:
    max_outputs: int = 4
    max_curves: int = 6
    max_named_inputs: int = 3
    min_trend_correlation: float = 0.8
    """A curve is described as rising or falling if its effects have this correlation with the input."""
    min_collinearity: float = 0.9
    """The rank correlation from which two inputs are reported as collinear."""


FEATURE_EFFECTS_CONFIG = FeatureEffectsConfig()


def build_effect_sections(data: ReportData) -> Iterator[Section]:
    if (table := data.importances) is None or table["importance"].isna().all():
        return
    outputs = table.dropna().index.unique("output")
    top_importances = {
        output: table.xs(output).head(FEATURE_EFFECTS_CONFIG.max_curves)
        for output in outputs[: FEATURE_EFFECTS_CONFIG.max_outputs]
    }
    inputs = list(dict.fromkeys(name for top in top_importances.values() for name in top.index))
    adapter = data.adapter
    responses = response_curves(adapter.model, adapter.to_model_input(data.training.X), inputs)
    for response in responses.values():  # a model that was fitted to arrays does not know the outputs' names
        response.effects.columns = data.held_out.actual.columns

    sentences = [
        _describe_importances(data, output, top, responses) for output, top in top_importances.items()
    ]
    caption = (
        f"How far the score on {SPLIT_DESCRIPTIONS[data.split]} falls when one input is shuffled "
        "among them, with 95% intervals. A pale bar could be chance. "
        "What the model relies on need not be a cause. Rises and falls are with the other inputs held fixed."
    )
    if adapter.classes is not None:
        caption += " The score is the R² of the classes' probabilities."
    if (permuted_count := len(table.index.unique("input"))) < data.training.X.shape[1]:
        caption += f" Only the {permuted_count} inputs most correlated with the outputs were shuffled."
    blocks: list[Block] = [BulletList([*sentences, *_describe_collinear_inputs(data.training.X[inputs])])]
    yield Section("What drives the predictions", [*blocks, plots.importances(table), Caption(caption)])
    yield _build_curves_section(data, top_importances, responses)


def _describe_importances(
    data: ReportData, output: Any, top: pd.DataFrame, responses: dict[Any, ResponseCurve]
) -> str:
    score = data.held_out.scores.loc[output, data.metric_name]
    if score <= data.baselines["mean"].loc[output, data.metric_name]:
        return f"The model predicts “{output}” no better than a constant, so its importances say little."
    significant = top.index[top["importance"] > top["error"]][: FEATURE_EFFECTS_CONFIG.max_named_inputs]
    if significant.empty:
        return f"“{output}” leans most on “{top.index[0]}”, but these rows are too few to rule out chance."
    has_curves = data.adapter.classes is None
    first, *rest = (
        f"“{name}”"
        + (f" ({_describe_curve(responses[name], output)})" if has_curves and name in responses else "")
        for name in significant
    )
    return f"“{output}” depends most on {first}" + (f", then on {' and '.join(rest)}." if rest else ".")


def _describe_curve(response: ResponseCurve, output: Any) -> str:
    """Return a phrase for the shape of the curve within the range of the data."""
    curve = response.effects[output][response.row_counts > 0]
    if curve.index.dtype.kind != "f":
        return f"highest for “{curve.idxmax()}”"
    if curve.nunique() < 2:
        return "little effect alone"
    trend = np.corrcoef(curve.index, curve)[0, 1]
    if abs(trend) >= FEATURE_EFFECTS_CONFIG.min_trend_correlation:
        return "rising with it" if trend > 0 else "falling as it rises"
    return f"highest near {format_number(curve.idxmax())}"


def _describe_collinear_inputs(X: pd.DataFrame) -> Iterator[str]:
    """Yield a sentence for each set of collinear inputs."""
    reported: set[Any] = set()
    for name, others in find_correlated_inputs(X, list(X), FEATURE_EFFECTS_CONFIG.min_collinearity).items():
        if others and name not in reported:
            reported.update(others)
            yield f"These move together, so their shares are uncertain: {format_names([name, *others])}."


def _build_curves_section(
    data: ReportData, top_importances: dict[Any, pd.DataFrame], responses: dict[Any, ResponseCurve]
) -> Section:
    inputs = {output: list(top.index) for output, top in top_importances.items()}
    if data.adapter.classes is not None:
        # With two classes, one curve is the negative of the other.
        classes = data.training.actual.sum().sort_values(ascending=False, kind="stable").index
        (names,) = inputs.values()
        inputs = dict.fromkeys(
            classes[1:] if len(classes) == 2 else classes[: FEATURE_EFFECTS_CONFIG.max_outputs], names
        )
    figures = [
        plots.response_curves(selected, output)
        for output, names in inputs.items()
        if (selected := {name: responses[name] for name in names if name in responses})
    ]
    caption = (
        "The change from the average prediction as one input moves and the others stay put. The marks along "
        "the foot show where the training rows lie. A dashed line has no data behind it, and is a guess."
    )
    if data.training.actual.shape[1] > FEATURE_EFFECTS_CONFIG.max_outputs:
        caption += (
            f" Curves are drawn for {FEATURE_EFFECTS_CONFIG.max_outputs} of the outputs; "
            "elmx.response_curves gives them all."
        )
    return Section("How the predictions respond", [Caption(caption), *figures] if figures else [])


def build_feature_weights_section(data: ReportData) -> Section:
    heading, model = "FWKELM's feature weights", data.adapter.model
    # A kernel model may have none.
    if not hasattr(model, "weighting") or (model.feature_weights_ % 1 == 0).all():
        return Section(heading, [])
    if not isinstance(model.weighting, str | None):
        source = "They were given."
    elif model.weighting != "bootstrap":
        source = "They were learned from the training rows."
    else:
        source = (
            "They come from how widely each input is spread, and never see the outputs, so pure noise can "
            "rank first. Whiskers are one standard deviation across bootstrap samples."
        )
    caption = f"These set the distance between rows, and are not the inputs' importance. {source}"
    return Section(heading, [Caption(caption), plots.feature_weights(model)])
