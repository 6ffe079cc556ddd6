"""Whether a row is done, and that no record is lost to another."""

import fnmatch
import gzip
import itertools
import re
import shutil
from dataclasses import dataclass

import pytest
from filelock import FileLock
from made_up import captioning

import veilcap
from veilcap.data.readers import load_corpus
from veilcap.data.sources import Sources
from veilcap.models.checkpoints import SHIPPED, read_config, shipped_names
from veilcap.studies import store
from veilcap.studies.lab import Lab
from veilcap.studies.study import PROFILES
from veilcap.studies.records import read_record, write_record
from veilcap.studies.rows import Cell, Job, Row, changed, plain
from veilcap.support.course import ROOT
from veilcap.support.errors import UsageError, VeilcapError
from veilcap.training import loop

CALLS = []


@dataclass(frozen=True)
class Counted(Job):
    """It only notes that it was measured."""

    corpus: str = "any"
    level: int = 1

    def measure(self, bench):
        CALLS.append((self.level, bench.seed))
        return {"scores": {"level": self.level}}


@pytest.fixture
def lab(scenes, tmp_path):
    def defined(row=None, **options):
        CALLS.clear()
        lab = Lab(**{"data_dir": scenes, "runs_dir": tmp_path} | options)
        lab.define(
            "counts", rows := dict.fromkeys(["first", "first-seed1"], row or Counted()), live=rows
        )
        return lab

    return defined


def ran(lab):
    """The runs that it makes, which must be those that it said were pending."""
    pending = lab.pending()
    lab.run()
    assert len(pending) == len(CALLS)
    return CALLS


def test_a_row_can_be_named_as_the_dry_run_lists_it(lab):
    def in_two_studies(*rows):
        (both := lab(rows=rows)).define("others", {"first": Counted(level=2)}, live=["first"])
        return both

    assert list(in_two_studies("first").pending()) == ["counts/first", "others/first"]
    assert ran(in_two_studies("others/first")) == [(2, 0)]
    with pytest.raises(UsageError, match="no row 'other/first'; it has others/first"):
        in_two_studies("other/first").run()


def test_a_row_runs_again_only_if_something_changed(lab, monkeypatch):
    assert lab().pending() == dict.fromkeys(
        ["counts/first", "counts/first-seed1"], "it has no record"
    )
    assert ran(lab(rows=("first",))) == [(1, 0)]
    assert ran(lab()) == [(1, 1)]
    assert ran(lab()) == []
    assert ran(lab(seed=1)) == [(1, 2)]
    assert ran(lab(rerun=True)) == [(1, 0), (1, 1)]
    assert (
        lab(Counted(level=2)).pending()["counts/first"]
        == "its record has other settings (level is 1, not 2)"
    )
    monkeypatch.setattr(Counted, "revision", 2)
    assert ran(lab()) == [(1, 0), (1, 1)]


def test_an_earlier_run_is_set_aside_and_comes_back(lab, tmp_path):
    place = lab(rows=("first",)).run()[0]
    earlier = place.read_bytes()
    assert ran(lab(Counted(level=2), rows=("first",))) == [(2, 0)]
    lines = veilcap.results(tmp_path)
    assert (
        lines.level.tolist() == [2, 1]
        and lines.row[0] == "first"
        and lines.row[1].startswith("first@")
    )
    assert veilcap.results(
        lab(Counted(level=2), profile="cpu", shown=store.gather(tmp_path))
    ).level.tolist() == [2]
    assert [path.name for path in veilcap.publish(tmp_path, tmp_path.with_name("published"))] == [
        "first.json"
    ]
    assert ran(lab(rows=("first",))) == [] and place.read_bytes() == earlier
    assert sorted(veilcap.results(tmp_path).level) == [1, 2]


def test_other_data_is_another_run(lab, scenes, tmp_path):
    lab().run()
    copy = shutil.copytree(scenes, tmp_path / "copy/scenes")
    assert lab(data_dir=copy).pending() == {}
    shutil.copy(*sorted(copy.glob("*.png"))[:2])
    assert set(lab(data_dir=copy).pending().values()) == {"its record has other data"}


