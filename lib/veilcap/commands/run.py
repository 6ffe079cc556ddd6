"""`run`: notebooks, and files of rows, in a batch."""

import os
import shlex
import sys
from collections.abc import Iterable, Mapping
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
    settings: Mapping[str, Any] | None = None,
    show_settings: bool = False,
    task: str = "",
) -> list[str]:
    """Execute notebooks into `runs/<profile>/`, and return the paths of the copies.

    With nothing named, the lessons and then the reproductions are run, or with `rows` the lessons
    that take rows. After a failure or an interruption, the same call skips the notebooks that it
    had finished. A YAML file of rows may stand in a notebook's place, and gives the paths of its
    records.

    The other options execute no notebook:
    - `dry_run` returns the rows still to do, and logs an estimate of what each will need.
    - `show_settings` returns all the settings of each chosen row, as YAML.
    - `rows_only` runs the rows, and returns the paths of their records.
    - `slurm` writes a script for the call, in which each job does one `task` of the dry run.
    - `settings`, such as `{"epochs": 2}`, puts changed rows in the place of the chosen ones, under
      new names. It goes with any of those four, and by itself implies `rows_only`.
    """
    from veilcap.batch import planning
    from veilcap.batch.row_files import as_yaml, define_sweep, with_settings
    from veilcap.batch.settings_files import as_assignments
    from veilcap.batch.slurm import write_script
    from veilcap.batch.summary import log_plan
    from veilcap.studies.notebooks import open_lab, row_names

    only_plans = dry_run or show_settings or slurm
    modes = [dry_run or show_settings, rows_only, slurm, bool(task)]
    if sum(modes) > 1:
        raise UsageError(
            "give only one of --dry-run (or --show-settings), --rows-only, --slurm and --task"
        )
    without_notebooks = any(modes) or bool(settings)

    # A YAML file may be given among the notebooks or among the rows.
    given = as_paths(notebooks)
    rows = [rows] if isinstance(rows, str) else list(rows)
    sweeps = [path for path in given + as_paths(rows) if path.suffix in YAML]
    named = [path for path in given if path not in sweeps]
    wanted = row_names(row for row in rows if Path(row) not in sweeps)
    paths = _found(named) if named or sweeps else course.notebooks()
    if settings and not (named or sweeps or wanted):
        raise UsageError("--set needs the rows to change: name them, their notebook or their file")

    parameters = {
        "profile": profile,
        "data_dir": os.fspath(data or ""),
        "device": device,
        "seed": seed,
        "runs_dir": os.fspath(runs or ""),
        "rows": list(wanted),
        "rerun": rerun,
    }
    if only_plans and device == "cuda":
        parameters["device"] = "cpu"  # a laptop, or a cluster's login node, may plan for a GPU

    if without_notebooks or wanted:  # with `wanted`, so that a misspelt row stops the run at once
        lab = open_lab(parameters)
        for sweep in sweeps:
            define_sweep(sweep, lab)
        planning.define_rows(paths, lab)

    if without_notebooks:
        lab.check_rows()
        if settings:
            lab = with_settings(lab, settings)
        if show_settings:
            return [as_yaml(key, job, profile) for key, job in lab.chosen().items()]
        if not task and (slurm or wanted):
            planning.warn_of_missing_corpora(lab)
        if task:
            return [str(planning.run_task(lab, task))]
        if not only_plans:
            return [str(record) for record in lab.run()]

        on_gpu = planning.is_for_a_gpu(profile, device)
        tasks = planning.plan(lab, on_gpu)
        if slurm:
            call = [*map(str, named + sweeps), *(f"--rows={name}" for name in wanted)]
            call += [f"--set={text}" for text in as_assignments(settings or {})]
            return [str(write_script(lab, tasks, call, "cuda" if on_gpu else device))]
        log_plan(lab, tasks, on_gpu)
        return [each.name for each in tasks if each.study != planning.TRAINING]

    if wanted:
        taking_rows = [path for path in paths if planning.takes_rows(path)]
        lab.check_rows(also=planning.mentioned_rows(taking_rows, wanted))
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
        bool, Option("--dry-run", help="List the rows still to do, each with its budget.")
    ] = False,
    rows_only: Annotated[
        bool, Option("--rows-only", help="Run the rows, and execute no notebook.")
    ] = False,
    slurm: Annotated[
        bool, Option("--slurm", help="Write a Slurm script for this call; run nothing.")
    ] = False,
    changes: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="NAME=VALUE", help="Run the rows with a setting changed. Repeatable."
        ),
    ] = None,
    show_settings: Annotated[
        bool, Option("--show-settings", help="Print all the settings of the rows; run nothing.")
    ] = False,
    task: Annotated[
        str, Option(metavar="NAME", help="Do one line of the dry run, as each Slurm task does.")
    ] = "",
) -> None:
    """Execute notebooks with papermill, or run the rows of a YAML file, into runs/<profile>/."""
    from veilcap.batch.settings_files import assignments

    names = []
    wanted = list(rows or ())
    for name in notebooks or ():
        # An option takes one value, so `--rows a b` leaves b among the notebooks.
        is_file = Path(name).suffix in (".ipynb", *YAML)
        if changes and "=" in name and not is_file:
            raise UsageError(f"each setting needs its own flag: write --set {name}")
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
        settings=assignments(changes or ()),
        show_settings=show_settings,
        task=task,
    )
    if show_settings:
        print("\n".join(lines) or "In this profile, those notebooks run no rows.")
    elif dry_run and not lines:
        print("None of the profile's rows is left to do.")
    elif dry_run:
        # The bare names are for a program. A person has just read them in the table of budgets.
        if not sys.stdout.isatty():
            print(*lines, sep="\n")
    elif slurm:
        print(f"Submit it with: bash {shlex.quote(lines[0])} [OPTIONS FOR SBATCH]")
    elif not lines:
        print("Nothing was run: in this profile, and with this data, none of these rows can be.")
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

    if notebooks and lab.rows and lab.chosen():
        name = "/".join(next(iter(lab.chosen())))
        raise UsageError(
            f"--rows chooses {name} of your file, which the notebooks do not know: "
            "run the file by itself, and then the notebooks"
        )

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
