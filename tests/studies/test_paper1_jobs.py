"""The jobs that measure more than a row's scores, on drawn scenes."""

from functools import partial

import pytest

from veilcap.data.vocabulary import Vocabulary
from veilcap.evaluation.captions import score_captions
from veilcap.studies import costs, word_numbers
from veilcap.studies.lab import Lab
from veilcap.studies.recipe_trials import RecipeTrial


@pytest.fixture
def lab(scenes, tmp_path):
    return Lab(data_dir=scenes, runs_dir=tmp_path)


def measured(lab, kind, row):
    lab.define("jobs", {"job": kind(row.corpus, row.regions, row)}, live=["job"])
    return lab.run_one("jobs", "job")


def test_a_trial_scores_the_dev_photos_and_training_lowers_their_surprise(lab, small_row):
    untrained = measured(lab, RecipeTrial, small_row.but(epochs=1, rate=0.0, backbone_rate=0.0))
    trained = measured(lab, RecipeTrial, small_row)
    assert list(trained["photos"]) == [example.name for example in lab.sources.corpus("any").dev]
    assert 0 < trained["scores"]["surprise"] < untrained["scores"]["surprise"]


def test_as_numbers_all_unknown_words_are_one():
    vocabulary = Vocabulary(["a", "dog"])
    said = word_numbers.as_numbers("A dog, a yak, a gnu.", vocabulary).split()
    assert len(said) == 6
    assert said[3] == said[5] != said[1]


def test_with_every_word_known_numbers_score_as_the_words_do(lab, small_row, monkeypatch):
    monkeypatch.setattr(word_numbers, "score_captions", partial(score_captions, use_java=False))
    row = small_row.but(epochs=6)
    by_words = lab.run_row("mine", row)["scores"]
    by_numbers = measured(lab, word_numbers.WordNumberScoring, row)["scores"]
    assert by_words["CIDEr"] > 0
    assert by_numbers["CIDEr"] == pytest.approx(by_words["CIDEr"])


def test_the_costs_are_measured_in_a_new_process(lab, small_row, monkeypatch):
    monkeypatch.setattr(costs, "SIDES", (16, 512))
    record = measured(lab, costs.TimeAndMemory, small_row)
    assert record["scores"]["encryption_seconds"] > 0
    assert record["scores"]["inference_seconds"] > 0
    assert record["seconds_by_side"]["16"] < record["seconds_by_side"]["512"]
