"""A ResNet's convolutions, steered around two of torch's slow kernels for a CPU. Only the rounding changes.

On one thread, torch does not use oneDNN for a 1 × 1 convolution on a small batch, unless it is dilated. With AVX-512,
its own kernel makes a ResNet-50's pass, forward and back, half as long again. With only AVX2, its kernel for the
weights' gradient is as far behind the one matrix product that it amounts to.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Convolution(nn.Conv2d):
    """Square, in one group, and without dilation."""

    def forward(self, inputs: Tensor) -> Tensor:
        plain = inputs.is_cpu and not torch.is_autocast_enabled("cpu")
        capability = torch.backends.cpu.get_cpu_capability() if plain else ""
        if self.weight.requires_grad and capability == "AVX2":
            outputs = self._conv_forward(inputs, self.weight.detach(), self.bias)
            return _ToWeight.apply(outputs, inputs, self.weight, self)
        if (
            self.kernel_size == (1, 1)
            and capability.startswith("AVX")
            and torch.get_num_threads() == 1
        ):
            return F.conv2d(
                inputs, self.weight, self.bias, self.stride, self.padding, dilation=2
            )  # of a single tap
        return super().forward(inputs)


class _ToWeight(torch.autograd.Function):
    """Hands the outputs on as they are. Torch still finds the gradient of the inputs, and this finds the weight's."""

    @staticmethod
    def forward(
        context: Any, outputs: Tensor, inputs: Tensor, weight: Tensor, layer: nn.Conv2d
    ) -> Tensor:
        context.save_for_backward(inputs)
        context.shape = layer.kernel_size[0], layer.stride[0], layer.padding[0]
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor, None]:
        (inputs,), (side, stride, margin) = context.saved_tensors, context.shape
        pixels = (F.pad(inputs, (margin,) * 4) if margin else inputs).permute(0, 2, 3, 1)
        patches = (
            pixels.unfold(1, side, stride).unfold(2, side, stride).movedim(3, -1)
        )  # (B, H, W, side, side, C)
        to_weight = torch.tensordot(gradient.permute(0, 2, 3, 1), patches, ([0, 1, 2], [0, 1, 2]))
        return gradient, None, to_weight.permute(0, 3, 1, 2), None
