"""`keygen`, `detect`, `protect` and `reveal`: each a function for one photo, and a command for files and folders."""

import json
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from veilcap.errors import NoRegions, NotProtected, UsageError, VeilcapError, VeilcapWarning
from veilcap.files import PathLike
from veilcap.photos import NotAPicture, Photo, Source, encode_png, list_photos, name_of, read_photo
from veilcap.regions import detectors
from veilcap.regions.boxes import Box, outlined
from veilcap.regions.files import BoxLike, given_boxes
from veilcap.tool.batch import Destination, destination_for, plan, run, warn_of_losses
from veilcap.tool.flags import Find, Force, Jobs, KeyFile, Output, Photos
from veilcap.tool.formats.container import CIPHERS
from veilcap.tool.formats.keys import Key
from veilcap.tool.formats.protected import ProtectedPhoto, open_photo
from veilcap.tool.formats.sealing import seal, unseal

Kinds = str | Iterable[str]
DRPE_WARNING = "DRPE is for study, not for secrets: it gives away the energy of each channel in each region"
_BOX_HELP = "A box in pixels, each number below 1e9; may be repeated, up to 10000 times."


def keygen(path: PathLike | None = None) -> Key:
    """A new random key. Given a path, it is also written there, for its owner only and never over another file."""
    key = Key.generate()
    if path is not None:
        key.save(path)
    return key


def keygen_command(key: Annotated[Path, Argument(metavar="KEY", help="The file to create.")]) -> None:
    """Make a key file that only you can read."""
    keygen(key)
    print(f"Wrote {key}. Keep a copy: without it, nobody can reveal what it protects.")


def detect(photo: Source, find: Kinds = "faces", *, preview: PathLike | None = None, force: bool = False) -> list[Box]:
    """The boxes that `protect` would use. `find` names any of "faces", "text" and "people"."""
    kinds, destination = detectors.ready(find), destination_for(photo, preview, force)
    boxes = detectors.find_in_every_view(opened := read_photo(photo), kinds)
    if destination:
        destination.write(encode_png(Photo(outlined(opened.rgb, boxes), opened.profile)), private=True)
    return boxes


def detect_command(
    photos: Photos,
    find: Find = None,
    as_json: Annotated[bool, Option("--json", help="Print the boxes in the form that --regions reads.")] = False,
    preview: Annotated[Path | None, Option(metavar="DIR", help="Draw the boxes on copies, here.")] = None,
    force: Force = False,
    jobs: Jobs = None,
) -> None:
    """Show the boxes that `protect` would encrypt."""
    files, kinds = list_photos(photos), detectors.ready(find or "faces")
    previews = {} if preview is None else plan(files, preview, force)
    work = {file: partial(detect, file, kinds, preview=previews.get(file)) for file in files}
    found = {each.photo: each.value for each in run(work, "detect", jobs) if each.value is not None}
    if as_json:
        print(json.dumps([{"file": str(file), "boxes": list(map(asdict, found[file]))} for file in found]))
    else:
        for file, boxes in found.items():
            print(f"{file}: {len(boxes) or 'nothing'} found")
            for box in boxes:
                print(f"  {box.kind:6} {box.score:.2f}  {box.x},{box.y},{box.w},{box.h}")
    raise Exit(int(len(found) < len(files)))


