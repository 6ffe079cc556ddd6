"""BLEU, METEOR, ROUGE-L and CIDEr, as MSCOCO's evaluation computes them."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Any

from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from veilcap.data.vocabulary import check_spacing, words
from veilcap.evaluation import counts, java
from veilcap.support.errors import UsageError, VeilcapWarning

_warn = partial(warnings.warn, category=VeilcapWarning, stacklevel=2)


@dataclass(frozen=True)
class Scores:
    """All scores are times 100, and METEOR is None without Java.

    `photos` has each photo's CIDEr, ROUGE_L and METEOR, its `bleu_counts` (its length, the closest reference's length,
    its matched 1- to 4-grams) and its `meteor_counts`. `tokeniser` is "ptb" (Stanford's) or "words" (our own).
    """

    overall: dict[str, Any]
    photos: dict[str, dict[str, Any]] = field(repr=False)
    tokeniser: str


def score_captions(
    candidates: Mapping[str, str], references: Mapping[str, Sequence[str]], use_java: bool = True
) -> Scores:
    """Score one caption for each photo against its references. References of other photos play no part.

    `use_java=False` gives up METEOR and the standard tokeniser, and saves the quarter of a minute that they take.
    """
    try:
        said, truths = _tokenised(candidates, references, use_java)
    except java.JavaError as error:
        _warn(f"{error}: METEOR is unavailable, and the other scores use a simpler tokeniser")
        return score_captions(candidates, references, use_java=False)
    photos: dict[str, dict[str, Any]] = {}
    for name, photo_cider in zip(said, Cider().compute_score(truths, said)[1], strict=True):
        bleu = cook_test(said[name][0], cook_refs(truths[name]), eff="closest")
        photos[name] = {
            "CIDEr": round(100 * float(photo_cider), 3),
            "ROUGE_L": round(100 * Rouge().calc_score(said[name], truths[name]), 3),
            "METEOR": None,
            "bleu_counts": [bleu["testlen"], bleu["reflen"], *bleu["correct"]],
        }
    if use_java:
        try:
            statistics = java.meteor_statistics(
                [text for (text,) in said.values()], list(truths.values())
            )
            for photo, six in zip(
                photos.values(), map(counts.meteor_counts, statistics), strict=True
            ):
                photo.update(METEOR=round(float(counts.meteor(six)), 3), meteor_counts=six)
        except (java.JavaError, ValueError) as error:  # the second, if an answer is not 23 numbers
            _warn(f"{error}: METEOR is unavailable")
    return Scores(counts.overall(photos), photos, "ptb" if use_java else "words")


def cider(candidates: Mapping[str, str], references: Mapping[str, Sequence[str]]) -> float:
    """CIDEr alone, times 100, with our own tokeniser and no Java: for choosing among checkpoints."""
    return fmean(ciders(candidates, references).values())


def ciders(
    candidates: Mapping[str, str], references: Mapping[str, Sequence[str]]
) -> dict[str, float]:
    """Each photo's share of `cider`, which is their mean."""
    said, truths = _tokenised(candidates, references, use_java=False)
    return dict(zip(truths, (100 * Cider().compute_score(truths, said)[1]).tolist(), strict=True))


def _tokenised(
    candidates: Mapping[str, str], references: Mapping[str, Sequence[str]], use_java: bool
) -> list[dict]:
    """The candidates and their references, as pycocoevalcap takes them."""
    if not candidates:
        raise UsageError("there are no captions to score")
    for name in candidates:
        if isinstance(references.get(name, ""), str) or not any(map(words, references[name])):
            raise UsageError(f"{name}: has no list of reference captions with a word in it")
    texts = [*candidates.values(), *(text for name in candidates for text in references[name])]
    tokens = iter(
        [*java.tokenise(texts)] if use_java else [" ".join(words(text)) for text in texts]
    )
    check_spacing(texts)
    if len(candidates) == 1:
        _warn(
            "CIDEr of a single photo is 0: it weighs words by how rare they are among the photos scored together"
        )
    said = {name: [next(tokens)] for name in candidates}
    return [
        said,
        {name: [text for _ in references[name] if (text := next(tokens))] for name in candidates},
    ]
