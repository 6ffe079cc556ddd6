"""`run`: notebooks, and files of rows, in a batch."""

import hashlib
import json
import math
import os
import shlex
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from tqdm import tqdm
from typer import Argument, Option

from veilcap.commands.flags import Device, Seed
from veilcap.support import course
from veilcap.support.code_cells import code_cells
from veilcap.support.errors import UsageError
from veilcap.support.files import PathLike, Paths, as_paths, read_json, write_json
from veilcap.support.progress import log

if TYPE_CHECKING:
    from veilcap.studies.lab import Lab

YAML = (".yaml", ".yml")


def run(
    notebooks: Paths = (),
    *,
    profile: str = "demo",
    data: PathLike | None = None,
    rows: str | Iterable[str] = (),
    seed: int = 0,
    device: str = "auto",
    rerun: bool = False,
    runs: PathLike | None = None,
    dry_run: bool = False,
    rows_only: bool = False,
    slurm: bool = False,
) -> list[str]:
    """Execute notebooks into `runs/<profile>/` and return the copies' paths; with `dry_run`, the rows still to do.

    With nothing named, all of the course's are run, or with `rows` those that take rows. After a failure or an
    interruption, the same call skips the notebooks that it had finished. A YAML file of rows may stand in a notebook's
    place, and gives its records' paths, as notebooks do with `rows_only`. `slurm` only writes a script for the call.
    """
    from veilcap.batch.row_files import define_sweep
    from veilcap.batch.slurm import write_script
    from veilcap.studies.lab import read_rows
    from veilcap.studies.notebooks import open_lab, row_names

    if dry_run + rows_only + slurm > 1:
        raise UsageError("give only one of --dry-run, --rows-only and --slurm")
    rows = [rows] if isinstance(rows, str) else list(rows)
    sweeps = [path for path in as_paths(notebooks) + as_paths(rows) if path.suffix in YAML]
    wanted = list(row_names(row for row in rows if Path(row) not in sweeps))
    named = [path for path in as_paths(notebooks) if path not in sweeps]
    paths = _chosen(named, bool(wanted)) if named or not sweeps else []
    values = {"profile": profile, "data_dir": os.fspath(data or ""), "device": device, "seed": seed}
    values |= {"runs_dir": os.fspath(runs or ""), "rows": wanted, "rerun": rerun}
    values |= (
        {"device": "cpu"} if slurm and device == "cuda" else {}
    )  # a cluster's login node need not have a GPU
    swept, planned = open_lab(values), open_lab(values)
    for path in sweeps:
        define_sweep(path, swept)
        define_sweep(path, planned)
    if dry_run or wanted or rows_only or slurm:
        for path in paths:
            read_rows(path, planned)
        untagged = "".join(
            source
            for path in paths
            if path not in course.notebooks()
            for source in [cell.source for cell in code_cells(path)]
        )
        planned.check_rows(
            also=[name for name in wanted if (name.rpartition("/")[2] or name) in untagged]
        )
    if dry_run:
        return _pending(planned)
    if slurm:
        return [str(write_script(planned, named + sweeps, device))]
    if rows_only:
        return [str(path) for path in planned.run()]
    if wanted and not sweeps and not any("rows" in course.declared(path) for path in paths):
        raise UsageError("rows were named, but none of the notebooks takes rows")
    outputs = {
        path: swept.folder / (f"{path.stem}.seed{seed}.ipynb" if seed else path.name)
        for path in paths
    }
    for output in outputs.values():
        if output.exists() and any(map(output.samefile, paths)):
            raise UsageError(
                f"{output}: the executed copy would replace this notebook; move it, or name other --runs"
            )
    records = swept.run() if sweeps else []
    if outputs:
        _execute(outputs, values, swept.folder)
    return [str(path) for path in (*records, *outputs.values())]


