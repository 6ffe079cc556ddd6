"""One photo of a `protect` command: bringing its output up to date with what the call asks for."""

import functools
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

from veilcap.protection import history
from veilcap.protection.destinations import Destination
from veilcap.protection.envelope import read_original
from veilcap.protection.history import Note
from veilcap.protection.keyring import Keyring
from veilcap.protection.making import Options, is_protected, make_protected, open_unprotected
from veilcap.protection.review import Result, keep_picture
from veilcap.protection.search import Search, with_kept
from veilcap.regions.boxes import Box, Size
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
    output: Path  # all that will be sent, as an absolute path
    page: Path | None


def digest_of_settings(keys: Keyring, options: Options, search: Search) -> str:
    # With its format left out or named, a call writes the same file.
    settings = keys.fingerprint(), options.suffix, replace(options, format=None), search
    return history.digest(repr(settings).encode())


def update(
    call: Call, file: Path, given: Corrections, destination: Destination, previous: Path
) -> Result:
    """Write, skip or withdraw the photo's output.

    `previous` is where an earlier run put it, which is usually the destination's path.
    """
    opened = functools.cache(lambda: open_unprotected(file))  # a skipped photo is never decoded
    original = read_original(file)
    digest = history.digest(original.content)
    earlier = _earlier_note(previous, file, digest)
    is_intact = earlier is not None and earlier.protected == history.digest(previous.read_bytes())

    # May the file that is there be replaced?
    if not destination.force:
        _check_replaceable(previous, earlier, is_intact, digest, call.settings)
    if earlier and previous == destination.path:
        destination = replace(destination, force=True)
    destination.check()

    # What should it hide?
    is_same_search = earlier and (earlier.original, earlier.settings) == (digest, call.settings)
    if earlier and is_same_search and not call.rewrite_all:
        size, found = earlier.size, earlier.found
    else:
        size = opened().size
        found = tuple(call.search.find(opened()))
    corrections = _carried_over(earlier, size, bool(given or call.keep), file).then(given)
    corrections = with_kept(corrections, call.keep, found, str(file))
    note = Note(
        source=history.source_of(file),
        original=digest,
        modified=original.modified,
        size=size,
        found=found,
        corrections=corrections,
        settings=call.settings,
        depth=len(destination.path.resolve().parts) - len(call.output.parts),
    )
    result = Result("skipped", destination.path, size, found, corrections)
    if earlier and earlier.corrections.dropped and not (given or call.keep):
        result = result._replace(is_hidden_again=True)

    if not note.boxes and not call.copy_rest:
        _withdraw(previous, earlier, call.rewrite_all)
        picture = keep_picture(call.page, file, opened()) if call.page else None
        return result._replace(state="without regions", picture=picture)

    is_current = earlier and earlier.recipe == note.recipe and previous == destination.path
    if earlier and is_current and is_intact and not call.rewrite_all:
        note = replace(note, protected=earlier.protected)
        if note != earlier:  # as when the photo has moved
            history.keep_note(previous.read_bytes(), note)
        return result

    content = make_protected(file, opened(), note.boxes, call.keys, call.options).content
    _warn_of_strangers(destination.path)
    # The note comes first, so that a run that is killed leaves no file of which nothing is known.
    history.keep_note(content, replace(note, protected=history.digest(content)))
    destination.write(content)
    if earlier and not previous.samefile(destination.path):
        previous.unlink()
    return result._replace(state="protected" if note.boxes else "copied")


def _earlier_note(previous: Path, file: Path, digest: str) -> Note | None:
    """The note on the file that is there, if that is of this photo or an earlier version of it."""
    note = history.note_on(previous)
    if note and (note.original == digest or note.source == history.source_of(file)):
        return note
    return None


def _check_replaceable(
    previous: Path, earlier: Note | None, is_intact: bool, digest: str, settings: str
) -> None:
    """Without `--force` a file is replaced only by one that differs in its boxes, name or date."""
    if earlier is None:
        why = "holds another photo" if history.note_on(previous) else ""
    elif earlier.original != digest:
        why = "holds another version of this photo"
    elif earlier.settings != settings:
        why = "was made with other keys or settings"
    else:
        why = "" if is_intact else "has changed since it was written"
    if why:
        raise VeilcapError(f"{previous}: already exists, and {why}; --force overwrites it")


def _carried_over(earlier: Note | None, size: Size, is_corrected: bool, file: Path) -> Corrections:
    """Corrections add up. A call that has none for the photo hides all that it can, though."""
    if earlier is None or not earlier.corrections:
        return Corrections()
    if earlier.size != size:
        _warn(f"{file}: its size has changed, so its earlier corrections are no longer applied")
        return Corrections()
    if is_corrected:
        return earlier.corrections
    return Corrections(added=earlier.corrections.added)


def _withdraw(previous: Path, earlier: Note | None, force: bool) -> None:
    """This call writes no file for the photo, so one from before must not pass for its work."""
    if earlier and (earlier.boxes or force):
        previous.unlink()
    elif previous.exists():
        _warn(f"{previous}: is from an earlier run, and this one would not have written it")


def _warn_of_strangers(path: Path) -> None:
    """Point out a protected file of this name, in either format, of which nothing is known."""
    for other in dict.fromkeys([path, path.with_suffix(".png"), path.with_suffix(".jpg")]):
        if not other.is_file() or history.note_on(other) or not is_protected(other):
            continue
        if other == path:
            _warn(f"{path}: is replaced, and any box that was once added to it is not known here")
        else:
            _warn(f"{other}: is from an earlier run; if {path.name} has taken its place, delete it")


def _warn(message: str) -> None:
    warnings.warn(message, VeilcapWarning, stacklevel=3)
