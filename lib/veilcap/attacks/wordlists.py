"""Our versions of paper 2's two word lists: the meaningless filter (Table A.7) and similarity spaces (Table A.8)."""

from collections.abc import Collection
from pathlib import Path

from veilcap.data.vocabulary import words
from veilcap.support.errors import UsageError
from veilcap.support.text_files import read_text

MEANINGLESS = frozenset(Path(__file__).with_name("meaningless.txt").read_text("utf-8").split())
_PLURALS = {
    "": "s",
    "s": "ses",
    "x": "xes",
    "h": "hes",
    "o": "oes",
    "y": "ies",
    "f": "ves",
    "fe": "ves",
}
_PLURALS |= {
    "man": "men",
    "mouse": "mice",
    "foot": "feet",
    "tooth": "teeth",
    "person": "people",
    "child": "children",
}


def meaningful(text: str) -> list[str]:
    """The text's words outside the meaningless filter, each once."""
    return list(dict.fromkeys(word for word in words(text) if word not in MEANINGLESS))


def with_plurals(some: Collection[str]) -> set[str]:
    """The words in both numbers, by their endings. Among them are some that are no words, which nobody says."""
    swaps = [*_PLURALS.items(), *((many, one) for one, many in _PLURALS.items())]
    return {
        word.removesuffix(a) + b for a, b in swaps for word in some if word.endswith(a)
    } - MEANINGLESS | set(some)


def check_keyword(word: str) -> str:
    if words(word) != [word]:
        raise UsageError(f"a keyword is one lower-case word, and {word!r} is not")
    return word


def similar(word: str, more: Path | None = None) -> list[str]:
    """The word, then every word that shares a line with it, in either number, in our list or in the file `more`.

    In a line with a colon, only the words before it bring the others along.
    """
    paths = [Path(__file__).with_name("similar.txt"), *([more] if more else [])]
    lines = [line.partition("#")[0] for path in paths for line in read_text(path).splitlines()]
    forms = with_plurals([word])
    groups = [words(line) for line in lines if forms.intersection(words(line.partition(":")[0]))]
    return list(dict.fromkeys([word, *(other for group in groups for other in group)]))
