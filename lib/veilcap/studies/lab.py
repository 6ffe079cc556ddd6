"""The laboratory: a notebook defines rows in it, and it runs those that have no record yet."""

import difflib
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from veilcap.data.sources import Sources, parts
from veilcap.studies import catalogue, store
from veilcap.studies.attacking import check_cell, measure_cell
from veilcap.studies.captioning import Bench, first_model, measure_row
from veilcap.studies.records import Record, head
from veilcap.studies.rows import Cell, Job, Row, plain
from veilcap.support import course
from veilcap.support.devices import pick_device
from veilcap.support.errors import UsageError
from veilcap.support.machine import peak_megabytes
from veilcap.support.progress import log

T = TypeVar("T")
Key = tuple[str, str]  # a study, and a row's name
PROFILES = ("demo", "cpu", "paper")


@dataclass(frozen=True)
class Lab:
    """`rows`, if given, limits `run` to each "row" or "study/row". `rerun` runs a row again though it is done."""

    profile: str = "demo"
    data_dir: Path | None = None
    device: str = "auto"
    seed: int = 0
    runs_dir: Path = Path("runs")
    rows: tuple[str, ...] = ()
    rerun: bool = False
    shown: Mapping[Path, Record] | None = field(
        default=None, repr=False
    )  # for tables, in the place of the usual ones
    alone: bool = field(default=False, repr=False)  # while the course itself is being read
    defined: dict[Key, Any] = field(default_factory=dict, init=False, repr=False)
    exhibits: list[tuple[str, str, Any]] = field(default_factory=list, init=False, repr=False)
    _live: set[Key] = field(default_factory=set, init=False, repr=False)
    _measured: set[Path] = field(default_factory=set, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.profile not in PROFILES:
            raise UsageError(
                f"the profile is {self.profile!r}, and must be one of {', '.join(PROFILES)}"
            )
        if self.data_dir is not None and not Path(self.data_dir).exists():
            raise UsageError(f"{self.data_dir}: no such data folder")
        if not 0 <= self.seed < 2**32:
            raise UsageError(f"seed must be from 0 to {2**32 - 1}, not {self.seed}")
        pick_device(self.device)

    @property
    def folder(self) -> Path:
        """Where this lab writes: records/<study>/, checkpoints/, and whatever a notebook saves."""
        return Path(self.runs_dir) / self.profile

    @cached_property
    def demo(self) -> "Lab":
        """The lab in which a notebook does its small live runs, whatever its own profile."""
        return (
            self if self.profile == "demo" else replace(self, profile="demo", rows=(), rerun=False)
        )

    @cached_property
    def sources(self) -> Sources:
        return Sources(self.data_dir and Path(self.data_dir))

    @property
    def known(self) -> dict[Key, Any]:
        """The rows of the whole course, with those defined here in their place."""
        return ({} if self.alone else _course(self.profile).defined) | self.defined

    def define(self, study: str, rows: Mapping[str, T], live: Collection[str] = ()) -> dict[str, T]:
        """Add rows to those that `run` runs. The demo runs the `live` ones, and knows no others on real photos."""
        _check_name(study)
        for name, row in rows.items():
            _check_name(name)
            if not isinstance(row, Job):
                raise UsageError(
                    f"{name} must be a Row, a Cell or another Job, not {type(row).__name__}"
                )
            if self.profile != "demo" or name in live or row.corpus == "scenes":
                self.defined[study, name] = row
        self._live.update((study, name) for name in live)
        return dict(rows)

    def include(self, study: str, names: Iterable[str] | None = None) -> dict[str, Any]:
        """Add the course's rows of a study to those that `run` runs, and return them.

        `names` picks some of them, and a `*` in a name stands for any text. A row that this
        profile lacks is passed over. The demo still returns `cpu`'s, whose records it shows.
        """
        patterns = ["*"] if names is None else list(names)
        own = catalogue.matching(self.profile, study, patterns)
        rows = {name: catalogue.rows(self.profile)[study, name] for name in own}
        live = [name for name in own if (study, name) in catalogue.live(self.profile)]
        self.define(study, rows, live)
        if self.profile == "demo" and names is not None:
            published = catalogue.matching("cpu", study, patterns)
            return {name: catalogue.rows("cpu")[study, name] for name in published} | rows
        return rows

    def rows_of(self, study: str) -> dict[str, Any]:
        return {name: row for (its, name), row in self.known.items() if its == study}

    def row(self, study: str, name: str) -> Any:
        """A row of this notebook or of another. For one that the demo lacks, that of `cpu`."""
        if row := self.known.get((study, name)) or (
            self.profile == "demo" and _course("cpu").defined.get((study, name))
        ):
            return row
        raise UsageError(self._unknown(f"{study}/{name}", ["/".join(key) for key in self.known]))

    def pending(self) -> dict[str, str]:
        """The rows that `run` would run, as "study/row", each with the reason."""
        found = {"/".join(key): self._find(*key, self.defined[key])[1] for key in self._chosen()}
        return {
            name: why or "it is to be run again" for name, why in found.items() if why or self.rerun
        }

    def run(self) -> list[Path]:
        """Run the rows defined here that lack a record, and give the paths of all their records.

        Several processes may share a runs folder: each takes the rows that no other has taken.
        """
        self.check_rows()
        waiting = chosen = self._chosen()
        for (
            study,
            name,
        ) in chosen:  # what the last row lacks should not show only after the others' hours
            row, bench = self.defined[study, name], self._bench(name)
            if self.rerun or not self._find(study, name, row)[0]:
                bench.identity(row)
                if isinstance(row, Row):
                    first_model(row, bench, untrained=True)
                elif isinstance(row, Cell):
                    check_cell(row, bench)
        while waiting:
            before, waiting = (
                waiting,
                [key for key in waiting if not self._try(*key, self.defined[key])],
            )
            time.sleep(5 if waiting == before else 0)
        return [self._place(*key) for key in chosen if self._place(*key).exists()]

    def check_rows(self, also: Collection[str] = ()) -> None:
        """Refuse a name in `rows` that neither this notebook nor the course defines."""
        for name in self.rows:
            if name not in (
                names := [*also, *("/".join(key) if "/" in name else key[1] for key in self.known)]
            ):
                raise UsageError(self._unknown(name, names))

    def run_one(self, study: str, name: str) -> Record:
        """The record of a row that is defined, whatever `rows` says."""
        return self._finish(study, name, self.known.get((study, name)))

    def run_row(self, name: str, row: Row | Cell) -> Record:
        """The record of a captioning row or an attack cell of your own, which is run unless it has one."""
        _check_name(name)
        study = "attacks" if isinstance(row, Cell) else "captioning"
        key = study, store.split_seed(name)[0]
        if self.known.get(key, row) != row and (
            self.profile != "demo" or key in _course("demo")._live
        ):
            raise UsageError(
                f"{name} is one of our rows, with other settings: give yours another name"
            )
        return self._finish(study, name, row)

    def checkpoint(self, study: str, name: str) -> Path:
        """The folder of a row's trained captioner, for `load_captioner`."""
        if not isinstance(row := self.row(study, name), Row):
            raise UsageError(f"{study}/{name} trains no captioner")
        return self._bench(name).trained(row, name)

    def records(self, study: str | None = None) -> Iterator[tuple[str, Path, Record]]:
        """What tables show, as `store.labelled`: the published records, with this lab's own in their place.

        Scores on drawn scenes never stand in a table of results, so the demo shows just those published for `cpu`.
        """
        records, rows = self.shown, self.known
        if records is None:
            places = [self.folder / "records", store.PUBLISHED / self.profile]
            if self.profile == "demo":
                places, rows = [store.PUBLISHED / "cpu"], _course("cpu").defined
            records = store.gather(
                folder for place in places if (folder := place / (study or "")).exists()
            )
        wanted = {
            path: record for path, record in records.items() if study in (None, record["study"])
        }
        for name, path, record in store.labelled(wanted, rows):
            if "@" not in name or not (store.is_published(path) or store.is_aside(path, record)):
                yield name, path, record

    def exhibit(self, name: str, made: T, *more: Any, title: str = "") -> T:
        """Name a table, a figure or both, so that `veilcap figures` saves them. A table has its own title."""
        self.exhibits.extend((name, title, each) for each in (made, *more))
        return made

    def _chosen(self) -> list[Key]:
        if self.rows:
            return [
                key for key in self.defined if key[1] in self.rows or "/".join(key) in self.rows
            ]
        keys = [key for key in self.defined if self.profile != "demo" or key in self._live]
        # The MSCOCO sample cannot be fetched, and its absence should not hold up the course's rows on Flickr8k.
        ours = [key for key in keys if "coco-sample" in parts(self.defined[key].corpus)]
        ours = [key for key in ours if key in _course(self.profile).defined]
        if ours and self._has_corpus(Job("flickr8k")) and not self._has_corpus(Job("coco-sample")):
            log.warning(
                "%d rows are left out, as they need the MSCOCO sample: see docs/data.md", len(ours)
            )
            return [key for key in keys if key not in ours]
        return keys

    def _unknown(self, name: str, names: list[str]) -> str:
        near = difflib.get_close_matches(name, dict.fromkeys(names), cutoff=0.5) or dict.fromkeys(
            names
        )
        return f"the {self.profile} profile has no row {name!r}; it has {', '.join(near)}"

    def _finish(self, study: str, name: str, row: Job | None) -> Record:
        if row is None:
            raise UsageError(self._unknown(name, list(self.rows_of(study))))
        while not self._try(study, name, row):
            time.sleep(5)
        if (record := self._find(study, name, row)[0]) is None:
            raise UsageError(
                f"{name}: a value that your code uses changed while it ran; make such values inside it"
            )
        return record

    def _try(self, study: str, name: str, row: Any) -> bool:
        """See to it that the row has a record, unless another process is at it."""
        place, bench = self._place(study, name), self._bench(name)
        place.parent.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(place.with_name(f".{place.stem}.lock")).acquire(blocking=False)
        except Timeout:
            return False
        with held:
            record, why = self._find(study, name, row)
            if record is None or (self.rerun and place not in self._measured):
                log.info("%s/%s: running, as %s", study, place.stem, why or "rerun is set")
                record = head(self.profile, study, place.stem, bench.device) | bench.identity(row)
                started, measure = (
                    time.monotonic(),
                    {Row: measure_row, Cell: measure_cell}.get(type(row)),
                )
                measured = (
                    measure(row, bench, place.stem) if callable(measure) else row.measure(bench)
                )
                seconds = round(time.monotonic() - started, 1)
                store.keep(
                    place,
                    record | {"peak_megabytes": peak_megabytes(), "seconds": seconds} | measured,
                )
                self._measured.add(place)
            elif self._has_corpus(row) and not (
                place.exists() and store.gather(place)[place] == record
            ):
                log.info(
                    "%s/%s: took a published or earlier record, which matches; rerun measures anew",
                    study,
                    name,
                )
                store.keep(place, record)
        return True

    def _find(self, study: str, name: str, row: Job) -> tuple[Record | None, str]:
        """The row's record, or why it has none."""
        place, bench = self._place(study, name), self._bench(name)
        wanted = {"settings": plain(row), "seed": bench.seed, "revision": row.revision}
        try:
            wanted |= (
                bench.identity(row) if self._has_corpus(row) else {}
            )  # which only running the row would need
        except UsageError as error:  # something else is missing, such as GloVe
            return None, str(error)
        return store.find(
            place, store.PUBLISHED / self.profile / study / place.name, wanted, type(row)
        )

    def _has_corpus(self, row: Job) -> bool:
        try:
            return bool(self.sources.corpus(row.corpus))
        except UsageError:
            return False

    def _place(self, study: str, name: str) -> Path:
        name = store.record_name(store.split_seed(name)[0], self._bench(name).seed)
        return self.folder / "records" / study / f"{name}.json"

    def _bench(self, name: str) -> Bench:
        """The row "blocked-seed1" is "blocked" with the next seed."""
        seed = self.seed + store.split_seed(name)[1]
        return Bench(
            self.sources, pick_device(self.device), seed, self.folder / "checkpoints", self.rerun
        )


def read_rows(notebook: Path, lab: Lab) -> Lab:
    """The lab, once the notebook's `rows` cells have defined their rows in it."""
    for _ in course.replay(notebook, ["rows"], lab=lab, profile=lab.profile, seed=lab.seed):
        pass
    return lab


@cache
def _course(profile: str) -> Lab:
    lab = Lab(profile, alone=True)
    for study in catalogue.studies(profile):
        lab.define(study.name, study.rows, study.live)
    for notebook in course.notebooks():
        read_rows(notebook, lab)
    return lab


def _check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*", str(name)):
        raise UsageError(f"a name is letters, digits, dots and hyphens, not {name!r}")
