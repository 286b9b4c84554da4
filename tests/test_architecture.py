"""Imports point one way, with no cycles, and each array library stays inside its adapter."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import elmx

ROOT = Path(elmx.__file__).parent
LAYERS = [
    *("_version", "backends", "data", "core", "initialization", "uncertainty", "predictor", "inference"),
    *(
        "training",
        "stacking",
        "preprocessing",
        "io",
        "metrics",
        "estimators",
        "table_model",
        "loading",
        "analysis",
    ),
    *("checks", "datasets", "export", "plots", "report", "cli", "__main__"),
]
ALLOWED_LAYERS_BY_LIBRARY = {
    "cupy": {"backends"},
    "cupyx": {"backends"},
    "jax": {"backends"},
    "sklearn": set(LAYERS[LAYERS.index("metrics") :]),
}
TREES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text(encoding="utf-8")
    )
    for path in sorted(ROOT.rglob("*.py"))
    if path != ROOT / "__init__.py"
}


def list_imports(module):
    """Return every module that it imports, even inside a function or only for type checking."""
    imported = []
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            submodules = [f"{node.module}.{alias.name}" for alias in node.names]
            imported += [name if name in TREES else node.module for name in submodules]
    return imported


@pytest.mark.parametrize("module", TREES)
def test_imports_point_to_lower_layers(module):
    layer = module.split(".")[1]
    for package, *rest in (name.split(".") for name in list_imports(module)):
        if package == "elmx":
            assert LAYERS.index(rest[0] if rest else "estimators") <= LAYERS.index(layer)
        assert layer in ALLOWED_LAYERS_BY_LIBRARY.get(package, LAYERS)


def test_imports_have_no_cycle():
    graph = {module: set(list_imports(module)) & TREES.keys() for module in TREES}
    assert set(TopologicalSorter(graph).static_order()) == TREES.keys()


def test_class_names_are_unique():
    nodes = (node for tree in TREES.values() for node in ast.walk(tree))
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_importing_the_package_loads_no_heavy_library():
    script = "import sys, elmx; print({'numpy', 'sklearn', 'jax', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
