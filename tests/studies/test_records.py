"""Records of every format open, and only those of release 0.1.0 have `default` renamed."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

from veilcap import UsageError
from veilcap.studies import store
from veilcap.studies.lab import Lab
from veilcap.studies.records import FORMAT, read_record, write_record
from veilcap.studies.rows import Job
from veilcap.support.errors import NewerFormat

VECTORS = Path(__file__).parents[1] / "vectors"
RELEASED_CLOAK = store.PUBLISHED / "cpu" / "cloaks" / "cloak-hide.json"


@dataclass(frozen=True)
class Judged(Job):
    """A job of a user's own, which names the present `default`."""

    corpus: str = "any"
    judge: str = "default"
    victim: str = "default"

    def measure(self, context):
        return {"scores": {"by-default": 1.0}}


def rewritten(record, folder):
    write_record(folder / "record.json", record)
    return read_record(folder / "record.json")


def test_a_new_job_that_names_default_reads_back_and_is_done(scenes, tmp_path):
    lab = Lab(data_dir=scenes, runs_dir=tmp_path)
    lab.define("judging", {"default": Judged()}, live=["default"])
    (path,) = lab.run()
    record = read_record(path)
    assert record == json.loads(path.read_bytes())
    assert record["settings"]["judge"] == "default"
    assert lab.pending() == {}


@pytest.mark.parametrize("vector", sorted(VECTORS.glob("records-*/*.json")))
def test_a_stored_record_opens_whole(vector):
    assert read_record(vector) == json.loads(vector.read_bytes())


def test_default_of_the_first_release_is_read_under_its_present_name():
    assert read_record(RELEASED_CLOAK)["settings"]["victim"] == "flickr8k-only"
    record = read_record(RELEASED_CLOAK.with_stem("cloak-hide-ort"))
    assert "flickr8k-only" in record["settings"]["readers"]
    for part in (record["scores"], *record["photos"]):
        assert {"by-flickr8k-only", "by-flickr8k-only-noise"} <= part["readings"].keys()
    assert "default" not in json.dumps(record)


@pytest.mark.parametrize("suffix", ["", "-likelihood", "-seed1"])
def test_the_first_releases_rows_are_renamed_and_its_captions_are_not(tmp_path, suffix):
    old = json.loads((VECTORS / "records-1/captioning.json").read_bytes())
    old |= {"row": f"default{suffix}", "captions": {"default": "default"}}
    assert rewritten(old, tmp_path) == old | {"row": f"flickr8k-only{suffix}"}


@pytest.mark.parametrize("sign", ["format", "version", "setting"])
def test_a_later_record_keeps_its_default(tmp_path, sign):
    record = json.loads(RELEASED_CLOAK.read_bytes())
    if sign == "format":
        record["format"] = 2
    elif sign == "version":
        record["versions"]["veilcap"] = "0.2.0"
    else:
        record["settings"]["defence"] = ""
    assert rewritten(record, tmp_path) == record


def test_a_record_of_a_newer_format_is_refused_by_name(tmp_path):
    with pytest.raises(NewerFormat, match="needs a newer veilcap"):
        rewritten({"format": FORMAT + 1}, tmp_path)


@pytest.mark.parametrize("measured", [{"accuracy": 1.0}, None, {"scores": 1.0}])
def test_a_job_without_scores_leaves_no_record(scenes, tmp_path, monkeypatch, measured):
    monkeypatch.setattr(Judged, "measure", lambda *_: measured)
    lab = Lab(data_dir=scenes, runs_dir=tmp_path)
    lab.define("judging", {"mine": Judged()}, live=["mine"])
    with pytest.raises(UsageError, match="must return"):
        lab.run()
    assert list(lab.pending()) == ["judging/mine"]


def test_numbers_of_numpy_and_torch_are_written_as_plain_ones(tmp_path):
    scores = {"a": np.float32(0.5), "b": torch.tensor(2), "c": np.arange(2)}
    record = rewritten({"format": 2, "scores": scores}, tmp_path)
    assert record["scores"] == {"a": 0.5, "b": 2, "c": [0, 1]}
