"""What `--keep-metadata` leaves readable: short EXIF values, and never a picture."""

import io
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from PIL import Image
from PIL.ExifTags import IFD, Base

LONGEST_VALUE = 200  # in characters; no thumbnail fits in that
_MAIN_TAGS = (
    Base.DateTime,
    Base.Make,
    Base.Model,
    Base.Software,
    Base.Artist,
    Base.Copyright,
    Base.ImageDescription,
)
# These point into the original file, or would no longer be true of the picture.
_DROPPED_TAGS = (
    IFD.Interop,
    Base.MakerNote,
    Base.ExifImageWidth,
    Base.ExifImageHeight,
    Base.ColorSpace,
)


def short_exif(original: bytes) -> bytes:
    """The date, place, camera and other short values of a photo's file, written anew.

    On damaged metadata Pillow raises nearly every built-in type. Only the damaged part is left out.
    """
    kept = Image.Exif()
    with suppress(Exception), Image.open(io.BytesIO(original)) as image:
        exif = image.getexif()
        for tag in _MAIN_TAGS:
            with suppress(Exception):
                kept.update(_writable({tag: exif[tag]}))
        for directory in (IFD.Exif, IFD.GPSInfo):
            with suppress(Exception):
                if values := _writable(exif.get_ifd(directory), directory):
                    kept[directory] = values
    return kept.tobytes() if kept else b""


def _writable(values: Mapping[int, Any], directory: int | None = None) -> dict[int, Any]:
    """The short values, less any that is not of the type that its tag demands."""
    kept = {}
    for tag, value in values.items():
        if tag in _DROPPED_TAGS or len(repr(value)) >= LONGEST_VALUE:
            continue
        trial = Image.Exif()
        if directory is None:
            trial[tag] = value
        else:
            trial[directory] = {tag: value}
        with suppress(Exception):
            trial.tobytes()
            kept[tag] = value
    return kept
