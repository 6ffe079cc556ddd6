"""`figures`: every table and figure, drawn from records by the notebooks' own cells."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from veilcap.protection.workers import work_through
from veilcap.support import course
from veilcap.support.errors import UsageError, VeilcapError
from veilcap.support.files import PathLike, make_folder, write_bytes
from veilcap.support.limits import JobCount
from veilcap.support.settings import check_value

if TYPE_CHECKING:
    from veilcap.report.exhibits import Exhibit
    from veilcap.report.sweeps import Sweep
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
    jobs: int | None = 1,
) -> list[Path]:
    """Write the tables, the figures and their index, and return the paths.

    `records` is a runs folder, any folder of records, or a notebook's lab; the default is the
    published ones of `cpu`. `output` defaults to `figures` for those, and else to `runs/figures`.
    Each profile after the first gets a subfolder. With `only`, just those names are written.

    From a folder, only what shows some of its records is written, unless `only` asks for it. The
    rows of a sweep get a table and a plot of their own, named `sweep-NAME`. Unless it is over
    ciphers, they stand in no other.

    `jobs` processes draw a notebook each, or with None one on each core. A script that asks for
    several must make the call under `if __name__ == "__main__":`.

    If a notebook is broken or missing, the others' figures are written before the error is raised.
    """
    from veilcap.studies.lab import Lab

    if jobs is not None:
        check_value("jobs", jobs, JobCount)
    wanted = [only] if isinstance(only, str) else list(only)
    by_profile = _records_by_profile(records)
    sweeps = {profile: _sweeps_in(profile, found) for profile, found in by_profile.items()}
    notebooks = course.notebooks()
    if wanted:
        notebooks = _notebooks_with(wanted, {name for each in sweeps.values() for name in each})
    # A lab shows the published records too, so it has the whole course to draw.
    measured_only = not (wanted or records is None or isinstance(records, Lab))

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
        drawing = _Drawing(profile, folder, wanted, measured_only)
        others = drawing.draw_sweeps(sweeps[profile], by_profile[profile])
        if others or not measured_only:
            for notebook, fault in drawing.draw_notebooks(notebooks, others, jobs).items():
                faults.setdefault(notebook, fault)
        written += drawing.finish()
    if faults:
        raise VeilcapError(
            f"some figures were not drawn, though {len(written)} files were written to {top}: "
            + "; ".join(faults.values())
        )
    return written


def figures_command(
    records: Annotated[
        Path | None,
        Option(metavar="DIR", help="Draw what these records show. Default: the published."),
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
    jobs: Annotated[
        int | None, Option(metavar="N", help="Notebooks at a time.  [default: one a core]")
    ] = None,
) -> None:
    """Draw every table and figure from records, with no data set and no model."""
    written = figures(records, output, only=only or (), jobs=jobs)
    if only:
        for path in written:
            print(path)
    else:
        print(f"Wrote {len(written)} files. The index is {written[-1]}")


def _notebooks_with(wanted: list[str], of_sweeps: set[str]) -> list[Path]:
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
        if name in homes or name in of_sweeps:
            continue
        if unreadable:
            raise VeilcapError(
                f"no notebook that can be read has a cell tagged exhibit:{name}: "
                + "; ".join(unreadable)
            )
        known = [*homes, *sorted(of_sweeps)]
        near = difflib.get_close_matches(name, known, cutoff=0.5) or known
        raise UsageError(f"no cell has the tag exhibit:{name}; there are {', '.join(near)}")
    chosen = {homes[name] for name in wanted if name in homes}
    return sorted(chosen)


def _records_by_profile(records: "PathLike | Lab | None") -> dict[str, Records]:
    from veilcap.studies import store
    from veilcap.studies.lab import Lab

    if isinstance(records, Lab):
        found = {path: record for _, path, record in records.records(photos=False)}
        if not found:
            return {"cpu": {}}  # whose rows then all read "not measured"
    else:
        folder = store.PUBLISHED / "cpu" if records is None else records
        found = store.gather(folder, photos=False)
        if not found:
            raise UsageError(f"{folder}: holds no records")

    by_profile: dict[str, dict[Path, Any]] = {}
    for path, record in found.items():
        by_profile.setdefault(record["profile"], {})[path] = record
    return dict(by_profile)


def _sweeps_in(profile: str, records: Records) -> dict[str, "Sweep"]:
    """The sweeps among the records, by the names of their exhibits. The course's rows are none."""
    from veilcap.report.exhibits import SWEEP_PREFIX
    from veilcap.report.results import results
    from veilcap.report.sweeps import sweeps
    from veilcap.studies import catalogue
    from veilcap.studies.lab import Lab

    of_the_course = catalogue.rows(profile)
    own = {path: each for path, each in records.items() if _row_of(each) not in of_the_course}
    if not own:
        return {}
    scores = results(Lab(profile, shown=own))
    return {SWEEP_PREFIX + sweep.name: sweep for sweep in sweeps(scores)}


