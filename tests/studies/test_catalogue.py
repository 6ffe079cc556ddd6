"""The course's rows: the library knows them all, and needs no notebook for that."""

import fnmatch
import pickle
from pathlib import Path

import pytest

import veilcap
from veilcap.models.checkpoints import SHIPPED, read_config, shipped_names
from veilcap.report.results import quoted
from veilcap.studies import catalogue, paper1, store
from veilcap.studies.lab import Lab, read_rows
from veilcap.studies.records import read_record
from veilcap.studies.rows import changed, plain
from veilcap.studies.study import PROFILES
from veilcap.support import course
from veilcap.support.errors import UsageError


@pytest.mark.parametrize("profile", PROFILES)
def test_every_row_survives_json_and_pickle(profile):
    for row in catalogue.rows(profile).values():
        assert changed(type(row)(), plain(row)) == row
        assert pickle.loads(pickle.dumps(row)) == row


@pytest.mark.parametrize("profile", ["cpu", "paper"])
def test_the_rows_of_a_table_share_one_budget(profile):
    rows = paper1.rows(profile)
    for number in range(1, 6):
        budgets = {rows[name].training for name in quoted(f"paper1-table{number}").index}
        assert len(budgets) == 1


@pytest.mark.parametrize("profile", PROFILES)
def test_the_catalogue_knows_what_each_notebook_runs(profile, tmp_path):
    for notebook in course.notebooks():
        read = read_rows(notebook, Lab(profile, runs_dir=tmp_path))
        listed = Lab(profile, runs_dir=tmp_path)
        for study, name in catalogue.rows_of_notebook(notebook.stem, profile):
            listed.include(study, [name])
        assert listed.chosen() == read.chosen(), notebook.name


@pytest.mark.parametrize("profile", PROFILES)
def test_every_row_is_run_by_some_notebook(profile):
    listed = set()
    for notebook in course.notebooks():
        listed.update(catalogue.rows_of_notebook(notebook.stem, profile))
    assert listed == catalogue.rows(profile).keys()


def test_the_commands_work_with_every_notebook_emptied(scenes, tmp_path, monkeypatch):
    (tmp_path / "notebooks/reproduction").mkdir(parents=True)
    monkeypatch.setattr(course, "ROOT", tmp_path)
    for notebook in course.notebooks():
        notebook.write_bytes(b"")
    catalogue.studies.cache_clear()
    catalogue.rows.cache_clear()
    runs = tmp_path / "runs"

    pending = veilcap.run("05", profile="paper", runs=runs, dry_run=True)
    assert {"captioning/blocked-seed2", "timing/time-proposed"} <= set(pending)
    assert "captioning/six-channel" not in pending
    (script,) = veilcap.run(["04", "06"], profile="paper", runs=runs, slurm=True)
    assert "scoring/by-numbers" in Path(script).read_text("utf-8")
    assert "victims/coco-ort" in Path(script).read_text("utf-8")

    settings = tmp_path / "mine.yaml"
    settings.write_text("base: blocked\nepochs: 1")
    record = veilcap.train(settings, scenes, tmp_path / "mine", profile="demo")
    assert record["settings"]["cipher"] == "black"
    assert "blocked" in set(veilcap.results(Lab(runs_dir=runs), study="captioning").row)
    assert "ort" in set(veilcap.results(study="victims").row)


def test_including_takes_patterns_and_refuses_a_name_that_no_profile_has(tmp_path):
    lab = Lab("paper", runs_dir=tmp_path)
    included = lab.include("captioning", ["layers-*-4", "dual-stream", "blocked"])
    assert list(included) == ["layers-2-4", "layers-4-4", "blocked"]
    assert [name for _, name in lab.defined] == list(included)
    with pytest.raises(UsageError, match="it has captioning/blocked"):
        lab.include("captioning", ["bloked"])


def test_the_demo_shows_the_rows_of_cpu_that_it_lacks_and_does_not_run_them(tmp_path):
    lab = Lab(runs_dir=tmp_path)
    included = lab.include("captioning", ["proposed", "dual-stream"])
    assert included["proposed"].corpus == "scenes"
    assert included["dual-stream"] == paper1.rows("cpu")["dual-stream"]
    lab.include("captioning", ["blocked"], live=False)
    assert list(lab.pending()) == ["captioning/proposed"]


# The rows that `docs/studies.md` lists as not measured yet.
UNMEASURED = (
    "captioning/augmented-*",
    "recipe/plain",
    "recipe/augmented*",
    "swap/swap-trained-*",
    "steering/trial-att-fast-words",
    "steering/trial-att-averaged",
)


def test_every_other_row_of_the_cpu_profile_has_its_published_record(tmp_path):
    lab = Lab("cpu", runs_dir=tmp_path)
    for study in catalogue.studies("cpu"):
        lab.include(study.name)
    names = ["/".join(key) for key in catalogue.rows("cpu")]
    unmeasured = {name for pattern in UNMEASURED for name in fnmatch.filter(names, pattern)}
    assert {name for name in lab.pending() if not name.startswith("training/")} == unmeasured

    for path, record in store.gather(store.PUBLISHED / "cpu").items():
        assert (path.parent.name, path.name.partition(".json")[0]) in lab.known
        assert not record["commit"].endswith("dirty")


def test_each_shipped_captioner_has_its_record():
    assert {"default", "flickr8k-only", "dual-stream"} <= set(shipped_names())
    for name in shipped_names():
        (path,) = store.PUBLISHED.glob(f"cpu/*/{name}.json*")
        origin = read_config(SHIPPED / name)["origin"]
        assert not store.mismatch(read_record(path), origin)
