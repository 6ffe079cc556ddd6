"""Rows: all the settings of one line of a table.

A `Row` trains a captioner, a `Cell` attacks one, and any other `Job` brings its own measuring code.
"""

import dataclasses
import difflib
import functools
import json
import types
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self, TypeVar, Union, get_args, get_origin

from veilcap.attacks.settings import STEPS, AttackSettings
from veilcap.data.sources import parts
from veilcap.encryption.names import MIRRORED, check_cipher
from veilcap.models.configs import shipped_names
from veilcap.models.settings import ModelSettings
from veilcap.support.errors import UsageError
from veilcap.support.plugins import is_own, remember_source
from veilcap.support.settings import Range, annotations_of, check_settings, check_value
from veilcap.training.settings import TrainingSettings

T = TypeVar("T")

# The fields of a job whose own settings `but` takes by their bare names.
GROUPS = ("attack", "model", "training")
# The other ways in which a goal can be pursued.
VARIANTS = {"add": "show-and-fool", "scramble": "ordered", "hide": "alone"}
# It follows a shipped captioner's name where that would stand for other weights.
RETRAINED = "@retrained"


@dataclass(frozen=True)
class Job:
    """The settings of anything that gets a record.

    `corpus` and `regions` name the data that the record describes. The corpus is "flickr8k",
    "flickr30k", "coco", "coco-sample", "scenes", "any", or several of them as "a+b".

    A new kind of job has a method `measure(context)`, which returns the record's `scores` and
    whatever else the record should keep.
    """

    corpus: str = "flickr8k"
    regions: str = "none"

    def __init_subclass__(cls) -> None:
        remember_source(cls)  # a record follows the code of a user's own job

    @property
    def revision(self) -> int:
        """Raise this when a fix changes the result.

        The job's earlier records then no longer count, and nor do those of a job built on it.
        """
        return max((job.revision for job in self._built_on()), default=1)

    def own_code(self) -> list[str]:
        """The pieces of a user's code that the job names, each as "module:object"."""
        names = []
        for job in self._built_on():
            names += job.own_code()
        return names + [name for name in parts(self.corpus) if is_own(name)]

    def loaded_models(self) -> list[str]:
        """The captioners that the job loads by a name or from a folder."""
        return []

    def but(self, **changes: Any) -> Self:
        """A copy with some settings changed.

        Name those of `model`, `training` and `attack` directly, as in `row.but(epochs=2)`.
        """
        groups = [group for group in GROUPS if group in vars(self)]
        bare_names: list[str] = []
        for group in groups:
            settings = getattr(self, group)
            nested = changes.get(group, {})
            if not isinstance(nested, Mapping):  # the group is replaced as a whole
                settings = _converted(self, group, nested)
                nested = {}
            twice = nested.keys() & changes.keys()
            if twice:
                raise UsageError(f"{min(twice)!r} stands twice: by itself, and under {group}")
            singly = {name: changes.pop(name) for name in vars(settings) if name in changes}
            changes[group] = changed(settings, {**nested, **singly})
            bare_names += vars(settings)
        self._refuse_settings_of_trained(changes)
        return changed(self, changes, bare_names)

    def _refuse_settings_of_trained(self, names: Iterable[str]) -> None:
        """Say where a setting belongs that is not this job's, but its trained row's."""
        trained = vars(self).get("trained")
        if not isinstance(trained, Row):
            return
        of_trained = vars(trained) | vars(trained.model) | vars(trained.training)
        for name in names:
            if name in of_trained and name not in vars(self):
                raise UsageError(f"{name!r} is a setting of the trained row: put it under trained")

    def _built_on(self) -> list["Job"]:
        return [value for value in vars(self).values() if isinstance(value, Job)]


