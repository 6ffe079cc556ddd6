"""The timings, and the tables of our own attack and of the audit."""

import math

import numpy as np
from matplotlib.figure import Figure

from veilcap.evaluation.intervals import RESAMPLES
from veilcap.studies.audit import HIDDEN
from veilcap.studies.figures.evidence import Estimate, Records, described, quoted
from veilcap.studies.figures.measures import mean, rate
from veilcap.studies.figures.scores import estimates, first
from veilcap.studies.figures.table import NOT_MEASURED, Table
from veilcap.studies.paper2 import COMPARED, cloak_rows
from veilcap.studies.records import Record
from veilcap.studies.style import GREY, colour
from veilcap.studies.timing import METHODS

_COSTS = {"encryption_seconds": "Encryption (s)", "inference_seconds": "Inference (s)", "peak_megabytes": "Memory (MB)"}


def costs_table(records: Records) -> Table:
    rows = []
    for method in METHODS:
        record = first(records, f"time-{method}")
        ours = {
            heading: _number(record["scores"][key], ".2f") if record else NOT_MEASURED
            for key, heading in _COSTS.items()
        }
        theirs = (_number(value, ".2f") for value in quoted("paper1", "table6", method))
        rows.append({"Row": method, "Source": f"ours, {record['hardware']['name']}" if record else "ours", **ours})
        rows.append({"Source": "the paper's", **dict(zip(_COSTS.values(), theirs, strict=True))})
    note = "The paper encrypts in MATLAB and counts a GPU's memory; on a CPU ours is the whole process's peak."
    return Table("Paper 1, Table 6: time and memory for the test photos", rows, f"{described(records.values())} {note}")


def growth_plot(records: Records) -> Figure:
    figure = Figure(figsize=(4.5, 3))
    axes = figure.subplots()
    for method, marker in zip(METHODS[1:], "so^", strict=True):
        if record := first(records, f"time-{method}"):
            sides, seconds = zip(*record["seconds_by_side"].items(), strict=True)
            axes.loglog(
                [int(side) ** 2 for side in sides],
                np.array(seconds) * 1e3,
                marker=marker,
                color=colour(method),
                label=method,
            )
    axes.set(
        xlabel="Pixels in the region", ylabel="Milliseconds", title="Encryption time" if axes.lines else NOT_MEASURED
    )
    if axes.lines:
        axes.legend()
    return figure


def losses_table(records: Records) -> Table:
    rows = [
        {
            "Words": f"{record['settings']['words']:,}",
            **{f"{kind} (µs)": f"{time:.0f}" for kind, time in record["scores"].items()},
            "Ratio": f"{record['scores']['show-and-fool'] / record['scores']['simplified']:.1f}",
        }
        for record in sorted(records.values(), key=lambda record: record["settings"]["words"])
    ]
    machines = ", ".join(dict.fromkeys(record["hardware"]["name"] for record in records.values()))
    note = f"Ours, on {machines}: one keyword, going forward. Both losses also need the softmax." if rows else ""
    return Table("Paper 2, Eq. 25 and 26: the time of each keyword loss alone", rows, note)


def cloaks_table(cloaks: Records, attacks: Records) -> Table:
    """Our attack's rows, and then the paper's attack on the photos and targets of the last."""
    columns = {"Goal met (%)": ("success", ""), "PSNR (dB)": ("psnr", ""), "Steps": ("steps", "")}
    columns |= {
        f"{label} (%)": ("success", name)
        for name, label in (("jpeg", "After JPEG 75"), ("halved", "After halving"), ("noise", "Noise"))
    }
    rows, records = [], {**cloaks, **{name: record for name in COMPARED if (record := first(attacks, name))}}
    for name in (*cloak_rows("cpu"), *COMPARED):
        record = first(records, name)
        cells = {heading: _estimate(record and mean([record], *measure)) for heading, measure in columns.items()}
        rows.append({"Row": name, "Photos": str(len(record["photos"])) if record else "", **cells})
    note = (
        "The victim is default unless the row names another. The targets are model-written, except in cloak-say-human; "
        "the hidden word is “man”, with its similar words. cloak-say-jpeg was made to survive JPEG. The last two rows "
        "are paper 2's attack on the photos and targets of cloak-say-ort, along the victim's caption and "
        "teacher-forced. PSNR and steps are means over all photos, missed ones too. Noise is random noise of the same "
        "size. Brackets are 95% intervals."
    )
    return Table("Cloaks, judged on the saved PNG with beam 3", rows, f"{described(records.values())} {note}")


