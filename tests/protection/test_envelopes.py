"""Envelopes, recipients and cells: what goes in comes back, and nothing else shows."""

import hashlib
import io
import json
import shutil
import struct
import subprocess
import tarfile
import warnings
from functools import partial
from pathlib import Path

import bech32
import cv2
import numpy as np
import pillow_heif
import pyrage
import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from PIL import Image, ImageCms
from PIL.ExifTags import GPS, IFD, Base
from reedsolo import RSCodec

import veilcap
from veilcap import (
    Damaged,
    NotProtected,
    UsageError,
    VeilcapError,
    WrongKey,
    keygen,
    recipient,
    reveal,
)
from veilcap.data.samples import sample
from veilcap.protection.keyring import Keyring
from veilcap.protection.keys import Key

protect = partial(veilcap.protect, find="none")
pytestmark = pytest.mark.filterwarnings("ignore::veilcap.VeilcapWarning")
VECTORS = Path(__file__).parents[1] / "vectors" / "sharing"
MANIFEST = json.loads((VECTORS / "vectors.json").read_text("utf-8"))
KEY = Key.from_secret(bytes.fromhex(MANIFEST["key"]))
PHOTO = Image.fromarray(sample("astronaut").pixels)
FACE, SEAM = (168, 55, 114, 130), b"\nveilcap/envelope/1\n"


@pytest.fixture(autouse=True)
def _a_photo(_in_a_folder_with_a_key):
    PHOTO.save("a.jpg")


def psnr(one, other):
    return 10 * np.log10(255**2 / np.mean((np.asarray(one, float) - np.asarray(other, float)) ** 2))


def front(path):
    return Path(path).read_bytes().split(SEAM)[0]


def chat(image, longest, kind="JPEG", resample=Image.Resampling.BICUBIC):
    size = tuple(side * longest // max(image.size) for side in image.size)
    if resample == "opencv nearest":
        image = Image.fromarray(
            cv2.resize(np.asarray(image), size, interpolation=cv2.INTER_NEAREST)
        )
    image.resize(size, None if isinstance(resample, str) else resample).save(
        stream := io.BytesIO(), kind, quality=70
    )
    return Image.open(stream)


@pytest.mark.parametrize("name", ["Zoë at 5.HEIC", "b.png", "c.JPEG", "no-suffix"])
def test_the_original_returns_byte_for_byte_under_its_own_name(name):
    pillow_heif.register_heif_opener()
    PHOTO.crop((100, 0, 356, 192)).save(
        name, {"HEIC": "HEIF", "JPEG": "JPEG"}.get(name[-4:], "PNG")
    )
    protect(name, KEY, "sent.jpg", boxes=[(64, 48, 112, 128)], format="jpeg", size=128)
    with Image.open("sent.jpg") as seen:
        assert (seen.format, seen.size) == ("JPEG", (128, 96))
        assert abs(np.asarray(seen)[34:78, 34:78].astype(int) - 128).max() <= 2
    assert reveal("sent.jpg", KEY, "back").size == (256, 192)
    assert [(file.name, file.read_bytes()) for file in Path("back").iterdir()] == [
        (name, Path(name).read_bytes())
    ]


def test_a_chosen_name_must_suit_what_is_written():
    protected = protect("a.jpg", KEY, boxes=[FACE], format="jpeg")
    reveal(protected, KEY, "b.jpeg")
    with pytest.warns(veilcap.VeilcapWarning, match="b.png: holds only the pixels of a.jpg"):
        reveal(protected, KEY, "b.png")
    assert Path("b.jpeg").read_bytes() == Path("a.jpg").read_bytes()
    assert np.array_equal(Image.open("b.png"), Image.open("a.jpg"))
    with pytest.raises(UsageError):
        reveal(protected, KEY, "b.heic")


def test_an_array_returns_as_its_pixels():
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 4), np.uint8)
    assert np.array_equal(
        reveal(protect(pixels, KEY, boxes=[(2, 3, 9, 9)], format="jpeg"), KEY).pixels, pixels
    )


