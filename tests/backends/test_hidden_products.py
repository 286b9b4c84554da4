"""The generic products with H against plain NumPy, and each adapter's kernels against the generic ones."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose

from elmx.backends import HiddenProducts, get_host_backend
from elmx.core.activations import ACTIVATIONS
from tests.support.fused import load_products

METHODS = ["multiply", "compute_gradient", "add_sketch"]
TOLERANCE = {np.float32: 3e-6, np.float64: 1e-14}
"""Relative to the largest value of the result."""


@pytest.fixture(params=["numpy", "cupy"])
def kernel_backend(request, available):
    return available(request.param)


def create_arguments(method, dtype, row_count=96, node_count=37, feature_count=5, vector_count=3):
    rng = np.random.default_rng(0)

    def draw_array(*shape):
        return rng.uniform(-1, 1, shape).astype(dtype)

    row_count *= 24 if method == "add_sketch" and row_count % 24 else 1
    node_weights, features = (
        draw_array(node_count, feature_count) / dtype(feature_count**0.5),
        draw_array(feature_count, row_count),
    )
    features[-1] = 1
    vectors, targets, row_scales = (
        draw_array(vector_count, node_count),
        draw_array(vector_count, row_count),
        draw_array(row_count),
    )
    return {
        "multiply": [node_weights, features, vectors],
        "compute_gradient": [node_weights, features, vectors, draw_array(vector_count), targets, row_scales],
        "add_sketch": [None, node_weights, features, row_scales, row_count // 3],
        "evaluate": [
            node_weights,
            features,
            draw_array(node_count, 1),
            targets.astype(float),
            row_scales.astype(float),
        ],
    }[method]


def call_method(products, method, arguments):
    backend = products.backend
    with backend.scope():
        device_arguments = [
            backend.asarray(argument.copy()) if isinstance(argument, np.ndarray) else argument
            for argument in arguments
        ]
        return backend.to_numpy(getattr(products, method)(*device_arguments))


def assert_matches_generic(backend, activation, method, dtype, arguments):
    with backend.scope():
        products = load_products(backend, activation, dtype, [method])
    assert type(products) is not HiddenProducts
    widened = [
        argument.astype(float) if isinstance(argument, np.ndarray) else argument for argument in arguments
    ]
    expected = call_method(HiddenProducts(get_host_backend(), products.formula), method, widened)
    actual = call_method(products, method, arguments)
    assert actual.shape == expected.shape
    assert_allclose(actual, expected, rtol=0, atol=TOLERANCE[dtype] * max(1, np.nanmax(np.abs(expected))))


def test_generic_products_equal_their_definitions(backend):
    node_weights, features, vectors, intercept, targets, row_scales = create_arguments(
        "compute_gradient", np.float64
    )
    products, H = HiddenProducts(backend, ACTIVATIONS["tanh"].formula), np.tanh(features.T @ node_weights.T)
    layer = [node_weights, features]
    assert_allclose(call_method(products, "evaluate", layer), H.T, atol=1e-14)
    assert_allclose(call_method(products, "multiply", [*layer, vectors]), (H @ vectors.T).T, atol=1e-13)

    residuals = H @ vectors.T + intercept - targets.T
    weighted = row_scales[:, None] ** 2 * residuals
    expected = np.vstack([H.T @ weighted, weighted.sum(axis=0), (weighted * residuals).sum(axis=0)]).T
    assert_allclose(
        call_method(products, "compute_gradient", [*layer, vectors, intercept, targets, row_scales]), expected
    )

    sketch = (np.arange(len(H)) % 32 == np.arange(32)[:, None]) * row_scales
    assert_allclose(
        call_method(products, "add_sketch", [None, *layer, row_scales, 32]), (sketch @ H).T, atol=1e-13
    )


@pytest.mark.parametrize(("name", "method"), [("numpy", "evaluate"), *product(["numpy", "cupy"], METHODS)])
def test_kernels_match_the_generic_products_for_any_shape(available, name, method):
    kernel_backend = available(name)

    @settings(max_examples=20)
    @given(
        row_count=st.integers(1, 70),
        node_count=st.sampled_from([1, 7, 32, 65, 300]),
        feature_count=st.sampled_from([1, 2, 9, 130]),
        vector_count=st.sampled_from([1, 3, 47]),
    )
    def check_shape(**shape):
        assert_matches_generic(
            kernel_backend, "tanh", method, np.float32, create_arguments(method, np.float32, **shape)
        )

    check_shape()


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_gradient_without_targets(kernel_backend, dtype):
    arguments = create_arguments("compute_gradient", dtype, row_count=5001)
    arguments[4] = None
    assert_matches_generic(kernel_backend, "tanh", "compute_gradient", dtype, arguments)


def test_sketch_adds_to_its_total(backend):
    _, *arguments = create_arguments("add_sketch", np.float32)
    with backend.scope():
        products = load_products(backend, "tanh")
        device_arguments = [*map(backend.asarray, arguments[:-1]), arguments[-1]]
        twice = backend.to_numpy(
            products.add_sketch(products.add_sketch(None, *device_arguments), *device_arguments)
        )
    assert_allclose(twice, 2 * call_method(products, "add_sketch", [None, *arguments]), atol=1e-6)


CONTINUOUS = [
    name for name, activation in ACTIVATIONS.items() if activation.is_continuous and name != "sigmoid"
]
WITH_FLOAT32_APPROXIMATIONS = ["tanh", "sine", "matern"]


@pytest.mark.parametrize(
    ("activation", "dtype"),
    [
        *((name, np.float64) for name in CONTINUOUS),
        *((name, np.float32) for name in WITH_FLOAT32_APPROXIMATIONS),
    ],
)
def test_kernel_activations_are_accurate_and_keep_nan(kernel_backend, activation, dtype):
    magnitudes = np.concatenate([np.logspace(-12, 4, 500), np.linspace(0, 10, 1500)])
    z = np.concatenate([magnitudes, -magnitudes, [np.nan]]).astype(dtype)
    with kernel_backend.scope():
        products = load_products(kernel_backend, activation, dtype, ["multiply"])
    arguments = [np.array([[1, 0]], dtype), np.vstack([z, np.ones_like(z)]), np.ones((1, 1), dtype)]
    [actual], epsilon = call_method(products, "multiply", arguments), np.finfo(dtype).eps
    # tanh keeps its relative accuracy near zero. The others are accurate relative to their range.
    absolute_tolerance = 0 if activation == "tanh" else epsilon
    assert_allclose(actual, products.formula(np, z.astype(float)), rtol=4 * epsilon, atol=absolute_tolerance)
    assert np.isnan(actual[-1])


@pytest.mark.parametrize(
    ("activation", "expected"), [("tanh", [1, -1]), ("radbas", [0, 0]), ("laplace", [0, 0])]
)
def test_kernel_activations_saturate(kernel_backend, activation, expected):
    with kernel_backend.scope():
        products = load_products(kernel_backend, activation, np.float64, ["multiply"])
    arguments = [np.array([[1.0, 0]]), np.array([[1e300, -np.inf], [1, 1]]), np.ones((1, 1))]
    assert call_method(products, "multiply", arguments)[0].tolist() == expected
