"""The one training loop.

The order of the photos and every random draw are functions of the seed and the step, so a run that is killed and
resumed ends with the same weights as an unbroken one.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.parallel import DistributedDataParallel

from veilcap.data.corpus import Example
from veilcap.evaluation.captions import cider
from veilcap.models.captioner import Captioner
from veilcap.models.checkpoints import CONFIG, WEIGHTS, save_captioner
from veilcap.models.decoding import describe
from veilcap.support.devices import has_bfloat16
from veilcap.support.errors import VeilcapError
from veilcap.support.progress import log, time_left, track
from veilcap.training import processes
from veilcap.training.objectives import OBJECTIVES
from veilcap.training.settings import TrainingSettings
from veilcap.training.state import Progress, load_state, save_state

STATE = "state.safetensors"
SECONDS_BETWEEN_SAVES = 120


class Inputs(Protocol):
    """A split's photos as the model takes them: images, or a frozen encoder's features."""

    @property
    def examples(self) -> Sequence[Example]: ...

    def batches(self, plan: Sequence[Sequence[int]], epoch: int = 0) -> Iterator[Tensor]:
        """One tensor, on the model's device, for each list of photo numbers."""


def fit(
    model: Captioner,
    train: Inputs,
    dev: Inputs,
    settings: TrainingSettings,
    folder: Path,
    seed: int = 0,
    origin: dict[str, Any] | None = None,
) -> Progress:
    """Train, or go on from the state in `folder`, and leave there the checkpoint with the best dev CIDEr."""
    objective = OBJECTIVES[settings.objective](model, train.examples, settings)
    optimiser = _optimiser(model, settings)
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    average = {
        name: weight.detach().clone() for name, weight in weights.items() if settings.average
    }
    progress = (
        load_state(folder / STATE, model, optimiser, average)
        if (folder / STATE).exists()
        else Progress()
    )
    if progress.history and not all((folder / name).exists() for name in (CONFIG, WEIGHTS)):
        raise VeilcapError(
            f"{folder}: the best epoch's {WEIGHTS} or {CONFIG} is missing, so training cannot resume"
        )
    shared = (
        DistributedDataParallel(objective, broadcast_buffers=False, find_unused_parameters=True)
        if processes.count() > 1
        else None
    )
    per_epoch = math.ceil(len(train.examples) / settings.batch)
    steps, saved = settings.epochs * per_epoch, time.monotonic()

    def save() -> None:
        nonlocal saved
        progress.seconds, saved = progress.seconds + time.monotonic() - saved, time.monotonic()
        if processes.rank() == 0:
            save_state(folder / STATE, model, optimiser, average, progress)

    processes.gather(None)  # all have read the state
    save()  # so that there is never a checkpoint without a state to go on from
    for epoch in range(len(progress.history), settings.epochs):
        order = np.random.default_rng([seed, epoch]).permutation(len(train.examples)).tolist()
        first = (progress.step - epoch * per_epoch) * settings.batch
        batches = [
            order[start : start + settings.batch]
            for start in range(first, len(order), settings.batch)
        ]
        shares = [_share(batch, settings.micro_batch) for batch in batches]
        inputs = train.batches([part for share in shares for part in share], epoch)
        waits, began = epoch < settings.frozen_epochs and not model.encoder.frozen, progress.seconds
        model.train().encoder.train(not waits)
        for batch, share in track(
            zip(batches, shares, strict=True), f"epoch {epoch + 1}", len(batches)
        ):
            torch.manual_seed(
                int(np.random.default_rng([seed, progress.step, processes.rank()]).integers(2**62))
            )
            size, idle, measured = objective.size(batch), processes.rank() >= len(batch), 0.0
            for part in share:
                given = next(
                    inputs
                )  # outside the autocast, which would round a cipher's arithmetic too
                with shared.no_sync() if shared and part is not share[-1] else nullcontext():
                    with _autocast(model.device, settings):
                        given = torch.no_grad()(model.encoder)(given) if waits else given
                        loss, measure = (shared or objective)(given, part, epoch / settings.epochs)
                    factor = (
                        0 if idle else processes.count() / size
                    )  # the processes' mean is then the batch's
                    (factor * loss).backward()
                measured += 0 if idle else measure.item()
            progress.measure_sum += sum(processes.gather(measured))
            progress.size_sum += size
            if not math.isfinite(progress.measure_sum):
                raise VeilcapError(
                    f"training diverged at step {progress.step}: lower the learning rate"
                )
            nn.utils.clip_grad_norm_(weights.values(), settings.clip or math.inf)
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * settings.rate_factor(progress.step, steps)
            optimiser.step()
            optimiser.zero_grad()
            progress.step += 1
            for name, mean in average.items():
                mean.lerp_(
                    weights[name].detach(), max(1 - settings.average, 9 / (9 + progress.step))
                )
            if time.monotonic() - saved > SECONDS_BETWEEN_SAVES:
                save()

        processes.share_buffers(model)
        with _swapped(weights, average):
            references = {example.name: example.captions for example in dev.examples}
            score = cider(caption_all(model, dev, settings.beam), references)
            mean_measure = progress.measure_sum / progress.size_sum
            progress.history.append(
                {"epoch": epoch + 1, objective.measure: mean_measure, "dev_CIDEr": score}
            )
            if progress.best_epoch == epoch + 1 and processes.rank() == 0:
                save_captioner(model, folder, origin)
        progress.measure_sum, progress.size_sum = 0.0, 0
        save()
        if processes.rank() == 0:
            measures = f"{objective.measure} {mean_measure:.3f}, dev CIDEr {score:.1f}"
            if not waits and not first:  # only a whole epoch like those to come tells their time
                measures += (
                    f", {time_left(progress.seconds - began, 1, settings.epochs - epoch)} left"
                )
            log.info("epoch %d of %d: %s", epoch + 1, settings.epochs, measures)
    processes.gather(None)  # no process reads the checkpoint before the first has written it
    return progress


