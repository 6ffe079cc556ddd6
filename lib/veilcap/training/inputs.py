"""A split's photos as a model takes them: resized, encrypted, and through a frozen encoder once.

A *plan* lists the photos of each batch, by their numbers in the split.
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from veilcap.data.corpus import Example
from veilcap.data.corpus_regions import Edges, to_boxes
from veilcap.encryption.ciphers import CIPHERS, as_channels
from veilcap.models.captioner import Captioner
from veilcap.models.encoder import to_image
from veilcap.photos import read_rgb
from veilcap.support.errors import VeilcapError
from veilcap.support.plugins import is_own, resolve
from veilcap.support.progress import track
from veilcap.training import processes
from veilcap.training.cache import FeatureCache

Plan = Sequence[Sequence[int]]
MIRRORED = "-mirrored"  # after a cipher's name: the photo is first mirrored, as an augmentation


def study_key(seed: int) -> bytes:
    """Studies must be repeatable, so their key is no secret. Users' photos never get such a key."""
    return hashlib.sha256(f"veilcap study {seed}".encode()).digest()


def in_batches(photos: Sequence[int], size: int) -> list[Sequence[int]]:
    """The photos in order, `size` at a time. The last batch may be smaller."""
    return [photos[start : start + size] for start in range(0, len(photos), size)]


class Photos(Dataset[Tensor]):
    """The examples' photos as 8-bit (3, size, size), which is what the ciphers work on."""

    def __init__(self, examples: Sequence[Example], size: int) -> None:
        self.paths: list[Path] = [example.path for example in examples]
        self.size = size

    def __getitem__(self, index: int) -> Tensor:
        image = to_image(read_rgb(self.paths[index]), self.size)
        return (image * 255).round().byte()


@dataclass
class Images:
    """Encrypted images (B, 6, size, size).

    A view is a cipher's name. With several, a photo takes them in turn from epoch to epoch.
    """

    examples: Sequence[Example]
    regions: dict[str, list[Edges]]
    views: Sequence[str]
    size: int
    seed: int
    device: torch.device
    views_each: int = 0  # how many of the views each photo takes; 0 for all
    # The processes that read photos. By default a GPU has some, and a CPU none: its cores are busy.
    workers: int | None = None

    def batches(self, plan: Plan, epoch: int = 0) -> Iterator[Tensor]:
        for photos, pixels in zip(plan, self._loader(plan), strict=True):
            images = pixels.to(self.device, non_blocking=True).float() / 255
            encrypted = [
                self.encrypt(image, photo, epoch)
                for image, photo in zip(images, photos, strict=True)
            ]
            yield torch.stack(encrypted)

    def _loader(self, plan: Plan) -> DataLoader:
        on_gpu = self.device.type == "cuda"
        workers = self.workers
        if workers is None:
            cores = os.cpu_count() or 1
            workers = min(cores, 8) if on_gpu else 0
        return DataLoader(
            Photos(self.examples, self.size),
            batch_sampler=[list(photos) for photos in plan],
            num_workers=workers,
            pin_memory=on_gpu,
            generator=torch.Generator(),  # or it would take a number from the step's random stream
        )

    @property
    def turns(self) -> int:
        """The number of epochs after which each photo's views repeat."""
        return self.views_each or len(self.views)

    def view_of(self, photo: int, epoch: int) -> int:
        """Neighbouring photos start at different views, so every epoch holds all of them."""
        return (photo + epoch % self.turns) % len(self.views)

    def encrypt(self, image: Tensor, photo: int, epoch: int = 0) -> Tensor:
        """The photo's image (3, size, size) in its view for this epoch: (6, size, size)."""
        name = self.examples[photo].name
        regions = self.regions[name]
        view = self.views[self.view_of(photo, epoch)]
        if view.endswith(MIRRORED):
            view = view.removesuffix(MIRRORED)
            image = image.flip(2)
            regions = [_mirrored(edges) for edges in regions]

        boxes = to_boxes(regions, self.size, self.size)
        if not boxes:
            return as_channels(image).float()
        cipher = CIPHERS.get(view) or resolve(view)
        nonce = hashlib.sha256(name.encode()).digest()[:12]
        encrypted = cipher(image, boxes, study_key(self.seed), nonce)
        if is_own(view) and not _is_image(encrypted, image.shape):
            raise VeilcapError(
                f"the cipher {view} must return finite floats in the image's shape ({name})"
            )
        return as_channels(encrypted).float()


def _mirrored(edges: Edges) -> Edges:
    left, top, right, bottom = edges
    return 1 - right, top, 1 - left, bottom


def _is_image(image: object, shape: torch.Size) -> bool:
    if not isinstance(image, Tensor) or image.shape != shape:
        return False
    if not (image.is_floating_point() or image.is_complex()):
        return False
    return bool(image.isfinite().all())


class Features:
    """A frozen encoder's features of those images. Only their keys in the cache are in memory."""

    def __init__(self, images: Images, model: Captioner) -> None:
        self.images = images
        self.examples = images.examples
        self.encoder = model.encoder
        self.cache = FeatureCache(model.encoder.backbone(0))
        # A photo in a view has one key for each stream.
        self.keys: dict[tuple[int, int], list[str]] = {}

        batch_size = 64 if images.device.type == "cuda" else 2
        plan = in_batches(range(len(self.examples)), batch_size)
        # Processes start at different places, and each then finds most of the others' work done.
        first = len(plan) * processes.rank() // processes.count()
        plan = plan[first:] + plan[:first]
        for epoch in range(images.turns):
            self._compute(plan, epoch)

    def _compute(self, plan: Plan, epoch: int) -> None:
        batches = zip(plan, self.images.batches(plan, epoch), strict=True)
        for photos, batch in track(batches, "features", len(plan)):
            streams = [self.cache.add(pictures) for pictures in self.encoder.pictures(batch)]
            for index, photo in enumerate(photos):
                view = self.images.view_of(photo, epoch)
                self.keys[photo, view] = [stream[index] for stream in streams]

    def batches(self, plan: Plan, epoch: int = 0) -> Iterator[Tensor]:
        for photos in plan:
            keys = [self.keys[photo, self.images.view_of(photo, epoch)] for photo in photos]
            outputs = []
            for stream_keys in zip(*keys, strict=True):
                output = self.cache.read(stream_keys)  # (B, tokens, width)
                outputs.append(output.to(self.images.device).float())
            yield self.encoder.join(outputs)

    def seconds(self) -> float:
        """What computing them took, whenever that was done."""
        distinct = {key for keys in self.keys.values() for key in keys}
        return sum(self.cache.seconds(key) or 0 for key in distinct)
