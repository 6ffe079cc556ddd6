"""The record store. `mismatch` alone says whether a record, a checkpoint or a published file is of a given run.

A run is its settings, seed, data, revision and own code. No record is replaced by that of another run: the earlier
one moves to `<name>@<digest>.json`, and comes back if its run is asked for again.
"""

import glob
import hashlib
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from veilcap.studies.records import SUFFIXES, Record, flat, read_record, write_record
from veilcap.studies.rows import Cell, Job, Row, changed, plain
from veilcap.support.course import ROOT
from veilcap.support.errors import UsageError, VeilcapError, VeilcapWarning
from veilcap.support.files import Paths, as_paths, uncompressed

PUBLISHED = ROOT / "figures" / "records"  # as <profile>/<study>/<row>.json, or .json.gz
CAUSES = {
    "seed": "another seed",
    "data": "other data",
    "revision": "another revision",
    "own_code": "other code",
}
NO_RECORD = "it has no record"
_SEED = re.compile(r"(.*)-seed(\d+)")


def split_seed(name: str) -> tuple[str, int]:
    """A row's name without its seed, and that number: "blocked-seed1" is ("blocked", 1), and "blocked" has 0."""
    found = _SEED.fullmatch(name)
    return (found[1], int(found[2])) if found else (name, 0)


def record_name(name: str, seed: int) -> str:
    """The inverse of `split_seed`, whatever the name ends in."""
    return f"{name}-seed{seed}" if seed or _SEED.fullmatch(name) else name


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def completed(settings: Record, kind: type[Job] | None = None) -> Record:
    """Stored settings, in which one that is newer than the record has its default."""
    for each in [kind] if kind else [Row, Cell]:
        with suppress(UsageError):
            return plain(changed(each(), settings))
    return {
        name: completed(part) if isinstance(part, dict) else part for name, part in settings.items()
    }


def variant(record: Record) -> str:
    """What the runs of a row share if they differ only in their seed, and so may be averaged."""
    return digest(
        [
            completed(record["settings"]),
            record["data"],
            record.get("revision"),
            record.get("own_code"),
        ]
    )


def mismatch(stored: Record, wanted: Record, kind: type[Job] | None = None) -> str:
    """How the stored run differs from the wanted one, in the fields that this has; "" if it is that run."""
    ours, theirs = (flat(completed(each.get("settings", {}), kind)) for each in (wanted, stored))
    if name := next((name for name in ours | theirs if ours.get(name) != theirs.get(name)), ""):
        return f"other settings ({name} is {theirs.get(name)!r}, not {ours.get(name)!r})"
    same_training = "trained_on" in wanted and stored.get("trained_on") == wanted["trained_on"]
    for field, cause in CAUSES.items():
        if (
            field in wanted
            and stored.get(field) != wanted[field]
            and not (field == "data" and same_training)
        ):
            return cause
    return ""


def find(
    place: Path, published: Path, wanted: Record, kind: type[Job]
) -> tuple[Record | None, str]:
    """The run's record: in its place, set aside beside that, or published. Without one, the reason."""
    aside = sorted(place.parent.glob(f"{glob.escape(place.stem)}@*.json"))
    paths, reasons = [place, *aside, *map(published.with_suffix, SUFFIXES)], []
    for record in (read_record(path) for path in paths if path.exists()):
        if not (other := mismatch(record, wanted, kind)):
            return record, ""
        reasons.append(f"its record has {other}")
    return None, reasons[0] if reasons else NO_RECORD


def keep(place: Path, record: Record) -> None:
    """Put the record in its place. One of another run that is there is set aside."""
    if place.exists() and mismatch(earlier := read_record(place), record):
        place.replace(place.with_stem(f"{place.stem}@{variant(earlier)}"))
    write_record(place, record)
    place.with_stem(f"{place.stem}@{variant(record)}").unlink(missing_ok=True)


def gather(paths: Paths) -> dict[Path, Record]:
    """The rows' records in these files, and anywhere below these folders, which may hold other JSON too."""
    found = {}
    for given in as_paths(paths):
        if not given.exists():
            raise UsageError(f"{given}: no such file or folder")
        below = (path for suffix in SUFFIXES for path in given.rglob(f"[!.]*{suffix}"))
        for path in sorted(below) if given.is_dir() else [given]:
            if path == given or _may_be_record(path):
                found[path] = read_record(path)
                if (
                    missing := {"profile", "study", "row", "seed", "data", "settings", "scores"}
                    - found[path].keys()
                ):
                    raise VeilcapError(f"{path}: the record lacks {', '.join(sorted(missing))}")
    return found


def labelled(
    records: Mapping[Path, Record], rows: Mapping[tuple[str, str], Job] | None = None
) -> Iterator[tuple[str, Path, Record]]:
    """Each run once, with its row's name for a table, which only runs of one `variant` share.

    The plain name goes to the first of a row's records: a user's own before a published one, none that is set
    aside, and then the newest. It must be of that row in `rows`, if they have it. The others get `name@digest`.
    """
    holders: dict[tuple[str, ...], str] = {}
    seen: dict[tuple[object, ...], Path] = {}
    for path in sorted(
        records, key=lambda p: (is_published(p), is_aside(p, records[p]), -p.stat().st_mtime)
    ):
        record, own = records[path], variant(records[path])
        name, table = (
            record["row"].removesuffix(f"-seed{record['seed']}"),
            (record["profile"], record["study"]),
        )
        row = (rows or {}).get((record["study"], name))
        other = row and mismatch(
            record, {"settings": plain(row), "revision": row.revision}, type(row)
        )
        if other or holders.setdefault((*table, name), own) != own:
            name = f"{name.partition('@')[0]}@{own}"
        if (first := seen.setdefault((*table, name, record["seed"]), path)) == path:
            yield name, path, record
        elif records[first]["scores"] != record["scores"] and not is_published(path):
            warnings.warn(
                f"{path}: left out, as {first} is a record of the same run",
                VeilcapWarning,
                stacklevel=2,
            )


def is_published(path: Path) -> bool:
    return path.resolve().is_relative_to(PUBLISHED)


def is_aside(path: Path, record: Record) -> bool:
    return "@" in path.stem and path.name not in (record["row"] + suffix for suffix in SUFFIXES)


def _may_be_record(path: Path) -> bool:
    """A file that cannot be read, and begins like a record, is not passed over."""
    try:
        return (
            isinstance(content := json.loads(text := uncompressed(path)), dict)
            and "study" in content
        )
    except ValueError:
        return b'"profile"' in text or b'"format"' in text