def protect(
    photo: Source,
    key: Key | PathLike,
    output: PathLike | None = None,
    *,
    find: Kinds | None = None,
    boxes: Iterable[BoxLike] | None = None,
    regions: PathLike | None = None,
    cipher: str = "aes",
    force: bool = False,
) -> ProtectedPhoto:
    """Encrypt a photo's regions, and write it to `output` (a .png file or a folder) if that is given.

    The regions are `boxes`, those of the `regions` file and what `find` finds, together; with none of the three, the
    faces. If there are no regions it raises `NoRegions`, so what it returns is always protected.
    """
    if cipher not in CIPHERS:
        raise UsageError(f"unknown cipher {cipher!r}: choose {' or '.join(CIPHERS)}")
    if cipher == "drpe":
        warnings.warn(DRPE_WARNING, VeilcapWarning, stacklevel=2)
    secret, kinds, name = _key(key), _kinds(find, boxes, regions), name_of(photo)
    (given,) = given_boxes([Path(name)], boxes, regions).values()
    destination, opened = destination_for(photo, output, force, key, regions), open_photo(photo)
    if isinstance(opened, ProtectedPhoto):
        raise VeilcapError(f"{name}: already protected, and a second time would lose its regions; reveal it first")
    protected = seal(opened, given + detectors.find_in_every_view(opened, kinds), secret, cipher, name)
    del opened  # a large one should not wait in memory beside the encoder's copies
    if destination:
        destination.write(encode_png(protected))
    warn_of_losses(name, protected.lost)
    return protected


def protect_command(
    photos: Photos,
    key: KeyFile,
    output: Output,
    find: Find = None,
    box: Annotated[list[str] | None, Option(metavar="X,Y,W,H", help=_BOX_HELP)] = None,
    regions: Annotated[Path | None, Option(metavar="FILE", help="Boxes in a JSON or CSV file.")] = None,
    cipher: Annotated[str, Option(metavar="aes|drpe", help="DRPE is for study, not for secrets.")] = "aes",
    force: Force = False,
    jobs: Jobs = None,
) -> None:
    """Encrypt the faces in photos, or other regions.

    Faces are found unless --box, --regions or --find is given. A detector misses some: look before you share.
    """
    files, kinds = list_photos(photos), _kinds(find or None, box or None, regions)
    given, destinations = given_boxes(files, box, regions), plan(files, output, force, key, regions)
    task = partial(_written, protect, key=_key(key), find=kinds, cipher=cipher)
    work = {file: partial(task, file, to, boxes=given[file]) for file, to in destinations.items()}
    tally = Counter(each.value for each in run(work, "protect", jobs))
    print(f"{tally[True]} protected, {tally[False]} without regions, {tally[None]} failed")
    raise Exit(int(None in tally))


def reveal(photo: Source, key: Key | PathLike, output: PathLike | None = None, *, force: bool = False) -> Photo:
    """Decrypt a protected photo bit for bit, or raise `NotProtected`, `NewerFormat`, `WrongKey` or `Damaged`."""
    secret, destination = _key(key), destination_for(photo, output, force, key)
    try:
        clear = unseal(open_photo(photo, strict=True), secret, name_of(photo))
    except NotAPicture as error:
        raise NotProtected(str(error)) from None
    if destination:
        destination.write(encode_png(clear), private=True)
        warn_of_losses(name_of(photo), clear.lost)
    return clear


def reveal_command(photos: Photos, key: KeyFile, output: Output, force: Force = False, jobs: Jobs = None) -> None:
    """Decrypt protected photos, exactly or not at all."""
    task, destinations = partial(_written, reveal, key=_key(key)), plan(list_photos(photos), output, force, key)
    work = {file: partial(task, file, to) for file, to in destinations.items()}
    tally = Counter(each.value for each in run(work, "reveal", jobs))
    print(f"{tally[True]} revealed, {tally[None]} failed")
    raise Exit(int(None in tally))


def _written(function: Callable[..., Photo], file: Path, to: Destination, **options: object) -> bool:
    """Whether there was anything to write. The photo itself is too large to send between processes."""
    try:
        return bool(function(file, output=to, **options))
    except NoRegions as nothing:
        stale = f"; the {to.path} that is there is from before" if to.path.exists() else ""
        warnings.warn(f"{nothing}{stale}", VeilcapWarning, stacklevel=1)
        return False


def _key(key: Key | PathLike) -> Key:
    if not isinstance(key, Key | PathLike):
        raise UsageError("the key is a key file's path, or what `keygen` returned")
    return key if isinstance(key, Key) else Key.load(key)


def _kinds(find: Kinds | None, boxes: object, regions: object) -> tuple[str, ...]:
    default = ("faces",) if boxes is None and regions is None else ()
    return detectors.ready(default if find is None else find)
