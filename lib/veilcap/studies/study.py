"""A study: rows that answer one question, and whose records share a folder."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from veilcap.studies.rows import Job
from veilcap.support.settings import check_value

Profile = Literal["demo", "cpu", "paper"]
PROFILES: tuple[str, ...] = get_args(Profile)

Key = tuple[str, str]  # a study's name, and a row's


@dataclass(frozen=True)
class Study:
    """The `demo` profile runs only the rows that are named in `live`."""

    name: str
    rows: Mapping[str, Job]
    live: Collection[str] = ()

    def in_profile(self, profile: str) -> dict[Key, Job]:
        """The rows that a profile has. Of those on real photos, the demo has only the live ones."""
        found = {}
        for name, row in self.rows.items():
            if profile != "demo" or name in self.live or row.corpus == "scenes":
                found[self.name, name] = row
        return found


def check_profile(profile: str) -> None:
    check_value("the profile", profile, Profile)
