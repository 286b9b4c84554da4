"""What has been published about ELM and FWKELM, beside what elmx measures."""

from functools import cache, partial

import numpy as np
import pytest
from sklearn.datasets import make_friedman1, make_friedman2, make_friedman3
from sklearn.metrics import root_mean_squared_error

import elmx
from benchmarks import baselines, real_tables
from benchmarks.backpropagation import fit_network
from elmx.datasets import building_energy
from tests.support.reference import random_layer

pytestmark = pytest.mark.on("numpy")
parametrize_row_count = pytest.mark.parametrize("row_count", [700, 10_000, 30_000, 100_000])
run_on_cpu_backends = pytest.mark.on("numpy", "jax")
CLASSIC_SETTINGS = {"init": "uniform", "fit_intercept": False, "alpha": 1e-3, "random_state": 0}
TARGET_MSE = 0.01


@cache
def simulate_buildings(row_count, seed=0):
    return [table.to_numpy() for table in building_energy(row_count, seed)]


def compute_test_r2(model):
    return model.score(*simulate_buildings(5000, seed=1))


def time_and_score(timer, fit, row_count, name, once=False):
    score = compute_test_r2(timer(fit, "bp", name, f"{row_count:,} rows", once=once))
    timer.metrics["Test R²"] = f"R² {score:.4f}"


@run_on_cpu_backends
@parametrize_row_count
def test_classic_elm(timer, backend, limit_row_count, row_count):
    time_and_score(
        timer,
        partial(
            elmx.ELMRegressor(60, **CLASSIC_SETTINGS).fit, *simulate_buildings(limit_row_count(row_count))
        ),
        row_count,
        f"classic ELM, L = 60, {backend.name}",
    )


@parametrize_row_count
@pytest.mark.parametrize("solver", ["lbfgs", "adam"])
def test_backpropagation(timer, limit_row_count, row_count, solver):
    fit, name = (
        partial(fit_network, *simulate_buildings(limit_row_count(row_count)), solver),
        "L-BFGS" if solver == "lbfgs" else "Adam",
    )
    time_and_score(timer, fit, row_count, f"BP, {name}", once=row_count > 700)


@parametrize_row_count
def test_backpropagation_to_target_mse(timer, limit_row_count, row_count):
    X, Y = simulate_buildings(limit_row_count(row_count))

    def reaches_target_mse(fit):
        return np.mean(((fit().predict(X) - Y) / np.ptp(Y, axis=0)) ** 2) <= TARGET_MSE

    fits = (partial(fit_network, X, Y, "lbfgs", step_count) for step_count in range(1, 100))
    time_and_score(
        timer, next(filter(reaches_target_mse, fits)), row_count, f"BP, L-BFGS, stopped at MSE {TARGET_MSE}"
    )


@run_on_cpu_backends
@parametrize_row_count
def test_default_elm(timer, backend, limit_row_count, row_count):
    fit = partial(elmx.ELMRegressor(random_state=0).fit, *simulate_buildings(limit_row_count(row_count)))
    time_and_score(timer, fit, row_count, f"default ELM, {backend.name}")


SMOOTH_FUNCTIONS = {
    "Friedman's first": partial(make_friedman1, noise=0.5),
    "Friedman's second": partial(make_friedman2, noise=20),
    "Friedman's third": partial(make_friedman3, noise=0.03),
}


@pytest.mark.parametrize("variant", ["elmx", "baseline"])
@pytest.mark.parametrize("function", SMOOTH_FUNCTIONS)
def test_other_smooth_targets(timer, function, variant):
    X, y = SMOOTH_FUNCTIONS[function](700, random_state=0)
    run_elmx, run_baseline = (
        partial(elmx.ELMRegressor(random_state=0).fit, X, y),
        partial(fit_network, X, y, "lbfgs"),
    )
    model = timer.time_variant(variant, "smooth", function, run_elmx, "BP, L-BFGS", run_baseline)
    timer.metrics["Test R²"] = f"{model.score(*SMOOTH_FUNCTIONS[function](5000, random_state=1)):.4f}"


@pytest.mark.parametrize(
    ("claim", "row_count", "published"),
    [("700 × 8 → 4 outputs, L = 60", 700, "0.03 s, R² 0.87"), ("100,000 rows", 100_000, "1 to 2 s")],
)
def test_fit_claims(timer, limit_row_count, claim, row_count, published):
    model = timer(
        partial(
            elmx.ELMRegressor(60, **CLASSIC_SETTINGS).fit, *simulate_buildings(limit_row_count(row_count))
        ),
        "claims",
        claim,
    )
    timer.metrics |= {"Published": published, "Test R²": f"{compute_test_r2(model):.3f}"}


