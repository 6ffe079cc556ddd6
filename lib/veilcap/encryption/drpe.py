"""Double random phase encoding (paper 1, Eq. 1):

    g = IFT(FT(f · exp(j2πt)) · exp(j2πs))

It is linear and keeps energy, which makes it a subject of study and not a safeguard. The functions
take NumPy arrays, or tensors on any device with `fft=torch.fft`.
"""

import math
from types import ModuleType
from typing import Any

import numpy as np
import scipy  # which imports its slow `fft` only on first use
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

PHASES = 256  # one byte of key stream picks one phase
_PHASORS = np.exp(2j * np.pi * np.arange(PHASES) / PHASES).astype(np.complex64)
# NumPy widens each pick to eight bytes, and this many of them stay in the processor's cache.
_PICKS_AT_ONCE = 2**15


def phase_masks(key: bytes, shape: tuple[int, ...], index: int = 0) -> np.ndarray:
    """The pair exp(j2πt), exp(j2πs) as complex64 of shape (2, *shape), from a 32-byte key.

    Byte `b` of the AES-256-CTR key stream gives the phase 2πb/256. The counter starts at
    `index << 64`, so each index gives an unrelated pair.
    """
    counter = (index << 64).to_bytes(16)
    encryptor = Cipher(algorithms.AES(key), modes.CTR(counter)).encryptor()
    masks = np.empty(2 * math.prod(shape), np.complex64)
    for start in range(0, len(masks), _PICKS_AT_ONCE):
        part = masks[start : start + _PICKS_AT_ONCE]
        key_stream = encryptor.update(bytes(len(part)))  # which is what zeros encrypt to
        picks = np.frombuffer(key_stream, np.uint8)
        _PHASORS.take(picks, mode="wrap", out=part)  # in this mode NumPy makes no copy
    return masks.reshape(2, *shape)


def encrypt(planes: Any, masks: Any, fft: ModuleType | None = None) -> Any:
    """Eq. 1, from real planes f (..., H, W) to complex ones g."""
    options = {}
    if fft is None:
        fft = scipy.fft
        options["overwrite_x"] = True  # it is given only our own products, so this saves copies
    spatial_mask, frequency_mask = masks
    spectrum = fft.fft2(planes * spatial_mask, **options)
    spectrum *= frequency_mask
    return fft.ifft2(spectrum, **options)


def invert(planes: Any, masks: Any, fft: ModuleType | None = None) -> Any:
    """The inverse of `encrypt`: each mask has modulus 1, so its conjugate undoes it."""
    fft = fft or scipy.fft
    spatial_mask, frequency_mask = masks
    spectrum = fft.fft2(planes) * frequency_mask.conj()
    return fft.ifft2(spectrum) * spatial_mask.conj()


def decrypt(planes: Any, masks: Any, fft: ModuleType | None = None) -> Any:
    """`invert` for planes that were real."""
    return invert(planes, masks, fft).real
