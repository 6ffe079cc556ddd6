"""The regions of a corpus's photos. Flickr8k's are published with the project; others are detected once and cached.

They are model-labelled, and are kept as (left, top, right, bottom) in shares of the photo's width and height, so that
they fit the photo at any size.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from veilcap.data.corpus import Corpus, Example
from veilcap.data.scenes import face_boxes, is_drawn
from veilcap.photos import read_rgb
from veilcap.regions.boxes import Box
from veilcap.support.files import cache_dir, uncompressed, write_bytes
from veilcap.support.progress import track

Edges = Sequence[float]
FORMAT = 1
FACE_SCORE, FACE_GROWTH = 0.6, 1.3
PUBLISHED = Path(__file__).parent / "boxes"
METHODS = {
    "faces": f"YuNet, one pass, scores of {FACE_SCORE} or more, boxes grown {FACE_GROWTH} times",
    "people": "facebook/detr-resnet-50, as `veilcap detect --find people`",
    "protect": "YuNet, as `veilcap protect` with its defaults",
}


def corpus_regions(corpus: Corpus, kind: str) -> dict[str, list[Edges]]:
    """Each photo's regions, by its name. `kind` is "none", "whole" or one of METHODS."""
    examples = [example for split in corpus.splits.values() for example in split]
    if kind in ("none", "whole"):
        return {example.name: [(0, 0, 1, 1)] if kind == "whole" else [] for example in examples}
    if is_drawn(corpus):
        return {
            e.name: [to_edges(box, read_rgb(e.path)) for box in face_boxes(e)] for e in examples
        }
    known = read_edges(PUBLISHED / f"{corpus.name}-{kind}.json.gz")
    if any(example.name not in known for example in examples):
        cached = cache_dir() / "boxes" / f"{corpus.name}-{corpus.fingerprint}-{kind}.json"
        known |= detect_regions(
            [example for example in examples if example.name not in known], kind, cached
        )
    return {example.name: known[example.name] for example in examples}


def detect_regions(examples: Sequence[Example], kind: str, path: Path) -> dict[str, list[Edges]]:
    """Detect what `path` does not hold yet, saving as it goes. The published files are these, gzipped."""
    found, detect = read_edges(path), _detector(kind)
    missing = [example for example in examples if example.name not in found]
    for done, example in enumerate(track(missing, f"finding {kind}", len(missing)), 1):
        pixels = read_rgb(example.path)
        boxes = (box.clipped(pixels.shape[1], pixels.shape[0]) for box in detect(pixels))
        found[example.name] = [to_edges(box, pixels) for box in boxes if box]
        if done % 1000 == 0 or done == len(missing):
            lines = ",\n".join(
                f"{json.dumps(name)}:{json.dumps(found[name], separators=(',', ':'))}"
                for name in sorted(found)
            )
            head = f'"format": {FORMAT}, "labels": "model-labelled", "method": {json.dumps(METHODS[kind])}'
            write_bytes(path, f'{{{head}, "boxes": {{\n{lines}\n}}}}\n'.encode())
    return found


def read_edges(path: Path) -> dict[str, list[Edges]]:
    return json.loads(uncompressed(path))["boxes"] if path.exists() else {}


def to_boxes(regions: Iterable[Edges], width: int, height: int) -> list[Box]:
    """The regions on a picture of this size."""
    sizes = (width, height, width, height)
    corners = (
        [round(edge * size) for edge, size in zip(edges, sizes, strict=True)] for edges in regions
    )
    return [
        box
        for left, top, right, bottom in corners
        if (box := Box.around(left, top, right, bottom).clipped(width, height))
    ]


def regions_digest(regions: dict[str, list[Edges]]) -> str:
    return hashlib.sha256(json.dumps(regions, sort_keys=True).encode()).hexdigest()[:16]


def to_edges(box: Box, pixels: np.ndarray) -> Edges:
    height, width = pixels.shape[:2]
    return [
        round(edge, 4)
        for edge in (
            box.x / width,
            box.y / height,
            (box.x + box.w) / width,
            (box.y + box.h) / height,
        )
    ]


def _detector(kind: str) -> Callable[[np.ndarray], list[Box]]:
    if kind == "faces":
        from veilcap.regions.faces import yunet

        return lambda pixels: [box.grown(FACE_GROWTH) for box in yunet(pixels, FACE_SCORE)]
    from veilcap.regions.detectors import find

    return lambda pixels: find(pixels, ("people" if kind == "people" else "faces",))
