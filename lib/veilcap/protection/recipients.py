"""Public keys, and why age cannot encrypt for some of them."""

from bech32 import bech32_decode, convertbits
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from pyrage import RecipientError, ssh, x25519

from veilcap.support.errors import UsageError

RSA_BITS = range(2048, 4097)  # what pyrage takes
_PRIME = 2**255 - 19  # of the curve that X25519 and Ed25519 share
_USABLE = "give age1..., ssh-ed25519 ..., ssh-rsa ..., or a file of them"


def for_age(recipient: str) -> x25519.Recipient | ssh.Recipient:
    if recipient.startswith("ssh-"):
        return ssh.Recipient.from_str(recipient)
    return x25519.Recipient.from_str(recipient)


def check_recipient(recipient: str) -> None:
    """Raise a `UsageError` that names the cause, if age cannot encrypt for this public key."""
    kind = recipient.partition(" ")[0]
    try:
        if kind.lower().startswith("age1"):
            _check_age(recipient)
        elif kind in ("ssh-ed25519", "ssh-rsa"):
            _check_ssh(recipient)
        elif kind.startswith(("ssh-", "ecdsa-", "sk-")):
            raise UsageError(f"age cannot use a key of the kind {kind}; {_USABLE}")
        else:
            raise UsageError(f"no such file, and no public key; {_USABLE}")
        for_age(recipient)
    except UsageError:
        raise
    except (RecipientError, ValueError):
        raise UsageError("a mistyped or incomplete public key") from None


def _check_age(recipient: str) -> None:
    # A plugin's keys, such as a YubiKey's, begin with age1, its name and another 1.
    prefix = recipient.lower().rpartition("1")[0]
    if prefix.removeprefix("age1").isalpha() and len(recipient) > 64:
        raise UsageError(f"veilcap cannot use a key of the kind {prefix}; {_USABLE}")
    _, groups = bech32_decode(recipient)
    _check_point(bytes(convertbits(groups or [], 5, 8, pad=False) or []))


def _check_ssh(recipient: str) -> None:
    public = load_ssh_public_key(recipient.encode())
    if isinstance(public, rsa.RSAPublicKey) and public.key_size not in RSA_BITS:
        raise UsageError(
            f"an RSA key of {public.key_size} bits, where age takes {RSA_BITS[0]} to {RSA_BITS[-1]}"
        )
    if isinstance(public, ed25519.Ed25519PublicKey):
        # age turns it into an X25519 key, by the map u = (1 + y) / (1 - y) of RFC 7748.
        y = int.from_bytes(public.public_bytes_raw(), "little") % 2**255
        u = (1 + y) * pow(1 - y, _PRIME - 2, _PRIME) % _PRIME
        _check_point(u.to_bytes(32, "little"))


def _check_point(point: bytes) -> None:
    """A few points give everyone the same shared secret, and pyrage crashes on them."""
    public = X25519PublicKey.from_public_bytes(point)
    try:
        X25519PrivateKey.generate().exchange(public)
    except ValueError:
        raise UsageError("a degenerate public key, which would keep nothing secret") from None
