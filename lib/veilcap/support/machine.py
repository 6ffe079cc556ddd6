"""What a measurement was made on: the commit, the libraries and the hardware, and the memory that it took."""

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


def described(device: str, processes: int = 1) -> dict[str, Any]:
    """The fields that say what made a record."""
    import torch

    on_gpu = device.startswith("cuda")
    return {
        "commit": _commit(),
        "versions": {
            "python": platform.python_version(),
            **{name: metadata.version(name) for name in LIBRARIES},
        },
        "device": device,
        "hardware": {
            "name": torch.cuda.get_device_name(device) if on_gpu else _processor(),
            "cores": os.cpu_count(),
            "threads": torch.get_num_threads(),
            "processes": processes,
        },
    }


def peak_megabytes(process: int | str = "self") -> int | None:
    """The most memory that a process has held so far, on Linux. `getrusage` would count its parent's too."""
    try:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text("utf-8"))
    except OSError:
        return None
    return round(int(found[1]) * 1024 / 1e6) if found else None


@functools.cache
def _commit() -> str | None:
    """The checkout's commit, with "-dirty" if the library differs from it. An installed wheel has none."""
    package = Path(__file__).resolve().parents[1]
    if package.parent.name != "lib":
        return None
    try:
        head, changes = (
            subprocess.run(
                ["git", *command], cwd=package, capture_output=True, text=True, check=True
            ).stdout.strip()
            for command in (["rev-parse", "HEAD"], ["status", "--porcelain", "."])
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return head + ("-dirty" if changes else "")


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text("utf-8").splitlines() if listing.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()
