import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.io import loadmat, savemat
from sklearn.base import is_classifier

import elmx
from elmx.export import MATLAB_CODE, export

needs_octave = pytest.mark.skipif(shutil.which("octave-cli") is None, reason="GNU Octave is not installed")

NUMERIC_INPUTS, CATEGORICAL_INPUTS = (
    ["predictions", "glazed", "面积 (m²)", "built"],
    ["site", "floor", "version", "street"],
)

# What the manual tells users to type.
EXTRACT_CODE = (
    "model = load('model.mat'); f = fopen('elmx_predict.m', 'w'); fwrite(f, model.code); fclose(f);"
)


def run_octave(directory, script):
    """Run a script beside model.mat, and return the lines that it prints."""
    (directory / "job.m").write_text(f"{EXTRACT_CODE} rehash;\n{script}", encoding="utf-8")
    command = ["octave-cli", "--norc", "--no-history", "job.m"]
    process = subprocess.run(command, cwd=directory, capture_output=True, encoding="utf-8", timeout=120)
    assert process.returncode == 0, process.stderr
    return process.stdout.splitlines()


def test_one_file_holds_the_names_and_the_code(mixed_table, tmp_path):
    export(mixed_table[0], tmp_path / "model.mat")
    (written,) = tmp_path.iterdir()
    stored = loadmat(written, simplify_cells=True)
    assert stored["code"] == MATLAB_CODE
    assert list(stored["number_inputs"]) == NUMERIC_INPUTS
    assert list(stored["text_inputs"]) == CATEGORICAL_INPUTS


@needs_octave
def test_every_kind_of_model_predicts_as_in_python(exportable, tmp_path):
    export(exportable["tanh"][0], tmp_path / "model.mat")
    script = ""
    for index, (model, X) in enumerate(exportable.values()):
        export(model, tmp_path / f"{index}.mat")
        savemat(tmp_path / f"X{index}.mat", {"X": X})
        script += f"""
            load('X{index}.mat'); Y = elmx_predict(load('{index}.mat'), X);
            if iscell(Y), printf('%s ', Y{{:}}); else printf('%.17g ', Y'); end; disp('');"""
    for (name, (model, X)), line in zip(exportable.items(), run_octave(tmp_path, script), strict=True):
        expected = model.predict(X).ravel()
        if is_classifier(model) and expected.dtype.kind in "OU":
            assert line.split() == expected.tolist()
        else:
            assert_allclose(np.array(line.split(), float), expected, rtol=1e-10, atol=1e-7, err_msg=name)


@needs_octave
def test_bounds_and_probabilities_match_python(exportable, tmp_path):
    (regressor, X), (classifier, _) = exportable["logarithm, novel rows"], exportable["given alpha"]
    export(regressor, tmp_path / "model.mat", interval=0.8)
    export(classifier, tmp_path / "labels.mat")
    savemat(tmp_path / "X.mat", {"X": X})
    script = """load('X.mat'); [~, low, high] = elmx_predict(model, X);
        [~, ~, p] = elmx_predict(load('labels.mat'), X); printf('%.17g\\n', [low, high, p]');"""
    expected = np.hstack([*regressor.predict_interval(X, 0.8), classifier.predict_proba(X)])
    assert_allclose(np.array(run_octave(tmp_path, script), float), expected.ravel(), rtol=1e-9, atol=1e-7)


@needs_octave
def test_table_encoding_applies_to_many_rows_and_to_one(mixed_table, tmp_path):
    model, X_test, expected = mixed_table
    export(model, tmp_path / "model.mat")
    savemat(tmp_path / "X.mat", {"X": X_test[NUMERIC_INPUTS].to_numpy()})
    text = "; ".join(
        ", ".join(f"' {cell} '" for cell in row) for row in X_test[CATEGORICAL_INPUTS].to_numpy()
    )
    script = f"""load('X.mat'); T = {{{text}}};
        printf('%.17g\\n', elmx_predict(model, X, T), elmx_predict(model, X(4, :), T(4, :)));"""
    expected = expected[[0, 1, 2, 3, 4, 3]]
    assert_allclose(np.array(run_octave(tmp_path, script), float), expected, atol=1e-10)


@needs_octave
def test_table_with_only_categorical_inputs(tmp_path):
    table = pd.DataFrame({"colour": ["red", "green"] * 10, "sign": ["停", "go"] * 10})
    export(elmx.TableModel("elm", n_hidden=5).fit(table, "sign", test_size=0), tmp_path / "model.mat")
    script = "Y = elmx_predict(model, [], {'green'; 'red'}); printf('%s\\n', Y{:});"
    assert run_octave(tmp_path, script) == ["go", "停"]


@needs_octave
def test_invalid_inputs_raise(exportable, tmp_path):
    export(exportable["relu"][0], tmp_path / "model.mat")
    attempt = "try, elmx_predict(model, {}); catch fault, disp(fault.message); end\n"
    messages = run_octave(tmp_path, attempt.format("[1; 2; 3]") + attempt.format("[Inf, 2, 3]"))
    assert messages == ["X must have 3 columns.", "X holds infinity, or NaN that this model cannot fill."]
