"""`train`, `publish` and `fetch`: the work on studies that needs no notebook."""

import gzip
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Argument, Option, echo

from veilcap.commands.flags import Device, Seed
from veilcap.data import downloads
from veilcap.regions import detectors
from veilcap.support.errors import UsageError, VeilcapError
from veilcap.support.files import PathLike, Paths, as_paths, uncompressed, write_bytes
from veilcap.support.machine import peak_megabytes
from veilcap.support.progress import log

if TYPE_CHECKING:
    from veilcap.studies.rows import Row

MODEL_MEGABYTES = {"resnet18": 47, "resnet50": 102, "siglip2-base": 1501, "people": 167}
MEGABYTES = downloads.MEGABYTES | {"models": sum(MODEL_MEGABYTES.values())}


def train(
    row: "str | PathLike | Row",
    data: PathLike | None,
    output: PathLike,
    *,
    profile: str = "cpu",
    seed: int = 0,
    device: str = "auto",
) -> dict[str, Any]:
    """Train and test one row, and leave its checkpoint and its record.json in `output`. The same call resumes it.

    `row` is the name of a row of the profile, a YAML or JSON file of settings, or a `Row`.
    """
    from veilcap.batch.row_files import read_row
    from veilcap.studies import captioning, records, store
    from veilcap.studies.lab import Lab
    from veilcap.support.devices import pick_device
    from veilcap.training import processes

    lab, folder = Lab(profile, None if data is None else Path(data), device, seed), Path(output)
    named, repeat = lab.rows_of("captioning") | lab.rows_of("victims"), 0
    if isinstance(row, str) and row in named:
        chosen, (name, repeat) = named[row], store.split_seed(row)
    else:
        chosen, name = (
            (read_row(Path(row), named), Path(row).stem)
            if isinstance(row, PathLike)
            else (row, "own")
        )
    study = (
        "victims" if named.get(name) == chosen and name in lab.rows_of("victims") else "captioning"
    )
    with processes.joined(pick_device(device)) as own_device:
        bench = captioning.Bench(lab.sources, own_device, seed + repeat, folder / "earlier")
        identity = bench.identity(chosen)
        name += f"@{store.variant(identity)}" * (
            named.get(name, chosen) != chosen
        )  # it is not our row of that name
        head = records.head(
            profile, study, store.record_name(name, bench.seed), own_device, processes.count()
        )
        measured = captioning.measure_row(chosen, bench, name, folder)
        record = head | identity | {"peak_megabytes": peak_megabytes()} | measured
        if processes.rank() == 0:
            store.keep(folder / captioning.RECORD, record)
    return record


def train_command(
    row: Annotated[
        str,
        Argument(
            metavar="ROW-OR-SETTINGS-FILE", help="A row's name; for your own corpus, a YAML file."
        ),
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="For the checkpoint and its record.")
    ],
    data: Annotated[Path | None, Option(metavar="DIR", help="The corpus's folder.")] = None,
    profile: Annotated[
        str, Option(metavar="demo|cpu|paper", help="The profile whose row it is.")
    ] = "cpu",
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Train and test one captioner. The same command resumes it. It also runs under torchrun."""
    record = train(row, data, output, profile=profile, seed=seed, device=device)
    if os.environ.get("RANK", "0") == "0":
        known = (
            f"{name} {value:.1f}" for name, value in record["scores"].items() if value is not None
        )
        echo(f"On the test split: {', '.join(known)}")
        model = (
            f"./{output}" if len(output.parts) == 1 else output
        )  # a bare name could be a shipped captioner's
        echo(
            f"Kept epoch {record['best_epoch']}. Use it with --model {model}; its record is {output / 'record.json'}"
        )


def publish(
    paths: Paths,
    output: PathLike = "figures/records",
    *,
    force: bool = False,
    compress: bool = False,
) -> list[Path]:
    """Copy records, or all those under a folder such as runs/cpu, byte for byte to `output`/<profile>/<study>/.

    It replaces another record only with `force`. If one is refused, none is copied. With `compress`, the bytes go
    through gzip. A row that is there already keeps its file's name, and so its form.
    """
    from veilcap.studies import store
    from veilcap.studies.records import SUFFIXES, read_record

    copies: dict[Path, Path] = {}
    for path, record in store.gather(paths).items():
        parts = record["profile"], record["study"], f"{record['row']}.json"
        if any(Path(part).name != part or part in ("", "..") for part in parts):
            raise VeilcapError(f"{path}: its profile, study or row is not a plain name")
        if store.is_aside(path, record) and path not in as_paths(paths):
            log.info("%s: left out, as a later run of its row took its place", path)
            continue
        if "METEOR" in record["scores"] and record["scores"]["METEOR"] is None:
            raise VeilcapError(
                f"{path}: has no METEOR, which a published record needs; it takes Java, and real photos"
            )
        forms = [Path(output, *parts).with_suffix(suffix) for suffix in SUFFIXES]
        target = next(filter(Path.exists, forms), forms[compress])
        rival = copies.get(target) or (target if target.exists() and not force else path)
        if (there := read_record(rival)) != record:
            cause = store.mismatch(there, record) or "the same settings and other results"
            remedy = (
                "--force replaces it"
                if rival == target
                else "publish one of them, or give it another name"
            )
            raise VeilcapError(
                f"{path}: {rival} is already a record of {record['row']}, with {cause}; {remedy}"
            )
        copies[target] = path
    if not copies:
        log.warning("There are no records to publish.")
    for target, path in copies.items():
        if force or not target.exists():
            text = uncompressed(path)
            write_bytes(
                target,
                gzip.compress(text, mtime=0) if target.suffix == ".gz" else text,
                replace=force,
            )
    return list(copies)


def publish_command(
    records: Annotated[
        list[Path],
        Argument(metavar="RECORD...", help="Files, or folders such as runs/cpu/records."),
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to.")] = Path(
        "figures/records"
    ),
    force: Annotated[bool, Option("--force", help="Replace a row's record by another.")] = False,
    compress: Annotated[
        bool, Option("--compress", help="Write .json.gz, a fifth of the size.")
    ] = False,
) -> None:
    """Copy a run's records to those from which the figures are drawn."""
    for path in publish(records, output, force=force, compress=compress):
        echo(path)


def fetch(what: str | Iterable[str] = tuple(MEGABYTES)) -> None:
    """Download data sets and pretrained models into the cache, for work offline."""
    from veilcap.models.backbones import pretrained

    names = [what] if isinstance(what, str) else list(what)
    for name in names:
        if name not in MEGABYTES:
            raise UsageError(f"cannot fetch {name!r}: choose among {', '.join(MEGABYTES)}")
    log.info(
        "To download, unless it is there already: %s",
        ", ".join(f"{name} {MEGABYTES[name]} MB" for name in names),
    )
    for name in names:
        if name == "models":
            for backbone in MODEL_MEGABYTES.keys() - {"people"}:
                pretrained(backbone)
            detectors.find(np.zeros((64, 64, 3), np.uint8), ("faces", "people"))
            log.info("models: ready")
        else:
            log.info("%s: in %s", name, downloads.fetch(name))


def fetch_command(
    what: Annotated[
        list[str] | None, Argument(metavar="[flickr8k] [glove] [models]", help="Default: all.")
    ] = None,
) -> None:
    """Download data and pretrained models, for work offline."""
    fetch(what or MEGABYTES)
