import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from elmx import ELMEnsembleRegressor, ELMRegressor, FWKELMRegressor
from tests.support.reference import assert_agrees, ridge, simulate

X, Y = simulate(1000)
UNSEEN, ACTUAL = simulate(1000, seed=1)


def test_average_equals_the_mean_of_its_members(backend):
    ensemble = ELMEnsembleRegressor(
        ELMRegressor(20, alpha=0.01), n_members=3, activations=["tanh", "relu"], random_state=5
    )
    members = [
        ELMRegressor(20, alpha=0.01, activation=g, random_state=s)
        for s, g in [(5, "tanh"), (6, "relu"), (7, "tanh")]
    ]
    assert_agrees(
        ensemble.fit(X, Y).predict(UNSEEN), np.mean([m.fit(X, Y).predict(UNSEEN) for m in members], axis=0)
    )


def test_boosting_beats_averaging_weak_members(backend):
    def compute_score(method):
        model = ELMEnsembleRegressor(ELMRegressor(20, init="sparse"), method=method, random_state=0)
        return model.fit(backend.asarray(X), backend.asarray(Y + 1000)).score(UNSEEN, ACTUAL + 1000)

    assert compute_score("boost") > compute_score("average") + 0.02


@pytest.mark.parametrize("estimator_class", [ELMRegressor, FWKELMRegressor])
@pytest.mark.slow
def test_a_pruned_model_beats_a_random_layer_of_its_size(backend, estimator_class):
    model = estimator_class(300, random_state=0).fit(X, Y)
    before, pruned = model.predict(UNSEEN), model.prune(20)
    assert pruned.n_hidden_ == 20
    assert pruned.score(UNSEEN, ACTUAL) > max(
        estimator_class(20, alpha=1e-3, random_state=s).fit(X, Y).score(UNSEEN, ACTUAL) for s in range(3)
    )
    assert_array_equal(model.predict(UNSEEN), before)


@pytest.mark.parametrize("settings", [{"alpha": 1e-3}, {"alpha": 0, "solver": "pinv"}])
def test_pruning_refits_and_its_curve_is_the_penalized_error(settings):
    model = ELMRegressor(80, random_state=0, **settings).fit(X, Y)
    curve, pruned = model.pruning_curve(), model.prune(15)
    H = pruned.hidden_activations(X)
    assert_agrees(pruned.predict(X), ridge(H, Y, settings["alpha"])(H))
    loss = ((pruned.predict(X) - Y) ** 2).sum(axis=0) + settings["alpha"] * (pruned.output_weights_**2).sum(
        axis=0
    )
    assert_allclose(curve[14], np.sqrt(loss / len(X)), rtol=1e-6)
    assert (np.diff(curve, axis=0) <= 0).all()


def test_pruning_to_more_than_the_node_count_is_refused():
    with pytest.raises(ValueError, match="at most the model's 10 nodes; got 11"):
        ELMRegressor(10).fit(X, Y).prune(11)


def test_each_output_keeps_its_own_alpha_when_pruned():
    model = ELMRegressor(300, random_state=0).fit(X, np.c_[X[:, 0], Y[:, 1] + ACTUAL[:, 0]])
    assert model.alpha_[1] > 1000 * model.alpha_[0]
    pruned = model.prune(300)
    assert_array_equal(pruned.alpha_, model.alpha_)
    assert_agrees(
        *(
            each.hidden_activations(UNSEEN) @ each.output_weights_ + each.intercept_
            for each in (pruned, model)
        )
    )


def test_pruning_no_nodes_keeps_the_pinv_tolerance():
    model = ELMRegressor(40, solver="pinv", pinv_tolerance=0.5, random_state=0).fit(X, Y)
    assert_agrees(model.prune(40).predict(UNSEEN), model.predict(UNSEEN))


def test_boosted_members_fix_their_intercepts_from_the_residuals():
    member = ELMRegressor(40, init="uniform", scaling="standard", fit_intercept=False)
    ensemble = ELMEnsembleRegressor(member, n_members=3, method="boost", random_state=0).fit(X, Y + 1000)
    assert ensemble.score(UNSEEN, ACTUAL + 1000) > 0.5
