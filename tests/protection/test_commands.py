"""`detect`, `protect` and `reveal` on single photos: their defaults and their refusals."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from made_photos import EMPTY, FACE, PORTRAIT, contents, count, is_hidden
from PIL import Image

from veilcap import (
    Box,
    NoRegions,
    UsageError,
    VeilcapError,
    VeilcapWarning,
    keygen,
    protect,
    reveal,
)
from veilcap.photos import list_photos, read_photo
from veilcap.protection.workers import work_through

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
BOX = "--key my.key --find none --box 2,3,10,10"


@pytest.fixture(autouse=True)
def _a_photo(_in_a_folder_with_a_key):
    Path("in").mkdir()
    Image.fromarray(PIXELS).save("in/a.png")


def test_detect_protect_reveal(veilcap):
    PORTRAIT.save("face.png")
    status, out, _ = veilcap("detect face.png --json --preview preview")
    (entry,) = json.loads(out)
    assert (status, entry["file"]) == (0, "face.png")
    assert list(entry["boxes"][0]) == ["x", "y", "w", "h", "kind", "score"]
    assert not np.array_equal(read_photo("preview/face.png").pixels, PORTRAIT)

    Path("boxes.json").write_text(out)
    status, out, err = veilcap("protect face.png --key my.key -o found")
    assert (status, count(out), err) == (0, "1 protected, 0 without regions, 0 failed", "")
    assert "Who can open the files: the key my.key." in out
    veilcap("protect face.png --key my.key -o given.jpg --regions boxes.json --find none")
    assert np.array_equal(Image.open("found/face.jpg"), Image.open("given.jpg"))
    assert veilcap("reveal found --key my.key -o back") == (0, "1 revealed, 0 failed\n", "")
    assert contents("back") == {"face.png": Path("face.png").read_bytes()}


@pytest.mark.parametrize(
    "flags",
    ["--box 0,200,50,50", "--regions boxes.csv", "--find text", "--find text --box 0,0,9,9"],
)
def test_faces_are_searched_whatever_else_is_given(veilcap, monkeypatch, flags):
    monkeypatch.setattr("veilcap.regions.text.find_text", lambda rgb: [])
    PORTRAIT.save("face.jpg")
    Path("boxes.csv").write_text("x,y,w,h\n0,200,50,50\n")
    assert veilcap(f"protect face.jpg --key my.key -o out {flags}")[0] == 0
    assert is_hidden("out/face.jpg", FACE)


def test_only_none_turns_the_search_off():
    for find, faces in ((None, 1), ((), 1), ("none", 0), (["None"], 0)):
        boxes = protect(PORTRAIT, "my.key", boxes=[(0, 200, 50, 50)], find=find).boxes
        assert [box.kind for box in boxes] == ["box"] + ["face"] * faces


@pytest.mark.parametrize(
    ("flags", "written", "kind"),
    [
        ("-o out", "out/a.jpg", "JPEG"),
        ("-o out --format png", "out/a.png", "PNG"),
        ("-o one.png", "one.png", "PNG"),
        ("-o one.JPEG", "one.JPEG", "JPEG"),
    ],
)
def test_the_picture_is_a_jpeg_unless_a_png_is_asked_for(veilcap, flags, written, kind):
    assert veilcap(f"protect in {BOX} {flags}")[0] == 0
    assert Image.open(written).format == kind
    if kind == "PNG":
        assert is_hidden(written, Box(2, 3, 10, 10))


def test_a_photo_without_regions_is_never_passed_off_as_protected(veilcap):
    EMPTY.save("blank.png")
    status, out, _ = veilcap("protect blank.png --key my.key -o out")
    assert (status, count(out)) == (0, "0 protected, 1 without regions, 0 failed")
    assert "blank.png: no face found, so nothing was protected" in out
    assert not Path("out").exists()
    with pytest.raises(NoRegions):
        protect(EMPTY, keygen(), boxes=[])


def test_a_photo_with_a_box_and_no_face_is_named_too(veilcap):
    EMPTY.save("blank.png")
    out = veilcap("protect blank.png --key my.key --box 2,3,9,9 -o out")[1]
    assert "blank.png: no face found" in out


def test_nothing_is_overwritten_without_force_and_an_input_never(veilcap):
    before = Path("in/a.png").read_bytes()
    Path("taken.png").write_text("mine")
    os.link("in/a.png", "link.png")
    Path("key.png").write_bytes(Path("my.key").read_bytes())
    assert "--force" in veilcap(f"protect in {BOX} -o taken.png")[2]
    assert Path("taken.png").read_text() == "mine"
    assert veilcap(f"protect in {BOX} -o taken.png --force")[0] == 0
    for output in ("in --format png", "in/../in/a.png", "link.png", "key.png --key key.png"):
        status, _, err = veilcap(f"protect in {BOX} --force -o {output}")
        assert status == 1 and "an input is never overwritten" in err
    with Image.open("in/a.png") as image, pytest.raises(VeilcapError, match="an input"):
        protect(image, "my.key", "in/a.png", boxes=["1,1,2,2"], force=True)
    with pytest.raises(VeilcapError, match="a key file is never overwritten"):
        protect(PIXELS, keygen(), "key.png", boxes=["1,1,2,2"], force=True)
    assert Path("in/a.png").read_bytes() == before


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("protect in --key my.key --box 1,2,3 -o out", 2, "X,Y,W,H"),
        ("protect in --key none.key -o out", 2, "none.key"),
        ("protect in --key in/a.png -o out", 2, "not a key file"),
        (f"protect in {BOX} --cipher rot13 -o out", 2, "rot13"),
        (f"protect in {BOX} --cipher aes -o out.jpg", 2, "PNG"),
        (f"protect in {BOX} -o out.webp", 2, ".jpg"),
        (f"protect in {BOX} -o my.key", 2, "not a folder"),
        (f"protect in done.png {BOX} -o out.png", 2, "2 photos"),
        (f"protect in done.png {BOX} --keep 1,1,5,5 -o out", 2, "--keep is for one photo"),
        (f"protect in {BOX} --box 30,0,5,5 -o out", 1, "outside the 30x20 photo"),
        (f"protect missing.jpg {BOX} -o out", 1, "missing.jpg"),
        (f"protect done.png {BOX} -o out", 1, "already protected"),
        (f"protect in {BOX} --jobs 0 -o out", 2, "from 1 to 1024"),
        ("protect in --key my.key --sensitivity 2 -o out", 2, "from 0 to 1"),
        ("reveal in --key my.key --jobs 5000 -o out", 2, "from 1 to 1024"),
        ("caption in --beam 100000", 2, "to 1000"),
        ("cloak in --scramble --beam 0 -o out", 2, "to 1000"),
        ("cloak in --scramble --steps 999999999 -o out", 2, "to 100000"),
        ("cloak in --scramble --bound 256 -o out", 2, "to 255"),
        ("protect in --key my.key --box 0.0,0.0,1.0,1.0 -o out", 2, "fractions"),
        ("reveal in --key my.key -o out", 1, "not a protected file"),
        ("reveal done.png --key my.key -o out", 1, "wrong key"),
    ],
)
def test_a_refusal_is_one_line_and_writes_nothing(veilcap, line, status, cause):
    protect(PIXELS, keygen(), "done.png", boxes=[(1, 1, 5, 5)])
    code, _, err = veilcap(line)
    assert code == status and cause in err and err.count("\n") == 1
    assert not list(Path().glob("out*"))


def test_wrong_calls_from_python_are_usage_errors():
    box = Box(1, 1, 4, 4)
    assert protect(PIXELS, "my.key", boxes=box, find="none").boxes == (box,)
    for call in (
        lambda: protect(PIXELS, "my.key", boxes=(1, 1, 4, 4)),
        lambda: protect(b"bytes", "my.key", boxes=[box]),
        lambda: protect(PIXELS, "my.key", "my.key/a.png", boxes=[box]),
        lambda: protect(PIXELS, "my.key", "out", boxes=[box]),
        lambda: keygen("my.key/x"),
    ):
        with pytest.raises(UsageError):
            call()


def test_functions_take_arrays_and_images_and_warn():
    key = keygen()
    with pytest.warns(VeilcapWarning, match="for study"):
        protected = protect(Image.fromarray(PIXELS), key, boxes=[(0, 0, 9, 9)], cipher="drpe")
    assert np.array_equal(reveal(protected, key).pixels, PIXELS)
    with pytest.warns(VeilcapWarning, match="beyond 8 bits"):
        protect(PIXELS.astype(np.uint16), key, boxes=[(0, 0, 9, 9)])
    with pytest.raises(VeilcapError, match="already protected"):
        protect(protected, key, boxes=[(0, 0, 9, 9)])


def test_a_pil_image_gets_the_boxes_of_its_file():
    Path("r.csv").write_text("file,x,y,w,h\na.png,1,1,4,4\n")
    with Image.open("in/a.png") as image:
        assert protect(image, "my.key", regions="r.csv", find="none").boxes == (Box(1, 1, 4, 4),)
    with pytest.raises(VeilcapError, match="would stay clear"):
        protect(PIXELS, "my.key", boxes=["1,1,4,4"], regions="r.csv")


@pytest.mark.parametrize("links", [True, False])
def test_a_file_that_appears_at_the_last_moment_is_not_replaced(veilcap, monkeypatch, links):
    if not links:
        monkeypatch.setattr(os, "link", lambda *_, **__: Path("no/such/file").stat())
    assert veilcap(f"protect in {BOX} -o done.png")[0] == 0
    monkeypatch.setattr(os, "fsync", lambda _: Path("out.png").write_text("the other process's"))
    lines = f"protect in {BOX} -o", "reveal done.png --key my.key -o", "detect in --preview"
    for line in (*lines, "keygen"):
        status, _, err = veilcap(f"{line} out.png")
        assert status and "already exists" in err
        assert Path("out.png").read_text() == "the other process's"
        Path("out.png").unlink()
    assert not list(Path().glob(".*partial"))


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")
def test_clear_photos_are_private_from_their_first_byte(veilcap, monkeypatch):
    veilcap(f"protect in {BOX} -o done.png")
    Path("old.png").touch(0o644)
    modes = []
    monkeypatch.setattr(os, "fsync", lambda file: modes.append(os.fstat(file).st_mode & 0o777))
    veilcap("reveal done.png --key my.key -o old.png --force")
    veilcap("detect in --preview seen.png")
    modes += [Path(name).stat().st_mode & 0o777 for name in ("old.png", "seen.png")]
    assert modes == [0o600] * 4


def test_what_the_terminal_cannot_print_is_escaped():
    command = [sys.executable, "-m", "veilcap", "keygen", "кот"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert rb"\u043a" in printed


def test_a_process_that_dies_fails_one_photo():
    work = {Path(name): partial(len, name) for name in ("a", "bb", "ccc")}
    work[Path("bb")] = partial(os._exit, 1)
    outcomes = list(work_through(work, "test", jobs=2))
    assert [outcome.value for outcome in outcomes] == [1, None, 3]
    assert "died" in outcomes[1].error


def test_torch_is_never_imported():
    PORTRAIT.save("face.png")
    protecting = "protect face.png --key my.key -o out --cipher drpe --preview"
    for line in ("--help", protecting, "reveal out --key my.key -o back"):
        command = [sys.executable, "-X", "importtime", "-m", "veilcap", *line.split()]
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert "torch" not in {row.rpartition("|")[2].strip() for row in imports.splitlines()}


@pytest.mark.filterwarnings("ignore::veilcap.VeilcapWarning")
@pytest.mark.parametrize("cipher", [None, "aes", "drpe"])
def test_real_formats_round_trip(shared_data, cipher):
    root = shared_data / "photo_formats"
    for photo in list_photos([root, root / "pngsuite", root / "orientation" / "Landscape_6.jpg"]):
        boxes = ["3,4,20,20", "10,10,50,9"]
        protect(photo, "my.key", "out.png", boxes=boxes, find="none", cipher=cipher, force=True)
        assert reveal("out.png", "my.key").content == photo.read_bytes()
