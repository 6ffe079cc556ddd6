"""What a trained row says about the sample photos.

Records keep it, so that figures need neither the model nor a data set.
"""

from typing import Any

import torch
from torch import Tensor

from veilcap.data.corpus import Example
from veilcap.data.corpus_regions import WHOLE, to_edges
from veilcap.data.samples import SAMPLES, sample
from veilcap.models.captioner import Captioner, padded
from veilcap.models.decoding import describe
from veilcap.models.transformer import Transformer
from veilcap.training.inputs import Images


def _cases() -> list[str]:
    """Each sample with each kind of region that it has, as "photo/kind", or as "photo/none"."""
    cases = []
    for name, photo in SAMPLES.items():
        kinds = dict.fromkeys(box.kind for box in photo.boxes)
        for kind in kinds or ["none"]:
            cases.append(f"{name}/{kind}")
    return cases


CASES = _cases()
ATTENDED = "astronaut/face"  # the case whose attention maps are kept


def case_image(
    case: str, cipher: str, whole: bool = False, size: int = 224, seed: int = 0
) -> Tensor:
    """The case as a row's model gets it: (6, size, size)."""
    name, kind = case.split("/")
    photo = sample(name)
    regions = [WHOLE]
    if not whole:
        regions = [to_edges(box, photo.pixels) for box in photo.regions(kind)]
    example = Example(name, photo.path, photo.captions)
    images = Images([example], {name: regions}, [cipher], size, seed, torch.device("cpu"))
    (batch,) = images.batches([[0]])
    return batch[0]


@torch.no_grad()
def showcase(model: Captioner, cipher: str, whole: bool, seed: int, beam: int) -> dict[str, Any]:
    """Each case's caption. Of a transformer, also where it looks for each word of one case."""
    images = {}
    captions = {}
    for case in CASES:
        image = case_image(case, cipher, whole, model.settings.size, seed)
        images[case] = image[None].to(model.device)
        captions[case] = describe(model, images[case], beam)[0]
    if not isinstance(model, Transformer):
        return {"captions": captions}

    tokens = padded([[model.vocabulary.encode(captions[ATTENDED])]], model.device)
    memory = model.encode(images[ATTENDED])
    maps = model.attention_maps(memory, tokens)[0, 0, :-1]  # (words, grid, grid), without END
    thousandths = (maps * 1000).round().int()
    return {"captions": captions, "attention": thousandths.tolist()}
