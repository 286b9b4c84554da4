"""Rows that arrive in batches, lie on disk, or are spread over workers. All but the flights are simulated."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import elmx
from benchmarks import baselines
from benchmarks.jobs import Job, format_job_title, get_job
from benchmarks.timing import measure_resident_megabytes
from tests.support.reference import simulate

pytestmark = pytest.mark.on("numpy")
INPUTS, TARGETS = [f"x{i}" for i in range(8)], [f"y{i}" for i in range(4)]
ROW_GROUP_SIZE, BATCH_SIZE = 1_000_000, 1000


def create_arrow_table(X, Y):
    return pa.table([*X.T, *Y.T], INPUTS + TARGETS)


def generate_row_groups(row_count, dtype=np.float64):
    for seed, start in enumerate(range(0, row_count, ROW_GROUP_SIZE)):
        yield [
            part.astype(dtype)
            for part in simulate(min(ROW_GROUP_SIZE, row_count - start), 8, 4, seed=2 + seed)
        ]


def simulate_in_memory(row_count, dtype=np.float64):
    X, Y = np.empty((row_count, 8), dtype), np.empty((row_count, 4), dtype)
    for start, group in zip(
        range(0, row_count, ROW_GROUP_SIZE), generate_row_groups(row_count, dtype), strict=True
    ):
        X[start : start + ROW_GROUP_SIZE], Y[start : start + ROW_GROUP_SIZE] = group
    return X, Y


def create_small_model():
    return elmx.ELMRegressor(60, alpha=baselines.ALPHA, random_state=0)


def evaluate_accuracy(model):
    return get_job(1, 60).evaluate_accuracy(model.predict, same_model=False)


@pytest.fixture(scope="module")
def parquet(tmp_path_factory, limit_row_count):
    path = tmp_path_factory.mktemp("parquet") / "rows.parquet"
    schema = pa.schema(dict.fromkeys(INPUTS + TARGETS, pa.float32()))
    with pa.parquet.ParquetWriter(path, schema) as writer:
        for group in generate_row_groups(limit_row_count(100_000_000), np.float32):
            writer.write_table(create_arrow_table(*group))
    yield path
    path.unlink()


def prepare_file_fit(path):
    return partial(create_small_model().fit, path, TARGETS)


@pytest.mark.parametrize("implementation", ["elmx", "fitting in memory"])
def test_parquet(timer, parquet, limit_row_count, implementation):
    name = "Parquet (float32), 100,000,000 × 60"
    if implementation == "elmx":
        timer.metrics |= evaluate_accuracy(timer(prepare_file_fit(parquet), "large", name))
        timer.metrics["Memory"] = f"{measure_resident_megabytes(prepare_file_fit, parquet)[1]:.0f} MB"
    else:
        fit = partial(create_small_model().fit, *simulate_in_memory(limit_row_count(100_000_000), np.float32))
        timer.metrics |= evaluate_accuracy(timer(fit, "large", name, implementation))


@pytest.fixture(scope="module")
def hdf5(tmp_path_factory, limit_row_count):
    import h5py

    paths = [tmp_path_factory.mktemp("hdf5") / f"{name}.h5" for name in "XY"]
    for path, values in zip(paths, simulate_in_memory(limit_row_count(10_000_000)), strict=True):
        with h5py.File(path, "w") as file:
            file["data"] = values
    yield paths
    for path in paths:
        path.unlink()


@pytest.mark.parametrize("implementation", ["elmx", *baselines.HPELM_BATCHES])
def test_hdf5(timer, hdf5, implementation):
    import h5py

    job, name = get_job(1, 60), "HDF5, 10,000,000 × 60"

    def run_elmx():
        with h5py.File(hdf5[0]) as X, h5py.File(hdf5[1]) as Y:
            return job.create_model().fit(X["data"], Y["data"]).predict

    def run_baseline():
        model = baselines.create_hpelm_model(
            "HPELM", job.W, job.b, 4, baselines.HPELM_BATCHES[implementation]
        )
        model.train(*map(str, hdf5), "r")
        return lambda X_test: baselines.compute_sigmoid_layer(X_test, job.W, job.b) @ model.nnet.get_B()

    predict = timer(run_elmx if implementation == "elmx" else run_baseline, "large", name, implementation)
    timer.metrics |= job.evaluate_accuracy(predict, same_model=False)


@pytest.mark.parametrize("variant", ["elmx", "baseline"])
@pytest.mark.parametrize("baseline", ["one exact `fit`", "scikit-elm"])
@pytest.mark.parametrize("node_count", [60, 500])
def test_partial_fit(timer, limit_row_count, node_count, baseline, variant):
    job = get_job(limit_row_count(200_000), node_count)
    batches = list(zip(*(np.split(table, len(table) // BATCH_SIZE) for table in (job.X, job.Y)), strict=True))

    def run_elmx():
        model = job.create_model()
        for batch in batches:
            model.partial_fit(*batch)
        model.predict(job.X[:1])  # the solve waits for this
        return model.predict

    def fit_scikit_elm():
        model = baselines.create_scikit_elm_model(node_count)
        for batch in batches:
            model.partial_fit(*batch, compute_output_weights=batch is batches[-1])
        return model.predict

    def fit_float64():
        return job.create_model(precision="float64").fit(job.X, job.Y).predict

    run_baseline = fit_scikit_elm if baseline == "scikit-elm" else fit_float64
    name = f"`partial_fit` by 1,000, {format_job_title(200_000, node_count)}/{baseline}"
    timer.metrics |= job.evaluate_accuracy(
        timer.time_variant(variant, "large", name, run_elmx, baseline, run_baseline), same_model=False
    )


@pytest.mark.parametrize("worker_count", [2, 1])
def test_dask(timer, limit_row_count, worker_count):
    import dask.array
    from distributed import Client, LocalCluster

    job, name = (
        get_job(limit_row_count(4_000_000), 300),
        f"Dask, two single-thread workers, {format_job_title(4_000_000, 300)}",
    )
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=worker_count, **settings) as cluster, Client(cluster) as client:

        def scatter_table(table):
            parts = np.array_split(table, 16)
            futures = [client.scatter(part, workers=[i % worker_count]) for i, part in enumerate(parts)]
            return dask.array.concatenate(
                [dask.array.from_delayed(h, parts[0].shape, float) for h in futures]
            )

        fit = partial(job.create_model().fit, scatter_table(job.X), scatter_table(job.Y))
        model = timer(fit, "large", name, "elmx" if worker_count == 2 else "one worker")
    timer.metrics |= job.evaluate_accuracy(model.predict)


def prepare_wide_fit(row_count, node_count, solver):
    job = Job(row_count, node_count)
    return partial(
        job.create_model(solver=solver, alpha=0 if solver == "pinv" else baselines.ALPHA).fit, job.X, job.Y
    )


@pytest.mark.parametrize(
    ("row_count", "node_count", "solver"),
    [(100_000, 500, "auto"), (1_000_000, 500, "auto"), (1_000_000, 2000, "auto"), (1_000_000, 500, "pinv")],
)
def test_memory(timer, limit_row_count, row_count, node_count, solver):
    job = limit_row_count(row_count), node_count, solver
    model = timer(
        prepare_wide_fit(*job),
        "memory",
        f'{format_job_title(row_count, node_count)}, `solver="{solver}"`',
        once=True,
    )
    before, peak = measure_resident_megabytes(prepare_wide_fit, *job)
    timer.metrics |= {"Solver that ran": model.solver_, "Memory beyond the data": f"{peak - before:.0f} MB"}
