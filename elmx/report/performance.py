"""Report sections on predictive performance."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_fscore_support

from elmx import plots
from elmx.metrics import METRICS
from elmx.report.page import (
    SPLIT_DESCRIPTIONS,
    Block,
    Caption,
    CollapsibleTable,
    Section,
    format_number,
    format_score_table,
)
from elmx.report.report_data import COVERAGE, ReportData
from elmx.report.timeline import describe_held_out_rows

_METRIC_EXPLANATIONS = {
    "r2": "R² is 1 for perfect predictions.",
    "rmse": "RMSE is a typical error, in each output's own units.",
    "mae": "MAE is the mean absolute error.",
    "nse": "NSE, the Nash–Sutcliffe efficiency, is 1 for perfect predictions and 0 for the observed mean.",
    "kge": "KGE, the Kling–Gupta efficiency, is 1 for perfect predictions and −0.41 for the observed mean.",
    "bias": "Bias is the mean of predicted − observed, in each output's own units.",
    "balanced_accuracy": "Balanced accuracy counts every class equally.",
    "log_loss": "Lower log loss means better probabilities.",
}


def build_scores_section(data: ReportData) -> Section:
    held_out, structured_scores = data.held_out.scores, data.structured_scores
    metric = METRICS[metric_name := data.requested_metrics[0]]
    reference_scores = (
        {}
        if structured_scores is None
        else {f"on {SPLIT_DESCRIPTIONS[structured_scores.split]}": structured_scores.scores}
    )
    reference_scores["on training rows"] = data.training.scores
    constant_name = "the mean" if data.adapter.classes is None else "the commonest class"
    names = {"linear": "of a linear model", "mean": f"of {constant_name}"}
    reference_scores |= {names[name]: table for name, table in data.baselines.items()}
    table = format_score_table(held_out[data.requested_metrics])
    for title, other in reference_scores.items():
        table[f"{metric.title} {title}"] = list(map(metric.format_short, other[metric_name]))

    text = " ".join(
        [
            f"Scores are on {SPLIT_DESCRIPTIONS[data.split]} that the model never saw, unless marked "
            "otherwise.",
            *describe_held_out_rows(data),
            *filter(None, map(_METRIC_EXPLANATIONS.get, data.requested_metrics)),
        ]
    )
    if len(data.training.X) < data.training_row_count:
        text += f" The training scores and the baselines use a random {len(data.training.X):,} training rows."
    blocks: list[Block] = [
        table,
        Caption(text if structured_scores is None else f"{text} {structured_scores.reason}"),
    ]
    blocks.append(CollapsibleTable("All measures", format_score_table(held_out)))
    if data.adapter.classes is not None:
        blocks.append(CollapsibleTable("Each class", _format_class_scores(data)))
    return Section("Scores", blocks)


def _format_class_scores(data: ReportData) -> pd.DataFrame:
    classes = pd.Index(data.adapter.classes, name="class")
    *class_scores, row_counts = precision_recall_fscore_support(
        *_get_labels(data), labels=classes, average=None, zero_division=np.nan
    )
    table = pd.DataFrame(dict(zip(("Precision", "Recall", "F1"), class_scores, strict=True)), classes)
    return table.map(METRICS["accuracy"].format_short).assign(Rows=[f"{count:,.0f}" for count in row_counts])


def _get_labels(data: ReportData) -> tuple[np.ndarray, np.ndarray]:
    """Return a classifier's actual and predicted labels."""
    held_out, classes = data.held_out, data.adapter.classes
    assert classes is not None
    return held_out.targets.to_numpy()[:, 0], classes[held_out.predicted.argmax(axis=1)]


def build_prediction_sections(data: ReportData) -> Iterator[Section]:
    held_out = data.held_out
    if data.adapter.classes is None:
        figure = plots.predicted_against_actual(held_out.actual, held_out.predicted)
        explanation = "The errors should scatter evenly around zero, with no drift or pattern."
    else:
        figure = plots.confusion(*_get_labels(data))
        explanation = "Each class's probability is shown against 1 for the rows of that class."
    yield Section(
        "Predicted against actual",
        [Caption("Held-out rows. Correct predictions lie on the diagonal."), figure],
    )
    yield Section(
        "Prediction and error per sample",
        [
            Caption(f"Held-out rows, in order. {explanation}"),
            plots.error_per_sample(held_out.actual, held_out.predicted),
        ],
    )


def build_coverage_section(data: ReportData) -> Section:
    heading = f"How often the {COVERAGE:.0%} intervals hold"
    if not data.coverage:
        return Section(heading, [])
    cells = {
        subset.capitalize(): table["coverage"].map("{:.0%}, width ".format)
        + table["width"].map(format_number)
        for subset, table in data.coverage.items()
    }
    text = "The share of held-out rows whose true value lies within its interval, and the median width."
    return Section(heading, [pd.DataFrame(cells), Caption(text)])


def build_search_section(data: ReportData) -> Section:
    heading, model = "Error against the number of nodes and the penalty", data.adapter.model
    if not hasattr(model, "cv_scores_"):
        return Section(heading, [])
    caption = "Lower is better, and the star marks the best. Where the curve is flat, more nodes do not help."
    return Section(heading, [Caption(caption), plots.error_against_settings(model)])
