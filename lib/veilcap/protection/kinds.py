"""The last step of `protect`, and its inverse: a PNG with noise, an envelope, or cells (docs/file-format.md)."""

import hashlib
import io
import mmap
import re
import tarfile
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.ExifTags import IFD, Base

from veilcap.photos import NotAPicture, Photo, Source, encode_png, name_of, read_photo
from veilcap.photos.colours import to_srgb
from veilcap.protection import cells
from veilcap.protection.container import CIPHERS, damaged
from veilcap.protection.keys import Keyring
from veilcap.protection.protected import ProtectedPhoto, open_photo
from veilcap.protection.sealing import seal, unseal
from veilcap.regions.boxes import Box
from veilcap.support.errors import (
    NotProtected,
    UsageError,
    VeilcapWarning,
    check_choices,
    check_format,
    check_limits,
)
from veilcap.support.files import PathLike

SURVIVES, ENLARGED = (
    1080,
    1280,
)  # the least longer side that cells survive, and that which a small photo is given
VERSION, PADDING = 1, 13_000  # the envelope's; and more bytes than tar and age add
DRPE_WARNING = (
    "DRPE is for study, not for secrets: it gives away the energy of each channel in each region"
)
_SEAM = re.compile(rb"\nveilcap/envelope/(\d{1,9})\n")
_FACTS = (
    Base.DateTime,
    Base.Make,
    Base.Model,
    Base.Software,
    Base.Artist,
    Base.Copyright,
    Base.ImageDescription,
)
_DROPPED = IFD.Interop, Base.MakerNote, Base.ExifImageWidth, Base.ExifImageHeight, Base.ColorSpace


@dataclass(frozen=True, eq=False, kw_only=True)
class PhotoFile(Photo):
    """A photo with the bytes of its file: a protected one with its `boxes`, or an original with its `name`."""

    content: bytes = field(repr=False)
    boxes: Sequence[Box] = ()
    name: str = ""


class Kind:
    """What to write, and for whom. What the PNG with noise cannot do makes it a JPEG, unless a PNG is asked for."""

    def __init__(
        self,
        keys: Keyring,
        to: object,
        cipher: str,
        format: str | None,
        size: int | None,
        survive: object,
        exif: bool,
    ) -> None:
        self.keys, self.cipher, self.size, self.survive, self.keep_metadata = (
            keys,
            cipher,
            size,
            survive,
            exif,
        )
        self.noise_key = (
            None if size or survive or exif or format == "jpeg" or keys.recipients[1:] else keys.key
        )
        self.format = format or (
            "png" if self.noise_key or str(to).lower().endswith(".png") else "jpeg"
        )
        self.suffix = ".png" if self.format == "png" else ".jpg"
        check_choices(
            self, {"cipher": CIPHERS if self.noise_key else ["aes"], "format": ["png", "jpeg"]}
        )
        check_limits(size=size)
        if survive and (survive != "jpeg" or (size or SURVIVES) < SURVIVES):
            raise UsageError(f"what a photo can survive is 'jpeg', at a size of {SURVIVES} or more")
        if cipher == "drpe":
            warnings.warn(DRPE_WARNING, VeilcapWarning, stacklevel=3)

    def make(
        self, source: Source, photo: Photo, boxes: Sequence[Box]
    ) -> ProtectedPhoto | PhotoFile:
        """Noise, cells, or grey with the original behind the picture, which is an envelope; without boxes, a copy."""
        if self.noise_key and boxes:
            return seal(photo, boxes, self.noise_key, self.cipher, name_of(source))
        original, name = (
            (Path(source).read_bytes(), Path(source).name)
            if isinstance(source, PathLike)
            else (b"", "")
        )
        exif, image = _facts(original) if self.keep_metadata else b"", Image.fromarray(photo.rgb)
        image = (
            to_srgb(image, photo.profile, "RGB") if photo.profile else image
        )  # a profile can name the device
        clear = image.copy() if self.survive and boxes else None
        scale = min(max(*photo.size, ENLARGED if clear else 0), self.size or np.inf) / max(
            photo.size
        )
        size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
        for box in boxes:  # before resizing and coding, which would spread them
            image.paste((cells.GREY,) * 3, (box.x, box.y, box.x + box.w, box.y + box.h))
        pixels = np.array(image.resize(size, Image.Resampling.LANCZOS, reducing_gap=2))
        for box in (places := [box.scaled(photo.size, size) for box in boxes]):
            pixels[box.slices] = cells.GREY
        places = cells.carry(clear, pixels, places, self.keys, name_of(source)) if clear else places
        thrifty = self.size and boxes and len(original) > 10 * PADDING and self.format == "jpeg"
        for quality in [90] if clear else range(85, 10 if thrifty else 80, -10):
            Image.fromarray(pixels).save(
                stream := io.BytesIO(), self.format, quality=quality, optimize=True, exif=exif
            )
            if stream.tell() + PADDING <= len(original) / 3:  # the most that a photo should grow by
                break
        if quality < 45:
            warnings.warn(
                "to keep some small files small, --size made their pictures coarse",
                VeilcapWarning,
                2,
            )
        if clear or not boxes:
            lost = tuple(what for what in photo.lost if what != "metadata" or not exif)
            return PhotoFile(pixels, None, lost, content=stream.getvalue(), boxes=places)
        content = _wrap(
            stream.getvalue(),
            original or encode_png(photo),
            name.lstrip(".") or "image.png",
            self.keys,
        )
        return PhotoFile(pixels, content=content, boxes=places)


