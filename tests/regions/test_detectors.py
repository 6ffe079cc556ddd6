import tracemalloc
from unittest.mock import Mock

import cv2
import detection
import numpy as np
import pytest
from labelled import wider_face_labels
from PIL import Image
from skimage import data

from veilcap import Box, UsageError, VeilcapError
from veilcap.regions import sightings, yunet
from veilcap.regions.boxes import union
from veilcap.regions.detectors import find
from veilcap.regions.faces import choose_boxes
from veilcap.regions.sightings import TILE_OVERLAP, TILE_SIDE, Sighting

FACE = Box(180, 70, 88, 104)  # the astronaut's, model-labelled
HEAD = Box(124, 22, 200, 200)  # has that face in its middle
PROFILE_HEAD = Box(136, 50, 200, 200)  # the cameraman's, whose face YuNet finds harder
MEGAPIXEL = 1_000_000


@pytest.fixture(params=["onnx", "yuface"])
def either_yunet(request, monkeypatch):
    if request.param == "onnx":
        request.getfixturevalue("onnx_file")
    else:
        pytest.importorskip("yuface")
        monkeypatch.setattr(yunet, "model_file", lambda: None)


@pytest.fixture
def onnx_file():
    path = yunet.model_file()
    if path is None:
        pytest.skip("needs YuNet's ONNX file: set VEILCAP_YUNET")
    return path


def scenery(width, height):
    return cv2.resize(data.rocket(), (width, height))


def cameraman():
    return cv2.cvtColor(data.camera(), cv2.COLOR_GRAY2RGB)


