"""Python's garbage collector, tuned for processes that are ours alone."""

import atexit
import gc

SEARCHES_BETWEEN_FULL_ONES = 200  # Python's own number is 10


def collect_less_often() -> None:
    """Put off the full searches for garbage, which go through every object of the process.

    Importing torch makes so many objects that those searches take a fifth of a short command's
    time, and free next to nothing. The searches among young objects go on as usual.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, SEARCHES_BETWEEN_FULL_ONES)
    atexit.register(gc.freeze)  # which spares the last one
