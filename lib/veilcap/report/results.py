"""The records as one tidy table, and the papers' own numbers in the same form."""

import io
import math
import sys
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.extensions import take

from veilcap.evaluation.counts import METRICS
from veilcap.studies import store
from veilcap.studies.records import Record, flat, read_record
from veilcap.support.errors import UsageError
from veilcap.support.files import PathLike, Paths
from veilcap.support.progress import log

if TYPE_CHECKING:  # it brings torch along
    from veilcap.studies.lab import Lab

Labelled = tuple[str, Path, Record]  # a record, with its row's name in a table and its file

# A table's `attrs` list the rows that its source knows, so that a subset of its lines still tells
# a misspelt row from one that it lacks. They are one text, as pandas copies them at every step.
KNOWN_ROWS = "known_rows"

_FIRST_COLUMNS = ("profile", "study", "row", "seed")
# The further fields of a record that become columns.
_DETAILS = (
    "data",
    "seconds",
    "peak_megabytes",
    "device",
    "hardware",
    "commit",
    "encoder",
    "parameters",
    "distinct",
)


@dataclass(frozen=True)
class _RunTable:
    """One record's lines. A column has a value for each of them, or a single one for all."""

    length: int
    columns: dict[str, list[Any]]


def results(
    records: "Paths | Lab | None" = None, *, study: str | None = None, per_photo: bool = False
) -> pd.DataFrame:
    """A line for each row and seed, or with `per_photo` for each of their photos.

    `records` is a runs folder or any folders and files of records, a notebook's lab, or None for
    the published ones of the `cpu` profile, whose rows have the same names as another profile's.
    Settings and scores are columns, and further readings have dotted names, such as `clear.CIDEr`
    and `greedy.success`.

    Lines with one `profile`, `study` and `row` differ only in their seed: a run of that name with
    other settings or data is `row@digest`.

    A `study` that the published records lack is an error. Other records that lack it give an empty
    table, which has the usual columns, so that the code for a table still runs.
    """
    rows: set[str] = set()
    if records is None:
        found = _stored(store.PUBLISHED / "cpu")
    elif isinstance(records, PathLike | Iterable):
        found = _stored(records)
    else:
        found = list(records.records(study, photos=False))
        rows.update(name for _, name in records.known)
    rows.update(name for name, _, _ in found)

    studies = sorted({record["study"] for _, _, record in found})
    if study is not None and studies and study not in studies:
        listed = ", ".join(studies)
        if records is None:
            raise UsageError(f"there is no published study {study!r}: choose among {listed}")
        log.warning("these records have no study %r, only %s", study, listed)

    of_study = [each for each in found if study in (None, each[2]["study"])]
    table = _table(_run_table(*labelled, per_photo) for labelled in sorted(of_study, key=_order))
    if table.empty:
        table = empty_table(study, per_photo)

    table.attrs[KNOWN_ROWS] = "\n".join(sorted(rows))
    return table


def empty_table(study: str | None, per_photo: bool) -> pd.DataFrame:
    """A table with no lines, and with the columns and types of the published records."""
    folders = [path for path in store.PUBLISHED.glob("*/*/") if study in (None, path.name)]
    found = sorted(_stored(folders), key=_order)
    # One photo shows which columns its record has.
    return _table(_run_table(*labelled, per_photo, most=1) for labelled in found).iloc[:0]


def quoted(table: str) -> pd.DataFrame:
    """What a paper prints in a table such as "paper1-table5", by our names for its rows."""
    text = Path(__file__).with_name("papers.toml").read_text("utf-8")
    as_csv = tomllib.loads(text)[table]
    return pd.read_csv(io.StringIO(as_csv), index_col="row")


def _stored(paths: Paths) -> list[Labelled]:
    return list(store.labelled(store.gather(paths, photos=False)))


def _table(runs: Iterable[_RunTable]) -> pd.DataFrame:
    """The runs' lines as one frame: first the columns that say whose they are, then the scores.

    It is put together a column at a time, since `pd.concat` would hold it all twice.
    """
    pieces: dict[str, list[tuple[slice, list[Any]]]] = {}
    length = 0
    for run in runs:
        lines = slice(length, length + run.length)
        for name, values in run.columns.items():
            pieces.setdefault(name, []).append((lines, values))
        length = lines.stop

    in_front = [*_FIRST_COLUMNS, *(metric for metric in METRICS if metric in pieces)]
    joined = {}
    for name in dict.fromkeys([*in_front, *pieces]):
        joined[name] = _joined(pieces.pop(name, []), length)
    return pd.DataFrame(joined, copy=False)


