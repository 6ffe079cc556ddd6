"""The picture half of a frozen SigLIP, made fast. `transformers` has the same network, and takes seconds to import.

On a processor with bfloat16 instructions the products are taken in bfloat16, and the sums between them in float32.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor, nn

from veilcap.devices import has_bfloat16

LAYERS, HEADS, WIDTH, PATCH, SIZE = 12, 12, 768, 16, 224
_EXACT = ContextVar("exact", default=False)


@contextmanager
def exactly() -> Iterator[None]:
    """Float32 throughout, as on a processor without bfloat16."""
    token = _EXACT.set(True)
    try:
        yield
    finally:
        _EXACT.reset(token)


class Siglip(nn.Module):
    """Normalised pictures (B, 3, 224, 224) to (B, 1 + 196, 768): the pooled vector, then the cells."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        with safe_open(path, "pt") as file:
            names = [name for name in file.keys() if name.startswith("vision_model.")]  # noqa: SIM118 (not a dict)
            self.weights = nn.ParameterDict(
                {name.removeprefix("vision_model.").replace(".", "/"): file.get_tensor(name) for name in names}
            )
        self._packed: dict[str, _Packed] = {}

    def rounds(self) -> bool:
        """Whether it works in bfloat16, here and now."""
        return self.weights["head/probe"].is_cpu and has_bfloat16() and not _EXACT.get()

    def forward(self, pictures: Tensor) -> Tensor:
        # One at a time, so that a photo's rounding, and with it the caption, never depends on the rest of its batch.
        return torch.cat([self._read(part) for part in pictures.split(1 if self.rounds() else len(pictures))])

    def _read(self, pictures: Tensor) -> Tensor:
        weight, bias = self._pair("embeddings/patch_embedding")
        patches = F.pixel_unshuffle(pictures, PATCH).flatten(2).mT  # a convolution's gradient is far slower
        x = (
            F.linear(patches.contiguous(), weight.flatten(1), bias)
            + self.weights["embeddings/position_embedding/weight"]
        )
        for layer in (f"encoder/layers/{number}" for number in range(LAYERS)):
            entered = self._norm(x, f"{layer}/layer_norm1")
            mixed = _attend(*(self._linear(entered, f"{layer}/self_attn/{part}_proj") for part in "qkv"))
            x = x + self._linear(mixed, f"{layer}/self_attn/out_proj")
            x = x + self._feedforward(self._norm(x, f"{layer}/layer_norm2"), f"{layer}/mlp")
        cells = F.layer_norm(x, (WIDTH,), *self._pair("post_layernorm"), 1e-6)
        return torch.cat([self._pool(cells), cells], 1)

    def _pool(self, cells: Tensor) -> Tensor:
        """One learned query attends to the cells."""
        weights, biases = (self.weights[f"head/attention/in_proj_{part}"].chunk(3) for part in ("weight", "bias"))
        probe = self.weights["head/probe"].expand(len(cells), -1, -1)
        x = self._linear(_attend(*map(F.linear, (probe, cells, cells), weights, biases)), "head/attention/out_proj")
        return x.float() + self._feedforward(self._norm(x.float(), "head/layernorm"), "head/mlp")

    def _feedforward(self, x: Tensor, name: str) -> Tensor:
        # SigLIP's GELU is tanh's approximation, which torch is slow at. The true one is nearer to it than bfloat16 is.
        hidden = F.gelu(self._linear(x, f"{name}/fc1"), approximate="none" if self.rounds() else "tanh")
        return self._linear(hidden, f"{name}/fc2")

    def _norm(self, x: Tensor, name: str) -> Tensor:
        x = F.layer_norm(x, (WIDTH,), *self._pair(name), 1e-6)
        return x.bfloat16() if self.rounds() else x

    def _linear(self, x: Tensor, name: str) -> Tensor:
        if not self.rounds():
            return F.linear(x, *self._pair(name))
        if name not in self._packed:
            self._packed[name] = _Packed(*self._pair(name))
        return _Product.apply(x.bfloat16(), self._packed[name])

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}/weight"], self.weights[f"{name}/bias"]


def _attend(*queries_keys_values: Tensor) -> Tensor:
    """In float32, whose gradient torch takes twice as fast."""
    by_head = (part.float().unflatten(2, (HEADS, -1)).transpose(1, 2) for part in queries_keys_values)
    return F.scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2)


class _Packed:
    """A linear layer in bfloat16, laid out once as oneDNN reads it. `F.linear` would do that at every call."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.weight, self.bias, self.forward = weight, bias.bfloat16(), _pack(weight)

    @cached_property
    def backward(self) -> Tensor:
        return _pack(self.weight.T)


def _pack(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.bfloat16().contiguous(), (SIZE // PATCH) ** 2)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: _Packed) -> Tensor:
        context.layer = layer
        return torch.ops.mkldnn._linear_pointwise(x, layer.forward, layer.bias, "none", [], "")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return torch.ops.mkldnn._linear_pointwise(gradients[0], context.layer.backward, None, "none", [], ""), None
