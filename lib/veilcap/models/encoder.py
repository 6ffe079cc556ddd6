"""From pixels to features: resizing, the streams of paper 1 (section 3.2), and pooling to a grid."""

import math
from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from veilcap.models.backbones import Backbone
from veilcap.models.settings import ModelSettings
from veilcap.photos import Photo

STRIP = 512  # rows


def resize(images: Tensor, height: int, width: int) -> Tensor:
    if images.shape[-2:] == (height, width):
        return images
    return F.interpolate(images, (height, width), mode="bilinear", antialias=True)


def to_image(pixels: np.ndarray, size: int) -> Tensor:
    """Pixels (H, W, C), uint8 or floats in [0, 1], as the (C, size, size) image that an encoder makes of them."""
    return _from_strips((pixels[top : top + STRIP] for top in range(0, len(pixels), STRIP)), size)


def photo_image(photo: Photo, size: int) -> Tensor:
    """Any photo as an encoder's input: six channels if it holds DRPE's planes, and otherwise three."""
    if photo.is_complex:
        tops = range(0, len(photo.pixels), STRIP)
        return _from_strips(
            (np.dstack(photo.real_and_imaginary(top, top + STRIP)) for top in tops), size
        )
    return to_image(photo.rgb, size)


def _from_strips(strips: Iterable[np.ndarray], size: int) -> Tensor:
    """Resizing is separable, so a large photo is narrowed strip by strip and is never held whole as floats."""
    narrowed = []
    for pixels in strips:
        strip = torch.from_numpy(pixels.astype(np.float32)).permute(2, 0, 1)[None]
        narrowed.append(
            resize(strip / 255 if pixels.dtype == np.uint8 else strip, strip.shape[2], size)
        )
    return resize(torch.cat(narrowed, 2), size, size)[0]


def stacked(images: list[Tensor]) -> Tensor:
    """One batch, with six channels for all if any has six."""
    channels = max(len(image) for image in images)
    return torch.stack([image.repeat(channels // len(image), 1, 1) for image in images])


def to_pixels(image: Tensor) -> np.ndarray:
    """An image (C, H, W) as the (H, W, C) uint8 pixels that a file would hold."""
    return (
        (image.detach().clamp(0, 1) * 255)
        .round()
        .byte()
        .permute(1, 2, 0)
        .contiguous()
        .cpu()
        .numpy()
    )


class Encoder(nn.Module):
    """Images (B, 3 or 6, H, W) to features (B, summaries + grid², width).

    Six channels are DRPE's real picture and then its imaginary one. Three are a plain photo, which stands for both.
    """

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.frozen = settings.trained == "none"
        streams = 2 if settings.streams == "dual" else 1
        self.backbones = nn.ModuleList(
            Backbone(settings) for _ in range(1 if self.frozen else streams)
        )
        self.width: int = streams * self.backbone(0).width
        self.summaries: int = self.backbone(0).summaries

    def backbone(self, stream: int) -> Backbone:
        """Frozen streams have equal weights, and so share one backbone."""
        backbone = self.backbones[min(stream, len(self.backbones) - 1)]
        assert isinstance(backbone, Backbone)
        return backbone

    def pictures(self, images: Tensor) -> list[Tensor]:
        """What each stream's backbone reads."""
        images = resize(images, self.settings.size, self.settings.size)
        real, imaginary = (images, images) if images.shape[1] == 3 else images.chunk(2, dim=1)
        if self.settings.streams == "six-channel":
            # While it is frozen, the six-channel convolution equals the pretrained one on the pictures' mean.
            return [(real + imaginary) / 2 if self.frozen else torch.cat([real, imaginary], 1)]
        return {"real": [real], "imaginary": [imaginary], "dual": [real, imaginary]}[
            self.settings.streams
        ]

    def join(self, outputs: list[Tensor]) -> Tensor:
        """The streams' outputs side by side, pooled to the grid."""
        features = torch.cat(outputs, 2) if len(outputs) > 1 else outputs[0]
        summaries, cells = features[:, : self.summaries], features[:, self.summaries :]
        side = math.isqrt(cells.shape[1])
        if side == self.settings.grid:
            return features
        cells = F.adaptive_avg_pool2d(
            cells.unflatten(1, (side, side)).permute(0, 3, 1, 2), self.settings.grid
        )
        return torch.cat([summaries, cells.flatten(2).transpose(1, 2)], 1)

    def forward(self, images: Tensor) -> Tensor:
        pictures = self.pictures(images)
        if self.frozen and len(pictures) == 2 and pictures[0] is pictures[1]:
            return self.join([self.backbone(0)(pictures[0])] * 2)
        return self.join(
            [self.backbone(stream)(picture) for stream, picture in enumerate(pictures)]
        )
