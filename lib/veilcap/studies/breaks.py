"""The audit of the ciphers: what three attacks recover from each."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from torch import Tensor

from veilcap.data.samples import sample
from veilcap.encryption import breaking
from veilcap.encryption.ciphers import CIPHERS
from veilcap.evaluation.attacks import psnr
from veilcap.models.encoder import to_image, to_pixels
from veilcap.regions.boxes import Box
from veilcap.studies.captioning import Bench
from veilcap.studies.records import Record
from veilcap.studies.rows import Job
from veilcap.training.inputs import study_key

REVISION = 2
KNOWN = ("cat", "coffee", "rocket")  # the photos of which the attacker has both plaintext and ciphertext


@dataclass(frozen=True)
class Break(Job):
    """The three attacks on one cipher, for a sample photo's face."""

    corpus: str = "samples"
    cipher: str = "drpe"
    photo: str = "astronaut"
    side: int = 64
    rounds: int = 600


def rows(profile: str) -> dict[str, Break]:
    return {f"break-{cipher}": Break(cipher=cipher) for cipher in ("drpe", "drpe-fresh", "aes-gcm") if profile == "cpu"}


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
