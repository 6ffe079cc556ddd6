"""The cells of paper 2's tables, and those of our own attack. In `paper`, each name has its corpus before it."""

from dataclasses import replace
from typing import Any

from veilcap.attacks.optimisers import AttackSettings
from veilcap.studies import paper1, victims
from veilcap.studies.attacking import Cell
from veilcap.studies.rows import Row

TARGETS = ("human", "model")
BEST = ("att-scst", "ort")  # the two victims of Tables 2 to 6
APPEARING = ("dog", "cat")  # the keywords of Tables 2 and 6
EMBEDDED = ("dog", "white", "sitting", "random")  # of Table 3
DISAPPEARING = ("man", "group", "white", "standing")  # of Table 5
HUB_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
READERS = ("default", "dual-stream", "sat", "att-scst", "ort")  # of the transfer matrix
COMPARED = tuple(  # the paper's attack on the photos and targets of cloak-say-ort and cloak-say-ort-human
    f"say-ort-{targets}-alpha1{follow}" for targets in ("model", "human") for follow in ("", "-forced")
)


def rows(profile: str) -> dict[str, Cell]:
    """`cpu` attacks along the greedy caption and judges under both decodings. `paper` adds "-beam" to every cell."""
    if profile == "demo":
        return {}
    if profile == "cpu":
        cells = _cells(Cell(), victims.rows("cpu"), "")
        followed = [f"say-{victim}-{targets}-alpha1" for victim in BEST for targets in TARGETS]
        return cells | {f"{name}-beam": _following(cells[name], "beam") for name in followed}
    table = {}
    for corpus in victims.PAPER_CORPORA:
        cells = _cells(Cell(corpus=corpus, photos=1000), victims.rows("paper"), f"{corpus}-")
        for name, cell in cells.items():
            table[f"{corpus}-{name}"] = cell = replace(cell, targets_each=5 if cell.targets else 1)
            if cell.attack.follow == "greedy":
                table[f"{corpus}-{name}-beam"] = _following(cell, "beam")
    return table


def example_rows(profile: str) -> dict[str, Cell]:
    """Figure 4: keyword disappearing on the sample photos, which may be shown."""
    if profile != "cpu":
        return {}
    hide = rows("cpu")["hide-ort-man-alone"]
    return {f"example-{word}": replace(hide, corpus="samples", keyword=word) for word in ("man", "white", "standing")}


def cloak_rows(profile: str) -> dict[str, Cell]:
    """Our attack: against the default captioner, a hub model and the paper's best victim, and the transfer matrix."""
    if profile != "cpu":
        return {}
    trained = paper1.rows("cpu") | victims.rows("cpu")

    def against(victim: str, **settings: Any) -> Cell:
        others = tuple(reader for reader in READERS if reader != victim)
        return Cell(victim=victim, trained=trained[victim], readers=others, **settings)

    say = against("default", targets="model")
    return {
        "cloak-say-model": say,
        "cloak-say-human": replace(say, targets="human", readers=()),
        "cloak-say-jpeg": replace(say, attack=AttackSettings(survive="jpeg")),
        "cloak-hide": against("default", goal="hide", keyword="man"),
        "cloak-hide-smolvlm": Cell(
            victim=HUB_MODEL, goal="hide", keyword="man", photos=10, attack=AttackSettings(steps=50, polish=0)
        ),
        **{f"cloak-hide-{victim}": against(victim, goal="hide", keyword="man") for victim in READERS[1:]},
        "cloak-say-ort": against("ort", targets="model"),
        "cloak-say-ort-human": replace(against("ort", targets="human"), readers=()),
    }


def _cells(base: Cell, trained: dict[str, Row], prefix: str) -> dict[str, Cell]:
    paper = AttackSettings("paper")
    on = {name: replace(base, victim=name, trained=trained[prefix + name], attack=paper) for name in victims.VICTIMS}
    cells = {
        f"say-{victim}-{targets}-alpha{alpha}": replace(
            cell, targets=targets, attack=replace(paper, alpha=float(alpha))
        )
        for alpha in (1, 0)
        for victim, cell in on.items()
        for targets in TARGETS
    }  # Table 1
    for victim in BEST:
        cell = on[victim]
        for targets in TARGETS:
            name = f"say-{victim}-{targets}-alpha1"
            cells[f"{name}-forced"] = _following(cells[name], "target")
            for keyword in EMBEDDED:
                cells[f"embed-{victim}-{targets}-{keyword}"] = replace(
                    cell, goal="embed", targets=targets, keyword=keyword
                )
        for keyword in APPEARING:
            cells[f"add-{victim}-{keyword}"] = add = replace(cell, goal="add", keyword=keyword)
            cells[f"add-{victim}-{keyword}-show-and-fool"] = replace(add, variant="show-and-fool")
        cells[f"scramble-{victim}-ordered"] = replace(cell, goal="scramble", variant="ordered")  # Table 4
        cells[f"scramble-{victim}-non-order"] = replace(cell, goal="scramble")
        for keyword in DISAPPEARING:
            cells[f"hide-{victim}-{keyword}"] = hide = replace(cell, goal="hide", keyword=keyword)
            cells[f"hide-{victim}-{keyword}-alone"] = replace(hide, variant="alone")
    return cells


def _following(cell: Cell, follow: str) -> Cell:
    return replace(cell, attack=replace(cell.attack, follow=follow))
