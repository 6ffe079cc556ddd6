"""Files of captions. The format is told from the content, and every format gives the same rows.

Each function that can fail takes `where`, the place that its error message names.
"""

import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from veilcap.data.caption_fields import columns, field, photo_name, texts_in, used_columns
from veilcap.support.errors import VeilcapError, VeilcapWarning
from veilcap.support.text_files import Rows, read_text, split_table

# Flickr's token files: "photo.jpg#0", a tab, and the caption. Copies of them may lack the number
# or the suffix, or have spaces for the tab.
_TOKEN_ROW = re.compile(
    r"^ *([^\t\n,;]+?\.\w+(?=#\d|\t)|[^\s,;]+(?=#\d))(?:#\d+)?(?:[ \t]+(.*))?$", re.MULTILINE
)
# Flickr30k's results.csv. One row of the published file lacks its second bar.
_BAR_HEADER = re.compile(
    r"^\s*image_name *\| *comment_number *\| *comment *\n", re.MULTILINE | re.IGNORECASE
)
_BAR_ROW = re.compile(r" *([^|]+)\| *\d+ *[| ](.*)")
_NOT_SPACE = re.compile(r"\S")
_OPENING = 2000  # the characters in which a format must show itself


class Caption(NamedTuple):
    """One caption of one photo."""

    photo: str  # a file name, or an id where the file has no names
    text: str
    split: str = ""
    id: str = ""  # the data set's number for the photo, if it has one


def read_captions(path: Path, kind: str = "caption") -> list[Caption]:
    """Read a table, JSON, JSON Lines, or one of Flickr's files.

    If `kind` is "result", a column of predictions wins over a column of captions.
    """
    text = read_text(path)
    if not text.strip():
        raise VeilcapError(f"{path}: is empty")
    captions = list(_from_text(path, text, kind))
    if not captions:
        raise VeilcapError(f"{path}: holds no captions")
    return captions


def from_mapping(where: str, photos: Mapping[Any, Any], kind: str = "caption") -> Iterator[Caption]:
    """The captions in a mapping from each photo to its caption, or to several."""
    for photo, value in photos.items():
        for text in texts_in(f"{where}: the caption of {photo}", value, kind):
            yield Caption(photo_name(photo), text)


def _from_text(path: Path, text: str, kind: str) -> Iterator[Caption]:
    """Try the formats, from the easiest to tell to the hardest."""
    if path.suffix.lower() in (".json", ".jsonl") or text.lstrip().startswith(("{", "[")):
        return _from_json_file(path, text, kind)

    header = _BAR_HEADER.search(text[:_OPENING])
    if header:
        return _from_lines(path, text, header.end(), _BAR_ROW, "photo| number| caption")

    rows = split_table(path, text, lambda cells: used_columns(tuple(cells), kind))
    if rows:
        return _from_table(path, text.split("\n"), rows, kind)

    # A row without a number counts only on the first line, as any table with tabs has such rows.
    first = _TOKEN_ROW.search(text[:_OPENING])
    if first and ("#" in first[0] or first.start() == 0):
        # What stands above it is a title, which is passed over, or a broken row, which is not.
        is_broken_row = "#" in text[: first.start()]
        start = 0 if is_broken_row else first.start()
        return _from_lines(path, text, start, _TOKEN_ROW, "photo#number, a tab and a caption")
    raise VeilcapError(f"{path}: no header row with the columns image and caption")


def _from_lines(
    path: Path, text: str, start: int, row: re.Pattern[str], form: str
) -> Iterator[Caption]:
    """Flickr's files quote nothing, so a CSV reader would misread a caption's quotation marks."""
    first_line = text.count("\n", 0, start) + 1
    for number, line in enumerate(text[start:].split("\n"), first_line):
        where = f"{path}, line {number}"
        match = row.fullmatch(line)
        if match:
            photo, caption = match.groups(default="")
            if "\t" in caption.strip():
                raise VeilcapError(
                    f"{where}: has a further column after the caption; expected {form}"
                )
            yield from from_mapping(where, {photo: caption})
        elif line.strip(" \t|"):
            raise VeilcapError(f"{where}: expected {form}")