@pytest.mark.parametrize("size", [None, 333, 100])
def test_the_picture_does_not_depend_on_the_regions(size):
    other = np.array(PHOTO)
    other[55:185, 168:282] ^= 255
    one, two = (
        protect(each, KEY, boxes=[FACE], format="jpeg", size=size).content
        for each in (PHOTO, other)
    )
    assert one.split(SEAM)[0] == two.split(SEAM)[0]


@pytest.mark.parametrize("keep", [False, True])
def test_metadata_shows_only_if_asked_and_never_a_picture(keep):
    PHOTO.resize((32, 32)).save(thumbnail := io.BytesIO(), "JPEG")
    exif = Image.Exif()
    exif.update({Base.Model: "Phone 9", Base.Orientation: 6, Base.JPEGTables: thumbnail.getvalue()})
    exif[IFD.Exif] = {Base.DateTimeOriginal: "2020:01:02 03:04:05", Base.MakerNote: b"ab"}
    exif[IFD.Exif][Base.UserComment] = thumbnail.getvalue()
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: (43.0, 28.0, 2.5)}
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    extras = {"exif": exif, "xmp": b"<x>Phone 9</x>", "icc_profile": profile, "comment": "Phone 9"}
    PHOTO.crop((0, 0, 400, 300)).save(
        "b.jpg", "MPO", save_all=True, append_images=[PHOTO], **extras
    )
    protect("b.jpg", KEY, "out", boxes=[FACE], format="jpeg", keep_metadata=keep)
    picture, seen = front("out/b.jpg"), Image.open("out/b.jpg")
    assert (
        picture.count(b"\xff\xd8\xff") == 1
        and picture.count(b"Phone 9") == keep
        and seen.size == (300, 400)
    )
    assert [marker for marker, _ in seen.applist] == ["APP0", "APP1"][: 1 + keep]
    if keep:
        kept = seen.getexif()
        assert (
            kept.get_ifd(IFD.Exif) == {Base.DateTimeOriginal: "2020:01:02 03:04:05"}
            and Base.Orientation not in kept
        )
        assert kept.get_ifd(IFD.GPSInfo)[GPS.GPSLatitude] == (43, 28, 2.5)


def test_a_shrunk_photo_grows_by_a_third_at_most():
    PHOTO.resize((1536, 1536)).save("b.jpg", quality=85)
    protect("b.jpg", KEY, "out", boxes=[FACE], size=780)
    assert Path("out/b.jpg").stat().st_size <= Path("b.jpg").stat().st_size * 4 / 3


@pytest.mark.parametrize("name", ["../up.jpg", "/top.jpg", "in/side.jpg", ".profile", ".."])
def test_a_name_in_the_payload_stays_in_the_output_folder(name):
    picture, member = front(VECTORS / "envelope.jpg") + SEAM, tarfile.TarInfo(name)
    member.size, member.pax_headers = (
        Path("a.jpg").stat().st_size,
        {"comment": hashlib.sha256(picture).hexdigest()},
    )
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        archive.addfile(member, io.BytesIO(Path("a.jpg").read_bytes()))
    Path("sent.jpg").write_bytes(picture + Keyring(KEY).encrypt(stream.getvalue()))
    with pytest.raises(Damaged, match="plain name"):
        reveal("sent.jpg", KEY, "back")


def other_keys():
    """Files of age's and SSH's keys, with their public halves."""
    identity = pyrage.x25519.Identity.generate()
    Path("age.txt").write_text(
        f"# created: today\n# public key: {identity.to_public()}\n{identity}\n"
    )
    public = {"age.txt": str(identity.to_public())}
    for name, key in {
        "id_ed25519": ed25519.Ed25519PrivateKey.generate(),
        "id_rsa": rsa.generate_private_key(65537, 2048),
    }.items():
        form = (
            serialization.Encoding.PEM,
            serialization.PrivateFormat.OpenSSH,
            serialization.NoEncryption(),
        )
        Path(name).write_bytes(key.private_bytes(*form))
        public[name] = (
            key.public_key()
            .public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
            .decode()
        )
    return public


