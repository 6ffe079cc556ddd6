"""Small photos with and without faces, and ways to look at what was made of them."""

from pathlib import Path

import numpy as np
from PIL import Image

from veilcap import Box
from veilcap.data.samples import sample

PORTRAIT = Image.fromarray(sample("astronaut").pixels[:256, 100:356])
FACE = Box(82, 74, 84, 96)  # in the portrait, model-labelled
PAIR = Image.fromarray(np.hstack([PORTRAIT, PORTRAIT]))
SECOND_FACE = Box(FACE.x + 256, FACE.y, FACE.w, FACE.h)
EMPTY = Image.new("RGB", (64, 48), "teal")


def contents(folder):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def is_hidden(path, box):
    """Whether the picture is flat grey there, but for what JPEG does to the edges."""
    with Image.open(path) as image:
        levels = np.asarray(image.convert("RGB"))[box.slices].astype(int)
    return np.median(abs(levels - 128).max(axis=2)) <= 2 and abs(levels - 128).mean() < 6


def count(output):
    """The last line that a command printed."""
    return output.splitlines()[-1]
