"""How many labelled faces and number plates the default boxes cover, and how much of each photo that costs.

python tests/benchmarks/detection.py faces FOLDER     images/ and wider_face_val_bbx_gt.txt, as WIDER FACE has them
python tests/benchmarks/detection.py faceless FOLDER  dataset_coco.json in Karpathy's format, beside its photos
python tests/benchmarks/detection.py plates FOLDER    NAME.jpg beside NAME.txt, as OpenALPR's benchmarks have them
"""

import argparse
import hashlib
import json
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.stats import binomtest

from veilcap.photos import read_rgb
from veilcap.regions import faces as detector
from veilcap.regions import yunet
from veilcap.regions.boxes import Box, union
from veilcap.regions.detectors import find
from veilcap.support.files import write_json
from veilcap.support.progress import track

RECORDS = Path(__file__).parents[2] / "figures" / "records" / "detection"
COVERED = 0.9  # the share of a labelled box that must be hidden
TALL = 24
SENSITIVITIES = 0, 0.25, 0.5, 0.75, 1
PEOPLE = """man men woman women person persons people boy boys girl girls child children kid kids baby babies guy guys
lady ladies player players skier skiers surfer surfers rider riders batter skateboarder skateboarders snowboarder
snowboarders worker workers passenger passengers pedestrian pedestrians crowd crowds couple family someone team male
female adult adults he she his toddler"""


def faces(folder: Path) -> dict[Path, list[Box]]:
    lines = iter((folder / "wider_face_val_bbx_gt.txt").read_text("utf-8").splitlines())
    labels = {}
    for name in lines:
        rows = [list(map(int, next(lines).split())) for _ in range(max(int(next(lines)), 1))]
        labels[folder / "images" / name] = [
            Box(*row[:4]) for row in rows if not row[7] and min(row[2:4]) > 0
        ]
    return labels


def faceless(folder: Path) -> dict[Path, list[Box]]:
    """The test photos whose five captions name no person. Some show animals, and a few show people all the same."""
    photos = [
        each
        for each in json.loads((folder / "dataset_coco.json").read_bytes())["images"]
        if each["split"] == "test"
    ]
    said = [
        {word for sentence in each["sentences"] for word in sentence["tokens"]} for each in photos
    ]
    empty = [
        each for each, words in zip(photos, said, strict=True) if words.isdisjoint(PEOPLE.split())
    ]
    return {folder / each["filepath"] / each["filename"]: [] for each in empty}


def plates(folder: Path) -> dict[Path, list[Box]]:
    photos = sorted(folder.glob("*.jpg"))
    return {
        photo: [Box(*map(int, photo.with_suffix(".txt").read_text("utf-8").split()[1:5]))]
        for photo in photos
    }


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


def summary(photos: list[tuple[int, float, list[tuple[int, bool]]]], kind: str) -> dict:
    """From each photo's number of boxes, their share of it, and each label's height and whether it is covered."""
    counts, areas, hits = zip(*photos, strict=True)
    hits = [hit for each in hits for hit in each]
    groups = {"all": [hit for _, hit in hits]}
    if kind == "faces":
        groups["tall"] = [hit for height, hit in hits if height >= TALL]
        groups["short"] = [hit for height, hit in hits if height < TALL]
    return {
        "coverage": {name: rate(group) for name, group in groups.items() if group},
        "mean_area_percent": round(100 * float(np.mean(areas)), 1),
        "boxes_a_photo": round(float(np.mean(counts)), 2),
        "photos_with_a_box_percent": round(100 * float(np.mean(np.array(counts) > 0)), 1),
    }


def measure(labels: dict[Path, list[Box]], kind: str, turns: int = 0) -> dict:
    """The settings were chosen on the first, third and so on of the photos. The others are held out."""
    seen, digest = defaultdict(list), hashlib.sha256()
    for photo, boxes in track(labels.items(), kind, len(labels)):
        digest.update(photo.read_bytes())
        rgb = np.rot90(read_rgb(photo), turns).copy()
        sightings = (
            detector._sightings(rgb) if kind == "faces" else None
        )  # the slow part is the same at any sensitivity
        for sensitivity in SENSITIVITIES if kind == "faces" else [0.5]:
            with mock.patch.object(detector, "_sightings", return_value=sightings):
                found = find(rgb, kind, sensitivity)
            mask = np.rot90(union(found, rgb.shape[1], rgb.shape[0]), -turns)
            seen[sensitivity].append(
                (len(found), mask.mean(), [(box.h, is_covered(box, mask)) for box in boxes])
            )
    more = {
        "chosen_on": summary(seen[0.5][::2], kind),
        "held_out": summary(seen[0.5][1::2], kind),
        "by_sensitivity": {
            str(sensitivity): summary(photos, kind) for sensitivity, photos in seen.items()
        },
    }
    return {
        "settings": {
            "find": kind,
            "covered_share": COVERED,
            "tall_pixels": TALL,
            "turned": 90 * turns,
        },
        "data": {"photos": len(labels), "fingerprint": digest.hexdigest()[:16]},
        **summary(seen[0.5], kind),
        **(more if kind == "faces" else {}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["faces", "faceless", "plates"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=RECORDS)
    parser.add_argument(
        "--turned",
        type=int,
        choices=[0, 90, 180, 270],
        default=0,
        help="turn the faces' photos first",
    )
    given = parser.parse_args()
    if given.what == "plates":
        name, library, record = "plates", "rapidocr", measure(plates(given.folder), "text")
    else:
        copy, library = (
            ("onnx", "opencv-python-headless") if yunet.model_file() else ("yuface", "yuface")
        )
        labels = faces(given.folder) if given.what == "faces" else faceless(given.folder)
        name, record = f"{given.what}-{copy}", measure(labels, "faces", given.turned // 90)
        name += f"-turned-{given.turned}" if given.turned else ""
    record["versions"] = {each: version(each) for each in ("veilcap", "pillow", library)}
    write_json(given.output / f"{name}.json", record)
    print(name, record["coverage"], f"area {record['mean_area_percent']}%")


if __name__ == "__main__":
    main()
