"""Notes on the files that `protect` has written, so that a later run knows what each one holds.

A protected file cannot say so itself: its sender may have no key to it, and a digest of the
original, in the open, would let anyone test guesses at the hidden regions. So the notes stay in the
user's cache. Without them nothing is lost, and a file that is there is only replaced by `--force`.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from veilcap.protection.envelope import Original
from veilcap.regions.boxes import Box, Size
from veilcap.regions.corrections import Corrections
from veilcap.support.errors import UsageError
from veilcap.support.files import atomic, cache_dir


@dataclass(frozen=True)
class Note:
    """What one protected file was made from."""

    original: str  # the digest of its name and bytes
    modified: int | None
    settings: str  # the digest of the recipients, the options and the search
    size: Size
    found: tuple[Box, ...]
    corrections: Corrections

    @property
    def boxes(self) -> list[Box]:
        return self.corrections.applied(self.found)


def digest_of(original: Original) -> str:
    return _digest(os.fsencode(original.name), original.content)


def note_on(protected: Path) -> Note | None:
    """The note on a file, if it is there and is still as it was written."""
    try:
        fields = json.loads(_note_file(protected.read_bytes()).read_bytes())
        return Note(
            original=fields["original"],
            modified=fields["modified"],
            settings=fields["settings"],
            size=tuple(fields["size"]),
            found=_boxes(fields["found"]),
            corrections=Corrections(
                added=_boxes(fields["corrections"]["added"]),
                dropped=_boxes(fields["corrections"]["dropped"]),
            ),
        )
    except (OSError, ValueError, KeyError, TypeError):
        return None


def keep_note(protected: bytes, note: Note) -> None:
    _keep(_note_file(protected), json.dumps(asdict(note)).encode())


def places_of(photos: Iterable[Path], output: Path) -> dict[Path, Path]:
    """The files that earlier runs into this folder wrote for the photos, where they still are."""
    places = {}
    for photo in photos:
        with suppress(OSError):
            place = output / os.fsdecode(_place_file(photo, output).read_bytes())
            if place.is_file():
                places[photo] = place
    return places


def keep_place(photo: Path, output: Path, place: Path) -> None:
    _keep(_place_file(photo, output), os.fsencode(place.relative_to(output)))


def _note_file(protected: bytes) -> Path:
    """Named by the protected file's bytes, so that it is found wherever that file has moved."""
    return cache_dir() / "protected" / f"{_digest(protected)}.json"


def _place_file(photo: Path, output: Path) -> Path:
    paths = os.fsencode(photo.resolve()), os.fsencode(output.resolve())
    return cache_dir() / "protected" / f"{_digest(*paths)}.place"


def _keep(path: Path, content: bytes) -> None:
    # A cache that cannot be written should not keep anyone from protecting a photo.
    with suppress(OSError, UsageError), atomic(path, sync=False, private=True) as stream:
        stream.write(content)


def _boxes(fields: list[dict[str, Any]]) -> tuple[Box, ...]:
    return tuple(Box(**box) for box in fields)


def _digest(*parts: bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8))
        digest.update(part)
    return digest.hexdigest()
