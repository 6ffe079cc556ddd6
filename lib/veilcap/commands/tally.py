"""How a command on many photos ends."""

from collections import Counter
from collections.abc import Sequence
from typing import NoReturn

from typer import Exit


def sum_up(tally: Counter[str], photos: int, always: Sequence[str]) -> NoReturn:
    """Print a count such as "41 protected, 6 copied, 1 failed", and exit with 1 if any failed.

    The states in `always` are named even if no photo has them. A photo without a state has failed.
    """
    failed = photos - tally.total()
    counts = [f"{tally[state]} {state}" for state in dict.fromkeys([*always, *tally])]
    print(*counts, f"{failed} failed", sep=", ")
    raise Exit(1 if failed else 0)
