"""Arrange results as tables: lists of rows, each a dict from heading to text."""

from collections import defaultdict


def format_duration(seconds):
    factor, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{factor * seconds:#.3g}".rstrip(".") + f" {unit}"


def _format_timing(result, shows_first_run):
    return format_duration(result.seconds) + (
        f" (first {format_duration(result.first)})" if shows_first_run and result.first else ""
    )


def group_by_job(results):
    """Return each job's results by implementation, keeping the fastest of several settings."""
    jobs = defaultdict(dict)
    for result in results:
        name = result.implementation.partition("/")[0]
        if name not in jobs[result.job] or result.seconds < jobs[result.job][name].seconds:
            jobs[result.job][name] = result
    return jobs


def _select_elmx_jobs(results):
    """Return the jobs that have an elmx result to compare the baselines with."""
    return {
        job: implementations
        for job, implementations in group_by_job(results).items()
        if "elmx" in implementations
    }


def build_list_table(heading, results, time_heading="Time"):
    return [
        {heading: r.job, **r.metrics, **({time_heading: format_duration(r.seconds)} if time_heading else {})}
        for r in results
    ]


def build_grid_table(heading, results, shows_time=True, shows_first_run=False):
    def format_cell(result):
        return ", ".join(
            [_format_timing(result, shows_first_run)] * shows_time + list(result.metrics.values())
        )

    return [
        {heading: job} | {name: format_cell(result) for name, result in implementations.items()}
        for job, implementations in group_by_job(results).items()
    ]


def build_timing_table(results):
    """Return each implementation's time, and the ratio of elmx to the fastest baseline."""
    return [
        {"Rows × nodes": job}
        | {name: format_duration(result.seconds) for name, result in implementations.items()}
        | _compare_with_fastest(implementations)[1]
        for job, implementations in _select_elmx_jobs(results).items()
    ]


def build_comparison_table(results, shows_first_run=False):
    """Compare elmx with one baseline. A suffix after a slash in a job's name adds a row for another."""
    rows = []
    for job, implementations in _select_elmx_jobs(results).items():
        baseline, comparison = _compare_with_fastest(implementations)
        times = {name: _format_timing(result, shows_first_run) for name, result in implementations.items()}
        against = f"{baseline}: {times[baseline]}" if baseline else ""
        rows.append(
            {"Job": job.partition("/")[0], "elmx": times["elmx"], "Compared with": against} | comparison
        )
    return rows


def _compare_with_fastest(implementations):
    elmx_result = implementations["elmx"]
    baselines = {name: result for name, result in implementations.items() if name != "elmx"}
    baseline = min(baselines, key=lambda name: baselines[name].seconds, default=None)
    if baseline is None:
        return None, elmx_result.metrics
    ratio = baselines[baseline].seconds / elmx_result.seconds
    comparison = f"{ratio:.2f}× faster" if ratio >= 1 else f"{1 / ratio:.2f}× slower"
    cells = {"Result": comparison} | elmx_result.metrics
    baseline_r2 = baselines[baseline].metrics.get("Test R²", "")
    if baseline_r2 not in ("", elmx_result.metrics.get("Test R²")):
        cells["Test R²"] += f" against {baseline_r2}"
    return baseline, cells
