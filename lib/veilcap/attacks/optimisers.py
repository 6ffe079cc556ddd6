"""Finding the perturbation: paper 2's optimiser, and ours, which is judged on the 8-bit picture at every step."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from veilcap.attacks.channels import SAVED, SURVIVE, Canvas, Channel, random_sharing
from veilcap.attacks.goals import Goal, stutter_loss
from veilcap.attacks.victims import Victim, second_opinions
from veilcap.evaluation.attacks import psnr
from veilcap.models.captioner import evaluating
from veilcap.models.encoder import resize, stacked
from veilcap.photos import Photo
from veilcap.support.errors import UsageError, check_choices, check_limits
from veilcap.support.progress import track

Loss = Callable[[Tensor, Goal, Victim], Tensor]  # of one photo's log-probabilities (T, V)
CHOICES = {
    "method": ("margin", "paper"),
    "follow": ("greedy", "beam", "target"),
    "survive": tuple(SURVIVE),
}
STEPS = {"margin": 200, "paper": 100}  # the paper's method takes them all, and ours stops early
MOMENTUM = 0.65  # more saves few steps, and makes the change larger
WARMUP = 25  # the steps over which the stride doubles: an easy goal is met in as few short steps as long ones
JPEG_STRIDES = 3  # JPEG rounds a small step away
SHARINGS = 5  # the random sharings in a row that a cloak must outlast, before the fixed ones
SHARED_PSNR = 32.1  # the lowest of such a cloak, at the photo's own size: scaling a change up weakens it by 2 dB


@dataclass(frozen=True)
class AttackSettings:
    method: str = "margin"
    steps: int = 0  # 0 for the method's own, in STEPS
    beam: int = 3

    alpha: float = 1.0  # the paper's: the weight of the squared change, on pixels in [0, 1]
    rate: float = 0.01  # the paper's: Adam's, in tanh space
    follow: str = (
        "greedy"  # the paper's: the caption that the loss runs along; "target" teacher-forces it
    )

    bound: int = 16  # ours: the largest change of any pixel, in grey levels
    stride: float = 0.25  # ours: a full step's root mean square, in grey levels
    polish: int = 4  # ours: the steps after the first success, spent on finding a smaller one
    survive: str = ""  # ours: it must also hold after the channels of "jpeg" or "sharing"

    def __post_init__(self) -> None:
        check_choices(self, CHOICES)
        object.__setattr__(self, "steps", self.steps or STEPS[self.method])
        check_limits(steps=self.steps, beam=self.beam, bound=self.bound)
        if self.survive and self.method == "paper":
            raise UsageError(
                "the paper's method knows nothing of JPEG: leave out either it or survive"
            )
        if self.bound != AttackSettings.bound and self.method == "paper":
            raise UsageError(
                "the paper's method has no bound on a pixel's change: leave out either it or bound"
            )
        # The other method's settings change nothing, so they must not make two attacks, or their records, differ.
        for name in ("stride", "polish") if self.method == "paper" else ("alpha", "rate", "follow"):
            object.__setattr__(self, name, getattr(AttackSettings, name))
        if self.survive == "sharing":  # a smaller change would pass its few random sharings by luck
            object.__setattr__(self, "polish", 0)


@dataclass
class Attempt:
    """One photo's attack. `pixels` is the result, or the last try; `losses` and `said` have an entry for each step."""

    goal: Goal
    pixels: np.ndarray = field(repr=False)
    steps: int = 0
    losses: list[float] = field(default_factory=list, repr=False)
    said: list[str] = field(default_factory=list, repr=False)
    own_loss: Loss | None = field(default=None, repr=False)
    on_floats: str | None = (
        None  # the paper's method: the caption of the result before it is rounded to 8 bits
    )

    def loss(self, scores: Tensor, victim: Victim, method: str) -> Tensor:
        if self.own_loss:
            return self.own_loss(scores, self.goal, victim)
        return (
            self.goal.paper_loss(scores, victim)
            if method == "paper"
            else self.goal.margin_loss(scores, victim)
        )


