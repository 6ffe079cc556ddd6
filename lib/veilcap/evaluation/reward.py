"""CIDEr-D on token ids, fast enough to be the reward of self-critical training."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
from scipy.sparse import csr_array

from veilcap.data.vocabulary import PAD
from veilcap.support.errors import UsageError

ORDERS = 4
SIGMA = 6.0  # the width of the length penalty, in words
BITS = 16  # for each token, so that a 4-gram is one 64-bit number
_PHOTOS_AT_ONCE = 1024


class CiderReward:
    """pycocoevalcap's CIDEr formula, with document frequencies from the whole training split.

    `references` holds each photo's captions as ids in 1..65535. Rewards are on pycocoevalcap's scale, 0 to 10.
    """

    def __init__(self, references: Sequence[Sequence[Sequence[int]]]) -> None:
        self._counts = np.array([len(captions) for captions in references])
        if not len(references) or not self._counts.all():
            raise UsageError(
                "the reward needs at least one photo, and a reference caption for each"
            )
        self._photos = [
            _checked(np.array([*zip_longest(*texts, fillvalue=PAD)], ndmin=2).T)
            for texts in references
        ]

        parts = [
            np.zeros(2, np.uint64)
        ]  # no n-gram is 0: it gives every search an entry to land on
        for start in range(0, len(references), _PHOTOS_AT_ONCE):
            grams, _, which, _ = _count(_padded(self._photos[start : start + _PHOTOS_AT_ONCE]))
            parts.append(grams[which])
        seen = np.concatenate(parts)
        parts.clear()
        seen.sort()
        # An n-gram of one photo weighs the same as one of none, so only the repeated ones are kept.
        runs = np.flatnonzero(np.diff(seen[1:] == seen[:-1], prepend=False, append=False))
        self._grams, self._log_frequency = seen[runs[::2]], np.log(runs[1::2] - runs[::2] + 1)

    def __call__(
        self, photo_indices: Sequence[int] | np.ndarray, samples: np.ndarray
    ) -> np.ndarray:
        """(B, K, T) ids, padded with PAD, for B of the photos, to (B, K) rewards."""
        photos, samples = np.asarray(photo_indices), _checked(np.asarray(samples))
        if samples.ndim != 3 or len(samples) != len(photos):
            raise UsageError(
                f"samples of shape {samples.shape} are not (B, K, T) for {len(photos)} photos"
            )
        batch, k, steps = samples.shape
        truths = _padded([self._photos[photo] for photo in photos], steps)
        captions = np.concatenate(
            [np.pad(samples, [(0, 0), (0, 0), (0, truths.shape[2] - steps)]), truths], 1
        )
        grams, photo, which, counts = _count(captions)

        at = np.searchsorted(self._grams, grams, "right") - 1
        rarity = np.log(len(self._counts)) - np.where(
            self._grams[at] == grams, self._log_frequency[at], 0
        )
        weights = counts * rarity[which, None]  # (rows, K + R)
        order = np.searchsorted(
            np.array([1 << BITS * n for n in range(1, ORDERS)], np.uint64), grams, "right"
        )
        rows = np.arange(len(which))
        total = csr_array(
            (np.ones(len(rows)), (photo * ORDERS + order[which], rows)), (batch * ORDERS, len(rows))
        )

        norms = np.sqrt(total @ weights**2).reshape(batch, ORDERS, -1)
        norms[norms == 0] = 1
        shared = np.flatnonzero(counts[:, :k].any(1) & counts[:, k:].any(1))
        ours, theirs = weights[shared, :k, None], weights[shared, None, k:]
        clipped = (np.minimum(ours, theirs) * theirs).reshape(len(shared), k * truths.shape[1])
        cosine = (
            (total[:, shared] @ clipped).reshape(batch, ORDERS, k, -1)
            / norms[..., :k, None]
            / norms[..., None, k:]
        )
        lengths = (captions != PAD).sum(2)
        penalty = np.exp(
            -((lengths[:, :k, None] - lengths[:, None, k:]) ** 2) / (2 * SIGMA**2)
        )  # (B, K, R)
        return 10 * (cosine.mean(1) * penalty).sum(2) / self._counts[photos, None]


def _padded(photos: Sequence[np.ndarray], steps: int = 0) -> np.ndarray:
    """(B, R, T) ids, padded with PAD to at least `steps`. A photo with fewer than R captions has empty ones."""
    tokens = np.full(
        (len(photos), *np.max([(0, steps), *(each.shape for each in photos)], 0)), PAD, np.uint16
    )
    for padded, captions in zip(tokens, photos, strict=True):
        padded[: len(captions), : captions.shape[1]] = captions
    return tokens


def _checked(tokens: np.ndarray) -> np.ndarray:
    if tokens.size and not 0 <= tokens.min() <= tokens.max() < 1 << BITS:
        raise UsageError(f"token ids must lie in 0..{(1 << BITS) - 1}")
    return tokens.astype(np.uint16)


def _count(captions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Count the n-grams of (B, C, T) captions, in one row for each n-gram of each photo.

    Returns the distinct n-grams, and for each row its photo, which n-gram it is, and its count in the C captions.
    """
    batch, slots, _ = captions.shape
    caption, step = np.nonzero(captions.reshape(batch * slots, -1) != PAD)
    tokens = captions[captions != PAD].astype(np.uint64)
    keys, owners, key = [tokens], [caption], tokens
    for n in range(1, ORDERS):
        key = key[:-1] << np.uint64(BITS) | tokens[n:]
        whole = (caption[n:] == caption[:-n]) & (step[n:] - step[:-n] == n)
        keys.append(key[whole])
        owners.append(caption[n:][whole])
    photo, slot = np.divmod(np.concatenate(owners), slots)
    grams, which = np.unique(np.concatenate(keys), return_inverse=True)
    pairs, row = np.unique(which * batch + photo, return_inverse=True)
    counts = np.bincount(row * slots + slot, minlength=len(pairs) * slots).reshape(-1, slots)
    return grams, pairs % batch, pairs // batch, counts
