"""`score`: captions against references, from files or from memory."""

import json
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from veilcap.data.caption_files import Caption, read_captions
from veilcap.data.readers import folder_captions
from veilcap.errors import VeilcapError
from veilcap.evaluation.captions import score_captions
from veilcap.files import PathLike

Captions = PathLike | Mapping[Any, str | Sequence[str]]


def score(results: Captions, references: Captions) -> dict[str, Any]:
    """Bleu_1 to Bleu_4, METEOR, ROUGE_L and CIDEr, times 100. METEOR is None without Java.

    Each side is a mapping from photo to captions, a caption file of any kind that we read, or a corpus's folder. A
    result finds its references by the photo's name, by its COCO id, or by its file name without folders and suffix.
    """
    said_in, said = _captions(results, "the results")
    truths_in, truths = _captions(references, "the references")
    texts: dict[str, list[str]] = {}
    aliases: dict[str, set[str]] = {}
    for caption in truths:
        if caption.text:
            texts.setdefault(caption.photo, []).append(caption.text)
            for alias in (*_aliases(caption.photo), caption.id):
                aliases.setdefault(alias, set()).add(caption.photo)

    candidates: dict[str, str] = {}
    unknown = []
    for caption in said:
        photos = {caption.photo} & texts.keys() or next(
            (aliases[e] for e in _aliases(caption.photo) if e in aliases), set()
        )
        if not photos:
            unknown.append(caption.photo)
        elif len(photos) > 1:
            raise VeilcapError(f"{said_in}: {caption.photo} could be {' or '.join(sorted(photos)[:2])} of {truths_in}")
        elif (photo := min(photos)) in candidates:
            raise VeilcapError(f"{said_in}: {photo} has more than one result; results come first, then references")
        else:
            candidates[photo] = caption.text
    if unknown:
        raise VeilcapError(
            f"{truths_in}: no reference for {len(unknown)} of the {len(said)} photos of {said_in}, such as {unknown[0]}"
        )
    return score_captions(candidates, texts).overall


def score_command(
    results: Annotated[
        Path, typer.Argument(help="One caption a photo: JSON, as COCO's or `caption --json`'s, or CSV.")
    ],
    references: Annotated[Path, typer.Argument(help="The true captions: a caption file, or a corpus's folder.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score captions with BLEU, METEOR, ROUGE-L and CIDEr, times 100. METEOR needs Java."""
    scores = score(results, references)
    if as_json:
        print(json.dumps(scores))
        return
    for metric, value in scores.items():
        print(f"{metric:8}", "unavailable" if value is None else f"{value:5.1f}")


def _captions(source: Captions, label: str) -> tuple[str, list[Caption]]:
    if isinstance(source, Mapping):
        lists = {str(photo): [texts] if isinstance(texts, str) else texts for photo, texts in source.items()}
        return label, [Caption(photo, text) for photo, texts in lists.items() for text in texts]
    path = Path(source)
    return str(path), folder_captions(path) if path.is_dir() else read_captions(path)


def _aliases(photo: str) -> list[str]:
    """The path and its ever shorter endings; then those with any suffix, since `protect` turns a.jpg into a.png."""
    parts = unicodedata.normalize("NFC", photo).replace("\\", "/").split("/")
    endings = ["/".join(parts[start:]) for start in range(len(parts))]
    return endings + [f"{ending.rpartition('.')[0]}.*" for ending in endings if "." in parts[-1]]
