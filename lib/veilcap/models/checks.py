"""Whether a captioner keeps the promises that beam search and the attacks rely on."""

from dataclasses import dataclass

import torch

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
    """Try a captioner, trained or not, on random images and captions.

    Stepping must give what `score` gives, also while beams trade places and photos leave, as they do in beam search.
    A `score` that looks at later words fails this too.
    """
    lots, device, size = torch.Generator().manual_seed(0), model.device, model.settings.size
    images = torch.rand(3, 3, size, size, generator=lots).to(device).requires_grad_()
    tokens = torch.randint(len(MARKS), len(model.vocabulary), (3, 2, 5), generator=lots).to(device)
    tokens[..., -1] = END
    with evaluating(model), torch.enable_grad():
        memory = model.encode(images)
        scores = model.score(memory, tokens)
        total = scores.gather(3, tokens[..., None]).sum()
        gradient = (
            torch.autograd.grad(total, images, allow_unused=True)[0]
            if total.requires_grad
            else None
        )
    reached = gradient is not None and bool(
        gradient.isfinite().all() and gradient.flatten(1).any(1).all()
    )
    normalised = bool(scores.logsumexp(-1).abs().max() < TOLERANCE)

    agrees = True
    with evaluating(model), torch.no_grad():
        cache, given = model.start(memory, 2), torch.full_like(tokens[..., 0], START)
        for position in range(tokens.shape[2]):
            agrees &= torch.allclose(
                model.step(given, cache), scores[:, :, position], atol=TOLERANCE
            )
            cache.follow(torch.tensor([[1, 0]] * len(tokens), device=device))
            tokens, scores = tokens.flip(1), scores.flip(1)
            if position == 1:
                cache.keep(torch.tensor([1, 2], device=device))
                tokens, scores = tokens[1:], scores[1:]
            given = tokens[..., position]
    return Check(reached, agrees, normalised)
