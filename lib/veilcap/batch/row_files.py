"""Rows given in YAML: one for `train`, or a sweep for `run`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from veilcap.studies.lab import Lab
from veilcap.studies.rows import Cell, Job, Row
from veilcap.studies.store import record_name, split_seed
from veilcap.support.errors import UsageError
from veilcap.support.text_files import read_text

_PARTS = {"model", "training", "attack", "start_from", "grid"}


def read_row(path: Path, named: Mapping[str, Row]) -> Row:
    """Settings over those of the row that `base` names. Without a `corpus`, the data folder may hold any."""
    if not path.is_file():
        raise UsageError(f"{path}: not a settings file, nor one of the rows {', '.join(named)}")
    with _settings(path) as values:
        return _row({"corpus": "any"} | values, named)


def define_sweep(path: Path, lab: Lab) -> None:
    """Define the file's rows. Under each name stand a `base`, its changes, and perhaps a `grid` of them and `seeds`.

    A file of plain settings is one row, under the file's name.
    """
    with _settings(path) as content:
        is_one_row = (
            not all(isinstance(each, dict) for each in content.values()) or content.keys() & _PARTS
        )
        for name, given in ({path.stem: content} if is_one_row else content).items():
            values = dict(given)  # YAML may share it between rows
            grid, seeds = values.pop("grid", {}), values.pop("seeds", [0])
            if not isinstance(grid, dict) or not all(
                isinstance(each, list) and each for each in grid.values()
            ):
                other = "; the model's own is `model: {grid: 7}`" * isinstance(grid, int)
                raise UsageError(
                    f"the grid of {name} must give each setting a list, as in `width: [64, 128]`{other}"
                )
            if not (
                isinstance(seeds, list)
                and seeds
                and all(type(seed) is int and seed >= 0 for seed in seeds)
            ):
                raise UsageError(
                    f"the seeds of {name} must be a list of whole numbers from 0, not {seeds!r}"
                )
            if twice := grid.keys() & values.keys():
                raise UsageError(
                    f"{min(twice)!r} stands twice in {name}: by itself, and in the grid"
                )
            studies = {row: study for study, row in lab.known}
            named = {row: job for (_, row), job in lab.known.items()}
            for point in product(*grid.values()):
                changes = dict(zip(grid, point, strict=True))
                row, (label, first) = _row(values | changes, named), split_seed(str(name))
                label += "".join(
                    f"-{setting}-{str(value).rpartition(':')[2]}"
                    for setting, value in changes.items()
                )
                if named.get(label, row) != row:
                    raise UsageError(
                        f"there is a row {label} with other settings: give this one another name"
                    )
                rows = {record_name(label, first + seed): row for seed in seeds}
                lab.define(studies[(values | changes).get("base", "proposed")], rows, live=rows)


class _Loader(yaml.SafeLoader):
    """Refuses a key that stands twice, of which PyYAML would keep the second."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for place, (key, _) in enumerate(node.value):
            if any(key.value == other.value for other, _ in node.value[:place]):
                raise UsageError(
                    f"{key.value!r} stands twice, the second time on line {key.start_mark.line + 1}"
                )
        return super().construct_mapping(node, deep)


@contextmanager
def _settings(path: Path) -> Iterator[dict[str, Any]]:
    """The file's mapping. Whatever is wrong with it is reported under the file's name."""
    if not path.is_file():
        raise UsageError(f"{path}: no such file")
    try:
        if not isinstance(values := yaml.load(read_text(path), _Loader), dict):
            raise UsageError("expected settings, one `name: value` to a line")
        yield values
    except (yaml.YAMLError, UsageError, TypeError) as error:
        raise UsageError(f"{path}: {' '.join(str(error).split())}") from None


def _row(values: dict[str, Any], named: Mapping[str, Job]) -> Any:
    changes: dict[str, Any] = {"base": "proposed"} | values
    for setting in (
        ("base", "start_from") if isinstance(changes.get("start_from"), str) else ("base",)
    ):
        if not isinstance(changes[setting], str) or changes[setting] not in named:
            raise UsageError(
                f"{setting} is {changes[setting]!r}, and must be one of {', '.join(named)}"
            )
        changes[setting] = named[changes[setting]]
    if isinstance(base := changes.pop("base"), Cell) and isinstance(
        named.get(changes.get("victim", "")), Row
    ):
        changes.setdefault("trained", named[changes["victim"]])
    if "seed" in changes:
        raise UsageError("a seed is not a setting: give --seed, or in a sweep a list of `seeds`")
    row = base.but(**changes)
    return _on_corpus(row, row.corpus) if isinstance(row, Row) and "corpus" in changes else row


def _on_corpus(row: Row, corpus: str) -> Row:
    return replace(
        row, corpus=corpus, start_from=row.start_from and _on_corpus(row.start_from, corpus)
    )
