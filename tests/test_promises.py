"""What programs and stored files rely on from one release to the next. The protected PNG has tests of its own."""

import inspect
import json
import shutil
from ast import literal_eval
from dataclasses import MISSING, asdict, fields
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
import torch
import typer.main

import veilcap
from veilcap.cli import _application
from veilcap.models.captioner import padded
from veilcap.models.settings import ModelSettings
from veilcap.studies.records import read_record
from veilcap.studies.rows import Cell, Row, changed
from veilcap.support import course
from veilcap.training.settings import TrainingSettings

VECTORS = Path(__file__).parent / "vectors"
CHECKPOINTS = VECTORS / "checkpoints-1"
KINDS = ("transformer", "post-norm", "ort", "sat", "fc", "att2in")
FOR_YOUR_OWN = {
    "models.captioner": [
        "Cache",
        "Captioner",
        "Captioner.project",
        "Captioner.score",
        "Captioner.step",
        "shifted",
    ],
    "models.checks": ["check_captioner"],
    "data.corpus": ["Corpus", "Example"],
    "data.vocabulary": ["Vocabulary"],
    "studies.rows": ["Row.but", "Cell.but"],
    "studies.paper1": ["rows"],
    "studies.notebooks": ["start"],
    "studies.lab": ["Lab.define", "Lab.row", "Lab.run", "Lab.run_one", "Lab.run_row"],
}


def signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    yield f"{name} requires {[each.name for each in parameters if each.default is each.empty]}"
    for place, each in enumerate(parameters):
        default = "" if each.default is each.empty else f" = {each.default!r}"
        yield f"{name} takes {each.name}{default}" + (
            "" if each.kind == each.KEYWORD_ONLY else f", in place {place}"
        )


def interface():
    """One line for each thing that a program may rely on, so that an addition takes none away."""
    for name in veilcap.__all__:
        value = getattr(veilcap, name)
        if isinstance(value, type) and issubclass(value, Exception):
            yield from (f"{name} is a kind of {base.__name__}" for base in value.__mro__[1:-2])
        else:
            yield from signature(name, value)
    for module, names in FOR_YOUR_OWN.items():
        for name in names:
            yield from signature(
                f"{module}.{name}", attrgetter(name)(import_module(f"veilcap.{module}"))
            )
    for settings in (
        Row,
        Cell,
        ModelSettings,
        TrainingSettings,
    ):  # a stored file that lacks a setting means its default
        plain = [
            each
            for each in fields(settings)
            if each.default is not MISSING and each.name not in ("model", "training")
        ]
        yield from (f"{settings.__name__} has {each.name} = {each.default!r}" for each in plain)
    for name, command in typer.main.get_command(_application()).commands.items():
        yield f"veilcap {name} requires {[each.opts[0] for each in command.params if each.required]}"
        for each in command.params:
            default = each.default.as_posix() if isinstance(each.default, Path) else each.default
            yield from (
                f"veilcap {name} takes {flag} = {default!r}"
                for flag in (*each.opts, *each.secondary_opts)
            )
    for path in course.notebooks():
        yield from (
            f"{path.name} takes {name} = {default!r}"
            for name, default in course.declared(path).items()
        )


def log_probabilities(model):
    image = (torch.arange(3 * 24 * 24) * 7 % 256 / 255).view(1, 3, 24, 24)
    with torch.no_grad():
        return model.score(model.encode(image), padded([[model.vocabulary.encode("a dog runs")]]))[
            0, 0
        ]


def within(part, whole):
    return (
        all(within(part[name], whole[name]) for name in part)
        if isinstance(part, dict)
        else part == whole
    )


def is_eased(line, present):
    """Whether what this line requires has only become optional."""
    name, requires, names = line.partition(" requires ")
    if requires:
        now = (
            literal_eval(each.partition(requires)[2])
            for each in present
            if each.startswith(name + requires)
        )
        return any(set(each) < set(literal_eval(names)) for each in now)
    return line.replace(", in place", " = None, in place") in present


def test_the_interface_only_grows():
    promised, present = (
        set((VECTORS / "interface.txt").read_text("utf-8").splitlines()),
        set(interface()),
    )
    assert not [line for line in promised - present if not is_eased(line, present)], (
        "programs rely on these"
    )
    assert not present - promised, "add these lines to interface.txt"


def test_a_stored_key_reveals_its_photo():
    y, x, channel = np.indices((12, 16, 3))
    revealed = veilcap.reveal(VECTORS / "aes-rgb.png", VECTORS / "key-1.txt")
    assert np.array_equal(revealed.pixels, (16 * x + 7 * y + 60 * channel) % 256)


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_checkpoint_gives_the_scores_that_it_gave(kind):
    expected = torch.tensor(json.loads((CHECKPOINTS / "scores.json").read_bytes())[kind])
    assert torch.allclose(
        log_probabilities(veilcap.load_captioner(CHECKPOINTS / kind, "cpu")), expected, atol=1e-3
    )


@pytest.mark.parametrize(("name", "kind"), [("captioning", Row), ("attack", Cell)])
def test_a_stored_record_still_names_its_row(name, kind):
    settings = read_record(VECTORS / f"records-1/{name}.json")["settings"]
    assert within(settings, json.loads(json.dumps(asdict(changed(kind(), settings)))))


def test_a_stored_record_is_published_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs").mkdir()
    stored = Path(shutil.copy(VECTORS / "records-1/attack.json", "runs"))
    for given in ("runs", stored, ["runs"]):
        (copy,) = veilcap.publish(given, "published")
        assert copy.read_bytes() == stored.read_bytes()


def test_a_checkpoint_with_a_shipped_name_is_pointed_out(tmp_path, monkeypatch):
    shutil.copytree(CHECKPOINTS / "sat", tmp_path / "sat")
    monkeypatch.chdir(tmp_path)
    with pytest.warns(veilcap.VeilcapWarning, match=r"write \./sat"):
        assert veilcap.load_captioner("sat", "cpu").settings.backbone == "resnet18"
    assert veilcap.load_captioner("./sat", "cpu").settings.backbone == "tiny"
