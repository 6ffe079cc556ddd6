"""The one training loop.

The order of the photos and every random draw are functions of the seed and the step, so a run that
is killed and resumed ends with the same weights as an unbroken one.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.parallel import DistributedDataParallel

from veilcap.evaluation.captions import cider
from veilcap.models.captioner import Captioner
from veilcap.models.checkpoints import CONFIG, WEIGHTS, save_captioner
from veilcap.support.devices import deterministic, has_bfloat16
from veilcap.support.errors import UsageError, VeilcapError
from veilcap.support.progress import log, time_left, track
from veilcap.training import processes
from veilcap.training.averaging import WeightAverage
from veilcap.training.coverage import report_coverage
from veilcap.training.inputs import Inputs, Plan, in_batches
from veilcap.training.objectives import OBJECTIVES
from veilcap.training.reading import caption_all
from veilcap.training.settings import WORD_LAYERS, TrainingSettings
from veilcap.training.state import Progress, load_state, save_state

STATE = "state.safetensors"
SECONDS_BETWEEN_SAVES = 120
GPU_STEPS_BETWEEN_LOOKS = 50  # at the loss, for which a GPU has to stop


def fit(
    model: Captioner,
    train: Inputs,
    dev: Inputs,
    settings: TrainingSettings,
    folder: Path,
    seed: int = 0,
    origin: dict[str, Any] | None = None,
) -> Progress:
    """Train, or go on from the state in `folder`.

    The folder is left with the checkpoint of the `kept_epoch`.
    """
    if processes.rank() == 0:
        report_coverage(model, train.examples)
    trainer = Trainer(model, train, settings, folder, seed)
    progress = trainer.progress
    processes.wait_for_all()  # to have read the state, before it is written again
    trainer.save()  # so that there is never a checkpoint without a state to go on from

    for epoch in range(len(progress.history), settings.epochs):
        if settings.patience and epoch > 0 and epoch - progress.best_epoch >= settings.patience:
            break
        is_resumed = progress.step > epoch * trainer.steps_per_epoch
        started = progress.seconds
        with deterministic(model.device, model.is_repeatable):
            trainer.train_epoch(epoch)
        mean = progress.finish_epoch(trainer.objective.measure)
        summary = f"{trainer.objective.measure} {mean:.3f}"
        if settings.is_scored(epoch + 1):
            summary += f", dev CIDEr {trainer.score_and_keep(dev, origin):.1f}"
        # A GPU can finish an epoch in less time than a large model's state takes to write.
        trainer.save(only_if_due=model.device.type == "cuda")

        # Only a whole epoch, like those to come, tells how long they will take.
        if not is_resumed and not trainer.backbone_waits(epoch):
            seconds = progress.seconds - started
            summary += f", {time_left(seconds, 1, settings.epochs - epoch)} left"
        if processes.rank() == 0:
            log.info("epoch %d of %d: %s", epoch + 1, settings.epochs, summary)

    processes.wait_for_all()  # no process reads the checkpoint before the first has written it
    return progress


def kept_epoch(progress: Progress, settings: TrainingSettings) -> int:
    """The epoch with the best CIDEr on dev or, of a run with snapshots, the latest."""
    return len(progress.history) if settings.snapshots else progress.best_epoch


def snapshot_folder(folder: Path, epoch: int) -> Path:
    """Where a run in `folder` leaves the checkpoint of one of its snapshots."""
    return folder / f"epoch-{epoch}"


class Trainer:
    """Takes the steps of one run, from the start or from the state in its folder."""

    def __init__(
        self, model: Captioner, train: Inputs, settings: TrainingSettings, folder: Path, seed: int
    ) -> None:
        self.model = model
        self.train = train
        self.settings = settings
        self.folder = folder
        self.seed = seed
        self.steps_per_epoch = math.ceil(len(train.examples) / settings.batch)

        self.objective = OBJECTIVES[settings.objective](model, train.examples, settings)
        self.optimiser = _optimiser(model, settings)
        self.average = WeightAverage(model, settings.average)
        self.progress = self._resume()
        self.distributed = None  # the objective, wrapped so that processes average its gradients
        if processes.count() > 1:
            self.distributed = DistributedDataParallel(
                self.objective, broadcast_buffers=False, find_unused_parameters=True
            )
        self.measures: list[Tensor] = []  # of the latest micro-batches, still on the device
        self.last_saved = time.monotonic()
        self.last_timed = self.last_saved

    def train_epoch(self, epoch: int) -> None:
        """One pass over the photos, or the rest of a pass that was broken off."""
        rng = np.random.default_rng([self.seed, epoch])
        order = rng.permutation(len(self.train.examples)).tolist()
        steps_done = self.progress.step - epoch * self.steps_per_epoch
        batches = in_batches(order, self.settings.batch)[steps_done:]
        plan = [photos for batch in batches for photos in self._micro_batches(batch)]
        inputs = self.train.batches(plan, epoch)

        self.model.train()
        if self.backbone_waits(epoch):
            self.model.encoder.eval()
        for batch in track(batches, f"epoch {epoch + 1}", len(batches)):
            self._seed_step()
            self._accumulate_gradients(batch, inputs, epoch)
            self.progress.size_sum += self.objective.size(batch)
            self._update_weights()

            on_gpu = self.model.device.type == "cuda"
            if not on_gpu or self.progress.step % GPU_STEPS_BETWEEN_LOOKS == 0:
                self._add_up_measures()
                self.save(only_if_due=True)
        self._add_up_measures()

    def score_and_keep(self, dev: Inputs, origin: dict[str, Any] | None) -> float:
        """The CIDEr on dev of the epoch that has just ended. If it is one to keep, it is saved."""
        model = self.model
        entry = self.progress.history[-1]
        references = {example.name: example.captions for example in dev.examples}
        # This score only chooses among epochs, so on a GPU a large encoder may round as it trains.
        may_round = model.device.type == "cuda" and not model.encoder.frozen

        processes.share_buffers(model)
        with self.average.swapped_in():
            with _autocast(model.device, self.settings) if may_round else nullcontext():
                captions = caption_all(model, dev, self.settings.beam)
            entry["dev_CIDEr"] = cider(captions, references)

            is_kept = kept_epoch(self.progress, self.settings) == entry["epoch"]
            if is_kept and processes.rank() == 0:
                save_captioner(model, self.folder, origin)
            if self.settings.snapshots and processes.rank() == 0:
                snapshot = snapshot_folder(self.folder, entry["epoch"])
                snapshot.mkdir(exist_ok=True)
                save_captioner(model, snapshot, (origin or {}) | entry)
        return entry["dev_CIDEr"]

    def _add_up_measures(self) -> None:
        measured = sum(measure.item() for measure in self.measures)
        self.measures.clear()
        self.progress.measure_sum += sum(processes.from_all(measured))
        if not math.isfinite(self.progress.measure_sum):
            raise VeilcapError(
                f"training diverged by step {self.progress.step}: lower the learning rate"
            )

    def backbone_waits(self, epoch: int) -> bool:
        """Whether a backbone that is to learn is still held, so that the decoder learns first."""
        return epoch < self.settings.frozen_epochs and not self.model.encoder.frozen

    def _seed_step(self) -> None:
        rng = np.random.default_rng([self.seed, self.progress.step, processes.rank()])
        torch.manual_seed(int(rng.integers(2**62)))

    def _micro_batches(self, batch: Sequence[int]) -> Plan:
        """This process's share of the batch, in the parts that it holds at once."""
        mine = batch[processes.rank() :: processes.count()]
        if not mine:  # it still has to take part, and does so with a weight of zero
            mine = batch[:1]
        return in_batches(mine, self.settings.micro_batch or len(mine))

    def _accumulate_gradients(
        self, batch: Sequence[int], inputs: Iterator[Tensor], epoch: int
    ) -> None:
        """Find the gradient of the batch's mean loss, and note this process's measures."""
        is_idle = processes.rank() >= len(batch)
        # The processes' gradients are averaged, so each is scaled up by their number.
        weight = 0 if is_idle else processes.count() / self.objective.size(batch)
        micro_batches = self._micro_batches(batch)
        for photos in micro_batches:
            # The processes exchange gradients only once, after the last micro-batch.
            is_last = photos is micro_batches[-1]
            with self.distributed.no_sync() if self.distributed and not is_last else nullcontext():
                # The inputs are made outside the autocast, which would round a cipher's arithmetic.
                loss, measure = self._forward(next(inputs), photos, epoch)
                (weight * loss).backward()
            if not is_idle:
                self.measures.append(measure.detach())

    def _forward(self, inputs: Tensor, photos: Sequence[int], epoch: int) -> tuple[Tensor, Tensor]:
        objective = self.distributed or self.objective
        with _autocast(self.model.device, self.settings):
            if self.backbone_waits(epoch):
                with torch.no_grad():
                    inputs = self.model.encoder(inputs)
            return objective(inputs, photos, epoch / self.settings.epochs)

    def _update_weights(self) -> None:
        nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip or math.inf)
        steps = self.settings.epochs * self.steps_per_epoch
        factor = self.settings.rate_factor(self.progress.step, steps)
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * factor
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.progress.step += 1
        self.average.update(self.progress.step)

    def save(self, only_if_due: bool = False) -> None:
        """Write all that is needed to go on from here."""
        now = time.monotonic()
        self.progress.seconds += now - self.last_timed
        self.last_timed = now
        if only_if_due and now - self.last_saved <= SECONDS_BETWEEN_SAVES:
            return
        self.last_saved = now
        if processes.rank() == 0:
            path = self.folder / STATE
            save_state(path, self.model, self.optimiser, self.average.means, self.progress)

    def _resume(self) -> Progress:
        """Load the folder's state, if it has one."""
        path = self.folder / STATE
        if not path.exists():
            return Progress()
        progress = load_state(path, self.model, self.optimiser, self.average.means)
        has_checkpoint = (self.folder / CONFIG).exists() and (self.folder / WEIGHTS).exists()
        was_scored = any("dev_CIDEr" in entry for entry in progress.history)
        if was_scored and not has_checkpoint:
            raise VeilcapError(
                f"{self.folder}: the best epoch's {WEIGHTS} or {CONFIG} is missing, "
                "so training cannot resume"
            )
        return progress


