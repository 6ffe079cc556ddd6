"""What happens to a perturbation between the optimiser and the victim: scaling up, 8 bits, JPEG, resizing.

Going forward, each of these is really done. Going backward, a smooth likeness of it stands in.
"""

import io
import math
import random
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from veilcap.models.encoder import photo_image, resize, to_image
from veilcap.photos import Photo, encode_jpeg, read_photo

LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Channel:
    """A way of sharing a picture: rescaled by `scale`, to at most `longest` pixels, then coded if `quality`."""

    quality: int = 0
    scale: float = 1.0
    longest: int = 65_500  # JPEG's own limit
    codec: str = "JPEG"
    resample: Image.Resampling = Image.Resampling.BICUBIC

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        if self == SAVED:
            return pixels
        image = Image.fromarray(pixels).resize(self.shape(*pixels.shape[:2])[::-1], self.resample)
        if self.quality:
            image.save(stream := io.BytesIO(), self.codec, quality=self.quality)
            image = Image.open(stream)
        return np.array(image)

    def shape(self, height: int, width: int) -> tuple[int, int]:
        scale = min(self.scale, self.longest / max(height, width))
        return max(round(height * scale), 1), max(round(width * scale), 1)

    def likeness(self, change: Tensor, height: int, width: int) -> Tensor:
        """What is left of a change (1, 3, h, w) to a photo of this size. Both codecs halve its colours' resolution."""
        height, width = self.shape(height, width)
        change = _at_most(change, height, width)
        if not self.quality:
            return change
        light = (change * change.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True)
        return light + resize(
            _at_most(change - light, -(-height // 2), -(-width // 2)), *change.shape[2:]
        )


SAVED = Channel()
JPEG, HALVED = Channel(quality=75), Channel(scale=0.5)
SURVIVE = {  # hardest first
    "": (SAVED,),
    "jpeg": (Channel(quality=85, scale=0.75, longest=1600), JPEG, SAVED),
    "sharing": (
        Channel(70, 0.5, 1080),
        Channel(70, 0.5, 1080, "WEBP"),
        Channel(80, 0.75, 8000),
        SAVED,
    ),
}


def random_sharing(lots: random.Random, harshest: int = 1) -> Channel:
    """What a site may do: shrink by up to half or to 1,080 px, with one of six filters, then JPEG or WebP at 70 to 90.

    The size and the quality are each the lowest of `harshest` draws.
    """
    scale, quality = (
        min(lots.uniform(*ends) for _ in range(harshest)) for ends in ((0.5, 1), (70, 90))
    )
    longest, codec = (
        lots.choice([1080, 16_383]),
        lots.choice(["JPEG", "WEBP"]),
    )  # the second is WebP's own limit
    return Channel(round(quality), scale, longest, codec, Image.Resampling(lots.randrange(6)))


class Canvas:
    """One photo under attack. A change is (3, h, w) in grey levels, and no finer than the victim can see.

    Encrypted regions and transparent pixels stay as they are, and a grey photo stays grey. The victim squashes the
    photo to a square of `size` or, with `shorter`, scales its shorter side to that and crops the centre.
    """

    def __init__(
        self,
        photo: Photo,
        size: int,
        device: torch.device,
        planes: bool = False,
        shorter: int = 0,
        jpeg: bool = False,
    ) -> None:
        self.photo, self.pixels, self.size, self.device, self.jpeg = (
            photo,
            photo.rgb,
            size,
            device,
            jpeg,
        )
        self.height, self.width = self.pixels.shape[:2]
        self.frame = [
            shorter * side // min(self.height, self.width) or size
            for side in (self.height, self.width)
        ]
        self.shape = (3, min(self.height, self.frame[0]), min(self.width, self.frame[1]))
        self.image, self.free, self.planes = self._framed(self.pixels), photo.outside, None
        self.is_grey = not ((self.pixels[..., 1:] != self.pixels[..., :1]).any(2) & self.free).any()
        if planes and photo.is_complex:
            # What DRPE's two pictures add to the visible one.
            self.planes = photo_image(photo, size).to(device) - self.image.repeat(2, 1, 1)
        fine = (
            Image.fromarray(self.free)
            .convert("L")
            .resize((min(self.width, 3 * size), min(self.height, 3 * size)))
        )
        self._fine_mask = torch.from_numpy(np.array(fine))[None, None].to(device) / 255
        self._mask = resize(self._fine_mask, *self.shape[1:])

    @property
    def clean(self) -> Tensor:
        """The victim's image of the photo as it is."""
        return self._with_planes(self.image, SAVED)

    def painted(self, change: Tensor) -> np.ndarray:
        """The 8-bit pixels at the photo's own size."""
        pixels = self.pixels.copy()
        for colour, plane in enumerate(self._allowed(change).detach().cpu()):
            levels = resize(plane[None, None], self.height, self.width)[0, 0].numpy().round()
            levels += self.pixels[..., colour]
            np.copyto(
                pixels[..., colour],
                levels.clip(0, 255, out=levels),
                casting="unsafe",
                where=self.free,
            )
        return pixels

    def saved(self, pixels: np.ndarray) -> np.ndarray:
        """What the file gives back of these pixels, which for a PNG is all."""
        return read_photo("", content=encode_jpeg(Photo(pixels))).rgb if self.jpeg else pixels

    def shared(self, pixels: np.ndarray, channel: Channel) -> Photo:
        return self.photo.with_outside(pixels) if channel == SAVED else Photo(channel(pixels))

    def seen(self, change: Tensor, pixels: np.ndarray, channel: Channel = SAVED) -> Tensor:
        """The victim's image of `pixels` after the channel, with a gradient to the change that painted them."""
        # Scaling up and down again would blur the gradient twice, and a blurred step is a longer way to the goal.
        smooth = self._shrunk(change, self._mask, channel)
        return self._with_planes(
            self._framed(channel(pixels)) + (smooth - smooth.detach()), channel
        )

    def added(self, change: Tensor) -> Tensor:
        """The victim's image of the photo with the change added as floats, which is all that paper 2 looks at."""
        return self._with_planes(self.image + self._shrunk(change, self._fine_mask, SAVED), SAVED)

    def _framed(self, pixels: np.ndarray) -> Tensor:
        if self.frame == [self.size, self.size]:
            return to_image(pixels, self.size).to(self.device)
        return resize(torch.tensor(pixels).permute(2, 0, 1)[None] / 255, *self.frame)[0].to(
            self.device
        )

    def _allowed(self, change: Tensor) -> Tensor:
        return change.mean(0).expand_as(change) if self.is_grey else change

    def _shrunk(self, change: Tensor, mask: Tensor, channel: Channel) -> Tensor:
        smooth = channel.likeness(
            resize(self._allowed(change)[None], *mask.shape[2:]) * mask, self.height, self.width
        )
        return resize(smooth, *self.frame)[0] / 255

    def _with_planes(self, image: Tensor, channel: Channel) -> Tensor:
        if self.planes is None:
            top, left = ((side - self.size) // 2 for side in self.frame)
            return image[:, top : top + self.size, left : left + self.size]
        return image.repeat(2, 1, 1) + (
            self.planes if channel == SAVED else 0
        )  # sharing strips the planes


def with_noise(original: np.ndarray, changed: np.ndarray, size: int) -> np.ndarray:
    """The control that every attack is set against: a change of the same size that knows nothing of the victim.

    It is the perturbation's own values, shuffled and with random signs.
    Like the perturbation, it is no finer than the victim's `size`: finer noise would be averaged away.
    """
    lots, change = np.random.default_rng(0), changed.astype(np.float32) - original
    shape = (*np.minimum(change.shape[:2], size), 3)
    coarse = lots.permutation(change.ravel())[: math.prod(shape)].reshape(shape) * lots.choice(
        [-1, 1], shape
    )
    noise = (
        resize(torch.from_numpy(coarse).permute(2, 0, 1)[None], *change.shape[:2])[0]
        .permute(1, 2, 0)
        .numpy()
    )
    noise = np.rint(noise * np.linalg.norm(change) / (np.linalg.norm(noise) or 1))
    outside = (original + noise < 0) | (original + noise > 255)
    return (original + np.where(outside, -noise, noise)).clip(0, 255).astype(np.uint8)


def _at_most(images: Tensor, height: int, width: int) -> Tensor:
    return resize(images, min(height, images.shape[2]), min(width, images.shape[3]))
