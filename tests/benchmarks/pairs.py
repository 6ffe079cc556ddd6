"""Each piece of work that `make bench` times, ours beside its baseline, with a check that the two agree."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import baselines
import detection
import numpy as np
import scipy.fft
import torch
from torch import Tensor

import veilcap
from veilcap.attacks.goals import Say
from veilcap.attacks.optimisers import AttackSettings, attack
from veilcap.attacks.victims import OwnVictim
from veilcap.data.corpus import Corpus
from veilcap.data.regions import corpus_regions
from veilcap.encryption import drpe
from veilcap.evaluation.attacks import psnr
from veilcap.evaluation.captions import cider
from veilcap.evaluation.reward import CiderReward
from veilcap.models.captioner import Captioner, padded
from veilcap.models.checkpoints import build_captioner
from veilcap.models.decoding import describe
from veilcap.models.encoder import to_image, to_pixels
from veilcap.models.settings import ModelSettings
from veilcap.photos import Photo, read_rgb
from veilcap.protection.protected import open_photo
from veilcap.regions.boxes import Box, union
from veilcap.support.machine import peak_megabytes
from veilcap.training import loop
from veilcap.training.inputs import Images
from veilcap.training.objectives import Likelihood
from veilcap.training.settings import TrainingSettings

VEILCAP = [sys.executable, "-m", "veilcap"]
BATCH = 16
RELEASED = "flickr8k-only"  # the default of release 0.1.0, which is still read as it was: by transformers, in float32


@dataclass(frozen=True)
class Result:
    """Seconds on each side. `agree` is the pair's own condition: the same output, or one that is no worse."""

    ours: float
    baseline: float
    agree: bool
    details: dict[str, Any] = field(default_factory=dict)


@dataclass
class Inputs:
    corpus: Corpus
    faces: Path | None
    deface: Path | None
    attacked: int

    @cached_property
    def model(self) -> Captioner:
        return veilcap.load_captioner("default", "cpu")

    def photos(self, count: int) -> list[Photo]:
        """The first test photos, as often over as it takes."""
        test = self.corpus.test
        return [Photo(read_rgb(test[number % len(test)].path)) for number in range(count)]

    def images(self, count: int) -> Tensor:
        return torch.stack([to_image(photo.rgb, 224) for photo in self.photos(count)])


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def in_turns(
    ours: Callable[[], Any], baseline: Callable[[], Any], rounds: int
) -> tuple[float, float, Any, Any]:
    """Each side's best time and last result. Taking turns lets both meet the same machine."""
    mine, theirs = zip(*((timed(ours), timed(baseline)) for _ in range(rounds)), strict=True)
    return (
        min(each[0] for each in mine),
        min(each[0] for each in theirs),
        mine[-1][1],
        theirs[-1][1],
    )


def beam_search(inputs: Inputs) -> Result:
    model = inputs.model
    with torch.no_grad():
        features = torch.cat([model.encoder(part) for part in inputs.images(64).split(BATCH)])
    ours, baseline, mine, theirs = in_turns(
        lambda: describe(model, features, 3),
        lambda: [baselines.beam_search(model, one, 3) for one in features],
        3,
    )
    return Result(ours, baseline, mine == theirs, {"photos": len(features)})


def caption(inputs: Inputs) -> Result:
    model, paths = inputs.model, [str(example.path) for example in inputs.corpus.test]
    with tempfile.TemporaryDirectory() as folder:
        ours, (printed, megabytes) = timed(_captioning(paths, folder, "default"))
    backbone, parts = model.encoder.backbone(0), inputs.images(len(paths)).split(BATCH)
    with torch.no_grad():
        # The limit is the backbone at whichever batch size suits this machine.
        size = min(
            (2, 4, 8, 16),
            key=lambda n: timed(lambda: [backbone(few) for few in parts[0].split(n)])[0],
        )
        baseline, outputs = timed(
            lambda: [[backbone(few) for few in part.split(size)] for part in parts]
        )
    expected = [
        text
        for output in outputs
        for text in describe(model, model.encoder.join([torch.cat(output)]))
    ]
    same = [each["caption"] for each in json.loads(printed)] == expected
    return Result(ours, baseline, same, {"photos": len(paths), "peak_megabytes": megabytes})


def caption_released(inputs: Inputs, count: int, rounds: int) -> Result:
    """The whole command on dev photos, from its start. Ours may lose at most 1 CIDEr, which takes several photos."""
    examples = inputs.corpus.dev[:count]
    with tempfile.TemporaryDirectory() as folder:
        sides = [
            _captioning([str(each.path) for each in examples], folder, model)
            for model in ("default", RELEASED)
        ]
        ours, baseline, *results = in_turns(*sides, rounds)
    details: dict[str, Any] = {
        "photos": len(examples),
        "peak_megabytes": [megabytes for _, megabytes in results],
    }
    said = [
        {e.name: each["caption"] for e, each in zip(examples, json.loads(out), strict=True)}
        for out, _ in results
    ]
    if len(examples) == 1:
        return Result(ours, baseline, all(said[0].values()), details)
    scores = [cider(captions, {each.name: each.captions for each in examples}) for captions in said]
    return Result(ours, baseline, scores[0] >= scores[1] - 1, details | {"CIDEr": scores})


