"""DRPE against its limit, the two FFTs that it cannot do without."""

import numpy as np
from scipy.fft import fft2, ifft2

from pairs.timing import BATCH, Inputs, Result, in_turns
from veilcap.encryption import drpe

KEY = bytes(32)


def drpe_batch(inputs: Inputs, fresh: bool) -> Result:
    """Both sides go photo by photo, as the library does. It is the bare FFTs' faster way too."""
    planes = inputs.images(BATCH).numpy()  # (photos, 3, H, W)
    complex_planes = planes.astype(np.complex64)
    reused_masks = drpe.phase_masks(KEY, planes.shape[2:])

    def masks_for(photo: int) -> np.ndarray:
        if fresh:
            return drpe.phase_masks(KEY, planes.shape[1:], photo)
        return reused_masks

    def encrypt() -> list[np.ndarray]:
        return [drpe.encrypt(planes[photo], masks_for(photo)) for photo in range(BATCH)]

    def bare_ffts() -> list[np.ndarray]:
        return [ifft2(fft2(each, overwrite_x=True), overwrite_x=True) for each in complex_planes]

    ours, baseline = in_turns(encrypt, bare_ffts, rounds=30)

    by_definition = []
    for photo in range(BATCH):
        first_mask, second_mask = masks_for(photo)
        spectrum = np.fft.fft2(planes[photo] * first_mask)
        by_definition.append(np.fft.ifft2(spectrum * second_mask))
    same = np.allclose(ours.value, by_definition, atol=1e-4)
    return Result(ours.seconds, baseline.seconds, same, {"shape": planes.shape})
