"""The photos that a command's arguments stand for."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from veilcap.photos.formats import photo_suffixes
from veilcap.support.errors import UsageError
from veilcap.support.files import PathLike, Paths, as_paths
from veilcap.support.progress import log

_VIDEOS = {".mov", ".mp4", ".m4v", ".avi", ".mkv", ".webm", ".3gp", ".mts", ".mpg", ".wmv"}


def list_photos(
    paths: Paths, recursive: bool = False, output: PathLike | None = None
) -> dict[Path, Path]:
    """Each file once, with the subfolder that it was found in.

    A folder stands for its pictures, hidden files aside, and what is left out of it is logged.
    `recursive` enters neither links nor the `output` folder. A named file is listed whether or not
    it exists, so that it fails by itself when it is read.
    """
    subfolders: dict[Path, Path] = {}
    seen = set()
    for path in as_paths(paths):
        for file in _photos_in(path, recursive, output) if path.is_dir() else [path]:
            spelling = os.path.normcase(file.absolute())
            if spelling not in seen:
                seen.add(spelling)
                subfolders[file] = file.relative_to(path).parent
    return subfolders


def _photos_in(folder: Path, recursive: bool, output: PathLike | None) -> list[Path]:
    by_kind = defaultdict(list)
    for kind, file in _walk(folder, recursive, output):
        by_kind[kind].append(file)
    photos = by_kind.pop("photos", [])
    if not photos:
        raise UsageError(
            f"{folder}: no photos in this folder (only --recursive enters the folders inside it)"
        )
    for kind, files in by_kind.items():
        log.info("left out %s (%d): %s", kind, len(files), ", ".join(map(str, files)))
    return photos


def _walk(folder: Path, recursive: bool, output: PathLike | None) -> Iterator[tuple[str, Path]]:
    """Each visible entry that is not entered, with what kind of thing it is."""
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith("."):
            continue
        if not entry.is_dir():
            yield _kind_of_file(entry), entry
        elif not recursive:
            yield "folders, which --recursive enters", entry
        elif entry.is_symlink() or not os.access(entry, os.R_OK | os.X_OK):
            yield "folders", entry
        elif output and entry.resolve() == Path(output).resolve():
            yield "the output folder", entry
        else:
            yield from _walk(entry, recursive, output)


def _kind_of_file(file: Path) -> str:
    suffix = file.suffix.lower()
    if suffix in photo_suffixes():
        return "photos"
    if suffix in _VIDEOS:
        return "videos"
    return "other files"
