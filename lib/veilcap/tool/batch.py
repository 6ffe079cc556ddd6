"""Many photos: where each one's output goes, and working through them so that one failure stops nothing."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from tqdm import tqdm

from veilcap.errors import UsageError, VeilcapError, VeilcapWarning, check_limits
from veilcap.files import PathLike, folded, write_bytes
from veilcap.photos import SUFFIXES, Source
from veilcap.progress import log, track
from veilcap.tool.formats.keys import holds_key

T = TypeVar("T")
PHOTOS_PER_PROCESS = 3  # fewer do not repay starting one
_LOSES = ": the output does not keep the input's "


@dataclass(frozen=True)
class Destination(os.PathLike):
    """Where one photo's output goes. A command gives it to its function as the output."""

    path: Path
    force: bool = False
    is_input: bool = False

    def __fspath__(self) -> str:
        return str(self.path)

    def check(self) -> None:
        """Fail if the path may not be written."""
        if self.is_input:
            raise VeilcapError(f"{self.path}: an input is never overwritten; choose another output")
        if self.path.is_dir():
            raise VeilcapError(f"{self.path}: already exists as a folder")
        if holds_key(self.path):
            raise VeilcapError(f"{self.path}: a key file is never overwritten; choose another output")
        if os.path.lexists(self.path) and not self.force:
            raise VeilcapError(f"{self.path}: already exists; --force overwrites it")

    def write(self, content: bytes, private: bool = False) -> None:
        self.check()
        write_bytes(self.path, content, replace=self.force, private=private)


class Outcome(NamedTuple, Generic[T]):
    """What became of one photo: the work's `value`, or the `error` that stopped it."""

    photo: Path
    value: T | None = None
    error: str | None = None
    warnings: tuple[str, ...] = ()


def plan(photos: Sequence[Path], output: PathLike, force: bool, *other_inputs: object) -> dict[Path, Destination]:
    """`output/<stem>.png` for each photo, numbered where stems clash; or for one photo, `output` if it ends in .png."""
    output = Path(output)
    if output.is_dir() or output.suffix.lower() not in SUFFIXES:
        if output.exists() and not output.is_dir():
            raise UsageError(f"{output}: not a folder")
        paths = [output / f"{stem}.png" for stem in _distinct_stems(photos)]
    elif output.suffix.lower() != ".png":
        raise UsageError(f"{output}: the output is a PNG, which keeps every pixel; name a .png file or a folder")
    elif len(photos) != 1:
        raise UsageError(f"{output}: one file cannot hold {len(photos)} photos; name a folder")
    else:
        paths = [output]
    inputs = {_identity(path) for path in (*photos, *other_inputs)} - {None}
    return {photo: Destination(to, force, _identity(to) in inputs) for photo, to in zip(photos, paths, strict=True)}


def destination_for(photo: Source, output: PathLike | None, force: bool, *other_inputs: object) -> Destination | None:
    """`plan` for one photo, which may be in memory, checked before the work. Without an output there is none."""
    if output is not None and not isinstance(output, Destination):
        origin = photo if isinstance(photo, PathLike) else getattr(photo, "filename", None)  # as a PIL image has
        if not origin and Path(output).suffix.lower() != ".png":
            raise UsageError(f"{output}: an image in memory has no name of its own; name a .png file")
        (output,) = plan([Path(origin or "image")], output, force, *other_inputs).values()
    if output:
        output.check()
    return output


def run(work: Mapping[Path, Callable[[], T]], label: str, jobs: int | None = 1) -> Iterator[Outcome[T]]:
    """Do each photo's work, in order, and report its error and warnings as they come. A wrong call still raises.

    `jobs` is the number of processes, or None for one on each core. With more than one, the work must pickle.
    """
    check_limits(jobs=jobs)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(jobs or min(cores, len(work) // PHOTOS_PER_PROCESS), len(work), 60)  # Windows allows 61
    outcomes = _in_processes(work, workers) if workers > 1 else (_attempt(*item) for item in work.items())
    subjects: dict[str, list[str]] = {}
    for outcome in track(outcomes, label, len(work)):
        with tqdm.external_write_mode(sys.stderr):
            for subject, loses, message in (each.rpartition(_LOSES) for each in outcome.warnings):
                if not loses and message not in subjects:
                    warnings.warn(message, VeilcapWarning, stacklevel=2)
                subjects.setdefault(message, []).extend([subject] if loses else [])
            if outcome.error:
                log.error("error: %s", outcome.error)
        yield outcome
    for what, names in subjects.items():
        if names:
            warn_of_losses(names[0] + (f" and {len(names) - 1} more" if names[1:] else ""), [what])


def warn_of_losses(subject: str, lost: Iterable[str]) -> None:
    """From a `Photo.lost`. `run` gathers these into one for each kind of loss, and says any other warning once."""
    for what in lost:
        warnings.warn(f"{subject}{_LOSES}{what}", VeilcapWarning, stacklevel=3)


def _distinct_stems(photos: Sequence[Path]) -> Iterator[str]:
    taken, given = {folded(photo.stem) for photo in photos}, set()
    for photo in photos:
        stem = photo.stem
        if folded(stem) in given:
            stem = next(numbered for n in count(2) if folded(numbered := f"{photo.stem}-{n}") not in taken)
            warnings.warn(f"{photo}: another photo has its name, so its output is {stem}.png", VeilcapWarning, 4)
        taken.add(folded(stem))
        given.add(folded(stem))
        yield stem


def _identity(path: object) -> tuple[int, int] | None:
    """What is the same for every link to a file, and every spelling of its path."""
    status = Path(path).stat() if isinstance(path, PathLike) and os.access(path, os.F_OK) else None
    return status and (status.st_dev, status.st_ino)


def _attempt(photo: Path, task: Callable[[], T]) -> Outcome[T]:
    value = error = None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", VeilcapWarning)
        try:
            value = task()
        except UsageError:
            raise
        except (VeilcapError, OSError, MemoryError) as failure:
            error = str(failure) if isinstance(failure, VeilcapError) else f"{photo}: {str(failure) or 'out of memory'}"
    return Outcome(photo, value, error, tuple(str(warning.message) for warning in caught))


def _in_processes(work: Mapping[Path, Callable[[], T]], workers: int) -> Iterator[Outcome[T]]:
    """Only a few photos are queued at a time, so memory does not grow with the folder."""
    waiting, suspect = deque(work), False
    while waiting:
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
        futures = (pool.submit(_attempt, photo, work[photo]) for photo in list(waiting))
        try:
            queued = deque(islice(futures, 1 if suspect else 4 * workers))
            while queued:
                yield queued.popleft().result()
                waiting.popleft()
                suspect = False
                queued.extend(islice(futures, 4 * workers - len(queued)))
        except BrokenExecutor:  # a decoder crashed, or memory ran out; alone, the next photo shows if it is to blame
            if suspect:
                photo = waiting.popleft()
                yield Outcome(photo, error=f"{photo}: the process working on it died, perhaps for lack of memory")
            suspect = not suspect
        finally:
            pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    """One thread for each process. The parent alone answers Ctrl-C, and no worker outlives it."""
    os.environ.update(OMP_NUM_THREADS="1", OPENCV_FOR_THREADS_NUM="1")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
