"""The kinds of row that notebooks 04, 05, 07 and 09 define and measure in their own cells."""

import math

import pytest
import torch
from PIL import Image

from veilcap import Box
from veilcap.attacks.optimisers import attack
from veilcap.attacks.victims import load_victim
from veilcap.data.corpus import Example
from veilcap.data.samples import sample
from veilcap.data.sources import Sources
from veilcap.photos import Photo
from veilcap.studies.captioning import Bench
from veilcap.studies.lab import Lab
from veilcap.studies.records import read_record
from veilcap.studies.store import PUBLISHED
from veilcap.support import course

CPU = torch.device("cpu")


def cells_of(notebook):
    *_, namespace = course.replay(course.find(notebook), ["rows"], lab=Lab("cpu"), profile="cpu")
    return namespace


@pytest.fixture
def audit():
    return cells_of("09")


def broken(cipher, tmp_path):
    return Lab("cpu", runs_dir=tmp_path, seed=1).run_one("breaks", f"break-{cipher}")["scores"]


def test_the_papers_drpe_falls_to_all_three_attacks(tmp_path):
    scores = broken("drpe", tmp_path)
    assert scores["energy_error"] < 0.01
    assert scores["impulse"]["psnr"] is None  # not one pixel is wrong
    assert scores["known plaintexts"]["correlation"] > 0.7


@pytest.mark.parametrize(("cipher", "leaks_energy"), [("drpe-fresh", True), ("aes-gcm", False)])
def test_fresh_masks_leak_only_energy_and_aes_nothing(tmp_path, cipher, leaks_energy):
    scores = broken(cipher, tmp_path)
    assert (scores["energy_error"] < 0.01) == leaks_energy
    assert all(
        abs(scores[attack]["correlation"]) < 0.1 for attack in ("impulse", "known plaintexts")
    )


def test_the_notebooks_attacks_give_what_was_published(tmp_path):
    again = Lab("cpu", runs_dir=tmp_path, rerun=True).run_one("breaks", "break-aes-gcm")["scores"]
    published = read_record(PUBLISHED / "cpu/breaks/break-aes-gcm.json")["scores"]
    assert again["energy_error"] == pytest.approx(published["energy_error"], abs=1e-3)
    assert again["impulse"] == pytest.approx(published["impulse"], abs=1e-2)


def test_a_failed_attack_gives_one_picture_on_any_number_of_threads(audit):
    before, pictures = torch.get_num_threads(), []
    for threads in (1, 2, before):
        torch.set_num_threads(threads)
        pictures.append(
            audit["attacked"](audit["Break"](cipher="aes-gcm", rounds=50), 0)["known plaintexts"]
        )
        assert torch.get_num_threads() == threads
    assert torch.equal(*pictures[:2])


def test_the_probes_labels_are_whole_words_and_unanimous(audit):
    said = [("A woman runs", "A lady"), ("Two men",), ("A man", "A woman"), ("A human",)]
    assert [audit["says_woman"](Example("", None, captions)) for captions in said] == [
        True,
        False,
        None,
        None,
    ]


def test_a_constant_guess_is_chance_however_unequal_the_classes(audit):
    assert audit["balanced_accuracy"](torch.zeros(10, dtype=bool), torch.arange(10) == 0) == 0.5


def test_the_control_sees_only_the_number_and_place_of_the_boxes(audit):
    count, *cells = audit["layout"]([(0, 0, 1 / 7, 1 / 7), (0, 0, 1.5 / 7, 1 / 7)]).tolist()
    assert (count, cells[:3], sum(cells)) == (2, [1, 0.5, 0], 1.5)


def test_the_probe_finds_what_is_left_in_view_and_not_what_is_encrypted(audit, small_row, tmp_path):
    audit["says_woman"] = lambda example: any("night" in text for text in example.captions)
    bench, row = (
        Bench(Sources(None), CPU, 0, tmp_path),
        small_row.but(corpus="scenes", trained="none", streams="real"),
    )
    faces, everything = (
        audit["Leak"](row=row.but(cipher="aes-gcm", regions=regions)).measure(bench)["scores"]
        for regions in ("faces", "whole")
    )
    assert faces["probe"] > 0.9
    assert faces["boxes_probe"] < 0.7  # where a face lies says nothing of the night
    assert everything["probe"] < 0.7


def test_timing_measures_a_trained_row(scenes, small_row, tmp_path):
    record = cells_of("05")["Timing"](corpus="any", row=small_row).measure(
        Bench(Sources(scenes), CPU, 0, tmp_path)
    )
    assert record["seconds_by_side"][1024] > 10 * record["seconds_by_side"][16]
    assert record["scores"]["inference_seconds"] > 0


def test_a_trial_scores_the_dev_photos_alone(scenes, small_row, tmp_path):
    bench = Bench(Sources(scenes), CPU, 0, tmp_path)
    record = cells_of("04")["Trial"](corpus="any", row=small_row).measure(bench)
    assert list(record["photos"]) == [example.name for example in bench.sources.corpus("any").dev]
    assert record["scores"]["dev_CIDEr"] == pytest.approx(
        max(each["dev_CIDEr"] for each in record["history"]), abs=1
    )
    assert (
        0 < record["scores"]["surprise"] < math.log(record["vocabulary"])
    )  # which guessing would give


def test_the_softmax_takes_longer_over_more_words():
    few, many = (
        cells_of("07")["Losses"](words=words).measure(None)["scores"] for words in (50, 20_000)
    )
    assert many["softmax"] > 3 * few["softmax"]


def test_a_rung_reads_a_trained_decoder_at_its_own_size_on_dev(scenes, small_row, tmp_path):
    ladder, bench, sizes = cells_of("07"), Bench(Sources(scenes), CPU, 0, tmp_path), []

    def watched(victim, photos, *rest):
        sizes.append((victim.size, victim.captioner.settings.grid, len(photos[0].pixels)))
        return attack(victim, photos, *rest)

    ladder["attack"] = watched
    rung = ladder["Rung"](
        "any", trained=small_row.but(geometric=True, min_count=1), size=64, photos=3
    ).but(steps=2)
    drawn, likeliest = (rung.but(choice=choice).measure(bench)["photos"] for choice in (1, 10))
    assert sizes == [(64, 2, 64)] * 2
    assert {photo["file"] for photo in drawn} <= {
        example.name for example in bench.sources.corpus("any").dev
    }
    lower = [
        first["surprise"] - second["surprise"]
        for first, second in zip(drawn, likeliest, strict=True)
    ]
    assert min(lower) >= 0 and max(lower) > 0


def test_free_features_make_ort_say_what_it_would_not():
    free, wanted = cells_of("07")["with_free_features"], ["two children wait beside an old bridge"]
    victim, photos = load_victim("ort", CPU), [Photo(sample("hopper").pixels)]
    assert free(victim, photos, wanted, steps=0) == victim.read(photos) != wanted
    assert free(victim, photos, wanted) == wanted


def test_protects_own_files_are_what_the_probe_reads(audit, small_row, tmp_path):
    audit["says_woman"] = lambda example: any("night" in text for text in example.captions)
    bench, row = (
        Bench(Sources(None), CPU, 0, tmp_path),
        small_row.but(trained="none", streams="real"),
    )
    audit["boxes_in"] = lambda path: [Box(0, 0, *Image.open(path).size)]
    record = audit["Sent"](corpus="scenes", row=row, format="jpeg").measure(bench)
    assert record["scores"]["probe"] == 0.5 and all(
        photo["protected"] for photo in record["photos"].values()
    )
