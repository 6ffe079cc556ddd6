"""Word vectors from a GloVe text file."""

import codecs
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from veilcap.errors import VeilcapError
from veilcap.progress import log


def read_glove(path: str | Path, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The words' (len(words), D) float32 vectors, and which words the file has. The others' vectors are zero.

    The file is streamed, and only the wanted lines are parsed. A first line of two counts (word2vec's) is skipped.
    """
    wanted = {word.encode() for word in words}
    vectors: dict[bytes, np.ndarray] = {}
    try:
        with Path(path).open("rb") as stream:
            first, start = stream.readline().removeprefix(codecs.BOM_UTF8), 1
            if len(first.split()) == 2 and all(part.isdigit() for part in first.split()):
                first, start = stream.readline(), 2
            width = len(first.split()) - 1
            if width < 1 or _numbers(first.split()[1:]) is None:
                raise VeilcapError(f"{path}, line {start}: not GloVe text, a word and then numbers; is it unpacked?")
            for number, line in enumerate(chain([first], stream), start):
                parts = line.split(maxsplit=1)
                if not parts or parts[0] not in wanted or parts[0] in vectors:
                    continue
                values = line.split()[1:]
                if len(values) > width and _numbers(values[:1]) is None:
                    continue  # the 840B set has entries with spaces in them, such as "at name@domain.com"
                if len(values) != width or (vector := _numbers(values)) is None:
                    raise VeilcapError(f"{path}, line {number}: expected a word and {width} numbers")
                vectors[parts[0]] = vector
    except OSError as error:
        raise VeilcapError(f"{path}: {error.strerror}") from None
    found = np.array([word.encode() in vectors for word in words], bool)
    table = np.zeros((len(words), width), np.float32)
    for row in np.flatnonzero(found).tolist():
        table[row] = vectors[words[row].encode()]
    log.info("%s: has vectors for %d of %d words", path, found.sum(), len(words))
    return table, found


def _numbers(values: list[bytes]) -> np.ndarray | None:
    try:
        vector = np.array([float(value) for value in values], np.float32)
    except ValueError:
        return None
    return vector if np.isfinite(vector).all() else None
