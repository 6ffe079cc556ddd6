"""The laboratory: it knows the studies, runs the rows that have no record yet, and keeps the records."""

import difflib
import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from veilcap.data.sources import Sources
from veilcap.devices import pick_device
from veilcap.errors import UsageError
from veilcap.progress import log
from veilcap.studies import attacking, breaks, captioning, leaks, paper1, paper2, timing, victims
from veilcap.studies.captioning import Bench, matches
from veilcap.studies.records import (
    Record,
    head,
    load_records,
    peak_megabytes,
    published,
    published_dir,
    read_record,
    seeded,
    split_seed,
    write_record,
)
from veilcap.studies.rows import Job, Row

PROFILES = ("demo", "cpu", "paper")


@dataclass(frozen=True)
class Study:
    rows: Callable[[str], Mapping[str, Job]]  # a profile's rows by name
    measure: Callable[[Any, Bench, str], Record]
    revision: int


STUDIES = {
    "captioning": Study(paper1.rows, captioning.measure_row, captioning.REVISION),
    "victims": Study(victims.rows, captioning.measure_row, captioning.REVISION),
    "attacks": Study(paper2.rows, attacking.measure_cell, attacking.REVISION),
    "examples": Study(paper2.example_rows, attacking.measure_cell, attacking.REVISION),
    "cloaks": Study(paper2.cloak_rows, attacking.measure_cell, attacking.REVISION),
    "timing": Study(timing.rows, timing.measure_timing, timing.REVISION),
    "losses": Study(timing.loss_rows, timing.measure_losses, timing.REVISION),
    "breaks": Study(breaks.rows, breaks.measure_break, breaks.REVISION),
    "leaks": Study(leaks.rows, leaks.measure_leak, leaks.REVISION),
}


