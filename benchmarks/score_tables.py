"""Arrange accuracy on the public tables. Development tables are listed apart from holdout tables."""

from collections import defaultdict
from statistics import mean

from benchmarks.layouts import format_duration, group_by_job

_TABLE_GROUPS = {"Development": False, "Holdout": True}
_PEERS = ("LightGBM", "CatBoost")


def aggregate_by_model(results, metric):
    """Return each model's mean score over the tables, and its time to fit each of them once."""
    runs = defaultdict(list)
    for implementations in group_by_job(results).values():
        for name, result in implementations.items():
            runs[name].append(result)
    return {
        name: (mean(r.metrics[metric] for r in each), sum(r.seconds / r.metrics["fits"] for r in each))
        for name, each in runs.items()
    }


def _compare_with_peers(tables, model, metric):
    """Return on how many tables a model beats each peer, and its largest deficit to the better one."""
    leads = {
        peer: {
            name: runs[model].metrics[metric] - runs[peer].metrics[metric] for name, runs in tables.items()
        }
        for peer in _PEERS
    }
    worst_lead, worst_table = min((lead, name) for each in leads.values() for name, lead in each.items())
    wins = {f"Beats {peer} on": str(sum(lead > 0 for lead in each.values())) for peer, each in leads.items()}
    return wins | {"Worst margin": f"{worst_lead:+.3f}, `{worst_table}`"}


def build_score_table(metric_names, results):
    """Return each model's mean scores and total time. The first metric, higher when better, decides wins."""
    rows = defaultdict(dict)
    groups = {
        group: [result for result in results if result.metrics["is_holdout"] == is_holdout]
        for group, is_holdout in _TABLE_GROUPS.items()
    }
    for group, selected in (groups | {"All": results}).items():
        scores = [aggregate_by_model(selected, metric) for metric in metric_names]
        heading = f"{group} ({len(group_by_job(selected))})"
        for model in scores[0]:
            rows[model][heading] = " / ".join(f"{each[model][0]:.3f}" for each in scores)
    for model, (_, seconds) in aggregate_by_model(results, metric_names[0]).items():
        rows[model]["Total time"] = format_duration(seconds)
        if model not in _PEERS:
            rows[model] |= _compare_with_peers(group_by_job(results), model, metric_names[0])
    return [{"Model": model} | cells for model, cells in rows.items()]


def list_fits(results):
    """Return a record of each model on each table, with the time of one fit."""
    return [
        {"table": r.job, "model": r.implementation, "seconds": r.seconds / r.metrics.get("fits", 1)}
        | r.metrics
        for r in results
    ]


def list_splits(results):
    """Return a record of each model on each shifted split."""
    return [
        {"table": result.job, "model": result.implementation} | split
        for result in results
        for split in result.metrics["splits"]
    ]


def build_interval_table(results):
    rows = []
    for group, is_holdout in _TABLE_GROUPS.items():
        for model in dict.fromkeys(result.implementation for result in results):
            metrics = [
                r.metrics
                for r in results
                if r.implementation == model and r.metrics["is_holdout"] == is_holdout
            ]
            coverages, worst_coverages, gains = (
                [f[key] for f in metrics] for key in ("coverage", "min_quintile_coverage", "gain")
            )
            row = {"Tables": f"{group} ({len(metrics)})", "Model": model}
            row["Coverage"] = f"{100 * min(coverages):.1f} to {100 * max(coverages):.1f} %"
            row["Worst quintile"] = f"{100 * min(worst_coverages):.1f} %"
            rows.append(row | {"Interval score gain": f"{100 * mean(gains):.0f} %"})
    return rows


def _group_splits_by_model(results):
    splits = defaultdict(list)
    for result in results:
        splits[result.implementation] += result.metrics["splits"]
    return splits


def build_shift_table(results):
    """Return each model's mean skill score, with the minimum in parentheses."""

    def summarize_skill(heading, splits):
        skills = [split["skill"] for split in splits]
        return {f"{heading} ({len(skills)})": f"{mean(skills):.3f} ({min(skills):.2f})"} if skills else {}

    rows = []
    for model, splits in _group_splits_by_model(results).items():
        row = {"Model": model} | summarize_skill("Core splits", [split for split in splits if split["core"]])
        for group, is_holdout in _TABLE_GROUPS.items():
            row |= summarize_skill(group, [split for split in splits if split["is_holdout"] == is_holdout])
        coverages = [split["coverage"] for split in splits if "coverage" in split]
        rows.append(
            row | {"Coverage of 90 % intervals": f"{100 * mean(coverages):.0f} %" if coverages else ""}
        )
    return rows


def build_class_shift_table(results):
    return [
        {"Model": model, "Splits": str(len(splits))}
        | {key.capitalize(): f"{mean(split[key] for split in splits):.3f}" for key in ("skill", "accuracy")}
        for model, splits in _group_splits_by_model(results).items()
    ]


def build_scaling_table(results):
    """Return a row for each model, from its fits to all the training rows of each table."""
    row_counts = {
        job: max(r.metrics["rows"] for r in results if r.job == job) for job in group_by_job(results)
    }
    rows = defaultdict(dict)
    for result in results:
        if (row_count := result.metrics["rows"]) == row_counts[result.job]:
            title = f"`{result.job}`, {row_count:,} rows" + (
                " (holdout)" if result.metrics["is_holdout"] else ""
            )
            rows[result.implementation][title] = (
                f"{result.metrics['R²']:.3f} in {format_duration(result.seconds)}"
            )
    return [{"Model": model} | cells for model, cells in rows.items()]