def fine_tuning(inputs: Inputs) -> Result:
    model = build_captioner(
        ModelSettings(trained="all", dropout=0.0), inputs.model.vocabulary
    ).train()
    examples = inputs.corpus.test[:4]
    objective = Likelihood(model, examples, TrainingSettings(smoothing=0.0))
    images, first = (
        inputs.images(len(examples)).repeat(1, 2, 1, 1),
        next(model.encoder.parameters()),
    )

    def shared() -> float:
        loss = objective(images, range(len(examples)), 0.0)[0]
        loss.backward()
        return loss.item()

    def gradient(work: Callable[[], float]) -> tuple[float, Tensor]:
        model.zero_grad()
        return work(), first.grad.clone()

    ours, baseline, mine, theirs = in_turns(
        lambda: gradient(shared),
        lambda: gradient(lambda: baselines.pass_per_caption(model, images, objective.captions)),
        2,
    )
    error = float((mine[1] - theirs[1]).norm() / theirs[1].norm())
    same = bool(np.isclose(mine[0], theirs[0], 1e-4)) and error < 1e-2
    return Result(
        ours, baseline, same, {"photos": len(examples), "captions_each": len(examples[0].captions)}
    )


def training_step(inputs: Inputs, photos: int = BATCH) -> Result:
    """One step on DRPE's two pictures, the optimiser's part included. Both sides must start from the same loss."""
    settings = ModelSettings(weights="original", trained="blocks-2-4", dropout=0.0)
    model = build_captioner(settings, inputs.model.vocabulary).train()
    training, examples = (
        TrainingSettings(smoothing=0.0, cpu_bfloat16=True),
        inputs.corpus.test[:photos],
    )
    regions, numbers = corpus_regions(inputs.corpus, "faces"), range(len(examples))
    images = next(
        Images(examples, regions, ["drpe"], settings.size, 0, model.device).batches([numbers])
    )
    objective, optimiser = Likelihood(model, examples, training), loop._optimiser(model, training)
    plain = baselines.TimmLoop(model)

    def step() -> float:
        with loop._autocast(model.device, training):
            loss = objective(images, numbers, 0.0)[0] / objective.size(numbers)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.item()

    sides, rounds = (
        (step, lambda: plain.step(images, objective.captions)),
        loop.in_bfloat16(model.device, training),
    )
    losses = [side() for side in sides]
    ours, baseline, *_ = in_turns(*sides, 3)
    details = {
        "photos": len(examples),
        "precision": "bfloat16" if rounds else "float32",
        "losses": losses,
    }
    return Result(ours, baseline, bool(np.isclose(*losses, 1e-2 if rounds else 1e-4)), details)


def targeted_attack(inputs: Inputs) -> Result:
    """Each photo is to get the captioner's sentence for another. The paper's loss is teacher-forced, its best case."""
    victim, photos = OwnVictim(inputs.model), inputs.photos(2 * inputs.attacked)
    said, photos = victim.read(photos), photos[: inputs.attacked]
    goals = [
        Say(next(text for text in said[-1 - n :: -1] + said if text != said[n]))
        for n in range(len(photos))
    ]
    sides = {}
    for name, settings in (
        ("ours", AttackSettings()),
        ("baseline", AttackSettings("paper", follow="target")),
    ):
        seconds, attempts = timed(lambda settings=settings: attack(victim, photos, goals, settings))
        captions = victim.read([Photo(attempt.pixels) for attempt in attempts])
        sides[name] = {
            "seconds": seconds,
            "met": sum(goal.met(text) for goal, text in zip(goals, captions, strict=True)),
            "psnr": fmean(
                psnr(photo.rgb, attempt.pixels)
                for photo, attempt in zip(photos, attempts, strict=True)
            ),
            "steps": fmean(attempt.steps for attempt in attempts),
        }
    ours, paper = sides.values()
    agree = ours["met"] >= max(paper["met"], 1) and ours["psnr"] >= paper["psnr"] - 3
    return Result(
        ours.pop("seconds"), paper.pop("seconds"), agree, {"photos": len(photos), **sides}
    )


def attack_step(inputs: Inputs) -> Result:
    """A step of our attack, with its rounding and its real decode: the time from one look at the victim to the next."""
    images, backbone, looks = inputs.images(BATCH), inputs.model.encoder.backbone(0), []
    photos = [Photo(to_pixels(image)) for image in images]
    goals = [Say("a cat is painting a boat with two old horses")] * BATCH
    with backbone.register_forward_pre_hook(
        lambda _, given: looks.append((time.perf_counter(), len(given[0])))
    ):
        attack(OwnVictim(inputs.model), photos, goals, AttackSettings(steps=3))
    times, counts = zip(*looks[1:], strict=True)  # the first look is for the clean captions
    images.requires_grad_()
    baseline = min(
        timed(lambda: torch.autograd.grad(backbone(images).square().sum(), images))[0]
        for _ in range(3)
    )
    return Result(float(np.diff(times).min()), baseline, set(counts) == {BATCH}, {"photos": BATCH})


