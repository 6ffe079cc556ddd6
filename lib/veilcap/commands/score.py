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


def score(results: Captions, references: Captions) -> dict[str, Any]:
    """Bleu_1 to Bleu_4, METEOR, ROUGE_L and CIDEr, times 100. METEOR is None without Java.

    Each side is a mapping from photo to captions, a caption file of any kind that we read, or a corpus's folder. A
    result finds its references by the photo's name, by its COCO id, or by its file name without folders and suffix.
    """
    said_in, said = _captions(results, "the results", "result")
    truths_in, truths = _captions(references, "the references", "caption")
    texts, aliases = defaultdict(list), defaultdict(set)
    for caption in (caption for caption in truths if caption.text):
        texts[caption.photo].append(caption.text)
    for photo, number in {(caption.photo, caption.id) for caption in truths if caption.text}:
        for alias in (*_aliases(photo), number):
            aliases[alias].add(photo)
    if unknown := [
        caption.photo for caption in said if aliases.keys().isdisjoint(_aliases(caption.photo))
    ]:
        share = f"{len(unknown)} of the {len(said)} photos of {said_in}"
        raise VeilcapError(f"{truths_in}: no reference for {share}, such as {unknown[0]}")
    candidates: dict[str, str] = {}
    for name, text, *_ in said:
        photo, *others = (
            [name]
            if name in texts
            else sorted(next(filter(None, map(aliases.get, _aliases(name)))))
        )
        if others:
            raise VeilcapError(f"{said_in}: {name} could be {photo} or {others[0]} of {truths_in}")
        if photo in candidates:
            raise VeilcapError(
                f"{said_in}: {photo} has more than one result; results come first, then references"
            )
        candidates[photo] = text
    return score_captions(candidates, texts).overall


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
    lines = (
        f"{metric:8} {'unavailable' if value is None else f'{value:5.1f}'}"
        for metric, value in scores.items()
    )
    print(json.dumps(scores) if as_json else "\n".join(lines))


def _captions(source: Captions, label: str, kind: str) -> tuple[str, list[Caption]]:
    if isinstance(source, Mapping):
        return label, list(from_mapping(label, source, kind))
    path = Path(source)
    return str(path), folder_captions(path) if path.is_dir() else read_captions(path, kind)


def _aliases(photo: str) -> list[str]:
    """The path's ever shorter endings; those with any suffix, as `protect` turns a.jpg into a.png; MSCOCO's id."""
    parts = PureWindowsPath(folded(photo)).parts
    endings = ["/".join(parts[start:]) for start in range(len(parts))]
    numbers = re.findall(r"(?:^|[\\/_])(?=\d{12}\b)0+(\d+)(?:\.\w+)?$", photo)
    return [*endings, *(re.sub(r"\.[a-z]\w*$", "", ending) + ".*" for ending in endings), *numbers]
