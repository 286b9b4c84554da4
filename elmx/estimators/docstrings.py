"""Let estimators share the documentation of the parameters that they share."""

import inspect
import re
from collections.abc import Callable

_PARAMETERS_SECTION = re.compile(r"^Parameters\n-+\n(.*?)\n\n(?=\w[\w ]*\n-+$)", re.DOTALL | re.MULTILINE)


def parse_parameter_docs(documented: object) -> dict[str, str]:
    """Return each entry of a numpydoc Parameters section, by the parameter's name."""
    section = _PARAMETERS_SECTION.search(inspect.getdoc(documented) or "")
    entries = re.split(r"\n(?=\w)", section[1]) if section else []
    return {entry.partition(" ")[0]: entry for entry in entries}


def inherit_parameter_docs[Class: type](*sources: type) -> Callable[[Class], Class]:
    """Return a class decorator that copies each undocumented parameter's entry from `sources`."""

    def complete_docstring(cls: Class) -> Class:
        if cls.__doc__:  # `python -OO` removes it
            entries = {
                name: text
                for each in (*sources[::-1], cls)
                for name, text in parse_parameter_docs(each).items()
            }
            section = "\n".join(entries[name] for name in inspect.signature(cls).parameters)
            cls.__doc__ = _PARAMETERS_SECTION.sub(
                lambda _: f"Parameters\n----------\n{section}\n\n", inspect.cleandoc(cls.__doc__)
            )
        return cls

    return complete_docstring
