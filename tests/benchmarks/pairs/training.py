"""Steps of training, and the reward of self-critical training."""

import random
from collections.abc import Callable

import baselines
import numpy as np
from torch import Tensor

from pairs.timing import BATCH, Inputs, Result, in_turns
from veilcap.data.corpus_regions import corpus_regions
from veilcap.evaluation.reward import CiderReward
from veilcap.models.captioner import padded
from veilcap.models.checkpoints import build_captioner
from veilcap.models.settings import ModelSettings
from veilcap.training import loop
from veilcap.training.inputs import Images
from veilcap.training.objectives import Likelihood
from veilcap.training.settings import TrainingSettings

SAMPLES = 5  # for each photo


def fine_tuning(inputs: Inputs) -> Result:
    """One encoder pass for all of a photo's captions, against one for each caption."""
    settings = ModelSettings(trained="all", dropout=0.0)
    model = build_captioner(settings, inputs.model.vocabulary).train()
    examples = inputs.corpus.test[:4]
    objective = Likelihood(model, examples, TrainingSettings(smoothing=0.0))
    images = inputs.images(len(examples)).repeat(1, 2, 1, 1)  # a picture for each of two streams
    first_weights = next(model.encoder.parameters())

    def shared_pass() -> float:
        loss = objective(images, range(len(examples)), 0.0)[0]
        loss.backward()
        return loss.item()

    def pass_per_caption() -> float:
        return baselines.pass_per_caption(model, images, objective.captions)

    def with_gradient(work: Callable[[], float]) -> tuple[float, Tensor]:
        model.zero_grad()
        loss = work()
        return loss, first_weights.grad.clone()

    ours, baseline = in_turns(
        lambda: with_gradient(shared_pass), lambda: with_gradient(pass_per_caption), rounds=2
    )
    our_loss, our_gradient = ours.value
    plain_loss, plain_gradient = baseline.value
    gradient_error = float((our_gradient - plain_gradient).norm() / plain_gradient.norm())
    same = bool(np.isclose(our_loss, plain_loss, rtol=1e-4)) and gradient_error < 1e-2
    details = {"photos": len(examples), "captions_each": len(examples[0].captions)}
    return Result(ours.seconds, baseline.seconds, same, details)


def training_step(inputs: Inputs, photos: int = BATCH) -> Result:
    """One step on DRPE's two pictures, with the optimiser's part. The first losses must agree."""
    settings = ModelSettings(weights="original", trained="blocks-2-4", dropout=0.0)
    training = TrainingSettings(smoothing=0.0, cpu_bfloat16=True)
    model = build_captioner(settings, inputs.model.vocabulary).train()
    examples = inputs.corpus.test[:photos]
    numbers = range(len(examples))
    regions = corpus_regions(inputs.corpus, "faces")
    encrypted = Images(examples, regions, ["drpe"], settings.size, 0, model.device)
    images = next(encrypted.batches([numbers]))

    objective = Likelihood(model, examples, training)
    optimiser = loop._optimiser(model, training)
    plain_loop = baselines.TimmLoop(model)

    def our_step() -> float:
        with loop._autocast(model.device, training):
            loss = objective(images, numbers, 0.0)[0] / objective.size(numbers)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.item()

    def plain_step() -> float:
        return plain_loop.step(images, objective.captions)

    losses = [our_step(), plain_step()]
    ours, baseline = in_turns(our_step, plain_step, rounds=3)

    precision = "bfloat16" if loop.in_bfloat16(model.device, training) else "float32"
    tolerance = {"bfloat16": 1e-2, "float32": 1e-4}[precision]
    same = bool(np.isclose(*losses, rtol=tolerance))
    details = {"photos": len(examples), "precision": precision, "losses": losses}
    return Result(ours.seconds, baseline.seconds, same, details)


def reward(inputs: Inputs) -> Result:
    """A training batch. Each photo's samples are here its own captions and other photos'."""
    encode = inputs.model.vocabulary.encode
    references = [[encode(text) for text in example.captions] for example in inputs.corpus.train]

    rng = random.Random(0)
    photos = rng.choices(range(len(references)), k=BATCH)
    samples = []
    for photo in photos:
        captions = []
        for _ in range(SAMPLES):
            source = rng.choice([photo, *photos])
            captions.append(rng.choice(references[source]))
        samples.append(captions)

    fast = CiderReward(references)
    tokens = padded(samples).numpy()
    plain = baselines.CocoReward([_as_texts(captions) for captions in references])
    texts = [_as_texts(captions) for captions in samples]
    ours, baseline = in_turns(lambda: fast(photos, tokens), lambda: plain(photos, texts), rounds=30)

    same = np.allclose(ours.value.ravel(), baseline.value)
    return Result(ours.seconds, baseline.seconds, same, {"photos": BATCH, "samples_each": SAMPLES})


def _as_texts(captions: list[list[int]]) -> list[str]:
    """For pycocoevalcap, each token's number stands for its word."""
    return [" ".join(map(str, tokens)) for tokens in captions]
