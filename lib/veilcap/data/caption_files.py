"""Files of captions. The format is told from the content, and every format gives the same rows."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from veilcap.errors import VeilcapError
from veilcap.tabular import heading, read_table, read_text

COLUMNS = {
    "image": ("file", "file_name", "image", "image_name", "image_path", "photo", "path", "image_id"),
    "caption": ("caption", "captions", "sentences", "comment", "text", "description"),
    "split": ("split",),
}
_TOKEN_ROW = re.compile(r"^ *([^\s,;]+)#\d+(?:[ \t]+(.*))?$", re.MULTILINE)
_BAR_HEADER = re.compile(r"^\s*image_name *\| *comment_number *\| *comment *\n", re.MULTILINE | re.IGNORECASE)
_BAR_ROW = re.compile(r" *([^|]+)\| *\d+ *[| ](.*)")  # one row of the published file lacks its second bar


@dataclass(frozen=True)
class Caption:
    """`photo` is a file name, or an id where the file has no names. `id` is COCO's number for the photo, if any."""

    photo: str
    text: str
    split: str = ""
    id: str = ""


def read_captions(path: Path) -> list[Caption]:
    """Read Flickr's token files, Flickr30k's results.csv, a table, JSON Lines, or JSON in COCO's or Karpathy's form."""
    text = read_text(path)
    if not text.strip():
        raise VeilcapError(f"{path}: is empty")
    if path.suffix.lower() in (".json", ".jsonl") or text.lstrip().startswith(("{", "[")):
        captions = list(_from_json(path, text))
    elif header := _BAR_HEADER.search(text[:2000]):
        captions = list(_from_lines(path, text, header.end(), _BAR_ROW, "photo| number| caption"))
    elif first := _TOKEN_ROW.search(text[:2000]):
        start = 0 if "#" in text[: first.start()] else first.start()  # below a title, but not below a broken row
        captions = list(_from_lines(path, text, start, _TOKEN_ROW, "photo#number, a tab and a caption"))
    else:
        rows = read_table(path, COLUMNS, optional=["split"])
        captions = [caption for line, row in rows for caption in _from_entry(f"{path}, line {line}", row)]
    if not captions:
        raise VeilcapError(f"{path}: holds no captions")
    return captions


def _from_lines(path: Path, text: str, start: int, row: re.Pattern[str], form: str) -> Iterator[Caption]:
    # These formats quote nothing: a quotation mark belongs to the caption, so a CSV reader would misread them.
    for number, line in enumerate(text[start:].split("\n"), text.count("\n", 0, start) + 1):
        if match := row.fullmatch(line):
            if "\t" in (match[2] or "").strip():
                raise VeilcapError(f"{path}, line {number}: has a further column after the caption; expected {form}")
            yield Caption(match[1].strip(), _tidy(match[2] or ""))
        elif line.strip(" \t|"):
            raise VeilcapError(f"{path}, line {number}: expected {form}")


def _from_json(path: Path, text: str) -> Iterator[Caption]:
    for line, value in _json_values(path, text):
        if isinstance(value, list):
            for number, entry in enumerate(value, 1):
                yield from _from_entry(f"{path}, entry {number}", entry)
        elif isinstance(value, dict) and isinstance(value.get("annotations"), list):
            yield from _from_coco(path, value)
        elif isinstance(value, dict) and isinstance(value.get("images"), list):
            for number, entry in enumerate(value["images"], 1):
                yield from _from_entry(f"{path}, image {number}", entry)
        elif isinstance(value, dict) and not _fields(value):
            for photo, captions in value.items():
                yield from _from_entry(f"{path}, {photo!r}", {"image": photo, "caption": captions})
        else:
            yield from _from_entry(f"{path}, line {line}", value)


def _json_values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """The one value of a JSON file, or each value of a JSON Lines file, with the line where it starts."""
    decoder, visible = json.JSONDecoder(parse_float=_number), re.compile(r"\S")
    line, counted, end = 1, 0, 0
    while start := visible.search(text, end):
        line, counted = line + text.count("\n", counted, start.start()), start.start()
        try:
            value, end = decoder.raw_decode(text, counted)
        except json.JSONDecodeError as error:
            raise VeilcapError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from None
        yield line, value


def _number(text: str) -> float:
    """pandas and spreadsheets write the id 12 as 12.0."""
    return int(value) if (value := float(text)).is_integer() else value


def _tidy(caption: str) -> str:
    return " ".join(caption.split())


def _from_coco(path: Path, content: dict[str, Any]) -> Iterator[Caption]:
    try:
        names = {str(image["id"]): image.get("file_name") for image in content.get("images", ())}
        for note in content["annotations"]:
            number = str(note["image_id"])
            yield Caption(names.get(number) or number, _tidy(note["caption"]), id=number)
    except (KeyError, TypeError, AttributeError):
        raise VeilcapError(f"{path}: each image needs an id, and each annotation an image_id and a caption") from None


_KEYS = {heading(key): (name, rank) for name, keys in COLUMNS.items() for rank, key in enumerate(keys)}


def _fields(entry: dict[str, Any]) -> dict[str, Any]:
    known = {_KEYS[name]: value for key, value in entry.items() if (name := heading(key)) in _KEYS}
    return {name: known[name, rank] for name, rank in sorted(known, reverse=True)}


def _from_entry(where: str, entry: Any) -> Iterator[Caption]:
    fields = _fields(entry) if isinstance(entry, dict) else {}
    photo, texts = fields.get("image"), fields.get("caption")
    if not isinstance(photo, str | int) or not str(photo).strip():
        raise VeilcapError(f"{where}: names no photo (expected one of {', '.join(COLUMNS['image'])})")
    split = str(fields.get("split") or "").strip().lower()
    for text in texts if isinstance(texts, list) else [texts]:
        if isinstance(text, dict):
            text = text.get("raw", text.get("caption"))
        if not isinstance(text, str):
            raise VeilcapError(f"{where}: the caption of {photo} is missing or is not text")
        yield Caption(str(photo).strip(), _tidy(text), split, str(entry.get("cocoid", "")))
