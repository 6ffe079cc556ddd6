"""The privacy audit: the attacks on the ciphers, and the probes of what is left in view."""

import pytest
import torch

from veilcap import Box, UsageError
from veilcap.data.corpus import Example
from veilcap.data.sources import Sources
from veilcap.studies import leakage
from veilcap.studies.captioning import RunContext
from veilcap.studies.cryptanalysis import CipherAttacks
from veilcap.studies.lab import Lab
from veilcap.studies.leakage import FileLeakage, PhotoLeakage, RegionLeakage, box_layout, says_woman
from veilcap.studies.probes import balanced_accuracy, guess_test_labels
from veilcap.studies.records import read_record
from veilcap.studies.store import PUBLISHED


@pytest.fixture
def context(tmp_path):
    return RunContext(Sources(None), torch.device("cpu"), 0, tmp_path)


@pytest.fixture
def ask_about_night(monkeypatch):
    """The drawn scenes show no men or women, so the probe is to tell night from day."""

    def says_night(example):
        return any("night" in caption for caption in example.captions)

    monkeypatch.setattr(leakage, "says_woman", says_night)


@pytest.fixture
def frozen_row(small_row):
    return small_row.but(corpus="scenes", trained="none", streams="real")


def broken(cipher, tmp_path):
    lab = Lab("cpu", runs_dir=tmp_path, seed=1)
    return lab.run_one("breaks", f"break-{cipher}")["scores"]


def test_the_papers_drpe_falls_to_all_three_attacks(tmp_path):
    scores = broken("drpe", tmp_path)
    assert scores["energy_error"] < 0.01
    assert scores["impulse"]["psnr"] is None  # not one pixel is wrong
    assert scores["known plaintexts"]["correlation"] > 0.7


@pytest.mark.parametrize(("cipher", "leaks_energy"), [("drpe-fresh", True), ("aes-gcm", False)])
def test_fresh_masks_leak_only_energy_and_aes_nothing(tmp_path, cipher, leaks_energy):
    scores = broken(cipher, tmp_path)
    assert (scores["energy_error"] < 0.01) == leaks_energy
    assert abs(scores["impulse"]["correlation"]) < 0.1
    assert abs(scores["known plaintexts"]["correlation"]) < 0.1


def test_the_attacks_give_what_was_published(tmp_path):
    again = Lab("cpu", runs_dir=tmp_path, rerun=True).run_one("breaks", "break-aes-gcm")["scores"]
    published = read_record(PUBLISHED / "cpu/breaks/break-aes-gcm.json")["scores"]
    assert again["energy_error"] == pytest.approx(published["energy_error"], abs=1e-3)
    assert again["impulse"] == pytest.approx(published["impulse"], abs=1e-2)


def test_a_failed_attack_gives_one_picture_on_any_number_of_threads():
    job = CipherAttacks(cipher="aes-gcm", rounds=50)
    before = torch.get_num_threads()
    pictures = []
    for threads in (1, 2, before):
        torch.set_num_threads(threads)
        pictures.append(job.pictures(0)["known plaintexts"])
        assert torch.get_num_threads() == threads
    assert torch.equal(pictures[0], pictures[1])


@pytest.mark.parametrize(
    ("captions", "label"),
    [
        (("A woman runs", "A lady"), True),
        (("Two men",), False),
        (("A man", "A woman"), None),
        (("A human",), None),
    ],
)
def test_the_probes_labels_are_whole_words_and_unanimous(captions, label):
    assert says_woman(Example("", None, captions)) is label


def test_a_constant_guess_is_chance_however_unequal_the_classes():
    labels = torch.arange(10) == 0
    assert balanced_accuracy(torch.zeros(10, dtype=bool), labels) == 0.5


def test_the_probe_finds_a_rare_class_by_a_feature_of_any_scale():
    generator = torch.Generator().manual_seed(0)
    inputs = {}
    labels = {}
    for split in ("train", "dev", "test"):
        labels[split] = torch.arange(200) % 10 == 0
        inputs[split] = torch.randn(200, 3, generator=generator)
        inputs[split][:, 0] = (inputs[split][:, 0] + 4 * labels[split]) / 1000
    assert balanced_accuracy(guess_test_labels(inputs, labels), labels["test"]) > 0.9


def test_the_control_sees_only_the_number_and_place_of_the_boxes():
    count, *shares = box_layout([(0, 0, 1 / 7, 1 / 7), (0, 0, 1.5 / 7, 1 / 7)]).tolist()
    assert count == 2
    assert shares[:3] == [1, 0.5, 0]
    assert sum(shares) == 1.5


@pytest.mark.usefixtures("ask_about_night")
def test_the_probe_finds_what_is_left_in_view_and_not_what_is_encrypted(frozen_row, context):
    def scores(regions):
        job = PhotoLeakage(row=frozen_row.but(cipher="aes-gcm", regions=regions))
        return job.measure(context)["scores"]

    faces = scores("faces")
    assert faces["probe"] > 0.9
    assert faces["boxes_probe"] < 0.7  # where a face lies says nothing of the night
    assert scores("whole")["probe"] < 0.7


@pytest.mark.usefixtures("ask_about_night")
def test_a_drpe_region_alone_tells_its_brightness_and_an_aes_region_does_not(context):
    def told(cipher):
        return RegionLeakage("scenes", cipher=cipher).measure(context)["scores"]["bright"]

    assert told("drpe-fresh") > told("aes-gcm") + 0.15


def test_captions_that_name_nobody_are_refused(frozen_row, context):
    with pytest.raises(UsageError, match="both men and women in the train split"):
        PhotoLeakage(row=frozen_row).measure(context)


@pytest.mark.usefixtures("ask_about_night")
@pytest.mark.parametrize("format", ["png", "jpeg"])
def test_protects_own_files_are_what_the_probe_reads(frozen_row, context, monkeypatch, format):
    monkeypatch.setattr(leakage, "find", lambda rgb: [Box(0, 0, rgb.shape[1], rgb.shape[0])])
    record = FileLeakage("scenes", row=frozen_row, format=format).measure(context)
    assert all(photo["protected"] for photo in record["photos"].values())
    if format == "jpeg":  # every picture is the same grey
        assert record["scores"]["probe"] == 0.5
    else:  # the noise is new at each run; 0.8 is four standard deviations above chance
        assert record["scores"]["probe"] < 0.8
