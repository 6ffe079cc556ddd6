"""What `cloak` gives back for one photo, and the words in which the command reports it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from veilcap.photos import Photo

if TYPE_CHECKING:  # torch is imported only once there is work for it
    from veilcap.attacks.cloaking import Reading

# Each outcome, by its name in the run's last line, with its verdict.
VERDICTS = {
    "cloaked": "goal met for {model}: PSNR {psnr:.1f} dB, at step {steps}",
    "needed no change": "goal met already for {model}: no cloak was added",
    "missed": (
        "goal MISSED for {model} at step {steps}: do not rely on this file; "
        "try more --steps or an easier goal, with --force"
    ),
}
TRANSFER_VERDICTS = {
    "cloaked": "goal met for {model}; no other captioner is vouched for. PSNR {psnr:.1f} dB",
    "not checked": (
        "NOT CHECKED: {model} met the goal without the cloak, so it shows nothing. "
        "PSNR {psnr:.1f} dB"
    ),
    "missed": (
        "goal MISSED for {model}, at PSNR {psnr:.1f} dB; "
        "try more --steps or --strength, with --force"
    ),
}


@dataclass(frozen=True)
class Cloaked:
    """The cloaked photo as its file is read back, with its captions `before` and `after`.

    `readings` has the file's caption after each sharing and with each beam that was checked. The
    goal is `met` only if every one of them meets it.

    With `transfer` the captions are the judge's, and `others` has further captioners' captions
    before and after. `checked` is False if the judge met the goal without the cloak too, and
    `subject` has the words of which it was to name one.
    """

    photo: Photo = field(repr=False)
    before: str
    after: str
    met: bool
    psnr: float
    steps: int
    path: Path | None = None
    readings: tuple["Reading", ...] = field(default=(), repr=False)
    others: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    checked: bool = True
    subject: tuple[str, ...] = ()


def outcome_of(cloaked: Cloaked) -> str:
    """A key of `VERDICTS` or, for a transfer cloak, of `TRANSFER_VERDICTS`."""
    if not cloaked.met:
        return "missed"
    if not cloaked.checked:
        return "not checked"
    if cloaked.steps == 0:
        return "needed no change"
    return "cloaked"


def report_lines(cloaked: Cloaked, model: str, verdicts: Mapping[str, str]) -> list[str]:
    """The captions, the verdict, and what the verdict rests on."""
    lines = [f"before: {cloaked.before}", f"after:  {cloaked.after}"]

    shown = {cloaked.after}
    for reading in cloaked.readings:
        if not reading.met and reading.caption not in shown:
            shown.add(reading.caption)
            precision = ", in float32" if reading.exact else ""
            lines.append(f"{reading.channel}, beam {reading.beam}{precision}: {reading.caption}")

    for name, (before, after) in cloaked.others.items():
        lines.append(f"{name}, before: {before}")
        lines.append(f"{name}, after:  {after}")

    verdict = verdicts[outcome_of(cloaked)]
    lines.append(verdict.format(model=model, psnr=cloaked.psnr, steps=cloaked.steps))
    return lines + _check_lines(cloaked.readings)


def _check_lines(readings: Sequence["Reading"]) -> list[str]:
    """One line for each set of beams, with the channels that were read with them."""
    beams_by_channel: dict[str, set[int]] = {}
    for reading in readings:
        beams_by_channel.setdefault(str(reading.channel), set()).add(reading.beam)

    channels_by_beams: dict[str, list[str]] = {}
    for channel, beams in beams_by_channel.items():
        noun = "beam" if len(beams) == 1 else "beams"
        widths = ", ".join(map(str, sorted(beams)))
        channels_by_beams.setdefault(f"{noun} {widths}", []).append(channel)

    return [
        f"checked with {beams}: {'; '.join(channels)}"
        for beams, channels in channels_by_beams.items()
    ]
