"""Changing a row's settings, and showing how rows differ."""

from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
import yaml

from veilcap.models.settings import ModelSettings
from veilcap.studies import paper1
from veilcap.studies.lab import Lab
from veilcap.studies.notebooks import differences
from veilcap.studies.rows import Cell, Job, Row, changed
from veilcap.support.errors import UsageError
from veilcap.support.settings import Range


@dataclass(frozen=True)
class Mine(Job):
    rate: Annotated[float, Range(-1, 1000)] = 0.5
    limit: float | None = None
    steps: Annotated[int, Range(1)] = 1
    mode: Literal["1e3", "other"] = "other"
    label: str = ""


@pytest.mark.parametrize("text", ["1e-4", "1E-4", "-1e-4", "+1e3", "1e3", ".5e1", "-.5", "2"])
@pytest.mark.parametrize("name", ["rate", "limit"])
def test_a_number_is_taken_however_yaml_reads_it(name, text):
    value = getattr(changed(Mine(), yaml.safe_load(f"{name}: {text}")), name)
    assert type(value) is float
    assert value == float(text)


def test_text_becomes_a_number_only_where_one_is_wanted():
    mine = changed(Mine(), yaml.safe_load("{steps: 1e3, mode: 1e3, label: 1e3}"))
    assert (mine.steps, mine.mode, mine.label) == (1000, "1e3", "1e3")
    assert type(mine.steps) is int


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("rate", "fast"),
        ("rate", "nan"),
        ("rate", "1e4"),
        ("rate", True),
        ("steps", "1e-1"),
        ("steps", "inf"),
        ("steps", 0),
        ("mode", "third"),
        ("label", 3),
    ],
)
def test_a_wrong_value_is_refused_by_its_name(name, value):
    with pytest.raises(UsageError, match=f"{name} is .*, and must be"):
        Mine().but(**{name: value})


def test_a_misspelt_setting_is_refused_with_a_near_one():
    with pytest.raises(UsageError, match="is 'epochs' meant"):
        Row().but(epoch=2)


def test_a_list_of_views_is_a_tuple():
    assert Row(views=["clear"]) == Row().but(views=["clear"]) == Row(views=("clear",))


def test_a_misspelt_variant_is_refused():
    with pytest.raises(UsageError, match="variant is 'alone'"):
        Cell(goal="add", variant="alone")


@pytest.mark.parametrize(
    "settings", [{"size": "3"}, {"backbone": "siglip-base", "weights": "torchvision"}]
)
def test_impossible_model_settings_are_wrong_calls(settings):
    with pytest.raises(UsageError, match=next(iter(settings))):
        ModelSettings(**settings)


def test_settings_for_start_from_change_the_row_itself():
    row = paper1.rows("cpu")["original"]
    assert row.but(start_from={"min_count": 2}).start_from == row.but(min_count=2)


def test_another_victim_does_not_keep_the_first_ones_weights():
    cell = Lab("cpu").row("attacks", "add-ort-dog")
    assert cell.but(steps=3).trained == cell.trained
    assert cell.but(victim="sat").trained is None


def test_another_method_takes_its_own_number_of_steps_unless_one_was_chosen():
    assert Cell().but(method="paper").attack.steps == 100
    assert Cell().but(attack={"method": "paper"}).but(method="margin").attack.steps == 200
    assert Cell().but(method="paper", steps=200).but(alpha=0).attack.steps == 200
    assert Cell().but(method="paper", attack={"steps": 200}).attack.steps == 200
    assert Cell().but(steps=30).but(method="paper").attack.steps == 30


def test_a_fix_of_a_row_outdates_what_is_built_on_it():
    same = Row().but(captioner="sat")
    fixed = same.but(cell_dropout=0.5)
    for job in (same, Cell(trained=same), Row().but(cell_dropout=0.5)):
        assert job.revision == 1
    for job in (fixed, Cell(trained=fixed), same.but(start_from=fixed)):
        assert job.revision == 2


def test_the_table_of_differences_has_only_the_settings_that_differ():
    first = Row()
    second = first.but(epochs=7, start_from=first, views=["clear", "black"])
    table = differences({"first": first, "second": second})
    assert table.to_dict("index") == {
        "first": {"views": "", "epochs": "5", "start_from": ""},
        "second": {"views": "clear, black", "epochs": "7", "start_from": "first"},
    }
    assert differences({}).empty
