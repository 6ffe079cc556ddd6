"""Key files, recipients and passphrases."""

import os
import shutil
import subprocess
from pathlib import Path

import bech32
import numpy as np
import pyrage
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from made_photos import EMPTY

from veilcap import Damaged, NewerFormat, UsageError, VeilcapError, protect, recipient, reveal
from veilcap.photos import encode_png
from veilcap.protection.keyring import LEAST_WORK_FACTOR, Keyring
from veilcap.protection.keys import Key, holds_key, read_keys

VECTORS = Path(__file__).parents[1] / "vectors"
SECRET = bytes(range(32))
BOXES = {"boxes": [(2, 3, 9, 9)], "find": "none"}


def public_text(key):
    form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    return key.public_bytes(*form).decode()


def private_text(key):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH
    return key.private_bytes(*form, serialization.NoEncryption()).decode()


def test_a_key_is_private_and_never_replaced_or_shown(veilcap):
    before = Path("my.key").read_text()
    (key,) = read_keys("my.key")
    assert os.name == "nt" or Path("my.key").stat().st_mode & 0o777 == 0o600
    assert veilcap("keygen my.key")[0] == 2 and Path("my.key").read_text() == before
    assert repr(key) == "Key()"
    EMPTY.save("a.png")
    for flag in ("--key", "--to"):
        status, out, err = veilcap(f"protect a.png {flag} {key.identity} -o out")
        assert status == 2 and key.identity[20:] not in out + err


@pytest.mark.skipif(not shutil.which("age-keygen"), reason="needs the program age")
def test_a_new_key_is_an_ordinary_age_key():
    printed = subprocess.check_output(["age-keygen", "-y", "my.key"], text=True)
    assert printed.strip() == recipient("my.key")


def test_any_changed_character_of_a_new_key_is_noticed():
    identity = recipient("my.key", identity=True)
    for place in range(len(identity)):
        other = "Q" if identity[place] != "Q" else "P"
        Path("typed.key").write_text(identity[:place] + other + identity[place + 1 :])
        with pytest.raises(UsageError, match=r"mistyped|not a key file"):
            read_keys("typed.key")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("layout", ["{}", "{} \r\n", 'My key, "{}".\n'])
def test_a_key_loads_however_it_was_saved_and_never_with_a_digit_more_or_less(encoding, layout):
    def saved(text):
        Path("key").write_bytes(layout.format(text).encode(encoding))
        return Path("key")

    digits = SECRET.hex()
    assert read_keys(saved(recipient("my.key", identity=True))) == read_keys("my.key")
    assert read_keys(saved(f"VEILCAP-KEY-1-{digits.upper()}"))[0] == Key.from_secret(SECRET)
    for typed in ("7" + digits, digits + "7", digits[1:], "o" + digits[1:], f"7{digits[:63]}-f"):
        with pytest.raises(UsageError, match="mistyped"):
            read_keys(saved(f"VEILCAP-KEY-1-{typed}"))
        assert holds_key(Path("key"))


@pytest.mark.parametrize("version", [2, 10])
def test_a_newer_key_is_refused_by_name_and_still_counts_as_a_key(version):
    Path("later.key").write_text(f"VEILCAP-KEY-{version}-whatever\n")
    with pytest.raises(NewerFormat, match=f"its format is {version},"):
        read_keys("later.key")
    assert holds_key(Path("later.key"))


def test_a_key_file_may_be_named_like_a_key():
    shutil.copy("my.key", "veilcap-key-1-home.key")
    assert read_keys("veilcap-key-1-home.key") == read_keys("my.key")


def test_a_key_of_format_1_opens_what_its_identity_encrypted_in_place():
    Path("identity.txt").write_text(recipient(VECTORS / "key-1.txt", identity=True))
    without_payload = encode_png(protect(EMPTY, "identity.txt", cipher="aes", **BOXES))
    Path("a.png").write_bytes(without_payload)
    assert np.array_equal(reveal("a.png", VECTORS / "key-1.txt").pixels, EMPTY)


def test_a_recipient_as_a_shell_saves_it():
    Path("ann.pub").write_text(recipient("my.key") + "\r\n", "utf-16")
    assert Keyring(None, "ann.pub").recipients == [recipient("my.key")]


@pytest.fixture(scope="module")
def unusable():
    """Public keys, by what the message must say of each."""
    identity_point = ed25519.Ed25519PublicKey.from_public_bytes((1).to_bytes(32, "little"))
    return [
        ("ecdsa-sha2-nistp256", public_text(ec.generate_private_key(ec.SECP256R1()).public_key())),
        ("1024 bits", public_text(rsa.generate_private_key(65537, 1024).public_key())),
        ("8192 bits", public_text(rsa.RSAPublicNumbers(65537, 2**8191 + 1).public_key())),
        ("degenerate", bech32.bech32_encode("age", bech32.convertbits(bytes(32), 8, 5))),
        ("degenerate", public_text(identity_point)),
        ("age1yubikey", "age1yubikey1" + "q" * 59),
        ("sk-ssh-ed25519@openssh.com", "sk-ssh-ed25519@openssh.com AAAA"),
        ("mistyped", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5"),
        ("mistyped", "age1" + "q" * 58),
    ]


def test_a_recipient_that_age_cannot_use_is_named_with_its_cause(unusable):
    for cause, text in unusable:
        Path("team.pub").write_text(f"# the team\n{recipient('my.key')}\n{text}\n")
        with pytest.raises(UsageError, match=f"team.pub, line 3: .*{cause}"):
            Keyring(None, "team.pub")


def test_a_secret_key_that_age_cannot_use_is_one_line(veilcap):
    EMPTY.save("a.png")
    for key in (ec.generate_private_key(ec.SECP256R1()), rsa.generate_private_key(65537, 1024)):
        Path("id").write_text(private_text(key))
        status, _, err = veilcap("protect a.png --key id -o out")
        assert status == 2 and err.startswith("error: id: ") and err.count("\n") == 1


def test_a_passphrase_that_costs_too_much_here_is_not_called_damage():
    content = (VECTORS / "sharing/passphrase.jpg").read_bytes()
    start = content.index(b"\n", content.index(b"-> scrypt")) - 2
    Path("slow.jpg").write_bytes(content[:start] + b"40" + content[start + 2 :])
    with pytest.raises(VeilcapError, match=r"2\^40.*age -d") as refusal:
        reveal("slow.jpg", passphrase="correct horse")
    assert not isinstance(refusal.value, Damaged) and "damage" not in str(refusal.value)


def test_a_stalled_machine_never_gives_a_weak_passphrase(monkeypatch):
    def choosing(*factors):
        files = (b"age-encryption.org/v1\n-> scrypt salt %d\n" % factor for factor in factors)
        monkeypatch.setattr(pyrage.passphrase, "encrypt", lambda *_: next(files))

    choosing(13, LEAST_WORK_FACTOR - 1, 18)
    assert Keyring(None, (), "words").encrypt(b"").endswith(b" 18\n")
    choosing(*[13] * 9)
    with pytest.raises(VeilcapError, match="too slow or too busy"):
        Keyring(None, (), "words").encrypt(b"")


def test_a_stored_age_key_reveals_what_it_encrypted_in_place():
    y, x, channel = np.indices((12, 16, 3))
    revealed = reveal(VECTORS / "aes-age-key.png", VECTORS / "key-age.txt")
    assert np.array_equal(revealed.pixels, (16 * x + 7 * y + 60 * channel) % 256)
