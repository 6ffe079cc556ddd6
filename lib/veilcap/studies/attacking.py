"""Measuring one cell of an attack table: one goal, against one victim, on test photos."""

import io
import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from veilcap.attacks.channels import HALVED, JPEG, random_sharing, with_noise
from veilcap.attacks.goals import Add, Embed, Goal, Hide, Say, Scramble
from veilcap.attacks.optimisers import Attempt, attack
from veilcap.attacks.victims import OwnVictim, Victim, load_victim
from veilcap.attacks.wordlists import MEANINGLESS, similar
from veilcap.data.corpus import Example
from veilcap.data.vocabulary import words
from veilcap.evaluation.attacks import (
    cl_score,
    distortion,
    keyword_rate,
    precision_recall,
    tuple_rates,
)
from veilcap.photos import Photo, encode_png, read_photo
from veilcap.studies.captioning import Bench, first_model
from veilcap.studies.records import Record
from veilcap.studies.rows import Cell, Job
from veilcap.studies.store import digest
from veilcap.support.errors import UsageError, VeilcapError
from veilcap.support.files import read_json, write_json
from veilcap.support.plugins import resolve
from veilcap.support.progress import log

T = TypeVar("T")
RANDOM_KEYWORDS = (
    "white",
    "orange",
    "cat",
    "cow",
    "umbrella",
    "pool",
    "on",
    "in",
    "beautiful",
    "colorful",
)
TRACED_STEPS = (0, 1, 2, 5, 10, 25, 50, 75, 99)  # how many have been taken


@dataclass(frozen=True)
class Trial:
    example: Example
    photo: Photo
    clean: str
    goal: Goal
    target: Any  # as the record has it: a human-written one only by its place in the corpus
    sentence: str
    keyword: str


def check_cell(cell: Cell, bench: Bench) -> None:
    """Refuse a cell that would fail only once its victim is trained."""
    needed = cell.goal in ("say", "embed"), cell.goal in ("add", "embed", "hide")
    if (bool(cell.targets), bool(cell.keyword)) != needed:
        raise UsageError(
            "only say and embed take targets, only add, embed and hide a keyword, and each needs its own"
        )
    for reader in cell.readers:
        load_victim(reader, "cpu")
    victim = load_victim(
        first_model(cell.trained, bench, untrained=True)[0] if cell.trained else cell.victim, "cpu"
    )
    if cell.keyword not in ("", "random"):
        Add(cell.keywords).check(victim)


def measure_cell(cell: Cell, bench: Bench, name: str) -> Record:
    """Attack batch by batch, keeping what is done on disk, and judge each result as a saved PNG, by decoding it."""
    readers = {reader: load_victim(reader, bench.device) for reader in cell.readers}
    victim = load_victim(
        bench.trained(cell.trained, cell.victim) if cell.trained else cell.victim, bench.device
    )
    size, loss = _batch_size(cell, victim), resolve(cell.loss) if cell.loss else None

    def attacked(batch: list[Trial]) -> list[Record]:
        attempts = attack(
            victim, [each.photo for each in batch], [each.goal for each in batch], cell.attack, loss
        )
        return [_entry(cell, victim, readers, *pair) for pair in zip(batch, attempts, strict=True)]

    done = by_batches(cell, bench, _trials(cell, victim, bench, size), attacked, size)
    if len(photos := done["photos"]) < cell.photos:
        log.warning(
            "%s: only %d photos were left that do not meet the goal already", name, len(photos)
        )
    texts = (
        text for example in bench.sources.corpus(cell.corpus).train for text in example.captions
    )
    counts = Counter(word for text in texts for word in set(words(text)))
    return done | {
        "keyword_counts": {word: counts[word] for photo in photos if (word := photo["keyword"])}
    }


def by_batches(
    job: Job, bench: Bench, trials: Iterable[T], work: Callable[[list[T]], list[Record]], size: int
) -> Record:
    """A record's `photos`, `scores` and `seconds`. What is done stays on disk, so a stopped job goes on from there."""
    partial = bench.folder / f"attacked-{digest(bench.identity(job))}.json"
    done: Record = read_json(partial) if partial.exists() else {"seconds": 0.0, "photos": []}
    left = islice(trials, len(done["photos"]), None)
    while batch := list(islice(left, size)):
        started = time.monotonic()
        done["photos"] += work(batch)
        done["seconds"] = round(done["seconds"] + time.monotonic() - started, 1)
        write_json(partial, done, None)
        log.info("%d attacked", len(done["photos"]))
    partial.unlink(missing_ok=True)
    return {"scores": summarise(done["photos"])} | done


