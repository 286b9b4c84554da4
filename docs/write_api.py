"""Write api.md from the numpydoc docstrings: `python docs/write_api.py`."""

import inspect
import re
from collections import defaultdict
from pathlib import Path

from numpydoc.docscrape import NumpyDocString

import elmx
from elmx import datasets, export, report

PAGE = Path(__file__).with_name("api.md")
FAMILIES = ("ELM", "FWKELM", "AutoELM", "KernelELM", "Baseline")
ESTIMATORS = [
    *(family + task for family in FAMILIES for task in ("Regressor", "Classifier")),
    *("ELMRegressorCV", "ELMEnsembleRegressor"),
]
FUNCTIONS = {
    elmx: [
        *("load", "compare", "repeated_scores", "score_table", "score_layers", "importances"),
        *("response_curves", "get_backend", "use_backend", "register_backend"),
    ],
    export: ["export"],
    report: ["write_report", "write_comparison"],
    datasets: ["building_energy", "river_sediment", "real_tables", "real_table"],
}
SECTION_PREFIXES = {"Parameters": "", "Attributes": "", "Returns": "Returns ", "Raises": "Raises "}


def format_signature(name, target):
    """Return the name with its parameters and defaults, without the annotations."""
    parameters = inspect.signature(target).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return name + str(inspect.Signature(bare)).replace("'", '"')


def format_item(item):
    """Return an item, with its type only if that gives a shape or the choices, or it has no description."""
    kind = re.sub(r", (optional|default=.*)$", "", item.type)
    if not item.name:
        heading = kind
    elif re.search(r"shape|\{", kind) or not item.desc:
        heading = f"`{item.name}` [{re.sub(r'(array-like|ndarray|arrays?) of shape ', '', kind)}]"
    else:
        heading = f"`{item.name}`"
    return f"{heading}: {' '.join(item.desc)}" if item.desc else heading


def format_summary(target):
    docstring = NumpyDocString(inspect.getdoc(target))
    return " ".join(filter(None, docstring["Summary"] + docstring["Extended Summary"]))


def format_items(target, known_items):
    """Return the items as Markdown, omitting parameters in the set `known_items`, which is updated."""
    docstring = NumpyDocString(inspect.getdoc(target))
    lines = []
    for section, prefix in SECTION_PREFIXES.items():
        if section == "Attributes" and target is not elmx.TableModel:
            continue  # the estimators' attributes have their own table
        for item in docstring[section]:
            line = f"- {prefix}{format_item(item)}"
            if "self" in (item.name, item.type) or (section == "Parameters" and line in known_items):
                continue
            known_items.add(line)
            lines.append(line)
    return "\n".join(lines)


def format_entry(name, target, known_items, remark=""):
    parts = [
        f"### {name}",
        "" if isinstance(target, property) else f"`{format_signature(name.rpartition('.')[2], target)}`",
        f"{format_summary(target)} {remark}".strip(),
        format_items(target, known_items),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def format_owners(names):
    """Return the names as text, in which "ELM" stands for both `ELMRegressor` and `ELMClassifier`."""
    for task in ("", "Regressor", "Classifier"):
        if names == [name for name in ESTIMATORS if task in name]:
            return f"all {task.lower() or 'estimator'}s"
    for family in FAMILIES:
        if {f"{family}Regressor", f"{family}Classifier"} <= set(names):
            names = [
                family if name == f"{family}Regressor" else name
                for name in names
                if name != f"{family}Classifier"
            ]
    return ", ".join(names)


def iterate_members(cls):
    for name, member in inspect.getmembers(cls):
        function = member.fget if isinstance(member, property) else member
        is_own = (getattr(function, "__module__", None) or "").startswith("elmx")
        if is_own and member.__doc__ and not name.startswith("_"):
            yield name, member


def iterate_shared_members():
    """Yield each method or property once, with the estimators that have it."""
    owners, members = defaultdict(list), {}
    for estimator in ESTIMATORS:
        for name, member in iterate_members(getattr(elmx, estimator)):
            key = name, inspect.getdoc(member)
            owners[key].append(estimator)
            members.setdefault(key, member)
    for key in sorted(members):
        yield key[0], members[key], format_owners(owners[key])


def format_page():
    shared = list(iterate_shared_members())
    estimator_items, method_items, table_items, function_items = set(), set(), set(), set()
    parts = [
        "# API reference\n",
        "Generated from the docstrings, which also have examples. Within a section, a shared parameter is\n"
        "described once, at its first use. A family name such as ELM means its regressor and classifier.\n"
        "See also the [plots](reports.md#plots) and the [readers](files.md#files).\n",
        "## Estimators\n",
        *(format_entry(name, getattr(elmx, name), estimator_items) for name in ESTIMATORS),
        "## Methods\n",
        *(
            format_entry(name, member, method_items, f"On {owners}.")
            for name, member, owners in shared
            if not name.endswith("_")
        ),
        "## Fitted attributes\n",
        "| Attribute | Meaning | On |\n|---|---|---|",
        *(
            f"| `{name}` | {format_summary(member)} | {owners} |"
            for name, member, owners in shared
            if name.endswith("_")
        ),
        "\n## Tables\n",
        format_entry("TableModel", elmx.TableModel, table_items),
        *(
            format_entry(f"TableModel.{name}", member, table_items)
            for name, member in iterate_members(elmx.TableModel)
        ),
        "## Functions\n",
        *(
            format_entry(f"{module.__name__}.{name}", getattr(module, name), function_items)
            for module, names in FUNCTIONS.items()
            for name in names
        ),
        "## Errors\n",
        *(
            f"- `elmx.{name}`: {format_summary(getattr(elmx, name))}"
            for name in elmx.__all__
            if name.endswith("Error")
        ),
    ]
    return "\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(format_page(), encoding="utf-8")
