"""Whether a captioner keeps the promises that beam search and the attacks rely on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from veilcap.data.vocabulary import END, MARKS, START
from veilcap.models.captioner import Captioner, evaluating

TOLERANCE = 1e-3  # in log-probability


@dataclass(frozen=True)
class Check:
    """It is true if all of its fields are."""

    gradients_reach_pixels: bool
    cached_decoding_is_right: bool
    scores_are_log_probabilities: bool

    def __bool__(self) -> bool:
        return all(vars(self).values())


def check_captioner(model: Captioner) -> Check:
    """Try a captioner, trained or not, on three random images with two random captions each."""
    rng = torch.Generator().manual_seed(0)
    size = model.settings.size
    images = torch.rand(3, 3, size, size, generator=rng)
    images = images.to(model.device).requires_grad_()
    tokens = torch.randint(len(MARKS), len(model.vocabulary), (3, 2, 5), generator=rng)
    tokens = tokens.to(model.device)
    tokens[..., -1] = END

    with evaluating(model), torch.enable_grad():
        memory = model.encode(images)
        scores = model.score(memory, tokens)  # (B, K, T, V)
        total = scores.gather(3, tokens[..., None]).sum()
        log_sums = scores.logsumexp(-1)  # 0 where the probabilities add up to 1
        return Check(
            gradients_reach_pixels=_depends_on_each_image(total, images),
            cached_decoding_is_right=_steps_give_scores(model, memory, tokens, scores),
            scores_are_log_probabilities=bool(log_sums.abs().max() < TOLERANCE),
        )


def _depends_on_each_image(total: Tensor, images: Tensor) -> bool:
    """Whether every image gets a finite gradient that is not zero."""
    if not total.requires_grad:
        return False
    (gradient,) = torch.autograd.grad(total, images, allow_unused=True)
    if gradient is None or not gradient.isfinite().all():
        return False
    return bool(gradient.flatten(1).any(1).all())


@torch.no_grad()
def _steps_give_scores(model: Captioner, memory: Tensor, tokens: Tensor, scores: Tensor) -> bool:
    """Whether `step` gives what `score` gave, while beams trade places and photos leave.

    Both happen in beam search. A `score` that looks at later words fails this too.
    """
    cache = model.start(memory, 2)
    latest = torch.full_like(tokens[..., 0], START)
    for position in range(tokens.shape[2]):
        stepped = model.step(latest, cache)
        if not torch.allclose(stepped, scores[:, :, position], atol=TOLERANCE):
            return False

        # Each photo's two beams trade places.
        cache.follow(tokens.new_tensor([[1, 0]] * len(tokens)))
        tokens = tokens.flip(1)
        scores = scores.flip(1)
        if position == 1:  # the first photo leaves
            cache.keep(tokens.new_tensor([1, 2]))
            tokens = tokens[1:]
            scores = scores[1:]
        latest = tokens[..., position]
    return True
