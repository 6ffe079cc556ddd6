import hmac
import json
import struct
import tracemalloc
import warnings
import zlib
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

import veilcap
from veilcap import Box, VeilcapError, VeilcapWarning, reveal
from veilcap.photos import Photo, encode_png
from veilcap.protection import container
from veilcap.protection.keys import Key
from veilcap.protection.protected import open_photo
from veilcap.protection.sealing import seal

VECTORS = Path(__file__).parents[1] / "vectors"
MANIFEST = json.loads((VECTORS / "vectors.json").read_text("utf-8"))
KEY = Key.from_secret(bytes.fromhex(MANIFEST["key"]))
EXACT = [name for name, vector in MANIFEST["vectors"].items() if vector["expect"] == "exact"]
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("format") / "photo.png"


def plaintext(channels):
    y, x, k = np.mgrid[:12, :16, :channels]
    return ((16 * x + 7 * y + 60 * k) % 256).astype(np.uint8)


def chunk(kind, data):
    return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)


def with_payload(pixels, payload):
    png = encode_png(Photo(pixels))
    return png[:-12] + chunk(b"veIl", payload) + png[-12:]


def flipped(data, bit):
    changed = bytearray(data)
    changed[bit // 8] ^= 1 << bit % 8
    return bytes(changed)


@st.composite
def photos_with_boxes(draw):
    width, height, channels = (
        draw(st.integers(1, 24)),
        draw(st.integers(1, 24)),
        draw(st.sampled_from([3, 4])),
    )
    box = st.builds(
        Box, st.integers(-2, width - 1), st.integers(-2, height - 1), *[st.integers(1, 30)] * 2
    )
    boxes = st.lists(box.filter(lambda each: each.clipped(width, height)), min_size=1, max_size=5)
    return Photo(draw(arrays(np.uint8, (height, width, channels)))), draw(boxes)


def read_by_the_specification(path, key):
    """A reader that shares no code with the library, written from docs/file-format.md."""

    def derived(label):
        return hmac.digest(
            hmac.digest(salt, key, "sha256"), b"veilcap/v1/" + label + b"\1", "sha256"
        )

    with Image.open(path) as image:
        pixels = np.array(image)
        payload = b"".join(data for kind, data, *_ in image.private_chunks if kind == b"veIl")
        invisible = b"".join(data for kind, data, *_ in image.private_chunks if kind == b"veIv")
    version, cipher, channels, width, height, count = struct.unpack(">HBBIII", payload[:16])
    salt, header, body = payload[16:48], payload[: 96 + 16 * count], payload[96 + 16 * count :]
    assert (version, pixels.shape, payload[48:64]) == (
        1,
        (height, width, channels),
        derived(b"check")[:16],
    )
    boxes, mask = list(struct.iter_unpack(">4I", header[96:])), np.zeros((height, width), bool)
    for x, y, w, h in boxes:
        mask[y : y + h, x : x + w] = True
    assert payload[64:96] == hmac.digest(
        derived(b"outside"), (pixels * ~mask[..., None]).tobytes(), "sha256"
    )
    if invisible:
        colours = zlib.decompress(AESGCM(derived(b"invisible")).decrypt(bytes(12), invisible, None))
        pixels[(pixels[..., 3] == 0) & ~mask] = np.frombuffer(colours, np.uint8).reshape(-1, 4)
    noise = pixels[mask]
    if cipher == 1:
        noise[:, 3:] = np.frombuffer(body[:-16], np.uint8).reshape(len(noise), channels - 3)
        plain = AESGCM(derived(b"aes")).decrypt(bytes(12), noise.tobytes() + body[-16:], header)
        pixels[mask] = np.frombuffer(plain, np.uint8).reshape(-1, channels)
        return pixels
    assert body[-32:] == hmac.digest(
        derived(b"drpe-mac"), header + body[:-32] + noise.tobytes(), "sha256"
    )
    values = np.frombuffer(body[:-32], ">i2") / 8
    for number, (x, y, w, h) in enumerate(boxes):
        for channel in range(channels):
            (real, imaginary), values = values[: 2 * h * w].reshape(2, h, w), values[2 * h * w :]
            counter = (number * channels + channel).to_bytes(8) + bytes(8)
            stream = (
                Cipher(algorithms.AES(derived(b"drpe")), modes.CTR(counter))
                .encryptor()
                .update(bytes(2 * h * w))
            )
            first, second = np.exp(
                2j * np.pi * np.frombuffer(stream, np.uint8).reshape(2, h, w) / 256
            )
            plain = np.fft.ifft2(np.fft.fft2(real + 1j * imaginary) / second) / first
            pixels[y : y + h, x : x + w, channel] = plain.real.round()
    return pixels


@pytest.mark.parametrize("name", MANIFEST["vectors"])
def test_vectors(name):
    expect = MANIFEST["vectors"][name]["expect"]
    if hasattr(veilcap, expect):
        with pytest.raises(getattr(veilcap, expect), match=name):
            reveal(VECTORS / name, KEY)
        return
    with warnings.catch_warnings(record=True, action="always") as caught:
        pixels = reveal(VECTORS / name, KEY).pixels
    changed = expect == "outside changed"
    assert [warning.category for warning in caught] == [VeilcapWarning] * changed
    assert np.argwhere(pixels != plaintext(pixels.shape[2])).tolist() == [[0, 0, 0]] * changed


@pytest.mark.parametrize("name", EXACT)
def test_the_specification_is_enough_to_read_the_vectors(name):
    pixels = read_by_the_specification(VECTORS / name, KEY.secret)
    assert np.array_equal(pixels, plaintext(pixels.shape[2]))


@pytest.mark.parametrize("cipher", container.CIPHERS)
@quick
@given(case=photos_with_boxes())
def test_any_image_and_boxes_round_trip(file, cipher, case):
    photo, boxes = case
    protected = seal(photo, boxes, KEY, cipher)
    file.write_bytes(encode_png(protected))
    visible = ~protected.mask & (photo.pixels[..., 3:] > 0).all(2)
    assert np.array_equal(protected.pixels[visible], photo.pixels[visible])
    assert (protected.pixels[protected.mask][:, 3:] == 255).all()
    assert np.array_equal(reveal(file, KEY).pixels, photo.pixels)
    assert np.array_equal(read_by_the_specification(file, KEY.secret), photo.pixels)


@pytest.mark.parametrize("cipher", container.CIPHERS)
@quick
@given(case=photos_with_boxes(), data=st.data())
def test_any_changed_bit_in_a_region_is_refused(cipher, case, data):
    protected = seal(*case, KEY, cipher)
    y, x = data.draw(st.sampled_from(np.argwhere(protected.mask).tolist()))
    protected.pixels[y, x, data.draw(st.integers(0, protected.header.channels - 1))] ^= (
        1 << data.draw(st.integers(0, 7))
    )
    with pytest.raises(veilcap.Damaged):
        reveal(protected, KEY)


@pytest.mark.parametrize("cipher", container.CIPHERS)
def test_every_changed_bit_of_the_payload_is_refused(file, cipher):
    protected = seal(Photo(plaintext(4)), [Box(1, 1, 2, 1), Box(1, 1, 1, 1)], KEY, cipher)
    ((_, payload),) = protected.chunks
    for bit in range(8 * len(payload)):
        file.write_bytes(with_payload(protected.pixels, flipped(payload, bit)))
        with pytest.raises(VeilcapError):
            reveal(file, KEY)


@settings(quick, max_examples=400)
@given(
    name=st.sampled_from(EXACT),
    whole_file=st.booleans(),
    junk=st.binary(max_size=12),
    data=st.data(),
)
def test_a_mangled_file_gives_the_photo_or_a_clean_error(file, name, whole_file, junk, data):
    protected = open_photo(VECTORS / name)
    content = (VECTORS / name).read_bytes() if whole_file else protected.chunks[0][1]
    start = data.draw(st.integers(0, len(content)))
    content = (
        content[:start]
        + junk
        + content[start + data.draw(st.sampled_from([0, len(junk), 40, 10**6])) :]
    )
    file.write_bytes(content if whole_file else with_payload(protected.pixels, content))
    try:
        pixels = reveal(file, KEY).pixels
    except VeilcapError as error:
        assert str(file) in str(error) and "\n" not in str(error)
    else:
        assert np.array_equal(pixels, plaintext(pixels.shape[2]))


@pytest.mark.parametrize(
    "claim",
    [
        {"width": 2**31, "height": 2**31},
        {"boxes": (Box(0, 0, 1, 1),) * 10_001},
        {
            "cipher": "drpe",
            "width": 15_000,
            "height": 15_000,
            "boxes": (Box(0, 0, 15_000, 15_000),),
        },
        "long chunk",
        "length beyond the file",
    ],
)
def test_large_claims_are_refused_before_allocating(file, claim):
    protected = open_photo(VECTORS / "aes-rgb.png")
    if claim == "long chunk":
        file.write_bytes(with_payload(protected.pixels, bytes(5_000_000)))
    elif claim == "length beyond the file":
        file.write_bytes(encode_png(Photo(protected.pixels))[:-12] + b"\x7f\xff\xff\xffveIl")
    else:
        file.write_bytes(encode_png(replace(protected, header=replace(protected.header, **claim))))
    tracemalloc.start()
    with pytest.raises(veilcap.Damaged):
        reveal(file, KEY)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000


def test_limits_hold_for_writing_too():
    photo = Photo(np.zeros((1000, 1000, 3), np.uint8))
    with pytest.raises(VeilcapError, match="limit of 10,000"):
        seal(photo, [Box(0, 0, 1, 1)] * 10_001, KEY)
    with pytest.raises(VeilcapError, match="DRPE's limit"):
        seal(photo, [Box(0, 0, 1000, 1000)] * 17, KEY, "drpe")


def test_a_large_payload_is_split_and_other_readers_open_the_file(file):
    photo = Photo(np.random.default_rng(0).integers(0, 256, (900, 900, 3), np.uint8))
    protected = seal(photo, [Box(0, 0, 900, 850)], KEY, "drpe")
    file.write_bytes(encode_png(protected))
    assert len(protected.chunks) > 8 and max(len(data) for _, data in protected.chunks) <= 1_000_000
    assert np.array_equal(cv2.imread(str(file))[..., ::-1], protected.pixels)
    with Image.open(file) as image:
        assert np.array_equal(reveal(image, KEY).pixels, photo.pixels)


@pytest.mark.parametrize("cipher", container.CIPHERS)
def test_noise_is_unrelated_between_files_boxes_and_channels(cipher):
    photo, boxes = (
        Photo(np.full((64, 128, 3), 200, np.uint8)),
        [Box(0, 0, 64, 64), Box(64, 0, 64, 64)],
    )
    one, other = (seal(photo, boxes, KEY, cipher).pixels for _ in range(2))
    planes = [one[:, :64, 0], one[:, 64:, 0], one[:, :64, 1], other[:, :64, 0]]
    assert np.abs(np.corrcoef([plane.ravel() for plane in planes]) - np.eye(4)).max() < 0.1


def test_drpe_planes_need_no_key_and_keep_the_energy():
    protected, clear = open_photo(VECTORS / "drpe-rgb.png"), plaintext(3) / 255
    real, imaginary = protected.real_and_imaginary()
    assert real.dtype == imaginary.dtype == np.float32 and real.min() < 0
    assert np.allclose(real[~protected.mask], clear[~protected.mask])
    assert np.array_equal(real[~protected.mask], imaginary[~protected.mask])
    place = protected.boxes[1].slices
    assert np.allclose(
        (real**2 + imaginary**2)[place].sum((0, 1)), (clear**2)[place].sum((0, 1)), rtol=1e-3
    )


@pytest.mark.parametrize("name", EXACT)
def test_new_outside_pixels_leave_the_regions_revealable(file, name):
    protected = open_photo(VECTORS / name)
    file.write_bytes(encode_png(protected.with_outside(np.full((12, 16, 3), 9, np.uint8))))
    assert (open_photo(file).rgb[protected.outside] == 9).all()
    assert np.array_equal(
        open_photo(file).pixels[~protected.outside], protected.pixels[~protected.outside]
    )
    # The vectors with alpha are translucent all over, and so have no pixel that may change.
    with (
        pytest.warns(VeilcapWarning, match="outside") if protected.outside.any() else nullcontext()
    ):
        pixels = reveal(file, KEY).pixels
    assert np.array_equal(pixels[protected.mask], plaintext(pixels.shape[2])[protected.mask])


def test_an_orientation_added_later_does_not_lock_the_photo(file):
    exif, png = Image.Exif(), (VECTORS / "aes-rgb.png").read_bytes()
    exif[0x0112] = 6
    file.write_bytes(png[:33] + chunk(b"eXIf", exif.tobytes()[6:]) + png[33:])
    assert np.array_equal(reveal(file, KEY).pixels, plaintext(3))


def test_reveal_names_undecodable_files_by_its_own_errors(tmp_path):
    key, path = veilcap.keygen(), tmp_path / "a.png"
    path.write_bytes(encode_png(seal(Photo(plaintext(3)), [Box(1, 1, 4, 4)], key)))
    content = path.read_bytes()
    start = content.index(b"IDAT")
    end, short = start + 8 + int.from_bytes(content[start - 4 : start]), content[start : start + 9]
    path.write_bytes(
        content[: start - 4]
        + (5).to_bytes(4)
        + short
        + zlib.crc32(short).to_bytes(4)
        + content[end:]
    )
    with pytest.raises(veilcap.Damaged):
        veilcap.reveal(path, key)
    path.write_bytes(b"")
    with pytest.raises(veilcap.NotProtected):
        veilcap.reveal(path, key)
