"""Regions files: the review page's corrections, `detect`'s JSON, or a spreadsheet's table.

Anything that looks like a box and would not be read as one is an error: a skipped box is a leak.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from veilcap.photos import SUFFIXES
from veilcap.regions.boxes import Box
from veilcap.regions.corrections import Corrections
from veilcap.regions.given import NOT_PIXELS, OTHER_UNIT, SIDES, as_box, check_units
from veilcap.support.errors import UsageError, VeilcapError
from veilcap.support.files import PathLike
from veilcap.support.text_files import heading_key, read_text, split_table

Regions = dict[str | None, Corrections]  # by the photo's name; under None, those for every photo

MAX_FILE_BYTES = 200_000_000
_FILE_HEADINGS = (
    *("file", "filename", "photo", "image", "imagename"),
    *("path", "filepath", "imagepath", "picture"),
)
_PICTURE_NAME = re.compile(rf"({'|'.join(map(re.escape, SUFFIXES))})\b", re.IGNORECASE)
_UNNAMED = 'a photo is named here, but not under "file", so its boxes would be put on every photo'
_ONE_BOX_EACH = "which would not be read; give each box a row or a list item of its own"

# A side's name in a heading such as "x2", "Face 2 left" or "box2_xmin", once that is in words.
_ANY_SIDE = re.compile(r"\b(x|left|y|top|w|width|h|height|right|bottom)(?:min|max|px)?\b")
_NUMBER = r"[-+]?\d+(\.\d*)?"
_FOUR_NUMBERS = re.compile(rf"[\[( ]*{_NUMBER}([,; ]+{_NUMBER}){{3}}([\])].*| *)")


class _Entry(NamedTuple):
    """A row or a JSON object, not yet checked."""

    where: str
    name: Any
    boxes: Any
    drop: Any
    unread: Mapping[str, Any]


def read_regions(path: PathLike) -> Regions:
    path = Path(path)
    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        limit = MAX_FILE_BYTES // 10**6
        raise VeilcapError(f"{path}: over the limit of {limit} MB for a regions file")
    text = read_text(path)
    entries = _json_entries(path, text) if _is_json(path, text) else _table_entries(path, text)

    added: dict[str | None, list[Box]] = defaultdict(list)
    dropped: dict[str | None, list[Box]] = defaultdict(list)
    for entry in entries:
        try:
            _check_entry(entry)
            added[entry.name] += [as_box(box, in_file=True) for box in entry.boxes]
            dropped[entry.name] += [as_box(box) for box in entry.drop]
        except UsageError as error:
            raise VeilcapError(f"{path}, {entry.where}: {error}") from None
    return {name: Corrections(tuple(added[name]), tuple(dropped[name])) for name in added}


def _is_json(path: Path, text: str) -> bool:
    if path.suffix.lower() in (".json", ".csv"):
        return path.suffix.lower() == ".json"
    return text.lstrip().startswith(("[", "{"))


def _check_entry(entry: _Entry) -> None:
    has_name = isinstance(entry.name, str) and entry.name.strip("./\\")
    if entry.name is not None and not has_name:
        raise UsageError("the photo's file name is missing")
    if not isinstance(entry.boxes, list) or not isinstance(entry.drop, list):
        raise UsageError('"boxes" and "drop" are lists')
    if entry.drop and not has_name:
        raise UsageError('a box is dropped from one photo, so "drop" needs a "file"')
    if not has_name and any(_PICTURE_NAME.search(str(value)) for value in entry.unread.values()):
        raise UsageError(_UNNAMED)

    check_units(entry.unread.items())
    _refuse_further_box(entry.unread)
    for box in entry.boxes:
        if isinstance(box, Mapping):
            _refuse_further_box(_without_box(box))


def _refuse_further_box(unread: Mapping[str, Any]) -> None:
    """Look for a box in one field, or for its four sides in fields of their own."""
    sides = []
    for key, value in unread.items():
        if _holds_box(value):
            raise UsageError(f"{key!r} holds a further box, {_ONE_BOX_EACH}")
        words = re.sub(r"[\W\d_]", " ", key.casefold())
        if _ANY_SIDE.search(words) and value not in ("", None):
            sides.append(key)
    if len(sides) >= 4:
        raise UsageError(f"{', '.join(sides)} look like a further box, {_ONE_BOX_EACH}")


def _holds_box(value: Any) -> bool:
    if isinstance(value, Mapping):
        return len(value) - len(_without_box(value)) == 4 or any(map(_holds_box, value.values()))
    if isinstance(value, list) and not all(isinstance(item, int | float) for item in value):
        return any(map(_holds_box, value))
    return bool(_FOUR_NUMBERS.fullmatch(str(value)))


def _without_box(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that `as_box` does not read."""
    read = {short if short in fields else long for short, long in SIDES.values()}
    return {key: value for key, value in fields.items() if key not in read}