def _from_table(path: Path, lines: Sequence[str], rows: Rows, kind: str) -> Iterator[Caption]:
    header = tuple(rows[0][1])
    doubts = []
    for number, cells in rows[1:]:
        for column in columns(header, kind):
            if _may_run_on(cells, column, len(header), lines[number - 1]):
                rest = cells[column + 1].strip()
                doubts.append(
                    f"line {number}: {cells[column]!r} may run on into the next cell, {rest!r}"
                )
        entry = dict(zip(header, cells, strict=False))
        yield from _from_entry(f"{path}, line {number}", entry, kind)
    if doubts:
        advice = f"put a caption that holds the separator in double quotes ({len(doubts)} in doubt)"
        warnings.warn(f"{path}, {doubts[0]}; {advice}", VeilcapWarning, stacklevel=2)


def _may_run_on(cells: list[str], column: int, headings: int, line: str) -> bool:
    """Whether the caption in this column seems to have been cut at a comma of its own."""
    if column + 1 == len(cells):
        return False
    caption = cells[column]
    rest = cells[column + 1].strip()
    if not caption or not rest:
        return False
    if len(cells) > headings:
        return True
    # A sentence's comma has a space after it. A separator has none, unless all in its row have.
    is_spaced = any(f"{caption}{mark} {rest}" in line for mark in ",;")
    return is_spaced and re.search(r"[,;](?! )", line) is not None


def _from_json_file(path: Path, text: str, kind: str) -> Iterator[Caption]:
    """The one value of a JSON file, or each value of a JSON Lines file."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        # `json` would silently keep only the last value of a key.
        entry: dict[str, Any] = {}
        for key, value in pairs:
            if entry.setdefault(key, value) != value:
                raise VeilcapError(
                    f"{path}: the key {key!r} stands twice in one object; "
                    "put its values in one list"
                )
        return entry

    decoder = json.JSONDecoder(object_pairs_hook=without_repeats)
    line = 1
    start = 0
    opening = _NOT_SPACE.search(text)
    while opening:
        line += text.count("\n", start, opening.start())
        start = opening.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            message = f"{path}, line {error.lineno}: not valid JSON ({error.msg})"
            raise VeilcapError(message) from None
        where = f"{path}, line {line}" if line > 1 else str(path)
        yield from _from_json(where, value, kind)
        opening = _NOT_SPACE.search(text, end)


def _from_json(where: str, value: Any, kind: str) -> Iterator[Caption]:
    """A list of entries, an object that holds such a list, one entry, or a mapping of photos."""
    if not isinstance(value, dict):
        return _from_entries(where, value if isinstance(value, list) else [value], kind)
    if isinstance(value.get("annotations"), list):
        return _from_coco(where, value, kind)
    for key in ("images", "data", "results", "predictions"):
        if isinstance(value.get(key), list):
            return _from_entries(where, value[key], kind)
    if "caption" in value or used_columns(tuple(value), kind):
        return _from_entry(where, value, kind)
    return from_mapping(where, value, kind)


def _from_coco(where: str, value: dict[str, Any], kind: str) -> Iterator[Caption]:
    """In MSCOCO's form, the annotations have the photos' ids, and the images their names."""
    names: dict[str, str] = {}
    for image in value.get("images") or []:
        if not isinstance(image, dict) or "id" not in image:
            continue
        number = photo_name(image["id"])
        name = photo_name(field(image, "photo") or image["id"])
        if names.setdefault(number, name) != name:
            raise VeilcapError(f"{where}: {names[number]} and {name} both have the id {number}")
    for caption in _from_entries(where, value["annotations"], kind):
        number = caption.photo
        yield caption._replace(photo=names.get(number, number), id=caption.id or number)


def _from_entries(where: str, entries: list[Any], kind: str) -> Iterator[Caption]:
    for place, entry in enumerate(entries, 1):
        yield from _from_entry(f"{where}, entry {place}", entry, kind)


def _from_entry(where: str, entry: Any, kind: str) -> Iterator[Caption]:
    """An entry is a table's row or a JSON object, which names one photo."""
    written = field(entry, "photo") if isinstance(entry, dict) else None
    photo = photo_name(written) if isinstance(written, str | int | float) else ""
    if not photo:
        raise VeilcapError(f"{where}: names no photo (expected image, file_name, path or image_id)")
    split = str(field(entry, "split") or "").strip().lower()
    written_id = field(entry, "id")
    number = "" if written_id is None else photo_name(written_id)
    for text in texts_in(f"{where}: the caption of {photo}", entry, kind):
        yield Caption(photo, text, split, number)
