"""How much of the training captions a model's settings leave out."""

import warnings
from collections.abc import Sequence

from veilcap.data.corpus import Example
from veilcap.data.vocabulary import UNKNOWN
from veilcap.models.captioner import Captioner
from veilcap.support.errors import VeilcapWarning
from veilcap.support.progress import log

# Every real corpus has a few long captions and some rare words. More than this is a wrong setting.
USUAL_SHARE_CUT = 0.1
USUAL_SHARE_UNKNOWN = 0.25


def report_coverage(model: Captioner, examples: Sequence[Example]) -> None:
    """Say how many captions are cut short, and warn if many of their words are unknown."""
    lengths = []  # in words
    unknown = 0
    for example in examples:
        for text in example.captions:
            tokens = model.vocabulary.encode(text)[:-1]  # without END
            lengths.append(len(tokens))
            unknown += tokens.count(UNKNOWN)

    max_length = model.settings.max_length
    cut = sum(length >= max_length for length in lengths)
    if cut > 0:
        message = (
            f"{cut} of {len(lengths)} training captions are cut to {max_length - 1} words, "
            f"as max_length is {max_length}; a max_length of {max(lengths) + 1} keeps all whole"
        )
        if cut > USUAL_SHARE_CUT * len(lengths):
            warnings.warn(message, VeilcapWarning, stacklevel=3)
        else:
            log.info("%s", message)

    words = sum(lengths)
    if unknown > USUAL_SHARE_UNKNOWN * words:
        message = (
            f"{unknown} of the {words} words in the training captions are not in the vocabulary, "
            "and cannot be learnt; lower min_count, or with start_from set new_words"
        )
        warnings.warn(message, VeilcapWarning, stacklevel=3)
