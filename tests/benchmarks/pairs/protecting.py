"""The `protect` command against deface, each with its defaults. Ours must cover as many faces."""

import json
import shutil
import tempfile
from pathlib import Path

import detection
from labelled import Labels, wider_face_labels
from PIL import Image

import veilcap
from pairs.timing import VEILCAP, Inputs, NotMeasured, Result, run_command
from veilcap.regions.boxes import Box, union

DEFACE_BOXES = Path(__file__).parents[1] / "deface_boxes.py"
PHONE_PIXELS = 12_000_000
PHONE_PHOTOS = 16


def protect(inputs: Inputs, enlarged: bool) -> Result:
    """On the labelled photos as they are, or on some of them `enlarged` to 12 megapixels."""
    if inputs.faces is None or inputs.deface is None:
        raise NotMeasured("needs --faces, a folder of WIDER FACE, and --deface")
    originals = wider_face_labels(inputs.faces)

    with tempfile.TemporaryDirectory() as folder:
        photos = Path(folder, "photos")
        photos.mkdir()
        labels = _enlarge(originals, photos) if enlarged else _copy(originals, photos)
        key = Path(folder, "key")
        veilcap.keygen(key)

        # A photo in which no face is found makes the exit status 1.
        output = Path(folder, "protected")
        ours = run_command(*VEILCAP, "protect", photos, "--key", key, "-o", output, statuses=(0, 1))
        baseline = run_command(inputs.deface / "deface", photos)

        our_coverage = _coverage(labels, _our_boxes(labels))
        their_coverage = _coverage(labels, _deface_boxes(labels, inputs.deface))

    covers_as_many = our_coverage["covered"] >= their_coverage["covered"]
    details = {"photos": len(labels), "ours": our_coverage, "baseline": their_coverage}
    return Result(ours.seconds, baseline.seconds, covers_as_many, details)


def _copy(originals: Labels, folder: Path) -> Labels:
    """Copy the photos into the folder. Only the tall faces' labels are kept."""
    labels = {}
    for path, faces in originals.items():
        shutil.copy(path, folder)
        labels[folder / path.name] = [face for face in faces if face.h >= detection.TALL]
    return labels


def _enlarge(originals: Labels, folder: Path) -> Labels:
    """As `_copy`, for evenly spaced photos, which are saved at the size of a phone's."""
    spacing = max(len(originals) // PHONE_PHOTOS, 1)
    labels = {}
    for path in list(originals)[::spacing][:PHONE_PHOTOS]:
        with Image.open(path) as photo:
            scale = (PHONE_PIXELS / (photo.width * photo.height)) ** 0.5
            size = (round(photo.width * scale), round(photo.height * scale))
            photo.resize(size, Image.Resampling.LANCZOS).save(folder / path.name, quality=92)
            tall = [face for face in originals[path] if face.h >= detection.TALL]
            labels[folder / path.name] = [face.scaled(photo.size, size) for face in tall]
    return labels


def _our_boxes(labels: Labels) -> Labels:
    printed = run_command(*VEILCAP, "detect", *labels, "--json").printed
    boxes = {}
    for entry in json.loads(printed):
        boxes[Path(entry["file"])] = [Box(**fields) for fields in entry["boxes"]]
    return boxes


def _deface_boxes(labels: Labels, deface: Path) -> Labels:
    """deface blurs ellipses, and is credited with their whole rectangles."""
    printed = run_command(deface / "python", DEFACE_BOXES, *labels).printed
    last_line = printed.splitlines()[-1]
    boxes = {}
    for name, rectangles in json.loads(last_line).items():
        boxes[Path(name)] = [Box.around(*edges) for edges in rectangles]
    return boxes


def _coverage(labels: Labels, boxes: Labels) -> dict:
    hits = []
    for path, faces in labels.items():
        with Image.open(path) as photo:
            mask = union(boxes[path], photo.width, photo.height)
        hits += [detection.is_covered(face, mask) for face in faces]
    return detection.rate(hits)
