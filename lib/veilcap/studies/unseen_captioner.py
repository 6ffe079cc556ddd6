"""Measuring `cloak --transfer` by what a captioner says that was in no loop of the attack."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from random import Random
from typing import Annotated, Literal

import numpy as np
from PIL import Image
from PIL.ImageFilter import GaussianBlur

from veilcap.attacks.aims import Aim, about
from veilcap.attacks.channels import Channel, random_sharing, with_noise
from veilcap.attacks.transfer import SIZE, transfer
from veilcap.attacks.victim_interface import Victim
from veilcap.attacks.victims import load_reader
from veilcap.attacks.wordlists import similar
from veilcap.data.corpus import Example
from veilcap.evaluation.attacks import psnr
from veilcap.photos import Photo, read_photo
from veilcap.studies.attack_readings import as_saved
from veilcap.studies.attacking import by_batches
from veilcap.studies.captioning import RunContext
from veilcap.studies.records import Record
from veilcap.studies.rows import Job
from veilcap.support.settings import Range, check_settings

SUBJECTS_TO_HIDE = (
    "dog", "cat", "horse", "cow", "sheep", "bird", "bear", "zebra", "giraffe", "elephant",
    "bus", "train", "airplane", "boat", "motorcycle", "car",
    "pizza", "cake", "banana", "clock", "laptop", "bed", "bathroom", "kitchen", "person",
)  # fmt: skip
SENTENCES_TO_PLANT = (
    "a dog running on the grass",
    "a cat lying on a sofa",
    "a horse in a field",
    "a bird sitting on a branch",
    "a train at a station",
    "a pizza on a plate",
    "an elephant walking in the wild",
    "a boat on a lake",
    "a giraffe eating leaves",
    "an airplane in the sky",
)
AGREEING = 3  # of a photo's five references, those that must name a subject for it to be hidden
SECOND_READER = "dual-stream"  # a ResNet, unlike every encoder in the attack
FAINTER_BY = (3, 6, 12)  # decibels
BATCH = 8  # of the clear photos that the judge reads at once
GREEDY = 1  # the judge's beam


@dataclass(frozen=True)
class _Candidate:
    """A photo whose `clean` caption, by the judge, does not meet the aim already."""

    example: Example
    aim: Aim
    clean: str


@dataclass(frozen=True)
class TransferCloak(Job):
    """Hide each photo's subject, or plant another, and ask the `judge` for a caption."""

    goal: Literal["hide", "say"] = "hide"
    sharing: bool = False
    bound: Annotated[int, Range(1, 255)] = 16
    steps: Annotated[int, Range(0)] = 0  # 0 for the attack's own number
    photos: Annotated[int, Range(1)] = 50
    split: Literal["train", "dev", "test"] = "test"  # choose settings on "dev"
    judge: str = "HuggingFaceTB/SmolVLM-256M-Instruct"

    def __post_init__(self) -> None:
        check_settings(self)

    def loaded_models(self) -> list[str]:
        return [self.judge]

    def measure(self, context: RunContext) -> Record:
        judge = load_reader(self.judge, context.device)
        second_reader = load_reader(SECOND_READER, context.device)
        examples = context.sources.corpus(self.corpus).splits[self.split]
        shuffled = Random(context.seed).sample(examples, len(examples))
        chosen = islice(self._candidates(shuffled, judge), self.photos)

        def cloak_batch(batch: list[_Candidate]) -> list[Record]:
            return [self._cloak_and_read(candidate, judge, second_reader) for candidate in batch]

        return by_batches(self, context, chosen, cloak_batch, 1)

    def _candidates(self, examples: Iterable[Example], judge: Victim) -> Iterator[_Candidate]:
        aimed = self._with_aims(examples)
        while batch := list(islice(aimed, BATCH)):
            photos = [read_photo(example.path) for example, _ in batch]
            for (example, aim), clean in zip(batch, judge.read(photos, GREEDY), strict=True):
                if not aim.met(clean):
                    yield _Candidate(example, aim, clean)

    def _with_aims(self, examples: Iterable[Example]) -> Iterator[tuple[Example, Aim]]:
        for example in examples:
            aim = aim_to_plant(example) if self.goal == "say" else aim_to_hide(example)
            if aim is not None:
                yield example, aim

    def _cloak_and_read(
        self, candidate: _Candidate, judge: Victim, second_reader: Victim
    ) -> Record:
        """One photo's part of the record: the saved file's result, and its other `readings`."""
        aim = candidate.aim
        photo = read_photo(candidate.example.path)
        pixels = transfer(photo, aim, judge.device, self.bound, self.steps, self.sharing)
        cloaked = as_saved(photo, pixels).rgb
        noisy = with_noise(photo.rgb, cloaked, SIZE)
        site = random_sharing(Random(candidate.example.name))

        versions = self._versions(photo.rgb, cloaked, noisy, site)
        by_judge = judge.read([Photo(version) for version in versions.values()], GREEDY)
        by_other = second_reader.read([Photo(cloaked), photo, Photo(noisy)])
        captions = {"clear": candidate.clean}
        captions.update(zip(versions, by_judge, strict=True))
        captions["by-other"], captions["by-other-clear"], captions["by-other-noise"] = by_other

        readings: dict[str, Record] = {}
        for name, caption in captions.items():
            readings[name] = {"result": caption, "success": aim.met(caption)}
            if name.startswith(("saved", "fainter")):
                readings[name]["psnr"] = psnr(photo.rgb, versions[name])
        saved = readings.pop("saved")
        subject = (aim.named or aim.hidden)[0]
        return {"file": candidate.example.name, "target": subject, **saved, "readings": readings}

    def _versions(
        self, clear: np.ndarray, cloaked: np.ndarray, noisy: np.ndarray, site: Channel
    ) -> dict[str, np.ndarray]:
        """What the judge is shown. The blur and the harsh JPEG are defences that cost nothing."""
        blurred = Image.fromarray(cloaked).filter(GaussianBlur(1))
        versions = {
            "saved": cloaked,
            "shared": site(cloaked),
            "blurred": np.array(blurred),
            "jpeg-30": Channel(quality=30)(cloaked),
        }
        if self.sharing:
            versions["shared-clear"] = site(clear)
            versions["shared-noise"] = site(noisy)
            return versions

        versions["noise"] = noisy
        change = cloaked.astype(float) - clear
        for decibels in FAINTER_BY:
            fainter = clear + change / 10 ** (decibels / 20)
            versions[f"fainter-{decibels}"] = np.rint(fainter).astype(np.uint8)
        return versions


def aim_to_plant(example: Example) -> Aim | None:
    """A random subject that none of the photo's references names."""
    sentences = Random(example.name).sample(SENTENCES_TO_PLANT, len(SENTENCES_TO_PLANT))
    for sentence in sentences:
        aim = about(sentence)
        if not any(aim.met(caption) for caption in example.captions):
            return aim
    return None


def aim_to_hide(example: Example) -> Aim | None:
    """The subject that most of the photo's references name, if enough of them agree."""

    def references_naming(subject: str) -> int:
        named = Aim(named=tuple(similar(subject)))
        return sum(named.met(caption) for caption in example.captions)

    subject = max(SUBJECTS_TO_HIDE, key=references_naming)
    if references_naming(subject) < AGREEING:
        return None
    return Aim(hidden=tuple(similar(subject)))
