"""The fields of a caption file's entries: which key means what, and the text in a value.

A field's `kind` is "photo", "caption", "result" or "split". `names.toml` lists what other people
call each of them.
"""

import ast
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from veilcap.support.errors import VeilcapError
from veilcap.support.text_files import heading_key

NAMES = tomllib.loads(Path(__file__).with_name("names.toml").read_text("utf-8"))
# Marks such as "<start>" and "<end>", before a sentence or after it.
_MARK = f"(({NAMES['marks']}) ?)"
_MARKS = re.compile(rf"^{_MARK}+|(?=[<[e]){_MARK}+\.?$", re.IGNORECASE)
# The start of a list of texts, as Python or JSON spells it.
_SPELLED_LIST = re.compile(r"""\s*\[[\[{\s]*['"]""")
# A quoted text, and any space between it and the next one.
_QUOTED = re.compile(r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")(\s+(?=['"]))?""")


@lru_cache(64)
def columns(keys: tuple[str, ...], kind: str) -> list[int]:
    """The places of the keys that are the likeliest names for this kind of field."""
    patterns = NAMES["columns"][kind]
    if kind == "result":
        patterns = patterns + NAMES["columns"]["caption"]
    for pattern in patterns:
        places = [
            place for place, key in enumerate(keys) if re.fullmatch(pattern, heading_key(key))
        ]
        if places:
            return places
    return []


def used_columns(keys: tuple[str, ...], kind: str) -> list[int]:
    """The places of the keys that are read. There are none without both a photo and a caption."""
    photo = columns(keys, "photo")
    captions = columns(keys, kind)
    if not photo or not captions:
        return []
    return photo + captions + columns(keys, "split")


def field(entry: dict[str, Any], kind: str) -> Any:
    """The entry's value of this kind, or None."""
    keys = _keys_of(entry, kind)
    return entry[keys[0]] if keys else None


def photo_name(photo: object) -> str:
    """Without Flickr's "#0" after a name, and the ".0" that spreadsheets put after an id."""
    return re.sub(r"(\.\w+)#\d+$|^(\d+)\.0$", r"\1\2", str(photo).strip())


def texts_in(what: str, value: Any, kind: str) -> list[str]:
    """The captions in a text, a list of texts or of tokens, a spelled list, or an object.

    `what` names the value in an error message.
    """
    if isinstance(value, str):
        if _SPELLED_LIST.match(value):
            with suppress(ValueError, SyntaxError, TypeError):  # it only looks like a list
                return texts_in(what, _parse_list(value), kind)
        one_line = " ".join(value.split())
        return [_MARKS.sub("", one_line).rstrip()]
    if isinstance(value, Mapping):
        return _texts_in_object(what, value, kind)
    if not isinstance(value, Sequence):
        raise VeilcapError(f"{what} is missing or is not text")

    # Texts without spaces are one caption's tokens, except in a script that may have no spaces.
    if _are_tokens(value) and len(value) > 2 and all(word.isascii() for word in value):
        value = [value]
    texts = []
    for item in value:
        caption = " ".join(item) if _are_tokens(item) else item
        texts.extend(texts_in(what, caption, kind))
    return texts


def _texts_in_object(what: str, entry: Mapping[str, Any], kind: str) -> list[str]:
    """Keys that differ only by a number, such as "caption1" and "caption2", are all read."""
    keys = _keys_of(entry, kind)
    if not keys:
        raise VeilcapError(f"{what} is missing or is not text")
    stems = {heading_key(key).rstrip("0123456789") for key in keys}
    if len(stems) > 1:
        choices = " or ".join(map(repr, keys))
        raise VeilcapError(f"{what} could be under {choices}; call the right one 'caption'")

    # A photo may have fewer captions than there are keys. If it has none, the first key shows that.
    filled = [key for key in keys if entry[key]] or keys[:1]
    texts = []
    for key in filled:
        value = [entry[key]] if key == "tokens" else entry[key]
        texts.extend(texts_in(what, value, kind))
    return texts


def _keys_of(entry: Mapping[str, Any], kind: str) -> list[str]:
    keys = tuple(entry)
    return [keys[place] for place in columns(keys, kind)]


def _parse_list(spelled: str) -> Any:
    """A list as pandas writes it into a cell, or as NumPy does, which leaves out the commas."""

    def with_comma(match: re.Match[str]) -> str:
        quoted, space_before_next = match.groups()
        return f"{quoted}," if space_before_next else quoted

    return ast.literal_eval(_QUOTED.sub(with_comma, spelled.strip()))


def _are_tokens(value: Any) -> bool:
    if not isinstance(value, list):
        return False
    return all(isinstance(word, str) and " " not in word for word in value)