def reveal(source: Source, keys: Keyring) -> Photo:
    """Open a file of any kind."""
    name = name_of(source)
    if seam := seam_in(source):
        return _unwrap(seam, keys, name)
    try:
        photo = open_photo(source, strict=True)
    except NotAPicture as error:
        raise NotProtected(str(error)) from None
    return (
        unseal(photo, keys.key, name)
        if isinstance(photo, ProtectedPhoto)
        else cells.recover(photo, keys, name)
    )


def is_protected(source: Source, photo: Photo, in_cells: bool = True) -> bool:
    """Whether the photo, opened from this source, is of one of the three kinds. Cells take a search."""
    return isinstance(photo, ProtectedPhoto) or bool(
        seam_in(source) or (in_cells and any(cells.sightings(photo.rgb)))
    )


def seam_in(source: Source) -> re.Match[bytes] | None:
    """The line between an envelope's picture and its payload, which gives the version."""
    if (
        isinstance(source, PathLike | Image.Image)
        and (path := Path(name_of(source))).is_file()
        and path.stat().st_size
    ):
        with path.open("rb") as stream:
            return _SEAM.search(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
    return _SEAM.search(getattr(source, "content", b""))


def _wrap(picture: bytes, original: bytes, name: str, keys: Keyring) -> bytes:
    front, member = picture + b"\nveilcap/envelope/%d\n" % VERSION, tarfile.TarInfo(name)
    member.size, member.mode, member.pax_headers = (
        len(original),
        0o600,
        {"comment": hashlib.sha256(front).hexdigest()},
    )
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w", encoding="utf-8") as archive:
        archive.addfile(member, io.BytesIO(original))
    return front + keys.encrypt(stream.getvalue())


def _unwrap(seam: re.Match[bytes], keys: Keyring, name: str) -> PhotoFile:
    """Anyone who knows a recipient can write to it, so nothing inside is trusted."""
    check_format(name, int(seam[1]), VERSION)
    front, plain = seam.string[: seam.end()], keys.decrypt(seam.string[seam.end() :], name)
    with (
        suppress(tarfile.TarError),
        tarfile.open(fileobj=io.BytesIO(plain), mode="r:", encoding="utf-8") as archive,
    ):
        if (member := archive.next()) and [member.name] == re.findall(
            r"^[^.\0][^\0]*", Path(member.name).name
        ):
            if member.pax_headers.get("comment") != hashlib.sha256(front).hexdigest():
                raise damaged(name, "its picture has changed since it was protected")
            photo = read_photo(
                name, content=(content := plain[member.offset_data :][: member.size])
            )
            own = re.sub(r"[\0-\x1f\x7f\\]", "_", member.name)
            if Path(own).suffix.lower() not in (
                "",
                *Image.registered_extensions(),
            ):  # a picture can be a script too
                own += f".{Image.open(io.BytesIO(content)).format}".lower()
            return PhotoFile(photo.pixels, photo.profile, content=content, name=own)
    raise damaged(name, "its payload holds no file with a plain name")


def _facts(original: bytes) -> bytes:
    """The EXIF's date, place, camera and other short values, written anew, so that no picture can be among them."""
    with suppress(Exception):  # on damaged metadata, Pillow raises nearly every built-in type
        exif, kept = Image.open(io.BytesIO(original)).getexif(), Image.Exif()
        parts: list = [
            {n: exif[n] for n in _FACTS if n in exif},
            exif.get_ifd(IFD.Exif),
            exif.get_ifd(IFD.GPSInfo),
        ]
        main, *more = (
            {n: part[n] for n in part if n not in _DROPPED and len(repr(part[n])) < 200}
            for part in parts
        )
        kept.update(
            main
            | {part: tags for part, tags in zip((IFD.Exif, IFD.GPSInfo), more, strict=True) if tags}
        )
        return kept.tobytes() if kept else b""
    return b""
