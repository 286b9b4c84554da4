"""Input types other than float64 arrays, and parameter changes between calls. All data is simulated."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import StratifiedKFold

import elmx
from tests.support.reference import assert_agrees, random_layer, simulate

X, Y = simulate(150, inputs=3)
y, IS_HIGH = Y[:, 0], Y[:, 0] > Y[:, 0].mean()


@pytest.fixture(
    params=[
        elmx.ELMRegressor(20),
        elmx.FWKELMRegressor(20, n_bootstrap=10),
        elmx.KernelELMRegressor(),
        elmx.ELMRegressorCV((10, 20)),
        elmx.ELMEnsembleRegressor(elmx.ELMRegressor(10), n_members=2, method="boost"),
        elmx.AutoELMRegressor(0.02),
    ],
    ids=lambda model: type(model).__name__,
)
def model(request):
    return clone(request.param).set_params(random_state=0)


CONTAINERS = {
    "uint8": ((X * 250).astype(np.uint8), (y * 50 + 100).astype(np.uint8)),
    "bool": (X > 0.5, IS_HIGH),
    "float16": ((X * 6e4).astype(np.float16), (y * 1e3).astype(np.float16)),
    "float32 with offsets": ((X * 10 + 1e6).astype(np.float32), (y + 1e4).astype(np.float32)),
    "longdouble": (X.astype(np.longdouble), y.astype(np.longdouble)),
    "lists": (X.tolist(), y.tolist()),
    "nullable and text": (
        pd.DataFrame(np.rint(X * 20)).astype({0: "Int64", 1: str, 2: "Float32"}),
        pd.Series(y, dtype="Float64"),
    ),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_predictions_do_not_depend_on_dtype_or_container(model, container):
    inputs, targets = CONTAINERS[container]
    exact = [np.asarray(table, np.float64) for table in CONTAINERS[container]]
    assert_agrees(clone(model).fit(inputs, targets).predict(inputs), model.fit(*exact).predict(exact[0]))


def test_extreme_rows_give_bounded_predictions(model):
    predictions = model.fit(X, y).predict([[1e30, -1e30, 0.5], [1e308, -1e308, 0.5]])
    assert (np.abs(predictions - y.mean()) < 10 * y.std()).all()


def test_with_no_guard_extreme_rows_give_finite_predictions_or_an_error():
    model = elmx.ELMRegressor(20, alpha=1e-3, random_state=0).fit(X, y)
    assert np.isfinite(model.predict([[1e30, -1e30, 0.5]])).all()
    with pytest.raises(ValueError, match="predictions overflow"), np.errstate(all="ignore"):
        model.predict([[1e308, -1e308, 0.5]])


@pytest.mark.parametrize("outliers", [[9999], [1e12], [-9999, 1e12]], ids=str)
@pytest.mark.parametrize(
    "estimator",
    [elmx.ELMRegressor(), elmx.FWKELMRegressor(weighting="learned"), elmx.AutoELMRegressor(0.02)],
    ids=lambda model: type(model).__name__,
)
def test_feature_outliers_do_not_suppress_their_column(estimator, outliers):
    X_with_outliers = X.copy()
    X_with_outliers[: len(outliers), 0] = outliers
    unseen, actual = simulate(200, inputs=3, seed=1)
    assert (
        clone(estimator).set_params(random_state=0).fit(X_with_outliers, y).score(unseen, actual[:, 0]) > 0.9
    )


def test_threads_share_a_model_whose_solve_is_pending():
    model = elmx.ELMRegressor(20, random_state=0).partial_fit(X, Y)
    expected = pickle.loads(pickle.dumps(model)).predict(X)
    with ThreadPoolExecutor(4) as pool:
        for predictions in pool.map(model.predict, [X] * 8):
            assert_agrees(predictions, expected)


@pytest.mark.parametrize("names", [["heat", "cold"], [7, 3]], ids=str)
def test_targets_are_matched_by_name_when_scoring_and_calibrating(names):
    targets = pd.DataFrame(Y, columns=names)
    model, swapped = elmx.ELMRegressor(20).fit(X, targets), targets[names[::-1]]
    assert model.score(X, swapped) == pytest.approx(model.score(X, targets))
    pd.testing.assert_frame_equal(model.evaluate(X, swapped), model.evaluate(X, targets))
    expected = model.calibrate(X, targets).predict_interval(X)
    assert_array_equal(model.calibrate(X, swapped).predict_interval(X), expected)


@pytest.mark.parametrize("vector", [y, pd.Series(y)], ids=["array", "series"])
def test_one_dimensional_input_error_suggests_reshape(vector):
    with pytest.raises(ValueError, match=r"of shape \(150,\). Reshape your data"):
        elmx.ELMRegressor().fit(vector, y)


def test_dates_and_durations_are_refused_as_numbers():
    with pytest.raises(ValueError, match=r"Column 0 .* of X is not numeric \(it holds Timestamp"):
        elmx.ELMRegressor(10).fit(X[:, :1], y).predict(np.arange(150).astype("datetime64[D]")[:, None])
    with pytest.raises(ValueError, match=r"y is not numeric \(it holds timedelta64"):
        elmx.ELMRegressor().fit(X, np.arange(150).astype("timedelta64[s]"))


def test_out_must_be_able_to_hold_the_predictions():
    with pytest.raises(ValueError, match="out must hold floating-point"):
        elmx.ELMRegressor(10).fit(X, y).predict(X, out=np.zeros(150, int))
    model = elmx.ELMClassifier(10).fit(X, np.where(IS_HIGH, "high", "low"))
    for dtype in ("U1", float):
        with pytest.raises(ValueError, match="cannot hold"):
            model.predict(X, out=np.zeros(150, dtype))
    assert_array_equal(model.predict(X, out=np.zeros(150, "U9")), model.predict(X))


@pytest.mark.parametrize("dtype", ["boolean", "Int64", "Float64", "category", "object"])
def test_labels_in_any_pandas_type(dtype):
    labels, model = pd.Series(IS_HIGH.astype(int)).astype(dtype), elmx.ELMClassifier(10, random_state=0)
    assert clone(model).fit(X, labels).score(X, labels) == model.fit(X, IS_HIGH).score(X, IS_HIGH)


@pytest.mark.parametrize(
    "labels",
    [
        ["high" if high else np.nan for high in IS_HIGH],
        ["high" if high else None for high in IS_HIGH],
        np.ma.masked_equal(IS_HIGH.astype(int), 0),
    ],
    ids=["nan", "none", "masked"],
)
def test_missing_label_is_refused(labels):
    with pytest.raises(ValueError, match="only whole numbers, with no NaN; got"):
        elmx.ELMClassifier(10).fit(X, labels)


@pytest.mark.parametrize(
    "to_container", [set, pd.Series.unique, pd.Series.tolist], ids=["set", "unique", "list"]
)
def test_classes_may_be_listed_in_any_container(to_container):
    labels = pd.Series(np.where(IS_HIGH, "high", "low"), dtype="string")
    model = elmx.ELMClassifier(10).partial_fit(X, labels, classes=to_container(labels))
    assert model.classes_.tolist() == ["high", "low"]


def test_splitter_receives_the_targets():
    splitter, model = StratifiedKFold(3), elmx.ELMRegressorCV((5, 10), random_state=0)
    expected = clone(model).set_params(cv=list(splitter.split(X, IS_HIGH))).fit(X, IS_HIGH)
    assert_array_equal(model.set_params(cv=splitter).fit(X, IS_HIGH).cv_errors_, expected.cv_errors_)


@pytest.mark.parametrize("first_method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("estimator", "change"),
    [
        (elmx.ELMRegressor(10), {"n_hidden": 20}),
        (elmx.ELMRegressor(10), {"activation": "relu"}),
        (elmx.ELMRegressor(10), {"fit_intercept": False}),
        (elmx.ELMRegressor(init=random_layer(3, 10)), {"init": random_layer(3, 10, seed=1)}),
        (elmx.FWKELMRegressor(10, weighting=[1, 2, 3]), {"weighting": [3, 2, 1]}),
    ],
)
def test_partial_fit_refuses_a_changed_layer(estimator, change, first_method):
    model = getattr(clone(estimator), first_method)(X, Y).set_params(**change)
    with pytest.raises(ValueError, match=f"{next(iter(change))} changed after training began"):
        model.partial_fit(X, Y)


@pytest.mark.parametrize("first_method", ["fit", "partial_fit"])
def test_partial_fit_uses_a_changed_alpha(first_method):
    model = elmx.ELMRegressor(init=random_layer(3, 10), scaling=None, alpha=1e-3)
    getattr(model, first_method)(X[:100], Y[:100]).set_params(alpha=5.0).partial_fit(X[100:], Y[100:])
    assert_agrees(model.predict(X), clone(model).fit(X, Y).predict(X))


def test_a_masked_target_is_not_scored_as_a_number():
    X, Y = simulate(100)
    with pytest.raises(ValueError, match="NaN"):
        elmx.ELMRegressor(20).fit(X, Y).score(X, np.ma.masked_greater(Y, 1))


def test_a_split_beyond_the_rows_is_refused():
    with pytest.raises(ValueError, match="beyond the 100 rows"):
        elmx.ELMRegressorCV(cv=[(range(80), range(80, 101))]).fit(*simulate(100))