def caption_all(model: Captioner, inputs: Inputs, beam: int = 3) -> dict[str, str]:
    """Each photo's caption by its name. Processes take whole batches in turn, so none is padded or counted twice."""
    size, photos = 64 if model.encoder.frozen else 8, range(len(inputs.examples))
    plan = [photos[start : start + size] for start in photos[::size]][
        processes.rank() :: processes.count()
    ]
    captions: dict[int, str] = {}
    for part, batch in track(zip(plan, inputs.batches(plan), strict=True), "captioning", len(plan)):
        captions |= dict(zip(part, describe(model, batch, beam), strict=True))
    captions = {
        photo: caption for some in processes.gather(captions) for photo, caption in some.items()
    }
    return {inputs.examples[photo].name: captions[photo] for photo in photos}


def in_bfloat16(device: torch.device, settings: TrainingSettings) -> bool:
    """Only where the hardware has it: emulated, it is slower than float32."""
    if device.type == "cpu":
        return settings.cpu_bfloat16 and has_bfloat16()
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


@contextmanager
def _autocast(device: torch.device, settings: TrainingSettings) -> Iterator[None]:
    """For training alone: in decoding, bfloat16's rounding would choose among the words."""
    if not in_bfloat16(device, settings):
        yield
        return
    # A cache of cast weights would keep sampling's copies, which have no gradient. cuDNN's attention is left out,
    # since it makes a new plan for each shape, and captions come in many. So does a CPU's flash attention.
    kernels = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH] + [SDPBackend.FLASH_ATTENTION] * (
        device.type != "cpu"
    )
    with torch.autocast(device.type, torch.bfloat16, cache_enabled=False), sdpa_kernel(kernels):
        yield


def _share(batch: list[int], micro_batch: int) -> list[list[int]]:
    """This process's photos, in parts. With none it still has to take part, and does so with a weight of zero."""
    mine = batch[processes.rank() :: processes.count()] or batch[:1]
    size = micro_batch or len(mine)
    return [mine[start : start + size] for start in range(0, len(mine), size)]


def _optimiser(model: Captioner, settings: TrainingSettings) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            rate = settings.backbone_rate if name.startswith("encoder.") else settings.rate
            groups.setdefault((rate, settings.weight_decay if weight.ndim > 1 else 0.0), []).append(
                weight
            )
    listed = [
        {"params": some, "peak": rate, "weight_decay": decay}
        for (rate, decay), some in groups.items()
    ]
    return torch.optim.AdamW(listed, fused=model.device.type in ("cpu", "cuda"))


@contextmanager
def _swapped(weights: dict[str, nn.Parameter], others: dict[str, Tensor]) -> Iterator[None]:
    def swap() -> None:
        for name in others:
            weights[name].data, others[name] = others[name], weights[name].data

    swap()
    try:
        yield
    finally:
        swap()
