"""A study: rows that answer one question, and whose records share a folder."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from veilcap.studies.rows import Job


@dataclass(frozen=True)
class Study:
    """The `demo` profile runs only the rows that are named in `live`."""

    name: str
    rows: Mapping[str, Job]
    live: Collection[str] = ()
