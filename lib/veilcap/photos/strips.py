"""Working on a large picture a few rows at a time, which saves memory and time."""

import numpy as np
from PIL import Image

STRIP_PIXELS = 2**18  # so few that a strip stays in the processor's cache


def strips(height: int, width: int) -> list[slice]:
    """The rows of each strip, from the top."""
    rows = max(STRIP_PIXELS // width, 1)
    return [slice(top, min(top + rows, height)) for top in range(0, height, rows)]


def pixels_of(image: Image.Image) -> np.ndarray:
    """An RGB or RGBA image as (H, W, 3 or 4) uint8. `np.array` would make three whole copies."""
    pixels = np.empty((image.height, image.width, len(image.getbands())), np.uint8)
    for rows in strips(image.height, image.width):
        strip = image.crop((0, rows.start, image.width, rows.stop))
        pixels[rows] = np.asarray(strip)
    return pixels
