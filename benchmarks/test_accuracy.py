"""Accuracy on the public tables, over three random 70/30 splits, with every model at its defaults."""

from functools import partial

import numpy as np
import pytest
from sklearn.metrics import log_loss, r2_score

import elmx
from benchmarks import trees
from benchmarks.jobs import get_job
from benchmarks.real_tables import (
    CLASSIFICATION,
    HOLDOUT_TABLES,
    INDEX,
    REGRESSION,
    create_splits,
    load_frames,
)

pytestmark = pytest.mark.on("numpy")
SPLIT_COUNT = 3
SEVERAL_OUTPUTS = [name for name in REGRESSION if len(INDEX[name]["targets"]) > 1]
LARGE_TABLES = [name for name in REGRESSION if INDEX[name]["rows"] > 2000]

ELMX_REGRESSORS = {
    "ELM": elmx.ELMRegressor,
    "automatic": elmx.AutoELMRegressor,
    "FWKELM": elmx.FWKELMRegressor,
}
REGRESSORS = ELMX_REGRESSORS | {"LightGBM": trees.create_lightgbm, "CatBoost": trees.create_catboost}
CLASSIFIERS = {
    "ELM": elmx.ELMClassifier,
    "automatic": elmx.AutoELMClassifier,
    "LightGBM": trees.create_lightgbm_classifier,
    "CatBoost": trees.create_catboost_classifier,
}


def fit_each(create_model, data_splits):
    return [create_model(random_state=seed).fit(X, Y) for seed, (X, _, Y, _) in enumerate(data_splits)]


def compute_mean_score(score, models, data_splits):
    return np.mean([score(model, X, Y) for model, (_, X, _, Y) in zip(models, data_splits, strict=True)])


def compute_r2(model, X, Y):
    return r2_score(Y, model.predict(X))


@pytest.fixture
def data_splits(name, limit_row_count):
    return [
        [part[: limit_row_count(len(part))] for part in split]
        for split in create_splits(load_frames(name), SPLIT_COUNT)
    ]


def select_first_target(data_splits):
    return [[X, unseen, Y.iloc[:, 0], actual.iloc[:, 0]] for X, unseen, Y, actual in data_splits]


def time_fits(timer, create_model, data_splits, table, name, implementation):
    X, _, Y, _ = data_splits[0]
    outputs = f" → {Y.shape[1]}" if Y.ndim > 1 else ""
    shape = f"{INDEX[name]['rows']:,} × {X.shape[1]}{outputs}"
    timer.metrics |= {"fits": len(data_splits), "shape": shape, "is_holdout": name in HOLDOUT_TABLES}
    return timer(partial(fit_each, create_model, data_splits), table, name, implementation, once=True)


@pytest.fixture(scope="module", autouse=True)
def libraries_loaded():
    """Exclude import time from the first table. The `commands` suite times first calls."""
    inputs, targets = elmx.datasets.building_energy(50)
    for create_model in REGRESSORS.values():
        create_model(random_state=0).fit(inputs, targets["heating"])


@pytest.mark.parametrize("model", REGRESSORS)
@pytest.mark.parametrize("name", REGRESSION)
def test_first_output(timer, data_splits, name, model):
    data_splits = select_first_target(data_splits)
    models = time_fits(timer, REGRESSORS[model], data_splits, "regression", name, model)
    timer.metrics["R²"] = compute_mean_score(compute_r2, models, data_splits)


@pytest.mark.parametrize("model", [*REGRESSORS, "CatBoost/MultiRMSE"])
@pytest.mark.parametrize("name", SEVERAL_OUTPUTS)
def test_all_outputs(timer, data_splits, name, model):
    models = time_fits(
        timer, REGRESSORS.get(model, trees.create_catboost_joint), data_splits, "outputs", name, model
    )
    timer.metrics["R²"] = compute_mean_score(compute_r2, models, data_splits)


@pytest.mark.parametrize("model", CLASSIFIERS)
@pytest.mark.parametrize("name", CLASSIFICATION)
def test_classification(timer, data_splits, name, model):
    def compute_log_loss(model, X, y):
        return log_loss(y, model.predict_proba(X), labels=model.classes_)

    data_splits = select_first_target(data_splits)
    models = time_fits(timer, CLASSIFIERS[model], data_splits, "classification", name, model)
    timer.metrics["accuracy"] = compute_mean_score(lambda model, X, y: model.score(X, y), models, data_splits)
    timer.metrics["log loss"] = compute_mean_score(compute_log_loss, models, data_splits)


