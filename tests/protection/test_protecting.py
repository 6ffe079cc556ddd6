import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from veilcap import UsageError, VeilcapError, VeilcapWarning, cli, keygen, protect, reveal
from veilcap.data.samples import sample
from veilcap.photos import list_photos, read_photo
from veilcap.protection import folders as batch
from veilcap.protection.keys import Key
from veilcap.protection.protected import open_photo
from veilcap.support.errors import NoRegions

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
BOX = "--key my.key --box 2,3,10,10"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keygen("my.key")
    Path("in").mkdir()
    Image.fromarray(PIXELS).save("in/a.png")


@pytest.fixture
def veilcap(monkeypatch, capsys):
    """Run a command in this process, and give its status, output and messages."""

    def run(line):
        monkeypatch.setattr(sys, "argv", ["veilcap", *line.split()])
        monkeypatch.setattr(batch.log, "handlers", [])
        monkeypatch.setattr(batch.log, "propagate", batch.log.propagate)
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, *capsys.readouterr()

    return run


def test_a_key_is_private_and_never_replaced_or_shown(veilcap):
    before, key = Path("my.key").read_text(), Key.load("my.key")
    assert os.name == "nt" or Path("my.key").stat().st_mode & 0o777 == 0o600
    assert veilcap("keygen my.key")[0] == 2 and Path("my.key").read_text() == before
    assert repr(key) == "Key()"
    status, out, err = veilcap(f"reveal in --key {before} -o out")
    assert status == 2 and key.secret.hex() not in out + err


def test_detect_protect_reveal(veilcap):
    photo = sample("astronaut").pixels[:256, 100:356]
    Image.fromarray(photo).save("face.png")
    status, out, _ = veilcap("detect face.png --json --preview preview")
    (entry,) = json.loads(out)
    assert (
        status == 0
        and entry["file"] == "face.png"
        and [*entry["boxes"][0]] == ["x", "y", "w", "h", "kind", "score"]
    )
    assert not np.array_equal(read_photo("preview/face.png").pixels, photo)
    Path("boxes.json").write_text(out)
    assert veilcap("protect face.png --key my.key -o found") == (
        0,
        "1 protected, 0 without regions, 0 failed\n",
        "",
    )
    assert veilcap("protect face.png --key my.key -o given.png --regions boxes.json")[0] == 0
    assert open_photo("found/face.png").boxes == open_photo("given.png").boxes
    assert veilcap("reveal found --key my.key -o back") == (0, "1 revealed, 0 failed\n", "")
    assert np.array_equal(read_photo("back/face.png").pixels, photo)


def test_a_messy_folder_in_two_processes(veilcap):
    for name in ("a.jpg", "a-2.bmp", "é t é.JPEG"):
        Image.fromarray(PIXELS[:15]).save(f"in/{name}")
    Path("in/broken.jpg").write_bytes(b"\xff\xd8\xff")
    Path("in/.DS_Store").touch()
    status, out, err = veilcap(f"protect in {BOX} -o out --jobs 2")
    assert (status, out) == (1, "4 protected, 0 without regions, 1 failed\n")
    assert "broken.jpg" in err and "its output is a-3.png" in err
    assert {path.name for path in Path("out").iterdir()} == {
        "a.png",
        "a-2.png",
        "a-3.png",
        "é t é.png",
    }
    assert np.array_equal(reveal("out/a-3.png", "my.key").pixels, PIXELS)


def test_a_photo_without_regions_is_never_passed_off_as_protected(veilcap):
    Image.new("RGB", (64, 64), "grey").save("blank.png")
    status, out, err = veilcap("protect blank.png --key my.key -o out")
    assert (status, out) == (0, "0 protected, 1 without regions, 0 failed\n")
    assert "nothing was protected" in err and not Path("out").exists()
    with pytest.raises(NoRegions):
        protect(PIXELS, keygen(), boxes=[])


def test_nothing_is_overwritten_without_force_and_an_input_never(veilcap):
    before = Path("in/a.png").read_bytes()
    Path("taken.png").write_text("mine")
    os.link("in/a.png", "link.png")
    Path("key.png").write_bytes(Path("my.key").read_bytes())
    assert (
        "--force" in veilcap(f"protect in {BOX} -o taken.png")[2]
        and Path("taken.png").read_text() == "mine"
    )
    assert veilcap(f"protect in {BOX} -o taken.png --force")[0] == 0
    for output in ("in", "in/../in/a.png", "link.png", "key.png --key key.png"):
        status, _, err = veilcap(f"protect in {BOX} --force -o {output}")
        assert status == 1 and "an input is never overwritten" in err
    with Image.open("in/a.png") as image, pytest.raises(VeilcapError, match="an input"):
        protect(image, "my.key", "in/a.png", boxes=["1,1,2,2"], force=True)
    assert Path("in/a.png").read_bytes() == before


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("protect in --key my.key --box 1,2,3 -o out", 2, "X,Y,W,H"),
        ("protect in --key none.key -o out", 2, "none.key"),
        ("protect in --key in/a.png -o out", 2, "not a key file"),
        (f"protect in {BOX} --cipher rot13 -o out", 2, "rot13"),
        (f"protect in {BOX} -o out.jpg", 2, "PNG"),
        (f"protect in {BOX} -o my.key", 2, "not a folder"),
        (f"protect in done.png {BOX} -o out.png", 2, "2 photos"),
        (f"protect in {BOX} --box 30,0,5,5 -o out", 1, "outside the 30x20 photo"),
        (f"protect missing.jpg {BOX} -o out", 1, "missing.jpg"),
        (f"protect done.png {BOX} -o out", 1, "already protected"),
        (f"protect in {BOX} --jobs 0 -o out", 2, "at least 1"),
        ("reveal in --key my.key --jobs 5000 -o out", 2, "at most 1024"),
        ("caption in --beam 100000", 2, "at most 1000"),
        ("cloak in --scramble --beam 0 -o out", 2, "at most 1000"),
        ("cloak in --scramble --steps 999999999 -o out", 2, "at most 100000"),
        ("cloak in --scramble --bound 256 -o out", 2, "at most 255"),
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