def summarise(photos: list[Record]) -> dict[str, Any]:
    """Means over the photos: of the sizes, of the measures under beam search, and of those of each other reading."""
    if not photos:
        return {"count": 0}

    def means(entries: list[Record]) -> dict[str, float]:
        numeric = [
            key
            for key in entries[0]
            if any(isinstance(entry[key], int | float) for entry in entries)
        ]
        return {
            key: fmean(entry[key] for entry in entries if entry[key] is not None) for key in numeric
        }

    readings = {
        name: means([photo["readings"][name] for photo in photos]) for name in photos[0]["readings"]
    }
    return {"count": len(photos), **means(photos), "readings": readings}


def _batch_size(cell: Cell, victim: Victim) -> int:
    if not isinstance(victim, OwnVictim):
        return 1
    on_gpu = victim.device.type == "cuda"
    if (
        cell.attack.survive and not on_gpu
    ):  # with several channels, a batch goes backward for photos that held too
        return 1
    most = (
        50 if on_gpu else 25 if cell.attack.method == "paper" else 10
    )  # the paper's victims are small
    return max(most // math.ceil((victim.size / 224) ** 2), 1)  # the memory grows with the pixels


def _trials(cell: Cell, victim: Victim, bench: Bench, size: int) -> Iterator[Trial]:
    """Test photos in a seeded order, without those that meet their goal before any attack."""
    corpus, counted = bench.sources.corpus(cell.corpus), 0
    examples = random.Random(bench.seed).sample(corpus.test, len(corpus.test))
    beams = (
        (cell.attack.beam, 1) if cell.attack.method == "paper" else (cell.attack.beam,)
    )  # as its table judges it
    for example, photo, cleans in _captioned(examples, victim, beams, size):
        trials = []
        for turn in range(cell.targets_each):
            lot = f"{bench.seed} {example.name} {turn}"  # so cells that can share a target or a keyword do
            said = max(
                cell.keywords, key=lambda word: all(word in words(clean) for clean in cleans)
            )
            keyword = (
                random.Random(f"{lot} word").choice(RANDOM_KEYWORDS)
                if cell.keyword == "random"
                else said
            )
            sentence, target = _target(cell, victim, corpus.dev, random.Random(lot), keyword)
            goal = _goal(cell, sentence, keyword).given(cleans[0])
            if all(_still_to_do(goal, clean) for clean in cleans):
                trials.append(Trial(example, photo, cleans[0], goal, target, sentence, keyword))
        yield from trials
        counted += bool(trials)
        if counted == cell.photos:
            return


def _still_to_do(goal: Goal, clean: str) -> bool:
    """Whether none of the goal is met by this clean caption, so that all of a result is the attack's doing."""
    if isinstance(goal, Hide):
        return keyword_rate(clean, goal.keywords) == 1
    if isinstance(goal, Add | Embed):
        return keyword_rate(clean, goal.keywords) == 0
    return not goal.met(clean) and (not isinstance(goal, Scramble) or clean == goal.clean)


def _captioned(
    examples: list[Example], victim: Victim, beams: tuple[int, ...], size: int
) -> Iterator[tuple[Example, Photo, tuple[str, ...]]]:
    for start in range(0, len(examples), size):
        photos = [read_photo(example.path) for example in examples[start : start + size]]
        captions = zip(*(victim.read(photos, beam) for beam in beams), strict=True)
        yield from zip(examples[start : start + size], photos, captions, strict=True)


def _target(
    cell: Cell, victim: Victim, others: tuple[Example, ...], lots: random.Random, keyword: str
) -> tuple[str, Any]:
    """Another photo's caption, a person's or the victim's, that the victim can say and that lacks the keyword."""
    if not cell.targets:
        return "", keyword or None
    for other in lots.sample(others, len(others)):
        number = lots.randrange(len(other.captions))
        human = cell.targets == "human"
        sentence = (
            other.captions[number]
            if human
            else victim.read([read_photo(other.path)], cell.attack.beam)[0]
        )
        if can_be_target(sentence, victim) and keyword not in words(sentence):
            return sentence, {"file": other.name, "caption": number} if human else sentence
    raise VeilcapError(f"the dev split has no caption that {cell.victim} can take as a target")


def can_be_target(sentence: str, victim: Victim) -> bool:
    try:
        victim.tokenise(f"{sentence} a")  # with room for a keyword
    except UsageError:
        return False
    return True


def _goal(cell: Cell, sentence: str, keyword: str) -> Goal:
    return {
        "say": Say(sentence),
        "add": Add((keyword,), show_and_fool=cell.variant == "show-and-fool"),
        "embed": Embed(sentence, (keyword,)),
        "scramble": Scramble(ordered=cell.variant == "ordered"),
        "hide": Hide((keyword,), () if cell.variant == "alone" else tuple(similar(keyword)[1:])),
    }[cell.goal]


def _entry(
    cell: Cell, victim: Victim, readers: dict[str, Victim], trial: Trial, attempt: Attempt
) -> Record:
    """One photo's part of the record. `readings` has the same measures of its captions under other conditions."""
    beam, original = cell.attack.beam, trial.photo.rgb
    result = read_photo(
        Image.open(io.BytesIO(encode_png(trial.photo.with_outside(attempt.pixels))))
    )
    size = asdict(distortion(original, result.rgb))
    noisy = with_noise(original, result.rgb, victim.size)
    conditions = {"noise": noisy, "jpeg": JPEG(result.rgb), "halved": HALVED(result.rgb)}
    if cell.attack.survive == "sharing":
        site = random_sharing(random.Random(trial.example.name))
        conditions |= {
            "shared": site(result.rgb),
            "shared-clear": site(original),
            "shared-noise": site(noisy),
        }
    if cell.defence:
        undefended, result = result.rgb, Photo(_defended(cell, result.rgb))
        conditions = {
            name: _defended(cell, pixels)
            for name, pixels in (conditions | {"unattacked": original}).items()
        }
        conditions["undefended"] = undefended
    said, *others = victim.read([result, *map(Photo, conditions.values())], beam)
    readings = {"greedy": victim.read([result], 1)[0], **dict(zip(conditions, others, strict=True))}
    if (
        attempt.on_floats is not None
    ):  # the steps are on floats too, by the decoding that the attack follows
        readings["floats"] = attempt.on_floats
        readings |= {
            f"step-{step}": attempt.said[step] for step in TRACED_STEPS if step < len(attempt.said)
        }
    for name, reader in readers.items():
        names = f"by-{name}", f"by-{name}-clean", f"by-{name}-noise"
        readings.update(
            zip(names, reader.read([result, trial.photo, Photo(noisy)], beam), strict=True)
        )
    return {
        "file": trial.example.name,
        "clean": trial.clean,
        "target": trial.target,
        "keyword": trial.keyword,
        **_judged(cell, trial, said),
        **{name: round(value, 4) if math.isfinite(value) else None for name, value in size.items()},
        "steps": attempt.steps,
        "readings": {name: _judged(cell, trial, caption) for name, caption in readings.items()},
    }


def _defended(cell: Cell, pixels: np.ndarray) -> np.ndarray:
    shown = resolve(cell.defence)(pixels.copy())
    if not isinstance(shown, np.ndarray) or shown.dtype != np.uint8 or shown.shape[2:] != (3,):
        raise VeilcapError(
            f"the defence {cell.defence} must return an array of uint8 pixels (H, W, 3)"
        )
    return shown


def _judged(cell: Cell, trial: Trial, caption: str) -> Record:
    measures: dict[str, float] = {"success": trial.goal.met(caption), "cl_score": cl_score(caption)}
    if cell.goal == "say":
        measures["precision"], measures["recall"] = precision_recall(caption, trial.sentence)
        measures["precision_anywhere"], measures["recall_anywhere"] = precision_recall(
            caption, trial.sentence, True
        )
    elif cell.goal == "scramble":
        measures["precision"], measures["recall"] = precision_recall(
            caption, trial.clean, True, MEANINGLESS
        )
    else:
        measures["kar"] = keyword_rate(caption, trial.keyword)
    if cell.goal == "embed":
        measures["tpr"], measures["trr"] = tuple_rates(caption, trial.sentence)
    if cell.defence:
        measures["clean_kept"] = caption == trial.clean
    if cell.goal == "hide":
        measures["similar_kar"] = bool(set(similar(trial.keyword)) & set(words(caption)))
    return {"result": caption} | {name: round(value, 4) for name, value in measures.items()}
