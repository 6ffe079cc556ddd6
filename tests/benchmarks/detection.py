"""How many labelled faces and number plates the default boxes cover, and what that costs.

    python tests/benchmarks/detection.py WHAT FOLDER

WHAT        FOLDER
faces       images/ and wider_face_val_bbx_gt.txt, as WIDER FACE has them
mosaics     the same; its photos are laid side by side in pictures of 48 megapixels
faceless    dataset_coco.json in Karpathy's format, beside its photos
plates      NAME.jpg beside NAME.txt, as OpenALPR's benchmarks have them

The settings were chosen on the first, third and so on of the photos. The others are held out.
"""

import argparse
import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from statistics import fmean

import numpy as np
from labelled import Labels, faceless_photos, plate_labels, wider_face_labels
from scipy.stats import binomtest

from veilcap.photos import read_rgb
from veilcap.regions import yunet
from veilcap.regions.boxes import Box, union
from veilcap.regions.detectors import find
from veilcap.regions.faces import USUAL_SENSITIVITY, choose_boxes
from veilcap.regions.sightings import sight_faces
from veilcap.support.files import write_json
from veilcap.support.progress import track

RECORDS = Path(__file__).parents[2] / "figures" / "records" / "detection"
COVERED = 0.9  # the share of a labelled box that must be hidden
TALL = 24
GROUP = 5  # the labelled faces that make a group photo
SENSITIVITIES = (0, 0.25, 0.5, 0.75, 1)
MOSAIC_WIDTH = 8000
MOSAIC_HEIGHT = 6000


@dataclass(frozen=True)
class Outcome:
    """What the search did on one photo. `covered` has an entry for each of the `labels`."""

    labels: list[Box]
    covered: list[bool]
    boxes: int
    false_boxes: int
    hidden_share: float


@dataclass(frozen=True)
class Piece:
    """A photo's place in a mosaic, and its anticlockwise quarter turns."""

    path: Path
    place: Box
    turns: int


def is_covered(label: Box, mask: np.ndarray, share: float = COVERED) -> bool:
    height, width = mask.shape
    return bool(mask[label.clipped(width, height).slices].mean() >= share)


def is_false(box: Box, labels: list[Box]) -> bool:
    """Whether the box holds less than half of every label."""
    for label in labels:
        inside = moved(label, -box.x, -box.y).clipped(box.w, box.h)
        if inside and inside.w * inside.h >= label.w * label.h / 2:
            return False
    return True


def moved(box: Box, right: int, down: int) -> Box:
    return replace(box, x=box.x + right, y=box.y + down)


def turned_back(box: Box, width: int, height: int, turns: int) -> Box:
    """Where a box on a turned picture of this size lies on the upright photo."""
    for _ in range(turns):
        box = Box(height - box.y - box.h, box.x, box.h, box.w)
        width, height = height, width
    return box


def judge(found: list[Box], labels: list[Box], place: Box, turns: int) -> Outcome:
    """The outcome for a photo that lay, turned, at this place in the picture that was searched."""
    boxes = []
    for box in found:
        inside = moved(box, -place.x, -place.y).clipped(place.w, place.h)
        if inside:
            boxes.append(inside)
    mask = np.rot90(union(boxes, place.w, place.h), -turns)
    upright = [turned_back(box, place.w, place.h, turns) for box in boxes]
    covered = [is_covered(label, mask) for label in labels]
    false_boxes = sum(is_false(box, labels) for box in upright)
    return Outcome(labels, covered, len(boxes), false_boxes, float(mask.mean()))


def rate(hits: list[bool]) -> dict:
    interval = binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    return {
        "labelled": len(hits),
        "covered": sum(hits),
        "percent": percent(fmean(hits)),
        "interval": [percent(end) for end in interval],
    }


def percent(share: float) -> float:
    return round(100 * float(share), 1)


def summary(outcomes: list[Outcome]) -> dict:
    hits = defaultdict(list)
    for outcome in outcomes:
        for label, covered in zip(outcome.labels, outcome.covered, strict=True):
            hits["all"].append(covered)
            hits["tall" if label.h >= TALL else "short"].append(covered)

    areas = [each.hidden_share for each in outcomes]
    boxes = np.array([each.boxes for each in outcomes])
    false_boxes = np.array([each.false_boxes for each in outcomes])
    faces = np.array([len(each.labels) for each in outcomes])
    is_group = faces >= GROUP
    group_photos = {
        "photos": int(is_group.sum()),
        "faces": int(faces[is_group].sum()),
        "boxes": int(boxes[is_group].sum()),
        "false_boxes": int(false_boxes[is_group].sum()),
    }
    return {
        "coverage": {name: rate(hits[name]) for name in sorted(hits)},
        "mean_area_percent": percent(fmean(areas)),
        "boxes_a_photo": round(fmean(boxes), 2),
        "false_boxes_a_photo": round(fmean(false_boxes), 2),
        "photos_with_a_box_percent": percent(fmean(boxes > 0)),
        "group_photos": group_photos,
    }


