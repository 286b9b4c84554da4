"""Run benchmark suites, each backend in a process of its own, and write the results into the docs."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

DIRECTORY = Path(__file__).parent
RESULTS_DIRECTORY = Path(os.environ.get("ELMX_RESULTS", DIRECTORY / "results"))


class Suite(NamedTuple):
    file: str
    backends: tuple[str, ...] = ("numpy",)
    keyword_expression: str = ""
    """Selects tests of the file, as pytest's -k."""


SUITES = {
    "fit": Suite("test_fit.py", ("numpy", "jax")),
    "features": Suite("test_features.py", ("numpy", "jax")),
    "commands": Suite("test_commands.py"),
    "claims": Suite("test_claims.py", ("numpy", "jax")),
    "regression": Suite("test_accuracy.py", keyword_expression="first_output or all_outputs"),
    "accuracy": Suite("test_accuracy.py", keyword_expression="not (first_output or all_outputs)"),
    "scaling": Suite("test_scaling.py"),
    "surrogates": Suite("test_surrogates.py"),
    "shifted": Suite("test_shifted.py"),
    "large": Suite("test_large.py"),
    "layer-search": Suite("test_layer_search.py", keyword_expression="on_cpu"),
    "gpu-fit": Suite("test_gpu.py", ("cupy", "jax"), "ceilings or fit"),
    "gpu-features": Suite("test_gpu.py", ("cupy", "jax"), "not (ceilings or fit or streamed)"),
    "gpu-models": Suite("test_gpu_models.py", ("cupy", "jax", "numpy")),
    "gpu-layers": Suite("test_layer_search.py", ("cupy", "jax"), "on_gpu"),
    "gpu-stream": Suite("test_gpu.py", ("cupy", "jax"), "streamed"),
}


def run_suite(name, backend, rehearse):
    """Return whether the suite passed. Each job that passes is stored immediately, even if others fail."""
    suite = SUITES[name]
    command = [sys.executable, "-m", "pytest", DIRECTORY / suite.file, "-k", suite.keyword_expression]
    command += ["-q", "--disable-warnings", "--benchmark-quiet"]
    command += ["--rehearse" if rehearse else f"--store={RESULTS_DIRECTORY / f'{name}-{backend}.json'}"]
    print(f"\n{name} on {backend}", flush=True)
    return subprocess.run(command, env=os.environ | {"ELMX_BACKEND": backend}).returncode == 0


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; by default, all")
    parser.add_argument("--backend", choices=["numpy", "jax", "cupy"], help="run on this backend only")
    parser.add_argument("--rehearse", action="store_true", help="check the code on few rows; publish nothing")
    parser.add_argument("--no-publish", action="store_true", help="store the results, and leave the docs")
    parser.add_argument("--publish-only", action="store_true", help="write the stored results into the docs")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite: {', '.join(sorted(unknown))}")

    RESULTS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    passed = [
        run_suite(name, backend, options.rehearse)
        for name in ([] if options.publish_only else options.suites or SUITES)
        for backend in SUITES[name].backends
        if options.backend in (None, backend)
    ]
    if not (options.rehearse or options.no_publish):
        from benchmarks.publish import publish_results  # only publishing needs Matplotlib

        publish_results(RESULTS_DIRECTORY, DIRECTORY.parent)
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
