"""Host linear algebra, gradient outer products and weighted medians, against independent oracles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import expit

from elmx.core.gradient_outer_product import compute_gradient_outer_product
from elmx.core.hidden_layer import create_dense_layer, create_rbf_layer
from elmx.core.linalg import ConjugateGradients, compute_principal_components, select_forward
from elmx.core.network import Network
from elmx.core.scaler import Scaler
from elmx.data.batch import Batch
from elmx.data.weighted_statistics import compute_median_bounds


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_sse(A, Y):
    return ((Y - A @ np.linalg.lstsq(A, Y)[0]) ** 2).sum()


@pytest.mark.parametrize("target_count", [1, 3])
def test_forward_selection_matches_brute_force_least_squares(rng, target_count):
    A = rng.normal(size=(60, 12)) + rng.normal(size=(60, 1))
    Y = A @ rng.normal(size=(12, target_count)) + rng.normal(size=(60, target_count))
    selection = select_forward(A.T @ A, A.T @ Y, max_count=6, min_pivot=1e-12, min_gain=0)

    order, sse = [], [(Y**2).sum()]
    for _ in range(6):
        errors = {index: compute_sse(A[:, [*order, index]], Y) for index in range(12) if index not in order}
        order.append(min(errors, key=errors.get))
        sse.append(errors[order[-1]])
    assert_array_equal(selection.order, order)
    assert_allclose((selection.coefficients**2).sum(axis=1), -np.diff(sse))
    assert_allclose(selection.upper_factor, np.linalg.cholesky(A[:, order].T @ A[:, order]).T, atol=1e-10)
    assert_allclose(
        np.linalg.solve(selection.upper_factor, selection.coefficients), np.linalg.lstsq(A[:, order], Y)[0]
    )


def test_forward_selection_stops_at_min_gain_and_skips_duplicate_columns(rng):
    A = np.tile(rng.normal(size=(60, 5)), 2)
    Y = A[:, [1, 3]] @ [[3.0], [-2.0]]
    selection = select_forward(A.T @ A, A.T @ Y, max_count=10, min_pivot=1e-9, min_gain=1e-6)
    assert sorted(selection.order % 5) == [1, 3]


@pytest.mark.parametrize(("preconditioner", "step_count"), [("identity", 8), ("jacobi", 8), ("exact", 1)])
def test_conjugate_gradients_match_a_direct_solve(rng, preconditioner, step_count):
    design = rng.normal(size=(40, 8))
    A, B, start = design.T @ design, rng.normal(size=(8, 3)), rng.normal(size=(8, 3))
    B[:, 2] = start[:, 2] = 0  # a column that is already solved must not divide by zero
    M = {"identity": np.eye(8), "jacobi": np.diag(A.diagonal()), "exact": A}[preconditioner]
    solver = ConjugateGradients(start, B - A @ start, lambda residual: np.linalg.solve(M, residual))
    for _ in range(step_count):
        solver.advance(A @ solver.direction)
    assert_allclose(solver.solution, np.linalg.solve(A, B), atol=1e-9)
    assert_allclose(solver.residual_norm, 0, atol=1e-15)


@pytest.mark.parametrize("feature_count", [5, 40], ids=["exact", "randomized"])
def test_principal_components_match_an_svd(rng, feature_count):
    """The table has rank 3, plus noise whose components are below the variance cutoff."""
    table = (rng.normal(size=(feature_count, 3)) * [4, 2, 1]) @ rng.normal(size=(3, 200))
    table += 1e-3 * rng.normal(size=table.shape)
    table -= table.mean(axis=1, keepdims=True)
    directions, variances = compute_principal_components(table, 6, rng)
    U, singular_values, _ = np.linalg.svd(table, full_matrices=False)
    assert_allclose(variances, singular_values[:3] ** 2 / 200)
    assert_allclose(np.abs(directions @ U[:, :3]), np.eye(3), atol=1e-7)


DENSE_FORMULAS = {"sigmoid": expit, "tanh": np.tanh, "sine": np.sin, "radbas": lambda z: np.exp(-(z**2))}
RBF_FORMULAS = {"rbf": lambda z: np.exp(-z), "laplace": lambda z: np.exp(-np.sqrt(z))}
SCALER = Scaler(np.array([1.0, -2.0, 0.5]), np.array([0.5, 2.0, 1.0]))


def assert_matches_finite_differences(layer, compute_activations, rng, step=1e-5):
    """`compute_activations` maps scaled features to H, independently of `layer`."""
    sample = Batch(rng.normal(size=(30, 3)), weights=rng.uniform(0.5, 2, 30))
    U, output_weights = SCALER.transform(sample.X), rng.normal(size=(layer.node_count, 2))
    differences = [compute_activations(U + h) - compute_activations(U - h) for h in step * np.eye(3)]
    gradients = np.array(differences) @ output_weights / (2 * step)
    expected = np.einsum("imk,jmk,m->ij", gradients, gradients, sample.weights / sample.weights.sum())

    product = compute_gradient_outer_product(Network(layer, output_weights, np.zeros(2)), sample)
    indices = np.array([2, 0])
    assert_allclose(product.compute_submatrix(np.arange(3)), expected, rtol=1e-6)
    assert_allclose(product.compute_submatrix(indices), expected[np.ix_(indices, indices)], rtol=1e-6)
    assert_allclose(product.compute_diagonal(), expected.diagonal(), rtol=1e-6)


@pytest.mark.parametrize("activation", DENSE_FORMULAS)
def test_dense_gradient_outer_product_matches_finite_differences(rng, activation):
    W, b = rng.normal(size=(3, 7)), rng.normal(size=7)
    layer = create_dense_layer(SCALER, W, b, activation)
    assert_matches_finite_differences(layer, lambda U: DENSE_FORMULAS[activation](U @ W + b), rng)


@pytest.mark.parametrize("kernel", RBF_FORMULAS)
def test_rbf_gradient_outer_product_matches_finite_differences(rng, kernel):
    centers, gamma = rng.normal(size=(7, 3)), rng.uniform(0.05, 0.5, (7, 1))
    layer = create_rbf_layer(SCALER, centers, gamma, kernel)
    assert_matches_finite_differences(
        layer, lambda U: RBF_FORMULAS[kernel](gamma.T * cdist(U, centers, "sqeuclidean")), rng
    )


@pytest.mark.parametrize("row_count", [1, 2, 7, 20])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("has_missing_values", [False, True])
def test_median_bounds_match_the_median_of_repeated_rows(rng, row_count, is_weighted, has_missing_values):
    table = rng.normal(size=(row_count, 30))
    counts = np.r_[1, rng.integers(0, 4, row_count - 1)] if is_weighted else np.ones(row_count, int)
    if has_missing_values:
        table[1:][rng.random((row_count - 1, 30)) < 0.3] = np.nan
    bounds = compute_median_bounds(table, counts / counts.sum() if is_weighted else None)
    for (lower, upper), column in zip(bounds.T, table.repeat(counts, axis=0).T, strict=True):
        values = column[~np.isnan(column)]
        assert (lower + upper) / 2 == np.median(values)
        assert (lower, upper) == tuple(np.quantile(values, 0.5, method=name) for name in ("lower", "higher"))
