"""The GPU backends against plain float64 code on the same GPU. Rows are simulated."""

from functools import partial

import numpy as np
import pytest
from sklearn.metrics import r2_score

import elmx
from benchmarks import baselines
from benchmarks.backpropagation import fit_jax_network
from benchmarks.jobs import describe_solver, format_job_title, get_job
from benchmarks.machine import wait_for_array
from benchmarks.resampling import compute_batched_weights, compute_looped_weights
from elmx.datasets import building_energy

pytestmark = pytest.mark.on("gpu")
parametrize_variant = pytest.mark.parametrize("variant", ["elmx", "baseline"])
BASELINES = {
    "cupy": {"plain CuPy": baselines.fit_cupy, "plain PyTorch": baselines.fit_torch},
    "jax": {"plain JAX": baselines.fit_jax},
}
JOBS = [
    (700, 60, 8, "host"),
    (100_000, 60, 8, "host"),
    (100_000, 1024, 8, "host"),
    (1_000_000, 1024, 8, "device"),
    (1_000_000, 1024, 32, "device"),
    (500_000, 4096, 32, "device"),
    (10_000_000, 60, 8, "device"),
]


@pytest.fixture(autouse=True)
def released_memory_pool(backend):
    """Release CuPy's cached blocks after each test, so that other libraries can allocate them."""
    yield
    if backend.name == "cupy":
        backend.xp.get_default_memory_pool().free_all_blocks()


def upload_data(backend, job):
    return [wait_for_array(backend.asarray(table)) for table in (job.X, job.Y)]


@pytest.mark.parametrize("name", ["float64 product", "float32 product", "reading memory", "host to device"])
def test_ceilings(timer, backend, hardware_limits, name):
    prepare, unit = {
        "float64 product": (partial(hardware_limits.prepare_matmul, np.float64), "GFLOP/s"),
        "float32 product": (partial(hardware_limits.prepare_matmul, np.float32), "GFLOP/s"),
        "reading memory": (hardware_limits.prepare_read, "GB/s"),
        "host to device": (hardware_limits.prepare_upload, "GB/s"),
    }[name]
    call, work = prepare()
    timer(call, "gpu-ceilings", f"{name}, {backend.name}")
    timer.metrics["Rate"] = f"{work / timer.seconds / 1e9:,.0f} {unit}"


@pytest.mark.parametrize("implementation", ["elmx", "plain CuPy", "plain JAX", "plain PyTorch"])
@pytest.mark.parametrize(("row_count", "node_count", "feature_count", "location"), JOBS)
def test_fit(
    timer,
    backend,
    hardware_limits,
    limit_row_count,
    row_count,
    node_count,
    feature_count,
    location,
    implementation,
):
    if implementation != "elmx" and implementation not in BASELINES[backend.name]:
        pytest.skip("runs beside the other backend")
    if implementation == "plain PyTorch":
        pytest.importorskip("torch").cuda.empty_cache()
    job, name = (
        get_job(limit_row_count(row_count), node_count, feature_count),
        f"{format_job_title(row_count, node_count, feature_count)}, on the {location}, {backend.name}",
    )
    X, Y = upload_data(backend, job) if location == "device" else (job.X, job.Y)
    if implementation == "elmx":
        model = timer(partial(job.create_model().fit, X, Y), "gpu-fit", name)
        timer.metrics |= job.evaluate_accuracy(model.predict) | describe_solver(model)
        timer.metrics["Of ceiling"] = hardware_limits.format_efficiency(
            timer.seconds, row_count, feature_count + 4, node_count
        )
    else:
        fit = partial(BASELINES[backend.name][implementation], X, Y, job.W, job.b)
        timer.metrics |= job.evaluate_accuracy(timer(fit, "gpu-fit", name, implementation))


@parametrize_variant
def test_fit_from_the_host(timer, backend, limit_row_count, variant):
    job, name = (
        get_job(limit_row_count(10_000_000), 60),
        f"{format_job_title(10_000_000, 60)} from host arrays, {backend.name}",
    )
    run_elmx, transfer = partial(job.create_model().fit, job.X, job.Y), partial(upload_data, backend, job)
    timer.time_variant(variant, "gpu-features", name, run_elmx, "the transfer alone", transfer)


@parametrize_variant
def test_predict(timer, backend, limit_row_count, variant):
    job = get_job(limit_row_count(1_000_000), 1024)
    (X, Y), (baseline_name, fit) = upload_data(backend, job), next(iter(BASELINES[backend.name].items()))
    run_elmx, run_baseline = job.create_model().fit(X, Y).predict, fit(X, Y, job.W, job.b)
    name = f"`predict`, {format_job_title(1_000_000, 1024)}, {backend.name}"
    timer.time_variant(
        variant,
        "gpu-features",
        name,
        lambda: wait_for_array(run_elmx(X)),
        baseline_name,
        lambda: wait_for_array(run_baseline(X)),
    )


@parametrize_variant
def test_bootstrap(timer, backend, limit_row_count, variant):
    if backend.name != "cupy":
        pytest.skip("the loop is written for CuPy")
    X, _ = upload_data(backend, get_job(limit_row_count(100_000), 60))
    run_elmx, run_baseline = (
        partial(compute_batched_weights, X),
        partial(compute_looped_weights, X, backend.xp),
    )
    name = "200 bootstrap replicates, 100,000 rows, cupy"
    timer.time_variant(variant, "gpu-features", name, run_elmx, "a resampling loop", run_baseline)


@parametrize_variant
@pytest.mark.parametrize("row_count", [700, 10_000, 30_000, 100_000])
def test_backpropagation(timer, backend, limit_row_count, row_count, variant):
    pytest.importorskip("jax")  # the network is written for it
    X, Y, unseen, actual = (
        t.to_numpy() for t in (*building_energy(limit_row_count(row_count)), *building_energy(5000, 1))
    )
    model, name = (
        elmx.ELMRegressor(60, init="uniform", alpha=baselines.ALPHA, random_state=0),
        f"{format_job_title(row_count, 60)}, {backend.name}",
    )
    network = partial(fit_jax_network, X, Y)
    predict = timer.time_variant(
        variant, "gpu-features", name, lambda: model.fit(X, Y).predict, "BP, jitted Adam", network
    )
    timer.metrics["Test R²"] = f"{r2_score(actual, predict(unseen)):.4f}"


def test_automatic_model(timer, backend, limit_row_count):
    job, model = get_job(limit_row_count(1_000_000), 1, 20, 1), elmx.AutoELMRegressor(random_state=0)
    name = f"automatic model, 1,000,000 × 20, {backend.name}"
    timer(partial(model.fit, job.X, job.Y), "gpu-features", name)
    timer.metrics |= job.evaluate_accuracy(model.predict, same_model=False)


def test_a_billion_streamed_rows(timer, backend, limit_row_count):
    job, batch_count = get_job(limit_row_count(10_000_000), 256), 100
    X, _ = upload_data(backend, job)

    def fit_stream():
        model = job.create_model()
        for index in range(batch_count):
            with backend.scope():
                batch = (X + index * np.pi) % 1  # new rows, made on the device
                model.partial_fit(batch, backend.xp.sin(3 * batch[:, :4]))
        return model.predict(job.unseen)

    name = f"1,000,000,000 streamed rows, L = 256, {backend.name}"
    predictions = timer(fit_stream, "gpu-features", name, once=True)
    timer.metrics["Test R²"] = f"{r2_score(np.sin(3 * job.unseen[:, :4]), predictions):.4f}"
