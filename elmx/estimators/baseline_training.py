"""Train the models that an ELM is compared with, by scikit-learn, on standardized host rows.

Each is a network of one hidden layer, so it predicts, saves and exports as any other model does. A linear
model has one identity node for each output.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from elmx.backends import Backend
from elmx.core.hidden_layer import create_dense_layer
from elmx.core.network import Network
from elmx.core.scaler import Scaler, fit_scaler
from elmx.data.batch import Batch
from elmx.data.dataset import Dataset
from elmx.data.profile import DataProfile, ProfileOptions
from elmx.training.result import TrainingResult

BASELINE_METHODS = ("bp", "linear", "mean")

# The sizes in the published comparison of ELM with back-propagation (BP).
BP_NODE_COUNT, BP_STEP_COUNT = 10, 1000

_MIN_CLASS_FRACTION = 1e-15  # of a class whose rows all have weight zero


@dataclass(frozen=True)
class BaselineTrainer:
    method: str
    seed: int
    is_classification: bool
    """The targets are then one-hot, and the outputs are logits."""

    def get_profile_options(self, backend: Backend, dataset: Dataset) -> ProfileOptions:
        return ProfileOptions(None, with_moments=True)

    def train(self, backend: Backend, dataset: Dataset, profile: DataProfile) -> TrainingResult[None]:
        """The dataset's rows are in memory."""
        assert dataset.batch is not None
        scaler, mean, std = (
            fit_scaler("standard", profile),
            profile.targets.mean,
            profile.targets.variance**0.5,
        )
        if self.method == "mean" or not np.ptp(profile.targets.bounds, axis=0).any():
            outputs = np.log(np.maximum(mean, _MIN_CLASS_FRACTION)) if self.is_classification else mean
            network = _create_linear_network(scaler, np.zeros((len(mean), profile.feature_count)), outputs)
            return TrainingResult([network], None, None)

        rows = dataset.batch.to_host()
        rows = rows._replace(X=scaler.transform(rows.X))
        # The iteration limits are part of each method's definition.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            if self.is_classification:
                return TrainingResult([self._fit_classifier(scaler, rows)], None, None)
            network = self._fit_regressor(
                scaler, rows._replace(Y=(rows.Y - mean) / np.where(std > 0, std, 1))
            )
        network = network.multiply(std)
        return TrainingResult([network._replace(intercept=network.intercept + mean)], None, None)

    def _fit_regressor(self, scaler: Scaler, rows: Batch) -> Network:
        from sklearn.linear_model import RidgeCV  # slow to import, and most fits need neither
        from sklearn.neural_network import MLPRegressor

        y = rows.Y[:, 0] if rows.Y.shape[1] == 1 else rows.Y
        if self.method == "bp":
            return self._fit_perceptron(MLPRegressor, scaler, rows._replace(Y=y))
        model = RidgeCV(np.geomspace(1e-4, 1e4, 9), alpha_per_target=True).fit(rows.X, y, rows.weights)
        return _create_linear_network(scaler, np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_))

    def _fit_classifier(self, scaler: Scaler, rows: Batch) -> Network:
        from sklearn.linear_model import LogisticRegression
        from sklearn.neural_network import MLPClassifier

        labels = rows.Y.argmax(axis=1)
        if self.method == "bp":
            network = self._fit_perceptron(MLPClassifier, scaler, rows._replace(Y=labels))
        else:
            model = LogisticRegression(max_iter=1000).fit(rows.X, labels, rows.weights)
            network = _create_linear_network(scaler, model.coef_, model.intercept_)
        # For two classes scikit-learn gives one logit, that of the second against the first.
        return network.multiply(np.array([0.0, 1.0])) if rows.Y.shape[1] == 2 else network

    def _fit_perceptron(self, model_class: type, scaler: Scaler, rows: Batch) -> Network:
        model = model_class(
            hidden_layer_sizes=(BP_NODE_COUNT,),
            activation="tanh",
            solver="lbfgs",
            max_iter=BP_STEP_COUNT,
            random_state=self.seed % 2**32,
        ).fit(rows.X, rows.Y, sample_weight=rows.weights)
        (W, output_weights), (b, intercept) = model.coefs_, model.intercepts_
        return Network(create_dense_layer(scaler, W, b, "tanh"), output_weights, intercept)


def _create_linear_network(scaler: Scaler, coefficients: np.ndarray, intercept: np.ndarray) -> Network:
    """`coefficients` is q×p."""
    layer = create_dense_layer(scaler, coefficients.T, np.zeros(len(intercept)), "identity")
    return Network(layer, np.eye(len(intercept)), intercept)
