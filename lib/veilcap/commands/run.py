"""`run`: notebooks, and files of rows, in a batch."""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from veilcap.commands.flags import Device, Seed
from veilcap.support import course
from veilcap.support.errors import UsageError
from veilcap.support.files import PathLike, Paths, as_paths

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
    """Execute notebooks into `runs/<profile>/`, and return the paths of the copies.

    With nothing named, all of the course's are run, or with `rows` those that take rows. After a
    failure or an interruption, the same call skips the notebooks that it had finished. A YAML file
    of rows may stand in a notebook's place, and gives the paths of its records.

    Three options execute no notebook. `dry_run` returns the rows still to do, `rows_only` runs them
    and returns the paths of their records, and `slurm` writes a script for the call.
    """
    from veilcap.batch import planning
    from veilcap.batch.row_files import define_sweep
    from veilcap.batch.slurm import write_script
    from veilcap.studies.notebooks import open_lab, row_names

    modes = [dry_run, rows_only, slurm]
    if sum(modes) > 1:
        raise UsageError("give only one of --dry-run, --rows-only and --slurm")

    # A YAML file may be given among the notebooks or among the rows.
    given = as_paths(notebooks)
    rows = [rows] if isinstance(rows, str) else list(rows)
    sweeps = [path for path in given + as_paths(rows) if path.suffix in YAML]
    named = [path for path in given if path not in sweeps]
    wanted = row_names(row for row in rows if Path(row) not in sweeps)
    paths = _found(named) if named or sweeps else course.notebooks()

    parameters = {
        "profile": profile,
        "data_dir": os.fspath(data or ""),
        "device": device,
        "seed": seed,
        "runs_dir": os.fspath(runs or ""),
        "rows": list(wanted),
        "rerun": rerun,
    }
    if slurm and device == "cuda":
        parameters["device"] = "cpu"  # a cluster's login node need not have a GPU

    if any(modes) or wanted:  # with `wanted`, so that a misspelt row stops the run at once
        planned = open_lab(parameters)
        for sweep in sweeps:
            define_sweep(sweep, planned)
        planning.define_rows(paths, planned)
        if any(modes):
            planned.check_rows()
        if dry_run:
            return planning.dry_run(planned)
        if slurm:
            return [str(write_script(planned, named + sweeps, device))]
        if rows_only:
            return [str(record) for record in planned.run()]

    if wanted:
        taking_rows = [path for path in paths if planning.takes_rows(path)]
        planned.check_rows(also=planning.mentioned_rows(taking_rows, wanted))
        if not taking_rows and not sweeps:
            raise UsageError("rows were named, but none of the notebooks takes rows")
        if not named:
            paths = taking_rows
    return [str(path) for path in _run_batch(sweeps, paths, parameters)]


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
    names = []
    wanted = list(rows or ())
    for name in notebooks or ():
        # An option takes one value, so `--rows a b` leaves b among the notebooks.
        is_file = Path(name).suffix in (".ipynb", *YAML)
        if rows and not is_file and course.find_notebook(name) is None:
            wanted.append(name)
        else:
            names.append(name)

    lines = run(
        names,
        profile=profile,
        data=data,
        rows=wanted,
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
    elif not lines:
        print("Nothing was run: in this profile, those notebooks run none of these rows.")
    else:
        print("Done. Written:", *lines, sep="\n  ")


def _found(names: list[Path]) -> list[Path]:
    """The notebooks of these names, each once."""
    by_file_name: dict[str, Path] = {}
    for name in names:
        path = course.find_notebook(name)
        if path is None:
            raise UsageError(f"{name}: no such notebook; there are {', '.join(course.NOTEBOOKS)}")
        earlier = by_file_name.setdefault(path.name, path)
        if earlier.resolve() != path.resolve():
            raise UsageError(f"{name}: its output would overwrite that of {earlier}")
    return list(by_file_name.values())


def _run_batch(sweeps: list[Path], notebooks: list[Path], parameters: dict[str, Any]) -> list[Path]:
    """Run the sweeps' rows and then the notebooks. Return the records and the executed copies."""
    from veilcap.batch.row_files import define_sweep
    from veilcap.studies.notebooks import open_lab

    lab = open_lab(parameters)
    for sweep in sweeps:
        define_sweep(sweep, lab)
    outputs = _outputs(notebooks, lab.folder, lab.seed)

    records = lab.run() if sweeps else []
    if notebooks:
        try:
            from veilcap.batch.execution import execute_all
        except ModuleNotFoundError as error:
            raise UsageError(
                f"running notebooks needs {error.name}: install veilcap with its 'notebooks' extra"
            ) from error
        execute_all(outputs, parameters, lab.folder)
    return [*records, *outputs.values()]


def _outputs(notebooks: list[Path], folder: Path, seed: int) -> dict[Path, Path]:
    """Where each notebook's executed copy goes."""
    outputs = {}
    for path in notebooks:
        output = folder / (f"{path.stem}.seed{seed}.ipynb" if seed else path.name)
        if output.exists() and any(output.samefile(other) for other in notebooks):
            raise UsageError(
                f"{output}: the executed copy would replace this notebook; "
                "move it, or name other --runs"
            )
        outputs[path] = output
    return outputs
