"""Every model at its defaults, on test rows that are unlike its training rows."""

import numpy as np
import pytest

import elmx
from benchmarks import trees
from benchmarks.real_tables import CLASSIFICATION, REGRESSION
from benchmarks.shifted_splits import create_shifted_splits

pytestmark = pytest.mark.on("numpy")
MODELS = {
    "ELM": elmx.ELMRegressor,
    "FWKELM": elmx.FWKELMRegressor,
    "kernel": elmx.KernelELMRegressor,
    "CV": elmx.ELMRegressorCV,
    "ensemble": elmx.ELMEnsembleRegressor,
    "automatic": elmx.AutoELMRegressor,
    "LightGBM": trees.create_lightgbm,
    "linear": elmx.BaselineRegressor,
}
CLASSIFIERS = {
    "ELM": elmx.ELMClassifier,
    "FWKELM": elmx.FWKELMClassifier,
    "automatic": elmx.AutoELMClassifier,
    "LightGBM": trees.create_lightgbm_classifier,
    "linear": elmx.BaselineClassifier,
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", REGRESSION)
def test_shifted_splits(timer, limit_row_count, name, model):
    splits = create_shifted_splits(name, max_row_count=limit_row_count(6000))

    def fit_each():
        return [MODELS[model](random_state=0).fit(split.X, split.Y) for split in splits]

    models = timer(fit_each, "shifted", name, model, once=True)
    timer.metrics["splits"] = [_score_split(*pair) for pair in zip(splits, models, strict=True)]


def _score_split(split, model):
    scores = {"kind": split.kind, "core": split.is_core, "is_holdout": split.is_holdout}
    scores["skill"] = split.compute_skill(model.predict(split.X_test))
    if getattr(model, "has_guard_", False):
        lower, upper = model.predict_interval(split.X_test, 0.9)
        scores["coverage"] = np.mean((lower <= split.Y_test) & (split.Y_test <= upper))
    return scores


@pytest.mark.parametrize("model", CLASSIFIERS)
@pytest.mark.parametrize("name", CLASSIFICATION)
def test_shifted_classes(timer, limit_row_count, name, model):
    splits = create_shifted_splits(name, max_row_count=limit_row_count(6000))

    def fit_each():
        return [CLASSIFIERS[model](random_state=0).fit(split.X, split.Y.argmax(axis=1)) for split in splits]

    models = timer(fit_each, "shifted-classes", name, model, once=True)
    timer.metrics["splits"] = [_score_classes(*pair) for pair in zip(splits, models, strict=True)]


def _score_classes(split, model):
    """The skill is Brier's, of the probabilities against the classes' frequencies in training."""
    probabilities = np.zeros(split.Y_test.shape)
    probabilities[:, model.classes_] = model.predict_proba(split.X_test)
    errors = (((split.Y_test - each) ** 2).sum() for each in (probabilities, split.Y.mean(axis=0)))
    accuracy = np.mean(probabilities.argmax(axis=1) == split.Y_test.argmax(axis=1))
    return {"kind": split.kind, "skill": 1 - np.divide(*errors), "accuracy": accuracy}
