"""Paper 2's tables and their control. Each function takes the records of the attack study."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from matplotlib.figure import Figure

from veilcap.data.samples import sample
from veilcap.studies.figures.diagrams import pair_matching
from veilcap.studies.figures.evidence import Mark, Records, described, interval_plot, quoted, shown
from veilcap.studies.figures.measures import COUNTED, SHARES, by_corpus, mean, per_photo
from veilcap.studies.figures.table import NOT_MEASURED, Table
from veilcap.studies.paper2 import APPEARING, BEST, DISAPPEARING, EMBEDDED, TARGETS
from veilcap.studies.records import Record
from veilcap.studies.style import colour
from veilcap.studies.victims import VICTIMS

HEADINGS = {
    "success": "Success",
    "precision": "Precision",
    "recall": "Recall",
    "precision_anywhere": "Precision, any position",
    "recall_anywhere": "Recall, any position",
    "kar": "KAR",
    "similar_kar": "KAR of similar words",
    "tpr": "TPR",
    "trr": "TRR",
    "cl_score": "CL_score",
    "l2": "L2",
}
_SIZES = "RMS, PSNR, SSIM"
_RMS_PER_L2 = 255 / math.sqrt(640 * 480 * 3)  # on MSCOCO's usual photo
_FOLLOWS = {"": "", "-beam": ", following the beam", "-forced": ", teacher-forced"}
_NOTE = (
    "Rates are in per cent. A pair is the result with beam 3, then with greedy decoding, of the 8-bit image. The "
    "attack follows the greedy caption unless the line says otherwise. Brackets are 95% intervals over photos: "
    "Wilson's for success and KAR, the bootstrap's for the rest. A photo is not counted if it met the goal before the "
    "attack under either decoding. The noise is random, and of the same size as the change. L2 grows with the "
    "photo's size, so compare RMS, in grey levels; we work out the paper's from its L2, for photos of 640×480."
)


@dataclass(frozen=True)
class Line:
    """One cell of a table. `place` is where papers.toml has it, and `part` which of the values there are its own."""

    name: str
    victim: str
    labels: dict[str, str]
    place: tuple[str, ...] = ()
    part: tuple[int, int] = (0, 2)

    def printed(self, measure: str, corpus: str = "MSCOCO") -> list[float]:
        values = quoted("paper2", *self.place, measure, corpus, self.victim) if self.place else None
        scale = 100 if values and self.place[0] in ("table4", "table5") and measure in COUNTED + SHARES else 1
        return [scale * value for value in (values or [])[slice(*self.part)]]


@dataclass(frozen=True)
class Layout:
    title: str
    measures: tuple[str, ...]  # the first is the one that is plotted
    lines: list[Line]
    note: str = ""


LAYOUTS = {
    1: Layout(
        "targeted sentence",
        ("success", "precision", "recall", "precision_anywhere", "recall_anywhere"),
        [
            Line(f"say-{v}-{t}-alpha{a}", v, {"α": a, "Targets": t}, ("table1", f"alpha{a}", t))
            for a, t, v in product("01", TARGETS, VICTIMS)
        ],
        "Human-written targets are the paper's G, and model-written ones its I2C.",
    ),
    2: Layout(
        "keyword appearing",
        ("kar", "cl_score"),
        [Line(f"add-{v}-{k}", v, {"Keyword": k}, ("table2", k)) for k, v in product(APPEARING, BEST)],
        "CL_score is a reading age, which measures word length and not fluency.",
    ),
    3: Layout(
        "targeted embedding",
        ("kar", "trr", "tpr", "cl_score"),
        [
            Line(f"embed-{v}-{t}-{k}", v, {"Targets": t, "Keyword": k}, ("table3", t), (at, at + 1))
            for t, v, (at, k) in product(TARGETS, BEST, enumerate(EMBEDDED))
        ],
        "Neither the target nor the clean caption has the keyword. The paper gives one value here, "
        "and does not say which decoding it used.",
    ),
    4: Layout(
        "untargeted sentence",
        ("precision", "recall"),
        [
            Line(f"scramble-{v}-{loss}", v, {"Loss": loss}, ("table4", loss))
            for loss, v in product(("ordered", "non-order"), BEST)
        ],
        "Overlap with the clean caption at any position, without meaningless words: lower is a stronger attack. Only "
        "photos whose clean caption is the same under both decodings count.",
    ),
    5: Layout(
        "keyword disappearing",
        ("kar", "similar_kar", "cl_score"),
        [
            Line(f"hide-{v}-{k}{suffix}", v, {"Keyword": k, "Hidden": hidden}, ("table5", k) if suffix else ())
            for k, v in product(DISAPPEARING, BEST)
            for suffix, hidden in (("", "with similar words"), ("-alone", "alone"))
        ],
        "A lower KAR is a stronger attack. The paper does not say whether its table used the similarity space.",
    ),
    6: Layout(
        "two losses for a keyword",
        ("kar", "cl_score"),
        [
            Line(f"add-{v}-{k}{suffix}", v, {"Keyword": k, "Loss": loss}, ("table6", k, loss))
            for k, v in product(APPEARING, BEST)
            for suffix, loss in (("", "simplified"), ("-show-and-fool", "show-and-fool"))
        ],
        "The paper gives beam 3 only. The losses are timed in a table of their own, for Eq. 25 and 26.",
    ),
}


def title(number: int) -> str:
    return f"Paper 2, Table {number}: {LAYOUTS[number].title}"


def _digits(measure: str) -> str:
    return ".1f" if measure in COUNTED + SHARES else ".2f"


def _pair(record: Record, measure: str) -> str:
    spec = ".0f" if measure in COUNTED else _digits(measure)
    beam, greedy = (mean([record], measure, reading) for reading in ("", "greedy"))
    if beam is None or greedy is None:
        return "–" if beam is None else f"{beam:{spec}}"
    return f"{beam:{spec}} / {greedy if measure in COUNTED else greedy.value:{spec}}"


def _ours(record: Record | None, measures: Sequence[str]) -> dict[str, str]:
    if record is None:
        return {HEADINGS[measure]: NOT_MEASURED for measure in measures}
    cells = {"Photos": str(len(per_photo(record, "success"))), **{HEADINGS[m]: _pair(record, m) for m in measures}}
    sizes = [(mean([record], size), spec) for size, spec in (("rms", ".2f"), ("psnr", ".1f"), ("ssim", ".3f"))]
    cells[_SIZES] = ", ".join(f"{size.value:{spec}}" if size else "–" for size, spec in sizes)
    cells[f"{HEADINGS[measures[0]]} after noise"] = (
        f"{noise:.0f}" if (noise := mean([record], measures[0], "noise")) else "–"
    )
    return cells


def _note(records: Sequence[Record], *more: str) -> str:
    stand_in = any(record["settings"]["corpus"] == "flickr8k" for record in records)
    counts = {f"{word} {n:,}": n for record in records for word, n in record.get("keyword_counts", {}).items()}
    listed = "; ".join(sorted(counts, key=lambda each: (-counts[each], each)))
    sentences = [
        described(records),
        "Flickr8k stands in for the paper's two data sets." if stand_in else "",
        f"Training captions with the keyword: {listed}." if counts else "",
    ]
    return " ".join(filter(None, [*sentences, *more, _NOTE]))


def attack_table(records: Records, number: int) -> Table:
    """Table `number` of paper 2: each of our cells, then the paper's for its data sets."""
    layout, rows, used = LAYOUTS[number], [], []
    measures, corpora = (*layout.measures, "l2"), by_corpus(records)
    for line in layout.lines:
        labels = {**line.labels, "Victim": line.victim}
        for (corpus, cells), (suffix, follows) in product(corpora.items(), _FOLLOWS.items()):
            if (record := cells.get(line.name + suffix)) or not suffix:
                source = f"ours, {corpus}{follows}" if corpus else "ours"
                rows.append({**labels, "Source": source, **_ours(record, measures)})
                used += [record] if record else []
                labels = dict.fromkeys(labels, "")
        for corpus in ("MSCOCO", "Flickr30k"):
            printed = {
                HEADINGS[m]: " / ".join(f"{value:{_digits(m)}}" for value in line.printed(m, corpus)) for m in measures
            }
            if corpus == "MSCOCO" and (l2 := line.printed("l2")):
                printed[_SIZES] = f"about {l2[0] * _RMS_PER_L2:.2f}"
            rows += [{**labels, "Source": f"the paper, {corpus}", **printed}] if any(printed.values()) else []
    return Table(title(number), rows, _note(used, layout.note))