def test_a_row_that_another_process_holds_is_left_for_last(lab, tmp_path, monkeypatch):
    (folder := tmp_path / "demo/records/counts").mkdir(parents=True)
    (other := FileLock(folder / ".first.lock")).acquire()
    monkeypatch.setattr("time.sleep", lambda _: other.release())
    assert ran(lab()) == [(1, 1), (1, 0)]


def test_what_the_last_row_lacks_stops_the_first(lab, small_row, monkeypatch):
    monkeypatch.delenv("VEILCAP_GLOVE", raising=False)
    (both := lab()).define("captioning", {"last": small_row.but(glove="frozen")}, live=["last"])
    assert "needs GloVe" in both.pending()["captioning/last"]
    with pytest.raises(UsageError, match="needs GloVe"):
        both.run()
    assert CALLS == []


@pytest.mark.parametrize("compress", [False, True])
def test_a_published_record_that_stands_for_a_run_is_left_in_the_runs_folder(
    lab, tmp_path, monkeypatch, compress
):
    ours, *_ = written = lab().run()
    veilcap.publish(written, tmp_path / "published", compress=compress)
    monkeypatch.setattr(store, "PUBLISHED", tmp_path / "published")
    assert ran(lab(runs_dir=tmp_path / "yours")) == []
    assert (tmp_path / "yours/demo/records/counts/first.json").read_bytes() == ours.read_bytes()


def test_an_edited_row_is_not_shown_with_the_published_record(tmp_path):
    lab = Lab("cpu", runs_dir=tmp_path)
    assert "sat" in set(veilcap.results(lab, study="victims").row)
    lab.define("victims", {"sat": lab.row("victims", "sat").but(epochs=1)})
    assert not [row for row in veilcap.results(lab, study="victims").row if row.startswith("sat")]


def test_publishing_replaces_a_record_only_when_forced(tmp_path):
    for name, level in (("first", 30), ("second", 31)):
        write_record(tmp_path / f"{name}.json", captioning("mine", level))
    write_record(tmp_path / "another.json", captioning("another", 9))
    (target,) = veilcap.publish(tmp_path / "first.json", out := tmp_path.with_name("out"))
    with pytest.raises(VeilcapError, match="other results; --force replaces it"):
        veilcap.publish([tmp_path / "another.json", tmp_path / "second.json"], out)
    with pytest.raises(VeilcapError, match="publish one of them"):
        veilcap.publish(tmp_path, out, force=True)
    assert (
        list(target.parent.iterdir()) == [target]
        and target.read_bytes() == (tmp_path / "first.json").read_bytes()
    )
    veilcap.publish(tmp_path / "second.json", out, force=True)
    assert target.read_bytes() == (tmp_path / "second.json").read_bytes()


def test_a_compressed_record_is_the_same_record(tmp_path):
    write_record(plain := tmp_path / "a.json", captioning("lr-0.1@mine", 30))
    (packed,) = veilcap.publish(plain, tmp_path / "packed", compress=True)
    assert (
        packed.name == "lr-0.1@mine.json.gz"
        and gzip.decompress(packed.read_bytes()) == plain.read_bytes()
    )
    assert (
        veilcap.results(tmp_path / "packed")
        .drop(columns="path")
        .equals(veilcap.results(plain).drop(columns="path"))
    )
    (unpacked,) = veilcap.publish(tmp_path / "packed", tmp_path / "unpacked")
    assert unpacked.read_bytes() == plain.read_bytes()


