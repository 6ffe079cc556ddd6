"""Paper 2's tables, drawn from small made-up records."""

from dataclasses import asdict

import pytest

from veilcap.evaluation.intervals import wilson
from veilcap.studies import paper2
from veilcap.studies.attacking import Cell
from veilcap.studies.figures import attacks, claims2, measures
from veilcap.studies.figures.evidence import FAILS, HOLDS, UNTOLD
from veilcap.studies.figures.table import NOT_MEASURED
from veilcap.studies.records import FORMAT


def cell(met, photos=50, settings=None, turns=1):
    """A record in which the photos numbered in `met` meet their goal, and none does under noise."""

    def judged(success):
        shares = dict.fromkeys(measures.SHARES, 0.5 + success / 2)
        return {"result": "a dog runs on grass", "success": success, "kar": success, "cl_score": 7, **shares}

    entries = [
        {"file": f"{n}.png", "target": "a man runs on grass", "keyword": "dog", "l2": 2, "rms": 1, "psnr": None}
        | judged(n in met)
        | {"readings": {"greedy": judged(n in met), "noise": judged(False)}}
        for n in range(photos)
        for _ in range(turns)
    ]
    for entry in entries:
        entry["readings"] |= {"step-10": judged(False), "step-99": judged(entry["success"])}
    head = {"format": FORMAT, "profile": "cpu", "study": "attacks", "seed": 0, "data": {"name": "made-up"}}
    body = {"settings": asdict(settings or Cell()), "seconds": 5.0, "scores": {}, "keyword_counts": {"dog": 3}}
    return head | body | {"photos": entries}


def verdicts(records, victims=None):
    return {row["Claim"]: row["Verdict"] for row in claims2.verdicts(records, victims or {}).rows}


@pytest.mark.parametrize("profile", ["cpu", "paper"])
def test_the_tables_hold_exactly_the_cells_of_the_study(profile):
    records = {name: cell({0}, 2, settings) for name, settings in paper2.rows(profile).items()}
    assert attacks.other_cells_table(records) is None
    for cells in measures.by_corpus(records).values():
        assert all(line.name in cells for layout in attacks.LAYOUTS.values() for line in layout.lines)
        found = claims2.claims(cells, {"sat": 40, "ort": 50})
        assert all(finding.difference for findings in found.values() for finding in findings)


def test_a_cell_stands_above_the_papers_and_a_missing_one_says_so():
    records = {"say-ort-model-alpha1": cell(range(40)), "mine": cell(()), "say-sat-human-alpha0": cell((), photos=0)}
    *_, ours, coco, flickr = attacks.attack_table(records, 1).rows
    assert (ours["Success"], ours["Success after noise"]) == ("80 [67, 89] / 80 [67, 89]", "0 [0, 7]")
    assert (coco["Success"], flickr["L2"]) == ("96.2 / 89.9", "2.25 / 2.46")
    assert attacks.attack_table(records, 2).rows[0]["KAR"] == NOT_MEASURED
    assert [row["Cell"] for row in attacks.other_cells_table(records).rows] == ["mine"]


def test_the_control_and_the_papers_size_are_in_the_tables_own_terms():
    record = cell(range(10))
    for photo in record["photos"]:
        photo["readings"]["noise"]["kar"] = True
    table = attacks.attack_table({"hide-att-scst-man": record}, 5)
    assert table.rows[0]["KAR after noise"] == "100 [93, 100]" and "keyword: dog 3." in table.note
    assert (table.rows[2]["L2"], table.rows[2]["RMS, PSNR, SSIM"]) == ("1.68 / 1.66", "about 0.45")


def test_the_papers_fractions_and_keywords_land_in_their_cells():
    assert attacks.attack_table({}, 4).rows[1]["Precision"] == "3.6 / 2.4"
    printed = {line.name: line.printed("trr", "Flickr30k") for line in attacks.LAYOUTS[3].lines}
    assert printed["embed-ort-model-sitting"] == [77.2]


def test_several_targets_for_one_photo_do_not_narrow_the_interval():
    rate = measures.mean([cell(range(40), turns=5)], "success")
    assert (rate.low / 100, rate.high / 100) == pytest.approx(wilson(40, 50))


def test_cells_that_agree_on_every_photo_still_leave_doubt():
    for met in (range(50), range(25), ()):
        found = measures.difference([(cell(met), cell(met))], "success")
        assert found.value == 0 and found.low < -3 and found.high > 3


@pytest.mark.parametrize(("model", "human", "result"), [(45, 20, HOLDS), (20, 45, FAILS), (46, 45, UNTOLD)])
def test_the_main_claim_follows_the_records(model, human, result):
    counts = {"model": model, "human": human}
    records = {f"say-{v}-{t}-alpha1": cell(range(counts[t])) for v in attacks.VICTIMS for t in counts}
    assert verdicts(records)["Model-written targets are easier than human-written ones"] == result


def test_the_better_victim_is_the_one_with_our_better_score():
    records = {"say-sat-model-alpha1": cell(range(45)), "say-ort-model-alpha1": cell(range(20))}
    for sat, result in ((60, HOLDS), (40, FAILS)):
        victims = {name: {"seed": 0, "scores": {"CIDEr": score}} for name, score in (("sat", sat), ("ort", 50))}
        assert verdicts(records, victims)["Better models are more vulnerable, at α 1"] == result


def test_the_plots_draw_what_the_records_hold():
    embed = Cell(goal="embed", targets="model", keyword="dog")
    records = {"add-ort-dog": cell(range(30)), "embed-ort-model-dog": cell({3}, settings=embed)}
    assert list(claims2.steps_plot(records).axes[0].lines[0].get_ydata()) == [0, 60]
    assert 60 in [line.get_xdata()[0] for line in attacks.attack_plot(records, 2).axes[0].lines]
    assert "3.png" in attacks.matching_figure(records).get_suptitle()


def test_targets_that_always_fail_decide_no_verdict_on_the_others():
    counts = {"model-alpha0": 45, "model-alpha1": 20, "human-alpha0": 0, "human-alpha1": 0}
    found = verdicts({f"say-{v}-{name}": cell(range(n)) for v in attacks.VICTIMS for name, n in counts.items()})
    claim = "Alpha changes success by under 5 points: {} targets"
    assert (found[claim.format("model")], found[claim.format("human")]) == ("does not hold", "cannot be told")
