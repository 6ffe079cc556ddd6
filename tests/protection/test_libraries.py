"""Whole folders by command line: trees, continuing a run, the summary, and the page to look at."""

# ruff: noqa: F811  (the fixture `veilcap` is imported)
import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from test_protecting import veilcap  # noqa: F401

from veilcap import Box, UsageError, detect, keygen, protect, recipient
from veilcap.data.samples import sample
from veilcap.regions.boxes import union

FACE = Image.fromarray(sample("astronaut").pixels[:256, 100:356])
EMPTY = Image.new("RGB", (64, 48), "teal")
TREE = ["a.jpg", "a.png", "2020/a.jpg", "2020/june/b.webp"]
ODD = (
    "<img src=x onerror=document.title=1> & #50% 'ü\".png"
    if os.name != "nt"
    else "&lt; #50% 'ü.png"
)


@pytest.fixture(autouse=True)
def _library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keygen("my.key")
    Path("in/2020/june").mkdir(parents=True)
    for shade, name in enumerate(TREE):
        Image.new("RGB", (64, 48), (shade * 60, 0, 0)).save(f"in/{name}")


def contents(folder):
    return {
        file.relative_to(folder).as_posix(): file.read_bytes()
        for file in Path(folder).rglob("*")
        if file.is_file()
    }


def test_a_tree_returns_as_it_was_and_the_summary_names_the_rest(veilcap):
    before = contents("in")
    Path("in/2020/party.MOV").touch(), Path("in/notes.txt").touch()
    to = veilcap("recipient my.key")[1].strip()
    status, out, err = veilcap(f"protect in --recursive --to {to} --box 2,3,9,9 -o out --jobs 2")
    assert (status, out) == (0, "4 protected, 0 without regions, 0 failed\n")
    assert re.search(r"videos \(1\): in.2020.party\.MOV", err) and "notes.txt" in err
    assert sorted(contents("out")) == ["2020/a.jpg", "2020/june/b.jpg", "a-2.jpg", "a.jpg"]
    assert (
        veilcap("reveal out --recursive --key my.key -o back")[0] == 0
        and contents("back") == before
    )
    keygen("other.key")
    assert (
        veilcap("reveal out --recursive --key other.key -o none")[0] == 1
        and not Path("none").exists()
    )


def test_originals_with_one_name_both_return_and_no_input_is_replaced(veilcap):
    veilcap("protect in/a.jpg in/2020/a.jpg --key my.key --format jpeg --box 2,3,9,9 -o out")
    assert veilcap("reveal out --key my.key -o back --force")[0] == 0
    assert set(contents("back").values()) == {
        Path(name).read_bytes() for name in ("in/a.jpg", "in/2020/a.jpg")
    }
    before = contents("out")
    assert veilcap("reveal out --key my.key -o out --force")[0] == 1 and contents("out") == before


def test_a_run_is_continued_also_inside_its_own_input(veilcap):
    line = "protect in --recursive --key my.key --box 2,3,9,9 -o in/out --skip-existing --preview"
    veilcap(line)
    Path("in/out/2020/a.png").unlink()
    before = contents("in/out")
    assert veilcap(line)[:2] == (0, "1 protected, 0 without regions, 3 skipped, 0 failed\n")
    assert [
        name
        for name, content in contents("in/out").items()
        if before.get(name) != content and name != "index.html"
    ] == ["2020/a.png"]
    veilcap("reveal in/out --key my.key -o back")
    assert veilcap("reveal in/out -r --key my.key -o back --skip-existing")[:2] == (
        0,
        "2 revealed, 2 skipped, 0 failed\n",
    )


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_a_link_to_a_folder_is_named_and_not_followed(veilcap):
    Path("in/2020/loop").symlink_to(Path("in").absolute())
    status, out, err = veilcap("detect in --recursive --json")
    assert (status, len(json.loads(out))) == (0, 4) and "2020/loop" in err


