"""Work shared between the processes that `torchrun` starts.

Every function also works in a single process, which is then the first of one.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import nn

T = TypeVar("T")


@contextmanager
def joined(device: torch.device) -> Iterator[torch.device]:
    """Join `torchrun`'s group, if it started this process, and give this process's device."""
    if "LOCAL_RANK" not in os.environ or dist.is_initialized():
        yield device
        return
    backend = "gloo"
    if device.type == "cuda":
        backend = "nccl"
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group(backend, timeout=timedelta(hours=4))
    try:
        yield device
    finally:
        dist.destroy_process_group()


def rank() -> int:
    """This process's number, from 0. Only the first one writes files."""
    return dist.get_rank() if dist.is_initialized() else 0


def count() -> int:
    """The number of processes."""
    return dist.get_world_size() if dist.is_initialized() else 1


def from_all(value: T) -> list[T]:
    """Every process's value, in the order of their ranks."""
    values = [value] * count()
    if count() > 1:
        dist.all_gather_object(values, value)
    return values


def wait_for_all() -> None:
    """No process goes on until all have arrived here."""
    from_all(None)


def share_buffers(model: nn.Module) -> None:
    """Give all processes the first one's BatchNorm statistics, which are those that get saved."""
    if count() > 1:
        for buffer in model.buffers():
            dist.broadcast(buffer, 0)
