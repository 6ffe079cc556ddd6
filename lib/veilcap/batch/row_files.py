"""Rows that are given without Python: in YAML, for `train` or as a sweep, or by `run --set`."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import yaml

from veilcap.batch.settings_files import settings_file
from veilcap.studies import audit, catalogue
from veilcap.studies.fine_tuning import recipes
from veilcap.studies.given_weights import shipped_name
from veilcap.studies.lab import Lab
from veilcap.studies.point_names import point_name
from veilcap.studies.rows import Cell, Job, Row, plain
from veilcap.studies.store import record_name, split_seed
from veilcap.studies.study import Key
from veilcap.support.errors import UsageError
from veilcap.support.settings import Range, check_value

DEFAULT_BASE = "proposed"
WHOLE_AUDIT = "audit"  # as a `base`: a row in each study of the privacy audit, for one `cipher`
# The settings whose value may be a mapping, as each row of a sweep is.
_NESTED = {"model", "training", "attack", "start_from", "grid"}


def read_row(path: Path, named: Mapping[str, Row]) -> Row:
    """The file's settings, over those of the row that its `base` names.

    Without a `corpus`, the data folder may hold any.
    """
    if not path.is_file():
        raise UsageError(f"{path}: not a settings file, nor one of the rows {', '.join(named)}")
    with settings_file(path) as settings:
        return _row({"corpus": "any"} | settings, named)


def define_sweep(path: Path, lab: Lab) -> None:
    """Define the file's rows in the lab.

    Under each name stand a `base`, its changes, and perhaps a `grid` of changes and `seeds`. A file
    of plain settings is one row, under the file's name.
    """
    with settings_file(path) as content:
        only_mappings = all(isinstance(value, dict) for value in content.values())
        if only_mappings and _NESTED.isdisjoint(content):
            for name, entry in content.items():
                _define_entry(str(name), entry, lab)
        else:
            _define_entry(path.stem, content, lab)


def with_settings(lab: Lab, settings: Mapping[str, Any]) -> Lab:
    """A lab that runs the chosen rows of this one, with these settings changed.

    A changed row is named as a point of a grid is, so the unchanged one keeps its record.
    """
    named = _by_name(lab)
    changes = _nested(settings)
    # The same changes give the same name, in whichever order and spelling they come.
    in_order = {name: _as_number(settings[name]) for name in sorted(settings)}
    changed_lab = replace(lab, rows=())
    for (study, name), job in lab.chosen().items():
        try:
            row = _changed(job, changes, named)
        except UsageError as error:
            raise UsageError(f"cannot change {study}/{name}: {error}") from None
        label = name
        if row != job:
            stem, further_seed = split_seed(name)
            stem = point_name(stem, in_order)
            _check_is_free(stem, row, named)
            label = record_name(stem, further_seed)
        changed_lab.define(study, {label: row}, live=[label])
    return changed_lab


def as_yaml(key: Key, job: Job, profile: str) -> str:
    """All the settings of a row, as an entry that `define_sweep` reads back.

    Since none is left out, any of the course's rows of its kind can be the `base`.
    """
    study, name = key
    of_study = catalogue.matching(profile, study, ["*"])
    bases = [each for each, row in of_study.items() if type(row) is type(job)]
    entry = plain(job)
    if bases:
        entry = {"base": name if name in bases else bases[0]} | entry
    return yaml.safe_dump({f"{study}/{name}": entry}, sort_keys=False).rstrip()


def _define_entry(name: str, entry: Mapping[str, Any], lab: Lab) -> None:
    """Define a row for each point of the entry's grid and each of its seeds.

    They join the study of their `base`, which the name may have in front, as "study/name".
    """
    settings = dict(entry)  # a copy, since YAML may share one mapping between entries
    grid = settings.pop("grid", {})
    seeds = settings.pop("seeds", [0])
    _check_grid(name, grid, settings)
    check_value(f"the list of seeds of {name}", seeds, list[Annotated[int, Range(0)]])
    if not seeds:
        raise UsageError(f"the list of seeds of {name} is empty")

    named = _by_name(lab)
    study_of = {row: study for study, row in lab.known}
    stem, first_seed = split_seed(name)
    for label, varied in _points(stem, grid).items():
        changes = settings | varied
        if changes.get("base") == WHOLE_AUDIT:
            del changes["base"]
            jobs = audit.whole_audit(label, changes, lab.profile)
        else:
            row = _row(changes, named)
            study = study_of.get(_base_of(changes), "captioning")
            jobs = {(study, label.removeprefix(f"{study}/")): row}

        for (study, row_name), job in jobs.items():
            _check_is_free(row_name, job, named)
            rows = {record_name(row_name, first_seed + seed): job for seed in seeds}
            lab.define(study, rows, live=rows)


def _points(stem: str, grid: Mapping[str, list[Any]]) -> dict[str, dict[str, Any]]:
    """Each point of the grid by its name, which has a value's module only where that is needed."""
    points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    for with_modules in (False, True):
        by_name = {point_name(stem, point, with_modules): point for point in points}
        if len(by_name) == len(points):
            return by_name
    raise UsageError(f"two points of the grid of {stem} would have one name: is a value repeated?")


