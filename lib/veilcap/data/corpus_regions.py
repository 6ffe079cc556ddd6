"""The regions of a corpus's photos.

Flickr8k's are published with the project, and others are detected once and cached. All are
model-labelled. They are kept as *edges*: (left, top, right, bottom) in shares of the photo's width
and height, so that they fit the photo at any size.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from veilcap.data.corpus import Corpus, Example
from veilcap.data.scenes import face_boxes, is_drawn
from veilcap.photos import read_rgb
from veilcap.regions.boxes import Box
from veilcap.support.files import cache_dir, uncompressed, write_bytes
from veilcap.support.progress import track

Edges = Sequence[float]
WHOLE: Edges = (0, 0, 1, 1)
FORMAT = 1
FACE_SCORE = 0.6
FACE_GROWTH = 1.3
PUBLISHED = Path(__file__).parent / "boxes"
METHODS = {
    "faces": f"YuNet, one pass, scores of {FACE_SCORE} or more, boxes grown {FACE_GROWTH} times",
    "people": "facebook/detr-resnet-50, as `veilcap detect --find people`",
    "protect": "YuNet, as `veilcap protect` with its defaults",
}
_PHOTOS_BETWEEN_SAVES = 1000


def corpus_regions(corpus: Corpus, kind: str) -> dict[str, list[Edges]]:
    """Each photo's regions, by its name. `kind` is "none", "whole" or one of METHODS."""
    examples = [*corpus.train, *corpus.dev, *corpus.test]
    if kind == "none":
        return {example.name: [] for example in examples}
    if kind == "whole":
        return {example.name: [WHOLE] for example in examples}
    if is_drawn(corpus):
        return {example.name: _drawn_faces(example) for example in examples}

    known = read_edges(PUBLISHED / f"{corpus.name}-{kind}.json.gz")
    unknown = [example for example in examples if example.name not in known]
    if unknown:
        cached = cache_dir() / "boxes" / f"{corpus.name}-{corpus.fingerprint}-{kind}.json"
        known |= detect_regions(unknown, kind, cached)
    return {example.name: known[example.name] for example in examples}


def detect_regions(examples: Sequence[Example], kind: str, path: Path) -> dict[str, list[Edges]]:
    """Detect what `path` does not hold yet, and save as it goes.

    The published files are such files, gzipped.
    """
    found = read_edges(path)
    missing = [example for example in examples if example.name not in found]
    for done, example in enumerate(track(missing, f"finding {kind}", len(missing)), 1):
        pixels = read_rgb(example.path)
        height, width = pixels.shape[:2]
        boxes = [box.clipped(width, height) for box in _detect(pixels, kind)]
        found[example.name] = [to_edges(box, pixels) for box in boxes if box]
        if done % _PHOTOS_BETWEEN_SAVES == 0 or done == len(missing):
            _write_edges(path, found, kind)
    return found


def read_edges(path: Path) -> dict[str, list[Edges]]:
    """The regions in a file of `detect_regions`, or none if there is no such file."""
    if not path.exists():
        return {}
    return json.loads(uncompressed(path))["boxes"]


def _write_edges(path: Path, regions: dict[str, list[Edges]], kind: str) -> None:
    """Write JSON with one line for each photo, which is small and can still be read."""
    lines = []
    for name in sorted(regions):
        edges = json.dumps(regions[name], separators=(",", ":"))
        lines.append(f"{json.dumps(name)}:{edges}")
    head = f'"format": {FORMAT}, "labels": "model-labelled", "method": {json.dumps(METHODS[kind])}'
    body = ",\n".join(lines)
    write_bytes(path, f'{{{head}, "boxes": {{\n{body}\n}}}}\n'.encode())


def to_boxes(regions: Iterable[Edges], width: int, height: int) -> list[Box]:
    """The regions on a picture of this size."""
    boxes = []
    for left, top, right, bottom in regions:
        box = Box.around(
            round(left * width), round(top * height), round(right * width), round(bottom * height)
        )
        inside = box.clipped(width, height)
        if inside:
            boxes.append(inside)
    return boxes


def to_edges(box: Box, pixels: np.ndarray) -> Edges:
    """A box on these pixels (H, W, 3), in shares of their width and height."""
    height, width = pixels.shape[:2]
    left = box.x / width
    top = box.y / height
    right = (box.x + box.w) / width
    bottom = (box.y + box.h) / height
    return [round(edge, 4) for edge in (left, top, right, bottom)]


def regions_digest(regions: dict[str, list[Edges]]) -> str:
    """What a record keeps of the regions, to tell whether they have changed."""
    text = json.dumps(regions, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _drawn_faces(example: Example) -> list[Edges]:
    return [to_edges(box, read_rgb(example.path)) for box in face_boxes(example)]


def _detect(pixels: np.ndarray, kind: str) -> list[Box]:
    # The detectors are imported here, since published regions need none of them.
    from veilcap.regions.detectors import find
    from veilcap.regions.faces import yunet

    if kind == "faces":
        return [box.grown(FACE_GROWTH) for box in yunet(pixels, FACE_SCORE)]
    if kind == "people":
        return find(pixels, ("people",))
    return find(pixels, ("faces",))
