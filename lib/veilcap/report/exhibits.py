"""The tables and figures that the course's notebooks draw, found by the tags of their cells.

A cell tagged `figures` draws from records and trains nothing, so it can run without a kernel. If it
calls `lab.exhibit("NAME", ...)`, it also has the tag `exhibit:NAME`.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt

from veilcap.report.saving import rendered
from veilcap.report.tables import Table
from veilcap.studies.lab import Lab
from veilcap.support.code_cells import CodeCell, blamed_on, code_cells, replay
from veilcap.support.errors import VeilcapError
from veilcap.support.style import SHEET

_EXECUTED_TAGS = ("rows", "figures")  # a figure may use what a `rows` cell has defined
_EXHIBIT_TAG = "exhibit:"


@dataclass(frozen=True)
class Exhibit:
    """A table or a figure, ready to be written. `contents` has each file's bytes by its suffix."""

    name: str
    title: str
    contents: dict[str, bytes]


def names_in(notebook: Path) -> list[str]:
    """The names that the notebook's tags promise, in the order of its cells."""
    names = []
    for cell in code_cells(notebook):
        names += _tagged_names(cell)
    return names


def exhibits_of(notebook: Path, lab: Lab, only: Collection[str] = ()) -> Iterator[Exhibit]:
    """Execute the notebook's `figures` cells, and yield what they exhibit.

    With `only`, yield just the exhibits of those names, and stop after the last cell that has one.
    """
    for cell in code_cells(notebook):
        _check_tags(cell)

    cells = code_cells(notebook, _EXECUTED_TAGS)
    if only:
        while cells and set(_tagged_names(cells[-1])).isdisjoint(only):
            cells.pop()

    already_open = set(plt.get_fignums())
    executed = replay(notebook, _EXECUTED_TAGS, lab=lab, profile=lab.profile)
    with plt.style.context(["default", SHEET]), plt.ioff():  # whatever the user's matplotlibrc says
        for cell in cells:
            try:
                next(executed)
                exhibits = _exhibits_of(cell, lab, only)
            finally:
                lab.exhibits.clear()
                for number in set(plt.get_fignums()) - already_open:
                    plt.close(number)
            yield from exhibits


def _tagged_names(cell: CodeCell) -> list[str]:
    return [tag.removeprefix(_EXHIBIT_TAG) for tag in cell.tags if tag.startswith(_EXHIBIT_TAG)]


def _check_tags(cell: CodeCell) -> None:
    """Refuse the wrong tags that executing the `figures` cells would not bring to light."""
    names = _tagged_names(cell)
    # That a cell did not exhibit a name proves nothing, since a profile may lack that figure.
    for name in names:
        if f'"{name}"' not in cell.source and f"'{name}'" not in cell.source:
            raise VeilcapError(
                f"{cell.place}: it has the tag {_EXHIBIT_TAG}{name}, but does not exhibit {name!r}"
            )
    lines_of_code = [line.partition("#")[0] for line in cell.source.splitlines()]
    calls_exhibit = any("lab.exhibit(" in line for line in lines_of_code)
    if (names or calls_exhibit) and "figures" not in cell.tags:
        raise VeilcapError(
            f"{cell.place}: a cell that exhibits NAME needs the tags figures and {_EXHIBIT_TAG}NAME"
        )


def _exhibits_of(cell: CodeCell, lab: Lab, only: Collection[str]) -> list[Exhibit]:
    """What the cell, which has just run, gave to `lab.exhibit`."""
    exhibits = []
    for name, title, made in lab.exhibits:
        if name not in _tagged_names(cell):
            raise VeilcapError(
                f"{cell.place}: it exhibits {name!r}, but lacks the tag {_EXHIBIT_TAG}{name}"
            )
        if only and name not in only:
            continue
        with blamed_on(cell):  # matplotlib finds some faults only when it draws
            own_title = made.title if isinstance(made, Table) else made.get_suptitle()
            exhibits.append(Exhibit(name, title or own_title, rendered(made)))
    return exhibits
