"""The ciphers and masks that the studies compare, as functions of (image, boxes, key, nonce).

An image is a tensor (3, H, W) in [0, 1] on any device, and the boxes lie inside it; one box over all of it encrypts the
whole image. The key is a run's 32 bytes, and the nonce is 12 bytes that differ from photo to photo. The result has the
image's shape, and is complex for DRPE. Users' photos do not come this way: see the protected-photo format.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from cryptography.hazmat.primitives import ciphers, padding
from torch import Tensor

from veilcap.encryption import aes, drpe
from veilcap.encryption.aes import derive
from veilcap.regions.boxes import Box, union
from veilcap.support.devices import beside

Cipher = Callable[[Tensor, Sequence[Box], bytes, bytes], Tensor]


def clear(image: Tensor, boxes: Sequence[Box], key: bytes, nonce: bytes) -> Tensor:
    return image


def black(image: Tensor, boxes: Sequence[Box], key: bytes, nonce: bytes) -> Tensor:
    """Paper 1's "blocked"."""
    return image.masked_fill(_inside(image, boxes), 0)


def grey(image: Tensor, boxes: Sequence[Box], key: bytes, nonce: bytes) -> Tensor:
    return image.masked_fill(_inside(image, boxes), 128 / 255)


def drpe_reused(
    image: Tensor, boxes: Sequence[Box], key: bytes, nonce: bytes, undo: bool = False
) -> Tensor:
    """Paper 1's DRPE: one pair of masks for every photo and channel, cropped at each box."""
    masks = _reused_masks(key, image.shape[1], image.shape[2], image.device)
    return _box_by_box(image, boxes, [masks[:, *box.slices] for box in boxes], undo)


def drpe_fresh(
    image: Tensor, boxes: Sequence[Box], key: bytes, nonce: bytes, undo: bool = False
) -> Tensor:
    """DRPE with new masks for each photo, box and channel."""
    key = derive(key, nonce, "study/drpe")
    masks = [drpe.phase_masks(key, (3, box.h, box.w), index) for index, box in enumerate(boxes)]
    return _box_by_box(image, boxes, [beside(image, pair) for pair in masks], undo)


def aes_cbc(image: Tensor, boxes: Sequence[Box], key: bytes, nonce: bytes) -> Tensor:
    return encrypt_cbc(image, boxes, key, nonce)[0]


def aes_gcm(image: Tensor, boxes: Sequence[Box], key: bytes, nonce: bytes) -> Tensor:
    """The noise that `protect` writes by default."""
    noise, _ = aes.encrypt(_read(image, boxes), derive(key, nonce, "study/aes-gcm"))
    return _write(image, boxes, noise.tobytes())


def aes_shrunk(image: Tensor, boxes: Sequence[Box], key: bytes, nonce: bytes) -> Tensor:
    """AES's noise as it looks once a large photo has been shrunk 1.5 to 24 times, which averages it toward grey."""
    times = 1.5 * 16 ** (nonce[0] / 255)
    return torch.lerp(grey(image, boxes, key, nonce), aes_gcm(image, boxes, key, nonce), 1 / times)


def grey_cells(image: Tensor, boxes: Sequence[Box], key: bytes, nonce: bytes) -> Tensor:
    """Light and dark cells, as a region that is to survive JPEG looks once shrunk: from 1/4 to 4 pixels wide."""
    width, swing = 16 ** (nonce[0] / 255) / 4, (32 + nonce[1] / 4) / 255
    lots = np.random.default_rng(list(derive(key, nonce, "study/grey-cells")))
    signs = lots.choice(
        np.array([-1, 1], np.float32), [1, *(math.ceil(side / width) for side in image.shape[1:])]
    )
    cells = torch.nn.functional.adaptive_avg_pool2d(
        torch.from_numpy(signs), (image.shape[1], image.shape[2])
    )
    return torch.where(
        _inside(image, boxes), 128 / 255 + swing * beside(image, cells.numpy()), image
    )


CIPHERS: dict[str, Cipher] = {
    "clear": clear,
    "black": black,
    "grey": grey,
    "drpe": drpe_reused,
    "drpe-fresh": drpe_fresh,
    "aes-cbc": aes_cbc,
    "aes-gcm": aes_gcm,
    "aes-shrunk": aes_shrunk,
    "grey-cells": grey_cells,
}


def encrypt_cbc(
    image: Tensor, boxes: Sequence[Box], key: bytes, nonce: bytes
) -> tuple[Tensor, bytes]:
    """AES-256-CBC as in paper 1. Padding makes the ciphertext longer than the regions; the overflow is returned too."""
    plain, padder, encryptor = (
        _read(image, boxes).tobytes(),
        padding.PKCS7(128).padder(),
        _cbc(key, nonce).encryptor(),
    )
    noise = encryptor.update(padder.update(plain) + padder.finalize()) + encryptor.finalize()
    return _write(image, boxes, noise[: len(plain)]), noise[len(plain) :]


def decrypt_cbc(
    image: Tensor, overflow: bytes, boxes: Sequence[Box], key: bytes, nonce: bytes
) -> Tensor:
    unpadder, decryptor = padding.PKCS7(128).unpadder(), _cbc(key, nonce).decryptor()
    plain = decryptor.update(_read(image, boxes).tobytes() + overflow) + decryptor.finalize()
    return _write(image, boxes, unpadder.update(plain) + unpadder.finalize())


def as_channels(image: Tensor) -> Tensor:
    """A cipher's result as an encoder's six channels: the real picture, then the imaginary one.

    Wherever the result has no imaginary part, which is outside DRPE's regions, both pictures show the photo.
    """
    if not image.is_complex():
        return torch.cat([image, image])
    return torch.cat([image.real, torch.where(image.imag.ne(0).any(0), image.imag, image.real)])


def _box_by_box(image: Tensor, boxes: Sequence[Box], masks: list[Tensor], undo: bool) -> Tensor:
    """Where boxes overlap, the later one encrypts the earlier one's output, so undoing runs backwards."""
    result, steps = image.to(torch.complex64, copy=True), list(zip(boxes, masks, strict=True))
    for box, pair in reversed(steps) if undo else steps:
        result[:, *box.slices] = (drpe.invert if undo else drpe.encrypt)(
            result[:, *box.slices], pair, torch.fft
        )
    return result.real if undo else result


@functools.lru_cache(maxsize=4)
def _reused_masks(key: bytes, height: int, width: int, device: torch.device) -> Tensor:
    return torch.from_numpy(drpe.phase_masks(derive(key, b"", "study/drpe"), (height, width))).to(
        device
    )


def _cbc(key: bytes, nonce: bytes) -> ciphers.Cipher:
    vector = derive(key, nonce, "study/aes-cbc/iv")[:16]
    return ciphers.Cipher(
        ciphers.algorithms.AES(derive(key, b"", "study/aes-cbc")), ciphers.modes.CBC(vector)
    )


def _inside(image: Tensor, boxes: Sequence[Box]) -> Tensor:
    return beside(image, union(boxes, image.shape[2], image.shape[1]))


def _read(image: Tensor, boxes: Sequence[Box]) -> np.ndarray:
    image = image.cpu()
    return (image[:, _inside(image, boxes)] * 255).round().byte().numpy()


def _write(image: Tensor, boxes: Sequence[Box], values: bytes) -> Tensor:
    levels = beside(image, np.frombuffer(values, np.uint8).astype(np.float32))
    return image.masked_scatter(_inside(image, boxes), levels / 255)
