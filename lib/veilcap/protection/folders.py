"""Many photos: where each one's output goes, and working through them so that one failure stops nothing."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from tqdm import tqdm

from veilcap.photos import SUFFIXES, Source
from veilcap.protection.keys import holds_key
from veilcap.support.errors import UsageError, VeilcapError, VeilcapWarning, check_limits
from veilcap.support.files import PathLike, folded, write_bytes
from veilcap.support.progress import log, track

T = TypeVar("T")
PHOTOS_PER_PROCESS = 3  # fewer do not repay starting one
_LOSES = ": the output does not keep the input's "


@dataclass(frozen=True)
class Destination(os.PathLike):
    """Where one photo's output goes. A command gives it to its function as the output."""

    path: Path
    force: bool = False
    inputs: frozenset = frozenset()  # the `_identity` of those that the path could be

    def __fspath__(self) -> str:
        return str(self.path)

    def check(self) -> "Destination":
        """Fail if the path may not be written."""
        if _identity(self.path) in self.inputs:
            raise VeilcapError(f"{self.path}: an input is never overwritten; choose another output")
        if self.path.is_dir():
            raise VeilcapError(f"{self.path}: already exists as a folder")
        if holds_key(self.path):
            raise VeilcapError(
                f"{self.path}: a key file is never overwritten; choose another output"
            )
        if os.path.lexists(self.path) and not self.force:
            raise VeilcapError(f"{self.path}: already exists; --force overwrites it")
        return self

    def write(self, content: bytes, private: bool = False) -> None:
        write_bytes(self.check().path, content, replace=self.force, private=private)


class Outcome(NamedTuple, Generic[T]):
    """What became of one photo: the work's `value`, or the `error` that stopped it."""

    photo: Path
    value: T | None = None
    error: str | None = None
    warnings: tuple[str, ...] = ()


def plan(
    photos: Mapping[Path, Path],
    output: PathLike,
    force: bool,
    *other_inputs: object,
    suffix: str | None = ".png",
) -> dict[Path, Destination]:
    """`output/<subfolder>/<stem><suffix>` for each photo, numbered where they clash; or `output`, if it is a file's.

    Without a `suffix` it is .png, and the name may yet change.
    """
    output, paths = Path(output), []
    if is_folder(output):
        if output.exists() and not output.is_dir():
            raise UsageError(f"{output}: not a folder")
        wanted = {
            photo: output / folder / (photo.stem + (suffix or ".png"))
            for photo, folder in photos.items()
        }
        taken, given = {folded(str(path)) for path in wanted.values()}, set[str]()
        paths = [
            unused(to, taken if folded(str(to)) in given else given, photo)
            for photo, to in wanted.items()
        ]
    elif suffix and not is_kind(output, suffix):
        raise UsageError(
            f"{output}: the output is a {suffix[1:].upper()}; name a {suffix} file or a folder"
        )
    elif len(photos) != 1:
        raise UsageError(f"{output}: one file cannot hold {len(photos)} photos; name a folder")
    inputs = frozenset(_identity(path) for path in (*photos, *other_inputs)) - {None}
    pairs = zip(photos, paths or [output], strict=True)
    return {
        photo: Destination(to, force, inputs & {_identity(to)} if suffix else inputs)
        for photo, to in pairs
    }


def destination_for(
    photo: Source,
    output: PathLike | None,
    force: bool,
    *other_inputs: object,
    suffix: str | None = ".png",
) -> Destination | None:
    """`plan` for one photo, which may be in memory, checked before the work. Without an output there is none."""
    if output is not None and not isinstance(output, Destination):
        origin = (
            photo if isinstance(photo, PathLike) else getattr(photo, "filename", None)
        )  # as a PIL image has
        if not origin and is_folder(Path(output)):
            raise UsageError(
                f"{output}: an image in memory has no name of its own; name a {suffix or '.png'} file"
            )
        (output,) = plan(
            {Path(origin or "image"): Path()}, output, force, *other_inputs, suffix=suffix
        ).values()
    return output.check() if output and suffix else output


def is_folder(output: Path) -> bool:
    return output.is_dir() or output.suffix.lower() not in SUFFIXES


def is_kind(path: Path, suffix: str) -> bool:
    return path.suffix.lower().replace("jpeg", "jpg") == suffix.lower().replace("jpeg", "jpg")


def unused(path: Path, taken: set[str], photo: object) -> Path:
    """Take this path, or if it is taken, the first numbered one that is not."""
    numbered = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in count(1))
    if (free := next(each for each in numbered if folded(str(each)) not in taken)) != path:
        warnings.warn(
            f"{photo}: another photo has its name, so its output is {free.name}", VeilcapWarning, 4
        )
    taken.add(folded(str(free)))
    return free


def run(
    work: Mapping[Path, Callable[[], T]], label: str, jobs: int | None = 1
) -> Iterator[Outcome[T]]:
    """Do each photo's work, in order, and report its error and warnings as they come. A wrong call still raises.

    `jobs` is the number of processes, or None for one on each core. With more than one, the work must pickle.
    """
    check_limits(jobs=jobs)
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    workers = min(
        jobs or min(cores, len(work) // PHOTOS_PER_PROCESS), len(work), 60
    )  # Windows allows 61
    outcomes = (
        _in_processes(work, workers) if workers > 1 else (_attempt(*item) for item in work.items())
    )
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
            error = (
                str(failure)
                if isinstance(failure, VeilcapError)
                else f"{photo}: {str(failure) or 'out of memory'}"
            )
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
        except (
            BrokenExecutor
        ):  # a decoder crashed, or memory ran out; alone, the next photo shows if it is to blame
            if suspect:
                photo = waiting.popleft()
                yield Outcome(
                    photo,
                    error=f"{photo}: the process working on it died, perhaps for lack of memory",
                )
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
