"""Finding the course's notebooks, and executing one with papermill."""

import ast
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import nbformat
import papermill
import zmq
from IPython.core.inputtransformer2 import TransformerManager
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from veilcap.errors import UsageError, VeilcapError
from veilcap.studies import leaks, paper1, paper2
from veilcap.studies.bundle import bundled
from veilcap.studies.lab import STUDIES
from veilcap.studies.parameters import literals


def course() -> list[Path]:
    return sorted(bundled("notebooks").glob("[0-9]*.ipynb"))


def find(name: str | Path) -> Path | None:
    """A notebook by its path, or one of the course's by "05", "5", "comparison" or "05_comparison"."""
    if Path(name).suffix == ".ipynb" and Path(name).is_file():
        return Path(name)
    for path in course():
        number, _, title = path.stem.partition("_")
        if str(name) in (number, str(int(number)), title, path.stem, path.name):
            return path
    return None


def declared(path: Path) -> dict[str, Any]:
    """The notebook's parameters with their defaults."""
    return next((literals(cell.source) for cell in _code(path) if "parameters" in cell.metadata.get("tags", ())), {})


def rows(path: Path, profile: str) -> set[str]:
    """The profile's rows that the notebook runs, as "study/row". A choice made in other cells counts as them all."""
    found, known = set(), {"__builtins__": {}, "profile": profile, "paper1": paper1, "paper2": paper2, "leaks": leaks}
    for call in _lab_calls(path):
        study, *choice = *call.args, *(keyword.value for keyword in call.keywords)
        if isinstance(study, ast.Constant) and study.value in STUDIES:
            chosen = None
            with suppress(NameError, IndexError):
                chosen = eval(ast.unparse(choice[0]), known)
            names = STUDIES[str(study.value)].rows(profile) if chosen is None else chosen
            found |= {f"{study.value!s}/{name}" for name in ([names] if isinstance(names, str) else names)}
    return found


def _lab_calls(path: Path) -> Iterator[ast.Call]:
    for cell in _code(path):
        with suppress(SyntaxError):  # which running the notebook reports
            for node in ast.walk(ast.parse(TransformerManager().transform_cell(cell.source))):
                if isinstance(node, ast.Call) and node.args and ast.unparse(node.func) in ("lab.run", "lab.run_one"):
                    yield node


def _code(path: Path) -> list[Any]:
    try:
        return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise UsageError(f"{path}: not a notebook") from error


class _OwnKernel(AsyncKernelManager):
    """Starts the running interpreter, whatever other environment has installed a kernel under the same name."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **settings)
        if self.has_trait("transport_encryption") and zmq.has("curve"):
            self.transport_encryption = "auto"

    async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
        await super().start_kernel(env={"HF_HUB_DISABLE_PROGRESS_BARS": "1", **os.environ}, **options)


def execute(
    path: Path, output: Path, values: Mapping[str, Any], log: IO[str] | None = None, cwd: Path | None = None
) -> None:
    """Run the notebook into `output`, which is saved after each cell. Its standard error is copied to `log`."""
    output.parent.mkdir(parents=True, exist_ok=True)
    try:
        papermill.execute_notebook(
            _verbatim(path),
            _verbatim(output),
            dict(values),
            kernel_name="python3",
            language="python",
            kernel_manager_class=_OwnKernel,
            start_timeout=300,
            progress_bar=False,
            stderr_file=log,
            cwd=cwd,
        )
    except papermill.PapermillExecutionError as error:
        kind = UsageError if error.ename == UsageError.__name__ else VeilcapError
        cause = f"{error.ename}: {error.evalue}".strip().splitlines()[0]
        raise kind(f"{path.name} failed in cell [{error.exec_count}]: {cause} (see {output})") from error
    except DeadKernelError as error:
        raise VeilcapError(f"{path.name}: the kernel died, perhaps for want of memory (see {output})") from error
    for cell in nbformat.read(output, as_version=4).cells:
        if any(each.output_type == "error" for each in cell.get("outputs", ())):  # papermill passes sys.exit(0)
            raise VeilcapError(f"{path.name} stopped early in cell [{cell.execution_count}] (see {output})")


def _verbatim(path: Path) -> str:
    """papermill reads a path as a format string."""
    return str(path.absolute()).replace("{", "{{").replace("}", "}}")
