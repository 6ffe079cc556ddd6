"""`train`, `publish` and `fetch`: the work on studies that needs no notebook."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import yaml
from typer import Argument, Option, echo

from veilcap.data import downloads
from veilcap.devices import pick_device
from veilcap.errors import UsageError
from veilcap.files import PathLike, Paths, as_paths
from veilcap.hub import hub_folder
from veilcap.models.backbones import HUB_FILES
from veilcap.progress import log
from veilcap.regions import detectors
from veilcap.studies import paper1, records, victims
from veilcap.studies.captioning import RECORD, Bench, measure_row
from veilcap.studies.lab import Lab
from veilcap.studies.records import Record
from veilcap.studies.rows import Row, changed
from veilcap.tabular import read_text
from veilcap.tool.flags import Device
from veilcap.training import processes

MODEL_MEGABYTES = {"resnet18": 47, "resnet50": 102, "siglip-base": 813, "people": 167}


def train(
    row: str | PathLike | Row,
    data: PathLike | None,
    output: PathLike,
    *,
    profile: str = "cpu",
    seed: int = 0,
    device: str = "auto",
) -> Record:
    """Train and test one row, and leave its checkpoint and its record.json in `output`. The same call resumes it.

    `row` is the name of a row of the profile, a YAML or JSON file of settings, or a `Row`.
    """
    lab, folder = Lab(profile, None if data is None else Path(data), device, seed), Path(output)
    named = paper1.rows(profile) | victims.rows(profile)
    if isinstance(row, str) and row in named:
        name, seed = records.seeded(row, seed)
    else:
        name = ("own" if isinstance(row, Row) else Path(row).stem) + (f"-seed{seed}" if seed else "")
    chosen = row if isinstance(row, Row) else named[row] if row in named else _read_row(Path(row), named)
    with processes.joined(pick_device(device)) as own_device:
        bench = Bench(lab.sources, own_device, seed, folder / "earlier")
        study = "victims" if row in victims.rows(profile) else "captioning"
        head = records.head(profile, study, name, own_device, processes.count())
        measured = measure_row(chosen, bench, name, folder)
        record = head | bench.identity(chosen) | {"peak_megabytes": records.peak_megabytes()} | measured
        if processes.rank() == 0:
            records.write_record(folder / RECORD, record)
    return record


def train_command(
    row: Annotated[
        str, Argument(metavar="ROW-OR-SETTINGS-FILE", help="A row's name; for your own corpus, a YAML file.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="For the checkpoint and its record.")],
    data: Annotated[Path | None, Option(metavar="DIR", help="The corpus's folder.")] = None,
    profile: Annotated[str, Option(metavar="demo|cpu|paper", help="The profile whose row it is.")] = "cpu",
    seed: Annotated[int, Option(metavar="N", min=0, help="Seeds the weights, the batches and the masks.")] = 0,
    device: Device = "auto",
) -> None:
    """Train and test one captioner. The same command resumes it. It also runs under torchrun."""
    record = train(row, data, output, profile=profile, seed=seed, device=device)
    scores = record["scores"]
    if os.environ.get("RANK", "0") == "0":
        echo(
            "On the test split: "
            + ", ".join(f"{name} {value:.1f}" for name, value in scores.items() if value is not None)
        )
        model = f"./{output}" if len(output.parts) == 1 else output  # a bare name could be a shipped captioner's
        echo(f"Kept epoch {record['best_epoch']}. Use it with --model {model}; its record is {output / 'record.json'}")


def publish(paths: Paths, output: PathLike = "figures/records") -> list[Path]:
    """Copy records, or all those under a folder such as runs/cpu/records, to `output`/<profile>/<study>/."""
    found = [
        file for path in as_paths(paths) for file in (sorted(path.rglob("[!.]*.json")) if path.is_dir() else [path])
    ]
    return [records.publish(file, Path(output)) for file in found]


def publish_command(
    records: Annotated[list[Path], Argument(metavar="RECORD...", help="Files, or folders such as runs/cpu/records.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to.")] = Path("figures/records"),
) -> None:
    """Copy a run's records to those from which the figures are drawn."""
    for path in publish(records, output):
        echo(path)


def fetch(what: str | Iterable[str] = ("flickr8k", "glove", "models")) -> None:
    """Download data sets and pretrained models into the cache, for work offline."""
    sizes = {name: round(size / 1e6) for name, size in downloads.SIZES.items()} | {
        "models": sum(MODEL_MEGABYTES.values())
    }
    names = [what] if isinstance(what, str) else list(what)
    for name in names:
        if name not in sizes:
            raise UsageError(f"cannot fetch {name!r}: choose among {', '.join(sizes)}")
    log.info("To download, unless it is there already: %s", ", ".join(f"{name} {sizes[name]} MB" for name in names))
    for name in names:
        if name == "models":
            for backbone in MODEL_MEGABYTES.keys() & HUB_FILES.keys():
                hub_folder(*HUB_FILES[backbone])
            detectors.find(np.zeros((64, 64, 3), np.uint8), ("faces", "people"))
            log.info("models: ready")
        else:
            log.info("%s: in %s", name, downloads.fetch_flickr8k() if name == "flickr8k" else downloads.fetch_glove())


def fetch_command(
    what: Annotated[list[str] | None, Argument(metavar="[flickr8k] [glove] [models]", help="Default: all.")] = None,
) -> None:
    """Download data and pretrained models, for work offline."""
    fetch(what or ("flickr8k", "glove", "models"))


def _read_row(path: Path, named: dict[str, Row]) -> Row:
    """Settings over those of the row that `base` names. Without a `corpus`, the data folder may hold any."""
    if not path.is_file():
        raise UsageError(f"{path}: not a settings file, nor one of the rows {', '.join(named)}")
    try:
        values = yaml.safe_load(read_text(path))
        if not isinstance(values, dict):
            raise UsageError("expected settings, one `name: value` to a line")
        base = values.pop("base", "proposed")
        if isinstance(values.get("start_from"), str):
            values["start_from"] = _named("start_from", values["start_from"], named)
        nested = {name: values.pop(name) for name in ("model", "training", "start_from") if name in values}
        return _on_corpus(changed(_named("base", base, named), nested).but(**values), values.get("corpus", "any"))
    except (yaml.YAMLError, UsageError, TypeError) as error:
        raise UsageError(f"{path}: {' '.join(str(error).split())}") from None


def _named(setting: str, name: object, named: dict[str, Row]) -> Row:
    if not isinstance(name, str) or name not in named:
        raise UsageError(f"{setting} is {name!r}, and must be one of {', '.join(named)}")
    return named[name]


def _on_corpus(row: Row, corpus: str) -> Row:
    return replace(row, corpus=corpus, start_from=row.start_from and _on_corpus(row.start_from, corpus))
