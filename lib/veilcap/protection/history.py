"""Notes on the files that `protect` has written, so that a later run knows what each one holds.

A protected file cannot say so itself: its sender may have no key to it, and a digest of the
original, in the open, would let anyone test guesses at the hidden regions. So the notes stay in the
user's cache. Without them no photo is lost, and a file that is there is only replaced by `--force`.
"""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from veilcap.protection.destinations import is_folder
from veilcap.regions.boxes import Box, Size
from veilcap.regions.corrections import Corrections
from veilcap.support.errors import UsageError
from veilcap.support.files import atomic, cache_dir

TAIL_BYTES = 64  # a file ends in ciphertext, so these tell it from every other


@dataclass(frozen=True)
class Note:
    """What one protected file was made from."""

    source: str  # the photo's absolute path
    original: str  # the digest of its bytes
    modified: int | None
    size: Size
    found: tuple[Box, ...]
    corrections: Corrections
    settings: str  # the digest of the recipients, the options and the search
    depth: int  # how far below the run's output the file lies: 0 if it is that output
    protected: str = ""  # the digest of the file as it was written

    @property
    def name(self) -> str:
        return Path(self.source).name

    @property
    def boxes(self) -> list[Box]:
        return self.corrections.applied(self.found)

    @property
    def recipe(self) -> tuple[object, ...]:
        """All that decides what the file shows and gives back."""
        return self.name, self.original, self.modified, self.settings, self.boxes


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def source_of(photo: Path) -> str:
    """Its absolute path. Two links to one photo stay two, as each gets an output of its own."""
    return str(photo.parent.resolve() / photo.name)


def keep_note(protected: bytes, note: Note) -> None:
    # A cache that cannot be written should not keep anyone from protecting a photo.
    path = _note_file(protected[-TAIL_BYTES:])
    with suppress(OSError, UsageError), atomic(path, sync=False, private=True) as stream:
        stream.write(json.dumps(asdict(note)).encode())


def note_on(protected: Path) -> Note | None:
    """The note on a file, wherever that file has moved since."""
    try:
        with protected.open("rb") as stream:
            stream.seek(-TAIL_BYTES, os.SEEK_END)
            fields = json.loads(_note_file(stream.read()).read_bytes())
        corrections = fields["corrections"]
        fields["corrections"] = Corrections(
            _boxes(corrections["added"]), _boxes(corrections["dropped"])
        )
        fields["found"] = _boxes(fields["found"])
        fields["size"] = tuple(fields["size"])
        return Note(**fields)
    except (OSError, ValueError, KeyError, TypeError):
        return None


def notes_in(output: Path) -> dict[Path, Note]:
    """The notes on what runs into this output, or into a folder around it, have left there."""
    notes = {}
    for file, depth in _files_in(output, 1) if is_folder(output) else [(output, 0)]:
        note = note_on(file)
        if note and depth <= note.depth:  # or it is of a run into a folder of its own in there
            notes[file] = note
    return notes


def whole_output(output: Path, notes: Mapping[Path, Note]) -> Path:
    """The folder that will be sent, which is larger if this output is part of an earlier run's."""
    whole = output.resolve()
    for file, note in notes.items():
        folders = file.resolve().parents[: note.depth]
        if folders and whole.is_relative_to(folders[-1]):
            whole = folders[-1]
    return whole


def earlier_outputs(photos: Iterable[Path], notes: Mapping[Path, Note]) -> dict[Path, Path]:
    """Each photo's file among the noted ones, even if the photo has been moved or renamed."""
    by_source = {note.source: file for file, note in notes.items()}
    orphans = defaultdict(list)  # the files whose photo is no longer where it was, by its digest
    for file, note in notes.items():
        if not os.path.lexists(note.source):
            orphans[note.original].append(file)

    earlier = {}
    for photo in photos:
        if source_of(photo) in by_source:
            earlier[photo] = by_source[source_of(photo)]
        elif orphans and photo.is_file() and os.access(photo, os.R_OK):
            candidates = orphans.get(digest(photo.read_bytes()))
            if candidates:
                # Copies of one photo are told apart by the names that their paths end in.
                likenesses = [_likeness(photo, notes[file]) for file in candidates]
                earlier[photo] = candidates.pop(likenesses.index(max(likenesses)))
    return earlier


def _likeness(photo: Path, note: Note) -> int:
    backwards = [str(photo.absolute())[::-1], note.source[::-1]]
    return len(os.path.commonprefix(backwards))  # noqa: RUF071 (letter by letter is meant)


def _files_in(folder: Path, depth: int) -> Iterator[tuple[Path, int]]:
    if not os.access(folder, os.R_OK | os.X_OK) or not folder.is_dir():
        return
    for entry in sorted(folder.iterdir()):
        if entry.suffix.lower() in (".jpg", ".jpeg", ".png") and entry.is_file():
            yield entry, depth
        elif not entry.name.startswith(".") and not entry.is_symlink():
            yield from _files_in(entry, depth + 1)


def _note_file(tail: bytes) -> Path:
    return cache_dir() / "protected" / f"{digest(tail)}.json"


def _boxes(fields: list[dict[str, Any]]) -> tuple[Box, ...]:
    return tuple(Box(**box) for box in fields)
