"""Working through many photos, on several cores, so that one failure stops nothing."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from tqdm import tqdm

from veilcap.support.errors import UsageError, VeilcapError, VeilcapWarning
from veilcap.support.garbage import collect_less_often
from veilcap.support.limits import JobCount
from veilcap.support.progress import log, track
from veilcap.support.settings import check_value

T = TypeVar("T")
PHOTOS_PER_PROCESS = 3  # fewer do not repay starting one
MOST_PROCESSES = 60  # Windows allows 61
QUEUED_PER_PROCESS = 4  # so that memory does not grow with the folder


class Outcome(NamedTuple, Generic[T]):
    """What became of one photo: the work's `value`, or the `error` that stopped it."""

    photo: Path
    value: T | None = None
    error: str | None = None
    warnings: tuple[str, ...] = ()


def work_through(
    work: Mapping[Path, Callable[[], T]], label: str, jobs: int | None = 1
) -> Iterator[Outcome[T]]:
    """Do each photo's work, in order, and report its error and warnings as they come.

    `jobs` is the number of processes, or None for one on each core. With more than one, the work
    must pickle. A wrong call still raises.
    """
    workers = _how_many_workers(jobs, len(work))
    if workers > 1:
        outcomes = _in_processes(work, workers)
    else:
        outcomes = (_attempt(photo, task) for photo, task in work.items())

    said = set()
    for outcome in track(outcomes, label, len(work)):
        with tqdm.external_write_mode(sys.stderr):
            for message in outcome.warnings:
                if message not in said:
                    said.add(message)
                    warnings.warn(message, VeilcapWarning, stacklevel=2)
            if outcome.error:
                log.error("error: %s", outcome.error)
        yield outcome


def _how_many_workers(jobs: int | None, photos: int) -> int:
    if jobs is None:
        has_affinity = hasattr(os, "sched_getaffinity")
        cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
        jobs = min(cores, photos // PHOTOS_PER_PROCESS)
    else:
        check_value("jobs", jobs, JobCount)
    return min(jobs, photos, MOST_PROCESSES)


def _attempt(photo: Path, task: Callable[[], T]) -> Outcome[T]:
    value = None
    error = None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", VeilcapWarning)
        try:
            value = task()
        except UsageError:
            raise
        except VeilcapError as failure:
            error = str(failure)
        except OSError as failure:
            error = f"{photo}: {failure}"
        except MemoryError:
            error = f"{photo}: out of memory"
    return Outcome(photo, value, error, tuple(str(warning.message) for warning in caught))


def _in_processes(work: Mapping[Path, Callable[[], T]], workers: int) -> Iterator[Outcome[T]]:
    """If a process dies, the first unfinished photo is tried alone, to see if it is to blame."""
    unfinished = deque(work)
    is_suspect = False
    while unfinished:
        unsent = deque(unfinished)
        queued: deque[Future[Outcome[T]]] = deque()
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
        try:
            while unfinished:
                most = 1 if is_suspect else QUEUED_PER_PROCESS * workers
                while unsent and len(queued) < most:
                    photo = unsent.popleft()
                    queued.append(pool.submit(_attempt, photo, work[photo]))
                yield queued.popleft().result()
                unfinished.popleft()
                is_suspect = False
        except BrokenExecutor:  # a decoder crashed, or memory ran out
            if is_suspect:
                photo = unfinished.popleft()
                error = f"{photo}: the process working on it died, perhaps for lack of memory"
                yield Outcome(photo, error=error)
            is_suspect = not is_suspect
        finally:
            pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    """One thread for each process. The parent alone answers Ctrl-C, and no worker outlives it."""
    os.environ.update(OMP_NUM_THREADS="1", OPENCV_FOR_THREADS_NUM="1")
    collect_less_often()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
