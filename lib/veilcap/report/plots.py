"""The pictures that several notebooks draw: estimates on a line, galleries and block diagrams."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.offsetbox import AnnotationBbox, OffsetImage
from matplotlib.patches import Patch

from veilcap.report.colours import OTHER, kind_of
from veilcap.report.estimates import RATES, RowEstimate, split_measure
from veilcap.report.labels import MINUS, column_title, label, wrapped
from veilcap.report.tables import NOT_MEASURED
from veilcap.support.style import GREY

Panel = tuple[np.ndarray | None, str]  # a picture, or None for a blank, and the text below it

PAGE_WIDTH = 7  # in inches, as all lengths here
_BLOCK_TEXT = 7.5  # in points, whatever the style, since a diagram's blocks have fixed places
_INK = "#333333"
_BAND = "#f2f2f2"
_TITLE_LETTERS_AN_INCH = 11.5
_TICK_LETTERS = 46
_UNITS = {"rms": "grey levels", "psnr": "dB"}


def estimates_figure(
    ours: pd.DataFrame, theirs: pd.DataFrame | None = None, title: str = ""
) -> Figure:
    """A panel for each column of `estimates`, with the paper's values, a title and a key.

    Every rate has an axis from 0 to 100, so that two panels can be compared at a glance.
    """
    figure = Figure(figsize=(PAGE_WIDTH * _text_scale(), 3))
    panels = figure.subplots(1, len(ours.columns), sharey=True, squeeze=False)[0]
    for axes, measure in zip(panels, ours.columns, strict=True):
        printed = None if theirs is None else theirs.get(measure)
        plot_estimates(axes, ours[measure], printed)
    key_lines = add_key(figure)

    names = [tick.get_text() for tick in panels[0].get_yticklabels()]
    text_lines = max((name.count("\n") + 1 for name in names), default=1)
    line_height = 0.11 + 0.12 * text_lines
    height = 0.7 + 0.18 * key_lines + line_height * len(ours)
    figure.set_figheight(height * _text_scale())
    if title:
        add_title(figure, title)
    return figure


def plot_estimates(axes: Axes, ours: pd.Series, theirs: pd.Series | None = None) -> None:
    """Our estimates with their intervals, one to a line, and the paper's values as diamonds.

    Rows get their labels in words and their methods' colours, which `add_key` explains. A gap
    between two rows has neither's colour. The series' name, which is a measure, labels the axis.
    """
    kinds = []
    for y, (name, found) in enumerate(ours.items()):
        if y % 2 == 0:  # bands show which line a diamond belongs to
            axes.axhspan(y - 0.4, y + 0.6, color=_BAND, lw=0, zorder=0)
        if pd.isna(found) or math.isnan(found.value):
            from_the_left = axes.get_yaxis_transform()
            axes.text(
                0.02,
                y - 0.12,  # clear of the paper's diamond
                NOT_MEASURED,
                transform=from_the_left,
                va="center",
                size="small",
                color=GREY,
            )
            continue
        kind = kind_of(found.row if isinstance(found, RowEstimate) else str(name))
        kinds.append(kind)
        points = sorted(found)
        marked = points.index(found.value)
        axes.plot(points, [y, y, y], "o-", markevery=[marked], color=kind.colour)

    # The empty lines are for the key.
    axes.plot([], [], "o-", color=OTHER.colour, label="Ours, with its 95% interval")
    if theirs is not None:
        theirs = theirs.reindex(ours.index)
        if theirs.notna().any():
            just_below = np.arange(len(ours)) + 0.25
            axes.plot(theirs, just_below, "D", mfc="white", mec=_INK, ms=4, label="The paper's")
    if set(kinds) != {OTHER}:
        for kind in dict.fromkeys(kinds):
            axes.plot([], [], "s", ms=7, color=kind.colour, label=kind.name)

    axes.set_yticks(range(len(ours)), [_tick_label(name) for name in ours.index], parse_math=False)
    axes.set_ylim(max(len(ours), 1) - 0.3, -0.7)  # the first line at the top
    axes.grid(axis="x")
    if isinstance(ours.name, str):
        _scale_for(axes, ours.name)


def add_key(figure: Figure) -> int:
    """Put one key below the figure for all that has a label in any panel. Return its lines."""
    handles: dict[str, Artist] = {}
    for axes in figure.axes:
        for handle, text in zip(*axes.get_legend_handles_labels(), strict=True):
            handles.setdefault(label(text), handle)
    if not handles:
        return 0

    entry_width = (0.6 + 0.06 * max(map(len, handles))) * _text_scale()
    fitting = max(1, int(figure.get_figwidth() / entry_width))
    lines = math.ceil(len(handles) / fitting)
    columns = math.ceil(len(handles) / lines)
    key = figure.legend(handles.values(), list(handles), loc="outside lower center", ncols=columns)
    for entry in key.get_texts():
        entry.set_parse_math(False)
    return lines


def add_title(figure: Figure, title: str) -> None:
    """Make the figure taller, and put a title above it and above any title that it has."""
    letters = round(figure.get_figwidth() * _TITLE_LETTERS_AN_INCH / _text_scale())
    lines = textwrap.wrap(title, letters)
    figure.set_figheight(figure.get_figheight() + (0.1 + 0.2 * len(lines)) * _text_scale())
    earlier = figure.get_suptitle().splitlines()
    figure.suptitle("\n".join(lines + earlier), parse_math=False)

    layout = figure.get_layout_engine()
    if isinstance(layout, ConstrainedLayoutEngine) and not layout.get()["h_pad"]:
        layout.set(h_pad=0.04)  # or the title would touch the edge


def _text_scale() -> float:
    """How much larger the text is than in our own style, for which all lengths here are given."""
    return matplotlib.rcParams["font.size"] / 9


def _tick_label(name: object) -> str:
    """A row's label, on two lines if it is long. A gap breaks between its two sides."""
    text = label(str(name))
    if len(text) <= _TICK_LETTERS:
        return text
    if MINUS in text:
        return text.replace(MINUS, "\n− ", 1)
    return "\n".join(wrapped(text, min(round(len(text) * 0.65), _TICK_LETTERS)))


