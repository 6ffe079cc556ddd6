"""The pictures that several notebooks draw: estimates on a line, galleries of photos, and block diagrams."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.offsetbox import AnnotationBbox, OffsetImage

from veilcap.report.tables import NOT_MEASURED
from veilcap.support.style import GREY, colour

Panel = tuple[np.ndarray | None, str]


def plot_estimates(axes: Axes, ours: pd.Series, theirs: pd.Series | None = None) -> None:
    """Our estimates with their intervals, one to a line, and the paper's values as open diamonds."""
    for y, (row, found) in enumerate(ours.items()):
        if y % 2 == 0:  # bands show which line a diamond belongs to
            axes.axhspan(y - 0.4, y + 0.6, color="#f2f2f2", lw=0, zorder=0)
        if pd.isna(found) or math.isnan(found.value):
            axes.text(
                0.02,
                y,
                NOT_MEASURED,
                transform=axes.get_yaxis_transform(),
                va="center",
                size=7,
                color=GREY,
            )
        else:
            shade = colour(
                str(row).rpartition(" − ")[2].split(",")[0]
            )  # of a gap, its second row's
            axes.plot(
                sorted(found),
                [y] * 3,
                "o-",
                markevery=[sorted(found).index(found.value)],
                color=shade,
            )
    axes.plot([], [], "o-", color="#333333", label="ours, with its 95% interval")
    if theirs is not None and theirs.reindex(ours.index).notna().any():
        places = np.arange(len(ours)) + 0.25
        axes.plot(
            theirs.reindex(ours.index),
            places,
            "D",
            mfc="white",
            mec="#333333",
            ms=4,
            label="the paper's",
        )
    axes.set_yticks(range(len(ours)), ours.index, parse_math=False)
    axes.set_ylim(max(len(ours), 1) - 0.3, -0.7)
    axes.grid(axis="x")


def gallery(
    rows: Sequence[Sequence[Panel]], titles: Sequence[str] = (), note: str = "", lines: int = 4
) -> Figure:
    """Rows of pictures, each with up to `lines` of text below it. The titles are the columns'."""
    columns = max(map(len, rows))
    side = min(7 / columns, 2.4)
    # Height to spare: if the pictures had to shrink to fit it, the layout would push the titles off the top.
    figure = Figure(
        figsize=(
            7,
            len(rows) * (side + 0.15 * lines + 0.08) + 0.25 * bool(titles) + 0.35 * bool(note),
        )
    )
    grid = figure.subplots(len(rows), columns, squeeze=False)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    for line, panels in zip(grid, rows, strict=True):
        for axes, (pixels, text) in zip(line, panels, strict=False):
            axes.imshow(np.full((2, 2, 3), 240, np.uint8) if pixels is None else pixels)
            wrapped = "\n".join(textwrap.fill(part, round(side * 16)) for part in text.splitlines())
            axes.set_xlabel(wrapped, size=7.5, parse_math=False)
    for axes, title in zip(grid[0], titles, strict=False):
        axes.set_title(title, parse_math=False)
    if note:
        figure.supxlabel(f"\n{note}", size=7.5, parse_math=False)
    return figure


def magnified(original: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """The difference of two uint8 pictures around mid-grey, stretched until one value in a hundred is clipped."""
    change = changed.astype(np.int16) - original
    gain = 127 / max(float(np.percentile(abs(change[::3, ::3]), 99)), 1)
    return (128 + gain * change.astype(np.float32)).clip(0, 255).astype(np.uint8)


def diagram(height: float, blocks: Mapping[str, tuple[Any, ...]], *chains: str) -> Figure:
    """Blocks by name, each (x, y, text, a colour or a picture), in inches from the top left of a page 7 inches wide.

    A chain is names with spaces between them, and gets an arrow from each block to the next.
    """
    figure = Figure(figsize=(7, height), layout=ConstrainedLayoutEngine(w_pad=0, h_pad=0))
    drawn: dict[str, Any] = {}
    page = figure.add_subplot(xlim=(0, 7), ylim=(height, 0), frame_on=False, xticks=[], yticks=[])
    for name, (x, y, text, look) in blocks.items():
        words: dict[str, Any] = {"ha": "center", "va": "center", "size": 7.5, "parse_math": False}
        if isinstance(look, np.ndarray):
            frame = AnnotationBbox(
                OffsetImage(look, zoom=54 / len(look)), (x, y), pad=0, bboxprops={"lw": 0}
            )
            page.add_artist(frame)
            drawn[name] = (x, y), frame.patch
            page.text(x, y + 0.48, text, **words)
        else:
            box = (
                {"boxstyle": "round,pad=0.45", "fc": to_rgba(look, 0.15), "ec": look, "lw": 0.9}
                if look
                else None
            )
            drawn[name] = (x, y), page.text(x, y, text, bbox=box, **words).get_bbox_patch()
    for a, b in (pair for chain in chains for pair in pairwise(chain.split())):
        ends = {"patchA": drawn[a][1], "patchB": drawn[b][1], "shrinkA": 0, "shrinkB": 0}
        arrow = {"arrowstyle": "-|>", "color": "#333333", "lw": 0.9, "mutation_scale": 7}
        page.annotate("", drawn[b][0], drawn[a][0], arrowprops=arrow | ends, zorder=4)
    return figure
