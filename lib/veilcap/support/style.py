"""The one look of every plot, in notebooks and in `figures/`."""

from pathlib import Path

import matplotlib.style

SHEET = Path(__file__).with_name("veilcap.mplstyle")

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE = "#0072B2"
RED = "#D55E00"
GREEN = "#009E73"
PINK = "#CC79A7"
ORANGE = "#E69F00"
SKY = "#56B4E9"
BLACK = "#000000"
GREY = "#777777"

# A row gets the colour of the first of these that its name holds.
_METHOD_COLOURS = {
    "original": BLACK,
    "blocked": ORANGE,
    "partial-aes": GREEN,
    "full-aes": GREEN,
    # DRPE with a lesser encoder
    "real-only": SKY,
    "imaginary-only": SKY,
    "six-channel": SKY,
    "long-none": SKY,
    # Other models, and DRPE over the whole photo
    "baseline": PINK,
    "long-newer": PINK,
    "full-drpe": RED,
    # The proposed method, also with one setting changed
    "proposed": BLUE,
    "dual-stream": BLUE,
    "layers": BLUE,
    "glove": BLUE,
    "tune": BLUE,
    "long": BLUE,
    # The victims
    "sat": ORANGE,
    "fc": PINK,
    "att": GREEN,
    "ort": BLUE,
}


def colour(row: str) -> str:
    """The colour of the method or victim that a row's name holds. A user's own row is grey."""
    for method, shade in _METHOD_COLOURS.items():
        if f"-{method}-" in f"-{row}-":
            return shade
    return GREY


def use() -> None:
    matplotlib.style.use(SHEET)
