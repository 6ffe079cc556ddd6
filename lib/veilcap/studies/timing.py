"""Paper 1's Table 6, and paper 2's Eq. 25 against 26. Run them on an idle machine."""

import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import torch

from veilcap.attacks.goals import Add
from veilcap.attacks.victims import OwnVictim
from veilcap.data.vocabulary import MARKS, Vocabulary
from veilcap.encryption.ciphers import CIPHERS
from veilcap.models.checkpoints import build_captioner, load_captioner
from veilcap.models.settings import ModelSettings
from veilcap.regions.boxes import Box
from veilcap.studies import paper1
from veilcap.studies.captioning import Bench
from veilcap.studies.records import Record, peak_megabytes
from veilcap.studies.rows import Job, Row
from veilcap.training.inputs import Images, Photos, study_key
from veilcap.training.loop import caption_all

REVISION = 1
METHODS = ("original", "blocked", "partial-aes", "proposed")
SIDES = (16, 32, 64, 128, 256, 512, 1024)


@dataclass(frozen=True)
class Timing(Job):
    row: Row = field(default_factory=Row)


@dataclass(frozen=True)
class Losses(Job):
    """The two keyword losses alone, on scores of one caption's size. The paper's example has 20 steps."""

    corpus: str = "samples"
    steps: int = 20
    words: int = 12_000


def loss_rows(profile: str) -> dict[str, Losses]:
    return {f"losses-{words}": Losses(words=words) for words in (2_500, 12_000, 50_000) if profile == "cpu"}


def rows(profile: str) -> dict[str, Timing]:
    table = paper1.rows(profile)
    return {f"time-{name}": Timing(regions="faces", row=table[name]) for name in METHODS if profile != "demo"}


def measure_timing(job: Timing, bench: Bench, name: str) -> Record:
    """Captioning runs from the files, without cached features, in a new process so that the peak is its own."""
    row, checkpoint = job.row, bench.trained(job.row, name.removeprefix("time-"))
    examples, regions = bench.sources.corpus(row.corpus).test, bench.sources.regions(row.corpus, row.regions)
    images, photos = (
        Images(examples, regions, [row.cipher], row.model.size, bench.seed, bench.device),
        Photos(examples, row.model.size),
    )
    started, encrypting = time.monotonic(), 0.0
    for number in range(len(examples)):
        image, before = photos[number] / 255, time.perf_counter()
        images.encrypt(image, number)
        encrypting += time.perf_counter() - before
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        inference, megabytes = pool.submit(_infer, checkpoint, images, row.training.beam).result()
    scores = {"encryption_seconds": encrypting, "inference_seconds": inference, "peak_megabytes": megabytes}
    growth = {side: seconds_for(row.cipher, side) for side in SIDES}
    return {"seconds": round(time.monotonic() - started, 1), "scores": scores, "seconds_by_side": growth}


def measure_losses(job: Losses, bench: Bench, name: str) -> Record:
    """Microseconds for one call, as the best of five hundreds. Both losses first need the softmax."""
    started, words = time.monotonic(), [f"w{number}" for number in range(job.words - len(MARKS))]
    settings = ModelSettings(backbone="tiny", weights="random")
    victim = OwnVictim(build_captioner(settings, Vocabulary(words)))
    scores = torch.randn(job.steps, job.words).log_softmax(1)
    calls = {
        "simplified": partial(Add(("w0",)).paper_loss, scores, victim),
        "show-and-fool": partial(Add(("w0",), show_and_fool=True).paper_loss, scores, victim),
        "softmax": partial(torch.log_softmax, scores, 1),
    }
    times = {kind: 1e4 * min(timeit.repeat(call, number=100, repeat=5)) for kind, call in calls.items()}
    return {"seconds": round(time.monotonic() - started, 1), "scores": times}


def seconds_for(cipher: str, side: int) -> float:
    """The best of five times for one square region."""
    encrypt = partial(CIPHERS[cipher], torch.rand(3, side, side), [Box(0, 0, side, side)], study_key(0), bytes(12))
    return min(timeit.repeat(encrypt, number=1, repeat=5))


def _infer(checkpoint: Path, images: Images, beam: int) -> tuple[float, float | None]:
    model, started = load_captioner(checkpoint, images.device), time.perf_counter()
    caption_all(model, images, beam)
    seconds = time.perf_counter() - started
    if images.device.type == "cuda":
        return seconds, torch.cuda.max_memory_allocated(images.device) / 1e6
    return seconds, peak_megabytes()
