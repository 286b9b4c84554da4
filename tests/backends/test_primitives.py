"""The contract of every backend: each primitive against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from elmx.core.activations import ACTIVATIONS, POWER_NAMES, RBF_ACTIVATIONS
from tests.support import reference

rng = np.random.default_rng(0)
TALL, SQUARE = rng.normal(size=(40, 7)), rng.normal(size=(7, 7))
FORMULAS = reference.ACTIVATIONS | {
    "hardlim": lambda z: 1.0 * (z >= 0),
    "tribas": lambda z: np.maximum(1 - abs(z), 0),
    "rbf": lambda z: np.exp(-abs(z)),
    "laplace": lambda z: np.exp(-(abs(z) ** 0.5)),
    "matern": lambda z: (1 + abs(z) ** 0.5) * np.exp(-(abs(z) ** 0.5)),
}
FORMULAS |= {name: lambda z, power=power: z**power for power, name in enumerate(POWER_NAMES, 1)}
OPERATIONS = {
    "clip": lambda ops, z: ops.clip(z, -1, 1),
    "tent": lambda ops, z: ops.maximum(ops.negative(ops.abs(z)) + 1, 0),
    "ramp": lambda ops, z: ops.divide(ops.subtract(ops.minimum(z, 1), 2), 3),
    "step": lambda ops, z: ops.heaviside(z, 1),
    "log of sign": lambda ops, z: ops.log(ops.sign(z) + 2),
}


def call_method(backend, method, *arguments):
    with backend.scope():
        on_device = [backend.asarray(a.copy()) if isinstance(a, np.ndarray) else a for a in arguments]
        return backend.to_numpy(getattr(backend, method)(*on_device))


def test_public_methods_keep_float64_outside_any_scope(backend):
    tall, square = backend.asarray(TALL), backend.asarray(SQUARE)
    for result, expected in [
        (backend.matmul(tall, square), TALL @ SQUARE),
        (backend.exp(tall), np.exp(TALL)),
        (backend.solve(square, backend.asarray(TALL.T)), np.linalg.solve(SQUARE, TALL.T)),
        (backend.pinv(tall), np.linalg.pinv(TALL)),
    ]:
        assert_allclose(backend.to_numpy(result), expected, rtol=1e-10, atol=1e-13)
    assert_array_equal(backend.to_numpy(tall), TALL)


def test_pinv_uses_the_same_cutoff_on_every_backend(backend):
    matrix = np.zeros((100, 3))
    np.fill_diagonal(matrix, [1, 1e-13, 1e-14])  # MATLAB's cutoff is 2.2e-14
    assert_allclose(call_method(backend, "pinv", matrix).diagonal(), [1, 1e13, 0])
    assert_allclose(call_method(backend, "pinv", matrix, 1e-3).diagonal(), [1, 0, 0])


def test_singular_system_leaves_the_rest_of_its_batch_solved(backend):
    matrices, right_hand_sides = np.array([SQUARE, 0 * SQUARE, SQUARE.T]), TALL[:6].reshape(3, 7, 2)
    solutions = call_method(backend, "solve_batch", matrices, right_hand_sides)
    assert_allclose(solutions[::2], np.linalg.solve(matrices[::2], right_hand_sides[::2]), rtol=1e-10)
    assert not np.isfinite(solutions[1]).any()


def test_failed_factorizations_are_reported(backend):
    with pytest.raises(np.linalg.LinAlgError):
        call_method(backend, "solve", np.ones((3, 3)), np.eye(3))
    with backend.scope():
        assert backend.cholesky(backend.asarray(-np.eye(3))) is None


def test_cholesky_and_triangular_solves(backend):
    gram = TALL.T @ TALL
    lower = call_method(backend, "cholesky", gram)
    assert_allclose(lower, np.linalg.cholesky(gram), atol=1e-12)
    assert_allclose(lower @ call_method(backend, "solve_triangular", lower, SQUARE), SQUARE, atol=1e-12)
    assert_allclose(
        lower.T @ call_method(backend, "solve_triangular", lower, SQUARE, True), SQUARE, atol=1e-12
    )


@pytest.mark.parametrize("shape", [(1, 5), (7, 1024), (300, 90), (530, 40)])
def test_gram_fills_both_triangles(backend, shape):
    block = rng.normal(size=shape)
    assert_allclose(call_method(backend, "compute_gram", block), block @ block.T, atol=1e-10)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-3)])
@pytest.mark.parametrize("shape", [(3, 512), (530, 40)])
def test_add_gram_totals_are_additive(backend, shape, dtype, tolerance):
    blocks = rng.normal(size=(3, *shape)).astype(dtype)
    with backend.scope():
        first, second, third = map(backend.asarray, blocks)
        total = backend.add_gram(backend.add_gram(None, first), second) + backend.add_gram(None, third)
        gram = backend.to_numpy(backend.symmetrize_gram(total))
    assert gram.dtype == np.float64
    assert_allclose(gram, sum(block @ block.T for block in blocks.astype(float)), atol=tolerance)


@pytest.mark.parametrize("order", "CF")
def test_column_primitives(backend, order):
    table = np.asarray(1e6 + rng.normal(size=(2049, 3)), order=order)
    with backend.scope():
        on_device = backend.asarray(table)
        assert_array_equal(
            backend.to_numpy(backend.reduce_columns(backend.xp.min, on_device)), table.min(axis=0)
        )
        centered = backend.center_and_transpose(on_device, backend.asarray(table[0]), np.float32)
        assert_array_equal(backend.to_numpy(centered), (table - table[0]).T.astype(np.float32))


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-14), (np.float32, 1e-6)])
def test_activations(backend, name, dtype, tolerance):
    activation = ACTIVATIONS[name]
    z = np.linspace(-1e-16 if name in RBF_ACTIVATIONS else -8, 8, 101).astype(dtype)
    values = call_method(backend, "activate", activation.formula, z * activation.slope)
    assert values.dtype == dtype
    assert_allclose(
        activation.offset + activation.gain * values,
        FORMULAS[name](z.astype(float)),
        rtol=tolerance,
        atol=tolerance,
    )


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_each_operation_of_a_formula_keeps_nan(backend, name, dtype):
    z = np.array([-2, -0.5, -0.0, 0, 0.5, 3, np.nan], dtype)
    with np.errstate(all="ignore"):
        expected = OPERATIONS[name](np, z)
    values = call_method(backend, "activate", OPERATIONS[name], z)
    assert values.dtype == dtype
    assert_allclose(values, expected, rtol=1e-6)
    assert np.isnan(values[-1])


@pytest.mark.parametrize("omits_optional", [False, True])
@pytest.mark.parametrize("types", ["ff", "fd", "dd"])
def test_build_design_block(backend, types, omits_optional):
    z, center = TALL[:4].astype(types[0]), TALL[:4, :1].astype(types[0])
    tail, factors = SQUARE[:2].astype(types[1]), SQUARE[2].astype(types[1])
    optional = (None, tail, None) if omits_optional else (center, tail, factors)
    block = call_method(backend, "build_design_block", ACTIVATIONS["tanh"].formula, z, *optional)
    expected = (
        np.vstack([np.tanh(z), tail]) if omits_optional else np.vstack([np.tanh(z) - center, tail]) * factors
    )
    assert block.dtype == types[1]
    assert_allclose(block, expected, atol=20 * np.finfo(types[0]).eps)


def test_blocks_shrink_to_the_free_memory(backend, monkeypatch):
    monkeypatch.setattr(backend, "get_block_memory", lambda: 2**22)
    assert 16 <= backend.get_block_size(1000, min_size=4096) <= 2**22 / (8 * 1000)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("largest", [1e3, 1e18, 1e30, np.inf])
def test_arcsinh_matches_numpy(backend, dtype, largest):
    values = np.r_[0, np.geomspace(1e-12, 1e3, 3000), largest].astype(dtype)
    values = np.r_[values, -values]
    with backend.scope():
        actual = backend.to_numpy(backend.arcsinh(backend.asarray(values)))
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, np.arcsinh(values), *[4 * np.finfo(dtype).eps] * 2)