@dataclass(frozen=True)
class Row(Job):
    """A captioner, its training and its test. Start from one of ours, and change it with `but`.

    `corpus`, `cipher` and `model.captioner` each take one of our short names, or your own as
    "module:object".
    """

    regions: Literal["none", "faces", "people", "protect", "whole"] = "faces"
    cipher: str = "drpe"
    views: tuple[str, ...] = ()  # further ciphers that training mixes in
    # How many of the ciphers one photo takes in turn, or 0 for all. A frozen encoder pays for each.
    views_each: Annotated[int, Range(0)] = 0
    augment: bool = False  # each epoch crops a training photo at random, and changes its colours
    min_count: int = 5  # a rarer word is unknown
    glove: Literal["none", "frozen", "tuned"] = "none"  # word embeddings that start from GloVe's
    model: ModelSettings = field(default_factory=ModelSettings)
    training: TrainingSettings = field(default_factory=TrainingSettings)
    start_from: "Row | None" = None  # a row whose trained decoder this one starts with
    new_words: bool = False  # add this corpus's words to that decoder's
    test_only: bool = False  # score `start_from` as it is, on this row's test photos

    def __post_init__(self) -> None:
        object.__setattr__(self, "views", _frozen(self.views))
        check_settings(self)
        for cipher in self.ciphers:
            check_cipher(cipher.removesuffix(MIRRORED))
        if self.views_each > len(self.ciphers):
            raise UsageError(
                f"views_each is {self.views_each}, and must be from 0 to {len(self.ciphers)}"
            )
        if self.test_only and not self.start_from:
            raise UsageError("test_only needs start_from, the row to test")

    @property
    def revision(self) -> int:
        """In revision 1 the attending LSTMs ignored `cell_dropout`."""
        if self.model.captioner in ("sat", "att2in") and self.model.cell_dropout > 0:
            return max(super().revision, 2)
        return super().revision

    @property
    def ciphers(self) -> tuple[str, ...]:
        return self.cipher, *self.views

    def own_code(self) -> list[str]:
        named = (self.model.captioner, *self.ciphers)
        own = [name.removesuffix(MIRRORED) for name in named if is_own(name)]
        return super().own_code() + own


@dataclass(frozen=True)
class Cell(Job):
    """One goal, against one victim, on test photos.

    `victim` is a captioner's name, and `trained` is its row. Without a row, the name is loaded as
    `cloak` would load it. A shipped name stands only for the shipped weights: with another row than
    theirs, "ort" becomes "ort@retrained".

    Notebook 10 shows a `loss` and a `defence` of one's own.
    """

    victim: str = "ort"
    trained: Row | None = None
    goal: Literal["say", "add", "embed", "scramble", "hide"] = "say"
    variant: str = ""  # the goal's entry in VARIANTS; "alone" is without the similarity space
    targets: Literal["", "human", "model"] = ""  # the paper's G or its I2C, for say and embed
    # "random" draws a keyword for each photo. "man|dog" hides the first that its caption has.
    keyword: str = ""
    end_token: bool = True  # the paper's loss for a sentence counts its end; the authors' does not
    attack: AttackSettings = field(default_factory=AttackSettings)
    photos: Annotated[int, Range(1)] = 50
    targets_each: Annotated[int, Range(1)] = 1
    readers: tuple[str, ...] = ()  # other captioners that read the results, for the transfer matrix
    # A function (scores, goal, victim) in the place of the goal's own loss, as "module:object".
    loss: str = ""
    # A function of pixels that runs before the victim, unknown to the attack, as "module:object".
    defence: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "readers", _frozen(self.readers))
        check_settings(self)
        object.__setattr__(self, "victim", _victim_label(self.victim, self.trained))
        if self.variant and self.variant != VARIANTS.get(self.goal):
            known = ", ".join(f"{name!r} for {goal}" for goal, name in VARIANTS.items())
            raise UsageError(f"variant is {self.variant!r}, and must be empty, or {known}")
        for name in (self.loss, self.defence):
            if name and not is_own(name):
                raise UsageError(
                    f"a loss or a defence is a function of yours, as module:object, not {name!r}"
                )

    @property
    def keywords(self) -> tuple[str, ...]:
        """The keywords among which a photo chooses. "" and "random" stand for themselves."""
        if self.goal == "hide":
            return tuple(self.keyword.split("|"))
        return (self.keyword,)

    @property
    def revision(self) -> int:
        """The margin method's goals without a target sentence have had one fix of their own."""
        if self.attack.method == "margin" and self.goal not in ("say", "embed"):
            return super().revision + 1
        return super().revision

    def own_code(self) -> list[str]:
        return super().own_code() + [name for name in (self.loss, self.defence) if name]

    def loaded_models(self) -> list[str]:
        return [*self.readers] if self.trained else [self.victim, *self.readers]

    def but(self, **changes: Any) -> Self:
        """As `Job.but`. Another `victim` does not keep this one's weights."""
        if changes.get("victim", self.victim) != self.victim:
            changes.setdefault("trained", None)
        return super().but(**changes)


