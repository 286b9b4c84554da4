"""The manual's examples run, the API reference is current, and every link has a target."""

import inspect
import re
import runpy
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpydoc.docscrape import NumpyDocString

import elmx
from elmx.cli import app
from elmx.datasets import building_energy

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
TARGETS = ["heating", "cooling"]


def read_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    """The variables and files that the examples take for granted, all simulated."""
    monkeypatch.chdir(tmp_path)
    X, Y = building_energy(120)
    Y = Y[TARGETS]
    table = X.join(Y).assign(area=X.iloc[:, 0], price=Y["heating"], district=list("abc") * 40)
    table["sold_on"] = pd.date_range("2025-01-01", periods=len(X))
    for name in ("data", "measured", "buildings"):
        X.join(Y).to_excel(f"{name}.xlsx", index=False)
    X.to_excel("new.xlsx", index=False)
    return {
        **{"elmx": elmx, "np": np, "pd": pd, "table": table, "site": np.arange(len(X)) % 10},
        **{"X": X, "Y": Y, "y": Y["heating"], "X_new": X, "model": elmx.ELMRegressor(20).fit(X, Y)},
        **{"X_train": X[:90], "Y_train": Y[:90], "X_test": X[90:], "Y_test": Y[90:]},
    }


def prepare_large_data(namespace):
    import dask.dataframe

    X, Y = namespace["X"], namespace["Y"]
    Path("readings").mkdir()
    for path in ("readings.parquet", "readings/part.parquet"):
        X.join(Y).to_parquet(path)
    np.save("X.npy", X)
    np.save("Y.npy", Y)
    namespace |= {
        "hdf5_file": {name: np.load(f"{name}.npy", mmap_mode="r") for name in "XY"},
        "distributed": SimpleNamespace(Client=lambda address: None),  # leaves Dask's local scheduler
        **{"dask": dask, "rows": len(X), "batches": [(X, Y)], "inputs": list(X), "targets": TARGETS},
    }


@pytest.mark.parametrize(
    "page", [page for page in PAGES if read_blocks(page, "python")], ids=lambda page: page.name
)
@pytest.mark.slow
def test_python_blocks_run(page, namespace):
    # test_recipes.py runs the PyTorch block, under a name that CI selects where torch is installed.
    blocks = [block for block in read_blocks(page, "python") if "import torch" not in block]
    if "jax" in "".join(blocks):
        pytest.importorskip("jax")
    if page.name == "large-data.md":
        prepare_large_data(namespace)
    if page.name == "export.md":
        pytest.importorskip("onnxruntime")
        namespace["X"] = namespace["X"].to_numpy()
    for block in blocks:
        if "table[each.name]" in block:  # it is for a model with text and dates
            table = namespace["table"]
            elmx.export.export(
                elmx.ELMRegressor(20).fit(table[["district", "sold_on"]], table["price"]), "mixed.onnx"
            )
            namespace["session"] = namespace["onnxruntime"].InferenceSession("mixed.onnx")
        exec(block, namespace)


def test_readme_model_is_accurate(namespace):
    exec("\n".join(read_blocks(README, "python")), namespace)
    assert namespace["model"].score(namespace["X_test"], namespace["Y_test"]) > 0.9


@pytest.mark.slow
def test_readme_commands_run(namespace):
    for command in re.findall(r"^elmx (.*)$", "".join(read_blocks(README, "sh")), re.MULTILINE):
        arguments = shlex.split(command, comments=True)
        assert not app(
            [*arguments, "--runs", "2"] if arguments[0] == "compare" else arguments, standalone_mode=False
        )
    assert pd.read_csv("predictions.csv")["heating_predicted"].corr(namespace["y"]) > 0.9


def test_api_reference_is_current_and_complete():
    writer = runpy.run_path(ROOT / "docs" / "write_api.py")
    page = writer["PAGE"].read_text(encoding="utf-8")
    assert page == writer["format_page"](), "Run `python docs/write_api.py`."
    assert [name for name in elmx.__all__ if name not in page] == ["__version__"]


@pytest.mark.parametrize("name", [name for name in elmx.__all__ if callable(getattr(elmx, name))])
def test_public_docstring_has_every_parameter_and_an_example(name):
    target = getattr(elmx, name)
    if name.endswith("Error"):
        assert target.__doc__
        return
    docstring = NumpyDocString(inspect.getdoc(target))
    documented = {each.strip("*\\ ") for item in docstring["Parameters"] for each in item.name.split(",")}
    assert documented == set(inspect.signature(target).parameters)
    assert docstring["Examples"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_have_targets(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