def reward(inputs: Inputs) -> Result:
    """A training batch: five samples for each photo, here its own captions and other photos'."""
    encode, lots = inputs.model.vocabulary.encode, random.Random(0)
    references = [[encode(text) for text in example.captions] for example in inputs.corpus.train]
    photos = lots.choices(range(len(references)), k=BATCH)
    samples = [
        [lots.choice(references[lots.choice([photo, *photos])]) for _ in range(5)]
        for photo in photos
    ]

    def as_text(groups: list[list[list[int]]]) -> list[list[str]]:
        return [[" ".join(map(str, tokens)) for tokens in group] for group in groups]

    fast, plain = CiderReward(references), baselines.CocoReward(as_text(references))
    tokens, texts = padded(samples).numpy(), as_text(samples)
    ours, baseline, mine, theirs = in_turns(
        lambda: fast(photos, tokens), lambda: plain(photos, texts), 30
    )
    return Result(
        ours, baseline, np.allclose(mine.ravel(), theirs), {"photos": BATCH, "samples_each": 5}
    )


def drpe_batch(inputs: Inputs, fresh: bool) -> Result:
    """Both sides go photo by photo, as the library does. It is the bare FFTs' faster way too."""
    planes, key = inputs.images(BATCH).numpy(), bytes(32)
    reused, ready = drpe.phase_masks(key, planes.shape[2:]), planes.astype(np.complex64)

    def masks(photo: int) -> np.ndarray:
        return drpe.phase_masks(key, planes.shape[1:], photo) if fresh else reused

    ours, baseline, mine, _ = in_turns(
        lambda: [drpe.encrypt(planes[photo], masks(photo)) for photo in range(BATCH)],
        lambda: [
            scipy.fft.ifft2(scipy.fft.fft2(each, overwrite_x=True), overwrite_x=True)
            for each in ready
        ],
        30,
    )
    defined = [
        np.fft.ifft2(np.fft.fft2(planes[n] * masks(n)[0]) * masks(n)[1]) for n in range(BATCH)
    ]
    return Result(ours, baseline, np.allclose(mine, defined, atol=1e-4), {"shape": planes.shape})


def protect(inputs: Inputs) -> Result | str:
    """Coverage is as in detection.py. deface blurs ellipses, and is credited with their whole rectangles."""
    if inputs.faces is None or inputs.deface is None:
        return "needs --faces, a folder of WIDER FACE, and --deface"
    labels = detection.faces(inputs.faces)
    with tempfile.TemporaryDirectory() as name:
        photos, out, key = Path(name, "photos"), Path(name, "out"), Path(name, "key")
        photos.mkdir()
        copies = [shutil.copy(path, photos) for path in labels]
        veilcap.keygen(key)
        ours, _ = timed(
            lambda: _command([*VEILCAP, "protect", photos, "--key", key, "-o", out], (0, 1))
        )
        baseline, _ = timed(lambda: _command([inputs.deface / "deface", photos]))
        printed = _command(
            [inputs.deface / "python", Path(__file__).with_name("deface_boxes.py"), *copies]
        )[0]
        theirs, hits = json.loads(printed.splitlines()[-1]), {"ours": [], "baseline": []}
        for (path, faces), copy in zip(labels.items(), copies, strict=True):
            height, width = read_rgb(path).shape[:2]
            blurred = [
                box for edges in theirs[copy] if (box := Box.around(*edges).clipped(width, height))
            ]
            written = out / f"{path.stem}.png"
            masks = open_photo(written).mask if written.exists() else union([], width, height)
            for side, mask in zip(hits, (masks, union(blurred, width, height)), strict=True):
                hits[side] += [
                    detection.is_covered(face, mask) for face in faces if face.h >= detection.TALL
                ]
    rates = {side: detection.rate(found) for side, found in hits.items()}
    return Result(
        ours, baseline, sum(hits["ours"]) >= sum(hits["baseline"]), {"photos": len(labels), **rates}
    )


def _captioning(paths: list[str], folder: str, model: str) -> Callable[[], tuple[str, int | None]]:
    """`veilcap caption` on copies of the photos in the folder, ready to be timed."""
    for number, path in enumerate(paths):
        shutil.copy(path, Path(folder, f"{number:06}{Path(path).suffix}"))
    return lambda: _command(
        [*VEILCAP, "caption", folder, "--model", model, "--json", "--device", "cpu"]
    )


def _command(arguments: list[Any], allowed: tuple[int, ...] = (0,)) -> tuple[str, int | None]:
    """What it printed, and on Linux its peak memory in megabytes."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        process, peak = subprocess.Popen(arguments, stdout=out, stderr=errors), None
        while process.poll() is None:
            peak = peak_megabytes(process.pid) or peak
            time.sleep(0.05)
        out.seek(0), errors.seek(0)
        if process.returncode not in allowed:
            raise SystemExit(f"{os.fspath(arguments[0])} failed:\n{errors.read()[-2000:]}")
        return out.read(), peak
