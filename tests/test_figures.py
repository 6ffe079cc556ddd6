"""The tables and figures, drawn from small made-up records."""

import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from PIL import Image

import veilcap
from veilcap.data.sources import Sources
from veilcap.errors import UsageError, VeilcapError
from veilcap.evaluation.counts import overall
from veilcap.studies import paper1
from veilcap.studies.figures import claims1, exhibits, scores
from veilcap.studies.figures.dataset import dataset_figures
from veilcap.studies.figures.evidence import FAILS, HOLDS, UNTOLD, Estimate, Finding, described, quoted, verdict
from veilcap.studies.figures.table import NOT_MEASURED, Table
from veilcap.studies.paper1 import TABLES
from veilcap.studies.records import FORMAT, published, write_record

ODD = r"a_b|$x^$<i>"


def captioning(level, seed=0, noise=0, photos=40, meteor=True, bonus=0.0):
    """Photos differ widely and alike in every record; even photos have a region, and get `bonus` on top."""
    hard, own = np.random.default_rng(0).uniform(0, 60, photos), np.random.default_rng(noise).normal(0, 1, photos)
    each = {
        f"{n}.png": {
            "CIDEr": level + hard[n] + own[n] - own.mean() + bonus * (n % 2 == 0),
            "ROUGE_L": 20 + hard[n],
            "bleu_counts": [10, 10, 5 + n % 4, 4, 2, n % 3],
            "meteor_counts": [50 + n, 50, 100, 100, 2, 10] if meteor else None,
            "has_region": n % 2 == 0,
        }
        for n in range(photos)
    }
    head = {"format": FORMAT, "profile": "cpu", "study": "captioning", "seed": seed, "settings": {}}
    body = {"data": {"name": "made-up"}, "encoder": "frozen", "distinct": 0.5}
    return head | body | {"scores": overall(each), "photos": each}


def line(table, **cells):
    return next(row for row in table.rows if cells.items() <= row.items())


def test_the_paper_has_a_number_for_each_row_of_its_tables():
    for table in ("streams", "layers", "embeddings", "fine-tuning", "methods"):
        assert tuple(quoted("paper1", table)) == TABLES[table]
        assert quoted("paper1", "methods", "proposed") in quoted("paper1", table).values()


def test_a_partial_table_shows_what_there_is_beside_the_papers():
    records = {"proposed": captioning(30, meteor=False), "mine-seed4": captioning(20, seed=4)}
    table = scores.scores_table(records, "methods")
    assert line(table, Row="proposed")["CIDEr"].startswith(f"{records['proposed']['scores']['CIDEr']:.1f} [")
    assert line(table, Row="proposed")["METEOR"] == "unavailable"
    assert line(table, Row="mine")["CIDEr"].startswith(f"{records['mine-seed4']['scores']['CIDEr']:.1f} [")
    assert [row["CIDEr"] for row in table.rows[:2]] == [NOT_MEASURED, "65.48"]
    assert line(claims1.differences_table(records), Difference="mine − proposed")["CIDEr"].startswith("-10.0 [")


def test_pairing_tells_apart_rows_whose_own_intervals_overlap():
    records = {"proposed": captioning(32, noise=1), "blocked": captioning(30, noise=2)}
    higher, lower = (scores.estimates(record["photos"])["CIDEr"] for record in records.values())
    assert higher.low < lower.high
    assert claims1.compare(records, "proposed", "blocked").verdict == HOLDS
    assert claims1.compare(records, "blocked", "proposed").verdict == FAILS


def test_one_seed_that_disagrees_withholds_the_verdict():
    records = {"a": captioning(39), "b": captioning(30), "a-seed1": captioning(29, 1), "b-seed1": captioning(30, 1)}
    finding = claims1.compare(records, "a", "b")
    assert finding.difference.low > 0 and finding.repeats == pytest.approx((9, -1))
    assert finding.verdict == UNTOLD
    assert line(scores.seeds_table(records), Row="a")["Standard deviation"] == "7.1"


