"""The bytes of a protected file, as docs/file-format.md specifies them. Nothing here needs the key."""

import os
import struct
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from veilcap.errors import Damaged, VeilcapError, check_format
from veilcap.files import PathLike
from veilcap.photos import MAX_PIXELS, Chunk
from veilcap.regions.boxes import MAX_BOXES, Box

VERSION = 1
CHUNK_TYPE = b"veIl"
CIPHERS = ("aes", "drpe")  # numbered from 1 in the file
SALT_BYTES, CHECK_BYTES, MAC_BYTES = 32, 16, 32
MAX_CHUNK = 1_000_000
MAX_PAYLOAD = 260_000_000  # room for the alpha of MAX_PIXELS, or four channels of MAX_DRPE_PIXELS
MAX_DRPE_PIXELS = 16_000_000

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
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
        numbers = VERSION, CIPHERS.index(self.cipher) + 1, self.channels, self.width, self.height, len(self.boxes)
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


def split(payload: bytes) -> tuple[Chunk, ...]:
    return tuple((CHUNK_TYPE, payload[start : start + MAX_CHUNK]) for start in range(0, len(payload), MAX_CHUNK))


def read_payload(path: PathLike) -> bytes | None:
    """The data of a file's chunks, joined; None if it is not a PNG or has none. Every chunk's CRC is checked."""
    name = os.fspath(path)
    try:
        with Path(path).open("rb") as stream:
            if stream.read(len(_PNG_SIGNATURE)) != _PNG_SIGNATURE:
                return None
            layout = _layout(stream, name)
            ours = [length for kind, _, length in layout if kind == CHUNK_TYPE]
            if max(ours, default=0) > MAX_CHUNK or sum(ours) > MAX_PAYLOAD:
                raise damaged(name, "its chunks are over the size limit")
            payload = b"".join([_checked(stream, *chunk, name) for chunk in layout])
    except OSError as error:
        raise VeilcapError(f"{name}: {error.strerror}") from None
    return payload if ours else None


def _layout(stream: IO[bytes], name: str) -> list[tuple[bytes, int, int]]:
    """Each chunk's type, the offset of its data and its length, found without reading any data."""
    chunks: list[tuple[bytes, int, int]] = []
    size = os.fstat(stream.fileno()).st_size
    while not chunks or chunks[-1][0] != b"IEND":
        head = stream.read(8)
        kind, start, length = head[4:], stream.tell(), int.from_bytes(head[:4])
        if not kind.isalpha() or start + length + 4 > size:
            raise damaged(name, "it is cut short, or a chunk's length is wrong")
        chunks.append((kind, start, length))
        stream.seek(start + length + 4)
    return chunks


def _checked(stream: IO[bytes], kind: bytes, start: int, length: int, name: str) -> bytes:
    """Check one chunk's CRC, and give its data if it is ours."""
    stream.seek(start)
    crc, data = zlib.crc32(kind), b""
    for done in range(0, length, MAX_CHUNK):
        data = stream.read(min(length - done, MAX_CHUNK))
        crc = zlib.crc32(data, crc)
    if stream.read(4) != crc.to_bytes(4):
        raise damaged(name, f"the checksum of its {kind.decode()} chunk is wrong")
    return data if kind == CHUNK_TYPE else b""
