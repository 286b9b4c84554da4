"""The baselines equal scikit-learn's own pipelines."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import scale

import elmx

X, LABELS = load_iris(return_X_y=True)
BP_SETTINGS = {"activation": "tanh", "solver": "lbfgs", "max_iter": 5, "random_state": 0}

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True)
def limit_steps(monkeypatch):
    """Over many steps, L-BFGS amplifies the rounding of the scaled inputs."""
    monkeypatch.setattr("elmx.estimators.baseline_training.BP_STEP_COUNT", BP_SETTINGS["max_iter"])


@pytest.mark.parametrize("target_count", [1, 2])
@pytest.mark.parametrize(
    ("method", "reference"),
    [
        ("mean", DummyRegressor()),
        ("linear", RidgeCV(np.geomspace(1e-4, 1e4, 9), alpha_per_target=True)),
        ("bp", MLPRegressor(hidden_layer_sizes=(10,), **BP_SETTINGS)),
    ],
)
def test_regressor_matches_scikit_learn(method, reference, target_count):
    inputs, Y = X[:, :2], X[:, 2 : 2 + target_count].squeeze()
    expected = reference.fit(scale(inputs), scale(Y)).predict(scale(inputs)) * Y.std(axis=0) + Y.mean(axis=0)
    assert_allclose(elmx.BaselineRegressor(method, random_state=0).fit(inputs, Y).predict(inputs), expected)


@pytest.mark.parametrize("labels", [LABELS, LABELS == 1], ids=["three classes", "two classes"])
@pytest.mark.parametrize(
    ("method", "reference"),
    [
        ("mean", DummyClassifier()),
        ("linear", LogisticRegression()),
        ("bp", MLPClassifier((10,), **BP_SETTINGS)),
    ],
)
def test_saved_classifier_matches_scikit_learn(tmp_path, method, reference, labels):
    elmx.BaselineClassifier(method, random_state=0).fit(X, labels).save(tmp_path / "model.elmx")
    expected = reference.fit(scale(X), labels).predict_proba(scale(X))
    assert_allclose(elmx.load(tmp_path / "model.elmx").predict_proba(X), expected, atol=1e-9)


@pytest.mark.parametrize("method", ["bp", "linear", "mean"])
def test_constant_targets_are_predicted(method):
    assert_allclose(elmx.BaselineRegressor(method).fit(X, np.full(150, 7.0)).predict(X), 7)
    assert set(elmx.BaselineClassifier(method).fit(X, ["a"] * 150).predict(X)) == {"a"}