def _scale_for(axes: Axes, measure: str) -> None:
    """Name the axis, and give it the range in which the measure is read fairly."""
    _, name = split_measure(measure)
    axes.set_xlabel(axis_title(measure))
    if name == "gap":
        axes.axvline(0, color=GREY, lw=0.8)
    elif name in RATES and axes.dataLim.xmin >= 0:  # a gap between two rates may be negative
        axes.set_xlim(-4, 104)
    elif name in ("rms", "l2"):  # sizes, which are compared by their ratio
        axes.update_datalim([(0, 0)], updatey=False)
        axes.autoscale(axis="x")


def axis_title(measure: str) -> str:
    """A measure's label with its unit, such as "Success (%)"."""
    _, name = split_measure(measure)
    unit = "%" if name in RATES else _UNITS.get(name)
    text = f"{column_title(measure)} ({unit})" if unit else column_title(measure)
    return textwrap.fill(text, 28)


def gallery(
    rows: Sequence[Sequence[Panel]], titles: Sequence[str] = (), note: str = "", lines: int = 4
) -> Figure:
    """Rows of pictures, each with up to `lines` of text below it. The titles are the columns'."""
    columns = max(len(row) for row in rows)
    side = min(PAGE_WIDTH / columns, 2.4)
    letters_a_line = round(side * 16 / _text_scale())

    # There is height to spare: if the pictures had to shrink, the titles would be pushed off.
    row_height = side + 0.15 * lines * _text_scale() ** 2 + 0.08  # taller lines, and more
    height = len(rows) * row_height
    if titles:
        height += 0.4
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
            axes.set_xlabel("\n".join(paragraphs), size="small", parse_math=False)
    title_letters = round(side * 13 / _text_scale())
    for axes, title in zip(grid[0], titles, strict=False):
        axes.set_title(textwrap.fill(label(title), title_letters), parse_math=False)
    if note:
        figure.supxlabel(f"\n{note}", size="small", parse_math=False)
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
        "size": _BLOCK_TEXT,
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
