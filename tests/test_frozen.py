import copy

import pytest
import torch
from torch import nn

from veilcap.models.frozen import SMALLEST_BATCH, speed_up


@pytest.mark.parametrize("count", [1, SMALLEST_BATCH, 23])
@pytest.mark.parametrize(
    ("channels", "size", "stride", "height", "width"),
    [(3, 7, 2, 32, 33), (8, 3, 1, 8, 12), (64, 3, 1, 7, 5), (16, 3, 1, 1, 1), (8, 3, 2, 9, 8), (8, 1, 1, 4, 4)],
)
def test_a_sped_up_network_gives_the_same_values_and_gradients(count, channels, size, stride, height, width):
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Conv2d(channels, channels, size, stride, size // 2), nn.BatchNorm2d(channels))
    plain(torch.randn(4, channels, 8, 8) * 3 + 1)  # so that the BatchNorm has statistics to fold
    plain.eval().requires_grad_(False)
    fast = copy.deepcopy(plain)
    speed_up(fast)
    maps = torch.randn(count, channels, height, width, requires_grad=True)
    expected, got = plain(maps), fast(maps).add_(0)  # a ResNet works on it in place
    weights = torch.randn_like(expected)

    assert not any(isinstance(part, nn.BatchNorm2d) for part in fast)
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad(result, maps, weights)[0] for result in (got, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)
