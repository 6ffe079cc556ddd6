"""Boxes as people give them, and inputs on which one could be dropped or misplaced."""

import json
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from veilcap import Box, UsageError, VeilcapError, VeilcapWarning
from veilcap.regions import box_files, matching
from veilcap.regions.corrections import Corrections
from veilcap.regions.given import as_box

ONE, TWO = Box(1, 2, 30, 40), Box(5, 6, 7, 8)
BOX = Box(1, 1, 4, 4)


def read_regions(path):
    return {name: list(each.added) for name, each in box_files.read_regions(path).items()}


def assign(boxes_by_name, photos):
    regions = {name: Corrections(tuple(boxes)) for name, boxes in boxes_by_name.items()}
    return {photo: list(each.added) for photo, each in matching.assign(regions, photos).items()}


def test_boxes_in_every_form():
    forms = ["1, 2, 30, 40", (1, 2, 30, 40), np.array([1, 2, 30, 40]), ONE, (1.5, 2.5, 29.1, 39.1)]
    forms.append({"x": 1, "y": 2, "width": 30, "height": 40, "label": "face"})
    assert {as_box(form) for form in forms} == {ONE}


@pytest.mark.parametrize(
    "box", ["1,2,3", "1,2,0,4", "a,b,c,d", (0.1, 0.2, 0.5, 0.5), (0, 0, np.nan, 1), 5, {"x": 1}]
)
def test_wrong_boxes(box):
    with pytest.raises(UsageError):
        as_box(box)


@pytest.mark.parametrize(
    "content",
    [
        b"file,x,y,w,h\n\xc3\xa9.jpg,1,2,30,40\n\xc3\xa9.jpg,5,6,7,8\n",
        "Boxes\r\n\r\nPhoto;Left;Top;Width;Height\r\né.jpg;1,0;2;30;40\r\n;;;;\r\n".encode("cp1252")
        + "é.jpg;5;6;7;8".encode("cp1252"),
        "h\tw\ty\tx\tFile\n40\t30\t2\t1\té.jpg\n8\t7\t6\t5\té.jpg".encode("utf-16"),
        json.dumps([{"file": "é.jpg", "boxes": [vars(ONE), [5, 6, 7, 8]]}]).encode("utf-16"),
        json.dumps([{"file": "é.jpg", **vars(ONE)}, {"file": "é.jpg", **vars(TWO)}]).encode(
            "utf-8-sig"
        ),
    ],
)
def test_regions_files(tmp_path, content):
    (tmp_path / "regions").write_bytes(content)
    assert read_regions(tmp_path / "regions") == {"é.jpg": [ONE, TWO]}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a.jpg;1.234;2;3;4", "thousands"),
        ("a.jpg;1;2;;4", "w is ''"),
        (";1;2;3;4", "file name"),
        ("a;1;2;-3;4", "1 pixel"),
    ],
)
def test_a_doubtful_row_is_an_error_with_its_line(tmp_path, row, cause):
    (tmp_path / "r.csv").write_text(f"file;x;y;w;h\n{row}\n")
    with pytest.raises(VeilcapError, match=f"r.csv, line 2: .*{cause}"):
        read_regions(tmp_path / "r.csv")


WORDS = st.sampled_from(
    ["file", "boxes", "x", "y", "w", "h", "", ".", "a.jpg", "1", "-2", "1e999", '"', "\0"]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(WORDS, inner, max_size=6),
    max_leaves=12,
)
TABLES = st.lists(st.lists(WORDS, max_size=6).map(",".join), max_size=3).map(
    lambda r: "\n".join(["file,x,y,w,h", *r])
)


