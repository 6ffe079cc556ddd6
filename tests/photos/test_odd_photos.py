"""Every mode, orientation and format, and damaged files whose pixels are whole."""

import io
import itertools
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, PngImagePlugin, TiffImagePlugin

import veilcap
from veilcap import Box, VeilcapError
from veilcap.data.samples import sample
from veilcap.photos import read_photo
from veilcap.protection.protected import open_photo
from veilcap.regions.boxes import union

pytestmark = pytest.mark.filterwarnings("ignore::veilcap.VeilcapWarning")
KEY, CAT = veilcap.keygen(), Image.fromarray(sample("cat").pixels).resize((96, 64))
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
STORED = dict(
    zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 2, 6, 4)), strict=True)
)  # undone by each orientation
MODES = {
    "TIFF": ["1", "L", "LA", "P", "I;16", "I;16B", "I", "F", "RGB", "RGBA", "CMYK"],
    "PNG": ["1", "L", "LA", "P", "I;16", "RGB", "RGBA"],
    "WEBP": ["RGB", "RGBA"],
}
KINDS = [(kind, mode) for kind in MODES for mode in MODES[kind]]


def saved(image, kind, orientation=1, **options):
    (exif := Image.Exif())[0x0112] = orientation
    stored = image.transpose(STORED[orientation]) if orientation > 1 else image
    stored.save(
        stream := io.BytesIO(), kind, **{"exif": exif, "lossless": True, "exact": True, **options}
    )
    return stream.getvalue()


def noise(mode, width, height, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 4), np.uint8)
    pixels[0, 0], pixels[::2, 1:, 3] = 255, 0
    if "16" in mode:
        return Image.frombytes(mode, (width, height), pixels[..., [0, 0]].tobytes())
    return Image.fromarray(pixels if "A" in mode else pixels[..., :3]).convert(mode)


def chunk(kind, data, crc=None):
    return len(data).to_bytes(4) + kind + data + (crc or zlib.crc32(kind + data).to_bytes(4))


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def pixels(content):
        pixels.path.write_bytes(content)
        return open_photo(pixels.path).pixels

    pixels.path = tmp_path_factory.mktemp("odd") / "photo"
    return pixels


@pytest.mark.parametrize(("kind", "mode"), KINDS)
def test_every_mode_is_turned_upright_in_every_format(read, kind, mode):
    image = noise(mode, 7, 5)
    for orientation, compression in itertools.product(
        range(1, 9), ["raw", "tiff_lzw"][: 1 + (kind == "TIFF")]
    ):
        assert np.array_equal(
            read(saved(image, kind, orientation, compression=compression)), read_photo(image).pixels
        )
        with Image.open(read.path) as opened:
            assert np.array_equal(read_photo(opened).pixels, read_photo(image).pixels)


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(KINDS), st.integers(1, 8), st.integers(2, 30), st.integers(2, 30), st.data())
def test_any_photo_comes_back_exactly_and_no_pixel_of_a_box_survives(
    read, kind, orientation, width, height, data
):
    image = noise(kind[1], width, height, data.draw(st.integers(0, 99)))
    box = st.builds(
        Box, st.integers(0, width - 1), st.integers(0, height - 1), *[st.integers(1, 40)] * 2
    )
    boxes, output = (
        data.draw(st.lists(box, min_size=1, max_size=4)),
        read.path.with_name("protected.png"),
    )
    read.path.write_bytes(saved(image, kind[0], orientation))
    upright, mask, survives = read_photo(image).pixels, union(boxes, width, height), True
    for _ in range(2):  # noise meets a pixel's colour once in 2**24
        options = {"boxes": boxes, "find": "none", "cipher": "aes", "force": True}
        veilcap.protect(read.path, KEY, output, **options)
        shown = np.array(Image.open(output))
        survives &= (shown == upright)[mask][:, :3].all(1)
    assert not survives.any() and (shown[mask][:, 3:] == 255).all()
    visible = ~mask & (upright[..., 3:] > 0).all(2)
    assert np.array_equal(shown[visible], upright[visible])
    assert np.array_equal(veilcap.reveal(output, KEY).pixels, upright)


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_blocks": 3}, {"optimize": True}]
)
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_a_jpeg_needs_all_its_pixels_but_not_its_end_marker(read, mode, options):
    content = saved(CAT.convert(mode), "JPEG", 6, **options)
    whole = read(content)
    assert whole.shape == (64, 96, 3)
    assert np.array_equal(read(content[:-2]), whole) and np.array_equal(read(content[:-1]), whole)
    markers = [
        at
        for at in range(len(content) - 3)
        if content[at] == 255 and content[at + 1] in b"\xd0\xc4\xda"
    ]
    for end in (*markers, *range(len(content) - 12, 0, -97)):
        with pytest.raises(VeilcapError):
            read(content[:end])


@pytest.mark.parametrize("place", [33, -12])
@pytest.mark.parametrize(
    "extra",
    [
        chunk(b"zTXt", b"notes\0\0" + zlib.compress(bytes(3_000_000))),
        chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(bytes(3_000_000))),
        chunk(b"iCCP", b"large\0\0" + zlib.compress(SRGB + bytes(3_000_000))),
        chunk(b"iCCP", b"odd\0\7"),
        chunk(b"tEXt", b"notes\0text", crc=b"none"),
        chunk(b"tEXt", b"Raw profile type exif\0\nexif\n4\nnot hex"),
        chunk(b"pHYs", b"\1"),
        chunk(b"acTL", b"\1"),
    ],
    ids=range(8),
)
def test_a_png_opens_upright_whatever_its_metadata(read, extra, place):
    content = saved(CAT, "PNG", 8)
    assert np.array_equal(read(content[:place] + extra + content[place:]), CAT)
    assert np.array_equal(read(content[:place] + extra + content[place:-12]), CAT)
    with pytest.raises(VeilcapError):
        read(content[:33] + extra + content[33:-100])


