"""Rows: all the settings of one line of a table. A `Row` trains a captioner, and a `Cell` attacks one."""

import dataclasses
import difflib
import json
import math
import re
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from veilcap.attacks.optimisers import AttackSettings
from veilcap.data.sources import parts
from veilcap.encryption.ciphers import CIPHERS
from veilcap.models.settings import ModelSettings
from veilcap.support.errors import UsageError, check_choices
from veilcap.support.plugins import is_own
from veilcap.training.inputs import MIRRORED
from veilcap.training.settings import TrainingSettings

T = TypeVar("T")
CHOICES = {
    "regions": ("none", "faces", "people", "protect", "whole"),
    "glove": ("none", "frozen", "tuned"),
}
VARIANTS = {
    "say": (),
    "add": ("show-and-fool",),
    "embed": (),
    "scramble": ("ordered",),
    "hide": ("alone",),
}


@dataclass(frozen=True)
class Job:
    """The settings of anything that gets a record. `corpus` and `regions` name the data that the record describes.

    A notebook's own kind of job has a method `measure(bench)`, which returns the record's `scores` and more.
    """

    corpus: str = (
        "flickr8k"  # also "flickr30k", "coco", "coco-sample", "scenes", "any", or several as "a+b"
    )
    regions: str = "none"

    @property
    def revision(self) -> int:
        """Raise it when a fix changes the result, and its records no longer count, nor those of a job built on it."""
        return max(
            (value.revision for value in vars(self).values() if isinstance(value, Job)), default=1
        )

    def own_code(self) -> list[str]:
        """The pieces of a user's code that it names, each as "module:object"."""
        inner = [
            name
            for value in vars(self).values()
            if isinstance(value, Job)
            for name in value.own_code()
        ]
        return inner + list(filter(is_own, parts(self.corpus)))

    def but(self, **changes: Any) -> Self:
        """A copy with some settings changed. Name those of `model`, `training` and `attack` directly: `epochs=2`."""
        nested, also = {}, []
        for part in sorted(vars(self).keys() & {"model", "training", "attack"}):
            if isinstance(inner := changes.pop(part, {}), Mapping) and (
                twice := inner.keys() & changes.keys()
            ):
                raise UsageError(f"{min(twice)!r} stands twice: by itself, and under {part}")
            settings = getattr(changed(self, {part: inner}), part)
            nested[part] = changed(
                settings, {name: changes.pop(name) for name in vars(settings) if name in changes}
            )
            also += vars(settings)
        return changed(self, changes | nested, also)


@dataclass(frozen=True)
class Row(Job):
    """Start from one of ours, and change it with `but`.

    `corpus`, `cipher` and `model.captioner` each take one of our short names, or your own as "module:object".
    """

    regions: str = "faces"
    cipher: str = "drpe"
    views: tuple[str, ...] = ()  # further ciphers that training mixes in
    views_each: int = 0  # how many of those ciphers one photo takes in turn, which a frozen encoder pays for; 0 for all
    min_count: int = 5  # a rarer word is unknown
    glove: str = "none"  # or "frozen" or "tuned": word embeddings that start from GloVe's
    model: ModelSettings = field(default_factory=ModelSettings)
    training: TrainingSettings = field(default_factory=TrainingSettings)
    start_from: "Row | None" = None  # a row whose trained decoder this one starts with
    new_words: bool = False  # add this corpus's words to that decoder's
    test_only: bool = False  # score `start_from` as it is, on this row's test photos

    def __post_init__(self) -> None:
        for cipher in self.ciphers:
            if cipher.removesuffix(MIRRORED) not in CIPHERS and not is_own(cipher):
                raise UsageError(
                    f"the cipher {cipher!r} is not one of {', '.join(CIPHERS)}, nor a module:object"
                )
        if not 0 <= self.views_each <= len(self.ciphers):
            raise UsageError(
                f"views_each is {self.views_each}, and must be from 0 to {len(self.ciphers)}"
            )
        if self.test_only and not self.start_from:
            raise UsageError("test_only needs start_from, the row to test")
        check_choices(self, CHOICES)

    @property
    def revision(self) -> int:
        """In revision 1 the attending LSTMs ignored `cell_dropout`."""
        return max(
            super().revision,
            1 + (self.model.captioner in ("sat", "att2in") and self.model.cell_dropout > 0),
        )

    @property
    def ciphers(self) -> tuple[str, ...]:
        return self.cipher, *self.views

    def own_code(self) -> list[str]:
        return super().own_code() + [
            name.removesuffix(MIRRORED)
            for name in (self.model.captioner, *self.ciphers)
            if is_own(name)
        ]


