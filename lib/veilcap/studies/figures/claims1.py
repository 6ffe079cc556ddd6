"""Paper 1's claims, each tested by paired differences between rows of the captioning study."""

import math
from dataclasses import replace
from functools import partial
from itertools import chain

from matplotlib.figure import Figure

from veilcap.evaluation.counts import METRICS, PhotoScores
from veilcap.evaluation.intervals import aggregate, paired
from veilcap.studies.figures.evidence import (
    Estimate,
    Finding,
    Mark,
    Records,
    described,
    interval_plot,
    quoted,
    same_data,
    shown,
    verdict_table,
)
from veilcap.studies.figures.scores import HEADINGS, first, own_rows, seeds, with_region
from veilcap.studies.figures.table import Table
from veilcap.studies.paper1 import SEEDED, TABLES
from veilcap.studies.style import colour

MARGIN = 2.0  # CIDEr. The paper calls a gap of up to 3% small, which at its scores is about this much.

# Row, row, and whether only photos with a region count.
PAIRS = (
    ("original", "proposed", False),
    ("proposed", "blocked", False),
    ("proposed", "partial-aes", False),
    ("partial-aes", "blocked", False),
    ("imaginary-only", "blocked", False),
    ("proposed", "baseline", False),
    ("full-drpe", "full-aes", False),
    ("original", "proposed", True),
    ("proposed", "blocked", True),
    ("proposed", "partial-aes", True),
    ("original", "people-proposed", False),
    ("people-proposed", "people-blocked", False),
    ("people-proposed", "people-partial-aes", False),
    ("people-proposed", "people-real-only", False),
    ("people-real-only", "people-blocked", False),
)


def _runs(records: Records, a: str, b: str, regions_only: bool) -> list[tuple[PhotoScores, PhotoScores]]:
    """Both rows' photos in each seed that they share, or else in their first. Runs on other photos do not pair."""
    left, right = seeds(records, a), seeds(records, b)
    shared = [(left[seed], right[seed]) for seed in left if seed in right]
    runs = shared or list(zip(left.values(), right.values(), strict=False))[:1]
    pairs = [(x["photos"], y["photos"]) for x, y in runs]
    if len({frozenset(photos) for pair in pairs for photos in pair}) != 1 or not same_data(runs[0]):
        return []
    if regions_only:
        kept = [*with_region(pairs[0][0]), *with_region(pairs[0][1])]
        pairs = [({name: x[name] for name in kept}, {name: y[name] for name in kept}) for x, y in pairs if kept]
    return pairs


def _differences(pairs: list[tuple[PhotoScores, PhotoScores]]) -> dict[str, Estimate]:
    found = paired([x for x, _ in pairs], [y for _, y in pairs]) if pairs else {}
    return {metric: Estimate(*values) for metric, values in found.items()}


def compare(records: Records, a: str, b: str, regions_only: bool = False, metric: str = "CIDEr") -> Finding:
    """Row `a` minus row `b`, as the mean over the seeds that both have. Its verdict is on "a scores higher"."""
    pairs, at = _runs(records, a, b, regions_only), METRICS.index(metric)
    difference = _differences(pairs).get(metric)
    repeats = tuple(aggregate(x)[metric] - aggregate(y)[metric] for x, y in pairs) if difference else ()
    printed = {row: values[at] for table in TABLES for row, values in (quoted("paper1", table) or {}).items()}
    paper = printed[a] - printed[b] if a in printed and b in printed and not regions_only else None
    luck = seed_gap(records, metric) if len(repeats) == 1 else 0
    return Finding(_label(a, b, regions_only), difference, repeats=repeats, paper=paper, luck=luck)


def seed_gap(records: Records, metric: str = "CIDEr") -> float:
    """The widest gap between two seeds of one row: what training alone has been seen to do."""
    rows = ([record["scores"][metric] for record in seeds(records, row).values()] for row in SEEDED)
    return max((max(scores) - min(scores) for scores in rows if scores and None not in scores), default=0)


def _label(a: str, b: str, regions_only: bool) -> str:
    return f"{a} − {b}" + (", photos with a region" if regions_only else "")


def _pairs(records: Records) -> list[tuple[str, str, bool]]:
    return [*PAIRS, *((row, _nearest(records, row), False) for row in own_rows(records))]


