"""The quick pairs of `make bench`, for the agreement of their two sides. Their times are not judged here."""

from dataclasses import replace
from unittest.mock import Mock

import baselines
import gpu
import pairs
import pytest
import torch
from small_training import prepared

import veilcap
from veilcap.data.readers import load_corpus
from veilcap.data.sources import Sources
from veilcap.models.decoding import describe
from veilcap.support.files import read_json


@pytest.mark.parametrize("penalty", [0.0, 0.5, 1.0])
def test_the_plain_beam_search_says_what_the_librarys_does(penalty):
    model = veilcap.load_captioner("ort", "cpu")
    model.settings = replace(model.settings, length_penalty=penalty)
    features = torch.rand(12, 49, 512, generator=torch.Generator().manual_seed(0)) ** 8
    assert describe(model, features) == [baselines.beam_search(model, one, 3) for one in features]


def test_the_rewards_and_the_ciphers_agree():
    inputs = pairs.Inputs(Sources(None).corpus("samples"), None, None, 1)
    inputs.model = veilcap.load_captioner("ort", "cpu")
    assert pairs.reward(inputs).agree and pairs.drpe_batch(inputs, fresh=True).agree


def test_a_step_from_the_original_weights_has_the_loss_of_one_on_timms_own_models(scenes):
    inputs = pairs.Inputs(Sources(scenes).corpus("any"), None, None, 1)
    inputs.model = veilcap.load_captioner("ort", "cpu")
    assert pairs.training_step(inputs, photos=1).agree


def test_the_gpu_check_sees_no_difference_on_one_device_and_sees_a_planted_one(scenes, small_row):
    examples = Sources(scenes).corpus("any").train
    model, images = prepared(small_row, examples, Sources(scenes).regions("any", "faces"))
    assert set(gpu.differences(model, images).values()) == {0}
    scales = iter((2, 1))
    model.output_norm.register_forward_hook(lambda _, __, output: output * next(scales))
    found = gpu.differences(model, images)
    assert [found[name] > most for name, most in gpu.TOLERANCES.items()] == [False, True, True]


def test_the_gpu_check_keeps_the_rows_that_it_measured_before_one_fails(
    scenes, small_row, tmp_path, monkeypatch
):
    peaks = [5e6, torch.OutOfMemoryError("the second row")]
    for name in ("synchronize", "empty_cache", "reset_peak_memory_stats"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", Mock(side_effect=peaks))
    on_cpu = {"pick_device": lambda _: torch.device("cpu"), "environ": {}, "WARM": 1, "TIMED": 1}
    for name, value in (on_cpu | {"ROWS": dict.fromkeys(("first", "second"), small_row)}).items():
        monkeypatch.setattr(gpu, name, value)
    monkeypatch.setattr(Sources, "corpus", lambda _, __: load_corpus(scenes))
    monkeypatch.setattr("sys.argv", ["gpu.py", "--data", str(scenes), "-o", str(tmp_path / "new")])
    with pytest.raises(torch.OutOfMemoryError):
        gpu.main()
    ((name, row),) = read_json(tmp_path / "new" / "gpu.json")["rows"].items()
    assert (name, row["agrees"], row["reserved_megabytes"]) == ("first", True, 5)
    assert row["photos_per_second"] > 0
