"""The automatic model, on simulated tables with the defects of real data."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

import elmx
from elmx.stacking import boosting
from tests.support.reference import assert_agrees, simulate

X, Y = simulate(300, inputs=4)
UNSEEN, ACTUAL = simulate(300, inputs=4, seed=1)


def create_model(seed=0, effort=0.1):
    return elmx.AutoELMRegressor(effort, random_state=seed)


@pytest.fixture(scope="module")
def baseline_model():
    return create_model().fit(X, Y)


@pytest.mark.slow
def test_every_backend_is_as_accurate(backend):
    model = elmx.AutoELMRegressor(0.04, random_state=0).fit(X, Y)
    assert model.backend_ == backend.name
    assert model.score(UNSEEN, ACTUAL) > 0.95


def test_threshold_functions_are_fitted():
    inputs = np.random.default_rng(0).random((2000, 6))
    steps = (inputs[:, 0] > 0.3) + 2.0 * (inputs[:, 1] > 0.6) * (inputs[:, 2] > 0.5) * (inputs[:, 3] < 0.8)
    assert create_model(effort=1).fit(inputs[:1000], steps[:1000]).score(inputs[1000:], steps[1000:]) > 0.95


def test_interaction_of_two_features_among_thirty_is_found():
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-1, 1, (2000, 30))
    target = np.sin(2 * inputs[:, 4]) * inputs[:, 15]
    model = create_model().fit(inputs[:1000], target[:1000] + 0.05 * rng.normal(size=1000))
    assert model.score(inputs[1000:], target[1000:]) > 0.95
    assert set(np.argsort(model.feature_weights_)[-2:]) == {4, 15}


def test_trending_series_is_forecast_as_well_as_by_linear_regression():
    rng, series = np.random.default_rng(0), np.zeros(800)
    for hour in range(1, 800):
        series[hour] = 0.8 * series[hour - 1] + 0.01 * hour + 0.3 * rng.normal()
    lags = np.lib.stride_tricks.sliding_window_view(series, 5)
    auto_score, linear_score = (
        model.fit(lags[:600, :4], lags[:600, 4]).score(lags[600:, :4], lags[600:, 4])
        for model in (create_model(effort=0.4), LinearRegression())
    )
    assert auto_score > linear_score - 0.02


def test_each_smooth_target_gets_its_own_gaussian_process():
    def run_simulator(runs):
        return np.column_stack([np.sin(4 * runs[:, 0]) * runs[:, 1], np.exp(3 * runs[:, 2])])

    runs, unseen = np.split(np.random.default_rng(0).random((360, 3)), [60])
    errors = create_model(effort=0.2).fit(runs, run_simulator(runs)).predict(unseen) - run_simulator(unseen)
    assert (errors.std(axis=0) < 2e-3 * run_simulator(unseen).std(axis=0)).all()


@pytest.mark.parametrize("noise", [0, 0.3])
def test_no_center_is_a_training_row(noise):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(100, 4))
    model = create_model(effort=0.4).fit(
        inputs, np.sin(2 * inputs[:, 0]) + inputs[:, 1] + noise * rng.normal(size=100)
    )
    rbf_layers = [network.layer for network in model.networks_ if network.layer.feature_map != "linear"]
    assert rbf_layers
    for layer in rbf_layers:
        U = layer.scaler.transform(inputs)
        centers = layer.weights[:, : U.shape[1]] / (-2 * layer.weights[:, U.shape[1] : -1])
        assert cdist(centers / U.std(axis=0), U / U.std(axis=0)).min() > 1e-3


def test_log_transform_is_selected_only_where_it_helps():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(400, 6))
    product, skewed_sum = np.exp(inputs.sum(axis=1) / 2), np.exp(inputs[:, 0]) + inputs[:, 1] ** 2
    targets = np.column_stack([product * rng.lognormal(0, 0.1, 400), skewed_sum - 1, inputs[:, 0] + 9])
    assert create_model(effort=0.4).fit(inputs, targets).target_powers_.tolist() == [0, 1, 1]
    assert create_model().set_params(target_transform=None).fit(inputs, targets).target_powers_.tolist() == [
        1,
        1,
        1,
    ]


def test_groups_prevent_overfitting_to_group_effects():
    rng = np.random.default_rng(0)
    groups = np.arange(1200) % 120
    inputs = rng.normal(size=(120, 3))[groups] + 0.01 * rng.normal(size=(1200, 3))
    target, is_training = inputs[:, 0] + rng.normal(size=120)[groups], groups < 60
    model = create_model(effort=0.6).fit(inputs[is_training], target[is_training], groups=groups[is_training])
    lower, upper = model.predict_interval(inputs[~is_training], 0.9)
    assert ((lower <= target[~is_training]) & (target[~is_training] <= upper)).mean() > 0.75
    assert model.score(inputs[~is_training], target[~is_training]) > 0.25


def test_rare_indicator_keeps_its_effect():
    rng = np.random.default_rng(0)
    inputs = np.column_stack([rng.normal(size=(4000, 2)), np.arange(4000) % 1400 == 7])
    model = create_model().fit(
        inputs, np.sin(inputs[:, 0]) + 100 * inputs[:, 2] + 0.1 * rng.normal(size=4000)
    )
    assert np.diff(model.predict([[0, 0, 0], [0, 0, 1]])) == pytest.approx(100, rel=0.1)


def test_large_table_is_boosted_on_row_subsets(monkeypatch):
    monkeypatch.setattr(boosting, "CONFIG", dataclasses.replace(boosting.CONFIG, max_stage_rows=500))
    inputs = np.random.default_rng(0).random((3000, 3))
    steps = 1.0 * (inputs[:, 0] > 0.3) * (inputs[:, 1] > 0.6)
    assert create_model(effort=0.3).fit(inputs[:2000], steps[:2000]).score(inputs[2000:], steps[2000:]) > 0.95


@pytest.mark.slow
def test_a_grid_of_designs_gives_a_file_under_a_megabyte(tmp_path):
    rng = np.random.default_rng(0)
    designs = rng.integers(0, [12, 4, 6, 4, 2, 7, 4, 3], (768, 8))
    level = rng.normal(size=(12, 2))[designs[:, 0]] * (1 + designs[:, 1:2]) + np.sin(designs[:, 2:4])
    create_model(effort=1).fit(designs, level + 0.05 * rng.normal(size=(768, 2))).save(
        tmp_path / "model.elmx"
    )
    assert (tmp_path / "model.elmx").stat().st_size < 1e6


EXTRA_COLUMNS = {
    "constant": lambda table, rng: np.full((len(table), 3), [0, 0.1, 1e9]),
    "duplicated": lambda table, rng: table[:, [0, 0, 1]],
    "discrete": lambda table, rng: rng.random((len(table), 4)) < [0.5, 0.2, 0.05, 0.005],
    "irrelevant": lambda table, rng: rng.normal(size=(len(table), 20)),
    "heavy-tailed": lambda table, rng: rng.standard_cauchy((len(table), 3)) ** 3,
}


@pytest.mark.parametrize("kind", EXTRA_COLUMNS)
def test_uninformative_columns_barely_reduce_the_score(kind, baseline_model):
    rng = np.random.default_rng(2)
    training, unseen = (np.hstack([table, EXTRA_COLUMNS[kind](table, rng)]) for table in (X, UNSEEN))
    model = create_model().fit(training, Y)
    assert model.score(unseen, ACTUAL) > baseline_model.score(UNSEEN, ACTUAL) - 0.02
    assert model.feature_weights_.sum() == pytest.approx(1)


def test_informative_heavy_tailed_column_is_fitted():
    logs = np.random.default_rng(0).normal(scale=2, size=(600, 3))
    inputs, target = np.exp(logs), logs[:, 0] + np.tanh(logs[:, 1])
    assert create_model().fit(inputs[:300], target[:300]).score(inputs[300:], target[300:]) > 0.9


def test_a_constant_target_among_others(baseline_model):
    predictions = create_model().fit(X, np.column_stack([np.full(len(X), 0.1), Y])).predict(UNSEEN)
    assert_array_equal(predictions[:, 0], 0.1)
    assert r2_score(ACTUAL, predictions[:, 1:]) > baseline_model.score(UNSEEN, ACTUAL) - 0.01


def test_more_inputs_than_rows():
    rng = np.random.default_rng(0)
    latent_factors = rng.normal(size=(450, 3))
    inputs = latent_factors @ rng.normal(size=(3, 400)) + 0.3 * rng.normal(size=(450, 400))
    target = latent_factors[:, 0] + np.tanh(latent_factors[:, 1])
    assert create_model().fit(inputs[:150], target[:150]).score(inputs[150:], target[150:]) > 0.9


def test_fourteen_outputs_in_very_different_units():
    inputs, targets = simulate(600, inputs=4, outputs=14)
    targets *= np.logspace(-6, 7, 14)
    model = create_model().fit(inputs[:300], targets[:300])
    assert model.evaluate(inputs[300:], targets[300:])["r2"].min() > 0.8


@pytest.mark.parametrize("row_count", [2, 3, 5, 11])
def test_very_few_rows_give_predictions_near_the_targets(row_count):
    predictions = elmx.AutoELMRegressor(random_state=0).fit(X[:row_count], Y[:row_count]).predict(UNSEEN)
    assert (np.abs(predictions - Y[:row_count].mean(axis=0)) <= 2 * np.ptp(Y, axis=0)).all()


def test_one_row_is_refused():
    with pytest.raises(ValueError, match="at least 2 distinct rows"):
        create_model().fit(X[:1], Y[:1])


def test_integer_weights_equal_repeated_rows():
    counts = np.random.default_rng(0).integers(0, 3, len(X))
    repeated = create_model().fit(X.repeat(counts, axis=0), Y.repeat(counts, axis=0))
    assert_agrees(create_model().fit(X, Y, counts).predict(UNSEEN), repeated.predict(UNSEEN))


def test_low_weight_rows_have_little_influence():
    is_corrupted = np.arange(len(X)) % 3 == 0
    model = create_model().fit(X, Y + 5 * is_corrupted[:, None], np.where(is_corrupted, 1e-6, 1))
    assert model.score(UNSEEN, ACTUAL) > 0.9


def test_sparse_input_equals_dense(baseline_model):
    assert_agrees(
        create_model().fit(sparse.csc_array(X), Y).predict(sparse.csr_array(UNSEEN)),
        baseline_model.predict(UNSEEN),
    )


def test_a_file_equals_its_rows_in_memory(baseline_model, tmp_path):
    path = tmp_path / "simulated.parquet"
    pd.DataFrame(np.hstack([X, Y]), columns=[*"abcd", "heat", "cold"]).to_parquet(path)
    model = create_model().fit(path, ["heat", "cold"])
    assert (model.feature_names_in_.tolist(), model.target_names_) == ([*"abcd"], ["heat", "cold"])
    assert_agrees(model.predict(path), baseline_model.predict(X))


def test_seed_determines_the_model(baseline_model):
    assert_array_equal(create_model().fit(X, Y).predict(UNSEEN), baseline_model.predict(UNSEEN))
    assert not np.array_equal(create_model(seed=1).fit(X, Y).predict(UNSEEN), baseline_model.predict(UNSEEN))


@pytest.mark.slow
def test_rows_that_equal_a_sampled_row_are_kept():
    """With few distinct rows, the common ones all equal a sampled row."""
    rng = np.random.default_rng(0)
    X = rng.integers(4, size=(30_000, 3))
    y = np.where(rng.random(len(X)) < 0.4 + 0.1 * X[:, 0], 0, rng.integers(1, 200, len(X)))
    model = elmx.AutoELMRegressor(effort=0.1, random_state=0).fit(X, y)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.02)
