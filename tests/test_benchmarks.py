"""The quick pairs of `make bench`, for the agreement of their two sides. Their times are not judged here."""

from dataclasses import replace

import baselines
import gpu
import pairs
import pytest
import torch
from test_training import prepared

import veilcap
from veilcap.data.sources import Sources
from veilcap.models.decoding import describe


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
