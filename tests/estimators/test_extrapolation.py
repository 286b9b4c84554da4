"""The extrapolation guard: covariate shift, duplicated rows, rare indicators and outliers.

All data is simulated.
"""

import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone

import elmx
from elmx.data.replicates import find_replicate_groups
from tests.support.reference import simulate

pytestmark = pytest.mark.slow

MODELS = {
    "elm": elmx.ELMRegressor(),
    "sparse": elmx.ELMRegressor(200, init="sparse"),
    "fwkelm": elmx.FWKELMRegressor(200),
    "learned fwkelm": elmx.FWKELMRegressor(200, weighting="learned"),
    "kernel": elmx.KernelELMRegressor(),
    "cv": elmx.ELMRegressorCV((40, 160)),
    "average": elmx.ELMEnsembleRegressor(elmx.ELMRegressor(60), n_members=2),
    "boost": elmx.ELMEnsembleRegressor(n_members=3, method="boost"),
    "auto": elmx.AutoELMRegressor(0.2),
}


@pytest.fixture(params=MODELS)
def model(request):
    return clone(MODELS[request.param]).set_params(random_state=0)


def simulate_river(row_count, seed):
    """Return nearly collinear flow and stage, and a positive target whose noise grows with flow."""
    rng = np.random.default_rng(seed)
    flow, season = rng.lognormal(0, 0.6, row_count), rng.random(row_count)
    X = np.c_[flow, np.sqrt(flow) + 0.01 * rng.normal(size=row_count), season]
    return X, flow**1.5 * (1.2 + np.sin(7 * season)) * rng.lognormal(0, 0.2, row_count)


def simulate_noisy(row_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 4))
    return X, np.sin(X[:, 0]) + 0.5 * X[:, 1] + 0.5 * rng.normal(size=row_count)


def compute_coverage(model, X, y):
    lower, upper = model.predict_interval(X, 0.9)
    return np.mean((lower <= y) & (y <= upper))


def test_covariate_shift_gives_bounded_predictions_and_high_novelty(model):
    (X, y), (X_test, actual) = simulate_river(600, 0), simulate_river(600, 1)
    shifted = X_test - [0, 0.3, 0]
    predictions, (lower, upper) = model.fit(X, y).predict(shifted), model.predict_interval(shifted)
    assert np.mean((predictions - actual) ** 2) < np.mean((y.mean() - actual) ** 2)
    assert 0 <= lower.min() <= predictions.min()
    assert predictions.max() < 2 * y.max()
    assert np.mean(model.novelty(shifted) > 1) > 0.95 > 0.05 > np.mean(model.novelty(X_test) > 1)
    assert np.median(upper - lower) > np.median(np.subtract(*model.predict_interval(X_test)[::-1]))


@pytest.mark.parametrize("source", ["partial_fit", "fit then partial_fit", "file"])
def test_streams_and_files_are_guarded_too(source, tmp_path):
    (X, y), (X_test, actual), model = (
        simulate_river(14_000, 0),
        simulate_river(2000, 1),
        elmx.FWKELMRegressor(100, random_state=0),
    )
    if source == "file":
        pd.DataFrame(np.c_[X, y], columns=[*"abcy"]).to_parquet(tmp_path / "river.parquet")
        model.fit(tmp_path / "river.parquet", "y")
    else:
        getattr(model, source.split()[0])(X[:7000], y[:7000]).partial_fit(X[7000:], y[7000:])
    predictions = model.predict(X_test - [0, 0.3, 0])
    assert 0 <= predictions.min() <= predictions.max() < 2 * y.max()
    assert 0.87 < compute_coverage(model, X_test, actual) < 0.94


def test_rows_added_after_fit_are_no_longer_novel():
    X, Y = simulate(4000, inputs=2)
    is_initial, model = X[:, 0] < 0.85, elmx.ELMRegressor(random_state=0)
    before = model.fit(X[is_initial], Y[is_initial]).score(X[~is_initial], Y[~is_initial])
    assert np.mean(model.novelty(X[~is_initial]) > 1) > 0.8
    assert model.partial_fit(X[~is_initial], Y[~is_initial]).score(X[~is_initial], Y[~is_initial]) > before
    assert np.mean(model.novelty(X[~is_initial]) > 1) < 0.15


