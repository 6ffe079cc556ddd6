"""`keygen`, `detect`, `protect` and `reveal`: each for one photo, and with `_files` for files and folders."""

import json
import numbers
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from veilcap.errors import NoRegions, NotProtected, UsageError, VeilcapError, VeilcapWarning
from veilcap.files import PathLike, Paths
from veilcap.photos import NotAPicture, Photo, Source, list_photos, name_of, read_photo, write_png
from veilcap.regions import detectors
from veilcap.regions.boxes import Box, outlined
from veilcap.regions.files import BoxLike, as_box, assign, read_regions
from veilcap.tool.batch import Destination, Outcome, destination_for, files_among, plan, run, warn_of_losses
from veilcap.tool.flags import Find, Force, Jobs, KeyFile, Output, Photos
from veilcap.tool.formats.keys import Key
from veilcap.tool.formats.protected import ProtectedPhoto, open_photo
from veilcap.tool.formats.sealing import check_cipher, seal, unseal

Kinds = str | Iterable[str]
DRPE_WARNING = "DRPE is for study, not for secrets: it gives away the energy of each channel in each region"


@dataclass(frozen=True)
class Written:
    """One output file, and what it does not keep of its input."""

    path: Path
    lost: tuple[str, ...]


def keygen(path: PathLike | None = None) -> Key:
    """A new random key. Given a path, it is also written there, for its owner only and never over another file."""
    key = Key.generate()
    if path is not None:
        key.save(path)
    return key


def keygen_command(key: Annotated[Path, typer.Argument(metavar="KEY", help="The file to create.")]) -> None:
    """Make a key file that only you can read."""
    keygen(key)
    typer.echo(f"Wrote {_shown(key)}. Keep a copy: without it, nobody can reveal what it protects.")


def detect(photo: Source, find: Kinds = "faces", *, preview: PathLike | None = None, force: bool = False) -> list[Box]:
    """The boxes that `protect` would use. `find` names any of "faces", "text" and "people"."""
    return _detect(photo, detectors.parse_kinds(find), destination_for(photo, preview, force))


def detect_command(
    photos: Photos,
    find: Find = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the boxes in the form that --regions reads.")] = False,
    preview: Annotated[Path | None, typer.Option(metavar="DIR", help="Draw the boxes on copies, here.")] = None,
    force: Force = False,
    jobs: Jobs = None,
) -> None:
    """Show the boxes that `protect` would encrypt."""
    outcomes = detect_files(photos, find or "faces", preview=preview, force=force, jobs=jobs)
    found = {outcome.photo: outcome.value for outcome in outcomes if outcome.value is not None}
    if as_json:
        typer.echo(json.dumps([{"file": str(file), "boxes": list(map(asdict, found[file]))} for file in found]))
    else:
        for file, boxes in found.items():
            typer.echo(f"{_shown(file)}: {len(boxes) or 'nothing'} found")
            for box in boxes:
                typer.echo(f"  {box.kind:6} {box.score:.2f}  {box.x},{box.y},{box.w},{box.h}")
    raise typer.Exit(int(len(found) < len(outcomes)))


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
    kinds, path = _kinds(find, boxes, regions), Path(name_of(photo))
    given, destination = _given([path], boxes, regions)[path], destination_for(photo, output, force, key, regions)
    protected = _protect(photo, _key(key), kinds, given, _announced(cipher), destination)
    warn_of_losses([(name_of(photo), protected.lost)])
    return protected


def protect_command(
    photos: Photos,
    key: KeyFile,
    output: Output,
    find: Find = None,
    box: Annotated[list[str] | None, typer.Option(metavar="X,Y,W,H", help="A box in pixels; may be repeated.")] = None,
    regions: Annotated[Path | None, typer.Option(metavar="FILE", help="Boxes in a JSON or CSV file.")] = None,
    cipher: Annotated[str, typer.Option(metavar="aes|drpe", help="DRPE is for study, not for secrets.")] = "aes",
    force: Force = False,
    jobs: Jobs = None,
) -> None:
    """Encrypt the faces in photos, or other regions.

    Faces are found unless --box, --regions or --find is given. A detector misses some: look before you share.
    """
    outcomes = protect_files(
        photos,
        key,
        output,
        find=find or None,
        boxes=box or None,
        regions=regions,
        cipher=cipher,
        force=force,
        jobs=jobs,
    )
    done, failed = sum(bool(each.value) for each in outcomes), sum(bool(each.error) for each in outcomes)
    typer.echo(f"{done} protected, {len(outcomes) - done - failed} without regions, {failed} failed")
    raise typer.Exit(int(failed > 0))


def reveal(photo: Source, key: Key | PathLike, output: PathLike | None = None, *, force: bool = False) -> Photo:
    """Decrypt a protected photo bit for bit, or raise `NotProtected`, `NewerFormat`, `WrongKey` or `Damaged`."""
    return _reveal(photo, _key(key), destination_for(photo, output, force, key))


def reveal_command(photos: Photos, key: KeyFile, output: Output, force: Force = False, jobs: Jobs = None) -> None:
    """Decrypt protected photos, exactly or not at all."""
    outcomes = reveal_files(photos, key, output, force=force, jobs=jobs)
    failed = sum(bool(each.error) for each in outcomes)
    typer.echo(f"{len(outcomes) - failed} revealed, {failed} failed")
    raise typer.Exit(int(failed > 0))


