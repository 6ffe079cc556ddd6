"""Leaving one face clear, and corrections that belong to their photo and add up."""

import json
from pathlib import Path

import numpy as np
import pytest
from made_photos import EMPTY, FACE, PAIR, PORTRAIT, SECOND_FACE, contents, count, is_hidden

from veilcap import Box, VeilcapWarning, detect, protect
from veilcap.regions.boxes import union

SURE = Box(100, 100, 60, 70, "face", 0.9)
FALSE = Box(80, 80, 130, 140, "face", 0.4)  # all around the sure face
APART = Box(300, 100, 40, 50, "face", 0.8)
PERSON = Box(50, 50, 200, 200, "person", 0.9)
CORNERS = Box(0, 208, 48, 48), Box(208, 208, 48, 48)


@pytest.fixture
def left_after(monkeypatch):
    def boxes(found, *keep):
        monkeypatch.setattr("veilcap.regions.detectors.find", lambda *_: list(found))
        return detect(PAIR, keep=keep)

    return boxes


@pytest.mark.parametrize("keep", [FALSE, FALSE.grown(1.2), FALSE.grown(0.9)])
def test_dropping_a_false_box_uncovers_no_face_beside_it(left_after, keep):
    assert left_after([SURE, FALSE, APART], keep) == [SURE, APART]


@pytest.mark.filterwarnings("ignore:.*meets no box")
def test_a_place_means_the_face_that_fits_it_or_those_within_it(left_after):
    faces = [SURE, FALSE, APART]
    assert left_after(faces, SURE) == [FALSE, APART]
    assert left_after(faces, SURE, SURE) == [FALSE, APART]
    assert left_after(faces, (120, 125, 30, 30)) == [FALSE, APART]
    assert left_after(faces, (0, 0, 512, 256)) == []
    assert left_after(faces, (400, 0, 20, 20)) == faces


def test_a_persons_box_gets_a_hole_or_goes_alone(left_after):
    mask = union(left_after([SURE, PERSON], SURE), *PAIR.size)
    assert np.array_equal(mask, union([PERSON], *PAIR.size) & ~union([SURE], *PAIR.size))
    assert left_after([SURE, PERSON], PERSON) == [SURE]


def test_a_kept_face_is_clear_and_named_and_its_neighbour_is_not(veilcap):
    PAIR.save("pair.png")
    first, _ = sorted(detect("pair.png"), key=lambda box: box.x)
    out = veilcap("protect pair.png --key my.key --keep 100,100,40,40 -o out")[1]
    assert f"pair.png: left clear: the face at {first.as_flag}" in out
    assert not is_hidden("out/pair.jpg", FACE) and is_hidden("out/pair.jpg", SECOND_FACE)

    Path("boxes.json").write_text(veilcap("detect pair.png --keep 100,100,40,40 --json")[1])
    assert len(protect("pair.png", "my.key", regions="boxes.json").boxes) == 1


def test_keeping_a_given_box_clear_is_pointed_out():
    with pytest.warns(VeilcapWarning, match="a given box clear"):
        protect(EMPTY, "my.key", boxes=["2,3,9,9"], keep=["0,0,6,6"])


@pytest.fixture
def tree(veilcap):
    Path("in/day2").mkdir(parents=True)
    PAIR.save("in/a.jpg")
    PORTRAIT.save("in/a.png")
    PORTRAIT.save("in/day2/a.jpg")
    veilcap("protect in -r --key my.key -o out")
    return contents("out")


@pytest.mark.parametrize("force", ["", "--force"])
@pytest.mark.parametrize(("photo", "output"), [("day2/a.jpg", "day2/a.jpg"), ("a.png", "a-2.jpg")])
def test_boxes_add_up_in_the_photos_own_file(veilcap, tree, photo, output, force):
    for corner in CORNERS:
        line = f"protect in/{photo} --key my.key --box {corner.as_flag} -o out {force}"
        assert veilcap(line)[0] == 0
    assert dict(contents("out").items() ^ tree.items()).keys() == {output}
    veilcap(f"protect in -r --key my.key -o out {force}")
    assert all(is_hidden(f"out/{output}", box) for box in (FACE, *CORNERS))


