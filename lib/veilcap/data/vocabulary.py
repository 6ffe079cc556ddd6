"""Words and their numbers."""

import difflib
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile

import regex

from veilcap.support.errors import UsageError, VeilcapWarning

PAD, START, END, UNKNOWN = range(4)
MARKS = ("<pad>", "<start>", "<end>", "<unk>")
_LETTERS = r"[\p{L}\p{N}][\p{L}\p{N}\p{M}\p{Join_Control}]*"  # vowel marks and joiners belong to their word
_WORD = regex.compile(rf"{_LETTERS}(?:-{_LETTERS})*|'s\b")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]"  # the last: Thai, Lao, Khmer, Burmese


def words(text: str) -> list[str]:
    """Lower-case words without punctuation. "t-shirt" stays whole and "'s" stands alone, as in COCO's scoring."""
    return _WORD.findall(unicodedata.normalize("NFC", text).lower().replace("’", "'"))


def check_spacing(captions: Iterable[str]) -> None:
    """Warn of sentences that `words` would take for one word, as Chinese, Japanese and Thai are written."""
    sentence = regex.compile(rf"^\S*{_UNSPACED}{{3}}\S*$|{_UNSPACED}{{15}}")
    if found := next(
        (text for text in captions if not text.isascii() and sentence.search(text)), None
    ):
        advice = (
            "words need spaces between them to be learnt or scored, so segment the captions first"
        )
        warnings.warn(f"{found!r:.40} counts as one word: {advice}", VeilcapWarning, stacklevel=3)


class Vocabulary:
    """The four marks, then the words from the most frequent to the least."""

    def __init__(self, known: Sequence[str]) -> None:
        self.words = (*MARKS, *known)
        self.index = {word: number for number, word in enumerate(self.words)}

    @classmethod
    def build(cls, captions: Iterable[str], min_count: int = 5) -> "Vocabulary":
        counts = Counter(word for caption in captions for word in words(caption))
        return cls(
            sorted(
                (word for word in counts if counts[word] >= min_count),
                key=lambda w: (-counts[w], w),
            )
        )

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: str) -> bool:
        return word in self.index

    def encode(self, text: str, strict: bool = False) -> list[int]:
        """The text's word numbers, then END. An unknown word becomes UNKNOWN, or with `strict` an error."""
        for word in words(text) if strict else ():
            if word not in self:
                near = difflib.get_close_matches(word, self.words[len(MARKS) :], n=4, cutoff=0.4)
                hint = f"; near words that it knows: {', '.join(near)}" if near else ""
                raise UsageError(f"the captioner does not know the word {word!r}{hint}")
        return [*(self.index.get(word, UNKNOWN) for word in words(text)), END]

    def decode(self, tokens: Iterable[int]) -> str:
        """The words up to the first END."""
        return " ".join(
            self.words[token] for token in takewhile(lambda token: token not in (END, PAD), tokens)
        )