def test_a_gap_from_one_seed_must_exceed_the_widest_between_seeds():
    records = {"a": captioning(32, noise=1), "b": captioning(30, noise=2), "blocked": captioning(30)}
    for level, result in ((31, HOLDS), (33, UNTOLD)):
        assert claims1.compare(records | {"blocked-seed1": captioning(level, 1)}, "a", "b").verdict == result


def test_runs_on_another_copy_of_the_data_are_neither_paired_nor_averaged():
    records = {"a": captioning(39), "b": captioning(30), "a-seed1": captioning(29, 1), "b-seed1": captioning(30, 1)}
    records["a"]["data"]["fingerprint"] = "full size"
    assert list(scores.seeds(records, "a")) == [0]
    assert claims1.compare(records, "a", "b").verdict == NOT_MEASURED
    assert "different copies" in described(records.values())


def test_a_users_row_is_paired_with_the_row_that_it_was_made_from():
    rows = paper1.rows("cpu")
    rows["mine"] = rows["blocked"].but(epochs=9)
    records = {name: captioning(30) | {"settings": asdict(rows[name])} for name in ("proposed", "blocked", "mine")}
    assert claims1.differences_table(records).rows[-1]["Difference"] == "mine − blocked"


def test_the_subset_holds_only_photos_with_a_region():
    records = {"proposed": captioning(30, bonus=6), "blocked": captioning(30)}
    assert claims1.compare(records, "proposed", "blocked").difference.value == pytest.approx(3)
    assert claims1.compare(records, "proposed", "blocked", regions_only=True).difference.value == pytest.approx(6)
    assert line(scores.regions_table(records), Row="blocked")["Photos"] == "20"


def test_whole_people_are_set_beside_the_same_photos_in_the_clear():
    people = captioning(30)
    people["photos"] = {name: photo | {"has_region": True} for name, photo in people["photos"].items()}
    table = scores.regions_table({"original": captioning(30), "people-blocked": people})
    assert [row["Photos"] for row in table.rows if row["Row"] == "original"] == ["20", str(len(people["photos"]))]


def test_runs_on_other_photos_are_not_compared():
    assert claims1.compare({"a": captioning(9), "b": captioning(1, photos=30)}, "a", "b").verdict == NOT_MEASURED


@pytest.mark.parametrize(
    ("intervals", "expected", "result"),
    [
        ([(1, 3), (2, 4)], (0, 99), HOLDS),
        ([(1, 3), (-1, 4)], (0, 99), UNTOLD),
        ([(1, 3), None], (0, 99), UNTOLD),
        ([(-3, -1), None], (0, 99), FAILS),
        ([(0, 0)], (0, 99), UNTOLD),
        ([None], (0, 99), NOT_MEASURED),
        ([(-1, 1)], (-2, 2), HOLDS),
        ([(-1, 3)], (-2, 2), UNTOLD),
        ([(3, 5)], (-2, 2), FAILS),
    ],
)
def test_verdicts(intervals, expected, result):
    assert verdict(Finding("", ends and Estimate(sum(ends) / 2, *ends), expected) for ends in intervals) == result


@pytest.mark.parametrize(
    ("devices", "ending"),
    [(["cpu"], "flickr8k."), (["cuda:0"], "flickr8k, run on an H100."), (["cpu", "cuda"], ", run partly on an H100.")],
)
def test_a_note_says_whether_a_gpu_made_its_numbers(devices, ending):
    shared = {"profile": "cpu", "data": {"name": "flickr8k"}}
    records = [shared | {"device": each, "hardware": {"name": "Xeon" if each == "cpu" else "H100"}} for each in devices]
    assert described(records).endswith(ending)


def test_a_users_text_stays_text(tmp_path):
    table = Table("T", [{"Row": ODD + "\n[x](y)"}])
    assert r"| a\_b\|\$x^\$\<i\> [x]\(y) |" in table.markdown()
    assert r"a\_b$|$\$x\textasciicircum{}\$$<$i$>$ {[}x{]}(y) \\" in table.latex()
    assert "<i>" not in table._repr_html_()
    exhibits.save(scores.scores_plot({ODD: captioning(30)}, "methods"), tmp_path / "plot")  # as mathematics, it raises


