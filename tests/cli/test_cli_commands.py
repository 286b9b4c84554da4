"""Each command does what its help says."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

import elmx
from elmx.datasets import building_energy
from elmx.io.tables.delimited_text import TextReaderConfig


def test_fit_report_predict_and_export_from_workbook(run_cli, buildings):
    buildings.to_excel("data.xlsx", index=False)
    fitted = run_cli("fit data.xlsx --target heating,cooling --out model.elmx --report report.html --json")
    assert fitted.exit_code == 0
    assert fitted.json["estimator"] == "AutoELMRegressor"
    assert fitted.json["scores"]["heating"]["r2"] > 0.9
    assert "heating" in Path(fitted.json["report"]).read_text(encoding="utf-8")
    assert run_cli("predict model.elmx data.xlsx --out new.xlsx").exit_code == 0
    assert np.allclose(
        pd.read_excel("new.xlsx", engine="openpyxl").iloc[:, -2:], elmx.load("model.elmx").predict(buildings)
    )
    assert run_cli("export model.elmx --out model.onnx --json").json == {"export": "model.onnx"}
    assert Path("model.onnx").stat().st_size
    assert run_cli("export model.elmx --out more.onnx --interval 0.9 --novelty").exit_code == 0
    assert len(onnx.load("more.onnx").graph.output) > len(onnx.load("model.onnx").graph.output)
    assert "elmx_predict(model, X)" in run_cli("export model.elmx --out model.mat").stdout


def test_fit_prints_held_out_scores_and_saves_a_model_of_all_rows(run_fit, buildings):
    stdout = run_fit().stdout
    assert all(words in stdout for words in ("40 held-out rows", "R²", "RMSE", "MAE", "all 200 rows"))
    X, Y = buildings.iloc[:, :8], buildings.iloc[:, 8:]
    expected = elmx.ELMRegressor(60, random_state=0).fit(X, Y).predict(X)
    assert np.allclose(elmx.load("model.elmx").predict(X), expected)


def test_the_seed_is_fixed_unless_given(run_fit):
    first, again, other = (
        run_fit(options).json["scores"] for options in ("--json", "--json", "--json --seed 1")
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("options", "estimator", "nodes"),
    [
        ("fwkelm --n-hidden 20 --alpha 0.1", "FWKELMRegressor", 20),
        ("kernel --alpha 0.1", "KernelELMRegressor", 200),
        ("cv --n-hidden 30 --activation tanh --alpha 0.1", "ELMRegressorCV", 30),
        ("ensemble --n-hidden 10 --set n_members=3", "ELMEnsembleRegressor", 30),
    ],
)
def test_model_kinds_accept_their_options(run_cli, buildings, options, estimator, nodes):
    summary = run_cli(f"fit data.csv -t 9 -t 10 -o model.elmx --json --model {options}").json
    assert (summary["estimator"], summary["nodes"], summary["targets"]) == (
        estimator,
        nodes,
        ["heating", "cooling"],
    )
    assert run_cli("predict model.elmx data.csv -o new.csv --interval 0.9").exit_code == 0


def test_every_parameter_can_be_set(run_cli, buildings):
    options = "--weighting learned --target-transform log --loss huber --set fit_intercept=false"
    assert (
        run_cli(f"fit data.csv -t 9,10 -o model.elmx --model fwkelm --n-hidden 20 {options}").exit_code == 0
    )
    expected = {"weighting": "learned", "target_transform": "log", "loss": "huber", "fit_intercept": False}
    assert elmx.load("model.elmx").estimator_.get_params().items() >= expected.items()


@pytest.mark.parametrize("kind", ["elm", "kernel"])
def test_predict_writes_the_probabilities_of_labels(run_cli, buildings, kind):
    buildings.assign(heating=np.where(buildings["heating"] > 130, "high", "low")).to_csv(
        "data.csv", index=False
    )
    assert run_cli(f"fit data.csv -t heating -o model.elmx --model {kind}").exit_code == 0
    assert run_cli("predict model.elmx data.csv -o out.csv").exit_code == 0
    added = pd.read_csv("out.csv").iloc[:, -3:]
    assert list(added) == ["heating_probability_high", "heating_probability_low", "heating_predicted"]
    assert np.allclose(added.iloc[:, :2], elmx.load("model.elmx").predict_proba(buildings))


def test_predict_reports_novel_row_count_and_top_input(run_cli, run_fit, buildings):
    run_fit()
    new = pd.DataFrame([buildings.median()] * 5)
    new.loc[[1, 3], "occupancy"] = 50 * buildings["occupancy"].max()
    new.to_csv("new.csv", index=False)
    assert "2 of the 5 rows are outside" in run_cli("predict model.elmx new.csv -o out.csv").stdout
    summary = run_cli("predict model.elmx new.csv -o out.csv --novelty --json").json
    assert summary["outside"] == {"rows": 2, "most_to_blame": "occupancy"}
    assert (pd.read_csv("out.csv")["novelty"] > 1).tolist() == [False, True, False, True, False]
    run_fit("--alpha 0.1")
    assert run_cli("predict model.elmx new.csv -o out.csv --json").json["outside"] is None
    assert "alpha was given" in run_cli("predict model.elmx new.csv -o out.csv --novelty").stderr


def test_an_ordered_table_gets_the_score_by_time_as_well(run_cli, run_fit, buildings):
    assert run_fit("--json").json["harder"] is None
    buildings.assign(heating=np.sin(np.arange(200) / 20)).drop(columns="cooling").to_csv(
        "drift.csv", index=False
    )
    command_line = "fit drift.csv -t heating -o model.elmx --model elm --n-hidden 20"
    assert "the latest of the table" in run_cli(command_line).stdout
    structured_scores, time_split = (
        run_cli(f"{command_line} --json").json["harder"],
        run_cli(f"{command_line} --json --split time").json,
    )
    assert (structured_scores["split"], structured_scores["scores"], time_split["harder"]) == (
        "time",
        time_split["scores"],
        None,
    )


def test_missing_and_below_limit_options_are_saved_with_model(run_cli, run_fit, buildings):
    table = buildings.astype(object)
    table.loc[:4, "occupancy"], table.loc[5:6, "heating"] = -200, "<1"
    Path("data.csv").write_text("Station,Alpha\n" + table.to_csv(index=False))
    assert "--below-limit" in run_fit().stderr
    assert "--missing=-200" in run_fit("--below-limit missing").stderr
    assert run_fit("--below-limit missing --missing=-200 --header-row 2 --json").json["rows"] == 198
    scored = run_cli("evaluate model.elmx data.csv --skip-rows 1 --json").json
    assert scored["rows"] == 198
    assert "Taken as missing in 'occupancy', as you asked: rows 3, 4, 5, 6, 7." in scored["notes"]


def test_backend_option_is_passed_to_fit(run_fit):
    assert run_fit("--backend stand-in --json").json["backend"] == "stand-in"


def test_column_options_are_applied(run_cli, buildings):
    buildings.assign(grade=np.arange(200) % 3, zone=np.arange(200) % 2).to_csv("data.csv", index=False)
    options = "--classify --ignore heating,cooling --categorical zone --test-size 0.5 --split time"
    summary = run_cli(f"fit data.csv -t grade -o model.elmx --model elm --json {options}").json
    assert (summary["classes"], summary["features"], summary["held_out_rows"]) == ([0, 1, 2], 9, 100)
    assert list(summary["scores"]["grade"]) == ["accuracy", "balanced_accuracy", "log_loss", "auc", "f1"]


def test_every_command_accepts_read_options(run_cli, buildings):
    buildings.rename(columns={"heating": "供暖"}).to_csv("gbk.csv", index=False, encoding="gbk")
    for command_line in (
        "fit gbk.csv -t 供暖 -o model.elmx --model elm",
        "predict model.elmx gbk.csv -o new.csv",
        "evaluate model.elmx gbk.csv",
        "info gbk.csv",
    ):
        assert "--encoding gbk" in run_cli(command_line).stderr
        assert run_cli(command_line, "--encoding", "gbk").exit_code == 0


def test_predict_keeps_rows_and_columns_and_puts_predictions_last(run_cli, run_fit, buildings):
    run_fit()
    new = buildings.iloc[::-1, 7::-1].assign(label=[f"site {i}" for i in range(200)])
    new.to_csv("new.csv", index=False)
    assert run_cli("predict model.elmx new.csv --out out.csv --interval 0.9 --json").json["rows"] == 200
    written = pd.read_csv("out.csv")
    added = [f"{name}_{part}" for part in ("lower", "upper", "predicted") for name in ("heating", "cooling")]
    assert list(written) == [*new, *added]
    assert written["label"].tolist() == new["label"].tolist()
    assert np.allclose(written.iloc[::-1, -2:], elmx.load("model.elmx").predict(buildings))
    assert (
        written["heating_predicted"]
        .between(written["heating_lower"], written["heating_upper"], "neither")
        .all()
    )


def test_predict_and_evaluate_report_imputed_and_dropped_rows(run_cli, run_fit, buildings):
    run_fit()
    buildings.loc[3, "occupancy"] = buildings.loc[5, "heating"] = np.nan
    buildings.to_csv("new.csv", index=False)
    assert (
        "'occupancy' take the training median: row 5."
        in run_cli("predict model.elmx new.csv -o out.csv").stdout
    )
    scored = run_cli("evaluate model.elmx new.csv --json").json
    assert scored["rows"] == 199
    assert "Left out because a target is empty: row 7." in scored["notes"]


def test_an_undefined_score_is_null_in_json(run_cli, run_fit, buildings):
    run_fit()
    buildings.head(1).to_csv("one.csv", index=False)
    assert run_cli("evaluate model.elmx one.csv --json").json["scores"]["heating"]["r2"] is None
    assert "undefined" in run_cli("evaluate model.elmx one.csv").stdout


def test_column_names_are_not_parsed_as_markup(run_cli, buildings):
    name = "[/red] :fire:, [kW]"
    buildings.rename(columns={"heating": name}).to_csv("data.csv", index=False)
    assert name in run_cli("fit data.csv -o model.elmx --model elm -t", f'"{name}"').stdout
    assert name in run_cli("info data.csv").stdout


def test_commands_accept_bare_estimator(run_cli, buildings):
    X, y = buildings.iloc[:, :8], buildings["heating"]
    model = elmx.ELMRegressor(20, random_state=0).fit(X, y)
    model.save("named.elmx")
    scores = run_cli("evaluate named.elmx data.csv --json").json["scores"]
    assert scores["heating"]["r2"] == pytest.approx(model.score(X, y))
    model.fit(X.to_numpy(), y.to_numpy()).save("unnamed.elmx")
    assert "without column names" in run_cli("predict unnamed.elmx data.csv -o out.csv").stderr
    assert "Nodes: 20" in run_cli("info unnamed.elmx").stdout


def test_info_reports_reason_for_unavailable_backend(run_cli, monkeypatch):
    def create_backend():
        raise ImportError("no driver")

    for registry in ("_registrations", "_instances"):
        monkeypatch.setattr(f"elmx.backends.registry.{registry}", {})
    elmx.register_backend("absent", create_backend, remedy="Install one.")
    assert "(no driver). Install one." in run_cli("info").stdout
    assert run_cli("info --json").json["backends"]["absent"]["available"] is False


def test_info_describes_a_model(run_cli, run_fit):
    run_fit("--ignore orientation")
    stdout = run_cli("info model.elmx").stdout
    assert "Targets: heating, cooling" in stdout
    assert "Left out: orientation" in stdout


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "elmx", "fit", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--target" in process.stdout
    assert "numpy" not in process.stderr


def test_numbers_that_span_several_blocks_are_fitted(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "elmx.io.tables.delimited_text.TEXT_READER_CONFIG", TextReaderConfig(block_characters=20_000)
    )
    X, Y = building_energy(1000)
    X.join(Y["heating"]).to_csv(tmp_path / "rows.csv", index=False)
    assert (
        elmx.TableModel("elm").fit(tmp_path / "rows.csv", "heating").estimator_.score(X, Y["heating"]) > 0.9
    )
