"""Rectangles on an upright photo."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageDraw

from veilcap.support.errors import VeilcapError

MAX_BOXES = 10_000  # on one photo
Size = tuple[int, int]  # width and height


@dataclass(frozen=True)
class Box:
    """Whole pixels: `x, y` is the top left corner. `kind` and `score` say what found it."""

    x: int
    y: int
    w: int
    h: int
    kind: str = "box"
    score: float = 1.0

    @classmethod
    def around(
        cls,
        left: float,
        top: float,
        right: float,
        bottom: float,
        kind: str = "box",
        score: float = 1.0,
    ) -> "Box":
        """The smallest box that covers the given edges."""
        x = math.floor(left)
        y = math.floor(top)
        w = max(math.ceil(right) - x, 1)
        h = max(math.ceil(bottom) - y, 1)
        return cls(x, y, w, h, kind, score)

    @property
    def place(self) -> tuple[int, int, int, int]:
        return self.x, self.y, self.w, self.h

    @property
    def as_flag(self) -> str:
        """As `--box` and `--keep` take it."""
        return ",".join(map(str, self.place))

    @property
    def right(self) -> int:
        return self.x + self.w

    @property
    def bottom(self) -> int:
        return self.y + self.h

    @property
    def area(self) -> int:
        return self.w * self.h

    @property
    def slices(self) -> tuple[slice, slice]:
        """Rows and columns, for a box that lies inside the photo."""
        return slice(self.y, self.bottom), slice(self.x, self.right)

    def inside(self, other: "Box") -> "Box | None":
        """The part that lies in the other box, or None if there is none."""
        x = max(self.x, other.x)
        y = max(self.y, other.y)
        w = min(self.right, other.right) - x
        h = min(self.bottom, other.bottom) - y
        if w <= 0 or h <= 0:
            return None
        return Box(x, y, w, h, self.kind, self.score)

    def clipped(self, width: int, height: int) -> "Box | None":
        """The part inside a photo of this size, or None if there is none."""
        return self.inside(Box(0, 0, width, height))

    def shared_area(self, other: "Box") -> int:
        part = self.inside(other)
        return part.area if part else 0

    def iou(self, other: "Box") -> float:
        """Intersection over union: 1 for the same place, and 0 for places apart."""
        shared = self.shared_area(other)
        return shared / (self.area + other.area - shared)

    def grown(self, factor: float) -> "Box":
        """Scaled about its centre."""
        dx = self.w * (factor - 1) / 2
        dy = self.h * (factor - 1) / 2
        edges = self.x - dx, self.y - dy, self.right + dx, self.bottom + dy
        return Box.around(*edges, self.kind, self.score)

    def scaled(self, old: Size, new: Size) -> "Box":
        """The smallest box that covers this one once its picture is resized."""
        left, right = (x * new[0] / old[0] for x in (self.x, self.right))
        top, bottom = (y * new[1] / old[1] for y in (self.y, self.bottom))
        return Box.around(left, top, right, bottom, self.kind, self.score)

    def without(self, other: "Box") -> list["Box"]:
        """Up to four parts that lie around the other box."""
        hole = other.inside(self)
        if hole is None:
            return [self]
        above = replace(self, h=hole.y - self.y)
        below = replace(self, y=hole.bottom, h=self.bottom - hole.bottom)
        left = replace(self, y=hole.y, w=hole.x - self.x, h=hole.h)
        right = replace(left, x=hole.right, w=self.right - hole.right)
        return [part for part in (above, below, left, right) if part.area]


def clip_all(boxes: Sequence[Box], size: Size, name: str) -> tuple[Box, ...]:
    """The boxes clipped to the named photo. One that is wholly outside it is a mistake."""
    if len(boxes) > MAX_BOXES:
        raise VeilcapError(f"{name}: {len(boxes):,} boxes are over the limit of {MAX_BOXES:,}")
    width, height = size
    clipped = []
    for box in boxes:
        inside = box.clipped(width, height)
        if inside is None:
            raise VeilcapError(
                f"{name}: the box {box.as_flag} is outside the {width}x{height} photo"
            )
        clipped.append(inside)
    return tuple(clipped)


def union(boxes: Iterable[Box], width: int, height: int) -> np.ndarray:
    """A (height, width) mask that is true inside any of the boxes."""
    mask = np.zeros((height, width), bool)
    for box in boxes:
        if inside := box.clipped(width, height):
            mask[inside.slices] = True
    return mask


def outlined(rgb: np.ndarray, boxes: Iterable[Box]) -> np.ndarray:
    """A copy of the (H, W, 3) uint8 photo with the boxes drawn on it, in yellow on black."""
    image = Image.fromarray(rgb)
    pen = ImageDraw.Draw(image)
    line = max(max(image.size) // 500, 1)
    for box in boxes:
        corners = box.x, box.y, box.right - 1, box.bottom - 1
        pen.rectangle(corners, outline="black", width=3 * line)
        pen.rectangle(corners, outline="yellow", width=2 * line)
    return np.array(image)
