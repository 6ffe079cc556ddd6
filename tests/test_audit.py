import pytest
import torch

from veilcap.data.corpus import Example
from veilcap.data.sources import Sources
from veilcap.studies import breaks, leaks
from veilcap.studies.captioning import Bench
from veilcap.studies.figures import costs
from veilcap.studies.figures.audit import leaks_table
from veilcap.studies.timing import SIDES, Timing, measure_timing

CPU = torch.device("cpu")


def broken(cipher, tmp_path):
    return breaks.measure_break(breaks.Break(cipher=cipher), Bench(Sources(None), CPU, 1, tmp_path), "")["scores"]


def test_the_papers_drpe_falls_to_all_three_attacks(tmp_path):
    scores = broken("drpe", tmp_path)
    assert scores["energy_error"] < 0.01
    assert scores["impulse"]["psnr"] is None  # not one pixel is wrong
    assert scores["known plaintexts"]["correlation"] > 0.7


@pytest.mark.parametrize(("cipher", "leaks_energy"), [("drpe-fresh", True), ("aes-gcm", False)])
def test_fresh_masks_leak_only_energy_and_aes_nothing(tmp_path, cipher, leaks_energy):
    scores = broken(cipher, tmp_path)
    assert (scores["energy_error"] < 0.01) == leaks_energy
    assert all(abs(scores[attack]["correlation"]) < 0.1 for attack in ("impulse", "known plaintexts"))


def test_a_failed_attack_gives_one_picture_on_any_number_of_threads():
    before, pictures = torch.get_num_threads(), []
    for threads in (1, 2, before):
        torch.set_num_threads(threads)
        pictures.append(breaks.attack_cipher(breaks.Break(cipher="aes-gcm", rounds=50))["known plaintexts"])
        assert torch.get_num_threads() == threads
    assert torch.equal(*pictures[:2])


def test_the_probes_labels_are_whole_words_and_unanimous():
    said = [("A woman runs", "A lady"), ("Two men",), ("A man", "A woman"), ("A human",)]
    assert [leaks.says_woman(Example("", None, captions)) for captions in said] == [True, False, None, None]


def test_a_constant_guess_is_chance_however_unequal_the_classes():
    assert leaks.balanced_accuracy(torch.zeros(10, dtype=bool), torch.arange(10) == 0) == 0.5


def test_the_control_sees_only_the_number_and_place_of_the_boxes():
    count, *cells = leaks.layout([(0, 0, 1 / 7, 1 / 7), (0, 0, 1.5 / 7, 1 / 7)]).tolist()
    assert (count, cells[:3], sum(cells)) == (2, [1, 0.5, 0], 1.5)


def test_the_probe_finds_what_is_left_in_view_and_not_what_is_encrypted(small_row, tmp_path, monkeypatch):
    monkeypatch.setattr(leaks, "says_woman", lambda example: any("night" in text for text in example.captions))
    bench, row = Bench(Sources(None), CPU, 0, tmp_path), small_row.but(corpus="scenes", trained="none", streams="real")
    records = {
        f"leak-{what}": {"seed": 0, "profile": "demo", "data": {"name": "scenes"}}
        | leaks.measure_leak(leaks.Leak(row=row.but(cipher="aes-gcm", regions=regions)), bench, "")
        for what, regions in (("faces", "faces"), ("everything", "whole"))
    }
    assert records["leak-faces"]["scores"]["probe"] > 0.9
    assert records["leak-faces"]["scores"]["boxes_probe"] < 0.7  # where a face lies says nothing of the night
    assert records["leak-everything"]["scores"]["probe"] < 0.7
    assert [row["Probe (%)"] == "not measured" for row in leaks_table(records, {}).rows] == [
        True,
        False,
        True,
        False,
    ]


def test_timing_measures_a_trained_row(scenes, small_row, tmp_path):
    job, bench = Timing(corpus="any", row=small_row), Bench(Sources(scenes), CPU, 0, tmp_path)
    record = {"seed": 0, "profile": "demo", "data": {"name": "scenes"}, "hardware": {"name": "a CPU"}}
    record |= measure_timing(job, bench, "time-proposed")
    assert record["seconds_by_side"][SIDES[-1]] > 10 * record["seconds_by_side"][SIDES[0]]
    assert float(costs.costs_table({"time-proposed": record}).rows[-2]["Inference (s)"]) > 0
    assert len(costs.growth_plot({"time-proposed": record}).axes[0].lines) == 1