def attack_plot(records: Records, number: int, measure: str = "") -> Figure:
    """The table's first measure, or another, with beam 3. The paper's is on MSCOCO, or Flickr30k where we ran that."""
    measure, corpora, marks = measure or LAYOUTS[number].measures[0], by_corpus(records), []
    for (corpus, cells), line in product(corpora.items(), LAYOUTS[number].lines):
        ours = mean([cells[line.name]], measure) if line.name in cells else None
        printed = line.printed(measure, "Flickr30k" if corpus == "flickr30k" else "MSCOCO")
        parts = (f"α {value}" if heading == "α" else value for heading, value in line.labels.items())
        label = ", ".join([*[corpus][: len(corpora) - 1], *parts, line.victim])
        marks.append(Mark(label, ours, printed[0] if printed else None, colour(line.victim)))
    theirs = "MSCOCO and Flickr30k" if "flickr30k" in corpora else "MSCOCO"
    where = f"ours on {', '.join(corpora) or 'no data set yet'}; the paper's on {theirs}"
    return interval_plot(marks, f"{HEADINGS[measure]} with beam 3, per cent ({where})", title(number))


def other_cells_table(records: Records) -> Table | None:
    """The cells that none of the six tables has, such as a user's own, if there are any."""
    known = {line.name + suffix for layout in LAYOUTS.values() for line in layout.lines for suffix in _FOLLOWS}
    found = [(name, record) for cells in by_corpus(records).values() for name, record in cells.items()]
    others = [(name, record) for name, record in found if name not in known]
    rows = [
        {"Cell": name, "Source": f"ours, {record['settings']['corpus']}", **_ours(record, ("success", "l2"))}
        for name, record in others
    ]
    return Table("Other attack cells", rows, _note([record for _, record in others])) if rows else None