def compute_interval_score(lower, upper, actual, coverage=0.9):
    """Gneiting and Raftery's interval score: width + each miss × 2 / (1 − coverage). Lower is better."""
    misses = np.maximum(lower - actual, 0) + np.maximum(actual - upper, 0)
    return np.mean(upper - lower + 2 / (1 - coverage) * misses)


@pytest.mark.parametrize("model", ELMX_REGRESSORS)
@pytest.mark.parametrize("name", LARGE_TABLES)
def test_intervals(timer, data_splits, name, model):
    data_splits = select_first_target(data_splits)
    models = time_fits(timer, ELMX_REGRESSORS[model], data_splits, "intervals", name, model)
    coverages, gains = [], []
    for fitted, (_, X, _, y) in zip(models, data_splits, strict=True):
        actual, predictions, (lower, upper) = (
            np.asarray(y),
            fitted.predict(X),
            fitted.predict_interval(X, 0.9),
        )
        inside = (lower <= actual) & (actual <= upper)
        coverages.append([quintile.mean() for quintile in np.array_split(inside[np.argsort(predictions)], 5)])
        width = np.quantile(
            abs(actual - predictions), 0.9
        )  # from the test rows, which favors the constant width
        constant_width_score = compute_interval_score(predictions - width, predictions + width, actual)
        gains.append(1 - compute_interval_score(lower, upper, actual) / constant_width_score)
    timer.metrics |= {
        "coverage": np.mean(coverages),
        "min_quintile_coverage": np.mean(coverages, axis=0).min(),
        "gain": np.mean(gains),
    }


INTERACTIONS = {
    "x₁x₂ + x₃x₄": lambda X: X[:, 0] * X[:, 1] + X[:, 2] * X[:, 3],
    "Friedman's first function": lambda X: (
        10 * np.sin(np.pi * (X[:, 0] + 1) * (X[:, 1] + 1) / 4)
        + 5 * X[:, 2] ** 2
        + 5 * X[:, 3]
        + 2.5 * X[:, 4]
    ),
    "nested thresholds": lambda X: np.where(X[:, 0] > 0.2, X[:, 1] > -0.3, 2.0 * (X[:, 2] > 0.5)),
}


@pytest.mark.parametrize("model", ["ELM", "automatic", "LightGBM"])
@pytest.mark.parametrize("feature_count", [30, 300])
@pytest.mark.parametrize("function", INTERACTIONS)
def test_few_informative_features(timer, function, feature_count, model):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (8000, feature_count))
    y = INTERACTIONS[function](X)
    y = y + 0.2 * y.std() * rng.standard_normal(len(y))
    fit = partial(REGRESSORS[model](random_state=0).fit, X[:5000], y[:5000])
    fitted = timer(fit, "interactions", f"{function}, among {feature_count}", model, once=True)
    timer.metrics["R²"] = f"R² {compute_r2(fitted, X[5000:], y[5000:]):.3f}"


@pytest.mark.parametrize("name", [name for name in REGRESSION if name in ("energy", "kin8nm", "california")])
def test_pruning(timer, data_splits, name):
    unpruned = fit_each(partial(elmx.ELMRegressor, 500, init="sparse"), data_splits)
    pruned = timer(lambda: [model.prune(30) for model in unpruned], "pruning", name, once=True)
    retrained = fit_each(partial(elmx.ELMRegressor, 30, init="sparse"), data_splits)
    for label, models in {"500 nodes": unpruned, "pruned to 30": pruned, "30 fresh nodes": retrained}.items():
        timer.metrics[label] = f"{compute_mean_score(compute_r2, models, data_splits):.3f}"


@pytest.mark.parametrize("row_count", [10_000, 100_000, 1_000_000])
def test_automatic_model_scales(timer, limit_row_count, row_count):
    job, model = get_job(limit_row_count(row_count), 1, 20, 1), elmx.AutoELMRegressor(random_state=0)
    timer(partial(model.fit, job.X, job.Y), "automatic", f"{row_count:,} × 20", once=True)
    timer.metrics |= job.evaluate_accuracy(model.predict, same_model=False) | {
        "Nodes": f"{model.n_hidden_:,}"
    }
