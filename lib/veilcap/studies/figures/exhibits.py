"""The list of everything in `figures/`, and the one place that saves it."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import matplotlib.style
from matplotlib.figure import Figure

from veilcap.data.samples import SAMPLES, sample
from veilcap.errors import UsageError
from veilcap.files import write_bytes
from veilcap.studies import style
from veilcap.studies.figures import attacks, audit, claims1, claims2, cloaks, costs, diagrams, examples, scores
from veilcap.studies.figures.evidence import Records
from veilcap.studies.figures.table import Table
from veilcap.studies.paper1 import SEEDED, TABLES

Maker = Callable[..., Table | Figure | None]  # None if the exhibit has no place among these records
_PROPOSED = ("proposed", "dual-stream")


@dataclass(frozen=True)
class Exhibit:
    """A table, a figure, or a table with its plot. Each of `makers` takes the records of each of `studies`."""

    name: str
    title: str
    notebook: str
    makers: tuple[Maker, ...]
    studies: tuple[str, ...] = ()
    rows: tuple[str, ...] = ("*",)


def _scores(name: str, table: str, notebook: str, plot: bool = True) -> Exhibit:
    makers = partial(scores.scores_table, table=table), partial(scores.scores_plot, table=table)
    return Exhibit(name, scores.TITLES[table], notebook, makers if plot else makers[:1], ("captioning",), TABLES[table])


def _comparison(name: str, title: str, *makers: Maker, rows: tuple[str, ...] = ("*",)) -> Exhibit:
    return Exhibit(name, title, "05_comparison", makers, ("captioning",), rows)


def _attack(name: str, title: str, rows: str, *makers: Maker) -> Exhibit:
    return Exhibit(name, title, "07_attacks", makers, ("attacks",), (rows,))


def _attack_table(number: int, rows: str) -> Exhibit:
    makers = partial(attacks.attack_table, number=number), partial(attacks.attack_plot, number=number)
    return _attack(f"paper2-table{number}", attacks.title(number), rows, *makers)


def _encrypted_face() -> Figure:
    photo = sample("astronaut")
    caption = f"{photo.captions[0]} (model-written)"
    return diagrams.encrypted_region(photo.pixels, photo.regions("face")[0], caption)


EXHIBITS = (
    Exhibit("paper1-figure1", "Paper 1, Figure 1: the architecture", "03_training", (diagrams.architecture,)),
    Exhibit("paper1-figure2", "Paper 1, Figure 2: an encrypted region", "01_encryption", (_encrypted_face,)),
    Exhibit("paper1-figure3", "Paper 1, Figure 3: fine-tuning", "04_ablations", (diagrams.fine_tuning,)),
    *(
        _comparison(
            f"paper1-figure{number}",
            f"Paper 1, Figure {number}: captions by method",
            partial(examples.methods_figure, rows=rows),
            rows=rows,
        )
        for number, rows in ((4, examples.FIGURE4), (5, examples.FIGURE5))
    ),
    _comparison("paper1-figure6", "Paper 1, Figure 6: other regions", examples.regions_figure, rows=_PROPOSED),
    _comparison("paper1-figure7", "Paper 1, Figure 7: failures", examples.failures_figure, rows=_PROPOSED),
    Exhibit(
        "paper1-attention", "Attention by word", "03_training", (examples.attention_maps,), ("captioning",), _PROPOSED
    ),
    _scores("paper1-table1", "streams", "04_ablations"),
    _scores("paper1-table2", "layers", "04_ablations"),
    _scores("paper1-table3", "embeddings", "04_ablations"),
    _scores("paper1-table4", "fine-tuning", "04_ablations"),
    _scores("paper1-statistics", "statistics", "04_ablations", plot=False),
    _scores("paper1-table5", "methods", "05_comparison"),
    Exhibit(
        "paper1-table6", "Paper 1, Table 6: costs", "05_comparison", (costs.costs_table, costs.growth_plot), ("timing",)
    ),
    _comparison("paper1-table7", "Paper 1, Table 7: published results", scores.published_table, rows=TABLES["methods"]),
    _scores("paper1-shipped", "shipped", "03_training", plot=False),
    _scores("paper1-people", "people", "05_comparison"),
    _comparison("paper1-seeds", "Several seeds", scores.seeds_table, rows=tuple(f"{row}*" for row in SEEDED)),
    _comparison("paper1-regions", "Photos with a region", scores.regions_table, rows=(*SEEDED, *TABLES["people"])),
    _comparison("paper1-differences", "Paired differences", claims1.differences_table, claims1.differences_plot),
    _comparison("paper1-verdicts", "Verdicts on paper 1's claims", claims1.verdicts),
    Exhibit("paper2-figure1", "Paper 2, Figure 1: the threat", "08_cloaking", (diagrams.threat,)),
    Exhibit("paper2-figure2", "Paper 2, Figure 2: the attack", "07_attacks", (diagrams.attack_loop,)),
    _attack("paper2-figure3", "Paper 2, Figure 3: pair matching", "embed-*", attacks.matching_figure),
    Exhibit(
        "paper2-figure4", "Paper 2, Figure 4: hiding a word", "07_attacks", (examples.hiding_figure,), ("examples",)
    ),
    Exhibit("paper2-victims", "The victims' scores", "06_victims", (scores.victims_table,), ("victims",)),
    _attack_table(1, "say-*"),
    _attack_table(2, "add-*"),
    _attack_table(3, "embed-*"),
    _attack(
        "paper2-table3-trr",
        "Paper 2, Table 3: how much of the sentence arrives",
        "embed-*",
        partial(attacks.attack_plot, number=3, measure="trr"),
    ),
    _attack_table(4, "scramble-*"),
    _attack_table(5, "hide-*"),
    _attack_table(6, "add-*"),
    Exhibit("paper2-losses", "Paper 2, Eq. 25 and 26: timed", "07_attacks", (costs.losses_table,), ("losses",)),
    Exhibit("paper2-others", "Your own attack cells", "11_figures", (attacks.other_cells_table,), ("attacks",)),
    _attack("paper2-control", "The noise control", "*", attacks.control_table),
    _attack("paper2-steps", "KAR and CL_score by step", "add-*", claims2.steps_plot),
    Exhibit(
        "paper2-verdicts", "Verdicts on paper 2's claims", "07_attacks", (claims2.verdicts,), ("attacks", "victims")
    ),
    Exhibit("cloaks", "Our attack", "08_cloaking", (cloaks.cloaks_table,), ("cloaks", "attacks")),
    Exhibit("cloaks-transfer", "Cloaks read by other captioners", "08_cloaking", (cloaks.transfer_table,), ("cloaks",)),
    Exhibit("audit-pictures", "Three attacks on three ciphers", "09_privacy_audit", (examples.breaks_figure,)),
    Exhibit("audit-ciphers", "What those attacks recover", "09_privacy_audit", (audit.breaks_table,), ("breaks",)),
    Exhibit(
        "audit-leaks",
        "Usefulness against leakage",
        "09_privacy_audit",
        (audit.leaks_table, audit.leaks_plot),
        ("leaks", "captioning"),
    ),
)
HEADING = "# Figures and tables"
DRAWN_STUDIES = tuple(dict.fromkeys(study for exhibit in EXHIBITS for study in exhibit.studies))


def save(made: Table | Figure, stem: Path) -> list[Path]:
    """A table as Markdown and LaTeX, or a figure as PNG and PDF. The files hold no date and no version."""
    if isinstance(made, Table):
        contents = {"md": made.markdown().encode(), "tex": made.latex().encode()}
    else:
        contents = {}
        for kind, stamps in (("png", ("Software",)), ("pdf", ("Creator", "Producer", "CreationDate"))):
            made.savefig(stream := io.BytesIO(), format=kind, metadata=dict.fromkeys(stamps))
            contents[kind] = stream.getvalue()
    paths = [stem.with_name(f"{stem.name}.{kind}") for kind in contents]
    for path, content in zip(paths, contents.values(), strict=True):
        write_bytes(path, content)
    return paths


def draw_all(studies: Mapping[str, Records], folder: Path) -> list[Path]:
    """Write every exhibit from one profile's records, by study, and then the index."""
    index, files = folder / "README.md", {}
    if index.is_file() and not index.read_bytes().startswith(HEADING.encode()):
        raise UsageError(f"{index}: not an index of figures, and would be replaced by one: name another folder")
    with matplotlib.style.context(["default", style.SHEET]):  # whatever the user's matplotlibrc says
        for exhibit in EXHIBITS:
            records = [studies.get(study, {}) for study in exhibit.studies]
            if made := [each for make in exhibit.makers if (each := make(*records)) is not None]:
                files[exhibit] = [path for each in made for path in save(each, folder / exhibit.name)]
    write_bytes(index, _index(files).encode())
    return [*(path for paths in files.values() for path in paths), index]


def _index(files: Mapping[Exhibit, list[Path]]) -> str:
    lines = [
        HEADING,
        "",
        "`veilcap figures` writes this folder from the records, the papers' own numbers and the sample photos.",
        "Paper 1 is Martin and Moon (2025), and paper 2 is Zhao et al. (2023). A row without a record reads",
        '"not measured". The published records are `records/<profile>/<study>/<row>.json`.',
        "",
        "| What | Files | Notebook | Records |",
        "|---|---|---|---|",
    ]
    for exhibit, paths in files.items():
        links = " ".join(f"[{path.suffix[1:]}]({path.name})" for path in paths)
        rows = ", ".join(f"`{row}`" for row in exhibit.rows)
        records = f"{' and '.join(exhibit.studies)}: {rows}" if exhibit.studies else "none"
        lines.append(f"| {exhibit.title} | `{exhibit.name}` {links} | `{exhibit.notebook}` | {records} |")
    lines += ["", "The sample photos come with scikit-image and matplotlib:", ""]
    lines += [f"- {photo.name}: {photo.credit}; {photo.licence}" for photo in SAMPLES.values()]
    return "\n".join(lines) + "\n"
