"""Cloaks for an unseen captioner, and cloaks that outlast sharing."""

import random
from itertools import permutations

import numpy as np
import pytest
import torch
from command_line import command
from elsewhere import second_device
from PIL import Image

import veilcap
from veilcap.attacks import transfer
from veilcap.attacks.aims import Aim, about
from veilcap.attacks.channels import SURVIVE, Canvas, random_sharing, with_noise
from veilcap.attacks.goals import Say
from veilcap.attacks.optimisers import attack
from veilcap.attacks.settings import AttackSettings
from veilcap.attacks.transfer import SIZE
from veilcap.attacks.victims import load_victim
from veilcap.attacks.wordlists import meaningful
from veilcap.commands import cloak_judges
from veilcap.commands.cloak_goals import GoalOptions
from veilcap.data.samples import sample
from veilcap.evaluation.attacks import psnr
from veilcap.photos import Photo
from veilcap.support.errors import UsageError, VeilcapError


def small(name, size=(240, 160)):
    return np.array(Image.fromarray(sample(name).pixels).resize(size))


@pytest.mark.parametrize(
    ("sentence", "subject"),
    [
        ("a dog running on the grass", "dog"),
        ("A small black cat is on a sofa.", "cat"),
        ("In this image we can see a red bus.", "bus"),
        ("a tall building", "building"),
        ("a close up of a pizza", "pizza"),
        ("a group of zebras", "zebras"),
        ("a bus full of people", "bus"),
        ("a dog out of the water", "dog"),
        ("The image shows a cat in front of a door", "cat"),
        ("The image depicts a street scene.", "street"),
        ("The image is a close-up of a zebra.", "zebra"),
        ("In this image we can see a group of vehicles on the road.", "vehicles"),
        ("a cute sleeping cat", "cat"),
        ("a giraffe eating leaves", "giraffe"),
        ("a dog wearing sunglasses", "dog"),
    ],
)
def test_the_subject_of_a_sentence(sentence, subject):
    assert about(sentence).named[0] == subject


def test_an_aim_goes_by_meaning():
    dog = about("a dog on a lake")
    giraffe = Aim(hidden=("giraffe",))
    assert dog.met("Two puppies.") and not dog.met("A boat on a lake, and a hotdog.")
    assert giraffe.met("A tree.") and not giraffe.met("Two giraffes.")
    scrambled = Aim().given("In this image we can see white cats.")
    assert scrambled.met("In this image we can see a white wall.") and not scrambled.met("A cat.")
    with pytest.raises(UsageError, match="names no subject"):
        about("this is a photo")


@pytest.mark.parametrize(
    "pair",
    [
        "butterfly butterflies",
        "mouse mice",
        "wolf wolves",
        "bench benches",
        "fox foxes",
        "grandchild grandchildren",
    ],
)
def test_a_hidden_word_is_hidden_in_both_numbers(pair):
    for word, other in permutations(pair.split()):
        options = GoalOptions(hide=word)
        assert not options.aim(None, 3).met(f"the {other}")
        assert not options.goal().met(f"the {other}")
        assert GoalOptions(hide=word, similar_words=False).goal().met(f"the {other}")


@pytest.mark.parametrize(
    "pair", ["person toddlers", "dog terriers", "terriers dog", "policemen officer"]
)
def test_so_are_its_similar_words(pair):
    word, other = pair.split()
    options = GoalOptions(hide=word)
    assert not options.aim(None, 3).met(f"two {other}")
    assert not options.goal().met(f"two {other}")


def test_a_planted_subject_counts_with_its_similar_words_unless_those_are_declined():
    judge = load_victim("ort", "cpu")
    wide = GoalOptions(add="dog").aim(judge, 3)
    narrow = GoalOptions(add="dog", similar_words=False).aim(judge, 3)
    assert wide.met("A puppy.") and not narrow.met("A puppy.") and narrow.met("Dogs.")


def test_the_bound_on_a_transfers_whole_change_holds_at_the_photos_own_size(monkeypatch):
    monkeypatch.setattr(transfer, "STRIDE", 1.0)
    pixels = small("cat", (1280, 960)) // 2 + 64  # so that nothing is clipped
    cloaked = transfer.transfer(Photo(pixels), Aim(), torch.device("cpu"), steps=1)
    assert 28.1 < psnr(pixels, cloaked) < 28.2


