"""The audit: what attacks recover from each cipher, and what the rest of a protected photo gives away."""

import time
from collections.abc import Iterator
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
from veilcap.regions.boxes import Box
from veilcap.regions.faces import find_faces, yunet
from veilcap.studies import paper1
from veilcap.studies.captioning import Bench
from veilcap.studies.inputs import Features, study_key
from veilcap.studies.records import Record
from veilcap.studies.regions import FACE_SCORE
from veilcap.studies.rows import Job, Row

REVISION = 1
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
    """A linear probe on a frozen encoder's mean features of protected photos, with its penalty chosen on dev."""
    started, model = time.monotonic(), build_captioner(job.row.model, Vocabulary([])).to(bench.device).eval()
    inputs, labels = {}, {}
    for split in ("train", "dev", "test"):
        features = bench.inputs(job.row, model, split)
        said = {number: label for number, e in enumerate(features.examples) if (label := says_woman(e)) is not None}
        if len(set(said.values())) < 2:
            raise VeilcapError(f"the probe needs captions of both men and women in the {split} split")
        inputs[split] = torch.cat([batch.mean(1).cpu() for batch in features.batches([[number] for number in said])])
        labels[split] = torch.tensor(list(said.values()))
    mean, deviation = inputs["train"].mean(0), inputs["train"].std(0) + 1e-6
    inputs = {split: (values - mean) / deviation for split, values in inputs.items()}
    probes = [fit_probe(inputs["train"], labels["train"], penalty) for penalty in PENALTIES]
    probe = max(probes, key=lambda each: balanced_accuracy(each(inputs["dev"])[:, 0] > 0, labels["dev"]))
    guesses = probe(inputs["test"])[:, 0] > 0
    guessed, photos = dict(zip(said, guesses.tolist(), strict=True)), {}
    assert isinstance(features, Features)
    for number, image in enumerate(features.images.batches([[number] for number in range(len(features.examples))])):
        pixels = to_pixels(image[0, :3])
        # The first detector chose the face regions, so by itself it would find too few of the faces that are left.
        faces = {"face": bool(yunet(pixels, FACE_SCORE)), "doubtful_face": bool(find_faces(pixels))}
        photos[features.examples[number].name] = faces | {"woman": said.get(number), "guess": guessed.get(number)}
    scores = {kind: fmean(bool(photo[kind]) for photo in photos.values()) for kind in faces}
    scores["probe"] = balanced_accuracy(guesses, labels["test"])
    return {"seconds": round(time.monotonic() - started, 1), "scores": scores, "photos": photos}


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
