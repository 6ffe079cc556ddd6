"""Records: one JSON file for each finished row, written whole or not at all, and never edited."""

import functools
import json
import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

from veilcap.errors import VeilcapError, check_format
from veilcap.files import write_bytes
from veilcap.studies.bundle import bundled

Record = dict[str, Any]
FORMAT = 1
LIBRARIES = ("veilcap", "torch", "torchvision", "transformers", "numpy", "pillow", "pycocoevalcap", "cryptography")


def published_dir() -> Path:
    """The project's own records, as <profile>/<study>/<row>.json."""
    return bundled("figures/records")


def split_seed(name: str) -> tuple[str, int]:
    """A row's name without its seed, and that number: "blocked-seed1" is ("blocked", 1), and "blocked" has 0."""
    found = re.search(r"-seed(\d+)$", name)
    return (name[: found.start()], int(found[1])) if found else (name, 0)


def seeded(name: str, seed: int) -> tuple[str, int]:
    """A row's record name and seed in a run with this seed. "blocked-seed1" is "blocked" with the next seed."""
    base, repeat = split_seed(name)
    return f"{base}-seed{seed + repeat}" if seed + repeat else base, seed + repeat


def head(profile: str, study: str, row: str, device: object, processes: int = 1) -> Record:
    return {"profile": profile, "study": study, "row": row, **provenance(str(device), processes)}


def provenance(device: str, processes: int = 1) -> Record:
    """The fields that say what made a record."""
    import torch

    on_gpu = device.startswith("cuda")
    return {
        "format": FORMAT,
        "commit": _commit(),
        "versions": {"python": platform.python_version(), **{name: metadata.version(name) for name in LIBRARIES}},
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


def write_record(path: Path, record: Record) -> None:
    """One field to a line, so that the head of the file can be read by eye."""
    compact = functools.partial(json.dumps, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    fields = ",\n".join(f"{compact(name)}: {compact(value)}" for name, value in record.items())
    write_bytes(path, f"{{\n{fields}\n}}\n".encode())


def read_record(path: Path) -> Record:
    try:
        record = json.loads(path.read_bytes())
        check_format(path, record["format"], FORMAT)
    except (ValueError, KeyError, TypeError):
        raise VeilcapError(f"{path}: damaged, or not a record") from None
    return dict(record)


def load_records(folder: Path) -> dict[str, Record]:
    """The records of one study's folder, by row. A folder that does not exist has none."""
    return {path.stem: read_record(path) for path in sorted(folder.glob("[!.]*.json"))}


def published(study: str, profile: str = "cpu") -> dict[str, Record]:
    return load_records(published_dir() / profile / study)


def publish(path: Path, records_dir: Path) -> Path:
    """Copy a run's record, byte for byte, to its place under `records_dir`."""
    record = read_record(path)
    if missing := {"profile", "study", "row", "scores"} - record.keys():
        raise VeilcapError(f"{path}: not a row's record, as it lacks {', '.join(sorted(missing))}")
    if "METEOR" in record["scores"] and record["scores"]["METEOR"] is None:
        raise VeilcapError(f"{path}: has no METEOR, which a published record needs; install Java and run the row again")
    target = records_dir / record["profile"] / record["study"] / f"{record['row']}.json"
    write_bytes(target, path.read_bytes())
    return target


@functools.cache
def _commit() -> str | None:
    """The checkout's commit, with "-dirty" if the library differs from it. An installed wheel has none."""
    package = Path(__file__).resolve().parents[1]
    if package.parent.name != "lib":
        return None
    try:
        head, changes = (
            subprocess.run(["git", *command], cwd=package, capture_output=True, text=True, check=True).stdout.strip()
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
