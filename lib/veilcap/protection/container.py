"""The chunks of a PNG with ciphertext in place (docs/file-format.md). None of it needs the key."""

import mmap
import struct
from dataclasses import dataclass, field
from pathlib import Path

from veilcap.photos import MAX_PIXELS, Chunk
from veilcap.photos.repair import PNG_SIGNATURE, PngChunk, png_chunks
from veilcap.regions.boxes import MAX_BOXES, Box
from veilcap.support.errors import Damaged, VeilcapError, check_format

VERSION = 1
CHUNK_TYPE = b"veIl"
INVISIBLE_TYPE = b"veIv"
CIPHERS = ("aes", "drpe")  # numbered from 1 in the file
SALT_BYTES = 32
CHECK_BYTES = 16
MAC_BYTES = 32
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
        cipher = CIPHERS.index(self.cipher) + 1
        numbers = VERSION, cipher, self.channels, self.width, self.height, len(self.boxes)
        fixed = _FIXED.pack(*numbers, self.salt, self.key_check, self.outside_mac)
        return fixed + b"".join(_BOX.pack(*box.place) for box in self.boxes)


def unpack(payload: bytes, name: str) -> tuple[Header, bytes]:
    """The header, checked against every limit, and the body that follows it."""
    if len(payload) >= 2:
        check_format(name, int.from_bytes(payload[:2]), VERSION)
    if len(payload) < _FIXED.size:
        raise damaged(name, "its header is cut short")
    version, cipher, channels, width, height, count, *checks = _FIXED.unpack_from(payload)
    if version != VERSION or not 1 <= cipher <= len(CIPHERS) or channels not in (3, 4):
        raise damaged(name, "its header names an unknown version, cipher or mode")
    if not 0 < width * height <= MAX_PIXELS or not 0 < count <= MAX_BOXES:
        raise damaged(name, "its size or its number of boxes is outside the limits")

    end = _FIXED.size + count * _BOX.size
    if len(payload) < end:
        raise damaged(name, "its boxes are cut short")
    boxes = tuple(Box(*place) for place in _BOX.iter_unpack(payload[_FIXED.size : end]))
    if any(box.clipped(width, height) != box for box in boxes):
        raise damaged(name, "a box is not inside the picture")

    header = Header(CIPHERS[cipher - 1], channels, width, height, boxes, *checks)
    body = payload[end:]
    if header.cipher == "drpe":
        area = sum(box.area for box in boxes)
        plane_bytes = 4 * channels * area  # two planes of 16 bits
        if area > MAX_DRPE_PIXELS or len(body) != plane_bytes + MAC_BYTES:
            raise damaged(name, "its DRPE planes do not fit its boxes, or are over the limit")
    return header, body


def split(content: bytes, kind: bytes = CHUNK_TYPE) -> tuple[Chunk, ...]:
    starts = range(0, len(content), MAX_CHUNK)
    return tuple((kind, content[start : start + MAX_CHUNK]) for start in starts)


def read_chunks(name: str, strict: bool) -> list[Chunk]:
    """A PNG file's chunks of ours.

    If it has any, or with `strict`, all of the file must be sound. Otherwise only its pixels must.
    """
    chunks = _all_chunks(name)
    ours = [chunk for chunk in chunks if chunk.kind in (CHUNK_TYPE, INVISIBLE_TYPE)]
    whole_file = strict or bool(ours)
    if chunks and whole_file and not chunks[-1].ends_the_file:
        raise damaged(name, "it is cut short, or a chunk's length is wrong")
    for chunk in chunks:
        if not chunk.is_sound and (whole_file or chunk.kind == b"IDAT"):
            kind = repr(chunk.kind).removeprefix("b")
            raise damaged(name, f"the checksum of its {kind} chunk is wrong")

    payload_bytes = sum(len(chunk.data) for chunk in ours if chunk.kind == CHUNK_TYPE)
    if payload_bytes > MAX_PAYLOAD or any(len(chunk.data) > MAX_CHUNK for chunk in ours):
        raise damaged(name, "its chunks are over the size limit")
    return [(chunk.kind, bytes(chunk.data)) for chunk in ours]


def _all_chunks(name: str) -> list[PngChunk]:
    """The file is mapped, so that nothing is allocated for a chunk before it is checked."""
    try:
        with Path(name).open("rb") as stream:
            if stream.read(len(PNG_SIGNATURE)) != PNG_SIGNATURE:
                return []
            return list(png_chunks(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)))
    except OSError as error:
        raise VeilcapError(f"{name}: {error.strerror}") from None
