"""The whole public `fit` against other ways to fit the same model, on a CPU."""

from functools import partial

import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_limits

from benchmarks import baselines
from benchmarks.jobs import describe_solver, format_job_title, get_job

parametrize_implementation = pytest.mark.parametrize("implementation", ["elmx", *baselines.ON_NUMPY])
JOBS = [(700, 60), (10_000, 50), (100_000, 60), (100_000, 500), (100_000, 2000), (1_000_000, 500)]
SHAPES = [
    (100_000, 300, 8, 1),
    (100_000, 300, 8, 100),
    (100_000, 300, 500, 4),
    (3001, 217, 13, 2),
    (54_321, 777, 21, 7),
    (1_000_003, 37, 5, 3),
]


def time_fit(timer, job, table, name, implementation, fitters=baselines.ON_NUMPY, once=False):
    if implementation == "elmx":
        model = timer(partial(job.create_model().fit, job.X, job.Y), table, name, once=once)
        timer.metrics |= job.evaluate_accuracy(model.predict) | describe_solver(model)
    else:
        predict = timer(
            partial(fitters[implementation], job.X, job.Y, job.W, job.b),
            table,
            name,
            implementation,
            once=once,
        )
        timer.metrics |= job.evaluate_accuracy(predict, same_model=implementation != "scikit-elm")


@pytest.mark.on("numpy")
@pytest.mark.parametrize("name", ["float64 product", "float32 product", "reading memory"])
def test_ceilings(timer, hardware_limits, name):
    call, work = (
        hardware_limits.prepare_read()
        if name == "reading memory"
        else hardware_limits.prepare_matmul(np.dtype(name.split()[0]))
    )
    timer(call, "ceilings", name)
    timer.metrics["Rate"] = (
        f"{work / timer.seconds / 1e9:.0f} {'GB/s' if name == 'reading memory' else 'GFLOP/s'}"
    )


@pytest.mark.on("numpy")
@parametrize_implementation
@pytest.mark.parametrize(("row_count", "node_count"), JOBS)
def test_same_model(timer, hardware_limits, limit_row_count, row_count, node_count, implementation):
    time_fit(
        timer,
        get_job(limit_row_count(row_count), node_count),
        "fit",
        format_job_title(row_count, node_count),
        implementation,
    )
    if implementation == "elmx":
        timer.metrics["Of ceiling"] = hardware_limits.format_efficiency(
            timer.seconds, row_count, 12, node_count
        )


@pytest.mark.on("numpy")
@pytest.mark.parametrize("implementation", ["elmx", "NumPy, float32 H"])
def test_larger_than_memory(timer, limit_row_count, implementation):
    """The whole H would take 16 GB."""
    time_fit(
        timer,
        get_job(limit_row_count(1_000_000), 2000),
        "shapes",
        format_job_title(1_000_000, 2000),
        implementation,
        once=True,
    )


@pytest.mark.on("numpy")
@parametrize_implementation
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_other_shapes(timer, limit_row_count, shape, implementation):
    time_fit(
        timer,
        get_job(limit_row_count(shape[0]), *shape[1:]),
        "shapes",
        format_job_title(*shape),
        implementation,
    )


@pytest.mark.on("numpy")
@parametrize_implementation
@pytest.mark.parametrize("node_count", [60, 500])
@pytest.mark.parametrize("thread_count", [count for count in (1, 2, 16) if count < psutil.cpu_count()])
def test_fewer_threads(timer, limit_row_count, thread_count, node_count, implementation):
    name = f"{format_job_title(100_000, node_count)}, {thread_count} thread{'s' * (thread_count > 1)}"
    with threadpool_limits(thread_count):
        time_fit(timer, get_job(limit_row_count(100_000), node_count), "shapes", name, implementation)


@pytest.mark.on("jax")
@pytest.mark.parametrize("implementation", ["elmx", "plain JAX"])
@pytest.mark.parametrize(
    ("row_count", "node_count"), [(700, 60), (10_000, 50), (100_000, 60), (100_000, 500), (100_000, 2000)]
)
def test_jax(timer, limit_row_count, row_count, node_count, implementation):
    job, fitters = get_job(limit_row_count(row_count), node_count), {"plain JAX": baselines.fit_jax}
    time_fit(timer, job, "jax", format_job_title(row_count, node_count), implementation, fitters)
