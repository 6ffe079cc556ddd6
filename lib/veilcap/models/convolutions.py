"""A ResNet's 1 × 1 convolutions, steered around a slow kernel of torch's.

On one thread and a small batch, torch leaves a 1 × 1 convolution to a kernel of its own, and takes
the faster oneDNN only if the convolution is dilated. The attacks on the large victims run in just
that way, through a ResNet-50, most of whose convolutions are 1 × 1. With torch's own choice, a pass
forward and back takes up to half as long again. Only the rounding differs.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class PointwiseConvolution(nn.Conv2d):
    """A 1 × 1 convolution. It has a single tap, so dilating it changes nothing."""

    def forward(self, inputs: Tensor) -> Tensor:
        if _would_be_slow(inputs):
            return F.conv2d(inputs, self.weight, self.bias, self.stride, self.padding, dilation=2)
        return super().forward(inputs)


def _would_be_slow(inputs: Tensor) -> bool:
    if not inputs.is_cpu or torch.is_autocast_enabled("cpu"):
        return False
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return is_x86 and torch.get_num_threads() == 1
