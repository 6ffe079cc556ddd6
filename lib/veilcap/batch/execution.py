"""Executing notebooks with papermill."""

import hashlib
import json
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import nbformat
import papermill
import zmq
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from tqdm import tqdm

from veilcap.support.code_cells import declared
from veilcap.support.errors import UsageError, VeilcapError
from veilcap.support.files import read_json, write_json
from veilcap.support.progress import log


def execute_all(outputs: Mapping[Path, Path], values: Mapping[str, Any], folder: Path) -> None:
    """Execute each notebook into its output, with those of the values that it declares.

    Until all are done, a journal in `folder` lists the finished ones, which the same call skips.
    """
    call = json.dumps([values, [str(path) for path in outputs]])
    journal = folder / f".unfinished-{_digest(call.encode())}.json"
    finished = read_json(journal) if journal.exists() else {}

    for number, (path, output) in enumerate(outputs.items(), 1):
        label = f"[{number}/{len(outputs)}] {path.name}"
        parameters = declared(path)
        version = _digest(path.read_bytes())
        if finished.get(path.name) == version and output.exists():
            log.info("%s: finished before the run stopped", label)
            continue

        log.info("%s", label)
        own_values = {name: value for name, value in values.items() if name in parameters}
        started = time.monotonic()
        try:
            execute(path, output, own_values, sys.stderr)
        except KeyboardInterrupt:
            log.error("%s: interrupted; the same command goes on from here", label)
            raise
        log.info("%s: done in %s", label, tqdm.format_interval(time.monotonic() - started))
        finished[path.name] = version
        write_json(journal, finished)
    journal.unlink(missing_ok=True)


def execute(
    path: Path,
    output: Path,
    values: Mapping[str, Any],
    stderr: IO[str] | None = None,
    cwd: Path | None = None,
) -> None:
    """Run the notebook into `output`, which is saved after each cell. `stderr` gets its log."""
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
            stderr_file=stderr,
            cwd=cwd,
            on_cell_execute=_OwnKernel.cell_started,
            on_cell_executed=_OwnKernel.cell_ended,
        )
    except papermill.PapermillExecutionError as error:
        cause = f"{error.ename}: {error.evalue}".strip().splitlines()[0]
        message = f"{path.name} failed in cell [{error.exec_count}]: {cause} (see {output})"
        if error.ename == UsageError.__name__:
            raise UsageError(message) from error
        raise VeilcapError(message) from error
    except DeadKernelError as error:
        raise VeilcapError(
            f"{path.name}: the kernel died, perhaps for want of memory (see {output})"
        ) from error

    # papermill takes sys.exit(0) for success, though the cells after it never ran.
    for cell in nbformat.read(output, as_version=4).cells:
        if any(shown.output_type == "error" for shown in cell.get("outputs", ())):
            raise VeilcapError(
                f"{path.name} stopped early in cell [{cell.execution_count}] (see {output})"
            )


class _OwnKernel(AsyncKernelManager):
    """Starts the running interpreter, even if another environment has a kernel of the same name."""

    busy = False  # whether a cell is running

    def __init__(self, **settings: Any) -> None:
        super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **settings)
        if self.has_trait("transport_encryption") and zmq.has("curve"):
            self.transport_encryption = "auto"

    @classmethod
    def cell_started(cls, **_: Any) -> None:
        cls.busy = True

    @classmethod
    def cell_ended(cls, **_: Any) -> None:
        cls.busy = False

    async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
        environment = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", **os.environ}
        await super().start_kernel(env=environment, **options)

    async def shutdown_kernel(  # type: ignore[override]
        self, now: bool = False, restart: bool = False
    ) -> None:
        # After Ctrl-C, a busy kernel that was asked politely would answer on a closed socket, with
        # a traceback.
        await super().shutdown_kernel(now or self.busy, restart)


def _verbatim(path: Path) -> str:
    """papermill reads a path as a format string, so its braces are doubled."""
    return str(path.absolute()).replace("{", "{{").replace("}", "}}")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
