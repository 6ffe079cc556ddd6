"""The page on which to look over a run and correct it. It needs no server.

The page holds its own data, so a later run adds to it. `review_page/` has its markup and script.
"""

import hashlib
import io
import json
import os
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes

from PIL import Image

from veilcap.photos import SUFFIXES, Photo
from veilcap.protection.destinations import Destination, is_folder
from veilcap.protection.workers import Outcome
from veilcap.regions.boxes import Box, Size
from veilcap.regions.corrections import Corrections
from veilcap.support.errors import UsageError
from veilcap.support.files import write_bytes

Entry = dict[str, Any]  # one photo, as the page's template and script read it

SURE = 0.7  # the score from which a box is drawn as a sure one
PICTURES = ".pictures"  # hidden, so that no later run takes them for photos
PICTURE_SIDE = 1600
_TITLE = b"<title>veilcap: look before you send</title>"
_DATA = re.compile(r'<script type="application/json" id="photos">(.*?)</script>', re.DOTALL)
_SHOWN_BY_BROWSERS = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".gif", ".bmp")


class Result(NamedTuple):
    """What became of one photo, and a picture of it. Boxes are in pixels of the input's `size`."""

    state: str
    picture: Path | None
    size: Size
    found: Sequence[Box]
    corrections: Corrections
    is_hidden_again: bool = False  # what an earlier run had left clear

    @property
    def boxes(self) -> list[Box]:
        return self.corrections.applied(self.found)


def page_beside(output: Path, folder: str, force: bool) -> Destination:
    """The page of a `protect` run: in the folder named, or else in one beside the output.

    It names the inputs and shows withheld photos, so it never lies in the folder that is sent.
    """
    if not folder:
        whole = output.resolve()
        name = whole.name if is_folder(output) else whole.stem
        return page_in(whole.with_name(f"{name}-review"), force)

    if is_folder(output) and Path(folder).resolve().is_relative_to(output.resolve()):
        raise UsageError(
            f"{folder}: lies in the output, and the page is not for sending; name another folder"
        )
    holds_photos = any(file.suffix.lower() in SUFFIXES for file in Path(folder).glob("*"))
    is_ours = _is_our_page(Path(folder, "index.html"))
    if (holds_photos and not is_ours) or not is_folder(Path(folder)):
        raise UsageError(
            f"{folder}: is or holds photos, and stands where --preview takes its folder; "
            "put --preview last"
        )
    return page_in(Path(folder), force)


def page_in(folder: Path, force: bool) -> Destination:
    path = folder / "index.html"
    return Destination(path, force or _is_our_page(path)).check()


def keep_picture(page: Path, file: Path, photo: Photo) -> Path:
    """A small copy of a photo that has no output, in a format that every browser shows."""
    image = Image.fromarray(photo.rgb)
    image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=80, icc_profile=photo.profile)
    name = hashlib.sha256(os.fsencode(file.absolute())).hexdigest()[:32]
    path = page.parent / PICTURES / f"{name}.jpg"
    write_bytes(path, stream.getvalue(), private=True)
    return path


def write_page(page: Destination, outcomes: Sequence[Outcome[Result]], output: Path) -> None:
    """Add a run's photos to the page. Those of earlier runs stay while their pictures are there."""
    import jinja2  # here, since most runs write no page

    folder = page.path.parent
    entries = {(each["file"], each["output"]): each for each in _earlier_entries(page.path)}
    for outcome in outcomes:
        key = os.path.normpath(outcome.photo.absolute()), str(output.resolve())
        # A photo that failed still has its earlier output, which is what would be sent.
        entry = entries.get(key, {"state": "failed", "picture": None, "boxes": []})
        if outcome.value:
            entry = _entry(outcome.photo, outcome.value, folder)
        names = {"file": key[0], "output": key[1], "name": str(outcome.photo)}
        entries[key] = entry | names | {"error": outcome.error}
    photos = sorted(entries.values(), key=lambda entry: (-_doubt(entry), entry["name"]))

    loader = jinja2.FileSystemLoader(Path(__file__).with_name("review_page"))
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("index.html")
    page.write(template.render(photos=photos).encode(errors="replace"), private=True)

    shown = {entry["picture"] for entry in photos}
    for picture in (folder / PICTURES).glob("*.jpg"):
        if _link(picture, folder) not in shown:
            picture.unlink()


def _is_our_page(path: Path) -> bool:
    return path.is_file() and _TITLE in path.read_bytes()[:1000]


def _earlier_entries(page: Path) -> list[Entry]:
    data = _DATA.search(page.read_text("utf-8")) if _is_our_page(page) else None
    entries = []
    for entry in json.loads(data[1]) if data else []:
        subject = Path(entry["file"])
        if entry["picture"]:
            subject = page.parent.resolve() / os.fsdecode(unquote_to_bytes(entry["picture"]))
        if subject.exists():
            entries.append(entry)
    return entries


def _entry(file: Path, result: Result, folder: Path) -> Entry:
    added = {box.place for box in result.corrections.added}
    boxes = []
    for box in result.boxes:
        marks = {"added": box.place in added, "dropped": False, "sure": box.score >= SURE}
        boxes.append(asdict(box) | marks)
    for box in result.corrections.dropped:
        boxes.append(asdict(box) | {"added": False, "dropped": True, "sure": True})

    state = result.state
    if state == "skipped":
        state = "protected" if result.boxes else "copied"
    original = _link(file, folder) if file.suffix.lower() in _SHOWN_BY_BROWSERS else None
    return {
        "state": state,
        "picture": _link(result.picture, folder) if result.picture else None,
        "original": original,
        "size": result.size,
        "boxes": boxes,
    }


def _doubt(entry: Entry) -> float:
    """About how many faces are at risk. Misses come where the detector is unsure of many."""
    hidden = [box for box in entry["boxes"] if not box["dropped"]]
    if entry["error"]:
        return float("inf")
    if entry["state"] == "without regions":
        return -1  # nothing of it is sent
    if not hidden:
        return 1
    return sum(1 - box["score"] for box in hidden)


def _link(file: Path, folder: Path) -> str:
    try:
        relative = os.path.relpath(file.resolve(), folder.resolve())
    except ValueError:  # on another of Windows' drives
        return file.resolve().as_uri()
    return quote(os.fsencode(Path(relative).as_posix()))
