"""One colour for each method and victim, in every plot."""

from veilcap.support.style import BLACK, BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY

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
