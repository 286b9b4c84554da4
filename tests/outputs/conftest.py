"""Models of every kind, which each export format must reproduce."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import elmx
from elmx.core.activations import DENSE_ACTIVATIONS, RBF_ACTIVATIONS
from elmx.core.hidden_layer import create_rbf_layer
from elmx.core.network import Network
from elmx.core.scaler import SCALINGS, Scaler
from elmx.predictor import Predictor
from tests.support.reference import simulate_fine_detail

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def exportable():
    """Maps a name to a fitted estimator and rows that it has not seen."""
    rng = np.random.default_rng(0)
    X, X_test = np.split(rng.standard_normal((120, 3)) * [1, 5, 0.1] + [0, 20, -3], [90])
    Y = np.column_stack([np.sin(X[:, 0]) + X[:, 1], 1000 + X[:, 0] * X[:, 2]])
    codes = np.digitize(X[:, 0], [-0.5, 0.5])
    regressors = {
        **{name: elmx.ELMRegressor(20, activation=name) for name in DENSE_ACTIVATIONS},
        **{name: elmx.KernelELMRegressor(kernel=name) for name in RBF_ACTIVATIONS},
        **{f"scaling {name}": elmx.ELMRegressor(20, scaling=name) for name in SCALINGS},
        "classic": elmx.ELMRegressor(30, init="uniform", solver="pinv", fit_intercept=False),
        "logarithm": elmx.ELMRegressor(20, target_transform="log"),
        "one node": elmx.ELMRegressor(1),
        "fwkelm": elmx.FWKELMRegressor(20),
        "given weights": elmx.FWKELMRegressor(20, weighting=[3, 1, 0], scaling="robust"),
        "cv": elmx.ELMRegressorCV((5, 10)),
        "auto": elmx.AutoELMRegressor(effort=0.1),
        "ensemble": elmx.ELMEnsembleRegressor(
            elmx.ELMRegressor(10), n_members=3, method="boost", activations=("sigmoid", "relu")
        ),
    }
    classifiers = {
        "text labels": (elmx.ELMClassifier(20), np.array(["low", "中", "élevé"])[codes]),
        "integer labels": (elmx.FWKELMClassifier(20), 10 * codes - 3),
        "true or false": (elmx.ELMClassifier(20), codes > 0),
        "auto labels": (elmx.AutoELMClassifier(effort=0.1), codes),
    }
    classifiers["given alpha"] = elmx.ELMClassifier(20, alpha=0.1), codes
    cases = {name: (model, Y) for name, model in regressors.items()} | classifiers
    cases["one output"] = elmx.ELMRegressor(20), Y[:, 0]
    models = {
        name: (model.set_params(random_state=0).fit(X, y), X_test) for name, (model, y) in cases.items()
    }
    for name in ("tanh", "fwkelm", "logarithm", "auto", "text labels"):
        models[f"{name}, novel rows"] = models[name][0], X_test * [3, 1, 1] + [0, 15, 0]
    X_large, Y_large = simulate_fine_detail(8000)
    local_model = elmx.ELMRegressor(random_state=0).fit(X_large, Y_large)
    assert local_model.n_local_layers_
    models["local layers"] = local_model, 1.1 * simulate_fine_detail(30, seed=1)[0]
    models["one input"] = elmx.ELMRegressor(20, random_state=0).fit(X[:, :1], Y[:, :1]), X_test[:, :1]
    X_missing, empty = np.where(X > [1, 99, -2.9], np.nan, X), np.full((len(X), 1), np.nan)
    imputing_model = elmx.ELMRegressor(20, random_state=0).fit(np.hstack([empty, X_missing]), Y)
    models["missing values"] = (
        imputing_model,
        np.where(rng.random((30, 4)) < 0.3, np.nan, np.hstack([X_test[:, :1], X_test])),
    )
    X_integer = rng.integers(8, size=(700, 3)).astype(float)
    rules = (
        5.0 * ((X_integer[:, 0] > 3) & (X_integer[:, 1] < 5))
        + (X_integer[:, 2] > 1)
        + 0.1 * rng.standard_normal(700)
    )
    models["rules"] = (
        elmx.AutoELMRegressor(effort=0.3, random_state=0).fit(X_integer[:600], rules[:600]),
        X_integer[600:],
    )
    assert any(network.layer.scaler.thresholds for network in models["rules"][0].networks_)
    models["far outliers"] = models["scaling robust"][0], X_test * [1e200, -1e9, 1]
    models["matrix projection"] = _create_projected_rbf_model(X, Y, rng), X_test
    return models


def _create_projected_rbf_model(X, Y, rng):
    scaler = Scaler(
        X.mean(axis=0), 1 / X.std(axis=0), uses_asinh=True, projection=rng.standard_normal((3, 2))
    )
    layer = create_rbf_layer(scaler, scaler.transform(X[:7]), rng.uniform(0.1, 1, (7, 2)), "matern")
    model = elmx.ELMEnsembleRegressor(elmx.ELMRegressor(5), n_members=1, random_state=0).fit(X, Y)
    networks = [*model.networks_, Network(layer, rng.standard_normal((7, 2)), np.ones(2))]
    model._fitted = model._fitted.replace_predictor(Predictor(networks))
    return model


@pytest.fixture(scope="session")
def mixed_table():
    """A TableModel of every column type, and rows with missing values, unseen categories and variants."""
    rng, row_count = np.random.default_rng(1), 400
    table = pd.DataFrame(
        {
            "site": rng.choice(["north", "北京", "café", None], row_count),
            "predictions": np.where(rng.random(row_count) < 0.1, np.nan, rng.standard_normal(row_count)),
            "glazed": rng.choice([True, False], row_count),
            "面积 (m²)": rng.uniform(50, 90, row_count),
            "floor": rng.integers(1, 4, row_count),
            "built": pd.Timestamp("1969") + pd.to_timedelta(rng.integers(20_000, size=row_count), unit="h"),
            "version": rng.choice(["1.10", "2.20", "alpha", "beta", "rc"], row_count),
            "street": [f"Street {number}" for number in rng.integers(60, size=row_count)],
        }
    )
    table["load"] = table.predictions.fillna(3) + (table.site == "北京") + table.glazed * table.floor
    table["load"] += table.built.dt.hour / 12 + table.street.str.len() + (table.version == "1.10")
    model = elmx.TableModel("elm", n_hidden=30).fit(table, "load", test_size=0, categorical=["floor"])
    X_test = pd.DataFrame(
        {
            "site": ["北京", "south", "", "cafe\u0301", "North"],
            "predictions": [0.5, np.nan, 1, np.nan, 0],
            "glazed": [1, 0, 0, np.nan, 1],
            "面积 (m²)": [np.nan, 60, 70, -9999, 80],
            "floor": ["1", "2.0", "3", "4", ""],
            "built": pd.to_datetime(
                ["1969-03-01 00:00", "1970-03-02 00:00", None, "1950-01-01 07:30", "2030-06-06 18:00"]
            ),
            "version": ["1.10", "2.20", "RC", "1.10", "3"],
            "street": ["Street 1", "sTreet  22", "n/a", "Lane", "STREET 7"],
        }
    )
    exported_inputs = X_test.assign(built=(X_test.built - pd.Timestamp("1970")).dt.total_seconds())
    return model, exported_inputs, model.predict(X_test)


@pytest.fixture(scope="session")
def format_1():
    """Return a function that loads a model file of format 1 by name."""
    return lambda name: elmx.load(Path(__file__).parents[1] / "saved" / "v1" / f"{name}.elmx")
