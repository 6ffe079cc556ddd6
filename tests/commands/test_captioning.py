"""`caption` and `cloak` as users call them, with the shipped captioners."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import veilcap
from veilcap.data.samples import sample
from veilcap.models.encoder import photo_image, to_image
from veilcap.protection.protected import open_photo
from veilcap.regions.boxes import Box
from veilcap.support.errors import UsageError, VeilcapWarning

FACE = Box(168, 55, 114, 130)
pytestmark = pytest.mark.filterwarnings("ignore:DRPE is for study", "ignore:.*does not keep")


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "veilcap", *map(str, arguments)], capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def victim():
    return veilcap.load_captioner("att-scst")


def test_a_folder_of_plain_protected_and_broken_photos(tmp_path):
    key, astronaut = veilcap.keygen(), sample("astronaut").pixels
    Image.fromarray(sample("cat").pixels).save(tmp_path / "a chat é.JPG")
    for cipher in ("aes", "drpe"):
        veilcap.protect(astronaut, key, tmp_path / f"{cipher}.png", boxes=[FACE], cipher=cipher)
    (tmp_path / "broken.jpg").write_bytes(b"no photo")
    done = command("caption", tmp_path, "--model", "dual-stream", "--json")

    assert done.returncode == 1
    assert (
        [line for line in done.stderr.splitlines() if "broken.jpg" in line]
        == done.stderr.splitlines()
        != []
    )
    model, captions = veilcap.load_captioner("dual-stream"), json.loads(done.stdout)
    assert len(captions) == 3
    for entry in captions:
        assert entry == {"file": entry["file"], "caption": veilcap.caption(entry["file"], model)}
        assert len(entry["caption"].split()) >= 4


@pytest.mark.parametrize("name", ["att-scst-large", "ort-large"])
def test_a_large_victim_knows_a_cat_and_can_be_talked_out_of_it(name):
    done = veilcap.cloak(sample("cat").pixels, hide="cat", model=name, method="paper", steps=4)
    assert "cat" in done.before.split() and done.met


def test_drpes_planes_are_read_without_the_key(tmp_path):
    veilcap.protect(
        sample("astronaut").pixels,
        veilcap.keygen(),
        tmp_path / "a.png",
        boxes=[FACE],
        cipher="drpe",
    )
    real, imaginary = photo_image(open_photo(tmp_path / "a.png"), 512).chunk(2)
    assert real[:, *FACE.slices].min() < 0
    assert (real != imaginary).any(0).sum() == pytest.approx(FACE.w * FACE.h, rel=0.01)


def test_paths_images_and_arrays_give_one_caption(victim):
    coffee = sample("coffee")
    assert (
        len(
            {
                veilcap.caption(each, victim)
                for each in (coffee.path, Image.open(coffee.path), coffee.pixels)
            }
        )
        == 1
    )


@pytest.mark.parametrize("cipher", ["aes", "drpe"])
def test_a_cloaked_protected_photo_still_reveals(tmp_path, victim, cipher):
    key, pixels = veilcap.keygen(), sample("astronaut").pixels
    protected = veilcap.protect(pixels, key, tmp_path / "in.png", boxes=[FACE], cipher=cipher)
    with pytest.warns(VeilcapWarning, match="JPEG destroys its regions"):
        cloaked = veilcap.cloak(tmp_path / "in.png", tmp_path / "out.png", add="dog", model=victim)
    assert cloaked.met
    assert "dog" in veilcap.caption(tmp_path / "out.png", victim).split()
    assert open_photo(tmp_path / "out.png").chunks == protected.chunks
    with pytest.warns(VeilcapWarning, match="outside"):
        assert np.array_equal(
            veilcap.reveal(tmp_path / "out.png", key).pixels[FACE.slices], pixels[FACE.slices]
        )


def test_a_cloak_keeps_size_and_alpha_and_drops_metadata(tmp_path, victim):
    image, exif = Image.fromarray(sample("coffee").pixels).convert("RGBA"), Image.Exif()
    image.paste((9, 9, 9, 100), (0, 0, 50, 50))
    exif[0x010F] = "a camera maker"
    image.save(tmp_path / "in.png", exif=exif)
    with pytest.warns(VeilcapWarning, match="does not keep"):
        assert veilcap.cloak(tmp_path / "in.png", tmp_path / "out", add="dog", model=victim).met
    saved = np.array(Image.open(tmp_path / "out" / "in.png"))
    assert saved.shape == np.array(image).shape
    assert (saved[:50, :50] == (9, 9, 9, 100)).all()
    assert b"camera maker" not in (tmp_path / "out" / "in.png").read_bytes()


@pytest.mark.parametrize("settings", [{}, {"method": "paper"}, {"survive": "jpeg"}])
def test_a_grey_photo_stays_grey(victim, settings):
    grey = Image.fromarray(sample("cat").pixels).convert("L").resize((150, 100))
    pixels = veilcap.cloak(
        grey, say="a horse is on the beach", model=victim, steps=2, **settings
    ).photo.pixels
    assert (pixels == pixels[..., :1]).all() and (pixels[..., 0] != grey).any()


def test_a_cloak_can_survive_jpeg(tmp_path, victim):
    cloaked = veilcap.cloak(
        sample("cat").path, tmp_path / "a.png", add="water", model=victim, survive="jpeg"
    )
    assert cloaked.met
    assert ["water" in said.split() for said in cloaked.shared] == [True, True]
    Image.open(tmp_path / "a.png").save(tmp_path / "a.jpg", quality=75)
    assert "water" in veilcap.caption(tmp_path / "a.jpg", victim).split()


def test_a_photo_with_no_pixel_that_may_change_is_refused(victim):
    with pytest.raises(veilcap.VeilcapError, match="none may change"):
        veilcap.cloak(np.full((40, 40, 4), 254, np.uint8), add="dog", model=victim)


def test_a_photo_that_needs_no_cloak_is_not_counted_as_cloaked(tmp_path):
    done = command(
        "cloak", sample("cat").path, "-o", tmp_path, "--model", "sat", "--hide", "police"
    )
    assert done.returncode == 0
    assert "hiding: police, policeman" in done.stdout
    assert "0 cloaked, 1 needed no change" in done.stdout


def test_the_papers_method_too_leaves_such_a_photo_as_it_is():
    cloaked = veilcap.cloak(sample("cat").pixels, hide="police", model="sat", method="paper")
    assert (
        cloaked.met
        and cloaked.steps == 0
        and np.array_equal(cloaked.photo.rgb, sample("cat").pixels)
    )


def test_a_missed_goal_is_said_and_exits_with_1(tmp_path):
    goal = ["--say", "two purple horses are eating snow", "--steps", 1]
    done = command("cloak", sample("cat").path, "-o", tmp_path, "--model", "sat", *goal)
    assert done.returncode == 1
    assert all(word in done.stdout for word in ("before:", "after:", "MISSED"))


@pytest.mark.parametrize(
    "goal",
    [
        {},
        {"say": "a dog", "hide": "cat"},
        {"add": "dog", "scramble": True},
        {"say": "?"},
        {"add": "dog", "survive": "gif"},
        {"add": "dog", "method": "paper", "bound": 4},
        {"add": "dog", "bound": 256},
        {"add": "dog", "similar_words": __file__},
        {"hide": "dog", "similar_words": "no-such-file.txt"},
    ],
)
def test_a_wrong_goal_is_a_wrong_call(victim, goal):
    with pytest.raises(UsageError):
        veilcap.cloak(sample("cat").pixels, model=victim, **goal)


def test_the_default_captioner_reads_any_size_and_shape_alike():
    model, image = veilcap.load_captioner(), Image.fromarray(sample("motorcycle").pixels)
    for size in ((160, 110), (4000, 3000), (2400, 500), (300, 900)):
        assert "motorcycle" in veilcap.caption(image.resize(size), model).split()
    assert veilcap.caption(image.resize((1, 1)), model)


def test_drpes_planes_are_shrunk_in_strips_as_they_would_be_whole():
    pixels = np.array(Image.fromarray(sample("cat").pixels).resize((90, 1300)))
    boxes = [Box(5, 500, 40, 600), Box(20, 400, 50, 112), Box(0, 1299, 9, 1)]
    photo = veilcap.protect(pixels, veilcap.keygen(), boxes=boxes, cipher="drpe")
    whole = np.concatenate([to_image(picture, 64) for picture in photo.real_and_imaginary()])
    assert np.allclose(photo_image(photo, 64), whole, atol=1e-6)
