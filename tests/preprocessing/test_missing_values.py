import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from elmx.backends import get_array_backend, to_host

NAN = np.nan
X = np.array([[1, 10, 5], [NAN, 20, 6], [3, 30, NAN], [8, 70, 0]])
ENCODED = [[1, 10, 5, 0, 0], [3, 20, 6, 1, 0], [3, 30, 5, 0, 1], [8, 70, 0, 0, 0]]


@pytest.mark.parametrize(
    "table",
    [
        X,
        X.astype(np.float32),
        X.astype(object),
        X.astype(str),
        np.where(np.isnan(X), None, X).tolist(),
        np.ma.masked_array(np.nan_to_num(X), np.isnan(X)),
        pd.DataFrame(X).convert_dtypes(),
    ],
    ids=["float64", "float32", "objects", "text", "lists", "masked", "nullable"],
)
def test_missing_value_gets_the_median_and_an_indicator(fit_encoding, table):
    encode = fit_encoding(table)
    assert_array_equal(encode.training_features, ENCODED)
    assert_array_equal(encode(table), ENCODED)
    assert encode.columns.source_columns.tolist() == [0, 1, 2, 0, 2]


def test_imputation_runs_on_the_device(fit_encoding, backend):
    features = fit_encoding(backend.asarray(X))(backend.asarray(X))
    assert get_array_backend(features) is backend
    assert_array_equal(to_host(features), ENCODED)


def test_a_sparse_matrix_stays_sparse(fit_encoding):
    assert_array_equal(fit_encoding(sparse.csr_array(X)).training_features.toarray(), ENCODED)


def test_finite_array_is_not_copied_and_provides_medians(fit_encoding):
    finite = np.array(ENCODED, float)[:, :2].copy()
    encode = fit_encoding(finite)
    assert encode.training_features is finite
    assert encode(finite) is finite
    assert_array_equal(encode([[NAN, NAN]]), [[3, 25]])


def test_median_sample_does_not_alias_with_a_periodic_column(fit_encoding):
    hours = np.tile(np.arange(24.0), 4096)[:, None]
    assert abs(fit_encoding(hours)([[NAN]])[0, 0] - 11.5) <= 1


def test_mostly_missing_column_is_kept_and_empty_column_is_dropped(fit_encoding):
    table = np.full((50_000, 3), NAN)
    table[:, 0], table[12_345, 1] = 1, 7
    encode = fit_encoding(table)
    assert encode.feature_names == ["x0", "x1", "x1 (missing)"]
    assert_array_equal(encode([[1, NAN, "anything"]]), [[1, 7, 1]])
    with pytest.raises(ValueError, match="every cell is empty"):
        fit_encoding(table[:, 2:])


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    arrays(float, (7, 2), elements=st.sampled_from([NAN, -1.0, 0.0, 2.0, 5.0])),
    arrays(int, 7, elements=st.integers(0, 3)),
)
def test_a_weight_counts_as_repeated_rows(fit_encoding, table, weights):
    table[0], weights[0] = (NAN, 1), 1
    assert fit_encoding(table, weights=weights).columns == fit_encoding(table.repeat(weights, axis=0)).columns


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array, lambda a: pd.DataFrame(a).astype({0: str})])
def test_an_infinity_is_an_error(fit_encoding, convert):
    with_infinity = convert(np.where(X == 30, np.inf, X))
    for operation in (fit_encoding, fit_encoding(convert(X))):
        with pytest.raises(ValueError, match=r"infinity in column '?1"):
            operation(with_infinity)


def test_booleans_and_durations_are_numeric(fit_encoding):
    table = pd.DataFrame({"on": [True, None, False], "wait": pd.to_timedelta(["1min", "2min", None])})
    assert_allclose(fit_encoding(table).training_features, [[1, 60, 0, 0], [0.5, 120, 1, 0], [0, 90, 0, 1]])


def test_non_numeric_value_error_names_the_value(fit_encoding):
    table = pd.DataFrame({"power": [*map(str, range(50, 80)), "lost"]})
    with pytest.raises(ValueError, match=r"'power' of X holds numbers, but 'lost' is not numeric"):
        fit_encoding(table)
    assert fit_encoding(table.replace("lost", "n/a")).feature_names == ["power", "power (missing)"]
    with pytest.raises(ValueError, match="'power' of X is not numeric"):
        fit_encoding(table[:-1])(table)


def test_arrays_of_numbers_need_no_pandas():
    script = (
        "import sys; sys.modules['pandas'] = None; import elmx, numpy as np; X = np.random.rand(50, 2);"
        "model = elmx.ELMRegressor(5).fit(X, X[:, 0]); model.predict(X)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