def add_face(scene, x, y, size, degrees=0, profile=False):
    """Paste a head whose face is about `size` tall, centred on x, y. Returns the face's middle."""
    pixels = cameraman()[PROFILE_HEAD.slices] if profile else data.astronaut()[HEAD.slices]
    head = Image.fromarray(pixels).resize((2 * size, 2 * size), Image.Resampling.LANCZOS)
    head = head.rotate(degrees, Image.Resampling.BICUBIC)
    scene[y - size : y + size, x - size : x + size] = np.array(head)
    middle = size * 2 // 3
    return Box(x - middle // 2, y - middle // 2, middle, middle)


def mask_of(boxes, rgb):
    height, width = rgb.shape[:2]
    return union(boxes, width, height)


def is_hidden(face, boxes, rgb):
    return mask_of(boxes, rgb)[face.slices].all()


def boxes_on(face, boxes):
    return [box for box in boxes if not detection.is_false(box, [face])]


def test_a_face_is_covered_and_little_else(either_yunet):
    rgb = data.astronaut()
    (box,) = find(rgb)
    assert is_hidden(FACE, [box], rgb)
    assert mask_of([box], rgb).mean() < 0.12


def test_a_photo_without_a_face_gets_no_box(either_yunet):
    assert find(data.rocket()) == []


@pytest.mark.parametrize("shape", [(1, 1), (1, 20_000), (3000, 3), (33, 2), (224, 224)])
def test_blank_pictures_of_any_shape_have_no_faces(shape):
    assert find(np.full((*shape, 3), 128, np.uint8)) == []


def test_a_close_up_and_a_small_turned_face_are_found_in_twelve_megapixels():
    rgb = scenery(4000, 3000)
    close_up = add_face(rgb, 1500, 1500, size=1400)
    small = add_face(rgb, 3500, 400, size=20, degrees=90)
    boxes = find(rgb)
    assert is_hidden(close_up, boxes, rgb)
    assert is_hidden(small, boxes, rgb)


@pytest.mark.parametrize("turns", range(4))
def test_faces_of_every_size_are_covered_whichever_way_the_photo_lies(turns):
    scene = np.full((400, 720, 3), 128, np.uint8)
    faces = [add_face(scene, x, 200, size) for x, size in [(60, 24), (170, 34), (330, 50)]]
    faces.append(add_face(scene, 580, 200, size=100))
    turned = np.rot90(scene, turns)
    boxes = find(turned)
    mask = np.rot90(mask_of(boxes, turned), -turns)
    assert all(mask[face.slices].all() for face in faces)
    assert sum(box.score > 0.5 for box in boxes) == len(faces)
    assert mask.mean() < 0.2


@pytest.mark.parametrize(("width", "size"), [(800, 40), (1200, 60), (1800, 40)])
def test_turned_faces_beside_an_upright_one_are_hidden(either_yunet, width, size):
    rgb = scenery(width, width * 3 // 4)
    faces = [add_face(rgb, 130, 130, size=120)]
    for turns in range(4):
        faces.append(add_face(rgb, 200 + 150 * turns, 450, size, 90 * turns, profile=True))
    boxes = find(rgb)
    assert [is_hidden(face, boxes, rgb) for face in faces] == [True] * 5


@pytest.mark.parametrize("degrees", [45, 135, 225, 315])
def test_a_face_between_two_quarter_turns_is_hidden(degrees):
    rgb = scenery(400, 300)
    face = add_face(rgb, 200, 150, 60, degrees)
    assert is_hidden(face, find(rgb), rgb)


@pytest.mark.parametrize("size", [24, 60, 150])
def test_a_face_across_the_edge_of_a_tile_has_one_box(size):
    rgb = scenery(6000, 320)
    seams = [start for start, _ in sightings._spans(6000)][1:]
    offsets = np.linspace(0, TILE_OVERLAP, len(seams)).astype(int)
    faces = [add_face(rgb, x, 160, size) for x in (seams + offsets).tolist()]
    boxes = find(rgb)
    for face in faces:
        assert len(boxes_on(face, boxes)) == 1
        assert is_hidden(face, boxes, rgb)


def test_a_small_face_at_the_end_of_a_panorama_is_hidden():
    rgb = scenery(20_000, 100)
    face = add_face(rgb, 19_950, 50, size=24)
    assert is_hidden(face, find(rgb), rgb)


@pytest.mark.parametrize("side", [112, 128, 160])
def test_a_lone_face_that_is_hard_to_see_is_hidden(either_yunet, side):
    rgb = cv2.resize(cameraman(), (side, side), interpolation=cv2.INTER_AREA)
    face = Box(215, 125, 45, 55).scaled((512, 512), (side, side))
    assert is_hidden(face, find(rgb), rgb)


@pytest.mark.parametrize("turns", [0, 1])
@pytest.mark.parametrize(("contrast", "black"), [(0.015, 0), (0.03, 0), (0.04, 120), (0.04, 240)])
def test_a_dark_or_faded_photo_is_searched(either_yunet, contrast, black, turns):
    faded = (data.astronaut()[:256, 96:352] * contrast + black).astype(np.uint8)
    turned = np.rot90(faded, turns)
    mask = np.rot90(mask_of(find(turned), turned), -turns)
    assert mask[detection.moved(FACE, -96, 0).slices].mean() > 0.95


def test_a_dark_photo_with_a_lamp_in_it_is_searched(either_yunet):
    rgb = (data.astronaut() * 0.03).astype(np.uint8)
    rgb[300:450, 350:500] = 255
    assert is_hidden(FACE, find(rgb), rgb)


def test_a_large_photo_is_searched_whole_and_in_little_memory(monkeypatch):
    areas = []

    def note_area(tile):
        areas.append(tile.shape[0] * tile.shape[1])
        return np.empty((0, 5))

    monkeypatch.setattr(sightings, "run", note_area)
    rgb = np.zeros((6000, 8000, 3), np.uint8)
    tracemalloc.start()
    find(rgb)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert max(areas) <= TILE_SIDE**2
    assert sum(areas) >= 4 * 48 * MEGAPIXEL
    assert peak < rgb.nbytes / 2


def scores_chosen(seen, sensitivity=0.5):
    return [box.score for box in choose_boxes(seen, MEGAPIXEL, sensitivity)]


def test_a_weak_sighting_counts_in_a_group_or_at_a_high_sensitivity():
    sure = Sighting(100, 100, 40, 40, score=0.9)
    near = Sighting(200, 100, 30, 30, score=0.3)
    far = Sighting(900, 900, 30, 30, score=0.25)
    assert scores_chosen([sure, near, far], sensitivity=0) == [0.9]
    assert scores_chosen([sure, near, far]) == [0.9, 0.3]
    assert scores_chosen([sure, near, far], sensitivity=1) == [0.9, 0.3, 0.25]


def test_a_weak_sighting_counts_if_the_photo_would_otherwise_go_out_clear():
    weak = Sighting(900, 900, 30, 30, score=0.25)
    assert scores_chosen([weak]) == [0.25]
    assert scores_chosen([weak], sensitivity=0.25) == []


def test_a_face_in_its_neighbours_margin_has_its_own_box_and_a_repeat_has_none():
    large = Sighting(100, 100, 200, 200, score=0.9)
    neighbour = Sighting(302, 150, 20, 20, score=0.85)
    repeat = Sighting(150, 150, 80, 80, score=0.8)
    assert scores_chosen([large, neighbour, repeat]) == [0.9, 0.85]


@pytest.mark.parametrize(("height", "width"), [(512, 512), (256, 480), (224, 288)])
def test_onnxruntime_finds_what_opencv_does(onnx_file, height, width):
    rgb = data.astronaut()[:height, :width]
    opencv = cv2.FaceDetectorYN.create(
        str(onnx_file), "", (width, height), yunet.LOWEST_SCORE, yunet.MOST_OVERLAP
    )
    _, expected = opencv.detect(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))
    np.testing.assert_allclose(yunet.run(rgb), expected[:, [0, 1, 2, 3, 14]], atol=1e-2)


def test_the_direct_call_to_yuface_equals_its_own_function():
    yuface = pytest.importorskip("yuface")
    bgr = data.astronaut()[:256, :, ::-1].copy()
    scores, places, _ = yuface.detect(bgr, 0)
    assert len(scores) > 0
    assert np.array_equal(np.floor(yunet._run_yuface(bgr)[:, :4]), places)


def test_text_is_found():
    pytest.importorskip("rapidocr")
    rgb = np.full((240, 320, 3), 255, np.uint8)
    assert find(rgb, "text") == []
    cv2.putText(rgb, "AB 123 CD", (60, 130), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 0, 0), 2)
    letters = rgb[..., 0] < 128
    assert mask_of(find(rgb, "text"), rgb)[letters].all()


