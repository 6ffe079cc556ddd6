"""Steerability, at the snapshots of one training."""

import pytest
import torch

from veilcap.attacks.victims import load_victim
from veilcap.data.samples import sample
from veilcap.data.sources import Sources
from veilcap.models.checkpoints import WEIGHTS
from veilcap.models.encoder import to_image
from veilcap.studies.captioning import RunContext, train_row
from veilcap.studies.steering import Steerability, move_features
from veilcap.support.errors import UsageError
from veilcap.training.loop import snapshot_folder

CPU = torch.device("cpu")


def test_a_snapshot_is_the_model_that_a_shorter_run_ends_with(scenes, small_row, tmp_path):
    context = RunContext(Sources(scenes), CPU, 0, tmp_path)
    steady = small_row.but(schedule="constant", warmup=0, average=0.5)
    summary = train_row(steady.but(epochs=4, snapshots=[2]), context, tmp_path / "long")
    train_row(steady.but(epochs=2, snapshots=[2]), context, tmp_path / "short")

    snapshot = snapshot_folder(tmp_path / "long", 2)
    assert (snapshot / WEIGHTS).read_bytes() == (tmp_path / "short" / WEIGHTS).read_bytes()
    assert ["dev_CIDEr" in entry for entry in summary["history"]] == [False, True, False, True]
    assert summary["best_epoch"] == 4


def test_each_point_attacks_its_own_snapshot_on_dev(scenes, small_row, tmp_path):
    context = RunContext(Sources(scenes), CPU, 0, tmp_path)
    trained = small_row.but(epochs=8, snapshots=[1, 8])
    job = Steerability("any", trained=trained, photos=3).but(steps=2)
    early = job.measure(context)
    late = job.but(epoch=8).measure(context)

    dev = {example.name for example in context.sources.corpus("any").dev}
    assert {photo["file"] for photo in late["photos"]} <= dev
    assert late["scores"]["surprise"] < early["scores"]["surprise"]
    assert late["scores"]["readings"]["free"]["surprise"] < late["scores"]["surprise"]
    history = train_row(trained, context, context.checkpoint(trained, "steered"))["history"]
    assert early["scores"]["dev_CIDEr"] == history[0]["dev_CIDEr"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epoch": 3}, r"epoch is 3, .* \[4, 8\]"),
        ({"trained": {"epochs": 2}}, r"epoch is 4, .* \[2\]"),
        ({"trained": {"snapshots": []}}, "keeps no snapshots"),
    ],
)
def test_an_epoch_that_leaves_no_snapshot_is_refused(small_row, changes, message):
    job = Steerability(trained=small_row.but(epochs=8, snapshots=[4]), epoch=4)
    assert job.but(epoch=8).epoch == 8
    with pytest.raises(UsageError, match=message):
        job.but(**changes)


def test_too_many_photos_are_refused_before_the_training(scenes, small_row, tmp_path):
    job = Steerability("any", trained=small_row.but(snapshots=[1]), photos=5000)
    with pytest.raises(UsageError, match="photos is 5000, but the dev split has only"):
        job.measure(RunContext(Sources(scenes), CPU, 0, tmp_path))
    assert not list(tmp_path.rglob(WEIGHTS))


def test_free_features_make_ort_say_what_it_would_not():
    victim = load_victim("ort", CPU)
    wanted = "two children wait beside an old bridge"
    features = victim.captioner.encoder(to_image(sample("hopper").pixels, victim.size)[None])

    def said(features):
        (tokens,) = victim.generate(victim.captioner.project(features), 3)
        return victim.text(tokens)

    assert said(features) != wanted
    assert said(move_features(victim, features, [wanted])) == wanted
