"""The audit of the rest of a protected photo: what it gives away, whatever the cipher."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from veilcap.data.corpus import Example
from veilcap.data.regions import FACE_SCORE, Edges, to_boxes
from veilcap.data.vocabulary import Vocabulary, words
from veilcap.errors import VeilcapError
from veilcap.models.checkpoints import build_captioner
from veilcap.models.encoder import to_pixels
from veilcap.regions.boxes import union
from veilcap.regions.faces import find_faces, yunet
from veilcap.studies import paper1
from veilcap.studies.captioning import Bench
from veilcap.studies.records import Record
from veilcap.studies.rows import Job, Row
from veilcap.training.inputs import Features
from veilcap.training.loop import Inputs

REVISION = 2
HIDDEN = {"nothing": "original", "faces": "partial-aes", "people": "people-partial-aes", "everything": "full-aes"}
MEN, WOMEN = {"man", "men"}, {"woman", "women"}
PENALTIES = (1e-3, 1e-2, 1e-1, 1.0)


@dataclass(frozen=True)
class Leak(Job):
    """What can be told from photos protected as in a captioning row, whose own record has their CIDEr."""

    row: Row = field(default_factory=Row)


def rows(profile: str) -> dict[str, Leak]:
    if profile == "demo":
        return {}
    table = paper1.rows(profile)
    return {
        f"leak-{what}": Leak(regions=table[n].regions, row=table[n].but(trained="none")) for what, n in HIDDEN.items()
    }


def measure_leak(job: Leak, bench: Bench, name: str) -> Record:
    """What a face search and two probes make of the protected test photos."""
    started, model = time.monotonic(), build_captioner(job.row.model, Vocabulary([])).to(bench.device).eval()
    features = {split: bench.inputs(job.row, model, split) for split in ("train", "dev", "test")}
    regions = bench.sources.regions(job.row.corpus, "none" if job.row.cipher == "clear" else job.row.regions)
    (scores, guesses), test = _probes(features, regions), features["test"]
    assert isinstance(test, Features)
    images = test.images.batches([[number] for number in range(len(test.examples))])
    faces = [_faces(to_pixels(image[0, :3])) for image in images]
    return {
        "seconds": round(time.monotonic() - started, 1),
        "scores": {kind: fmean(photo[kind] for photo in faces) for kind in faces[0]} | scores,
        "photos": {example.name: faces[n] | guesses.get(n, {}) for n, example in enumerate(test.examples)},
    }


def _probes(features: Mapping[str, Inputs], regions: dict[str, list[Edges]]) -> tuple[Record, dict[int, Record]]:
    """One probe on mean features and one on the boxes alone: their scores, and their guesses by test photo's number."""
    said = {split: _labelled(each.examples, split) for split, each in features.items()}
    labels = {split: torch.tensor(list(each.values())) for split, each in said.items()}
    means, layouts = {}, {}
    for split, each in features.items():
        means[split] = torch.cat([batch.mean(1).cpu() for batch in each.batches([[n] for n in said[split]])])
        layouts[split] = torch.stack([layout(regions[each.examples[n].name]) for n in said[split]])
    guesses = {"probe": guess(means, labels), "boxes_probe": guess(layouts, labels)}
    photos = {
        number: {"woman": woman, **{kind: bool(each[place]) for kind, each in guesses.items()}}
        for place, (number, woman) in enumerate(said["test"].items())
    }
    return {kind: balanced_accuracy(each, labels["test"]) for kind, each in guesses.items()}, photos


def layout(regions: Sequence[Edges]) -> Tensor:
    """What the boxes show by themselves: their number, and how much they cover of each cell of a 7 × 7 grid."""
    covered = torch.from_numpy(union(to_boxes(regions, 224, 224), 224, 224)).float()
    return torch.cat([torch.tensor([len(regions)]), torch.nn.functional.avg_pool2d(covered[None], 32).flatten()])


def guess(inputs: dict[str, Tensor], labels: dict[str, Tensor]) -> Tensor:
    """The guesses on the test split of a linear probe, fitted on train with its penalty chosen on dev."""
    mean, deviation = inputs["train"].mean(0), inputs["train"].std(0) + 1e-6
    inputs = {split: (values - mean) / deviation for split, values in inputs.items()}
    probes = [fit_probe(inputs["train"], labels["train"], penalty) for penalty in PENALTIES]
    probe = max(probes, key=lambda each: balanced_accuracy(each(inputs["dev"])[:, 0] > 0, labels["dev"]))
    return probe(inputs["test"])[:, 0] > 0


def _faces(pixels: np.ndarray) -> dict[str, bool]:
    """The first search chose the face regions, so by itself it would find too few of the faces that are left."""
    return {"face": bool(yunet(pixels, FACE_SCORE)), "face_by_keen_search": bool(find_faces(pixels))}


def _labelled(examples: Sequence[Example], split: str) -> dict[int, bool]:
    said = {number: label for number, example in enumerate(examples) if (label := says_woman(example)) is not None}
    if len(set(said.values())) < 2:
        raise VeilcapError(f"the probe needs captions of both men and women in the {split} split")
    return said


def says_woman(example: Example) -> bool | None:
    """Whether the human captions say woman rather than man; None if they say both or neither."""
    said = {word for caption in example.captions for word in words(caption)}
    return bool(said & WOMEN) if bool(said & WOMEN) != bool(said & MEN) else None


def fit_probe(inputs: Tensor, labels: Tensor, penalty: float) -> torch.nn.Linear:
    """Logistic regression in which the two classes weigh the same."""
    probe = torch.nn.Linear(inputs.shape[1], 1)
    for weight in probe.parameters():
        torch.nn.init.zeros_(weight)
    optimiser = torch.optim.LBFGS(probe.parameters(), max_iter=200, line_search_fn="strong_wolfe")
    loss = torch.nn.BCEWithLogitsLoss(pos_weight=(~labels).sum() / labels.sum())

    def closure() -> Tensor:
        optimiser.zero_grad()
        total = loss(probe(inputs)[:, 0], labels.float()) + penalty * probe.weight.square().sum()
        total.backward()
        return total.detach()

    optimiser.step(closure)
    return probe


def balanced_accuracy(guesses: Tensor, labels: Tensor) -> float:
    """The mean of the two classes' accuracies, so chance is 0.5 however unequal they are."""
    return float((guesses[labels].float().mean() + (~guesses[~labels]).float().mean()) / 2)
