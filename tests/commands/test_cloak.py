"""`cloak` as users call it, with the shipped captioners."""

import io
import warnings

import numpy as np
import pytest
from command_line import command
from PIL import Image

import veilcap
from veilcap.attacks import pgd
from veilcap.attacks.channels import SAVED, SURVIVE, Channel
from veilcap.attacks.victims import OwnVictim
from veilcap.attacks.wordlists import meaningful, similar
from veilcap.data.samples import sample
from veilcap.protection.protected import open_photo
from veilcap.regions.boxes import Box
from veilcap.support.errors import UsageError, VeilcapWarning

FACE = Box(168, 55, 114, 130)
pytestmark = pytest.mark.filterwarnings("ignore:DRPE is for study")


@pytest.fixture(scope="module")
def victim():
    return veilcap.load_captioner("att-scst")


def resized(name, size):
    return np.array(Image.fromarray(sample(name).pixels).resize(size))


def captions_after_mild_sharing(path, model):
    """With each beam: of the file, of a JPEG at quality 95, and of one that is a little smaller."""
    reader = OwnVictim(model)
    captions = []
    for channel in (SAVED, Channel(quality=95), Channel(quality=90, scale=0.85)):
        photo = open_photo(channel(open_photo(path).rgb))
        captions += [reader.read([photo], beam)[0] for beam in range(1, 6)]
    return captions


def test_a_hidden_cat_stays_hidden_with_other_beams_and_after_mild_sharing(tmp_path):
    model = veilcap.load_captioner()
    Image.fromarray(sample("cat").pixels).save(tmp_path / "cat.jpg", quality=92)
    cloaked = veilcap.cloak(tmp_path / "cat.jpg", tmp_path / "out", hide="cat", model=model)
    assert "cat" in cloaked.before.split()
    assert cloaked.met
    for caption in captions_after_mild_sharing(cloaked.path, model):
        assert caption and not set(caption.split()) & set(similar("cat"))


@pytest.mark.parametrize(
    ("name", "size", "suffix"),
    [("astronaut", (1400, 1400), ".jpg"), ("coffee", (300, 200), ".png")],
)
def test_so_do_an_added_word_and_a_scramble_at_other_sizes(tmp_path, victim, name, size, suffix):
    pixels = resized(name, size)
    added = veilcap.cloak(pixels, tmp_path / f"added{suffix}", add="water", model=victim)
    assert added.met and added.steps
    for caption in captions_after_mild_sharing(added.path, victim):
        assert "water" in caption.split()

    scrambled = veilcap.cloak(pixels, tmp_path / f"other{suffix}", scramble=True, model=victim)
    assert scrambled.met
    for caption in captions_after_mild_sharing(scrambled.path, victim):
        assert not set(caption.split()) & set(meaningful(scrambled.before))


def test_survive_none_is_fainter_and_vouches_for_less(victim):
    pixels = resized("coffee", (300, 200))
    usual = veilcap.cloak(pixels, add="dog", model=victim, beam=7)
    faint = veilcap.cloak(pixels, add="dog", model=victim, beam=7, survive="none")
    assert usual.met and faint.met
    assert faint.psnr > usual.psnr + 3

    assert [(reading.channel, reading.beam) for reading in faint.readings] == [(SAVED, 7)]
    for channel in SURVIVE["sharing"]:
        beams = {reading.beam for reading in usual.readings if reading.channel == channel}
        assert beams == {1, 2, 3, 4, 5, 7}


class Lapsing(OwnVictim):
    """When it reads a file, one beam says `lapse` of a picture of one width."""

    def __init__(self, captioner, beam, width, lapse):
        super().__init__(captioner)
        self.weak_spot = (beam, width)
        self.lapse = lapse

    def read_with_beams(self, photo, beams):
        width, _ = photo.size
        return [self.lapse if (beam, width) == self.weak_spot else "a dog" for beam in beams]


@pytest.mark.parametrize(
    ("beam", "width", "lapse", "met"),
    [(1, 80, "police", False), (5, 40, "police", False), (2, 60, "", False), (2, 60, "cat", True)],
)
def test_one_reading_that_misses_is_a_missed_goal(victim, beam, width, lapse, met):
    lapsing = Lapsing(victim, beam, width, lapse)
    cloaked = veilcap.cloak(resized("cat", (80, 60)), hide="police", model=lapsing)
    assert cloaked.after == "a dog"
    assert cloaked.met == met


def test_a_word_that_only_another_beam_says_still_needs_a_cloak(victim):
    pixels = sample("coffee").pixels
    said = [set(meaningful(veilcap.caption(pixels, victim, beam=beam))) for beam in range(1, 6)]
    word = min(set.union(*said) - said[2])
    goal = {"hide": word, "similar_words": False, "model": victim}
    assert veilcap.cloak(pixels, survive="none", **goal).steps == 0
    cloaked = veilcap.cloak(pixels, **goal)
    assert cloaked.met and cloaked.steps


