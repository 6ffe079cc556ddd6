"""The page on which a run is looked over, and the whole loop of correcting it in a browser."""

import json
import os
import shutil
from pathlib import Path

import pytest
from made_photos import EMPTY, FACE, PAIR, PORTRAIT, SECOND_FACE, contents, count, is_hidden
from playwright.sync_api import sync_playwright

from veilcap import Box

ODD = "<img src=x onerror=document.title=1> & #50% 'ü\".png" if os.name != "nt" else "&lt; #5%.png"
PROTECT = "protect in -r --key my.key --copy-rest --size 384 --preview page -o out --jobs 1"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
SHRUNK = (512, 256), (384, 192)


@pytest.fixture(autouse=True)
def _a_tree(_in_a_folder_with_a_key):
    Path("in/day2").mkdir(parents=True)
    for name in ("in/pair.jpg", "in/day2/pair.jpg"):
        PAIR.save(name)
    PORTRAIT.save(f"in/{ODD}")
    EMPTY.save("in/empty.tif")


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


def opened(browser, **device):
    page = browser.new_page(**device)
    page.on("pageerror", lambda error: pytest.fail(str(error)))
    page.goto(Path("page/index.html").absolute().as_uri())
    return page


def names_on(page):
    return [Path(name).as_posix() for name in page.locator("figcaption b").all_inner_texts()]


def sheet_of(page, name):
    return page.locator("figure").nth(names_on(page).index(name)).locator("svg")


def on_screen(page, name, x, y):
    """Where a pixel of a pair's original is shown."""
    sheet = sheet_of(page, name)
    sheet.evaluate("sheet => sheet.scrollIntoView({block: 'center'})")
    frame = sheet.bounding_box()
    scale = frame["width"] / PAIR.width
    return frame["x"] + x * scale, frame["y"] + y * scale


def drag(page, name, box):
    page.mouse.move(*on_screen(page, name, box.right, box.bottom))
    page.mouse.down()
    page.mouse.move(*on_screen(page, name, box.x, box.y), steps=3)
    page.mouse.up()


def click(page, name, box):
    page.mouse.click(*on_screen(page, name, box.x + box.w / 2, box.y + box.h / 2))


def save(page):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as("corrections.json")
    return json.loads(Path("corrections.json").read_text("utf-8"))


def test_one_photo_is_corrected_again_and_again_and_nothing_else_changes(veilcap, browser):
    def run_again(page):
        before = contents("out")
        save(page)
        status, out, err = veilcap(f"{PROTECT} --regions corrections.json")
        assert (status, count(out), err) == (0, "1 protected, 0 copied, 3 skipped, 0 failed", "")
        assert dict(contents("out").items() ^ before.items()).keys() == {"day2/pair.jpg"}
        page.reload()
        assert len(names_on(page)) == 4

    def hidden():
        places = (box.scaled(*SHRUNK) for box in (FACE, SECOND_FACE, missed, also_missed))
        return [is_hidden("out/day2/pair.jpg", place) for place in places]

    photo = "in/day2/pair.jpg"
    missed = Box(10, 180, 60, 60)
    also_missed = Box(440, 10, 60, 60)
    veilcap(PROTECT)
    page = opened(browser)

    drag(page, photo, missed)
    click(page, photo, SECOND_FACE)
    (entry,) = save(page)
    assert list(entry["boxes"][0].values()) == pytest.approx(missed.place, abs=2)
    run_again(page)
    assert hidden() == [True, False, True, False]

    drag(page, photo, also_missed)
    run_again(page)
    assert hidden() == [True, False, True, True]

    click(page, photo, SECOND_FACE)
    click(page, photo, missed)
    run_again(page)
    assert hidden() == [True, True, False, True]

    assert all(is_hidden("out/pair.jpg", face.scaled(*SHRUNK)) for face in (FACE, SECOND_FACE))
    assert veilcap("reveal out -r --key my.key -o back")[0] == 0
    assert contents("back") == contents("in")


