"""Whole commands, from starting Python to its exit. Rows are simulated."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.jobs import format_job_title
from benchmarks.layouts import format_duration
from elmx.datasets import building_energy
from tests.support.reference import simulate

pytestmark = pytest.mark.on("numpy")

PANDAS_AND_HPELM = """
import sys, hpelm, numpy as np, pandas as pd
table = pd.read_csv(sys.argv[1], engine=sys.argv[2]).to_numpy()
table = table[np.random.default_rng(0).permutation(len(table))]
table = (table - table.mean(axis=0)) / table.std(axis=0)
def fit(rows):
    model = hpelm.ELM(8, 4, norm=1e-3)
    model.add_neurons(60, "sigm")
    model.train(rows[:, :8], rows[:, 8:], "r")
    return model
held_out, training = np.split(table, [len(table) // 5])
errors = fit(training).predict(held_out[:, :8]) - held_out[:, 8:]
print((errors**2).mean(axis=0), np.abs(errors).mean(axis=0))
fit(table).save(sys.argv[3])
"""


@pytest.fixture(scope="module")
def csv_path(tmp_path_factory, limit_row_count):
    path = tmp_path_factory.mktemp("csv") / "rows.csv"
    X, Y = map(pd.DataFrame, simulate(limit_row_count(1_000_000), 8, 4))
    X.add_prefix("x").join(Y.add_prefix("y")).round(6).to_csv(path, index=False)
    return path


@pytest.mark.parametrize("implementation", ["elmx", "pandas and hpelm/c", "pandas and hpelm/pyarrow"])
def test_command_line(timer, csv_path, implementation):
    model_path = csv_path.with_name("model.elmx")
    command = ["-m", "elmx", "fit", csv_path, "--target", "9,10,11,12", "--out", model_path]
    command += ["--model", "elm", "--n-hidden", "60", "--alpha", "0.001"]
    if implementation != "elmx":
        command = ["-c", PANDAS_AND_HPELM, csv_path, implementation.partition("/")[2], model_path]
    run_command = partial(subprocess.run, [sys.executable, *command], check=True, capture_output=True)
    timer(run_command, "command-line", "`elmx fit`, a CSV of 1,000,000 rows, L = 60", implementation)


@pytest.mark.parametrize("implementation", ["elmx", "starting Python"])
def test_help(timer, implementation):
    command = ["-m", "elmx", "--help"] if implementation == "elmx" else ["-c", ""]
    run_command = partial(subprocess.run, [sys.executable, *command], check=True, capture_output=True)
    timer(run_command, "command-line", "`elmx --help`", implementation)


FIRST_CALL = """
import time
from {module} import {model}
from elmx.datasets import building_energy
X, Y = building_energy({row_count})
started = time.perf_counter()
{model}({settings}).fit(X, Y["heating"])
print(time.perf_counter() - started)
"""


@pytest.mark.parametrize("row_count", [700, 100_000])
@pytest.mark.parametrize("model", ["elmx.ELMRegressor", "elmx.AutoELMRegressor", "lightgbm.LGBMRegressor"])
def test_first_call(timer, limit_row_count, model, row_count):
    module, name = model.split(".")
    settings = "verbose=-1" if module == "lightgbm" else ""
    script = FIRST_CALL.format(
        module=module, model=name, row_count=limit_row_count(row_count), settings=settings
    )
    timings = []

    def run_command():
        output = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout
        timings.append(float(output))

    timer(run_command, "first-calls", f"`{name}()`", f"{row_count:,} rows")
    timer.metrics["Fit"] = f"of which the fit {format_duration(min(timings))}"


FIRST_FIT = """
import time
from benchmarks.jobs import Job
job = Job({row_count}, {node_count})
model, started = job.create_model(), time.perf_counter()
model.fit(job.X, job.Y)
print(time.perf_counter() - started)
"""


@pytest.mark.parametrize("cache", ["kernels cached", "empty cache"])
@pytest.mark.parametrize(
    ("row_count", "node_count"), [(100_000, 60), (100_000, 500), (100_000, 2000), (1_000_000, 500)]
)
def test_first_fit(timer, tmp_path, limit_row_count, row_count, node_count, cache):
    timings = []

    def run_command():
        cache_environment = (
            {"NUMBA_CACHE_DIR": str(tmp_path / str(len(timings)))} if cache == "empty cache" else {}
        )
        command = [
            sys.executable,
            "-c",
            FIRST_FIT.format(row_count=limit_row_count(row_count), node_count=node_count),
        ]
        timings.append(
            float(
                subprocess.check_output(
                    command, env=os.environ | cache_environment, cwd=Path(__file__).parents[1]
                )
            )
        )

    timer(run_command, "first-fits", format_job_title(row_count, node_count), cache)
    timer.metrics["Fit"] = format_duration(min(timings))


@pytest.mark.parametrize("row_count", [700, 100_000])
@pytest.mark.parametrize("options", ["", " --model elm"])
def test_first_command(timer, tmp_path, limit_row_count, options, row_count):
    X, Y = building_energy(limit_row_count(row_count))
    X.join(Y["heating"]).round(4).to_csv(tmp_path / "rows.csv", index=False)
    command = f"-m elmx fit rows.csv --target heating --out model.elmx{options}".split()
    run_command = partial(
        subprocess.run, [sys.executable, *command], check=True, capture_output=True, cwd=tmp_path
    )
    timer(run_command, "first-calls", f"`elmx fit{options}`", f"{row_count:,} rows")
