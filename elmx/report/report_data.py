"""Compute everything that a report shows, on the training and the held-out rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from sklearn.utils import check_consistent_length, resample

from elmx.analysis.correlations import correlation_table
from elmx.analysis.frames import ModelAdapter, to_input_frame
from elmx.analysis.importance import importances
from elmx.backends import to_host
from elmx.estimators.registry import create_estimator
from elmx.metrics import MetricSelection, predict_for_scoring, resolve_metric_names, score_batches

COVERAGE = 0.9


@dataclass(frozen=True)
class ReportConfig:
    min_quintile_rows: int = 10
    """Coverage is reported by quintile of the predictions if each has this many rows."""
    max_training_rows: int = 20_000
    max_training_values: int = 4_000_000
    max_permuted_inputs: int = 100
    """Each permutation predicts from all inputs, so the cost is quadratic in their number."""
    max_expanded_inputs: int = 20
    """A longer table of input ranges is collapsed."""


REPORT_CONFIG = ReportConfig()


class SplitScores(Protocol):
    """Scores on a second split, by "time" or by "group", and the reason for that split."""

    @property
    def split(self) -> str: ...
    @property
    def scores(self) -> pd.DataFrame: ...
    @property
    def reason(self) -> str: ...


class EvaluatedRows(NamedTuple):
    """One set of rows with the model's predictions and scores."""

    X: pd.DataFrame
    targets: pd.DataFrame
    actual: pd.DataFrame
    """The targets, or for a classifier a 0/1 column per class."""
    predicted: np.ndarray
    """The predictions, or for a classifier the probabilities."""
    scores: pd.DataFrame


class ReportData(NamedTuple):
    adapter: ModelAdapter
    training: EvaluatedRows
    """On a shuffled sample of the training rows."""
    training_row_count: int
    held_out: EvaluatedRows
    split: str | None
    structured_scores: SplitScores | None
    baselines: dict[str, pd.DataFrame]
    """The held-out scores of the "linear" model and of the "mean"."""
    correlations: pd.DataFrame
    importances: pd.DataFrame | None
    coverage: dict[str, pd.DataFrame]
    """For subsets of the held-out rows: `row_count`, the intervals' `coverage` and their median `width`."""
    novelty: np.ndarray | None
    bounds: tuple[np.ndarray, np.ndarray] | None
    """The held-out rows' lower and upper bounds, if the model has intervals."""
    groups: pd.Series | None
    """Each held-out row's label, as text."""
    requested_metrics: list[str]
    """The metrics of the first table."""

    @property
    def metric_name(self) -> str:
        """The metric that the diagnostics use."""
        return "r2" if self.adapter.classes is None else "accuracy"


def collect_report_data(
    model: Any,
    training: tuple[Any, Any],
    held_out: tuple[Any, Any],
    split: str | None = None,
    structured_scores: SplitScores | None = None,
    measures: MetricSelection = None,
    groups: Any = None,
) -> ReportData:
    if not hasattr(model, "target_names_"):
        raise ValueError(
            f"model: a report needs an elmx estimator that is fitted; got {type(model).__name__}. For a "
            "TableModel, pass the estimator, training and held_out of its validation_."
        )
    check_consistent_length(*training)
    row_count, input_count = np.shape(training[0])
    sample_size = min(
        row_count, REPORT_CONFIG.max_training_rows, REPORT_CONFIG.max_training_values // input_count
    )
    adapter = ModelAdapter(model, training[0])
    requested_metrics = resolve_metric_names(measures or None, adapter.classes is not None)
    training_result = evaluate_rows(
        adapter, *resample(*training, replace=False, n_samples=sample_size, random_state=0)
    )
    held_out_result = evaluate_rows(adapter, *held_out)
    bounds = predict_bounds(adapter, held_out_result)
    correlations = correlation_table(training_result.X, training_result.actual)
    return ReportData(
        adapter,
        training_result,
        row_count,
        held_out_result,
        split,
        structured_scores,
        _score_baselines(adapter, training_result, held_out_result),
        correlations,
        _compute_importances(adapter, held_out_result, correlations),
        {} if bounds is None else _compute_coverage(held_out_result, *bounds),
        to_host(model.novelty(adapter.to_model_input(held_out_result.X))) if model.has_guard_ else None,
        bounds,
        None if groups is None else _format_group_labels(groups, len(held_out_result.X)),
        requested_metrics,
    )


