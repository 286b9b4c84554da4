"""An invalid command prints a message, sets the exit code and changes no file."""

import signal
from pathlib import Path

import pytest

import elmx


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--target nothing", 1, "no column 'nothing'"),
        ("--target 11", 1, "positions run from 1 to 10"),
        ("--backend cuda", 1, "Choose from: numpy"),
        ("--activation step", 1, "'sigmoid'"),
        ("--test-size 1", 1, "--test-size"),
        ("--sheet 2", 1, "not a workbook"),
        ("--n-hidden 100000000", 1, "memory"),
        ("--out missing/model.elmx", 1, "does not exist"),
        ("--report missing/report.html", 1, "does not exist"),
        ("--out .", 1, "is a directory"),
        ("--report model.elmx", 1, "would overwrite"),
        ("--effort 2", 2, "applies to --model auto"),
        ("--set nodes=5", 2, "elm takes activation"),
        ("--measures r3", 2, "not one of r2"),
        ("--set alpha", 2, "NAME=VALUE"),
        ("--group nothing", 1, "no column 'nothing'"),
        ("--header-row 500", 1, "no rows"),
        ("--model kernel", 2, "--n-hidden"),
        ("--report report.html --test-size 0", 2, "needs held-out rows"),
    ],
)
def test_rejected_fit_writes_no_file(run_fit, options, code, message):
    result = run_fit(f"--json {options}")
    assert (result.exit_code, result.stdout) == (code, "")
    assert message in result.stderr
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("fit absent.csv -t 1 -o new.elmx", "absent.csv"),
        ("predict absent.elmx data.csv -o out.csv", "absent.elmx"),
        ("predict data.csv model.elmx -o out.csv", "not an elmx model"),
        ("predict model.elmx data.csv -o out.doc", "must end in"),
        ("export model.elmx -o model.pb", ".onnx"),
    ],
)
def test_error_names_invalid_file(run_cli, run_fit, command_line, message):
    run_fit()
    result = run_cli(command_line)
    assert result.exit_code == 1
    assert message in result.stderr


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(
    ("command_line", "input_path"),
    [
        ("fit data.csv -t 9 --out link.csv", "data.csv"),
        ("fit data.csv -t 9 --out new.elmx --report link.csv", "data.csv"),
        ("predict model.elmx data.csv --out link.csv", "data.csv"),
        ("predict model.elmx data.csv --out link.csv", "model.elmx"),
        ("export model.elmx --out link.csv", "model.elmx"),
    ],
)
def test_no_command_overwrites_its_input(run_cli, run_fit, command_line, input_path, link):
    run_fit()
    link(Path("link.csv"), input_path)
    before = Path(input_path).read_bytes()
    assert "would overwrite" in run_cli(command_line).stderr
    assert Path(input_path).read_bytes() == before


def test_output_inside_input_directory_is_rejected(run_cli, buildings):
    Path("parts").mkdir()
    buildings.to_parquet("parts/0.parquet")
    assert "part of the table" in run_cli("fit parts -t 9 --out parts/model.elmx").stderr


def test_parse_error_preserves_existing_predictions(run_cli, run_fit, buildings):
    run_fit()
    buildings.astype(object).replace(buildings.loc[150, "floor_area"], "big").to_csv("new.csv", index=False)
    Path("out.csv").write_text("earlier")
    assert "Row 152, column 'floor_area'" in run_cli("predict model.elmx new.csv --out out.csv").stderr
    assert Path("out.csv").read_text() == "earlier"


def test_a_failing_report_keeps_the_model(run_fit, monkeypatch):
    monkeypatch.setattr("elmx.report.write_report", lambda *_, **__: 1 / 0)
    result = run_fit("--report report.html --json")
    assert (result.exit_code, result.json["report"]) == (1, None)
    assert "The model was saved" in result.stderr
    assert elmx.load("model.elmx").rules_.targets == ("heating", "cooling")


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (KeyboardInterrupt(), 130, ""),
        (MemoryError(), 1, "Error: There is not enough memory."),
        (elmx.BackendUnavailableError("No GPU."), 1, "Error: No GPU."),
    ],
)
def test_interrupted_fit_prints_no_traceback(run_fit, monkeypatch, error, code, message):
    def raise_error(*_, **__):
        raise error

    monkeypatch.setattr(elmx.TableModel, "fit", raise_error)
    result = run_fit()
    assert (result.exit_code, result.stderr.strip()) == (code, message)


def test_sigterm_removes_temporary_files(run_cli, run_fit, monkeypatch):
    run_fit()
    monkeypatch.setattr(elmx.ELMRegressor, "predict", lambda *_: signal.raise_signal(signal.SIGTERM))
    before = signal.getsignal(signal.SIGTERM)
    assert run_cli("predict model.elmx data.csv -o out.csv").exit_code == 143
    assert sorted(path.name for path in Path().iterdir()) == ["data.csv", "model.elmx"]
    assert signal.getsignal(signal.SIGTERM) is before