@pytest.mark.parametrize(("method", "published"), [("a loop over rows", "0.5 s"), ("vectorised", "0.02 s")])
def test_vectorized_layer(timer, method, published):
    X, (W, b) = np.random.default_rng(0).random((10_000, 8)), random_layer(8, 50)
    model = elmx.ELMRegressor(init=(W, b), scaling=None).fit(X, X[:, 0])

    def compute_row_by_row(X):
        return np.array([1 / (1 + np.exp(-(row @ W + b))) for row in X])

    H = timer(
        partial(model.hidden_activations if method == "vectorised" else compute_row_by_row, X),
        "claims",
        f"H, 10,000 × 50, {method}",
    )
    timer.metrics["Published"] = published
    np.testing.assert_allclose(H, baselines.compute_sigmoid_layer(X, W, b))


def test_cross_validation(timer):
    search = elmx.ELMRegressorCV(range(20, 201, 20), alphas=[1e-3], init="uniform", random_state=0)
    model = timer(
        partial(search.fit, *simulate_buildings(700)), "claims", "5 folds × 10 widths (20 to 200), 700 rows"
    )
    timer.metrics |= {"Published": "about 1 s", "Test R²": f"{compute_test_r2(model):.3f}"}


def test_separate_outputs(timer):
    (X, Y), (unseen, actual) = simulate_buildings(700), simulate_buildings(5000, seed=1)

    def fit_each():
        return [elmx.ELMRegressor(60, **CLASSIC_SETTINGS).fit(X, y) for y in Y.T]

    models = timer(fit_each, "claims", "700 rows, four single-output models")
    score = np.mean([model.score(unseen, y) for model, y in zip(models, actual.T, strict=True)])
    timer.metrics |= {"Published": "R² 0.84", "Test R²": f"{score:.3f}"}


@pytest.mark.parametrize(
    ("source", "name", "training_row_count", "node_count", "published"),
    [
        ("Huang, Zhu and Siew, 2004", "california", 8000, 20, "RMSE 0.1365"),
        ("Liang et al., 2006", "california", 8000, 50, "RMSE 0.1333"),
        ("Liang et al., 2006", "abalone", 3000, 25, "RMSE 0.0771"),
        ("Liang et al., 2006", "satimage", 4435, 400, "88.97 %"),
        ("Liang et al., 2006", "segment", 1500, 180, "95.07 %"),
    ],
)
def test_published_results(timer, source, name, training_row_count, node_count, published):
    splits, is_classification = (
        real_tables.create_numeric_splits(name, 50, training_row_count),
        published.endswith("%"),
    )
    estimator_class = elmx.ELMClassifier if is_classification else elmx.ELMRegressor
    models = [
        estimator_class(node_count, **CLASSIC_SETTINGS | {"alpha": 0, "solver": "pinv", "random_state": s})
        for s in range(50)
    ]
    scores = []
    for model, (X, unseen, Y, actual) in zip(models, splits, strict=True):
        model.fit(X, Y[:, 0])
        error = root_mean_squared_error(actual, model.predict(unseen)) / np.ptp(Y)
        scores.append(100 * model.score(unseen, actual) if is_classification else error)
    timer(
        partial(model.fit, X, Y[:, 0]),
        "results",
        f"{name}, {training_row_count:,} training rows, L = {node_count}",
    )
    digits = 2 if is_classification else 4
    timer.metrics |= {"Source": source, "Published": published}
    timer.metrics["elmx"] = f"{np.mean(scores):.{digits}f} ± {np.std(scores):.{digits}f}"
    timer.metrics["Median"] = f"{np.median(scores):.{digits}f}"


RIVER_MODELS = {
    "ELM, weights in [0, 1]": partial(elmx.ELMRegressor, weight_range=(0, 1)),
    "FWKELM": elmx.FWKELMRegressor,
    "FWKELM, `cv`": partial(elmx.FWKELMRegressor, statistic="cv"),
    "FWKELM, learned": partial(elmx.FWKELMRegressor, weighting="learned"),
    "ELM, defaults": elmx.ELMRegressor,
}


@cache
def compute_river_errors(name, model):
    return np.array(
        [
            root_mean_squared_error(actual, RIVER_MODELS[model](random_state=seed).fit(X, Y).predict(unseen))
            for seed, (X, unseen, Y, actual) in enumerate(real_tables.create_numeric_splits(name, 50, 0.5))
        ]
    )


@pytest.mark.parametrize("model", RIVER_MODELS)
@pytest.mark.parametrize("name", ["points", "longmen", "lower", "station"])
def test_yellow_river(timer, name, model):
    table, baseline = f"yellow_river_{name}", next(iter(RIVER_MODELS))
    X, _, Y, _ = real_tables.create_numeric_splits(table, 1, 0.5)[0]
    timer(partial(RIVER_MODELS[model](random_state=0).fit, X, Y), "river", model, name)
    errors = compute_river_errors(table, model)
    timer.metrics["RMSE"] = f"{errors.mean():.3g} ± {errors.std():.2g}"
    if model != baseline:
        timer.metrics["Wins"] = f"{(errors < compute_river_errors(table, baseline)).sum()} wins"
