"""Check a GPU with the `paper` profile's models: agreement with the CPU, speed and memory.

The backbones start from random weights, which cost the same, so it needs no download: only a
corpus, with --data. The exit status is 1 if a result differs from the CPU's by more than its
tolerance. Run it on an idle GPU. Without one, `--device cpu --small` shows that the check runs.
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
from torchvision.models.resnet import Bottleneck

from veilcap.data.sources import Sources
from veilcap.data.vocabulary import Vocabulary
from veilcap.models.captioner import Captioner, padded
from veilcap.models.checkpoints import build_captioner
from veilcap.studies import paper1
from veilcap.studies.captioning import RunContext
from veilcap.studies.lab import Lab
from veilcap.studies.records import Record, provenance
from veilcap.studies.rows import Row
from veilcap.support.devices import pick_device
from veilcap.support.errors import VeilcapError
from veilcap.support.files import write_json
from veilcap.training import loop
from veilcap.training.inputs import Features, Images

WARM = 4  # batches
TIMED = 12
# Relative differences. A GPU's convolutions use TF32, which rounds.
TOLERANCES = {"ciphertext": 1e-4, "log_probabilities": 1e-2, "pixel_gradient": 0.2}
SMALL = {"size": 64, "grid": 2, "batch": 2, "encoder_width": 64, "feedforward": 64}


def paper_rows() -> dict[str, Row]:
    """Paper 1's largest models, and paper 2's four victims."""
    rows = {name: paper1.rows("paper")[name] for name in ("proposed", "baseline", "layers-6-6")}
    for name in ("sat", "fc-scst", "att-scst", "ort"):
        rows[name] = Lab("paper").row("victims", f"coco-{name}")
    return rows


ROWS = paper_rows()


class Timed(Exception):
    """Ends the training before it scores and saves anything."""


def damp_residuals(model: Captioner) -> None:
    """Keep a frozen random ResNet's features as small as a pretrained one's.

    It has no BatchNorm statistics, so every block about doubles their variance, and the 33 blocks
    of a ResNet-101 take them past what the feature cache holds in half precision.
    """
    for part in model.encoder.modules():
        if isinstance(part, Bottleneck):
            part.conv3.weight.data *= 0.1


def results_of(model: Captioner, images: Images) -> dict[str, torch.Tensor]:
    """Two photos' ciphertext, scores and attack gradient, computed on the model's device."""
    images = replace(images, device=model.device, workers=0)
    ciphertext = next(images.batches([[0, 1]])).requires_grad_()
    captions = [[model.vocabulary.encode(each.captions[0])] for each in images.examples[:2]]
    scores = model.score_words(model.encode(ciphertext), padded(captions, model.device))
    (gradient,) = torch.autograd.grad(scores[:, -1].sum(), ciphertext)
    results = {"ciphertext": ciphertext, "log_probabilities": scores, "pixel_gradient": gradient}
    return {name: tensor.detach().cpu() for name, tensor in results.items()}


def differences(model: Captioner, images: Images) -> dict[str, float]:
    """How far each of those results on the model's device is from the CPU's, relatively."""
    on_device = results_of(deepcopy(model).eval(), images)
    on_cpu = results_of(deepcopy(model).cpu().eval(), images)
    relative = {}
    for name, expected in on_cpu.items():
        relative[name] = float((on_device[name] - expected).norm() / expected.norm())
    return relative


def photos_per_second(model: Captioner, images: Images, row: Row, folder: Path) -> float:
    """Time whole steps of the real loop: reading, encrypting, accumulating and the optimiser."""
    times = []

    def stepped(*_: object) -> None:
        if model.device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter())
        if len(times) == WARM + TIMED:
            raise Timed

    train: loop.Inputs = Features(images, model) if model.encoder.frozen else images
    with register_optimizer_step_post_hook(stepped), suppress(Timed):
        loop.fit(model, train, train, row.training, folder)
    seconds = times[-1] - times[WARM - 1]
    return TIMED * row.training.batch / seconds


def measure(row: Row, context: RunContext) -> Record:
    """One row's agreement with the CPU, its speed, and the GPU's memory that it takes."""
    train = context.sources.corpus(row.corpus).train
    texts = [text for example in train for text in example.captions]
    model = build_captioner(row.model, Vocabulary.build(texts, row.min_count))
    if model.encoder.frozen:
        damp_residuals(model)
    model.to(context.device)

    examples = train[: (WARM + TIMED) * row.training.batch]
    regions = context.sources.regions(row.corpus, row.regions)
    images = Images(examples, regions, [row.cipher], row.model.size, context.seed, context.device)
    relative = differences(model, images)
    if context.device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    speed = photos_per_second(model, images, row, context.folder)

    learning = [weight for weight in model.parameters() if weight.requires_grad]
    return {
        "settings": asdict(row),
        "parameters": sum(weight.numel() for weight in learning),
        "differences": relative,
        "agrees": all(relative[name] <= most for name, most in TOLERANCES.items()),
        "photos_per_second": speed,
        "reserved_megabytes": round(torch.cuda.max_memory_reserved() / 1e6),
    }


def show(name: str, result: Record) -> None:
    speed = result["photos_per_second"]
    verdict = "agrees with" if result["agrees"] else "DIFFERS from"
    print(f"{name}: {speed:.0f} photos a second, {result['reserved_megabytes']} MB")
    print(f"  {verdict} the CPU: {result['differences']}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="Flickr8k's folder; by default the fetched one")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("runs/speed"), help="a folder for the record"
    )
    parser.add_argument("--device", default="cuda", help="cpu tries the check itself")
    parser.add_argument("--small", action="store_true", help="small photos, batches and layers")
    arguments = parser.parse_args()
    device = pick_device(arguments.device)
    sources = Sources(arguments.data)

    results = {}
    record = provenance(device.type) | {"data": sources.describe("flickr8k"), "rows": results}
    for name, row in ROWS.items():
        row = replace(row, corpus="flickr8k", start_from=None).but(weights="random")
        if arguments.small:
            row = row.but(**SMALL)
        with tempfile.TemporaryDirectory() as folder:
            environ["VEILCAP_CACHE"] = folder  # so that no user's cache gets these features
            results[name] = measure(row, RunContext(sources, device, 0, Path(folder)))
        show(name, results[name])
        # The record is written now, as the next row may run out of memory.
        write_json(arguments.output / "gpu.json", record)
    return 0 if all(result["agrees"] for result in results.values()) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except VeilcapError as error:
        raise SystemExit(f"error: {error}") from None