def test_a_cloak_can_survive_jpeg(tmp_path, victim):
    cloaked = veilcap.cloak(
        sample("cat").path, tmp_path / "a.png", add="water", model=victim, survive="jpeg"
    )
    assert cloaked.met
    assert len(cloaked.readings) == 3 * 5
    assert all("water" in reading.caption.split() for reading in cloaked.readings)
    Image.open(tmp_path / "a.png").save(tmp_path / "a.jpg", quality=75)
    assert "water" in veilcap.caption(tmp_path / "a.jpg", victim).split()


@pytest.mark.parametrize("name", ["att-scst-large", "ort-large"])
def test_a_large_victim_knows_a_cat_and_can_be_talked_out_of_it(name):
    done = veilcap.cloak(sample("cat").pixels, hide="cat", model=name, method="paper", steps=4)
    assert "cat" in done.before.split() and done.met


@pytest.mark.parametrize("cipher", ["aes", "drpe"])
def test_a_cloaked_photo_with_ciphertext_in_place_still_reveals(tmp_path, victim, cipher):
    key = veilcap.keygen()
    pixels = sample("astronaut").pixels
    protected = veilcap.protect(pixels, key, tmp_path / "in.png", boxes=[FACE], cipher=cipher)
    with pytest.warns(VeilcapWarning, match="JPEG destroys its regions"):
        cloaked = veilcap.cloak(tmp_path / "in.png", tmp_path / "out.png", add="dog", model=victim)
    assert cloaked.met
    assert "dog" in veilcap.caption(tmp_path / "out.png", victim).split()
    assert open_photo(tmp_path / "out.png").chunks == protected.chunks
    assert cloaked.photo.is_complex == (cipher == "drpe")
    for source in (cloaked.path, cloaked.photo):
        with pytest.warns(VeilcapWarning, match="changed"):
            assert np.array_equal(veilcap.reveal(source, key).pixels, pixels)

    # Without the payload, the ciphertext in place still gives the regions back.
    with pytest.warns(VeilcapWarning, match="outside"):
        revealed = veilcap.reveal(open_photo(cloaked.path), key)
    assert np.array_equal(revealed.pixels[FACE.slices], pixels[FACE.slices])


@pytest.mark.parametrize("sent", ["sent.jpg", "sent.png"])
@pytest.mark.parametrize("output", ["out.jpg", "out.png"])
def test_a_cloaked_envelope_gives_back_the_original(tmp_path, victim, sent, output):
    key = veilcap.keygen()
    original = tmp_path / "portrait.jpg"
    Image.fromarray(sample("astronaut").pixels).save(original)
    protected = veilcap.protect(original, key, tmp_path / sent, boxes=[FACE], size=256)
    with warnings.catch_warnings():
        warnings.simplefilter("error", VeilcapWarning)
        goal = {"add": "snow", "model": victim, "steps": 2}
        of_file = veilcap.cloak(tmp_path / sent, tmp_path / output, **goal)
        of_photo = veilcap.cloak(protected, **goal)

    assert veilcap.caption(of_file.path, victim) == of_file.after
    for source in (of_file.path, of_file.photo, of_photo.photo):
        with pytest.warns(VeilcapWarning, match="changed"):
            revealed = veilcap.reveal(source, key)
        assert revealed.content == original.read_bytes()


@pytest.mark.filterwarnings("ignore:.*likeness")
def test_cells_stay_readable_under_the_strongest_cloak_once_shared(tmp_path, victim, monkeypatch):
    def as_a_site_shares_it(path):
        stream = io.BytesIO()
        Image.open(path).resize((1080, 1080)).save(stream, "JPEG", quality=75)
        return Image.open(stream)

    key = veilcap.keygen()
    sent = tmp_path / "sent.jpg"
    veilcap.protect(sample("astronaut").pixels, key, sent, boxes=[FACE], survive="jpeg")
    monkeypatch.setattr(pgd, "JPEG_STRIDES", 40)  # so that a few steps reach the lowest PSNR
    goal = {"say": "snow the of dog a a", "model": victim, "steps": 3}
    cloaked = veilcap.cloak(sent, tmp_path / "out.jpg", **goal)
    assert cloaked.psnr < 33

    face = Box(FACE.x + 9, FACE.y + 9, FACE.w - 18, FACE.h - 18).scaled((512, 512), (1080, 1080))
    expected = veilcap.reveal(as_a_site_shares_it(sent), key)
    revealed = veilcap.reveal(as_a_site_shares_it(cloaked.path), key)
    assert np.array_equal(revealed.rgb[face.slices], expected.rgb[face.slices])


