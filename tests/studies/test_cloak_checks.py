"""The check of `cloak`'s defaults after a sharing that the attack never met."""

import random

import pytest
import torch

import veilcap
from veilcap.attacks.channels import SURVIVE, random_sharing
from veilcap.data.sources import Sources
from veilcap.studies import cloak_checks
from veilcap.studies.captioning import RunContext
from veilcap.studies.cloak_checks import BEAMS, HeldOutSharing


def test_the_sharing_is_harsher_than_any_that_the_attack_meets():
    rng = random.Random(0)
    drawn = [random_sharing(rng, harshest=2) for _ in range(2000)]
    row = HeldOutSharing()
    for channel in (*drawn, *SURVIVE["sharing"]):
        assert row.scale < channel.scale
        assert row.quality < (channel.quality or 100)


def test_the_row_measures_what_the_command_does_by_default(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(cloak_checks, "SUBJECTS", {"in", "on", "with"})  # it sees no zebra here
    context = RunContext(Sources(scenes), torch.device("cpu"), 0, tmp_path)
    row = HeldOutSharing(corpus="any", victim="sat", photos=1).but(steps=12)
    (entry,) = row.measure(context)["photos"]

    model = veilcap.load_captioner("sat", "cpu")
    paths = {example.name: example.path for example in context.sources.corpus("any").test}
    cloaked = veilcap.cloak(paths[entry["file"]], hide=entry["keyword"], model=model, steps=12)
    assert entry["steps"] == cloaked.steps > 0
    assert entry["psnr"] == pytest.approx(cloaked.psnr, abs=1e-4)
    assert entry["verdict"] == cloaked.met

    shared = row.shared(cloaked.photo.rgb)
    captions = [veilcap.caption(shared, model, beam=beam) for beam in BEAMS]
    assert captions == [entry["readings"][f"shared-beam-{beam}"]["result"] for beam in BEAMS]
    assert entry["success"] == all(entry["keyword"] not in text.split() for text in captions)