def _row_of(record: dict[str, Any]) -> tuple[str, str]:
    """The record's study, and its row's name without the seed."""
    return record["study"], record["row"].removesuffix(f"-seed{record['seed']}")


@dataclass
class _Drawing:
    """One profile's folder, while it is being written."""

    profile: str
    folder: Path
    wanted: list[str]  # all, if it is empty
    measured_only: bool
    titles: dict[str, str] = field(default_factory=dict)
    homes: dict[str, Path | None] = field(default_factory=dict)  # a sweep has no notebook
    files: dict[str, list[Path]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        make_folder(self.folder)

    def draw_sweeps(self, sweeps: Mapping[str, "Sweep"], records: Records) -> Records:
        """Write the sweeps' files, and return the records that are left for the notebooks."""
        from veilcap.report.exhibits import exhibit_of_sweep

        swept: set[tuple[str, str]] = set()
        for name, sweep in sweeps.items():
            if list(sweep.points) != ["cipher"]:  # which Table 5 and the audit compare too
                swept.update(zip(sweep.lines.study, sweep.lines.row, strict=True))
            if not self.wanted or name in self.wanted:
                self._write(exhibit_of_sweep(sweep), None)

        return {path: each for path, each in records.items() if _row_of(each) not in swept}

    def draw_notebooks(self, notebooks: list[Path], records: Records, jobs: int | None) -> Faults:
        """Write what the notebooks exhibit, in their order however many are drawn at a time."""
        draw = partial(_draw, self.profile, records, self.wanted, self.measured_only)
        work = {notebook: partial(draw, notebook) for notebook in notebooks}
        faults = {}
        for notebook, drawn, failure, _ in work_through(work, "figures", jobs):
            exhibits, fault = drawn or ([], failure)
            try:
                for exhibit in exhibits:
                    self._write(exhibit, notebook)
            except VeilcapError as error:
                fault = str(error)
            if fault:
                faults[notebook] = fault
        return faults

    def finish(self) -> list[Path]:
        """Write the index, unless only some names were wanted. Return all the paths."""
        written = []
        lines = []
        for name, paths in self.files.items():
            written += paths
            links = " ".join(f"[{path.suffix[1:]}]({path.name})" for path in paths)
            home = self.homes[name]
            drawn_by = f"`{home.stem}`" if home else ""
            lines.append(f"| {self.titles[name]} | `{name}` | {links} | {drawn_by} |")
        if not self.wanted:
            index = self.folder / "README.md"
            _write_index(index, lines)
            written.append(index)
        return written

    def _write(self, exhibit: "Exhibit", notebook: Path | None) -> None:
        from veilcap.report.saving import write_files

        name = exhibit.name
        home = self.homes.setdefault(name, notebook)
        if home != notebook:
            other = home.name if home else "a sweep"
            raise VeilcapError(f"{notebook}: {name!r} is a name in {other} too")
        self.titles.setdefault(name, exhibit.title)
        self.files.setdefault(name, []).extend(write_files(exhibit.contents, self.folder / name))


def _draw(
    profile: str, records: Records, wanted: list[str], measured_only: bool, notebook: Path
) -> tuple[list["Exhibit"], str | None]:
    """A notebook's exhibits up to its first fault, and that fault."""
    from veilcap.report.exhibits import exhibits_of
    from veilcap.studies.lab import Lab

    lab = Lab(profile, shown=records)  # a new one, so that no notebook affects another
    exhibits = []
    try:
        for exhibit in exhibits_of(notebook, lab, wanted, measured_only=measured_only):
            exhibits.append(exhibit)
    except VeilcapError as error:
        return exhibits, str(error)
    return exhibits, None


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
