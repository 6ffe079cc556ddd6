"""Making a protected file: a picture that hides the regions, and the original behind it."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from veilcap.photos import Photo, Source, encode_png, name_of
from veilcap.photos.colours import to_srgb
from veilcap.photos.strips import pixels_of
from veilcap.protection import cells
from veilcap.protection.envelope import Original, PhotoFile, find_seam, original_of, wrap
from veilcap.protection.keyring import Keyring
from veilcap.protection.keys import Key
from veilcap.protection.metadata import short_exif
from veilcap.protection.protected import ProtectedPhoto, open_photo
from veilcap.protection.sealing import seal
from veilcap.regions.boxes import Box, Size, clip_all
from veilcap.support.errors import UsageError, VeilcapError
from veilcap.support.limits import LongerSide
from veilcap.support.settings import check_settings

LONGEST_JPEG_SIDE = 65_500
LEAST_CELLS_SIDE = 1080  # cells survive resizing down to this longer side
USUAL_CELLS_SIDE = 1280  # and a smaller photo is enlarged to this one, to leave a margin
QUALITY = 85
CELLS_QUALITY = 90
THRIFTY_QUALITIES = (85, 75, 65, 55, 45)  # below these a picture looks coarse
PADDING = 13_000  # more bytes than tar and age add


@dataclass(frozen=True)
class Options:
    """How the visible picture is made. Its regions are grey, unless they hold cells or noise."""

    format: Literal["jpeg", "png"] | None = None  # None is a JPEG, or with a cipher a PNG
    size: LongerSide | None = None
    survive: Literal["jpeg"] | None = None  # cells, which carry a likeness through a chat app
    cipher: Literal["aes", "drpe"] | None = None  # paper 1's picture, with ciphertext in place
    keep_metadata: bool = False

    def __post_init__(self) -> None:
        check_settings(self)
        if self.survive and self.size and self.size < LEAST_CELLS_SIDE:
            raise UsageError(f"--survive needs a size of {LEAST_CELLS_SIDE} or more")
        if self.cipher and (self.format == "jpeg" or self.size or self.survive):
            raise UsageError(
                "--cipher writes a PNG at full size, as a JPEG, --size or --survive would spoil "
                "its ciphertext; leave out --cipher, and the original is encrypted all the same"
            )

    @property
    def suffix(self) -> str:
        return ".png" if self.format == "png" or self.cipher else ".jpg"


def open_unprotected(source: Source) -> Photo:
    photo = open_photo(source)
    if isinstance(photo, ProtectedPhoto) or find_seam(source):
        raise VeilcapError(f"{name_of(source)}: already protected; reveal it first")
    return photo


def is_protected(file: Path) -> bool:
    try:
        return bool(find_seam(file)) or isinstance(open_photo(file), ProtectedPhoto)
    except VeilcapError:
        return False


def make_protected(
    source: Source, photo: Photo, boxes: Sequence[Box], keys: Keyring, options: Options
) -> ProtectedPhoto | PhotoFile:
    """Hide the boxes of the photo that was read from `source`. The file is the result's `content`.

    Without boxes the whole picture shows, and only the rest of the original is hidden.
    """
    name = name_of(source)
    boxes = clip_all(boxes, photo.size, name)
    original = original_of(source, photo)
    exif = short_exif(original.content) if options.keep_metadata else b""

    if options.cipher and boxes:
        # With only others' keys, a key that nobody keeps makes the noise. They get the original.
        key = next((own for own in keys.keys if own.secret), Key.generate())
        sealed = seal(photo, boxes, key, options.cipher, name)
        return replace(sealed, content=wrap(encode_png(sealed, exif), original, keys))

    with_cells = bool(options.survive and boxes)
    size = _picture_size(photo.size, options, with_cells)
    places = [box.scaled(photo.size, size) for box in boxes]
    pixels = _greyed(photo, boxes, size)
    if with_cells:
        places = cells.carry(photo, pixels, places, keys, name)

    if options.suffix == ".png":
        picture = encode_png(Photo(pixels), exif)
    elif with_cells:
        picture = _jpeg(pixels, CELLS_QUALITY, exif)
    elif options.size:
        picture = _thrifty_jpeg(pixels, original, exif)
    else:
        picture = _jpeg(pixels, QUALITY, exif)
    return PhotoFile(pixels, content=wrap(picture, original, keys), boxes=tuple(places))


def _picture_size(size: Size, options: Options, with_cells: bool) -> Size:
    longer = max(size)
    if with_cells:
        longer = max(longer, USUAL_CELLS_SIDE)
    if options.size:
        longer = min(longer, options.size)
    if options.suffix == ".jpg":
        longer = min(longer, LONGEST_JPEG_SIDE)
    width, height = (max(round(side * longer / max(size)), 1) for side in size)
    return width, height


def _greyed(photo: Photo, boxes: Sequence[Box], size: Size) -> np.ndarray:
    """(H, W, 3) uint8 of the given size, which depends on no pixel inside the boxes."""
    pixels = photo.rgb.copy()
    # Grey goes on before the resizing, which would spread the regions over their edges,
    for box in boxes:
        pixels[box.slices] = cells.GREY
    if size != photo.size or photo.profile:
        pixels = _in_srgb(pixels, photo.profile, size)
    # and again after it, so that the boxes are flat.
    for box in boxes:
        pixels[box.scaled(photo.size, size).slices] = cells.GREY
    return pixels


def _in_srgb(pixels: np.ndarray, profile: bytes | None, size: Size) -> np.ndarray:
    """The pixels at this size, and free of their colour profile, which can name the device."""
    image = Image.fromarray(pixels)
    if size != image.size:
        image = image.resize(size, Image.Resampling.LANCZOS, reducing_gap=2)
    if profile:
        image = to_srgb(image, profile, "RGB")
    return pixels_of(image)


def _jpeg(pixels: np.ndarray, quality: int, exif: bytes, optimize: bool = False) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=quality, optimize=optimize, exif=exif)
    return stream.getvalue()


def _thrifty_jpeg(pixels: np.ndarray, original: Original, exif: bytes) -> bytes:
    """At the best quality with which the file grows by a third at most, or else at the least."""
    room = len(original.content) / 3 - PADDING
    if len(original.content) < 10 * PADDING:  # a small file is not worth the loss
        return _jpeg(pixels, QUALITY, exif, optimize=True)
    for quality in THRIFTY_QUALITIES:
        picture = _jpeg(pixels, quality, exif, optimize=True)
        if len(picture) <= room:
            break
    return picture
