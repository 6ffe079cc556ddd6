"""What a captioner starts from besides random weights: an earlier captioner, or GloVe."""

from collections import Counter
from pathlib import Path

import torch

from veilcap.data.glove import read_glove
from veilcap.data.vocabulary import MARKS, Vocabulary, words
from veilcap.models.captioner import Captioner
from veilcap.models.checkpoints import learned_state
from veilcap.studies.rows import Row
from veilcap.support.errors import UsageError


def vocabulary_for(row: Row, captions: list[str], earlier: Captioner | None) -> Vocabulary:
    """The words of the training captions, or those of the captioner that the row starts from."""
    vocabulary = Vocabulary.build(captions, row.min_count)
    if earlier:
        kept = list(earlier.vocabulary.words[len(MARKS) :])
        if row.new_words:
            kept += [word for word in vocabulary.words if word not in earlier.vocabulary]
        vocabulary = Vocabulary(kept)
    if len(vocabulary) == len(MARKS):
        raise UsageError(
            f"no word is in the training captions {row.min_count} times: lower min_count"
        )
    return vocabulary


def inherit_weights(model: Captioner, earlier: Captioner) -> None:
    """Give the model what an earlier one has learned. Words that are new keep their own weights."""
    known_words = len(earlier.vocabulary)
    own = learned_state(model)
    inherited = {}
    for name, weight in learned_state(earlier).items():
        has_line_per_word = weight.shape[:1] == (known_words,)
        if name in own and has_line_per_word and own[name].shape[1:] == weight.shape[1:]:
            weight = torch.cat([weight, own[name][known_words:]])
        if name not in own or own[name].shape != weight.shape:
            raise UsageError(f"start_from is another model than this row's: {name} does not fit")
        inherited[name] = weight
    model.load_state_dict(inherited, strict=False)


def load_glove(model: Captioner, path: Path, tuned: bool, captions: list[str]) -> dict[str, float]:
    """Start the word embeddings from GloVe's, at the scale that they had.

    A word that GloVe lacks keeps its random vector. The result is the share of the vocabulary that
    GloVe has, and the share of the captions' running text.
    """
    vocabulary = model.vocabulary.words
    vectors, found = read_glove(path, vocabulary)  # (words, width) and (words,)
    weight = model.get_parameter("embedding.weight")
    if vectors.shape[1] != weight.shape[1] or not found.any():
        raise UsageError(
            f"{path}: has {found.sum()} of our words, {vectors.shape[1]} wide; "
            f"the model's width is {weight.shape[1]}"
        )

    standardised = torch.from_numpy(vectors[found] / vectors[found].std())
    with torch.no_grad():
        weight[torch.from_numpy(found)] = standardised * weight.std()
    weight.requires_grad_(tuned)

    counts = Counter(word for caption in captions for word in words(caption))
    covered = sum(counts[word] for word, there in zip(vocabulary, found, strict=True) if there)
    return {"words": float(found.mean()), "tokens": covered / counts.total()}
