"""A split's photos as a row's model takes them: resized, then encrypted, and through a frozen encoder only once."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from veilcap.data.corpus import Example
from veilcap.data.regions import Edges, to_boxes
from veilcap.encryption.ciphers import CIPHERS, as_channels
from veilcap.models.captioner import Captioner
from veilcap.models.encoder import to_image
from veilcap.photos import read_rgb
from veilcap.support.errors import VeilcapError
from veilcap.support.plugins import is_own, resolve
from veilcap.support.progress import track
from veilcap.training import processes
from veilcap.training.cache import FeatureCache

MIRRORED = "-mirrored"  # after a cipher's name: the photo is first mirrored, as an augmentation


def study_key(seed: int) -> bytes:
    """Studies must be repeatable, so their key is no secret. Users' photos never get one like it."""
    return hashlib.sha256(f"veilcap study {seed}".encode()).digest()


class Photos(Dataset[Tensor]):
    """The examples' photos as 8-bit (3, size, size), which is what the ciphers work on."""

    def __init__(self, examples: Sequence[Example], size: int) -> None:
        self.paths: list[Path] = [example.path for example in examples]
        self.size = size

    def __getitem__(self, index: int) -> Tensor:
        return (to_image(read_rgb(self.paths[index]), self.size) * 255).round().byte()


@dataclass
class Images:
    """Encrypted images (B, 6, size, size). With several views, each photo takes them in turn from epoch to epoch."""

    examples: Sequence[Example]
    regions: dict[str, list[Edges]]
    views: Sequence[str]
    size: int
    seed: int
    device: torch.device
    views_each: int = 0  # as in `Row`
    workers: int | None = (
        None  # that read photos; by default some for a GPU, and none for a CPU, whose cores are busy
    )

    def batches(self, plan: Sequence[Sequence[int]], epoch: int = 0) -> Iterator[Tensor]:
        on_gpu = self.device.type == "cuda"
        loader = DataLoader(
            Photos(self.examples, self.size),
            batch_sampler=[list(photos) for photos in plan],
            num_workers=min(os.cpu_count() or 1, 8) * on_gpu
            if self.workers is None
            else self.workers,
            pin_memory=on_gpu,
            generator=torch.Generator(),  # or it would take a number from the step's random stream
        )
        for photos, pixels in zip(plan, loader, strict=True):
            images = pixels.to(self.device, non_blocking=True).float() / 255
            yield torch.stack(
                [
                    self.encrypt(image, photo, epoch)
                    for image, photo in zip(images, photos, strict=True)
                ]
            )

    @property
    def turns(self) -> int:
        return self.views_each or len(self.views)

    def view_of(self, photo: int, epoch: int) -> int:
        return (photo + epoch % self.turns) % len(self.views)

    def encrypt(self, image: Tensor, photo: int, epoch: int = 0) -> Tensor:
        name, cipher = self.examples[photo].name, self.views[self.view_of(photo, epoch)]
        regions = self.regions[name]
        if cipher != (cipher := cipher.removesuffix(MIRRORED)):
            image, regions = (
                image.flip(2),
                [(1 - right, top, 1 - left, low) for left, top, right, low in regions],
            )
        if boxes := to_boxes(regions, self.size, self.size):
            key, nonce = study_key(self.seed), hashlib.sha256(name.encode()).digest()[:12]
            shape, image = (
                image.shape,
                (CIPHERS.get(cipher) or resolve(cipher))(image, boxes, key, nonce),
            )
            if is_own(cipher) and not _is_image(image, shape):
                raise VeilcapError(
                    f"the cipher {cipher} must return finite floats in the image's shape ({name})"
                )
        return as_channels(image).float()


def _is_image(image: object, shape: torch.Size) -> bool:
    if not isinstance(image, Tensor) or image.shape != shape:
        return False
    return (image.is_floating_point() or image.is_complex()) and bool(image.isfinite().all())


class Features:
    """A frozen encoder's features of those images. Only their keys are held in memory."""

    def __init__(self, images: Images, model: Captioner) -> None:
        self.images, self.examples, self.encoder = images, images.examples, model.encoder
        self.cache = FeatureCache(model.encoder.backbone(0))
        size, photos = 64 if images.device.type == "cuda" else 2, range(len(images.examples))
        plan = [photos[start : start + size] for start in photos[::size]]
        # Processes start at different places, and each then finds most of the others' work done.
        first = len(plan) * processes.rank() // processes.count()
        plan = plan[first:] + plan[:first]
        self.keys: dict[tuple[int, int], tuple[str, ...]] = {}
        for turn in range(images.turns):
            for part, batch in track(
                zip(plan, images.batches(plan, turn), strict=True), "features", len(plan)
            ):
                streams = [self.cache.add(pictures) for pictures in self.encoder.pictures(batch)]
                for photo, keys in zip(part, zip(*streams, strict=True), strict=True):
                    self.keys[photo, images.view_of(photo, turn)] = keys

    def batches(self, plan: Sequence[Sequence[int]], epoch: int = 0) -> Iterator[Tensor]:
        for photos in plan:
            streams = zip(
                *(self.keys[photo, self.images.view_of(photo, epoch)] for photo in photos),
                strict=True,
            )
            yield self.encoder.join(
                [self.cache.read(keys).to(self.images.device).float() for keys in streams]
            )

    def seconds(self) -> float:
        """What computing them took, whenever that was done."""
        return sum(
            self.cache.seconds(key) or 0
            for key in {key for keys in self.keys.values() for key in keys}
        )
