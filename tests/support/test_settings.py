"""A setting's annotation says what it may be, and a refusal says so in words."""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

import numpy as np
import pytest

from veilcap.support.errors import UsageError
from veilcap.support.limits import BeamWidth, Share
from veilcap.support.settings import Range, check_settings, check_value

Count = Annotated[int, Range(1)]


@dataclass(frozen=True)
class Inner:
    width: Count = 8


@dataclass(frozen=True)
class Example:
    epochs: Count = 10
    inner: Inner = field(default_factory=Inner)
    start_from: "Example | None" = None

    def __post_init__(self):
        check_settings(self)


@pytest.mark.parametrize(
    ("annotation", "values"),
    [
        (BeamWidth, [1, 1000, np.int64(3)]),
        (Share, [0, 1, 0.5, np.float32(0.5)]),
        (Count | None, [None, 10**30]),
        (bool, [True, False]),
        (Literal["a", "b"], ["a", "b"]),
        (tuple[str, ...], [(), ("a", "b")]),
        (list[Count], [[], [1, 2]]),
        (Any, [True, None, "a"]),
    ],
)
def test_what_an_annotation_allows_passes(annotation, values):
    for value in values:
        check_value("x", value, annotation)


@pytest.mark.parametrize(
    ("annotation", "values", "words"),
    [
        (BeamWidth, [0, 1001, 3.0, "3", True, None], "a whole number, from 1 to 1000"),
        (Share, [-0.1, 1.1, math.nan, "0.5", False], "a finite number, from 0 to 1"),
        (float, [math.inf, -math.inf, math.nan], "a finite number"),
        (Count | None, [0, "None"], "a whole number, at least 1, or None"),
        (bool, [0, 1, "false"], "True or False"),
        (Literal["a", "b"], ["A", None, ["a"]], "one of 'a', 'b'"),
        (tuple[str, ...], ["ab", ("a", 1)], "a list, each item of which is text"),
    ],
)
def test_anything_else_is_refused_in_words(annotation, values, words):
    for value in values:
        with pytest.raises(UsageError) as raised:
            check_value("x", value, annotation)
        assert str(raised.value) == f"x is {value!r}, and must be {words}"


@pytest.mark.parametrize("change", [{"epochs": 0}, {"inner": {"width": 8}}, {"start_from": "a"}])
def test_every_field_of_a_dataclass_is_checked(change):
    valid = Example(start_from=Example())
    (name,) = change
    with pytest.raises(UsageError, match=f"^{name} is "):
        replace(valid, **change)
