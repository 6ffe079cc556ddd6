"""Does a cloak with the command's defaults hold after a sharing that it did not practise on?

The test: `cloak --hide` takes a subject out of a test photo's caption. OpenCV, which the attack
never uses, then shrinks the saved file and codes it as a JPEG. The scale and the quality are both
lower than any that the attack draws or that its verdict checks. The photo counts only if the word
and its similar words stay away with beams of 1, 3 and 5 alike.
"""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import cv2
import numpy as np

from veilcap.attacks.cloaking import cloak_settings, find_cloak, hiding, read_back
from veilcap.attacks.goals import Goal
from veilcap.attacks.settings import AttackSettings
from veilcap.attacks.victim_interface import Victim
from veilcap.attacks.victims import load_victim
from veilcap.attacks.wordlists import similar
from veilcap.data.corpus import Example
from veilcap.data.vocabulary import words
from veilcap.evaluation.attacks import psnr
from veilcap.photos import Photo, encode_png, read_photo
from veilcap.studies.attacking import by_batches
from veilcap.studies.captioning import RunContext
from veilcap.studies.records import Record
from veilcap.studies.rows import Job
from veilcap.studies.study import Study

BEAMS = (1, 3, 5)
SUBJECTS = {
    *("man", "woman", "dog", "cat", "horse", "cow", "sheep", "bird", "bear", "zebra", "giraffe"),
    *("elephant", "bus", "train", "airplane", "boat", "motorcycle", "car", "pizza", "cake"),
    *("banana", "clock", "laptop", "bed", "bathroom", "kitchen"),
}


@dataclass(frozen=True)
class HeldOutSharing(Job):
    """Hide the first of the `SUBJECTS` that a photo's caption names, and then share the photo."""

    corpus: str = "coco-sample"
    victim: str = "default"
    attack: AttackSettings = field(default_factory=cloak_settings)
    photos: int = 50
    split: str = "test"  # choose settings on "dev"
    scale: float = 0.48  # the attack's sharings go down to 0.5
    quality: int = 68  # and to 70

    def loaded_models(self) -> list[str]:
        return [self.victim]

    def measure(self, context: RunContext) -> Record:
        victim = load_victim(self.victim, context.device)
        trials = islice(self._trials(victim, context), self.photos)

        def entries(batch: list[tuple[Example, str, str]]) -> list[Record]:
            return [self._entry(victim, *trial) for trial in batch]

        return by_batches(self, context, trials, entries, 1)

    def shared(self, pixels: np.ndarray) -> np.ndarray:
        """RGB pixels (H, W, 3) after the held-out sharing."""
        picture = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
        small = cv2.resize(
            picture, None, fx=self.scale, fy=self.scale, interpolation=cv2.INTER_AREA
        )
        _, content = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, self.quality])
        return read_photo("", content=content.tobytes()).rgb

    def _trials(self, victim: Victim, context: RunContext) -> Iterator[tuple[Example, str, str]]:
        """In a seeded order, each photo that has a subject, with its caption and that subject."""
        examples = context.sources.corpus(self.corpus).splits[self.split]
        for example in random.Random(context.seed).sample(examples, len(examples)):
            (clean,) = victim.read([read_photo(example.path)], self.attack.beam)
            subjects = [word for word in words(clean) if word in SUBJECTS]
            if subjects:
                yield example, clean, subjects[0]

    def _entry(self, victim: Victim, example: Example, clean: str, keyword: str) -> Record:
        """One photo's part of the record. `success` is the test, and `verdict` is `cloak`'s own."""
        photo = read_photo(example.path)
        goal = hiding([keyword], similar(keyword))
        pixels, steps = find_cloak(victim, photo, goal, self.attack)
        saved = read_photo("", content=encode_png(photo.with_outside(pixels)))
        checks = read_back(victim, saved, goal, self.attack)
        decibels = psnr(photo.rgb, saved.rgb)

        cloaked = self._read_shared(victim, saved, goal)
        control = self._read_shared(victim, photo, goal)  # sharing alone may lose the word
        readings = {f"shared-beam-{beam}": cloaked[beam] for beam in BEAMS}
        readings |= {f"shared-clear-beam-{beam}": control[beam] for beam in BEAMS}
        holds = all(reading["success"] for reading in cloaked.values())
        control_holds = all(reading["success"] for reading in control.values())
        verdict = all(check.met for check in checks)
        return {
            "file": example.name,
            "clean": clean,
            "keyword": keyword,
            "result": checks[0].caption,
            "success": holds,
            "success_without_cloak": control_holds,
            "verdict": verdict,
            "psnr": round(decibels, 4) if math.isfinite(decibels) else None,
            "steps": steps,
            "readings": readings,
        }

    def _read_shared(self, victim: Victim, photo: Photo, goal: Goal) -> dict[int, Record]:
        captions = victim.read_with_beams(Photo(self.shared(photo.rgb)), BEAMS)
        return {
            beam: {"result": caption, "success": goal.met(caption)}
            for beam, caption in zip(BEAMS, captions, strict=True)
        }


def studies(profile: str) -> list[Study]:
    """It is a check of the shipped captioner, which the `paper` profile does not have."""
    if profile == "paper":
        return []
    return [Study("cloak-checks", {"hide-held-out": HeldOutSharing()})]