def detect_files(
    photos: Paths, find: Kinds = "faces", *, preview: PathLike | None = None, force: bool = False, jobs: int | None = 1
) -> list[Outcome[list[Box]]]:
    """`detect` on each photo. `jobs` is the number of processes, or None for one on each core."""
    files, kinds = list_photos(photos), _ready(detectors.parse_kinds(find))
    destinations = {} if preview is None else plan(files, preview, force)
    return list(run({file: partial(_detect, file, kinds, destinations.get(file)) for file in files}, "detect", jobs))


def protect_files(
    photos: Paths,
    key: Key | PathLike,
    output: PathLike,
    *,
    find: Kinds | None = None,
    boxes: Iterable[BoxLike] | None = None,
    regions: PathLike | None = None,
    cipher: str = "aes",
    force: bool = False,
    jobs: int | None = 1,
) -> list[Outcome[Written | None]]:
    """`protect` on each photo. One without regions has neither a value nor an error, and nothing is written for it."""
    files, secret, kinds = list_photos(photos), _key(key), _kinds(find, boxes, regions)
    given, destinations = _given(files, boxes, regions), plan(files, output, force, files_among(key, regions))
    task = partial(_protect_file, key=secret, kinds=_ready(kinds), cipher=_announced(cipher))
    work = {file: partial(task, file, given=given[file], destination=destinations[file]) for file in files}
    outcomes = list(run(work, "protect", jobs))
    warn_of_losses((outcome.photo, outcome.value.lost) for outcome in outcomes if outcome.value)
    return outcomes


def reveal_files(
    photos: Paths, key: Key | PathLike, output: PathLike, *, force: bool = False, jobs: int | None = 1
) -> list[Outcome[Written]]:
    """`reveal` on each photo."""
    secret, destinations = _key(key), plan(list_photos(photos), output, force, files_among(key))
    work = {file: partial(_reveal_file, file, secret, destination) for file, destination in destinations.items()}
    outcomes = list(run(work, "reveal", jobs))
    warn_of_losses((outcome.photo, outcome.value.lost) for outcome in outcomes if outcome.value)
    return outcomes


def _detect(source: Source, kinds: Sequence[str], preview: Destination | None) -> list[Box]:
    photo = read_photo(source)
    boxes = detectors.find(photo.rgb, kinds)
    if preview:
        write_png(preview.check(), Photo(outlined(photo.rgb, boxes), photo.profile))
    return boxes


def _protect(
    source: Source, key: Key, kinds: Sequence[str], given: list[Box], cipher: str, destination: Destination | None
) -> ProtectedPhoto:
    if destination:
        destination.check()
    photo, name = open_photo(source), name_of(source)
    if isinstance(photo, ProtectedPhoto):
        raise VeilcapError(
            f"{name}: already protected, and protecting it again would lose its regions; reveal it first"
        )
    protected = seal(photo, given + (detectors.find(photo.rgb, kinds) if kinds else []), key, cipher, name)
    del photo  # a large one should not wait in memory beside the encoder's copies
    if destination:
        write_png(destination.check(), protected)
    return protected


def _protect_file(
    file: Path, key: Key, kinds: Sequence[str], given: list[Box], cipher: str, destination: Destination
) -> Written | None:
    try:
        return Written(destination.path, _protect(file, key, kinds, given, cipher, destination).lost)
    except NoRegions as nothing:
        stale = f"; the {destination.path} that is there is from before" if destination.path.exists() else ""
        warnings.warn(f"{nothing}{stale}", VeilcapWarning, stacklevel=1)
        return None


def _reveal(source: Source, key: Key, destination: Destination | None) -> Photo:
    try:
        opened = open_photo(source)
    except NotAPicture as error:
        raise NotProtected(str(error)) from None
    photo = unseal(opened, key, name_of(source))
    if destination:
        write_png(destination.check(), photo)
    return photo


def _reveal_file(file: Path, key: Key, destination: Destination) -> Written:
    return Written(destination.path, _reveal(file, key, destination).lost)


def _key(key: Key | PathLike) -> Key:
    if not isinstance(key, Key | PathLike):
        raise UsageError("the key is a key file's path, or what `keygen` returned")
    return key if isinstance(key, Key) else Key.load(key)


def _kinds(find: Kinds | None, boxes: object, regions: object) -> tuple[str, ...]:
    if find is None:
        return ("faces",) if boxes is None and regions is None else ()
    return detectors.parse_kinds(find)


def _ready(kinds: tuple[str, ...]) -> tuple[str, ...]:
    """Fetch the face detector now, so that it is fetched once and its absence is one error."""
    if "faces" in kinds:
        from veilcap.regions.yunet import model_file

        model_file()
    return kinds


def _announced(cipher: str) -> str:
    check_cipher(cipher)
    if cipher == "drpe":
        warnings.warn(DRPE_WARNING, VeilcapWarning, stacklevel=3)
    return cipher


def _given(files: Sequence[Path], boxes: Iterable[BoxLike] | None, regions: PathLike | None) -> dict[Path, list[Box]]:
    listed_boxes = [] if boxes is None else [boxes] if isinstance(boxes, Box | str) else list(boxes)
    if listed_boxes and all(isinstance(side, numbers.Real) for side in listed_boxes):
        raise UsageError(f"`boxes` is a list of boxes: for one, write [{tuple(listed_boxes)}]")
    shared = [as_box(box) for box in listed_boxes]
    listed = {} if regions is None else read_regions(regions)
    return assign({**listed, None: shared + listed.get(None, [])}, files)


def _shown(path: Path) -> str:
    return typer.format_filename(path)
