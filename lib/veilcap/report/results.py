"""The records as one tidy table, and the papers' own numbers in the same form."""

import io
import tomllib
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from veilcap.evaluation.counts import METRICS
from veilcap.studies import store
from veilcap.studies.lab import Lab
from veilcap.studies.records import Record, flat
from veilcap.support.errors import UsageError
from veilcap.support.files import Paths
from veilcap.support.progress import log

_HEAD = ["profile", "study", "row", "seed"]
_DETAILS = (
    "seconds",
    "peak_megabytes",
    "device",
    "hardware",
    "commit",
    "encoder",
    "parameters",
    "distinct",
)


def results(
    records: Paths | Lab | None = None, *, study: str | None = None, per_photo: bool = False
) -> pd.DataFrame:
    """A line for each row and seed, or with `per_photo` for each of their photos. Settings and scores are columns.

    `records` is a runs folder or any folders and files of records, a notebook's lab, or None for the published ones.
    Lines with one `profile`, `study` and `row` differ only in their seed: a run of that name with other settings or
    data is `row@digest`. Further readings have dotted names, such as `clear.CIDEr` and `greedy.success`.
    A `study` that the published records lack is an error. Other records that lack it give an empty table.
    """
    found = list(records.records(study)) if isinstance(records, Lab) else _stored(records)
    studies = sorted({record["study"] for *_, record in found})
    if studies and study not in (None, *studies):
        if records is None:
            raise UsageError(
                f"there is no published study {study!r}: choose among {', '.join(studies)}"
            )
        log.warning("these records have no study %r, only %s", study, ", ".join(studies))
    if len(table := _table(found, study, per_photo)):
        return table
    return _table(_stored(), study, per_photo).iloc[
        :0
    ]  # with the usual columns, so that code for a table still runs


def quoted(table: str) -> pd.DataFrame:
    """What a paper prints in a table such as "paper1-table5", by our names for its rows."""
    tables = tomllib.loads(Path(__file__).with_name("papers.toml").read_text("utf-8"))
    return pd.read_csv(io.StringIO(tables[table]), index_col="row")


def _stored(records: Paths | None = None) -> list[tuple[str, Path, Record]]:
    return list(store.labelled(store.gather(store.PUBLISHED if records is None else records)))


def _table(
    found: list[tuple[str, Path, Record]], study: str | None, per_photo: bool
) -> pd.DataFrame:
    lines = []
    for name, path, record in sorted(
        found, key=lambda each: (each[2]["study"], each[0], each[2]["seed"])
    ):
        if study in (None, record["study"]):
            line = (
                {field: record[field] for field in _HEAD}
                | {"row": name}
                | _settings(record["settings"])
            )
            details = flat(
                {field: record[field] for field in ("data", *_DETAILS) if field in record}
            )
            if history := record.get("history"):
                details["dev_CIDEr"] = max(
                    epoch["dev_CIDEr"] for epoch in history
                )  # of the epoch that was kept
            own = (
                _photos(record)
                if per_photo
                else [_scores(record["scores"], record.get("clear", {}).get("scores"))]
            )
            lines += [line | details | each | {"path": path} for each in own]
    table = pd.DataFrame(lines)
    return table.reindex(columns=list(dict.fromkeys([*_HEAD, *table.filter(METRICS), *table])))


def _settings(settings: Record) -> Record:
    """Each under its own name, as `but` takes it. Of a row that this one starts from, only whether there is one."""
    found: Record = {}
    for name, value in store.completed(settings).items():
        if name == "start_from":
            found[name] = value is not None
        elif isinstance(value, dict) and name != "trained":
            found = found | _settings(value) if name == "row" else found | flat(value)
        elif name != "trained":  # a victim's row
            found |= flat({name: value})
    return found


def _scores(scores: Record, clear: Record | None) -> Record:
    named = flat(scores | ({"clear": clear} if clear else {})).items()
    return {
        {"steps": "steps_taken"}.get(name, name.removeprefix("readings.")): value
        for name, value in named
    }


def _photos(record: Record) -> Iterator[Record]:
    photos, clear = record.get("photos", {}), record.get("clear", {})
    if isinstance(photos, list):  # an attack's, which may hold a photo several times
        yield from ({"photo": photo["file"]} | _scores(photo, None) for photo in photos)
        return
    for name, photo in photos.items():
        said = {"caption": record["captions"][name]} if "captions" in record else {}
        yield {"photo": name} | said | _scores(photo, clear.get("photos", {}).get(name))