def test_a_notebook_keeps_an_interval_on_one_line():
    shown = Table("T", [{"Gap": "-0.9 [-1.4, +0.2], one seed"}])._repr_html_()
    assert "-0.9 [-1.4,&nbsp;+0.2], one seed" in shown


@pytest.mark.parametrize("named", ["runs", "runs/cpu", "runs/cpu/records", "runs/cpu/records/captioning"])
def test_records_are_found_from_any_level_of_a_runs_folder(named, tmp_path, monkeypatch):
    write_record(tmp_path / "runs/cpu/records/captioning/mine.json", captioning(30))
    (tmp_path / "runs/cpu/regions.json").write_text("[]")
    monkeypatch.setattr(exhibits, "EXHIBITS", [each for each in exhibits.EXHIBITS if each.name == "paper1-table5"])
    monkeypatch.chdir(tmp_path)
    veilcap.figures(named)
    assert "| mine | ours" in (tmp_path / "runs/figures/paper1-table5.md").read_text("utf-8")


def test_a_folder_without_usable_records_is_named(tmp_path):
    with pytest.raises(UsageError, match="holds no records"):
        veilcap.figures(tmp_path, tmp_path / "out")
    write_record(tmp_path / "row.json", {"format": FORMAT, "study": "captioning"})
    with pytest.raises(VeilcapError, match=r"row\.json: the record lacks"):
        veilcap.figures(tmp_path, tmp_path / "out")
    (tmp_path / "row.json").write_text('{"format": 1, "stu')
    with pytest.raises(VeilcapError, match=r"row\.json: damaged"):
        veilcap.figures(tmp_path, tmp_path / "out")


def test_everything_is_drawn_with_the_same_bytes_in_another_process(tmp_path, monkeypatch):
    for level, row in enumerate(("proposed", "blocked", "proposed-seed1", "mine")):
        write_record(tmp_path / f"records/{row}.json", captioning(30 + level, seed=row.count("seed")))
    command = [sys.executable, "-m", "veilcap", "figures", "--records", tmp_path / "records", "-o", tmp_path / "b"]
    subprocess.run(command, check=True)
    index = (tmp_path / "b/README.md").read_text("utf-8")
    assert all(f"({path.name})" in index for path in (tmp_path / "b").glob("paper*"))

    kinds = ("paper1-figure1", "paper1-table5", "paper1-differences", "paper2-table2")
    monkeypatch.setattr(exhibits, "EXHIBITS", [each for each in exhibits.EXHIBITS if each.name in kinds])
    with matplotlib.rc_context({"font.size": 20, "savefig.bbox": "tight"}):
        *written, _ = veilcap.figures(tmp_path / "records", tmp_path / "a")
    assert {path.suffix for path in written} == {".png", ".pdf", ".md", ".tex"}
    assert [path.name for path in written if path.read_bytes() != (tmp_path / "b" / path.name).read_bytes()] == []


def test_nothing_runs_off_the_edge_of_a_committed_figure():
    inked = {}
    for path in (Path(__file__).parents[1] / "figures").glob("*.png"):
        with Image.open(path) as picture:
            grey = np.array(picture.convert("L"))
        inked[path.name] = min(edge.min() for edge in (grey[0], grey[-1], grey[:, 0], grey[:, -1])) < 200
    assert "paper1-figure5.png" in inked
    assert [name for name in inked if inked[name]] == []


def test_the_papers_pictures_are_drawn_on_test_photos_too(shared_data):
    records = published("captioning")
    figures = dataset_figures(records, Sources(shared_data / "flickr8k"))
    assert set(figures) == {"attention", *(f"figure{number}" for number in (2, 4, 5, 6, 7))}
    photos = scores.with_region(records["proposed"]["photos"])
    worst = records["proposed"]["captions"][min(photos, key=lambda name: photos[name]["CIDEr"])]
    assert figures["figure7"].axes[8].get_xlabel().split() == ["proposed:", *worst.split()]


def test_somebodys_readme_is_not_replaced_by_the_index(tmp_path):
    (tmp_path / "README.md").write_text("# My project")
    with pytest.raises(UsageError, match="not an index"):
        veilcap.figures(output=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["# My project"]
