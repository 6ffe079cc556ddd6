import logging
from pathlib import Path

import pytest

from veilcap.data.corpus import Example
from veilcap.data.vocabulary import Vocabulary
from veilcap.models.checkpoints import build_captioner
from veilcap.models.settings import ModelSettings
from veilcap.support.errors import VeilcapWarning
from veilcap.training.coverage import report_coverage

pytestmark = pytest.mark.filterwarnings("error")


def report(captions):
    settings = ModelSettings(backbone="tiny", weights="random", max_length=4)
    model = build_captioner(settings, Vocabulary(["a", "dog", "runs"]))
    report_coverage(model, [Example("a.jpg", Path("a.jpg"), tuple(captions))])


def test_captions_that_just_fit_are_not_mentioned(caplog):
    with caplog.at_level(logging.INFO, "veilcap"):
        report(["a dog runs", "a cat runs"])
    assert not caplog.messages


def test_a_few_cut_captions_are_logged_and_many_are_a_warning(caplog):
    with caplog.at_level(logging.INFO, "veilcap"):
        report(["a dog"] * 19 + ["a dog runs a"])
    assert "1 of 20 training captions are cut to 3 words" in caplog.text
    with pytest.warns(VeilcapWarning, match=r"1 of 2 .* max_length of 7 keeps all"):
        report(["a dog", "a dog runs a dog runs"])


def test_many_unknown_words_are_a_warning():
    with pytest.warns(VeilcapWarning, match=r"2 of the 5 words .* min_count"):
        report(["a dog", "a cat sleeps"])
