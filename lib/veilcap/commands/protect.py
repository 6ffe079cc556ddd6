"""`keygen`, `detect`, `protect` and `reveal`: each a function for one photo, and a command for files and folders."""

import json
import sys
import warnings
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, prompt

from veilcap.commands import flags
from veilcap.photos import SUFFIXES, Photo, Source, encode_png, list_photos, name_of, read_photo
from veilcap.protection import kinds
from veilcap.protection.folders import (
    Destination,
    destination_for,
    is_folder,
    is_kind,
    plan,
    run,
    unused,
    warn_of_losses,
)
from veilcap.protection.keys import Key, Keyring
from veilcap.protection.kinds import Kind, PhotoFile
from veilcap.protection.protected import ProtectedPhoto, open_photo
from veilcap.protection.review import Result, page_in, write_page
from veilcap.protection.sealing import fitted
from veilcap.regions.box_files import BoxLike, given_boxes
from veilcap.regions.boxes import Box, outlined
from veilcap.regions.detectors import Search
from veilcap.support.errors import NoRegions, NotProtected, UsageError, VeilcapError, VeilcapWarning
from veilcap.support.files import PathLike, Paths
from veilcap.support.progress import log

Kinds = str | Iterable[str]
_BOX_HELP = "A box in pixels, each number below 1e9; may be repeated, up to 10000 times."
_ask = partial(prompt, "Passphrase", hide_input=True, err=True)


def keygen(path: PathLike | None = None) -> Key:
    """A new random key. Given a path, it is also written there, for its owner only and never over another file."""
    key = Key.generate()
    if path is not None:
        key.save(path)
    return key


def keygen_command(
    key: Annotated[Path, Argument(metavar="KEY", help="The file to create.")],
) -> None:
    """Make a key file that only you can read."""
    keygen(key)
    print(f"Wrote {key}. Keep a copy: without it, nobody can reveal what it protects.")


def recipient(key: Key | PathLike, *, identity: bool = False) -> str:
    """The public half of a key, for `protect(to=...)`; or with `identity` the secret half, as age takes it."""
    return "\n".join(Keyring(key).identities if identity else Keyring(key).recipients)


def recipient_command(
    key: Annotated[Path, Argument(metavar="KEY", help="A key from `veilcap keygen`, age or SSH.")],
    identity: Annotated[
        bool, Option("--identity", help="Print the SECRET key instead, for `age -i`.")
    ] = False,
) -> None:
    """Print a key's public recipient, which others give to `protect --to`."""
    print(recipient(key, identity=identity))


def detect(
    photo: Source,
    find: Kinds = "faces",
    *,
    sensitivity: float = 0.5,
    keep: Iterable[BoxLike] = (),
    preview: PathLike | None = None,
    force: bool = False,
) -> list[Box]:
    """The boxes that `protect` would use. `find` names any of "faces", "text" and "people"."""
    return list(
        _detect(
            photo, Search(find, sensitivity, keep), destination_for(photo, preview, force)
        ).boxes
    )


def detect_command(
    photos: flags.Photos,
    find: flags.Find = None,
    sensitivity: flags.Sensitivity = 0.5,
    keep: flags.Keep = None,
    as_json: Annotated[
        bool, Option("--json", help="Print the boxes in the form that --regions reads.")
    ] = False,
    preview: Annotated[
        Path | None, Option(metavar="DIR", help="Draw the boxes on copies, with an index.html.")
    ] = None,
    recursive: flags.Recursive = False,
    force: flags.Force = False,
    jobs: flags.Jobs = None,
) -> None:
    """Show the boxes that `protect` would encrypt."""
    files, search = (
        list_photos(photos, recursive, preview),
        Search(find or "faces", sensitivity, keep or ()),
    )
    previews = {} if preview is None else plan(files, preview, force)
    page = page_in(preview, force) if preview and is_folder(preview) else None
    outcomes = list(
        run(
            {file: partial(_detect, file, search, previews.get(file)) for file in files},
            "detect",
            jobs,
        )
    )
    found = {outcome.photo: outcome.value.boxes for outcome in outcomes if outcome.value}
    if page:
        write_page(page, outcomes)
    if as_json:
        print(
            json.dumps(
                [{"file": str(file), "boxes": list(map(asdict, found[file]))} for file in found]
            )
        )
    else:
        for file, boxes in found.items():
            print(f"{file}: {len(boxes) or 'nothing'} found")
            for box in boxes:
                print(f"  {box.kind:6} {box.score:.2f}  {box.x},{box.y},{box.w},{box.h}")
    raise Exit(int(len(found) < len(files)))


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
    cipher: str = "aes",
    force: bool = False,
) -> ProtectedPhoto | PhotoFile:
    """Encrypt a photo's regions, and write it to `output` (a file or a folder) if that is given.

    The regions are `boxes`, those of the `regions` file and what `find` finds, together; with none of the three, the
    faces. If there are no regions it raises `NoRegions`, so what it returns is always protected.
    """
    search = Search("faces" if find is boxes is regions is None else find or (), sensitivity, keep)
    kind = Kind(Keyring(key, to, passphrase), output, cipher, format, size, survive, keep_metadata)
    destination = destination_for(photo, output, force, key, regions, suffix=kind.suffix)
    (given,) = given_boxes([Path(name_of(photo))], boxes, regions).values()
    return _protect(photo, search, given, kind, destination)[0]


