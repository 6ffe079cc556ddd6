"""`figures`: every table and figure, drawn from records by the notebooks' own cells."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from veilcap.support import course
from veilcap.support.errors import UsageError, VeilcapError
from veilcap.support.files import PathLike, make_folder, write_bytes

if TYPE_CHECKING:
    from veilcap.studies.lab import Lab

Records = Mapping[Path, dict[str, Any]]
Faults = dict[Path, str]  # what is wrong with each notebook that is broken or missing

INDEX_TITLE = "# Figures and tables"
INDEX_HEAD = (
    f"{INDEX_TITLE}\n\n"
    "`veilcap figures` writes this folder from the records, the papers' own numbers and the sample "
    "photos. Each is drawn by a\n"
    "cell of its notebook, and `--only NAME` redraws it. Paper 1 is Martin and Moon (2025), and "
    "paper 2 is Zhao et al.\n"
    '(2023). A row without a record reads "not measured". The published records are '
    "`records/<profile>/<study>/<row>.json`.\n\n"
    "| What | Name | Files | Notebook |\n"
    "|---|---|---|---|"
)


def figures(
    records: "PathLike | Lab | None" = None,
    output: PathLike | None = None,
    *,
    only: str | Iterable[str] = (),
) -> list[Path]:
    """Write the tables, the figures and their index, and return the paths.

    `records` is a runs folder, any folder of records, or a notebook's lab; the default is the
    published ones. `output` defaults to `figures` for those and to `runs/figures` for your own.
    Each profile after the first gets a subfolder. With `only`, just those names are written.

    If a notebook is broken or missing, the others' figures are written before the error is raised.
    """
    wanted = [only] if isinstance(only, str) else list(only)
    notebooks = _notebooks_with(wanted) if wanted else course.notebooks()
    by_profile = _records_by_profile(records)

    default_folder = "figures" if records is None else "runs/figures"
    top = Path(output or default_folder)
    # The top folder is for results, which the demo's scores are not.
    first, *further = sorted(by_profile, key=lambda profile: (profile == "demo", profile))
    folders = {profile: top / profile for profile in further}
    folders[first] = top  # last, so that its index is the last of the paths
    if not wanted:
        for folder in folders.values():
            _check_index(folder / "README.md")

    written = []
    faults: Faults = {}
    for profile, folder in folders.items():
        written += _draw_profile(profile, by_profile[profile], notebooks, wanted, folder, faults)
    if faults:
        raise VeilcapError(
            f"some figures were not drawn, though {len(written)} files were written to {top}: "
            + "; ".join(faults.values())
        )
    return written


def figures_command(
    records: Annotated[
        Path | None, Option(metavar="DIR", help="Your own records. Default: the published.")
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="DIR",
            help="Default: figures, or runs/figures with --records.",
        ),
    ] = None,
    only: Annotated[
        list[str] | None, Option(metavar="NAME", help="Just this one; may be repeated.")
    ] = None,
) -> None:
    """Draw every table and figure from records, with no data set and no model."""
    written = figures(records, output, only=only or ())
    if only:
        for path in written:
            print(path)
    else:
        print(f"Wrote {len(written)} files. The index is {written[-1]}")


def _notebooks_with(wanted: list[str]) -> list[Path]:
    """The notebooks whose tags have these names. Whether any other can be read does not matter."""
    from veilcap.report.exhibits import names_in

    homes: dict[str, Path] = {}
    unreadable = []
    for notebook in course.notebooks():
        try:
            for name in names_in(notebook):
                homes.setdefault(name, notebook)
        except VeilcapError as error:
            unreadable.append(str(error))

    for name in wanted:
        if name in homes:
            continue
        if unreadable:
            raise VeilcapError(
                f"no notebook that can be read has a cell tagged exhibit:{name}: "
                + "; ".join(unreadable)
            )
        near = difflib.get_close_matches(name, homes, cutoff=0.5) or homes
        raise UsageError(f"no cell has the tag exhibit:{name}; there are {', '.join(near)}")
    chosen = {homes[name] for name in wanted}
    return sorted(chosen)


def _records_by_profile(records: "PathLike | Lab | None") -> dict[str, Records]:
    from veilcap.studies import store
    from veilcap.studies.lab import Lab

    if isinstance(records, Lab):
        found = {path: record for _, path, record in records.records()}
        if not found:
            return {"cpu": {}}  # whose rows then all read "not measured"
    else:
        folder = store.PUBLISHED if records is None else records
        found = store.gather(folder)
        if not found:
            raise UsageError(f"{folder}: holds no records")

    by_profile: dict[str, dict[Path, Any]] = {}
    for path, record in found.items():
        by_profile.setdefault(record["profile"], {})[path] = record
    return dict(by_profile)


def _draw_profile(
    profile: str,
    records: Records,
    notebooks: list[Path],
    wanted: list[str],
    folder: Path,
    faults: Faults,
) -> list[Path]:
    """Write one profile's files and return their paths. A notebook that fails joins `faults`."""
    from veilcap.report.exhibits import exhibits_of
    from veilcap.report.saving import write_files
    from veilcap.studies.lab import Lab

    make_folder(folder)
    files: dict[str, list[Path]] = {}
    titles: dict[str, str] = {}
    homes: dict[str, Path] = {}
    for notebook in notebooks:
        lab = Lab(profile, shown=records)  # a new one, so that no notebook can affect another
        try:
            for exhibit in exhibits_of(notebook, lab, wanted):
                name = exhibit.name
                if homes.setdefault(name, notebook) != notebook:
                    raise VeilcapError(f"{notebook}: {name!r} is a name in {homes[name].name} too")
                titles.setdefault(name, exhibit.title)
                files.setdefault(name, []).extend(write_files(exhibit.contents, folder / name))
        except VeilcapError as error:
            faults.setdefault(notebook, str(error))

    written = []
    lines = []
    for name, paths in files.items():
        written += paths
        links = " ".join(f"[{path.suffix[1:]}]({path.name})" for path in paths)
        lines.append(f"| {titles[name]} | `{name}` | {links} | `{homes[name].stem}` |")
    if not wanted:
        index = folder / "README.md"
        _write_index(index, lines)
        written.append(index)
    return written


def _check_index(index: Path) -> None:
    if index.is_file() and not index.read_bytes().startswith(INDEX_TITLE.encode()):
        raise UsageError(
            f"{index}: not an index of figures, and would be replaced by one: name another folder"
        )


def _write_index(index: Path, table_lines: list[str]) -> None:
    from veilcap.data.samples import SAMPLES

    lines = [INDEX_HEAD, *table_lines]
    lines += ["", "The sample photos come with scikit-image and matplotlib:", ""]
    for photo in SAMPLES.values():
        lines.append(f"- {photo.name}: {photo.credit}; {photo.licence}")
    text = "\n".join(lines) + "\n"
    write_bytes(index, text.encode())
