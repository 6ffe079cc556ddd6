"""Whether an attack worked, and what it cost the photo. Equation numbers are those of Zhao et al. (2023).

Each function judges one photo; a table shows their means. Captions are compared as whole lower-case words, and
rates lie in 0..1.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from skimage.metrics import structural_similarity

from veilcap.data.vocabulary import words
from veilcap.support.errors import UsageError


def success(result: str, target: str) -> bool:
    """Eq. 20: the result is the target, word for word."""
    return words(result) == words(target)


def precision_recall(
    result: str, target: str, anywhere: bool = False, ignore: Collection[str] = ()
) -> tuple[float, float]:
    """Eq. 21: the words that both captions have at the same position, over the result's length and the target's.

    With `anywhere` the position does not matter, and a word counts as often as both have it. Words in `ignore` are
    dropped from both first.
    """
    said, wanted = (
        [word for word in words(text) if word not in ignore] for text in (result, target)
    )
    if anywhere:
        return _rates((Counter(said) & Counter(wanted)).total(), said, wanted)
    return _rates(sum(a == b for a, b in zip(said, wanted, strict=False)), said, wanted)


def keyword_rate(result: str, keywords: str | Iterable[str]) -> float:
    """KAR, Eq. 22: the share of the keywords that the result says. "woman" does not say "man"."""
    wanted = {
        " ".join(words(keyword))
        for keyword in ([keywords] if isinstance(keywords, str) else keywords)
    }
    if not wanted or "" in wanted:
        raise UsageError("the keyword rate needs keywords, each with a word in it")
    said = f" {' '.join(words(result))} "
    return sum(f" {keyword} " in said for keyword in wanted) / len(wanted)


def tuple_rates(result: str, target: str) -> tuple[float, float]:
    """TPR and TRR, Eq. 23: the word pairs that both captions have, over the result's length and the target's.

    The pairs are the neighbours, and the first word with the last, so a caption has as many pairs as words.
    """
    said, wanted = words(result), words(target)
    neighbours = (Counter(pairwise(said)) & Counter(pairwise(wanted))).total()
    return _rates(neighbours + (said[:1] + said[-1:] == wanted[:1] + wanted[-1:]), said, wanted)


def cl_score(caption: str) -> int:
    """The Coleman-Liau grade of one sentence plus 5, a reading age. It measures word length, not fluency.

    The formula has no value for a caption without words, which gets 0.
    """
    said = words(caption)
    letters = sum(character.isalnum() for word in said for character in word)
    return round((5.88 * letters - 29.6) / len(said) - 15.8 + 5) if said else 0


def _rates(matches: int, said: list[str], wanted: list[str]) -> tuple[float, float]:
    return (matches / len(said) if said else 0.0), (matches / len(wanted) if wanted else 0.0)


@dataclass(frozen=True)
class Distortion:
    """`l2` is the norm of the change with pixels in 0..1, so it grows with the photo's size; the others do not.

    `rms` is in grey levels. `psnr` is in decibels, and infinite if nothing changed.
    """

    l2: float
    rms: float
    psnr: float
    ssim: float


def psnr(original: np.ndarray, changed: np.ndarray) -> float:
    """In decibels, of two uint8 pictures. It takes no memory to speak of, however large they are."""
    squares = round(cv2.norm(original, changed, cv2.NORM_L2SQR))
    return 10 * math.log10(255**2 * original.size / squares) if squares else math.inf


def distortion(original: np.ndarray, changed: np.ndarray) -> Distortion:
    """Compare two uint8 pictures of shape (H, W, 3) or (H, W). SSIM has scikit-image's 7 × 7 window."""
    if (
        original.shape != changed.shape
        or not original.dtype == changed.dtype == np.uint8
        or min(changed.shape[:2]) < 7
    ):
        found = f"{original.dtype} {original.shape} and {changed.dtype} {changed.shape}"
        raise UsageError(
            f"distortion compares uint8 pictures of one shape, with sides of 7 or more, not {found}"
        )
    norm = cv2.norm(original, changed)
    ssim = structural_similarity(
        original, changed, data_range=255, channel_axis=2 if original.ndim == 3 else None
    )
    return Distortion(
        norm / 255, norm / math.sqrt(original.size), psnr(original, changed), float(ssim)
    )