def run_command(
    notebooks: Annotated[
        list[str] | None,
        Argument(metavar="[NOTEBOOK]...", help="A number, name, path or YAML file. Default: all."),
    ] = None,
    profile: Annotated[
        str, Option(metavar="demo|cpu|paper", help="The size of the data and the models.")
    ] = "demo",
    data: Annotated[Path | None, Option(metavar="DIR", help="The data set's folder.")] = None,
    rows: Annotated[
        list[str] | None, Option(metavar="ROW...", help="Only these rows of the tables.")
    ] = None,
    seed: Seed = 0,
    device: Device = "auto",
    runs: Annotated[
        Path | None, Option(metavar="DIR", help="Where to write. Default: runs.")
    ] = None,
    rerun: Annotated[
        bool, Option("--rerun", help="Run rows again even if they have a record.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the rows still to do, and estimate their time.")
    ] = False,
    rows_only: Annotated[
        bool, Option("--rows-only", help="Run the rows, and execute no notebook.")
    ] = False,
    slurm: Annotated[
        bool, Option("--slurm", help="Write a Slurm job array for this call; run nothing.")
    ] = False,
) -> None:
    """Execute notebooks with papermill, or run the rows of a YAML file, into runs/<profile>/."""
    names = notebooks or []
    if rows:  # an option takes one value, so `--rows a b` leaves b among the notebooks
        further = [
            name
            for name in names
            if Path(name).suffix not in (".ipynb", *YAML) and not course.find(name)
        ]
        names, rows = [name for name in names if name not in further], rows + further
    lines = run(
        names,
        profile=profile,
        data=data,
        rows=rows or (),
        seed=seed,
        device=device,
        rerun=rerun,
        runs=runs,
        dry_run=dry_run,
        rows_only=rows_only,
        slurm=slurm,
    )
    if dry_run:
        print("\n".join(lines) or "None of the profile's rows is left to do.")
    elif slurm:
        print(f"Submit it with: bash {shlex.quote(lines[0])} [OPTIONS FOR SBATCH]")
    else:
        print("Done. Written:", *lines, sep="\n  ")


def _pending(lab: "Lab") -> list[str]:
    """The rows still to do. The log says why a record does not count, and how long they will take."""
    from veilcap.batch.slurm import seconds_for
    from veilcap.studies.store import NO_RECORD

    pending = lab.pending()
    if lab.profile != "demo" and lab.data_dir is None:
        log.info(
            "Where its corpus is not at hand, a published record counts. On your copy of the data it may not."
        )
    for name, why in pending.items():
        if why != NO_RECORD:
            log.info("%s: %s", name, why)
    if seconds := seconds_for(lab, [*pending]):
        total, longest = (f"{math.ceil(each(seconds.values()) / 60):,} min" for each in (sum, max))
        log.info(
            "Roughly %s in all and %s for the longest, on the machines of the most similar records.",
            total,
            longest,
        )
    if len(seconds) < len(pending):
        log.info(
            "No estimate for %d of them, until a similar row has a record.",
            len(pending) - len(seconds),
        )
    return list(pending)


def _chosen(names: list[Path], with_rows: bool) -> list[Path]:
    paths: dict[str, Path] = {}
    for name in (os.fspath(each) for each in names):
        if (path := course.find(name)) is None:
            raise UsageError(
                f"{name}: no such notebook; there are {', '.join(p.stem for p in course.notebooks())}"
            )
        if not paths.setdefault(path.name, path).samefile(path):
            raise UsageError(f"{name}: its output would overwrite that of {paths[path.name]}")
    return list(paths.values()) or [
        p for p in course.notebooks() if not with_rows or "rows" in course.declared(p)
    ]


def _execute(outputs: dict[Path, Path], values: dict[str, Any], folder: Path) -> None:
    try:
        from veilcap.batch.execution import execute
    except ModuleNotFoundError as error:
        raise UsageError(
            f"running notebooks needs {error.name}: install veilcap with its 'notebooks' extra"
        ) from error
    journal = (
        folder
        / f".unfinished-{_digest(json.dumps([values, list(map(str, outputs))]).encode())}.json"
    )
    finished = read_json(journal) if journal.exists() else {}
    for number, (path, output) in enumerate(outputs.items(), 1):
        label, version = f"[{number}/{len(outputs)}] {path.name}", _digest(path.read_bytes())
        if finished.get(path.name) == version and output.exists():
            log.info("%s: finished before the run stopped", label)
            continue
        log.info("%s", label)
        started, takes = time.monotonic(), course.declared(path)
        try:
            execute(
                path,
                output,
                {name: value for name, value in values.items() if name in takes},
                sys.stderr,
            )
        except KeyboardInterrupt:
            log.error("%s: interrupted; the same command goes on from here", label)
            raise
        log.info("%s: done in %s", label, tqdm.format_interval(time.monotonic() - started))
        write_json(journal, finished := finished | {path.name: version})
    journal.unlink(missing_ok=True)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
