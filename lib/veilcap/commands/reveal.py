"""`reveal`: a function for one photo, and a command for files and folders."""

import os
import warnings
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option, prompt

from veilcap.commands import flags
from veilcap.commands.tally import sum_up
from veilcap.photos import Photo, Source, encode_png, list_photos, name_of, read_photo
from veilcap.protection.destinations import (
    Destination,
    Names,
    check_output,
    clean_up,
    file_ids,
    file_of,
    has_suffix,
    is_folder,
    warn_of_losses,
)
from veilcap.protection.envelope import Original, PhotoFile, read_original
from veilcap.protection.keyring import Keyring
from veilcap.protection.keys import Key
from veilcap.protection.opening import open_protected
from veilcap.protection.workers import work_through
from veilcap.support.errors import NotProtected, UsageError, VeilcapError, VeilcapWarning
from veilcap.support.files import PathLike
from veilcap.support.progress import log


def reveal(
    photo: Source,
    key: Key | PathLike | None = None,
    output: PathLike | None = None,
    *,
    passphrase: str | None = None,
    force: bool = False,
) -> Photo:
    """The original of a protected photo, which is written to `output` if that is given.

    It raises `NotProtected`, `NewerFormat`, `WrongKey` or `Damaged`.
    """
    name = name_of(photo)
    revealed = open_protected(photo, Keyring(key, (), passphrase))
    if output is not None:
        output = Path(output)
        check_output(output, 1)
        file = _as_file(revealed, name, output)
        path = output / file.name if is_folder(output) else output
        clean_up([path.parent])
        _write(file, Destination(path, force, file_ids([file_of(photo), key])))

    if isinstance(revealed, Photo):
        return revealed
    opened = read_photo(name, content=revealed.content)
    return PhotoFile(opened.pixels, opened.profile, **vars(revealed))


def reveal_command(
    photos: flags.Photos,
    output: flags.Output,
    key: flags.KeyFile = None,
    passphrase: flags.Passphrase = False,
    copy_rest: Annotated[
        bool, Option("--copy-rest", help="Copy the photos that are not protected, and name them.")
    ] = False,
    recursive: flags.Recursive = False,
    skip_existing: flags.SkipExisting = False,
    force: flags.Force = False,
    jobs: flags.Jobs = None,
) -> None:
    """Bring back the original files of protected photos, with their names and dates."""
    files = list_photos(photos, recursive, output)
    check_output(output, len(files))
    typed = prompt("Passphrase", hide_input=True, err=True) if passphrase else None
    keys = Keyring(key, (), typed)
    folders = {photo: output / subfolder for photo, subfolder in files.items()}
    clean_up(folders.values() if is_folder(output) else [output.parent])

    inputs = file_ids([*files, key])
    names = Names()
    tally: Counter[str] = Counter()
    work = {photo: partial(_opened, photo, keys, output, copy_rest) for photo in files}
    for outcome in work_through(work, "reveal", jobs):
        if outcome.value is None:
            continue
        # The files are written here, where the names of all originals meet.
        state, file = outcome.value
        path = output
        if is_folder(output):
            path = names.take(folders[outcome.photo] / file.name, outcome.photo)
        try:
            if (skip_existing or not force) and _is_there(file, path):
                _set_date(file, path)  # which a killed run may not have come to
                state = "skipped"
            else:
                _write(file, Destination(path, force, inputs))
            tally[state] += 1
        except (VeilcapError, OSError) as error:
            log.error("error: %s", error)
    sum_up(tally, len(files), ["revealed", "skipped"] if skip_existing else ["revealed"])


def _opened(photo: Path, keys: Keyring, output: Path, copy_rest: bool) -> tuple[str, Original]:
    """What became of the photo, and the file to write for it."""
    try:
        return "revealed", _as_file(open_protected(photo, keys), str(photo), output)
    except NotProtected as error:
        if not copy_rest:
            raise
        warnings.warn(f"{error}; it is copied as it is", VeilcapWarning, stacklevel=1)
        return "copied", read_original(photo)


def _as_file(revealed: Original | Photo, name: str, output: Path) -> Original:
    """An original as it was, where the output allows that. Anything else becomes a PNG."""
    is_free = is_folder(output)
    if isinstance(revealed, Original):
        if is_free or has_suffix(output, Path(revealed.name).suffix):
            return revealed
        if not has_suffix(output, ".png"):
            raise UsageError(
                f"{output}: the original is {revealed.name}; name a folder, or a file of its kind"
            )
        message = (
            f"{output}: holds only the pixels of {revealed.name}, as a PNG; "
            "for the original file, name a folder or a file of its kind"
        )
        warnings.warn(message, VeilcapWarning, stacklevel=3)
        revealed = read_photo(name, content=revealed.content)
    elif not is_free and not has_suffix(output, ".png"):
        raise UsageError(f"{output}: {name} gives back a PNG; name a .png file or a folder")
    warn_of_losses(name, revealed.lost)
    return Original(f"{Path(name).stem}.png", encode_png(revealed))


def _is_there(file: Original, path: Path) -> bool:
    return path.is_file() and path.read_bytes() == file.content


def _write(file: Original, destination: Destination) -> None:
    destination.write(file.content, private=True)
    _set_date(file, destination.path)


def _set_date(file: Original, path: Path) -> None:
    if file.modified is not None:
        with suppress(OSError, OverflowError):  # not every disk can hold every date
            os.utime(path, ns=(file.modified, file.modified))
