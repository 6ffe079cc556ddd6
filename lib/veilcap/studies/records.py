"""Records: one JSON file for each finished row, written whole or not at all, and never edited."""

import functools
import json
import re
from pathlib import Path
from typing import Any

from veilcap.support import machine
from veilcap.support.errors import VeilcapError, check_format
from veilcap.support.files import uncompressed, write_bytes

Record = dict[str, Any]
FORMAT = 1
SUFFIXES = (".json", ".json.gz")  # a published record may be compressed


def head(profile: str, study: str, row: str, device: object, processes: int = 1) -> Record:
    return {"profile": profile, "study": study, "row": row, **provenance(str(device), processes)}


def provenance(device: str, processes: int = 1) -> Record:
    return {"format": FORMAT, **machine.described(device, processes)}


def write_record(path: Path, record: Record) -> None:
    """One field to a line, so that the head of the file can be read by eye."""
    compact = functools.partial(
        json.dumps, ensure_ascii=False, allow_nan=False, separators=(",", ":")
    )
    fields = ",\n".join(f"{compact(name)}: {compact(value)}" for name, value in record.items())
    write_bytes(path, f"{{\n{fields}\n}}\n".encode())


def read_record(path: Path) -> Record:
    try:
        record = json.loads(_renamed(uncompressed(path)))
        check_format(path, record["format"], FORMAT)
    except (ValueError, KeyError, TypeError):
        raise VeilcapError(f"{path}: damaged, or not a record") from None
    return dict(record)


def _renamed(text: bytes) -> bytes:
    """In release 0.1.0, whose records have neither of two later settings, `default` named other weights."""
    released = b'"fast":' not in text and b'"defence":' not in text
    return (
        re.sub(rb'"(by-)?default(?=(-likelihood|-clean|-noise)?")', rb'"\1flickr8k-only', text)
        if released
        else text
    )


def flat(value: Record, prefix: str = "") -> Record:
    """Nested fields under dotted names, with lists as tuples."""
    found: Record = {}
    for name, part in value.items():
        if isinstance(part, dict):
            found |= flat(part, f"{prefix}{name}.")
        else:
            found[prefix + name] = tuple(part) if isinstance(part, list) else part
    return found
