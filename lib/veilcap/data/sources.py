"""Finding the data that a row names."""

import os
from pathlib import Path
from typing import Any

from veilcap.data.corpus import Corpus, Example
from veilcap.data.readers import load_corpus
from veilcap.data.regions import Edges, corpus_regions, regions_digest
from veilcap.data.samples import SAMPLES
from veilcap.data.scenes import draw_scenes
from veilcap.errors import UsageError
from veilcap.files import cache_dir
from veilcap.plugins import code_digest, is_own, resolve

SCENES = 600


class Sources:
    """The corpora, regions and word vectors under one data folder, each read once."""

    def __init__(self, data_dir: Path | None) -> None:
        self.data_dir = data_dir
        self._corpora: dict[str, Corpus] = {}
        self._regions: dict[tuple[str, str], dict[str, list[Edges]]] = {}

    def corpus(self, name: str) -> Corpus:
        key = name + code_digest(name) if is_own(name) else name  # a notebook may define it anew
        if key not in self._corpora:
            corpus = self._read(name)
            for split, examples in corpus.splits.items():
                if not examples:
                    raise UsageError(f"the corpus {corpus.name} has no photos in its {split} split")
            self._corpora[key] = corpus
        return self._corpora[key]

    def regions(self, name: str, kind: str) -> dict[str, list[Edges]]:
        corpus = self.corpus(name)
        if (corpus.fingerprint, kind) not in self._regions:
            self._regions[corpus.fingerprint, kind] = corpus_regions(corpus, kind)
        return self._regions[corpus.fingerprint, kind]

    def describe(self, name: str, kind: str = "none") -> dict[str, Any]:
        """A record's `data` field."""
        corpus = self.corpus(name)
        sizes = {split: len(examples) for split, examples in corpus.splits.items()}
        data = {"name": corpus.name, "sizes": sizes, "fingerprint": corpus.fingerprint}
        return data if kind in ("none", "whole") else data | {"regions": regions_digest(self.regions(name, kind))}

    def glove(self) -> Path:
        """The file that VEILCAP_GLOVE names, or one in a `glove` folder in or beside the data, or the fetched one."""
        if named := os.environ.get("VEILCAP_GLOVE"):
            return Path(named)
        for folder in [self.data_dir, self.data_dir.absolute().parent, cache_dir()] if self.data_dir else [cache_dir()]:
            if found := sorted(folder.glob("glove/*300d*.txt")):
                return found[0]
        raise UsageError("this row needs GloVe vectors: run `veilcap fetch glove`, or set VEILCAP_GLOVE to a text file")

    def _read(self, name: str) -> Corpus:
        if is_own(name):
            corpus = resolve(name)(self.data_dir)
            if not isinstance(corpus, Corpus):
                raise UsageError(f"{name} must return a Corpus, not {type(corpus).__name__}")
            return _checked(corpus, name)
        if name == "samples":  # for pictures that may be published; it is never trained on
            photos = tuple(Example(photo.name, photo.path, photo.captions) for photo in SAMPLES.values())
            return Corpus(name, photos, photos, photos)
        if name == "scenes":
            return draw_scenes(cache_dir() / "scenes", SCENES, seed=0)
        if self.data_dir is not None:
            return load_corpus(self.data_dir, None if name == "any" else name)
        if (cache_dir() / name).is_dir():
            return load_corpus(cache_dir() / name, name)
        fetch = ", or run `veilcap fetch flickr8k`" if name == "flickr8k" else ""
        raise UsageError(f"this needs a corpus ({name}): give its folder as --data or data_dir{fetch}")


def _checked(corpus: Corpus, name: str) -> Corpus:
    """A user's own corpus, whose mistakes would otherwise show late, or only as too good a score."""
    places: dict[str | Path, str] = {}
    for split, examples in corpus.splits.items():
        for example in examples:
            if (
                not isinstance(example, Example)
                or not isinstance(example.path, Path)
                or not isinstance(example.captions, tuple | list)
            ):
                raise UsageError(f"{name}: each photo must be an Example with a Path and a tuple of captions")
            for key in (example.name, example.path):
                if places.setdefault(key, split) != split:
                    raise UsageError(f"{name}: {key} is in both its {places[key]} split and its {split} split")
    return corpus
