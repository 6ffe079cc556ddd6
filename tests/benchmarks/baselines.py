"""The plain ways of doing what the library does fast. Each gives the same result as the library's way."""

import math
from collections.abc import Sequence
from copy import deepcopy

import timm
import torch
from pycocoevalcap.cider.cider_scorer import CiderScorer
from torch import Tensor
from torchvision.transforms import Normalize

from veilcap.data.vocabulary import END, PAD, START
from veilcap.models.captioner import Captioner, padded
from veilcap.models.decoding import NEVER_SAID
from veilcap.support.hub import IMAGENET


@torch.no_grad()
def beam_search(model: Captioner, features: Tensor, beam: int) -> str:
    """One photo, its beams as a batch, and the decoder run over the whole prefix again for every word."""
    memory = model.project(features[None])
    beams: list[tuple[float, list[int]]] = [(0.0, [])]
    for _ in range(model.settings.max_length):
        ended = [(total, said) for total, said in beams if END in said]
        going = [(total, said) for total, said in beams if END not in said]
        if not going:
            break
        tokens = torch.tensor(
            [[[*said, START]] for _, said in going]
        )  # the last token only holds a place
        scores = model.score(memory.expand(len(going), -1, -1), tokens)[:, 0, -1]
        scores[:, NEVER_SAID] = -torch.inf
        totals, picks = (
            (torch.tensor([total for total, _ in going])[:, None] + scores).flatten().topk(beam)
        )
        places = [divmod(pick, scores.shape[1]) for pick in picks.tolist()]
        longer = [
            (total, [*going[row][1], word])
            for total, (row, word) in zip(totals.tolist(), places, strict=True)
        ]
        beams = sorted(ended + longer, reverse=True)[:beam]
    finished = [(total, said) for total, said in beams if END in said] or beams
    best = max(finished, key=lambda each: each[0] / len(each[1]) ** model.settings.length_penalty)
    return model.vocabulary.decode(best[1])


def pass_per_caption(
    model: Captioner, images: Tensor, captions: Sequence[Sequence[list[int]]]
) -> float:
    """Forward and backward with each (photo, caption) pair as an example of its own. Returns the summed loss."""
    total = 0.0
    for turn in zip(*captions, strict=True):
        scores = model.score_words(model.encode(images), padded([[tokens] for tokens in turn]))
        loss = torch.nn.functional.nll_loss(scores, torch.tensor(sum(turn, [])), reduction="sum")  # noqa: RUF017
        loss.backward()
        total += loss.item()
    return total


class TimmLoop:
    """Two of timm's ResNet-50s as they come, with blocks 2 to 4 learning, under a copy of our decoder."""

    def __init__(self, model: Captioner) -> None:
        self.streams = [
            timm.create_model("resnet50.tv_in1k", pretrained=True, num_classes=0).eval()
            for _ in range(2)
        ]
        self.decoder = deepcopy(model)
        del self.decoder.encoder
        learning = [*self.decoder.parameters()]
        for stream in self.streams:
            stream.requires_grad_(False)
            for block in (stream.layer2, stream.layer3, stream.layer4):
                learning += block.requires_grad_().train().parameters()
        self.optimiser = torch.optim.AdamW(learning, 1e-4)

    def step(self, images: Tensor, captions: Sequence[Sequence[list[int]]]) -> float:
        """The loss for each word, before the step."""
        pictures, tokens = map(Normalize(*IMAGENET), images.chunk(2, 1)), padded(captions)
        grids = [
            stream.forward_features(each)
            for stream, each in zip(self.streams, pictures, strict=True)
        ]
        scores = self.decoder.score(self.decoder.project(torch.cat(grids, 1).flatten(2).mT), tokens)
        loss = torch.nn.functional.nll_loss(
            scores.flatten(0, 2), tokens.flatten(), ignore_index=PAD
        )
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.item()


class CocoReward:
    """pycocoevalcap's scorer, with the training split's document frequencies counted once beforehand."""

    def __init__(self, references: Sequence[list[str]]) -> None:
        self.references, counted = references, CiderScorer()
        for texts in references:
            counted += (None, texts)
        counted.compute_doc_freq()
        self.frequencies = counted.document_frequency

    def __call__(self, photos: Sequence[int], samples: Sequence[Sequence[str]]) -> list[float]:
        scorer = _Scorer()
        scorer.document_frequency, scorer.documents = self.frequencies, len(self.references)
        for photo, texts in zip(photos, samples, strict=True):
            for text in texts:
                scorer += (text, self.references[photo])
        return scorer.compute_cider()


class _Scorer(CiderScorer):
    """It would take the number of documents from the batch."""

    documents: int
    ref_len = property(lambda self: math.log(self.documents), lambda self, value: None)
