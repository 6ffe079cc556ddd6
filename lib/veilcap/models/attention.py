"""Multi-head attention (paper 1, Eq. 2 and 3), positions, and the object relation transformer's geometry."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def sinusoids(values: Tensor, width: int, longest: float = 10_000.0) -> Tensor:
    """Each value as `width` sines and cosines, of wavelengths from 2π to 2π · longest."""
    half = (width + 1) // 2
    angles = values[..., None] * torch.exp(
        -math.log(longest) * torch.arange(half, device=values.device) / half
    )
    return torch.cat([angles.sin(), angles.cos()], -1)[..., :width]


def by_head(pairs: Tensor, heads: int) -> Tensor:
    """Keys and values (B, S, 2A) as (B, 2, heads, S, A / heads), which `Attention` takes too."""
    return pairs.unflatten(-1, (2, heads, -1)).permute(0, 2, 3, 1, 4)


class Attention(nn.Module):
    """The heads have a width of their own, since paper 1's 300 does not divide by its 8 heads."""

    def __init__(self, width: int, source_width: int, attention_width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, attention_width)
        self.key_value = nn.Linear(source_width, 2 * attention_width)
        self.output = nn.Linear(attention_width, width)

    def split(self, tensor: Tensor) -> Tensor:
        """(B, L, A) to (B, heads, L, A / heads)."""
        return tensor.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def forward(
        self, queries: Tensor, pairs: Tensor, bias: Tensor | None = None, causal: bool = False
    ) -> Tensor:
        """Projected queries (B, L, A) over projected keys and values (B, S, 2A), before the output layer."""
        keys, values = (pairs if pairs.ndim == 5 else by_head(pairs, self.heads)).unbind(1)
        mixed = F.scaled_dot_product_attention(
            self.split(queries), keys, values, attn_mask=bias, is_causal=causal
        )
        return mixed.transpose(1, 2).flatten(2)

    def weights(self, queries: Tensor, pairs: Tensor) -> Tensor:
        """softmax(QKᵀ / √d), averaged over the heads: (B, L, S)."""
        queries, keys = self.split(queries), by_head(pairs, self.heads)[:, 0]
        return (queries @ keys.mT / math.sqrt(keys.shape[-1])).softmax(-1).mean(1)


class Geometry(nn.Module):
    """Herdade et al. 2019: each head weighs two boxes, here grid cells, by their relative place and size."""

    relations: Tensor

    def __init__(self, grid: int, heads: int) -> None:
        super().__init__()
        centres = torch.cartesian_prod(
            torch.arange(grid), torch.arange(grid)
        ).float()  # in cells, each 1 × 1
        offsets = (centres[:, None] - centres[None]).abs().clamp(min=1e-3).log()
        sizes = torch.zeros_like(offsets)  # the logarithm of a ratio of equal sides
        relations = sinusoids(100 * torch.cat([offsets, sizes], -1), 16, longest=1000).flatten(2)
        self.register_buffer("relations", relations, persistent=False)  # (N, N, 64)
        self.weigh = nn.Linear(64, heads)
        nn.init.ones_(
            self.weigh.bias
        )  # a weight that starts below zero gets no gradient through the ReLU

    def forward(self, kept: Tensor | None = None) -> Tensor:
        """What to add to the attention logits: (1, heads, N, N), or (B, heads, n, n) among the cells `kept` (B, n)."""
        bias = self.weigh(self.relations).clamp(min=1e-6).log()
        return (bias[None] if kept is None else bias[kept[:, :, None], kept[:, None]]).permute(
            0, 3, 1, 2
        )
