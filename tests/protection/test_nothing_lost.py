"""Inputs on which `protect` could leave a region in the clear, or lose something, without saying so."""

import logging
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, PngImagePlugin

import veilcap
from veilcap.photos import list_photos, read_photo
from veilcap.regions.box_files import assign, read_regions
from veilcap.support.errors import Damaged, NotProtected, UsageError, VeilcapError, VeilcapWarning

PIXELS, BOX = np.zeros((16, 16, 3), np.uint8), veilcap.Box(1, 1, 4, 4)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "sorted.csv",
            "a.jpg,1,1,9,9\nfile,x,y,w,h\na.jpg,5,5,9,9\n",
            "line 1: a box above the header",
        ),
        ("last.csv", "a.jpg;1;1;9;9\r\nfile;x;y;w;h\r\n", "line 1: a box above the header"),
        ("heading.csv", "Bild,x,y,w,h\na.JPG,1,1,9,9\n", "line 2: a photo is named here"),
        (
            "key.json",
            '{"bild": "a.jpg", "boxes": [[1, 1, 9, 9]]}',
            "entry 1: a photo is named here",
        ),
        ("twice.json", '{"boxes": [[1, 1, 9, 9]], "boxes": []}', "stands twice"),
        (
            "percent.csv",
            "file,x (%),y (%),w (%),h (%)\na.jpg,26,20,31,50\n",
            "line 1: .* not X,Y,W,H in pixels",
        ),
        ("before.csv", "x;y;% width;% height\n26;20;31;50\n", "in pixels"),
        ("title.csv", "Boxes in percent\nx,y,w,h\n26,20,31,50\n", "in pixels"),
        ("unit.csv", "x,y,w,h,Unit\n26,20,31,50,px\n26,20,31,50,mm\n", "line 3: .*in pixels"),
        ("percent.json", '[{"x%": 26, "y%": 20, "w%": 31, "h%": 50}]', "in pixels"),
        ("unit.json", '{"units": "percent", "boxes": [[26, 20, 31, 50]]}', "in pixels"),
        ("corners.json", '{"bbox_format": "xyxy", "boxes": [[26, 20, 31, 50]]}', "in pixels"),
        ("corners.csv", "file,x1,y1,x2,y2\na.jpg,1,1,9,9\n", "no header row"),
        ("centre.csv", "file,x centre,y centre,w,h\na.jpg,1,1,9,9\n", "no header row"),
        ("whole.csv", "x,y,w,h\n0.0,0.0,1.0,1.0\n", "fractions"),
        ("excel.csv", "x,y,w,h\n0,0,1,1\n", "fractions"),
        ("comma.csv", "x;y;w;h\n0,5;0,5;1;1\n", "fractions"),
        ("whole.json", "[[0.5, 0.5, 1, 1]]", "fractions"),
    ],
)
def test_a_box_that_would_be_dropped_or_misplaced_is_an_error(tmp_path, name, text, message):
    (tmp_path / name).write_bytes(text.encode())
    with pytest.raises(VeilcapError, match=message):
        read_regions(tmp_path / name)


def test_json_takes_the_headings_that_a_table_takes(tmp_path):
    (tmp_path / "r.json").write_text(
        '{"Photo": "a.jpg", "Boxes": [{"X": 1, "Y": 1, "Width": 4, "Height": 4}]}'
    )
    assert read_regions(tmp_path / "r.json") == {"a.jpg": [BOX]}


def test_units_that_say_pixels_are_read(tmp_path):
    (tmp_path / "r.csv").write_text(
        "x (px),y (px),Width [pixels],h,sure (%),unit,format\n1,1,4,4,90,px,jpg\n"
    )
    assert read_regions(tmp_path / "r.csv") == {None: [BOX]}