@pytest.mark.filterwarnings("ignore::veilcap.VeilcapWarning")
@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    content=st.binary(max_size=40)
    | (JSON.map(json.dumps) | TABLES | st.just("[" * 10**5)).map(str.encode)
)
def test_any_regions_file_gives_boxes_or_a_clean_error(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "fuzzed"
    path.write_bytes(content)
    try:
        boxes = assign(read_regions(path), [Path("a.jpg")])[Path("a.jpg")]
    except VeilcapError as error:
        assert "\n" not in str(error)
    else:
        assert all(box.w > 0 and box.h > 0 for box in boxes)


def test_names_find_their_photos():
    a, b = Path("a/x.jpg"), Path("b/x.jpg")
    assert assign({"a/x.jpg": [ONE], "b/x.jpg": [TWO]}, [a, b]) == {a: [ONE], b: [TWO]}
    assert assign({"a/x.jpg": [ONE]}, [a, b]) == {a: [ONE], b: []}
    with pytest.warns(VeilcapWarning, match="in another folder"):
        assert assign({"C:\\old\\X.JPG": [ONE], None: [TWO]}, [a]) == {a: [TWO, ONE]}
    upper = Path("a/X.jpg")
    assert assign({"a/x.jpg": [ONE], "a/X.jpg": [TWO]}, [a, upper]) == {a: [ONE], upper: [TWO]}
    for regions, photos in (
        ({"x.jpg": [ONE]}, [a, b]),
        ({"c/x.jpg": [ONE], "d/x.jpg": [TWO]}, [a]),
    ):
        with pytest.raises(VeilcapError, match="could be"):
            assign(regions, photos)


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
        ("second.csv", "file,x,y,w,h,x2,y2,w2,h2\na.jpg,1,1,9,9,5,5,9,9\n", "line 2: x2, y2"),
        ("named.csv", "x;y;w;h;Left B;Top B;Right B;Bottom B\n1;1;9;9;5;5;9;9\n", "further box"),
        ("spelt.csv", "x,y,w,h,left,top,width,height\n1,1,9,9,5,5,9,9\n", "further box"),
        ("cell.csv", 'x,y,w,h,plate\n1,1,9,9,"5, 5, 9, 9"\n', "'plate' holds a further box"),
        ("second.json", '{"x":1,"y":1,"w":9,"h":9,"x2":5,"y2":5,"w2":9,"h2":9}', "further box"),
        ("beside.json", '{"boxes": [[1, 1, 9, 9]], "x": 5, "y": 5, "w": 9, "h": 9}', "further box"),
        ("lists.json", '{"boxes": [[1, 1, 9, 9]], "plates": [[5, 5, 9, 9]]}', "further box"),
        ("deep.json", '{"boxes": [], "more": [{"x": 5, "y": 5, "w": 9, "h": 9}]}', "further box"),
        ("drop.json", '{"drop": [[1, 1, 9, 9]]}', 'needs a "file"'),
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


def test_a_namesake_that_is_still_there_lends_its_boxes_only_to_a_copy(tmp_path):
    first, other, copy = (tmp_path / day / "IMG_1.jpg" for day in ("first", "other", "copy"))
    for path, content in ((first, b"one"), (other, b"two"), (copy, b"one")):
        path.parent.mkdir()
        path.write_bytes(content)
    with pytest.raises(VeilcapError, match="would stay clear"):
        assign({str(first): [BOX]}, [other])
    with pytest.warns(VeilcapWarning, match="in another folder"):
        assert assign({str(first): [BOX]}, [other, copy]) == {other: [], copy: [BOX]}


def test_columns_that_hold_no_box_are_passed_over(tmp_path):
    text = "file,width,height,x,y,w,h,blur,x2,y2,w2,h2\na.jpg,640,480,1,1,4,4,2,,,,\n"
    (tmp_path / "r.csv").write_text(text)
    assert read_regions(tmp_path / "r.csv") == {"a.jpg": [BOX]}


@pytest.mark.filterwarnings("ignore::veilcap.VeilcapWarning")
@pytest.mark.parametrize("folder", ["", "moved/"])
def test_the_work_grows_with_the_photos_and_not_with_their_square(folder):
    def seconds(count):
        names = [f"d{number}/face.jpg" for number in range(count)]
        photos = [Path("photos", name) for name in names]
        started = time.process_time()
        assigned = assign({folder + name: [BOX] for name in names}, photos)
        assert list(assigned.values()) == [[BOX]] * count
        return time.process_time() - started

    few = seconds(500)
    many = min(seconds(8000) for _ in range(3))  # a collection of garbage can fall into any one
    assert many < 64 * few  # 16 times the photos, and 256 times their square
