"""Boxes as people give them: on the command line, in `detect`'s JSON, or in a spreadsheet's CSV."""

import filecmp
import json
import numbers
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from veilcap.photos import SUFFIXES
from veilcap.regions.boxes import Box
from veilcap.support.errors import UsageError, VeilcapError, VeilcapWarning
from veilcap.support.files import PathLike, folded
from veilcap.support.text_files import heading, read_table, read_text

BoxLike = Box | str | Sequence[float] | Mapping[str, Any]
Regions = dict[str | None, list[Box]]  # by the photo's name; under None, the boxes for every photo

MAX_FILE_BYTES = 200_000_000
_LARGEST = 10**9
_SIDES = {"x": ("x", "left"), "y": ("y", "top"), "w": ("w", "width"), "h": ("h", "height")}
_FILE_HEADINGS = (
    "file",
    "file name",
    "photo",
    "image",
    "image name",
    "path",
    "file path",
    "image path",
    "picture",
)
_QUALIFIERS = ("unit", "units", "normalised", "normalized", "relative", "format", "origin")
_PICTURE_NAME = re.compile(rf"({'|'.join(map(re.escape, SUFFIXES))})\b", re.IGNORECASE)
_SIDE = "|".join(name for names in _SIDES.values() for name in names)
_OTHER_UNIT = re.compile(  # in a heading or a title, or a field written as KEY=VALUE
    rf"\b({_SIDE})[ _(\[/,-]*[%％‰°″]|[%％‰][ _(]*({_SIDE})\b|\b(in|units?:?) (%|per ?cent|fractions|[cm]m\b|inches)"
    r"|^units?=(?!px|pixel|none|$)|^(normali[sz]ed|relative)=(true|yes|1)|^\w*(format|origin)=.*(xyxy|cent|yolo)",
    re.IGNORECASE,
)
_NOT_PIXELS = "is not X,Y,W,H in pixels from the top left; convert the boxes"
_UNNAMED = 'a photo is named here, but not under "file", so its boxes would be put on every photo'


def as_box(given: BoxLike, in_file: bool = False) -> Box:
    """A box from "X,Y,W,H", four numbers, or a mapping. Fractions of a pixel are rounded outwards."""
    values: list[Any]
    given = vars(given) if isinstance(given, Box) else given
    if isinstance(given, Mapping):
        _check_unit(given.items())
        values = [
            next((given[key] for key in keys if key in given), None) for keys in _SIDES.values()
        ]
    else:
        values = (
            given.split(",")
            if isinstance(given, str)
            else list(given)
            if hasattr(given, "__len__")
            else []
        )
    if len(values) != 4 or any(value is None for value in values):
        raise UsageError(f"a box is X,Y,W,H in pixels, not {given!r:.80}")
    x, y, w, h = (_number(side, value) for side, value in zip(_SIDES, values, strict=True))
    decimals = re.search("[.,]", " ".join(map(str, values))) or (
        in_file and x == y == 0
    )  # a spreadsheet drops the ".0"
    if min(w, h) > 0 and max(x, y, w, h) < 2 and decimals:
        raise UsageError(
            f"the box {x:g},{y:g},{w:g},{h:g} is likely in fractions of the photo; give it in pixels"
        )
    if w < 1 or h < 1:
        raise UsageError(f"a box's width and height are at least 1 pixel, not {w:g} and {h:g}")
    return Box.around(x, y, x + w, y + h)


def given_boxes(
    photos: Sequence[Path], boxes: Iterable[BoxLike] | None, regions: PathLike | None
) -> dict[Path, list[Box]]:
    """Each photo's boxes: those for all, and its own in the regions file."""
    shared = [] if boxes is None else [boxes] if isinstance(boxes, Box | str) else list(boxes)
    if shared and all(isinstance(side, numbers.Real) for side in shared):
        raise UsageError(f"`boxes` is a list of boxes: for one, write [{tuple(shared)}]")
    listed = {} if regions is None else read_regions(regions)
    return assign(
        {**listed, None: [*map(as_box, shared), *listed.get(None, [])]},
        photos,
        Path(regions or "").parent,
    )


