"""Key files, and encrypting for others in the age format (age-encryption.org/v1), whose cryptography is pyrage's."""

import os
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bech32 import bech32_encode, convertbits
from cryptography.hazmat.primitives import serialization
from pyrage import (
    DecryptError,
    IdentityError,
    RecipientError,
    decrypt,
    encrypt,
    passphrase,
    ssh,
    x25519,
)

from veilcap.encryption.aes import KEY_BYTES, derive
from veilcap.protection.container import damaged
from veilcap.support.errors import AlreadyExists, UsageError, WrongKey, cause, check_format
from veilcap.support.files import PathLike, Paths, write_bytes

_PREFIX = "VEILCAP-KEY-"
_LINE = re.compile(rf"{_PREFIX}([1-9]\d*)-(\S*)".encode(), re.IGNORECASE)
_DIGITS = re.compile(rb"([0-9a-fA-F]{64})\W*")  # a key may be quoted in a note
_SECRET = re.compile(
    r"AGE-SECRET-KEY-1\w+|-----BEGIN [A-Z ]*PRIVATE KEY-----.*?-----END [A-Z ]*-----", re.DOTALL
)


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
            if re.search(
                f"{_PREFIX}1-|AGE-SECRET-KEY-1", str(path).upper()
            ):  # which the message must not repeat
                raise UsageError("give the path of the key file, not the key itself") from None
            raise UsageError(
                f"{path}: cannot read the key ({error.strerror}); `veilcap keygen` makes one"
            ) from None
        if len(found) != 1:
            raise UsageError(
                f"{path}: not a key file, as it holds {len(found)} keys; `veilcap keygen` makes one"
            )
        check_format(path, int(found[0][0]), 1)
        if not (digits := _DIGITS.fullmatch(typed := found[0][1])):
            raise UsageError(
                f"{path}: a mistyped key: its {len(typed)} characters are not 64 digits of 0-9 and a-f"
            )
        return cls(bytes.fromhex(digits[1].decode()))

    def save(self, path: PathLike) -> None:
        """Write a new file that only its owner can read. Losing a key loses its photos, so nothing is replaced."""
        try:
            write_bytes(
                Path(path),
                f"{_PREFIX}1-{self.secret.hex()}\n".encode(),
                replace=False,
                private=True,
            )
        except AlreadyExists:
            raise UsageError(
                f"{path}: already exists, and a key file is never overwritten"
            ) from None


def holds_key(path: Path) -> bool:
    return path.is_file() and bool(_lines(path) or _SECRET.search(_text(path, 8192)))


def _lines(path: Path) -> list[tuple[bytes, bytes]]:
    """Each key's version and digits. As in `_text`, zero bytes do not count."""
    with path.open("rb") as stream:
        return _LINE.findall(stream.read(4096).replace(b"\0", b""))


class Keyring:
    """A key (ours, age's or SSH's) and recipients, or else a passphrase. It holds text, which can go to a worker."""

    def __init__(
        self, key: Key | PathLike | None, to: Paths = (), phrase: str | None = None
    ) -> None:
        if not isinstance(key, Key | PathLike | None) or not isinstance(phrase, str | None):
            raise UsageError(
                "the key is a key file's path, or what `keygen` returned, and a passphrase is text"
            )
        if bool(key or to) == bool(phrase):
            raise UsageError(
                "give --key (or to protect, --to), or else only a --passphrase, which is not empty"
            )
        self.phrase, self.identities = (
            phrase,
            _SECRET.findall(_text(key)) if isinstance(key, PathLike) else [],
        )
        self.key = key if not isinstance(key, PathLike) else None
        if isinstance(key, PathLike) and (not self.identities or _lines(Path(key))):
            self.key = Key.load(key)
        if self.key:
            groups = convertbits(derive(self.key.secret, b"", "age"), 8, 5) or []
            own = bech32_encode("age-secret-key-", groups).upper()
            self.identities = list(dict.fromkeys([own, *self.identities]))
        self.recipients = [_public_key(identity, key) for identity in self.identities]
        self.recipients += [
            line
            for each in ([to] if isinstance(to, PathLike) else to or ())
            for line in _listed(str(each))
        ]

    def encrypt(self, plain: bytes) -> bytes:
        if self.phrase:
            return passphrase.encrypt(plain, self.phrase)
        return encrypt(plain, list(map(_recipient, self.recipients)))

    def decrypt(self, sealed: bytes, name: str) -> bytes:
        identities = list(map(_identity, self.identities))
        try:
            return (
                passphrase.decrypt(sealed, self.phrase)
                if self.phrase
                else decrypt(sealed, identities)
            )
        except (DecryptError, OSError) as error:
            if str(error) not in ("No matching keys found", "Decryption failed"):
                raise damaged(name, f"its encrypted part does not open ({cause(error)})") from None
            needed = "passphrase" if b"\n-> scrypt " in sealed[:40] else "key"
            raise WrongKey(
                f"{name}: wrong key: it was protected with a {needed} that was not given"
            ) from None


def _listed(given: str) -> list[str]:
    """A public key, or those in a file of them."""
    try:
        return list(
            filter(
                _recipient, re.findall(r"(?m)^\s*([^#\s].*?)\s*$", _text(given) or given) or [""]
            )
        )
    except RecipientError:
        shown = (
            "a secret key"
            if re.search(r"SECRET-KEY|-KEY-\d|PRIVATE KEY", given.upper())
            else repr(given)
        )
        raise UsageError(
            f"{shown} is no recipient: give age1..., ssh-ed25519 ..., ssh-rsa ... or their file"
        ) from None


def _public_key(identity: str, path: object) -> str:
    try:
        if isinstance(parsed := _identity(identity), x25519.Identity):
            return str(parsed.to_public())
    except IdentityError as error:
        raise UsageError(f"{path}: cannot use this key ({error})") from None
    load: Any = (
        serialization.load_ssh_private_key
        if "OPENSSH" in identity
        else serialization.load_pem_private_key
    )
    public = load(identity.encode(), None).public_key()
    return str(
        public.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH),
        "ascii",
    )


def _recipient(text: str) -> Any:
    return (ssh if text.startswith("ssh-") else x25519).Recipient.from_str(text)


def _identity(text: str) -> Any:
    return (
        x25519.Identity.from_str(text)
        if text.startswith("AGE-")
        else ssh.Identity.from_buffer(f"{text}\n".encode())
    )


def _text(path: PathLike, most: int = -1) -> str:
    """A key is ASCII, so without its zero bytes it is the same in UTF-16. What is no file has no text."""
    if not os.path.isfile(path):  # noqa: PTH113 (which raises for a long name)
        return ""
    with Path(path).open("rb") as stream:
        return stream.read(most).replace(b"\0", b"").decode("ascii", "ignore")
