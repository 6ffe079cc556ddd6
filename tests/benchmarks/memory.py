"""Peak memory of `protect` and `reveal`, on Linux.

python tests/benchmarks/memory.py photo            a 48-megapixel portrait, which it makes
python tests/benchmarks/memory.py library FOLDER   2,000 of its photos in a tree, in all processes
"""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from PIL.ExifTags import Base

from veilcap import keygen
from veilcap.data.samples import sample
from veilcap.regions import yunet
from veilcap.support.files import write_json

RECORDS = Path(__file__).parents[2] / "figures" / "records" / "memory"
VEILCAP = [sys.executable, "-m", "veilcap"]
SIZE = 8000, 6000
CASES = {
    "faces": "photo.jpg",
    "faces_with_alpha": "alpha.png",
    "aes_over_all": "photo.jpg --find none --box 0,0,8000,6000 --cipher aes",
    "drpe_at_its_limit": "photo.jpg --find none --box 0,0,4000,4000 --cipher drpe",
}


def peak_megabytes(line: str, scratch: Path) -> int:
    process = subprocess.Popen([*VEILCAP, *line.split(), "--key", "key"], cwd=scratch)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {line}")
    return round(usage.ru_maxrss * 1024 / 1e6)


def make_photos(scratch: Path) -> None:
    image = Image.fromarray(sample("astronaut").pixels).resize(SIZE)
    exif = Image.Exif()
    exif[Base.Orientation] = 3  # turning it upright costs one more copy
    image.rotate(180).save(scratch / "photo.jpg", exif=exif)
    image.putalpha(200)
    image.save(scratch / "alpha.png", compress_level=1)


def one_photo(scratch: Path) -> dict:
    # A child's peak starts from its parent's, so the large photos are made in another process.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(make_photos, scratch).result()
    peaks = {}
    for name, arguments in CASES.items():
        peaks[name] = {
            "protect": peak_megabytes(f"protect {arguments} -o {name}", scratch),
            "reveal": peak_megabytes(f"reveal {name} -o {name}-revealed", scratch),
        }
    return {"size": SIZE, "peak_megabytes": peaks}


def library(folder: Path, scratch: Path) -> dict:
    for number, photo in enumerate(sorted(folder.glob("*.jpg"))[:2000]):
        album = scratch / "library" / str(number // 100)
        album.mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, album)
    flags = ["--recursive", "--size", "2048", "--copy-rest", "--preview"]
    command = [*VEILCAP, "protect", "library", "--key", "key", "-o", "protected", *flags]

    totals = []
    seconds = {}
    with (scratch / "printed").open("w") as printed:
        process = psutil.Popen(command, cwd=scratch, stdout=printed)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                processes = [process, *process.children(recursive=True)]
                seconds |= {each.pid: round(sum(each.cpu_times()[:2])) for each in processes}
                totals.append(sum(each.memory_info().rss for each in processes))
            time.sleep(0.25)
    quarters = np.array_split(totals, 4)
    return {
        "flags": flags,
        "cpu_seconds_by_process": sorted(seconds.values(), reverse=True),
        "closing_line": (scratch / "printed").read_text().splitlines()[-1],
        "peak_megabytes_by_quarter": [round(max(each, default=0) / 1e6) for each in quarters],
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
