"""A captioner as an attack sees it, whether it is one of ours or an image-to-text model from the hub."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from veilcap.data.vocabulary import PAD
from veilcap.models.captioner import Captioner, padded
from veilcap.models.checkpoints import CONFIG, load_captioner
from veilcap.models.decoding import NEVER_SAID, beam_search, describe
from veilcap.models.encoder import photo_image, stacked
from veilcap.models.siglip import exactly
from veilcap.photos import Photo
from veilcap.support.devices import has_bfloat16, pick_device
from veilcap.support.errors import UsageError
from veilcap.support.files import PathLike

Tokens = Sequence[int]


@runtime_checkable
class Victim(Protocol):
    model: nn.Module
    size: int  # of the square that it squashes photos to
    shorter: int = 0  # if it crops that square from the centre instead: the side that it first scales the shorter to
    never_said: Sequence[int] = ()
    reads_planes: bool = False  # whether it takes DRPE's two pictures

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    def tokenise(self, text: str) -> list[int]:
        """With the end token. A text that the victim cannot say is a UsageError."""

    def spellings(self, word: str) -> list[int]:
        """The tokens that begin this word; none if the victim does not know it."""

    def text(self, tokens: Tokens) -> str: ...

    def encode(self, images: Tensor) -> Tensor:
        """Images (B, C, size, size) in [0, 1] to a memory (B, ...), differentiably."""

    def score(self, memory: Tensor, captions: Sequence[Tokens]) -> list[Tensor]:
        """For each photo, log-probabilities (len(caption), V) with its caption teacher-forced."""

    def generate(self, memory: Tensor, beam: int) -> list[list[int]]: ...

    def read(self, photos: Sequence[Photo], beam: int = 3) -> list[str]:
        """The photos' captions, by the route that the model's own users take."""


class OwnVictim(Victim):
    never_said = NEVER_SAID
    reads_planes = True

    def __init__(self, captioner: Captioner) -> None:
        self.model = self.captioner = captioner
        self.size = captioner.settings.size

    def tokenise(self, text: str) -> list[int]:
        tokens, limit = (
            self.captioner.vocabulary.encode(text, strict=True),
            self.captioner.settings.max_length,
        )
        if not 1 < len(tokens) <= limit:
            raise UsageError(
                f"the captioner says 1 to {limit - 1} words, and {text!r} has {len(tokens) - 1}"
            )
        return tokens

    def spellings(self, word: str) -> list[int]:
        return [self.captioner.vocabulary.index[word]] if word in self.captioner.vocabulary else []

    def text(self, tokens: Tokens) -> str:
        return self.captioner.vocabulary.decode(tokens)

    def encode(self, images: Tensor) -> Tensor:
        return self.captioner.encode(images)

    def score(self, memory: Tensor, captions: Sequence[Tokens]) -> list[Tensor]:
        scores = self.captioner.score_words(
            memory, padded([[caption] for caption in captions], self.device)
        )
        return list(scores.split([len(caption) for caption in captions]))

    def generate(self, memory: Tensor, beam: int) -> list[list[int]]:
        return [
            [token for token in row if token != PAD]
            for row in beam_search(self.captioner, memory, beam).tolist()
        ]

    def read(self, photos: Sequence[Photo], beam: int = 3) -> list[str]:
        return describe(
            self.captioner, stacked([photo_image(photo, self.size) for photo in photos]), beam
        )


def second_opinions(victim: Victim, photo: Photo, beam: int) -> Iterator[str]:
    """The captions that may differ from `generate`'s: without bfloat16's rounding, and by its users' own route."""
    rounds = isinstance(victim, OwnVictim) and victim.captioner.encoder.backbone(0).rounds
    if rounds:
        with exactly():
            exact = victim.read([photo], beam)
        yield from exact
    if rounds or not isinstance(
        victim, OwnVictim
    ):  # another's processor may resize a little differently
        yield from victim.read([photo], beam)


def load_victim(
    model: PathLike | Captioner | Victim, device: str | torch.device = "auto"
) -> Victim:
    """A shipped captioner's name, a checkpoint's folder, a loaded captioner, or a hub model's name or folder."""
    if not isinstance(model, PathLike):
        return OwnVictim(model) if isinstance(model, Captioner) else model
    folder = Path(model)
    on_hub = (
        isinstance(model, str)
        and re.fullmatch(r"\w[\w.-]*/[\w.-]+", model)
        and not folder.parent.exists()
    )
    parts = (folder / f"{part}_{CONFIG}" for part in ("tokenizer", "processor", "preprocessor"))
    if on_hub or ((folder / CONFIG).is_file() and any(map(Path.is_file, parts))):
        from veilcap.attacks.hub_victim import HubVictim

        return HubVictim(str(model if on_hub else folder), pick_device(device))
    return OwnVictim(load_captioner(model, device))


def load_reader(
    model: PathLike | Captioner | Victim, device: str | torch.device = "auto"
) -> Victim:
    """A captioner that only reads. One from the hub is then several times as fast in bfloat16, where a CPU has it."""
    reader = load_victim(model, device)
    if (
        reader is not model
        and not isinstance(reader, OwnVictim)
        and reader.device.type == "cpu"
        and has_bfloat16()
    ):
        reader.model.bfloat16()
    return reader
