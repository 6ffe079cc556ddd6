"""How a captioner is trained."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from veilcap.models.settings import NonNegative, Positive
from veilcap.support.errors import UsageError
from veilcap.support.limits import BeamWidth, NonNegativeFloat, Share
from veilcap.support.settings import Range, check_settings

WORD_LAYERS = ("embedding", "output")  # a captioner's names for those that `word_rate` is for


@dataclass(frozen=True)
class TrainingSettings:
    """A batch counts photos, each with all its captions."""

    objective: Literal["likelihood", "self-critical"] = "likelihood"
    epochs: Positive = 5
    patience: NonNegative = 0  # stop after so many epochs without a better dev CIDEr; 0 never does
    batch: Positive = 16  # over all processes
    # The most photos that one process holds at once, accumulating gradients. 0 sets no limit.
    micro_batch: NonNegative = 0
    rate: NonNegativeFloat = 1e-3
    backbone_rate: NonNegativeFloat = 1e-4
    # The rate of the word embeddings and the output layer, or 0 for `rate`. A rare word is met in
    # few steps, so in a short training its weights stay small unless those steps are long.
    word_rate: NonNegativeFloat = 0.0
    frozen_epochs: NonNegative = 0  # the first epochs, in which only the decoder learns
    # The learning rate after the warm-up. "one-cycle" falls to zero by a cosine.
    schedule: Literal["one-cycle", "constant", "inverse-root"] = "one-cycle"
    warmup: NonNegative = 100  # the steps over which the rate rises in a line
    weight_decay: NonNegativeFloat = 0.05
    clip: NonNegativeFloat = 5.0  # the largest norm of a gradient; 0 sets no limit
    smoothing: Share = 0.1  # of the labels
    # The share of input words that are the model's own by the end of training.
    scheduled_sampling: Share = 0.0
    samples: Annotated[int, Range(2)] = 5  # per photo, in self-critical training
    # The temperature of those samples. Below 1 they stay near the captions that beam search finds.
    temperature: NonNegativeFloat = 1.0
    # The decay per step of a running average of the weights, which is then what is kept.
    average: Share = 0.0
    # If given, only these epochs and the last are scored on dev. Each leaves a checkpoint of its
    # own, and the last is kept whether or not it is the best.
    snapshots: tuple[Positive, ...] = ()
    beam: BeamWidth = 3  # on the dev and test splits
    cpu_bfloat16: bool = False  # train in bfloat16 on a CPU that has it, as on a GPU

    def __post_init__(self) -> None:
        if isinstance(self.snapshots, list):
            object.__setattr__(self, "snapshots", tuple(self.snapshots))
        check_settings(self)
        if self.patience and self.snapshots:
            raise UsageError(
                "a run with snapshots goes on to its last epoch, so it has no patience"
            )
        if self.temperature == 0:
            raise UsageError("temperature must be above 0")
        if 1 in (self.smoothing, self.scheduled_sampling, self.average):
            raise UsageError("smoothing, scheduled_sampling and average must be below 1")

    def is_scored(self, epoch: int) -> bool:
        """Whether the model is scored on dev after this epoch, counted from 1."""
        return not self.snapshots or epoch in (*self.snapshots, self.epochs)

    def rate_of(self, parameter: str) -> float:
        """The learning rate of a captioner's parameter, by its name, such as "output.bias"."""
        layer, _, _ = parameter.partition(".")
        if layer == "encoder":
            return self.backbone_rate
        if layer in WORD_LAYERS and self.word_rate:
            return self.word_rate
        return self.rate

    def rate_factor(self, step: int, steps: int) -> float:
        """The share of the learning rate to use at this step of `steps`, counted from 0."""
        warmup = min(self.warmup, steps // 4)  # a short run must not spend itself on warming up
        warmup = max(warmup, 1)
        if step < warmup:
            return (step + 1) / warmup
        if self.schedule == "one-cycle":
            angle = math.pi * (step - warmup) / (steps - warmup)
            return (1 + math.cos(angle)) / 2
        if self.schedule == "inverse-root":
            return math.sqrt(warmup / step)
        return 1.0
