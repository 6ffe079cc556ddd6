"""The one interface that beam search, training and the attacks know.

Shapes: B photos, K captions (or beams) for each, T tokens, N cells, V words.
Tokens end with END and are padded with PAD.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from veilcap.data.vocabulary import PAD, START, Vocabulary
from veilcap.models.encoder import Encoder
from veilcap.models.settings import ModelSettings


@dataclass
class Cache:
    """What decoding keeps between steps: tensors (B, ...) for each photo, and (B, K, ...) for each beam."""

    photos: list[Tensor]
    beams: list[Tensor] = field(default_factory=list)
    position: int = 0

    def follow(self, origins: Tensor) -> None:
        """Beam k of photo b continues from beam origins[b, k]."""
        photos = torch.arange(len(origins), device=origins.device)[:, None]
        self.beams = [tensor[photos, origins] for tensor in self.beams]

    def keep(self, kept: Tensor) -> None:
        """Go on with only the photos of these numbers."""
        self.photos = [tensor.index_select(0, kept) for tensor in self.photos]
        self.beams = [tensor.index_select(0, kept) for tensor in self.beams]


class Captioner(nn.Module, ABC):
    """A subclass writes `project` and `score`. `start` and `step` work as they stand, and are there to be made fast."""

    def __init__(self, settings: ModelSettings, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.settings = settings
        self.vocabulary = vocabulary
        self.encoder = Encoder(settings)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def encode(self, inputs: Tensor) -> Tensor:
        """The memory (B, N, width) of images (B, 3 or 6, H, W) in [0, 1], or of the encoder's ready features."""
        return self.project(self.encoder(inputs) if inputs.ndim == 4 else inputs)

    def drop_cells(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        """For `project`: the features that a training step sees, and their numbers (B, n), or None if it sees all."""
        if not (self.training and self.settings.cell_dropout):
            return features, None
        lots = torch.rand(features.shape[:2], device=features.device)
        lots[:, : self.encoder.summaries] = 2  # always kept
        kept = lots.topk(math.ceil(features.shape[1] * (1 - self.settings.cell_dropout))).indices
        return features.take_along_dim(kept[..., None], 1), kept

    @abstractmethod
    def project(self, features: Tensor) -> Tensor:
        """Features (B, N, encoder.width) to the memory that the decoder reads."""

    @abstractmethod
    def score(self, memory: Tensor, tokens: Tensor) -> Tensor:
        """Log-probabilities (B, K, T, V): at position t, of each word after tokens[..., :t]. See `shifted`."""

    def score_words(self, memory: Tensor, tokens: Tensor) -> Tensor:
        """`score` without the padding, (words, V), which a subclass can skip computing."""
        return self.score(memory, tokens)[tokens != PAD]

    def start(self, memory: Tensor, beams: int) -> Cache:
        return Cache(
            [memory], [torch.zeros(len(memory), beams, 0, dtype=torch.long, device=memory.device)]
        )

    def step(self, tokens: Tensor, cache: Cache) -> Tensor:
        """Take the latest tokens (B, K), START at first, update the cache, and give log-probabilities (B, K, V)."""
        cache.beams = [torch.cat([cache.beams[0], tokens[..., None]], 2)]
        return self.score(cache.photos[0], cache.beams[0].roll(-1, 2))[:, :, -1]


def shifted(tokens: Tensor) -> Tensor:
    """A decoder's input for these targets: START, then all but the last."""
    return torch.cat([torch.full_like(tokens[..., :1], START), tokens[..., :-1]], -1)


def padded(
    captions: Sequence[Sequence[Sequence[int]]], device: torch.device | str = "cpu"
) -> Tensor:
    """Photos' token lists as one tensor (B, K, T). A photo with fewer than K captions gets rows of PAD."""
    count, length = (
        max(map(len, captions)),
        max(len(tokens) for photo in captions for tokens in photo),
    )
    rows = [
        [
            [*tokens, *[PAD] * (length - len(tokens))]
            for tokens in [*photo, *[[]] * (count - len(photo))]
        ]
        for photo in captions
    ]
    return torch.tensor(rows, dtype=torch.long, device=device)


class Packing:
    """Moves between padded tensors (B, K, T, ...) and rows (words, ...). Half of a padded batch is padding."""

    def __init__(self, real: Tensor) -> None:
        self.shape = real.shape
        self.index = None if real.all() else real.flatten().nonzero()[:, 0]

    def pack(self, tensor: Tensor) -> Tensor:
        rows = tensor.flatten(0, 2)
        return rows if self.index is None else rows.index_select(0, self.index)

    def unpack(self, rows: Tensor) -> Tensor:
        if self.index is not None:
            rows = rows.new_zeros(self.shape.numel(), *rows.shape[1:]).index_copy(
                0, self.index, rows
            )
        return rows.unflatten(0, self.shape)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode, with every part's own mode restored afterwards."""
    modes = [(part, part.training) for part in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for part, mode in modes:
            part.training = mode
