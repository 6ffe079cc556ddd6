"""One box as a person gives it. What is not clearly pixels is an error: a wrong box is a leak."""

import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from veilcap.regions.boxes import Box
from veilcap.support.errors import UsageError

BoxLike = Box | str | Sequence[float] | Mapping[str, Any]

SIDES = {"x": ("x", "left"), "y": ("y", "top"), "w": ("w", "width"), "h": ("h", "height")}
NOT_PIXELS = "is not X,Y,W,H in pixels from the top left; convert the boxes"
_LARGEST = 10**9

_SIDE = "x|left|y|top|w|width|h|height"
OTHER_UNIT = re.compile(
    rf"""
      \b({_SIDE})[ _(\[/,-]*[%％‰°″]                        # a heading such as "x (%)"
    | [%％‰][ _(]*({_SIDE})\b                               # or "% width"
    | \b(in|units?:?)[ ](%|per[ ]?cent|fractions|[cm]m\b|inches)  # a title
    | ^units?=(?!px|pixel|none|$)                           # a field, written as KEY=VALUE
    | ^(normali[sz]ed|relative)=(true|yes|1)
    | ^\w*(format|origin)=.*(xyxy|cent|yolo)
    """,
    re.IGNORECASE | re.VERBOSE,
)
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?(e[+-]?\d+)?", re.IGNORECASE)


def as_boxes(given: Iterable[BoxLike] | None) -> tuple[Box, ...]:
    """The boxes of a flag or a keyword, which may also be a single `Box` or text."""
    if given is None:
        return ()
    boxes = [given] if isinstance(given, Box | str) else list(given)
    if boxes and all(isinstance(side, numbers.Real) for side in boxes):
        raise UsageError(f"give a list of boxes: for one, write [{tuple(boxes)}]")
    return tuple(map(as_box, boxes))


def as_box(given: BoxLike, in_file: bool = False) -> Box:
    """A box from "X,Y,W,H", four numbers, or a mapping. Fractions of a pixel round outwards."""
    values = _four_values(given)
    x, y, w, h = map(_number, SIDES, values)

    has_decimals = any(re.search("[.,]", str(value)) for value in values)
    is_whole_photo = in_file and x == y == 0  # a spreadsheet saves 0.0,0.0,1.0,1.0 without the .0
    if min(w, h) > 0 and max(x, y, w, h) < 2 and (has_decimals or is_whole_photo):
        raise UsageError(
            f"the box {x:g},{y:g},{w:g},{h:g} is likely in fractions of the photo; "
            "give it in pixels"
        )
    if w < 1 or h < 1:
        raise UsageError(f"a box's width and height are at least 1 pixel, not {w:g} and {h:g}")
    return Box.around(x, y, x + w, y + h)


def check_units(fields: Iterable[tuple[str, Any]]) -> None:
    """Refuse a field that says that the numbers are not pixels."""
    for key, value in fields:
        field = f"{key}={value}"
        if not isinstance(value, list | dict) and OTHER_UNIT.match(field):
            raise UsageError(f"{field!r:.60} {NOT_PIXELS}")


def _four_values(given: BoxLike) -> list[Any]:
    values: list[Any] = []
    if isinstance(given, Box):
        values = list(given.place)
    elif isinstance(given, Mapping):
        check_units(given.items())
        values = [given.get(short, given.get(long)) for short, long in SIDES.values()]
    elif isinstance(given, str):
        values = given.split(",")
    elif hasattr(given, "__len__"):  # an array too
        values = list(given)
    if len(values) != 4 or any(value is None for value in values):
        raise UsageError(f"a box is X,Y,W,H in pixels, not {given!r:.80}")
    return values


def _number(side: str, value: Any) -> float:
    if isinstance(value, str):
        text = value.strip().replace("\N{MINUS SIGN}", "-")
        if _THOUSANDS_OR_DECIMALS.fullmatch(text):
            raise UsageError(
                f"{side} is {text!r}, which could be thousands or decimals: write digits only"
            )
        if _NUMBER.fullmatch(text):
            value = float(text.replace(",", "."))
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and abs(value) < _LARGEST):
        raise UsageError(f"{side} is {value!r:.40}, not a number of pixels below {_LARGEST:,}")
    return float(value)
