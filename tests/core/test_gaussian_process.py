"""The Gaussian process's likelihood gradient and holdout residuals, against direct computation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

from elmx.backends import get_host_backend
from elmx.core.gaussian_process import _compute_loss, solve_gaussian_process
from elmx.core.hidden_layer import create_rbf_layer
from elmx.core.network import compute_outputs
from elmx.core.scaler import Scaler
from elmx.data.batch import Batch

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 3))
BATCH = Batch(X, np.sin(X[:, :2]) + 5, RNG.uniform(0.5, 2, 30))


@pytest.mark.parametrize("kernel", ["rbf", "matern", "laplace"])
def test_likelihood_gradient_matches_finite_differences(kernel):
    point, problem = np.array([-1.0, -2.0, -4.0, -3.0]), (X, BATCH.Y, 1 / BATCH.weights, kernel)
    expected = approx_fprime(point, lambda log_parameters: _compute_loss(log_parameters, *problem)[0])
    assert_allclose(_compute_loss(point, *problem)[1], expected, atol=1e-5)


def solve_batch(batch, nugget=1e-3):
    return solve_gaussian_process(
        get_host_backend(), create_rbf_layer(Scaler.create_identity(3), batch.X, 0.2, "rbf"), batch, nugget
    )


@pytest.mark.parametrize("set_size", [1, 6])
def test_holdout_residuals_match_refitting(set_size):
    index_sets = np.arange(30).reshape(-1, set_size)
    refitted_networks = [
        solve_batch(BATCH.take(np.delete(np.arange(30), indices))).network for indices in index_sets
    ]
    predictions = [
        compute_outputs(get_host_backend(), [solution], X[indices])
        for solution, indices in zip(refitted_networks, index_sets, strict=True)
    ]
    residuals = solve_batch(BATCH).compute_holdout_residuals(
        get_host_backend(), None if set_size == 1 else list(index_sets), parameter_count=0
    )
    assert_allclose(residuals, BATCH.Y - np.vstack(predictions), atol=1e-9)


def test_duplicate_rows_are_interpolated_without_a_nugget():
    solution = solve_batch(BATCH.take(np.arange(40) % 30), nugget=0)
    assert_allclose(compute_outputs(get_host_backend(), [solution.network], X), BATCH.Y, atol=1e-6)