def summary_with_halves(outcomes: list[Outcome]) -> dict:
    halves = {"chosen_on": summary(outcomes[::2]), "held_out": summary(outcomes[1::2])}
    return summary(outcomes) | halves


def measure_faces(labels: Labels, turns: int = 0) -> dict:
    outcomes = defaultdict(list)
    for path, faces in track(labels.items(), "faces", len(labels)):
        rgb = np.rot90(read_rgb(path), turns).copy()
        height, width = rgb.shape[:2]
        sightings = sight_faces(rgb)  # the slow part, which is the same at any sensitivity
        for sensitivity in SENSITIVITIES:
            found = choose_boxes(sightings, width * height, sensitivity)
            outcomes[sensitivity].append(judge(found, faces, Box(0, 0, width, height), turns))

    by_sensitivity = {str(each): summary(outcomes[each]) for each in SENSITIVITIES}
    return summary_with_halves(outcomes[USUAL_SENSITIVITY]) | {"by_sensitivity": by_sensitivity}


def measure_plates(labels: Labels) -> dict:
    outcomes = []
    for path, plates in track(labels.items(), "plates", len(labels)):
        rgb = read_rgb(path)
        height, width = rgb.shape[:2]
        outcomes.append(judge(find(rgb, "text"), plates, Box(0, 0, width, height), turns=0))
    return summary(outcomes)


def measure_mosaics(labels: Labels) -> dict:
    outcomes = {}
    turned = []
    mosaics = list(lay_out(list(labels)))
    for pieces in track(mosaics, "mosaics", len(mosaics)):
        mosaic = np.full((MOSAIC_HEIGHT, MOSAIC_WIDTH, 3), 128, np.uint8)
        for piece in pieces:
            mosaic[piece.place.slices] = np.rot90(read_rgb(piece.path), piece.turns)
        found = find(mosaic, "faces")
        for piece in pieces:
            outcomes[piece.path] = judge(found, labels[piece.path], piece.place, piece.turns)
            if piece.turns:
                turned.append(outcomes[piece.path])

    in_order = [outcomes[path] for path in labels]
    return summary_with_halves(in_order) | {"mosaics": len(mosaics), "turned": summary(turned)}


def lay_out(paths: list[Path]) -> Iterator[list[Piece]]:
    """Fill mosaics row by row. Every third photo is turned: by 90°, 180° and 270° in rotation."""
    unplaced = []
    for number, path in enumerate(paths):
        turns = 1 + number // 3 % 3 if number % 3 == 2 else 0
        height, width = np.rot90(read_rgb(path), turns).shape[:2]
        unplaced.append(Piece(path, Box(0, 0, width, height), turns))
    unplaced.sort(key=lambda piece: -piece.place.h)  # so that a row's first photo is its tallest

    pieces = []
    left = top = next_top = 0
    for piece in unplaced:
        if left + piece.place.w > MOSAIC_WIDTH:
            left = 0
            top = next_top
        if top + piece.place.h > MOSAIC_HEIGHT:
            yield pieces
            pieces = []
            top = next_top = 0
        pieces.append(replace(piece, place=moved(piece.place, left, top)))
        left += piece.place.w
        next_top = max(next_top, top + piece.place.h)
    yield pieces


def fingerprint(labels: Labels) -> str:
    digest = hashlib.sha256()
    for path in labels:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["faces", "mosaics", "faceless", "plates"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=RECORDS)
    parser.add_argument(
        "--turned", type=int, choices=[0, 90, 180, 270], default=0, help="for `faces` only"
    )
    given = parser.parse_args()
    if given.turned and given.what != "faces":
        parser.error("--turned is for `faces` only")
    return given


def main() -> None:
    given = parse_arguments()
    if given.what == "faces":
        labels = wider_face_labels(given.folder)
        figures = measure_faces(labels, given.turned // 90)
    elif given.what == "mosaics":
        labels = wider_face_labels(given.folder)
        figures = measure_mosaics(labels)
    elif given.what == "faceless":
        labels = faceless_photos(given.folder)
        figures = measure_faces(labels)
    else:
        labels = plate_labels(given.folder)
        figures = measure_plates(labels)

    if given.what == "plates":
        name = "plates"
        library = "rapidocr"
    elif yunet.model_file():
        name = f"{given.what}-onnx"
        library = "onnxruntime"
    else:
        name = f"{given.what}-yuface"
        library = "yuface"
    if given.turned:
        name += f"-turned-{given.turned}"

    settings = {"covered_share": COVERED, "tall_pixels": TALL, "group_faces": GROUP}
    record = {
        "settings": settings | {"turned": given.turned},
        "data": {"photos": len(labels), "fingerprint": fingerprint(labels)},
        **figures,
        "versions": {each: version(each) for each in ("veilcap", "pillow", library)},
    }
    write_json(given.output / f"{name}.json", record)
    print(name, record["coverage"], f"area {record['mean_area_percent']}%")


if __name__ == "__main__":
    main()