def attack(
    victim: Victim,
    photos: Sequence[Photo],
    goals: Sequence[Goal],
    settings: AttackSettings,
    loss: Loss | None = None,
    jpeg: bool = False,
) -> list[Attempt]:
    """Attack a batch of photos of any sizes, each with its own goal. Only rounding depends on the batch.

    `loss` takes the place of the goals' own. The paper's method still adds its penalty on the change. With `jpeg`,
    ours looks for a change that holds once it is saved as one.
    """
    for goal in goals:
        goal.check(victim)
    canvases = [
        Canvas(each, victim.size, victim.device, victim.reads_planes, victim.shorter, jpeg)
        for each in photos
    ]
    with evaluating(victim.model), torch.enable_grad():
        with torch.no_grad():
            memory = victim.encode(stacked([canvas.clean for canvas in canvases]))
            clean = victim.generate(memory, settings.beam)
            goals = [
                goal.given(victim.text(tokens)) for goal, tokens in zip(goals, clean, strict=True)
            ]
            if settings.method == "margin":
                goals = [
                    goal.simpler(victim, one[None]) for goal, one in zip(goals, memory, strict=True)
                ]
        attempts = [
            Attempt(goal, canvas.pixels, own_loss=loss)
            for goal, canvas in zip(goals, canvases, strict=True)
        ]
        (_paper if settings.method == "paper" else _margin)(victim, canvases, attempts, settings)
    return attempts


def _paper(
    victim: Victim, canvases: list[Canvas], attempts: list[Attempt], settings: AttackSettings
) -> None:
    """Eq. 3 and 4: Adam on an offset in tanh space, on floats, for a fixed number of steps."""
    # Level v sits at the middle of the v-th of 256 bins, so that 0 and 255 have a finite arctanh and can still move.
    levels = [
        resize(canvas.image[None], *canvas.shape[1:])[0].clamp(0, 1) * 255 for canvas in canvases
    ]
    starts = [torch.atanh((level + 0.5) / 128 - 1) for level in levels]
    offsets = [torch.zeros_like(start, requires_grad=True) for start in starts]
    optimiser = torch.optim.Adam(offsets, settings.rate)
    scripts = [
        attempt.goal.script(victim) if settings.follow == "target" else None for attempt in attempts
    ]
    beam = settings.beam if settings.follow == "beam" else 1

    def changes() -> list[Tensor]:
        moved = (
            (torch.tanh(start + offset) + 1) * 128 - 0.5
            for start, offset in zip(starts, offsets, strict=True)
        )
        return [new - old for new, old in zip(moved, levels, strict=True)]

    def encoded(now: list[Tensor]) -> Tensor:
        return victim.encode(
            stacked([canvas.added(change) for canvas, change in zip(canvases, now, strict=True)])
        )

    for _ in track(range(settings.steps), "attacking", settings.steps):
        memory = encoded(now := changes())
        own = [] if all(scripts) else victim.generate(memory.detach(), beam)
        captions = [script or own[index] for index, script in enumerate(scripts)]
        losses = torch.stack(
            [
                attempt.loss(scores, victim, "paper")
                + settings.alpha * (change / 255).square().sum()
                for attempt, scores, change in zip(
                    attempts, victim.score(memory, captions), now, strict=True
                )
            ]
        )
        for offset, gradient in zip(
            offsets, torch.autograd.grad(losses.sum(), offsets), strict=True
        ):
            offset.grad = gradient
        optimiser.step()
        for index, (attempt, loss) in enumerate(zip(attempts, losses.tolist(), strict=True)):
            attempt.losses.append(loss)
            attempt.said += [victim.text(own[index])] if own else []
    with torch.no_grad():
        last = victim.generate(encoded(now := changes()), settings.beam)
    for attempt, canvas, change, tokens in zip(attempts, canvases, now, last, strict=True):
        attempt.pixels, attempt.steps, attempt.on_floats = (
            canvas.painted(change),
            settings.steps,
            victim.text(tokens),
        )


def _margin(
    victim: Victim, canvases: list[Canvas], attempts: list[Attempt], settings: AttackSettings
) -> None:
    """Normalised steps down the margin loss until a real decode meets the goal, and then back toward the photo.

    A step follows the first channel after which the goal is missed, so the others cost nothing until that one holds.
    """
    searches = [
        _Search(canvas, attempt, settings)
        for canvas, attempt in zip(canvases, attempts, strict=True)
    ]
    lots, drawn = random.Random(0), SHARINGS * (settings.survive == "sharing")
    for _ in track(range(settings.steps + 1), "cloaking", settings.steps + 1):
        holding = searches
        for channel in (
            *(random_sharing(lots, harshest=2) for _ in range(drawn)),
            *SURVIVE[settings.survive],
        ):
            if holding:
                _look(victim, holding, channel, settings)
                holding = [search for search in holding if search.met]
        if not (searches := [search for search in searches if search.advance()]):
            break


