"""Time one implementation on one job, and label the result with its cell in a table of the docs."""

import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import psutil
from threadpoolctl import threadpool_limits

_SECONDS_PER_JOB = 1.5


class BenchmarkTimer:
    def __init__(self, benchmark, machine, is_rehearsal):
        self._benchmark, self._is_rehearsal = benchmark, is_rehearsal
        self.metrics = {}
        """More columns for this result's row of the table."""
        benchmark.extra_info.update(machine=machine, metrics=self.metrics)

    def __call__(self, call, table, job, implementation="elmx", *, once=False):
        """Return the result of `call`. Its first run is timed separately, unless it runs only `once`.

        An implementation whose name ends in "/one thread" runs with one BLAS thread.
        """
        self._benchmark.group = f"{table}: {job}"
        self._benchmark.extra_info.update(table=table, job=job, implementation=implementation)
        with threadpool_limits(1 if implementation.endswith("/one thread") else None):
            return self._run(call, once)

    def _run(self, call, once):
        rounds = 1
        if not (once or self._is_rehearsal):
            time.sleep(0.3)  # lets the last implementation's BLAS threads stop spinning
            first = self._benchmark.extra_info["first"] = measure_seconds(call)
            rounds = 1 if first > 6 else 2 if first > 3 else min(max(int(_SECONDS_PER_JOB / first), 5), 500)
        return self._benchmark.pedantic(call, rounds=rounds)

    def time_variant(self, variant, table, job, run_elmx, baseline_name, run_baseline):
        """Time `run_elmx` if `variant` is "elmx", and otherwise `run_baseline`."""
        return (
            self(run_elmx, table, job) if variant == "elmx" else self(run_baseline, table, job, baseline_name)
        )

    @property
    def seconds(self):
        return self._benchmark.stats.stats.min


def measure_seconds(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def measure_resident_megabytes(prepare, *arguments):
    """Return the RSS of a new process after `call = prepare(*arguments)`, and its peak during `call()`."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_poll_memory, prepare, *arguments).result()


def _poll_memory(prepare, *arguments):
    call, process, finished = prepare(*arguments), psutil.Process(), threading.Event()
    rss_samples = [process.memory_info().rss]

    def poll():
        while not finished.wait(0.001):
            rss_samples.append(process.memory_info().rss)

    threading.Thread(target=poll, daemon=True).start()
    call()
    finished.set()
    return rss_samples[0] / 1e6, max(rss_samples) / 1e6
