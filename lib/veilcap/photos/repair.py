"""Reading a PNG, a JPEG or an AVIF whose pixels are whole, though its metadata or its ending is not."""

import mmap
import re
import zlib
from collections.abc import Iterator
from typing import IO

PNG, _JPEG, _END, _AVIF = b"\x89PNG\r\n\x1a\n", b"\xff\xd8", b"\xff\xd9", b"ftypavi"
_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_SCAN = re.compile(rb"\xff\xda\0.([\1-\4])", re.DOTALL)
_NOISE = b"".join(
    bytes([*range(254, 0, -1), 0xFF, 0xD0 + n]) for n in range(8)
)  # with each restart marker


def png_chunks(content: bytes | mmap.mmap) -> Iterator[tuple[bytes, memoryview, bool]]:
    """Each chunk's type, all its bytes, and whether its checksum is right as far as the file goes."""
    rest, kind = memoryview(content)[len(PNG) :], b""
    while kind != b"IEND" and (kind := bytes(rest[4:8])):
        end = 8 + int.from_bytes(rest[:4])
        yield (
            kind,
            rest[: end + 4],
            zlib.crc32(rest[4:end]).to_bytes(4).startswith(rest[end : end + 4]),
        )
        rest = rest[end + 4 :]


def copies(stream: IO[bytes]) -> Iterator[list[bytes]]:
    """The file with ever less of its metadata. The pixels are whole if all the copies in one list give the same.

    A JPEG's decoder makes up what is missing, so the second copy goes on with noise, which shows if it is read.
    """
    stream.seek(0)
    content = stream.read(12)
    content += stream.read() if content.startswith((PNG, _JPEG)) or _AVIF in content else b""
    if _AVIF in content[:12]:
        yield [
            content.replace(b"\0\0Exif", b"\0\0skip", 1)
        ]  # an item of an unknown type is passed over
    for wanted in ((b"eXIf", b"Exif", b"iCCP", b"ICC_"), (b"eXIf", b"Exif"), ()):
        if content.startswith(PNG):
            sound = (
                chunk
                for kind, chunk, right in png_chunks(content)
                if right and kind in _PIXELS + wanted
            )
            yield [b"".join([PNG, *sound])]
        elif content.startswith(_JPEG) and (bare := _bare_jpeg(content, wanted)):
            yield [bare + _END, bare + _NOISE + _END]


def _bare_jpeg(content: bytes, wanted: tuple[bytes, ...]) -> bytes | None:
    """Without its end marker; None if it lacks scans, as a progressive one does that is cut between two."""
    kept, at = [_JPEG], 2
    while (marker := _MARKER.search(content, at)) and marker[1] != b"\xda":
        at = marker.start() + 2 + int.from_bytes(marker[2])
        segment = content[marker.start() : at]
        if marker[1] < b"\xe0" or (
            len(segment) >= 16 and segment[4:8] in (b"JFIF", b"Adob", *wanted)
        ):
            kept.append(segment)
    scans = content[marker.start() :].partition(_END)[0].rstrip(b"\xff") if marker else b""
    bands = [
        (scan[1][0], scans[scan.end() + 2 * scan[1][0] :][:3]) for scan in _SCAN.finditer(scans)
    ]
    exact = sum(
        count * (band[1] - band[0] + 1) for count, band in bands if band[2:] and not band[2] & 15
    )
    first = sum(count for count, band in bands if band[2:] and not band[0] and band[2] < 16)
    return b"".join([*kept, scans]) if exact >= 64 * first > 0 else None
