"""Cross-validation against brute force."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold, KFold, LeaveOneGroupOut, ShuffleSplit, TimeSeriesSplit

from elmx import ELMRegressor, ELMRegressorCV
from tests.support.reference import assert_agrees, ridge, simulate

X, Y = simulate(150)
GROUPS, WEIGHTS = np.arange(150) // 10, np.random.default_rng(0).uniform(0.5, 2, 150)
GRID = {"n_hidden": (12, 5, 30), "activations": ("tanh", "relu"), "alphas": (1e-4, 1.0), "random_state": 4}


def assert_matches_brute_force(splitter, groups=None, **settings):
    model = ELMRegressorCV(cv=splitter, **GRID, **settings).fit(X, Y, WEIGHTS, groups=groups)
    splits = list(splitter.split(X, groups=groups))
    for index in np.ndindex(model.cv_errors_.shape[:-1]):
        activation, node_count_index, alpha, fold = index
        training, validation = splits[fold]
        single = ELMRegressor(
            GRID["n_hidden"][node_count_index], activation=GRID["activations"][activation], **settings
        )
        single.set_params(alpha=GRID["alphas"][alpha], random_state=4, backend="numpy")
        errors = (
            single.fit(X[training], Y[training], WEIGHTS[training]).predict(X[validation]) - Y[validation]
        )
        assert_allclose(
            model.cv_errors_[index], np.average(errors**2, axis=0, weights=WEIGHTS[validation]), rtol=1e-6
        )


@pytest.mark.parametrize(
    "settings",
    [{}, {"init": "uniform", "fit_intercept": False}, {"init": "uniform", "scaling": None}],
    ids=["default", "classic", "shared layer"],
)
def test_the_error_surface_equals_separate_fits(backend, settings):
    assert_matches_brute_force(KFold(3, shuffle=True, random_state=0), **settings)


@pytest.mark.parametrize("settings", [{}, {"init": "uniform", "scaling": None}])
def test_grouped_and_time_ordered_splits(settings):
    assert_matches_brute_force(GroupKFold(3), GROUPS, **settings)
    assert_matches_brute_force(TimeSeriesSplit(3), **settings)
    assert_matches_brute_force(ShuffleSplit(2, train_size=0.5, test_size=0.2, random_state=0), **settings)


def test_leave_one_out_equals_refitting_on_the_same_layer(backend):
    model = ELMRegressorCV((8, 20), alphas=(1e-3,), cv="loo", random_state=0).fit(X, Y)
    for index, node_count in enumerate((8, 20)):
        H = ELMRegressor(node_count, alpha=1e-3, random_state=0).fit(X, Y).hidden_activations(X)
        errors = [ridge(np.delete(H, i, 0), np.delete(Y, i, 0), 1e-3)(H[i]) - Y[i] for i in range(len(X))]
        assert_allclose(model.cv_errors_[0, index, 0, 0], np.mean(np.square(errors), axis=0), rtol=1e-6)


def test_the_best_settings_are_refitted_on_all_rows():
    model = ELMRegressorCV(**GRID).fit(X, Y)
    assert model.best_score_ == model.cv_scores_.max()
    refitted = ELMRegressor(**model.best_params_, random_state=4).fit(X, Y)
    assert_agrees(model.hidden_activations(X) @ model.output_weights_ + model.intercept_, refitted.predict(X))


@pytest.mark.parametrize(
    ("cv", "groups", "splitter"),
    [(3, GROUPS, GroupKFold(3)), ("loo", GROUPS, LeaveOneGroupOut()), (3, "time", TimeSeriesSplit(3))],
)
def test_groups_determine_the_folds(cv, groups, splitter):
    splits = list(splitter.split(X, groups=None if isinstance(groups, str) else groups))
    expected = ELMRegressorCV(cv=splits, **GRID).fit(X, Y).cv_errors_
    assert_allclose(ELMRegressorCV(cv=cv, **GRID).fit(X, Y, groups=groups).cv_errors_, expected)


@pytest.mark.parametrize("cv", [KFold(3), "loo"])
def test_node_count_sweep_with_zero_alpha(cv):
    classic = {"init": "uniform", "fit_intercept": False, "random_state": 0}
    model = ELMRegressorCV((5, 30, 140), alphas=[0], cv=cv, **classic).fit(X, Y)
    single = ELMRegressor(model.best_params_["n_hidden"], solver="pinv", **classic)
    assert model.best_params_["n_hidden"] == 30
    assert_agrees(model.predict(X), single.fit(X, Y).predict(X))
    if cv != "loo":
        errors = single.fit(X[50:], Y[50:]).predict(X[:50]) - Y[:50]
        assert_allclose(model.cv_errors_[0, 1, 0, 0], (errors**2).mean(axis=0), rtol=1e-6)


@pytest.mark.parametrize("alphas", [[0, 0.1], [1e-3, 0.1]])
@pytest.mark.parametrize("cv", ["loo", [(np.arange(60), np.arange(60, 80))]], ids=["loo", "one fold"])
def test_training_errors_equal_those_of_a_refit(cv, alphas):
    X, Y = simulate(80)
    settings = {"init": "uniform", "fit_intercept": False, "random_state": 0}
    errors = ELMRegressorCV([4, 9], alphas=alphas, cv=cv, **settings).fit(X, Y).cv_training_errors_
    X, Y = (X, Y) if cv == "loo" else (X[:60], Y[:60])
    for width_index, alpha_index in np.ndindex(2, 2):
        model = ELMRegressor([4, 9][width_index], alpha=alphas[alpha_index], **settings).fit(X, Y)
        expected = ((model.predict(X) - Y) ** 2).mean(axis=0)
        np.testing.assert_allclose(errors[0, width_index, alpha_index, 0], expected, rtol=1e-6)
