"""The control that every attack is set against: a change of the same size that knows nothing of the victim."""

import math

import numpy as np
import torch

from veilcap.models.encoder import resize


def with_noise(original: np.ndarray, changed: np.ndarray, size: int) -> np.ndarray:
    """The perturbation's own values, shuffled and with random signs, so of the same size.

    Like the perturbation, it is no finer than the victim's `size`: finer noise would be averaged away.
    """
    lots, change = np.random.default_rng(0), changed.astype(np.float32) - original
    shape = (*np.minimum(change.shape[:2], size), 3)
    coarse = lots.permutation(change.ravel())[: math.prod(shape)].reshape(shape) * lots.choice([-1, 1], shape)
    noise = resize(torch.from_numpy(coarse).permute(2, 0, 1)[None], *change.shape[:2])[0].permute(1, 2, 0).numpy()
    noise = np.rint(noise * np.linalg.norm(change) / (np.linalg.norm(noise) or 1))
    outside = (original + noise < 0) | (original + noise > 255)
    return (original + np.where(outside, -noise, noise)).clip(0, 255).astype(np.uint8)
