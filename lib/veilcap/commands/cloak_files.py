"""The files that `cloak` reads and writes, and what a protected one carries along."""

import io
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Literal

from PIL import Image

from veilcap.photos import Photo, Source, encode_jpeg, encode_png, name_of
from veilcap.protection.destinations import has_suffix, warn_of_losses
from veilcap.protection.envelope import PhotoFile
from veilcap.protection.protected import ProtectedPhoto, open_photo
from veilcap.support.errors import VeilcapError, VeilcapWarning
from veilcap.support.files import PathLike
from veilcap.support.settings import check_value


def output_suffix(format: str | None, output: PathLike | None) -> str:
    """A cloak is a PNG, unless the format or else the output's name asks for a JPEG."""
    check_value("format", format, Literal["png", "jpeg"] | None)
    if format == "jpeg":
        return ".jpg"
    if format is None and output and has_suffix(Path(output), ".jpg"):
        return ".jpg"
    return ".png"


def open_to_cloak(source: Source, jpeg: bool) -> Photo:
    """Read a photo, and refuse one that cannot be cloaked, or not as a JPEG."""
    name = name_of(source)
    photo = open_photo(source)
    may_change = photo.outside
    if not may_change.any():
        raise VeilcapError(
            f"{name}: every pixel is encrypted or partly transparent, so none may change"
        )
    if jpeg and not may_change.all():
        raise VeilcapError(
            f"{name}: a JPEG would destroy its encrypted or transparent pixels; write a PNG"
        )

    if isinstance(photo, ProtectedPhoto):
        message = (
            f"{name} is protected: keep the output as a PNG, "
            "since saving it as JPEG destroys its regions for good"
        )
        warnings.warn(message, VeilcapWarning, stacklevel=3)
    # Every camera's photo has metadata, and a copy that is made for sharing is better without it.
    warn_of_losses(name, [loss for loss in photo.lost if loss != "metadata"])
    return photo


def saved_as_file(photo: Photo, jpeg: bool, payload: bytes = b"") -> tuple[bytes, Photo]:
    """The bytes of the photo's file, and the photo that is read back from them.

    `payload` is an envelope's encrypted original, which follows the picture in the file.
    """
    picture = encode_jpeg(photo) if jpeg else encode_png(photo)
    saved = open_photo(Image.open(io.BytesIO(picture)))
    content = picture + payload
    if isinstance(saved, ProtectedPhoto):  # it keeps its regions, which a captioner may read
        saved = replace(saved, content=content)
    elif payload:
        saved = PhotoFile(saved.pixels, saved.profile, content=content)
    return content, saved