@dataclass(frozen=True)
class Cell(Job):
    """One goal, against one victim, on test photos. Notebook 10 shows a `loss` and a `defence` of one's own.

    `victim` is a captioner's name, and `trained` its row; without a row, the name is loaded as `cloak` would.
    """

    victim: str = "ort"
    trained: Row | None = None
    goal: str = "say"
    variant: str = ""  # one of the goal's VARIANTS; "alone" is without the similarity space
    targets: str = ""  # "human" (the paper's G) or "model" (its I2C), for say and embed
    keyword: str = (
        ""  # "random" draws one for each photo; "man|dog" hides the first that its caption has
    )
    attack: AttackSettings = field(default_factory=AttackSettings)
    photos: int = 50
    targets_each: int = 1
    readers: tuple[str, ...] = ()  # other captioners that read the results, for the transfer matrix
    loss: str = (
        ""  # "module:object", a function (scores, goal, victim) in the place of the goal's own loss
    )
    defence: str = ""  # "module:object", a function of pixels that runs before the victim, unknown to the attack

    def __post_init__(self) -> None:
        check_choices(self, {"goal": tuple(VARIANTS), "targets": ("", "human", "model")})
        check_choices(self, {"variant": ("", *VARIANTS[self.goal])})
        if min(self.photos, self.targets_each) < 1:
            raise UsageError("photos and targets_each must be at least 1")
        if wrong := [name for name in (self.loss, self.defence) if name and not is_own(name)]:
            raise UsageError(
                f"a loss or a defence is a function of yours, as module:object, not {wrong[0]!r}"
            )

    @property
    def keywords(self) -> tuple[str, ...]:
        """What `keyword` leaves a photo to choose among. It is never empty: "" and "random" stand for themselves."""
        return tuple(self.keyword.split("|")) if self.goal == "hide" else (self.keyword,)

    @property
    def revision(self) -> int:
        """Our unscripted goals have had one fix of their own."""
        return super().revision + (
            self.attack.method == "margin" and self.goal not in ("say", "embed")
        )

    def own_code(self) -> list[str]:
        return super().own_code() + [name for name in (self.loss, self.defence) if name]

    def but(self, **changes: Any) -> Self:
        """Another `victim` does not keep this one's weights."""
        other = changes.get("victim", self.victim) != self.victim
        return super().but(**({"trained": None} if other else {}) | changes)


def plain(job: Job) -> dict[str, Any]:
    """The settings as a record holds them."""
    return json.loads(json.dumps(dataclasses.asdict(job)))


def changed(settings: T, changes: Mapping[str, Any], also: list[str] | None = None) -> T:
    """Settings with values from JSON, YAML or a caller. A wrong name or type is an error; what is left out stays."""
    types, values = typing.get_type_hints(type(settings)), {}
    for name, value in changes.items():
        if name not in types:
            near = difflib.get_close_matches(str(name), [*types, *(also or ())], n=1)
            raise UsageError(
                f"there is no setting {name!r}" + (f"; is {near[0]!r} meant?" if near else "")
            )
        kind = typing.get_origin(types[name]) or types[name]
        if isinstance(value, Mapping) and (
            dataclasses.is_dataclass(kind) or Row in typing.get_args(types[name])
        ):
            value = changed(
                getattr(settings, name) or (settings if isinstance(settings, Row) else Row()), value
            )
        elif kind is float and (
            type(value) is int or re.fullmatch(r"\d+(\.\d*)?e[-+]?\d+", str(value))
        ):
            value = float(value)  # YAML reads 1e-4 as text
        elif kind is tuple and isinstance(value, list):
            value = tuple(value)
        if not isinstance(value, kind if kind is tuple else types[name]) or (
            kind is int and isinstance(value, bool)
        ):
            expected = getattr(types[name], "__name__", "Row")
            raise UsageError(f"the setting {name} must be of type {expected}, not {value!r}")
        if isinstance(value, float) and not math.isfinite(value):
            raise UsageError(f"the setting {name} must be finite, not {value}")
        if kind is tuple and not all(isinstance(item, str) for item in value):
            raise UsageError(f"the setting {name} must be a list of names, not {list(value)}")
        values[name] = value
    return dataclasses.replace(settings, **values)  # type: ignore[type-var]
