"""The audit: what attacks recover from each cipher, and what the rest of a protected photo gives away."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from veilcap.data.corpus import Example
from veilcap.data.samples import sample
from veilcap.data.vocabulary import Vocabulary, words
from veilcap.encryption import breaking
from veilcap.encryption.ciphers import CIPHERS
from veilcap.errors import VeilcapError
from veilcap.evaluation.attacks import psnr
from veilcap.models.checkpoints import build_captioner
from veilcap.models.encoder import to_image, to_pixels
from veilcap.regions.boxes import Box, union
from veilcap.regions.faces import find_faces, yunet
from veilcap.studies import paper1
from veilcap.studies.captioning import Bench
from veilcap.studies.inputs import Features, study_key
from veilcap.studies.records import Record
from veilcap.studies.regions import FACE_SCORE, Edges, to_boxes
from veilcap.studies.rows import Job, Row

REVISION = 2
KNOWN = ("cat", "coffee", "rocket")  # the photos of which the attacker has both plaintext and ciphertext
HIDDEN = {"nothing": "original", "faces": "partial-aes", "people": "people-partial-aes", "everything": "full-aes"}
MEN, WOMEN = {"man", "men"}, {"woman", "women"}
PENALTIES = (1e-3, 1e-2, 1e-1, 1.0)


@dataclass(frozen=True)
class Break(Job):
    """The three attacks on one cipher, for a sample photo's face."""

    corpus: str = "samples"
    cipher: str = "drpe"
    photo: str = "astronaut"
    side: int = 64
    rounds: int = 600


@dataclass(frozen=True)
class Leak(Job):
    """What can be told from photos protected as in a captioning row, whose own record has their CIDEr."""

    row: Row = field(default_factory=Row)


def break_rows(profile: str) -> dict[str, Break]:
    return {f"break-{cipher}": Break(cipher=cipher) for cipher in ("drpe", "drpe-fresh", "aes-gcm") if profile == "cpu"}


def leak_rows(profile: str) -> dict[str, Leak]:
    if profile == "demo":
        return {}
    rows = paper1.rows(profile)
    return {
        f"leak-{what}": Leak(regions=rows[n].regions, row=rows[n].but(trained="none")) for what, n in HIDDEN.items()
    }


@contextmanager
def _one_thread() -> Iterator[None]:
    """Where phase retrieval fails it is chaotic, so the order of a sum, which follows the threads, would show."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@_one_thread()
def attack_cipher(job: Break, seed: int = 0) -> dict[str, Tensor]:
    """The secret (3, side, side), its ciphertext, and what each attack makes of that. All use one key and one box."""
    photo, nonces = sample(job.photo), count()
    secret = to_image(photo.pixels[photo.regions("face")[0].slices], job.side).mul(255).round() / 255

    def encrypt(image: Tensor) -> Tensor:
        return CIPHERS[job.cipher](image, [Box(0, 0, job.side, job.side)], study_key(seed), next(nonces).to_bytes(12))

    ciphertext, known = encrypt(secret), torch.stack([to_image(sample(name).pixels, job.side) for name in KNOWN])
    return {
        "secret": secret,
        "ciphertext": ciphertext.real,
        "energy": breaking.energy(ciphertext).view(3, 1, 1).expand_as(secret),
        "impulse": breaking.by_impulse(ciphertext, encrypt(breaking.impulse(secret.shape))),
        "known plaintexts": breaking.by_known_plaintexts(
            ciphertext, known, torch.stack(list(map(encrypt, known))), job.rounds
        ),
    }


def measure_break(job: Break, bench: Bench, name: str) -> Record:
    started = time.monotonic()
    found = attack_cipher(job, bench.seed)
    secret = found["secret"]
    scores: dict[str, object] = {
        "energy_error": 255 * float((found["energy"][:, 0, 0] - breaking.energy(secret)).abs().max())
    }
    for attack in ("impulse", "known plaintexts"):
        quality = psnr(to_pixels(secret), to_pixels(found[attack]))
        pair = torch.stack([(image - image.mean((1, 2), keepdim=True)).flatten() for image in (secret, found[attack])])
        scores[attack] = {
            "psnr": quality if np.isfinite(quality) else None,
            "correlation": float(pair.corrcoef()[0, 1]),
        }
    return {"seconds": round(time.monotonic() - started, 1), "scores": scores}


def measure_leak(job: Leak, bench: Bench, name: str) -> Record:
    """A probe on a frozen encoder's mean features of protected photos, one on their boxes alone, and the faces left."""
    started, model = time.monotonic(), build_captioner(job.row.model, Vocabulary([])).to(bench.device).eval()
    regions = bench.sources.regions(job.row.corpus, "none" if job.row.cipher == "clear" else job.row.regions)
    features = {split: bench.inputs(job.row, model, split) for split in ("train", "dev", "test")}
    said = {split: _labelled(each.examples, split) for split, each in features.items()}
    labels = {split: torch.tensor(list(each.values())) for split, each in said.items()}
    means, layouts = {}, {}
    for split, each in features.items():
        means[split] = torch.cat([batch.mean(1).cpu() for batch in each.batches([[n] for n in said[split]])])
        layouts[split] = torch.stack([layout(regions[each.examples[n].name]) for n in said[split]])
    guesses = {"probe": guess(means, labels), "boxes_probe": guess(layouts, labels)}

    test = features["test"]
    assert isinstance(test, Features)
    photos = [
        _faces(to_pixels(image[0, :3])) for image in test.images.batches([[n] for n in range(len(test.examples))])
    ]
    scores = {kind: fmean(photo[kind] for photo in photos) for kind in photos[0]}
    scores |= {kind: balanced_accuracy(each, labels["test"]) for kind, each in guesses.items()}
    for place, (number, woman) in enumerate(said["test"].items()):
        photos[number] |= {"woman": woman, **{kind: bool(each[place]) for kind, each in guesses.items()}}
    named = {example.name: photo for example, photo in zip(test.examples, photos, strict=True)}
    return {"seconds": round(time.monotonic() - started, 1), "scores": scores, "photos": named}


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