def test_a_cloak_keeps_size_and_alpha_and_drops_metadata_without_a_warning(tmp_path, victim):
    image = Image.fromarray(sample("coffee").pixels).convert("RGBA")
    image.paste((9, 9, 9, 100), (0, 0, 50, 50))
    exif = Image.Exif()
    exif[0x010F] = "a camera maker"
    image.save(tmp_path / "in.png", exif=exif)
    with warnings.catch_warnings():
        warnings.simplefilter("error", VeilcapWarning)
        cloaked = veilcap.cloak(tmp_path / "in.png", tmp_path / "out", add="dog", model=victim)
    assert cloaked.met
    saved = np.array(Image.open(tmp_path / "out" / "in.png"))
    assert saved.shape == np.array(image).shape
    assert (saved[:50, :50] == (9, 9, 9, 100)).all()
    assert b"camera maker" not in (tmp_path / "out" / "in.png").read_bytes()


def test_lost_frames_and_bits_are_named_with_their_file(tmp_path, victim):
    frame = Image.fromarray(resized("cat", (80, 60)))
    frame.save(tmp_path / "pages.tif", save_all=True, append_images=[frame])
    Image.fromarray(np.array(frame)[..., 0] * np.uint16(257)).save(tmp_path / "deep.png")
    for name, loss in {"pages.tif": "further frames", "deep.png": "8 bits"}.items():
        with pytest.warns(VeilcapWarning, match=f"{name}.*{loss}"):
            veilcap.cloak(tmp_path / name, hide="police", model=victim, survive="none")


@pytest.mark.parametrize("survive", ["none", "jpeg", "sharing"])
def test_a_grey_photo_stays_grey(victim, survive):
    assert_stays_grey(model=victim, survive=survive)


def test_it_does_so_under_the_papers_method_too(victim):
    assert_stays_grey(model=victim, method="paper")


def assert_stays_grey(**settings):
    grey = Image.fromarray(sample("cat").pixels).convert("L").resize((150, 100))
    pixels = veilcap.cloak(grey, say="a horse is on the beach", steps=2, **settings).photo.pixels
    assert (pixels == pixels[..., :1]).all()
    assert (pixels[..., 0] != grey).any()


def test_a_photo_with_no_pixel_that_may_change_is_refused(victim):
    with pytest.raises(veilcap.VeilcapError, match="none may change"):
        veilcap.cloak(np.full((40, 40, 4), 254, np.uint8), add="dog", model=victim)


def test_a_photo_that_needs_no_cloak_is_not_counted_as_cloaked(tmp_path, monkeypatch, capsys):
    flags = "--model", "sat", "--hide", "police"
    assert command(monkeypatch, "cloak", sample("cat").path, "-o", tmp_path, *flags) == 0
    printed = capsys.readouterr()
    assert "hiding: police, policeman" in printed.out
    assert "0 cloaked, 1 needed no change" in printed.out
    assert not printed.err


@pytest.mark.parametrize(
    ("flags", "checks"),
    [
        ((), "beams 1, 2, 3, 4, 5: as saved; JPEG 80 at 75% size (up to 8000 px); WEBP 70 at 50%"),
        (("--survive", "none", "--beam", 2), "beam 2: as saved\n"),
        (("--method", "paper"), "beam 3: as saved\n"),
    ],
)
def test_the_verdict_says_what_was_checked(tmp_path, monkeypatch, capsys, flags, checks):
    goal = "--model", "sat", "--hide", "police"
    command(monkeypatch, "cloak", sample("cat").path, "-o", tmp_path, *goal, *flags)
    printed = capsys.readouterr().out
    assert "for sat" in printed
    assert f"checked with {checks}" in printed


def test_the_papers_method_too_leaves_such_a_photo_as_it_is():
    cloaked = veilcap.cloak(sample("cat").pixels, hide="police", model="sat", method="paper")
    assert cloaked.met and cloaked.steps == 0
    assert np.array_equal(cloaked.photo.rgb, sample("cat").pixels)


def test_a_missed_goal_is_said_and_exits_with_1(tmp_path, monkeypatch, capsys):
    flags = "--model", "sat", "--say", "two purple horses are eating snow", "--steps", 1
    assert command(monkeypatch, "cloak", sample("cat").path, "-o", tmp_path, *flags) == 1
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("before:", "after:", "MISSED"))


@pytest.mark.parametrize(
    "goal",
    [
        {},
        {"say": "a dog", "hide": "cat"},
        {"add": "dog", "scramble": True},
        {"say": "?"},
        {"add": "dog", "survive": "gif"},
        {"add": "dog", "method": "fgsm"},
        {"add": "dog", "method": "paper", "bound": 4},
        {"add": "dog", "bound": 256},
        {"add": "dog", "steps": 0},
        {"add": "dog", "similar_words": __file__},
        {"hide": "dog", "similar_words": "no-such-file.txt"},
    ],
)
def test_a_wrong_goal_is_a_wrong_call(victim, goal):
    with pytest.raises(UsageError):
        veilcap.cloak(sample("cat").pixels, model=victim, **goal)