def test_kept_faces_add_up_until_a_call_keeps_none(veilcap, tree):
    for face in (FACE, SECOND_FACE):
        out = veilcap(f"protect in/a.jpg --key my.key --copy-rest --keep {face.as_flag} -o out")[1]
    assert out.count("left clear: the face") == 2 and not is_hidden("out/a.jpg", FACE)
    out = veilcap("protect in -r --key my.key -o out --skip-existing")[1]
    assert count(out) == "1 protected, 0 without regions, 2 skipped, 0 failed"
    assert is_hidden("out/a.jpg", FACE) and is_hidden("out/a.jpg", SECOND_FACE)


def test_a_photo_whose_last_box_is_dropped_leaves_no_file(veilcap, tree):
    drop = [vars(box) for box in detect("in/a.png")]
    Path("corrections.json").write_text(json.dumps({"file": "in/a.png", "drop": drop}))
    out = veilcap("protect in -r --key my.key -o out --regions corrections.json")[1]
    assert count(out) == "0 protected, 1 without regions, 2 skipped, 0 failed"
    assert contents("out") == {name: tree[name] for name in ("a.jpg", "day2/a.jpg")}


ADDED = f"--key my.key --box {CORNERS[0].as_flag}"


@pytest.mark.parametrize("moved", ["in", "out"])
def test_a_correction_finds_its_file_after_a_folder_has_moved(veilcap, tree, moved):
    folders = {"in": "in", "out": "out", moved: "moved"}
    Path(moved).rename("moved")
    assert veilcap(f"protect {folders['in']}/day2/a.jpg {ADDED} -o {folders['out']}")[0] == 0
    assert dict(contents(folders["out"]).items() ^ tree.items()).keys() == {"day2/a.jpg"}


def test_a_renamed_photo_takes_its_boxes_along_and_leaves_no_file_behind(veilcap, tree):
    veilcap(f"protect in/day2/a.jpg {ADDED} -o out")
    Path("in/day2/a.jpg").rename("in/day2/b.jpg")
    assert veilcap("protect in -r --key my.key -o out")[0] == 0
    assert set(contents("out")) == {"a.jpg", "a-2.jpg", "day2/b.jpg"}
    assert is_hidden("out/day2/b.jpg", CORNERS[0])


def test_boxes_outlast_an_edit_of_the_photo_or_their_loss_is_told(veilcap, tree, monkeypatch):
    again = "protect in/day2/a.jpg --key my.key -o out --force"
    veilcap(f"protect in/day2/a.jpg {ADDED} -o out")
    PORTRAIT.save("in/day2/a.jpg", comment="edited")
    assert veilcap(again)[2] == "" and is_hidden("out/day2/a.jpg", CORNERS[0])
    PAIR.save("in/day2/a.jpg")
    assert "its earlier corrections are no longer applied" in veilcap(again)[2]
    monkeypatch.setenv("VEILCAP_CACHE", "empty")
    assert "is not known here" in veilcap("protect in/a.jpg --key my.key -o out --force")[2]


def test_whatever_is_uncovered_or_covered_again_is_named(veilcap, tree):
    veilcap(f"protect in/a.png {ADDED} -o out")
    Path("c.json").write_text(json.dumps({"file": "in/a.png", "drop": [CORNERS[0].place]}))
    out = veilcap("protect in/a.png --key my.key -o out --regions c.json")[1]
    assert f"left clear: the box at {CORNERS[0].as_flag}\n" in out
    veilcap(f"protect in/a.jpg --key my.key --keep {FACE.as_flag} -o out")
    assert "hidden again" in veilcap("protect in/a.jpg --key my.key -o out")[1]
    assert "meets no box" in veilcap("protect in/a.jpg --key my.key --keep 0,0,5,5 -o out")[2]


def test_a_box_that_still_lies_over_a_kept_face_is_named(veilcap, monkeypatch):
    monkeypatch.setattr("veilcap.regions.detectors.find", lambda *_: [SURE, FALSE, APART])
    PAIR.save("a.jpg")
    out = veilcap(f"protect a.jpg --key my.key --keep {SURE.as_flag} -o out")[1]
    assert f"{SURE.as_flag}, except under the boxes that stay: {FALSE.as_flag}\n" in out
