import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

import elmx
from elmx import plots

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.standard_normal((1000, 3)), columns=["strong", "weak", "noise"])
Y = pd.DataFrame({"both": 2 * X["strong"] + X["weak"], "one": X["weak"], "flat": 0.1})


class FunctionModel:
    """A model that predicts with a given function."""

    def __init__(self, function):
        self.predict = lambda X: np.asarray(function(X), float)


def test_importance_is_r2_decrease_of_each_output():
    table = elmx.importances(LinearRegression().fit(X, Y), X, Y)
    # Shuffling an independent input adds twice its fraction of the variance to the error.
    assert table.loc["both", "importance"].index.tolist() == ["strong", "weak", "noise"]
    assert_allclose(table.loc["both", "importance"], [8 / 5, 2 / 5, 0], atol=0.1)
    assert_allclose(table.loc[("one", "weak"), "importance"], 2, atol=0.1)
    assert table.loc["flat"].isna().all(axis=None)


def test_importance_intervals_have_nominal_coverage():
    model, is_covered = FunctionModel(lambda X: X[:, 0]), []
    for seed in range(100):
        x, noise = np.random.default_rng(seed).standard_normal((2, 100, 1))
        ((importance, error),) = elmx.importances(model, x, x + noise).to_numpy()
        is_covered.append(abs(importance - 1) <= error)
    assert 0.88 <= np.mean(is_covered) <= 0.99


def test_noise_is_unimportant_even_where_bootstrap_weights_rank_it_first():
    bimodal = X.assign(noise=RNG.choice([0.0, 1.0], 1000))
    model = elmx.FWKELMRegressor(100, random_state=0).fit(bimodal[:700], Y["both"][:700])
    assert model.feature_weights_.argmax() == 2
    table = elmx.importances(model, bimodal[700:], Y["both"][700:]).loc["both"]
    assert abs(table.loc["noise", "importance"]) < 0.02
    assert (table["importance"] > table["error"])[["strong", "weak"]].all()


def test_correlated_inputs_are_permuted_jointly():
    table = X.assign(twin=X["noise"] + 0.01 * RNG.standard_normal(1000))
    unstable_model = FunctionModel(lambda X: X["weak"] + 100 * (abs(X["noise"] - X["twin"]) > 0.1))
    importance = elmx.importances(unstable_model, table, X["weak"]).loc["weak", "importance"]
    assert_allclose(importance[["weak", "noise", "twin"]], [2, 0, 0], atol=0.1)
    importance = elmx.importances(FunctionModel(lambda X: X["twin"]), table, table["twin"]).loc[
        "twin", "importance"
    ]
    assert_allclose(importance[["twin", "noise"]], [2, 0], atol=0.1)


def test_a_classifier_of_arrays_is_explained_by_its_probabilities():
    labels = np.where(X["weak"] > 0, "up", "down")
    model = elmx.ELMClassifier(30, random_state=0).fit(X.to_numpy(), labels)
    table = elmx.importances(model, X.to_numpy(), labels)
    assert table.index[0] == ("y1", "x2")
    assert table["importance"].iloc[0] > 1 > 0.1 > table["importance"].iloc[1]
    effects = elmx.response_curves(model, X.to_numpy(), ["x2"])["x2"].effects
    assert effects.loc[0.5:1.5, "Class up"].min() > 0.3
    assert_allclose(effects.sum(axis=1), 0, atol=1e-9)


def test_a_curve_follows_the_model_and_marks_where_the_data_ends():
    effects, row_counts = elmx.response_curves(FunctionModel(lambda X: X["strong"] ** 2 + X["weak"]), X)[
        "strong"
    ]
    values = effects.index.to_numpy()
    assert_allclose(effects["y1"], values**2 - np.average(values**2, weights=row_counts), atol=1e-9)
    assert values[row_counts > 0][[0, -1]].tolist() == [X["strong"].min(), X["strong"].max()]
    assert row_counts.sum() == len(X)
    assert row_counts[0] == row_counts[-1] == 0


def test_curve_avoids_out_of_distribution_rows():
    flow = RNG.uniform(0, 10, 500)
    river = pd.DataFrame({"flow": flow, "stage": flow + RNG.uniform(-0.1, 0.1, 500)})
    unstable_model = FunctionModel(lambda X: X["flow"] + 1e6 * (abs(X["flow"] - X["stage"]) > 3))
    effects = elmx.response_curves(unstable_model, river, ["flow"])["flow"].effects["y1"]
    assert_allclose(np.diff(effects) / np.diff(effects.index), 1)
    assert effects.index.min() >= 0


def test_text_missing_values_and_dates_are_accepted():
    table = pd.DataFrame(
        {
            "site": pd.Categorical(np.tile(["a", "a", "b", None], 25), ["a", "b", "unused"]),
            "count": pd.array([None, *range(99)], "Int64"),
            "day": pd.date_range("2020-01-01", periods=100),
            "id": [f"row {n}" for n in range(100)],
            7: 1.0,
        }
    )
    model = FunctionModel(lambda X: 3 * (X["site"] == "b"))
    curves = elmx.response_curves(model, table)
    assert list(curves) == ["site", "count"]
    assert curves["site"].effects["y1"].to_dict() == {"a": -1, "b": 2}
    importance = elmx.importances(model, table, model.predict(table))["importance"]
    assert importance[importance != 0].index.tolist() == [("y1", "site")]
    assert [label.get_text() for label in plots.response_curves(curves).axes[0].get_xticklabels()] == [
        "a",
        "b",
    ]


def test_a_plotted_curve_is_dashed_wherever_there_is_no_data():
    two_clusters = np.concatenate([np.linspace(-2, -1, 50), np.linspace(1, 2, 50)])[:, None]
    (axes,) = plots.response_curves(elmx.response_curves(FunctionModel(lambda X: X), two_clusters)).axes
    dashed = sorted(line.get_xdata()[[0, -1]].tolist() for line in axes.lines if line.get_linestyle() == "--")
    assert_allclose(dashed, [[-2.8, -2], [-1, 1], [2, 2.8]])


def test_plotted_importances_have_their_error_bars():
    table = elmx.importances(LinearRegression().fit(X, Y), X, Y)
    whiskers, bars = plots.importances(table).axes[0].containers
    assert_allclose(bars.datavalues, table.loc["both", "importance"])
    lengths = [np.ptp(segment[:, 0]) for segment in whiskers.lines[2][0].get_segments()]
    assert_allclose(lengths, 2 * table.loc["both", "error"], atol=1e-12)


def test_invalid_arguments_raise():
    model = LinearRegression().fit(X, Y)
    with pytest.raises(ValueError, match="no column 'Strong'"):
        elmx.response_curves(model, X, ["Strong"])
    with pytest.raises(ValueError, match="X has 1,000 rows, but y has 5"):
        elmx.importances(model, X, Y[:5])
    with pytest.raises(ValueError, match="several columns named 'weak'"):
        elmx.importances(model, X[["weak", "weak", "noise"]], Y)
    with pytest.raises(ValueError, match="'one' has empty cells"):
        elmx.importances(model, X, Y.assign(one=np.nan))
