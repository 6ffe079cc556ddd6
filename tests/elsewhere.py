"""A second device for a machine that has none.

It computes on the CPU, and refuses what CUDA would refuse. torch's `meta` and fake tensors hold no
values, so neither beam search nor an attack can run on them. These say that they are on `meta`, and
carry real values.
"""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
aten = torch.ops.aten
MAY_MIX = (aten.copy_, aten._to_copy)
TAKE_CPU_INDICES = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class WrongDevice(RuntimeError):
    pass


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, *layout, dtype=values.dtype, device=DEVICE
        )
        tensor.values_ = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})

    def tolist(self):
        return self.values_.tolist()

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        self.values_ = other.values_


def dispatch(operation, args, kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    away = any(isinstance(each, Elsewhere) for each in tensors)
    kind = operation.overloadpacket
    assert not any(each.is_meta and type(each) is torch.Tensor for each in tensors), (
        f"{operation} got no values"
    )
    checked = [args[0], *args[2:3]] if kind in TAKE_CPU_INDICES else tensors
    if (
        away
        and kind not in MAY_MIX
        and any(type(each) is not Elsewhere and each.ndim for each in checked)
    ):
        raise WrongDevice(f"{operation} got tensors on two devices")
    if kwargs.get("device") is not None:
        away = kwargs["device"] == DEVICE
    plain, options = tree_map_only(Elsewhere, lambda each: each.values_, (args, kwargs))
    result = operation(
        *plain, **options | ({"device": torch.device("cpu")} if kwargs.get("device") else {})
    )
    if operation._schema.is_mutable and result is not None and result is plain[0]:
        return args[0]
    if not away:
        return result
    result = tree_map_only(torch.Tensor, Elsewhere, result)
    return (
        return_and_correct_aliasing(operation, args, kwargs, result)
        if operation.is_view
        else result
    )


class _Factories(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})


class _FromPython(TorchFunctionMode):
    """On `meta`, a tensor made from Python's numbers would drop them."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.tensor and kwargs.get("device") == DEVICE:
            return function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if function is torch.Tensor.new_tensor and isinstance(args[0], Elsewhere):
            return args[0].values_.new_tensor(*args[1:], **kwargs).to(DEVICE)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            args = (
                args[0],
                tuple(torch.tensor(part) if isinstance(part, list) else part for part in index),
                *args[2:],
            )
        if function is torch.Tensor.__setitem__ and isinstance(args[2], int | float):
            args = *args[:2], torch.tensor(args[2], dtype=args[0].dtype)
        return function(*args, **kwargs)


@contextmanager
def second_device():
    with _FromPython(), _Factories():
        yield DEVICE
