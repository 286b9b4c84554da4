"""Accuracy against rows and against effort, on the public tables of over 100,000 rows, and on images."""

from functools import partial

import pytest
from sklearn.metrics import r2_score

import elmx
from benchmarks import trees
from benchmarks.real_tables import HOLDOUT_TABLES, LARGE_REGRESSION, split_images, split_large_table

pytestmark = pytest.mark.on("numpy")

ROW_FRACTIONS = (0.01, 0.1, 1)
MODELS = {
    "ELM": elmx.ELMRegressor,
    "FWKELM": elmx.FWKELMRegressor,
    "automatic": elmx.AutoELMRegressor,
    "LightGBM": trees.create_lightgbm,
    "large LightGBM": trees.create_large_lightgbm,
    "CatBoost": trees.create_one_hot_catboost,
}
IMAGE_MODELS = {
    "ELM": elmx.ELMClassifier,
    "kernel": elmx.KernelELMClassifier,
    "LightGBM": trees.create_lightgbm_classifier,
}


def time_fit(timer, model, name, row_count, table, implementation):
    X, X_test, y, y_test = split_large_table(name)
    timer(partial(model.fit, X[:row_count], y[:row_count]), table, name, implementation, once=True)
    timer.metrics |= {
        "R²": r2_score(y_test, model.predict(X_test)),
        "rows": row_count,
        "is_holdout": name in HOLDOUT_TABLES,
    }


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("fraction", ROW_FRACTIONS)
@pytest.mark.parametrize("name", LARGE_REGRESSION)
def test_rows(timer, limit_row_count, name, fraction, model):
    row_count = limit_row_count(int(fraction * len(split_large_table(name)[0])))
    time_fit(timer, MODELS[model](random_state=0), name, row_count, "scaling", model)


@pytest.mark.parametrize("effort", [0.25, 4])
@pytest.mark.parametrize("name", LARGE_REGRESSION)
def test_effort(timer, limit_row_count, name, effort):
    row_count = limit_row_count(len(split_large_table(name)[0]))
    time_fit(
        timer, elmx.AutoELMRegressor(effort, random_state=0), name, row_count, "scaling", f"effort={effort}"
    )


@pytest.mark.parametrize("model", IMAGE_MODELS)
def test_images(timer, limit_row_count, model):
    X, X_test, y, y_test = split_images()
    row_count = limit_row_count(len(X))
    fit = partial(IMAGE_MODELS[model](random_state=0).fit, X[:row_count], y[:row_count])
    fitted = timer(fit, "images", "Fashion-MNIST, 60,000 × 784", model, once=True)
    timer.metrics["accuracy"] = f"accuracy {fitted.score(X_test, y_test):.3f}"
