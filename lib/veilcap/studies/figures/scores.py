"""Caption scores: paper 1's tables, ours beside them, and paper 2's victims. Each takes one study's records."""

import math
import statistics
from collections.abc import Sequence

from matplotlib.figure import Figure

from veilcap.evaluation.counts import METRICS, PhotoScores
from veilcap.evaluation.intervals import aggregate, bootstrap
from veilcap.studies.figures.evidence import Estimate, Mark, Records, described, interval_plot, quoted
from veilcap.studies.figures.table import NOT_MEASURED, Table
from veilcap.studies.paper1 import SEEDED, TABLES
from veilcap.studies.records import Record, split_seed
from veilcap.studies.style import colour
from veilcap.studies.victims import BEFORE, VICTIMS

HEADINGS = {metric: metric.replace("Bleu", "BLEU").replace("_", "-") for metric in METRICS}
TITLES = {
    "streams": "Paper 1, Table 1: what the encoder reads",
    "layers": "Paper 1, Table 2: encoder and decoder layers",
    "embeddings": "Paper 1, Table 3: word embeddings",
    "fine-tuning": "Paper 1, Table 4: how much of the backbone is trained",
    "statistics": "Fine-tuning, with and without BatchNorm's pretrained statistics",
    "methods": "Paper 1, Table 5: ways to protect a photo",
    "people": "Whole people as the regions",
    "shipped": "The shipped captioners",
}
MEANINGS = {
    "proposed": "two streams read the real and the imaginary part of DRPE-encrypted regions",
    "real-only": "one stream reads the real part",
    "imaginary-only": "one stream reads the imaginary part",
    "six-channel": "one stream reads both parts",
    "layers-2-4": "2 encoder and 4 decoder layers, where proposed has 2 and 2",
    "glove-none": "embeddings learned from scratch",
    "tune-none": "the backbone stays frozen",
    "tune-blocks-2-4": "those blocks learn, and their BatchNorms take each batch's statistics",
    "tune-all": "all of it learns, in the same way",
    "tune-kept-statistics": "the same blocks learn, and keep their pretrained statistics",
    "original": "nothing is hidden",
    "blocked": "regions are blacked out",
    "full-aes": "the whole photo under AES-CBC",
    "full-drpe": "the whole photo under DRPE",
    "partial-aes": "regions under AES-CBC",
    "baseline": "as proposed, with an attention LSTM",
    "dual-stream": "paper 1's method, on photos with DRPE-encrypted faces",
    "default-likelihood": "default before its self-critical training",
    "default": "our design and not the paper's, on photos as protect leaves them",
}
_INTERVALS = "Brackets are 95% bootstrap intervals over test photos."
_ONE_SEED = "Each row is one run, its first seed."
_CAVEAT = "The paper's numbers come from its own regions, training and scoring, and are not strictly comparable."


def seeds(records: Records, row: str) -> dict[int, Record]:
    """A row's records by seed, lowest first, without those that had other data than the first."""
    found = {record["seed"]: record for name, record in records.items() if split_seed(name)[0] == row}
    return {seed: found[seed] for seed in sorted(found) if found[seed].get("data") == found[min(found)].get("data")}


def first(records: Records, row: str) -> Record | None:
    """The row's record with the lowest seed. Like the paper's tables, ours show one run."""
    return next(iter(seeds(records, row).values()), None)


def own_rows(records: Records) -> list[str]:
    """The rows that no table of ours lists."""
    return sorted({split_seed(name)[0] for name in records} - {row for rows in TABLES.values() for row in rows})


def rows_of(records: Records, table: str) -> list[str]:
    return [*TABLES[table], *(own_rows(records) if table == "methods" else ())]


def with_region(photos: PhotoScores) -> PhotoScores:
    return {name: photo for name, photo in photos.items() if photo["has_region"]}


def estimates(*runs: PhotoScores) -> dict[str, Estimate]:
    """Each metric that was scored, as the mean of the runs."""
    values = aggregate(runs)
    return {metric: Estimate(values[metric], *ends) for metric, ends in bootstrap(runs).items()}


def _ours(record: Record | None, metrics: Sequence[str] = METRICS) -> dict[str, str]:
    if record is None:
        return {"Source": "ours", **{HEADINGS[metric]: NOT_MEASURED for metric in metrics}}
    found = estimates(record["photos"])
    cells = {HEADINGS[metric]: f"{found[metric]:.1f}" if metric in found else "unavailable" for metric in metrics}
    return {"Source": f"ours, encoder {record['encoder']}", **cells}


def _theirs(source: str, values: Sequence[float], spec: str = ".2f") -> dict[str, str]:
    cells = ["–" if math.isnan(value) else f"{value:{spec}}" for value in values]
    return {"Source": source, **dict(zip(HEADINGS.values(), cells, strict=True))}


def _note(records: Records, rows: Sequence[str], *more: str) -> str:
    return " ".join([described(record for row in rows for record in seeds(records, row).values()), _INTERVALS, *more])


