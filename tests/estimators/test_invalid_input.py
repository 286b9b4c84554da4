import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import elmx
from elmx import ELMRegressor
from tests.support.reference import random_layer, simulate

X, Y = simulate(5000)
FRAME = pd.DataFrame(X, columns=list("abcde"))


def replace_cell(table, value, column=1):
    table = table.copy()
    table[-7, column] = value
    return table


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_value_raises_with_its_column_and_keeps_the_model(backend, value):
    model = ELMRegressor(10, alpha=1e-3).fit(X, Y)
    before, to_backend = model.predict(X), backend.asarray
    attempts = [
        (lambda: model.fit(to_backend(X), to_backend(replace_cell(Y, value))), "y contains NaN or infinity"),
        (
            lambda: model.partial_fit(to_backend(X), to_backend(replace_cell(Y, value))),
            "y contains NaN or infinity",
        ),
    ]
    if np.isinf(value):  # NaN in X is a missing value
        attempts += [
            (lambda: model.fit(to_backend(replace_cell(X, value)), to_backend(Y)), "X contains infinity"),
            (
                lambda: model.fit(to_backend(replace_cell(X, value)), to_backend(Y), np.arange(5000) < 100),
                "X contains infinity",
            ),
            (
                lambda: model.partial_fit(to_backend(replace_cell(X, value)), to_backend(Y)),
                "X contains infinity",
            ),
            (lambda: model.predict(to_backend(replace_cell(X, value))), "X contains infinity"),
        ]
    for attempt, message in attempts:
        with pytest.raises(ValueError, match=f"{message} in column 1"):
            attempt()
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame(replace_cell(X, np.inf), columns=FRAME.columns), "column 'b'"),
        (FRAME.astype("Float64").mask(FRAME == X[3, 2], np.inf), "column 'c'"),
        (sparse.csr_array(replace_cell(X, np.inf, 4)), "column 4"),
        (FRAME.assign(d=[[1, 2]] * 5000), "Column 'd' of X cannot be read"),
        (FRAME.assign(d=1j), "Complex data"),
        (replace_cell(X, 1e200), "X must stay within ±1e150"),
        (X[:-1], "X has 4999 rows, but y has 5000"),
        (X[:, 0], "Expected 2D array"),
        (X[:0], "0 sample"),
        (X + 1j, "Complex data"),
    ],
)
def test_invalid_table_error_names_the_cause(table, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ELMRegressor(10).fit(table, Y)


@pytest.mark.parametrize("weights", [-np.ones(5000), np.full(5000, np.nan), np.zeros(5000), np.ones(7)])
def test_invalid_sample_weights_are_refused(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        ELMRegressor(10).fit(X, Y, weights)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ELMRegressor(0), "n_hidden"),
        (ELMRegressor(2.5), "n_hidden"),
        (ELMRegressor(activation="sigmod"), "activation must be one of 'sigmoid'"),
        (ELMRegressor(alpha=-1), "alpha"),
        (ELMRegressor(alpha=np.nan), "alpha"),
        (ELMRegressor(solver="pinv", alpha=0.1), "no penalty"),
        (ELMRegressor(pinv_tolerance=0.1), "only to solver"),
        (ELMRegressor(scaling="zscore"), "scaling"),
        (ELMRegressor(precision="float32"), "precision"),
        (ELMRegressor(fit_intercept="no"), "fit_intercept"),
        (ELMRegressor(random_state=-1), "random_state"),
        (ELMRegressor(weight_range=(1, 0)), "weight_range"),
        (ELMRegressor(init=random_layer(4, 9)), "X has 5 features"),
        (ELMRegressor(init=(np.ones((5, 9)), np.ones(8))), "one b per node"),
        (ELMRegressor(init=(np.full((5, 2), 1e300), [0, 0]), activation="relu"), "overflow"),
        (elmx.FWKELMRegressor(weighting="learnt"), "weighting"),
        (elmx.FWKELMRegressor(weighting=[1, 2]), "2 feature weights"),
        (elmx.FWKELMRegressor(weighting=[1, -1, 1, 1, 1]), "non-negative"),
        (elmx.ELMRegressorCV(alphas=[]), "at least one"),
        (elmx.ELMEnsembleRegressor(elmx.ELMClassifier()), "estimator must be"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_parameter_error_names_the_cause(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_layer_too_large_for_memory_is_refused(method):
    with pytest.raises(MemoryError, match=r"100,000 hidden nodes needs about [\d,]+ bytes"):
        getattr(ELMRegressor(100_000), method)(X, Y)


@pytest.mark.parametrize("frame", [FRAME, pd.DataFrame(X)], ids=["named", "numbered"])
def test_reordered_columns_are_refused(frame):
    model = ELMRegressor(10).fit(frame, Y)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[frame.columns[::-1]])
