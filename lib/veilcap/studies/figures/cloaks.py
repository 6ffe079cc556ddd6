"""Our own attack: how often it meets its goal, and how far it carries over."""

from veilcap.studies.figures.evidence import Records, described, shown
from veilcap.studies.figures.measures import mean
from veilcap.studies.figures.scores import first
from veilcap.studies.figures.table import Table
from veilcap.studies.paper2 import COMPARED, READERS, cloak_rows
from veilcap.studies.records import Record


def cloaks_table(cloaks: Records, attacks: Records) -> Table:
    """Our attack's rows, and then the paper's attack on the photos and targets of the last two."""
    columns = {"Goal met (%)": ("success", ""), "PSNR (dB)": ("psnr", ""), "Steps": ("steps", "")}
    columns |= {
        f"{label} (%)": ("success", name)
        for name, label in (("jpeg", "After JPEG 75"), ("halved", "After halving"), ("noise", "Noise"))
    }
    rows, records = [], {**cloaks, **{name: record for name in COMPARED if (record := first(attacks, name))}}
    for name in (*cloak_rows("cpu"), *COMPARED):
        record = first(records, name)
        cells = {heading: shown(mean([record] if record else [], *measure)) for heading, measure in columns.items()}
        rows.append({"Row": name, "Photos": str(len(record["photos"])) if record else "", **cells})
    note = (
        "The victim is default unless the row names another. The targets are model-written unless it says human; "
        "the hidden word is “man”, with its similar words. cloak-say-jpeg was made to survive JPEG. The last four rows "
        "are paper 2's attack on the photos and targets of the two before them, along the victim's caption and "
        "teacher-forced. SmolVLM gets at most 50 steps, and none to shrink a success. "
        "PSNR and steps are means over all photos, missed ones too. Noise is random noise of the same "
        "size. Brackets are 95% intervals."
    )
    return Table("Cloaks, judged on the saved PNG with beam 3", rows, f"{described(records.values())} {note}")


def transfer_table(cloaks: Records) -> Table:
    """Of the photos whose clean caption by the reader missed the goal, the share that meet it once cloaked."""
    rows, order = [], list(cloak_rows("cpu"))
    for name in sorted(cloaks, key=lambda name: (order.index(name) if name in order else len(order), name)):
        settings = cloaks[name]["settings"]
        if settings["readers"]:
            asked = (settings["victim"], *settings["readers"])
            cells = {each: _read_by(cloaks[name], each) for each in dict.fromkeys(READERS + asked) if each in asked}
            rows.append({"Row": name, "Made against": settings["victim"], **cells})
    note = (
        "A column is a reader. A cell counts only the photos whose clean caption by that reader did not meet the goal "
        "already. Noise is the same share under random noise of the cloak's size. sat, att-scst and ort share one "
        "ResNet-18. Brackets are 95% intervals."
    )
    title = "Transfer: the goal met (%) when another captioner reads the cloak"
    return Table(title, rows, f"{described(cloaks.values())} {note}")


def _read_by(record: Record, reader: str) -> str:
    own, photos = reader not in record["settings"]["readers"], record["photos"]
    if not (photos := [photo for photo in photos if own or not photo["readings"][f"by-{reader}-clean"]["success"]]):
        return "no photo"
    counted = [record | {"photos": photos}]
    met, noise = (
        mean(counted, "success", name) for name in (("", "noise") if own else (f"by-{reader}", f"by-{reader}-noise"))
    )
    control = f"; noise {noise.value:.0f}" if noise and record["settings"]["goal"] == "hide" else ""
    return f"{met:.0f} of {len(photos)}{control}"
