"""What the tables of both papers share: the papers' numbers, estimates with intervals, verdicts, and their plot."""

import functools
import math
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from veilcap.studies.figures.table import NOT_MEASURED, Table
from veilcap.studies.records import Record
from veilcap.studies.style import GREY

Records = Mapping[str, Record]  # one study's, by row
HOLDS, FAILS, UNTOLD = "holds", "does not hold", "cannot be told"
POSITIVE = (0.0, math.inf)


@functools.cache
def _papers() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("papers.toml").read_text("utf-8"))


def quoted(*keys: str) -> Any:
    """What the papers print at this place of papers.toml, or None."""
    found: Any = _papers()
    for key in keys:
        if (found := found.get(key)) is None:
            break
    return found


def described(records: Iterable[Record]) -> str:
    """A sentence that says whose numbers these are, and whether a GPU made any."""
    records = list(records)
    cards = sorted({record["hardware"]["name"] for record in records if record.get("device", "").startswith("cuda")})
    partly = "partly " if any(record.get("device") == "cpu" for record in records) else ""
    where = f", run {partly}on an {' or '.join(cards)}" if cards else ""
    runs = sorted({f"the {record['profile']} profile on {record['data']['name']}" for record in records})
    drawn = " Scores on drawn scenes only show that the code works." * any(run.endswith(" scenes") for run in runs)
    mixed = " The rows were made on different copies of the data, such as yours and ours." * (not same_data(records))
    return f"Ours: {'; '.join(runs)}{where}.{drawn}{mixed}" if runs else "We have no record of these rows."


def same_data(records: Iterable[Record]) -> bool:
    """Whether the records that name one corpus all had the same copy of it."""
    copies = {(record.get("settings", {}).get("corpus"), record["data"].get("fingerprint")) for record in records}
    return len(copies) == len(dict(copies))


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def shown(estimate: Estimate | None, spec: str = ".1f") -> str:
    return f"{estimate:{spec}}" if estimate else NOT_MEASURED


@dataclass(frozen=True)
class Finding:
    """One comparison that bears on a claim. The claim is that the difference lies strictly within `expected`."""

    label: str
    difference: Estimate | None
    expected: tuple[float, float] = POSITIVE
    repeats: tuple[float, ...] = ()  # the difference in each seed
    paper: float | None = None
    luck: float = 0.0  # how far another seed might move a difference that has only one

    @property
    def verdict(self) -> str:
        """The whole interval and every repeat must agree before anything is said."""
        if self.difference is None:
            return NOT_MEASURED
        found, (least, most) = self.difference, self.expected
        values = found.low, found.high, found.value - self.luck, found.value + self.luck, *self.repeats
        if least < min(values) and max(values) < most:
            return HOLDS
        return FAILS if max(values) < least or min(values) > most else UNTOLD


def verdict(findings: Iterable[Finding]) -> str:
    """One comparison against a claim refutes it; it holds only if all of them were made and are for it."""
    each = {finding.verdict for finding in findings} or {NOT_MEASURED}
    return FAILS if FAILS in each else each.pop() if len(each) == 1 else UNTOLD


def verdict_table(title: str, claims: Mapping[str, Sequence[Finding]], note: str) -> Table:
    rows = [
        {
            "Claim": "" if number else claim,
            "Verdict": "" if number else verdict(findings),
            "Comparison": finding.label,
            "Our difference": shown(finding.difference, "+.1f"),
            **({"In each seed": ", ".join(f"{d:+.1f}" for d in finding.repeats)} if len(finding.repeats) > 1 else {}),
            "The paper's": "" if finding.paper is None else f"{finding.paper:+.1f}",
        }
        for claim, findings in claims.items()
        for number, finding in enumerate(findings)
    ]
    rule = (
        "Brackets are paired 95% intervals. A claim holds if every interval lies wholly on its side, and does not hold "
        "if one lies wholly on the other. The intervals are not corrected for the number of comparisons."
    )
    return Table(title, rows, f"{note} {rule}")


@dataclass(frozen=True)
class Mark:
    """One line of `interval_plot`."""

    label: str
    ours: Estimate | None
    paper: float | None = None
    colour: str = GREY


def interval_plot(marks: Sequence[Mark], quantity: str, title: str, zero: bool = False) -> Figure:
    """Our estimates with their intervals, one to a line, and the paper's values as open diamonds."""
    figure = Figure(figsize=(7, 1.25 + 0.25 * len(marks)))
    axes = figure.subplots()
    hollow: dict[str, Any] = {"marker": "D", "mfc": "white", "mec": "#333333", "ms": 4.5, "ls": "none"}
    for y, mark in enumerate(marks):
        if y % 2 == 0:  # bands show which line a diamond belongs to
            axes.axhspan(y - 0.4, y + 0.6, color="#f2f2f2", lw=0, zorder=0)
        if mark.ours:
            axes.plot((mark.ours.low, mark.ours.high), (y, y), color=mark.colour)
            axes.plot(mark.ours.value, y, "o", color=mark.colour)
        else:
            axes.text(1.01, y, NOT_MEASURED, transform=axes.get_yaxis_transform(), va="center", size=7, color=GREY)
        if mark.paper is not None:
            axes.plot(mark.paper, y + 0.25, **hollow)
    if zero:
        axes.axvline(0, color=GREY, lw=0.8)
    axes.set_yticks(range(len(marks)), [mark.label for mark in marks], parse_math=False)
    axes.set(xlabel=quantity, ylim=(max(len(marks), 1) - 0.3, -0.7))
    axes.grid(axis="x")
    keys = [Line2D([], [], marker="o", color="#333333", label="ours, with its 95% interval")]
    keys += [Line2D([], [], label="the paper's", **hollow)] if any(m.paper is not None for m in marks) else []
    figure.legend(handles=keys, loc="outside lower center", ncols=2)
    figure.suptitle(title, parse_math=False)
    return figure
