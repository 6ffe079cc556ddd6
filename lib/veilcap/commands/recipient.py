"""`recipient`: the public half of a key."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from veilcap.protection.keyring import Keyring
from veilcap.protection.keys import Key
from veilcap.support.files import PathLike


def recipient(key: Key | PathLike, *, identity: bool = False) -> str:
    """A key's public half, for `protect(to=...)`; with `identity`, its secret half for age."""
    keyring = Keyring(key)
    if identity:
        return "\n".join(dict.fromkeys(own.identity for own in keyring.keys))
    return "\n".join(keyring.recipients)


def recipient_command(
    key: Annotated[Path, Argument(metavar="KEY", help="A key from `veilcap keygen`, age or SSH.")],
    identity: Annotated[
        bool, Option("--identity", help="Print the SECRET key instead, for `age -i`.")
    ] = False,
) -> None:
    """Print a key's public recipient, which others give to `protect --to`."""
    print(recipient(key, identity=identity))
