"""How steerable a captioner is after so many passes of training: can it be made to say a sentence?

Each dev photo is attacked twice, with a person's caption of another photo as the target. Paper 2's
attack moves its pixels. The other attack leaves the backbone out and moves the features freely, so
it fails only if the decoder will not say the sentence.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Annotated

import torch
from torch import Tensor

from veilcap.attacks.goals import Say
from veilcap.attacks.optimisers import attack
from veilcap.attacks.settings import AttackSettings
from veilcap.attacks.victim_interface import Victim
from veilcap.attacks.victims import OwnVictim
from veilcap.data.corpus import Example
from veilcap.evaluation.attacks import distortion, precision_recall, success
from veilcap.models.checkpoints import CONFIG, load_captioner, read_config
from veilcap.models.encoder import to_image
from veilcap.photos import Photo, read_photo
from veilcap.studies.attacking import by_batches, can_be_target
from veilcap.studies.captioning import RunContext, train_row
from veilcap.studies.records import Record
from veilcap.studies.rows import Job, Row
from veilcap.support.devices import deterministic, true_float32
from veilcap.support.errors import UsageError
from veilcap.support.settings import Range, check_settings
from veilcap.training.loop import snapshot_folder

CPU_BATCH = 10
GPU_BATCH = 20
FREE_STEPS = 150


@dataclass(frozen=True)
class Steerability(Job):
    """Plant people's sentences against the row `trained`, as it was after `epoch` passes.

    The scores are those of the attack on pixels, and the reading `free` is that on features.
    `surprise` is a sentence's negative log-likelihood: before any attack, or after the free one.
    """

    trained: Row = field(default_factory=lambda: Row().but(snapshots=[1]))
    epoch: Annotated[int, Range(1)] = 1  # one of the row's snapshots, or its last epoch
    attack: AttackSettings = field(default_factory=lambda: AttackSettings("paper", alpha=0.0))
    photos: Annotated[int, Range(1)] = 20

    def __post_init__(self) -> None:
        check_settings(self)
        training = self.trained.training
        if not training.snapshots:
            raise UsageError(f"the trained row keeps no snapshots: set them to [{self.epoch}]")
        kept = [epoch for epoch in range(1, training.epochs + 1) if training.is_scored(epoch)]
        if self.epoch not in kept:
            raise UsageError(f"epoch is {self.epoch}, but the trained row's snapshots are {kept}")

    def measure(self, context: RunContext) -> Record:
        dev = context.sources.corpus(self.corpus).dev
        if self.photos > len(dev):
            raise UsageError(f"photos is {self.photos}, but the dev split has only {len(dev)}")
        chosen = Random(context.seed).sample(dev, self.photos)

        snapshot = self._snapshot(context)
        victim = OwnVictim(load_captioner(snapshot, context.device))

        def attack_batch(batch: list[Example]) -> list[Record]:
            photos = [read_photo(example.path) for example in batch]
            sentences = [_target(victim, example, dev, context.seed) for example in batch]
            entries = self._attack_both_ways(victim, photos, sentences)
            return [
                {"file": example.name} | entry
                for example, entry in zip(batch, entries, strict=True)
            ]

        size = GPU_BATCH if context.device.type == "cuda" else CPU_BATCH
        record = by_batches(self, context, chosen, attack_batch, size)
        record["scores"]["dev_CIDEr"] = read_config(snapshot)["origin"]["dev_CIDEr"]
        return record

    def _snapshot(self, context: RunContext) -> Path:
        """The snapshot's folder. If it is there, the rest of the training is not waited for."""
        folder = context.checkpoint(self.trained, "steered")
        snapshot = snapshot_folder(folder, self.epoch)
        if not (snapshot / CONFIG).exists():
            train_row(self.trained, context, folder)
        return snapshot

    def _attack_both_ways(
        self, victim: OwnVictim, photos: Sequence[Photo], sentences: Sequence[str]
    ) -> list[Record]:
        """Each photo's part of the record."""
        goals = [Say(sentence, end_token=False) for sentence in sentences]
        attempts = attack(victim, photos, goals, self.attack)
        from_pixels = victim.read([Photo(attempt.pixels) for attempt in attempts])

        images = torch.stack([to_image(photo.rgb, victim.size) for photo in photos])
        with torch.no_grad(), true_float32():
            features = victim.captioner.encoder(images.to(victim.device))
        moved = move_features(victim, features, sentences)
        with torch.no_grad():
            before = sentence_losses(victim, features, sentences).tolist()
            after = sentence_losses(victim, moved, sentences).tolist()
            from_features = victim.generate(victim.captioner.project(moved), self.attack.beam)

        entries = []
        for index, sentence in enumerate(sentences):
            change = distortion(photos[index].rgb, attempts[index].pixels)
            free = _compare(victim.text(from_features[index]), sentence, after[index])
            entry = _compare(from_pixels[index], sentence, before[index])
            entries.append(entry | {"rms": round(change.rms, 3), "readings": {"free": free}})
        return entries


def move_features(victim: OwnVictim, features: Tensor, sentences: Sequence[str]) -> Tensor:
    """The features (B, N, width) once Adam has moved each photo's toward its sentence.

    The sentence is teacher-forced, and the change has no penalty.
    """
    lowest = features.min().item()  # which is 0 for a ResNet, since it ends in a ReLU
    moved = features.clone().requires_grad_()
    optimiser = torch.optim.Adam([moved], lr=0.1 * features.std().item())
    with deterministic(victim.device, victim.is_repeatable):
        for _ in range(FREE_STEPS):
            loss = sentence_losses(victim, moved, sentences).sum()
            (moved.grad,) = torch.autograd.grad(loss, moved)
            optimiser.step()
            moved.data.clamp_(min=lowest)
    return moved.detach()


def _target(victim: Victim, example: Example, dev: Sequence[Example], seed: int) -> str:
    """A person's caption of another dev photo, in words that the victim knows."""
    captions = [caption for other in dev if other is not example for caption in other.captions]
    Random(f"{seed} {example.name}").shuffle(captions)
    for caption in captions:
        if can_be_target(caption, victim):
            return caption
    raise UsageError("the dev split has no caption that the victim can take as a target")


def sentence_losses(victim: OwnVictim, features: Tensor, sentences: Sequence[str]) -> Tensor:
    """The negative log-probability (B,) of each photo's sentence, with its end."""
    memory = victim.captioner.project(features)
    captions = [victim.tokenise(sentence) for sentence in sentences]
    losses = []
    for sentence, scores in zip(sentences, victim.score(memory, captions), strict=True):
        losses.append(Say(sentence).paper_loss(scores, victim))
    return torch.stack(losses)


def _compare(caption: str, sentence: str, surprise: float) -> Record:
    _, recall = precision_recall(caption, sentence, anywhere=True)
    return {
        "result": caption,
        "success": success(caption, sentence),
        "recall_anywhere": round(recall, 4),
        "surprise": round(surprise, 2),
    }
