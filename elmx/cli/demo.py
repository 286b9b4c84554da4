"""`elmx demo`: ELM and FWKELM beside a network trained by back-propagation, on simulated buildings."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import elmx
from elmx.cli import arguments
from elmx.cli.printing import print_json, print_table, scores_to_json

if TYPE_CHECKING:
    from elmx.analysis.comparison import Comparison

_MODELS = {
    "ELM, classic": "classic",
    "ELM, defaults": "elm",
    "FWKELM, defaults": "fwkelm",
    "BP, 10 nodes": "bp",
}
_ELM_NAME, _BP_NAME = "ELM, defaults", "BP, 10 nodes"


@dataclass(frozen=True)
class DemoConfig:
    row_count: int = 700
    split_count: int = 5
    min_speed_ratio: float = 1.2
    """Fit times with a smaller ratio are reported as about equal."""


DEMO_CONFIG = DemoConfig()


def run_demo(
    backend: arguments.BackendName = None, seed: arguments.Seed = 0, as_json: arguments.Json = False
) -> None:
    """Compare ELMs with back-propagation on simulated data.

    `elmx compare` does the same on a table of your own.
    """
    from elmx.datasets import building_energy

    X, Y = building_energy(DEMO_CONFIG.row_count, seed)
    with elmx.use_backend(elmx.get_backend(backend).name) as active_backend:
        result = elmx.compare(X, Y, _MODELS, runs=DEMO_CONFIG.split_count, seed=seed)
    if as_json:
        summary = {
            "data": "simulated",
            "backend": active_backend.name,
            "device": active_backend.get_device_name(),
        }
        print_json(
            summary
            | {
                "models": {name: _model_to_json(result, name) for name in _MODELS},
                "verdict": _describe_outcome(result),
            }
        )
    else:
        print(
            f"Simulated building energy: {DEMO_CONFIG.row_count} rows, "
            f"{X.shape[1]} inputs, {Y.shape[1]} outputs."
        )
        print(f"elmx runs on {active_backend.name} ({active_backend.get_device_name()}).")
        _print_results(result)


def _get_fit_seconds(result: "Comparison", model: str) -> tuple[float, float]:
    """Return the time of the first fit, and the median time of the others."""
    seconds = result.by_split(result.outputs[0], "seconds").loc[model]
    return seconds.iloc[0], seconds.iloc[1:].median()


def _model_to_json(result: "Comparison", model: str) -> dict[str, Any]:
    first, warm = _get_fit_seconds(result, model)
    scores = scores_to_json(result.table().xs(model, level="model").drop(columns="seconds"))
    return {"scores": scores, "first_seconds": first, "warm_seconds": warm}


def _print_results(result: "Comparison") -> None:
    from elmx.analysis.comparison import format_duration

    r2 = result.table()["r2"].unstack("output")[result.outputs]
    print(f"\n{result.method} R² on those rows:")
    rows = [(name, *map("{:.4f}".format, r2.loc[name])) for name in _MODELS]
    print_table(("Model", *result.outputs), rows, text_column_count=1)
    rows = [
        (name, f"{r2.loc[name].mean():.4f}", *map(format_duration, _get_fit_seconds(result, name)))
        for name in _MODELS
    ]
    print_table(("Model", "Mean R²", "First fit", "Warm fit"), rows, text_column_count=1)
    print("A first fit includes start-up and any compiling. Warm is the median of the others.")
    print(f"BP is {result.descriptions[_BP_NAME]}.\n")
    print(_describe_outcome(result))


def _describe_outcome(result: "Comparison") -> str:
    r2 = result.scores["r2"].groupby(["split", "model"]).mean().unstack("model")
    improvements, scores = (
        r2[_ELM_NAME] - r2[_BP_NAME],
        f"mean R² {r2[_ELM_NAME].mean():.4f} against {r2[_BP_NAME].mean():.4f}",
    )
    if result.is_significant_improvement(improvements):
        accuracy = f"is more accurate than BP ({scores})"
    elif result.is_significant_improvement(-improvements):
        accuracy = f"is less accurate than BP ({scores})"
    else:
        relation = "ahead of" if improvements.mean() > 0 else "behind"
        accuracy = f"is {relation} BP in accuracy, by no more than chance could give ({scores})"
    ratio = _get_fit_seconds(result, _BP_NAME)[1] / _get_fit_seconds(result, _ELM_NAME)[1]
    if max(ratio, 1 / ratio) < DEMO_CONFIG.min_speed_ratio:
        speed = "They take about as long to fit."
    else:
        speed = (
            f"It fits {ratio:,.1f} times as fast."
            if ratio > 1
            else f"It takes {1 / ratio:,.1f} times as long to fit."
        )
    return f"The default ELM {accuracy}. {speed}"
