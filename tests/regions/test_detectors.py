import runpy
from pathlib import Path

import cv2
import numpy as np
import pytest

from veilcap import Box, UsageError, VeilcapError, detect
from veilcap.data.samples import sample
from veilcap.regions import yunet
from veilcap.regions.boxes import union

FACE = Box(180, 70, 88, 104)  # the astronaut's, model-labelled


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