def scores_table(records: Records, table: str) -> Table:
    """One of `paper1.TABLES`, each row above the paper's. A user's own rows join "methods"."""
    lines, rows, printed = [], rows_of(records, table), quoted("paper1", table) or {}
    for row in rows:
        lines.append({"Row": row, **_ours(record := first(records, row))})
        if record and "clear" in record:
            lines.append({"Row": "", **_ours(record | record["clear"]), "Source": "the same, on the clear photos"})
        lines += [{"Row": "", **_theirs("the paper", printed[row])}] if row in printed else []
    meanings = [f"{row}: {MEANINGS[row]}." for row in rows if row in MEANINGS]
    if glove := (first(records, rows[0]) or {}).get("glove_coverage"):
        meanings.append(
            f"The GloVe file has {glove['words']:.0%} of the vocabulary, which is {glove['tokens']:.0%} of the running "
            "text; the other words start at random, and in glove-frozen stay so."
        )
    return Table(
        TITLES[table], lines, " ".join([*meanings, _note(records, rows, _ONE_SEED, _CAVEAT if printed else "")])
    )


def rows_table(title: str, records: Records) -> Table:
    """Any captioning records, each under its name."""
    lines = [{"Row": name, **_ours(record)} for name, record in records.items()]
    return Table(title, lines, f"{described(records.values())} {_INTERVALS}")


def scores_plot(records: Records, table: str, metric: str = "CIDEr") -> Figure:
    marks = []
    for row in rows_of(records, table):
        record, printed = first(records, row), quoted("paper1", table, row)
        ours = estimates(record["photos"]).get(metric) if record else None
        marks.append(Mark(row, ours, printed[METRICS.index(metric)] if printed else None, colour(row)))
    return interval_plot(marks, HEADINGS[metric], TITLES[table])


def published_table(records: Records) -> Table:
    """Paper 1's Table 7."""
    groups = {
        "original": ("original",),
        "fully encrypted": ("full-drpe",),
        "optically distorted": (),
        "partly encrypted": ("partial-aes", "baseline", "proposed"),
    }
    lines = []
    for photos, rows in groups.items():
        for model, values in (quoted("paper1", "table7", photos) or {}).items():
            lines.append({"Photos": photos, "Model": model, **_theirs("quoted by the paper", values, "g")})
        for row in rows:
            lines.append({"Photos": photos, "Model": row, **_theirs("the paper", quoted("paper1", "methods", row))})
            lines.append({"Photos": photos, "Model": row, **_ours(first(records, row))})
    note = _note(records, TABLES["methods"], _ONE_SEED, _CAVEAT, "Reference numbers are the paper's.")
    return Table("Paper 1, Table 7: published results on Flickr8k", lines, note)


def seeds_table(records: Records, metric: str = "CIDEr") -> Table:
    repeated = sorted({split_seed(name)[0] for name in records if len(seeds(records, split_seed(name)[0])) > 1})
    lines, rows = [], list(dict.fromkeys([*SEEDED, *repeated]))
    for row in rows:
        runs = {seed: record["photos"] for seed, record in seeds(records, row).items()}
        scores = {seed: aggregate(photos)[metric] for seed, photos in runs.items()}
        line = {"Row": row, "Mean": NOT_MEASURED}
        if runs and None not in scores.values() and len({frozenset(photos) for photos in runs.values()}) == 1:
            line["Mean"] = f"{estimates(*runs.values())[metric]:.1f}"
            line["Standard deviation"] = f"{statistics.stdev(scores.values()):.1f}" if len(runs) > 1 else ""
        lines.append(line | {f"Seed {seed}": f"{score:.1f}" for seed, score in scores.items() if score is not None})
    note = _note(records, rows, "They do not cover the luck of training; the standard deviation over seeds shows that.")
    return Table(f"{HEADINGS[metric]} over seeds", lines, note)


def regions_table(records: Records) -> Table:
    """The rows scored on just the photos in which something was hidden, each kind of region beside `original`."""
    lines, rows = [], [*SEEDED, *TABLES["people"]]
    for kind, group in {"a face": SEEDED, "a person": TABLES["people"]}.items():
        chosen = next((with_region(record["photos"]) for row in group if (record := first(records, row))), {})
        for row in dict.fromkeys(("original", *group)):
            record = first(records, row)
            photos = {name: photo for name, photo in record["photos"].items() if name in chosen} if record else {}
            scored = _ours(record | {"photos": photos} if record and photos else None)
            lines.append({"Photos with": kind, "Row": row, "Photos": str(len(photos)) if record else "", **scored})
    return Table("Only the test photos that have a region", lines, _note(records, rows, _ONE_SEED))


def victims_table(records: Records) -> Table:
    """Paper 2's captioners, before and after self-critical training. The paper prints no scores for them."""
    stages = [stage for victim in VICTIMS for stage in (BEFORE.get(victim), victim) if stage]
    names = {split_seed(name)[0] for name in records}
    lines = []
    for stage in [*stages, *sorted(name for name in names if not name.endswith(tuple(stages)))]:
        for row in sorted(name for name in names if f"-{name}".endswith(f"-{stage}")) or [stage]:
            record = first(records, row)
            line = {"Victim": row, "Training": record["settings"]["training"]["objective"] if record else ""}
            line |= _ours(record, ("Bleu_1", "Bleu_4", "METEOR", "ROUGE_L", "CIDEr"))
            lines.append(line | {"Distinct captions": f"{record['distinct']:.0%}" if record else ""})
    return Table("Paper 2's victims on the test photos", lines, f"{described(records.values())} {_INTERVALS}")
