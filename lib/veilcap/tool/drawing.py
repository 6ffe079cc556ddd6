"""Drawing every table and figure from records."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from veilcap.errors import UsageError, VeilcapError
from veilcap.files import PathLike
from veilcap.studies.figures.exhibits import DRAWN_STUDIES, draw_all
from veilcap.studies.lab import PROFILES
from veilcap.studies.records import Record, published_dir, read_record

_PROFILES = sorted(PROFILES, key=lambda profile: profile == "demo")  # results come first
_FIELDS = {"profile", "study", "seed", "data", "settings", "scores"}


def figures(records: PathLike | None = None, output: PathLike | None = None) -> list[Path]:
    """Write the tables, the figures and their index, and return the paths.

    `records` is a runs folder or any folder of records; the default is the published ones. `output` defaults to
    `figures` for those and to `runs/figures` for your own. Each profile after the first gets a subfolder.
    """
    found = _gather(published_dir() if records is None else Path(records))
    if records is not None and not found:
        raise UsageError(f"{records}: holds no records" if Path(records).is_dir() else f"{records}: no such folder")
    folder = Path(output or ("figures" if records is None else "runs/figures"))
    main, *others = [profile for profile in _PROFILES if profile in found] or _PROFILES[:1]
    written = [path for profile in others for path in draw_all(found[profile], folder / profile)]
    return written + draw_all(found.get(main, {}), folder)


def figures_command(
    records: Annotated[Path | None, Option(metavar="DIR", help="Your own records. Default: the published.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="Default: figures, or runs/figures with --records.")
    ] = None,
) -> None:
    """Draw every table and figure from records, with no data set and no model."""
    written = figures(records, output)
    print(f"Wrote {len(written)} files. The index is {written[-1]}")


def _gather(folder: Path) -> dict[str, dict[str, dict[str, Record]]]:
    """Records by profile, study and row."""
    found: dict[str, dict[str, dict[str, Record]]] = {}
    for path in filter(_has_exhibit, sorted(folder.rglob("[!.]*.json"))):
        record = read_record(path)
        if missing := _FIELDS - record.keys():
            raise VeilcapError(f"{path}: the record lacks {', '.join(sorted(missing))}")
        if record["profile"] not in _PROFILES:
            raise VeilcapError(f"{path}: its profile {record['profile']!r} is none of {', '.join(_PROFILES)}")
        rows = found.setdefault(record["profile"], {}).setdefault(record["study"], {})
        if rows.setdefault(record.get("row", path.stem), record) != record:
            raise VeilcapError(f"{path}: {folder} holds another record of this row; name a folder with just one")
    return found


def _has_exhibit(path: Path) -> bool:
    """A runs folder holds other JSON too. A file that cannot be read may be a damaged record, so it is not skipped."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        return True
    return isinstance(content, dict) and content.get("study") in DRAWN_STUDIES
