"""Whole folders by command line: trees, continuing a run, and what a run says."""

import json
import os
import re
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from made_photos import EMPTY, PORTRAIT, contents, count
from PIL import Image

from veilcap import keygen, protect, recipient

TREE = ["a.jpg", "a.png", "2020/a.jpg", "2020/june/b.webp"]
BOX = "--key my.key --find none --box 2,3,9,9"


@pytest.fixture(autouse=True)
def _a_tree(_in_a_folder_with_a_key):
    Path("in/2020/june").mkdir(parents=True)
    for shade, name in enumerate(TREE):
        Image.new("RGB", (64, 48), (shade * 60, 0, 0)).save(f"in/{name}")


def dates(folder):
    return {name: Path(folder, name).stat().st_mtime_ns for name in contents(folder)}


def test_a_tree_returns_as_it_was_and_the_summary_names_the_rest(veilcap):
    before = contents("in")
    Path("in/2020/party.MOV").touch()
    Path("in/notes.txt").touch()
    to = recipient("my.key")
    status, out, err = veilcap(f"protect in --recursive --to {to} --box 2,3,9,9 -o out --jobs 2")
    assert (status, count(out)) == (0, "4 protected, 0 without regions, 0 failed")
    assert f"the holder of {to}. Add --key" in out
    assert re.search(r"videos \(1\): in.2020.party\.MOV", err) and "notes.txt" in err
    assert sorted(contents("out")) == ["2020/a.jpg", "2020/june/b.jpg", "a-2.jpg", "a.jpg"]
    assert veilcap("reveal out --recursive --key my.key -o back")[0] == 0
    assert contents("back") == before
    keygen("other.key")
    assert veilcap("reveal out --recursive --key other.key -o none")[0] == 1
    assert not Path("none").exists()


@pytest.mark.parametrize(
    "flags",
    ["", "--format png", "--size 100", "--survive jpeg", "--cipher aes", "--keep-metadata"],
)
def test_whatever_is_written_gives_back_every_file_with_its_name_and_date(veilcap, flags):
    exif = Image.Exif()
    exif[0x0110] = "Phone 9"
    PORTRAIT.save("in/face.jpg", exif=exif)
    EMPTY.save("in/empty.jpg", exif=exif)
    PORTRAIT.save("in/pages.tif", save_all=True, append_images=[EMPTY.copy()])
    Image.fromarray(np.asarray(PORTRAIT.convert("L"), np.uint16) * 257).save("in/deep.png")
    Path("in/motion.jpg").write_bytes(Path("in/face.jpg").read_bytes() + b"ftypmp42" * 99)
    for name, date in (("motion.jpg", 1_400_000_000_123_456_700), ("empty.jpg", 0)):
        os.utime(f"in/{name}", ns=(date, date))

    status, out, err = veilcap(f"protect in -r --key my.key --copy-rest -o out --jobs 1 {flags}")
    assert (status, count(out)) == (0, "4 protected, 5 copied, 0 failed")
    assert "warning" not in err and "empty.jpg: no face found" in out
    assert any(b"Phone 9" in each for each in contents("out").values()) == ("metadata" in flags)
    assert veilcap("reveal out -r --key my.key -o back --jobs 1") == (
        0,
        "9 revealed, 0 failed\n",
        "",
    )
    assert (contents("back"), dates("back")) == (contents("in"), dates("in"))


def test_a_messy_folder_in_two_processes(veilcap):
    for name in ("a-2.bmp", "é t é.JPEG"):
        EMPTY.save(f"in/{name}")
    Path("in/broken.jpg").write_bytes(b"\xff\xd8\xff")
    Path("in/.DS_Store").touch()
    status, out, err = veilcap(f"protect in {BOX} -o out --jobs 2")
    assert (status, count(out)) == (1, "4 protected, 0 without regions, 1 failed")
    assert "broken.jpg" in err and "its output is a-3.jpg" in err
    assert set(contents("out")) == {"a.jpg", "a-2.jpg", "a-3.jpg", "é t é.jpg"}


