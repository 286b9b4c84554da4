"""What regressors add: any number of outputs, scores, and prediction intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from elmx.backends import Array, Backend, get_array_backend, resolve_backend, to_host
from elmx.data.batch import require_finite
from elmx.data.conversion import fill_masked
from elmx.data.profile import DataProfile
from elmx.estimators.base import Estimator
from elmx.estimators.inputs import open_inputs
from elmx.estimators.parameter_validation import validate_choice, validate_number, validate_target_transform
from elmx.metrics import score_table
from elmx.training.calibration import calibrate_intervals
from elmx.training.result import TargetOptions
from elmx.uncertainty.interval_scores import IntervalAccumulator


@dataclass(repr=False, eq=False, kw_only=True)
class Regressor(RegressorMixin, Estimator):
    target_transform: str | float | None = None
    loss: str = "squared"

    _is_classifier = False

    def _get_target_options(self) -> TargetOptions:
        loss = validate_choice("loss", self.loss, ("squared", "huber"))
        return TargetOptions(power=self._get_power(), uses_huber_loss=loss == "huber")

    def _get_power(self) -> float | Callable[[Backend, DataProfile], np.ndarray] | None:
        return validate_target_transform(self.target_transform)

    @property
    def n_outputs_(self) -> int:
        """The number of outputs."""
        return self._get_solved_model().predictor.target_count

    @property
    def has_intervals_(self) -> bool:
        """Whether `predict_interval` can be used without `calibrate`."""
        return self._get_solved_model().predictor.intervals is not None

    def predict(self, X: Any, *, out: Any = None) -> Array:
        """Predict in the targets' own units.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), or path-like
        out : array-like, optional
            A memory map or an HDF5 dataset, for results that are too large for memory.

        Returns
        -------
        array of shape (n_rows,) or (n_rows, n_outputs)
            A vector if y was one. Device input gives a device array, Dask input a lazy Dask array, and
            anything else NumPy.
        """
        columns = 0 if self._get_fitted_model().columns.is_single_output else slice(None)
        if out is not None and out.dtype.kind != "f":
            raise ValueError(
                f"out must hold floating-point numbers; {out.dtype} would truncate the predictions."
            )
        return self._predict(X, itemgetter((slice(None), columns)), out)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², averaged over the outputs.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), or path-like
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        sample_weight : array-like of shape (n_rows,), optional

        Returns
        -------
        float
        """
        from sklearn.metrics import r2_score

        weights = None if sample_weight is None else to_host(sample_weight)
        actual = fill_masked(self._resolve_targets(X, y))
        return float(r2_score(actual, to_host(self.predict(X)), sample_weight=weights))

    def evaluate(self, X: Any, y: Any, *, interval: float | None = None) -> Any:
        """Return R², RMSE and MAE of each output.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), or path-like
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
        interval : float, optional
            A coverage such as 0.9, to score the bounds of `predict_interval`. It adds the columns
            "coverage", the fraction of the targets within their bounds, and "mean_width".

        Returns
        -------
        DataFrame
            One row for each output.
        """
        actual = self._resolve_targets(X, y)
        scores = score_table(actual, self.predict(X), self.target_names_)
        if interval is None:
            return scores
        accumulator = IntervalAccumulator()
        coverage = validate_number("interval", interval, maximum=1)
        accumulator.update(actual, *self.predict_interval(X, coverage))
        return scores.assign(**accumulator.compute())

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """Return bounds that contain each target with probability `coverage`.

        Each row has its own width, which is greater where held-out errors were larger, where an input that
        matters is imputed, and where the row is novel.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), or path-like
        coverage : float, default=0.9
            With n held-out errors, at most n / (n + 1), and at most 0.999.

        Returns
        -------
        lower, upper : arrays shaped as the result of `predict`
        """
        fitted = self._get_solved_model()
        predictor, count = fitted.predictor, fitted.predictor.target_count
        if predictor.intervals is None:
            raise ValueError(
                "This model has no held-out errors for prediction intervals: its alpha was given, or it is a "
                "baseline. Call calibrate(X, y) on rows that it was not fitted to."
            )
        coverage = validate_number("coverage", coverage, maximum=1)
        predict_bounds = partial(self._get_runner(fitted).predict, coverage=coverage)
        bounds = self._map_rows(fitted.get_prediction_columns(), X, predict_bounds, with_status=True)
        with get_array_backend(bounds).scope(bounds):
            if fitted.columns.is_single_output:
                return bounds[:, 0], bounds[:, 1]
            return bounds[:, :count], bounds[:, count:]

    def calibrate(self, X: Any, y: Any) -> Self:
        """Size the prediction intervals from rows that the model was not fitted to.

        A model that selects its own α keeps updating its intervals in later calls to `partial_fit`.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), or path-like
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)

        Returns
        -------
        self
        """
        backend = resolve_backend(self.backend, X)
        dataset = open_inputs(
            X, self._get_solved_model().get_prediction_columns(), type(self).__name__, with_status=True
        )
        Y = fill_masked(self._resolve_targets(X, y)).astype(float)
        shape = (dataset.row_count, self.n_outputs_)
        if Y.size != shape[0] * shape[1] or len(Y) != shape[0]:
            raise ValueError(f"y has shape {Y.shape}, but the predictions have shape {shape}.")
        require_finite(Y := Y.reshape(shape), "y", self.target_names_)
        with backend.scope(X), self._get_lock():
            fitted = self._get_solved_model()
            self._fitted = fitted.replace_predictor(
                calibrate_intervals(backend, fitted.predictor, dataset, Y)
            )
        return self

    def _copy_intervals(self, other: "Regressor") -> None:
        """For a model with a given α: take those of a clone that was fitted to fewer rows and calibrated."""
        fitted, intervals = self._get_solved_model(), other._get_solved_model().predictor.intervals
        self._fitted = fitted.replace_predictor(fitted.predictor._replace(intervals=intervals))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
