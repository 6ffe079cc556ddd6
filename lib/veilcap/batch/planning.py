"""Planning a batch: the rows of its notebooks, those still to do, and how long they will take."""

import math
from collections.abc import Sequence
from pathlib import Path

from veilcap.studies import catalogue, store
from veilcap.studies.lab import Lab, read_rows
from veilcap.studies.records import Record, flat
from veilcap.studies.rows import plain
from veilcap.support import course
from veilcap.support.code_cells import code_cells, declared
from veilcap.support.progress import log

# Settings that can change a row's time tenfold, so a record that differs in one is no guide.
_COSTLY = ("model.backbone", "model.size", "trained.model.backbone", "trained.model.size")
# Settings to which a row's time is proportional.
_LENGTHS = ("training.epochs", "photos", "targets_each")


def define_rows(notebooks: Sequence[Path], lab: Lab) -> None:
    """The catalogue has the rows of the course's notebooks. A reader's own notebook is read."""
    for path in notebooks:
        if course.is_ours(path):
            for study, name in catalogue.rows_of_notebook(path.stem, lab.profile):
                lab.include(study, name)
        else:
            read_rows(path, lab)


def takes_rows(notebook: Path) -> bool:
    """A notebook of the course that runs no rows is not even opened."""
    if course.is_ours(notebook) and notebook.stem not in catalogue.NOTEBOOK_ROWS:
        return False
    return "rows" in declared(notebook)


def mentioned_rows(notebooks: Sequence[Path], names: Sequence[str]) -> list[str]:
    """Those of the names, each a "row" or a "study/row", whose row a notebook's code mentions.

    Any cell may define a row, which is then known only while its notebook is executed.
    """
    source = "\n".join(cell.source for path in notebooks for cell in code_cells(path))
    mentioned = []
    for name in names:
        row = name.rpartition("/")[2]
        if row and row in source:
            mentioned.append(name)
    return mentioned


def dry_run(lab: Lab) -> list[str]:
    """The rows still to do. The log says why a record does not count, and estimates the time."""
    pending = lab.pending()
    if lab.profile != "demo" and lab.data_dir is None:
        log.info(
            "Where its corpus is not at hand, a published record counts. "
            "On your copy of the data it may not."
        )
    for name, reason in pending.items():
        if reason != store.NO_RECORD:
            log.info("%s: %s", name, reason)

    seconds = seconds_for(lab, list(pending)).values()
    if seconds:
        log.info(
            "Roughly %s in all and %s for the longest, "
            "on the machines of the most similar records.",
            _in_minutes(sum(seconds)),
            _in_minutes(max(seconds)),
        )
    unknown = len(pending) - len(seconds)
    if unknown:
        log.info("No estimate for %d of them, until a similar row has a record.", unknown)
    return list(pending)


def seconds_for(lab: Lab, names: Sequence[str]) -> dict[str, float]:
    """For each "study/row", the time of its study's most similar record, scaled to its length.

    A row is left out if no record in this profile has its backbone and its size of picture.
    """
    folders = [lab.folder / "records", store.PUBLISHED / lab.profile]
    records = store.gather([folder for folder in folders if folder.exists()])
    timed: dict[str, list[tuple[Record, float]]] = {}
    for record in records.values():
        settings = flat(store.with_defaults(record["settings"]))
        timed.setdefault(record["study"], []).append((settings, record["seconds"]))

    estimated = {}
    for name in names:
        study, _, row = name.partition("/")
        settings = flat(plain(lab.row(study, row)))
        seconds = _scaled_seconds(settings, timed.get(study, []))
        if seconds is not None:
            estimated[name] = seconds
    return estimated


def _scaled_seconds(settings: Record, timed: list[tuple[Record, float]]) -> float | None:
    costly = {name: settings[name] for name in _COSTLY if name in settings}
    comparable = [run for run in timed if costly.items() <= run[0].items()]
    if not comparable:
        return None

    def shared_settings(run: tuple[Record, float]) -> int:
        return len(run[0].items() & settings.items())

    nearest, seconds = max(comparable, key=shared_settings)
    for name in _LENGTHS:
        if name in settings and name in nearest:
            seconds *= settings[name] / nearest[name]
    return seconds


def _in_minutes(seconds: float) -> str:
    return f"{math.ceil(seconds / 60):,} min"
