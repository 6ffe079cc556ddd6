"""Our versions of paper 2's meaningless filter (Table A.7) and similarity spaces (Table A.8)."""

from collections.abc import Collection
from pathlib import Path

from veilcap.data.vocabulary import words
from veilcap.support.errors import UsageError
from veilcap.support.text_files import read_text

MEANINGLESS = frozenset(Path(__file__).with_name("meaningless.txt").read_text("utf-8").split())
SIMILAR_LIST = Path(__file__).with_name("similar.txt")
PLURAL_ENDINGS = {
    "": "s",
    "s": "ses",
    "x": "xes",
    "h": "hes",
    "o": "oes",
    "y": "ies",
    "f": "ves",
    "fe": "ves",
    "man": "men",
    "mouse": "mice",
    "foot": "feet",
    "tooth": "teeth",
    "person": "people",
    "child": "children",
}


def meaningful(text: str) -> list[str]:
    """The text's words outside the meaningless filter, each once."""
    kept = [word for word in words(text) if word not in MEANINGLESS]
    return list(dict.fromkeys(kept))


def with_plurals(given: Collection[str]) -> set[str]:
    """The words in both numbers, by their endings. Some are no words, but nobody says those."""
    forms = set()
    for word in given:
        for singular, plural in PLURAL_ENDINGS.items():
            if word.endswith(singular):
                forms.add(word.removesuffix(singular) + plural)
            if word.endswith(plural):
                forms.add(word.removesuffix(plural) + singular)
    return (forms - MEANINGLESS) | set(given)


def check_keyword(word: str) -> str:
    if words(word) != [word]:
        raise UsageError(f"a keyword is one lower-case word, and {word!r} is not")
    return word


def similar(word: str, more: Path | None = None) -> list[str]:
    """The word, and then every word that shares a line with it, in either number.

    The lines are those of our list, and of the file `more`. In a line with a colon, only the words
    before it bring the others along.
    """
    lines = read_text(SIMILAR_LIST).splitlines()
    if more:
        lines += read_text(more).splitlines()

    forms = with_plurals([word])
    found = [word]
    for line in lines:
        group, _, _comment = line.partition("#")
        leaders, _, _followers = group.partition(":")
        if forms.intersection(words(leaders)):
            found += words(group)
    return list(dict.fromkeys(found))
