"""Double random phase encoding (paper 1, Eq. 1). It is linear and keeps energy: a subject of study, not a safeguard.

The functions take NumPy arrays with `scipy.fft`, or tensors on any device with `fft=torch.fft`.
"""

from types import ModuleType
from typing import Any

import numpy as np
import scipy  # which imports its slow `fft` only on first use
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

PHASES = 256  # one byte of key stream picks one phase
_AT_ONCE = (
    1 << 15
)  # NumPy widens each pick to eight bytes, and this many stay in the processor's cache
_TABLE = np.exp(2j * np.pi * np.arange(PHASES) / PHASES).astype(np.complex64)


def phase_masks(key: bytes, shape: tuple[int, ...], index: int = 0) -> np.ndarray:
    """The pair exp(j2πt), exp(j2πs) as complex64 of shape (2, *shape), from a 32-byte key.

    Byte `b` of the AES-256-CTR key stream gives the phase 2πb/256. The counter starts at `index << 64`, so each index
    gives an unrelated pair.
    """
    stream = Cipher(algorithms.AES(key), modes.CTR((index << 64).to_bytes(16))).encryptor()
    masks = np.empty(2 * int(np.prod(shape)), np.complex64)
    for start in range(0, len(masks), _AT_ONCE):
        part = masks[start : start + _AT_ONCE]
        _TABLE.take(np.frombuffer(stream.update(bytes(len(part))), np.uint8), mode="wrap", out=part)
    return masks.reshape(2, *shape)


def encrypt(planes: Any, masks: Any, fft: ModuleType | None = None) -> Any:
    """Real planes (..., H, W) to complex ones: IFT(FT(f · masks[0]) · masks[1])."""
    fft, in_place = (
        (fft, {}) if fft else (scipy.fft, {"overwrite_x": True})
    )  # the product is ours to spoil
    spectrum = fft.fft2(planes * masks[0], **in_place)
    spectrum *= masks[1]
    return fft.ifft2(spectrum, **in_place)


def invert(planes: Any, masks: Any, fft: ModuleType | None = None) -> Any:
    """The inverse of `encrypt`: each mask has modulus 1, so its conjugate undoes it."""
    fft = fft or scipy.fft
    return fft.ifft2(fft.fft2(planes) * masks[1].conj()) * masks[0].conj()


def decrypt(planes: Any, masks: Any, fft: ModuleType | None = None) -> Any:
    """`invert` for planes that were real."""
    return invert(planes, masks, fft).real