@pytest.mark.parametrize("kind", ["", "--format jpeg", "--survive jpeg"])
def test_the_rest_is_copied_without_its_metadata(veilcap, kind):
    exif = Image.Exif()
    exif[0x0110] = "Phone 9"
    EMPTY.save("empty.jpg", exif=exif), FACE.save("face.jpg")
    assert veilcap(f"protect empty.jpg face.jpg --key my.key --copy-rest -o out {kind}")[:2] == (
        0,
        "1 protected, 1 copied, 0 failed\n",
    )
    (copy,) = Path("out").glob("empty.*")
    assert b"Phone 9" not in copy.read_bytes() and np.allclose(
        Image.open(copy), np.array(EMPTY), atol=3
    )


def test_a_passphrase_is_asked_for_and_is_no_argument(veilcap, monkeypatch):
    monkeypatch.setattr("getpass.getpass", lambda *_, **__: "correct horse")
    assert veilcap("protect in/a.jpg --passphrase=horse --box 2,3,9,9 -o out")[0] == 2
    assert veilcap("protect in/a.jpg --passphrase --box 2,3,9,9 -o out")[0] == 0
    status, _, err = veilcap("reveal out --key my.key -o back")
    assert status == 1 and "passphrase" in err
    assert veilcap("reveal out --passphrase -o back")[0] == 0
    assert contents("back") == {"a.jpg": Path("in/a.jpg").read_bytes()}


def test_a_kept_face_is_clear_and_its_neighbour_is_not():
    two = np.hstack([FACE, FACE])
    sent = protect(two, to=recipient("my.key"), keep=[(100, 100, 40, 40)])
    assert np.array_equal(sent.pixels[60:180, 70:180], two[60:180, 70:180])
    assert (sent.pixels[70:170, 340:430] == 128).all()
    parts = protect(two, "my.key", boxes=[(0, 0, 300, 200)], keep=[(100, 100, 40, 40)]).mask
    assert np.array_equal(
        parts, union([Box(0, 0, 300, 200)], 512, 256) & ~union([Box(100, 100, 40, 40)], 512, 256)
    )
    with pytest.raises(UsageError):
        detect(two, sensitivity=2)


def test_weak_boxes_count_beside_a_sure_face_or_at_a_high_sensitivity(monkeypatch):
    def found(rows, sensitivity=0.5):
        monkeypatch.setattr("veilcap.regions.faces._sightings", lambda _: np.array(rows, float))
        return [
            box.score
            for box in detect(np.zeros((1000, 1000, 3), np.uint8), sensitivity=sensitivity)
        ]

    sure, weak, speck = (100, 100, 60, 60, 0.9), (400, 100, 40, 40, 0.35), (700, 100, 5, 5, 0.3)
    assert found([weak, speck]) == [] and found([weak, speck], 1) == [0.35, 0.3]
    assert found([sure, weak, speck]) == [0.9, 0.35] and found([sure, weak, speck], 0) == [0.9]


def test_a_page_that_is_not_ours_stays(veilcap):
    Path("out").mkdir(), Path("out/index.html").write_text("mine")
    assert veilcap("protect in --key my.key --box 2,3,9,9 -o out --preview")[0] == 1
    assert contents("out") == {"index.html": b"mine"}


