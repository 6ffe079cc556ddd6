import io
import logging
import struct
import warnings
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from veilcap import UsageError, VeilcapError
from veilcap.photos import encode_png, list_photos, read_photo, read_rgb

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def raw_png(width, height, depth, colour, rows, **extra):
    chunks = {"IHDR": struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0), **extra}
    chunks |= {"IDAT": zlib.compress(rows), "IEND": b""}
    named = [kind.encode() + data for kind, data in chunks.items()]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in named
    )


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("1", "a.png"),
        ("L", "a.JPG"),
        ("LA", "a.png"),
        ("P", "a.gif"),
        ("RGBA", "é t é.webp"),
        ("CMYK", "a.jpeg"),
        ("RGB", "a.heic"),
        ("RGB", "a.tif"),
    ],
)
def test_modes_and_formats_read_as_pillow_shows_them(tmp_path, mode, name):
    pillow_heif.register_heif_opener()
    Image.fromarray(PIXELS).convert(mode).save(tmp_path / name)
    assert list(list_photos(tmp_path)) == [tmp_path / name]
    with Image.open(tmp_path / name) as image:
        assert np.array_equal(read_rgb(tmp_path / name), image.convert("RGB"))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".heic"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_are_turned_upright_once(tmp_path, orientation, suffix):
    pillow_heif.register_heif_opener()
    image, path = Image.fromarray(PIXELS), tmp_path / f"a{suffix}"
    image.getexif()[0x0112] = orientation
    image.save(path, exif=image.getexif().tobytes())
    upright = np.array(ImageOps.exif_transpose(image).convert("L"), float)
    assert np.abs(np.array(Image.fromarray(read_rgb(path)).convert("L")) - upright).mean() < 20


def test_sixteen_bits_are_scaled_and_noted(tmp_path):
    Image.fromarray(np.array([[0, 257, 32896, 65535]], np.uint16)).save(tmp_path / "a.png")
    photo = read_photo(tmp_path / "a.png")
    assert photo.pixels[0, :, 0].tolist() == [0, 1, 128, 255]
    assert photo.lost == ("precision beyond 8 bits",)


@pytest.mark.parametrize(
    ("depth", "colour", "row", "clear"),
    [
        (4, 0, b"\x3c", b"\0\3"),
        (16, 0, b"\1\2\3\4", b"\1\2"),
        (16, 2, b"\1\2" * 3 + b"\3\4" * 3, b"\1\2" * 3),
    ],
)
def test_a_transparent_colour_becomes_alpha_and_shows_white(tmp_path, depth, colour, row, clear):
    (tmp_path / "a.png").write_bytes(raw_png(2, 1, depth, colour, b"\0" + row, tRNS=clear))
    photo = read_photo(tmp_path / "a.png")
    assert photo.pixels[0, :, 3].tolist() == [0, 255]
    assert photo.rgb[0, 0].tolist() == [255, 255, 255]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_only_the_colour_profile_is_written(tmp_path, name):
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif.get_ifd(0x8825)[0x12] = "SECRET"
    text.add_text("Author", "SECRET")
    extras = {
        "exif": exif,
        "xmp": b"SECRET",
        "comment": "SECRET",
        "pnginfo": text,
        "icc_profile": SRGB,
    }
    Image.fromarray(PIXELS).save(tmp_path / name, **extras)
    photo = read_photo(tmp_path / name)
    png = encode_png(photo)
    assert photo.lost == ("metadata",) and b"SECRET" not in png
    with Image.open(io.BytesIO(png)) as image:
        image.load()
        assert image.info == {"icc_profile": SRGB}


def test_a_profile_for_other_colours_is_not_kept(tmp_path):
    Image.fromarray(PIXELS).convert("CMYK").save(
        tmp_path / "a.jpg", icc_profile=SRGB[:16] + b"CMYK" + SRGB[20:]
    )
    assert read_photo(tmp_path / "a.jpg").profile is None


def test_further_frames_are_noted(tmp_path):
    Image.fromarray(PIXELS).save(
        tmp_path / "a.png", save_all=True, append_images=[Image.fromarray(~PIXELS)]
    )
    photo = read_photo(tmp_path / "a.png")
    assert np.array_equal(photo.pixels, PIXELS) and photo.lost == ("further frames",)


