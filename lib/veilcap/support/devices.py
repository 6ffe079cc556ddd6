"""Choosing a device, and getting small values onto it."""

import functools

import numpy as np
import torch
from torch import Tensor

from veilcap.support.errors import UsageError


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The named device, such as "cuda:1". "auto" is a GPU if there is one, and else the CPU."""
    usable = []
    if torch.cuda.is_available():
        usable.append("cuda")
    if torch.backends.mps.is_available():
        usable.append("mps")
    usable.append("cpu")
    if name == "auto":
        return torch.device(usable[0])

    kind, _, index = str(name).partition(":")
    cards = [str(number) for number in range(torch.cuda.device_count())]
    if kind not in usable or index not in ("", "0", *cards):
        raise UsageError(f"there is no device {str(name)!r} here: choose auto, {', '.join(usable)}")
    return torch.device(name)


def on_device_of(tensor: Tensor, values: np.ndarray) -> Tensor:
    """The values on the tensor's device, without waiting for it.

    A plain copy, or a list as an index, makes a GPU finish all its work first.
    """
    return torch.from_numpy(values).to(tensor.device, non_blocking=tensor.is_cuda)


@functools.cache
def has_bfloat16() -> bool:
    """Whether the CPU has instructions for bfloat16. Emulated, it is slower than float32."""
    usable = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return bool(usable and torch.cpu.get_capabilities().get("avx512_bf16"))
