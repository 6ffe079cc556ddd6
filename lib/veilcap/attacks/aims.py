"""What a photo should seem to show to any captioner. An aim is about meaning, and not wording."""

import re
from dataclasses import dataclass, replace
from functools import cache
from itertools import dropwhile, takewhile

from veilcap.attacks.wordlists import MEANINGLESS, similar, with_plurals
from veilcap.data.vocabulary import words
from veilcap.models.settings import SIGLIPS
from veilcap.models.siglip import SiglipText
from veilcap.photos import Photo
from veilcap.support.errors import UsageError

# Words that name no subject.
VAGUE = {
    *similar("white"),  # every colour
    *("large", "small", "big", "little", "young", "cute", "happy"),
    *("image", "photo", "picture", "see", "shows", "taken", "we"),
}
NOUNS_IN_ING = {
    *("building", "ceiling", "clothing", "drawing", "king"),
    *("painting", "ring", "swing", "wedding", "wing"),
}
# As in "in this image we can see" and "the photo shows".
_LEAD_IN = re.compile(
    r"^(in )?(this|the) (image|photo|picture) ((we|i) can see|there (is|are)|\S+s) "
)
# As in "a close up of" and "a group of", but not "a bus full of".
_SOME_OF = re.compile(r"^(an? |the )?(\S+ )?(?!(full|made|out|outside|inside|ahead) )\S+ of ")

text_encoder = cache(SiglipText)


@dataclass(frozen=True)
class Aim:
    """The photo should move `toward` a sentence or a picture, or else away from what it shows.

    The aim is met by a caption that has one of the `named` words and none of the `hidden` ones. If
    the hidden words are of several subjects, `groups` has the words of each.
    """

    toward: str | Photo = ""
    named: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    groups: tuple[tuple[str, ...], ...] = ()

    def given(self, clean: str) -> "Aim":
        """With nothing to name or hide, the aim is to scramble this caption."""
        if self.named or self.hidden:
            return self
        said = set(words(clean)) - MEANINGLESS - VAGUE
        hidden = {other for word in said for other in similar(word)}
        return replace(self, hidden=tuple(sorted(hidden)))

    def met(self, caption: str) -> bool:
        said = set(words(caption))
        if not said or said & with_plurals(self.hidden):
            return False
        return not self.named or bool(said & with_plurals(self.named))


def about(sentence: str, like: Photo | None = None) -> Aim:
    """The aim of having the sentence's subject named, by moving toward it or toward a photo.

    The subject is the noun of its first phrase that SigLIP finds nearest to the whole sentence.
    """
    phrase = _first_phrase(sentence)
    if not phrase:
        raise UsageError(f"the sentence {sentence!r} names no subject")

    # A participle may follow the subject ("a dog wearing a hat") or lead it ("a sleeping cat").
    leading_nouns = list(takewhile(_may_be_noun, phrase))
    candidates = leading_nouns or list(filter(_may_be_noun, phrase)) or phrase

    prompts = [f"a photo of {text}." for text in (sentence, *candidates)]
    vectors = text_encoder(SIGLIPS[-1]).vectors(prompts)
    similarities = vectors[1:] @ vectors[0]
    subject = candidates[int(similarities.argmax())]
    return Aim(like or sentence, tuple(similar(subject)))


def _first_phrase(sentence: str) -> list[str]:
    """The first run of meaningful words, after any lead-in and without the vague ones."""
    text = " ".join(words(sentence))
    text = _LEAD_IN.sub("", text)
    text = _SOME_OF.sub("", text)
    specific = [word for word in text.split() if word not in VAGUE]
    from_phrase_on = dropwhile(lambda word: word in MEANINGLESS, specific)
    return list(takewhile(lambda word: word not in MEANINGLESS, from_phrase_on))


def _may_be_noun(word: str) -> bool:
    return word in NOUNS_IN_ING or not word.endswith("ing")
