"""Rectangles on an upright photo."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageDraw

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
        x, y = math.floor(left), math.floor(top)
        return cls(x, y, max(math.ceil(right) - x, 1), max(math.ceil(bottom) - y, 1), kind, score)

    @property
    def slices(self) -> tuple[slice, slice]:
        """Rows and columns, for a box that lies inside the photo."""
        return slice(self.y, self.y + self.h), slice(self.x, self.x + self.w)

    def clipped(self, width: int, height: int) -> "Box | None":
        """The part inside a photo of this size, or None if there is none."""
        x, y = max(self.x, 0), max(self.y, 0)
        w, h = min(self.x + self.w, width) - x, min(self.y + self.h, height) - y
        return replace(self, x=x, y=y, w=w, h=h) if w > 0 and h > 0 else None

    def grown(self, factor: float) -> "Box":
        """Scaled about its centre."""
        dx, dy = self.w * (factor - 1) / 2, self.h * (factor - 1) / 2
        return Box.around(
            self.x - dx,
            self.y - dy,
            self.x + self.w + dx,
            self.y + self.h + dy,
            self.kind,
            self.score,
        )

    def scaled(self, old: Size, new: Size) -> "Box":
        """The smallest box that covers this one once its picture is resized."""
        left, right = self.x * new[0] / old[0], (self.x + self.w) * new[0] / old[0]
        return Box.around(
            left, self.y * new[1] / old[1], right, (self.y + self.h) * new[1] / old[1], self.kind
        )

    def without(self, clear: "Box") -> list["Box"]:
        """Up to four parts that lie around the `clear` box; nothing, if this is a face whose centre is in it."""
        x, y = clear.x - self.x, clear.y - self.y
        if (hole := Box(x, y, clear.w, clear.h).clipped(self.w, self.h)) is None:
            return [self]
        if (
            self.kind == "face"
            and x <= self.w / 2 <= x + clear.w
            and y <= self.h / 2 <= y + clear.h
        ):
            return []
        right, low = hole.x + hole.w, hole.y + hole.h
        parts = [(0, 0, self.w, hole.y), (0, low, self.w, self.h - low)]
        parts += [(0, hole.y, hole.x, hole.h), (right, hole.y, self.w - right, hole.h)]
        return [
            replace(self, x=self.x + x, y=self.y + y, w=w, h=h) for x, y, w, h in parts if w and h
        ]


def union(boxes: Iterable[Box], width: int, height: int) -> np.ndarray:
    """A (height, width) mask that is true inside any of the boxes."""
    mask = np.zeros((height, width), bool)
    for box in boxes:
        if inside := box.clipped(width, height):
            mask[inside.slices] = True
    return mask


def outlined(rgb: np.ndarray, boxes: Iterable[Box]) -> np.ndarray:
    """A copy of the (H, W, 3) uint8 photo with the boxes drawn on it, in yellow edged with black."""
    image = Image.fromarray(rgb)
    pen, line = ImageDraw.Draw(image), max(max(image.size) // 500, 1)
    for box in boxes:
        corners = box.x, box.y, box.x + box.w - 1, box.y + box.h - 1
        pen.rectangle(corners, outline="black", width=3 * line)
        pen.rectangle(corners, outline="yellow", width=2 * line)
    return np.array(image)
