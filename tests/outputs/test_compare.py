import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
    cross_validate,
)
from sklearn.neighbors import KNeighborsRegressor

import elmx
from elmx.report import write_comparison

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(-2, 2, (120, 2)), columns=["a", "b"])
Y = pd.DataFrame({"<u>curved": X["a"] ** 2, "line": X["b"]}) + 0.1 * RNG.standard_normal((120, 2))
YEARS = np.repeat([2021, 2022, 2023, 2024], 30)
FIT_CALLS = []


class Spy(RegressorMixin, BaseEstimator):
    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X, y, groups=None):
        FIT_CALLS.append((X.index.tolist(), groups, self.random_state))
        return self

    def predict(self, X):
        return np.zeros(len(X))


def record_fits(models, **settings):
    FIT_CALLS.clear()
    elmx.compare(X, Y["line"], dict.fromkeys(models, Spy()), **settings)
    return FIT_CALLS


def test_all_baselines_run_on_each_output():
    result = elmx.compare(X, Y, runs=2)
    r2 = result.table()["r2"]
    assert r2["line"].index.tolist() == ["classic", "elm", "fwkelm", "auto", "bp", "linear", "mean"]
    assert (r2["line"].drop("mean") > 0.95).all()
    assert (r2["<u>curved"] > 0.9).tolist() == [True] * 5 + [False] * 2
    assert result.table()["wins"].groupby("output").sum().tolist() == [2, 2]
    assert (result.table()["seconds"] > 0).all()


def test_scores_by_group_agree_with_scikit_learn():
    result = elmx.compare(X, Y["line"], {"mine": LinearRegression(), "flat": "mean"}, groups=YEARS)
    cv_arguments = {
        "estimator": LinearRegression(),
        "X": X,
        "y": Y["line"],
        "groups": YEARS,
        "cv": LeaveOneGroupOut(),
    }
    expected, row = cross_val_score(**cv_arguments), result.table().loc["line", "mine"]
    assert_allclose(row[["r2", "r2_std", "wins"]], [expected.mean(), expected.std(ddof=1), 4])
    assert_allclose(result.by_split("line", "r2").loc["mine", ["2021", "2022", "2023", "2024"]], expected)
    assert_allclose(
        result.pooled.loc[("line", "mine"), "r2"], r2_score(Y["line"], cross_val_predict(**cv_arguments))
    )
    assert "The best by RMSE is mine. Its lead over flat is more than chance." in repr(result)


@pytest.mark.parametrize(
    ("cv", "groups"),
    [
        (3, None),
        (ShuffleSplit(2, random_state=1), None),
        (TimeSeriesSplit(2), None),
        (GroupKFold(2), YEARS),
        ([(YEARS < 2024, YEARS == 2024)], None),
    ],
)
def test_splitters_and_training_scores_agree_with_scikit_learn(cv, groups):
    model, y = LinearRegression(), Y["line"]
    expected = cross_validate(model, X, y, groups=groups, cv=cv, return_train_score=True)
    scores = elmx.compare(X, y, {"mine": model}, cv=cv, groups=groups, training_scores=True).scores
    assert_allclose(scores[["r2", "training_r2"]].T, [expected["test_score"], expected["train_score"]])


def test_time_splitter_tells_models_of_the_order():
    assert [groups for _, groups, _ in record_fits(["spy"], cv=TimeSeriesSplit(2))] == ["time", "time"]


def test_predictions_are_indexed_by_row():
    model, cv = LinearRegression(), KFold(3, shuffle=True, random_state=0)
    _, predictions = elmx.repeated_scores(model, X, Y, cv=cv, return_predictions=True)
    by_row = predictions.droplevel("split").unstack("output").sort_index()
    assert_allclose(by_row["predicted"][list(Y)], cross_val_predict(model, X, Y, cv=cv))
    assert_allclose(by_row["actual"][list(Y)], Y)


