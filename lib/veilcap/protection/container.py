"""The bytes of a protected file, as docs/file-format.md specifies them. Nothing here needs the key."""

import mmap
import struct
from dataclasses import dataclass, field
from pathlib import Path

from veilcap.photos import MAX_PIXELS, Chunk
from veilcap.photos.repair import PNG, png_chunks
from veilcap.regions.boxes import MAX_BOXES, Box
from veilcap.support.errors import Damaged, VeilcapError, check_format

VERSION = 1
CHUNK_TYPE, INVISIBLE_TYPE = b"veIl", b"veIv"
CIPHERS = ("aes", "drpe")  # numbered from 1 in the file
SALT_BYTES, CHECK_BYTES, MAC_BYTES = 32, 16, 32
MAX_CHUNK = 1_000_000
MAX_PAYLOAD = 260_000_000  # room for the alpha of MAX_PIXELS, or four channels of MAX_DRPE_PIXELS
MAX_DRPE_PIXELS = 16_000_000

_FIXED = struct.Struct(f">HBBIII{SALT_BYTES}s{CHECK_BYTES}s{MAC_BYTES}s")
_BOX = struct.Struct(">4I")


def damaged(name: str, cause: str) -> Damaged:
    return Damaged(f"{name}: the file is damaged: {cause}")


@dataclass(frozen=True)
class Header:
    """The public part of the payload. The cipher's tag covers all of it."""

    cipher: str
    channels: int
    width: int
    height: int
    boxes: tuple[Box, ...]
    salt: bytes = field(repr=False)
    key_check: bytes = field(repr=False)
    outside_mac: bytes = field(repr=False)

    def pack(self) -> bytes:
        numbers = (
            VERSION,
            CIPHERS.index(self.cipher) + 1,
            self.channels,
            self.width,
            self.height,
            len(self.boxes),
        )
        fixed = _FIXED.pack(*numbers, self.salt, self.key_check, self.outside_mac)
        return fixed + b"".join(_BOX.pack(box.x, box.y, box.w, box.h) for box in self.boxes)


def unpack(payload: bytes, name: str) -> tuple[Header, bytes]:
    """The header, checked against every limit, and the body that follows it."""
    if len(payload) >= 2:
        check_format(name, int.from_bytes(payload[:2]), VERSION)
    if len(payload) < _FIXED.size:
        raise damaged(name, "its header is cut short")
    version, cipher, channels, width, height, count, *secrets = _FIXED.unpack_from(payload)
    if version != VERSION or not 1 <= cipher <= len(CIPHERS) or channels not in (3, 4):
        raise damaged(name, "its header names an unknown version, cipher or mode")
    if not 0 < width * height <= MAX_PIXELS or not 0 < count <= MAX_BOXES:
        raise damaged(name, "its size or its number of boxes is outside the limits")
    end = _FIXED.size + count * _BOX.size
    if len(payload) < end:
        raise damaged(name, "its boxes are cut short")
    boxes = tuple(Box(*numbers) for numbers in _BOX.iter_unpack(payload[_FIXED.size : end]))
    if any(box.clipped(width, height) != box for box in boxes):
        raise damaged(name, "a box is not inside the picture")
    header = Header(CIPHERS[cipher - 1], channels, width, height, boxes, *secrets)
    if header.cipher == "drpe":
        area = sum(box.w * box.h for box in boxes)
        if area > MAX_DRPE_PIXELS or len(payload) - end != 4 * channels * area + MAC_BYTES:
            raise damaged(name, "its DRPE planes do not fit its boxes, or are over the limit")
    return header, payload[end:]


def split(content: bytes, kind: bytes = CHUNK_TYPE) -> tuple[Chunk, ...]:
    return tuple(
        (kind, content[start : start + MAX_CHUNK]) for start in range(0, len(content), MAX_CHUNK)
    )


def read_chunks(name: str, strict: bool) -> list[Chunk]:
    """A PNG file's chunks of ours. If it has any, or with `strict`, all of it must be sound, and else its pixels."""
    try:
        with Path(name).open("rb") as stream:
            if stream.read(len(PNG)) != PNG:
                return []
            chunks = list(png_chunks(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)))
    except OSError as error:
        raise VeilcapError(f"{name}: {error.strerror}") from None
    ours = [
        (kind, chunk[8:-4]) for kind, chunk, _ in chunks if kind in (CHUNK_TYPE, INVISIBLE_TYPE)
    ]
    if (ours or strict) and [(kind, len(chunk)) for kind, chunk, _ in chunks[-1:]] != [
        (b"IEND", 12)
    ]:
        raise damaged(name, "it is cut short, or a chunk's length is wrong")
    if wrong := [
        kind for kind, _, right in chunks if not right and (ours or strict or kind == b"IDAT")
    ]:
        raise damaged(name, f"the checksum of its {repr(wrong[0])[1:]} chunk is wrong")
    payload = sum(len(data) for kind, data in ours if kind == CHUNK_TYPE)
    if payload > MAX_PAYLOAD or any(len(data) > MAX_CHUNK for _, data in ours):
        raise damaged(name, "its chunks are over the size limit")
    return [(kind, bytes(data)) for kind, data in ours]
