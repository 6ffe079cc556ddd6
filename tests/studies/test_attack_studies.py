"""The jobs beside paper 2's tables: the losses' times, and an unseen captioner."""

import pickle

import numpy as np
import pytest
import torch

from veilcap.attacks.aims import Aim
from veilcap.data.corpus import Example
from veilcap.data.sources import Sources
from veilcap.studies import audit, cloaks, paper2, unseen_captioner
from veilcap.studies.captioning import RunContext
from veilcap.studies.loss_timing import LossTiming
from veilcap.studies.unseen_captioner import TransferCloak, aim_to_hide

CPU = torch.device("cpu")


@pytest.mark.parametrize("module", [paper2, cloaks, audit])
def test_every_row_can_be_sent_to_another_process(module):
    studies = module.studies("cpu")
    assert pickle.loads(pickle.dumps(studies)) == studies


def test_the_softmax_takes_longer_over_more_words():
    few = LossTiming(words=50).measure(None)["scores"]
    many = LossTiming(words=20_000).measure(None)["scores"]
    assert many["softmax"] > 3 * few["softmax"]


def test_a_subject_is_hidden_only_if_three_references_name_it():
    two = ("a dog on a bed", "a puppy asleep", "a bed")
    assert aim_to_hide(Example("", None, two)) is None
    assert aim_to_hide(Example("", None, (*two, "two dogs"))).hidden[0] == "dog"


class SeesDogsInOddPixels:
    device = CPU

    def read(self, photos, beam=3):
        return ["a dog" if (photo.rgb % 2).mean() > 0.999 else "a box" for photo in photos]


def test_the_judge_reads_the_saved_cloak_beside_its_controls(scenes, tmp_path, monkeypatch):
    def transfer(photo, *_):
        return photo.pixels | np.uint8(9)

    monkeypatch.setattr(unseen_captioner, "transfer", transfer)
    monkeypatch.setattr(unseen_captioner, "load_reader", lambda *_: SeesDogsInOddPixels())
    monkeypatch.setattr(unseen_captioner, "about", lambda _: Aim("a dog", named=("dog",)))
    context = RunContext(Sources(scenes), CPU, 0, tmp_path)
    scores = TransferCloak("any", goal="say", photos=2).measure(context)["scores"]

    assert (scores["count"], scores["success"]) == (2, 1)
    readings = scores["readings"]
    assert readings["by-other"]["success"] == 1
    for control in ("clear", "noise", "jpeg-30", "by-other-clear"):
        assert readings[control]["success"] == 0
    assert readings["fainter-6"]["psnr"] == pytest.approx(scores["psnr"] + 6, abs=1)
