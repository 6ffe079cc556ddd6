"""Executing a notebook with papermill."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import nbformat
import papermill
import zmq
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from veilcap.support.errors import UsageError, VeilcapError


class _OwnKernel(AsyncKernelManager):
    """Starts the running interpreter, whatever other environment has installed a kernel under the same name."""

    busy = False  # a cell is running

    def __init__(self, **settings: Any) -> None:
        super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **settings)
        if self.has_trait("transport_encryption") and zmq.has("curve"):
            self.transport_encryption = "auto"

    async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
        await super().start_kernel(
            env={"HF_HUB_DISABLE_PROGRESS_BARS": "1", **os.environ}, **options
        )

    async def shutdown_kernel(self, now: bool = False, restart: bool = False) -> None:  # type: ignore[override]
        """After Ctrl-C, a kernel that was asked politely would answer on a closed socket, with a traceback."""
        await super().shutdown_kernel(now or self.busy, restart)


def execute(
    path: Path,
    output: Path,
    values: Mapping[str, Any],
    log: IO[str] | None = None,
    cwd: Path | None = None,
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
            on_cell_execute=lambda **_: setattr(_OwnKernel, "busy", True),
            on_cell_executed=lambda **_: setattr(_OwnKernel, "busy", False),
        )
    except papermill.PapermillExecutionError as error:
        kind = UsageError if error.ename == UsageError.__name__ else VeilcapError
        cause = f"{error.ename}: {error.evalue}".strip().splitlines()[0]
        raise kind(
            f"{path.name} failed in cell [{error.exec_count}]: {cause} (see {output})"
        ) from error
    except DeadKernelError as error:
        raise VeilcapError(
            f"{path.name}: the kernel died, perhaps for want of memory (see {output})"
        ) from error
    for cell in nbformat.read(output, as_version=4).cells:
        if any(
            each.output_type == "error" for each in cell.get("outputs", ())
        ):  # papermill passes sys.exit(0)
            raise VeilcapError(
                f"{path.name} stopped early in cell [{cell.execution_count}] (see {output})"
            )


def _verbatim(path: Path) -> str:
    """papermill reads a path as a format string."""
    return str(path.absolute()).replace("{", "{{").replace("}", "}}")
