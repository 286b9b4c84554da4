"""Diagnostic checks of a fitted model. The thresholds are heuristics."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from elmx.backends import to_host
from elmx.metrics import METRICS
from elmx.report.page import SPLIT_DESCRIPTIONS, Diagnostic, format_names
from elmx.report.report_data import COVERAGE, ReportData

_ACTIVATION_BOUNDS = {"sigmoid": (0, 1), "tanh": (-1, 1)}


@dataclass(frozen=True)
class DiagnosticConfig:
    min_held_out_rows: int = 30
    max_score_drop: float = 0.1
    max_linear_lead: float = 0.02
    min_r2: float = 0.5
    min_correlation: float = 0.3
    min_coverage: float = 0.8
    coverage_significance: float = 0.005
    """Coverage below `min_coverage` is reported if its binomial p-value is below this."""
    max_novel_fraction: float = 0.1
    saturation_margin: float = 0.02
    """An activation is saturated within this fraction of its range from a bound."""
    min_saturated_row_fraction: float = 0.9
    """A node counts as saturated if its activation is saturated on this fraction of the rows."""
    max_saturated_node_fraction: float = 0.25
    saturation_sample_size: int = 500


DIAGNOSTIC_CONFIG = DiagnosticConfig()


def run_diagnostics(data: ReportData) -> list[Diagnostic]:
    """Return the results of all checks that apply, warnings first."""
    checks = (
        _check_structured_split,
        _check_held_out_size,
        _check_fit_quality,
        _check_linear_baseline,
        _check_overfitting,
        _check_coverage,
        _check_novelty,
        _check_correlations,
        _check_saturation,
    )
    diagnostics = [diagnostic for check in checks if (diagnostic := check(data))]
    return sorted(diagnostics, key=lambda diagnostic: diagnostic.severity != "warning")


def _check_structured_split(data: ReportData) -> Diagnostic | None:
    if (structured_scores := data.structured_scores) is None:
        return None
    split_description = SPLIT_DESCRIPTIONS[structured_scores.split]
    if drop := _describe_score_drop(data, data.held_out.scores, structured_scores.scores):
        use_case = (
            "to forecast"
            if structured_scores.split == "time"
            else "for a site, subject or design that it has not seen"
        )
        text = (
            f"From random rows to {split_description}, {drop} "
            f"Expect the lower score if you use the model {use_case}. "
            "The higher one applies only to filling in among the training rows."
        )
        return Diagnostic("warning", f"Much worse on {split_description}", text)
    if structured_scores.scores[data.metric_name].isna().any():
        return None
    text = (
        f"{METRICS[data.metric_name].title} there is no more than "
        f"{DIAGNOSTIC_CONFIG.max_score_drop} below that on random rows."
    )
    return Diagnostic("fine", f"It holds up on {split_description}", text)


def _check_held_out_size(data: ReportData) -> Diagnostic | None:
    if (row_count := len(data.held_out.actual)) >= DIAGNOSTIC_CONFIG.min_held_out_rows:
        return None
    text = f"With only {row_count} held out, another split could give quite different scores."
    return Diagnostic("warning", "Few held-out rows", f"{text} “elmx compare” scores many splits.")


def _check_fit_quality(data: ReportData) -> Diagnostic | None:
    scores = data.held_out.scores[data.metric_name]
    if data.adapter.classes is None:
        poor = scores.index[scores < DIAGNOSTIC_CONFIG.min_r2]
        text = f"On {SPLIT_DESCRIPTIONS[data.split]} the model explains less than half of the variation in "
        return Diagnostic("warning", "Poor fit", f"{text}{format_names(poor)}.") if len(poor) else None
    if scores.item() > (baseline := data.baselines["mean"]["accuracy"].item()) or baseline == 1:
        return None
    text = f"Always choosing the commonest class is right for {baseline:.0%} of the held-out rows."
    return Diagnostic("warning", "Poor fit", f"{text} The model does no better.")


def _check_linear_baseline(data: ReportData) -> Diagnostic | None:
    if (linear := data.baselines.get("linear")) is None:
        return None
    drop = _describe_score_drop(data, linear, data.held_out.scores, DIAGNOSTIC_CONFIG.max_linear_lead)
    if not drop:
        return None
    text = f"From a linear model to this one, {drop} “elmx compare” shows whether that holds on other splits."
    return Diagnostic("warning", "A linear model does better", text)


def _check_overfitting(data: ReportData) -> Diagnostic | None:
    training_scores, held_out_scores = data.training.scores, data.held_out.scores
    split_description = SPLIT_DESCRIPTIONS[data.split]
    if not (drop := _describe_score_drop(data, training_scores, held_out_scores)):
        undefined = (training_scores[data.metric_name] - held_out_scores[data.metric_name]).isna().any()
        # A drop on the structured split shows that the random held-out rows are not independent.
        if undefined or (
            data.structured_scores
            and _describe_score_drop(data, held_out_scores, data.structured_scores.scores)
        ):
            return None
        title = METRICS[data.metric_name].title
        text = (
            f"{title} on {split_description} is no more than {DIAGNOSTIC_CONFIG.max_score_drop} "
            "below that on the training rows."
        )
        return Diagnostic("fine", "No sign of overfitting", text)
    text = f"From the training rows to {split_description}, {drop}"
    if not _has_automatic_alpha(data.adapter.model):
        remedy = "Leave the penalty α and the solver automatic, or use a larger α, fewer nodes or more rows."
        return Diagnostic("warning", "Overfitting", f"{text} {remedy}")
    if data.split in ("time", "group"):
        remedy = (
            "Those rows differ in some way that the inputs do not tell. An input that does would help most."
        )
        return Diagnostic("warning", f"Much worse on {split_description}", f"{text} {remedy}")
    remedy = "The model chose its own penalty on rows that it held out, so go by the held-out score."
    return Diagnostic(
        "remark", "Closer on its training rows", f"{text} {remedy} More rows would narrow the gap."
    )


def _check_coverage(data: ReportData) -> Diagnostic | None:
    for subset, table in data.coverage.items():
        p_value = stats.binom.cdf(round(table["coverage"] * table["row_count"]), table["row_count"], COVERAGE)
        is_low = table["coverage"] < DIAGNOSTIC_CONFIG.min_coverage
        low = table["coverage"][is_low & (p_value < DIAGNOSTIC_CONFIG.coverage_significance)]
        if not low.empty:
            text = (
                f"The {COVERAGE:.0%} intervals of {format_names(low.index)} hold as few as "
                f"{low.min():.0%} of the true values ({subset}). "
                "In Python, calibrate(X, y) sizes them from rows like those to come."
            )
            return Diagnostic("warning", "Intervals are too narrow", text)
    return None


def _check_novelty(data: ReportData) -> Diagnostic | None:
    if (
        data.novelty is None
        or (novel_fraction := np.mean(data.novelty > 1)) <= DIAGNOSTIC_CONFIG.max_novel_fraction
    ):
        return None
    text = (
        f"{novel_fraction:.0%} of the held-out rows are unlike any training row, "
        "so their predictions are less sure."
    )
    return Diagnostic("remark", "New ground", text)


def _check_correlations(data: ReportData) -> Diagnostic | None:
    strongest = data.correlations.abs().max()
    has_text = len(data.correlations) < data.training.X.shape[1]
    if (
        has_text
        or _check_fit_quality(data) is None
        or (weak := strongest[strongest < DIAGNOSTIC_CONFIG.min_correlation]).empty
    ):
        return None
    text = (
        f"No input reaches |r| = {DIAGNOSTIC_CONFIG.min_correlation} with {format_names(weak.index)}. "
        "The inputs may lack what drives it. Better inputs are more likely to help than another model."
    )
    return Diagnostic("warning", "Weak correlations", text)


def _check_saturation(data: ReportData) -> Diagnostic | None:
    adapter = data.adapter
    # Other activations are flat over much of their range by design, and automatic weights fit the data.
    bounds = _ACTIVATION_BOUNDS.get(getattr(adapter.model, "activation", ""))
    if bounds is None or not _has_data_independent_weights(adapter.model):
        return None
    low, high = bounds
    sample = data.training.X.head(DIAGNOSTIC_CONFIG.saturation_sample_size)
    H = to_host(adapter.model.hidden_activations(adapter.to_model_input(sample)))
    is_near_bound = np.minimum(H - low, high - H) < DIAGNOSTIC_CONFIG.saturation_margin * (high - low)
    saturated = is_near_bound.mean(axis=0) >= DIAGNOSTIC_CONFIG.min_saturated_row_fraction
    if saturated.mean() <= DIAGNOSTIC_CONFIG.max_saturated_node_fraction:
        return None
    text = (
        f"{saturated.sum():,} of {len(saturated):,} nodes are flat on "
        f"at least {DIAGNOSTIC_CONFIG.min_saturated_row_fraction:.0%} of the rows, "
        "so they tell little about the inputs. "
        "Narrow the weight range, or leave the scaling and the weights automatic."
    )
    return Diagnostic("warning", "Saturated nodes", text)


def _describe_score_drop(
    data: ReportData,
    before: pd.DataFrame,
    after: pd.DataFrame,
    min_drop: float = DIAGNOSTIC_CONFIG.max_score_drop,
) -> str:
    """Return a clause on the outputs whose score drops by more than `min_drop`, or "" if none does."""
    high, low = before[data.metric_name].to_numpy(), after[data.metric_name].to_numpy()
    if not (has_dropped := high - low > min_drop).any():
        return ""
    worst, title = np.nanargmax(high - low), "R²" if data.metric_name == "r2" else "accuracy"
    change = f"from {high[worst]:.2f} to {low[worst]:.2f}"
    names = format_names(before.index[has_dropped])
    if has_dropped.sum() == 1:
        return f"{title} for {names} falls {change}."
    return f"{title} falls for {names}: at worst, {change}."


def _has_automatic_alpha(model: Any) -> bool:
    """Return whether the model selects α. An ensemble lists its member's as `estimator__alpha`."""
    settings = {name.rpartition("__")[2]: value for name, value in model.get_params().items()}
    return isinstance(settings.get("alpha", "auto"), str) and settings.get("solver") != "pinv"


def _has_data_independent_weights(model: Any) -> bool:
    return model.weight_range is not None or not isinstance(model.init, str) or model.init == "uniform"
