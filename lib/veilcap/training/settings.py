"""How a captioner is trained."""

import math
from dataclasses import dataclass

from veilcap.support.errors import UsageError, check_choices, check_limits

CHOICES = {
    "objective": ("likelihood", "self-critical"),
    "schedule": ("one-cycle", "constant", "inverse-root"),
}


@dataclass(frozen=True)
class TrainingSettings:
    """A batch counts photos, each with all its captions."""

    objective: str = "likelihood"
    epochs: int = 5
    batch: int = 16  # over all processes
    micro_batch: int = (
        0  # the most photos that one process holds at once, accumulating gradients; 0 for no limit
    )
    rate: float = 1e-3
    backbone_rate: float = 1e-4
    frozen_epochs: int = 0  # at first, in which a backbone that is to learn waits for the decoder
    schedule: str = "one-cycle"  # up in a line over the warm-up, then down by a cosine
    warmup: int = 100  # steps
    weight_decay: float = 0.05
    clip: float = 5.0  # the largest norm of a gradient
    smoothing: float = 0.1  # of the labels
    scheduled_sampling: float = (
        0.0  # by the last epoch, the share of input words that are the model's own
    )
    samples: int = 5  # per photo, in self-critical training
    temperature: float = (
        1.0  # of those samples; below 1 they stay near the captions that beam search finds
    )
    average: float = (
        0.0  # the decay per step of a running average of the weights, which is then what is kept
    )
    beam: int = 3  # on the dev and test splits
    cpu_bfloat16: bool = False  # train in bfloat16 on a CPU that has it, as on a GPU

    def __post_init__(self) -> None:
        check_choices(self, CHOICES)
        check_limits(beam=self.beam)
        least = {"epochs": 1, "batch": 1, "samples": 2}
        for name, value in vars(self).items():
            if name not in CHOICES and not value >= least.get(name, 0):
                raise UsageError(f"{name} is {value}, and must be at least {least.get(name, 0)}")
        if not self.temperature:
            raise UsageError("temperature must be above 0")
        if max(self.smoothing, self.scheduled_sampling, self.average) >= 1:
            raise UsageError("smoothing, scheduled_sampling and average must be below 1")

    def rate_factor(self, step: int, steps: int) -> float:
        """The share of the learning rate to use at this step, counted from 0."""
        warmup = max(min(self.warmup, steps // 4), 1)
        if step < warmup:
            return (step + 1) / warmup
        if self.schedule == "one-cycle":
            return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        return math.sqrt(warmup / step) if self.schedule == "inverse-root" else 1.0