def _look(
    victim: Victim, searches: list["_Search"], channel: Channel, settings: AttackSettings
) -> None:
    """Really decode each photo after the channel, and leave in its search the verdict, the loss and the gradient."""
    changes = [search.change.clone().requires_grad_() for search in searches]
    images = [
        s.canvas.seen(change, s.saved, channel) for s, change in zip(searches, changes, strict=True)
    ]
    memory = victim.encode(stacked(images))
    own = victim.generate(memory.detach(), settings.beam)
    captions = [
        search.attempt.goal.script(victim) or tokens
        for search, tokens in zip(searches, own, strict=True)
    ]
    total = memory.new_zeros(())
    for search, tokens, scores in zip(searches, own, victim.score(memory, captions), strict=True):
        goal, said = search.attempt.goal, victim.text(tokens)
        if goal.met(said) and (
            channel == SAVED or settings.survive != "sharing"
        ):  # those leave room to spare
            others = second_opinions(
                victim, search.canvas.shared(search.saved, channel), settings.beam
            )
            said = next((other for other in others if not goal.met(other)), said)
        search.met, search.said = goal.met(said), said
        if not search.met:
            goal = search.attempt.goal = goal.after(tokens, scores, victim)
        loss, search.stutters = search.attempt.loss(scores, victim, "margin"), False
        if goal.script(victim) is None and (stutter := stutter_loss(scores, tokens)) is not None:
            loss, search.stutters, search.met = (
                loss + stutter,
                search.met,
                False,
            )  # it would give the cloak away
        search.loss, total = loss.item(), total + loss
    if channel != SAVED and all(search.met for search in searches):
        return  # the next channel gives the gradient
    for search, gradient in zip(searches, torch.autograd.grad(total, changes), strict=True):
        search.gradient = gradient


class _Search:
    """One photo's state in our attack."""

    met: bool  # these five are of the latest look
    stutters: bool  # it would have been met, but for a repeated word
    loss: float
    said: str
    gradient: Tensor

    def __init__(self, canvas: Canvas, attempt: Attempt, settings: AttackSettings) -> None:
        self.canvas, self.attempt, self.settings = canvas, attempt, settings
        self.change = torch.zeros(canvas.shape, device=canvas.device)
        self.pixels, self.saved = canvas.pixels, canvas.saved(canvas.pixels)
        self.velocity = torch.zeros_like(self.change)
        self.smallest = math.inf  # the size of the smallest change that met the goal
        self.last_step = settings.steps
        self.kept_stutter = False  # a stutter that meets the goal is still better than a miss

    def advance(self) -> bool:
        """Take note of how the present change fared, move on from it, and say whether the search goes on."""
        attempt, settings, size = self.attempt, self.settings, _rms(self.change)
        if self.met and size < self.smallest:
            self.smallest, attempt.pixels = size, self.pixels
            self.last_step = min(self.last_step, attempt.steps + (settings.polish if size else 0))
        elif self.smallest == math.inf and (self.stutters or not self.kept_stutter):
            attempt.pixels, self.kept_stutter = self.pixels, self.stutters
        attempt.losses.append(self.loss)
        attempt.said.append(self.said)
        if attempt.steps >= self.last_step:
            return False
        attempt.steps += 1
        self.velocity = MOMENTUM * self.velocity + self.gradient / max(_rms(self.gradient), 1e-30)
        stride = (
            settings.stride
            * min(1 + attempt.steps / WARMUP, 2)
            / 2
            * (JPEG_STRIDES if settings.survive else 1)
        )
        stride = min(stride, self.smallest / 3)
        self.change = self.change - stride * self.velocity / max(_rms(self.velocity), 1e-30)
        self.change = self.change.clamp(-settings.bound, settings.bound)
        self.change *= min(1, 0.9 * self.smallest / max(_rms(self.change), 1e-30))
        self.pixels = self.canvas.painted(self.change)
        if (
            settings.survive == "sharing"
            and (excess := SHARED_PSNR - psnr(self.canvas.pixels, self.pixels)) > 0
        ):
            self.change /= 10 ** (excess / 20)
            self.pixels = self.canvas.painted(self.change)
        self.saved = self.canvas.saved(self.pixels)
        return True


def _rms(tensor: Tensor) -> float:
    return float(tensor.square().mean().sqrt())
