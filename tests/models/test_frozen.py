import copy

import pytest
import torch
from torch import nn

from veilcap.models.frozen import speed_up


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"kernel_size": 1, "padding": 0},
        {"kernel_size": 7, "stride": 2, "padding": 3},
        {"dilation": 2},
        {"groups": 2},
        {"out_channels": 16},
    ],
)
def test_a_sped_up_network_has_other_layers_and_the_same_values_and_gradients(changes):
    torch.manual_seed(0)
    shape = {"out_channels": 8, "kernel_size": 3, "padding": 1} | changes
    convolution = nn.Conv2d(8, **shape)
    plain = nn.Sequential(convolution, nn.BatchNorm2d(shape["out_channels"]), nn.ReLU(inplace=True))
    plain(torch.randn(4, 8, 8, 8) * 3 + 1)  # so that the BatchNorm has statistics to fold
    plain.eval().requires_grad_(False)
    fast = copy.deepcopy(plain)
    speed_up(fast)
    assert [type(layer) for layer in fast] == [nn.Conv2d, nn.Identity, nn.LeakyReLU]

    maps = torch.randn(3, 8, 9, 12, requires_grad=True)
    expected = plain(maps)
    got = fast(maps)
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=0)

    weights = torch.randn_like(expected)
    (expected_gradient,) = torch.autograd.grad(expected, maps, weights)
    (gradient,) = torch.autograd.grad(got, maps, weights)
    torch.testing.assert_close(gradient, expected_gradient, atol=1e-4, rtol=0)
