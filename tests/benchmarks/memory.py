"""Peak memory of `protect` and `reveal`, on Linux.

python tests/benchmarks/memory.py photo            a 48-megapixel portrait, which it makes
python tests/benchmarks/memory.py library FOLDER   2,000 of its photos in a tree: all processes, by quarter of the run
"""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from PIL import Image

from veilcap import keygen
from veilcap.data.samples import sample
from veilcap.regions import yunet
from veilcap.support.files import write_json

RECORDS = Path(__file__).parents[2] / "figures" / "records" / "memory"
VEILCAP = [sys.executable, "-m", "veilcap"]
SIZE = 8000, 6000
CASES = {
    "faces": ["photo.jpg"],
    "whole": ["photo.jpg", "--box", "0,0,8000,6000"],
    "whole_with_alpha": ["alpha.png", "--box", "0,0,8000,6000"],
    "drpe_at_its_limit": ["photo.jpg", "--box", "0,0,4000,4000", "--cipher", "drpe"],
}


def peak_megabytes(arguments: list[str], scratch: Path) -> int:
    process = subprocess.Popen([*VEILCAP, *arguments, "--key", "key", "--force"], cwd=scratch)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {arguments}")
    return round(usage.ru_maxrss * 1024 / 1e6)


def one_photo(scratch: Path) -> dict:
    image = Image.fromarray(sample("astronaut").pixels).resize(SIZE)
    exif = Image.Exif()
    exif[0x0112] = 3  # turning it upright costs one more copy
    image.rotate(180).save(scratch / "photo.jpg", exif=exif)
    image.putalpha(200)
    image.save(scratch / "alpha.png", compress_level=1)
    peaks = {
        name: {
            "protect": peak_megabytes(["protect", *arguments, "-o", "protected.png"], scratch),
            "reveal": peak_megabytes(["reveal", "protected.png", "-o", "revealed.png"], scratch),
        }
        for name, arguments in CASES.items()
    }
    return {"size": SIZE, "peak_megabytes": peaks}


def library(folder: Path, scratch: Path) -> dict:
    for n, photo in enumerate(sorted(folder.glob("*.jpg"))[:2000]):
        (scratch / f"library/{n // 100}").mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, scratch / f"library/{n // 100}")
    flags = ["--recursive", "--format", "jpeg", "--size", "2048", "--copy-rest", "--preview"]
    command = [*VEILCAP, "protect", "library", "--key", "key", "-o", "protected", *flags]
    process = psutil.Popen(
        command, cwd=scratch, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    totals, seconds = [], {}
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            processes = [process, *process.children(recursive=True)]
            seconds |= {each.pid: round(sum(each.cpu_times()[:2])) for each in processes}
            totals.append(sum(each.memory_info().rss for each in processes))
        time.sleep(0.25)
    quarters = [totals[len(totals) * n // 4 : len(totals) * (n + 1) // 4] for n in range(4)]
    return {
        "flags": flags,
        "cpu_seconds_by_process": sorted(seconds.values(), reverse=True),
        "closing_line": process.stdout.read().strip(),
        "peak_megabytes_by_quarter": [round(max(quarter, default=0) / 1e6) for quarter in quarters],
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["photo", "library"])
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    parser.add_argument("-o", "--output", type=Path, default=RECORDS)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        keygen(scratch / "key")
        record = one_photo(scratch) if given.what == "photo" else library(given.folder, scratch)
    record["machine"] = {
        "system": platform.system(),
        "processor": platform.machine(),
        "cores": os.cpu_count(),
    }
    record["yunet"] = "onnx" if yunet.model_file() else "yuface"
    write_json(given.output / f"{given.what}.json", record)
    print(record)


if __name__ == "__main__":
    main()