def test_each_recipient_opens_it_and_nobody_else():
    public = other_keys()
    assert {name: recipient(name) for name in public} == public
    Path("id_rsa.pub").write_text(f"# Ann\n\n{public['id_rsa']} ann@home\n")
    protect(
        "a.jpg",
        output="out",
        to=[recipient(KEY), public["age.txt"], public["id_ed25519"], "id_rsa.pub"],
        boxes=[FACE],
    )
    for key in (KEY, *public):
        assert reveal("out/a.jpg", key).content == Path("a.jpg").read_bytes()
    for wrong in ({"key": keygen()}, {"passphrase": "a guess"}):
        with pytest.raises(WrongKey):
            reveal("out/a.jpg", output="back", **wrong)
    with pytest.raises(WrongKey):
        reveal(protect("a.jpg", KEY, boxes=[FACE]), "age.txt")
    assert not Path("back").exists()


def test_a_png_can_be_for_someone_else_too():
    protect("a.jpg", KEY, "b.png", to=recipient(friend := keygen()), boxes=[FACE])
    assert Image.open("b.png").format == "PNG"
    assert (
        reveal("b.png", friend).content
        == reveal("b.png", KEY).content
        == Path("a.jpg").read_bytes()
    )


@pytest.mark.skipif(
    not (shutil.which("age") and shutil.which("sh")), reason="needs the program age"
)
def test_the_program_age_opens_it_without_veilcap():
    public = other_keys()
    Path("ours.txt").write_text(recipient(KEY, identity=True))
    protect("a.jpg", KEY, "sent.jpg", to=list(public.values()), boxes=[FACE])
    for key in ("ours.txt", *public):
        line = (
            f"LC_ALL=C sed '1,/^veilcap.envelope.1$/d' sent.jpg | age -d -i {key} | tar -xO a.jpg"
        )
        assert (
            subprocess.run(["sh", "-c", line], capture_output=True, check=True).stdout
            == Path("a.jpg").read_bytes()
        )


@pytest.mark.parametrize(
    "call",
    [
        {},
        {"passphrase": ""},
        {"key": KEY, "passphrase": "both"},
        {"to": "age1mistyped"},
        {"to": recipient(KEY, identity=True)},
        {"key": KEY, "format": "gif"},
        {"key": KEY, "format": "jpeg", "cipher": "drpe"},
        {"key": KEY, "size": 0},
        {"key": KEY, "survive": "jpeg", "size": 800},
        {"key": KEY, "survive": "fax"},
        {"key": KEY, "format": "jpeg", "output": "b.png"},
    ],
)
def test_a_wrong_call_is_refused_without_repeating_a_secret(call):
    with pytest.raises(UsageError) as refusal:
        protect("a.jpg", boxes=[FACE], **call)
    assert "AGE-SECRET" not in str(refusal.value)


def test_an_envelope_is_not_protected_twice():
    protect("a.jpg", KEY, "b.jpg", boxes=[FACE], format="jpeg")
    with pytest.raises(VeilcapError, match="already protected"):
        protect("b.jpg", KEY, boxes=[FACE])


@pytest.fixture(scope="module")
def carried():
    photo = PHOTO.crop((0, 0, 512, 384)).resize((2400, 1800))
    return photo, Image.open(
        io.BytesIO(protect(photo, KEY, boxes=[(850, 330, 400, 450)], survive="jpeg").content)
    )


@pytest.mark.parametrize(
    ("longest", "kind", "resample"),
    [(1080, "JPEG", 0), (1080, "WEBP", 2), (1111, "JPEG", "opencv nearest"), (1600, "WEBP", 1)],
)
def test_a_region_returns_after_a_chat_app(carried, longest, kind, resample):
    photo, sent = carried
    back = Image.fromarray(reveal(chat(sent, longest, kind, resample), KEY).pixels).resize(
        photo.size
    )
    assert psnr(back.crop((850, 330, 1250, 780)), photo.crop((850, 330, 1250, 780))) > 25


def test_cells_give_nothing_to_a_wrong_key_or_once_spoilt(carried):
    received = np.array(chat(carried[1], 1080))
    assert np.ptp(received[180:320, 410:535].astype(int), axis=2).max() <= 4  # grey
    with pytest.raises(WrongKey):
        reveal(received, keygen())
    with pytest.raises(NotProtected):
        reveal(received[:, 300:], KEY)
    received[220:260, 420:500] = 0
    with pytest.raises(Damaged):
        reveal(received, KEY)


