"""Openly licensed photos that come with scikit-image and matplotlib, so they need no download.

The captions are model-written and the boxes model-labelled. They illustrate, and no score in a
table rests on them.
"""

import tomllib
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image

from veilcap.regions.boxes import Box
from veilcap.support.errors import UsageError


@dataclass(frozen=True)
class Sample:
    """One photo, with its credit, its captions and its boxes."""

    name: str
    resource: str  # an installed package, then the path inside it
    credit: str
    licence: str
    captions: tuple[str, ...]
    boxes: tuple[Box, ...]

    @property
    def path(self) -> Path:
        package, inside = self.resource.split("/", 1)
        return Path(str(files(package))) / inside

    @property
    def pixels(self) -> np.ndarray:
        """A fresh uint8 array of shape (H, W, 3)."""
        with Image.open(self.path) as image:
            return np.array(image.convert("RGB"))

    def regions(self, kind: str) -> list[Box]:
        """The boxes of one kind: "face", "person", "animal face" or "text"."""
        return [box for box in self.boxes if box.kind == kind]


def _read_samples() -> dict[str, Sample]:
    listed = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    samples = {}
    for name, facts in listed.items():
        captions = tuple(facts.pop("captions"))
        boxes = tuple(Box(*fields) for fields in facts.pop("boxes"))
        samples[name] = Sample(name, captions=captions, boxes=boxes, **facts)
    return samples


SAMPLES = _read_samples()


def sample(name: str) -> Sample:
    """The sample photo of this name."""
    if name not in SAMPLES:
        raise UsageError(f"there is no sample photo {name!r}; there are {', '.join(SAMPLES)}")
    return SAMPLES[name]
