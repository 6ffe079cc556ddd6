"""The course's notebooks, read as the one place where parameters, rows and figures are defined.

A cell tagged `rows` defines rows, and one tagged `figures` draws from records. Neither trains anything, so the commands
can execute just those cells, without a kernel.
"""

import ast
import difflib
import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from veilcap.support.errors import UsageError, VeilcapError

_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = (
    _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parents[1]
)  # of a wheel, or a checkout
TITLES = """tour encryption data training ablations comparison victims attacks cloaking privacy_audit your_own figures
sharing ordinary_photos"""
COMMON = ("profile", "data_dir", "device", "seed", "runs_dir")
_INJECTED = "# Parameters\n"  # how papermill begins the cell that it adds
_EXPECTED = {
    bool: "True or False, with a capital letter",
    int: "a whole number",
    float: "a number (YAML reads 1e-4 as text: write 1.0e-4)",
    str: "text (papermill's -r passes a value as text)",
    list: 'a list (pass one with -y "name: [a, b]")',
}


def notebooks() -> list[Path]:
    """By a list, so that a reader's copy beside them changes no row or figure of ours."""
    return [
        ROOT / "notebooks" / f"{number:02}_{title}.ipynb"
        for number, title in enumerate(TITLES.split())
    ]


def find(name: str | Path) -> Path | None:
    """A notebook by its path, or one of the course's by "05", "5", "comparison" or "05_comparison"."""
    if Path(name).suffix == ".ipynb" and Path(name).is_file():
        return Path(name)
    for path in notebooks():
        number, _, title = path.stem.partition("_")
        if str(name) in (number, number.removeprefix("0"), title, path.stem, path.name):
            return path
    return None


def cells(path: Path, tags: Collection[str] = ()) -> list[str]:
    """The source of each code cell, or of those with one of the tags."""
    try:
        code = [
            cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"
        ]
        return [
            "".join(c["source"])
            for c in code
            if not tags or set(tags) & {*c["metadata"].get("tags", ())}
        ]
    except (ValueError, KeyError, TypeError):
        raise UsageError(f"{path}: not a notebook") from None


def declared(path: Path) -> dict[str, Any]:
    """The notebook's parameters with their defaults."""
    return next(map(literals, cells(path, ["parameters"])), {})


def literals(source: str) -> dict[str, Any]:
    """What a cell assigns to plain names. A value that is not a literal is `...`."""
    try:
        statements = ast.parse(source).body
    except SyntaxError:
        return {}
    found = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                ast.Name(name), _, ast.expr() as value
            ):
                try:
                    found[name] = ast.literal_eval(value)
                except (ValueError, TypeError):
                    found[name] = ...
    return found


def replay(path: Path, tags: Collection[str], **given: Any) -> Iterator[dict[str, Any]]:
    """Execute the tagged cells, and yield the variables after each.

    They start with the notebook's parameters, with `given`, and with those imports of its second cell that they use.
    """
    namespace, source = {"__name__": path.stem, **declared(path), **given}, ""
    try:
        trees = [(source := each, ast.parse(each)) for each in cells(path, tags)]
        used = {
            node.id for _, tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)
        }
        for line in ast.parse(source := cells(path)[1]).body if trees else ():
            names = line.names if isinstance(line, ast.Import | ast.ImportFrom) else []
            if used & {alias.asname or alias.name.partition(".")[0] for alias in names}:
                exec(ast.unparse(line), namespace)
        for source, tree in trees:  # noqa: B007 (for the message)
            exec(compile(tree, path.name, "exec"), namespace)
            yield namespace
    except Exception as error:  # a reader may have written anything there
        start = source.partition("\n")[0]
        raise VeilcapError(
            f"{path}, in the cell that begins {start!r}: {type(error).__name__}: {error}"
        ) from error


def check_parameters(namespace: Mapping[str, Any]) -> None:
    """Hold a running notebook's variables to its parameters cell, which is read from IPython's input history.

    papermill only warns of a misspelt name, and passes any type through.
    """
    defaults: dict[str, Any] = {}
    passed: dict[str, Any] = {}
    for source in namespace.get("_ih", ()):
        assigned = literals(source)
        if defaults and source.startswith(_INJECTED):
            passed = assigned
        elif assigned.keys() >= set(COMMON):
            defaults, passed = assigned, {}
    if missing := [name for name in COMMON if name not in namespace]:
        raise UsageError(
            f"the notebook's parameters cell must run first, and set {', '.join(missing)}"
        )
    for name in passed:
        if name not in defaults:
            near = difflib.get_close_matches(name, defaults, n=1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            raise UsageError(
                f"the notebook has no parameter {name!r}{hint} (it takes {', '.join(defaults)})"
            )
    for name, default in defaults.items():
        value = namespace.get(name, default)
        if name == "rows" and isinstance(
            value, str | list
        ):  # -p can pass only text, and YAML reads best as a list
            default = [""] if isinstance(value, list) else ""
        _check_type(f"parameter {name}", value, default)


def _check_type(what: str, value: Any, default: Any) -> None:
    kind = type(default)
    if kind not in _EXPECTED:
        return
    if type(value) is not kind and (kind, type(value)) != (float, int):
        raise UsageError(f"{what} must be {_EXPECTED[kind]}, not {value!r}")
    if kind is list and default:
        for item in value:
            _check_type(f"each item of {what}", item, default[0])
