"""The timings: paper 1's Table 6, and paper 2's two keyword losses."""

import math

import numpy as np
from matplotlib.figure import Figure

from veilcap.studies.figures.evidence import Records, described, quoted
from veilcap.studies.figures.scores import first
from veilcap.studies.figures.table import NOT_MEASURED, Table
from veilcap.studies.style import colour
from veilcap.studies.timing import METHODS

_COSTS = {"encryption_seconds": "Encryption (s)", "inference_seconds": "Inference (s)", "peak_megabytes": "Memory (MB)"}


def costs_table(records: Records) -> Table:
    rows = []
    for method in METHODS:
        record = first(records, f"time-{method}")
        ours = {
            heading: _number(record["scores"][key], ".0f" if key == "peak_megabytes" else ".2f")
            if record
            else NOT_MEASURED
            for key, heading in _COSTS.items()
        }
        theirs = (_number(value, ".2f") for value in quoted("paper1", "table6", method))
        rows.append({"Row": method, "Source": f"ours, {record['hardware']['name']}" if record else "ours", **ours})
        rows.append({"Source": "the paper's", **dict(zip(_COSTS.values(), theirs, strict=True))})
    note = (
        "Our encryption time includes making the encoder's input, which under DRPE is two pictures; the plot by size "
        "times the cipher alone, on squares. "
        "The paper encrypts in MATLAB and counts a GPU's memory; on a CPU ours is the whole process's peak."
    )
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


def _number(value: float | None, spec: str) -> str:
    return "–" if value is None or math.isnan(value) else f"{value:{spec}}"