def test_a_caption_that_says_the_same_in_other_words_or_says_nothing_meets_no_aim():
    assert not Aim().given("A dog is jumping.").met("A puppy leaps.")
    assert not Aim(hidden=("dog",)).met("") and Aim(hidden=("man",)).met("Horses with manes.")


def test_each_of_several_hidden_subjects_is_aimed_at():
    def pooled_target(words):
        aim = GoalOptions(hide=words, similar_words=False).aim(None, 3)
        return transfer.target_for("siglip-base", aim, canvas).pooled

    canvas = Canvas(Photo(small("cat")), SIZE, torch.device("cpu"))
    cat = pooled_target("cat")
    man = pooled_target("man")
    assert torch.allclose(pooled_target("cat man"), (cat + man) / 2, atol=1e-5)
    assert not torch.allclose(cat, man, atol=1e-2)


def test_a_captioner_on_one_of_the_encoders_loses_the_subject_and_noise_does_not_do_that():
    pixels = small("cat")
    reader = veilcap.load_captioner("default", "cpu")
    with pytest.warns(veilcap.VeilcapWarning, match="shows nothing of other captioners"):
        cloaked = veilcap.cloak(pixels, hide="cat", transfer=True, model=reader, steps=15)
    assert cloaked.met and cloaked.checked and cloaked.psnr >= 28
    assert np.abs(cloaked.photo.rgb.astype(int) - pixels).max() == 16
    assert "cat" in veilcap.caption(with_noise(pixels, cloaked.photo.rgb, SIZE), reader).split()


@pytest.mark.parametrize(
    "goal", [{"say": "a dog"}, {"scramble": True}, {"like": sample("coffee").path}], ids=" ".join
)
def test_each_goal_keeps_to_the_bound_and_off_the_regions(goal):
    key = veilcap.keygen()
    protected = veilcap.protect(small("astronaut"), key, boxes=[(80, 10, 60, 50)], cipher="aes")
    with pytest.warns(veilcap.VeilcapWarning, match="is protected"):
        cloaked = veilcap.cloak(protected, transfer=True, model="ort", steps=3, bound=5, **goal)
    change = np.abs(cloaked.photo.rgb.astype(int) - protected.rgb)
    assert 0 < change.max() <= 5
    assert not change[protected.mask].any()
    assert {reading.channel for reading in cloaked.readings} == set(SURVIVE["sharing"])


def test_the_command_says_who_checked_and_claims_no_more(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cloak_judges, "JUDGE", "ort")
    monkeypatch.setattr(cloak_judges, "OTHER_READERS", ("sat",))
    photo = tmp_path / "a.png"
    Image.fromarray(small("coffee")).save(photo)
    flags = "--transfer", "--hide", "zebra", "--steps", "1", "--strength", "4", "--format", "jpeg"
    assert command(monkeypatch, "cloak", photo, "-o", tmp_path / "out", *flags) == 0
    printed = capsys.readouterr().out
    assert "NOT CHECKED: ort met the goal without the cloak" in printed
    assert "0 cloaked, 1 not checked" in printed
    assert f"sat, after:  {veilcap.caption(tmp_path / 'out/a.jpg', 'sat')}" in printed


def test_a_word_that_the_judge_never_said_is_not_checked():
    said = meaningful(veilcap.caption(small("coffee"), "ort"))[0]
    with pytest.warns(veilcap.VeilcapWarning, match="'zebra' is not checked") as caught:
        veilcap.cloak(
            small("coffee"),
            hide=[said, "zebra"],
            transfer=True,
            model="ort",
            steps=1,
            similar_words=False,
        )
    assert len(caught) == 1


def test_the_command_names_the_subject_before_the_work(tmp_path, monkeypatch, capsys):
    (tmp_path / "a.png").write_text("no picture")
    flags = "--transfer", "--say", "a camel in a field", "--model", "ort"
    assert command(monkeypatch, "cloak", tmp_path / "a.png", "-o", tmp_path / "out", *flags) == 1
    assert capsys.readouterr().out.startswith("to be named: camel (--add")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"like": sample("cat").path}, "--like needs --transfer"),
        ({"hide": "dog.", "transfer": True}, "one lower-case word"),
        ({"like": sample("cat").path, "hide": "man", "transfer": True}, "choose one goal"),
        ({"like": "b.png", "transfer": True}, "b.png: no such file"),
        ({"add": "cat dog", "transfer": True, "model": "ort"}, "the one subject"),
        (
            {"add": "zebra", "transfer": True, "model": "ort"},
            "the judge does not know the word 'zebra'",
        ),
        ({"scramble": True, "transfer": True, "method": "paper"}, "method of its own"),
        ({"scramble": True, "format": "jpeg", "survive": "none"}, "would not outlast a JPEG"),
        ({"scramble": True, "format": "jpeg", "method": "paper"}, "would not outlast a JPEG"),
        ({"scramble": True, "survive": "sharing", "method": "paper"}, "knows nothing of JPEG"),
        ({"scramble": True, "format": "webp"}, "'png', 'jpeg'"),
    ],
)
def test_a_wrong_call_is_named(call, message):
    with pytest.raises(UsageError, match=message):
        veilcap.cloak(small("cat"), **call)


