"""What a trained row says about the sample photos. Records keep it, so that figures need neither model nor data set."""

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

# Each sample with each kind of region that it has, as "photo/kind". The kind is "none" if it has none.
CASES = [
    f"{name}/{kind}"
    for name, photo in SAMPLES.items()
    for kind in dict.fromkeys(box.kind for box in photo.boxes) or ["none"]
]
ATTENDED = "astronaut/face"


def case_image(
    case: str, cipher: str, whole: bool = False, size: int = 224, seed: int = 0
) -> Tensor:
    """The case as a row's model gets it: (6, size, size)."""
    name, kind = case.split("/")
    photo = sample(name)
    regions: list[Edges] = (
        [(0, 0, 1, 1)] if whole else [to_edges(box, photo.pixels) for box in photo.regions(kind)]
    )
    images = Images(
        [Example(name, photo.path, photo.captions)],
        {name: regions},
        [cipher],
        size,
        seed,
        torch.device("cpu"),
    )
    return next(images.batches([[0]]))[0]


@torch.no_grad()
def showcase(model: Captioner, cipher: str, whole: bool, seed: int, beam: int) -> dict[str, Any]:
    """Each case's caption, and for a transformer where it looks for each word of one, in thousandths."""
    images = {
        case: case_image(case, cipher, whole, model.settings.size, seed)[None].to(model.device)
        for case in CASES
    }
    captions = {case: describe(model, image, beam)[0] for case, image in images.items()}
    if not isinstance(model, Transformer):
        return {"captions": captions}
    tokens = padded([[model.vocabulary.encode(captions[ATTENDED])]], model.device)
    maps = model.attention_maps(model.encode(images[ATTENDED]), tokens)[
        0, 0, :-1
    ]  # (words, grid, grid)
    return {"captions": captions, "attention": (maps * 1000).round().int().tolist()}
