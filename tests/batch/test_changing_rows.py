"""`run --set`, `run --show-settings`, and a whole audit from one line of YAML."""

from pathlib import Path

import pytest
import yaml
from command_line import command

import veilcap
from veilcap.batch.row_files import as_yaml, define_sweep, read_row
from veilcap.batch.settings_files import as_assignments, assignments
from veilcap.studies import catalogue
from veilcap.studies.lab import Lab


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shown(*rows, profile="cpu", **settings):
    lines = veilcap.run(rows=rows, profile=profile, settings=settings, show_settings=True)
    return yaml.safe_load("\n".join(lines))


def test_a_changed_row_leaves_the_record_of_the_unchanged_one(scenes, monkeypatch):
    Path("mine.yaml").write_text("mine: {base: blocked, corpus: any, epochs: 1}")
    (record,) = map(Path, veilcap.run("mine.yaml", data=scenes))
    before = record.read_bytes()

    changes = ["--set", "width=16", "--set", "rate=1e-3"]
    assert command(monkeypatch, "run", "mine.yaml", "--data", scenes, *changes) == 0
    assert record.read_bytes() == before
    lines = veilcap.results("runs").set_index("row")
    assert lines.width.to_dict() == {"mine": 48, "mine-rate-0.001-width-16": 16}
    settings = {"rate": 0.001, "width": 16}
    assert veilcap.run("mine.yaml", data=scenes, settings=settings, dry_run=True) == []


@pytest.mark.parametrize(
    ("row", "settings", "name"),
    [
        ("blocked-seed1", {"epochs": 2}, "captioning/blocked-epochs-2-seed1"),
        ("blocked", {"trained": "all"}, "captioning/blocked-trained-all"),
        ("blocked", {"cipher": "black"}, "captioning/blocked"),
        ("blocked", {"views": ["clear", "grey"]}, "captioning/blocked-views-clear-grey"),
        ("blocked", {"corpus": "flickr8k[500]"}, "captioning/blocked-corpus-flickr8k-500"),
        ("say-ort-model-alpha1", {"alpha": 3}, "attacks/say-ort-model-alpha1-alpha-3"),
    ],
)
def test_a_changed_row_is_named_by_its_changes(row, settings, name):
    assert list(shown(row, **settings)) == [name]


def test_a_dotted_name_reaches_into_the_victim():
    (cell,) = shown("say-ort-model-alpha1", **{"trained.training.epochs": 9}).values()
    assert cell["trained"]["training"]["epochs"] == 9


def test_the_victim_takes_its_settings_by_their_bare_names():
    (trial,) = shown("trial-att-authors", **{"trained.rate": 0.002}).values()
    assert trial["trained"]["training"]["rate"] == 0.002
    assert trial["attack"] == shown("trial-att-authors")["steering/trial-att-authors"]["attack"]


def test_a_setting_of_the_victim_is_pointed_to_its_place():
    with pytest.raises(veilcap.UsageError, match="'dropout' is a setting of the trained row"):
        shown("trial-att-authors", dropout=0.3)


def test_a_trained_row_may_be_given_by_its_name():
    (point,) = shown("trial-att-authors", trained="ort-large", epoch=5).values()
    assert point["trained"] == shown("curve-ort-5")["steering/curve-ort-5"]["trained"]
    with pytest.raises(veilcap.UsageError, match="a row that trains no captioner"):
        shown("trial-att-authors", trained="say-ort-model-alpha1")


def test_the_settings_that_are_shown_give_the_row_again():
    lab = Lab("cpu")
    Path("row.yaml").write_text(yaml.safe_dump(shown("tune-all")["captioning/tune-all"]))
    assert read_row(Path("row.yaml"), lab.rows_of("captioning")) == lab.row(
        "captioning", "tune-all"
    )


@pytest.mark.parametrize("profile", ["demo", "cpu", "paper"])
def test_the_shown_settings_of_every_row_run_as_a_file(profile):
    rows = catalogue.rows(profile)
    Path("all.yaml").write_text("\n".join(as_yaml(key, job, profile) for key, job in rows.items()))
    lab = Lab(profile)
    define_sweep(Path("all.yaml"), lab)
    assert lab.defined == rows


def test_the_shown_settings_of_a_changed_attack_run_as_a_file():
    changed = shown("add-ort-dog", alpha=3)
    Path("mine.yaml").write_text(yaml.safe_dump(changed))
    assert shown("mine.yaml") == changed


def test_testing_a_shipped_captioner_on_another_corpus_trains_nothing():
    (row,) = shown("default-grey", corpus="flickr30k").values()
    (unchanged,) = shown("default-grey").values()
    assert row["corpus"] == "flickr30k" and row["start_from"] == unchanged["start_from"]


def test_settings_survive_a_command_line():
    settings = {"rate": 1e-5, "views": ["a", "b"], "keyword": "on", "loss": "m:f", "targets": ""}
    assert assignments(as_assignments(settings)) == settings


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--set epochs=2", "needs the rows"),
        ("--rows blocked --set epochs", "name=value"),
        ("--rows blocked --set epoch=2", "is 'epochs' meant"),
        ("--rows blocked --set epochs=", "whole number"),
        ("--rows blocked --set epochs=2 --set epochs=3", "twice"),
        ("--rows blocked --set epochs=2 --set training.epochs=3", "twice"),
        ("--rows blocked --set model=1 --set model.width=3", "twice"),
        ("--rows blocked --set epochs=2 width=3", "write --set width=3"),
        ("--rows blocked --set dropout=0,5", "one number or two"),
        ("--rows blocked --set views=[a", "not valid YAML"),
        ("--rows blocked --set seed=1", "give --seed"),
        ("--rows blocked say-samples --set epochs=1", "cannot change attacks/say-samples"),
        ("--rows blocked --task captioning/original", "not a task"),
    ],
)
def test_a_wrong_change_is_named_before_anything_runs(arguments, message, monkeypatch, capsys):
    assert command(monkeypatch, "run", *arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_one_line_of_yaml_audits_a_cipher():
    Path("audit.yaml").write_text("mine: {base: audit, grid: {cipher: [blur-25, grey]}}")
    lines = veilcap.run("audit.yaml", profile="cpu", show_settings=True)
    rows = yaml.safe_load("\n".join(lines))
    studies = {name.partition("/")[0] for name in rows if name.endswith("mine-cipher-blur-25")}
    assert studies >= {"breaks", "identification", "alone", "leaks", "captioning"}
    assert rows["identification/identify-mine-cipher-grey"]["cipher"] == "grey"
