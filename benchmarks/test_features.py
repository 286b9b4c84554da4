"""Everything besides a plain fit, each against what a user would otherwise run.

Rows are simulated, except for the flights.
"""

from functools import partial

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

import elmx
from benchmarks import baselines, real_tables
from benchmarks.jobs import format_job_title, get_job
from benchmarks.resampling import compute_batched_weights, compute_looped_weights

pytestmark = pytest.mark.on("numpy")
parametrize_variant = pytest.mark.parametrize("variant", ["elmx", "baseline"])
parametrize_node_count = pytest.mark.parametrize("node_count", [60, 500])
ROW_COUNT = 100_000


@pytest.fixture
def job(limit_row_count, node_count):
    return get_job(limit_row_count(ROW_COUNT), node_count)


def make_fit_call(model, job):
    return lambda: model.fit(job.X, job.Y).predict


@pytest.mark.parametrize("implementation", ["elmx", *baselines.ON_NUMPY])
@pytest.mark.parametrize("row_count", [ROW_COUNT, 1])
@parametrize_node_count
def test_predict(timer, job, node_count, row_count, implementation):
    if implementation == "elmx":
        predict = job.create_model().fit(job.X, job.Y).predict
    else:
        predict = baselines.ON_NUMPY[implementation](job.X, job.Y, job.W, job.b)
    table = "fused" if row_count > 1 else "features"
    timer(
        partial(predict, job.X[:row_count]),
        table,
        f"`predict`, {format_job_title(row_count, node_count)}",
        implementation,
    )


@parametrize_variant
@pytest.mark.parametrize("node_count", [500])
def test_pinv(timer, job, node_count, variant):
    def fit_by_numpy_pinv():
        beta = np.linalg.pinv(baselines.compute_sigmoid_layer(job.X, job.W, job.b)) @ job.Y
        return lambda X_test: baselines.compute_sigmoid_layer(X_test, job.W, job.b) @ beta

    run_elmx, name = (
        make_fit_call(job.create_model(solver="pinv", alpha=0), job),
        f'`solver="pinv"`, {format_job_title(ROW_COUNT, node_count)}',
    )
    predict = timer.time_variant(
        variant, "features", name, run_elmx, "`numpy.linalg.pinv`", fit_by_numpy_pinv
    )
    timer.metrics |= job.evaluate_accuracy(predict, same_model=False)


@parametrize_variant
@pytest.mark.parametrize("baseline", ["a given α", "`RidgeCV`"])
@parametrize_node_count
def test_choosing_alpha(timer, job, node_count, baseline, variant):
    def fit_ridge_cv():
        search = RidgeCV(np.logspace(-7, 5, 25), fit_intercept=False, alpha_per_target=True)
        search.fit(baselines.compute_sigmoid_layer(job.X, job.W, job.b), job.Y)
        return lambda X_test: search.predict(baselines.compute_sigmoid_layer(X_test, job.W, job.b))

    run_baseline = fit_ridge_cv if baseline == "`RidgeCV`" else make_fit_call(job.create_model(), job)
    name = f'`alpha="auto"`, {format_job_title(ROW_COUNT, node_count)}/{baseline}'
    table = "features" if baseline == "`RidgeCV`" else "fused"
    predict = timer.time_variant(
        variant, table, name, make_fit_call(job.create_model(alpha="auto"), job), baseline, run_baseline
    )
    timer.metrics |= job.evaluate_accuracy(predict, same_model=False)


@parametrize_variant
@pytest.mark.parametrize("model", [elmx.ELMRegressor, elmx.FWKELMRegressor])
def test_defaults_on_a_large_real_table(timer, limit_row_count, model, variant):
    X, Y = (frame.to_numpy(float) for frame in real_tables.load_frames("flights_2001"))
    row_count = limit_row_count(550_000)
    run_elmx, run_baseline = (
        partial(model(solver=solver, random_state=0).fit, X[:row_count], Y[:row_count])
        for solver in ("auto", "cholesky")
    )
    name = f"`{model.__name__}()`, `flights_2001`, 550,000 × 5"
    fitted = timer.time_variant(variant, "fused", name, run_elmx, '`solver="cholesky"`', run_baseline)
    timer.metrics["Test R²"] = f"{fitted.score(X[-50_000:], Y[-50_000:]):.4f}"


@parametrize_variant
@parametrize_node_count
def test_default_layer(timer, job, node_count, variant):
    run_elmx = make_fit_call(elmx.ELMRegressor(node_count, alpha=baselines.ALPHA, random_state=0), job)
    name = f"default scaling and nodes, {format_job_title(ROW_COUNT, node_count)}"
    predict = timer.time_variant(
        variant, "features", name, run_elmx, "a given W and b", make_fit_call(job.create_model(), job)
    )
    timer.metrics |= job.evaluate_accuracy(predict, same_model=False)


