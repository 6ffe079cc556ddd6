"""Progress with the time left: a bar for a person at a terminal, an occasional line for a log."""

import logging
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

from veilcap.support.errors import VeilcapWarning

T = TypeVar("T")
log = logging.getLogger("veilcap")
SECONDS_BETWEEN_LINES = 120


def track(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    """Yield the items, and report how many of the `total` are done."""
    if sys.stderr is not None and sys.stderr.isatty():
        yield from tqdm(items, desc=label, total=total, leave=False, delay=0.5)
        return
    started = time.monotonic()
    last_line = started
    for done, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if now - last_line > SECONDS_BETWEEN_LINES:
            last_line = now
            left = time_left(now - started, done, total)
            log.info("%s: %d of %d, %s left", label, done, total, left)


def time_left(seconds: float, done: int, total: int) -> str:
    """How long the rest will take, if the first `done` took these seconds."""
    seconds_each = seconds / max(done, 1)
    return str(tqdm.format_interval(seconds_each * (total - done)))


def speak(layout: str = "%(message)s") -> None:
    """Send the log and the warnings to standard error, as plain lines."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(layout, "%H:%M:%S"))
    log.handlers = [handler]
    log.propagate = False
    log.setLevel(logging.INFO)
    warnings.simplefilter("always", VeilcapWarning)
    warnings.showwarning = _print_warning


def _print_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"warning: {message}", file=sys.stderr)
