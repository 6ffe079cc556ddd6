"""A row of a captioning table: the corpus, what is encrypted and how, the model, and its training."""

import dataclasses
import difflib
import math
import re
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from veilcap.encryption.ciphers import CIPHERS
from veilcap.errors import UsageError, check_choices
from veilcap.models.settings import ModelSettings
from veilcap.plugins import code_digest, is_own
from veilcap.training.settings import TrainingSettings

T = TypeVar("T")
CHOICES = {"regions": ("none", "faces", "people", "protect", "whole"), "glove": ("none", "frozen", "tuned")}


@dataclass(frozen=True)
class Job:
    """The settings of anything that gets a record. `corpus` and `regions` name the data that the record describes."""

    corpus: str = "flickr8k"  # also "flickr30k", "coco", "coco-sample", "scenes", "any", or several as "a+b"
    regions: str = "none"

    @property
    def fixes(self) -> int:
        """Added to the study's revision, for fixes that change this row's result and not those of the others."""
        return 0

    def own_code(self) -> dict[str, str]:
        """A digest of each piece of a user's code that it depends on."""
        inner = [value.own_code() for value in vars(self).values() if isinstance(value, Job)]
        return {name: digest for digests in inner for name, digest in digests.items()}


@dataclass(frozen=True)
class Row(Job):
    """Start from a row of `paper1.rows`, and change it with `but`.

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
            if cipher not in CIPHERS and not is_own(cipher):
                raise UsageError(f"the cipher {cipher!r} is not one of {', '.join(CIPHERS)}, nor a module:object")
        if not 0 <= self.views_each <= len(self.ciphers):
            raise UsageError(f"views_each is {self.views_each}, and must be from 0 to {len(self.ciphers)}")
        if self.test_only and not self.start_from:
            raise UsageError("test_only needs start_from, the row to test")
        check_choices(self, CHOICES)

    @property
    def ciphers(self) -> tuple[str, ...]:
        return self.cipher, *self.views

    def own_code(self) -> dict[str, str]:
        mine = {name: code_digest(name) for name in (self.corpus, self.model.captioner, *self.ciphers) if is_own(name)}
        return mine | super().own_code()

    def but(self, **changes: Any) -> "Row":
        """A copy with some settings changed. Name those of `model` and `training` directly: `row.but(epochs=2)`."""
        parts = {}
        for part in ("model", "training"):
            settings = changes.pop(part, getattr(self, part))
            parts[part] = changed(settings, {name: changes.pop(name) for name in vars(settings) if name in changes})
        return changed(self, changes | parts, also=[*vars(self.model), *vars(self.training)])


def changed(settings: T, changes: Mapping[str, Any], also: list[str] | None = None) -> T:
    """Settings with values from JSON, YAML or a caller. A wrong name or type is an error; what is left out stays."""
    types, values = typing.get_type_hints(type(settings)), {}
    for name, value in changes.items():
        if name not in types:
            near = difflib.get_close_matches(str(name), [*types, *(also or ())], n=1)
            raise UsageError(f"there is no setting {name!r}" + (f"; is {near[0]!r} meant?" if near else ""))
        kind = typing.get_origin(types[name]) or types[name]
        if isinstance(value, Mapping) and (dataclasses.is_dataclass(kind) or Row in typing.get_args(types[name])):
            value = changed(getattr(settings, name) or (settings if isinstance(settings, Row) else Row()), value)
        elif kind is float and isinstance(value, str) and re.fullmatch(r"\d+(\.\d*)?e[-+]?\d+", value):
            value = float(value)  # YAML reads 1e-4 as text
        elif kind is float and type(value) is int:
            value = float(value)
        elif kind is tuple and isinstance(value, list):
            value = tuple(value)
        if not isinstance(value, kind if kind is tuple else types[name]) or (kind is int and isinstance(value, bool)):
            raise UsageError(
                f"the setting {name} must be of type {getattr(types[name], '__name__', 'Row')}, not {value!r}"
            )
        if isinstance(value, float) and not math.isfinite(value):
            raise UsageError(f"the setting {name} must be finite, not {value}")
        if kind is tuple and not all(isinstance(item, str) for item in value):
            raise UsageError(f"the setting {name} must be a list of names, not {list(value)}")
        values[name] = value
    return dataclasses.replace(settings, **values)  # type: ignore[type-var]
