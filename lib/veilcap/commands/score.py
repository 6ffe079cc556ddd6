"""`score`: captions against references, from files or from memory."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

from typer import Argument, Option

from veilcap.data.caption_files import Caption, from_mapping, read_captions
from veilcap.data.readers import folder_captions
from veilcap.evaluation.captions import score_captions
from veilcap.support.errors import VeilcapError
from veilcap.support.files import PathLike, folded

Captions = PathLike | Mapping[Any, str | Sequence[str]]

_SUFFIX = re.compile(r"\.[a-z]\w*$")
# MSCOCO's files end in their id, padded to twelve digits: COCO_val2014_000000000042.jpg.
_COCO_ID = re.compile(r"(?:^|[\\/_])(?=\d{12}\b)0+(\d+)(?:\.\w+)?$")


def score(results: Captions, references: Captions) -> dict[str, Any]:
    """Bleu_1 to Bleu_4, METEOR, ROUGE_L and CIDEr, times 100. METEOR is None without Java.

    Each side is a mapping from photo to captions, a caption file of any kind that we read, or a
    corpus's folder. A result finds its references by the photo's name, by its COCO id, or by its
    file name without folders and suffix.
    """
    results_name, said = _captions(results, "the results", "result")
    references_name, truths = _captions(references, "the references", "caption")
    known = _References(truths)

    matches = known.match(said)
    unknown = [result.photo for result, photos in zip(said, matches, strict=True) if not photos]
    if unknown:
        share = f"{len(unknown)} of the {len(said)} photos of {results_name}"
        raise VeilcapError(f"{references_name}: no reference for {share}, such as {unknown[0]}")

    candidates: dict[str, str] = {}
    for result, (photo, *others) in zip(said, matches, strict=True):
        if others:
            choices = f"{photo} or {others[0]} of {references_name}"
            raise VeilcapError(f"{results_name}: {result.photo} could be {choices}")
        if photo in candidates:
            raise VeilcapError(
                f"{results_name}: {photo} has more than one result; "
                "results come first, then references"
            )
        candidates[photo] = result.text
    return score_captions(candidates, known.texts).overall


def score_command(
    results: Annotated[
        Path, Argument(help="One caption a photo: JSON, as COCO's or `caption --json`'s, or CSV.")
    ],
    references: Annotated[
        Path, Argument(help="The true captions: a caption file, or a corpus's folder.")
    ],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score captions with BLEU, METEOR, ROUGE-L and CIDEr, times 100. METEOR needs Java."""
    scores = score(results, references)
    if as_json:
        print(json.dumps(scores))
        return
    for metric, value in scores.items():
        shown = "unavailable" if value is None else f"{value:5.1f}"
        print(f"{metric:8} {shown}")


class _References:
    """The true captions by photo, and the names and ids by which a result may call each photo."""

    def __init__(self, captions: list[Caption]) -> None:
        self.texts: dict[str, list[str]] = defaultdict(list)
        self._by_id: dict[str, set[str]] = defaultdict(set)
        for caption in captions:
            if caption.text:
                self.texts[caption.photo].append(caption.text)
                self._by_id[caption.id or caption.photo].add(caption.photo)

        self._by_alias: dict[str, set[str]] = defaultdict(set)
        for photo in self.texts:
            for alias in _aliases(photo):
                self._by_alias[alias].add(photo)
        self._have_only_ids = all(photo.isdigit() for photo in self.texts)

    def match(self, results: list[Caption]) -> list[list[str]]:
        """For each result, the photos that fit it best. It can be scored if there is exactly one.

        A number such as 6 may be an id, or stand for 6.jpg. All of a file's numbers are taken in
        the same way: as ids, unless more of them fit as names.
        """
        as_ids = [self._photos_for(result, by_id=True) for result in results]
        as_names = [self._photos_for(result, by_id=False) for result in results]
        if as_names.count([]) < as_ids.count([]):
            return as_names
        return as_ids

    def _photos_for(self, result: Caption, by_id: bool) -> list[str]:
        if by_id and result.photo.isdigit():
            return sorted(self._by_id.get(result.photo, ()))
        if by_id and result.id and self._have_only_ids:
            return sorted(self._by_id.get(result.id, ()))

        if result.photo in self.texts:
            return [result.photo]
        for alias in _aliases(result.photo):
            if alias in self._by_alias:
                return sorted(self._by_alias[alias])
        for other_id in (result.photo, *_COCO_ID.findall(result.photo)):
            if by_id and other_id in self._by_id:
                return sorted(self._by_id[other_id])
        return []


def _captions(source: Captions, label: str, kind: str) -> tuple[str, list[Caption]]:
    """What to call the source in a message, and its captions."""
    if isinstance(source, Mapping):
        return label, list(from_mapping(label, source, kind))
    path = Path(source)
    if path.is_dir():
        return str(path), folder_captions(path)
    return str(path), read_captions(path, kind)


def _aliases(photo: str) -> list[str]:
    """The other names of a photo, the most exact first."""
    parts = PureWindowsPath(folded(photo)).parts  # which takes both kinds of slash
    endings = ["/".join(parts[start:]) for start in range(len(parts))]
    # `protect` turns a.jpg into a.png.
    with_any_suffix = [_SUFFIX.sub("", ending) + ".*" for ending in endings]
    return [*endings, *with_any_suffix, *_COCO_ID.findall(photo)]
