"""Paper 2's claims, each tested by paired differences between cells of the attack study."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from itertools import product
from statistics import fmean

from matplotlib.figure import Figure

from veilcap.studies.attacking import TRACED_STEPS
from veilcap.studies.figures.attacks import HEADINGS, LAYOUTS
from veilcap.studies.figures.evidence import Finding, Records, described, verdict_table
from veilcap.studies.figures.measures import by_corpus, difference, mean
from veilcap.studies.figures.scores import first
from veilcap.studies.figures.table import NOT_MEASURED, Table
from veilcap.studies.paper2 import APPEARING, BEST, TARGETS
from veilcap.studies.style import GREY, colour
from veilcap.studies.victims import VICTIMS

_LINES = {line.name: line for layout in LAYOUTS.values() for line in layout.lines}  # Table 6 over Table 2
MARGIN = 5.0  # points of success. The paper reports under 1, which fifty photos could never confirm.


def compare(
    cells: Records,
    label: str,
    pairs: Sequence[tuple[str, str]],
    measure: str = "success",
    readings: tuple[str, str] = ("", ""),
) -> Finding:
    """The first cell of each pair minus the second, over the pairs that have both records."""
    found = [(cells[a], cells[b]) for a, b in pairs if a in cells and b in cells]
    printed = [[_LINES[name].printed(measure) if name in _LINES else [] for name in pair] for pair in pairs]
    comparable = printed and all(a and b for a, b in printed) and not any(readings)
    label += f" ({len(found)} of {len(pairs)} pairs of cells)" if 0 < len(found) < len(pairs) else ""
    return Finding(
        f"{HEADINGS[measure]}: {label}",
        difference(found, measure, readings),
        paper=fmean(a[0] - b[0] for a, b in printed) if comparable else None,
    )


def _say(victim: str, targets: str, alpha: int = 1) -> str:
    return f"say-{victim}-{targets}-alpha{alpha}"


def _by_quality(cells: Records, cider: Mapping[str, float], alphas: Sequence[int]) -> list[Finding]:
    """The victim with our best CIDEr against each of the others."""
    if len(cider) < 2:
        return [Finding("needs the victims' own scores", None)]
    best, *others = sorted(cider, key=lambda victim: -cider[victim])
    return [
        compare(
            cells,
            f"{best} (CIDEr {cider[best]:.1f}) − {other} ({cider[other]:.1f})",
            [(_say(best, *which), _say(other, *which)) for which in product(TARGETS, alphas)],
        )
        for other in others
    ]


def claims(cells: Records, cider: Mapping[str, float]) -> dict[str, list[Finding]]:
    """The claims on one corpus's cells. `cider` has the victims' test scores."""

    def easier(victims: Sequence[str], suffix: str = "") -> list[Finding]:
        pairs = {v: [(_say(v, "model") + suffix, _say(v, "human") + suffix)] for v in victims}
        return [compare(cells, f"model − human, {victim}", pairs[victim]) for victim in victims]

    def by_step(keyword: str, measure: str, a: int, b: int) -> list[Finding]:
        pairs = [(f"add-{victim}-{keyword}",) * 2 for victim in BEST]
        return [compare(cells, f"step {a} − step {b}", pairs, measure, (f"step-{a}", f"step-{b}"))]

    def by_loss(keyword: str) -> list[Finding]:
        pairs = {v: [(f"add-{v}-{keyword}", f"add-{v}-{keyword}-show-and-fool")] for v in BEST}
        return [compare(cells, f"simplified − show-and-fool, {v}", pairs[v], "cl_score") for v in BEST]

    def by_beam(targets: str) -> list[Finding]:
        pairs = [(f"{_say(victim, targets)}-beam", _say(victim, targets)) for victim in BEST]
        paper = fmean(beam - greedy for beam, greedy in (_LINES[name].printed("success") for _, name in pairs))
        return [replace(compare(cells, "beam − greedy, each its own", pairs, readings=("", "greedy")), paper=paper)]

    def by_alpha(targets: str) -> list[Finding]:
        pairs = [(_say(victim, targets, 0), _say(victim, targets, 1)) for victim in VICTIMS]
        return [replace(compare(cells, "α 0 − α 1", pairs), expected=(-MARGIN, MARGIN))]

    orders = {v: [(f"scramble-{v}-ordered", f"scramble-{v}-non-order")] for v in BEST}
    embedded = [(f"embed-{v}-model-{k}", f"embed-{v}-human-{k}") for v, k in product(BEST, ("dog", "white", "sitting"))]
    return {
        "Model-written targets are easier than human-written ones": easier(VICTIMS),
        "The same, with a teacher-forced loss": easier(BEST, "-forced"),
        "The same, for the embedding attack": [compare(cells, "model − human", embedded, "trr")],
        "Better models are more vulnerable, at α 1": _by_quality(cells, cider, (1,)),
        "The same, over both values of α": _by_quality(cells, cider, (0, 1)),
        # A verdict for each kind of target and each keyword, so that an attack which always fails decides no other's.
        **{f"Beam search helps the attack: {t} targets": by_beam(t) for t in TARGETS},
        **{f"Alpha changes success by under {MARGIN:g} points: {t} targets": by_alpha(t) for t in TARGETS},
        "Non-order beats ordered": [compare(cells, f"ordered − non-order, {v}", orders[v], "precision") for v in BEST],
        **{f"KAR rises with more steps: {k}": by_step(k, "kar", 99, 10) for k in APPEARING},
        **{f"CL_score falls with more steps: {k}": by_step(k, "cl_score", 10, 99) for k in APPEARING},
        **{f"The simplified loss gives a higher CL_score: {k}": by_loss(k) for k in APPEARING},
    }


def verdicts(records: Records, victims: Records) -> Table:
    corpora = by_corpus(records)
    found: dict[str, list[Finding]] = {}
    for corpus, cells in corpora.items():
        rows = {victim: first(victims, f"{corpus}-{victim}") or first(victims, victim) for victim in VICTIMS}
        cider = {victim: record["scores"]["CIDEr"] for victim, record in rows.items() if record}
        found |= {claim + f" ({corpus})" * (len(corpora) > 1): each for claim, each in claims(cells, cider).items()}
    note = (
        f"{described(records.values())} Rates are in points, with beam 3, on the photos that both cells attacked; the "
        "paper's are on MSCOCO. A comparison that names no victim is a mean over cells. Steps are read greedily, "
        "before rounding to 8 bits."
    )
    return verdict_table("Paper 2's claims at our scale", found, note)


def steps_plot(records: Records) -> Figure:
    """KAR and CL_score along the keyword appearing attack, which the paper describes and does not show."""
    figure, corpora = Figure(figsize=(7, 3)), by_corpus(records)
    for axes, measure, unit in zip(figure.subplots(1, 2), ("kar", "cl_score"), (", per cent", ""), strict=True):
        for (corpus, cells), victim, keyword in product(corpora.items(), BEST, APPEARING):
            found = [cells[name]] if (name := f"add-{victim}-{keyword}") in cells else []
            if curve := {step: point for step in TRACED_STEPS if (point := mean(found, measure, f"step-{step}"))}:
                values, lows, highs = zip(*map(astuple, curve.values()), strict=True)
                style = ("s" if corpus == "flickr30k" else "o") + ("-" if keyword == APPEARING[0] else "--")
                label = ", ".join([*[corpus][: len(corpora) - 1], victim, keyword])
                axes.plot(list(curve), values, style, color=colour(victim), label=label)
                axes.fill_between(list(curve), lows, highs, color=colour(victim), alpha=0.12, lw=0)
        axes.set_xscale("symlog", linthresh=1, linscale=0.4)
        axes.set_xticks(ticks := [step for step in TRACED_STEPS if step != 75], list(map(str, ticks)))
        axes.minorticks_off()
        axes.set(xlabel="Step", ylabel=HEADINGS[measure] + unit)
        if not axes.lines:
            axes.text(0.5, 0.5, NOT_MEASURED, transform=axes.transAxes, ha="center", color=GREY)
    if lines := list(figure.axes[0].lines):
        figure.legend(handles=lines, loc="outside lower center", ncols=4, handlelength=4)
    figure.suptitle("Our runs of the paper's keyword appearing attack: greedy decoding, 95% intervals")
    return figure
