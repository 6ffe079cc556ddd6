"""Faces of any size, whichever way the photo lies, with the margin that hides them."""

import functools
import math
from collections.abc import Iterator

import cv2
import numpy as np

from veilcap.regions.boxes import Box
from veilcap.regions.yunet import LOWEST_SCORE, run

SEARCH_PIXELS, SEARCH_SIDE = (
    4_000_000,
    8192,
)  # the largest copy that is searched; this bounds time and memory
SMALLEST_SIDE = 100
TURNED_SIDE, TURNED_SCORE = (
    448,
    0.8,
)  # small copies are always searched turned too, for people lying down
UPRIGHT_SCORE, CROP_SIDE = 0.7, 96  # for telling from its surest face that a photo is upright
# The scores needed, at the sensitivities 0, 0.5 and 1. Weak boxes are mostly false, but for those beside a sure face,
# no larger than it and not specks. A wrong small box costs little and a missed face costs much, so the score needed
# also rises with the box's size, to LARGE when its side is LARGE_SIDE of the photo's.
BESIDE_SURE, ALONE, LARGE = (
    (0.8, LOWEST_SCORE, LOWEST_SCORE),
    (0.8, 0.5, LOWEST_SCORE),
    (0.8, 0.7, 0.5),
)
SURE_SCORE, SPECK, LARGE_SIDE = 0.8, 0.008, 0.3
# The margin on each side, as a share of width and of height. A doubtful box is also badly placed, and gets more.
MARGIN, DOUBT_MARGIN = (0.15, 0.1), 0.65


def yunet(rgb: np.ndarray, threshold: float) -> list[Box]:
    """One pass at the given size: YuNet's own boxes, neither grown nor clipped. It reports no score under 0.2."""
    rows = run(rgb).tolist()
    return [
        Box.around(x, y, x + w, y + h, "face", round(score, 3))
        for x, y, w, h, score in rows
        if score >= threshold
    ]


def find_faces(rgb: np.ndarray, sensitivity: float = 0.5) -> list[Box]:
    """Boxes with margins, the surest first. YuNet knows faces of 10 to 300 px, so halved copies are searched too."""
    (height, width), seen = rgb.shape[:2], _sightings(rgb)
    sides = seen[:, 2:4].max(1)
    beside = (sides >= SPECK * max(width, height)) & (
        sides <= sides[seen[:, 4] >= SURE_SCORE].max(initial=0)
    )
    helped, alone, large = (
        np.interp(sensitivity, (0, 0.5, 1), scores) for scores in (BESIDE_SURE, ALONE, LARGE)
    )
    seen, boxes, sure = (
        seen[seen[:, 4] >= np.where(beside, helped, alone)],
        list[Box](),
        list[Box](),
    )
    for x, y, w, h, score in sorted(seen.tolist(), key=lambda row: -row[4]):
        size = min(math.sqrt(abs(w * h) / (width * height)) / LARGE_SIDE, 1)
        face = Box.around(x, y, x + w, y + h).clipped(width, height)
        if face is None or score < LOWEST_SCORE + (large - LOWEST_SCORE) * size:
            continue
        loose = any(
            _share_inside(each, face) >= 0.8 and w * h <= 4 * each.w * each.h for each in sure
        )
        if loose or any(
            _share_inside(face, box) >= 0.9 for box in boxes
        ):  # the same face, seen at another scale
            continue
        sure += [face] if score >= SURE_SCORE else []
        dx, dy = (
            side * (margin + DOUBT_MARGIN * (1 - score))
            for side, margin in zip((w, h), MARGIN, strict=True)
        )
        boxes.append(Box.around(x - dx, y - dy, x + w + dx, y + h + dy, "face", round(score, 3)))
    return boxes


def _sightings(rgb: np.ndarray) -> np.ndarray:
    """(N, 5) as `run` gives them: all of the photo as given and as it seems to lie, and the sure ones of other turns.

    Searching every copy in all four turns takes four times as long, so a photo that is plainly upright is spared it.
    """
    copies = list(_pyramid(rgb))

    @functools.cache
    def search(turns: int, level: int, mirrored: bool = False) -> np.ndarray:
        turned = np.rot90(copies[level], turns)
        found, (height, width) = run(turned[:, :: -1 if mirrored else 1]), turned.shape[:2]
        found[:, 0] = width - found[:, 0] - found[:, 2] if mirrored else found[:, 0]
        for _ in range(turns):
            x, y, w, h, score = found.T
            found, height, width = np.stack([height - y - h, x, h, w, score], 1), width, height
        return found * ([rgb.shape[1] / width, rgb.shape[0] / height] * 2 + [1])

    def over(turns: int, longest: int = SEARCH_SIDE) -> np.ndarray:
        return np.concatenate(
            [search(turns, n) for n, copy in enumerate(copies) if max(copy.shape[:2]) <= longest]
        )

    longest = TURNED_SIDE if _is_upright(rgb, over(0)) else SEARCH_SIDE
    found = [over(turns, longest) for turns in range(4)]
    lie = int(np.argmax([np.square((rows[:, 4] - 0.5).clip(0)).sum() for rows in found]))
    has_face = (
        over(lie)[:, 4] >= SURE_SCORE
    ).any()  # its mirror image then shows a few more, for a third of the time
    mirrored = [search(lie, level, True) for level in range(1, len(copies)) if has_face]
    return np.concatenate(
        [over(0), over(lie), *mirrored, *(rows[rows[:, 4] >= TURNED_SCORE] for rows in found[1:])]
    )


def _is_upright(rgb: np.ndarray, found: np.ndarray) -> bool:
    """Whether the surest face is a sure one, and is surer as it stands than turned."""
    x, y, w, h, score = max(found.tolist(), key=lambda row: row[4], default=[0] * 5)
    crop = Box.around(x, y, x + w, y + h).grown(2).clipped(rgb.shape[1], rgb.shape[0])
    if score < UPRIGHT_SCORE or crop is None:
        return False
    face = _resized(
        rgb[crop.slices], *(side * CROP_SIDE / max(crop.w, crop.h) for side in (crop.w, crop.h))
    )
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
    return cv2.resize(
        rgb, (max(round(width), 1), max(round(height), 1)), interpolation=cv2.INTER_AREA
    )


def _share_inside(inner: Box, outer: Box) -> float:
    w = min(inner.x + inner.w, outer.x + outer.w) - max(inner.x, outer.x)
    h = min(inner.y + inner.h, outer.y + outer.h) - max(inner.y, outer.y)
    return max(w, 0) * max(h, 0) / (inner.w * inner.h)
