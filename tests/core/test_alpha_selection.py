import dataclasses
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import elmx
from elmx.core import alpha_selection
from elmx.core.alpha_selection import HoldoutEvaluator
from elmx.core.factorizations import decompose_gram
from elmx.core.sufficient_statistics import SufficientStatistics
from elmx.data.batch import Batch
from tests.support.reference import ACTIVATIONS, random_layer, simulate


@pytest.mark.parametrize("noise", [0, 0.1])
def test_leave_one_out_matches_brute_force_for_every_candidate(noise):
    host = elmx.get_backend("numpy")
    X, Y = simulate(60, inputs=2, noise=noise)
    W, b = random_layer(2, 25)
    H, weights = ACTIVATIONS["tanh"](X @ W + b), np.random.default_rng(0).uniform(0.5, 2, 60)

    def center_rows(kept):
        means = np.average(np.c_[H, Y][kept], axis=0, weights=weights[kept])
        return means, np.split((np.c_[H, Y][kept] - means) * np.sqrt(weights[kept])[:, None], [25], axis=1)

    decomposition = decompose_gram(host, SufficientStatistics.from_activations(H, Y, weights))
    alphas = alpha_selection._list_alphas(decomposition)
    evaluator = HoldoutEvaluator.from_activations(decomposition, H, Batch(X, Y, weights))
    residuals = evaluator.compute_holdout_residuals(alphas[:, None])

    for row_index in range(0, 60, 7):
        means, (A, B) = center_rows(np.arange(60) != row_index)
        U, s, Vt = np.linalg.svd(A, full_matrices=False)
        for index, alpha in enumerate(alphas):
            beta = Vt.T @ ((s / (s * s + alpha))[:, None] * (U.T @ B))
            assert_allclose(
                residuals[row_index, index],
                Y[row_index] - means[25:] - (H[row_index] - means[:25]) @ beta,
                atol=1e-6,
            )


@pytest.mark.parametrize("row_count", [400, 6000], ids=["leave-one-out", "gcv"])
@pytest.mark.slow
def test_each_target_gets_a_near_optimal_alpha(backend, row_count):
    (X, Y), (unseen, actual) = simulate(row_count, noise=0), simulate(2000, noise=0, seed=1)
    Y += np.random.default_rng(2).normal(size=Y.shape) * [0.01, 1]

    def compute_errors(alpha):
        model = elmx.ELMRegressor(100, alpha=alpha, random_state=0).fit(X, Y)
        return model.alpha_, np.sqrt(((model.predict(unseen) - actual) ** 2).mean(axis=0))

    selected_alphas, auto_errors = compute_errors("auto")
    assert selected_alphas[0] < selected_alphas[1] / 100
    assert (auto_errors < 1.25 * np.min([compute_errors(10.0**e)[1] for e in range(-6, 3)], axis=0)).all()


@pytest.mark.parametrize("estimator_class", [elmx.ELMRegressor, elmx.FWKELMRegressor])
@pytest.mark.parametrize("row_count", [40, 100, 250])
def test_node_count_equal_to_row_count_still_generalizes(estimator_class, row_count):
    for seed in range(5):
        model = estimator_class(row_count, random_state=seed).fit(
            *simulate(row_count, inputs=3, noise=0.2, seed=seed)
        )
        assert model.score(*simulate(1000, inputs=3, noise=0, seed=99)) > 0.6


def simulate_heteroscedastic_counts(row_count, seed):
    """Return count features, a target whose noise is largest at the rarest counts, and its mean."""
    rng = np.random.default_rng(seed)
    X = rng.geometric(0.7, (row_count, 5))
    signal = np.log(X).sum(axis=1)
    return X, signal + (X.sum(axis=1) / 10) ** 3 * rng.standard_normal(row_count), signal


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("estimator_class", [partial(elmx.ELMRegressor, init="sparse"), elmx.FWKELMRegressor])
def test_checked_gcv_overfits_high_leverage_rows_less_than_plain_gcv(estimator_class, method, monkeypatch):
    (X, y, _), (unseen, _, signal) = (
        simulate_heteroscedastic_counts(12_000, 0),
        simulate_heteroscedastic_counts(5000, 1),
    )

    def compute_error():
        model = getattr(estimator_class(320, random_state=0), method)(X, y)
        unguarded = model.hidden_activations(unseen) @ model.output_weights_ + model.intercept_
        return np.mean((unguarded[:, 0] - signal) ** 2)

    checked_error = compute_error()
    monkeypatch.setattr(
        alpha_selection, "CONFIG", dataclasses.replace(alpha_selection.CONFIG, max_gcv_bias=np.inf)
    )
    assert checked_error < compute_error() / 2
