"""Words and their numbers."""

import difflib
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence

import regex

from veilcap.support.errors import UsageError, VeilcapWarning

PAD, START, END, UNKNOWN = range(4)
MARKS = ("<pad>", "<start>", "<end>", "<unk>")

# Letters and digits of any script. Vowel marks and joiners belong to their word.
_LETTERS = r"[\p{L}\p{N}][\p{L}\p{N}\p{M}\p{Join_Control}]*"
_WORD = regex.compile(rf"{_LETTERS}(?:-{_LETTERS})*|'s\b")
# Scripts that are written without spaces. The last class holds Thai, Lao, Khmer and Burmese.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]"
# Three such letters in a caption without any space, or fifteen in a row anywhere.
_UNSPACED_SENTENCE = rf"^\S*{_UNSPACED}{{3}}\S*$|{_UNSPACED}{{15}}"


def words(text: str) -> list[str]:
    """Lower-case words without punctuation.

    As in MSCOCO's scoring, "t-shirt" stays whole and "'s" stands alone.
    """
    text = unicodedata.normalize("NFC", text)
    text = text.lower().replace("’", "'")
    return _WORD.findall(text)


def check_spacing(captions: Iterable[str]) -> None:
    """Warn of a sentence that `words` would take for one word, as in Chinese, Japanese or Thai."""
    sentence = regex.compile(_UNSPACED_SENTENCE)
    for text in captions:
        if not text.isascii() and sentence.search(text):
            message = (
                f"{text!r:.40} counts as one word: words need spaces between them "
                "to be learnt or scored, so segment the captions first"
            )
            warnings.warn(message, VeilcapWarning, stacklevel=3)
            return


class Vocabulary:
    """The four marks, then the words from the most frequent to the least."""

    def __init__(self, known: Sequence[str]) -> None:
        self.words = (*MARKS, *known)
        self.index = {word: number for number, word in enumerate(self.words)}

    @classmethod
    def build(cls, captions: Iterable[str], min_count: int = 5) -> "Vocabulary":
        """The words that the captions have at least `min_count` times."""
        counts = Counter(word for caption in captions for word in words(caption))
        frequent = [word for word in counts if counts[word] >= min_count]
        frequent.sort(key=lambda word: (-counts[word], word))
        return cls(frequent)

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: str) -> bool:
        return word in self.index

    def encode(self, text: str, strict: bool = False) -> list[int]:
        """The numbers of the text's words, then END.

        An unknown word becomes UNKNOWN. With `strict`, it is an error.
        """
        said = words(text)
        if strict:
            for word in said:
                self._check_known(word)
        tokens = [self.index.get(word, UNKNOWN) for word in said]
        return [*tokens, END]

    def decode(self, tokens: Iterable[int]) -> str:
        """The words up to the first END."""
        said = []
        for token in tokens:
            if token in (END, PAD):
                break
            said.append(self.words[token])
        return " ".join(said)

    def _check_known(self, word: str) -> None:
        if word in self:
            return
        message = f"the captioner does not know the word {word!r}"
        near = difflib.get_close_matches(word, self.words[len(MARKS) :], n=4, cutoff=0.4)
        if near:
            message += f"; near words that it knows: {', '.join(near)}"
        raise UsageError(message)
