"""`score_layers` against a plain NumPy loop over the candidates. Rows are simulated."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import elmx
from benchmarks.machine import wait_for_array
from tests.support.reference import TOLERANCE, simulate

ALPHA = 1e-3
JOBS = [
    (30, 300, 5, 10),
    (50, 700, 8, 60),
    (100, 2000, 10, 50),
    (30, 300, 20, 200),
    (200, 5000, 10, 100),
    (50, 20_000, 20, 200),
]
"""Candidates, training rows, features and nodes. There is one validation row for four training rows."""

parametrize_job = pytest.mark.parametrize("job", JOBS, ids=str)
parametrize_implementation = pytest.mark.parametrize(
    "implementation", ["elmx", "NumPy loop", "NumPy loop/one thread"]
)


def score_by_loop(X, Y, W, b, validation):
    scores = []
    for weights, biases in zip(W, b, strict=True):
        H, H_valid = (1 / (1 + np.exp(-(rows @ weights + biases))) for rows in (X, validation[0]))
        beta = np.linalg.solve(H.T @ H + ALPHA * np.eye(len(biases)), H.T @ Y)
        scores.append(np.sqrt(np.mean((H_valid @ beta - validation[1]) ** 2)))
    return np.array(scores)


def time_population(timer, backend, table, job, implementation, row_count):
    """The rows are on the device already. The population and its scores are on the host, as SciPy's are."""
    candidate_count, _, feature_count, node_count = job
    rows = [*simulate(row_count, feature_count, 1), *simulate(row_count // 4, feature_count, 1, seed=1)]
    layers = np.random.default_rng(0).uniform(-1, 1, (candidate_count, feature_count + 1, node_count))
    W, b = layers[:, :-1], layers[:, -1]
    title = "{} candidates, {:,} × {}, {} nodes".format(*job) + f", {backend.name}" * backend.on_gpu
    if implementation != "elmx":
        timer(partial(score_by_loop, *rows[:2], W, b, rows[2:]), table, title, implementation)
        return
    X, Y, *validation = (wait_for_array(backend.asarray(array)) for array in rows)
    scores = timer(lambda: backend.to_numpy(elmx.score_layers(X, Y, W, b, validation, ALPHA)), table, title)
    assert_allclose(scores[:3], score_by_loop(*rows[:2], W[:3], b[:3], rows[2:]), rtol=TOLERANCE["float64"])


@pytest.mark.on("numpy")
@parametrize_implementation
@parametrize_job
def test_on_cpu(timer, backend, limit_row_count, job, implementation):
    time_population(timer, backend, "layer-search", job, implementation, limit_row_count(job[1]))


@pytest.mark.on("gpu")
@parametrize_implementation
@parametrize_job
def test_on_gpu(timer, backend, limit_row_count, job, implementation):
    time_population(timer, backend, "gpu-layers", job, implementation, limit_row_count(job[1]))
