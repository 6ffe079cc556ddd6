"""A photo with ciphertext in place, and what can be read from it without the key."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from veilcap.photos import Chunk, Photo, Source, name_of, read_photo
from veilcap.protection import container
from veilcap.protection.container import CHUNK_TYPE, INVISIBLE_TYPE, Header, damaged
from veilcap.regions.boxes import Box, union
from veilcap.support.errors import VeilcapError
from veilcap.support.files import PathLike

STEPS = 8  # DRPE's planes are stored in eighths of a grey level, as whole levels would not decrypt
PLANE_TYPE = np.dtype(">i2")


@dataclass(frozen=True, eq=False, kw_only=True)
class ProtectedPhoto(Photo):
    """A photo with noise in its regions, and what the key needs to undo that."""

    header: Header
    body: bytes = field(repr=False)
    invisible: bytes = field(default=b"", repr=False)  # the encrypted colours under alpha 0
    content: bytes = field(default=b"", repr=False)  # its file, if `protect` has just made it

    @property
    def cipher(self) -> str:
        return self.header.cipher

    @property
    def boxes(self) -> tuple[Box, ...]:
        return self.header.boxes

    @property
    def mask(self) -> np.ndarray:
        return union(self.boxes, *self.size)

    @property
    def chunks(self) -> tuple[Chunk, ...]:
        payload = container.split(self.header.pack() + self.body)
        return payload + container.split(self.invisible, INVISIBLE_TYPE)

    @property
    def is_complex(self) -> bool:
        return self.cipher == "drpe"

    def planes(self) -> Iterator[tuple[Box, np.ndarray]]:
        """Each DRPE box with its planes as stored: (channels, 2, h, w), real then imaginary."""
        if not self.is_complex:
            return
        offset = 0
        for box in self.boxes:
            count = self.header.channels * 2 * box.area
            planes = np.frombuffer(self.body, PLANE_TYPE, count, offset)
            offset += planes.nbytes
            yield box, planes.reshape(-1, 2, box.h, box.w)

    def real_and_imaginary(
        self, top: int = 0, bottom: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The regions are unclipped. Where boxes overlap, the later one shows."""
        real, imaginary = super().real_and_imaginary(top, bottom)
        for box, planes in self.planes():
            first = max(box.y, top)
            last = min(box.y + box.h, top + len(real))
            if first >= last:
                continue
            part = planes[:3, :, first - box.y : last - box.y]  # (3, 2, rows, w)
            values = part.transpose(1, 2, 3, 0) / np.float32(255 * STEPS)  # (2, rows, w, 3)
            place = np.s_[first - top : last - top, box.x : box.x + box.w]
            real[place], imaginary[place] = values
        return real, imaginary


def open_photo(source: Source, strict: bool = False) -> Photo:
    """Read any photo. One with ciphertext in place is a `ProtectedPhoto`, not yet authenticated.

    With `strict`, damage anywhere in a PNG counts, since it may be what has hidden our chunk.
    """
    name = name_of(source)
    chunks = _private_chunks(source, strict)
    payload = [data for kind, data in chunks if kind == CHUNK_TYPE]
    if not payload:
        return read_photo(source)
    header, body = container.unpack(b"".join(payload), name)
    invisible = b"".join(data for kind, data in chunks if kind == INVISIBLE_TYPE)

    try:
        # A viewer's "rotate" may add an orientation, of which the boxes know nothing.
        photo = read_photo(source, turn=False)
    except VeilcapError as error:
        raise damaged(name, "its pixels cannot be decoded") from error
    if photo.pixels.shape != (header.height, header.width, header.channels):
        raise damaged(name, "it has been resized, cropped or converted to another mode")
    return ProtectedPhoto(
        photo.pixels, photo.profile, photo.lost, header=header, body=body, invisible=invisible
    )


def _private_chunks(source: Source, strict: bool) -> list[Chunk]:
    if isinstance(source, PathLike):
        return container.read_chunks(name_of(source), strict)
    if isinstance(source, Image.Image) and source.format == "PNG":
        read_photo(source)  # Pillow meets the chunks only after the pixels
    return [(kind, data) for kind, data, *_ in getattr(source, "private_chunks", [])]