def protect_command(
    photos: flags.Photos,
    output: flags.Output,
    key: flags.KeyFile = None,
    to: Annotated[
        list[str] | None, Option(metavar="RECIPIENT", help="An age or SSH public key; repeatable.")
    ] = None,
    passphrase: flags.Passphrase = False,
    format: Annotated[
        str | None, Option(metavar="png|jpeg", help="From a JPEG, the original file returns.")
    ] = None,
    size: Annotated[
        int | None, Option(metavar="PX", help=f"Limit the longer side. {flags.UP_TO['size']}")
    ] = None,
    survive: Annotated[
        str | None, Option(metavar="jpeg", help="A likeness returns even after a chat app.")
    ] = None,
    keep_metadata: Annotated[
        bool, Option("--keep-metadata", help="Leave the date, place and camera.")
    ] = False,
    find: flags.Find = None,
    sensitivity: flags.Sensitivity = 0.5,
    keep: flags.Keep = None,
    box: Annotated[list[str] | None, Option(metavar="X,Y,W,H", help=_BOX_HELP)] = None,
    regions: Annotated[
        Path | None, Option(metavar="FILE", help="Boxes in a JSON or CSV file.")
    ] = None,
    cipher: Annotated[
        str, Option(metavar="aes|drpe", help="DRPE is for study, not for secrets.")
    ] = "aes",
    preview: Annotated[
        str | None, Option(metavar="[DIR]", help="Write an index.html, there or in the output.")
    ] = None,
    copy_rest: Annotated[
        bool, Option("--copy-rest", help="Pass on photos without regions, less metadata.")
    ] = False,
    recursive: flags.Recursive = False,
    skip_existing: flags.SkipExisting = False,
    force: flags.Force = False,
    jobs: flags.Jobs = None,
) -> None:
    """Encrypt the faces in photos, or other regions.

    Faces are found unless --box, --regions or --find is given. A detector misses some: look before you share.
    """
    files = list_photos(photos, recursive, output)
    search = Search(find or (() if box or regions else "faces"), sensitivity, keep or ())
    phrase = _ask(confirmation_prompt=sys.stdin.isatty()) if passphrase else None
    kind = Kind(
        Keyring(key, to or (), phrase), output, cipher, format, size, survive, keep_metadata
    )
    given, plans = (
        given_boxes([*files], box, regions),
        plan(files, output, force, key, regions, suffix=kind.suffix),
    )
    page = None if preview is None else page_in(Path(preview or output), force)
    if (
        preview
        and Path(preview) != output
        and any(each.suffix.lower() in SUFFIXES for each in Path(preview).glob("*"))
    ):
        raise UsageError(
            f"{preview}: holds photos, and stands where --preview takes its folder; put --preview last"
        )
    if (
        recursive
        and force
        and any(output.resolve().is_relative_to(folder.resolve()) for folder in photos)
    ):
        plans = {
            file: replace(to, force=_is_protected(to.path)) for file, to in plans.items()
        }  # it may be an original
    if copy_rest and not search.kinds:
        warnings.warn(
            "--copy-rest passes on photos that were not searched: add --find faces",
            VeilcapWarning,
            1,
        )
    if keep and len(files) > 1:
        warnings.warn("--keep leaves that place clear in every photo", VeilcapWarning, stacklevel=1)
    task = partial(_in_folder, search, kind, copy_rest, skip_existing)
    outcomes = list(
        run(
            {file: partial(task, file, given[file], plans[file]) for file in files}, "protect", jobs
        )
    )
    if page:
        write_page(page, outcomes)
    tally = Counter(each.value.state.partition(",")[0] for each in outcomes if each.value)
    _sum_up(
        tally,
        len(files),
        "protected",
        "copied" if copy_rest else "without regions",
        *["skipped"] * skip_existing,
    )


def reveal(
    photo: Source,
    key: Key | PathLike | None = None,
    output: PathLike | None = None,
    *,
    passphrase: str | None = None,
    force: bool = False,
) -> Photo:
    """Decrypt a protected photo, or raise `NotProtected`, `NewerFormat`, `WrongKey` or `Damaged`."""
    destination = destination_for(photo, output, force, key, suffix=None)
    revealed = kinds.reveal(photo, Keyring(key, (), passphrase))
    if output and destination:
        path, content = _as_file(name_of(photo), revealed, destination.path, Path(output))
        replace(destination, path=path).write(content, private=True)
    return revealed


