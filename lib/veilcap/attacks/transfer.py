"""Cloaks for a captioner that we do not have: change what several picture encoders see, in whichever crop they read.

The random crops are M-Attack's, and matching cell by cell is a cheap form of the optimal transport in FOA-Attack
(Jia et al. 2025). No captioner is in the loop. Notebook 08 builds it.
"""

import random
import re
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby, takewhile

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from veilcap.attacks.channels import Canvas, Channel, random_sharing
from veilcap.attacks.wordlists import MEANINGLESS, similar, with_plurals
from veilcap.data.vocabulary import words
from veilcap.models.backbones import Backbone
from veilcap.models.encoder import resize, to_image, to_pixels
from veilcap.models.settings import SIGLIPS, ModelSettings
from veilcap.models.siglip import SiglipText
from veilcap.photos import Photo
from veilcap.support.errors import UsageError
from veilcap.support.progress import track

ENCODERS = (*SIGLIPS, "dinov2-small")
SIZE = 320  # of the change: a crop of half its area is then about what an encoder reads
STRIDE, MOMENTUM = 0.3, 0.6  # the first step's root mean square, as a share of the bound
FILL = 0.625  # the most for the whole change's, likewise: with a bound of 16 the PSNR stays above 28 dB
VAGUE = {
    *similar("white"),
    "large",
    "small",
    "young",
    "image",
    "photo",
    "picture",
    "see",
    "shows",
    "taken",
    "we",
}
VAGUE |= {"big", "little", "cute", "happy"}
NOUNS = {
    "building",
    "ceiling",
    "clothing",
    "drawing",
    "king",
    "painting",
    "ring",
    "swing",
    "wedding",
    "wing",
}
_LEAD_IN = re.compile(
    r"^(in )?(this|the) (image|photo|picture) ((we|i) can see|there (is|are)|\S+s) "
)
_SOME_OF = re.compile(
    r"^(an? |the )?(\S+ )?(?!(full|made|out|outside|inside|ahead) )\S+ of "
)  # as in "a close up of"


@dataclass(frozen=True)
class Aim:
    """What the photo should seem to show: `toward` a sentence or a picture, or else anything but itself.

    It is met by a caption that has one of the `named` words and none of the `hidden` ones. If those are of several
    subjects, `groups` has the words of each.
    """

    toward: str | Photo = ""
    named: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    groups: tuple[tuple[str, ...], ...] = ()

    def given(self, clean: str) -> "Aim":
        """With nothing to name or hide, it is to scramble this caption."""
        if self.named or self.hidden:
            return self
        said = {*words(clean)} - MEANINGLESS - VAGUE
        return replace(
            self, hidden=tuple(sorted({other for word in said for other in similar(word)}))
        )

    def met(self, caption: str) -> bool:
        said = set(words(caption))
        return bool(
            said & with_plurals(self.named) if self.named else said
        ) and not said & with_plurals(self.hidden)


def about(sentence: str, like: Photo | None = None) -> Aim:
    """The aim of having the sentence's subject named: the word of its first phrase that SigLIP finds nearest to it."""
    text = _SOME_OF.sub("", _LEAD_IN.sub("", " ".join(words(sentence))))
    runs = groupby((word for word in text.split() if word not in VAGUE), MEANINGLESS.__contains__)
    if not (phrase := next((list(run) for empty, run in runs if not empty), None)):
        raise UsageError(f"the sentence {sentence!r} names no subject")
    nouns = [word for word in phrase if word in NOUNS or not word.endswith("ing")]
    options = list(takewhile(nouns.__contains__, phrase)) or nouns or phrase
    vectors = _texts(SIGLIPS[-1]).vectors([f"a photo of {text}." for text in (sentence, *options)])
    return Aim(like or sentence, tuple(similar(options[int((vectors[1:] @ vectors[0]).argmax())])))