def test_functions_take_arrays_and_images_and_warn():
    key = keygen()
    with pytest.warns(VeilcapWarning, match="for study"):
        protected = protect(Image.fromarray(PIXELS), key, boxes=[(0, 0, 9, 9)], cipher="drpe")
    assert np.array_equal(reveal(protected, key).pixels, PIXELS)
    with pytest.warns(VeilcapWarning, match="beyond 8 bits"):
        protect(PIXELS.astype(np.uint16), key, boxes=[(0, 0, 9, 9)])
    with pytest.raises(VeilcapError, match="already protected"):
        protect(protected, key, boxes=[(0, 0, 9, 9)])
    with pytest.raises(UsageError, match=r"\.png"):
        reveal(protected, key, "out")


@pytest.mark.parametrize("links", [True, False])
def test_a_file_that_appears_at_the_last_moment_is_not_replaced(veilcap, monkeypatch, links):
    if not links:
        monkeypatch.setattr(os, "link", lambda *_: Path("no/such/file").stat())
    assert veilcap(f"protect in {BOX} -o done.png")[0] == 0
    monkeypatch.setattr(os, "fsync", lambda _: Path("out.png").write_text("the other process's"))
    for line in (
        f"protect in {BOX} -o",
        "reveal done.png --key my.key -o",
        "detect in --preview",
        "keygen",
    ):
        status, _, err = veilcap(f"{line} out.png")
        assert (
            status
            and "already exists" in err
            and Path("out.png").read_text() == "the other process's"
        )
        Path("out.png").unlink()
    assert not list(Path().glob(".*partial"))


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")
def test_clear_photos_are_private_from_their_first_byte(veilcap, monkeypatch):
    veilcap(f"protect in {BOX} -o done.png")
    Path("old.png").touch(0o644)
    modes = []
    monkeypatch.setattr(
        os, "fsync", lambda descriptor: modes.append(os.fstat(descriptor).st_mode & 0o777)
    )
    veilcap("reveal done.png --key my.key -o old.png --force")
    veilcap("detect in --preview seen.png")
    assert [*modes, *(Path(name).stat().st_mode & 0o777 for name in ("old.png", "seen.png"))] == [
        0o600
    ] * 4


def test_what_the_terminal_cannot_print_is_escaped():
    command, environment = (
        [sys.executable, "-m", "veilcap", "keygen", "кот"],
        {"PYTHONIOENCODING": "cp1252"},
    )
    assert rb"\u043a" in subprocess.check_output(command, env=os.environ | environment)


def test_a_process_that_dies_fails_one_photo():
    work = {Path(name): partial(len, name) for name in ("a", "bb", "ccc")} | {
        Path("bb"): partial(os._exit, 1)
    }
    outcomes = list(batch.run(work, "test", jobs=2))
    assert [outcome.value for outcome in outcomes] == [1, None, 3] and "died" in outcomes[1].error


def test_torch_is_never_imported():
    Image.fromarray(sample("astronaut").pixels[::4, ::4]).save("face.png")
    for line in (
        "--help",
        "protect face.png --key my.key -o out --cipher drpe",
        "reveal out --key my.key -o back",
    ):
        command = [sys.executable, "-X", "importtime", "-m", "veilcap", *line.split()]
        imports = subprocess.run(
            command, capture_output=True, text=True, check=True
        ).stderr.splitlines()
        assert "torch" not in {row.rpartition("|")[2].strip() for row in imports}


@pytest.mark.filterwarnings("ignore::veilcap.VeilcapWarning")
@pytest.mark.parametrize("cipher", ["aes", "drpe"])
def test_real_formats_round_trip(shared_data, cipher):
    root = shared_data / "photo_formats"
    photos = list_photos([root, root / "pngsuite", root / "orientation" / "Landscape_6.jpg"])
    for photo in photos:
        protect(
            photo, "my.key", "out.png", boxes=["3,4,20,20", "10,10,50,9"], cipher=cipher, force=True
        )
        reveal("out.png", "my.key", "back.png", force=True)
        original, back = read_photo(photo), read_photo("back.png")
        assert np.array_equal(original.pixels, back.pixels) and (back.profile, back.lost) == (
            original.profile,
            (),
        )