def test_predictions_of_labels_have_probabilities():
    labels, model = np.where(Y["line"] > 0, "high", "low"), LogisticRegression()
    predictions = elmx.compare(
        X[:90], labels[:90], {"mine": model}, test=(X[90:], labels[90:]), runs=1
    ).predictions
    assert predictions.index.get_level_values("row").tolist() == list(range(30))
    assert predictions["predicted"].tolist() == model.fit(X[:90], labels[:90]).predict(X[90:]).tolist()
    assert_allclose(predictions[["probability_high", "probability_low"]], model.predict_proba(X[90:]))


def test_fixed_test_set_is_scored_with_a_new_seed_in_each_run():
    model, test = elmx.ELMRegressor(5, alpha=0.1), (X[90:].iloc[:, ::-1], Y[90:].iloc[:, ::-1])
    scores = elmx.repeated_scores(model, X[:90], Y[:90], runs=2, test=test, training_scores=True).loc["line"]
    for column, rows in (("r2", slice(90, None)), ("training_r2", slice(90))):
        predictions = (
            model.set_params(random_state=seed).fit(X[:90], Y[:90]).predict(X[rows]) for seed in (0, 1)
        )
        expected = [r2_score(Y["line"][rows], each[:, 1]) for each in predictions]
        assert_allclose(scores[column], [np.mean(expected), np.std(expected, ddof=1)])


def test_fixed_test_set_claims_no_significance():
    result = elmx.compare(X[:90], Y[:90], ["linear", "mean"], test=(X[90:], Y[90:]), runs=3)
    assert result.describe_ranking("line") == "The best by RMSE is linear."


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cv": 3, "test": (X, Y)}, "got cv and test"),
        ({"cv": 3, "split": "time"}, "cv replaces split"),
        ({"cv": [([0, 1], [120])]}, "cv names row 120"),
        ({"test": X}, "test must be a pair"),
        ({"test": (X[["a"]], Y)}, "test: .*no column 'b'"),
        ({"test": (X, Y["line"])}, "test: y must have 2 columns"),
    ],
)
def test_invalid_split_options_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        elmx.compare(X, Y, ["mean"], **settings)


@pytest.mark.parametrize(("measures", "pooled"), [("bias,nse,kge", ["NSE", "KGE"]), ("mae,rmse", ["MAE"])])
def test_pooled_columns_match_their_legend(measures, pooled):
    result, names = elmx.compare(X, Y["line"], ["mean"], groups=YEARS), measures.split(",")
    cells = result.format_scores("line", names).filter(like="Pooled")
    assert list(cells) == [f"Pooled {title}" for title in pooled]
    assert " and ".join(cells) in result.describe_columns(names)
    expected = result.pooled[[title.lower() for title in pooled]]
    assert_allclose(cells.astype(float), expected, atol=0.005)


def test_every_kind_of_fit_can_be_compared():
    table = elmx.compare(X[:60], Y["line"][:60], ["kernel", "cv", "ensemble"], runs=1).table()
    assert (table["r2"] > 0.9).tolist() == [True] * 3
    with pytest.raises(ValueError, match="labels, which 'cv' cannot predict"):
        elmx.compare(X, Y["line"] > 0, ["cv"])


def test_baselines_accept_text_and_missing_values():
    table = X.assign(site=np.where(Y["line"] > 0, "north", "south"), b=X["b"].mask(X["a"] > 1.5))
    y = 3.0 * (table["site"] == "north") + X["a"]
    r2 = elmx.compare(table, y, ["classic", "bp", "linear", "mean"], runs=1).table()["r2"]
    assert (r2 > 0.95).tolist() == [True, True, True, False]


def test_equal_models_tie():
    result = elmx.compare(X, Y["line"], {"one": "linear", "two": "linear"}, runs=3)
    assert result.table()["wins"].tolist() == [3, 3]
    assert result.describe_ranking("line").endswith("could be chance.")


def test_every_model_gets_the_same_rows_and_seeds():
    fits = record_fits("ab", runs=3, seed=5)
    assert fits[:3] == fits[3:]
    assert [seed for *_, seed in fits[:3]] == [5, 6, 7]
    assert len({tuple(indices) for indices, *_ in fits}) == 3


