import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import elmx
from elmx.report import performance, write_report
from elmx.report.diagnostics import run_diagnostics
from elmx.report.report_data import collect_report_data

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(-1, 1, (300, 2)), columns=["温度", "<script>$x$"])
LINE, NOISE = X.sum(axis=1).rename("</svg><i>y"), pd.Series(RNG.standard_normal(300), name="noise")
DAYS = pd.date_range("2020-01-01", periods=300)


def fit_and_split(model, X, Y, training_count=200):
    return (
        model.set_params(random_state=0).fit(X[:training_count], Y[:training_count]),
        (X[:training_count], Y[:training_count]),
        (X[training_count:], Y[training_count:]),
    )


def render_report(tmp_path, *arguments, title="Report", **keywords):
    write_report(tmp_path / "report.html", *arguments, title=title, **keywords)
    (written,) = tmp_path.iterdir()
    return written.read_text(encoding="utf-8")


def test_page_is_complete_escaped_and_self_contained(tmp_path):
    model, training, held_out = fit_and_split(elmx.ELMRegressor(2), X, LINE.to_frame())
    html = render_report(tmp_path, model, training, held_out, title="<u>负荷", notes=["<u>$note"])
    assert html.count("<svg") == html.count("</svg>") == 5
    assert f"<td>{model.score(*held_out):.3f}</td>" in html
    assert ">温度</text>" in html
    assert ">&lt;script&gt;$x$</text>" in html
    assert "&lt;u&gt;$note" in html
    assert not re.search("<(script|i|u)>", html)
    assert set(re.findall(r'(?:href|src)="(#|[^:]*:)', html)) == {"#", "data:"}


def test_a_classifier_of_arrays_is_scored_by_accuracy(tmp_path):
    labels = np.where(LINE > 0, "<u>高", "low")
    model, training, held_out = fit_and_split(elmx.FWKELMClassifier(10), X.to_numpy(), labels)
    html = render_report(tmp_path, model, training, held_out)
    assert f"<td>y1</td><td>{model.score(*held_out):.3f}</td>" in html
    assert "<td>&lt;u&gt;高</td>" in html
    assert "<th>F1</th><th>Rows</th>" in html
    assert "are not the inputs&#x27; importance" in html


@pytest.mark.parametrize("days", [DAYS, DAYS.strftime("%d/%m/%Y")], ids=["dates", "text"])
def test_text_missing_values_and_dates_are_reported_unencoded(tmp_path, days):
    table = pd.DataFrame(
        {
            "site": np.where(X["温度"] > 0, "<u>north", "south"),
            "depth": X.iloc[:, 1].mask(X.index % 4 == 0),
            "day": days,
        }
    )
    html = render_report(
        tmp_path, *fit_and_split(elmx.ELMRegressor(20), table, (X["温度"] > 0) + 0.1 * NOISE)
    )
    assert "depends most on “site” (highest for “&lt;u&gt;north”)" in html
    assert "<td>25.0%</td>" in html
    assert "<td>2020-01-01 to 2020-07-18</td><td>2020-04-09</td><td>0.0%</td><td>100.0%</td>" in html


@pytest.mark.parametrize("name", ["load", 0])
def test_outputs_take_the_names_that_the_report_is_given(tmp_path, name):
    model = elmx.ELMRegressor(10, random_state=0).fit(X, LINE.to_numpy())
    rows = X, LINE.to_frame(name)
    assert f"“{name}” depends most on" in render_report(tmp_path, model, rows, rows)


def test_tiny_table_reports_no_nan(tmp_path):
    html = render_report(tmp_path, *fit_and_split(elmx.ELMRegressor(3), X[:4], LINE[:4], training_count=3))
    assert "Few held-out rows" in html
    assert ">nan<" not in html.lower()


def test_a_cross_validated_model_supplies_its_own_plot():
    data = collect_report_data(*fit_and_split(elmx.ELMRegressorCV((3, 7)), X, LINE))
    assert performance.build_search_section(data).blocks[-1].axes[0].lines[0].get_xdata().tolist() == [3, 7]


def test_target_columns_are_matched_by_name():
    Y = pd.concat([LINE, NOISE], axis=1)
    model, training, (X_held_out, actual) = fit_and_split(elmx.ELMRegressor(10), X, Y)
    assert (
        collect_report_data(model, training, (X_held_out, actual.iloc[:, ::-1])).held_out.scores["r2"][
            LINE.name
        ]
        > 0.9
    )


