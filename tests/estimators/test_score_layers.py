"""`score_layers` against plain NumPy and against `ELMRegressor`. Rows are simulated."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import elmx
from elmx.core.activations import DENSE_ACTIVATIONS
from tests.support.emulated_cupy import machine
from tests.support.fused import load_products
from tests.support.reference import TOLERANCE, reference_predictions, simulate

X, Y = simulate(700)
VALIDATION = X_VALID, Y_VALID = simulate(90, seed=1)


def draw_population(candidate_count, node_count=12):
    rng = np.random.default_rng(0)
    return rng.uniform(-2, 2, (candidate_count, 5, node_count)), rng.uniform(
        -1, 1, (candidate_count, node_count)
    )


def compute_reference_rmse(W, b, alpha=1e-3, intercept=False):
    predictions = np.array(
        [
            reference_predictions(X, Y, X_VALID, layer, alpha=alpha, intercept=intercept)
            for layer in zip(W, b, strict=True)
        ]
    )
    return np.sqrt(((predictions - Y_VALID) ** 2).mean(axis=(1, 2)))


def assert_same_rmse(actual, expected):
    assert_allclose(actual, expected, rtol=TOLERANCE["float64"])


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_groups_and_blocks_match_plain_numpy(backend, monkeypatch, fit_intercept):
    monkeypatch.setattr(backend, "block_elements", 2**14)  # groups of two candidates, and two blocks of rows
    W, b = draw_population(6)
    rmse = elmx.score_layers(X, Y, W, b, VALIDATION, fit_intercept=fit_intercept)
    assert isinstance(rmse, np.ndarray)
    assert_same_rmse(rmse, compute_reference_rmse(W, b, intercept=fit_intercept))


def test_fused_kernel_matches_plain_numpy(monkeypatch):
    products = load_products(elmx.get_backend("numpy"), "sigmoid", np.float64, ["evaluate"])
    monkeypatch.setattr("elmx.core.layer_population.select_products", lambda *_: products)
    W, b = draw_population(7, 5)
    expected = compute_reference_rmse(W, b)
    W[3, 0, 0], expected[3] = np.nan, np.inf
    assert_same_rmse(elmx.score_layers(X, Y, W, b, VALIDATION), expected)


@pytest.mark.parametrize(
    "settings",
    [
        *({"activation": name, "scaling": "mapminmax"} for name in DENSE_ACTIVATIONS),
        *({"scaling": name, "alpha": 0.5} for name in ("minmax", "standard", "robust", "auto")),
        {"scaling": "standard", "fit_intercept": True},
        {"activation": "relu", "fit_intercept": True, "alpha": 1e-9},
    ],
    ids=str,
)
def test_scores_equal_those_of_the_estimator(settings):
    W, b = draw_population(3)
    training, validation = (
        (40 * inputs + 100, 1e3 * targets + 1e5) for inputs, targets in [(X, Y), VALIDATION]
    )
    settings = {"alpha": 1e-3, "scaling": None, "fit_intercept": False} | settings
    models = [
        elmx.ELMRegressor(init=layer, precision="float64", **settings) for layer in zip(W, b, strict=True)
    ]
    errors = np.array([model.fit(*training).predict(validation[0]) - validation[1] for model in models])
    assert_same_rmse(
        elmx.score_layers(*training, W, b, validation, **settings), np.sqrt((errors**2).mean(axis=(1, 2)))
    )


@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_degenerate_candidates_do_not_affect_the_others(backend, alpha):
    W, b = draw_population(6, 6)
    W[1], b[1] = 0, 0
    W[2, :, 1], b[2, 1] = W[2, :, 0], b[2, 0]
    expected = compute_reference_rmse(W, b, alpha)
    W[3, 0, 0], b[4, 0], expected[3:5] = np.nan, np.inf, np.inf
    assert_same_rmse(elmx.score_layers(X, Y, W, b, VALIDATION, alpha), expected)


def test_ill_conditioned_layers_match_the_pseudo_inverse():
    W, b = draw_population(2, 60)
    assert_same_rmse(elmx.score_layers(X, Y, W / 8, b, VALIDATION, 0), compute_reference_rmse(W / 8, b, 0))


def test_overflowing_candidate_scores_infinity():
    W, b = draw_population(2)
    W[0] *= 1e300
    rmse = elmx.score_layers(X, Y, W, b, VALIDATION, activation="relu")
    assert np.isinf(rmse).tolist() == [True, False]


def test_device_input_gives_device_output(device):
    W, b = draw_population(3)
    *arrays, X_valid, Y_valid = map(device.asarray, (X, Y, W, b, *VALIDATION))
    rmse = elmx.score_layers(*arrays, (X_valid, Y_valid))
    assert type(rmse) is type(X_valid)
    assert_same_rmse(device.to_numpy(rmse), compute_reference_rmse(W, b))


def test_tensors_give_a_tensor():
    torch = pytest.importorskip("torch")
    W, b = draw_population(3)
    *tensors, X_valid, Y_valid = (
        torch.tensor(array, requires_grad=True) for array in (X, Y, W, b, *VALIDATION)
    )
    assert_same_rmse(elmx.score_layers(*tensors, (X_valid, Y_valid)).numpy(), compute_reference_rmse(W, b))


def test_gpu_operations_do_not_grow_with_the_population(emulation):
    def count_operations(candidate_count):
        with machine.count_operations() as counts:
            elmx.score_layers(X, Y, *draw_population(candidate_count), VALIDATION, backend="cupy")
        return len(counts.launches), counts.synchronizations

    count_operations(1)  # runs the self-tests
    assert count_operations(40) == count_operations(2)


def test_memory_is_far_below_that_of_all_activations():
    W, b = draw_population(600, 20)
    elmx.score_layers(X, Y, W, b, VALIDATION)  # loads the kernel
    tracemalloc.start()
    try:
        elmx.score_layers(X, Y, W, b, VALIDATION)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    backend = elmx.get_backend()
    assert peak_bytes < 2 * 8 * backend.block_elements * backend.get_worker_count()


def test_frames_lists_and_one_target_are_accepted():
    W, b = draw_population(2)
    frame, validation_frame = (pd.DataFrame(table, columns=list("abcde")) for table in (X, X_VALID))
    validation = validation_frame.iloc[:, ::-1], Y_VALID[:, 0].tolist()
    assert_same_rmse(
        elmx.score_layers(frame, pd.Series(Y[:, 0]), W.tolist(), b.tolist(), validation),
        elmx.score_layers(X, Y[:, :1], W, b, (X_VALID, Y_VALID[:, :1])),
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"W": np.ones((5, 12))}, r"W must have shape \(candidates, 5 features, nodes\).*\(5, 12\)"),
        ({"W": np.ones((2, 12, 5))}, r"W must have shape.*\(2, 12, 5\)"),
        ({"W": np.ones((0, 5, 12))}, "at least one candidate"),
        ({"b": np.ones(12)}, r"b must have shape.*\(2, 12\).*\(12,\)"),
        ({"Y": Y[1:]}, "700 rows, but y has 699"),
        ({"X": X * np.nan}, "X contains NaN"),
        ({"validation": X_VALID}, "validation must be a pair"),
        ({"validation": (X_VALID[:, 1:], Y_VALID)}, "validation: X must have 5 columns.*got 4"),
        ({"validation": (X_VALID, Y_VALID[:, 0])}, "validation: Y must have 2 columns.*got 1"),
        ({"validation": (X_VALID, Y_VALID * np.inf)}, "validation: Y contains NaN or infinity"),
        ({"alpha": "auto"}, "alpha must be a finite number"),
        ({"activation": "softmax"}, "activation must be one of"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    W, b = draw_population(2)
    with pytest.raises(ValueError, match=message):
        elmx.score_layers(**{"X": X, "Y": Y, "W": W, "b": b, "validation": VALIDATION} | arguments)