def reveal_command(
    photos: flags.Photos,
    output: flags.Output,
    key: flags.KeyFile = None,
    passphrase: flags.Passphrase = False,
    copy_rest: Annotated[
        bool, Option("--copy-rest", help="Pass on photos that are not protected.")
    ] = False,
    recursive: flags.Recursive = False,
    skip_existing: flags.SkipExisting = False,
    force: flags.Force = False,
    jobs: flags.Jobs = None,
) -> None:
    """Decrypt protected photos: exactly or not at all, but for the likeness that --survive carries."""
    files, tally, taken = list_photos(photos, recursive, output), Counter[str](), set[str]()
    keys, plans = (
        Keyring(key, (), _ask() if passphrase else None),
        plan(files, output, force, key, suffix=None),
    )
    work = {
        file: partial(_revealed, file, keys, plans[file].path, output, copy_rest) for file in files
    }
    for photo, value, *_ in run(work, "reveal", jobs):
        if value:  # written here, where the names of all originals meet
            destination = replace(plans[photo], path=unused(value[0], taken, photo))
            try:
                if not (skipped := skip_existing and destination.path.is_file()):
                    destination.write(value[1], private=True)
                elif destination.path.read_bytes() != value[1]:
                    warnings.warn(
                        f"{photo}: skipped, though {destination.path} is another file",
                        VeilcapWarning,
                        1,
                    )
                tally["skipped" if skipped else "revealed"] += 1
            except (VeilcapError, OSError) as error:
                log.error("error: %s", error)
    _sum_up(tally, len(files), "revealed", *["skipped"] * skip_existing)


def _detect(source: Source, search: Search, preview: Destination | None) -> Result:
    boxes = search.boxes(photo := read_photo(source))
    if preview:
        preview.write(encode_png(Photo(outlined(photo.rgb, boxes), photo.profile)), private=True)
    return Result(
        f"{len(boxes) or 'nothing'} found", preview.path if preview else None, boxes, photo.size
    )


def _protect(
    source: Source,
    search: Search,
    given: list[Box],
    kind: Kind,
    destination: Destination | None,
    copy: bool = False,
) -> tuple[ProtectedPhoto | PhotoFile, Result]:
    photo, name = open_photo(source), name_of(source)
    if kinds.is_protected(
        source, photo, in_cells=not kind.noise_key
    ):  # the PNG with noise would give cells back
        raise VeilcapError(
            f"{name}: already protected, and a second time would lose its regions; reveal it first"
        )
    boxes, size = search.boxes(photo, given), photo.size
    done = kind.make(
        source, photo, [] if copy and not boxes else fitted(boxes, photo, kind.cipher, name)
    )
    del photo  # a large one should not wait in memory beside the encoder's copies
    if destination:
        destination.write(done.content if isinstance(done, PhotoFile) else encode_png(done))
    warn_of_losses(name, done.lost)
    return done, Result(
        "protected" if boxes else "copied", destination.path if destination else None, boxes, size
    )


def _in_folder(
    search: Search, kind: Kind, copy: bool, skip: bool, file: Path, given: list, to: Destination
) -> Result:
    if skip and to.path.is_file() and not to.inputs:
        if _is_protected(to.path):
            return Result("skipped", to.path)
        warnings.warn(
            "--skip-existing left outputs that are clear; --preview shows them first",
            VeilcapWarning,
            1,
        )
        return Result("skipped, and clear", to.path)
    try:
        return _protect(file, search, given, kind, to.check(), copy)[1]
    except NoRegions as nothing:
        stale = f"; the {to.path} that is there is from before" if to.path.exists() else ""
        warnings.warn(f"{nothing}{stale}", VeilcapWarning, stacklevel=1)
        return Result("without regions", file)


def _is_protected(file: Path) -> bool:
    with suppress(VeilcapError):
        return kinds.is_protected(file, open_photo(file))
    return False


def _revealed(
    file: Path, keys: Keyring, planned: Path, output: Path, copy: bool
) -> tuple[Path, bytes]:
    with suppress(*[NotProtected] if copy else []):
        return _as_file(str(file), kinds.reveal(file, keys), planned, output)
    warnings.warn(
        "some files were not protected, or have lost their payload, and are copied",
        VeilcapWarning,
        1,
    )
    return planned.with_name(file.name), file.read_bytes()


def _as_file(name: str, photo: Photo, planned: Path, output: Path) -> tuple[Path, bytes]:
    """An original as it was, under its own name unless the user chose one; else a PNG."""
    if isinstance(photo, PhotoFile) and (
        planned != output or is_kind(output, Path(photo.name).suffix)
    ):
        return planned if planned == output else planned.with_name(photo.name), photo.content
    if not is_kind(planned, ".png"):
        raise UsageError(
            f"{output}: the output is a PNG, or an original as it was; name such a file or a folder"
        )
    warn_of_losses(name, photo.lost)
    return planned, encode_png(photo)


def _sum_up(tally: Counter[str], total: int, *states: str) -> None:
    failed = total - tally.total()
    print(*(f"{tally[state]} {state}" for state in states), f"{failed} failed", sep=", ")
    raise Exit(int(failed > 0))
