"""The last step of `protect`, and its inverse: a PNG with noise, an envelope, or cells (docs/file-format.md)."""

import hashlib
import io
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

from veilcap.colours import to_srgb
from veilcap.errors import NotProtected, UsageError, VeilcapWarning, check_choices, check_format, check_limits
from veilcap.files import PathLike
from veilcap.photos import NotAPicture, Photo, Source, encode_png, name_of, read_photo
from veilcap.regions.boxes import Box
from veilcap.tool.formats import cells
from veilcap.tool.formats.age import Keyring
from veilcap.tool.formats.container import CIPHERS, damaged
from veilcap.tool.formats.protected import ORIGINAL, ProtectedPhoto, open_photo, seam_in
from veilcap.tool.formats.sealing import fitted, seal, unseal

VERSION, GREY = 1, 128
SURVIVES, ENLARGED = 1080, 1280  # the least longer side that cells survive, and that which a small photo is given
PADDING = 13_000  # tar and age add fewer bytes
DRPE_WARNING = "DRPE is for study, not for secrets: it gives away the energy of each channel in each region"
_FACTS = Base.DateTime, Base.Make, Base.Model, Base.Software, Base.Artist, Base.Copyright, Base.ImageDescription
_DROPPED = IFD.Interop, Base.MakerNote, Base.ExifImageWidth, Base.ExifImageHeight, Base.ColorSpace


@dataclass(frozen=True, eq=False, kw_only=True)
class PhotoFile(Photo):
    """A photo with the bytes of its file: a protected one with its `boxes`, or an original with its `name`."""

    content: bytes = field(repr=False)
    boxes: Sequence[Box] = ()
    name: str = ""


@dataclass
class Kind:
    """What to write, and for whom. What the PNG with noise cannot do makes the default a JPEG."""

    keys: Keyring
    cipher: str = "aes"
    format: str | None = None
    size: int | None = None
    survive: str | None = None
    keep_metadata: bool = False

    def __post_init__(self) -> None:
        more = self.size or self.survive or self.keep_metadata or len(self.keys.recipients) != 1
        self.noise_key = None if more or self.format == "jpeg" else self.keys.key
        self.format = self.format or ("png" if self.noise_key else "jpeg")
        self.suffix = ".png" if self.format == "png" else ".jpg"
        check_choices(self, {"cipher": CIPHERS if self.noise_key else ["aes"], "format": ["png", "jpeg"]})
        check_limits(size=self.size)
        if self.survive and (self.survive != "jpeg" or (self.size or SURVIVES) < SURVIVES):
            raise UsageError(f"what a photo can survive is 'jpeg', at a size of {SURVIVES} or more")
        if self.cipher == "drpe":
            warnings.warn(DRPE_WARNING, VeilcapWarning, stacklevel=4)

    def protect(self, source: Source, photo: Photo, boxes: Sequence[Box]) -> ProtectedPhoto | PhotoFile:
        name = name_of(source)
        if self.noise_key:
            return seal(photo, boxes, self.noise_key, self.cipher, name)
        return self.shared(source, photo, fitted(boxes, photo, self.cipher, name))

    def shared(self, source: Source, photo: Photo, boxes: Sequence[Box]) -> PhotoFile:
        """A picture with cells, or with the original behind it, which is an envelope. Without boxes, a clean copy."""
        original, name = (Path(source).read_bytes(), Path(source).name) if isinstance(source, PathLike) else (b"", "")
        exif, image = _facts(original) if self.keep_metadata else b"", Image.fromarray(photo.rgb)
        image = to_srgb(image, photo.profile, "RGB") if photo.profile else image  # a profile can name the device
        clear = Photo(np.array(image)) if self.survive else photo
        longest = min(max(*photo.size, ENLARGED if self.survive and boxes else 0), self.size or np.inf)
        size = width, height = tuple(max(round(side * longest / max(photo.size)), 1) for side in photo.size)
        for box in boxes:  # before resizing and coding, which would spread them
            image.paste((GREY,) * 3, (box.x, box.y, box.x + box.w, box.y + box.h))
        pixels = np.array(image.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=2))
        for box in (places := [box.scaled(photo.size, (width, height)) for box in boxes]):
            pixels[box.slices] = GREY
        if self.survive and boxes:
            places = cells.carry(clear, boxes, pixels, self.keys, name_of(source))
        thrifty = self.size and boxes and len(original) > 10 * PADDING and self.format == "jpeg"
        for quality in [90] if self.survive else range(85, 10 if thrifty else 80, -10):
            Image.fromarray(pixels).save(stream := io.BytesIO(), self.format, quality=quality, optimize=True, exif=exif)
            if stream.tell() + PADDING <= len(original) / 3:  # the most that a photo should grow by
                break
        if self.survive or not boxes:
            lost = tuple(what for what in photo.lost if what != "metadata" or not exif)
            return PhotoFile(pixels, None, lost, content=stream.getvalue(), boxes=places)
        content = _wrap(stream.getvalue(), original or encode_png(photo), name.lstrip(".") or "image.png", self.keys)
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
    return unseal(photo, keys.key, name) if isinstance(photo, ProtectedPhoto) else cells.recover(photo, keys, name)


def is_protected(photo: Photo) -> bool:
    marked = max(photo.size) >= SURVIVES and next(cells.sightings(photo.rgb, tries=1), None)
    return bool(marked) or isinstance(photo, ProtectedPhoto) or ORIGINAL in photo.lost


def _wrap(picture: bytes, original: bytes, name: str, keys: Keyring) -> bytes:
    front, member = picture + b"\nveilcap/envelope/%d\n" % VERSION, tarfile.TarInfo(name)
    member.size, member.mode, member.pax_headers = len(original), 0o600, {"comment": hashlib.sha256(front).hexdigest()}
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w", encoding="utf-8") as archive:
        archive.addfile(member, io.BytesIO(original))
    return front + keys.encrypt(stream.getvalue())


def _unwrap(seam: re.Match[bytes], keys: Keyring, name: str) -> PhotoFile:
    """Anyone who knows a recipient can write to it, so nothing inside is trusted."""
    check_format(name, int(seam[1]), VERSION)
    front, plain = seam.string[: seam.end()], keys.decrypt(seam.string[seam.end() :], name)
    with suppress(tarfile.TarError), tarfile.open(fileobj=io.BytesIO(plain), mode="r:", encoding="utf-8") as archive:
        if (
            (member := archive.next())
            and re.fullmatch(r"[^./\0][^\0]*", member.name)
            and Path(member.name).name == member.name
        ):
            if member.pax_headers.get("comment") != hashlib.sha256(front).hexdigest():
                raise damaged(name, "its picture has changed since it was protected")
            photo = read_photo(name, content=(content := plain[member.offset_data :][: member.size]))
            return PhotoFile(photo.pixels, photo.profile, content=content, name=member.name)
    raise damaged(name, "its payload holds no file with a plain name")


def _facts(original: bytes) -> bytes:
    """The EXIF's date, place, camera and other short values, written anew, so that no picture can be among them."""

    def short(tags: dict) -> dict:
        return {tag: value for tag, value in tags.items() if tag not in _DROPPED and len(repr(value)) <= 200}

    with suppress(Exception):  # on damaged metadata, Pillow raises nearly every built-in type
        exif, kept = Image.open(io.BytesIO(original)).getexif(), Image.Exif()
        kept.update(short({tag: exif[tag] for tag in _FACTS if tag in exif}))
        kept.update({part: tags for part in (IFD.Exif, IFD.GPSInfo) if (tags := short(exif.get_ifd(part)))})
        return kept.tobytes() if kept else b""
    return b""