def test_inner_groups_match_outer_split():
    assert all(
        np.array_equal(groups, YEARS[indices]) for indices, groups, _ in record_fits("a", groups=YEARS)
    )
    rolling = [(indices, groups) for indices, groups, _ in record_fits("a", groups=YEARS, split="time")]
    assert rolling == [(list(range(60)), "time"), (list(range(90)), "time")]


def test_time_split_reverses_descending_dates():
    FIT_CALLS.clear()
    dated = X.assign(day=pd.date_range("2024-01-01", periods=120)[::-1])
    elmx.compare(dated, Y["line"], {"spy": Spy()}, split="time", runs=1)
    assert FIT_CALLS[0][0] == list(range(119, 59, -1))


def test_replicates_stay_on_one_side_of_split():
    replicated, noise = np.repeat(X.to_numpy(), 3, axis=0), np.repeat(RNG.standard_normal(120), 3)
    result = elmx.compare(replicated, noise, {"memory": KNeighborsRegressor(1)}, runs=3)
    assert result.table()["r2"].item() < 0
    assert "replicates kept together" in result.method


def test_random_splits_of_time_series_add_warning():
    assert "split by time" in elmx.compare(X, np.sin(np.arange(120) / 5), ["mean"], runs=1).method
    assert "split by time" not in elmx.compare(X, Y, ["mean"], runs=1).method


@pytest.mark.parametrize("classes", [(7, -3, 100), ("low", "mid", "high")])
def test_labels_are_scored_as_labels(classes):
    labels = np.array(classes)[np.digitize(X["a"], [-0.7, 0.7])]
    scores = elmx.repeated_scores(elmx.ELMClassifier(30), X.to_numpy(), labels, runs=2)
    assert scores.columns.unique(0).tolist() == ["accuracy", "balanced_accuracy", "log_loss"]
    assert 0.85 < scores["accuracy", "mean"].item() <= 1


def test_class_absent_from_training_is_misclassified():
    labels = np.where(YEARS == 2024, "a new one", np.where(X["a"] > 0, "up", "down"))
    accuracy = elmx.compare(X, labels, ["linear", "bp"], groups=YEARS, split="time").by_split("y1")
    assert (accuracy["2023"] > 0.9).all()
    assert (accuracy["2024"] == 0).all()


def test_comparison_page_contains_table_and_plot(tmp_path):
    result = elmx.compare(X, Y, {"<i>": "linear", "mean": "mean"}, groups=YEARS)
    write_comparison(tmp_path / "page.html", result, title="Years", measures=["kge"])
    html = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert f"<td>{result.table('kge').loc[('line', '<i>'), 'kge']:.3f} ± " in html
    assert "<td>2023</td>" in html
    assert html.count("<svg") == 1
    assert "<u>" not in html
    assert "<i>" not in html


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"models": ["svm"]}, "one of .*'classic'.*got 'svm'"),
        ({"models": [LinearRegression()]}, "Name each estimator"),
        ({"models": {"a": LinearRegression(), "b": elmx.ELMClassifier()}}, "numbers, which 'b' cannot"),
        ({"models": {"odd": elmx.ELMRegressor(0)}}, "'odd' failed on the split '1': n_hidden"),
        ({"groups": YEARS[1:]}, "one label for each of 120 rows"),
        ({"groups": YEARS * 0}, "at least 2 distinct labels; got 1"),
        ({"groups": "time"}, 'split="time"'),
        ({"test_size": 1}, "too few"),
        ({"split": "rolling"}, "split must be"),
        ({"runs": 0}, "runs must be"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        elmx.compare(X, Y, **arguments)


def test_a_column_of_text_that_clusters_the_rows_is_named():
    rng, site = np.random.default_rng(0), np.arange(120) % 12
    X = pd.DataFrame({"x": rng.normal(size=120), "place": [f"p{n}" for n in site]})
    result = elmx.compare(X, rng.normal(size=12)[site], ["mean"], runs=2)
    assert "share their 'place'" in result.method