def control_table(records: Records) -> Table:
    """Each goal's success against that of random noise of the same size, over all of its cells."""
    rows = []
    for goal in ("say", "add", "embed", "scramble", "hide"):
        cells = [record for record in records.values() if record["settings"]["goal"] == goal]
        rates = {name: mean(cells, "success", reading) for name, reading in (("Attack", ""), ("Noise", "noise"))}
        found = {name: shown(rate, ".0f") for name, rate in rates.items()}
        rows.append({"Goal": goal, "Cells": str(len(cells)), **found})
    note = "Success in per cent with beam 3. A photo counts once, with its mean; brackets are Wilson's 95% intervals."
    return Table("The control: random noise of the same size", rows, f"{described(records.values())} {note}")


def matching_figure(records: Records) -> Figure:
    """Paper 2's Figure 3, on the first embedding attack that met its goal with a model-written target."""
    for name, record in records.items():
        if (record["settings"]["goal"], record["settings"]["targets"]) == ("embed", "model"):
            for photo in record["photos"]:
                if photo["success"] and photo["result"] != photo["target"]:
                    source = f"our record {name}, photo {photo['file']}; the keyword is “{photo['keyword']}”"
                    return pair_matching(photo["target"], photo["result"], source)
    target = sample("camera").captions[1]
    return pair_matching(target, target.replace("man", "dog"), "an illustration: no embedding attack has a record")
