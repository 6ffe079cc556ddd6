"""Word vectors from a GloVe text file."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from veilcap.support.errors import VeilcapError
from veilcap.support.progress import log

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


def read_glove(path: str | Path, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The words' (len(words), D) float32 vectors, and which words the file has. The others' vectors are zero.

    The file is streamed, and only the wanted lines are parsed. A first line of two counts (word2vec's) is skipped.
    """
    wanted, vectors, width = set(words), dict[str, list[str]](), 0
    with Path(path).open(encoding="utf-8-sig", errors="replace") as stream:
        for number, line in enumerate(stream, 1):
            if re.fullmatch(r"\s*|\d+\s\d+\s*", line) or (
                width and line.split(maxsplit=1)[0] not in wanted
            ):
                continue
            word, *values = line.split()
            if len(values) > (width := width or len(values)) and not _NUMBER.fullmatch(values[0]):
                continue  # the 840B set has entries with spaces in them, such as "at name@domain.com"
            if not values or len(values) != width or not all(map(_NUMBER.fullmatch, values)):
                raise VeilcapError(
                    f"{path}, line {number}: not GloVe text, a word and as many numbers as the others"
                )
            vectors.setdefault(word, values)
            wanted.discard(word)
    if not vectors:
        raise VeilcapError(f"{path}, line 1: holds no vectors")
    found = np.array([word in vectors for word in words], bool)
    log.info("%s: has vectors for %d of %d words", path, found.sum(), len(words))
    return np.array([vectors.get(word, ["0"] * width) for word in words], np.float32), found
