"""Regression and classification metrics, accumulated over any number of batches in constant memory.

The result is a score table: a DataFrame with a row for each output and a column for each metric. A metric
that is undefined for the data, such as the R² of a constant target, is NaN. The public parameter that
selects metrics is called `measures`.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from elmx.backends import to_host
from elmx.data.batch import require_finite
from elmx.data.conversion import fill_masked, get_column_names, reorder_columns, to_label_array

if TYPE_CHECKING:
    import pandas as pd

type MetricSelection = str | Sequence[str] | None
"""Keys of `METRICS`, or "all", or None for the default metrics."""

_MAX_AUC_SAMPLE_VALUES = 2**22  # 32 MB of probabilities


class Metric(NamedTuple):
    """How a metric is displayed."""

    title: str
    format_spec: str
    is_default: bool = False
    is_pooled: bool = False
    """Whether it depends on the distribution of the targets, so that a small group of rows distorts it."""

    def format_value(self, value: float) -> str:
        if not np.isfinite(value):
            return "undefined"
        if abs(value) < 1e3:
            return format(value, self.format_spec)
        return format(value, ".3g" if abs(value) >= 1e12 else ",.0%" if "%" in self.format_spec else ",.0f")

    def format_short(self, value: float, reference: float = 0.0) -> str:
        """Format `value` with three significant digits, or with the decimals of a larger `reference`."""
        magnitude, is_unitless = max(abs(value), abs(reference)), "f" in self.format_spec
        if "%" in self.format_spec:
            return self._replace(format_spec=".1%").format_value(value)
        if not (magnitude < 1e12 and (is_unitless or magnitude >= 1e-3)):
            return self._replace(format_spec=".3g").format_value(value)
        exponent = math.floor(math.log10(max(magnitude, 0.1) if is_unitless else magnitude))
        return f"{value:,.{max(0, 2 - exponent)}f}"

    def format_mean_and_std(self, mean: float, std: float) -> str:
        if not np.isfinite(std):
            return self.format_short(mean)
        return f"{self.format_short(mean, std)} ± {self.format_short(std, mean)}"


_REGRESSION_METRICS = {
    "r2": Metric("R²", ".4f", is_default=True, is_pooled=True),
    "rmse": Metric("RMSE", ".4g", is_default=True),
    "mae": Metric("MAE", ".4g", is_default=True),
    "nse": Metric("NSE", ".4f", is_pooled=True),
    "kge": Metric("KGE", ".4f", is_pooled=True),
    "r": Metric("Pearson's r", ".4f", is_pooled=True),
    "bias": Metric("Bias", ".4g"),
    "mape": Metric("MAPE", ".2%"),
    "cv_rmse": Metric("CV(RMSE)", ".2%"),
}
_CLASSIFICATION_METRICS = {
    "accuracy": Metric("Accuracy", ".4f", is_default=True),
    "balanced_accuracy": Metric("Balanced accuracy", ".4f", is_default=True, is_pooled=True),
    "log_loss": Metric("Log loss", ".4f", is_default=True),
    "auc": Metric("AUC", ".4f", is_pooled=True),
    "f1": Metric("F1", ".4f", is_pooled=True),
}
METRICS = _REGRESSION_METRICS | _CLASSIFICATION_METRICS


def score_table(
    actual: Any,
    predicted: Any,
    names: Sequence[str] | None = None,
    *,
    measures: MetricSelection = None,
    classes: Any = None,
) -> "pd.DataFrame":
    """Score predictions, with one row for each output.

    Parameters
    ----------
    actual : array-like of shape (n_rows,) or (n_rows, n_outputs)
        The true values or labels.
    predicted : array-like of shape (n_rows,), (n_rows, n_outputs) or (n_rows, n_classes)
        The predictions or, with `classes`, the probability of each class.
    names : sequence of str, optional
        The names of the outputs. Named columns of `actual` are matched to them.
    measures : str or sequence of str, optional
        "all", or the names of metrics. Regression has "r2", "rmse" and "mae", which are the default, and
        "nse" (another name for R²), "kge", "r" (Pearson's correlation), "bias", "mape" and "cv_rmse".
        Classification has "accuracy", "balanced_accuracy" and "log_loss", which are the default, "auc" and
        "f1". F1 is that of the second of two classes, or the mean over more.
    classes : array-like of shape (n_classes,), optional
        A classifier's `classes_`, to score labels.

    Returns
    -------
    scores : DataFrame of shape (n_outputs, n_metrics)
        A metric that is undefined, such as the R² of a constant target, is NaN.

    Examples
    --------
    >>> import elmx
    >>> elmx.score_table([1, 2, 3, 4], [1, 2, 3, 5]).loc["y1"].to_dict()
    {'r2': 0.8, 'rmse': 0.5, 'mae': 0.25}
    """
    actual = reorder_columns(actual, names)
    values = fill_masked(actual) if classes is None else to_label_array(actual)
    scores = score_batches([(values, to_host(predicted))], names or get_column_names(actual), classes)
    return select_metrics(scores.drop(columns="rows"), measures)


def score_batches(
    batches: Iterable[tuple[np.ndarray, np.ndarray]], names: Sequence[str] | None, classes: Any = None
) -> "pd.DataFrame":
    """Return every metric and the column "rows", over pairs of actual values and `predict_for_scoring`."""
    import pandas as pd

    accumulator = RegressionAccumulator() if classes is None else ClassificationAccumulator(classes)
    for actual, predicted in batches:
        if len(actual):
            accumulator.update(actual, predicted)
    if not accumulator.row_count:
        raise ValueError("No row has a value for every target, so there are 0 rows to score.")
    scores = pd.DataFrame({name: np.atleast_1d(value) for name, value in accumulator.compute().items()})
    scores.index = pd.Index(names or [f"y{index + 1}" for index in range(len(scores))], name="output")
    return scores.assign(rows=accumulator.row_count)


def predict_for_scoring(model: Any, X: Any) -> np.ndarray:
    """Return predictions, shape (n_rows, n_outputs), or class probabilities, shape (n_rows, n_classes)."""
    is_classification = getattr(model, "classes_", None) is not None
    values = to_host(model.predict_proba(X) if is_classification else model.predict(X))
    return values.reshape(len(values), -1)


def select_metrics(scores: "pd.DataFrame", measures: MetricSelection) -> "pd.DataFrame":
    """Return the columns of `scores` that `measures` selects, followed by those that are not metrics."""
    selected = resolve_metric_names(measures, is_classification="accuracy" in scores)
    return scores[[*selected, *(name for name in scores if name not in METRICS)]]


def resolve_metric_names(measures: MetricSelection, is_classification: bool) -> list[str]:
    """Return the names that `measures` selects, or raise an error for one that the task does not have."""
    available = _CLASSIFICATION_METRICS if is_classification else _REGRESSION_METRICS
    if measures is None:
        return [name for name, metric in available.items() if metric.is_default]
    if isinstance(measures, str):
        measures = list(available) if measures == "all" else [measures]
    if unknown := [name for name in measures if name not in available]:
        raise ValueError(
            f"This target has no measure {unknown[0]!r}; measures must be among: {', '.join(available)}."
        )
    return list(dict.fromkeys(measures))


class RegressionAccumulator:
    """Running sums over actual values a and predictions p, each of shape (n_rows, n_outputs).

    R² = NSE = 1 − MSE / var a        bias = mean p − mean a        CV(RMSE) = RMSE / |mean a|
    KGE = 1 − ‖(r − 1, std p / std a − 1, mean p / mean a − 1)‖, where r is the correlation of p with a
    """

    def __init__(self) -> None:
        self.row_count = 0
        self._sums: Any = 0.0
        self._offsets: Any = None

    def update(self, actual: np.ndarray, predicted: np.ndarray) -> None:
        actual, predicted = (
            np.asarray(array, np.float64).reshape(len(array), -1) for array in (actual, predicted)
        )
        if actual.shape != predicted.shape or not len(actual):
            raise ValueError(
                f"actual and predicted must have one shape, with at least one row; "
                f"got {actual.shape} and {predicted.shape}."
            )
        require_finite(actual, "actual", None)
        require_finite(predicted, "predicted", None)
        errors = np.abs(predicted - actual)
        relative_errors = errors / np.where(actual == 0, np.nan, np.abs(actual))
        error_sums = [np.einsum("ij->j", terms) for terms in (errors**2, errors, relative_errors)]
        # Subtract the first row, so that a large mean causes no cancellation in the variances.
        if self._offsets is None:
            self._offsets = actual[0].copy(), predicted[0].copy()
        a, p = actual - self._offsets[0], predicted - self._offsets[1]
        first_moments = [np.einsum("ij->j", values) for values in (a, p)]
        second_moments = [np.einsum("ij,ij->j", left, right) for left, right in ((a, a), (p, p), (a, p))]
        self._sums = self._sums + np.vstack([*error_sums, *first_moments, *second_moments])
        self.row_count += len(actual)

    def compute(self) -> dict[str, Any]:
        """Return each regression metric, shape (n_outputs,)."""
        mse, mae, mape, a, p, aa, pp, ap = self._sums / self.row_count
        mean_actual, mean_predicted = self._offsets[0] + a, self._offsets[1] + p
        std_actual, std_predicted = np.sqrt(np.maximum([aa - a**2, pp - p**2], 0))
        correlation = _divide_or_nan(ap - a * p, std_actual * std_predicted).clip(-1, 1)
        # Constant predictions count as uncorrelated, which gives the mean its conventional KGE of 1 − √2.
        kge_terms = np.array(
            [
                np.nan_to_num(correlation),
                _divide_or_nan(std_predicted, std_actual),
                _divide_or_nan(mean_predicted, mean_actual),
            ]
        )
        r2 = 1 - _divide_or_nan(mse, std_actual**2)
        return {
            "r2": r2,
            "rmse": np.sqrt(mse),
            "mae": mae,
            "nse": r2,
            "kge": 1 - np.linalg.norm(kge_terms - 1, axis=0),
            "r": correlation,
            "bias": (self._offsets[1] - self._offsets[0]) + (p - a),
            "mape": mape,
            "cv_rmse": _divide_or_nan(np.sqrt(mse), np.abs(mean_actual)),
        }


def _divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator != 0, denominator, np.nan)


class ClassificationAccumulator:
    """Running counts over actual labels and predicted probabilities of shape (n_rows, n_classes).

    AUC depends on ranks and cannot be summed, so over many batches it comes from a large reservoir sample.
    """

    def __init__(self, classes: Any) -> None:
        self.row_count = 0
        self._classes = np.asarray(classes)
        self._label_counts, self._correct_counts = Counter[Any](), Counter[Any]()
        self._predicted_counts = Counter[Any]()
        self._log_loss_sum = 0.0
        self._rng = np.random.default_rng(0)
        self._reservoir: list[np.ndarray] = []

    def update(self, actual: np.ndarray, probabilities: np.ndarray) -> None:
        import pandas as pd
        from sklearn.metrics import log_loss

        actual, class_count = np.ravel(actual), len(self._classes)
        if probabilities.shape != (len(actual), class_count):
            raise ValueError(
                f"predicted must hold probabilities of shape {(len(actual), class_count)}, for "
                f"{len(actual):,} labels of {class_count} classes; got {probabilities.shape}."
            )
        class_indices = pd.Index(self._classes).get_indexer(actual)  # −1 for a label that is not a class
        self._label_counts.update(actual.tolist())
        predicted_indices = probabilities.argmax(axis=1)
        self._predicted_counts.update(self._classes[predicted_indices].tolist())
        self._correct_counts.update(actual[class_indices == predicted_indices].tolist())
        likelihoods = np.where(class_indices >= 0, probabilities[np.arange(len(actual)), class_indices], 0.0)
        self._log_loss_sum += log_loss(
            np.ones(len(actual)), likelihoods.clip(0, 1), labels=[0, 1], normalize=False
        )
        self._update_reservoir([self._rng.random(len(actual)), class_indices, probabilities])
        self.row_count += len(actual)

    def _update_reservoir(self, arrays: list[np.ndarray]) -> None:
        """Keep the rows with the lowest random keys, which are `arrays[0]`."""
        if self._reservoir:
            arrays = [np.concatenate(pair) for pair in zip(self._reservoir, arrays, strict=True)]
            if len(arrays[0]) > (capacity := _MAX_AUC_SAMPLE_VALUES // len(self._classes)):
                indices = np.argpartition(arrays[0], capacity)[:capacity]
                arrays = [array[indices] for array in arrays]
        self._reservoir = arrays

    def compute(self) -> dict[str, Any]:
        """Return each classification metric, as a scalar."""
        from sklearn.metrics import roc_auc_score

        _, class_indices, probabilities = self._reservoir
        aucs = [
            roc_auc_score(class_indices == index, probabilities[:, index])
            for index in np.unique(class_indices)
            if index >= 0 and (class_indices != index).any()
        ]
        recalls = [self._correct_counts[label] / count for label, count in self._label_counts.items()]
        return {
            "accuracy": self._correct_counts.total() / self.row_count,
            "balanced_accuracy": np.mean(recalls),
            "log_loss": self._log_loss_sum / self.row_count,
            "auc": np.mean(aucs) if aucs else np.nan,
            "f1": self._compute_f1(),
        }

    def _compute_f1(self) -> float:
        """Return 2 · correct / (actual + predicted) of the second of two classes, or its mean over more."""
        totals = self._label_counts + self._predicted_counts
        labels = self._classes[1:].tolist() if len(self._classes) == 2 else list(totals)
        scores = [2 * self._correct_counts[label] / totals[label] for label in labels if totals[label]]
        return float(np.mean(scores)) if scores else np.nan