@pytest.mark.parametrize(
    "segment",
    [
        b"\xe0JFIF",
        b"\xeeAdobe",
        b"\xe2ICC_PROFILE\0",
        b"\xe2MPF\0II*\0\xff",
        b"\xedPhotoshop 3.0\x008BIM\0\0",
    ],
)
def test_a_jpeg_opens_upright_whatever_its_metadata(read, segment):
    content = saved(CAT, "JPEG", 6)
    extra = b"\xff" + segment[:1] + (len(segment) + 1).to_bytes(2) + segment[1:]
    assert np.array_equal(read(content[:2] + extra + content[2:]), read(content))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "exif", [b"junk", b"II*\0", b"MM\0*\xff\xff\xff\xff", b"II*\0\x08\0\0\0\xff\xff\x12\x01"]
)
def test_exif_that_cannot_be_read_is_ignored(read, kind, exif):
    assert np.array_equal(read(saved(CAT, kind, exif=b"Exif\0\0" + exif)), read(saved(CAT, kind)))


@pytest.mark.skipif(
    ".avif" not in Image.registered_extensions(), reason="this Pillow reads no AVIF"
)
def test_an_avif_opens_upright_with_damaged_exif(read):
    (exif := Image.Exif()).update({0x010F: "a maker", 0x0112: 6})
    content = saved(CAT, "AVIF", 6, exif=exif)
    assert np.array_equal(read(content.replace(b"MM\0*", b"junk")), read(content))


def test_a_tiff_may_hold_its_xmp_as_text(read):
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags.tagtype[700], tags[700] = 2, "<x:xmpmeta/>"
    assert np.array_equal(read(saved(CAT, "TIFF", tiffinfo=tags)), CAT)


@pytest.mark.parametrize("kind", ["TIFF", "PNG", "GIF", "MPO"])
def test_a_damaged_second_frame_does_not_matter(read, kind):
    content = saved(CAT, kind, save_all=True, append_images=[CAT.rotate(180)])
    assert np.array_equal(read(content[:-300]), read(content))
    assert "further frames" in read_photo(read.path).lost


def test_a_profile_for_grey_does_not_drain_a_colour_photo(read):
    assert np.array_equal(read(saved(CAT, "PNG", icc_profile=SRGB[:16] + b"GRAY" + SRGB[20:])), CAT)


@pytest.mark.parametrize("alpha", [0, 1, 20])
def test_a_face_that_is_all_but_transparent_is_found(alpha):
    image = Image.fromarray(sample("astronaut").pixels[:256, 100:356])
    image.putalpha(alpha)
    assert veilcap.protect(image, KEY, cipher="aes").mask[70:174, 80:168].all()


def test_a_picture_under_alpha_0_is_hidden_without_a_box_and_comes_back(tmp_path):
    pixels = np.dstack([CAT, np.full((64, 96), 255, np.uint8)])
    pixels[:, 48:, 3] = 0
    veilcap.protect(pixels, KEY, tmp_path / "a.png", boxes=[(1, 1, 4, 4)], cipher="aes")
    with Image.open(tmp_path / "a.png") as image:
        assert not np.array(image)[:, 48:].any()
        assert np.array_equal(veilcap.reveal(open_photo(image), KEY).pixels, pixels)
    pixels[:, 48:, :3] = 255  # an ordinary cut-out hides nothing
    assert len(veilcap.protect(pixels, KEY, boxes=[(1, 1, 4, 4)], cipher="aes").chunks) == 1


@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "PNG", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", [1, 8])
def test_an_orientation_left_in_the_xmp_turns_nothing(read, kind, orientation):
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp.decode())
    options = {"xmp": xmp, "pnginfo": text}
    if kind == "TIFF":
        options = {"tiffinfo": {700: xmp, 0x0112: 8} if orientation == 8 else {700: xmp}}
    if orientation == 1:
        options["exif"] = b""
    pixels = read(saved(CAT, kind, orientation, **options))
    assert pixels.shape == (64, 96, 3) and abs(pixels - np.asarray(CAT, int)).mean() < 8


@pytest.mark.parametrize("tile", [None, (32, 32)])
@pytest.mark.parametrize("byteorder", ["<", ">"])
@pytest.mark.parametrize(("kind", "step"), [("u1", 1), ("u2", 257)])
def test_a_tiff_with_separate_planes_is_read_rightly(read, kind, step, byteorder, tile):
    planes = np.asarray(CAT, kind).transpose(2, 0, 1) * step
    options = {"photometric": "rgb", "planarconfig": "separate", "byteorder": byteorder}
    tifffile.imwrite(stream := io.BytesIO(), planes, tile=tile, **options)
    assert np.array_equal(read(stream.getvalue()), CAT)


def test_a_tiff_that_would_be_misread_is_refused_and_a_signed_one_is_not(read):
    grey = np.asarray(CAT.convert("L"))
    options = {"planarconfig": "separate", "extrasamples": ["unassalpha"]}
    tifffile.imwrite(stream := io.BytesIO(), np.stack([grey, grey]), **options)
    with pytest.raises(VeilcapError, match="separate planes"):
        read(stream.getvalue())
    tifffile.imwrite(stream := io.BytesIO(), np.array([[0, 16384, 32767]], "i2"))
    assert read(stream.getvalue())[0, :, 0].tolist() == [0, 128, 255]
