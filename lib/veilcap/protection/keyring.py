"""Who can open a file. The format is age's (age-encryption.org/v1), and pyrage encrypts."""

import os
import re

import pyrage
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from veilcap.protection import recipients
from veilcap.protection.keys import Key, is_secret, key_text, read_keys
from veilcap.support.errors import Damaged, UsageError, VeilcapError, WrongKey, cause
from veilcap.support.files import PathLike, Paths

# A guess at a passphrase takes 2**factor rounds of scrypt. pyrage times the machine to choose the
# factor, and again to decide what it will open. A stall spoils that timing, so both are retried.
LEAST_WORK_FACTOR = 17
TIMINGS = 5
_WORK_FACTOR = re.compile(rb"age-encryption.org/v1\n-> scrypt \S+ (\d+)\n")


class Keyring:
    """A key and recipients, or else a passphrase. It holds only text, so it can go to a worker."""

    def __init__(
        self, key: Key | PathLike | None, to: Paths = (), passphrase: str | None = None
    ) -> None:
        if not isinstance(key, Key | PathLike | None) or not isinstance(passphrase, str | None):
            raise UsageError(
                "the key is a key file's path, or what `keygen` returned, and a passphrase is text"
            )
        if bool(key or to) == bool(passphrase):
            raise UsageError(
                "give --key (or to protect, --to), or else only a --passphrase, which is not empty"
            )
        self.passphrase = passphrase
        self.keys: list[Key] = []
        if isinstance(key, Key):
            self.keys = [key]
        elif key:
            self.keys = read_keys(key)

        public_keys = [own.recipient for own in self.keys]
        for given in [to] if isinstance(to, PathLike) else to or ():
            public_keys += _public_keys(str(given))
        self.recipients = list(dict.fromkeys(public_keys))

    def fingerprint(self) -> list[str]:
        """What tells this keyring from another, and is no quicker way to guess its passphrase."""
        if self.passphrase:
            scrypt = Scrypt(b"veilcap/v1/fingerprint", 32, n=2 ** (LEAST_WORK_FACTOR + 1), r=8, p=1)
            return [scrypt.derive(self.passphrase.encode()).hex()]
        return sorted(self.recipients)

    def encrypt(self, plain: bytes) -> bytes:
        if not self.passphrase:
            return pyrage.encrypt(plain, [recipients.for_age(each) for each in self.recipients])
        for _ in range(TIMINGS):
            encrypted = pyrage.passphrase.encrypt(plain, self.passphrase)
            if _work_factor(encrypted) >= LEAST_WORK_FACTOR:
                return encrypted
        raise VeilcapError(
            "this machine is too slow or too busy to make a passphrase hard to guess; "
            "try again, or use a key from `veilcap keygen`"
        )

    def decrypt(self, encrypted: bytes, name: str) -> bytes:
        """`name` is the file's, for messages."""
        for _ in range(TIMINGS):
            try:
                if self.passphrase:
                    return pyrage.passphrase.decrypt(encrypted, self.passphrase)
                return pyrage.decrypt(encrypted, [key.for_age() for key in self.keys])
            except (pyrage.DecryptError, OSError) as error:
                if "Excessive work" not in str(error):
                    raise _refusal(error, encrypted, name) from None
        raise VeilcapError(
            f"{name}: its passphrase needs more work (2^{_work_factor(encrypted)}) than this "
            "machine attempts. Reveal it on a faster or idle one, or with the program age: "
            "LC_ALL=C sed '1,/^veilcap.envelope.1$/d' FILE | age -d | tar -x"
        )


def _refusal(error: Exception, encrypted: bytes, name: str) -> VeilcapError:
    if str(error) in ("No matching keys found", "Decryption failed"):
        needed = "passphrase" if _work_factor(encrypted) else "key"
        return WrongKey(f"{name}: wrong key: it was protected with a {needed} that was not given")
    return Damaged(
        f"{name}: the file is damaged: its encrypted part does not open ({cause(error)})"
    )


def _work_factor(encrypted: bytes) -> int:
    """That of an age file for a passphrase, and 0 for any other."""
    found = _WORK_FACTOR.match(encrypted)
    return int(found[1]) if found else 0


def _public_keys(given: str) -> list[str]:
    """A public key, or those in a file of them."""
    lines = {repr(given): given.strip()}  # by where each stands
    if os.path.isfile(given):  # noqa: PTH113 (Path.is_file raises for a name as long as a key)
        lines = {}
        for number, line in enumerate(key_text(given).splitlines(), 1):
            if line.strip() and not line.lstrip().startswith("#"):
                lines[f"{given}, line {number}"] = line.strip()
        if not lines:
            raise UsageError(f"{given}: holds no public key")

    for where, line in lines.items():
        if is_secret(line) or "PRIVATE KEY" in line:
            raise UsageError(
                "--to was given a secret key; `veilcap recipient` prints its public half"
            )
        try:
            recipients.check_recipient(line)
        except UsageError as error:
            raise UsageError(f"{where}: {error}") from None
    return list(lines.values())
