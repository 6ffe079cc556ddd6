"""`keygen`: a new secret key."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from veilcap.protection.keys import Key
from veilcap.support.files import PathLike


def keygen(path: PathLike | None = None) -> Key:
    """A new age key. Given a path, it is also written there, and never over another file."""
    key = Key.generate()
    if path is not None:
        key.save(path)
    return key


def keygen_command(
    key: Annotated[Path, Argument(metavar="KEY", help="The file to create.")],
) -> None:
    """Make a key file that only you can read."""
    keygen(key)
    print(f"Wrote {key}. Keep a copy: without it, nobody can reveal what it protects.")