def read_regions(path: PathLike) -> Regions:
    """Read a JSON or CSV file. Anything in it that is not clearly a box is an error: a skipped box is a leak."""
    path = Path(path)
    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        raise VeilcapError(
            f"{path}: over the limit of {MAX_FILE_BYTES // 10**6} MB for a regions file"
        )
    text = read_text(path)
    is_json = path.suffix.lower() == ".json" or (
        path.suffix.lower() != ".csv" and text.lstrip()[:1] in ("[", "{")
    )
    regions: Regions = {}
    for where, name, boxes in _json_entries(path, text) if is_json else _table_entries(path, text):
        try:
            if name is not None and not (isinstance(name, str) and _parts(name)):
                raise UsageError("the photo's file name is missing")
            if not isinstance(boxes, list):
                raise UsageError('"boxes" is not a list')
            regions.setdefault(name, []).extend(as_box(box, in_file=True) for box in boxes)
        except UsageError as error:
            raise VeilcapError(f"{path}, {where}: {error}") from None
    return regions


def assign(
    regions: Regions, photos: Sequence[Path], beside: Path = Path()
) -> dict[Path, list[Box]]:
    """Each photo's boxes. A name goes to the photo whose path ends most like it, so that folders may move.

    Boxes that go to none are an error, unless they are for another file that is there, here or `beside` the regions.
    """
    named, stems, claims = defaultdict(list), defaultdict(list), defaultdict(list)
    for photo in photos:
        named[folded(photo.name)].append(photo)
        stems[folded(photo.stem)].append(photo)
    for name in filter(None, regions):
        likeness = {
            photo: _likeness(name, photo)
            for photo in named[_parts(name)[-1]] or stems[_parts(name)[-1]]
        }
        likeness = {
            photo: like
            for photo, like in likeness.items()
            if like[0] or not _is_another(name, photo)
        }
        best = [photo for photo in likeness if likeness[photo] == max(likeness.values())]
        if len(best) > 1:
            raise VeilcapError(
                f"the regions of {name!r} could be for {best[0]} or {best[1]}: give its whole path"
            )
        for photo in best:
            claims[photo].append(name)
    assigned, unused = {photo: list(regions.get(None, ())) for photo in photos}, dict(regions)
    moved = []
    for photo, names in claims.items():
        # A name whose folders agree as far as they go is this photo's. Failing that, one from elsewhere will do.
        own = [name for name in names if _likeness(name, photo)[0]]
        if not own and len(names) > 1:
            raise VeilcapError(
                f"{photo}: its regions could be those of {names[0]!r} or {names[1]!r}"
            )
        assigned[photo] += [box for name in own or names for box in unused.pop(name)]
        moved += [] if own else [f"{names[0]!r} for {photo}"]
    if moved:
        message = (
            f"the regions file names {len(moved)} photo(s) in another folder, such as {moved[0]}"
        )
        warnings.warn(
            f"{message}; check that they are the same photos", VeilcapWarning, stacklevel=2
        )
    strays, folders = (
        [name for name in unused if name and unused[name]],
        {Path(), beside, *(p.parent for p in photos)},
    )
    nameless = not any(map(os.path.lexists, photos))  # an image in memory could be any of them
    for name in strays:
        doubted = set(stems[Path(_parts(name)[-1]).stem]) - set(
            claims
        )  # a photo of that stem has no boxes of its own
        if nameless or doubted or not any(os.path.isfile(folder / name) for folder in folders):  # noqa: PTH113
            raise VeilcapError(
                f"the regions of {name!r} fit no photo that was given, and would stay clear"
            )
    if strays:
        message = f"the regions file names {len(strays)} photo(s) that were not given, such as {strays[0]!r}"
        warnings.warn(f"{message}; those boxes are not used", VeilcapWarning, stacklevel=2)
    return assigned


def _parts(name: str) -> tuple[str, ...]:
    parts = re.split(r"[\\/]", folded(name))
    return tuple(part for part in parts if part not in ("", ".", ".."))