def test_one_more_row_barely_changes_the_score():
    (X, y), (X_test, actual) = simulate_river(2001, 0), simulate_river(2000, 1)
    model = elmx.FWKELMRegressor(300, random_state=0).fit(X[:-1], y[:-1])
    before = model.score(X_test, actual)
    assert model.partial_fit(X[-1:], y[-1:]).score(X_test, actual) == pytest.approx(before, abs=0.005)


def test_the_guard_agrees_on_every_backend(backend):
    (X, y), X_test = simulate_river(400, 0), simulate_river(300, 1)[0] * [1.5, 1, 1]
    model = elmx.ELMRegressor(40, target_transform=0.5, backend="numpy", random_state=0).fit(X, y)

    def compute_results(table):
        results = model.predict(table), *model.predict_interval(table), model.novelty(table)
        return [backend.to_numpy(result) for result in (*results, model.novelty_by_input(table))]

    expected = compute_results(X_test)
    model.set_params(backend=backend.name)
    for result, reference in zip(compute_results(backend.asarray(X_test)), expected, strict=True):
        assert_allclose(result, reference, rtol=1e-7, atol=1e-9)


def test_novelty_is_attributed_to_the_changed_feature():
    X, y = simulate_river(1000, 0)
    table = pd.DataFrame(X, columns=["flow", "stage", "season"]).assign(
        site=np.resize(["a", "b"], 1000), dam=0.0
    )
    model = elmx.ELMRegressor(random_state=0).fit(table, y)
    novel_rows = pd.concat(
        [table[:1].assign(season=1.5), table[:1].assign(site="c"), table[:1].assign(dam=1.0)]
    )
    assert (model.novelty(novel_rows) > 1).all()
    assert table.columns[model.novelty_by_input(novel_rows).argmax(axis=1)].tolist() == [
        "season",
        "site",
        "dam",
    ]
    assert_allclose(model.novelty_by_input(novel_rows).sum(axis=1), 1)


def test_given_alpha_gives_unguarded_predictions():
    X, y = simulate_river(300, 0)
    model, shifted = elmx.ELMRegressor(100, alpha=1e-6, random_state=0).fit(X, y), X - [0, 0.3, 0]
    assert_allclose(
        model.predict(shifted),
        (model.hidden_activations(shifted) @ model.output_weights_ + model.intercept_)[:, 0],
    )
    with pytest.raises(ValueError, match="no guard"):
        model.novelty(X)


@pytest.mark.parametrize("name", ["elm", "fwkelm", "cv", "average"])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_duplicated_rows_keep_accuracy_and_coverage(name, method):
    (X, y), (X_test, actual), model = (
        simulate_noisy(200, 0),
        simulate_noisy(2000, 1),
        clone(MODELS[name]).set_params(random_state=0),
    )
    unrepeated_score = clone(model).fit(X, y).score(X_test, actual)
    getattr(model, method, model.fit)(np.tile(X, (60, 1)), np.tile(y, 60))
    assert model.score(X_test, actual) > unrepeated_score - 0.1
    assert compute_coverage(model, X_test, actual) > 0.82


def test_triplicates_score_as_well_as_their_means(model):
    (X, y), (X_test, actual) = simulate_noisy(80, 0), simulate_noisy(2000, 1)
    unreplicated_score = clone(model).fit(X, y).score(X_test, actual)
    model.fit(X.repeat(3, axis=0), y.repeat(3) + 0.01 * np.random.default_rng(2).normal(size=240))
    assert model.score(X_test, actual) > unreplicated_score - 0.15
    assert compute_coverage(model, X_test, actual) > 0.78