def test_a_person_is_found():
    rgb = data.astronaut()[::2, ::2]
    (person,) = find(rgb, "people")
    assert person.kind == "person"
    assert is_hidden(Box(30, 15, 140, 230), [person], rgb)


def test_wrong_detectors_are_wrong_calls(tmp_path, monkeypatch):
    rgb = np.zeros((8, 8, 3), np.uint8)
    with pytest.raises(UsageError, match="faces, text, people"):
        find(rgb, "faces,cats")
    monkeypatch.setenv("VEILCAP_YUNET", str(tmp_path / "model.onnx"))
    with pytest.raises(UsageError, match="no such file"):
        find(rgb)
    (tmp_path / "model.onnx").write_bytes(b"not a model")
    with pytest.raises(UsageError, match="not a YuNet model"):
        find(rgb)


def test_a_failing_hub_is_not_asked_again_if_yuface_is_there(tmp_path, monkeypatch):
    download = Mock(side_effect=OSError)
    monkeypatch.setattr(yunet, "_download", download)
    monkeypatch.setattr(yunet, "_yuface_library", lambda: tmp_path)
    fetch_in_a_new_process = yunet._fetch.__wrapped__
    assert fetch_in_a_new_process(tmp_path / "model.onnx") is None
    assert fetch_in_a_new_process(tmp_path / "model.onnx") is None
    assert download.call_count == 1


def test_a_failing_hub_is_an_error_without_yuface(tmp_path, monkeypatch):
    monkeypatch.setattr(yunet, "_download", Mock(side_effect=OSError))
    monkeypatch.setattr(yunet, "_yuface_library", lambda: None)
    with pytest.raises(VeilcapError, match="VEILCAP_YUNET"):
        yunet._fetch(tmp_path / "model.onnx")


def test_the_onnx_file_covers_real_faces(shared_data, monkeypatch):
    monkeypatch.setenv("VEILCAP_YUNET", str(shared_data / "models" / yunet.FILE))
    labels = wider_face_labels(shared_data / "faces")
    every_sixth = {path: labels[path] for path in list(labels)[::6]}
    figures = detection.measure_faces(every_sixth)
    assert figures["coverage"]["tall"]["percent"] >= 90
    assert figures["mean_area_percent"] <= 20
