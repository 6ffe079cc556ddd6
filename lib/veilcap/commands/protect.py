"""`protect`: a function for one photo, and a command for files and folders."""

import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option, prompt

from veilcap.commands import flags
from veilcap.commands.tally import sum_up
from veilcap.photos import Source, list_photos, name_of
from veilcap.protection import history
from veilcap.protection.destinations import (
    Destination,
    destination_for,
    has_suffix,
    is_folder,
    plan,
    warn_of_losses,
)
from veilcap.protection.envelope import PhotoFile
from veilcap.protection.keyring import Keyring
from veilcap.protection.keys import Key
from veilcap.protection.making import Options, is_protected, make_protected, open_unprotected
from veilcap.protection.protected import ProtectedPhoto
from veilcap.protection.review import Result, page_beside, write_page
from veilcap.protection.search import Kinds, Search, left_clear, places_to_keep, with_kept
from veilcap.protection.updating import Call, digest_of_settings, update
from veilcap.protection.workers import work_through
from veilcap.regions.given import BoxLike
from veilcap.regions.matching import given_corrections
from veilcap.support.errors import NoRegions, VeilcapWarning
from veilcap.support.files import PathLike, Paths
from veilcap.support.progress import log


def protect(
    photo: Source,
    key: Key | PathLike | None = None,
    output: PathLike | None = None,
    *,
    to: Paths = (),
    passphrase: str | None = None,
    format: str | None = None,
    size: int | None = None,
    survive: str | None = None,
    keep_metadata: bool = False,
    find: Kinds | None = None,
    sensitivity: float = 0.5,
    keep: Iterable[BoxLike] = (),
    boxes: Iterable[BoxLike] | None = None,
    regions: PathLike | None = None,
    cipher: str | None = None,
    force: bool = False,
) -> ProtectedPhoto | PhotoFile:
    """Hide a photo's regions, encrypt its original, and write both to `output` if that is given.

    The regions are its faces, unless `find` is "none", with whatever else `find` names, `boxes`,
    and those of the `regions` file. If there are none it raises `NoRegions`, so what it returns is
    always protected.
    """
    name = name_of(photo)
    search = Search.of(find or (), sensitivity, also_faces=True)
    keys = Keyring(key, to, passphrase)
    options = _options(output, format, size, survive, cipher, keep_metadata)
    destination = destination_for(photo, output, force, key, regions, suffix=options.suffix)
    (given,) = given_corrections([Path(name)], boxes, regions).values()

    opened = open_unprotected(photo)
    found = search.find(opened)
    corrections = with_kept(given, places_to_keep(keep), found, name)
    for line in left_clear(corrections, found):
        log.warning("%s: %s", name, line)
    hidden = corrections.applied(found)
    if not hidden:
        raise NoRegions(
            f"{name}: no regions found or given, so nothing was protected and no file was written"
        )

    protected = make_protected(photo, opened, hidden, keys, options)
    if destination:
        destination.write(protected.content)
    if not isinstance(photo, PathLike):  # its original is a PNG of 8 bits
        warn_of_losses(name, opened.lost)
    return protected