@parametrize_variant
@parametrize_node_count
def test_radial_layer(timer, job, node_count, variant):
    shared = {"alpha": baselines.ALPHA, "random_state": 0}
    run_elmx = make_fit_call(elmx.FWKELMRegressor(node_count, weighting=np.ones(8), **shared), job)
    run_baseline = make_fit_call(elmx.ELMRegressor(node_count, **shared), job)
    name = f"FWKELM with given weights, {format_job_title(ROW_COUNT, node_count)}"
    predict = timer.time_variant(variant, "features", name, run_elmx, "sigmoid nodes", run_baseline)
    timer.metrics |= job.evaluate_accuracy(predict, same_model=False)


@parametrize_variant
@pytest.mark.parametrize("node_count", [60])
def test_bootstrap(timer, job, variant):
    run_elmx, run_baseline = (
        partial(compute_batched_weights, job.X),
        partial(compute_looped_weights, job.X, np),
    )
    name = f"200 bootstrap replicates, {ROW_COUNT:,} rows"
    weights = timer.time_variant(variant, "features", name, run_elmx, "a resampling loop", run_baseline)
    np.testing.assert_allclose(weights, 1 / 8, rtol=0.05)


@parametrize_variant
def test_cross_validation(timer, limit_row_count, variant):
    job = get_job(limit_row_count(10_000), 300)
    search = elmx.ELMRegressorCV(
        cv=KFold(5), init="uniform", scaling=None, fit_intercept=False, random_state=0
    ).fit(job.X, job.Y)
    widest = elmx.ELMRegressor(300, init="uniform", random_state=0).fit(job.X, job.Y)
    W, b = widest.input_weights_, widest.biases_
    steps = [
        ("layer", FunctionTransformer(baselines.compute_sigmoid_layer)),
        ("ridge", Ridge(fit_intercept=False)),
    ]
    grid = {
        "layer__kw_args": [{"W": W[:, :n], "b": b[:n]} for n in search.n_hidden],
        "ridge__alpha": search.alphas,
    }
    baseline_search = GridSearchCV(Pipeline(steps), grid, cv=KFold(5), n_jobs=-1)
    name = "5 folds × 10 widths × 10 α, 10,000 rows"
    predict = timer.time_variant(
        variant,
        "features",
        name,
        make_fit_call(search, job),
        "`GridSearchCV`",
        make_fit_call(baseline_search, job),
    )
    timer.metrics |= job.evaluate_accuracy(predict, same_model=False)


@parametrize_variant
def test_kernel(timer, limit_row_count, variant):
    job = get_job(limit_row_count(5000), 1)
    model = elmx.KernelELMRegressor(gamma=0.5, alpha=0.1, scaling=None, fit_intercept=False)
    baseline_model = KernelRidge(0.1, kernel="rbf", gamma=0.5)
    name = "kernel ELM, 5,000 rows"
    predict = timer.time_variant(
        variant,
        "features",
        name,
        make_fit_call(model, job),
        "`KernelRidge`",
        make_fit_call(baseline_model, job),
    )
    timer.metrics |= job.evaluate_accuracy(predict, same_model=False)


@parametrize_variant
@pytest.mark.parametrize("node_count", [60, 500])
def test_ten_times_the_rows(timer, limit_row_count, node_count, variant):
    job = get_job(limit_row_count(1_000_000 if variant == "elmx" else 100_000), node_count)
    fit, name = make_fit_call(job.create_model(), job), f"`fit`, {format_job_title(1_000_000, node_count)}"
    timer.metrics |= job.evaluate_accuracy(
        timer.time_variant(variant, "features", name, fit, "a tenth of the rows", fit)
    )


@pytest.mark.on("numpy", "jax")
@pytest.mark.parametrize("row_count", [1000, 50_000])
@pytest.mark.parametrize(
    "model",
    [
        elmx.ELMRegressor(),
        elmx.FWKELMRegressor(),
        elmx.FWKELMRegressor(weighting="learned"),
        elmx.ELMRegressorCV(),
        elmx.ELMEnsembleRegressor(method="boost"),
        elmx.AutoELMRegressor(),
    ],
    ids=repr,
)
def test_defaults(timer, backend, limit_row_count, model, row_count):
    job, name = get_job(limit_row_count(row_count), 1, 12, 3), f"`{model!r}`".replace("'", '"')
    seeded = type(model)(**model.get_params(deep=False) | {"random_state": 0})
    predict = timer(make_fit_call(seeded, job), "defaults", name, f"{row_count:,} rows, {backend.name}")
    timer.metrics["Test R²"] = "R² " + job.evaluate_accuracy(predict, same_model=False)["Test R²"]