def test_originals_with_one_name_both_return_and_no_input_is_replaced(veilcap):
    veilcap(f"protect in/a.jpg in/2020/a.jpg {BOX} -o out")
    assert veilcap("reveal out --key my.key -o back --force")[0] == 0
    assert set(contents("back").values()) == {contents("in")[n] for n in ("a.jpg", "2020/a.jpg")}
    before = contents("out")
    assert veilcap("reveal out --key my.key -o out --force")[0] == 1
    assert contents("out") == before


@pytest.mark.parametrize("flags", ["", "--skip-existing", "--skip-existing --force"])
def test_a_run_is_continued_also_inside_its_own_input(veilcap, flags):
    line = f"protect in --recursive {BOX} -o in/out --preview {flags}"
    veilcap(line)
    Path("in/out/2020/a.jpg").unlink()
    before = contents("in/out")
    status, out, _ = veilcap(line)
    assert (status, count(out)) == (0, "1 protected, 0 without regions, 3 skipped, 0 failed")
    assert dict(contents("in/out").items() - before.items()).keys() == {"2020/a.jpg"}
    veilcap("reveal in/out --key my.key -o back")
    status, out, _ = veilcap(f"reveal in/out -r --key my.key -o back {flags}")
    assert (status, out) == (0, "2 revealed, 2 skipped, 0 failed\n")


@pytest.mark.parametrize(
    ("again", "cause"),
    [
        (f"in/2020/a.jpg {BOX}", "holds another photo"),
        (f"in/a.jpg {BOX} --key other.key", "other keys or settings"),
        (f"in/a.jpg {BOX} --to other.pub", "other keys or settings"),
        (f"in/a.jpg {BOX} --size 32", "other keys or settings"),
        (f"in/a.jpg {BOX} --format png", "other keys or settings"),
        ("in/a.jpg --key my.key --box 2,3,9,9", "other keys or settings"),
    ],
)
def test_only_what_this_very_call_would_write_is_skipped(veilcap, again, cause):
    Path("other.pub").write_text(recipient(keygen("other.key")))
    veilcap(f"protect in/a.jpg {BOX} -o out")
    before = contents("out")
    status, out, err = veilcap(f"protect {again} -o out --skip-existing")
    assert (status, count(out)) == (1, "0 protected, 0 without regions, 0 skipped, 1 failed")
    assert cause in err and contents("out") == before
    assert veilcap(f"protect {again} -o out --skip-existing --force")[0] == 0
    assert len(contents("out")) == 1 and contents("out") != before


def test_an_edited_photo_does_not_replace_the_only_copy_of_its_first_version(veilcap):
    veilcap(f"protect in/a.jpg {BOX} -o out")
    EMPTY.save("in/a.jpg")
    assert "another version" in veilcap(f"protect in/a.jpg {BOX} -o out")[2]


def test_a_file_of_unknown_making_is_not_skipped(veilcap, monkeypatch):
    veilcap(f"protect in/a.jpg {BOX} -o out")
    monkeypatch.setenv("VEILCAP_CACHE", "my.key/no cache")
    assert veilcap(f"protect in/a.jpg {BOX} -o out --skip-existing")[0] == 1
    assert veilcap(f"protect in/a.jpg {BOX} -o out --force")[0] == 0


def test_a_run_is_continued_after_its_folders_have_moved(veilcap):
    veilcap(f"protect in -r {BOX} -o out")
    Path("in").rename("photos")
    Path("out").rename("sent")
    assert "4 skipped" in veilcap(f"protect photos -r {BOX} -o sent")[1]


def test_reveal_does_not_skip_another_file_of_the_same_name(veilcap):
    veilcap(f"protect in/a.jpg {BOX} -o out")
    before = contents("in")
    status, _, err = veilcap("reveal out --key my.key -o in/2020 --skip-existing")
    assert status == 1 and "already exists" in err and contents("in") == before