@dataclass(frozen=True)
class Lab:
    """`rows`, if given, limits what is run. `rerun` runs a row again even though its record matches."""

    profile: str = "demo"
    data_dir: Path | None = None
    device: str = "auto"
    seed: int = 0
    runs_dir: Path = Path("runs")
    rows: tuple[str, ...] = ()
    rerun: bool = False
    _done: set[Path] = field(default_factory=set, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.profile not in PROFILES:
            raise UsageError(f"the profile is {self.profile!r}, and must be one of {', '.join(PROFILES)}")
        if self.data_dir is not None and not Path(self.data_dir).exists():
            raise UsageError(f"{self.data_dir}: no such data folder")
        if not 0 <= self.seed < 2**32:
            raise UsageError(f"seed must be from 0 to {2**32 - 1}, not {self.seed}")
        pick_device(self.device)
        known = [name for study in STUDIES.values() for name in study.rows(self.profile)]
        for name in self.rows:
            if name not in known:
                near = ", ".join(difflib.get_close_matches(name, known, cutoff=0.5) or known)
                raise UsageError(f"the {self.profile} profile has no row {name!r}; it has {near}")

    @property
    def folder(self) -> Path:
        """Where this lab writes: records/<study>/, checkpoints/, and whatever a notebook saves."""
        return Path(self.runs_dir) / self.profile

    @cached_property
    def demo(self) -> "Lab":
        """The lab in which a notebook does its small live runs, whatever its own profile."""
        return self if self.profile == "demo" else replace(self, profile="demo", rows=(), rerun=False)

    @cached_property
    def sources(self) -> Sources:
        return Sources(self.data_dir and Path(self.data_dir))

    def run(self, study: str, names: Iterable[str] | None = None) -> dict[str, Record]:
        """The records of a study's rows, or of those named, after running the ones that lack theirs.

        Several processes may call this on one runs folder: each takes the rows that no other has taken.
        """
        if study not in STUDIES:
            raise UsageError(f"there is no study {study!r}; there are {', '.join(STUDIES)}")
        table = STUDIES[study].rows(self.profile)
        names = list(table if names is None else [names] if isinstance(names, str) else names)
        if unknown := set(names).difference(*map(STUDIES[study].rows, PROFILES)):
            raise UsageError(f"no profile has the row {study}/{min(unknown)}")
        chosen = {name: table[name] for name in names if name in table}
        waiting = [name for name in chosen if not self.rows or name in self.rows]
        while waiting:
            before, waiting = waiting, [name for name in waiting if not self._try(study, name, chosen[name])]
            time.sleep(5 if waiting == before else 0)
        found = {seeded(name, self.seed)[0]: self._record(study, name, row) for name, row in chosen.items()}
        return {name: record for name, record in found.items() if record}

    def run_one(self, study: str, name: str) -> Record:
        """The record of one of our rows, whatever `rows` says."""
        return self._finish(study, name, self._row(study, name))

    def run_row(self, name: str, row: Row) -> Record:
        """The record of a captioning row of your own, which is run unless it has one."""
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise UsageError(f"a row's name is letters, digits, dots and hyphens, not {name!r}")
        if STUDIES["captioning"].rows(self.profile).get(split_seed(name)[0], row) != row:
            raise UsageError(f"{name} is one of our rows, with other settings: give yours another name")
        return self._finish("captioning", name, row)

    def checkpoint(self, study: str, name: str) -> Path:
        """The folder of a row's trained captioner, for `load_captioner`."""
        row = self._row(study, name)
        if not isinstance(row, Row):
            raise UsageError(f"{study}/{name} trains no captioner")
        return self._bench(name).trained(row, name)

    def records(self, study: str) -> dict[str, Record]:
        """What there is to show: the published records (`cpu`'s, in `demo`), with this lab's own in their place."""
        if self.profile == "demo":  # scores on drawn scenes never stand in a table of results
            return published(study)
        return published(study, self.profile) | load_records(self.folder / "records" / study)

    def pending(self) -> list[str]:
        """The rows that `run` would run, as "study/row"."""
        return [
            f"{study}/{name}"
            for study in STUDIES
            for name, row in STUDIES[study].rows(self.profile).items()
            if (not self.rows or name in self.rows) and (self.rerun or not self._record(study, name, row))
        ]

    def _row(self, study: str, name: str) -> Job:
        if study not in STUDIES or name not in STUDIES[study].rows(self.profile):
            raise UsageError(f"the {self.profile} profile has no row {study}/{name}")
        return STUDIES[study].rows(self.profile)[name]

    def _finish(self, study: str, name: str, row: Job) -> Record:
        while not self._try(study, name, row):
            time.sleep(5)
        if (record := self._record(study, name, row)) is None:
            raise UsageError(f"{name}: a value that your code uses changed while it ran; make such values inside it")
        return record

    def _try(self, study: str, name: str, row: Job) -> bool:
        """See to it that the row has a record, unless another process is at it."""
        path, bench = self._path(study, name), self._bench(name)
        if (not self.rerun or path in self._done) and (record := self._record(study, name, row)):
            if not path.exists() and self._has_corpus(row):
                log.info("%s/%s: took the published record, which matches; rerun measures it anew", study, path.stem)
                write_record(path, record)
            return True
        identity = bench.identity(row, STUDIES[study].revision)
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path.with_name(f".{path.stem}.lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return False
        try:
            if self.rerun or not self._record(study, name, row):
                log.info("%s/%s", study, path.stem)
                first = head(self.profile, study, path.stem, bench.device)
                measured = STUDIES[study].measure(row, bench, path.stem)
                write_record(path, first | identity | {"peak_megabytes": peak_megabytes()} | measured)
                self._done.add(path)
        finally:
            lock.release()
        return True

    def _record(self, study: str, name: str, row: Job) -> Record | None:
        """This lab's record of the row or the published one, if it was made with the same settings, data and code."""
        own = self._path(study, name)
        for path in (own, published_dir() / self.profile / study / own.name):
            if path.exists():
                identity = self._identity(study, name, row)
                if identity and matches(record := read_record(path), identity, row):
                    return record
        return None

    def _identity(self, study: str, name: str, row: Job) -> Record | None:
        """What a record must agree with. None if something else is missing, such as GloVe: running says what."""
        if not self._has_corpus(row):  # which only running the row would need
            return {"seed": seeded(name, self.seed)[1], "revision": STUDIES[study].revision + row.fixes}
        try:
            return self._bench(name).identity(row, STUDIES[study].revision)
        except UsageError:
            return None

    def _has_corpus(self, row: Job) -> bool:
        try:
            self.sources.corpus(row.corpus)
        except UsageError:
            return False
        return True

    def _path(self, study: str, name: str) -> Path:
        return self.folder / "records" / study / f"{seeded(name, self.seed)[0]}.json"

    def _bench(self, name: str) -> Bench:
        return Bench(
            self.sources, pick_device(self.device), seeded(name, self.seed)[1], self.folder / "checkpoints", self.rerun
        )
