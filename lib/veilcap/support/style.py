"""The one look of every plot, in notebooks and in `figures/`."""

from pathlib import Path

import matplotlib.style

SHEET = Path(__file__).with_name("veilcap.mplstyle")
BLUE, RED, GREEN, PINK, ORANGE, SKY = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
)
BLACK, GREY = "#000000", "#777777"
_METHODS = {
    "original": BLACK,
    "blocked": ORANGE,
    "partial-aes": GREEN,
    "full-aes": GREEN,
    **dict.fromkeys(
        ("real-only", "imaginary-only", "six-channel", "long-none"), SKY
    ),  # with a lesser encoder
    **dict.fromkeys(("baseline", "long-newer"), PINK),
    "full-drpe": RED,
    "proposed": BLUE,
    "dual-stream": BLUE,
    **dict.fromkeys(
        ("layers", "glove", "tune", "long"), BLUE
    ),  # the proposed method with one setting changed
    "sat": ORANGE,
    "fc": PINK,
    "att": GREEN,
    "ort": BLUE,
}


def colour(row: str) -> str:
    """The colour of the method or victim that a row's name holds. A user's own row is grey."""
    return next((_METHODS[name] for name in _METHODS if f"-{name}-" in f"-{row}-"), GREY)


def use() -> None:
    matplotlib.style.use(SHEET)
