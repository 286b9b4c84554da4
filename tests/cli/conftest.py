import json
from typing import NamedTuple

import pytest

from elmx.cli import main
from elmx.datasets import building_energy


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout, parse_constant=pytest.fail)


@pytest.fixture
def run_cli(capsys, monkeypatch, tmp_path):
    """Run a command line in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run_cli(command_line, *extra_arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([*command_line.split(), *extra_arguments])
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run_cli


@pytest.fixture
def buildings(tmp_path):
    """A table with the targets heating and cooling, also saved as data.csv."""
    X, Y = building_energy(200)
    table = X.join(Y[["heating", "cooling"]]).round(4)
    table.to_csv(tmp_path / "data.csv", index=False)
    return table


@pytest.fixture
def run_fit(run_cli, buildings):
    """Fit a small ELM to data.csv. Later options replace earlier ones."""
    return lambda options="": run_cli(
        f"fit data.csv --target heating,cooling --out model.elmx --model elm --n-hidden 60 {options}"
    )
