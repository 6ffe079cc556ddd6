"""Word vectors from a GloVe text file, which has a word and its numbers on each line."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from veilcap.support.errors import VeilcapError
from veilcap.support.progress import log

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_NO_VECTOR = re.compile(r"\s*|\d+\s\d+\s*")  # a blank line, or word2vec's first line of two counts


def read_glove(path: str | Path, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The words' float32 vectors (len(words), D), and which of the words the file has.

    The others' vectors are zero. The file is streamed, and only the wanted lines are parsed.
    """
    wanted = set(words)
    vectors: dict[str, list[str]] = {}
    width = 0  # until the first vector, wanted or not, has told it
    with Path(path).open(encoding="utf-8-sig", errors="replace") as stream:
        for number, line in enumerate(stream, 1):
            if _NO_VECTOR.fullmatch(line):
                continue
            if width and line.split(maxsplit=1)[0] not in wanted:
                continue
            word, *values = line.split()
            width = width or len(values)
            if len(values) > width and not _NUMBER.fullmatch(values[0]):
                continue  # the 840B set has entries with spaces, such as "at name@domain.com"
            if not values or len(values) != width or not all(map(_NUMBER.fullmatch, values)):
                raise VeilcapError(
                    f"{path}, line {number}: "
                    "not GloVe text, a word and as many numbers as the others"
                )
            vectors[word] = values
            wanted.discard(word)
    if not vectors:
        raise VeilcapError(f"{path}, line 1: holds no vectors")

    found = np.array([word in vectors for word in words], bool)
    log.info("%s: has vectors for %d of %d words", path, found.sum(), len(words))
    zeros = ["0"] * width
    table = np.array([vectors.get(word, zeros) for word in words], np.float32)
    return table, found
