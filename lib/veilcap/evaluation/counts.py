"""Corpus-level scores from what is kept of each photo.

BLEU and METEOR of a corpus are not means of the photos' scores: they are functions of summed counts. With the counts
in a record, any subset or resample can be scored again, with no references and no Java.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from veilcap.support.errors import UsageError

PhotoScores = Mapping[str, Mapping[str, Any]]
METRICS = ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "METEOR", "ROUGE_L", "CIDEr")

# METEOR 1.5 for English (Denkowski and Lavie 2014). The four kinds of match: exact, stem, synonym, paraphrase.
ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75
MATCH_WEIGHTS = (1.0, 0.6, 0.8, 0.6)


def meteor_counts(statistics: Sequence[float]) -> list[int]:
    """METEOR's 23 statistics as six that add up over photos.

    They are the weighted matches of the candidate and of the reference, their weighted lengths (all four in
    twentieths of a word, which makes them whole), the chunks, and the matched words of both sentences.
    """
    values = np.asarray(statistics)
    lengths, function_words, chunks, matched = values[:2], values[2:4], values[20], values[21:]
    content, function = np.dot(MATCH_WEIGHTS, values[4:20].reshape(4, 4)).reshape(2, 2)
    matches = DELTA * content + (1 - DELTA) * function
    sizes = DELTA * (lengths - function_words) + (1 - DELTA) * function_words
    whole = chunks == 1 and (matched == lengths).all()  # a perfect match is not fragmented
    return [
        round(count)
        for count in (*20 * matches, *20 * sizes, 0 if whole else chunks, matched.sum())
    ]


def meteor(counts: np.ndarray | Sequence[int]) -> np.ndarray:
    """(..., 6) counts to (...) scores in 0..100."""
    ours, theirs, our_size, their_size, chunks, matched = np.moveaxis(
        np.asarray(counts, float), -1, 0
    )
    precision, recall = ours / np.maximum(our_size, 1e-9), theirs / np.maximum(their_size, 1e-9)
    mean = precision * recall / np.maximum(ALPHA * precision + (1 - ALPHA) * recall, 1e-9)
    return 100 * mean * (1 - GAMMA * (2 * chunks / np.maximum(matched, 1e-9)) ** BETA)


def tabulate(photos: PhotoScores, names: Sequence[str]) -> np.ndarray:
    """(photos, 19): CIDEr, ROUGE-L, 1, two lengths, four matched and four guessed n-grams, and METEOR's six or NaN."""
    if not names:
        raise UsageError("there are no photos to score")
    rows = []
    for photo in (photos[name] for name in names):
        guessed = [max(photo["bleu_counts"][0] - n, 0) for n in range(4)]
        for_meteor = photo.get("meteor_counts") or [np.nan] * 6
        rows.append(
            [photo["CIDEr"], photo["ROUGE_L"], 1, *photo["bleu_counts"], *guessed, *for_meteor]
        )
    return np.array(rows, float)


def from_sums(sums: np.ndarray) -> np.ndarray:
    """(..., 19) sums of `tabulate`'s rows to (..., 7) scores in the order of METRICS."""
    cider, rouge, photos, length, wanted, matched, guessed, for_meteor = np.split(
        sums, [1, 2, 3, 4, 5, 9, 13], -1
    )
    tiny, small = 1e-15, 1e-9  # pycocoevalcap's guards against dividing by zero
    precision = np.cumprod((matched + tiny) / (guessed + small), -1) ** (1 / np.arange(1, 5))
    brevity = np.exp(np.minimum(1 - (wanted + small) / (length + tiny), 0))
    return np.concatenate(
        [100 * precision * brevity, meteor(for_meteor)[..., None], rouge / photos, cider / photos],
        -1,
    )


def overall(photos: PhotoScores) -> dict[str, Any]:
    """The scores of these photos together, times 100. CIDEr keeps the word weights of the set first scored."""
    scores = from_sums(tabulate(photos, sorted(photos)).sum(0))
    return {
        metric: None if np.isnan(score) else float(score)
        for metric, score in zip(METRICS, scores, strict=True)
    }
