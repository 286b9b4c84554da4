import json
import os

import pytest

from elmx.datasets import real_table, real_tables


def test_real_tables_merges_several_directories(tmp_path, monkeypatch):
    names_by_directory = {tmp_path / "first": ("shared", "early"), tmp_path / "second": ("shared", "late")}
    for value, (directory, names) in enumerate(names_by_directory.items()):
        directory.mkdir()
        (directory / "table.csv").write_text(f"x,y\n1,{value}\n")
        index = {name: {"file": "table.csv", "targets": ["y"]} for name in names}
        (directory / "index.json").write_text(json.dumps(index))
    monkeypatch.setenv("ELMX_DATA", os.pathsep.join([*map(str, names_by_directory), ""]))
    values = {name: real_table(name)[1]["y"].item() for name in real_tables()}
    assert values == {"shared": 0, "early": 0, "late": 1}
    with pytest.raises(ValueError, match="no table 'other'"):
        real_table("other")