def _by_name(lab: Lab) -> dict[str, Job]:
    return recipes() | {name: job for (_, name), job in lab.known.items()}


def _check_is_free(name: str, row: Job, named: Mapping[str, Job]) -> None:
    if name in named and named[name] != row:
        raise UsageError(f"there is a row {name} with other settings: give this one another name")


def _nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted names, such as `trained.training.epochs` for a victim's, as nested mappings."""
    nested: dict[str, Any] = {}
    for name, value in settings.items():
        if any(other.startswith(f"{name}.") for other in settings):
            raise UsageError(f"{name!r} is set twice: as a whole, and in a part")
        *groups, last = name.split(".")
        level = nested
        for group in groups:
            level = level.setdefault(group, {})
        level[last] = value
    return nested


def _as_number(value: Any) -> Any:
    """YAML reads `1e-4` as text."""
    if isinstance(value, str) and re.fullmatch(r"[-+]?\d*\.?\d+[eE][-+]?\d+", value):
        return float(value)
    return value


def _check_grid(name: str, grid: Any, settings: Mapping[str, Any]) -> None:
    expected = f"the grid of {name} must give each setting a list, as in `width: [64, 128]`"
    if isinstance(grid, int):
        raise UsageError(expected + "; the model's own is `model: {grid: 7}`")
    if not isinstance(grid, dict):
        raise UsageError(expected)
    for setting, values in grid.items():
        if not isinstance(values, list) or not values:
            raise UsageError(expected)
        if setting in settings:
            raise UsageError(f"{setting!r} stands twice in {name}: by itself, and in the grid")


def _row(settings: Mapping[str, Any], named: Mapping[str, Job]) -> Any:
    """The row that `base` names, changed by the other settings."""
    base = _named_row("base", _base_of(settings), named)
    changes = {name: value for name, value in settings.items() if name != "base"}
    return _changed(base, changes, named)


def _base_of(settings: Mapping[str, Any]) -> Any:
    """Without a `base`, a row that only tests another has that one's settings."""
    if "base" in settings:
        return settings["base"]
    if settings.get("test_only") and isinstance(settings.get("start_from"), str):
        return settings["start_from"]
    return DEFAULT_BASE


def _changed(base: Job, settings: Mapping[str, Any], named: Mapping[str, Job]) -> Job:
    """As `base.but`, but `start_from`, `trained` and `victim` may each be the name of a row."""
    changes = dict(settings)
    # In a `Row`, `trained` is no other row: it says which parts of the backbone learn.
    setting = "start_from" if isinstance(base, Row) else "trained"
    if setting in vars(base) and isinstance(changes.get(setting), str):
        name = changes[setting]
        changes[setting] = _named_row(setting, name, named)
        if not isinstance(changes[setting], Row):
            raise UsageError(f"{setting} is {name!r}, a row that trains no captioner")
    if isinstance(base, Row) and changes.get("test_only") and shipped_name(base):
        changes.setdefault("start_from", base)  # and not the stage that it was trained from
    if isinstance(base, Cell):
        victim = named.get(changes.get("victim", ""))
        if isinstance(victim, Row):
            changes.setdefault("trained", victim)
    if "seed" in changes:
        raise UsageError("a seed is not a setting: give --seed, or in a sweep a list of `seeds`")

    row = base.but(**changes)
    if not isinstance(row, Row) or row.corpus == base.corpus:
        return row
    return _on_corpus(row, row.corpus)


def _named_row(setting: str, name: Any, named: Mapping[str, Job]) -> Job:
    if not isinstance(name, str) or name not in named:
        near = difflib.get_close_matches(str(name), named, cutoff=0)
        raise UsageError(
            f"{setting} is {name!r}, which is no row; the nearest are {', '.join(near)}"
        )
    return named[name]


def _on_corpus(row: Row, corpus: str) -> Row:
    """The row on this corpus, and likewise each row that it starts from.

    A shipped captioner is trained already, and stays as it is.
    """
    if row.start_from is None or shipped_name(row.start_from):
        return replace(row, corpus=corpus)
    return replace(row, corpus=corpus, start_from=_on_corpus(row.start_from, corpus))
