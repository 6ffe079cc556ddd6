"""What a measurement was made on: the commit, the libraries, the hardware and the memory used."""

import functools
import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

LIBRARIES = (
    "veilcap",
    "torch",
    "torchvision",
    "transformers",
    "numpy",
    "pillow",
    "pycocoevalcap",
    "cryptography",
)
_PACKAGE = Path(__file__).resolve().parents[1]


def describe_machine(device: str, processes: int = 1) -> dict[str, Any]:
    """The fields that say what made a record."""
    import torch

    versions = {"python": platform.python_version()}
    for library in LIBRARIES:
        versions[library] = metadata.version(library)
    on_gpu = device.startswith("cuda")
    hardware = {
        "name": torch.cuda.get_device_name(device) if on_gpu else _processor(),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "processes": processes,
    }
    return {"commit": _commit(), "versions": versions, "device": device, "hardware": hardware}


def peak_megabytes(process: int | str = "self") -> int | None:
    """The most memory that a process has held so far. Only Linux tells, so elsewhere it is None."""
    try:  # `getrusage` would count the parent's memory too
        status = Path(f"/proc/{process}/status").read_text("utf-8")
    except OSError:
        return None
    found = re.search(r"VmHWM:\s*(\d+)", status)
    if found is None:
        return None
    kibibytes = int(found[1])
    return round(kibibytes * 1024 / 1e6)


@functools.cache
def _commit() -> str | None:
    """The checkout's commit, with "-dirty" if the library differs from it. A wheel has none."""
    if _PACKAGE.parent.name != "lib":
        return None
    try:
        head = _git("rev-parse", "HEAD")
        changes = _git("status", "--porcelain", ".")
    except (OSError, subprocess.CalledProcessError):
        return None
    return f"{head}-dirty" if changes else head


def _git(*arguments: str) -> str:
    command = ["git", *arguments]
    finished = subprocess.run(command, cwd=_PACKAGE, capture_output=True, text=True, check=True)
    return finished.stdout.strip()


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    if listing.exists():
        for line in listing.read_text("utf-8").splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
