"""Reading a PNG, a JPEG or an AVIF whose pixels are whole, though its metadata or end is not."""

import mmap
import re
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_AVIF_BRAND = b"ftypavi"

_JPEG_START = b"\xff\xd8"
_JPEG_END = b"\xff\xd9"
_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)  # its kind, and its length
_SCAN = re.compile(rb"\xff\xda\0.([\1-\4])", re.DOTALL)  # its number of components
_NOISE = b"".join(bytes([*range(254, 0, -1), 0xFF, 0xD0 + n]) for n in range(8))  # with restarts

# The metadata to keep, as PNG and JPEG name it: the orientation and the profile, and then less.
_TRIES = ((b"eXIf", b"Exif", b"iCCP", b"ICC_"), (b"eXIf", b"Exif"), ())


class PngChunk(NamedTuple):
    kind: bytes
    whole: memoryview  # its length, kind, data and checksum
    is_sound: bool  # whether its checksum is right, as far as the file goes

    @property
    def data(self) -> memoryview:
        return self.whole[8:-4]

    @property
    def ends_the_file(self) -> bool:
        return self.kind == b"IEND" and len(self.whole) == 12


def png_chunks(content: bytes | mmap.mmap) -> Iterator[PngChunk]:
    rest = memoryview(content)[len(PNG_SIGNATURE) :]
    while kind := bytes(rest[4:8]):
        end = 8 + int.from_bytes(rest[:4])
        checksum = zlib.crc32(rest[4:end]).to_bytes(4)
        yield PngChunk(kind, rest[: end + 4], checksum.startswith(rest[end : end + 4]))
        if kind == b"IEND":
            return
        rest = rest[end + 4 :]


def copies(stream: IO[bytes]) -> Iterator[list[bytes]]:
    """The file with ever less metadata. The pixels are whole if all copies in one list agree.

    A JPEG's decoder makes up what is missing, so its second copy goes on with noise, which shows
    if it is read.
    """
    stream.seek(0)
    start = stream.read(12)
    if _AVIF_BRAND in start:
        content = start + stream.read()
        yield [content.replace(b"\0\0Exif", b"\0\0skip", 1)]  # an unknown item is passed over
    elif start.startswith(PNG_SIGNATURE):
        content = start + stream.read()
        for metadata in _TRIES:
            yield [_bare_png(content, metadata)]
    elif start.startswith(_JPEG_START):
        content = start + stream.read()
        for metadata in _TRIES:
            if bare := _bare_jpeg(content, metadata):
                yield [bare + _JPEG_END, bare + _NOISE + _JPEG_END]


def _bare_png(content: bytes, metadata: tuple[bytes, ...]) -> bytes:
    wanted = _PIXEL_CHUNKS + metadata
    kept = [each.whole for each in png_chunks(content) if each.is_sound and each.kind in wanted]
    return b"".join([PNG_SIGNATURE, *kept])


def _bare_jpeg(content: bytes, metadata: tuple[bytes, ...]) -> bytes | None:
    """Without its end marker; None if it lacks some of its scans."""
    kept = [_JPEG_START]
    marker = _MARKER.search(content, len(_JPEG_START))
    while marker and marker[1] != b"\xda":  # which starts the first scan
        end = marker.start() + 2 + int.from_bytes(marker[2])
        segment = content[marker.start() : end]
        is_table = marker[1] < b"\xe0"
        is_wanted = len(segment) >= 16 and segment[4:8] in (b"JFIF", b"Adob", *metadata)
        if is_table or is_wanted:
            kept.append(segment)
        marker = _MARKER.search(content, end)
    if not marker:
        return None
    scans = content[marker.start() :].partition(_JPEG_END)[0].rstrip(b"\xff")
    return b"".join([*kept, scans]) if _are_complete(scans) else None


def _are_complete(scans: bytes) -> bool:
    """Whether all 64 coefficients of each component get their last bit, which a progressive JPEG
    that is cut between two scans does not."""
    components = 0
    finished = 0
    for scan in _SCAN.finditer(scans):
        count = scan[1][0]
        start = scan.end() + 2 * count
        band = scans[start : start + 3]
        if len(band) < 3:
            continue
        first, last, bits = band
        previous_bit, lowest_bit = divmod(bits, 16)
        if first == 0 and previous_bit == 0:
            components += count
        if lowest_bit == 0:
            finished += count * (last - first + 1)
    return finished >= 64 * components > 0