@pytest.mark.parametrize("compress", [False, True])
def test_a_row_is_never_published_in_both_forms(tmp_path, compress):
    write_record(first := tmp_path / "first.json", captioning("mine", 30))
    write_record(second := tmp_path / "second.json", captioning("mine", 31))
    (target,) = veilcap.publish(first, out := tmp_path / "out", compress=compress)
    with pytest.raises(VeilcapError, match="--force replaces it"):
        veilcap.publish(second, out, compress=not compress)
    veilcap.publish(second, out, compress=not compress, force=True)
    assert list(target.parent.iterdir()) == [target] and read_record(target) == read_record(second)


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b[:10] + bytes([255] * 9) + b[19:], gzip.decompress]
)
def test_a_damaged_compressed_record_is_named(tmp_path, damage):
    write_record(tmp_path / "a.json", captioning("mine", 30))
    (packed,) = veilcap.publish(tmp_path / "a.json", tmp_path / "out", compress=True)
    packed.write_bytes(damage(packed.read_bytes()))
    with pytest.raises(VeilcapError, match=r"mine\.json\.gz: damaged"):
        veilcap.results(tmp_path / "out")


@pytest.mark.parametrize(
    ("record", "cause"), [({"meteor": False}, "no METEOR"), ({"name": "../x"}, "plain name")]
)
def test_a_record_that_cannot_be_published_is_named(tmp_path, record, cause):
    write_record(tmp_path / "a.json", captioning(**{"name": "a", "level": 9} | record))
    with pytest.raises(VeilcapError, match=cause):
        veilcap.publish(tmp_path / "a.json", tmp_path / "out")


def test_train_gives_no_run_the_name_of_another(scenes, tmp_path):
    def trained(name, seed):
        (tmp_path / f"{name}.yaml").write_text("epochs: 1")
        record = veilcap.train(
            tmp_path / f"{name}.yaml", scenes, tmp_path / name, profile="demo", seed=seed
        )
        return record["row"]

    assert (trained("mine", 1), trained("mine-seed1", 0)) == ("mine-seed1", "mine-seed1-seed0")
    assert trained("blocked", 1).startswith("blocked@")
    lines = veilcap.results(tmp_path)
    assert list(zip(lines.row, lines.seed, strict=True))[1:] == [("mine", 1), ("mine-seed1", 0)]


@pytest.mark.parametrize("trained", ["none", "all"])
def test_a_broken_test_photo_stops_training_before_its_first_step(
    scenes, small_row, tmp_path, monkeypatch, trained
):
    photo = max((copy := shutil.copytree(scenes, tmp_path / "data")).glob("*.png"))
    photo.write_bytes(photo.read_bytes()[:-200])
    monkeypatch.setattr(loop, "_optimiser", None)
    with pytest.raises(VeilcapError, match=photo.name):
        veilcap.train(small_row.but(trained=trained, regions="none"), copy, tmp_path / "run")


def test_mending_the_test_split_keeps_the_training_and_both_records(
    scenes, small_row, tmp_path, monkeypatch
):
    photos = sorted((copy := shutil.copytree(scenes, tmp_path / "data")).glob("*.png"))
    before = veilcap.train(small_row, copy, tmp_path / "run")
    monkeypatch.setattr(loop, "_optimiser", None)
    shutil.copy(photos[-2], photos[-1])
    after = veilcap.train(small_row, copy, tmp_path / "run")
    assert after["history"] == before["history"] and after["data"] != before["data"]
    assert len(veilcap.results(tmp_path / "run")) == 2
    shutil.copy(photos[0], photos[1])
    with pytest.raises(UsageError, match="other data"):
        veilcap.train(small_row, copy, tmp_path / "run")


@pytest.mark.parametrize("profile", PROFILES)
def test_every_rows_settings_survive_json(profile):
    for row in Lab(profile).known.values():
        assert changed(type(row)(), plain(row)) == row


def test_every_row_of_the_cpu_profile_has_its_published_record_or_is_listed_as_not_measured(
    tmp_path,
):
    lab, records = Lab("cpu", runs_dir=tmp_path), store.gather(store.PUBLISHED / "cpu")
    listed = re.findall(
        r"rows have no record yet: (.*?)\.",
        (ROOT / "docs/results.md").read_text("utf-8"),
        re.DOTALL,
    )
    patterns = re.findall(r"`([\w-]+/[\w*-]+)`", "".join(listed))
    matches = [fnmatch.filter(map("/".join, lab.known), pattern) for pattern in patterns]
    assert all(matches)
    assert {(path.parent.name, path.name.partition(".json")[0]) for path in records} <= set(
        lab.known
    )
    lab.defined.update(lab.known)
    assert lab.pending() == dict.fromkeys(itertools.chain(*matches), store.NO_RECORD)
    assert not [path for path, record in records.items() if record["commit"].endswith("dirty")]