@pytest.mark.parametrize(
    "line", ["protect in -r --key my.key -o out --preview page", "detect in -r --preview page"]
)
def test_every_photo_shows_and_fits_a_phone(veilcap, browser, line):
    Path("in/broken.jpg").write_text("no photo")
    assert veilcap(line)[0] == 1
    page = opened(browser, viewport={"width": 360, "height": 640}, has_touch=True, is_mobile=True)
    assert page.title().startswith("veilcap")
    assert names_on(page)[0] == "in/broken.jpg" and f"in/{ODD}" in names_on(page)
    widths = page.evaluate("""Promise.all([...document.images].map(async (image) => {
        image.loading = "eager";
        await image.decode();
        return image.naturalWidth;
    }))""")
    assert sorted(widths) == [64, 256, 512, 512]
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_page_keeps_every_photo_whatever_runs_next(veilcap, browser):
    veilcap(PROTECT)
    veilcap(PROTECT)
    veilcap(PROTECT.replace("in -r", "in/day2/pair.jpg") + " --box 0,0,9,9")
    assert veilcap(PROTECT.replace("384", "300"))[0] == 1
    page = opened(browser)
    assert page.locator("img").count() == 4 and page.locator(".error").count() == 4
    assert sheet_of(page, "in/day2/pair.jpg").locator("rect").count() == 3


def test_a_crowd_of_doubtful_faces_comes_before_one_very_doubtful_face(veilcap, monkeypatch):
    def find(rgb, *_):
        if rgb.shape[1] == PORTRAIT.width:
            return [Box(20 * number, 0, 9, 9, "face", 0.6) for number in range(9)]
        return [Box(0, 0, 9, 9, "face", 0.3)]

    monkeypatch.setattr("veilcap.regions.detectors.find", find)
    PORTRAIT.save("in/z-crowd.jpg")
    veilcap("protect in/pair.jpg in/z-crowd.jpg --key my.key -o out --preview page")
    text = Path("page/index.html").read_text("utf-8")
    assert text.index("z-crowd.jpg") < text.index("pair.jpg")


def test_the_page_is_never_in_the_output(veilcap):
    veilcap("protect in/pair.jpg in/empty.tif --key my.key -o out --preview")
    assert list(contents("out")) == ["pair.jpg"] and Path("out-review/index.html").is_file()
    for folder in ("out", "out/page", "in/day2", "in/pair.jpg"):
        assert veilcap(f"protect in/pair.jpg --key my.key -o out --preview {folder}")[0] == 2


def test_the_copy_of_a_withheld_photo_goes_once_it_has_an_output(veilcap):
    veilcap("protect in/empty.tif --key my.key -o out --preview page")
    assert len(contents("page")) == 2
    veilcap("protect in/empty.tif --key my.key -o out --preview page --box 0,0,9,9")
    assert list(contents("page")) == ["index.html"]


def test_a_page_that_is_not_ours_stays(veilcap):
    Path("page").mkdir()
    Path("page/index.html").write_text("mine")
    assert veilcap(PROTECT)[0] == 1
    assert contents("page") == {"index.html": b"mine"}


@pytest.mark.parametrize(
    "part",
    [
        "in/day2/pair.jpg -o out/day2",
        "in/day2/pair.jpg -o out/day2/pair.jpg",
        "in/pair.jpg -o out/pair.jpg",
    ],
)
def test_a_run_into_part_of_an_output_uses_the_page_of_the_whole(veilcap, part):
    veilcap("protect in -r --key my.key -o out --preview")
    before = set(contents("out"))
    veilcap(f"protect {part} --key my.key --box 0,0,9,9 --preview")
    assert set(contents("out")) == before
    assert Path("out-review/index.html").read_text("utf-8").count("<figure>") == 4


def test_corrections_outlast_a_reload_before_the_run(veilcap, browser):
    veilcap(PROTECT)
    page = opened(browser)
    drag(page, "in/pair.jpg", Box(10, 180, 60, 60))
    save(page)
    page.reload()
    drag(page, "in/pair.jpg", Box(440, 10, 60, 60))
    (entry,) = save(page)
    assert len(entry["boxes"]) == 2
