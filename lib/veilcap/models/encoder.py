"""From pixels to features: resizing, paper 1's streams (section 3.2.2), and pooling to a grid."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from veilcap.models.backbones import Backbone
from veilcap.models.resampling import pool, resize
from veilcap.models.settings import ModelSettings
from veilcap.photos import Photo
from veilcap.photos.strips import strips


class Encoder(nn.Module):
    """Images (B, 3 or 6, H, W) to features (B, summaries + grid², width).

    Six channels are DRPE's real picture and then its imaginary one. Three channels are a plain
    photo, which stands for both.
    """

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.frozen = settings.trained == "none"
        self.streams = 2 if settings.streams == "dual" else 1
        # Frozen streams have equal weights, so they share one backbone.
        count = 1 if self.frozen else self.streams
        self.backbones = nn.ModuleList(Backbone(settings) for _ in range(count))
        self.width: int = self.streams * self.backbone(0).width
        self.summaries: int = self.backbone(0).summaries

    def backbone(self, stream: int) -> Backbone:
        """The backbone that reads this stream."""
        backbone = self.backbones[min(stream, len(self.backbones) - 1)]
        assert isinstance(backbone, Backbone)
        return backbone

    def pictures(self, images: Tensor) -> list[Tensor]:
        """What each stream's backbone reads."""
        images = resize(images, self.settings.size, self.settings.size)
        if images.shape[1] == 3:
            real = imaginary = images
        else:
            real, imaginary = images.chunk(2, dim=1)

        if self.settings.streams == "real":
            return [real]
        if self.settings.streams == "imaginary":
            return [imaginary]
        if self.settings.streams == "dual":
            return [real, imaginary]
        if self.frozen:
            # Until it learns, the six-channel convolution equals the pretrained one on the mean.
            return [(real + imaginary) / 2]
        return [torch.cat([real, imaginary], 1)]

    def join(self, outputs: list[Tensor]) -> Tensor:
        """The streams' outputs side by side, pooled to the grid."""
        features = torch.cat(outputs, 2) if len(outputs) > 1 else outputs[0]
        summaries = features[:, : self.summaries]
        cells = features[:, self.summaries :]  # (B, side², width)
        side = math.isqrt(cells.shape[1])
        if side == self.settings.grid:
            return features
        return torch.cat([summaries, pool(cells, side, self.settings.grid)], 1)

    def forward(self, images: Tensor) -> Tensor:
        pictures = self.pictures(images)
        if self.frozen and len(pictures) == 2 and pictures[0] is pictures[1]:
            # One backbone would read the same plain photo twice.
            output = self.backbone(0)(pictures[0])
            return self.join([output, output])
        outputs = [self.backbone(stream)(picture) for stream, picture in enumerate(pictures)]
        return self.join(outputs)


def to_image(pixels: np.ndarray, size: int) -> Tensor:
    """Pixels (H, W, C), uint8 or floats in [0, 1], as an encoder's image (C, size, size)."""
    parts = (pixels[rows] for rows in strips(*pixels.shape[:2]))
    return _from_strips(parts, size)


def photo_image(photo: Photo, size: int) -> Tensor:
    """Any photo as an encoder's image: six channels if it holds DRPE's planes, and else three."""
    if not photo.is_complex:
        return to_image(photo.rgb, size)
    width, height = photo.size
    planes = (photo.real_and_imaginary(rows.start, rows.stop) for rows in strips(height, width))
    return _from_strips(map(np.dstack, planes), size)


def _from_strips(parts: Iterable[np.ndarray], size: int) -> Tensor:
    """Resize each strip's width, and then the height of all, which equals resizing at once.

    So a large photo is never held whole as floats.
    """
    narrowed = []
    for pixels in parts:
        strip = torch.from_numpy(pixels.astype(np.float32))  # (rows, W, C)
        strip = strip.permute(2, 0, 1)[None]  # (1, C, rows, W)
        if pixels.dtype == np.uint8:
            strip /= 255
        narrowed.append(resize(strip, len(pixels), size))
    image = torch.cat(narrowed, 2)  # (1, C, H, size)
    return resize(image, size, size)[0]


def stacked(images: list[Tensor]) -> Tensor:
    """One batch, with six channels for all if any has six."""
    channels = max(len(image) for image in images)
    widened = [image.repeat(channels // len(image), 1, 1) for image in images]
    return torch.stack(widened)


def to_pixels(image: Tensor) -> np.ndarray:
    """An image (C, H, W) as the (H, W, C) uint8 pixels that a file would hold."""
    levels = image.detach().clamp(0, 1) * 255
    pixels = levels.round().byte().permute(1, 2, 0)
    return pixels.contiguous().cpu().numpy()
