"""Running notebooks in a batch."""

import hashlib
import json
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from tqdm import tqdm
from typer import Argument, Option

from veilcap.errors import UsageError
from veilcap.files import PathLike, Paths, as_paths, write_json
from veilcap.progress import log
from veilcap.studies.notebooks import open_lab, row_names

try:
    from veilcap.tool import runner
except ModuleNotFoundError as error:
    raise UsageError(f"running notebooks needs {error.name}: install veilcap with its 'notebooks' extra") from error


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
) -> list[str]:
    """Execute notebooks into `runs/<profile>/` and return the copies' paths; with `dry_run`, the rows still to do.

    With no notebook named, all of the course's are run, or with `rows` those that take rows. After a failure or an
    interruption, the same call skips the notebooks that it had finished.
    """
    wanted = list(row_names(rows))
    paths = _chosen(as_paths(notebooks), bool(wanted))
    values = {
        "profile": profile,
        "data_dir": os.fspath(data or ""),
        "device": device,
        "seed": seed,
        "runs_dir": os.fspath(runs or ""),
        "rows": wanted,
        "rerun": rerun,
    }
    lab = open_lab(values)
    if dry_run:
        taken = {row for path in paths for row in runner.rows(path, profile)}
        return [row for row in lab.pending() if row in taken]
    if wanted and not any("rows" in runner.declared(path) for path in paths):
        raise UsageError("rows were named, but none of the notebooks takes rows")

    journal = lab.folder / f".unfinished-{_digest(json.dumps([values, [str(p) for p in paths]]).encode())}.json"
    finished = json.loads(journal.read_bytes()) if journal.exists() else {}
    outputs = [lab.folder / (f"{path.stem}.seed{seed}.ipynb" if seed else path.name) for path in paths]
    for number, (path, output) in enumerate(zip(paths, outputs, strict=True), 1):
        label, version = f"[{number}/{len(paths)}] {path.name}", _digest(path.read_bytes())
        if finished.get(path.name) == version and output.exists():
            log.info("%s: finished before the run stopped", label)
            continue
        log.info("%s", label)
        started, takes = time.monotonic(), runner.declared(path)
        runner.execute(path, output, {name: value for name, value in values.items() if name in takes}, sys.stderr)
        log.info("%s: done in %s", label, tqdm.format_interval(time.monotonic() - started))
        finished[path.name] = version
        write_json(journal, finished)
    journal.unlink(missing_ok=True)
    return [str(output) for output in outputs]


def run_command(
    notebooks: Annotated[
        list[str] | None, Argument(metavar="[NOTEBOOK]...", help="A number, a name or a path. Default: all.")
    ] = None,
    profile: Annotated[str, Option(metavar="demo|cpu|paper", help="The size of the data and the models.")] = "demo",
    data: Annotated[Path | None, Option(metavar="DIR", help="The data set's folder.")] = None,
    rows: Annotated[list[str] | None, Option(metavar="ROW...", help="Only these rows of the tables.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Seeds the weights, the batches and the studies' masks.")] = 0,
    device: Annotated[str, Option(metavar="auto|cpu|cuda|mps", help="Where the models run.")] = "auto",
    runs: Annotated[Path | None, Option(metavar="DIR", help="Where to write. Default: runs.")] = None,
    rerun: Annotated[bool, Option("--rerun", help="Run rows again even if they have a record.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the rows still to do; run nothing.")] = False,
) -> None:
    """Execute notebooks with papermill, into runs/<profile>/."""
    names = notebooks or []
    if rows:  # an option takes one value, so `--rows a b` leaves b among the notebooks
        further = [name for name in names if not name.endswith(".ipynb") and not runner.find(name)]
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
    )
    if dry_run:
        print("\n".join(lines) or "None of the profile's rows is left to do.")
    else:
        print("Done. Open these in JupyterLab; what they wrote is beside them:", *lines, sep="\n  ")


def _chosen(names: list[Path], with_rows: bool) -> list[Path]:
    paths: dict[str, Path] = {}
    for name in (os.fspath(each) for each in names):
        if (path := runner.find(name)) is None:
            raise UsageError(f"{name}: no such notebook; the course has {', '.join(p.stem for p in runner.course())}")
        if not paths.setdefault(path.name, path).samefile(path):
            raise UsageError(f"{name}: its output would overwrite that of {paths[path.name]}")
    return list(paths.values()) or [p for p in runner.course() if not with_rows or "rows" in runner.declared(p)]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
