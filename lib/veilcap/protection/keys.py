"""Secret keys and their files: age's, SSH's, and those of key format 1 (docs/file-format.md)."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from bech32 import bech32_decode, bech32_encode, convertbits
from cryptography.hazmat.primitives import serialization
from pyrage import IdentityError, ssh, x25519

from veilcap.encryption.aes import derive
from veilcap.protection.recipients import check_recipient
from veilcap.support.errors import AlreadyExists, UsageError, cause, check_format
from veilcap.support.files import PathLike, write_bytes

_AGE_KEY = re.compile(r"AGE-SECRET-KEY-1\w+", re.IGNORECASE)
_SSH_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?-----END [A-Z ]*-----", re.DOTALL)
_NUMBERED_KEY = re.compile(r"VEILCAP-KEY-([1-9]\d*)-(\S*)", re.IGNORECASE)  # version, digits
_DIGITS = re.compile(r"([0-9a-fA-F]{64})\W*")  # a key may be quoted in a note
_LONGEST_KEY_FILE = 65_536


@dataclass(frozen=True)
class Key:
    """A secret key, which its `repr` never shows.

    `identity` is the key as age takes it. `secret` is the 32 bytes that encrypt regions in place,
    which an SSH key lacks.
    """

    identity: str = field(repr=False)
    secret: bytes | None = field(default=None, repr=False)

    @classmethod
    def generate(cls) -> "Key":
        return cls.from_age(str(x25519.Identity.generate()))

    @classmethod
    def from_age(cls, identity: str) -> "Key":
        _, groups = bech32_decode(identity)
        if groups is None:
            raise UsageError("a mistyped key: its checksum is wrong")
        scalar = bytes(convertbits(groups, 5, 8, pad=False) or [])
        return cls(identity, derive(scalar, b"", "in-place"))

    @classmethod
    def from_secret(cls, secret: bytes) -> "Key":
        """A key of format 1, whose age identity is derived from its 32 bytes."""
        groups = convertbits(derive(secret, b"", "age"), 8, 5) or []
        return cls(bech32_encode("age-secret-key-", groups).upper(), secret)

    @property
    def recipient(self) -> str:
        """The public half."""
        parsed = self.for_age()
        if isinstance(parsed, x25519.Identity):
            return str(parsed.to_public())
        if "OPENSSH" in self.identity:
            public = serialization.load_ssh_private_key(self.identity.encode(), None).public_key()
        else:
            private = serialization.load_pem_private_key(self.identity.encode(), None)
            public = private.public_key()  # type: ignore[assignment]
        form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        return public.public_bytes(*form).decode()

    def for_age(self) -> x25519.Identity | ssh.Identity:
        if self.identity.startswith("AGE-"):
            return x25519.Identity.from_str(self.identity)
        return ssh.Identity.from_buffer(f"{self.identity}\n".encode())

    def save(self, path: PathLike) -> None:
        """Write an age key file that only its owner can read."""
        text = f"# public key: {self.recipient}\n{self.identity}\n"
        try:
            # Losing a key loses its photos, so nothing is ever replaced.
            write_bytes(Path(path), text.encode(), replace=False, private=True)
        except AlreadyExists:
            raise UsageError(
                f"{path}: already exists, and a key file is never overwritten"
            ) from None


def read_keys(path: PathLike) -> list[Key]:
    """All the keys in a file, of which there is at least one."""
    if is_secret(str(path)) and not os.path.lexists(path):
        raise UsageError("give the path of the key file, not the key itself")
    try:
        text = key_text(path)
        keys = _numbered_keys(text, path)
        keys += [Key.from_age(found.upper()) for found in _AGE_KEY.findall(text)]
        keys += [Key(found) for found in _SSH_KEY.findall(text)]
        for key in keys:
            check_recipient(key.recipient)
    except OSError as error:
        raise UsageError(
            f"{path}: cannot read the key ({error.strerror}); `veilcap keygen` makes one"
        ) from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except (IdentityError, ValueError) as error:
        raise UsageError(
            f"{path}: cannot use this key ({cause(error)}); "
            "an SSH key must be Ed25519 or RSA, and have no passphrase"
        ) from None
    if not keys:
        raise UsageError(f"{path}: not a key file; `veilcap keygen` makes one")
    return keys


def holds_key(path: Path) -> bool:
    return path.is_file() and is_secret(key_text(path))


def is_secret(text: str) -> bool:
    """Whether the text holds a secret key, and so must not be repeated in a message."""
    return any(pattern.search(text) for pattern in (_AGE_KEY, _SSH_KEY, _NUMBERED_KEY))


def key_text(path: PathLike) -> str:
    """A key is ASCII, so without its zero bytes it reads the same when a shell saved UTF-16."""
    with Path(path).open("rb") as stream:
        content = stream.read(_LONGEST_KEY_FILE)
    return content.replace(b"\0", b"").decode("ascii", "ignore")


def _numbered_keys(text: str, path: PathLike) -> list[Key]:
    keys = []
    for version, typed in _NUMBERED_KEY.findall(text):
        check_format(path, int(version), 1)
        digits = _DIGITS.fullmatch(typed)
        if not digits:
            raise UsageError(
                f"a mistyped key: its {len(typed)} characters are not 64 digits of 0-9 and a-f"
            )
        key = Key.from_secret(bytes.fromhex(digits[1]))
        # Its identity can be handed out alone, and what that encrypts in place must open too.
        keys += [key, Key.from_age(key.identity)]
    return keys
