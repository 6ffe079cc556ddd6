"""Captions in one small text file for each photo, as `dog.txt` beside `dog.jpg`."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from veilcap.data.caption_files import Caption, from_mapping
from veilcap.photos import SUFFIXES
from veilcap.support.errors import VeilcapError
from veilcap.support.files import folded
from veilcap.support.text_files import read_text

TEXT_SUFFIXES = (".txt", ".caption")


def sidecar_captions(root: Path, files: Sequence[Path]) -> list[Caption]:
    """Each line of a photo's text file is a caption. Without any such line, the list is empty.

    A photo that has no caption gets an empty one, so that it is reported as skipped.
    """
    texts_by_stem = defaultdict(list)
    for file in files:
        if file.suffix.lower() in TEXT_SUFFIXES:
            texts_by_stem[folded(file.stem)].append(file)
    photos = [file for file in files if file.suffix.lower() in SUFFIXES]
    photo_folders = {photo.parent for photo in photos}

    captions = {}
    for photo in photos:
        named = texts_by_stem[folded(photo.stem)] + texts_by_stem[folded(photo.name)]
        sidecar = _sidecar_of(photo, named, photo_folders)
        lines = read_text(sidecar).splitlines() if sidecar else []
        # A line without a letter is blank, or is a box, as detectors keep them in such files.
        sentences = [line for line in lines if any(map(str.isalpha, line))]
        captions[photo.relative_to(root).as_posix()] = sentences
    if not any(captions.values()):
        return []

    found: list[Caption] = []
    for name, sentences in captions.items():
        for sentence in sentences or [""]:
            found.extend(from_mapping(str(root), {name: sentence}))
    return found


def _sidecar_of(photo: Path, named: list[Path], photo_folders: set[Path]) -> Path | None:
    """Of the text files with the photo's name, the one beside it, or one in a folder of texts."""
    beside = [file for file in named if file.parent == photo.parent]
    # As captions/train/1.txt is to images/train/1.jpg: the paths differ in one folder.
    apart = [
        file for file in named if file.parent not in photo_folders and _are_parallel(file, photo)
    ]
    sidecars = beside or apart
    if len(sidecars) > 1:
        raise VeilcapError(f"{photo}: its captions could be in {sidecars[0]} or {sidecars[1]}")
    return sidecars[0] if sidecars else None


def _are_parallel(text: Path, photo: Path) -> bool:
    if len(text.parts) != len(photo.parts):
        return False
    folders = zip(text.parent.parts, photo.parent.parts, strict=True)
    return sum(ours != theirs for ours, theirs in folders) == 1
