"""Key files."""

import os
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from veilcap.encryption.aes import KEY_BYTES
from veilcap.errors import UsageError, check_format
from veilcap.files import PathLike, make_folder

_PREFIX = "VEILCAP-KEY-1-"
_LINE = re.compile(rf"{_PREFIX}([0-9a-f]{{{2 * KEY_BYTES}}})".encode(), re.IGNORECASE)
_LATER = re.compile(rb"VEILCAP-KEY-(?!1-)([1-9]\d*)-", re.IGNORECASE)


@dataclass(frozen=True)
class Key:
    """32 secret bytes, which its `repr` never shows."""

    secret: bytes = field(repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.secret, bytes) or len(self.secret) != KEY_BYTES:
            raise UsageError(f"a key is {KEY_BYTES} bytes")

    @classmethod
    def generate(cls) -> "Key":
        return cls(secrets.token_bytes(KEY_BYTES))

    @classmethod
    def load(cls, path: PathLike) -> "Key":
        try:
            with Path(path).open("rb") as stream:
                found = _LINE.findall(start := stream.read(4096))
        except OSError as error:
            if _PREFIX in str(path).upper():  # which the message must not repeat
                raise UsageError("give the path of the key file, not the key itself") from None
            raise UsageError(f"{path}: cannot read the key ({error.strerror}); `veilcap keygen` makes one") from None
        if not found and (later := _LATER.search(start)):
            check_format(path, int(later[1]), 1)
        if len(found) != 1:
            raise UsageError(f"{path}: not a key file; `veilcap keygen` makes one")
        return cls(bytes.fromhex(found[0].decode()))

    def save(self, path: PathLike) -> None:
        """Write a new file that only its owner can read. Losing a key loses its photos, so nothing is replaced."""
        path = Path(path)
        make_folder(path.parent)
        try:
            stream = open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
        except FileExistsError:
            raise UsageError(f"{path}: already exists, and a key file is never overwritten") from None
        try:
            with stream:
                stream.write(f"{_PREFIX}{self.secret.hex()}\n".encode())
                stream.flush()
                os.fsync(stream.fileno())
        except BaseException:
            path.unlink()
            raise


def holds_key(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        start = stream.read(4096)
    return bool(_LINE.search(start) or _LATER.search(start))