def test_replicate_groups_are_found_only_for_continuous_features():
    rng = np.random.default_rng(0)
    measured = rng.normal(size=(30, 2)).repeat(3, axis=0)
    assert_array_equal(find_replicate_groups(measured), np.arange(30).repeat(3))
    assert find_replicate_groups(measured[:, :1]) is not None
    for discrete_table in (
        rng.integers(24, size=(500, 1)),
        rng.integers(4, size=(500, 3)),
        np.eye(20)[rng.integers(20, size=500)],
    ):
        assert find_replicate_groups(discrete_table) is None
    assert find_replicate_groups(np.r_[rng.normal(size=(500, 2)), np.zeros((200, 2))]) is None


@pytest.mark.parametrize("row_count", [600, 6000])
def test_validation_split_keeps_groups_disjoint(model, row_count):
    def simulate_sites(seed):
        rng = np.random.default_rng(seed)
        site, X, y = np.arange(row_count) % 60, *simulate_noisy(60, seed)
        return (
            X[site] + 0.02 * rng.normal(size=(row_count, 4)),
            y[site] + 0.02 * rng.normal(size=row_count),
            site,
        )

    if row_count > 1000 and isinstance(model, elmx.KernelELMRegressor):
        pytest.skip("the kernel model is cubic in row_count, and has one code path for all sizes")
    (X, y, site), (X_test, actual) = simulate_sites(0), simulate_noisy(2000, 1)
    assert model.fit(X, y, groups=site).score(X_test, actual) > 0.35
    assert compute_coverage(model, X_test, actual) > 0.75


def test_time_order_gives_intervals_that_allow_for_drift():
    rng = np.random.default_rng(0)
    X = np.c_[np.linspace(0, 1, 2000), rng.normal(size=2000)]
    y = X[:, 1] + np.cumsum(0.05 * rng.normal(size=2000))
    by_row, by_time = (elmx.FWKELMRegressor(200, random_state=0).fit(X, y, groups=g) for g in (None, "time"))
    assert np.median(np.subtract(*by_time.predict_interval(X))) < 1.5 * np.median(
        np.subtract(*by_row.predict_interval(X))
    )


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ("site", 'or "time"'),
        ([1] * 50, "at least 2 distinct labels"),
        ([1, 2], "groups has 2"),
        ([None, *"a" * 49], "missing value at row 0"),
    ],
)
def test_invalid_groups_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        elmx.ELMRegressor().fit(*simulate_noisy(50, 0), groups=groups)


@pytest.mark.parametrize("settings", [{}, {"alpha": 1e-3}, {"init": "sparse"}], ids=str)
def test_indicator_absent_from_the_sample_keeps_its_effect(settings):
    X, y = simulate_noisy(60_000, 0)
    X[:, 3] = np.arange(len(X)) % 12_000 == 77
    model = elmx.ELMRegressor(60, random_state=0, **settings).fit(X, y + 100 * X[:, 3])
    assert np.diff(model.predict([[0, 0, 0, 0], [0, 0, 0, 1.0]]))[0] == pytest.approx(100, abs=15)


def test_one_outlier_barely_reduces_the_score(model):
    (X, Y), (X_test, actual) = simulate(500, inputs=3), simulate(500, inputs=3, seed=1)
    baseline_score = clone(model).fit(X, Y).score(X_test, actual)
    X[0, 0] = -9999
    assert model.fit(X, Y).score(X_test, actual) > baseline_score - 0.06


def test_twenty_rows_give_bounded_error(model):
    assert (
        min(model.fit(*simulate_noisy(20, seed)).score(*simulate_noisy(300, 99)) for seed in range(6)) > -0.3
    )


@pytest.mark.parametrize("estimator_class", [elmx.ELMClassifier, elmx.FWKELMClassifier])
def test_classifier_uses_the_fallback_model_under_shift(estimator_class):
    (X, y), (X_test, actual) = simulate_river(1500, 0), simulate_river(1000, 1)
    model = estimator_class(random_state=0).fit(X, y > np.median(y))
    assert model.score(X_test - [0, 0.3, 0], actual > np.median(y)) > 0.6


