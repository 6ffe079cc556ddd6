import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from veilcap import Box, UsageError, VeilcapError, VeilcapWarning
from veilcap.regions.box_files import as_box, assign, read_regions

ONE, TWO = Box(1, 2, 30, 40), Box(5, 6, 7, 8)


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
        "My boxes\r\n\r\nPhoto;Left;Top;Width;Height\r\né.jpg;1,0;2;30;40\r\n;;;;\r\né.jpg;5;6;7;8".encode(
            "cp1252"
        ),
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