def _likeness(name: str, photo: Path) -> tuple[bool, int, bool]:
    """Whether all the name's folders end the photo's path, how many of them do, and whether it is spelt as given."""
    named, actual = _parts(name)[-2::-1], _parts(os.path.normpath(photo.absolute()))[-2::-1]
    shared = next((n for n, part in enumerate(named) if actual[n : n + 1] != (part,)), len(named))
    return shared == len(named), shared, Path(name) == photo


def _is_another(name: str, photo: Path) -> bool:
    """Whether the named file is still there, and is not this photo or a copy of it. Cameras reuse names."""
    with suppress(OSError, ValueError):
        return not filecmp.cmp(name, photo, shallow=False)
    return False


def _check_unit(fields: Iterable[tuple[str, Any]]) -> None:
    for key, value in fields:
        if not isinstance(value, list | dict) and _OTHER_UNIT.match(field := f"{key}={value}"):
            raise UsageError(f"{field!r:.60} {_NOT_PIXELS}")


def _number(side: str, value: Any) -> float:
    if isinstance(value, str):
        text = value.strip().replace("\N{MINUS SIGN}", "-")
        if re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", text):
            raise UsageError(
                f"{side} is {text!r}, which could be thousands or decimals: write digits only"
            )
        if re.fullmatch(r"[+-]?\d+([.,]\d*)?(e[+-]?\d+)?", text, re.IGNORECASE):
            value = float(text.replace(",", "."))
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and abs(value) < _LARGEST):
        raise UsageError(f"{side} is {value!r:.40}, not a number of pixels below {_LARGEST:,}")
    return float(value)


def _json_entries(path: Path, text: str) -> list[tuple[str, Any, Any]]:
    try:
        content = json.loads(text, object_pairs_hook=_fields)
    except (ValueError, RecursionError) as error:
        cause = error if isinstance(error, UsageError) else f"not valid JSON ({error})"
        raise VeilcapError(f"{path}: {cause}") from None
    entries = []
    for number, entry in enumerate(content if isinstance(content, list) else [content], 1):
        fields = entry if isinstance(entry, dict) else {}
        name = next(
            (fields[key] or "" for key in map(heading, _FILE_HEADINGS) if key in fields), None
        )
        if name is None and any(
            isinstance(value, str) and _PICTURE_NAME.search(value) for value in fields.values()
        ):
            raise VeilcapError(f"{path}, entry {number}: {_UNNAMED}")
        entries.append((f"entry {number}", name, fields.get("boxes", [entry])))
    return entries


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object by its keys as headings. With a key twice, `json` would keep only the second value."""
    _check_unit(pairs)
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if heading(key) in fields:
            raise ValueError(f"the key {key!r} stands twice in one object")
        fields[heading(key)] = value
    return fields


def _table_entries(path: Path, text: str) -> list[tuple[str, Any, Any]]:
    sides = {
        side: [name + unit for name in _SIDES[side] for unit in ("", " px", " pixels")]
        for side in _SIDES
    }
    columns = {"file": _FILE_HEADINGS, **sides, **dict.fromkeys(_QUALIFIERS, ())}
    rows, lines = read_table(path, columns, optional=["file", *_QUALIFIERS]), text.split("\n")
    first = rows[0][0] if rows else len(lines) + 1
    for number, line in enumerate(lines, 1):
        cells = re.split(r"[,;|\t]", line) if number < first else []
        if sum(bool(re.fullmatch(r'[ "]*[-+]?[\d.]+[ "]*', cell)) for cell in cells) >= 4:
            raise VeilcapError(
                f"{path}, line {number}: a box above the header row; move the header to the top"
            )
        if cells and _OTHER_UNIT.search(line):
            raise VeilcapError(f"{path}, line {number}: {line!r:.60} {_NOT_PIXELS}")
        if number >= first and "file" not in rows[0][1] and _PICTURE_NAME.search(line):
            raise VeilcapError(f"{path}, line {number}: {_UNNAMED}")
    return [
        (f"line {line}", row.get("file"), [row] if any(row[side] for side in _SIDES) else [])
        for line, row in rows
    ]
