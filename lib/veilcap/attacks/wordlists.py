"""Our versions of paper 2's two word lists: the meaningless filter (Table A.7) and similarity spaces (Table A.8)."""

from pathlib import Path

from veilcap.data.vocabulary import words
from veilcap.tabular import read_text

_MEANINGLESS = """
    a an the this that these those some any each every another other others both all no not
    one two three four five six seven eight nine ten
    's he she it they them him his her its their who which what there here
    is are was were be been being has have having does do can could may might will would
    and or but as so than then while when where because if very also just together
    of to in into inside on onto at by for from with without within about around against among between
    above below under underneath beneath over across along alongside through past toward towards
    up down off out outside near next beside behind before after during front top
"""
MEANINGLESS = frozenset(_MEANINGLESS.split())


def meaningful(text: str) -> list[str]:
    """The text's words outside the meaningless filter, each once."""
    return list(dict.fromkeys(word for word in words(text) if word not in MEANINGLESS))


def similar(word: str, more: Path | None = None) -> list[str]:
    """The word, then every word that shares a line with it in our list or in the file `more`.

    In a line with a colon, only the words before it bring the others along.
    """
    paths = [Path(__file__).with_name("similar.txt"), *([more] if more else [])]
    lines = [line.partition("#")[0] for path in paths for line in read_text(path).splitlines()]
    groups = [words(line) for line in lines if word in words(line.partition(":")[0])]
    return list(dict.fromkeys([word, *(other for group in groups for other in group)]))