def test_a_stem_goes_to_the_only_photo_that_has_it(tmp_path):
    a, dotted, twin = tmp_path / "a.jpg", tmp_path / "b.v2.jpg", tmp_path / "a.png"
    assert assign({"A": [BOX], "b.v2": [BOX], "gone.jpg": []}, [a, dotted]) == {
        a: [BOX],
        dotted: [BOX],
    }
    with pytest.raises(VeilcapError, match="could be for"):
        assign({"a": [BOX]}, [a, twin])


@pytest.mark.parametrize("name", ["a.jpeg", "a.png", "aa.jpg", "a.jpg ", "C:\\Users\\me\\b.jpg"])
def test_boxes_that_reach_no_photo_are_a_failure_unless_they_are_another_files(tmp_path, name):
    for there in ("a.jpg", "a.png", "other.jpg"):
        (tmp_path / there).touch()
    with pytest.raises(VeilcapError, match="would stay clear"):
        assign({name: [BOX]}, [tmp_path / "a.jpg"])
    with pytest.warns(VeilcapWarning, match="those boxes are not used"):
        assign({"other.jpg": [BOX]}, [tmp_path / "a.jpg"])


def test_force_never_overwrites_a_key(tmp_path):
    key = veilcap.keygen(tmp_path / "key.png")
    with pytest.raises(VeilcapError, match="never overwritten"):
        veilcap.protect(PIXELS, key, tmp_path / "key.png", boxes=[BOX], force=True)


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


def test_reveal_names_undecodable_files_by_its_own_errors(tmp_path):
    key, path = veilcap.keygen(), tmp_path / "a.png"
    veilcap.protect(PIXELS, key, path, boxes=[BOX])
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
    with pytest.raises(Damaged):
        veilcap.reveal(path, key)
    path.write_bytes(b"")
    with pytest.raises(NotProtected):
        veilcap.reveal(path, key)


def test_wrong_calls_from_python_are_usage_errors(tmp_path):
    key = veilcap.keygen(tmp_path / "k")
    assert veilcap.protect(PIXELS, key, boxes=BOX).boxes == (BOX,)
    for call in (
        lambda: veilcap.protect(PIXELS, key, boxes=(1, 1, 4, 4)),
        lambda: veilcap.protect(b"bytes", key, boxes=[BOX]),
        lambda: veilcap.protect(PIXELS, key, tmp_path / "k" / "a.png", boxes=[BOX]),
        lambda: veilcap.keygen(tmp_path / "k" / "x"),
    ):
        with pytest.raises(UsageError):
            call()


def test_a_namesake_that_is_still_there_lends_its_boxes_only_to_a_copy(tmp_path):
    first, other, copy = (tmp_path / day / "IMG_1.jpg" for day in ("first", "other", "copy"))
    for path, content in ((first, b"one"), (other, b"two"), (copy, b"one")):
        path.parent.mkdir()
        path.write_bytes(content)
    with pytest.raises(VeilcapError, match="would stay clear"):
        assign({str(first): [BOX]}, [other])
    with pytest.warns(VeilcapWarning, match="in another folder"):
        assert assign({str(first): [BOX]}, [other, copy]) == {other: [], copy: [BOX]}


def test_a_pil_image_gets_the_boxes_of_its_file(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    (tmp_path / "r.csv").write_text("file,x,y,w,h\na.png,1,1,4,4\n")
    with Image.open(tmp_path / "a.png") as image:
        assert veilcap.protect(image, veilcap.keygen(), regions=tmp_path / "r.csv").boxes == (BOX,)
    with pytest.raises(VeilcapError, match="would stay clear"):
        veilcap.protect(PIXELS, veilcap.keygen(), boxes=[BOX], regions=tmp_path / "r.csv")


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


def test_a_key_file_may_be_named_like_a_key(tmp_path):
    key = veilcap.keygen(tmp_path / "veilcap-key-1-home.key")
    protected = veilcap.protect(PIXELS, tmp_path / "veilcap-key-1-home.key", boxes=[BOX])
    assert np.array_equal(veilcap.reveal(protected, key).pixels, PIXELS)
