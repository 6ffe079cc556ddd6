"""Checking the parameters that papermill gave a running notebook.

papermill only warns of a misspelt name, and passes a value of any type through.
"""

import difflib
from collections.abc import Iterable, Mapping
from types import GenericAlias
from typing import Any

from veilcap.support.code_cells import literals
from veilcap.support.errors import UsageError
from veilcap.support.settings import check_value

COMMON = ("profile", "data_dir", "device", "seed", "runs_dir")  # every notebook takes these
_INJECTED = "# Parameters\n"  # how papermill begins the cell that it adds
_ADVICE = {
    bool: "write it with a capital letter",
    float: "YAML reads 1e-4 as text: write 1.0e-4",
    str: "papermill's -r passes a value as text",
    list: 'pass one with -y "name: [a, b]"',
}


def check_parameters(namespace: Mapping[str, Any]) -> None:
    """Hold a notebook's variables to the names and types of its parameters cell."""
    missing = [name for name in COMMON if name not in namespace]
    if missing:
        raise UsageError(
            f"the notebook's parameters cell must run first, and set {', '.join(missing)}"
        )

    history = namespace.get("_ih", ())  # where IPython keeps the source of each cell that has run
    defaults, passed = _defaults_and_passed(history)
    for name in passed:
        if name not in defaults:
            near = difflib.get_close_matches(name, defaults, n=1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            raise UsageError(
                f"the notebook has no parameter {name!r}{hint} (it takes {', '.join(defaults)})"
            )
    for name, default in defaults.items():
        _check_type(name, namespace.get(name, default), default)


def _defaults_and_passed(history: Iterable[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the parameters cell assigned when it last ran, and what papermill assigned after it."""
    defaults: dict[str, Any] = {}
    passed: dict[str, Any] = {}
    for source in history:
        assigned = literals(source)
        if defaults and source.startswith(_INJECTED):
            passed = assigned
        elif assigned.keys() >= set(COMMON):
            defaults = assigned
            passed = {}
    return defaults, passed


def _check_type(name: str, value: Any, default: Any) -> None:
    annotation = _annotation_of(default)
    if name == "rows":
        annotation = str | list[str]  # papermill's -p can pass only text
    try:
        check_value(f"parameter {name}", value, annotation)
    except UsageError as error:
        if type(default) not in _ADVICE:
            raise
        raise UsageError(f"{error} ({_ADVICE[type(default)]})") from None


def _annotation_of(default: Any) -> Any:
    """A parameter must have its default's type, and a list's items that of the first item."""
    if isinstance(default, list) and default:
        return GenericAlias(list, _annotation_of(default[0]))
    if isinstance(default, bool | int | float | str | list):
        return type(default)
    return Any
