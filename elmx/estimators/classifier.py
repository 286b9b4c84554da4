"""What classifiers add: one-hot targets, class weights, and probabilities."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.multiclass import check_classification_targets

from elmx.backends import Array, Backend, get_array_backend, to_host
from elmx.data.batch import Batch, require_finite
from elmx.data.conversion import to_label_array
from elmx.data.dataset import Dataset
from elmx.estimators.base import Estimator
from elmx.estimators.columns import ColumnInfo
from elmx.estimators.parameter_validation import validate_choice, validate_number
from elmx.training.result import TargetOptions
from elmx.uncertainty.probability_calibration import ProbabilityCalibrator, compute_probabilities


@dataclass(repr=False, eq=False, kw_only=True)
class Classifier(ClassifierMixin, Estimator):
    class_weight: Any = None

    _is_classifier = True

    def _get_target_options(self) -> TargetOptions:
        return TargetOptions(is_classification=True)

    def _encode_targets(
        self, backend: Backend, dataset: Dataset, columns: ColumnInfo
    ) -> tuple[Dataset, np.ndarray]:
        classes, class_totals = dataset.reduce(backend, _count_classes, _merge_counts)
        if not columns.is_single_output and dataset.names.targets is None:
            message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
            warnings.warn(message, DataConversionWarning, stacklevel=3)
        return encode_one_hot(backend, dataset, classes, self.class_weight, class_totals), classes

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of the outputs."""
        classes = self._get_fitted_model().classes
        assert classes is not None
        return classes

    def predict(self, X: Any, *, out: Any = None) -> Array:
        """Return the most probable class of each row.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), or path-like
        out : array-like, optional
            A memory map or an HDF5 dataset, for results that are too large for memory.

        Returns
        -------
        array of shape (n_rows,)
            Text labels are returned in NumPy, even for device input.
        """
        if out is not None and not _can_represent(out.dtype, self.classes_):
            raise ValueError(f"out has type {out.dtype}, which cannot hold {self.classes_.tolist()}.")
        return self._predict(X, partial(_decode_labels, self.classes_), out)

    def decision_function(self, X: Any) -> Array:
        """Return the output for each class or, with two classes, the second less the first.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), or path-like

        Returns
        -------
        array of shape (n_rows,) or (n_rows, n_classes)
        """
        return self._predict(X, _compute_margins)

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class, calibrated on held-out rows unless `alpha` was given.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), or path-like

        Returns
        -------
        array of shape (n_rows, n_classes)
        """
        return self._predict(
            X, partial(_compute_probabilities, self._get_solved_model().predictor.calibrator)
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), or path-like
        y : array-like of shape (n_rows,)
        sample_weight : array-like of shape (n_rows,), optional

        Returns
        -------
        float
        """
        from sklearn.metrics import accuracy_score

        weights = None if sample_weight is None else to_host(sample_weight)
        actual = to_label_array(self._resolve_targets(X, y))
        return float(accuracy_score(actual, to_host(self.predict(X)), sample_weight=weights))


def encode_one_hot(
    backend: Backend,
    dataset: Dataset,
    classes: np.ndarray,
    class_weight: Any,
    class_totals: np.ndarray | None,
) -> Dataset:
    """Return the rows with a 0/1 target for each class. `class_totals` are their weights in y, if known."""
    class_weights = _compute_class_weights(class_weight, classes, class_totals)
    return dataset.transform(backend, partial(_encode_batch, classes, class_weights))


def validate_labels(Y: np.ndarray) -> np.ndarray:
    """Return an n×1 table of labels as a vector."""
    if Y.shape[1] != 1:
        raise ValueError(f"y should be a 1d array of class labels; got shape {Y.shape}.")
    if Y.dtype.kind == "f":
        require_finite(Y, "y", None)
    if Y.dtype == object and (others := [label for label in Y[:, 0] if not isinstance(label, str)]):
        raise ValueError(
            "Unknown label type: y must hold only text or only whole numbers, with no NaN; "
            f"got {others[0]!r}."
        )
    if Y.dtype.kind not in "iub":
        check_classification_targets(Y[:, 0])
    return Y[:, 0]


def _compute_class_weights(
    class_weight: Any, classes: np.ndarray, totals: np.ndarray | None
) -> np.ndarray | None:
    labels = classes.tolist()
    if isinstance(class_weight, dict):
        if unknown := set(class_weight) - set(labels):
            raise ValueError(f"class_weight names {sorted(unknown, key=str)}, but the classes are {labels}.")
        return np.array(
            [validate_number("class_weight", class_weight.get(each, 1), allow_zero=True) for each in labels]
        )
    if validate_choice("class_weight, if it is not a dict,", class_weight, ("balanced", None)) is None:
        return None
    if totals is None:
        raise ValueError(
            'class_weight="balanced" needs all the labels at once. For partial_fit, pass a dict.'
        )
    return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)


def _can_represent(dtype: np.dtype, classes: np.ndarray) -> bool:
    try:
        return bool((classes.astype(dtype).astype(classes.dtype) == classes).all())
    except ValueError:
        return False


def _count_classes(_: Backend, batch: Batch) -> list[np.ndarray]:
    """Return the classes, and the total weight of each."""
    classes, codes = np.unique(validate_labels(batch.Y), return_inverse=True)
    return [classes, np.bincount(codes, None if batch.weights is None else to_host(batch.weights))]


def _merge_counts(a: list[np.ndarray], b: list[np.ndarray]) -> list[np.ndarray]:
    classes, codes = np.unique(np.concatenate([a[0], b[0]]), return_inverse=True)
    return [classes, np.bincount(codes, np.concatenate([a[1], b[1]]))]


def _encode_batch(classes: np.ndarray, class_weights: np.ndarray | None, _: Backend, batch: Batch) -> Batch:
    Y = batch.Y == classes
    if not (is_known := Y.any(axis=1)).all():
        raise ValueError(
            f"y holds the label {batch.Y[~is_known].tolist()[0][0]!r}, which is not among {classes.tolist()}."
        )
    if class_weights is None:
        return batch._replace(Y=Y)
    weights = class_weights[Y.argmax(axis=1)]
    return batch._replace(Y=Y, weights=weights if batch.weights is None else weights * to_host(batch.weights))


def _decode_labels(classes: np.ndarray, outputs: Array) -> Array:
    backend = get_array_backend(outputs)
    indices = backend.find_row_maxima(outputs)
    if classes.dtype.kind in "fiub":
        return backend.asarray(classes)[indices]
    if backend.is_traced(indices):
        raise TypeError(
            f"A traced program cannot return text labels such as {classes[0]!r}. Use predict_proba."
        )
    return classes[backend.to_numpy(indices)]


def _compute_margins(outputs: Array) -> Array:
    return outputs[:, 1] - outputs[:, 0] if outputs.shape[1] == 2 else outputs


def _compute_probabilities(calibrator: ProbabilityCalibrator | None, outputs: Array) -> Array:
    return compute_probabilities(get_array_backend(outputs).xp, calibrator, outputs)
