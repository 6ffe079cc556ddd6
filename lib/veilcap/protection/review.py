"""One page on which to look over a run. It needs no server, runs no script, and links to its pictures."""

import os
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from veilcap.protection.folders import Destination, Outcome, is_folder
from veilcap.regions.boxes import Box, Size

SURE = 0.7
_HEAD = b"""<!doctype html><html lang="en"><meta charset="utf-8"><title>veilcap: look before you send</title><style>
body {font: 16px system-ui} figure {display: inline-block; vertical-align: top; width: 36em; margin: 1em}
a {display: block; position: relative} img {display: block; width: 100%} svg {position: absolute; inset: 0}
ol {columns: 2} .doubtful {color: #d00} .sure {color: #080} figcaption {overflow-wrap: anywhere}
rect {fill: none; stroke: currentColor; stroke-width: 2; vector-effect: non-scaling-stroke}
text {fill: #fff; stroke: currentColor; stroke-width: .3em; paint-order: stroke}
</style><h1>Look before you send</h1><p>Doubtful photos come first, and doubtful boxes are red. Add a missed face
with <code>--find faces --box X,Y,W,H</code>, and leave one clear with <code>--keep X,Y,W,H</code>.</p>"""


class Result(NamedTuple):
    """What became of one photo, and a picture of it. The boxes are in pixels of the input, of this `size`."""

    state: str
    picture: Path | None = None
    boxes: Sequence[Box] = ()
    size: Size = (1, 1)


def page_in(folder: Path, force: bool) -> Destination:
    """A page of ours is replaced without asking, so that a run can be continued."""
    path = (folder if is_folder(folder) else folder.parent) / "index.html"
    return Destination(
        path, force or (path.is_file() and path.read_bytes().startswith(_HEAD[:90]))
    ).check()


def write_page(page: Destination, outcomes: Sequence[Outcome[Result]]) -> None:
    """Photos without a box come first, then the others by their least sure box, and last those protected earlier."""
    figures = []
    for outcome in outcomes:
        result, shapes, items, picture = (
            outcome.value or Result(f"failed: {outcome.error}"),
            "",
            "",
            "",
        )
        for number, box in enumerate(result.boxes, 1):
            look, at = (
                f'class="{"doubtful" if box.score < SURE else "sure"}"',
                f'x="{box.x}" y="{box.y}"',
            )
            shapes += f'<g {look}><rect {at} width="{box.w}" height="{box.h}"/><text {at} dy="1em">{number}</text></g>'
            items += f"<li {look}>{escape(box.kind)} {box.score:.2f} <code>{box.x},{box.y},{box.w},{box.h}</code></li>"
        if result.picture:
            link = quote(
                os.fsencode(
                    Path(
                        os.path.relpath(result.picture.resolve(), page.path.parent.resolve())
                    ).as_posix()
                )
            )
            shapes = '<svg viewBox="0 0 {} {}" font-size="{}">{}</svg>'.format(
                *result.size, result.size[0] / 50, shapes
            )
            picture = (
                f'<a href="{link}"><img src="{link}" loading="lazy" alt="No picture">{shapes}</a>'
            )
        caption = (
            f"<figcaption><b>{escape(str(outcome.photo))}</b>: {escape(result.state)}</figcaption>"
        )
        doubt = min([box.score for box in result.boxes] or [2 * (result.state == "skipped")])
        figures.append((doubt, f"\n<figure>{caption}{picture}<ol>{items}</ol></figure>"))
    page.write(
        _HEAD + "".join(figure for _, figure in sorted(figures)).encode(errors="replace"),
        private=True,
    )