def test_our_limit_rules_and_not_pillows(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    Image.fromarray(PIXELS).save(tmp_path / "small.tif")
    with warnings.catch_warnings(action="error"):
        assert np.array_equal(read_rgb(tmp_path / "small.tif"), PIXELS)
    assert Image.MAX_IMAGE_PIXELS == 10
    for side in (16_000, 100_000):
        (tmp_path / "huge.png").write_bytes(raw_png(side, side, 8, 2, b"\0"))
        with pytest.raises(VeilcapError, match="limit of 250 megapixels"):
            read_photo(tmp_path / "huge.png")


@pytest.mark.parametrize(
    "content", [None, b"", b"not a photo", raw_png(9, 9, 8, 2, bytes(252))[:45]]
)
def test_a_bad_file_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "bad.png").write_bytes(content)
    with pytest.raises(VeilcapError, match=r"bad\.png: "):
        read_photo(tmp_path / "bad.png")


def test_arrays():
    for same in (PIXELS / 255, PIXELS.astype(np.uint16) * 257, np.asfortranarray(PIXELS)):
        assert np.array_equal(read_rgb(same), PIXELS)
    assert np.array_equal(read_rgb(PIXELS[..., 0]), PIXELS[..., [0, 0, 0]])
    for wrong in (
        PIXELS.astype(float),
        PIXELS.astype(int),
        PIXELS.transpose(2, 0, 1),
        PIXELS * np.nan,
    ):
        with pytest.raises(UsageError):
            read_rgb(wrong)


def test_a_folder_gives_each_visible_photo_once(tmp_path):
    with pytest.raises(UsageError, match="no photos"):
        list_photos(tmp_path)
    for name in ("b.JPG", "a.png", ".DS_Store", "._a.png", "notes.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in list_photos([tmp_path, tmp_path / "a.png"])] == ["a.png", "b.JPG"]


def test_display_p3_without_a_profile_is_converted(tmp_path):
    pillow_heif.register_heif_opener()
    colours = {
        "color_primaries": 12,
        "transfer_characteristics": 13,
        "matrix_coefficients": 6,
        "full_range_flag": 1,
    }
    Image.new("RGB", (64, 64), (234, 51, 35)).save(
        tmp_path / "a.heic", quality=100, save_nclx_profile=True, **colours
    )
    assert (
        abs(read_photo(tmp_path / "a.heic").pixels[9, 9] - np.array([255, 0, 0])).max() < 12
    )  # sRGB's red


def test_a_gamma_and_a_deep_ppm_are_told(tmp_path):
    (linear := PngImagePlugin.PngInfo()).add(b"gAMA", (100_000).to_bytes(4))
    Image.fromarray(PIXELS).save(tmp_path / "a.png", pnginfo=linear)
    (tmp_path / "a.ppm").write_bytes(b"P6 1 1 65535 " + bytes(6))
    assert "colour space" in read_photo(tmp_path / "a.png").lost[0]
    assert read_photo(tmp_path / "a.ppm").lost == ("precision beyond 8 bits",)


def test_what_a_folder_leaves_out_is_counted(tmp_path, caplog):
    for name in ("a.jpg", "b.mov", ".DS_Store"):
        (tmp_path / name).touch()
    with caplog.at_level(logging.INFO, "veilcap"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(logging.getLogger("veilcap"), "propagate", True)
        assert list(list_photos(tmp_path)) == [tmp_path / "a.jpg"]
    assert f"left out videos (1): {tmp_path / 'b.mov'}" in caplog.text


@pytest.mark.parametrize("tags", [{254: 1}, {50706: b"\x01\x04\x00\x00"}])
def test_a_raw_files_preview_is_not_taken_for_the_photo(tmp_path, tags):
    Image.fromarray(PIXELS).save(tmp_path / "a.dng", "TIFF", tiffinfo=tags)
    with pytest.raises(VeilcapError, match="raw file"):
        read_photo(tmp_path / "a.dng")


@pytest.mark.parametrize(("kind", "white"), [("f4", 1), ("f4", 255), ("i4", 255), ("i4", 65535)])
def test_floats_and_wide_integers_are_read_on_their_scale(tmp_path, kind, white):
    Image.fromarray(np.array([[0, white / 5, white]], kind)).save(tmp_path / "a.tif")
    assert read_photo(tmp_path / "a.tif").pixels[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize("values", [(0, 4080), (0, 1.5), (-1, 1), (0, 1e6), (0, np.inf)])
def test_values_on_no_known_scale_are_refused(values):
    with pytest.raises(VeilcapError, match="on no known scale"):
        read_photo(Image.fromarray(np.array([values], np.float32)))


@pytest.mark.parametrize("shape", [(1, 1, 3), (1300, 700, 3), (1300, 700, 4), (3, 300_000, 3)])
def test_a_photo_that_is_copied_in_strips_arrives_whole(shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    assert np.array_equal(read_photo(Image.fromarray(pixels)).pixels, pixels)
