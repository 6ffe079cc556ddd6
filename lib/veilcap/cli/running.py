"""The commands that run notebooks and draw figures."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def run(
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
    from veilcap.verbs import running

    names = notebooks or []
    if rows:  # an option takes one value, so `--rows a b` leaves b among the notebooks
        further = [name for name in names if not name.endswith(".ipynb") and not running.runner.find(name)]
        names, rows = [name for name in names if name not in further], rows + further
    lines = running.run(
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


def figures(
    records: Annotated[Path | None, Option(metavar="DIR", help="Your own records. Default: the published.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="Default: figures, or runs/figures with --records.")
    ] = None,
) -> None:
    """Draw every table and figure from records, with no data set and no model."""
    from veilcap.verbs import drawing

    written = drawing.figures(records, output)
    print(f"Wrote {len(written)} files. The index is {written[-1]}")


COMMANDS: list[Callable[..., None]] = [run, figures]
