"""The labelled photos that the detectors are measured on."""

import json
from pathlib import Path

from veilcap.regions.boxes import Box

Labels = dict[Path, list[Box]]

WIDER_FACE_FILE = "wider_face_val_bbx_gt.txt"
WORDS_FOR_PEOPLE = """
    man men woman women person persons people boy boys girl girls child children kid kids baby
    babies guy guys lady ladies player players skier skiers surfer surfers rider riders batter
    skateboarder skateboarders snowboarder snowboarders worker workers passenger passengers
    pedestrian pedestrians crowd crowds couple family someone team male female adult adults he she
    his toddler
"""


def wider_face_labels(folder: Path) -> Labels:
    """Each photo's valid faces. The file has a photo's name, its count of faces, then each face."""
    lines = iter((folder / WIDER_FACE_FILE).read_text("utf-8").splitlines())
    labels = {}
    for name in lines:
        count = int(next(lines))
        faces = []
        for _ in range(max(count, 1)):  # a photo without faces has a line of zeros
            x, y, w, h, _blur, _expression, _light, invalid, *_ = map(int, next(lines).split())
            if not invalid and w > 0 and h > 0:
                faces.append(Box(x, y, w, h))
        labels[folder / "images" / name] = faces
    return labels


def faceless_photos(folder: Path) -> Labels:
    """The test photos whose captions name no person. Some show animals, and a few show people."""
    photos = json.loads((folder / "dataset_coco.json").read_bytes())["images"]
    labels = {}
    for photo in photos:
        words = {word for sentence in photo["sentences"] for word in sentence["tokens"]}
        if photo["split"] == "test" and words.isdisjoint(WORDS_FOR_PEOPLE.split()):
            labels[folder / photo["filepath"] / photo["filename"]] = []
    return labels


def plate_labels(folder: Path) -> Labels:
    """Each photo's one plate, from a line of the form `file x y w h text`."""
    labels = {}
    for photo in sorted(folder.glob("*.jpg")):
        fields = photo.with_suffix(".txt").read_text("utf-8").split()
        labels[photo] = [Box(*map(int, fields[1:5]))]
    return labels