def test_the_long_rows_have_the_recipe_that_the_rule_picks_from_the_trials():
    surprise, known = veilcap.results(study="recipe").set_index("row").surprise, Lab("cpu").known
    winner = surprise[["fast", "fast-kept", "slow", "slow-kept"]].idxmin()
    waits, mirrors = (
        surprise[f"{winner}-{change}"] < surprise[winner] for change in ("waits", "mirrored")
    )
    best = known["recipe", winner].row
    for name in ("none", "blocks-2-4", "all", "blocked"):
        row = known["captioning", f"long-{name}"]
        assert row.model.keep_statistics == best.model.keep_statistics
        assert row.training == best.but(epochs=6, frozen_epochs=int(waits)).training
        assert row.views == (f"{row.cipher}-mirrored",) * int(mirrors)


def test_the_best_long_row_on_dev_is_trained_on_until_it_gains_no_more_and_is_held_to_the_paper():
    paths, known = veilcap.results(study="captioning").groupby("row").path.first(), Lab("cpu").known
    paths = paths.filter(like="long-").drop("long-blocked")
    dev = paths.map(lambda path: max(epoch["dev_CIDEr"] for epoch in read_record(path)["history"]))
    best = dev[["long-none", "long-blocks-2-4", "long-all"]].idxmax()
    assert known["captioning", "long-on"].start_from == known["captioning", best]
    assert dev["long-on"] - dev[best] >= 1 > dev["long-on-2"] - dev["long-on"]
    assert known["scoring", "by-numbers"].row == known["captioning", dev.idxmax()]


def test_the_newer_encoders_learn_at_the_rate_that_won_their_trials():
    surprise, known = veilcap.results(study="recipe").set_index("row").surprise, Lab("cpu").known
    winner, row = (
        known["recipe", surprise.filter(like="-newer").idxmin()].row,
        known["captioning", "long-newer"],
    )
    assert (row.model.weights, row.training.backbone_rate) == (
        winner.model.weights,
        winner.training.backbone_rate,
    )


@pytest.mark.parametrize("profile", ["demo", "cpu"])
def test_a_study_without_records_is_an_empty_table(tmp_path, profile):
    table = veilcap.results(Lab(profile, runs_dir=tmp_path), study="mine")
    assert table.empty and "row" in table


def test_a_fix_of_a_row_outdates_what_is_built_on_it():
    same = Row().but(captioner="sat")
    fixed = same.but(cell_dropout=0.5)
    assert [job.revision for job in (same, Cell(trained=same), Row().but(cell_dropout=0.5))] == [
        1,
        1,
        1,
    ]
    assert [job.revision for job in (fixed, Cell(trained=fixed), same.but(start_from=fixed))] == [
        2,
        2,
        2,
    ]


def test_with_flickr8k_alone_our_rows_on_mscoco_are_left_out_unless_named(
    tmp_path, monkeypatch, scenes
):
    def read(self, name):
        if name != "flickr8k":
            raise UsageError(f"no {name} here")
        return load_corpus(scenes)

    def pending(**options):
        lab = Lab("cpu", runs_dir=tmp_path, rerun=True, **options)
        lab.define("victims", {name: lab.row("victims", name) for name in ("ort", "ort-large")})
        lab.define("victims", {"mine": lab.row("victims", "ort-large")})
        return list(lab.pending())

    monkeypatch.setattr(Sources, "_read", read)
    assert pending() == ["victims/ort", "victims/mine"]
    assert pending(rows=("ort-large",)) == ["victims/ort-large"]


def test_each_shipped_captioner_has_its_record():
    assert {"default", "flickr8k-only", "dual-stream"} <= set(shipped_names())
    for name in shipped_names():
        (path,) = store.PUBLISHED.glob(f"cpu/*/{name}.json*")
        assert not store.mismatch(read_record(path), read_config(SHIPPED / name)["origin"])
