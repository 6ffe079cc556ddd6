"""A frozen SigLIP, made fast. `transformers` has the same network, and takes seconds to import.

On a processor with bfloat16 instructions the products are taken in bfloat16, and the sums between them in float32.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from veilcap.support.devices import has_bfloat16
from veilcap.support.hub import hub_folder
from veilcap.support.progress import track

LAYERS, HEADS, WIDTH, PATCH, CELLS, TOKENS = 12, 12, 768, 16, 196, 64
REPOSITORIES = {
    "siglip-base": "google/siglip-base-patch16-224",
    "siglip2-base": "google/siglip2-base-patch16-224",
}
_EXACT = ContextVar("exact", default=False)


@contextmanager
def exactly() -> Iterator[None]:
    """Float32 throughout, as on a processor without bfloat16."""
    token = _EXACT.set(True)
    try:
        yield
    finally:
        _EXACT.reset(token)


class _Half(nn.Module):
    """The layers that both halves are made of."""

    blunt = (
        False  # its gradient leaves out where attention goes, which is faster and transfers as well
    )

    def __init__(self, backbone: str, half: str) -> None:
        super().__init__()
        path = hub_folder(REPOSITORIES[backbone], ["model.safetensors"]) / "model.safetensors"
        tensors = load_file(path)  # mapped from the disk, so the other half is never read
        names = {
            name.partition(".")[2].replace(".", "/"): name
            for name in tensors
            if name.startswith(half)
        }
        self.weights = nn.ParameterDict(
            {short: tensors[name] for short, name in names.items()}
        ).requires_grad_(False)
        self._packed: dict[tuple[str, ...], _Packed] = {}

    def rounds(self) -> bool:
        """Whether it works in bfloat16, here and now."""
        return next(self.parameters()).is_cpu and has_bfloat16() and not _EXACT.get()

    def _layers(self, x: Tensor) -> Tensor:
        for at in (f"encoder/layers/{number}/" for number in range(LAYERS)):
            projected = self._linear(
                self._norm(x, at + "layer_norm1/"), *(f"{at}self_attn/{p}_proj/" for p in "qkv")
            )
            x = x + self._linear(
                _attend(*projected.chunk(3, 2), blunt=self.blunt), at + "self_attn/out_proj/"
            )
            x = x + self._feedforward(self._norm(x, at + "layer_norm2/"), at + "mlp/")
        return x

    def _feedforward(self, x: Tensor, name: str) -> Tensor:
        # SigLIP's GELU is tanh's approximation, which torch is slow at. The true one is nearer to it than bfloat16 is.
        hidden = F.gelu(
            self._linear(x, name + "fc1/"), approximate="none" if self.rounds() else "tanh"
        )
        return self._linear(hidden, name + "fc2/")

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return F.layer_norm(x, (WIDTH,), *self._pair(name), 1e-6)

    def _linear(self, x: Tensor, *names: str) -> Tensor:
        """These layers' outputs, side by side."""
        if not self.rounds():
            return torch.cat([F.linear(x, *self._pair(name)) for name in names], 2)
        if names not in self._packed:
            self._packed[names] = _Packed(*zip(*map(self._pair, names), strict=True))
        return _Product.apply(x.bfloat16(), self._packed[names])

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[name + "weight"], self.weights[name + "bias"]


class Siglip(_Half):
    """Normalised pictures (B, 3, 224, 224) to (B, 1 + 196, 768): the pooled vector, then the cells."""

    def __init__(self, backbone: str) -> None:
        super().__init__(backbone, "vision_model")

    def forward(self, pictures: Tensor) -> Tensor:
        # One at a time, so that a photo's rounding, and with it the caption, never depends on the rest of its batch.
        return torch.cat(
            [self._read(part) for part in pictures.split(1 if self.rounds() else len(pictures))]
        )

    def _read(self, pictures: Tensor) -> Tensor:
        weight, bias = self._pair("embeddings/patch_embedding/")
        patches = (
            F.pixel_unshuffle(pictures, PATCH).flatten(2).mT.contiguous()
        )  # a convolution's gradient is slower
        x = (
            F.linear(patches, weight.flatten(1), bias)
            + self.weights["embeddings/position_embedding/weight"]
        )
        cells = self._norm(self._layers(x), "post_layernorm/")
        # The pooled vector: one learned query attends to the cells.
        query = self._linear(self.weights["head/probe"], "head/attention/in_proj_")[
            ..., :WIDTH
        ].expand(len(x), -1, -1)
        _, keys, values = self._linear(cells, "head/attention/in_proj_").chunk(3, 2)
        x = self._linear(_attend(query, keys, values), "head/attention/out_proj/").float()
        return torch.cat(
            [x + self._feedforward(self._norm(x, "head/layernorm/"), "head/mlp/"), cells], 1
        )


class SiglipText(_Half):
    """The other half, which puts a text near the pooled vectors of the pictures that it describes."""

    def __init__(self, backbone: str) -> None:
        from tokenizers import Tokenizer

        super().__init__(backbone, "text_model")
        self.tokeniser = Tokenizer.from_file(
            str(hub_folder(REPOSITORIES[backbone], ["tokenizer.json"]) / "tokenizer.json")
        )
        self.tokeniser.enable_padding(length=TOKENS, pad_id=int(backbone == "siglip-base"))
        self.tokeniser.enable_truncation(TOKENS)

    @torch.no_grad()
    def vectors(self, texts: Sequence[str]) -> Tensor:
        """(len(texts), 768), each of length 1."""
        tokens = torch.tensor(
            [each.ids for each in self.tokeniser.encode_batch([text.lower() for text in texts])]
        )
        parts = tokens.split(8)
        return F.normalize(
            torch.cat(
                [self._read(part) for part in track(parts, "reading texts", len(parts))]
            ).float()
        )

    def _read(self, tokens: Tensor) -> Tensor:
        x = self.weights["embeddings/token_embedding/weight"][tokens]
        x = self._layers(x + self.weights["embeddings/position_embedding/weight"])
        return self._linear(self._norm(x[:, -1:], "final_layer_norm/"), "head/")[:, 0]


def _attend(*queries_keys_values: Tensor, blunt: bool = False) -> Tensor:
    q, k, v = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in queries_keys_values)
    if blunt:
        return ((q / q.shape[3] ** 0.5 @ k.mT).detach().softmax(3) @ v).transpose(1, 2).flatten(2)
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


class _Packed:
    """A linear layer in bfloat16, laid out once as oneDNN reads it. `F.linear` would do that at every call."""

    def __init__(self, weights: tuple[Tensor, ...], biases: tuple[Tensor, ...]) -> None:
        self.weights, self.bias = weights, torch.cat(biases).bfloat16()

    @cached_property
    def forward(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(
            torch.cat([each.bfloat16() for each in self.weights]), CELLS
        )

    @cached_property
    def backward(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(
            torch.cat(self.weights).bfloat16().T.contiguous(), CELLS
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _Packed, (self.weights, (self.bias,))  # what oneDNN has laid out cannot be copied


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: _Packed) -> Tensor:
        context.layer = layer
        return torch.ops.mkldnn._linear_pointwise(x, layer.forward, layer.bias, "none", [], "")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return torch.ops.mkldnn._linear_pointwise(
            gradients[0], context.layer.backward, None, "none", [], ""
        ), None