def plain(job: Job) -> dict[str, Any]:
    """The settings as a record holds them."""
    return json.loads(json.dumps(job, default=_fields_of))


def changed(settings: T, changes: Mapping[str, Any], suggestions: Iterable[str] = ()) -> T:
    """A copy of a dataclass of settings, with values that come from JSON, YAML or a caller.

    A setting that is left out stays. The error for a wrong name offers the nearest right one, or
    the nearest of `suggestions`.
    """
    kind: type = type(settings)
    annotations = annotations_of(kind)
    values = {}
    for name, value in changes.items():
        if name not in annotations:
            near = difflib.get_close_matches(str(name), [*annotations, *suggestions], n=1)
            hint = f"; is {near[0]!r} meant?" if near else ""
            raise UsageError(f"there is no setting {name!r}{hint}")
        values[name] = _converted(settings, name, value)
    if isinstance(settings, AttackSettings) and settings.steps == STEPS[settings.method]:
        values.setdefault("steps", 0)  # so that another method takes its own number of steps
    return dataclasses.replace(settings, **values)  # type: ignore[type-var]


def _fields_of(settings: Any) -> dict[str, Any]:
    """One level of `dataclasses.asdict`, without its slow copy of every value."""
    return {each.name: getattr(settings, each.name) for each in dataclasses.fields(settings)}


def _victim_label(victim: str, trained: Row | None) -> str:
    """The victim's name, which is a shipped one only if the row is that of the shipped weights."""
    from veilcap.studies.given_weights import shipped_name  # which is built on this module

    name = victim.removesuffix(RETRAINED)
    if name not in shipped_names():
        return victim
    if trained is None or shipped_name(trained) == name:
        return name
    return name + RETRAINED


def _converted(settings: Any, name: str, value: Any) -> Any:
    """A value for one of the settings, in the type that its annotation asks for."""
    kind: type = type(settings)
    annotation = annotations_of(kind)[name]
    allowed = _allowed_types(annotation)
    current = getattr(settings, name)

    if isinstance(value, Mapping) and Row in allowed:
        # A row's `start_from` is usually that row itself, with a few changes.
        base = current or (settings if isinstance(settings, Row) else Row())
        value = base.but(**value)
    elif isinstance(value, Mapping) and dataclasses.is_dataclass(current):
        value = changed(current, value)
    elif tuple in allowed:
        value = _frozen(value)
    elif isinstance(value, str) and str not in allowed and allowed & {int, float}:
        value = _as_number(value, whole=float not in allowed)
    elif type(value) is int and float in allowed and int not in allowed:
        value = float(value)

    check_value(name, value, annotation)
    return value


@functools.cache
def _allowed_types(annotation: Any) -> set[Any]:
    """The bare types that an annotation allows: `Annotated[float, ...] | None` gives two."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        return _allowed_types(arguments[0])
    if origin is Literal:
        return {type(choice) for choice in arguments}
    if origin in (Union, types.UnionType):
        return set().union(*map(_allowed_types, arguments))
    return {origin or annotation}


def _as_number(text: str, whole: bool) -> float | str:
    """YAML reads `1e-4` as text. Text that is no number stays, for the check to refuse."""
    try:
        number = float(text)
    except ValueError:
        return text
    if whole and number.is_integer():
        return int(number)
    return number


def _frozen(value: Any) -> Any:
    """A list becomes a tuple, so that the settings that hold it can be hashed."""
    return tuple(value) if isinstance(value, list) else value