PROBE = """<script>for (const each of document.images) each.loading = "eager";
onload = () => setTimeout(() => document.body.textContent = JSON.stringify({title: document.title,
  figures: [...document.querySelectorAll("figure")].map(figure => {
    const image = figure.querySelector("img"), frame = image?.getBoundingClientRect();
    const box = figure.querySelector("rect")?.getBoundingClientRect();
    return {name: figure.querySelector("b").textContent, width: image?.naturalWidth,
      numbers: [...figure.querySelectorAll("text")].map(text => text.textContent),
      corner: box && [box.x - frame.x, box.y - frame.y].map(at => at * image.naturalWidth / frame.width)}
  })}), 200)</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize(
    "line",
    ["protect few --key my.key --format jpeg -o out --preview page", "detect few --preview page"],
)
def test_the_page_in_a_browser(veilcap, line):
    (
        Path("few").mkdir(),
        FACE.save(f"few/{ODD}"),
        EMPTY.save("few/z.jpg"),
        Path("few/zz.jpg").write_text("broken"),
    )
    assert veilcap(line)[0] == 1
    Path("page/probe.html").write_bytes(Path("page/index.html").read_bytes() + PROBE.encode())
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += (
        " --disable-component-update --user-data-dir=profile --virtual-time-budget=5000 --dump-dom"
    )
    flags += " --no-sandbox" * (
        hasattr(os, "geteuid") and os.geteuid() == 0
    )  # it does not start as root otherwise
    command = ["chromium", *flags.split(), Path("page/probe.html").absolute().as_uri()]
    shown = subprocess.run(
        command, capture_output=True, encoding="utf-8", timeout=120, check=True
    ).stdout
    page = json.loads(html.unescape(re.search(r"<body>(.*)</body>", shown, re.DOTALL)[1]))
    empty, broken, face = page["figures"]
    boxes = detect(f"few/{ODD}")
    assert page["title"].startswith("veilcap") and [
        Path(each["name"]).name for each in page["figures"]
    ] == [
        "z.jpg",
        "zz.jpg",
        ODD,
    ]
    assert (empty["width"], broken.get("width"), face["width"]) == (64, None, 256)
    assert face["numbers"] == [str(n + 1) for n in range(len(boxes))]
    assert face["corner"] == pytest.approx([boxes[0].x, boxes[0].y], abs=1.5)


def test_a_family_folder_goes_through_whole(veilcap):
    Path("in/boxes.csv").write_text("file,x,y,w,h\nin/2020/june/b.webp,2,3,9,9")
    status, out, err = veilcap(
        "protect in -r --key my.key --regions in/boxes.csv --format jpeg --copy-rest -o out"
    )
    assert (status, out) == (0, "1 protected, 3 copied, 0 failed\n") and "were not searched" in err
    assert veilcap("reveal out -r --key my.key -o strict")[0] == 1
    assert veilcap("reveal out -r --key my.key --copy-rest -o back")[0] == 0
    assert (
        len(contents("back")) == 4
        and contents("back")["2020/june/b.webp"] == contents("in")["2020/june/b.webp"]
    )
    status, _, err = veilcap(
        "protect in -r --key my.key --box 2,3,9,9 --format jpeg --skip-existing -o out"
    )
    assert status == 0 and "outputs that are clear" in err


def test_force_does_not_replace_an_original_inside_the_input(veilcap):
    before = contents("in")["2020/a.jpg"]
    status, _, err = veilcap(
        "protect in -r --key my.key --format jpeg --box 2,3,9,9 -o in/2020 --force"
    )
    assert (
        status == 1
        and "left out the output folder" in err
        and contents("in")["2020/a.jpg"] == before
    )
    assert veilcap("protect --preview in/2020 in --key my.key -o out")[0] == 2


def test_keeping_a_given_box_clear_is_pointed_out(veilcap):
    assert (
        "a given box clear"
        in veilcap("protect in/a.png --key my.key --box 2,3,9,9 --keep 0,0,6,6 -o out")[2]
    )


def test_a_sender_cannot_make_reveal_write_a_script(veilcap):
    shutil.copy("in/a.jpg", "run.bat")
    protect("run.bat", "my.key", "sent.jpg", boxes=[(2, 3, 9, 9)], format="jpeg")
    assert veilcap("reveal sent.jpg --key my.key -o back")[0] == 0 and list(contents("back")) == [
        "run.bat.jpeg"
    ]


def test_cells_are_not_protected_a_second_time(veilcap):
    protect(FACE, "my.key", "cells.jpg", boxes=[(60, 60, 120, 120)], survive="jpeg")
    status, _, err = veilcap("protect cells.jpg --key my.key --box 0,0,9,9 --size 500 -o again.jpg")
    assert status == 1 and "already protected" in err


def test_key_files_as_shells_write_them(veilcap):
    protect("in/a.png", "my.key", "a.png", boxes=[(2, 3, 9, 9)])
    Path("both.key").write_text(Path("my.key").read_text() + recipient("my.key", identity=True))
    assert veilcap("reveal a.png --key both.key -o back")[0] == 0
    Path("ann.pub").write_text(recipient("my.key") + "\r\n", "utf-16")
    assert veilcap("protect in/a.png --to ann.pub --box 2,3,9,9 -o out")[0] == 0