@pytest.mark.parametrize("is_streamed", [False, True])
def test_no_training_row_is_in_the_file(is_streamed, tmp_path):
    X, y = simulate_noisy(12_000 if is_streamed else 100, 0)
    model = elmx.FWKELMRegressor(random_state=0)
    (model.partial_fit if is_streamed else model.fit)(X, y).save(tmp_path / "model.elmx")
    assert cdist(model.centres_, X).min() > 1e-3
    with zipfile.ZipFile(tmp_path / "model.elmx") as file:
        arrays = [np.load(file.open(name)) for name in file.namelist() if name.endswith(".npy")]
    # The layer and the guard each keep a column's extremes and its median: single cells of different rows.
    assert np.isin(X, np.concatenate([array.ravel() for array in arrays])).sum() <= 6 * X.shape[1]


def test_a_wide_table_has_few_novel_rows():
    X, unseen = np.random.default_rng(0).normal(size=(2, 200, 300))
    assert (elmx.ELMRegressor(random_state=0).fit(X, X[:, 0]).novelty(unseen) > 1).mean() < 0.06


def test_constant_training_feature_does_not_affect_predictions():
    X, y = simulate_noisy(200, 0)
    model = elmx.ELMRegressor(random_state=0).fit(np.c_[X, 0 * y], y)
    assert_allclose(model.predict(np.c_[X, 0 * y + 5]), model.predict(np.c_[X, 0 * y]))


def test_time_groups_keep_interpolation_accurate():
    x = np.linspace(0, 10, 399)[:, None]
    model = elmx.FWKELMRegressor(random_state=0).fit(x[::2], np.sin(x[::2, 0]), groups="time")
    assert_allclose(model.predict(x), np.sin(x[:, 0]), atol=0.01)


def test_novelty_names_the_right_input_when_dropped_and_added_features_cancel():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"empty": np.nan, "a": rng.random(200), "b": rng.random(200)})
    table.loc[:30, "b"] = np.nan
    model = elmx.ELMRegressor(random_state=0).fit(table, table["a"])
    assert model.novelty_by_input(table[-1:].assign(a=10.0)).argmax() == 1


def test_missing_label_in_a_list_of_groups_is_refused():
    X, Y = simulate(30)
    with pytest.raises(ValueError, match="groups has a missing value at row 2"):
        elmx.ELMRegressor().fit(X, Y, groups=["a", "b", np.nan] * 10)


def test_linear_target_stays_linear_where_correlated_features_diverge(model):
    rng = np.random.default_rng(0)
    X, unseen = rng.uniform(0, 10, (2, 400, 3))
    X[:, 1], unseen[:, 1] = X[:, 0] * rng.uniform(0.5, 0.9, 400), unseen[:, 0] * rng.uniform(1, 1.2, 400)
    y, actual = (rows[:, 0] - rows[:, 1] + rng.normal(0, 0.2, 400) for rows in (X, unseen))
    lower, upper = model.fit(X, y).predict_interval(unseen, 0.9)
    assert np.sqrt(np.mean((model.predict(unseen) - actual) ** 2)) < 0.3
    assert ((lower <= actual) & (actual <= upper)).mean() > 0.85


def test_intervals_of_a_linear_target_have_the_width_of_its_noise(model):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (2600, 4))
    y = X @ [1, -2, 0.5, 0] + rng.normal(0, 0.3, len(X))
    lower, upper = model.fit(X[:600], y[:600]).predict_interval(X[600:], 0.9)
    assert np.quantile(upper - lower, 0.99) < 2 * (2 * 1.645 * 0.3)


def test_linear_target_of_heavy_tailed_features_is_predicted_in_the_tails(model):
    rng = np.random.default_rng(0)
    X = rng.lognormal(0, 2, (2600, 4))
    y = X[:, 0] + 2 * X[:, 1] + rng.normal(size=len(X))
    assert model.fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.98
