"""`evaluate` with `interval`, for an estimator and for a `TableModel`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import elmx
from elmx.data.batch import Batch
from elmx.table_model.validation import score_estimator

X, Y = elmx.datasets.building_energy(200)
Y = Y[["heating", "cooling"]]
TABLE = X.join(Y)


def assert_interval_scores(scores, model, actual):
    lower, upper = model.predict_interval(X[120:], 0.7)
    assert_allclose(scores["coverage"], ((lower <= actual) & (actual <= upper)).mean(axis=0))
    assert_allclose(scores["mean_width"], (upper - lower).mean(axis=0))
    assert scores["coverage"].between(0.4, 0.95).all()


@pytest.mark.parametrize("y", [Y, Y["heating"]], ids=["two outputs", "one output"])
def test_regressor_scores_its_intervals(y):
    model = elmx.ELMRegressor(20, random_state=0).fit(X[:120], y[:120])
    reordered = y[120:] if y.ndim == 1 else y.iloc[120:, ::-1]
    assert_interval_scores(model.evaluate(X[120:], reordered, interval=0.7), model, y[120:].to_numpy())
    assert list(model.evaluate(X, y)) == ["r2", "rmse", "mae"]


def test_table_model_scores_its_intervals_in_one_pass():
    model = elmx.TableModel("elm", n_hidden=20).fit(TABLE[:120], list(Y))
    scores = model.evaluate(TABLE[120:], measures="nse", interval=0.7)
    assert list(scores) == ["nse", "coverage", "mean_width", "rows"]
    assert_interval_scores(scores, model, Y[120:].to_numpy())
    batches = (Batch(X[rows], Y[rows].to_numpy()) for rows in (np.s_[120:123], np.s_[123:]))
    streamed = score_estimator(model.estimator_, model.rules_, batches, 0.7)
    assert_interval_scores(streamed, model, Y[120:].to_numpy())


def test_model_without_intervals_is_rejected():
    with pytest.raises(ValueError, match="no held-out errors"):
        elmx.ELMRegressor(5, alpha=1.0).fit(X, Y).evaluate(X, Y, interval=0.9)
    model = elmx.TableModel("elm", n_hidden=5, alpha=1.0).fit(TABLE, list(Y), test_size=0)
    with pytest.raises(ValueError, match="no held-out errors"):
        model.evaluate(TABLE, interval=0.9)
    with pytest.raises(ValueError, match=r"interval must be .* got 90"):
        model.evaluate(TABLE, interval=90)
    labeled = X.assign(label=np.where(Y["heating"] > Y["heating"].median(), "high", "low"))
    with pytest.raises(ValueError, match="predicts labels"):
        elmx.TableModel("elm", n_hidden=5).fit(labeled, "label").evaluate(labeled, interval=0.9)