def _json_entries(path: Path, text: str) -> Iterator[_Entry]:
    try:
        content = json.loads(text, object_pairs_hook=_by_heading)
    except UsageError as error:
        raise VeilcapError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise VeilcapError(f"{path}: not valid JSON ({error})") from None

    for number, item in enumerate(content if isinstance(content, list) else [content], 1):
        where = f"entry {number}"
        if not isinstance(item, dict):
            yield _Entry(where, None, [item], [], {})
            continue
        file_key = next((key for key in _FILE_HEADINGS if key in item), None)
        name = (item.pop(file_key) or "") if file_key else None
        if "boxes" in item or "drop" in item:
            yield _Entry(where, name, item.pop("boxes", []), item.pop("drop", []), item)
        else:
            yield _Entry(where, name, [item], [], _without_box(item))


def _by_heading(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object with its keys as headings. Of a key twice, `json` would keep one value."""
    check_units(pairs)
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if heading_key(key) in fields:
            raise ValueError(f"the key {key!r} stands twice in one object")
        fields[heading_key(key)] = value
    return fields


def _table_entries(path: Path, text: str) -> Iterator[_Entry]:
    rows = split_table(path, text, lambda cells: _columns(cells).values())
    if not rows:
        raise VeilcapError(
            f"{path}: no header row with the columns x, y, w and h (or left, top, width and height)"
        )
    (header_line, header), *body = rows
    _check_top(path, text.split("\n")[:header_line])

    columns = _columns(header)
    others = [place for place in range(len(header)) if place not in columns.values()]
    for line, cells in body:
        cells = [cell.strip() for cell in cells]
        name = cells[columns["file"]] if "file" in columns else None
        sides = [cells[columns[side]] for side in SIDES]
        unread = {header[place].strip() or f"column {place + 1}": cells[place] for place in others}
        yield _Entry(f"line {line}", name, [sides] if any(sides) else [], [], unread)


def _columns(cells: list[str]) -> dict[str, int]:
    """Where the file's name and each side stand, if this row is the header."""
    spellings: dict[str, tuple[str, ...]] = {"file": _FILE_HEADINGS}
    for side, names in SIDES.items():
        spellings[side] = tuple(name + unit for name in names for unit in ("", "px", "pixels"))

    headings = [heading_key(cell) for cell in cells]
    columns = {}
    for name, choices in spellings.items():
        present = [choice for choice in choices if choice in headings]
        if present:
            columns[name] = headings.index(present[0])
    return columns if columns.keys() >= SIDES.keys() else {}


def _check_top(path: Path, lines: list[str]) -> None:
    """The header and the lines above it may name another unit, or hold a box that was sorted up."""
    for number, line in enumerate(lines, 1):
        cells = re.split(r"[,;|\t]", line)
        numbers = [cell for cell in cells if re.fullmatch(r'[ "]*[-+]?[\d.]+[ "]*', cell)]
        if len(numbers) >= 4:
            raise VeilcapError(
                f"{path}, line {number}: a box above the header row; move the header to the top"
            )
        if OTHER_UNIT.search(line):
            raise VeilcapError(f"{path}, line {number}: {line!r:.60} {NOT_PIXELS}")
