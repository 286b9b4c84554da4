"""`elmx evaluate --interval` and `elmx export --dtype`."""

import onnx
import pytest

import elmx


def test_evaluate_prints_interval_coverage(run_cli, run_fit, buildings):
    run_fit()
    lower, upper = (bound[:, 0] for bound in elmx.load("model.elmx").predict_interval(buildings, 0.8))
    coverage, width = buildings["heating"].between(lower, upper).mean(), (upper - lower).mean()
    result = run_cli("evaluate model.elmx data.csv --interval 0.8 --json").json
    scores = result["scores"]["heating"]
    assert [result["interval"], scores["coverage"], scores["mean_width"]] == pytest.approx(
        [0.8, coverage, width]
    )
    lines = run_cli("evaluate model.elmx data.csv --interval 0.8").stdout.splitlines()
    assert next(line for line in lines if "heating" in line).split()[-2:] == [
        f"{coverage:.1%}",
        f"{width:.4g}",
    ]


def test_export_writes_float32_only_for_onnx(run_cli, run_fit):
    run_fit()
    assert run_cli("export model.elmx --out model.onnx --dtype float32").exit_code == 0
    assert onnx.load("model.onnx").graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    result = run_cli("export model.elmx --out model.mat --dtype float32")
    assert result.exit_code == 1
    assert "needs a path that ends in .onnx" in result.stderr
