"""One colour for each kind of method and each victim, in every plot, and its name for the key."""

from typing import NamedTuple

from veilcap.report.labels import MINUS
from veilcap.support.style import BLACK, BLUE, GREEN, GREY, OLIVE, ORANGE, PINK, RED, SKY, WINE


class Kind(NamedTuple):
    """What the rows of one colour have in common."""

    name: str
    colour: str


OTHER = Kind("Other", GREY)

# A row is of the first kind that has a part of its name.
_KINDS = {
    Kind("Nothing hidden", BLACK): "original clear leak-nothing",
    Kind("Black box", ORANGE): "blocked",
    Kind("AES", GREEN): "aes leak-faces leak-people leak-everything",
    Kind("Blur", WINE): "blur",
    Kind("Pixelation", OLIVE): "pixelate",
    Kind("Dual-stream captioner", SKY): "hide-dual-stream",
    Kind("DRPE, one encoder", SKY): "real-only imaginary-only six-channel",
    Kind("DRPE, with an LSTM", PINK): "baseline",
    Kind("DRPE of the whole photo", RED): "full-drpe",
    Kind("DRPE", BLUE): "proposed dual-stream layers glove tune long drpe",
    Kind("SAT", ORANGE): "sat",
    Kind("FC", PINK): "fc",
    Kind("Att2in", GREEN): "att",
    Kind("ORT", BLUE): "ort",
    Kind("Default captioner", RED): "default",
    Kind("SigLIP captioner", WINE): "flickr8k-only",
}


def kind_of(row: str) -> Kind:
    """The method or victim that a row's name holds. A gap between two rows is of neither's kind."""
    if MINUS in row:
        return OTHER
    for kind, parts in _KINDS.items():
        if any(f"-{part}-" in f"-{row}-" for part in parts.split()):
            return kind
    return OTHER


def colour(row: str) -> str:
    """The colour of the method or victim that a row's name holds. A user's own row is grey."""
    return kind_of(row).colour
