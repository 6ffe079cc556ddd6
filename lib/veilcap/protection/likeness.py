"""The likeness that cells carry: all regions side by side on one sheet, as a small WebP."""

import bisect
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from veilcap.regions.boxes import Box, Size

DETAIL = 2  # the most pixels, each way, that a cell is compressed from
GUTTER = 2  # the cells between two patches on the sheet
WIDEST_WEBP = 16_383
_OVERHANG = 4  # whole pixels reach past their cells, and so past the sheet, by less than this


def sheet_of(clear: np.ndarray, patches: Sequence[Box]) -> Image.Image:
    """The patches of a picture that has DETAIL pixels to a cell, from left to right."""
    tallest = DETAIL * max(patch.h for patch in patches)
    side = DETAIL * GUTTER // 2
    crops = []
    for patch in patches:
        crop = clear[patch.scaled((1, 1), (DETAIL, DETAIL)).slices]
        # Repeated edges cost almost no bytes.
        padding = (0, tallest - len(crop)), (side, side), (0, 0)
        crops.append(np.pad(crop, padding, "edge"))
    return Image.fromarray(np.hstack(crops))


def compressed(picture: Image.Image, room: int) -> bytes:
    """The largest WebP of the picture that fits in so many bytes."""

    def webp(width: int) -> bytes:
        height = max(round(picture.height * width / picture.width), 1)
        smaller = picture.resize((width, height), Image.Resampling.LANCZOS)
        stream = io.BytesIO()
        smaller.save(stream, "WEBP", quality=30, method=6)
        return stream.getvalue()

    widths = range(1, min(picture.width, WIDEST_WEBP) + 1)
    return webp(bisect.bisect(widths, room, key=lambda width: len(webp(width))))


def pasted(rgb: np.ndarray, sheet: np.ndarray, patches: Sequence[Box], shape: Size) -> np.ndarray:
    """The picture with each patch of the sheet in its place. `shape` is the grid of cells."""
    picture = Image.fromarray(rgb)
    columns = sum(patch.w + GUTTER for patch in patches)
    rows = max(patch.h for patch in patches)
    pixels_per_cell = np.divide(sheet.shape[1::-1], (columns, rows))  # on the sheet
    padding = (_OVERHANG, _OVERHANG), (_OVERHANG, _OVERHANG), (0, 0)
    padded = Image.fromarray(np.pad(sheet, padding, "edge"))

    left = GUTTER / 2  # where the patch begins on the sheet, in cells
    for patch in patches:
        x, y, w, h = patch.scaled(shape, picture.size).place
        corners = np.divide([(x, y), (x + w, y + h)], picture.size) * shape  # on the grid
        corners += left - patch.x, -patch.y  # on the sheet
        (x0, y0), (x1, y1) = corners * pixels_per_cell + _OVERHANG
        part = padded.resize((w, h), Image.Resampling.LANCZOS, (x0, y0, x1, y1))
        picture.paste(part, (x, y))
        left += patch.w + GUTTER
    return np.array(picture)