def transfer_table(records: Records) -> Table:
    """Of the photos whose clean caption by the reader missed the goal, the share that meet it once cloaked."""
    rows = []
    for name, record in records.items():
        cells = {}
        for reader in record["settings"]["readers"]:
            readings = [photo["readings"] for photo in record["photos"]]
            met = [each[f"by-{reader}"]["success"] for each in readings if not each[f"by-{reader}-clean"]["success"]]
            cells[reader] = f"{rate(100 * np.array(met)):.0f} of {len(met)}" if met else "no photo"
        if cells:
            rows.append(
                {
                    "Row": name,
                    "Made against": record["settings"]["victim"],
                    "Itself": _estimate(mean([record], "success")),
                    **cells,
                }
            )
    note = "Each cell counts only the photos whose clean caption by that reader did not meet the goal already."
    return Table(
        "Transfer: the goal met (%) when another captioner reads the cloak",
        rows,
        f"{described(records.values())} {note}",
    )


def breaks_table(records: Records) -> Table:
    rows = []
    for record in records.values():
        row = {
            "Cipher": record["settings"]["cipher"],
            "Energy: error (grey levels)": f"{record['scores']['energy_error']:.2f}",
        }
        for attack in ("impulse", "known plaintexts"):
            psnr, correlation = (record["scores"][attack][key] for key in ("psnr", "correlation"))
            row[f"{attack.capitalize()}: PSNR"] = "exact" if psnr is None else f"{psnr:.1f} dB"
            row[f"{attack.capitalize()}: correlation"] = f"{correlation:.2f}"
        rows.append(row)
    return Table(
        "What three attacks recover of one face", rows, "Ours, on a sample photo. A correlation near 0 is nothing."
    )


def leaks_table(leaks: Records, captioning: Records) -> Table:
    rows = [
        {"Encrypted": what, **{name: _estimate(value) for name, value in _leak(leaks, captioning, what).items()}}
        for what in HIDDEN
    ]
    note = "The probe tells whether the human captions say man or woman; chance is 50. Brackets are 95% intervals."
    return Table("What the rest of the photo gives away", rows, f"{described(leaks.values())} {note}")


def leaks_plot(leaks: Records, captioning: Records) -> Figure:
    figure = Figure(figsize=(4.5, 3))
    axes = figure.subplots()
    for what, row in HIDDEN.items():
        cider, _, probe = _leak(leaks, captioning, what).values()
        if cider and probe:
            across, up = ([[each.value - each.low], [each.high - each.value]] for each in (probe, cider))
            axes.errorbar(probe.value, cider.value, up, across, "o", color=colour(row))
            axes.annotate(what, (probe.value, cider.value), (4, 4), textcoords="offset points", size=8)
    title = "Usefulness against leakage, by what is encrypted" if axes.containers else NOT_MEASURED
    axes.axvline(50, color=GREY, ls=":")
    axes.set(xlabel="The probe's balanced accuracy (%); dotted: chance", ylabel="CIDEr", title=title)
    return figure


def _leak(leaks: Records, captioning: Records, what: str) -> dict[str, Estimate | None]:
    leak, row = first(leaks, f"leak-{what}"), first(captioning, HIDDEN[what])
    return {
        "CIDEr": estimates(row["photos"])["CIDEr"] if row else None,
        "A face is found (%)": rate(np.array([100 * p["face"] for p in leak["photos"].values()])) if leak else None,
        "Probe (%)": _probe(leak) if leak else None,
    }


def _probe(leak: Record) -> Estimate:
    """Balanced accuracy, with each class resampled by itself."""
    lots, draws = np.random.default_rng(0), np.zeros(RESAMPLES)
    for label in (False, True):
        right = [photo["guess"] == label for photo in leak["photos"].values() if photo["woman"] is label]
        draws += 50 * lots.binomial(len(right), np.mean(right), RESAMPLES) / len(right)
    return Estimate(100 * leak["scores"]["probe"], *np.percentile(draws, (2.5, 97.5)))


def _estimate(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, Estimate) else NOT_MEASURED


def _number(value: float | None, spec: str) -> str:
    return "–" if value is None or math.isnan(value) else f"{value:{spec}}"