def test_a_jpeg_is_refused_where_it_would_lose_something(tmp_path):
    pixels = np.dstack([small("cat"), np.tri(160, 240, dtype=np.uint8) * 255])
    with pytest.raises(VeilcapError, match="a JPEG would destroy"):
        veilcap.cloak(pixels, tmp_path / "a.jpg", scramble=True, model="ort")
    assert not list(tmp_path.iterdir())


def test_the_search_looks_at_the_jpeg_that_will_be_written(tmp_path, monkeypatch):
    def seen(canvas, change, pixels, channel):
        looks.append(pixels)
        return real(canvas, change, pixels, channel)

    looks = []
    real = Canvas.seen
    victim = veilcap.load_captioner("sat", "cpu")
    monkeypatch.setattr(Canvas, "seen", seen)
    said = meaningful(veilcap.caption(small("coffee"), victim))[0]
    cloaked = veilcap.cloak(small("coffee"), tmp_path / "a.jpg", hide=said, model=victim)
    assert cloaked.met and cloaked.steps
    assert np.array_equal(looks[-1], Image.open(tmp_path / "a.jpg"))


def test_a_jpeg_that_met_the_goal_already_is_not_called_cloaked(tmp_path, monkeypatch, capsys):
    photo = tmp_path / "a.png"
    Image.fromarray(small("coffee")).save(photo)
    flags = "--hide", "snowboard", "--model", "sat"
    assert command(monkeypatch, "cloak", photo, "-o", tmp_path / "b.jpg", *flags) == 0
    assert "0 cloaked, 1 needed no change" in capsys.readouterr().out


@pytest.mark.parametrize("size", [(100, 60), (600, 400)])
def test_a_hard_sentence_may_use_all_of_32_decibels_at_any_size(size):
    pixels = small("coffee", size)
    goal = Say("snow the of dog a a")
    settings = AttackSettings(steps=4, stride=3.0, beam=1, survive="sharing")
    (attempt,) = attack(load_victim("sat", "cpu"), [Photo(pixels)], [goal], settings)
    assert 32 < psnr(pixels, attempt.pixels) < 32.2


def test_it_runs_on_a_second_device():
    photo = Photo(small("cat"))
    aim = Aim(hidden=("cat",))
    with second_device() as device:
        there = transfer.transfer(photo, aim, device, steps=3, sharing=True)
    transfer.encoder.cache_clear()
    assert 0 < np.abs(there.astype(int) - photo.rgb).max() <= 16


def test_random_sharing_covers_what_sites_do():
    drawn = [random_sharing(random.Random(seed)) for seed in range(300)]
    assert {each.codec for each in drawn} == {"JPEG", "WEBP"}
    assert len({each.resample for each in drawn}) == 6
    assert {each.quality for each in drawn} == set(range(70, 91))
    widths = [each.shape(3000, 4000)[1] for each in drawn]
    assert min(widths) == 1080
    assert min(width for width in widths if width > 1080) < 2100
    assert max(widths) > 3900


def test_a_sentence_outlasts_sharing_that_it_never_met(tmp_path):
    pixels = small("coffee", (600, 400))
    victim = veilcap.load_captioner("ort", "cpu")
    sentence = veilcap.caption(sample("motorcycle").pixels, victim)
    cloaked = veilcap.cloak(pixels, tmp_path / "a.jpg", say=sentence, model=victim)
    assert cloaked.met and cloaked.psnr >= 32
    with Image.open(cloaked.path) as saved:
        assert (saved.format, saved.size) == ("JPEG", (600, 400))
    shared = [random_sharing(random.Random(f"test {n}"))(cloaked.photo.rgb) for n in range(10)]
    assert sum(veilcap.caption(each, victim) == sentence for each in shared) >= 8
