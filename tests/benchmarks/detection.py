"""How many labelled faces and number plates the default boxes cover, and how much of each photo that costs.

python tests/benchmarks/detection.py faces FOLDER     images/ and wider_face_val_bbx_gt.txt, as WIDER FACE has them
python tests/benchmarks/detection.py plates FOLDER    NAME.jpg beside NAME.txt, as OpenALPR's benchmarks have them
"""

import argparse
import hashlib
from importlib.metadata import version
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from veilcap.files import write_json
from veilcap.photos import read_rgb
from veilcap.progress import track
from veilcap.regions import yunet
from veilcap.regions.boxes import Box, union
from veilcap.regions.detectors import find

RECORDS = Path(__file__).parents[2] / "figures" / "records" / "detection"
COVERED = 0.9  # the share of a labelled box that must be hidden
TALL = 24


def faces(folder: Path) -> dict[Path, list[Box]]:
    lines = iter((folder / "wider_face_val_bbx_gt.txt").read_text("utf-8").splitlines())
    labels = {}
    for name in lines:
        rows = [list(map(int, next(lines).split())) for _ in range(max(int(next(lines)), 1))]
        labels[folder / "images" / name] = [Box(*row[:4]) for row in rows if not row[7] and min(row[2:4]) > 0]
    return labels


def plates(folder: Path) -> dict[Path, list[Box]]:
    photos = sorted(folder.glob("*.jpg"))
    return {photo: [Box(*map(int, photo.with_suffix(".txt").read_text("utf-8").split()[1:5]))] for photo in photos}


def is_covered(box: Box, mask: np.ndarray) -> bool:
    return bool(mask[box.clipped(*mask.shape[::-1]).slices].mean() >= COVERED)


def rate(hits: list[bool]) -> dict:
    interval = binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    return {
        "labelled": len(hits),
        "covered": sum(hits),
        "percent": round(100 * sum(hits) / len(hits), 1),
        "interval": [round(100 * float(end), 1) for end in interval],
    }


def measure(labels: dict[Path, list[Box]], kind: str, turns: int = 0) -> dict:
    areas, hits, digest = [], [], hashlib.sha256()
    for photo, boxes in track(labels.items(), kind, len(labels)):
        digest.update(photo.read_bytes())
        rgb = np.rot90(read_rgb(photo), turns).copy()
        mask = np.rot90(union(find(rgb, kind), rgb.shape[1], rgb.shape[0]), -turns)
        areas.append(mask.mean())
        hits += [(box.h, is_covered(box, mask)) for box in boxes]
    groups = {"all": [hit for _, hit in hits]}
    if kind == "faces":
        groups["tall"] = [hit for height, hit in hits if height >= TALL]
        groups["short"] = [hit for height, hit in hits if height < TALL]
    return {
        "settings": {"find": kind, "covered_share": COVERED, "tall_pixels": TALL, "turned": 90 * turns},
        "data": {"photos": len(labels), "fingerprint": digest.hexdigest()[:16]},
        "coverage": {name: rate(group) for name, group in groups.items()},
        "mean_area_percent": round(100 * float(np.mean(areas)), 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["faces", "plates"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=RECORDS)
    parser.add_argument("--turned", type=int, choices=[0, 90, 180, 270], default=0, help="turn the faces' photos first")
    given = parser.parse_args()
    if given.what == "plates":
        name, library, record = "plates", "rapidocr", measure(plates(given.folder), "text")
    else:
        name, library = ("faces-onnx", "opencv-python-headless") if yunet.model_file() else ("faces-yuface", "yuface")
        record = measure(faces(given.folder), "faces", given.turned // 90)
        name += f"-turned-{given.turned}" if given.turned else ""
    record["versions"] = {each: version(each) for each in ("veilcap", "pillow", library)}
    write_json(given.output / f"{name}.json", record)
    print(name, record["coverage"], f"area {record['mean_area_percent']}%")


if __name__ == "__main__":
    main()
