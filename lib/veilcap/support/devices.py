"""Choosing a device, and getting small values onto it."""

import functools

import numpy as np
import torch
from torch import Tensor

from veilcap.support.errors import UsageError


def pick_device(name: str | torch.device = "auto") -> torch.device:
    available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if name == "auto":
        name = next(kind for kind, there in available.items() if there)
    kind, _, index = str(name).partition(":")
    if not available.get(kind) or index not in (
        "",
        "0",
        *map(str, range(torch.cuda.device_count())),
    ):
        usable = ", ".join(kind for kind, there in available.items() if there)
        raise UsageError(f"there is no device {str(name)!r} here: choose auto, {usable}")
    return torch.device(name)


def beside(tensor: Tensor, values: np.ndarray) -> Tensor:
    """The values on the tensor's device. A plain copy, or a list as an index, makes a GPU finish its work first."""
    return torch.from_numpy(values).to(tensor.device, non_blocking=tensor.is_cuda)


@functools.cache
def has_bfloat16() -> bool:
    """Whether the CPU has instructions for it. Emulated, it is slower than float32."""
    usable = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return bool(usable and torch.cpu.get_capabilities().get("avx512_bf16"))