def _nearest(records: Records, row: str) -> str:
    """The row of ours whose settings are most like those of a user's own, and so the one that it was made from."""

    def settings(name: str) -> set[str]:
        given = (first(records, name) or {}).get("settings", {})
        return set(map(str, (given | given.get("model", {}) | given.get("training", {})).items()))

    ours = [name for name in ("proposed", *chain(*TABLES.values())) if first(records, name)]
    return min(ours, key=lambda name: len(settings(row) - settings(name)), default="proposed")


def differences_table(records: Records) -> Table:
    """The differences between methods, and between each of a user's own rows and the nearest of ours."""
    lines = []
    for pair in _pairs(records):
        runs = _runs(records, *pair)
        found = _differences(runs)
        cells = {HEADINGS[m]: shown(found.get(m), "+.1f") for m in ("Bleu_4", "METEOR", "CIDEr")}
        sizes = {"Seeds": str(len(runs)), "Photos": str(len(runs[0][0]))} if runs else {}
        lines.append({"Difference": _label(*pair), **cells, **sizes})
    note = "Means over seeds, with paired 95% bootstrap intervals over test photos."
    return Table("Differences between methods", lines, f"{described(records.values())} {note}")


def differences_plot(records: Records, metric: str = "CIDEr") -> Figure:
    found = [(compare(records, *pair, metric), colour(pair[1])) for pair in _pairs(records)]
    marks = [Mark(finding.label, finding.difference, finding.paper, shade) for finding, shade in found]
    return interval_plot(marks, f"Difference in {HEADINGS[metric]}", "Paired differences between methods", zero=True)


def _beats(records: Records, a: str, *others: str, regions_only: bool = False) -> list[Finding]:
    return [compare(records, a, b, regions_only) for b in others]


def ablation_claims(records: Records) -> dict[str, list[Finding]]:
    beats = partial(_beats, records)
    return {
        "Two streams beat one (Table 1)": beats("proposed", "real-only", "imaginary-only", "six-channel"),
        "The imaginary part beats the real part (Table 1)": beats("imaginary-only", "real-only"),
        "2-2 layers beat deeper models (Table 2)": beats("proposed", "layers-2-4", "layers-4-4", "layers-6-6"),
        "Learned embeddings beat GloVe's (Table 3)": beats("glove-none", "glove-tuned", "glove-frozen"),
        "Fine-tuned GloVe beats frozen GloVe (Table 3)": beats("glove-tuned", "glove-frozen"),
        "The more of the backbone is trained, the better (Table 4)": [
            *beats("tune-all", "tune-blocks-2-4", "tune-none"),
            *beats("tune-blocks-2-4", "tune-none"),
        ],
        "Training blocks 2 to 4 helps, with BatchNorm's statistics kept": beats("tune-kept-statistics", "tune-none"),
    }


def method_claims(records: Records) -> dict[str, list[Finding]]:
    def near(a: str, b: str, most: float) -> list[Finding]:
        return [replace(compare(records, a, b), expected=(-MARGIN, most))]

    beats = partial(_beats, records)
    return {
        "Clear photos score highest (Table 5)": beats("original", "proposed", "partial-aes", "blocked"),
        f"Partial DRPE costs under {MARGIN:g} CIDEr (Table 5)": near("proposed", "original", math.inf),
        f"Partial AES is within {MARGIN:g} CIDEr of partial DRPE (Table 5)": near("proposed", "partial-aes", MARGIN),
        "Partial encryption beats full (Table 5)": [*beats("proposed", "full-drpe"), *beats("partial-aes", "full-aes")],
        "The transformer beats the LSTM (Table 5)": beats("proposed", "baseline"),
        "DRPE keeps more than blacking out (Table 5)": beats("proposed", "blocked"),
        "The same, on the photos that have a face": beats("proposed", "blocked", regions_only=True),
        "The same, with whole people hidden": beats("people-proposed", "people-blocked"),
    }


def verdicts(records: Records, ablations_only: bool = False) -> Table:
    note = f"{described(records.values())} Differences are in CIDEr. Where there are several seeds, each must agree too"
    if luck := seed_gap(records):
        note += f"; where there is one, the gap must exceed {luck:.1f}, the widest between two seeds of one row"
    claims = ablation_claims(records) | ({} if ablations_only else method_claims(records))
    return verdict_table("Paper 1's claims at our scale", claims, f"{note}.")
