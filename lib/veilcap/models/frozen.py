"""Frozen networks, rearranged for speed. They compute what they did, up to rounding.

An attack on a CPU spends most of its time in a ResNet's convolutions, on the way from the pixels and back to them.
"""

import itertools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

SMALLEST_BATCH = 10  # for Winograd's filters, which are four times as large, to be worth reading from memory
# Winograd's F(4, 3), at the points 0, ±1, ±2 and ∞: what is done to six inputs, three weights and six products.
_INPUTS = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_WEIGHTS = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_PRODUCTS = torch.tensor([[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


def speed_up(network: nn.Module) -> None:
    """In place. A frozen BatchNorm is a fixed scale and shift, which the convolution before it can apply for free."""
    for module in list(network.eval().modules()):
        for (first, convolution), (second, norm) in itertools.pairwise(list(module.named_children())):
            if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(module, first, _fastest(fuse_conv_bn_eval(convolution, norm)))
                setattr(module, second, nn.Identity())
        for name, part in list(module.named_children()):
            if isinstance(part, nn.ReLU):  # the same function, whose gradient torch takes ten times as fast on a CPU
                setattr(module, name, nn.LeakyReLU(0.0, part.inplace))


def _fastest(layer: nn.Conv2d) -> nn.Module:
    if layer.dilation == (1, 1) and layer.groups == 1 and layer.padding_mode == "zeros":
        shape = layer.kernel_size, layer.stride, layer.padding
        if shape == ((7, 7), (2, 2), (3, 3)):
            return _Stem(layer)
        if shape == ((3, 3), (1, 1), (1, 1)) and layer.in_channels == layer.out_channels:
            return _Winograd(layer)
    return layer


class _Stem(nn.Module):
    """A ResNet's first convolution: 7×7, stride 2.

    Its gradient has three channels, too few to fill a CPU's vectors. With each 2×2 block of pixels taken as twelve
    channels, the same sums are a 4×4 convolution of stride 1.
    """

    def __init__(self, convolution: Any) -> None:
        super().__init__()
        self.weight, self.bias = convolution.weight, convolution.bias

    def forward(self, pictures: Tensor) -> Tensor:
        if not (pictures.requires_grad and pictures.is_cpu):
            return F.conv2d(pictures, self.weight, self.bias, stride=2, padding=3)
        height, width = pictures.shape[2:]
        blocks = F.pixel_unshuffle(F.pad(pictures, (4, 2 + width % 2, 4, 2 + height % 2)), 2)
        return F.conv2d(blocks, F.pixel_unshuffle(F.pad(self.weight, (1, 0, 1, 0)), 2), self.bias)


class _Winograd(nn.Module):
    """A 3×3 convolution of stride 1, in a quarter of the multiplications (Lavin and Gray, 2016)."""

    def __init__(self, convolution: Any) -> None:
        super().__init__()
        self.weight, self.bias = convolution.weight, convolution.bias
        self._filters: list[Tensor] = []
        self.register_load_state_dict_post_hook(_forget_filters)

    def filters(self) -> list[Tensor]:
        """Forward, and backward: the gradient is a convolution too, with the filters turned around."""
        if not self._filters:
            for one in self.weight.permute(2, 3, 1, 0), self.weight.flip(2, 3).permute(2, 3, 0, 1):
                self._filters.append((torch.kron(_WEIGHTS, _WEIGHTS) @ one.reshape(9, -1)).view(36, *one.shape[2:]))
        return self._filters

    def forward(self, maps: Tensor) -> Tensor:
        plain = maps.is_cpu and maps.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        attacked = torch.is_grad_enabled() and maps.requires_grad and not self.weight.requires_grad
        if not (attacked and plain and len(maps) >= SMALLEST_BATCH):
            return F.conv2d(maps, self.weight, self.bias, padding=1)
        return _Tiled.apply(maps, *self.filters(), self.bias)


def _forget_filters(layer: _Winograd, _: object) -> None:
    layer._filters = []


class _Tiled(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, filters: Tensor, turned: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(turned)
        return _by_tiles(maps, filters, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return _by_tiles(gradients[0], context.saved_tensors[0], 0), None, None, None


def _by_tiles(maps: Tensor, filters: Tensor, bias: Tensor | float) -> Tensor:
    """Each 4×4 tile of the output from a 6×6 tile of the input, a few maps at a time so that they stay in the cache."""
    count, channels, height, width = maps.shape
    rows, columns = math.ceil(height / 4), math.ceil(width / 4)
    together = math.ceil(count / math.ceil(count / max(1, channels // (3 * rows * columns))))
    result = torch.empty(count, channels, 4 * rows, 4 * columns, memory_format=torch.channels_last)
    padded = torch.zeros(together, 4 * rows + 2, 4 * columns + 2, channels)
    tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)
    here, there = torch.empty(2, 36, together * rows * columns, channels)  # each step writes from one to the other
    products = torch.kron(_PRODUCTS, _PRODUCTS)
    for source, target in zip(*(part.permute(0, 2, 3, 1).split(together) for part in (maps, result)), strict=True):
        padded[: len(source), 1 : height + 1, 1 : width + 1] = source
        here.view(tiles.shape).copy_(tiles)
        torch.mm(_INPUTS, here.view(6, -1), out=there.view(6, -1))
        torch.bmm(_INPUTS.expand(6, 6, 6), there.view(6, 6, -1), out=here.view(6, 6, -1))
        torch.bmm(here, filters, out=there)
        there[7] += bias  # the one product that counts once in every output
        torch.mm(products, there.view(36, -1), out=here[:16].view(16, -1))
        done = here[:16].view(4, 4, together, rows, columns, channels).permute(2, 3, 0, 4, 1, 5)
        target.view(-1, rows, 4, columns, 4, channels).copy_(done[: len(target)])
    if result.shape == maps.shape:
        return result
    return result[..., :height, :width].clone(memory_format=torch.channels_last)
