"""Multi-head attention, positions, and the geometry of the object relation transformer.

Shapes: B photos, L queries, S keys, N cells of the grid. A is the width of all heads together.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def sinusoids(values: Tensor, width: int, longest: float = 10_000.0) -> Tensor:
    """Each value as `width` sines and cosines, of wavelengths from 2π to 2π · longest."""
    half = (width + 1) // 2
    steps = torch.arange(half, device=values.device)
    frequencies = torch.exp(-math.log(longest) * steps / half)
    angles = values[..., None] * frequencies  # (..., half)
    waves = torch.cat([angles.sin(), angles.cos()], -1)
    return waves[..., :width]  # an odd width has one cosine too many


def by_head(keys_values: Tensor, heads: int) -> Tensor:
    """Keys and values (B, S, 2A) as (B, 2, heads, S, A / heads), which `Attention` takes too."""
    return keys_values.unflatten(-1, (2, heads, -1)).permute(0, 2, 3, 1, 4)


class Attention(nn.Module):
    """Multi-head attention (paper 1, Eq. 2 and 3).

    The caller applies the layers `query`, `key_value` and `output`, so that it can keep keys and
    values from one word to the next, and need not project padding. The heads have a width of their
    own, since paper 1's width of 300 does not divide by its 8 heads.
    """

    def __init__(self, width: int, source_width: int, attention_width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, attention_width)  # W^Q of every head
        self.key_value = nn.Linear(source_width, 2 * attention_width)  # W^K and W^V
        self.output = nn.Linear(attention_width, width)  # W^O

    def split(self, tensor: Tensor) -> Tensor:
        """(B, L, A) to (B, heads, L, A / heads)."""
        return tensor.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def forward(
        self, queries: Tensor, keys_values: Tensor, bias: Tensor | None = None, causal: bool = False
    ) -> Tensor:
        """Let projected queries (B, L, A) attend to projected keys and values (B, S, 2A).

        The result (B, L, A) has the heads side by side. `bias` is added to the logits.
        """
        if keys_values.ndim == 3:
            keys_values = by_head(keys_values, self.heads)
        keys, values = keys_values.unbind(1)  # each (B, heads, S, A / heads)
        queries = self.split(queries)  # (B, heads, L, A / heads)
        # Eq. 2, in each head: softmax(QKᵀ / √d) V.
        heads = F.scaled_dot_product_attention(queries, keys, values, bias, is_causal=causal)
        return heads.transpose(1, 2).flatten(2)  # Eq. 3's concatenation

    def weights(self, queries: Tensor, keys_values: Tensor) -> Tensor:
        """Eq. 2's softmax(QKᵀ / √d), averaged over the heads: (B, L, S)."""
        queries = self.split(queries)
        keys = by_head(keys_values, self.heads)[:, 0]
        logits = queries @ keys.mT / math.sqrt(keys.shape[-1])  # (B, heads, L, S)
        return logits.softmax(-1).mean(1)


class Geometry(nn.Module):
    """Each head weighs two boxes by their relative place and size (Herdade et al. 2019).

    Here the boxes are the cells of the grid, each 1 × 1.
    """

    relations: Tensor

    def __init__(self, grid: int, heads: int) -> None:
        super().__init__()
        side = torch.arange(grid)
        centres = torch.cartesian_prod(side, side).float()  # (N, 2)
        distances = (centres[:, None] - centres[None]).abs()  # (N, N, 2)
        log_distances = distances.clamp(min=1e-3).log()
        log_size_ratios = torch.zeros_like(log_distances)  # all cells have the same size
        geometry = torch.cat([log_distances, log_size_ratios], -1)  # (N, N, 4)
        relations = sinusoids(100 * geometry, 16, longest=1000).flatten(2)  # (N, N, 64)
        self.register_buffer("relations", relations, persistent=False)

        self.weigh = nn.Linear(64, heads)
        # A weight that starts below zero would get no gradient through the clamp in `forward`.
        nn.init.ones_(self.weigh.bias)

    def forward(self, kept: Tensor | None = None) -> Tensor:
        """What to add to the attention logits.

        That is (1, heads, N, N), or (B, heads, n, n) if only the cells `kept` (B, n) take part.
        """
        bias = self.weigh(self.relations).clamp(min=1e-6).log()  # (N, N, heads)
        if kept is None:
            return bias[None].permute(0, 3, 1, 2)
        among_kept = bias[kept[:, :, None], kept[:, None]]  # (B, n, n, heads)
        return among_kept.permute(0, 3, 1, 2)
