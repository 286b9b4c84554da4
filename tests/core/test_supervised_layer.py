"""The supervised layer, evaluated by a ridge regression on its activations. All data is simulated."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

from elmx.core.scaler import Scaler
from elmx.data.batch import Batch
from elmx.initialization.candidate_nodes import PenalizedDesign, select_nodes
from elmx.initialization.standardized_sample import StandardizedSample
from elmx.initialization.supervised_layer import SUPERVISED_ACTIVATIONS, fit_supervised_layer

ACTIVATIONS = {
    "sigmoid": lambda z: (1 + np.tanh(z / 2)) / 2,
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "radbas": lambda z: np.exp(-(z**2)),
    "sine": np.sin,
    "tribas": lambda z: np.maximum(1 - np.abs(z), 0),
}


def create_validation_mask(row_count):
    return np.arange(row_count) % 5 == 2


def fit_layer(U, Y, weights=None, node_count=None, activation="sigmoid", seed=0, total_row_count=0):
    Y, rng = Y.reshape(len(U), -1), np.random.default_rng(seed)
    scaler, sample = Scaler.create_identity(U.shape[1]), Batch(U, Y, weights)
    return fit_supervised_layer(
        scaler, sample, create_validation_mask(len(U)), total_row_count or len(U), node_count, activation, rng
    )


def compute_activations(fitted, U, activation="sigmoid"):
    weights = fitted.layer.weights
    return ACTIVATIONS[activation](U @ weights[:, :-1].T + weights[:, -1]) * fitted.prior_scales


def fit_predictor(U, Y, weights=None, activation="sigmoid", **settings):
    fitted = fit_layer(U, Y, weights, activation=activation, **settings)
    ridge = Ridge(1.0 if weights is None else weights.mean()).fit(
        compute_activations(fitted, U, activation), Y, weights
    )
    return lambda X_test: ridge.predict(compute_activations(fitted, X_test, activation))


def compute_test_r2(function, row_count, feature_count, noise=0.1, **settings):
    """Return R² on noise-free test rows."""
    rng = np.random.default_rng(1)
    U, X_test = (
        rng.uniform(-1.7, 1.7, (row_count, feature_count)),
        rng.uniform(-1.7, 1.7, (1000, feature_count)),
    )
    Y = function(U.T).T
    predict = fit_predictor(U, Y + noise * Y.std(axis=0) * rng.standard_normal(Y.shape), **settings)
    return r2_score(function(X_test.T).T, predict(X_test))


def compute_smooth_target(u):
    return np.sin(u[0] + u[1]) + u[2] ** 2 / 2 + u[3]


@pytest.mark.parametrize("activation", sorted(SUPERVISED_ACTIVATIONS))
def test_every_activation_fits_a_smooth_target(activation):
    assert compute_test_r2(compute_smooth_target, 500, 8, activation=activation) > 0.98


@pytest.mark.parametrize(
    ("function", "feature_count", "min_r2"),
    [
        (lambda u: u[7] * u[19], 30, 0.98),
        (lambda u: u[7] * u[219], 300, 0.98),
        (lambda u: u[3] * u[11] * u[25], 30, 0.95),
        (lambda u: np.sign(u[40] * u[170]), 300, 0.8),
    ],
    ids=["pair-of-30", "pair-of-300", "triple-of-30", "exclusive-or-of-300"],
)
@pytest.mark.slow
def test_interactions_without_marginal_effects_are_found(function, feature_count, min_r2):
    assert compute_test_r2(function, 2500, feature_count) > min_r2


def test_step_functions_are_fitted():
    assert compute_test_r2(lambda u: (u[0] > 0.3) + 2.0 * (u[1] > -1) - (u[2] > 1), 1500, 10) > 0.985


def test_each_level_of_a_coded_input_gets_its_own_effect():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(20, size=(2000, 4)), rng.standard_normal(20)
    predict = fit_predictor(codes[:1000] / 6, effects[codes[:1000, 0]] + 0.1 * rng.standard_normal(1000))
    assert r2_score(effects[codes[1000:, 0]], predict(codes[1000:] / 6)) > 0.98


def test_noise_free_linear_target_is_fitted_almost_exactly():
    assert compute_test_r2(lambda u: u[0] - 2 * u[1] + u[2], 200, 5, noise=0) > 0.9999


def test_dense_linear_target_is_fitted():
    slopes = np.random.default_rng(0).standard_normal(150)
    assert compute_test_r2(lambda u: slopes @ u, 1000, 150) > 0.98


def test_more_features_than_rows():
    assert compute_test_r2(lambda u: u[5] + u[250] - u[399], 150, 400) > 0.8


def test_thousand_targets():
    mixture = np.random.default_rng(0).standard_normal((1000, 2))
    assert compute_test_r2(lambda u: mixture @ [u[0] * u[1], np.sin(2 * u[2])], 300, 5) > 0.98


def test_pure_noise_is_not_overfitted():
    rng = np.random.default_rng(0)
    predict = fit_predictor(rng.standard_normal((500, 10)), rng.standard_normal(500))
    assert predict(rng.standard_normal((1000, 10))).var() < 0.2


def test_validation_rows_are_not_fitted():
    """The validation error equals the error on new rows."""
    ratios = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        U = rng.standard_normal((1500, 8))
        Y, validation_mask = (
            compute_smooth_target(U.T) + rng.standard_normal(1500),
            create_validation_mask(500),
        )
        H = compute_activations(fit_layer(U[:500], Y[:500], seed=seed), U)
        squared_errors = (
            Ridge().fit(H[:500][~validation_mask], Y[:500][~validation_mask]).predict(H) - Y
        ) ** 2
        ratios.append(squared_errors[:500][validation_mask].mean() / squared_errors[500:].mean())
    assert np.mean(ratios) == pytest.approx(1, abs=0.1)


def test_low_weight_rows_have_little_influence():
    rng = np.random.default_rng(0)
    U, is_corrupted = rng.uniform(-1.7, 1.7, (1200, 20)), np.arange(1200) % 2 == 0
    Y = np.where(is_corrupted, 5 * U[:, 2] * U[:, 3], U[:, 0] * U[:, 1])
    predict = fit_predictor(U, Y, np.where(is_corrupted, 1e-3, 100.0), node_count=50)
    assert r2_score(U[:, 0] * U[:, 1], predict(U)) > 0.98


def test_target_outliers_do_not_affect_the_nodes():
    rng = np.random.default_rng(0)
    U = rng.uniform(-1.7, 1.7, (800, 12))
    Y = U[:, 0] * U[:, 1]
    H = compute_activations(fit_layer(U, Y + 300 * (np.arange(800) < 2), node_count=30), U)
    assert Ridge(1e-3).fit(H[:400], Y[:400]).score(H[400:], Y[400:]) > 0.95


def test_indicator_absent_from_the_sample_is_learned():
    rng = np.random.default_rng(0)
    U = np.column_stack([rng.standard_normal((3000, 4)), np.arange(3000) >= 2995])
    Y = compute_smooth_target(U.T) + 8 * U[:, 4] + 0.2 * rng.standard_normal(3000)
    H = compute_activations(fit_layer(U[:1000], Y[:1000], total_row_count=3000), U)
    assert np.abs(Ridge().fit(H, Y).predict(H) - Y)[-5:].max() < 1


def test_layer_is_invariant_to_rounding_and_target_units():
    rng = np.random.default_rng(0)
    U = np.column_stack([rng.standard_normal((600, 4)), rng.integers(3, size=(600, 2))])
    Y = compute_smooth_target(U.T) + 0.1 * rng.standard_normal(600)
    fitted = fit_layer(U, Y)
    other = fit_layer(U * (1 + 1e-12 * rng.standard_normal(U.shape)), 1e9 * Y + 273.15)
    np.testing.assert_allclose(other.layer.weights, fitted.layer.weights, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(other.prior_scales, fitted.prior_scales, rtol=1e-9)
    assert not np.allclose(fit_layer(U, Y, seed=1).layer.weights, fitted.layer.weights)


def test_node_hyperplanes_do_not_pass_through_training_rows():
    rng = np.random.default_rng(0)
    U = rng.standard_normal((200, 4))
    weights = fit_layer(U, compute_smooth_target(U.T)).layer.weights
    distances = np.abs(U @ weights[:, :-1].T + weights[:, -1]) / np.linalg.norm(weights[:, :-1], axis=1)
    assert (distances < 1e-6).sum() <= 1


COLUMNS = {
    "normal": lambda rng, row_count: rng.standard_normal(row_count),
    "constant": lambda rng, row_count: np.full(row_count, 0.1),
    "repeated": lambda rng, row_count: np.sin(np.arange(row_count)),
    "flag": lambda rng, row_count: rng.integers(2, size=row_count),
    "rare": lambda rng, row_count: np.arange(row_count) == rng.integers(row_count),
    "levels": lambda rng, row_count: rng.integers(4, size=row_count),
    "heavy-tailed": lambda rng, row_count: rng.standard_cauchy(row_count) ** 3,
}
column_kinds = st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=4)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    row_count=st.sampled_from([1, 2, 3, 10, 11, 25, 120]),
    feature_kinds=column_kinds,
    copy_count=st.sampled_from([1, 1, 1, 70]),
    target_kinds=column_kinds,
    is_weighted=st.booleans(),
    node_count=st.sampled_from([None, None, 1, 2, 7, 60]),
    activation=st.sampled_from(list(ACTIVATIONS)),
    seed=st.integers(0, 1000),
)
def test_any_table_gives_a_finite_layer(
    row_count, feature_kinds, copy_count, target_kinds, is_weighted, node_count, activation, seed
):
    rng = np.random.default_rng(seed)
    U, Y = (
        np.array([COLUMNS[kind](rng, row_count) for kind in kinds], float).T
        for kinds in (feature_kinds * copy_count, target_kinds)
    )
    fitted = fit_layer(
        np.arcsinh(U),
        Y,
        rng.lognormal(0, 6, row_count) if is_weighted else None,
        node_count,
        activation,
        seed,
    )
    assert fitted.layer.weights.shape == (node_count or len(fitted.prior_scales), U.shape[1] + 1)
    assert np.isfinite(fitted.layer.weights).all()
    assert np.isfinite(np.log(fitted.prior_scales)).all()
    assert node_count == 1 or fitted.layer.weights[:, :-1].any(axis=0).all()


def test_node_selection_matches_brute_force():
    rng = np.random.default_rng(0)
    H, F = (rng.standard_normal((count, 400), dtype=np.float32) for count in (3, 12))
    F += H[0] + F[0]
    Y = (3 * F[4] - 2 * F[9] + F[1] + H[1])[None]
    sample = StandardizedSample(H, Y, np.ones(400, np.float32), 300)
    selected = select_nodes(sample, PenalizedDesign(H, np.zeros(3)), F, 6, 0.01, 1.0)

    def solve_least_squares(indices):
        weights, error, *_ = np.linalg.lstsq(np.vstack([H, F[indices]])[:, :300].T.astype(float), Y[0, :300])
        return weights[3:], error[0]

    indices = []
    for _ in range(3):
        indices.append(
            min(
                set(range(12)) - set(indices),
                key=lambda candidate: solve_least_squares([*indices, candidate])[1],
            )
        )
    assert list(selected.indices[:3]) == indices
    np.testing.assert_allclose(selected.output_weights[:3, 0], solve_least_squares(indices)[0], atol=0.01)