def _joined(pieces: list[tuple[slice, list[Any]]], length: int) -> pd.Series:
    """One column, which is missing wherever no run has a value."""
    all_values: list[Any] = []
    sources = np.full(length, -1)  # for each line, the place of its value among them
    for lines, values in pieces:
        if any(value is not None for value in values):
            sources[lines] = len(all_values) + np.arange(len(values))
            all_values += values
    if not all_values:
        return pd.Series(math.nan, pd.RangeIndex(length))
    column = pd.Series(all_values)
    spread = take(column.values, sources, allow_fill=True)
    return pd.Series(spread, dtype=spread.dtype, copy=False)


def _run_table(
    name: str, path: Path, record: Record, per_photo: bool, most: int | None = None
) -> _RunTable:
    """One record's lines, of which `most` is the greatest number."""
    if not per_photo:
        clear = record.get("clear", {})
        lines = [_scores(record["scores"], clear.get("scores"))]
    else:
        with_photos = record if "photos" in record else read_record(path)
        lines = list(islice(_photos(with_photos), most))
    if not lines:
        return _RunTable(0, {})

    columns = {column: [value] for column, value in _of_the_run(name, record).items()}
    for column in dict.fromkeys(chain.from_iterable(lines)):
        values = [line.get(column) for line in lines]
        # A caption is often the same under many readings, and is then kept just once.
        columns[column] = [sys.intern(each) if isinstance(each, str) else each for each in values]
    columns["path"] = [path]
    return _RunTable(len(lines), columns)


def _order(labelled: Labelled) -> tuple[str, str, int]:
    name, _, record = labelled
    return record["study"], name, record["seed"]


def _of_the_run(name: str, record: Record) -> Record:
    """The columns that all of a record's lines share."""
    line = {field: record[field] for field in _FIRST_COLUMNS}
    line["row"] = name
    line |= _settings(record["settings"])
    details = {field: record[field] for field in _DETAILS if field in record}
    line |= flat(details)
    history = record.get("history", [])
    dev_scores = [epoch["dev_CIDEr"] for epoch in history if "dev_CIDEr" in epoch]
    if record.get("best_epoch") and dev_scores:
        line["dev_CIDEr"] = history[record["best_epoch"] - 1].get("dev_CIDEr")
    elif dev_scores:  # such a record's training kept the epoch that did best on dev
        line["dev_CIDEr"] = max(dev_scores)
    return line


def _settings(settings: Record) -> Record:
    """Each setting under its own name, as `but` takes it."""
    columns: Record = {}
    settings = store.with_defaults(settings)
    for name, value in settings.items():
        if name == "trained":  # a victim's row, whose settings are not the attack's
            continue
        if name == "start_from":  # likewise another row: say only whether there is one
            columns[name] = value is not None
        elif not isinstance(value, dict):
            columns |= flat({name: value})
        elif name == "row":  # the row that a job such as a timing is about
            columns |= _settings(value)
        else:
            columns |= flat(value)
    if "epoch" in settings and "trained" in settings:  # a point of a steering curve
        columns["passes"] = _passes(settings)
    return columns


def _passes(settings: Record) -> int:
    """How often a snapshot has seen the training photos, in all the stages of its training."""
    count = settings["epoch"]
    earlier = settings["trained"]["start_from"]
    while earlier is not None:
        count += earlier["training"]["epochs"]
        earlier = earlier["start_from"]
    return count


def _scores(scores: Record, clear: Record | None = None) -> Record:
    """A run's or a photo's scores as columns. `clear` has the same on unencrypted photos."""
    if clear:
        scores = scores | {"clear": clear}
    columns = {}
    for name, value in flat(scores).items():
        if name == "steps":  # which is also a setting
            name = "steps_taken"
        columns[name.removeprefix("readings.")] = value
    return columns


def _photos(record: Record) -> Iterator[Record]:
    photos = record.get("photos", {})
    if isinstance(photos, list):  # an attack's, which may hold a photo several times
        for photo in photos:
            yield {"photo": photo["file"]} | _scores(photo)
        return

    clear_photos = record.get("clear", {}).get("photos", {})
    for name, photo in photos.items():
        line = {"photo": name}
        if "captions" in record:
            line["caption"] = record["captions"][name]
        yield line | _scores(photo, clear_photos.get(name))