def in_bfloat16(device: torch.device, settings: TrainingSettings) -> bool:
    """Whether to train in bfloat16. It needs the hardware: emulated, it is slower than float32."""
    if device.type == "cpu":
        return settings.cpu_bfloat16 and has_bfloat16()
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


@contextmanager
def _autocast(device: torch.device, settings: TrainingSettings) -> Iterator[None]:
    """For training alone: in decoding, bfloat16's rounding would choose among the words."""
    if not in_bfloat16(device, settings):
        yield
        return
    # cuDNN's attention and a CPU's flash attention are left out. They make a new plan for each
    # shape, and captions come in many.
    kernels = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    if device.type != "cpu":
        kernels.append(SDPBackend.FLASH_ATTENTION)
    # A cache of cast weights would keep the copies made for sampling, which have no gradient.
    with torch.autocast(device.type, torch.bfloat16, cache_enabled=False), sdpa_kernel(kernels):
        yield


def _optimiser(model: Captioner, settings: TrainingSettings) -> torch.optim.Optimizer:
    """AdamW, with each parameter at its own learning rate. Biases and norms do not decay."""
    if settings.word_rate and not any(hasattr(model, layer) for layer in WORD_LAYERS):
        raise UsageError(
            f"word_rate is for layers named {' and '.join(WORD_LAYERS)}, "
            f"and {type(model).__name__} has neither"
        )

    groups: dict[tuple[float, float], dict[str, Any]] = {}
    for name, weight in model.named_parameters():
        if not weight.requires_grad:
            continue
        rate = settings.rate_of(name)
        decay = settings.weight_decay if weight.ndim > 1 else 0.0
        if (rate, decay) not in groups:
            groups[rate, decay] = {"params": [], "peak": rate, "weight_decay": decay}
        groups[rate, decay]["params"].append(weight)
    return torch.optim.AdamW(list(groups.values()), fused=model.device.type in ("cpu", "cuda"))
