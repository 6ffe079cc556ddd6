"""The likeness that cells carry: all regions side by side on one sheet, as a small WebP."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from veilcap.photos import Photo
from veilcap.photos.colours import to_srgb
from veilcap.photos.strips import pixels_of
from veilcap.regions.boxes import Box, Size
from veilcap.support.errors import UsageError

DETAIL = 2  # the most pixels, each way, that a cell is compressed from
GUTTER = 2  # the cells between two patches on the sheet
WIDEST_WEBP = 16_383
GROWTH = 0.7  # the power of its bytes with which a WebP's width grows, roughly
_OVERHANG = 4  # whole pixels reach past their cells, and so past the sheet, by less than this


def sheet_of(clear: Photo, patches: Sequence[Box], shape: Size) -> Image.Image:
    """The photo's patches from left to right, in sRGB, with DETAIL pixels to a cell."""
    picture = Image.fromarray(clear.rgb)
    size = DETAIL * shape[0], DETAIL * shape[1]
    tallest = DETAIL * max(patch.h for patch in patches)
    side = DETAIL * GUTTER // 2
    crops = []
    for patch in patches:
        place = patch.scaled((1, 1), (DETAIL, DETAIL))
        crop = np.asarray(part_of(picture, size, place, Image.Resampling.LANCZOS))
        # Repeated edges cost almost no bytes.
        padding = (0, tallest - len(crop)), (side, side), (0, 0)
        crops.append(np.pad(crop, padding, "edge"))
    sheet = Image.fromarray(np.hstack(crops))
    return to_srgb(sheet, clear.profile, "RGB") if clear.profile else sheet


def part_of(picture: Image.Image, size: Size, box: Box, resample: Image.Resampling) -> Image.Image:
    """A box of the picture as it would be at another size, without resizing the rest."""
    left, right = (x * picture.width / size[0] for x in (box.x, box.right))
    top, bottom = (y * picture.height / size[1] for y in (box.y, box.bottom))
    return picture.resize((box.w, box.h), resample, (left, top, right, bottom))


def compressed(picture: Image.Image, room: int) -> bytes:
    """The largest WebP of the picture that fits in so many bytes."""

    def webp(width: int) -> bytes:
        height = max(round(picture.height * width / picture.width), 1)
        smaller = picture.resize((width, height), Image.Resampling.LANCZOS)
        stream = io.BytesIO()
        smaller.save(stream, "WEBP", quality=30, method=6)
        return stream.getvalue()

    # Each try narrows the range. How far its bytes are from the room says where to try next.
    fitting = b""
    fits = 0
    too_wide = min(picture.width, WIDEST_WEBP) + 1
    width = too_wide // 2
    while too_wide - fits > 1:
        tried = webp(width)
        guess = round(width * (room / len(tried)) ** GROWTH)
        if len(tried) <= room:
            fitting = tried
            fits = width
            guess = max(guess, width + 1)
        else:
            too_wide = width
            guess = min(guess, width - 1)
        width = guess if fits < guess < too_wide else (fits + too_wide) // 2
    if not fitting:
        raise UsageError(f"no WebP of the picture fits in {room} bytes")
    return fitting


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
    return pixels_of(picture)
