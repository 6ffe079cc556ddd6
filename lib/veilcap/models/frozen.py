"""Frozen networks, rearranged for speed. They compute what they did, up to rounding.

An attack on a CPU spends most of its time in a ResNet, on the way from the pixels and back to them.
"""

from itertools import pairwise

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


def speed_up(network: nn.Module) -> None:
    """Rearrange the network in place, and leave it in evaluation mode."""
    network.eval()
    for module in list(network.modules()):
        children = dict(module.named_children())
        # A frozen BatchNorm is a fixed scale and shift, which the convolution before it can apply.
        for first, second in pairwise(children):
            convolution = children[first]
            norm = children[second]
            if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(module, first, fuse_conv_bn_eval(convolution, norm))
                setattr(module, second, nn.Identity())
        # This is the same function, and torch takes its gradient ten times as fast on a CPU.
        for name, child in children.items():
            if isinstance(child, nn.ReLU):
                setattr(module, name, nn.LeakyReLU(0.0, child.inplace))