def _format_group_labels(groups: Any, row_count: int) -> pd.Series:
    if np.shape(groups) != (row_count,):
        raise ValueError(
            f"groups needs one label for each of {row_count:,} held-out rows; got shape {np.shape(groups)}."
        )

    def format_label(label: Any) -> str:
        if pd.isna(label):
            return "(missing)"
        return str(label).removesuffix(".0" if isinstance(label, float) else " 00:00:00")

    labels = pd.Series(groups)
    return pd.Series([format_label(label) for label in labels], name=labels.name)


def evaluate_rows(adapter: ModelAdapter, X: Any, y: Any) -> EvaluatedRows:
    frame = to_input_frame(X)
    targets, predicted = adapter.read_targets(y, len(frame)), adapter.predict(frame)
    names = list(targets) if adapter.classes is None else adapter.get_output_names(len(adapter.classes))
    scores = score_batches([(targets.to_numpy(), predicted)], list(targets), adapter.classes)
    return EvaluatedRows(
        frame, targets, pd.DataFrame(adapter.encode_targets(targets), columns=names), predicted, scores
    )


def _score_baselines(
    adapter: ModelAdapter, training: EvaluatedRows, held_out: EvaluatedRows
) -> dict[str, pd.DataFrame]:
    is_classification, Y = adapter.classes is not None, training.targets.to_numpy()
    scores = {}
    for name in ("linear", "mean") if training.targets.nunique().max() > 1 else ("mean",):
        model = create_estimator(name, is_classification)
        model.fit(adapter.to_model_input(training.X), Y[:, 0] if is_classification else Y)
        pair = held_out.targets.to_numpy(), predict_for_scoring(model, adapter.to_model_input(held_out.X))
        scores[name] = score_batches([pair], list(held_out.targets), getattr(model, "classes_", None))
    return scores


def _compute_importances(
    adapter: ModelAdapter, held_out: EvaluatedRows, correlations: pd.DataFrame
) -> pd.DataFrame | None:
    if len(held_out.X) < 2:
        return None
    # Text and dates have no correlation, so they rank first.
    strength = correlations.abs().max(axis=1).fillna(0).reindex(held_out.X.columns, fill_value=1)
    inputs = list(strength.nlargest(REPORT_CONFIG.max_permuted_inputs).index)
    return importances(adapter.model, adapter.to_model_input(held_out.X), held_out.targets, inputs=inputs)


def predict_bounds(adapter: ModelAdapter, rows: EvaluatedRows) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the lower and upper bounds at `COVERAGE`, or None if the model has no intervals."""
    if adapter.classes is not None:
        return None
    try:
        bounds = adapter.model.predict_interval(adapter.to_model_input(rows.X), COVERAGE)
    except ValueError:  # a model with a given alpha has no held-out errors to calibrate intervals
        return None
    lower, upper = (to_host(bound).reshape(rows.actual.shape) for bound in bounds)
    return lower, upper


def _compute_coverage(
    held_out: EvaluatedRows, lower: np.ndarray, upper: np.ndarray
) -> dict[str, pd.DataFrame]:
    actual = held_out.actual.to_numpy()
    covered, ranked = (lower <= actual) & (actual <= upper), np.argsort(held_out.predicted, axis=0)
    subsets = {"all rows": ranked}
    if (quintile_size := len(ranked) // 5) >= REPORT_CONFIG.min_quintile_rows:
        subsets |= {
            "lowest fifth of the predictions": ranked[:quintile_size],
            "highest fifth of the predictions": ranked[-quintile_size:],
        }

    def summarize_subset(indices: np.ndarray) -> pd.DataFrame:
        coverage = np.take_along_axis(covered, indices, axis=0).mean(axis=0)
        width = np.median(np.take_along_axis(upper - lower, indices, axis=0), axis=0)
        return pd.DataFrame(
            {"row_count": len(indices), "coverage": coverage, "width": width}, held_out.scores.index
        )

    return {subset: summarize_subset(indices) for subset, indices in subsets.items()}
