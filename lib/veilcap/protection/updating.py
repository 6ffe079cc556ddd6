"""One photo of a `protect` command: bringing its output up to date with what the call asks for."""

import hashlib
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

from veilcap.photos import Photo
from veilcap.protection import history
from veilcap.protection.destinations import Destination, is_folder
from veilcap.protection.envelope import read_original
from veilcap.protection.history import Note
from veilcap.protection.keyring import Keyring
from veilcap.protection.making import Options, make_protected, open_unprotected
from veilcap.protection.review import Result, keep_picture
from veilcap.protection.search import Search, with_kept
from veilcap.regions.boxes import Box
from veilcap.regions.corrections import Corrections
from veilcap.support.errors import VeilcapError, VeilcapWarning


@dataclass(frozen=True)
class Call:
    """What a `protect` command asks for, of all its photos."""

    keys: Keyring
    options: Options
    search: Search
    settings: str  # what `digest_of_settings` gives for those three
    keep: tuple[Box, ...]
    copy_rest: bool
    rewrite_all: bool  # even the files that are up to date
    output: Path
    page: Path | None


def digest_of_settings(keys: Keyring, options: Options, search: Search) -> str:
    # With its format left out or named, a call writes the same file.
    settings = keys.fingerprint(), options.suffix, replace(options, format=None), search
    return hashlib.sha256(repr(settings).encode()).hexdigest()


def update(
    call: Call, file: Path, given: Corrections, destination: Destination, previous: Path
) -> Result:
    """Write the photo's output, unless the one at `previous` is just what this call would write.

    `previous` is the destination's path, or where an earlier run put the photo in another format.
    """
    original = read_original(file)
    digest = history.digest_of(original)
    earlier = _earlier_note(previous, digest, call, destination)
    if earlier and previous == destination.path:
        destination = replace(destination, force=True)  # the same original, so nothing is lost
    destination.check()

    photo = None
    if earlier and earlier.settings == call.settings and not call.rewrite_all:
        note = replace(earlier, modified=original.modified)
    else:
        photo = open_unprotected(file)
        found = tuple(call.search.find(photo))
        note = Note(digest, original.modified, call.settings, photo.size, found, Corrections())
    corrections = _carried_over(earlier, is_corrected=bool(given or call.keep)).then(given)
    note = replace(note, corrections=with_kept(corrections, call.keep, note.found, str(file)))

    if not note.boxes and not call.copy_rest:
        _withdraw(previous, earlier, call.rewrite_all)
        picture = None
        if call.page:
            picture = keep_picture(call.page, file, photo or open_unprotected(file))
        return Result("without regions", picture, note.size, note.found, note.corrections)

    if note == earlier and not call.rewrite_all:
        state = "skipped"
    else:
        _write(call, file, photo or open_unprotected(file), note, destination)
        if earlier and previous != destination.path:
            previous.unlink()
        state = "protected" if note.boxes else "copied"
    return Result(state, destination.path, note.size, note.found, note.corrections)


def _earlier_note(previous: Path, digest: str, call: Call, destination: Destination) -> Note | None:
    """The note on the file that is there, if it holds this original and may be replaced."""
    note = history.note_on(previous)
    if note is None:
        return None
    is_this_photo = note.original == digest
    if not destination.force:
        if not is_this_photo:
            why = "holds another photo, or another version of this one"
            raise VeilcapError(f"{previous}: already exists, and {why}; --force overwrites it")
        if note.settings != call.settings:
            why = "was made with other keys or settings"
            raise VeilcapError(f"{previous}: already exists, and {why}; --force overwrites it")
    return note if is_this_photo else None


def _carried_over(earlier: Note | None, is_corrected: bool) -> Corrections:
    """Corrections add up. A call that has none for the photo hides all that it can, though."""
    if earlier is None:
        return Corrections()
    if is_corrected:
        return earlier.corrections
    return Corrections(added=earlier.corrections.added)


def _write(call: Call, file: Path, photo: Photo, note: Note, destination: Destination) -> None:
    content = make_protected(file, photo, note.boxes, call.keys, call.options).content
    # The notes come first, so that a run that is killed leaves no file of which nothing is known.
    history.keep_note(content, note)
    if is_folder(call.output):
        history.keep_place(file, call.output, destination.path)
    destination.write(content)


def _withdraw(previous: Path, earlier: Note | None, force: bool) -> None:
    """This call writes no file for the photo, so one from before must not pass for its work."""
    if earlier and (earlier.boxes or force):
        previous.unlink()
    elif previous.exists():
        message = f"{previous}: is from an earlier run, and this one would not have written it"
        warnings.warn(message, VeilcapWarning, stacklevel=2)