def test_small_overlapping_and_edge_regions_are_hidden_and_return():
    photo, boxes = (
        PHOTO.resize((997, 1500)),
        [(0, 0, 1, 1), (980, 1480, 40, 40), (400, 300, 30, 30), (415, 310, 40, 9)],
    )
    with pytest.warns(veilcap.VeilcapWarning, match="4 of its regions are so small"):
        sent = protect(photo, to=recipient(KEY), boxes=boxes, survive="jpeg")
    for x, y, w, h in boxes:
        assert np.ptp(sent.pixels[y : y + h, x : x + w], axis=2).max() == 0
    back = Image.fromarray(reveal(chat(Image.open(io.BytesIO(sent.content)), 1080), KEY).pixels)
    assert psnr(back, photo.resize(back.size)) > 30
    with pytest.raises(VeilcapError, match="too narrow"):
        protect(PHOTO.resize((2000, 40)), KEY, boxes=[(5, 5, 20, 20)], survive="jpeg")


@pytest.mark.parametrize("name", MANIFEST["vectors"])
def test_vectors(name):
    vector = MANIFEST["vectors"][name]
    secret = {"passphrase": vector["passphrase"]} if "passphrase" in vector else {"key": KEY}
    if vector["expect"] in ("exact", "picture changed"):
        with warnings.catch_warnings(record=True, action="always") as caught:
            revealed = reveal(VECTORS / name, **secret)
        assert len(caught) == (vector["expect"] == "picture changed")
        assert revealed.modified == vector.get("modified")
        assert (revealed.name, revealed.content) == (
            "original.png",
            (VECTORS / "original.png").read_bytes(),
        )
    elif vector["expect"] == "likeness":
        back = Image.fromarray(reveal(VECTORS / name, **secret).pixels)
        assert psnr(back, Image.open(VECTORS / "original.png").resize(back.size)) > 35
    else:
        with pytest.raises(getattr(veilcap, vector["expect"])):
            reveal(VECTORS / name, **secret)


