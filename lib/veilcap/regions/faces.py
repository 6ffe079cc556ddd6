"""Faces of any size, whichever way the photo lies, with the margin that hides them."""

import functools
import math
from collections.abc import Iterator

import cv2
import numpy as np

from veilcap.regions.boxes import Box
from veilcap.regions.yunet import LOWEST_SCORE, run

SEARCH_PIXELS, SEARCH_SIDE = 4_000_000, 8192  # the largest copy that is searched; this bounds time and memory
SMALLEST_SIDE = 100
TURNED_SIDE, TURNED_SCORE = 448, 0.8  # small copies are always searched turned too, for people lying down
UPRIGHT_SCORE, CROP_SIDE = 0.7, 96  # for telling from its surest face that a photo is upright
# A wrong small box costs little and a missed face costs much, so the score needed rises with the box's size: from
# LOWEST_SCORE to LARGE_SCORE, which is reached when its side is LARGE_SIDE of the photo's.
LARGE_SIDE, LARGE_SCORE = 0.3, 0.7
# The margin on each side, as a share of width and of height. A doubtful box is also badly placed, and gets more.
MARGIN, DOUBT_MARGIN = (0.2, 0.15), 0.4


def yunet(rgb: np.ndarray, threshold: float) -> list[Box]:
    """One pass at the given size: YuNet's own boxes, neither grown nor clipped. It reports no score under 0.2."""
    rows = run(rgb).tolist()
    return [Box.around(x, y, x + w, y + h, "face", round(score, 3)) for x, y, w, h, score in rows if score >= threshold]


def find_faces(rgb: np.ndarray) -> list[Box]:
    """Boxes with margins, the surest first. YuNet knows faces of 10 to 300 px, so halved copies are searched too."""
    height, width = rgb.shape[:2]
    boxes: list[Box] = []
    for x, y, w, h, score in sorted(_sightings(rgb).tolist(), key=lambda row: -row[4]):
        size = min(math.sqrt(abs(w * h) / (width * height)) / LARGE_SIDE, 1)
        face = Box.around(x, y, x + w, y + h).clipped(width, height)
        if face is None or score < LOWEST_SCORE + (LARGE_SCORE - LOWEST_SCORE) * size:
            continue
        if any(_share_inside(face, box) >= 0.9 for box in boxes):  # the same face, seen at another scale
            continue
        dx, dy = (side * (margin + DOUBT_MARGIN * (1 - score)) for side, margin in zip((w, h), MARGIN, strict=True))
        boxes.append(Box.around(x - dx, y - dy, x + w + dx, y + h + dy, "face", round(score, 3)))
    return boxes


def _sightings(rgb: np.ndarray) -> np.ndarray:
    """(N, 5) as `run` gives them: all of the photo as given and as it seems to lie, and the sure ones of other turns.

    Searching every copy in all four turns takes four times as long, so a photo that is plainly upright is spared it.
    """
    copies = list(_pyramid(rgb))

    @functools.cache
    def search(turns: int, level: int) -> np.ndarray:
        turned = np.rot90(copies[level], turns)
        found, (height, width) = run(turned), turned.shape[:2]
        for _ in range(turns):
            x, y, w, h, score = found.T
            found, height, width = np.stack([height - y - h, x, h, w, score], 1), width, height
        return found * ([rgb.shape[1] / width, rgb.shape[0] / height] * 2 + [1])

    def over(turns: int, longest: int = SEARCH_SIDE) -> np.ndarray:
        return np.concatenate([search(turns, n) for n, copy in enumerate(copies) if max(copy.shape[:2]) <= longest])

    longest = TURNED_SIDE if _is_upright(rgb, over(0)) else SEARCH_SIDE
    found = [over(turns, longest) for turns in range(4)]
    lie = int(np.argmax([np.square((rows[:, 4] - 0.5).clip(0)).sum() for rows in found]))
    return np.concatenate([over(0), over(lie), *(rows[rows[:, 4] >= TURNED_SCORE] for rows in found[1:])])


def _is_upright(rgb: np.ndarray, found: np.ndarray) -> bool:
    """Whether the surest face is a sure one, and is surer as it stands than turned."""
    x, y, w, h, score = max(found.tolist(), key=lambda row: row[4], default=[0] * 5)
    crop = Box.around(x, y, x + w, y + h).grown(2).clipped(rgb.shape[1], rgb.shape[0])
    if score < UPRIGHT_SCORE or crop is None:
        return False
    face = _resized(rgb[crop.slices], *(side * CROP_SIDE / max(crop.w, crop.h) for side in (crop.w, crop.h)))
    upright, *turned = (run(np.rot90(face, turns))[:, 4].max(initial=0) for turns in range(4))
    return bool(upright > max(turned))


def _pyramid(rgb: np.ndarray) -> Iterator[np.ndarray]:
    height, width = rgb.shape[:2]
    scale = min(1, math.sqrt(SEARCH_PIXELS / (width * height)), SEARCH_SIDE / max(width, height))
    while True:
        yield (rgb := _resized(rgb, width * scale, height * scale))
        if max(width, height) * (scale := scale / 2) < SMALLEST_SIDE:
            return


def _resized(rgb: np.ndarray, width: float, height: float) -> np.ndarray:
    return cv2.resize(rgb, (max(round(width), 1), max(round(height), 1)), interpolation=cv2.INTER_AREA)


def _share_inside(inner: Box, outer: Box) -> float:
    w = min(inner.x + inner.w, outer.x + outer.w) - max(inner.x, outer.x)
    h = min(inner.y + inner.h, outer.y + outer.h) - max(inner.y, outer.y)
    return max(w, 0) * max(h, 0) / (inner.w * inner.h)
