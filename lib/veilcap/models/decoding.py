"""Beam search and sampling for any captioner, over a batch of photos at once."""

import torch
from torch import Tensor

from veilcap.data.vocabulary import END, PAD, START, UNKNOWN
from veilcap.models.captioner import Captioner, evaluating
from veilcap.support.errors import check_limits

NEVER_SAID = [PAD, START, UNKNOWN]


@torch.no_grad()
def beam_search(model: Captioner, memory: Tensor, beam: int = 3) -> Tensor:
    """Each photo's best caption (B, T). Beam 1 is greedy decoding.

    A beam that has ended keeps its score and competes for a place with the others. A photo is done when all its beams
    have ended, or as soon as the best one has and no other could still outrank it: a total can only fall. If no beam
    ends within `max_length`, the best unfinished one is returned.
    """
    check_limits(beam=beam)
    limit, penalty, device = model.settings.max_length, model.settings.length_penalty, memory.device
    best = torch.full((len(memory), limit), PAD, device=device)
    photos = torch.arange(len(memory), device=device)  # those still being decoded
    said = torch.full((len(memory), 1, 1), START, device=device)
    totals = torch.zeros(len(memory), 1, device=device)
    ended = torch.zeros_like(totals, dtype=torch.bool)
    cache, never = model.start(memory, 1), best.new_tensor(NEVER_SAID)
    for length in range(1, limit + 1):
        scores = model.step(said[..., -1].masked_fill(ended, END), cache)  # (photos, beams, V)
        scores.index_fill_(2, never, -torch.inf)
        scores[ended] = -torch.inf
        scores[..., PAD].masked_fill_(ended, 0)
        candidates = (totals[..., None] + scores).flatten(1)
        totals, picks = candidates.topk(min(beam, candidates.shape[1]))
        origins, tokens = picks // scores.shape[2], picks % scores.shape[2]
        said = torch.cat([said.take_along_dim(origins[..., None], 1), tokens[..., None]], 2)
        ended = (tokens == END) | (tokens == PAD) | totals.isinf()
        ranks = totals / (said[..., 1:] != PAD).sum(2).clamp(min=1) ** penalty
        hopes = torch.where(ended, ranks, torch.maximum(ranks, totals / limit**penalty))
        done = ended.all(1) | (ended[:, 0] & (ranks[:, 0] >= hopes.amax(1))) | (length == limit)
        if done.any():
            finished = ended & totals.isfinite()
            ranks = ranks.masked_fill(~finished & finished.any(1, keepdim=True), -torch.inf)
            # The photos that go on are written too, and overwritten later: a mask would make a GPU wait.
            best[photos, :length] = said.take_along_dim(ranks.argmax(1)[:, None, None], 1)[:, 0, 1:]
            if not len(going := (~done).nonzero()[:, 0]):
                break
            photos, said, totals, ended, origins = (
                tensor[going] for tensor in (photos, said, totals, ended, origins)
            )
            cache.keep(going)
        cache.follow(origins)
    return best[:, : int((best != PAD).sum(1).max())]


@torch.no_grad()
def sample(model: Captioner, memory: Tensor, count: int, temperature: float = 1.0) -> Tensor:
    """`count` captions for each photo, drawn word by word from the model's own distribution: (B, count, T)."""
    tokens = torch.full((len(memory), count), START, device=memory.device)
    said = torch.full((len(memory), count, model.settings.max_length), PAD, device=memory.device)
    photos, ended = (
        torch.arange(len(memory), device=memory.device),
        torch.zeros_like(tokens, dtype=torch.bool),
    )
    cache, never = model.start(memory, count), said.new_tensor(NEVER_SAID)
    for position in range(model.settings.max_length):
        tokens = draw(model.step(tokens, cache).index_fill_(2, never, -torch.inf) / temperature)
        said[photos, :, position] = tokens.masked_fill(ended, PAD)
        ended = ended | (tokens == END)
        if not len(going := (~ended.all(1)).nonzero()[:, 0]):
            break
        if len(going) < len(photos):
            photos, tokens, ended = photos[going], tokens[going], ended[going]
            cache.keep(going)
    return said[..., : position + 1]


def draw(scores: Tensor) -> Tensor:
    """One word from each distribution (..., V). It takes one random number each, where `multinomial` takes V."""
    sums = scores.softmax(-1).cumsum(-1)
    lots = (1 - torch.rand_like(sums[..., :1])) * sums[..., -1:]
    return torch.searchsorted(sums, lots)[..., 0].clamp(max=scores.shape[-1] - 1)


@torch.no_grad()
def describe(model: Captioner, inputs: Tensor, beam: int = 3) -> list[str]:
    """The captions of images or of ready features."""
    with evaluating(model):
        tokens = beam_search(model, model.encode(inputs.to(model.device)), beam)
    return [model.vocabulary.decode(caption) for caption in tokens.tolist()]
