"""Judging one attacked photo: its caption as saved, and its *readings* under other conditions."""

import io
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from random import Random
from typing import Any

import numpy as np
from PIL import Image

from veilcap.attacks.attempt import Attempt
from veilcap.attacks.channels import HALVED, JPEG, random_sharing, with_noise
from veilcap.attacks.goals import Goal
from veilcap.attacks.victim_interface import Victim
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
from veilcap.studies.records import Record
from veilcap.studies.rows import Cell
from veilcap.support.errors import VeilcapError
from veilcap.support.plugins import resolve

TRACED_STEPS = (0, 1, 2, 5, 10, 25, 50, 75, 99)  # how many have been taken


@dataclass(frozen=True)
class Trial:
    """One photo with its `clean` caption, and the goal that an attack should meet on it."""

    example: Example
    photo: Photo
    clean: str
    goal: Goal
    target: Any  # as the record has it: a human-written one only by its place in the corpus
    sentence: str
    keyword: str


def judge_attempt(
    cell: Cell, victim: Victim, readers: Mapping[str, Victim], trial: Trial, attempt: Attempt
) -> Record:
    """One photo's part of the record. Each of its `readings` has the same measures as it has."""
    beam = cell.attack.beam
    original = trial.photo.rgb
    result = as_saved(trial.photo, attempt.pixels)
    change = distortion(original, result.rgb)
    noisy = with_noise(original, result.rgb, victim.size)

    versions = _versions(cell, trial, result.rgb, noisy)
    if cell.defence:
        versions["unattacked"] = original
        versions = {name: _defended(cell, pixels) for name, pixels in versions.items()}
        versions["undefended"] = result.rgb
        result = Photo(_defended(cell, result.rgb))

    said, *of_versions = victim.read([result, *map(Photo, versions.values())], beam)
    captions = {"greedy": victim.read([result], 1)[0]}
    captions.update(zip(versions, of_versions, strict=True))
    captions |= _on_floats(attempt)
    for name, reader in readers.items():
        of_result, of_clean, of_noise = reader.read([result, trial.photo, Photo(noisy)], beam)
        captions[f"by-{name}"] = of_result
        captions[f"by-{name}-clean"] = of_clean
        captions[f"by-{name}-noise"] = of_noise

    entry: Record = {
        "file": trial.example.name,
        "clean": trial.clean,
        "target": trial.target,
        "keyword": trial.keyword,
    }
    entry |= _measures(cell, trial, said)
    for name, value in asdict(change).items():
        entry[name] = round(value, 4) if math.isfinite(value) else None  # JSON has no infinity
    entry["steps"] = attempt.steps
    entry["readings"] = {name: _measures(cell, trial, text) for name, text in captions.items()}
    return entry


def as_saved(photo: Photo, pixels: np.ndarray) -> Photo:
    """The photo with an attack's pixels, written as a PNG and read back."""
    png = encode_png(photo.with_outside(pixels))
    return read_photo(Image.open(io.BytesIO(png)))


def _versions(
    cell: Cell, trial: Trial, result: np.ndarray, noisy: np.ndarray
) -> dict[str, np.ndarray]:
    """The other pictures that the victim reads: the control, and the result once it is shared."""
    versions = {"noise": noisy, "jpeg": JPEG(result), "halved": HALVED(result)}
    if cell.attack.survive == "sharing":
        site = random_sharing(Random(trial.example.name))
        versions["shared"] = site(result)
        versions["shared-clear"] = site(trial.photo.rgb)
        versions["shared-noise"] = site(noisy)
    return versions


def _on_floats(attempt: Attempt) -> dict[str, str]:
    """What the paper's method saw before rounding: at its end, and along the way.

    Those along the way are by the decoding that the attack follows.
    """
    if attempt.on_floats is None:
        return {}
    captions = {"floats": attempt.on_floats}
    for step in TRACED_STEPS:
        if step < len(attempt.said):
            captions[f"step-{step}"] = attempt.said[step]
    return captions


def _defended(cell: Cell, pixels: np.ndarray) -> np.ndarray:
    defence = resolve(cell.defence)
    shown = defence(pixels.copy())
    if not isinstance(shown, np.ndarray) or shown.dtype != np.uint8 or shown.shape[2:] != (3,):
        raise VeilcapError(
            f"the defence {cell.defence} must return an array of uint8 pixels (H, W, 3)"
        )
    return shown


def _measures(cell: Cell, trial: Trial, caption: str) -> Record:
    """The caption as `result`, with the measures of the paper's table for this goal."""
    measures: dict[str, float] = {"success": trial.goal.met(caption), "cl_score": cl_score(caption)}
    if cell.goal == "say":
        measures["precision"], measures["recall"] = precision_recall(caption, trial.sentence)
        anywhere = precision_recall(caption, trial.sentence, True)
        measures["precision_anywhere"], measures["recall_anywhere"] = anywhere
    elif cell.goal == "scramble":
        of_clean = precision_recall(caption, trial.clean, True, MEANINGLESS)
        measures["precision"], measures["recall"] = of_clean
    else:
        measures["kar"] = keyword_rate(caption, trial.keyword)

    if cell.goal == "embed":
        measures["tpr"], measures["trr"] = tuple_rates(caption, trial.sentence)
    if cell.defence:
        measures["clean_kept"] = caption == trial.clean
    if cell.goal == "hide":
        measures["similar_kar"] = any(word in words(caption) for word in similar(trial.keyword))
    return {"result": caption} | {name: round(value, 4) for name, value in measures.items()}
