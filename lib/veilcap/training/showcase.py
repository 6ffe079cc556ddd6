"""What a trained row says about the sample photos. Records keep it, so that figures need neither model nor data set."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from veilcap.data.corpus import Example
from veilcap.data.regions import Edges, to_edges
from veilcap.data.samples import SAMPLES, sample
from veilcap.models.captioner import Captioner, padded
from veilcap.models.decoding import describe
from veilcap.models.transformer import Transformer
from veilcap.training.inputs import Images

ATTENDED = "astronaut/face"


def cases() -> Iterator[str]:
    """Each sample with each kind of region that it has, as "photo/kind". The kind is "none" if it has none."""
    for photo in SAMPLES.values():
        yield from (f"{photo.name}/{kind}" for kind in dict.fromkeys(box.kind for box in photo.boxes) or ["none"])


def case_image(case: str, cipher: str, whole: bool = False, size: int = 224, seed: int = 0) -> Tensor:
    """The case as a row's model gets it: (6, size, size)."""
    name, kind = case.split("/")
    photo = sample(name)
    regions: list[Edges] = [(0, 0, 1, 1)] if whole else [to_edges(box, photo.pixels) for box in photo.regions(kind)]
    images = Images(
        [Example(name, photo.path, photo.captions)], {name: regions}, [cipher], size, seed, torch.device("cpu")
    )
    return next(images.batches([[0]]))[0]


@torch.no_grad()
def showcase(model: Captioner, cipher: str, whole: bool, seed: int, beam: int) -> dict[str, Any]:
    """Each case's caption, and for a transformer where it looks for each word of one, in thousandths."""
    images = {
        case: case_image(case, cipher, whole, model.settings.size, seed)[None].to(model.device) for case in cases()
    }
    captions = {case: describe(model, image, beam)[0] for case, image in images.items()}
    if not isinstance(model, Transformer):
        return {"captions": captions}
    maps = attention(model, images[ATTENDED], captions[ATTENDED])
    return {"captions": captions, "attention": (maps * 1000).round().int().tolist()}


@torch.no_grad()
def attention(model: Transformer, image: Tensor, caption: str) -> Tensor:
    """Where the model looks in one image (1, C, H, W) for each word of the caption: (words, grid, grid)."""
    tokens = padded([[model.vocabulary.encode(caption)]], model.device)
    return model.attention_maps(model.encode(image), tokens)[0, 0, :-1]
