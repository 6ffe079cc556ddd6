"""A photo in memory, and what may stand for one."""

import os
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from PIL import Image

from veilcap.photos.strips import pixels_of
from veilcap.support.errors import UsageError
from veilcap.support.files import PathLike

Chunk = tuple[bytes, bytes]  # a PNG chunk's type and data
MAX_PIXELS = 250_000_000


@dataclass(frozen=True, eq=False)
class Photo:
    """Upright uint8 `pixels`, (H, W, 3) or with alpha (H, W, 4).

    `profile` is its ICC colour profile, and `lost` names what else its source held.
    """

    pixels: np.ndarray = field(repr=False)
    profile: bytes | None = field(default=None, repr=False)
    lost: tuple[str, ...] = ()

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def rgb(self) -> np.ndarray:
        """(H, W, 3) uint8 in the photo's own colour space, with white behind any transparency."""
        return self.pixels if self.pixels.shape[2] == 3 else self.on("white")

    def on(self, colour: str) -> np.ndarray:
        """A photo with alpha, on a page of this colour."""
        image = Image.fromarray(self.pixels)
        page = Image.new("RGB", self.size, colour)
        page.paste(image, mask=image)
        return pixels_of(page)

    @property
    def mask(self) -> np.ndarray:
        """(H, W), true where the pixels are ciphertext: in a plain photo, nowhere."""
        return np.zeros(self.pixels.shape[:2], bool)

    @property
    def chunks(self) -> tuple[Chunk, ...]:
        """The private chunks that are written with the pixels."""
        return ()

    @property
    def is_complex(self) -> bool:
        """Whether its regions hold DRPE's complex values, of which the pixels show only a part."""
        return False

    def real_and_imaginary(
        self, top: int = 0, bottom: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Paper 1's two pictures, or some of their rows, as float32 (H, W, 3) in [0, 1].

        Without DRPE, both are what is seen.
        """
        real = Photo(self.pixels[top:bottom]).rgb / np.float32(255)
        return real, real.copy()

    @property
    def outside(self) -> np.ndarray:
        """(H, W), true where the pixels are neither ciphertext nor in any way transparent."""
        opaque = (self.pixels[..., 3:] == 255).all(2)
        return opaque & ~self.mask

    def with_outside(self, rgb: np.ndarray) -> Self:
        """A copy that shows this (H, W, 3) uint8 picture wherever it is `outside`."""
        shape = (*self.pixels.shape[:2], 3)
        if rgb.dtype != np.uint8 or rgb.shape != shape:
            raise UsageError(f"expected uint8 of shape {shape}, not {rgb.dtype} of {rgb.shape}")
        pixels = self.pixels.copy()
        outside = self.outside
        if outside.all():  # as in most photos; copying through a mask is ten times as slow
            pixels[..., :3] = rgb
        else:
            np.copyto(pixels[..., :3], rgb, where=outside[..., None])
        return replace(self, pixels=pixels)


Source = PathLike | Image.Image | np.ndarray | Photo


def name_of(source: Source) -> str:
    """What a message or a regions file calls this photo. A PIL image remembers its file."""
    path = source if isinstance(source, PathLike) else getattr(source, "filename", "")
    return os.fsdecode(path) if path else "the image"
