"""`detect`: the boxes that the detectors find, for one photo and for files and folders."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from veilcap.commands import flags
from veilcap.photos import Photo, Source, encode_png, list_photos, name_of, read_photo
from veilcap.protection.destinations import Destination, destination_for, is_folder, plan
from veilcap.protection.review import Result, page_in, write_page
from veilcap.protection.search import Kinds, Search, left_clear, places_to_keep, with_kept
from veilcap.protection.workers import work_through
from veilcap.regions.boxes import Box, outlined
from veilcap.regions.corrections import Corrections
from veilcap.regions.given import BoxLike
from veilcap.support.files import PathLike


def detect(
    photo: Source,
    find: Kinds = "faces",
    *,
    sensitivity: float = 0.5,
    keep: Iterable[BoxLike] = (),
    preview: PathLike | None = None,
    force: bool = False,
) -> list[Box]:
    """The boxes, with their margins, of what `find` names: any of "faces", "text" and "people"."""
    search = Search.of(find, sensitivity, also_faces=False)
    destination = destination_for(photo, preview, force)
    return _detect(photo, search, places_to_keep(keep), destination).boxes


def detect_command(
    photos: flags.Photos,
    find: Annotated[
        list[str] | None,
        Option(metavar="KINDS", help="Any of faces,text,people.  [default: faces]"),
    ] = None,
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
    """Show the boxes that `protect` would hide."""
    files = list_photos(photos, recursive, preview)
    search = Search.of(find or "faces", sensitivity, also_faces=False)
    places = places_to_keep(keep, len(files))
    previews = plan(files, preview, force) if preview else {}
    page = page_in(preview, force) if preview and is_folder(preview) else None

    work = {file: partial(_detect, file, search, places, previews.get(file)) for file in files}
    outcomes = list(work_through(work, "detect", jobs))
    if page:
        write_page(page, outcomes, page.path.parent)

    results = {outcome.photo: outcome.value for outcome in outcomes if outcome.value}
    if as_json:
        print(json.dumps([_as_json(file, result) for file, result in results.items()]))
    else:
        for file, result in results.items():
            print(f"{file}: {result.state}")
            for box in result.boxes:
                print(f"  {box.kind:6} {box.score:.2f}  {box.as_flag}")
            for line in left_clear(result.corrections, result.found):
                print(f"  {line}")
    raise Exit(1 if len(results) < len(files) else 0)


def _detect(
    source: Source, search: Search, keep: tuple[Box, ...], preview: Destination | None
) -> Result:
    photo = read_photo(source)
    found = search.find(photo)
    corrections = with_kept(Corrections(), keep, found, name_of(source))
    boxes = corrections.applied(found)
    picture = None
    if preview:
        copy = Photo(outlined(photo.rgb, boxes), photo.profile)
        preview.write(encode_png(copy), private=True)
        picture = preview.path
    return Result(f"{len(boxes) or 'nothing'} found", picture, photo.size, found, corrections)


def _as_json(file: Path, result: Result) -> dict[str, object]:
    entry: dict[str, object] = {"file": str(file), "boxes": list(map(asdict, result.boxes))}
    if result.corrections.dropped:  # or `protect` would find them again
        entry["drop"] = list(map(asdict, result.corrections.dropped))
    return entry