def protect_command(
    photos: flags.Photos,
    output: flags.Output,
    key: flags.KeyFile = None,
    to: Annotated[
        list[str] | None,
        Option(metavar="RECIPIENT", help="An age or SSH public key; may be repeated."),
    ] = None,
    passphrase: flags.Passphrase = False,
    format: Annotated[
        str | None, Option(metavar="jpeg|png", help="Of the visible picture.  [default: jpeg]")
    ] = None,
    size: Annotated[
        int | None, Option(metavar="PX", help="Limit the visible picture's longer side.")
    ] = None,
    survive: Annotated[
        str | None, Option(metavar="jpeg", help="A likeness returns even after a chat app.")
    ] = None,
    keep_metadata: Annotated[
        bool, Option("--keep-metadata", help="Leave the date, place and camera readable.")
    ] = False,
    find: Annotated[
        list[str] | None,
        Option(metavar="KINDS", help="Hide text,people too. With none, faces are not searched."),
    ] = None,
    sensitivity: flags.Sensitivity = 0.5,
    keep: flags.Keep = None,
    box: Annotated[
        list[str] | None,
        Option(metavar="X,Y,W,H", help="Hide this box too, in pixels; may be repeated."),
    ] = None,
    regions: Annotated[
        Path | None,
        Option(metavar="FILE", help="The page's corrections, or boxes in a JSON or CSV file."),
    ] = None,
    cipher: Annotated[
        str | None,
        Option(metavar="aes|drpe", help="Paper 1's PNG, with ciphertext in the place of grey."),
    ] = None,
    preview: Annotated[
        str | None,
        Option(metavar="[DIR]", help="Write a page to look over and correct, there or beside -o."),
    ] = None,
    copy_rest: Annotated[
        bool, Option("--copy-rest", help="Write photos without regions too, with nothing hidden.")
    ] = False,
    recursive: flags.Recursive = False,
    skip_existing: flags.SkipExisting = False,
    force: flags.Force = False,
    jobs: flags.Jobs = None,
) -> None:
    """Hide the faces in photos. The key brings back each original file.

    A detector misses some faces: look at the page of --preview before you share.
    """
    files = list_photos(photos, recursive, output)
    search = Search.of(find or (), sensitivity, also_faces=True)
    options = _options(output, format, size, survive, cipher, keep_metadata)
    keys = Keyring(key, to or (), _new_passphrase() if passphrase else None)
    places = places_to_keep(keep, len(files))
    given = given_corrections(list(files), box, regions)

    notes = history.notes_in(output)
    whole_output = history.whole_output(output, notes)
    page = None if preview is None else page_beside(whole_output, preview, force)
    earlier = history.earlier_outputs(files, notes)
    # A photo keeps the place of its earlier output, unless it has been renamed since.
    fixed = {file: path for file, path in earlier.items() if notes[path].name == file.name}
    destinations = plan(files, output, force, key, regions, suffix=options.suffix, earlier=fixed)
    if recursive and force:
        destinations = _sparing_originals(destinations, photos, output)
    call = Call(
        keys=keys,
        options=options,
        search=search,
        settings=digest_of_settings(keys, options, search),
        keep=places,
        copy_rest=copy_rest,
        rewrite_all=force and not skip_existing,
        output=whole_output,
        page=page.path if page else None,
    )
    work = {}
    for file, destination in destinations.items():
        previous = earlier.get(file, destination.path)
        work[file] = partial(update, call, file, given[file], destination, previous)
    outcomes = list(work_through(work, "protect", jobs))

    results = {outcome.photo: outcome.value for outcome in outcomes if outcome.value}
    for file, result in results.items():
        for line in _what_is_clear(result, search):
            print(f"{file}: {line}")
    if any(result.state != "without regions" for result in results.values()):
        print(_who_can_open(keys, key))
    if page:
        write_page(page, outcomes, whole_output)
        print(f"Look before you send: {page.path}")

    states = ["protected", "copied" if copy_rest else "without regions"]
    if skip_existing:
        states.append("skipped")
    sum_up(Counter(result.state for result in results.values()), len(files), states)


def _options(
    output: PathLike | None,
    format: Any,
    size: int | None,
    survive: Any,
    cipher: Any,
    keep_metadata: bool,
) -> Options:
    """The caller's text is checked by `Options`."""
    if not format and output and not is_folder(Path(output)):
        format = "png" if has_suffix(Path(output), ".png") else "jpeg"
    options = Options(format or None, size, survive or None, cipher or None, bool(keep_metadata))
    if cipher == "drpe":
        message = "DRPE is for study, not for secrets: it gives away each region's energy"
        warnings.warn(message, VeilcapWarning, stacklevel=3)
    return options


def _new_passphrase() -> str:
    return prompt("Passphrase", hide_input=True, confirmation_prompt=sys.stdin.isatty(), err=True)


def _sparing_originals(
    destinations: Mapping[Path, Destination], inputs: Sequence[Path], output: Path
) -> dict[Path, Destination]:
    """In the inputs' tree a clear photo may be an original, which `--force` is not meant for."""
    if not any(output.resolve().is_relative_to(folder.resolve()) for folder in inputs):
        return dict(destinations)
    return {
        file: replace(destination, force=is_protected(destination.path))
        for file, destination in destinations.items()
    }


def _what_is_clear(result: Result, search: Search) -> list[str]:
    lines = left_clear(result.corrections, result.found)
    if result.is_hidden_again:
        lines.append("hidden again: what an earlier run left clear, as this one does not ask so")
    has_face = any(box.kind == "face" for box in result.found)
    why = "no face found" if "faces" in search.kinds and not has_face else "no regions"
    if result.state == "without regions":
        lines.append(f"{why}, so nothing was protected and no file was written")
    elif not result.boxes:
        lines.append(f"{why}, so its picture goes out with nothing hidden")
    elif why == "no face found":
        lines.append(f"{why}, so only its other regions are hidden")
    return lines


def _who_can_open(keys: Keyring, key: Path | None) -> str:
    if keys.passphrase:
        return "Who can open the files: whoever knows the passphrase."
    own = {each.recipient for each in keys.keys}
    holders = [f"the key {key}"] if key else []
    for recipient in keys.recipients:
        if recipient not in own:
            # An SSH key is long, and ends in the comment by which people know it.
            short = recipient if len(recipient) < 70 else f"{recipient[:12]}...{recipient[-36:]}"
            holders.append(f"the holder of {short}")
    note = "" if key else " Add --key to be able to open them yourself."
    return f"Who can open the files: {'; '.join(holders)}.{note}"
