"""Corpus-level scores from what is kept of each photo.

BLEU and METEOR of a corpus are not means of the photos' scores: they are functions of summed
counts. With the counts in a record, any subset or resample can be scored again, with no references
and no Java.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from veilcap.support.errors import UsageError

PhotoScores = Mapping[str, Mapping[str, Any]]
METRICS = ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "METEOR", "ROUGE_L", "CIDEr")

# METEOR 1.5 for English (Denkowski and Lavie 2014).
ALPHA = 0.85  # the weight of recall against precision
BETA = 0.2  # the shape of the penalty for fragmented matches
GAMMA = 0.6  # the most that this penalty takes
DELTA = 0.75  # the weight of content words against function words
MATCH_WEIGHTS = (1.0, 0.6, 0.8, 0.6)  # exact, stem, synonym, paraphrase

# Where the columns of `tabulate` are, each kept as an axis of its own.
_CIDER = slice(0, 1)
_ROUGE = slice(1, 2)
_PHOTOS = slice(2, 3)  # 1 for each photo, so that its sum counts them
_LENGTH = slice(3, 4)
_REFERENCE_LENGTH = slice(4, 5)
_MATCHED_NGRAMS = slice(5, 9)
_NGRAMS = slice(9, 13)
_METEOR_COUNTS = slice(13, 19)


def meteor_counts(statistics: Sequence[float]) -> list[int]:
    """METEOR's 23 statistics as six that add up over photos.

    They are the weighted matches of the candidate and of the reference, the weighted lengths of the
    two, the chunks, and the matched words of both together. The first four are in twentieths of a
    word, which makes them whole.
    """
    values = np.asarray(statistics)
    # Each pair is the candidate's, then the reference's.
    lengths = values[:2]
    function_words = values[2:4]
    matches_by_kind = values[4:20].reshape(4, 4)
    chunks = values[20]
    matched_words = values[21:]

    content_matches, function_matches = np.dot(MATCH_WEIGHTS, matches_by_kind).reshape(2, 2)
    matches = DELTA * content_matches + (1 - DELTA) * function_matches
    sizes = DELTA * (lengths - function_words) + (1 - DELTA) * function_words
    if chunks == 1 and (matched_words == lengths).all():
        chunks = 0  # a perfect match is not fragmented
    counts = [*(20 * matches), *(20 * sizes), chunks, matched_words.sum()]
    return [round(count) for count in counts]


def meteor(counts: np.ndarray | Sequence[int]) -> np.ndarray:
    """`meteor_counts` (..., 6) to scores (...) in 0..100."""
    columns = np.moveaxis(np.asarray(counts, float), -1, 0)
    matches, reference_matches, size, reference_size, chunks, matched_words = columns
    precision = _ratio(matches, size)
    recall = _ratio(reference_matches, reference_size)
    harmonic_mean = _ratio(precision * recall, ALPHA * precision + (1 - ALPHA) * recall)
    fragmentation = _ratio(2 * chunks, matched_words)
    penalty = GAMMA * fragmentation**BETA
    return 100 * harmonic_mean * (1 - penalty)


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Nothing out of nothing is 0."""
    return part / np.maximum(whole, 1e-9)


def tabulate(photos: PhotoScores, names: Sequence[str]) -> np.ndarray:
    """The named photos' counts (photos, 19), which add up. METEOR's are NaN without Java."""
    if not names:
        raise UsageError("there are no photos to score")
    rows = []
    for name in names:
        photo = photos[name]
        bleu_counts = photo["bleu_counts"]
        length = bleu_counts[0]
        ngrams = [max(length - n, 0) for n in range(4)]  # the candidate's 1- to 4-grams
        for_meteor = photo.get("meteor_counts") or [np.nan] * 6
        rows.append([photo["CIDEr"], photo["ROUGE_L"], 1, *bleu_counts, *ngrams, *for_meteor])
    return np.array(rows, float)


def from_sums(sums: np.ndarray) -> np.ndarray:
    """Sums of `tabulate`'s rows (..., 19) to scores (..., 7) in the order of METRICS."""
    photos = sums[..., _PHOTOS]
    meteor_score = meteor(sums[..., _METEOR_COUNTS])[..., None]
    rouge = sums[..., _ROUGE] / photos
    cider = sums[..., _CIDER] / photos
    return np.concatenate([_bleu(sums), meteor_score, rouge, cider], -1)


def _bleu(sums: np.ndarray) -> np.ndarray:
    """BLEU-1 to BLEU-4 (..., 4), times 100."""
    # These two are pycocoevalcap's guards against dividing by zero.
    tiny = 1e-15
    small = 1e-9
    precisions = (sums[..., _MATCHED_NGRAMS] + tiny) / (sums[..., _NGRAMS] + small)
    geometric_means = np.cumprod(precisions, -1) ** (1 / np.arange(1, 5))
    shortness = (sums[..., _REFERENCE_LENGTH] + small) / (sums[..., _LENGTH] + tiny)
    brevity_penalty = np.exp(np.minimum(1 - shortness, 0))
    return 100 * geometric_means * brevity_penalty


def overall(photos: PhotoScores) -> dict[str, Any]:
    """The scores of these photos together, times 100.

    CIDEr keeps the word weights of the set of photos that was first scored.
    """
    sums = tabulate(photos, sorted(photos)).sum(0)
    scores = {}
    for metric, score in zip(METRICS, from_sums(sums), strict=True):
        scores[metric] = None if np.isnan(score) else float(score)
    return scores