@pytest.mark.parametrize(
    ("model", "y", "expected"),
    [
        (elmx.ELMRegressor(30), LINE, set()),
        (elmx.ELMRegressor(30), X["温度"] ** 2, set()),
        (elmx.ELMRegressor(30), pd.Series(np.ones(300)), set()),
        (elmx.ELMRegressor(3), NOISE, {"Poor fit", "Weak correlations"}),
        (
            elmx.FWKELMRegressor(150, solver="pinv"),
            LINE + NOISE,
            {"Poor fit", "Overfitting"},
        ),
        (
            elmx.ELMRegressor(100, weight_range=(-200, 200)),
            LINE,
            {"Saturated nodes"},
        ),
        (elmx.ELMClassifier(2), NOISE > 1.5, {"Poor fit", "Weak correlations"}),
    ],
    ids=["sound", "curved", "constant", "noise", "overfitted", "saturated", "rare class"],
)
def test_warnings_are_given_only_where_they_apply(model, y, expected):
    diagnostics = run_diagnostics(collect_report_data(*fit_and_split(model, X, y)))
    warnings = {diagnostic.heading for diagnostic in diagnostics if diagnostic.severity == "warning"}
    assert warnings - {"Intervals are too narrow", "A linear model does better"} == expected  # tested below


@pytest.mark.parametrize(("nodes", "is_behind"), [(1, True), (30, False)])
def test_diagnostic_reports_better_linear_baseline(nodes, is_behind):
    diagnostics = run_diagnostics(
        collect_report_data(*fit_and_split(elmx.ELMRegressor(nodes, init="uniform", solver="pinv"), X, LINE))
    )
    assert ("A linear model does better" in [diagnostic.heading for diagnostic in diagnostics]) == is_behind


def test_the_page_counts_novel_rows(tmp_path):
    model, training, (X_held_out, actual) = fit_and_split(elmx.ELMRegressor(10), X, LINE)
    html = render_report(tmp_path, model, training, (X_held_out + 5, actual))
    assert "100.0% of the held-out rows are unlike the training rows" in html


def test_page_describes_feature_effects(tmp_path):
    rng = np.random.default_rng(1)
    river = pd.DataFrame(rng.uniform(0, 10, (300, 4)), columns=["noise", "season", "dam", "flow"])
    river["stage"] = river["flow"] + rng.normal(0, 0.1, 300)
    Y = pd.DataFrame({"silt": -((river["season"] - 5) ** 2) - river["dam"], "speed": river["flow"]})
    html = render_report(tmp_path, *fit_and_split(elmx.ELMRegressor(100), river, Y))
    assert re.search(r"“silt” depends most on “season” \(highest near [45].*then on “dam” \(falling", html)
    assert re.search("These move together.*(“flow”, “stage”|“stage”, “flow”)", html)
    assert f"<td>{river['dam'][:200].min():.4g} to {river['dam'][:200].max():.4g}</td>" in html
    assert "feature weights" not in html


def test_page_reports_interval_coverage(tmp_path):
    model, training, (X_held_out, actual) = fit_and_split(elmx.ELMRegressor(10), X, LINE + 0.1 * NOISE)
    drifted = actual + 0.3
    lower, upper = model.predict_interval(X_held_out, 0.9)
    html = render_report(tmp_path, model, training, (X_held_out, drifted))
    assert f"<td>{drifted.between(lower, upper).mean():.0%}, width" in html
    assert "Intervals are too narrow" in html
    assert "intervals hold" not in render_report(
        tmp_path, *fit_and_split(elmx.ELMRegressor(10, alpha=1.0), X, LINE)
    )


@pytest.mark.parametrize(("r2", "collapses"), [(0.23, True), (0.95, False)])
def test_structured_split_drop_suppresses_no_overfitting_diagnostic(tmp_path, r2, collapses):
    structured_scores = SimpleNamespace(
        split="time", scores=pd.DataFrame({"r2": [r2]}), reason="The rows are in order."
    )
    html = render_report(
        tmp_path, *fit_and_split(elmx.ELMRegressor(30), X, LINE), split="random", harder=structured_scores
    )
    assert f"<td>{r2:.3f}</td>" in html
    assert structured_scores.reason in html
    assert ("Much worse on later rows" in html) == collapses
    assert ("No sign of overfitting" in html) != collapses


def test_automatic_model_diagnostics_do_not_mention_nodes():
    model, (X_training, _), held_out = fit_and_split(elmx.AutoELMRegressor(0.1), X, LINE + NOISE)
    diagnostics = run_diagnostics(
        collect_report_data(model, (X_training, model.predict(X_training)), held_out)
    )
    assert "Closer on its training rows" in [diagnostic.heading for diagnostic in diagnostics]
    assert not any("nodes" in diagnostic.text for diagnostic in diagnostics)


def test_failure_preserves_existing_page(tmp_path):
    (path := tmp_path / "report.html").write_text("old")
    with pytest.raises(ValueError, match="needs an elmx estimator"):
        write_report(path, elmx.TableModel(), (X, LINE), (X, LINE), title="Report")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
