"""The options of `elmx fit` that choose a kind of model and set its parameters."""

import ast
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Annotated, Any

import typer

from elmx.estimators import registry

KindName = StrEnum("KindName", list(registry.MODEL_KINDS))  # type: ignore[misc]
DEFAULT_KIND = KindName("auto")

ModelKindOption = Annotated[
    KindName,
    typer.Option(
        help="; ".join(f"{name} {kind.summary}" for name, kind in registry.MODEL_KINDS.items()) + "."
    ),
]
NodeCount = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="The number of nodes (all but auto and kernel).")
]
Activation = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Such as sigmoid, tanh, relu or radbas (elm, classic, cv, ensemble)."),
]
Alpha = Annotated[
    float | None, typer.Option(min=0, metavar="X", help="The ridge penalty (all but auto and classic).")
]
Effort = Annotated[
    float | None,
    typer.Option(metavar="X", help="Above 1 is slower and more accurate, below 1 faster (auto)."),
]
Weighting = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="How inputs are weighed: bootstrap, learned, or 1,2,0.5 (fwkelm)."),
]
TargetTransform = Annotated[
    str | None, typer.Option(metavar="NAME", help="For a skewed target: log, a power such as 0.5, or none.")
]
Loss = Annotated[
    str | None, typer.Option(metavar="NAME", help="squared, or huber for targets with outliers.")
]
Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="Any other parameter of the model, such as solver=pinv. May be repeated.",
    ),
]

_KEYWORD_VALUES = {"none": None, "true": True, "false": False}


def parse_model_parameters(
    kind: str, named_options: Mapping[str, Any], assignments: Iterable[str] | None
) -> dict[str, Any]:
    """Return the parameters set by named options or `--set`. Raise if `kind` does not accept one."""
    provided = {
        name: (f"--{name.replace('_', '-')}", value)
        for name, value in named_options.items()
        if value is not None
    }
    for assignment in assignments or ():
        name, separator, value = assignment.partition("=")
        if not separator:
            raise typer.BadParameter(f"{assignment!r} is not NAME=VALUE.", param_hint="--set")
        provided[name.strip().replace("-", "_")] = (f"--set {name}", value)
    for name, (option, _) in provided.items():
        if name not in _get_parameter_names(kind):
            supporting_kinds = " or ".join(
                other for other in registry.MODEL_KINDS if name in _get_parameter_names(other)
            )
            parameter_names = ", ".join(sorted(_get_parameter_names(kind)))
            problem = (
                f"it applies to --model {supporting_kinds}, not {kind}."
                if supporting_kinds
                else f"{kind} takes {parameter_names}."
            )
            raise typer.BadParameter(problem, param_hint=option)
    return {
        name: _parse_value(value) if isinstance(value, str) else value
        for name, (_, value) in provided.items()
    }


def _get_parameter_names(kind: str) -> set[str]:
    names_by_task = (
        registry.get_setting_names(registry.create_estimator(kind, is_classification))
        for is_classification in (False, True)
    )
    return set().union(*names_by_task) - {"estimator"}


def _parse_value(text: str) -> Any:
    """Parse a Python literal, in which strings need no quotes and lists no brackets."""
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError):
        words = [word.strip() for word in text.split(",")]
        return (
            list(map(_parse_value, words))
            if len(words) > 1
            else _KEYWORD_VALUES.get(words[0].lower(), words[0])
        )
