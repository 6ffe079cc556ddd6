"""Key files."""

import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from veilcap.encryption.aes import KEY_BYTES
from veilcap.errors import AlreadyExists, UsageError, check_format
from veilcap.files import PathLike, write_bytes

_PREFIX = "VEILCAP-KEY-"
_LINE = re.compile(rf"{_PREFIX}([1-9]\d*)-(\S*)".encode(), re.IGNORECASE)
_DIGITS = re.compile(rb"([0-9a-fA-F]{64})\W*")  # a key may be quoted in a note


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
            found = _lines(Path(path))
        except OSError as error:
            if f"{_PREFIX}1-" in str(path).upper():  # which the message must not repeat
                raise UsageError("give the path of the key file, not the key itself") from None
            raise UsageError(f"{path}: cannot read the key ({error.strerror}); `veilcap keygen` makes one") from None
        if len(found) != 1:
            raise UsageError(f"{path}: not a key file, as it holds {len(found)} keys; `veilcap keygen` makes one")
        check_format(path, int(found[0][0]), 1)
        if not (digits := _DIGITS.fullmatch(typed := found[0][1])):
            raise UsageError(f"{path}: a mistyped key: its {len(typed)} characters are not 64 digits of 0-9 and a-f")
        return cls(bytes.fromhex(digits[1].decode()))

    def save(self, path: PathLike) -> None:
        """Write a new file that only its owner can read. Losing a key loses its photos, so nothing is replaced."""
        try:
            write_bytes(Path(path), f"{_PREFIX}1-{self.secret.hex()}\n".encode(), replace=False, private=True)
        except AlreadyExists:
            raise UsageError(f"{path}: already exists, and a key file is never overwritten") from None


def holds_key(path: Path) -> bool:
    return path.is_file() and bool(_lines(path))


def _lines(path: Path) -> list[tuple[bytes, bytes]]:
    """Each key's version and digits. A key is ASCII, so without its zero bytes it is the same in UTF-16."""
    with path.open("rb") as stream:
        return _LINE.findall(stream.read(4096).replace(b"\0", b""))
