"""Each expected value is worked out from the definition, as its comment shows."""

import math

import numpy as np
import pytest

from veilcap.evaluation.attacks import (
    cl_score,
    distortion,
    keyword_rate,
    precision_recall,
    success,
    tuple_rates,
)
from veilcap.support.errors import UsageError

TARGET = "a dog runs on the grass"


def test_success_needs_every_word_but_not_case_or_punctuation():
    assert success("A dog runs on the grass .", TARGET)
    assert not success("a dog runs on the", TARGET)


def test_precision_and_recall():
    result = "a black dog on grass"
    assert precision_recall(result, TARGET) == (2 / 5, 2 / 6)  # a, on
    assert precision_recall(result, TARGET, anywhere=True) == (4 / 5, 4 / 6)  # a, dog, on, grass
    assert precision_recall(result, TARGET, anywhere=True, ignore={"a", "on", "the"}) == (
        2 / 3,
        2 / 3,
    )  # dog, grass
    assert precision_recall("dog dog dog", TARGET, anywhere=True) == (
        1 / 3,
        1 / 6,
    )  # the target has only one
    assert precision_recall("", TARGET) == (0, 0)


def test_keywords_are_whole_words():
    assert keyword_rate("a woman", "man") == 0
    assert keyword_rate("The man's hot dog.", ["Man", "hot dog", "cat", "do"]) == 2 / 4
    with pytest.raises(UsageError):
        keyword_rate("a dog", [])


def test_tuple_rates():
    assert tuple_rates(TARGET, TARGET) == (1, 1)
    assert tuple_rates("a white dog runs on the grass", TARGET) == (
        5 / 7,
        5 / 6,
    )  # four neighbours, and the ends
    assert tuple_rates("a dog runs", TARGET) == (
        2 / 3,
        2 / 6,
    )  # two neighbours; the last words differ
    assert tuple_rates("a dog", "a dog a dog a dog") == (1, 2 / 6)  # a pair is matched once
    assert tuple_rates("", TARGET) == (0, 0)


def test_cl_score():
    assert (
        cl_score(TARGET) == 2
    )  # 18 letters, 6 words: 0.0588 × 300 - 0.296 × 16.67 - 15.8 + 5 = 1.9
    assert (
        cl_score("children playing football outside") == 26
    )  # 30 letters, 4 words: 44.1 - 7.4 - 10.8 = 25.9
    assert cl_score("") == 0


def test_distortion():
    original = np.full((10, 10, 3), 102, np.uint8)
    found = distortion(original, original - 51)  # 300 values, each off by a fifth of the range
    steady = (0.01 * 255) ** 2  # without any variance, SSIM is its luminance term
    ssim = (2 * 102 * 51 + steady) / (102**2 + 51**2 + steady)
    assert (found.l2, found.rms, found.psnr, found.ssim) == pytest.approx(
        (300**0.5 / 5, 51, 20 * math.log10(5), ssim)
    )
    assert distortion(original - 51, original) == found
    assert distortion(original, original).psnr == math.inf
    with pytest.raises(UsageError, match="uint8"):
        distortion(original, original / 255)
