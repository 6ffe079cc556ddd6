"""The envelope: a picture, a seam, and the encrypted original (docs/file-format.md)."""

import hashlib
import io
import math
import mmap
import re
import tarfile
import warnings
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

from PIL import Image

from veilcap.photos import Photo, Source, encode_png, name_of, photo_suffixes, sniff_suffix
from veilcap.protection.container import damaged
from veilcap.protection.keyring import Keyring
from veilcap.regions.boxes import Box
from veilcap.support.errors import Damaged, VeilcapError, VeilcapWarning, check_format
from veilcap.support.files import PathLike

VERSION = 1
_SEAM = re.compile(rb"\nveilcap/envelope/(\d{1,9})\n")
_SECONDS = re.compile(r"-?\d{1,10}(\.\d{1,9})?")

# How an age file is laid out: a header, a nonce, and chunks that each end in a tag.
_AGE_HEADER_END = re.compile(rb"\n--- \S{43}\n")
_AGE_NONCE = 16
_AGE_CHUNK = 65_536
_AGE_TAG = 16


@dataclass(frozen=True)
class Original:
    """A photo's file as it was. `modified` is its date in nanoseconds, if it has one."""

    name: str
    content: bytes = field(repr=False)
    modified: int | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class PhotoFile(Photo):
    """A photo with its file's bytes: a protected one with `boxes`, or an original with a `name`."""

    content: bytes = field(repr=False)
    boxes: tuple[Box, ...] = ()
    name: str = ""
    modified: int | None = None


def read_original(path: Path) -> Original:
    try:
        return Original(path.name, path.read_bytes(), path.stat().st_mtime_ns)
    except OSError as error:
        raise VeilcapError(f"{path}: {error.strerror}") from None


def original_of(source: Source, photo: Photo) -> Original:
    """The file that the photo was read from. For a photo in memory, a PNG of it."""
    if isinstance(source, PathLike):
        return read_original(Path(source))
    if isinstance(source, PhotoFile) and source.name:
        return Original(source.name, source.content, source.modified)
    return Original("image.png", encode_png(photo))


def wrap(picture: bytes, original: Original, keys: Keyring) -> bytes:
    """The picture's file, followed by the seam and the encrypted original."""
    front = picture + b"\nveilcap/envelope/%d\n" % VERSION
    headers = {"comment": hashlib.sha256(front).hexdigest()}
    if original.modified is not None:
        headers["mtime"] = f"{Decimal(original.modified).scaleb(-9):f}"

    member = tarfile.TarInfo(original.name.lstrip(".") or "image")
    member.size = len(original.content)
    member.mode = 0o600
    member.pax_headers = headers
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", encoding="utf-8") as archive:
        archive.addfile(member, io.BytesIO(original.content))
    return front + keys.encrypt(stream.getvalue())


def unwrap(seam: re.Match[bytes], keys: Keyring, name: str) -> Original:
    """The original behind a seam that `find_seam` gave. `name` is the envelope's, for messages.

    Anyone who knows a recipient can write to it, so nothing inside is trusted.
    """
    check_format(name, int(seam[1]), VERSION)
    front = seam.string[: seam.end()]
    archive = _decrypt(seam.string[seam.end() :], keys, name)
    member = _first_member(archive, name)
    content = archive[member.offset_data : member.offset_data + member.size]

    if member.pax_headers.get("comment") != hashlib.sha256(front).hexdigest():
        message = f"{name}: the original is exact, but the visible picture has changed"
        warnings.warn(f"{message} since it was protected", VeilcapWarning, stacklevel=2)

    modified = None
    if seconds := _SECONDS.fullmatch(member.pax_headers.get("mtime", "")):
        modified = int(Decimal(seconds[0]).scaleb(9))
    return Original(_harmless_name(member.name, content), content, modified)


def find_seam(source: Source) -> re.Match[bytes] | None:
    """The line between an envelope's picture and its payload, which gives the version."""
    if not isinstance(source, PathLike | Image.Image):
        return _SEAM.search(getattr(source, "content", b""))
    path = Path(name_of(source))
    if not path.is_file() or not path.stat().st_size:
        return None
    with path.open("rb") as stream:
        return _SEAM.search(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))


def payload_of(source: Source) -> bytes:
    """The seam and all that follows it, or nothing if the source is no envelope."""
    seam = find_seam(source)
    return seam.string[seam.start() :] if seam else b""


def _decrypt(payload: bytes, keys: Keyring, name: str) -> bytes:
    try:
        return keys.decrypt(payload, name)
    except Damaged:
        end = _end_of_archive(payload)
        if end == len(payload):
            raise
    archive = keys.decrypt(payload[:end], name)
    message = f"{name}: the original is exact, but something was added to the end of the file"
    warnings.warn(message, VeilcapWarning, stacklevel=3)
    return archive


def _end_of_archive(payload: bytes) -> int:
    """Where the age file ends, if a program has appended a few bytes of its own.

    A tar archive is a whole number of records, so only one length in about 10,000 is possible.
    """
    header = _AGE_HEADER_END.search(payload)
    if not header:
        return len(payload)
    start = header.end() + _AGE_NONCE
    for records in range((len(payload) - start) // tarfile.RECORDSIZE, 0, -1):
        size = records * tarfile.RECORDSIZE
        end = start + size + _AGE_TAG * math.ceil(size / _AGE_CHUNK)
        if end <= len(payload):
            return end
    return len(payload)


def _first_member(archive: bytes, name: str) -> tarfile.TarInfo:
    try:
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:", encoding="utf-8") as opened:
            member = opened.next()
    except tarfile.TarError:
        member = None
    if member is None or not _is_plain(member.name):
        raise damaged(name, "its payload holds no file with a plain name")
    return member


def _is_plain(name: str) -> bool:
    """Whether a name is of a visible file, and leads into no other folder."""
    return bool(name) and name == Path(name).name and not name.startswith(".")


def _harmless_name(name: str, content: bytes) -> str:
    """A picture can be a script too, so a suffix such as .bat is followed by the picture's own."""
    name = re.sub(r"[\0-\x1f\x7f\\]", "_", name)
    suffix = Path(name).suffix.lower()
    if suffix and suffix not in photo_suffixes():
        return name + sniff_suffix(content)
    return name
