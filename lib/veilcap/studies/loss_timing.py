"""Timing paper 2's keyword loss (Eq. 7) against Show-and-Fool's (Eq. 24), without a captioner."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass

import torch

from veilcap.attacks.goals import Add
from veilcap.attacks.victims import OwnVictim
from veilcap.data.vocabulary import MARKS, Vocabulary
from veilcap.models.checkpoints import build_captioner
from veilcap.models.settings import ModelSettings
from veilcap.studies.captioning import RunContext
from veilcap.studies.records import Record
from veilcap.studies.rows import Job

CALLS = 100  # in each of timeit's five repeats


@dataclass(frozen=True)
class LossTiming(Job):
    """Each loss on random scores (steps, words), beside the softmax that both of them need."""

    corpus: str = "samples"
    steps: int = 20
    words: int = 12_000

    def measure(self, context: RunContext) -> Record:
        # The losses ask their victim for nothing but the keyword's token.
        vocabulary = Vocabulary([f"w{number}" for number in range(self.words - len(MARKS))])
        settings = ModelSettings(backbone="tiny", weights="random")
        victim = OwnVictim(build_captioner(settings, vocabulary))

        scores = torch.randn(self.steps, self.words).log_softmax(1)
        simplified = Add(("w0",))
        show_and_fool = Add(("w0",), show_and_fool=True)
        times = {
            "simplified": _microseconds(lambda: simplified.paper_loss(scores, victim)),
            "show-and-fool": _microseconds(lambda: show_and_fool.paper_loss(scores, victim)),
            "softmax": _microseconds(lambda: scores.log_softmax(1)),
        }
        return {"scores": times}


def _microseconds(call: Callable[[], object]) -> float:
    """The time of one call, in the fastest repeat."""
    seconds = min(timeit.repeat(call, number=CALLS))
    return 1e6 * seconds / CALLS
