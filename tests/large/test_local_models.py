"""Models that add local layers on a large table. Rows are simulated."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import elmx
from elmx.training import local_boosting, local_refinement
from tests.support.emulated_cupy import machine
from tests.support.reference import assert_agrees, simulate, simulate_fine_detail

pytestmark = pytest.mark.slow

X, Y = simulate_fine_detail(10_000)
X_TEST, Y_TEST = simulate_fine_detail(3000, seed=1)


@pytest.fixture(scope="module")
def model():
    return elmx.ELMRegressor(random_state=0).fit(X, Y)


def compute_coverage(model, X, Y):
    lower, upper = model.predict_interval(X, 0.9)
    return ((lower <= Y) & (Y <= upper)).mean()


@pytest.mark.parametrize(
    "estimator",
    [
        elmx.ELMRegressor(),
        elmx.ELMRegressor(loss="huber"),
        elmx.FWKELMRegressor(),
        elmx.AutoELMRegressor(effort=0.2),
    ],
    ids=repr,
)
def test_local_layers_learn_fine_detail_with_valid_intervals(estimator):
    estimator.set_params(random_state=0).fit(X, Y)
    assert estimator.n_local_layers_ > 0
    assert estimator.score(X_TEST, Y_TEST) > 0.75
    assert compute_coverage(estimator, X_TEST, Y_TEST) == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize("estimator", [elmx.ELMClassifier(), elmx.AutoELMClassifier(effort=0.2)], ids=repr)
def test_classifiers_learn_fine_detail_with_calibrated_probabilities(estimator):
    labels, test_labels = (np.digitize(table[:, 0], [0.25, 0.75]) for table in (Y, Y_TEST))
    estimator.set_params(random_state=0).fit(X, labels)
    accuracy = estimator.score(X_TEST, test_labels)
    assert estimator.n_local_layers_ > 0
    assert accuracy > 0.7
    assert estimator.predict_proba(X_TEST).max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)


@pytest.mark.parametrize("parameters", [{"n_hidden": 50}, {"alpha": 0.1}, {"init": "sparse"}], ids=str)
def test_a_given_size_penalty_or_random_layer_adds_no_local_layer(parameters):
    assert elmx.ELMRegressor(random_state=0, **parameters).fit(X, Y).n_local_layers_ == 0


def test_no_local_layer_is_kept_for_noise_or_for_a_constant():
    smooth_X, smooth_Y = simulate(10_000, noise=0.3)
    assert elmx.ELMRegressor(random_state=0).fit(smooth_X, smooth_Y).n_local_layers_ == 0
    assert_allclose(elmx.ELMRegressor(random_state=0).fit(X, np.full(len(X), 3.0)).predict(X_TEST), 3.0)


def test_targets_of_any_magnitude_give_the_same_model(model):
    scaled = elmx.ELMRegressor(random_state=0).fit(X, Y * [1e60, 1e-60])
    assert_agrees(scaled.predict(X_TEST) / [1e60, 1e-60], model.predict(X_TEST), "auto")


def test_a_seed_gives_one_model_on_every_backend(model, device):
    on_device = elmx.ELMRegressor(random_state=0, backend=device.name).fit(
        device.asarray(X), device.asarray(Y)
    )
    assert_agrees(on_device.predict(X_TEST), model.predict(X_TEST), "auto")


@pytest.mark.parametrize("estimator", [elmx.AutoELMRegressor, elmx.AutoELMClassifier])
def test_automatic_model_boosts_on_the_device(estimator, cupy_backend):
    targets = Y if estimator is elmx.AutoELMRegressor else Y[:, 0] > 0.5
    rows = np.vstack([X, X_TEST[:1000]]), np.concatenate([targets, targets[:1000]])
    fitted = estimator(effort=0.1, random_state=0, backend="cupy").fit(
        *rows, np.r_[np.ones(len(X)), [1e-3] * 1000]
    )
    assert fitted.n_local_layers_ > 0
    assert fitted.score(X, targets) > 0.7


def test_transfers_inside_the_loop_do_not_grow_with_the_rows(emulation, monkeypatch):
    add_layer, transfers = local_boosting._Booster.add_layer, []

    def count_transfers(*arguments):
        with machine.count_operations() as counts:
            result = add_layer(*arguments)
        transfers[-1].append(counts.uploaded + counts.downloaded)
        return result

    elmx.ELMRegressor(random_state=0, backend="cupy").fit(X, Y)  # a first fit also runs kernel self-tests
    monkeypatch.setattr(local_boosting._Booster, "add_layer", count_transfers)
    for row_count in (10_000, 40_000):
        transfers.append([])
        elmx.ELMRegressor(random_state=0, backend="cupy").fit(*simulate_fine_detail(row_count))
    assert min(map(len, transfers)) >= 3
    assert max(transfers[1]) < 1.1 * max(transfers[0]) < 4000


def test_rows_without_weight_have_no_effect_on_the_cells():
    junk = np.arange(len(X)) % 10 == 0
    fitted = elmx.ELMRegressor(random_state=0).fit(X, np.where(junk[:, None], 1e6, Y), sample_weight=~junk)
    assert fitted.score(X_TEST, Y_TEST) > 0.75


def test_held_out_groups_stop_local_layers_from_memorizing_them():
    rng = np.random.default_rng(0)
    groups, sites = np.arange(12_000) // 30, rng.random((400, 2))
    features = np.column_stack([sites[groups] + 1e-4 * rng.random((12_000, 2)), rng.random(12_000)])
    y = rng.standard_normal(400)[groups] + features[:, 2]
    assert elmx.ELMRegressor(random_state=0).fit(features, y).n_local_layers_ > 0
    assert elmx.ELMRegressor(random_state=0).fit(features, y, groups=groups).n_local_layers_ == 0


def test_a_file_gives_the_model_of_its_rows(model, tmp_path):
    table = pd.DataFrame(np.hstack([X, Y]), columns=["a", "b", "c", "y", "z"])
    table.to_parquet(tmp_path / "rows.parquet", row_group_size=3000)
    fitted = elmx.ELMRegressor(random_state=0).fit(
        tmp_path / "rows.parquet", ["y", "z"], checkpoint=tmp_path / "state"
    )
    assert_agrees(fitted.predict(X_TEST), model.predict(X_TEST), "auto")


def test_a_dataset_past_the_memory_limit_is_sampled(monkeypatch):
    monkeypatch.setattr(local_refinement, "CONFIG", local_refinement.RefinementConfig(max_row_count=7000))
    assert elmx.ELMRegressor(random_state=0).fit(X, Y).score(X_TEST, Y_TEST) > 0.7


def test_saving_keeps_the_predictions_and_no_training_row(model, tmp_path):
    model.save(tmp_path / "model.elmx")
    for restored in (elmx.load(tmp_path / "model.elmx"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(restored.predict(X_TEST), model.predict(X_TEST))
    feature_map, layers, *_ = model._fitted.predictor.local_network
    U = feature_map.scaler.transform(X)
    assert (
        min(
            cdist(U[:, indices], centers).min()
            for indices, centers in zip(layers.feature_indices, layers.centers, strict=True)
        )
        > 1e-4
    )


def test_attributes_describe_the_global_layer(model):
    assert model.hidden_activations(X_TEST).shape[1] == len(model.output_weights_) == model.n_hidden_


def test_pruning_drops_the_local_layers_and_widens_the_intervals(model):
    pruned = model.prune(30)
    assert (pruned.n_hidden_, pruned.n_local_layers_) == (30, 0)
    assert compute_coverage(pruned, X_TEST, Y_TEST) > 0.87


def test_partial_fit_keeps_local_layers_while_they_help(model):
    X_new, Y_new = simulate_fine_detail(5000, seed=2)
    continued = pickle.loads(pickle.dumps(model)).partial_fit(X_new, Y_new)
    assert continued.score(X_TEST, Y_TEST) > model.score(X_TEST, Y_TEST) - 0.02
    assert compute_coverage(continued, X_TEST, Y_TEST) == pytest.approx(0.9, abs=0.03)

    def compute_trend(table):
        return table[:, [2, 0]] * [1, 100]

    continued.partial_fit(X_new, compute_trend(X_new), forgetting=0.997)
    assert continued.score(X_TEST, compute_trend(X_TEST)) > 0.95


def test_automatic_model_samples_a_file_only_if_it_does_not_fit_in_memory(tmp_path, monkeypatch, recwarn):
    path, model = tmp_path / "rows.parquet", elmx.AutoELMRegressor(effort=0.05, random_state=0)
    pd.DataFrame(X[:600], columns=["a", "b", "y"]).to_parquet(path)
    monkeypatch.setattr("elmx.estimators.auto.MAX_ROWS_FROM_DISK", 200)
    model.fit(path, "y")
    assert not recwarn
    monkeypatch.setattr("elmx.Backend.get_memory_budget", lambda _: 10**5)
    with pytest.warns(UserWarning, match="sample of 200 of the 600 rows"):
        model.fit(path, "y")


def simulate_categorical_table(row_count, seed):
    """Each of 60 sites has its own level, and its own phase along x."""
    rng, (levels, phases) = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(2, 60))
    sites, x = rng.integers(60, size=row_count), rng.random(row_count)
    table = pd.DataFrame({"site": pd.Categorical(sites), "x": x})
    return table, levels[sites] + np.sin(9 * x + 3 * phases[sites]) + 0.1 * rng.normal(size=row_count)


def test_local_layers_learn_an_effect_for_each_of_many_categories(tmp_path):
    model = elmx.ELMRegressor(random_state=0).fit(*simulate_categorical_table(20_000, seed=1))
    table, y = simulate_categorical_table(2000, seed=2)
    assert model.score(table, y) > 0.93
    model.save(tmp_path / "model.elmx")
    assert_array_equal(elmx.load(tmp_path / "model.elmx").predict(table), model.predict(table))
    unseen = table.assign(site=pd.Categorical(np.full(len(table), 99)))
    assert np.abs(model.predict(unseen)).max() < np.abs(y).max()


@pytest.mark.parametrize("seed", range(3))
def test_local_layers_resolve_a_period_that_the_global_layer_cannot(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((17_000, 5))
    y = np.sin(2 * np.pi * 200 * X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=len(X))
    model = elmx.ELMRegressor(random_state=seed).fit(X[:15_000], y[:15_000])
    assert model.score(X[15_000:], y[15_000:]) > 0.85
