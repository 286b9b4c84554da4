"""Permutation importance of each input for each output.

From squared errors before and after a permutation, importance = mean(after − before) / var y: the decrease
in R². For a classifier the errors are those of its probabilities, summed over the classes (the Brier score).

Permuting one of two correlated inputs creates out-of-distribution rows, which raise the error even of outputs
that depend on neither. Such inputs are therefore also permuted jointly. Both estimates can only overstate an
input's own contribution, so the smaller is used.

scikit-learn's `permutation_importance` gives the same mean, but only the variance between permutations.
The error here also includes the sampling variance of the held-out rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from elmx.analysis.correlations import find_correlated_inputs
from elmx.analysis.frames import (
    ModelAdapter,
    replace_column,
    resolve_input_names,
    sample_row_indices,
    to_input_frame,
)
from elmx.estimators.parameter_validation import resolve_seed

_CONFIDENCE_LEVEL = 0.95


@dataclass(frozen=True)
class ImportanceConfig:
    total_predictions: int = 200_000
    """Rows predicted, divided among the inputs so that the cost is bounded on wide tables."""
    min_predictions_per_input: int = 500
    max_predictions_per_input: int = 10_000
    max_permutations: int = 10
    batch_count: int = 20
    """Errors of adjacent rows are often correlated, so the standard error comes from batch means."""
    min_group_correlation: float = 0.7
    """The rank correlation at which one input explains half of another's variance."""


IMPORTANCE_CONFIG = ImportanceConfig()


def importances(
    model: Any, X: Any, y: Any, *, inputs: Sequence[Any] | None = None, seed: int = 0
) -> pd.DataFrame:
    """Measure the decrease in each output's R² when one input is permuted.

    Parameters
    ----------
    model : estimator
        Any fitted regressor or classifier.
    X : DataFrame or array of shape (n_rows, n_inputs)
        Held-out rows, in their original order. A large table is subsampled at random.
    y : DataFrame or array of shape (n_rows,) or (n_rows, n_outputs)
        Their targets.
    inputs : list, optional
        The columns to measure. By default all.
    seed : int, default=0
        Seeds the permutations.

    Returns
    -------
    DataFrame of shape (n_outputs * n_inputs, 2)
        Indexed by (output, input), most important input first. `importance` ± `error` is a 95 % confidence
        interval. Both are NaN for a constant output.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> X = np.random.default_rng(0).random((100, 3))
    >>> y = X[:, 1]
    >>> importances(LinearRegression().fit(X[:50], y[:50]), X[50:], y[50:]).index[0]
    ('y1', 'x2')
    """
    adapter, frame = ModelAdapter(model, X), to_input_frame(X)
    targets, names = adapter.read_targets(y, len(frame)), resolve_input_names(frame, inputs)
    if len(frame) < 2:
        raise ValueError(f"X must have at least two rows to permute; got {len(frame)}.")
    config = IMPORTANCE_CONFIG
    prediction_count = int(
        np.clip(
            config.total_predictions // len(names),
            config.min_predictions_per_input,
            config.max_predictions_per_input,
        )
    )
    indices = sample_row_indices(len(frame), prediction_count, resolve_seed(seed))
    frame, targets = frame.iloc[indices], targets.iloc[indices]
    scorer = _PermutationScorer(
        adapter, frame, targets, min(config.max_permutations, math.ceil(prediction_count / len(frame))), seed
    )
    tables, individual_importances = {}, []
    for name, others in find_correlated_inputs(frame, names, config.min_group_correlation).items():
        individual = scorer.compute_importance([name])
        joint = scorer.compute_importance([name, *others]) if others else individual
        tables[name] = individual.mask(joint["importance"] < individual["importance"], joint, axis=0)
        individual_importances.append(individual["importance"])
    table = pd.concat(tables, names=["input", "output"]).swaplevel()
    outputs = np.tile(np.arange(targets.shape[1]), len(tables))
    # Correlated inputs with the same joint importance are ranked by their individual importance.
    return table.iloc[np.lexsort((-np.concatenate(individual_importances), -table["importance"], outputs))]


class _PermutationScorer:
    """Scores a model on tiled copies of X, with one fixed row permutation for each copy."""

    def __init__(
        self, adapter: ModelAdapter, X: pd.DataFrame, targets: pd.DataFrame, permutation_count: int, seed: int
    ) -> None:
        rng = np.random.default_rng(seed)
        self._adapter, self._X, self._outputs = adapter, X, targets.columns
        self._actual = adapter.encode_targets(targets)
        self._tiled_rows = X.iloc[np.tile(np.arange(len(X)), permutation_count)]
        self._permutations = np.array([rng.permutation(len(X)) for _ in range(permutation_count)])
        (self._baseline_errors,) = self._compute_squared_errors(adapter.predict(X))
        (self._deviations,) = self._compute_squared_errors(np.tile(self._actual.mean(axis=0), (len(X), 1)))
        self._deviations[:, targets.nunique().to_numpy() < 2] = np.nan

    def compute_importance(self, names: list[Any]) -> pd.DataFrame:
        """Return each output's decrease in R², and its error, when `names` are permuted jointly."""
        shuffled = self._tiled_rows
        for name in names:
            shuffled = replace_column(shuffled, name, self._X[name].array[self._permutations.ravel()])
        error_increases = (
            self._compute_squared_errors(self._adapter.predict(shuffled)) - self._baseline_errors
        )
        # A row has two influences: its own error, and the errors of the rows that receive its values.
        source_effects = np.take_along_axis(
            error_increases, self._permutations.argsort(axis=1)[..., None], axis=1
        ).mean(axis=0)
        influence = error_increases.mean(axis=0) + source_effects - source_effects.mean(axis=0)
        return pd.DataFrame(_estimate_ratio(influence, self._deviations), index=self._outputs)

    def _compute_squared_errors(self, predicted: np.ndarray) -> np.ndarray:
        """Return shape (n_permutations, n_rows, n_outputs)."""
        errors = (predicted.reshape(-1, *self._actual.shape) - self._actual) ** 2
        return errors if self._adapter.classes is None else errors.sum(axis=2, keepdims=True)


def _estimate_ratio(error_increases: np.ndarray, deviations: np.ndarray) -> dict[str, np.ndarray]:
    """Estimate θ = mean(error_increases) / mean(deviations), from arrays of shape (n_rows, n_outputs).

    To first order, θ has the error of the mean of (error_increases − θ · deviations) / mean(deviations).
    """
    variance = deviations.mean(axis=0)
    ratio = error_increases.mean(axis=0) / variance
    batches = np.array_split(
        (error_increases - ratio * deviations) / variance,
        min(IMPORTANCE_CONFIG.batch_count, len(error_increases)),
    )
    error = np.std([batch.mean(axis=0) for batch in batches], axis=0, ddof=1) / np.sqrt(len(batches))
    return {"importance": ratio, "error": error * stats.t.ppf((1 + _CONFIDENCE_LEVEL) / 2, len(batches) - 1)}
