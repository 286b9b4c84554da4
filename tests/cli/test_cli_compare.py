import re

import numpy as np
import pytest

import elmx
from elmx.cli.demo import DemoConfig
from elmx.estimators.registry import create_estimator


def test_a_comparison_by_year_is_printed_and_written(run_cli, buildings, tmp_path):
    buildings.assign(year=np.repeat([2021, 2022, 2023, 2024], 50)).to_csv("data.csv", index=False)
    command_line = (
        "compare data.csv -t heating --ignore cooling --group year --models Linear,mean --measures kge"
    )
    stdout = run_cli(f"{command_line} --split time --report page.html").stdout
    assert "heating: The best by RMSE is linear." in stdout
    assert re.search(r"Model +KGE +Pooled KGE +Wins +Fit", stdout)
    assert "Pooled KGE scores all their rows together." in stdout
    assert re.findall(r"^ *(20\d\d) ", stdout, re.MULTILINE) == ["2023", "2024"]
    assert "<td>2024</td>" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_json_matches_python_api(run_cli, buildings):
    summary = run_cli(
        "compare data.csv -t heating,cooling --models classic,linear --runs 2 --seed 3 --json"
    ).json
    X, Y = buildings.iloc[:, :-2], buildings.iloc[:, -2:]
    expected = elmx.compare(X, Y, ["classic", "linear"], runs=2, seed=3)
    for (output, name), row in expected.table("all").drop(columns="seconds").iterrows():
        assert {key: summary["models"][name]["scores"][output][key] for key in row.index} == pytest.approx(
            dict(row)
        )
    rmse = [split["cooling"]["rmse"] for split in summary["models"]["linear"]["splits"]]
    assert rmse == pytest.approx(expected.by_split("cooling").loc["linear"].tolist())


def test_fixed_test_file_is_matched_by_column_name(run_cli, buildings):
    table = buildings.drop(columns="cooling").assign(site=["north", "south"] * 100)
    table[:150].to_csv("train.csv", index=False)
    table[150:].iloc[:, ::-1].to_csv("test.csv", index=False)
    command_line = "compare train.csv -t heating --test test.csv --models linear --runs 2 --training-scores"
    scores = run_cli(f"{command_line} --json").json["models"]["linear"]["scores"]["heating"]
    X, y = table.drop(columns="heating"), table["heating"]
    model = elmx.BaselineRegressor().fit(X[:150], y[:150])
    assert scores["r2"] == pytest.approx(model.score(X[150:], y[150:]))
    assert scores["training_r2"] == pytest.approx(model.score(X[:150], y[:150]))
    assert re.search(r"MAE +Training R² +Training RMSE", run_cli(command_line).stdout)


@pytest.mark.parametrize("name", ["bp", "linear", "mean"])
@pytest.mark.slow
def test_fit_takes_the_baselines_of_compare(run_cli, buildings, name):
    buildings[:150].to_csv("train.csv", index=False)
    buildings[150:].to_csv("test.csv", index=False)
    compared = run_cli(f"compare train.csv -t heating --test test.csv --models {name} --runs 1 --json").json
    assert run_cli(f"fit train.csv -t heating --model {name} --out model.elmx --report a.html").exit_code == 0
    expected = compared["models"][name]["scores"]["heating"]["r2"]
    assert elmx.load("model.elmx").score("test.csv") == pytest.approx(expected, abs=1e-6)


def test_fit_takes_the_classic_model_of_compare(run_cli, buildings):
    assert run_cli("fit data.csv -t heating --model classic --out model.elmx").exit_code == 0
    expected = create_estimator("classic", False, len(buildings)).set_params(random_state=0)
    assert elmx.load("model.elmx").estimator_.get_params() == expected.get_params()


def test_numbered_classes_are_compared_as_labels(run_cli, buildings):
    buildings.assign(cooling=(buildings["heating"] > 130) * 5).to_csv("data.csv", index=False)
    summary = run_cli("compare data.csv -t cooling --classify --models linear --runs 1 --json").json
    scores = summary["models"]["linear"]["scores"]["cooling"]
    assert scores["auc"] > 0.95
    assert scores["auc_std"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [("--measures auc", "no measure 'auc'"), ("--models svm", "'svm'"), ("--report data.csv", "data.csv")],
)
def test_invalid_options_are_rejected_before_fitting(run_cli, buildings, monkeypatch, options, message):
    monkeypatch.setattr("elmx.analysis.cross_validation.clone", pytest.fail)
    result = run_cli(f"compare data.csv -t heating {options}")
    assert result.exit_code == 1
    assert message in result.stderr


@pytest.mark.parametrize(("baseline", "relation"), [("mean", "more"), ("elm", "less")])
def test_demo_conclusion_matches_its_scores(run_cli, monkeypatch, baseline, relation):
    models = {"ELM, defaults": "linear", "BP, 10 nodes": baseline}
    monkeypatch.setattr("elmx.cli.demo._MODELS", models)
    monkeypatch.setattr("elmx.cli.demo.DEMO_CONFIG", DemoConfig(row_count=300))
    summary = run_cli("demo --json").json
    elm_r2, bp_r2 = (
        sum(row["r2"] for row in summary["models"][name]["scores"].values()) / 4 for name in models
    )
    assert f"is {relation} accurate than BP (mean R² {elm_r2:.4f} against {bp_r2:.4f})" in summary["verdict"]


def test_the_demo_scores_each_model_on_each_output(run_cli, monkeypatch):
    monkeypatch.setattr("elmx.cli.demo.DEMO_CONFIG", DemoConfig(split_count=2))
    monkeypatch.setattr("elmx.estimators.baseline_training.BP_STEP_COUNT", 100)
    stdout = run_cli("demo").stdout
    assert stdout.startswith("Simulated")
    rows = re.findall(r"^ +(\w+),.*?((?: +0\.\d{4}){4})", stdout, re.MULTILINE)
    assert [name for name, _ in rows] == ["ELM", "ELM", "FWKELM", "BP"]
    assert all(float(r2) > 0.8 for _, scores in rows for r2 in scores.split())
    assert stdout.splitlines()[-1].startswith("The default ELM is")
