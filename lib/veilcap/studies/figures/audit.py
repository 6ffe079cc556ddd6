"""The audit's tables: what attacks recover from each cipher, and what the rest of a photo gives away."""

import numpy as np
from matplotlib.figure import Figure

from veilcap.evaluation.intervals import RESAMPLES
from veilcap.studies.figures.evidence import Estimate, Records, described, shown
from veilcap.studies.figures.measures import rate
from veilcap.studies.figures.scores import estimates, first
from veilcap.studies.figures.table import NOT_MEASURED, Table
from veilcap.studies.leaks import HIDDEN
from veilcap.studies.records import Record
from veilcap.studies.style import GREY, colour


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
        {"Encrypted": what, **{name: shown(value) for name, value in _leak(leaks, captioning, what).items()}}
        for what in HIDDEN
    ]
    clear = first(leaks, "leak-nothing")
    labelled = [photo for photo in clear["photos"].values() if "woman" in photo] if clear else []
    note = (
        "The regions are those of paper 1's tables, under AES-CBC, and CIDEr is that of a captioner trained on them. "
        "Both face searches are YuNet: the first chose the face regions; the keen one takes far lower scores, and has "
        "more false alarms. A linear probe tells whether the human captions say man or woman, from ResNet-50's mean "
        "features, or as a control from where the boxes lie. Its score is balanced accuracy, so chance is 50. It "
        f"counts {len(labelled)} test photos, of which {sum(photo['face'] for photo in labelled)} show a face when "
        "clear. Brackets are 95% intervals."
    )
    return Table("What the rest of the photo gives away", rows, f"{described(leaks.values())} {note}")


def leaks_plot(leaks: Records, captioning: Records) -> Figure:
    figure = Figure(figsize=(4.5, 3))
    axes = figure.subplots()
    for what, row in HIDDEN.items():
        found = _leak(leaks, captioning, what)
        cider, probe = found["CIDEr"], found["Probe (%)"]
        if cider and probe:
            across, up = ([[each.value - each.low], [each.high - each.value]] for each in (probe, cider))
            axes.errorbar(probe.value, cider.value, up, across, "o", color=colour(row))
            offset = 5, 4 if what == "nothing" else -10  # its neighbour's bar runs just below it
            axes.annotate(what, (probe.value, cider.value), offset, textcoords="offset points", size=8)
    title = "Usefulness against leakage, by what is encrypted" if axes.containers else NOT_MEASURED
    axes.axvline(50, color=GREY, ls=":")
    axes.set_ylim(bottom=0)
    axes.set(xlabel="The probe's balanced accuracy (%); dotted: chance", ylabel="CIDEr", title=title)
    return figure


def _leak(leaks: Records, captioning: Records, what: str) -> dict[str, Estimate | None]:
    row, leak, clear = first(captioning, HIDDEN[what]), first(leaks, f"leak-{what}"), first(leaks, "leak-nothing")
    photos = leak["photos"] if leak else {}
    with_face = [photos[name] for name in photos if clear and clear["photos"].get(name, {}).get("face")]
    faces = {
        kind: np.array([100 * photo[kind] for photo in photos.values()]) for kind in ("face", "face_by_keen_search")
    }
    return {
        "CIDEr": estimates(row["photos"])["CIDEr"] if row else None,
        "A face is found (%)": rate(faces["face"]) if leak else None,
        "By a keen search (%)": rate(faces["face_by_keen_search"]) if leak else None,
        "Probe (%)": _probe(list(photos.values())),
        "From the boxes alone (%)": _probe(list(photos.values()), "boxes_probe"),
        "Probe, photos with a face (%)": _probe(with_face),
    }


def _probe(photos: list[Record], kind: str = "probe") -> Estimate | None:
    """Balanced accuracy, with each class resampled by itself."""
    classes = [[photo[kind] == label for photo in photos if photo.get("woman") is label] for label in (False, True)]
    if not all(classes):
        return None
    lots = np.random.default_rng(0)
    draws = [lots.binomial(len(right), np.mean(right), RESAMPLES) / len(right) for right in classes]
    value = 50 * float(sum(map(np.mean, classes)))
    return Estimate(value, *np.percentile(50 * np.sum(draws, 0), (2.5, 97.5)))
