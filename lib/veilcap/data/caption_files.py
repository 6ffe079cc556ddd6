"""Files of captions. The format is told from the content, and every format gives the same rows."""

import ast
import json
import re
import tomllib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from veilcap.support.errors import VeilcapError, VeilcapWarning
from veilcap.support.text_files import Rows, heading, read_text, split_table

NAMES = tomllib.loads(Path(__file__).with_name("names.toml").read_text("utf-8"))
_COLUMNS = NAMES["columns"] | {"result": NAMES["columns"]["result"] + NAMES["columns"]["caption"]}
_MARKS = re.compile(
    rf"^(({NAMES['marks']}) ?)+|(?=[<[e])(({NAMES['marks']}) ?)+\.?$", re.IGNORECASE
)
_QUOTED = re.compile(
    r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")(\s+(?=['"]))?"""
)  # and any space before the next
_TOKEN_ROW = re.compile(
    r"^ *([^\t\n,;]+?\.\w+(?=#\d|\t)|[^\s,;]+(?=#\d))(?:#\d+)?(?:[ \t]+(.*))?$", re.MULTILINE
)
_BAR_HEADER = re.compile(
    r"^\s*image_name *\| *comment_number *\| *comment *\n", re.MULTILINE | re.IGNORECASE
)
_BAR_ROW = re.compile(
    r" *([^|]+)\| *\d+ *[| ](.*)"
)  # one row of the published file lacks its second bar


class Caption(NamedTuple):
    """`photo` is a file name, or an id where the file has no names. `id` is the data set's number for it, if any."""

    photo: str
    text: str
    split: str = ""
    id: str = ""


def read_captions(path: Path, kind: str = "caption") -> list[Caption]:
    """Read a table, JSON, JSON Lines, or Flickr's files. Of the `kind` "result", a column of predictions wins."""
    text = read_text(path)
    if not text.strip():
        raise VeilcapError(f"{path}: is empty")
    if path.suffix.lower() in (".json", ".jsonl") or text.lstrip().startswith(("{", "[")):
        captions = _from_json_file(path, text, kind)
    elif header := _BAR_HEADER.search(text[:2000]):
        captions = _from_lines(path, text, header.end(), _BAR_ROW, "photo| number| caption")
    elif rows := split_table(path, text, lambda cells: _places(tuple(cells), kind)):
        captions = _from_table(path, text.split("\n"), rows, kind)
    elif (first := _TOKEN_ROW.search(text[:2000])) and ("#" in first[0] or not first.start()):
        start = (
            0 if "#" in text[: first.start()] else first.start()
        )  # below a title, but not below a broken row
        captions = _from_lines(path, text, start, _TOKEN_ROW, "photo#number, a tab and a caption")
    else:
        raise VeilcapError(f"{path}: no header row with the columns image and caption")
    if not (found := list(captions)):
        raise VeilcapError(f"{path}: holds no captions")
    return found


def from_mapping(where: str, photos: Mapping[Any, Any], kind: str = "caption") -> Iterator[Caption]:
    for photo, value in photos.items():
        yield from (
            Caption(_name(photo), text)
            for text in _texts(f"{where}: the caption of {photo}", value, kind)
        )


def _from_lines(
    path: Path, text: str, start: int, row: re.Pattern[str], form: str
) -> Iterator[Caption]:
    # These formats quote nothing: a quotation mark belongs to the caption, so a CSV reader would misread them.
    for number, line in enumerate(text[start:].split("\n"), text.count("\n", 0, start) + 1):
        if match := row.fullmatch(line):
            if "\t" in (match[2] or "").strip():
                raise VeilcapError(
                    f"{path}, line {number}: has a further column after the caption; expected {form}"
                )
            yield from from_mapping(f"{path}, line {number}", {match[1]: match[2] or ""})
        elif line.strip(" \t|"):
            raise VeilcapError(f"{path}, line {number}: expected {form}")


def _from_table(path: Path, lines: Sequence[str], rows: Rows, kind: str) -> Iterator[Caption]:
    header, cut = tuple(rows[0][1]), []
    for line, cells in rows[1:]:
        for at in _columns(header, kind):
            if cells[at] and (rest := "".join(cells[at + 1 : at + 2]).strip()):
                # A sentence's comma has a space after it. A separator has none, unless all in its row have.
                spaced = any(f"{cells[at]}{mark} {rest}" in lines[line - 1] for mark in ",;")
                if len(cells) > len(header) or (
                    spaced and re.search(r"[,;](?! )", lines[line - 1])
                ):
                    cut.append(
                        f"line {line}: {cells[at]!r} may run on into the next cell, {rest!r}"
                    )
        yield from _from_entry(f"{path}, line {line}", dict(zip(header, cells, strict=False)), kind)
    if cut:
        advice = f"put a caption that holds the separator in double quotes ({len(cut)} in doubt)"
        warnings.warn(f"{path}, {cut[0]}; {advice}", VeilcapWarning, stacklevel=2)