def transfer(
    photo: Photo,
    aim: Aim,
    device: torch.device,
    bound: int = 16,
    steps: int = 0,
    sharing: bool = False,
) -> np.ndarray:
    """The cloaked pixels. Each step reads one random crop with one encoder, after a random sharing if `sharing`."""
    canvas, lots, steps = Canvas(photo, SIZE, device), random.Random(0), steps or steps_for(aim)
    names = (
        SIGLIPS if isinstance(aim.toward, str) and aim.toward else ENCODERS
    )  # DINOv2 has no text half
    members = [(encoder(name, device), _wanted(name, aim, canvas)) for name in names]
    change, velocity, spread = (torch.zeros(canvas.shape, device=device) for _ in range(3))
    for step in track(range(steps), "cloaking", steps):
        backbone, wanted = members[step % len(members)]
        with torch.enable_grad():
            image = canvas.added(change.requires_grad_()).clamp(0, 1)[None]
            image = _shared(image, random_sharing(lots), canvas) if sharing else image
            (gradient,) = torch.autograd.grad(
                wanted.score(_read(backbone, random_crop(image, lots))), change
            )
        gradient = _unit(gradient)
        velocity, spread = (
            velocity.lerp(gradient, 1 - MOMENTUM),
            spread.lerp(gradient**2, 0.05),
        )  # as in Adam
        stride = STRIDE * bound * (1 - 0.8 * step / steps)
        change = (change.detach() + stride * _unit(velocity / (spread.sqrt() + 1e-8))).clamp(
            -bound, bound
        )
        # Scaling up weakens a change. Its size is judged roughly, and at the last step as the photo will have it.
        shown = [
            min(side, 2 * SIZE if step + 1 < steps else 4096)
            for side in (canvas.height, canvas.width)
        ]
        change *= (FILL * bound / resize(change[None], *shown).square().mean().sqrt()).clamp(max=1)
    return canvas.painted(change)


def steps_for(aim: Aim) -> int:
    """Taking a subject away is easier than planting one."""
    return 80 if aim.toward else 30


def random_crop(images: Tensor, lots: random.Random) -> Tensor:
    """A part with at least half of the area, at the size that the encoders read."""
    height, width = (max(round(side * lots.uniform(0.71, 1)), 1) for side in images.shape[2:])
    top, left = lots.randint(0, images.shape[2] - height), lots.randint(0, images.shape[3] - width)
    return resize(images[..., top : top + height, left : left + width], 224, 224)


@cache
def encoder(name: str, device: torch.device) -> Backbone:
    backbone = Backbone(ModelSettings(backbone=name, fast=name in SIGLIPS)).to(device).eval()
    backbone.network.blunt = True  # type: ignore[assignment]
    return backbone


_texts = cache(SiglipText)


@dataclass(frozen=True)
class _Wanted:
    """What one encoder should see: a `pooled` vector, and cells like those of `cells` or, with a minus, unlike them."""

    pooled: Tensor
    cells: Tensor | None = None
    sign: float = 1

    def score(self, features: Tensor) -> Tensor:
        overall = features[0] @ self.pooled
        return (
            overall
            if self.cells is None
            else overall + self.sign * (features[1:] @ self.cells.T).amax(1).mean()
        )


@torch.no_grad()
def _wanted(name: str, aim: Aim, canvas: Canvas) -> _Wanted:
    device = canvas.device
    if isinstance(aim.toward, Photo):
        like = _read(encoder(name, device), to_image(aim.toward.rgb, 224)[None].to(device))
        return _Wanted(like[0], like[1:])
    if (
        aim.toward
    ):  # mostly the subject, or the change is spent on its surroundings; less what any photo has
        subject = [
            form.format(aim.named[0]) for form in ("a photo of a {}.", "a close-up of a {}.", "{}")
        ]
        *wanted, common = (
            _texts(name).vectors([*subject, f"a photo of {aim.toward}.", "a photo."]).to(device)
        )
        return _Wanted(torch.stack(wanted).mean(0) - common / 2)
    own = _read(encoder(name, device), resize(canvas.clean[None], 224, 224))
    if aim.hidden and name in SIGLIPS:
        texts = (
            [f"a photo of a {word}." for word in group] for group in aim.groups or [aim.hidden]
        )
        groups = (_texts(name).vectors(each).to(device) for each in texts)
        subjects = torch.stack(
            [(100 * named @ own[0]).softmax(0) @ named for named in groups]
        )  # by the aptest words
        return _Wanted(-0.2 * own[0] - subjects.mean(0), own[1:], -0.2)
    return _Wanted(-own[0], own[1:], -1)


def _read(backbone: Backbone, image: Tensor) -> Tensor:
    return normalize(backbone(image)[0].float())


def _shared(image: Tensor, channel: Channel, canvas: Canvas) -> Tensor:
    """Really coded going forward, at no more than the change's own size."""
    smooth = channel.likeness(image, canvas.height, canvas.width)
    coded = Channel(channel.quality, codec=channel.codec)(to_pixels(smooth[0]))
    return (
        smooth + (torch.from_numpy(coded).to(image.device).permute(2, 0, 1) / 255 - smooth).detach()
    )


def _unit(tensor: Tensor) -> Tensor:
    return tensor / tensor.square().mean().sqrt().clamp(min=1e-30)
