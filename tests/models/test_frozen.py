import copy

import pytest
import torch
from torch import nn

from veilcap.models.frozen import speed_up


@pytest.mark.parametrize("count", [1, 10, 23])
@pytest.mark.parametrize(
    ("channels", "size", "stride", "height", "width"),
    [
        (3, 7, 2, 32, 33),
        (8, 3, 1, 8, 12),
        (64, 3, 1, 7, 5),
        (16, 3, 1, 1, 1),
        (8, 3, 2, 9, 8),
        (8, 1, 1, 4, 4),
    ],
)
def test_a_sped_up_network_gives_the_same_values_and_gradients(
    count, channels, size, stride, height, width
):
    torch.manual_seed(0)
    plain = nn.Sequential(
        nn.Conv2d(channels, channels, size, stride, size // 2), nn.BatchNorm2d(channels)
    )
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


def both(convolution):
    plain = nn.Sequential(
        convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU(inplace=True)
    )
    speed_up(fast := copy.deepcopy(plain.eval().requires_grad_(False)))
    return plain, fast, torch.randn(10, 8, 9, 9, requires_grad=True)


@pytest.mark.parametrize(
    "changes", [{}, {"padding": 0}, {"dilation": 2}, {"groups": 2}, {"out_channels": 16}]
)
def test_other_convolutions_and_the_relu_keep_their_meaning(changes):
    torch.manual_seed(0)
    plain, fast, maps = both(
        nn.Conv2d(8, **{"out_channels": 8, "kernel_size": 3, "padding": 1} | changes)
    )
    results = [network(maps) for network in (fast, plain)]
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sum(), maps)[0] for each in results), atol=1e-4, rtol=0
    )


def test_a_large_batch_follows_what_is_done_to_the_weights():
    _, fast, maps = both(nn.Conv2d(8, 8, 3, padding=1))
    with torch.inference_mode():
        fast(maps)
    fast(maps).sum().backward()
    fast.load_state_dict({name: 2 * tensor for name, tensor in fast.state_dict().items()})
    torch.testing.assert_close(fast(maps)[:1], fast(maps[:1]), atol=1e-4, rtol=0)
    fast.requires_grad_()(maps).sum().backward()
    assert fast[0].weight.grad.any()