def _from_json_file(path: Path, text: str, kind: str) -> Iterator[Caption]:
    """The one value of a JSON file, or each value of a JSON Lines file."""

    def once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entry: dict[str, Any] = {}
        for key, value in pairs:
            if entry.setdefault(key, value) != value:
                raise VeilcapError(
                    f"{path}: the key {key!r} stands twice in one object; put its values in one list"
                )
        return entry

    decoder, visible = json.JSONDecoder(object_pairs_hook=once), re.compile(r"\S")
    line, counted, end = 1, 0, 0
    while start := visible.search(text, end):
        line, counted = line + text.count("\n", counted, start.start()), start.start()
        try:
            value, end = decoder.raw_decode(text, counted)
        except json.JSONDecodeError as error:
            raise VeilcapError(
                f"{path}, line {error.lineno}: not valid JSON ({error.msg})"
            ) from None
        yield from _from_json(f"{path}, line {line}" if line > 1 else str(path), value, kind)


def _from_json(where: str, value: Any, kind: str) -> Iterator[Caption]:
    if not isinstance(value, dict):
        for place, entry in enumerate(value if isinstance(value, list) else [value], 1):
            yield from _from_entry(f"{where}, entry {place}", entry, kind)
    elif isinstance(
        value.get("annotations"), list
    ):  # COCO's form: the annotations have ids, and the images names
        names: dict[str, str] = {}
        for image in (
            image
            for image in value.get("images") or ()
            if isinstance(image, dict) and "id" in image
        ):
            number, name = _name(image["id"]), _name(_field(image, "photo") or image["id"])
            if names.setdefault(number, name) != name:
                raise VeilcapError(f"{where}: {names[number]} and {name} both have the id {number}")
        for caption in _from_json(where, value["annotations"], kind):
            yield caption._replace(photo=names.get(caption.photo, caption.photo), id=caption.photo)
    elif lists := [
        key
        for key in ("images", "data", "results", "predictions")
        if isinstance(value.get(key), list)
    ]:
        yield from _from_json(where, value[lists[0]], kind)
    else:
        is_entry = "caption" in value or _places(tuple(value), kind)
        yield from (_from_entry if is_entry else from_mapping)(where, value, kind)


@lru_cache(64)
def _columns(keys: tuple[str, ...], kind: str) -> list[int]:
    """The places of the keys that are the likeliest names for a photo, a caption, a result or a split."""
    fitting = (
        [at for at, key in enumerate(keys) if re.fullmatch(name, heading(key))]
        for name in _COLUMNS[kind]
    )
    return next(filter(None, fitting), [])


def _places(keys: tuple[str, ...], kind: str) -> list[int]:
    photo, captions = _columns(keys, "photo"), _columns(keys, kind)
    return [*photo, *captions, *_columns(keys, "split")] if photo and captions else []


def _from_entry(where: str, entry: Any, kind: str) -> Iterator[Caption]:
    photo = _field(entry, "photo") if isinstance(entry, dict) else None
    if not isinstance(photo, str | int | float) or not (photo := _name(photo)):
        raise VeilcapError(f"{where}: names no photo (expected image, file_name, path or image_id)")
    split, number = (
        str(_field(entry, "split") or "").strip().lower(),
        entry.get("cocoid", entry.get("imgid", "")),
    )
    for text in _texts(f"{where}: the caption of {photo}", entry, kind):
        yield Caption(photo, text, split, _name(number))


def _field(entry: dict[str, Any], kind: str) -> Any:
    return next((list(entry.values())[at] for at in _columns(tuple(entry), kind)), None)


def _name(photo: object) -> str:
    """Without Flickr's number of the caption, and without the ".0" that pandas and spreadsheets give an id."""
    return re.sub(r"(\.\w+)#\d+$|^(\d+)\.0$", r"\1\2", str(photo).strip())


def _texts(what: str, value: Any, kind: str) -> list[str]:
    """The captions in a text, a list of texts or of tokens, a cell that spells such a list, or an object's keys."""
    if isinstance(value, str) and re.match(r"""\s*\[[\[{\s]*['"]""", value):
        with suppress(ValueError, SyntaxError, TypeError):  # NumPy writes its lists without commas
            return _texts(
                what,
                ast.literal_eval(_QUOTED.sub(lambda it: it[1] + "," * bool(it[2]), value.strip())),
                kind,
            )
    if isinstance(value, str):
        return [_MARKS.sub("", " ".join(value.split())).rstrip()]
    if isinstance(value, Mapping) and (
        keys := [list(value)[at] for at in _columns(tuple(value), kind)]
    ):
        if len({heading(key).rstrip("0123456789") for key in keys}) > 1:
            raise VeilcapError(
                f"{what} could be under {' or '.join(map(repr, keys))}; call the right one 'caption'"
            )
        filled = [key for key in keys if value[key]] or keys[
            :1
        ]  # photos may have more captions, or fewer
        return [
            text
            for key in filled
            for text in _texts(what, [value[key]] if key == "tokens" else value[key], kind)
        ]
    if not isinstance(value, Sequence):
        raise VeilcapError(f"{what} is missing or is not text")
    if (
        _are_tokens(value) and len(value) > 2 and all(word.isascii() for word in value)
    ):  # other scripts may lack spaces
        value = [value]
    return [
        text
        for each in value
        for text in _texts(what, " ".join(each) if _are_tokens(each) else each, kind)
    ]


def _are_tokens(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(word, str) and " " not in word for word in value
    )
