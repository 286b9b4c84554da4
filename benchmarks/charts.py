"""The charts in the docs. Each is given all the results, by the name of their table."""

from collections import defaultdict

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from benchmarks.layouts import format_duration, group_by_job
from benchmarks.score_tables import aggregate_by_model

_ELMX_COLOR, _BASELINE_COLOR = "#0b6fbd", "#a3a9b0"
_BASELINES = ("LightGBM", "CatBoost")
_SCALING_STYLES = {
    "automatic": "C0o-",
    "ELM": "C9o-",
    "FWKELM": "C2o-",
    "LightGBM": "C7s--",
    "large LightGBM": "C3s--",
    "CatBoost": "C1s--",
}


def plot_fit_times(tables):
    jobs = list(group_by_job(tables["fit"]).items())
    figure = Figure(figsize=(12, 2.4), layout="constrained")
    figure.suptitle(f"Time to fit the same ELM, by rows × nodes ({tables['fit'][0].machine[0]})")
    for axes, (job, implementations) in zip(figure.subplots(1, len(jobs), sharey=True), jobs, strict=True):
        seconds = [result.seconds for result in implementations.values()]
        bars = axes.barh(
            list(implementations),
            seconds,
            color=[_ELMX_COLOR if n == "elmx" else _BASELINE_COLOR for n in implementations],
        )
        axes.bar_label(bars, map(format_duration, seconds), padding=2, fontsize=9)
        axes.set(xlim=(0, 1.65 * max(seconds)), xticks=[], ylim=(len(seconds) - 0.5, -0.5))
        axes.set_title(job, fontsize=10, loc="left")
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.tick_params(left=False)
    return figure


def plot_bp_times(tables):
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="Training rows", ylabel="Seconds to fit", xscale="log", yscale="log")
    axes.spines[["top", "right"]].set_visible(False)
    for model, runs in group_by_job(tables["bp"]).items():
        row_counts = [int(name.split()[0].replace(",", "")) for name in runs]
        axes.plot(
            row_counts, [run.seconds for run in runs.values()], "o--" if "BP," in model else "o-", label=model
        )
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def plot_default_scores(tables):
    panels = {"regression": ("R²", "Mean test R²"), "classification": ("log loss", "Mean test log loss")}
    panels = {task: labels for task, labels in panels.items() if task in tables}
    figure = Figure(figsize=(4.6 * len(panels), 3.3), layout="constrained")
    figure.suptitle(f"Every model at its defaults, on random splits ({tables['regression'][0].machine[0]})")
    for index, (task, (metric, label)) in enumerate(panels.items()):
        axes = figure.add_subplot(1, len(panels), index + 1, xscale="log", ylabel=label)
        for model, (score, seconds) in aggregate_by_model(tables[task], metric).items():
            axes.scatter(seconds, score, color=_BASELINE_COLOR if model in _BASELINES else _ELMX_COLOR)
            label_offset = -13 if model in _BASELINES else 6
            axes.annotate(model, (seconds, score), (0, label_offset), textcoords="offset points", ha="center")
        axes.set_xlabel(f"Seconds to fit all {len(group_by_job(tables[task]))} {task} tables")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_inverted(metric == "log loss")  # so that up is better in both
        axes.margins(0.15)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def plot_scaling(tables):
    """Plot test error against rows above, and against effort on all the rows below."""
    results = tables["scaling"]
    names = list(dict.fromkeys(result.job for result in results))
    figure = Figure(figsize=(3.8 * len(names), 6.4), layout="constrained")
    figure.suptitle("Test error, 1 − R², against training rows and against effort")
    grid = figure.subplots(2, len(names), squeeze=False)
    for name, by_rows, by_effort in zip(names, *grid, strict=True):
        errors = defaultdict(dict)
        for result in (result for result in results if result.job == name):
            errors[result.implementation][result.metrics["rows"]] = 1 - result.metrics["R²"]
        final = {model: values[max(values)] for model, values in errors.items()}
        for model, style in _SCALING_STYLES.items():
            by_rows.plot(errors[model].keys(), errors[model].values(), style, label=model, markersize=4)
            if model not in ("ELM", "FWKELM", "automatic"):
                by_effort.axhline(final[model], color=style[:2], linestyle="--")
        by_effort.plot([0.25, 1, 4], [final[key] for key in ("effort=0.25", "automatic", "effort=4")], "C0o-")
        by_rows.set(title=name, xscale="log", xlabel="Training rows")
        by_effort.set(xscale="log", xlabel="effort")
        by_effort.set_xticks([0.25, 1, 4], ["0.25", "1", "4"])
        by_effort.xaxis.set_minor_locator(NullLocator())
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    return figure


def save_figure(figure, path):
    path.parent.mkdir(exist_ok=True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "elmx"}):
        figure.savefig(path, metadata={"Date": None})


CHARTS = {
    "fit": plot_fit_times,
    "bp": plot_bp_times,
    "regression": plot_default_scores,
    "scaling": plot_scaling,
}
