"""Each notebook runs at a small size on simulated data, and is stored with its outputs."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    monkeypatch.setenv("ELMX_QUICK", "1")
    monkeypatch.delenv("ELMX_DATA", raising=False)
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
