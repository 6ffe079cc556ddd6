"""The pictures that several notebooks draw: estimates on a line, galleries and block diagrams."""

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
from matplotlib.patches import Patch

from veilcap.report.colours import colour
from veilcap.report.estimates import Estimate
from veilcap.report.tables import NOT_MEASURED
from veilcap.support.style import GREY

Panel = tuple[np.ndarray | None, str]  # a picture, or None for a blank, and the text below it

PAGE_WIDTH = 7  # in inches, as all lengths here
_SMALL_TEXT = 7.5  # in points
_INK = "#333333"
_BAND = "#f2f2f2"


def plot_estimates(axes: Axes, ours: pd.Series, theirs: pd.Series | None = None) -> None:
    """Our estimates with their intervals, one to a line, and the paper's values as diamonds."""
    for y, (label, found) in enumerate(ours.items()):
        if y % 2 == 0:  # bands show which line a diamond belongs to
            axes.axhspan(y - 0.4, y + 0.6, color=_BAND, lw=0, zorder=0)
        if pd.isna(found) or math.isnan(found.value):
            from_the_left = axes.get_yaxis_transform()
            axes.text(
                0.02, y, NOT_MEASURED, transform=from_the_left, va="center", size=7, color=GREY
            )
        else:
            _plot_interval(axes, y, found, str(label))
    axes.plot([], [], "o-", color=_INK, label="ours, with its 95% interval")  # for the legend

    if theirs is not None:
        theirs = theirs.reindex(ours.index)
        if theirs.notna().any():
            just_below = np.arange(len(ours)) + 0.25
            axes.plot(theirs, just_below, "D", mfc="white", mec=_INK, ms=4, label="the paper's")

    axes.set_yticks(range(len(ours)), ours.index, parse_math=False)
    axes.set_ylim(max(len(ours), 1) - 0.3, -0.7)  # the first line at the top
    axes.grid(axis="x")


def _plot_interval(axes: Axes, y: int, found: Estimate, label: str) -> None:
    # A gap such as "proposed − blocked, photos with a face" has the colour of its second row.
    second_side = label.rpartition(" − ")[2]
    row = second_side.partition(",")[0]
    points = sorted(found)
    marked = points.index(found.value)
    axes.plot(points, [y, y, y], "o-", markevery=[marked], color=colour(row))


def gallery(
    rows: Sequence[Sequence[Panel]], titles: Sequence[str] = (), note: str = "", lines: int = 4
) -> Figure:
    """Rows of pictures, each with up to `lines` of text below it. The titles are the columns'."""
    columns = max(len(row) for row in rows)
    side = min(PAGE_WIDTH / columns, 2.4)
    letters_a_line = round(side * 16)

    # There is height to spare: if the pictures had to shrink, the titles would be pushed off.
    row_height = side + 0.15 * lines + 0.08
    height = len(rows) * row_height
    if titles:
        height += 0.25
    if note:
        height += 0.35
    figure = Figure(figsize=(PAGE_WIDTH, height))
    grid = figure.subplots(len(rows), columns, squeeze=False)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)

    blank = np.full((2, 2, 3), 240, np.uint8)
    for row_of_axes, panels in zip(grid, rows, strict=True):
        for axes, (pixels, text) in zip(row_of_axes, panels, strict=False):
            axes.imshow(blank if pixels is None else pixels)
            paragraphs = [textwrap.fill(part, letters_a_line) for part in text.splitlines()]
            axes.set_xlabel("\n".join(paragraphs), size=_SMALL_TEXT, parse_math=False)
    for axes, title in zip(grid[0], titles, strict=False):
        axes.set_title(title, parse_math=False)
    if note:
        figure.supxlabel(f"\n{note}", size=_SMALL_TEXT, parse_math=False)
    return figure


def magnified(original: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """The difference of two uint8 pictures around mid-grey, stretched until 1% of it is clipped."""
    change = changed.astype(np.int16) - original
    sample = abs(change[::3, ::3])
    nearly_largest = float(np.percentile(sample, 99))
    gain = 127 / max(nearly_largest, 1)
    levels = 128 + gain * change.astype(np.float32)
    return levels.clip(0, 255).astype(np.uint8)


def diagram(height: float, blocks: Mapping[str, tuple[Any, ...]], *chains: str) -> Figure:
    """Blocks by name, with arrows between them, on a page of this height.

    A block is (x, y, text, look), in inches from the top left. Its look is a colour, a picture, or
    None for bare text. A chain is names with spaces between them, and gets an arrow from each block
    to the next.
    """
    no_margins = ConstrainedLayoutEngine(w_pad=0, h_pad=0)
    figure = Figure(figsize=(PAGE_WIDTH, height), layout=no_margins)
    page = figure.add_subplot(
        xlim=(0, PAGE_WIDTH), ylim=(height, 0), frame_on=False, xticks=[], yticks=[]
    )

    centres = {}
    outlines = {}
    for name, (x, y, text, look) in blocks.items():
        centres[name] = (x, y)
        outlines[name] = _draw_block(page, x, y, text, look)

    for chain in chains:
        for start, end in pairwise(chain.split()):
            arrow = {
                "arrowstyle": "-|>",
                "color": _INK,
                "lw": 0.9,
                "mutation_scale": 7,
                "patchA": outlines[start],
                "patchB": outlines[end],
                "shrinkA": 0,
                "shrinkB": 0,
            }
            page.annotate("", centres[end], centres[start], arrowprops=arrow, zorder=4)
    return figure


def _draw_block(page: Axes, x: float, y: float, text: str, look: Any) -> Patch | None:
    """Draw one block, and return the outline at which its arrows stop."""
    centred: dict[str, Any] = {
        "ha": "center",
        "va": "center",
        "size": _SMALL_TEXT,
        "parse_math": False,
    }
    if isinstance(look, np.ndarray):
        picture = OffsetImage(look, zoom=54 / len(look))  # 54 points high
        frame = AnnotationBbox(picture, (x, y), pad=0, bboxprops={"lw": 0})
        page.add_artist(frame)
        page.text(x, y + 0.48, text, **centred)
        return frame.patch

    box = None
    if look:
        box = {"boxstyle": "round,pad=0.45", "fc": to_rgba(look, 0.15), "ec": look, "lw": 0.9}
    return page.text(x, y, text, bbox=box, **centred).get_bbox_patch()
