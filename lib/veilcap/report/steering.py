"""The study `steering` as a figure and as tables, from the lines of `results`."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from veilcap.report.colours import kind_of
from veilcap.report.estimates import estimates
from veilcap.report.plots import PAGE_WIDTH, add_key, add_title
from veilcap.report.tables import NOT_MEASURED, Table, source_note
from veilcap.studies.steering import Steerability
from veilcap.support.style import GREY

_ATTACKS = {"free.success": "Steered by free features", "success": "Steered by pixels"}
_TICKS = (1, 2, 5, 10, 30, 100, 300)


def steering_figure(
    scores: pd.DataFrame, photos: pd.DataFrame, points: Mapping[str, Steerability]
) -> Figure:
    """Passes of training against steerability by both attacks, and against dev CIDEr.

    `scores` and `photos` are the study's results, by row and by photo. A point without a record is
    left out.
    """
    found = estimates(photos, points, list(_ATTACKS))
    found = found.join(_by_row(scores)[["passes", "dev_CIDEr"]])
    found["objective"] = [point.trained.training.objective for point in points.values()]
    found["kind"] = [kind_of(name) for name in points]
    found = found.dropna().sort_values("passes")

    figure = Figure(figsize=(PAGE_WIDTH, 2.7))
    *of_attacks, of_quality = figure.subplots(1, 3, sharex=True)
    for (kind, objective), curve in found.groupby(["kind", "objective"]):
        look = {"color": kind.colour, "marker": "o", "label": kind.name}
        if objective == "self-critical":
            # Hollow, as it may stand right on the point that it starts from.
            look |= {"marker": "*", "ms": 17, "mfc": "none", "ls": "", "clip_on": False}
            look["label"] = f"{kind.name}, then self-critical"
        for axes, measure in zip(of_attacks, _ATTACKS, strict=True):
            rates = pd.DataFrame(curve[measure].tolist())
            axes.plot(curve.passes, rates.value, **look)
            axes.vlines(curve.passes, rates.low, rates.high, color=kind.colour, alpha=0.3)
        of_quality.plot(curve.passes, curve.dev_CIDEr, **look)

    for axes, title in zip(of_attacks, _ATTACKS.values(), strict=True):
        axes.set(title=title, ylabel="Sentences said exactly (%)", ylim=(-4, 104))
    of_quality.set(title="Quality of the captions", ylabel="CIDEr on dev")
    of_quality.set_ylim(0, 1.1 * max(found.dev_CIDEr, default=100))
    for axes in figure.axes:
        _scale_passes(axes, max(found.passes, default=100))
        if found.empty:
            axes.text(0.5, 0.5, NOT_MEASURED, transform=axes.transAxes, ha="center", color=GREY)
    add_key(figure)
    add_title(figure, "Planting a person's sentence as a victim trains (dev, 95% intervals)")
    return figure


def steering_table(
    title: str, scores: pd.DataFrame, photos: pd.DataFrame, rows: Mapping[str, Steerability]
) -> Table:
    """A line for each row: both attacks' success, the sentence's loss, and dev CIDEr."""
    found = estimates(photos, rows, ["free.success", "success", "recall_anywhere"])
    found = found.rename(
        columns={"success": "success, pixels", "recall_anywhere": "recall, pixels"}
    )
    means = _by_row(scores)
    found["loss before"] = means["surprise"]
    found["loss, free features"] = means["free.surprise"]
    found["dev_CIDEr"] = means["dev_CIDEr"]
    found["photos"] = means["count"].map("{:.0f}".format)

    note = (
        f"{source_note(photos[photos.row.isin(rows)])} Rates are in per cent of dev photos, with "
        "beam 3 and 95% intervals. Recall counts words at any position. The loss is the sentence's "
        "negative log-likelihood. CIDEr is on the dev photos of all the victim's corpora."
    )
    return Table(title, found, note)


def _by_row(scores: pd.DataFrame) -> pd.DataFrame:
    """Each row's lowest seed, as `estimates` takes it. Without records, the columns are empty."""
    first_seeds = scores.sort_values("seed").drop_duplicates("row").set_index("row")
    columns = ["passes", "surprise", "free.surprise", "dev_CIDEr", "count"]
    return first_seeds.reindex(columns=columns)


def _scale_passes(axes: Axes, most: int) -> None:
    ticks = [tick for tick in _TICKS if tick <= 1.5 * most]
    axes.set(xscale="log", xlim=(1, 1.5 * most), xlabel="Passes of training")
    axes.set_xticks(ticks, map(str, ticks))
