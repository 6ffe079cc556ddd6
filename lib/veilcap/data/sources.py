"""Finding the data that a row names."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from veilcap.data.corpus import Corpus, Example
from veilcap.data.readers import load_corpus
from veilcap.data.regions import Edges, corpus_regions, regions_digest
from veilcap.data.samples import SAMPLES
from veilcap.data.scenes import draw_scenes
from veilcap.support.errors import UsageError
from veilcap.support.files import cache_dir
from veilcap.support.plugins import code_digest, is_own, resolve

SCENES = 600
COCO_SAMPLE = (
    Path(__file__).parent / "coco-sample.json"
)  # the ids of its MSCOCO 2014 photos, by split


class Sources:
    """The corpora, regions and word vectors under one data folder, each read once."""

    def __init__(self, data_dir: Path | None) -> None:
        self.data_dir = data_dir
        self._corpora: dict[str, Corpus] = {}
        self._regions: dict[tuple[str, str], dict[str, list[Edges]]] = {}

    def corpus(self, name: str) -> Corpus:
        key = name + "".join(
            map(code_digest, filter(is_own, parts(name)))
        )  # a notebook may define it anew
        if key not in self._corpora:
            corpus = self._read(name)
            for split, examples in corpus.splits.items():
                if not examples:
                    raise UsageError(f"the corpus {corpus.name} has no photos in its {split} split")
            self._corpora[key] = corpus
        return self._corpora[key]

    def regions(self, name: str, kind: str) -> dict[str, list[Edges]]:
        if _is_joined(name):
            return {
                photo: edges
                for part in parts(name)
                for photo, edges in self.regions(part, kind).items()
            }
        corpus = self.corpus(name)
        if (corpus.fingerprint, kind) not in self._regions:
            self._regions[corpus.fingerprint, kind] = corpus_regions(corpus, kind)
        return self._regions[corpus.fingerprint, kind]

    def describe(self, name: str, kind: str = "none") -> dict[str, Any]:
        """A record's `data` field."""
        corpus = self.corpus(name)
        sizes = {split: len(examples) for split, examples in corpus.splits.items()}
        data = {"name": corpus.name, "sizes": sizes, "fingerprint": corpus.fingerprint}
        return (
            data
            if kind in ("none", "whole")
            else data | {"regions": regions_digest(self.regions(name, kind))}
        )

    def glove(self) -> Path:
        """The file that VEILCAP_GLOVE names, or one in a `glove` folder in or beside the data, or the fetched one."""
        if named := os.environ.get("VEILCAP_GLOVE"):
            return Path(named)
        for folder in (
            [self.data_dir, self.data_dir.absolute().parent, cache_dir()]
            if self.data_dir
            else [cache_dir()]
        ):
            if found := sorted(folder.glob("glove/*300d*.txt")):
                return found[0]
        raise UsageError(
            "this row needs GloVe vectors: run `veilcap fetch glove`, or set VEILCAP_GLOVE to a text file"
        )

    def _read(self, name: str) -> Corpus:
        if _is_joined(
            name
        ):  # scores of two corpora do not mix, so the test split is the first one's
            train = sum((self.corpus(part).train[:most] for part, most in parts(name).items()), ())
            each = [self.corpus(part) for part in parts(name)]
            return _checked(
                Corpus(name, train, sum((one.dev for one in each), ()), each[0].test), name
            )
        if is_own(name):
            corpus = resolve(name)(self.data_dir)
            if not isinstance(corpus, Corpus):
                raise UsageError(f"{name} must return a Corpus, not {type(corpus).__name__}")
            return _checked(corpus, name)
        if name == "samples":  # for pictures that may be published; it is never trained on
            photos = tuple(
                Example(photo.name, photo.path, photo.captions) for photo in SAMPLES.values()
            )
            return Corpus(name, photos, photos, photos)
        if name == "scenes":
            return draw_scenes(cache_dir() / "scenes", SCENES, seed=0)
        if name == "coco-sample" and self.data_dir is not None:
            beside = [
                folder / "mscoco" for folder in (self.data_dir, self.data_dir.absolute().parent)
            ]
            return _coco_sample(next(filter(Path.is_dir, beside), self.data_dir))
        if self.data_dir is not None:
            return load_corpus(self.data_dir, None if name == "any" else name)
        if (cache_dir() / name).is_dir():
            return load_corpus(cache_dir() / name, name)
        fetch = ", or run `veilcap fetch flickr8k`" if name == "flickr8k" else ""
        raise UsageError(
            f"this needs a corpus ({name}): give its folder as --data or data_dir{fetch}"
        )


def parts(name: str) -> dict[str, int | None]:
    """The corpora that a name such as "flickr8k[3000]+coco" joins, each with the most training photos to take."""
    found = re.findall(r"([^+]+?)(?:\[(\d+)\])?(?:\+|$)", name) or [(name, "")]
    return {part: int(most) if most else None for part, most in found}


def _is_joined(name: str) -> bool:
    """Whether it names several corpora, or the first photos of one."""
    return list(parts(name)) != [name]


def _coco_sample(folder: Path) -> Corpus:
    """The published choice of photos and splits, from any copy of MSCOCO 2014 that holds them."""
    photos = {
        int(each.path.stem[-12:]): each
        for split in load_corpus(folder, "coco").splits.values()
        for each in split
    }
    splits = json.loads(COCO_SAMPLE.read_bytes())["ids"].values()
    if missing := [number for split in splits for number in split if number not in photos]:
        raise UsageError(
            f"{folder}: lacks {len(missing)} photos of the MSCOCO sample, such as number {missing[0]}"
        )
    chosen = ([photos[number] for number in split] for split in splits)
    return Corpus(
        "coco-sample",
        *(tuple(replace(e, captions=e.captions[:5]) for e in split) for split in chosen),
    )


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
                raise UsageError(
                    f"{name}: each photo must be an Example with a Path and a tuple of captions"
                )
            for key in (example.name, example.path):
                if places.setdefault(key, split) != split:
                    raise UsageError(
                        f"{name}: {key} is in both its {places[key]} split and its {split} split"
                    )
    return corpus
