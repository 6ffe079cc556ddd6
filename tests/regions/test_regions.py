import json
import runpy
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from veilcap import Box, UsageError, VeilcapError, VeilcapWarning, detect
from veilcap.data.samples import sample
from veilcap.regions import yunet
from veilcap.regions.box_files import as_box, assign, read_regions
from veilcap.regions.boxes import union

FACE = Box(180, 70, 88, 104)  # the astronaut's, model-labelled
ONE, TWO = Box(1, 2, 30, 40), Box(5, 6, 7, 8)


def covered(box, boxes, rgb):
    return union(boxes, rgb.shape[1], rgb.shape[0])[box.slices].mean()


def test_a_face_is_covered_and_little_else():
    rgb = sample("astronaut").pixels
    boxes = detect(rgb)
    assert covered(FACE, boxes, rgb) == 1 and union(boxes, 512, 512).mean() < 0.12


def test_a_close_up_in_twelve_megapixels_is_found():
    rgb = cv2.resize(sample("astronaut").pixels[45:195, 125:325], (4000, 3000))
    assert covered(Box(1100, 500, 1760, 2080), detect(rgb), rgb) > 0.99


@pytest.mark.parametrize("turns", range(4))
def test_faces_of_every_size_are_covered_whichever_way_the_photo_lies(turns):
    scene, faces = np.full((400, 720, 3), 128, np.uint8), []
    for x, step in ((60, 4), (200, 3), (360, 2), (520, 1)):
        person = cv2.resize(sample("astronaut").pixels[32:192, 160:288], (128 // step, 160 // step))
        scene[Box(x, 100, *person.shape[1::-1]).slices] = person
        faces.append(Box(x + 22 // step, 100 + 40 // step, 84 // step, 100 // step))
    turned = np.rot90(scene, turns)
    mask = np.rot90(union(detect(turned), *turned.shape[1::-1]), -turns)
    assert all(mask[face.slices].mean() > 0.95 for face in faces) and mask.mean() < 0.2


def test_the_direct_call_to_yuface_equals_its_own_function():
    yuface = pytest.importorskip("yuface")
    bgr = sample("astronaut").pixels[:256, :, ::-1].copy()
    scores, places, _ = yuface.detect(bgr, 0)
    assert len(scores) and np.array_equal(np.floor(yunet._run_yuface(bgr)[:, :4]), places)


@pytest.mark.parametrize("shape", [(1, 1), (1, 20_000), (33, 2), (224, 224)])
def test_blank_pictures_of_any_shape_have_no_faces(shape):
    assert detect(np.full(shape, 128, np.uint8)) == []


def test_text_is_found():
    pytest.importorskip("rapidocr")
    rgb = np.full((240, 320, 3), 255, np.uint8)
    assert detect(rgb, "text") == []
    cv2.putText(rgb, "AB 123 CD", (60, 130), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 0, 0), 2)
    assert union(detect(rgb, "text"), 320, 240)[rgb[..., 0] < 128].all()


def test_a_person_is_found():
    rgb = sample("astronaut").pixels[::2, ::2]
    (person,) = detect(rgb, "people")
    assert person.kind == "person" and covered(Box(30, 15, 140, 230), [person], rgb) == 1


def test_wrong_detectors_are_wrong_calls(tmp_path, monkeypatch):
    rgb = np.zeros((8, 8), np.uint8)
    with pytest.raises(UsageError, match="faces, text, people"):
        detect(rgb, "faces,cats")
    monkeypatch.setenv("VEILCAP_YUNET", str(tmp_path / "model.onnx"))
    with pytest.raises(UsageError, match="no such file"):
        detect(rgb)
    (tmp_path / "model.onnx").write_bytes(b"not a model")
    with pytest.raises(UsageError, match="not a YuNet model"):
        detect(rgb)


@pytest.mark.parametrize("fallback", [True, False])
def test_a_failing_hub(tmp_path, monkeypatch, fallback):
    calls = []

    def refuse():
        calls.append(1)
        raise OSError

    monkeypatch.setattr(yunet, "_download", refuse)
    monkeypatch.setattr(yunet, "_yuface_library", lambda: tmp_path if fallback else None)
    start = yunet._fetch.__wrapped__
    if fallback:
        assert [start(tmp_path / "model.onnx"), start(tmp_path / "model.onnx"), len(calls)] == [
            None,
            None,
            1,
        ]
    else:
        with pytest.raises(VeilcapError, match="VEILCAP_YUNET"):
            start(tmp_path / "model.onnx")


def test_the_onnx_file_covers_real_faces(shared_data, monkeypatch):
    monkeypatch.setenv("VEILCAP_YUNET", str(shared_data / "models" / yunet.FILE))
    benchmark = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "detection.py"))
    record = benchmark["measure"](
        dict(list(benchmark["faces"](shared_data / "faces").items())[::6]), "faces"
    )
    assert record["coverage"]["tall"]["percent"] >= 90 and record["mean_area_percent"] <= 20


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
