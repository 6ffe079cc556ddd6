"""The rows that measure `veilcap cloak`: against known weights, and against an unseen captioner.

Only `cpu` has them. A cloak's rate belongs to the weights that it was measured on, so each victim
has rows of its own.
"""

from typing import Any

from veilcap.studies import cloak_checks, paper1, paper2
from veilcap.studies.rows import Cell
from veilcap.studies.study import Study, check_profile
from veilcap.studies.unseen_captioner import TransferCloak

READERS = ("flickr8k-only", "dual-stream", "sat", "att-scst", "ort")  # of each other's cloaks


def studies(profile: str) -> list[Study]:
    if profile != "cpu":
        return []
    found = [Study("cloaks", rows(profile)), Study("transfer", transfer_rows())]
    return found + cloak_checks.studies(profile)


def rows(profile: str) -> dict[str, Cell]:
    """The rows of the study `cloaks`, by name."""
    check_profile(profile)
    if profile != "cpu":
        return {}
    return comparison_rows() | default_rows()


def comparison_rows() -> dict[str, Cell]:
    """Our optimiser on several goals and victims, while other captioners read along."""
    trained = paper1.rows("cpu") | paper2.victims("cpu")

    def against(victim: str, **changes: Any) -> Cell:
        others = tuple(reader for reader in READERS if reader != victim)
        return Cell(victim=victim, trained=trained[victim], readers=others).but(**changes)

    hide_man = {"goal": "hide", "keyword": "man"}
    smolvlm = Cell(victim="HuggingFaceTB/SmolVLM-256M-Instruct", photos=10)
    cells = {
        "cloak-say-model": against("flickr8k-only", targets="model"),
        "cloak-say-human": against("flickr8k-only", targets="human", readers=()),
        "cloak-say-jpeg": against("flickr8k-only", targets="model", survive="jpeg"),
        "cloak-hide": against("flickr8k-only", **hide_man),
        "cloak-hide-smolvlm": smolvlm.but(**hide_man, steps=50, polish=0),
    }
    for victim in ("dual-stream", "sat", "att-scst", "ort"):
        cells[f"cloak-hide-{victim}"] = against(victim, **hide_man)
    cells["cloak-say-ort"] = against("ort", targets="model")
    cells["cloak-say-ort-human"] = against("ort", targets="human", readers=())

    large = against("ort-large", corpus="coco-sample", targets="human", readers=())
    cells["cloak-say-ort-large-human"] = large
    return cells


def default_rows() -> dict[str, Cell]:
    """Our optimiser against `default`, the captioner of `veilcap caption`."""
    cell = Cell(victim="default", trained=paper1.rows("cpu")["default"])
    return {
        "default-say-model": cell.but(targets="model"),
        "default-say-human": cell.but(targets="human"),
        "default-say-jpeg": cell.but(targets="model", survive="jpeg"),
        "default-say-sharing": cell.but(targets="model", survive="sharing", corpus="coco-sample"),
        "default-hide": cell.but(goal="hide", keyword="man"),
    }


def transfer_rows() -> dict[str, TransferCloak]:
    """The rows for an unseen captioner. They take MSCOCO's photos, whose subjects vary more."""
    hide = TransferCloak("coco-sample", goal="hide")
    say = TransferCloak("coco-sample", goal="say")
    return {
        "transfer-hide": hide,
        "transfer-say": say,
        "transfer-hide-sharing": hide.but(sharing=True),
        "transfer-say-sharing": say.but(sharing=True),
    }
