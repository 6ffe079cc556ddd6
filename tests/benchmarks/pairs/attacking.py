"""A whole targeted attack, and one step of it."""

import copy
import time
from statistics import fmean

import numpy as np
import torch

from pairs.timing import BATCH, Inputs, Result, in_turns, timed
from veilcap.attacks.goals import Say
from veilcap.attacks.optimisers import attack
from veilcap.attacks.settings import AttackSettings
from veilcap.attacks.victims import OwnVictim
from veilcap.evaluation.attacks import psnr
from veilcap.models.backbones import Backbone
from veilcap.models.convolutions import PointwiseConvolution
from veilcap.models.encoder import to_pixels
from veilcap.models.settings import ModelSettings
from veilcap.photos import Photo

PSNR_SLACK = 3  # the decibels by which our cloaks may be worse than the paper's


def targeted_attack(inputs: Inputs) -> Result:
    """Each photo is to get another's caption. The paper's loss is teacher-forced, its best case."""
    victim = OwnVictim(inputs.model)
    pool = inputs.photos(2 * inputs.attacked)
    said = victim.read(pool)
    photos = pool[: inputs.attacked]

    goals = []
    for number in range(len(photos)):
        candidates = said[::-1][number:] + said
        other = next(text for text in candidates if text != said[number])
        goals.append(Say(other))

    our_seconds, ours = _measure(victim, photos, goals, AttackSettings())
    paper_seconds, paper = _measure(victim, photos, goals, AttackSettings("paper", follow="target"))
    meets_as_many = ours["met"] >= max(paper["met"], 1)
    is_as_faint = ours["psnr"] >= paper["psnr"] - PSNR_SLACK
    details = {"photos": len(photos), "ours": ours, "baseline": paper}
    return Result(our_seconds, paper_seconds, meets_as_many and is_as_faint, details)


def _measure(
    victim: OwnVictim, photos: list[Photo], goals: list[Say], settings: AttackSettings
) -> tuple[float, dict]:
    run = timed(attack, victim, photos, goals, settings)
    cloaked = [attempt.pixels for attempt in run.value]
    captions = victim.read([Photo(pixels) for pixels in cloaked])
    met = [goal.met(text) for goal, text in zip(goals, captions, strict=True)]
    decibels = [psnr(photo.rgb, pixels) for photo, pixels in zip(photos, cloaked, strict=True)]
    steps = [attempt.steps for attempt in run.value]
    return run.seconds, {"met": sum(met), "psnr": fmean(decibels), "steps": fmean(steps)}


def attack_step(inputs: Inputs) -> Result:
    """A step with its rounding and its real decode: from one look at the victim to the next."""
    images = inputs.images(BATCH)
    photos = [Photo(to_pixels(image)) for image in images]
    goals = [Say("a cat is painting a boat with two old horses")] * BATCH
    backbone = inputs.model.encoder.backbone(0)
    times = []
    batch_sizes = []

    def note_look(_module: torch.nn.Module, arguments: tuple) -> None:
        times.append(time.perf_counter())
        batch_sizes.append(len(arguments[0]))

    with backbone.register_forward_pre_hook(note_look):
        attack(OwnVictim(inputs.model), photos, goals, AttackSettings(steps=3))
    # The first look is for the clean captions.
    ours = float(np.diff(times[1:]).min())
    all_took_part = set(batch_sizes[1:]) == {BATCH}

    def both_ways() -> None:
        torch.autograd.grad(backbone(images).square().sum(), images)

    images.requires_grad_()
    baseline = min(timed(both_ways).seconds for _ in range(3))
    return Result(ours, baseline, all_took_part, {"photos": BATCH})


def pointwise(_: Inputs) -> Result:
    """The large victims' backbone, both ways on one thread, as their attacks run it."""
    ours = Backbone(ModelSettings(backbone="resnet50", weights="random", size=448)).eval()
    plain = copy.deepcopy(ours)
    for module in plain.modules():
        if isinstance(module, PointwiseConvolution):
            module.__class__ = torch.nn.Conv2d
    image = torch.rand(1, 3, 448, 448, requires_grad=True)

    def gradient(backbone: Backbone) -> torch.Tensor:
        return torch.autograd.grad(backbone(image).mean(), image)[0]

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        fast, slow = in_turns(lambda: gradient(ours), lambda: gradient(plain), rounds=5)
    finally:
        torch.set_num_threads(threads)
    similarity = torch.cosine_similarity(fast.value.flatten(), slow.value.flatten(), dim=0)
    return Result(fast.seconds, slow.seconds, bool(similarity > 0.999), {"size": 448})
