"""Where the course's notebooks are, and how a command finds one."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_BUNDLED = _PACKAGE / "bundled"  # where a wheel keeps the notebooks and the published records
ROOT = _BUNDLED if _BUNDLED.is_dir() else _PACKAGE.parents[1]

# A list, and not the folder's contents, so that a reader's copy beside them changes no figure.
NOTEBOOKS = (
    "00_tour",
    "01_encryption",
    "02_data",
    "03_training",
    "04_ablations",
    "05_comparison",
    "06_victims",
    "07_attacks",
    "08_cloaking",
    "09_privacy_audit",
    "10_your_own",
    "11_figures",
    "12_sharing",
    "13_ordinary_photos",
)


def notebooks() -> list[Path]:
    """The paths of the course's notebooks, in order."""
    return [ROOT / "notebooks" / f"{stem}.ipynb" for stem in NOTEBOOKS]


def find_notebook(name: str | Path) -> Path | None:
    """A notebook by its path, or the course's by "05", "5", "comparison" or "05_comparison"."""
    given = Path(name)
    if given.suffix == ".ipynb" and given.is_file():
        return given
    for path in notebooks():
        number, _, title = path.stem.partition("_")
        if str(name) in (number, number.removeprefix("0"), title, path.stem, path.name):
            return path
    return None


def is_ours(path: Path) -> bool:
    """Whether this is one of the course's notebooks, and not a copy of one or a reader's own."""
    return path.resolve() in [notebook.resolve() for notebook in notebooks()]
