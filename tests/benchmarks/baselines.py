"""The plain ways of doing what the library does fast. Each gives the same result."""

import math
from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

import timm
import torch
from pycocoevalcap.cider.cider_scorer import CiderScorer
from torch import Tensor
from torch.nn.functional import nll_loss
from torchvision.transforms import Normalize

from veilcap.data.vocabulary import END, PAD, START
from veilcap.models.captioner import Captioner, padded
from veilcap.models.decoding import NEVER_SAID
from veilcap.support.hub import IMAGENET


class Beam(NamedTuple):
    log_probability: float
    words: list[int]


@torch.no_grad()
def beam_search(model: Captioner, features: Tensor, width: int) -> str:
    """One photo with its beams as a batch. The decoder reads the whole prefix for every word."""
    memory = model.project(features[None])
    beams = [Beam(0.0, [])]
    for _ in range(model.settings.max_length):
        ended = [beam for beam in beams if END in beam.words]
        going = [beam for beam in beams if END not in beam.words]
        if not going:
            break
        candidates = ended + _best_continuations(model, memory, going, width)
        beams = sorted(candidates, reverse=True)[:width]

    def normalised(beam: Beam) -> float:
        return beam.log_probability / len(beam.words) ** model.settings.length_penalty

    ended = [beam for beam in beams if END in beam.words]
    best = max(ended or beams, key=normalised)
    return model.vocabulary.decode(best.words)


def _best_continuations(
    model: Captioner, memory: Tensor, beams: list[Beam], count: int
) -> list[Beam]:
    tokens = torch.tensor([[*beam.words, START] for beam in beams])  # START only holds a place
    memories = memory.expand(len(beams), -1, -1)
    scores = model.score(memories, tokens[:, None])[:, 0, -1]  # (beams, vocabulary)
    scores[:, NEVER_SAID] = -torch.inf

    so_far = torch.tensor([beam.log_probability for beam in beams])
    totals, picks = (so_far[:, None] + scores).flatten().topk(count)
    longer = []
    for total, pick in zip(totals.tolist(), picks.tolist(), strict=True):
        row, word = divmod(pick, scores.shape[1])
        longer.append(Beam(total, [*beams[row].words, word]))
    return longer


def pass_per_caption(
    model: Captioner, images: Tensor, captions: Sequence[Sequence[list[int]]]
) -> float:
    """Forward and backward with each (photo, caption) pair as an example. Gives the summed loss."""
    total = 0.0
    for one_of_each in zip(*captions, strict=True):
        tokens = padded([[caption] for caption in one_of_each])
        scores = model.score_words(model.encode(images), tokens)
        words = torch.tensor([word for caption in one_of_each for word in caption])
        loss = nll_loss(scores, words, reduction="sum")
        loss.backward()
        total += loss.item()
    return total


class TimmLoop:
    """Two of timm's ResNet-50s as they come, with blocks 2 to 4 learning, under our decoder."""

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
        normalise = Normalize(*IMAGENET)
        grids = []
        for stream, picture in zip(self.streams, images.chunk(2, dim=1), strict=True):
            grids.append(stream.forward_features(normalise(picture)))
        features = torch.cat(grids, dim=1).flatten(2).mT  # (photos, places, channels)

        tokens = padded(captions)
        scores = self.decoder.score(self.decoder.project(features), tokens)
        loss = nll_loss(scores.flatten(0, 2), tokens.flatten(), ignore_index=PAD)
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.item()


class CocoReward:
    """pycocoevalcap's scorer, with the document frequencies counted once beforehand."""

    def __init__(self, references: Sequence[list[str]]) -> None:
        self.references = references
        counted = CiderScorer()
        for texts in references:
            counted += (None, texts)
        counted.compute_doc_freq()
        self.frequencies = counted.document_frequency

    def __call__(self, photos: Sequence[int], samples: Sequence[Sequence[str]]) -> list[float]:
        scorer = _Scorer()
        scorer.document_frequency = self.frequencies
        scorer.documents = len(self.references)
        for photo, texts in zip(photos, samples, strict=True):
            for text in texts:
                scorer += (text, self.references[photo])
        return scorer.compute_cider()


class _Scorer(CiderScorer):
    """pycocoevalcap's own would take the number of documents from the batch."""

    documents: int

    @property
    def ref_len(self) -> float:
        return math.log(self.documents)

    @ref_len.setter
    def ref_len(self, _from_the_batch: float) -> None:
        pass
