"""Check a GPU with the `paper` profile's models at their full sizes: agreement with the CPU, speed and memory.

The backbones start from random weights, which cost the same, so it needs no download: only a corpus, with --data.
The exit status is 1 if a result differs from the CPU's by more than its tolerance. Run it on an idle GPU.
"""

import argparse
import sys
import tempfile
import time
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, replace
from os import environ
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from veilcap.data.sources import Sources
from veilcap.data.vocabulary import Vocabulary
from veilcap.models.captioner import Captioner, padded
from veilcap.models.checkpoints import build_captioner
from veilcap.studies import paper1
from veilcap.studies.captioning import Bench
from veilcap.studies.lab import Lab
from veilcap.studies.records import Record, provenance
from veilcap.studies.rows import Row
from veilcap.support.devices import pick_device
from veilcap.support.errors import VeilcapError
from veilcap.support.files import write_json
from veilcap.training import loop
from veilcap.training.inputs import Features, Images

WARM, TIMED = 4, 12  # batches
TOLERANCES = {
    "ciphertext": 1e-4,
    "log_probabilities": 1e-2,
    "pixel_gradient": 0.2,
}  # relative; convolutions use TF32
ROWS = {name: paper1.rows("paper")[name] for name in ("proposed", "baseline", "layers-6-6")} | {
    name: Lab("paper").row("victims", f"coco-{name}")
    for name in ("sat", "fc-scst", "att-scst", "ort")
}


class Timed(Exception):
    """Ends the training before it scores and saves anything."""


def differences(model: Captioner, images: Images) -> dict[str, float]:
    """How far the device's ciphertext, scores and attack gradient for two photos are from the CPU's, relatively."""

    def results(copy: Captioner) -> list[torch.Tensor]:
        given = next(
            replace(images, device=copy.device, workers=0).batches([[0, 1]])
        ).requires_grad_()
        tokens = padded(
            [[copy.vocabulary.encode(each.captions[0])] for each in images.examples[:2]],
            copy.device,
        )
        scores = copy.score_words(copy.encode(given), tokens)
        return [given.detach(), scores.detach(), *torch.autograd.grad(scores[:, -1].sum(), given)]

    pairs = zip(
        TOLERANCES,
        results(deepcopy(model).eval()),
        results(deepcopy(model).cpu().eval()),
        strict=True,
    )
    return {name: float((there.cpu() - here).norm() / here.norm()) for name, there, here in pairs}


def measure(row: Row, bench: Bench) -> Record:
    """Whole steps of the real loop: reading, encrypting, accumulating and the optimiser."""
    texts = [
        text for example in bench.sources.corpus(row.corpus).train for text in example.captions
    ]
    model = build_captioner(row.model, Vocabulary.build(texts, row.min_count)).to(bench.device)
    examples = bench.sources.corpus(row.corpus).train[: (WARM + TIMED) * row.training.batch]
    regions = bench.sources.regions(row.corpus, row.regions)
    images, times = (
        Images(examples, regions, [row.cipher], row.model.size, bench.seed, bench.device),
        [],
    )

    def stepped(*_: object) -> None:
        torch.cuda.synchronize()
        times.append(time.perf_counter())
        if len(times) == WARM + TIMED:
            raise Timed

    apart = differences(model, images)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    train: loop.Inputs = Features(images, model) if model.encoder.frozen else images
    with register_optimizer_step_post_hook(stepped), suppress(Timed):
        loop.fit(model, train, train, row.training, bench.folder)
    return {
        "settings": asdict(row),
        "parameters": sum(weight.numel() for weight in model.parameters() if weight.requires_grad),
        "differences": apart,
        "agrees": all(apart[name] <= most for name, most in TOLERANCES.items()),
        "photos_per_second": TIMED * row.training.batch / (times[-1] - times[WARM - 1]),
        "reserved_megabytes": round(torch.cuda.max_memory_reserved() / 1e6),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="Flickr8k's folder; by default the fetched one")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("runs/speed"), help="a folder for the record"
    )
    given, rows = parser.parse_args(), {}
    device, sources = pick_device("cuda"), Sources(given.data)
    record = provenance(device.type) | {"data": sources.describe("flickr8k"), "rows": rows}
    for name, row in ROWS.items():
        with tempfile.TemporaryDirectory() as folder:
            environ["VEILCAP_CACHE"] = folder
            row = replace(row, corpus="flickr8k", start_from=None).but(weights="random")
            rows[name] = found = measure(row, Bench(sources, device, 0, Path(folder)))
        print(
            f"{name}: {found['photos_per_second']:.0f} photos a second, {found['reserved_megabytes']} MB"
        )
        print(
            f"  {'agrees with' if found['agrees'] else 'DIFFERS from'} the CPU: {found['differences']}",
            flush=True,
        )
        write_json(given.output / "gpu.json", record)  # now, as the next row may run out of memory
    return int(not all(row["agrees"] for row in rows.values()))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except VeilcapError as error:
        raise SystemExit(f"error: {error}") from None
