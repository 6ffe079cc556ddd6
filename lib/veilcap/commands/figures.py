"""`figures`: executing the notebooks' `figures` cells on records, and the one place that saves what they draw."""

import difflib
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from PIL import Image
from typer import Option

from veilcap.support import course
from veilcap.support.code_cells import code_cells
from veilcap.support.errors import UsageError
from veilcap.support.files import PathLike, write_bytes

if TYPE_CHECKING:
    from veilcap.studies.lab import Lab

INDEX = """# Figures and tables

`veilcap figures` writes this folder from the records, the papers' own numbers and the sample photos. Each is drawn by a
cell of its notebook, and `--only NAME` redraws it. Paper 1 is Martin and Moon (2025), and paper 2 is Zhao et al.
(2023). A row without a record reads "not measured". The published records are `records/<profile>/<study>/<row>.json`.

| What | Name | Files | Notebook |
|---|---|---|---|
"""


def figures(
    records: "PathLike | Lab | None" = None,
    output: PathLike | None = None,
    *,
    only: str | Iterable[str] = (),
) -> list[Path]:
    """Write the tables, the figures and their index, and return the paths. With `only`, just those of these names.

    `records` is a runs folder, any folder of records, or a notebook's lab; the default is the published ones. `output`
    defaults to `figures` for those and to `runs/figures` for your own. Each profile after the first gets a subfolder.
    """
    from veilcap.studies import store
    from veilcap.studies.lab import Lab

    only, names = [only] if isinstance(only, str) else list(only), [*_names()]
    if unknown := [name for name in only if name not in names]:
        near = difflib.get_close_matches(unknown[0], names, cutoff=0.5) or names
        raise UsageError(f"there is no table or figure {unknown[0]!r}; there are {', '.join(near)}")
    if isinstance(records, Lab):
        found = {path: record for _, path, record in records.records()}
    elif not (found := store.gather(store.PUBLISHED if records is None else records)):
        raise UsageError(f"{records}: holds no records")
    folder = Path(output or ("figures" if records is None else "runs/figures"))
    present, written = {record["profile"] for record in found.values()} or {"cpu"}, []
    profiles = sorted(
        present, key=lambda profile: (profile == "demo", profile)
    )  # results come first
    for profile in reversed(profiles):
        lab = Lab(
            profile,
            shown={path: record for path, record in found.items() if record["profile"] == profile},
        )
        written += _draw(lab, folder if profile == profiles[0] else folder / profile, only)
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
    print(
        "\n".join(map(str, written))
        if only
        else f"Wrote {len(written)} files. The index is {written[-1]}"
    )


def save(made: Any, stem: Path) -> list[Path]:
    """A table as Markdown and LaTeX, or a figure as PNG and PDF. The files hold no date and no version."""
    if hasattr(made, "markdown"):
        contents = {"md": made.markdown().encode(), "tex": made.latex().encode()}
    else:
        photos = [
            image for axes in made.axes for image in axes.images if image.get_array().ndim == 3
        ]
        # To keep files small, a plot's PNG gets a palette. Photos get fewer dots an inch, and a palette each in a PDF.
        made.savefig(drawn := io.BytesIO(), format="png", dpi=120 if photos else None)
        picture = Image.open(drawn).convert("RGB").point(lambda level: round(level / 5) * 5)
        (picture if photos else picture.quantize()).save(png := io.BytesIO(), "PNG")
        for photo in photos:
            small = Image.fromarray(photo.to_rgba(photo.get_array(), bytes=True)).convert("RGB")
            side = min(320, 150 * photo.axes.bbox.size.max() / made.dpi)
            small.thumbnail((side, side))
            photo.set(data=np.array(small.quantize().convert("RGB")), interpolation="none")
        made.savefig(
            pdf := io.BytesIO(),
            format="pdf",
            metadata=dict.fromkeys(("Creator", "Producer", "CreationDate")),
        )
        contents = {"png": png.getvalue(), "pdf": pdf.getvalue()}
    for kind, content in contents.items():
        write_bytes(stem.with_name(f"{stem.name}.{kind}"), content)
    return [stem.with_name(f"{stem.name}.{kind}") for kind in contents]


def _names() -> dict[str, Path]:
    """Each name that a cell gives to `lab.exhibit`, with the first notebook that does."""
    found: dict[str, Path] = {}
    for path in course.notebooks():
        for name in re.findall(r'exhibit\(\s*"([\w-]+)"', "".join(cell.source for cell in code_cells(path, ["figures"]))):
            found.setdefault(name, path)
    return found


def _draw(lab: "Lab", folder: Path, only: list[str]) -> list[Path]:
    import matplotlib.pyplot as plt

    from veilcap.data.samples import SAMPLES
    from veilcap.support.style import SHEET

    index, homes = (
        folder / "README.md",
        {name: path for name, path in _names().items() if name in (only or [name])},
    )
    if (
        not only
        and index.is_file()
        and not index.read_bytes().startswith(INDEX.encode().splitlines()[0])
    ):
        raise UsageError(
            f"{index}: not an index of figures, and would be replaced by one: name another folder"
        )
    titles, files, already_open = (
        dict[str, str](),
        {name: list[Path]() for name in homes},
        set(plt.get_fignums()),
    )
    with plt.style.context(["default", SHEET]), plt.ioff():  # whatever the user's matplotlibrc says
        for path in dict.fromkeys(homes.values()):
            for _ in course.replay(path, ["rows", "figures"], lab=lab, profile=lab.profile):
                for name, title, made in (
                    each for each in lab.exhibits if homes.get(each[0]) == path
                ):
                    titles.setdefault(
                        name, title or getattr(made, "title", None) or made.get_suptitle()
                    )
                    files[name] += save(made, folder / name)
                lab.exhibits.clear()
                for number in set(plt.get_fignums()) - already_open:
                    plt.close(number)
                if only and all(files[name] for name in homes if homes[name] == path):
                    break
    links = {
        name: " ".join(f"[{path.suffix[1:]}]({path.name})" for path in files[name])
        for name in titles
    }
    lines = [
        f"| {title} | `{name}` | {links[name]} | `{homes[name].stem}` |"
        for name, title in titles.items()
    ]
    lines += ["", "The sample photos come with scikit-image and matplotlib:", ""]
    lines += [f"- {photo.name}: {photo.credit}; {photo.licence}" for photo in SAMPLES.values()]
    if not only:
        write_bytes(index, (INDEX + "\n".join(lines) + "\n").encode())
    return [path for paths in files.values() for path in paths] + [index] * (not only)