def test_what_a_killed_reveal_left_half_written_is_removed(veilcap):
    veilcap(f"protect in -r {BOX} -o out")
    veilcap("reveal out -r --key my.key -o back")
    shutil.copy("in/a.jpg", "back/2020/.a.jpg.0123456789abcdef.veilcap.partial")
    for partial in Path("back").rglob("*.partial"):
        os.utime(partial, (time.time() - 100,) * 2)
    assert veilcap("reveal out -r --key my.key -o back --skip-existing")[0] == 0
    assert contents("back") == contents("in")


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_a_link_to_a_folder_is_named_and_not_followed(veilcap):
    Path("in/2020/loop").symlink_to(Path("in").absolute())
    status, out, err = veilcap("detect in --recursive --json")
    assert (status, len(json.loads(out))) == (0, 4) and "2020/loop" in err


def test_a_passphrase_is_asked_for_and_is_no_argument(veilcap, monkeypatch):
    line = "protect in/a.jpg --find none --box 2,3,9,9 -o out --passphrase"
    monkeypatch.setattr("getpass.getpass", lambda *_, **__: "correct horse")
    assert veilcap(f"{line}=horse")[0] == 2
    assert veilcap(line)[0] == 0
    status, _, err = veilcap("reveal out --key my.key -o back")
    assert status == 1 and "passphrase" in err
    assert veilcap("reveal out --passphrase -o back")[0] == 0
    assert contents("back") == {"a.jpg": Path("in/a.jpg").read_bytes()}
    monkeypatch.setattr("getpass.getpass", lambda *_, **__: "another")
    assert "other keys" in veilcap(line)[2]


def test_a_file_that_lost_its_original_is_named_and_not_counted_as_revealed(veilcap):
    veilcap(f"protect in -r {BOX} -o out")
    Image.open("out/2020/a.jpg").copy().save("out/2020/a.jpg")
    assert veilcap("reveal out -r --key my.key -o strict")[:2] == (1, "3 revealed, 1 failed\n")
    status, out, err = veilcap("reveal out -r --key my.key --copy-rest -o back")
    assert (status, out) == (0, "3 revealed, 1 copied, 0 failed\n")
    assert re.match(r"warning: out.2020.a\.jpg: not a protected file", err)


def test_force_does_not_replace_an_original_inside_the_input(veilcap):
    before = contents("in")["2020/a.jpg"]
    status, _, err = veilcap(f"protect in -r {BOX} -o in/2020 --force")
    assert status == 1 and "left out the output folder" in err
    assert contents("in")["2020/a.jpg"] == before


def test_a_sender_cannot_make_reveal_write_a_script(veilcap):
    shutil.copy("in/a.jpg", "run.bat")
    protect("run.bat", "my.key", "sent.jpg", boxes=[(2, 3, 9, 9)])
    assert veilcap("reveal sent.jpg --key my.key -o back")[0] == 0
    assert list(contents("back")) == ["run.bat.jpeg"]


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_two_links_to_one_photo_each_keep_their_output(veilcap):
    Path("in/link.jpg").symlink_to("a.jpg")
    for flags in ("", "", "--force"):
        assert veilcap(f"protect in {BOX} -o out {flags}")[0] == 0
        assert set(contents("out")) == {"a.jpg", "a-2.jpg", "link.jpg"}


def test_a_run_into_a_folder_inside_the_output_is_another_run(veilcap):
    veilcap(f"protect in/a.jpg {BOX} -o out/small --size 32")
    assert veilcap(f"protect in/a.jpg {BOX} -o out")[0] == 0
    assert set(contents("out")) == {"a.jpg", "small/a.jpg"}


def test_a_protected_file_of_the_other_format_is_pointed_out(veilcap):
    protect("in/a.jpg", "my.key", "out/a.png", boxes=[(2, 3, 9, 9)], cipher="aes")
    assert "a.png: is from an earlier run" in veilcap(f"protect in/a.jpg {BOX} -o out")[2]


def test_an_output_that_was_edited_is_not_skipped(veilcap):
    veilcap(f"protect in/a.jpg {BOX} -o out")
    content = Path("out/a.jpg").read_bytes()
    Path("out/a.jpg").write_bytes(content[:2] + b"\xff\xfe\0\6note" + content[2:])
    assert "has changed since" in veilcap(f"protect in/a.jpg {BOX} -o out")[2]
