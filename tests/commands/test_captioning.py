"""`caption` as users call it, with the shipped captioners."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import veilcap
from veilcap.data.samples import sample
from veilcap.models.encoder import photo_image, to_image
from veilcap.photos.strips import STRIP_PIXELS
from veilcap.protection.protected import open_photo
from veilcap.regions.boxes import Box

FACE = Box(168, 55, 114, 130)
pytestmark = pytest.mark.filterwarnings("ignore:DRPE is for study")


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "veilcap", *map(str, arguments)], capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def victim():
    return veilcap.load_captioner("att-scst")


def test_a_folder_of_plain_protected_and_broken_photos(tmp_path):
    key = veilcap.keygen()
    astronaut = sample("astronaut").pixels
    Image.fromarray(sample("cat").pixels).save(tmp_path / "a chat é.JPG")
    for cipher in ("aes", "drpe"):
        veilcap.protect(astronaut, key, tmp_path / f"{cipher}.png", boxes=[FACE], cipher=cipher)
    (tmp_path / "broken.jpg").write_bytes(b"no photo")
    done = command("caption", tmp_path, "--model", "dual-stream", "--json")

    assert done.returncode == 1
    errors = done.stderr.splitlines()
    assert errors and all("broken.jpg" in line for line in errors)
    model = veilcap.load_captioner("dual-stream")
    captions = json.loads(done.stdout)
    assert len(captions) == 3
    for entry in captions:
        assert entry == {"file": entry["file"], "caption": veilcap.caption(entry["file"], model)}
        assert len(entry["caption"].split()) >= 4


def test_drpes_planes_are_read_without_the_key(tmp_path):
    veilcap.protect(
        sample("astronaut").pixels,
        veilcap.keygen(),
        tmp_path / "a.png",
        boxes=[FACE],
        cipher="drpe",
        find="none",
    )
    real, imaginary = photo_image(open_photo(tmp_path / "a.png"), 512).chunk(2)
    assert real[:, *FACE.slices].min() < 0
    assert (real != imaginary).any(0).sum() == pytest.approx(FACE.w * FACE.h, rel=0.01)


def test_paths_images_and_arrays_give_one_caption(victim):
    coffee = sample("coffee")
    sources = (coffee.path, Image.open(coffee.path), coffee.pixels)
    captions = {veilcap.caption(source, victim) for source in sources}
    assert len(captions) == 1


def test_the_default_captioner_reads_any_size_and_shape_alike():
    model = veilcap.load_captioner()
    image = Image.fromarray(sample("motorcycle").pixels)
    for size in ((160, 110), (4000, 3000), (2400, 500), (300, 900)):
        assert "motorcycle" in veilcap.caption(image.resize(size), model).split()
    assert veilcap.caption(image.resize((1, 1)), model)


def test_drpes_planes_are_shrunk_in_strips_as_they_would_be_whole():
    pixels = np.array(Image.fromarray(sample("cat").pixels).resize((STRIP_PIXELS // 512, 1300)))
    boxes = [Box(5, 500, 40, 600), Box(20, 400, 50, 112), Box(0, 1299, 9, 1)]
    photo = veilcap.protect(pixels, veilcap.keygen(), boxes=boxes, cipher="drpe")
    whole = np.concatenate([to_image(picture, 64) for picture in photo.real_and_imaginary()])
    assert np.allclose(photo_image(photo, 64), whole, atol=1e-6)