def test_the_specification_is_enough_to_read_the_vectors():
    """Follows docs/file-format.md, and shares no code with the library."""
    secret = HKDF(hashes.SHA256(), 32, b"", b"veilcap/v1/age").derive(
        bytes.fromhex(MANIFEST["key"])
    )
    identity = pyrage.x25519.Identity.from_str(
        bech32.bech32_encode("age-secret-key-", bech32.convertbits(secret, 8, 5)).upper()
    )
    assert str(identity.to_public()) == MANIFEST["recipient"] == recipient(KEY)

    picture, payload = (VECTORS / "envelope.jpg").read_bytes().split(SEAM)
    with tarfile.open(fileobj=io.BytesIO(pyrage.decrypt(payload, [identity]))) as archive:
        assert (
            archive.getmember("original.png").pax_headers["comment"]
            == hashlib.sha256(picture + SEAM).hexdigest()
        )
        assert archive.extractfile("original.png").read() == (VECTORS / "original.png").read_bytes()

    bits = np.array(Image.open(VECTORS / "cells.jpg").convert("L").reduce(2)) > 128
    marks = np.unpackbits(
        np.frombuffer(hashlib.sha512(b"veilcap/v1/marks").digest()[:36], np.uint8)
    ).reshape(2, 12, 12)
    windows = np.lib.stride_tricks.sliding_window_view(bits, (12, 12))
    ((top, left),), ((low, right),) = (np.argwhere((windows == mark).all((2, 3))) for mark in marks)
    first, others = np.zeros((2, *bits.shape), bool)
    first[top : low + 12, left : right + 12] = True
    unmarked = first.copy()
    unmarked[top : top + 12, left : left + 12] = unmarked[low : low + 12, right : right + 12] = (
        False
    )

    def data(mask):
        coded = np.packbits(bits[mask][: mask.sum() // 8 * 8]).tobytes()
        words = [coded[at : at + 255] for at in range(0, len(coded) - 32, 255)]
        return b"".join(
            RSCodec(32, prim=0x11D, generator=2, fcr=0).decode(word)[0] for word in words
        )

    version, count, length = struct.unpack_from(">BHH", stream := data(unmarked))
    for x, y, w, h in struct.iter_unpack(">4H", stream[5 : 5 + 8 * count]):
        others[y : y + h, x : x + w] = True
    message = (stream + data(others & ~first))[5 + 8 * count :][:length]
    assert (version, count, Image.open(io.BytesIO(pyrage.decrypt(message, [identity]))).format) == (
        1,
        2,
        "WEBP",
    )


def test_a_changed_bit_in_the_picture_warns_and_any_other_is_refused():
    content = (VECTORS / "envelope.jpg").read_bytes()
    seam = content.index(SEAM)

    def flipped(at):
        changed = content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :]
        Path("changed.jpg").write_bytes(changed)
        return "changed.jpg"

    for at in range(0, seam, 7):
        with pytest.warns(veilcap.VeilcapWarning, match="the visible picture has changed"):
            assert reveal(flipped(at), KEY).content == (VECTORS / "original.png").read_bytes()
    payload = seam + len(SEAM)
    for at in (*range(payload, payload + 400), *range(payload, len(content), 499)):
        with pytest.raises(VeilcapError):
            reveal(flipped(at), KEY, "back")
    for cut in (content[:-1], content[:payload]):
        Path("changed.jpg").write_bytes(cut)
        with pytest.raises(Damaged):
            reveal("changed.jpg", KEY, "back")
    assert not Path("back").exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda content: content[:2] + b"\xff\xfe\0\6note" + content[2:],
        lambda content: content[content.index(SEAM) :],
        lambda content: content + b"\r\n",
        lambda content: content + bytes(9000),
    ],
    ids=["a comment", "no picture", "a newline", "a trailer"],
)
@pytest.mark.parametrize("cipher", [None, "aes"])
def test_an_intact_original_is_never_withheld(change, cipher):
    Path("sent.jpg").write_bytes(change(protect("a.jpg", KEY, boxes=[FACE], cipher=cipher).content))
    with pytest.warns(veilcap.VeilcapWarning, match="sent.jpg: the original is exact, but"):
        assert reveal("sent.jpg", KEY).content == Path("a.jpg").read_bytes()


@pytest.mark.parametrize("how", [{"cipher": "aes"}, {"cipher": "drpe"}, {"survive": "jpeg"}])
def test_what_the_pixels_carry_is_the_fallback_for_a_lost_or_damaged_original(how):
    content = protect("a.jpg", KEY, boxes=[FACE], **how).content
    for left in (content.split(SEAM)[0], content[:-99]):
        Path("sent").write_bytes(left)
        back = Image.fromarray(reveal("sent", KEY).pixels).resize(PHOTO.size)
        assert abs(np.asarray(back, int) - Image.open("a.jpg"))[55:185, 168:282].mean() < 8


def test_a_revealed_photo_is_protected_again_as_its_file():
    revealed = reveal(protect("a.jpg", KEY, boxes=[FACE]), KEY)
    again = reveal(protect(revealed, KEY, boxes=[FACE]), KEY)
    assert (again.name, again.content) == ("a.jpg", Path("a.jpg").read_bytes())


def test_a_panorama_too_wide_for_a_jpeg_is_shown_smaller():
    assert protect(np.zeros((8, 70_000), np.uint8), KEY, boxes=[(0, 0, 4, 4)]).size == (65_500, 7)


def test_one_value_of_the_wrong_type_takes_no_other_metadata_with_it():
    exif = Image.Exif()
    exif[Base.DateTime] = "2024:07:01 12:00:00"
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N", GPS.GPSAltitude: 5.0}
    signed = exif.tobytes().replace(b"\0\6\0\5", b"\0\6\0\n")
    PHOTO.save("b.jpg", exif=signed.replace(b"\0\0\0\5\0\0\0\1", b"\xff\xff\xff\xfb\0\0\0\1"))
    protect("b.jpg", KEY, "out", boxes=[FACE], keep_metadata=True)
    kept = Image.open("out/b.jpg").getexif()
    assert kept[Base.DateTime] == "2024:07:01 12:00:00"
    assert kept.get_ifd(IFD.GPSInfo) == {GPS.GPSLatitudeRef: "N"}
