"""Progress with an estimate of the time left: a bar for a person at a terminal, an occasional line for a log."""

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
    if sys.stderr is not None and sys.stderr.isatty():
        yield from tqdm(items, desc=label, total=total, leave=False, delay=0.5)
        return
    started = reported = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if now - reported > SECONDS_BETWEEN_LINES:
            reported = now
            log.info(
                "%s: %d of %d, %s left", label, done, total, time_left(now - started, done, total)
            )


def speak(layout: str = "%(message)s") -> None:
    """Send the log and the warnings to standard error as plain lines, as a command or a notebook wants them."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(layout, "%H:%M:%S"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    warnings.simplefilter("always", VeilcapWarning)
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)


def time_left(seconds: float, done: int, total: int) -> str:
    return str(tqdm.format_interval(seconds / max(done, 1) * (total - done)))
